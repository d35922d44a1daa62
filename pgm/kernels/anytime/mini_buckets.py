"""Weighted mini-bucket elimination (Liu and Ihler, 2011), and the draws and search that it guides.

Every value is a logarithm, and is minus infinity only where no possible assignment passes.
"""

import math
from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, subroutine

#: The columns of `Buckets.places`. A cluster has a table, the message that it sends, the belief of
#: its parent about that message's scope, and a belief about its own variable.
TABLE, MESSAGE, CONTEXT, BELIEF, ENTRIES = range(5)
#: The columns of `Buckets.inputs`: where one starts, its length, and where the belief about its
#: scope goes, or -1.
START, LENGTH, MARGINAL = range(3)


class Buckets(NamedTuple):
    """A bucket for each variable, in the order of elimination, split into clusters.

    Attributes:
        variables, maximized: By bucket.
        clusters: By bucket, its first cluster; then the total.
        scopes, shapes: By cluster, padded on the left. The bucket's variable is last.
        places: By cluster, offsets in the pool.
        firsts: By cluster, its first input; then the total. In a split bucket, the first input of
            each cluster is its shifted cost, over the variables that they all share.
        strides: By input, along the axes of its cluster.
        targets, work, sums: Room for the largest cluster.
    """

    variables: IntArray
    maximized: BoolArray
    clusters: IntArray
    scopes: IntArray
    shapes: IntArray
    places: IntArray
    firsts: IntArray
    inputs: IntArray
    strides: IntArray
    targets: IntArray
    work: FloatArray
    sums: FloatArray


@borrowing_kernel
def _locate(buckets: Buckets, cluster: int, source: int) -> None:
    """For each entry of a cluster, its place in one input."""
    index, size = buckets.targets, 1
    index[0] = 0
    for axis in range(buckets.shapes.shape[1] - 1, -1, -1):
        stride, length = buckets.strides[source, axis], buckets.shapes[cluster, axis]
        for state in range(1, length):
            block, step = index[state * size :], state * stride
            for entry in range(size):
                block[entry] = index[entry] + step
        size *= length


