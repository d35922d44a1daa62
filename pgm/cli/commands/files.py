"""The commands about a model as a whole: `pgm info`, `convert`, `draw` and `verify`."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

import pgm
from pgm.cli import paths
from pgm.cli.console import destination, say, say_json, say_table
from pgm.cli.findings import Situation, situation_options, variable_names
from pgm.cli.options import (
    POSITIVE,
    Budget,
    budget_options,
    choice,
    format_option,
    given,
    load_model,
    max_memory_option,
    seed_option,
    steps_option,
)
from pgm.cli.progress import working
from pgm.cli.wording import in_options
from pgm.display import format_bytes

_VERDICTS = {"equivalent": 0, "different": 1, "not refuted": 3}


@click.command()
@situation_options
@click.option("--variables", "lists_variables", is_flag=True, help="List variables and states.")
@format_option()
@budget_options
def info(situation: Situation, lists_variables: bool, style: str, budget: Budget) -> None:
    """A model's size, and the cost of exact inference. Runs nothing."""
    loaded, evidence = situation.load_any()
    graph = loaded.graph if isinstance(loaded, pgm.Model) else loaded
    facts = _size(graph)
    if isinstance(loaded, pgm.Model):
        with working("Planning"):
            facts |= _cost(loaded, evidence, budget)
    listing = {v.name: _values(v) for v in graph.variables} if lists_variables else {}
    if style == "json":
        say_json(facts | ({"states": listing} if lists_variables else {}))
        return
    shown = {key: f"{value:,}" if isinstance(value, int) else value for key, value in facts.items()}
    shown["families"] = ", ".join(f"{n:,} {name}" for name, n in facts["families"].items())
    if "memory" in facts:
        shown["memory"] = format_bytes(facts["memory"])
    title = shown.pop("name") or situation.path
    say_table(["model", title], ((key.replace("_", " "), value) for key, value in shown.items()))
    if lists_variables:
        say("")
        say_table(["variable", "states"], listing.items())


def _size(graph: "pgm.Graph") -> dict[str, Any]:
    families: Counter[str] = Counter()
    for factor in graph.factors:
        families[factor.family.family_name()] += factor.copies
    kind = "Bayesian network" if graph.is_directed else "Markov network"
    kind = "influence diagram" if graph.decisions else kind
    return {
        "name": graph.name,
        "kind": f"{kind}, one slice of a sequence" if graph.is_slice else kind,
        "variables": len(graph.variables),
        "factors": families.total(),
        "families": dict(families),
        "parameters": sum(math.prod(block.shape) for block in graph.blocks.values()),
    }


def _cost(model: "pgm.Model", evidence: dict[str, Any], budget: Budget) -> dict[str, Any]:
    try:
        plan = budget.engine(model).plan(evidence)
    except pgm.UnsupportedError as error:
        return {"refusal": in_options(str(error))}
    return {
        name: getattr(plan, name) for name in ("width", "table_entries", "operations", "memory")
    }


def _values(variable: "pgm.Variable") -> list[str] | str:
    if isinstance(variable, pgm.Discrete):
        return list(variable.states)
    return type(variable).__name__.lower() + (f" x {variable.width}" if variable.width > 1 else "")


@click.command()
@click.argument("source", metavar="IN", type=paths.MODEL)
@click.argument("target", metavar="OUT", type=paths.NEW_MODEL)
@click.option("--from", "source_format", metavar="FORMAT", help="[default: from IN itself]")
@click.option("--to", "target_format", metavar="FORMAT", help="[default: from OUT's name]")
def convert(source: str, target: str, source_format: str | None, target_format: str | None) -> None:
    """Write a model in another format.

    The formats are bif, uai, net, xmlbif, xdsl and pgm. OUT is gzipped if it ends in .gz.
    """
    if target == "-":
        raise click.UsageError("OUT is a file. For standard output, give /dev/stdout and --to.")
    with working("Converting"):
        pgm.write(pgm.read(source, source_format), target, target_format)


