"""The search for a cheap elimination order."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from pgm.arrays import BoolArray, IntArray
from pgm.errors import DataError
from pgm.structure.annealing import MAX_MEMORY, Annealer
from pgm.structure.elimination import Hypergraph, Order
from pgm.structure.peeling import peel

__all__ = ["Order", "evaluate_order", "find_order", "postponed"]

# Work is counted in operations, and weighted so that a unit is roughly a nanosecond.
_MODEST_WORK = 8e6
_MOST_WORK = 12e9
_HOPELESS_WORK = 1e9
#: For each member of a scope, in one pass of the interpreter over the graph.
_PYTHON_WORK = 1500
_HOPELESS_ENTRIES = 2.0**42
_SMALL_CLIQUE = 2048

_FEWEST_SWEEPS, _FIRST_SWEEPS, _GROWTH = 24, 300, 1.3
#: Each round's temperature and start: the best order so far, a randomized greedy one, or the one
#: with the smallest largest table, which may then not grow.
_ROUNDS = (
    (0.5, "best"),
    (0.2, "narrow"),
    (0.6, "restart"),
    (1.0, "best"),
    (2.0, "restart"),
    (0.15, "best"),
    (0.3, "restart"),
    (2.5, "best"),
)
_IDLE_ROUNDS, _SMALL_GAIN = 32, 0.01
#: Halving the largest table is worth about 15% more entries.
_LARGEST_PENALTY = 0.2


def evaluate_order(
    sizes: "Sequence[int] | IntArray",
    scopes: "Sequence[Sequence[int]] | IntArray",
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
    scopes: "Sequence[Sequence[int]] | IntArray",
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
    sweep = graph.sweep(int(best.variables[simplicial]))
    # Where a sweep is the narrower, merging variables would bend its front.
    small = 0 if sweep.largest < best.largest else min(best.entries / 64, _SMALL_CLIQUE)
    peeled = peel(graph, prefix, small)
    found, simplicial, _ = peeled.core.greedy(peeled.core.sizes)
    if simplicial < len(found.variables):
        starts = [found, *(peeled.restrict(order.variables) for order in (best, sweep))]
        found = _search(peeled.core, starts, effort, np.random.default_rng(seed))
    return _cheaper(best, sweep, graph.measure(peeled.extend(found.variables)))


def postponed(order: Order, late: BoolArray) -> Order:
    """A cheap order of the same graph in which the `late` variables follow all the others."""
    graph = order.graph
    starts = [
        order,
        *(graph.greedy(w, late=late).order for w in (np.ones(graph.count), graph.sizes)),
    ]
    parted = (each.variables[np.argsort(late[each.variables], kind="stable")] for each in starts)
    return _cheaper(*map(graph.measure, parted))


def _cost(order: Order) -> float:
    """The log of the entries, with a penalty on the largest table, which sets the peak memory."""
    return math.log(order.entries) + _LARGEST_PENALTY * math.log(order.largest)


def _cheaper(*orders: Order) -> Order:
    return min(orders, key=_cost)


def _worth(order: Order, settled: int = 0) -> float:
    """The work that is worth spending on all but the first `settled` steps of an order."""
    entries = float(order.step_entries[settled:].sum()) if settled else order.entries
    if entries > _HOPELESS_ENTRIES:
        return _HOPELESS_WORK
    # A small tree is likely to be used many times, so it earns more for each entry.
    return min(max(3 * entries, min(200 * entries, _MODEST_WORK)), _MOST_WORK)


def _search(
    graph: Hypergraph, starts: list[Order], effort: float, rng: np.random.Generator
) -> Order:
    """The best order found before the work passes what that order is worth, or progress stops.

    The narrowest start is also refined without ever widening. If nothing else is as narrow, as on
    a lattice, it is preferred at up to twice the entries.
    """
    best, narrow = _cheaper(*starts), min(starts, key=lambda order: order.largest)
    annealer = Annealer(graph.sizes)
    sweep_work, memory = (len(graph.scopes) * n for n in (annealer.move_work, 16 * annealer.words))
    spent, last_gain = 0.0, 0
    for turn, (temperature, kind) in enumerate(itertools.cycle(_ROUNDS)):
        left = effort * _worth(best) - spent
        if left <= 0 or turn - last_gain > _IDLE_ROUNDS * max(effort, 1):
            break
        before = start = best
        if kind == "restart":
            weights = graph.sizes ** rng.uniform(0, 2)
            start, _, work = graph.greedy(weights, rng)
            best, spent = _cheaper(best, start), spent + work
        elif kind == "narrow" and narrow.largest < best.largest:
            start = narrow
        sweeps = int(min(_FIRST_SWEEPS * _GROWTH ** min(turn, 12), left / sweep_work))
        if sweeps >= _FEWEST_SWEEPS and memory <= MAX_MEMORY:
            ceiling = start.largest if kind == "narrow" else math.inf
            found = annealer.improved(start, temperature, ceiling, sweeps, rng)
            best = _cheaper(best, found)
            if start is narrow and found.largest <= narrow.largest:
                narrow = _cheaper(narrow, found)
            spent += sweeps * sweep_work
        spent += _PYTHON_WORK * len(graph.members)
        if _cost(best) < _cost(before) - _SMALL_GAIN:
            last_gain = turn
    return narrow if narrow.largest < best.largest and narrow.entries <= 2 * best.entries else best