@borrowing_kernel
def _believe(buckets: Buckets, pool: FloatArray, cluster: int, weight: float) -> None:
    """Put a cluster's belief in `work`: its conditional, times its parent's belief."""
    places, size = buckets.places[cluster], buckets.shapes[cluster, -1]
    table, power = pool[places[TABLE] :], 1.0 / weight
    for row in range(places[ENTRIES] // size):
        message, context = pool[places[MESSAGE] + row], pool[places[CONTEXT] + row]
        if message == -math.inf:
            message, context = 0.0, -math.inf
        for entry in range(row * size, (row + 1) * size):
            buckets.work[entry] = (table[entry] - message) * power + context


@borrowing_kernel
def _project(buckets: Buckets, entries: int, target: FloatArray, maximized: bool) -> None:
    """Sum or maximize `work` into `target`, by `targets`."""
    index, work, sums = buckets.targets, buckets.work, buckets.sums
    for entry in range(len(target)):
        target[entry], sums[entry] = -math.inf, 0.0
    for entry in range(entries):
        at = np.uint64(index[entry])
        target[at] = max(target[at], work[entry])
    if not maximized:
        for entry in range(entries):
            at = np.uint64(index[entry])
            gap = work[entry] - target[at]
            if gap > -12.0:
                sums[at] += math.exp(gap) if gap < 0.0 else 1.0
        for entry in range(len(target)):
            if sums[entry] > 1.0:
                target[entry] += math.log(sums[entry])


@subroutine
def _match(
    buckets: Buckets, pool: FloatArray, weights: FloatArray, bucket: int, step: float
) -> None:
    """Shift costs among a bucket's clusters, so that their beliefs come closer."""
    begin, end, inputs = buckets.clusters[bucket], buckets.clusters[bucket + 1], buckets.inputs
    length = inputs[buckets.firsts[begin], LENGTH]
    for cluster in range(begin, end):
        at = inputs[buckets.firsts[cluster], START] + length
        _believe(buckets, pool, cluster, weights[cluster])
        _locate(buckets, cluster, buckets.firsts[cluster])
        entries = buckets.places[cluster, ENTRIES]
        _project(buckets, entries, pool[at : at + length], buckets.maximized[bucket])
    for entry in range(length):
        mean = 0.0
        for cluster in range(begin, end):
            mean += weights[cluster] * pool[inputs[buckets.firsts[cluster], START] + length + entry]
        for cluster in range(begin, end):
            at = inputs[buckets.firsts[cluster], START] + entry
            shift = mean
            if mean > -math.inf:
                shift = step * weights[cluster] * (mean - pool[at + length])
            pool[at + length] = shift
            pool[at] += shift
    for cluster in range(begin, end):
        _add(buckets, pool, cluster, buckets.firsts[cluster], length)


@borrowing_kernel
def _add(buckets: Buckets, pool: FloatArray, cluster: int, source: int, skip: int) -> None:
    _locate(buckets, cluster, source)
    table = pool[buckets.places[cluster, TABLE] :]
    values = pool[buckets.inputs[source, START] + skip :]
    for entry in range(buckets.places[cluster, ENTRIES]):
        table[entry] += values[np.uint64(buckets.targets[entry])]


@borrowing_kernel
def eliminate(
    buckets: Buckets, pool: FloatArray, weights: FloatArray, first: int, last: int, step: float
) -> None:
    """The pass up, over some buckets. The `weights` of a bucket's clusters sum to one."""
    for bucket in range(first, last):
        begin, end = buckets.clusters[bucket], buckets.clusters[bucket + 1]
        for cluster in range(begin, end):
            table = pool[buckets.places[cluster, TABLE] :]
            for entry in range(buckets.places[cluster, ENTRIES]):
                table[entry] = 0.0
            for source in range(buckets.firsts[cluster], buckets.firsts[cluster + 1]):
                _add(buckets, pool, cluster, source, 0)
        if end > begin + 1:
            _match(buckets, pool, weights, bucket, step)
        for cluster in range(begin, end):
            places, size = buckets.places[cluster], buckets.shapes[cluster, -1]
            table, weight = pool[places[TABLE] :], weights[cluster]
            for row in range(places[ENTRIES] // size):
                top, total = -math.inf, 0.0
                for entry in range(row * size, (row + 1) * size):
                    top = max(top, table[entry])
                if top > -math.inf and not buckets.maximized[bucket]:
                    for entry in range(row * size, (row + 1) * size):
                        gap = (table[entry] - top) / weight
                        if gap > -50.0:
                            total += math.exp(gap) if gap < 0.0 else 1.0
                    top += weight * math.log(total)
                pool[places[MESSAGE] + row] = top


@borrowing_kernel
def distribute(
    buckets: Buckets,
    pool: FloatArray,
    weights: FloatArray,
    entropies: FloatArray,
    first: int,
    last: int,
) -> None:
    """The pass down. `entropies` are those of each cluster's variable, given the others."""
    for bucket in range(last - 1, first - 1, -1):
        maximized = buckets.maximized[bucket]
        for cluster in range(buckets.clusters[bucket], buckets.clusters[bucket + 1]):
            places, size = buckets.places[cluster], buckets.shapes[cluster, -1]
            _believe(buckets, pool, cluster, weights[cluster])
            for source in range(buckets.firsts[cluster], buckets.firsts[cluster + 1]):
                at = buckets.inputs[source, MARGINAL]
                if at >= 0:
                    _locate(buckets, cluster, source)
                    target = pool[at : at + buckets.inputs[source, LENGTH]]
                    _project(buckets, places[ENTRIES], target, maximized)
            belief, entropy, mass = pool[places[BELIEF] :], 0.0, 1e-300
            for state in range(size):
                belief[state] = -math.inf if maximized else 0.0
            for row in range(places[ENTRIES] // size):
                for state in range(size):
                    value = buckets.work[row * size + state]
                    if maximized:
                        belief[state] = max(belief[state], value)
                    elif value > -25.0:
                        chance = math.exp(value)
                        belief[state] += chance
                        mass += chance
                        entropy -= chance * (value - pool[places[CONTEXT] + row])
            entropies[cluster] = entropy / mass


@subroutine
def _row(buckets: Buckets, cluster: int, states: IntArray) -> int:
    row, stride = 0, 1
    for axis in range(buckets.scopes.shape[1] - 2, -1, -1):
        if buckets.scopes[cluster, axis] < 0:
            break
        row += states[buckets.scopes[cluster, axis]] * stride
        stride *= buckets.shapes[cluster, axis]
    return row


@borrowing_kernel
def draw(
    buckets: Buckets,
    pool: FloatArray,
    weights: FloatArray,
    uniforms: FloatArray,
    drawn: IntArray,
    losses: FloatArray,
    rows: IntArray,
) -> None:
    """Draw (draws, variables) states, each from the mixture of its clusters' conditionals.

    `losses` (draws, 2) get each draw's log value and log importance weight, both less the bound.
    `rows` is room for one number a cluster.
    """
    places = buckets.places
    for number in range(len(drawn)):
        states, loss, log_chance, product = drawn[number], 0.0, 0.0, 1.0
        for bucket in range(len(states) - 1, -1, -1):
            begin, end = buckets.clusters[bucket], buckets.clusters[bucket + 1]
            for cluster in range(begin, end):
                rows[cluster] = _row(buckets, cluster, states)
            size, left = buckets.shapes[begin, -1], uniforms[number, bucket]
            cost, chance = -math.inf, 1.0
            for state in range(size):
                own, total = 0.0, 0.0
                for cluster in range(begin, end):
                    gap = pool[places[cluster, TABLE] + rows[cluster] * size + state]
                    gap -= pool[places[cluster, MESSAGE] + rows[cluster]]
                    total += gap
                    if gap > -math.inf:
                        own += weights[cluster] * math.exp(gap / weights[cluster])
                if own > 0.0:
                    states[buckets.variables[bucket]], cost, chance = state, total, own
                    left -= own
                    if left < 0.0:
                        break
            loss += cost
            if loss == -math.inf:
                break
            product *= chance
            if product < 1e-100:
                log_chance, product = log_chance + math.log(product), 1.0
        losses[number, 0] = loss
        losses[number, 1] = loss if loss == -math.inf else loss - log_chance - math.log(product)


@borrowing_kernel
def descend(
    buckets: Buckets,
    pool: FloatArray,
    states: IntArray,
    options: FloatArray,
    cursor: IntArray,
    floor: float,
    steps: int,
) -> float:
    """Go on with a depth-first search of the maximized variables, the last eliminated first.

    Values are relative to the bound. `options` has those of the states that are left to try, and
    `cursor` the depth, which is -1 at the end, and the start of its options. A new search has one
    option of zero, at depth 0. Returns the value of a leaf above `floor`, or else minus infinity.
    """
    count, places = len(states), buckets.places
    for _ in range(steps):
        depth, first = cursor[0], cursor[1]
        size = buckets.shapes[buckets.clusters[count - depth], -1] if depth else 1
        value, best = floor, -1
        for state in range(size):
            if options[first + state] > value:
                value, best = options[first + state], state
        if best < 0:
            cursor[0] -= 1
            if depth == 0:
                break
            cursor[1] -= buckets.shapes[buckets.clusters[count - depth + 1], -1] if depth > 1 else 1
            continue
        options[first + best], bucket = -math.inf, count - depth - 1
        if depth:
            states[buckets.variables[bucket + 1]] = best
        if bucket < 0 or not buckets.maximized[bucket]:
            return value
        first, size = first + size, buckets.shapes[buckets.clusters[bucket], -1]
        cursor[0], cursor[1] = depth + 1, first
        for state in range(size):
            options[first + state] = value
        for cluster in range(buckets.clusters[bucket], buckets.clusters[bucket + 1]):
            row = _row(buckets, cluster, states)
            message, at = pool[places[cluster, MESSAGE] + row], places[cluster, TABLE] + row * size
            for state in range(size):
                options[first + state] += pool[at + state] - message
    return -math.inf
