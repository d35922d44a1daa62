"""`pgm decide`."""

from itertools import islice
from typing import Any

import click

import pgm
from pgm.cli.console import say, say_json, say_table
from pgm.cli.findings import Situation, situation_options
from pgm.cli.options import format_option, max_memory_option
from pgm.cli.progress import working

#: A longer policy is cut short, except in JSON.
_MAX_ROWS = 64


@click.command()
@situation_options
@click.option("--limited-memory", is_flag=True, help="A decision sees only its drawn parents.")
@format_option()
@max_memory_option
@click.option(
    "--max-time",
    type=click.FloatRange(min=0, min_open=True),
    default=60.0,
    metavar="SECONDS",
    help="With --limited-memory: stop the search at the best policy so far.  [default: 60]",
)
def decide(
    situation: Situation, limited_memory: bool, style: str, max_memory: str | None, max_time: float
) -> None:
    """The best policy of an influence diagram.

    Give -e what is known before any open decision, and the decisions that have been made.
    """
    model, evidence = situation.load()
    with working("Deciding"):
        best = pgm.queries.best_policy(
            model, evidence, not limited_memory, max_time=max_time, max_memory=max_memory
        )
        # The options of a decision that is to be made now are worth a second solution each.
        now = [name for name in islice(best.policy, 1) if best.policy[name].ndim == 1]
        options = {name: best.options[name] for name in now if best.optimal}
    if style == "json":
        answer: dict[str, Any] = {"expected_utility": best.expected_utility}
        answer |= {"optimal": best.optimal, "upper_bound": best.upper_bound, "options": options}
        say_json(answer | {"policy": {name: _rules(own) for name, own in best.policy.items()}})
        return
    say(best.summary().title)
    for name, policy in best.policy.items():
        say("")
        if name in options:
            marked = ((*row, "best" * (row[0] == policy.choice())) for row in options[name].items())
            say_table([name, "expected utility", ""], marked)
            continue
        seen = [variable.name for variable in policy.variables[:-1]]
        say_table([*seen, f"choose {name}"], islice(policy.rules(), _MAX_ROWS))
        if (more := policy.size // len(policy.states) - _MAX_ROWS) > 0:
            say(f"... and {more:,} more rows, which --format json lists.")


def _rules(policy: "pgm.queries.Policy") -> list[dict[str, Any]]:
    seen = [variable.name for variable in policy.variables[:-1]]
    return [
        {"given": dict(zip(seen, row, strict=False)), "choose": row[-1]} for row in policy.rules()
    ]
