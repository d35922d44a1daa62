"""Improves an assignment by solving large narrow parts exactly, with the rest held fixed."""

import heapq

import numpy as np
from scipy.sparse import csgraph

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.infer.anytime.annealing import Annealer, incidence
from pgm.infer.anytime.exact import overhead, planned
from pgm.infer.anytime.problem import Problem
from pgm.infer.anytime.progress import Contest, Method
from pgm.plan.budget import Budget
from pgm.plan.schedule import Goal
from pgm.structure.ordering import evaluate_order

#: A part's cliques have at first this many bits, and more while parts bring no gain.
_FIRST_BITS, _MORE_BITS, _MAX_BITS = 11.0, 0.1, 19.0
_MAX_VARIABLES = 4000


def narrow_order(
    problem: Problem, bits: FloatArray, bias: FloatArray, summed: BoolArray, limit: float
) -> IntArray | None:
    """Eliminate the smallest clique first, the `summed` variables before the rest.

    Variables of no `bits` are held fixed. Where a clique would pass `limit`, so is its member with
    the most neighbours, times its `bias`. None if only summed variables could be held.
    """
    graph, is_open = incidence(problem, bits > 0), np.flatnonzero(bits).tolist()
    joined = (graph @ graph.T).tocsr()
    ends, members = joined.indptr.tolist(), joined.indices.tolist()
    cliques = {v: {v, *members[ends[v] : ends[v + 1]]} for v in is_open}
    size, biases, late = bits.tolist().__getitem__, bias.tolist(), (~summed).tolist()
    costs = {v: sum(map(size, clique)) for v, clique in cliques.items()}
    waiting, order = sorted((late[v], costs[v], biases[v], v) for v in is_open), []
    while cliques:
        _, cost, _, variable = heapq.heappop(waiting)
        if costs.get(variable) != cost:
            continue
        if fits := cost <= limit:
            order.append(variable)
        elif held := [(len(cliques[v]) * biases[v], v) for v in cliques[variable] if late[v]]:
            variable = max(held)[1]
        else:
            return None
        clique = cliques.pop(variable)
        clique.remove(variable)
        del costs[variable]
        for other in clique:
            own = cliques[other]
            own.remove(variable)
            costs[other] -= size(variable)
            if fits:
                costs[other] += sum(map(size, clique - own))
                own |= clique
            heapq.heappush(waiting, (late[other], costs[other], biases[other], other))
    return np.array(order, dtype=np.int64)


def neighbourhoods(contest: Contest, rng: np.random.Generator, summed: BoolArray) -> Method:
    """Each part holds as few variables as it can, and those far from a random centre.

    Every other part offers each variable just one or two other states, and so can be wider. The
    variables that are `summed`, by their number in the whole product, are always free.
    """
    limit, annealer, turn = _FIRST_BITS, None, 0
    while True:
        problem, turn = contest.problem, 1 - turn
        if contest.best is None:
            yield 0.01
            continue
        count, owners = len(problem.sizes), problem.owners
        if annealer is None or annealer.problem is not problem:
            annealer, graph = Annealer(problem, rng), incidence(problem, np.ones(count, dtype=bool))
        with contest.step("part"):
            states, sums = problem.own_states(contest.best), summed[problem.variables]
            graph.data = rng.uniform(0.2, 1.0, len(graph.data))
            distances = csgraph.dijkstra(graph, False, rng.integers(count))[:count]
            ranks = np.lexsort((rng.random(count), distances)).argsort()
            free = ((ranks < _MAX_VARIABLES) | sums)[owners]
            if turn and problem.sizes.max() > 2:
                losses = annealer.losses(states).clip(1e-9) * rng.lognormal(0, 1, len(free))
                places = np.lexsort((losses, owners)).argsort() - problem.starts[owners]
                free &= (places < 2 + (rng.random() < 0.3)) | sums[owners]
            free[problem.starts[:-1] + states] = True
            bias = (ranks + 1.0) ** rng.uniform(0, 1) * rng.lognormal(
                0, rng.uniform(0.1, 0.8), count
            )
            steps = narrow_order(problem, np.log2(np.bincount(owners, free)), bias, sums, limit)
            before, seconds = (
                contest.lower,
                1e-5 * min(count, _MAX_VARIABLES) + 2e-6 * len(graph.data),
            )
            if steps is not None and len(steps):
                part = problem.holding(states, free & np.isin(owners, steps))
                own = part.variables.searchsorted(problem.variables[steps])
                order = evaluate_order(part.sizes, part.scopes, own)
                budget = Budget(contest.memory / 4 / contest.threads, min(contest.left, 1.0))
                exact = planned(part, order, Goal.CHOICES, budget, summed[part.variables])
                seconds += overhead(part) + (exact.seconds if exact else 0.0)
                limit -= exact is None
                if exact and (found := exact.best()) and summed.any():
                    contest.offer(found[0], part.assignment(found[1]))
                elif exact and found:
                    contest.offer_states(part, found[1])
        if contest.lower <= before + contest.tie:
            limit = min(limit + _MORE_BITS, _MAX_BITS)
        yield seconds + 2e-3
