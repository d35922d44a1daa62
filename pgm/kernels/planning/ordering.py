"""Greedy elimination orders, and the cliques that an order makes.

A graph arrives as scopes laid end to end: scope s is `members[starts[s]:starts[s + 1]]`.
"""

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import inlined, kernel

# Columns of the half-edge table. Half-edges 2k and 2k + 1 are the two sides of one edge.
_TARGET, _NEXT, _PREVIOUS = 0, 1, 2
_NEVER = np.inf
_HOPELESS_DEGREE = 64


@inlined
def _slot(table: IntArray, first: int, second: int) -> int:
    """Where an edge is in an open-addressed table, or else the free slot where it belongs."""
    key = (min(first, second) << 32) + max(first, second)
    slot = ((key * 0x5851F42D4C957F2D) >> 36) & (len(table) - 1)
    while table[slot] != 0 and table[slot] != key:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def eliminate_greedily(
    starts: IntArray,
    members: IntArray,
    weights: FloatArray,
    logs: FloatArray,
    bias: FloatArray,
    table: IntArray,
    links: IntArray,
    work_limit: int,
    order: IntArray,
) -> tuple[int, int, int]:
    """Eliminate the vertex of least `bias * fill` until none is left; ties go to small cliques.

    The fill of a vertex sums `weights[a] * weights[b]` over its unjoined neighbours a and b, and
    is kept up to date edge by edge. A vertex of infinite bias stays. `logs` holds the log sizes.
    `table` (a power of two of zeros) and `links` (half as many or more, 3) are room for the edges.

    Returns how many vertices were written to `order` (-1 if the room ran out), how many of the
    first needed no fill, and the work done. Past `work_limit`, it stops at a hopeless clique.
    """
    count = len(weights)
    head = np.empty(count, np.int64)
    degree = np.empty(count, np.int64)
    clique = np.empty(len(members) + count, np.int64)
    stale = np.empty(count, np.int64)
    is_stale = np.empty(count, np.int64)
    # A tournament over the scores: vertex v is leaf count + v, and node 1 holds the winner.
    winner = np.empty(2 * count, np.int64)
    score = np.empty(count, np.float64)
    fill = np.empty(count, np.float64)
    around = np.empty(count, np.float64)
    log_clique = np.empty(count, np.float64)
    for vertex in range(count):
        head[vertex], degree[vertex], stale[vertex], is_stale[vertex] = -1, 0, vertex, 1
        winner[vertex] = winner[count + vertex] = vertex
        score[vertex], fill[vertex], around[vertex] = _NEVER, 0.0, 0.0
        log_clique[vertex] = logs[vertex]
    stale_count, used, done, simplicial, work = count, 0, 0, 0, 0

    # Each turn joins one clique: first the scopes, then the neighbours of each chosen vertex.
    scope_count = len(starts) - 1
    for turn in range(scope_count + count):
        size, chosen = 0, -1
        if turn < scope_count:
            for position in range(starts[turn], starts[turn + 1]):
                clique[size] = members[position]
                size += 1
        else:
            for position in range(stale_count):
                vertex = stale[position]
                is_stale[vertex] = 0
                # Rounding can take a fill below zero, and an infinite bias must stay the worst.
                own = max(fill[vertex], 0.0) + 1e-3 * (1 + log_clique[vertex])
                score[vertex] = bias[vertex] * own
                node = (count + vertex) >> 1
                while node:
                    left, right = winner[2 * node], winner[2 * node + 1]
                    winner[node] = left if score[left] <= score[right] else right
                    node >>= 1
            work += 8 * stale_count
            chosen = winner[1]
            if score[chosen] == _NEVER or (work > work_limit and degree[chosen] > _HOPELESS_DEGREE):
                break
            if simplicial == done and fill[chosen] == 0:
                simplicial += 1
            stale[0], is_stale[chosen], stale_count = chosen, 1, 1
            edge = head[chosen]
            while edge >= 0:
                clique[size] = links[edge, _TARGET]
                size += 1
                edge = links[edge, _NEXT]

        for i in range(size if chosen < 0 or fill[chosen] > 0 else 0):
            work += i
            for j in range(i):
                a, b = clique[i], clique[j]
                slot = _slot(table, a, b)
                if a == b or table[slot] != 0:
                    continue
                if used + 2 > len(links):
                    return -1, 0, work
                table[slot] = (min(a, b) << 32) + max(a, b)
                if degree[a] > degree[b]:
                    a, b = b, a
                work += 4 + degree[a]
                shared = 0.0
                edge = head[a]
                while edge >= 0:
                    other = links[edge, _TARGET]
                    if table[_slot(table, other, b)] != 0:
                        shared += weights[other]
                        fill[other] -= weights[a] * weights[b]
                        if not is_stale[other]:
                            is_stale[other], stale[stale_count] = 1, other
                            stale_count += 1
                    edge = links[edge, _NEXT]
                for _ in range(2):
                    fill[a] += weights[b] * (around[a] - shared)
                    around[a] += weights[b]
                    log_clique[a] += logs[b]
                    degree[a] += 1
                    links[used, _TARGET], links[used, _NEXT] = b, head[a]
                    links[used, _PREVIOUS] = -1
                    if head[a] >= 0:
                        links[head[a], _PREVIOUS] = used
                    head[a] = used
                    used += 1
                    a, b = b, a
        if chosen < 0:
            continue

        edge = head[chosen]
        while edge >= 0:
            other = links[edge, _TARGET]
            around[other] -= weights[chosen]
            fill[other] -= weights[chosen] * (around[other] - around[chosen] + weights[other])
            log_clique[other] -= logs[chosen]
            degree[other] -= 1
            before, after = links[edge ^ 1, _PREVIOUS], links[edge ^ 1, _NEXT]
            if before >= 0:
                links[before, _NEXT] = after
            else:
                head[other] = after
            if after >= 0:
                links[after, _PREVIOUS] = before
            if not is_stale[other]:
                is_stale[other], stale[stale_count] = 1, other
                stale_count += 1
            edge = links[edge, _NEXT]
        fill[chosen] = _NEVER
        order[done] = chosen
        done += 1
    return done, simplicial, work


