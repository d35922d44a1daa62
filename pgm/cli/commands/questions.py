"""`pgm conflict`, `pgm information` and `pgm sensitivity`."""

import math

import click

import pgm
from pgm.cli.console import bar, say, say_json, say_table
from pgm.cli.findings import Situation, parse_finding, situation_options
from pgm.cli.options import POSITIVE, Budget, budget_options, format_option
from pgm.cli.progress import working


@click.command()
@situation_options
@format_option()
@budget_options
def conflict(situation: Situation, style: str, budget: Budget) -> None:
    """Which findings make the evidence impossible."""
    model, evidence = situation.load()
    with working("Searching"):
        engine = budget.engine(model)
        possible = engine.log_evidence(evidence) > -math.inf
        findings = {} if possible else pgm.queries.conflict(engine, evidence)
    if style == "json":
        say_json({"possible": bool(possible), "conflict": findings})
    elif possible:
        say("The evidence is possible.")
    else:
        say("These findings cannot hold together, and without any one the rest of them can.\n")
        say_table(["variable", "finding"], findings.items())


@click.command()
@situation_options
@click.option("-t", "--target", metavar="VAR", required=True, help="The variable to learn about.")
@click.option("--top", type=POSITIVE, help="List only this many.")
@format_option()
@budget_options
def information(
    situation: Situation, target: str, top: int | None, style: str, budget: Budget
) -> None:
    """What to observe next: mutual information with a target."""
    model, evidence = situation.load()
    with working("Ranking"):
        result = pgm.queries.mutual_information(budget.engine(model), target, evidence)
    ranked = dict(list(result.items())[:top])
    if style == "json":
        say_json({"target": target, "entropy": result.entropy, "mutual_information": ranked})
        return
    say(f"The entropy of {target} is {result.entropy:.6g} nats.\n")
    rows = ((name, nats, bar(nats / (result.entropy or 1))) for name, nats in ranked.items())
    say_table(["variable", "information (nats)", ""], rows)


@click.command()
@situation_options
@click.option("-t", "--target", metavar="VAR=STATE", required=True, help="The posterior to study.")
@click.option("--top", type=POSITIVE, help="List this many.  [default: 20, or all in JSON]")
@format_option()
@budget_options
def sensitivity(
    situation: Situation, target: str, top: int | None, style: str, budget: Budget
) -> None:
    """How a posterior changes with each parameter.

    The derivative moves one entry alone. The covaried one rescales the rest of its row, so that
    the row still sums to one.
    """
    model, evidence = situation.load()
    name, state = parse_finding(model, target)
    if not isinstance(state, str):
        raise pgm.DataError(f"--target names a state of a discrete variable, unlike {target!r}.")
    with working("Differentiating"):
        result = pgm.queries.sensitivity(budget.engine(model), name, state, evidence)
    every = sum(block.size for block in model.parameters.values())
    ranked = result.ranked(top or (every if style == "json" else 20))
    columns = ["key", "entry", "value", "derivative", "covaried"]
    if style == "json":
        entries = [dict(zip(columns, row, strict=True)) for row in ranked]
        say_json({"probability": result.probability, "parameters": entries})
        return
    say(f"P({name}={state}{' | evidence' if evidence else ''}) = {result.probability:.6g}\n")
    say_table(columns, ranked)
