"""The search for a cheap elimination order."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from pgm.arrays import IntArray
from pgm.errors import DataError
from pgm.structure.annealing import Annealer
from pgm.structure.elimination import Hypergraph, Order
from pgm.structure.peeling import peel

__all__ = ["Order", "evaluate_order", "find_order"]

# Work is counted in operations, and weighted so that a unit is roughly a nanosecond.
_MODEST_WORK = 8e6
_MOST_WORK = 12e9
_HOPELESS_WORK = 1e9
#: For each member of a scope, in one pass of the interpreter over the graph.
_PYTHON_WORK = 1500
_HOPELESS_ENTRIES = 2.0**42
_SMALL_CLIQUE = 2048
_MOST_MEMORY = 2**26

_FEWEST_SWEEPS, _FIRST_SWEEPS, _GROWTH = 24, 300, 1.3
#: Each round's temperature, and whether it starts afresh or from the best order so far.
_ROUNDS = (
    (0.5, False),
    (0.6, True),
    (0.25, False),
    (2.0, True),
    (1.0, False),
    (0.4, True),
    (2.5, False),
)


def evaluate_order(
    sizes: "Sequence[int] | IntArray",
    scopes: Sequence[Sequence[int]],
    variables: "Sequence[int] | IntArray",
    keep: Sequence[int] = (),
) -> Order:
    """The cost of eliminating `variables` in turn. The arguments are those of `find_order`."""
    graph = Hypergraph(sizes, scopes, keep)
    order = np.array(variables, dtype=np.int64)
    if not np.array_equal(np.sort(np.concatenate([order, graph.keep])), np.arange(graph.count)):
        raise DataError("The order must list every variable that is not kept, once each.")
    return graph.measure(order)


def find_order(
    sizes: "Sequence[int] | IntArray",
    scopes: Sequence[Sequence[int]],
    *,
    keep: Sequence[int] = (),
    effort: float = 1.0,
    seed: int = 0,
) -> Order:
    """An elimination order whose clique tree has few entries.

    Min-fill comes first. If the tree is large enough to repay it, safe variables are peeled off
    and the rest is annealed from many starts. Work is counted, not timed, so the same arguments
    give the same order.

    Args:
        sizes: (n,) the number of states of each variable.
        scopes: The variables of each factor.
        keep: Variables that are never eliminated, and that share a clique.
        effort: Scales the search. At 1 it costs about two passes over the tree; 0 is min-fill.
        seed: For the random starts.
    """
    if not 0 <= effort < math.inf:
        raise DataError(f"effort is a finite number from 0 up, not {effort!r}.")
    graph = Hypergraph(sizes, scopes, keep)
    best, simplicial, work = graph.greedy(np.ones(graph.count))
    if simplicial == len(best.variables) or 2 * work > effort * _worth(best, simplicial):
        return best
    prefix = best.variables[:simplicial]
    if not graph.is_uniform:
        best = _cheaper(best, graph.greedy(graph.sizes).order)
    setup_work = _PYTHON_WORK * len(graph.members)
    if 2 * (work + setup_work) > effort * _worth(best, simplicial):
        return best
    peeled = peel(graph, prefix, min(best.entries / 64, _SMALL_CLIQUE))
    found = _search(peeled.core, effort, np.random.default_rng(seed))
    return _cheaper(best, graph.measure(peeled.extend(found.variables)))


def _cheaper(first: Order, second: Order) -> Order:
    return second if second.entries < first.entries else first


def _worth(order: Order, settled: int = 0) -> float:
    """The work that is worth spending on all but the first `settled` steps of an order."""
    entries = float(order.step_entries[settled:].sum()) if settled else order.entries
    if entries > _HOPELESS_ENTRIES:
        return _HOPELESS_WORK
    # A small tree is likely to be used many times, so it earns more for each entry.
    return min(max(3 * entries, min(200 * entries, _MODEST_WORK)), _MOST_WORK)


def _search(graph: Hypergraph, effort: float, rng: np.random.Generator) -> Order:
    """The best order found before the work done passes what the best so far is worth."""
    best, simplicial, spent = graph.greedy(graph.sizes)
    if simplicial == len(best.variables):
        return best
    round_work = _PYTHON_WORK * len(graph.members)
    sweep = graph.sweep(0)
    best = _cheaper(best, sweep)
    annealer = Annealer(graph)
    for turn in itertools.count():
        left = effort * _worth(best) - spent
        if turn and left <= 0:
            break
        temperature, restart = _ROUNDS[turn % len(_ROUNDS)]
        start = best
        if restart:
            weights = graph.sizes ** rng.uniform(0, 2)
            start, _, work = graph.greedy(weights, rng.lognormal(0, 0.3, graph.count))
            best, spent = _cheaper(best, start), spent + work
        sweeps = int(min(_FIRST_SWEEPS * _GROWTH ** min(turn, 12), left / annealer.sweep_work))
        if sweeps >= _FEWEST_SWEEPS and annealer.memory <= _MOST_MEMORY:
            best = _cheaper(best, annealer.anneal(start, temperature, sweeps, rng))
            spent += sweeps * annealer.sweep_work
        spent += round_work
    return best
