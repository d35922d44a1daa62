"""Influence diagrams beside pyAgrum. Each side is timed from a diagram that it has in memory."""

from collections.abc import Iterator
from itertools import pairwise

from harness import Row, in_turn, main, reference_data

import numpy as np
import pyagrum as gum

import pgm
from pgm.plan import planner


def chain(steps: int, states: int = 20, actions: int = 5) -> pgm.Model:
    """A decision process whose state is seen, with tables of its own at each step."""
    rng = np.random.default_rng(0)
    path = [pgm.Discrete(f"x{t}", states) for t in range(steps + 1)]
    factors = [pgm.conditional(path[0], pgm.Table(rng.dirichlet(np.ones(states))))]
    for t, (now, then) in enumerate(pairwise(path)):
        action = pgm.Discrete(f"d{t}", actions)
        moves = rng.dirichlet(np.ones(states), (states, actions))
        factors += [
            pgm.decision(action, observes=[now]),
            pgm.utility(f"u{t}", [now, action], rng.normal(size=(states, actions))),
            pgm.conditional(then, pgm.Table(moves), switch=[now, action]),
        ]
    return pgm.Model(pgm.Graph(factors))


def pigs(months: int) -> pgm.Model:
    """Lauritzen and Nilsson's breeder, who may treat a pig each month after a test."""
    health = [pgm.Discrete(f"H{t}", ["ill", "healthy"]) for t in range(months)]
    course = [[[0.5, 0.5], [0.9, 0.1]], [[0.1, 0.9], [0.2, 0.8]]]
    factors = [pgm.conditional(health[0], pgm.Table([0.1, 0.9]))]
    for t, (now, then) in enumerate(pairwise(health)):
        test = pgm.Discrete(f"T{t}", ["positive", "negative"])
        treat = pgm.Discrete(f"D{t}", ["treat", "pass"])
        factors += [
            pgm.conditional(test, pgm.Table([[0.8, 0.2], [0.1, 0.9]]), switch=[now]),
            pgm.decision(treat, observes=[test]),
            pgm.utility(f"C{t}", [treat], [-100, 0]),
            pgm.conditional(then, pgm.Table(course), switch=[now, treat]),
        ]
    return pgm.Model(pgm.Graph([*factors, pgm.utility("price", [health[-1]], [300, 1000])]))


def compared(work: str, model: pgm.Model, remember: bool = True) -> Iterator[Row]:
    """`remember` is for pyAgrum. pgm keeps its default, which forgets nothing."""
    diagram = pgm.formats.to_pyagrum(model)
    order = list(pgm.queries.best_policy(model).policy)

    def theirs() -> float:
        engine = gum.ShaferShenoyLIMIDInference(diagram)
        if remember:
            engine.addNoForgettingAssumption(order)
        engine.makeInference()
        return engine.MEU()["mean"]

    def again() -> float:
        return pgm.queries.best_policy(model).expected_utility

    def first() -> float:
        for cache in (model.kept, model.graph.kept, planner._SMALL, planner._ORDERS):
            cache._known.clear()
        return again()

    np.testing.assert_allclose(first(), theirs(), rtol=1e-9)
    unplanned, planned, peer = in_turn(first, again, theirs)
    yield Row(f"{work}, with planning", unplanned, "pyAgrum", peer)
    yield Row(f"{work}, with the plan at hand", planned, "pyAgrum", peer)


def diagrams(quick: bool) -> Iterator[Row]:
    for name in ("OilWildcatter.xml", "decAsia.xml", "grazing.xdsl"):
        yield from compared(name, pgm.read(reference_data() / "decisions" / name))
    steps, months = (10, 6) if quick else (100, 11)
    # Memory adds nothing on this chain, and pyAgrum is far quicker when it is not asked for any.
    yield from compared(f"chain of {steps} decisions, pyAgrum forgetting", chain(steps), False)
    yield from compared(f"chain of {steps * 3 // 10} decisions", chain(steps * 3 // 10))
    yield from compared(f"pigs, {months} months, no forgetting", pigs(months))
    model = pigs(months - 3)
    assert pgm.queries.best_policy(model, remember=False).optimal
    (time,) = in_turn(lambda: pgm.queries.best_policy(model, remember=False))
    yield Row(f"pigs, {months - 3} months, limited memory", time)


if __name__ == "__main__":
    main(diagrams)