@click.command()
@situation_options
@choice(
    "--view",
    ["directed", "undirected", "factor", "moral", "triangulated", "cliques"],
    "What to draw.",
)
@click.option(
    "-o", "--output", default="-", type=paths.NEW_PICTURE, help="[default: standard output]"
)
@click.option(
    "--format",
    "style",
    type=click.Choice(["dot", "svg", "png", "pdf"], case_sensitive=False),
    help="All but dot need Graphviz.  [default: from FILE's name, or dot]",
)
@click.option("--posterior", is_flag=True, help="Draw bars even with no evidence.")
@click.option("--around", metavar="VAR", multiple=True, help="Draw only its neighbourhood.")
@click.option("--radius", type=click.IntRange(min=0), help="How far that reaches.  [default: 1]")
@click.option("--max-nodes", type=POSITIVE, help="Cut a larger graph down.  [default: 60]")
@click.option("--open-plates/--fold-plates", default=None, help="A node for each member, or one.")
@click.option("--labels", is_flag=True, help="Draw the file's display labels, not its names.")
@budget_options
def draw(
    situation: Situation,
    view: str,
    output: str,
    style: str | None,
    posterior: bool,
    around: tuple[str, ...],
    budget: Budget,
    **appearance: Any,
) -> None:
    """A picture of a model; with evidence, of its posteriors."""
    model, evidence = situation.load_any(needs_values=posterior)
    style = style or ("dot" if output == "-" else Path(output).suffix.removeprefix(".").lower())
    with working("Drawing"):
        if isinstance(model, pgm.Model) and (posterior or situation.has_evidence):
            appearance |= {"evidence": evidence, "posterior": budget.engine(model).query(evidence)}
        centres = variable_names(model, around)
        content = pgm.draw.graph(model, view, around=centres, **given(**appearance)).render(style)
    with destination(output) as stream:
        stream.write(content)


@click.command()
@click.argument("first", metavar="A", type=paths.MODEL)
@click.argument("second", metavar="B", type=paths.MODEL)
@click.option("--over", metavar="VAR", multiple=True, help="Compare these.  [default: all shared]")
@click.option("--given", "fixed", metavar="VAR", multiple=True, help="Condition on this.")
@click.option("--name", "names", nargs=2, metavar="IN_A IN_B", multiple=True, help="One variable.")
@click.option(
    "--state", "states", nargs=3, metavar="VAR IN_A IN_B", multiple=True, help="One state of it."
)
@click.option("--tol", type=click.FloatRange(min=0), help="On the log ratio.  [default: 1e-9]")
@click.option("--samples", type=POSITIVE, help="How many to try where a proof is over budget.")
@steps_option
@seed_option
@max_memory_option
@format_option()
def verify(
    first: str,
    second: str,
    over: tuple[str, ...],
    fixed: tuple[str, ...],
    names: tuple[tuple[str, str], ...],
    states: tuple[tuple[str, str, str], ...],
    seed: int | None,
    style: str,
    **settings: Any,
) -> int:
    """Whether two models give the same distribution.

    Exits 0 if that is proved, 1 if they differ, and 3 if no difference was found but a proof is
    over budget. --name and --state say what in A corresponds to what in B.
    """
    a, b = load_model(first), load_model(second)
    renamed_states = {
        variable: _mapping("--state", (pair for name, *pair in states if name == variable))
        for variable, _, _ in states
    }
    with working("Comparing"):
        report = pgm.verify.equivalent(
            a,
            b,
            over=variable_names(a, over) or None,
            given=variable_names(a, fixed),
            names=_mapping("--name", names) or None,
            states=renamed_states or None,
            **given(rng=seed, **settings),
        )
    if style == "json":
        say_json(report.to_dict())
    else:
        say(str(report))
    return _VERDICTS[report.verdict]


def _mapping(option: str, pairs: Iterable[Sequence[str]]) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for ours, theirs in pairs:
        if mapping.setdefault(ours, theirs) != theirs:
            raise pgm.DataError(
                f"{option} maps {ours!r} to both {mapping[ours]!r} and {theirs!r}. Keep one."
            )
    return mapping