@inlined
def _find(leader: IntArray, step: int) -> int:
    while leader[step] != step:
        leader[step] = leader[leader[step]]
        step = leader[step]
    return step


@kernel
def measure_order(
    starts: IntArray,
    members: IntArray,
    order: IntArray,
    kinds: IntArray,
    kind_sizes: FloatArray,
    counts: IntArray,
    parent: IntArray,
    entries: FloatArray,
) -> tuple[float, float, int]:
    """The summed and the largest size of the maximal cliques, and the width, in near-linear time.

    `order` lists every vertex, and vertex v has `kind_sizes[kinds[v]]` states. By step, this
    fills `counts` (zeros on entry) with how many vertices of each kind the step's clique has,
    `parent` with the elimination tree (-1 at a root), and `entries` with the clique's size, or
    zero if it is not maximal. No clique is listed: these are the column counts of Gilbert, Ng
    and Peyton (1994), so a hopeless order is measured as quickly as a good one.
    """
    count = len(order)
    step_of = np.empty(count, np.int64)
    leader = np.empty(count, np.int64)
    extent = np.empty(count, np.int64)
    previous = np.empty(count, np.int64)
    postorder = np.empty(count, np.int64)
    first_scope = np.empty(count, np.int64)
    first_member = np.empty(count, np.int64)
    next_scope = np.empty(len(starts), np.int64)
    next_member = np.empty(len(members), np.int64)
    bucket = np.empty(len(members), np.int64)
    for step in range(count):
        step_of[order[step]] = leader[step] = step
        parent[step] = first_scope[step] = first_member[step] = previous[step] = -1
        extent[step] = 1

    # A scope belongs to the bucket of the step that first eliminates one of its members.
    for scope in range(len(starts) - 1):
        earliest = count
        for position in range(starts[scope], starts[scope + 1]):
            earliest = min(earliest, step_of[members[position]])
        if earliest < count:
            next_scope[scope], first_scope[earliest] = first_scope[earliest], scope
        for position in range(starts[scope], starts[scope + 1]):
            step = step_of[members[position]]
            bucket[position] = earliest
            next_member[position], first_member[step] = first_member[step], position

    for step in range(count):
        position = first_member[step]
        while position >= 0:
            root = _find(leader, bucket[position])
            if root != step:
                parent[root] = leader[root] = step
                extent[step] += extent[root]
            position = next_member[position]

    # Each subtree takes a range of the postorder; `extent` becomes the end of what is left of it.
    end = count
    for step in range(count - 1, -1, -1):
        leader[step] = step
        if parent[step] < 0:
            place = end - 1
            end -= extent[step]
        else:
            place = extent[parent[step]] - 1
            extent[parent[step]] -= extent[step]
        postorder[place], extent[step] = step, place

    # A vertex lies in the cliques on the paths from its scopes' buckets up to its own step.
    for place in range(count):
        step = postorder[place]
        scope = first_scope[step]
        while scope >= 0:
            for position in range(starts[scope], starts[scope + 1]):
                vertex = members[position]
                counts[step, kinds[vertex]] += 1
                if previous[vertex] >= 0:
                    counts[_find(leader, previous[vertex]), kinds[vertex]] -= 1
                previous[vertex] = step
            scope = next_scope[scope]
        if previous[order[step]] < 0:
            counts[step, kinds[order[step]]] += 1
        if parent[step] >= 0:
            leader[step] = parent[step]
        extent[step] = 0

    total, largest, width = 0.0, 0.0, 0
    for step in range(count):
        size, length, above = 1.0, 0, parent[step]
        for kind in range(len(kind_sizes)):
            if counts[step, kind]:
                size *= kind_sizes[kind] ** float(counts[step, kind])
                length += counts[step, kind]
                if above >= 0:
                    counts[above, kind] += counts[step, kind]
        if above >= 0:
            counts[above, kinds[order[step]]] -= 1
            extent[above] = max(extent[above], length)
        entries[step] = size if extent[step] <= length else 0.0
        total += entries[step]
        largest, width = max(largest, size), max(width, length - 1)
    return total, largest, width
