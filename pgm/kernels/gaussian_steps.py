"""The Gaussian algebra along a sequence: one elimination a step, reused once it repeats.

A step's front has a dense triangle. Its last ranks are *carried*: their pivots open the next
step's front, at the ranks `successors`. Lanes are symbolic, one for each carried pivot, each
observed column and the constant, so an elimination gives a linear map (a *stage*) that serves every
step of its kind with the same incoming message.

The backward pass sends the posterior of the pivots' noise through the transposed rotations. That
is stable where the state's own recursion is not: with no noise it can double errors at each step.
"""

from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.kernels.compiler import kernel, vectorized_kernel
from pgm.kernels.gaussian_elimination import EXACT, eliminate
from pgm.kernels.gaussian_moments import add_covariances
from pgm.kernels.gaussian_types import BARREN, Equations, Front, Parameters, Triangle, plain

#: The stages that no step makes: the message that a run of rows begins with, and no message.
RESUMED, EMPTY = 0, 1
#: The fields of `Stages.facts`.
KIND, SOURCE, INNOVATIONS, ATOMS = range(4)
#: Messages this close are the same. The margin starts at one ulp, and grows along a sequence.
_ULP, _SAME = 1e-16, 3e-14


class Stages(NamedTuple):
    """Eliminations, along the first axis. Their outputs are the ranks, then the innovations.

    Attributes:
        facts: The kind of step, the stage whose message it took, and how many innovations have
            noise (these come first, whitened) and how many have none.
        scales: As in `Front`. A flat rank has scale 1, so that its value stands in for its noise.
        maps: (stages, lanes, outputs) gives the outputs' right-hand sides.
        rotations: (stages, outputs, carried) gives the incoming noise from the outputs'.
    """

    facts: IntArray
    constants: FloatArray
    peaks: FloatArray
    upper: FloatArray
    scales: FloatArray
    filled: BoolArray
    maps: FloatArray
    rotations: FloatArray


@kernel
def _same_message(
    triangle: Triangle, stages: Stages, first: int, one: int, other: int, margin: float
) -> bool:
    for p in range(first, stages.filled.shape[1]):
        if stages.filled[one, p] != stages.filled[other, p]:
            return False
        if not stages.filled[one, p]:
            continue
        scale = stages.scales[one, p]
        if abs(scale - stages.scales[other, p]) > margin * abs(scale):
            return False
        for at in range(triangle.starts[p] + 1, triangle.starts[p + 1]):
            entry, later = stages.upper[one, at], stages.scales[one, triangle.ranks[at]]
            size = abs(entry) + (min(abs(scale / later), 1.0) if later != 0 else 0.0)
            if abs(entry - stages.upper[other, at]) > margin * size:
                return False
    return True


@kernel
def _make_stage(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    front: Front,
    basis: FloatArray,
    successors: IntArray,
    branch: int,
    stages: Stages,
    stage: int,
) -> None:
    kind, source = stages.facts[stage, KIND], stages.facts[stage, SOURCE]
    size, carried, lanes = len(front.filled), len(successors), len(front.unit)
    starts, first = triangle.starts, size - carried
    front.filled.fill(False)
    front.upper.fill(0.0)
    front.sides.fill(0.0)
    front.pivot_noise.fill(0.0)
    for j in range(carried):
        p = successors[j]
        if stages.filled[source, first + j]:
            front.filled[p], front.scales[p] = True, stages.scales[source, first + j]
            front.sides[p, j] = front.pivot_noise[p, j] = 1.0
            for k in range(j + 1, carried):
                entry = stages.upper[source, starts[first + j] + k - j]
                front.upper[starts[p] + successors[k] - p] = entry
    start, role = plain(0), plain(BARREN)
    count, stages.constants[stage], stages.peaks[stage] = eliminate(
        system, triangle, parameters, front, basis, start, lanes, kind, branch, role
    )
    for at in range(len(front.upper)):
        stages.upper[stage, at] = front.upper[at]
    for p in range(size):
        stages.filled[stage, p], stages.scales[stage, p] = front.filled[p], 0.0
        if front.filled[p]:
            stages.scales[stage, p] = front.scales[p]
        for k in range(lanes):
            stages.maps[stage, k, p] = front.sides[p, k]
        for j in range(carried):
            stages.rotations[stage, p, j] = front.pivot_noise[p, j]
    for p in system.ranks[kind]:
        if p >= 0 and not front.filled[p]:
            stages.scales[stage, p] = 1.0
    output = size
    for field in range(INNOVATIONS, ATOMS + 1):
        stages.facts[stage, field] = 0
        for equation in range(count):
            spread = front.spreads[equation]
            if spread > 0 if field == INNOVATIONS else spread == 0:
                inverse = 1 / spread if spread > 0 else 1.0
                for k in range(lanes):
                    stages.maps[stage, k, output] = front.residuals[equation, k] * inverse
                for j in range(carried):
                    stages.rotations[stage, output, j] = front.residual_noise[equation, j]
                stages.facts[stage, field] += 1
                output += 1


@kernel
def choose_stages(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    front: Front,
    basis: FloatArray,
    successors: IntArray,
    branch: int,
    kinds: IntArray,
    steps: IntArray,
    stages: Stages,
    chosen: IntArray,
) -> int:
    """Give each row a stage in `chosen`, making as few as possible. Returns how many there are."""
    rows, first = len(kinds), len(front.filled) - len(successors)
    # For each stage, a linked list of the stages known to follow it.
    heads, links, targets = (
        np.full(rows + 2, -1),
        np.empty(rows, np.int64),
        np.empty(rows, np.int64),
    )
    # For each kind, its newest stage and the last that a repeated message led to.
    candidates = np.full((len(system.roles), 2), -1)
    count, edges, stage = plain(2), 0, plain(RESUMED)
    for row in range(rows):
        source, kind = stage if steps[row] else plain(EMPTY), kinds[row]
        edge = heads[source]
        while edge >= 0 and stages.facts[targets[edge], KIND] != kind:
            edge = links[edge]
        stage = targets[edge] if edge >= 0 else -1
        margin = min(_ULP * steps[row], _SAME)
        for candidate in candidates[kind]:
            if stage < 0 and candidate >= 0:
                other = stages.facts[candidate, SOURCE]
                if _same_message(triangle, stages, first, source, other, margin):
                    stage = candidates[kind, 1] = candidate
        if stage < 0:
            stage = candidates[kind, 0] = count
            count += 1
            stages.facts[stage, KIND], stages.facts[stage, SOURCE] = kind, source
            _make_stage(
                system, triangle, parameters, front, basis, successors, branch, stages, stage
            )
        if edge < 0:
            links[edges], targets[edges], heads[source] = heads[source], stage, edges
            edges += 1
        chosen[row] = stage
    return count


@vectorized_kernel
def run_forward(
    stages: Stages,
    chosen: IntArray,
    inputs: FloatArray,
    message: FloatArray,
    magnitude: float,
    outputs: FloatArray,
    table: FloatArray,
) -> None:
    """Apply the stages to `inputs` (rows, lanes that are not carried), updating `message`.

    Fills `outputs` (rows, outputs) and the log densities `table` (rows,).
    """
    size, carried, maps = stages.filled.shape[1], len(message), stages.maps
    for row in range(len(chosen)):
        stage, out = chosen[row], outputs[row]
        noisy = size + stages.facts[stage, INNOVATIONS]
        end = noisy + stages.facts[stage, ATOMS]
        for i in range(end):
            out[i] = 0.0
        for lane in range(maps.shape[1]):
            value = message[lane] if lane < carried else inputs[row, lane - carried]
            for i in range(end):
                out[i] += value * maps[stage, lane, i]
        total = stages.constants[stage]
        for i in range(size, noisy):
            total -= 0.5 * out[i] * out[i]
        for i in range(noisy, end):
            if abs(out[i]) > EXACT * magnitude:
                total = -np.inf
        table[row] = total
        for j in range(carried):
            message[j] = out[size - carried + j]


@vectorized_kernel
def run_backward(
    triangle: Triangle,
    stages: Stages,
    successors: IntArray,
    chosen: IntArray,
    last: BoolArray,
    outputs: FloatArray,
    messages: FloatArray,
    offsets: FloatArray,
) -> None:
    """Turn fresh noise in `offsets` (paths, rows, ranks) into offsets; zeros give the means.

    `messages` (paths, carried) holds the carried noise at the final row, and is left holding that
    of the row before the first. Rows that are `last` take nothing from the row after.
    """
    size, carried = stages.filled.shape[1], len(successors)
    first, noise = size - carried, np.empty(outputs.shape[1])
    for path in range(len(offsets)):
        message = messages[path]
        for row in range(len(chosen) - 1, -1, -1):
            stage, x = chosen[row], offsets[path, row]
            end = size + stages.facts[stage, INNOVATIONS]
            for p in range(size):
                noise[p] = x[p] if p < first or last[row] else message[p - first]
            for i in range(size, end):
                noise[i] = outputs[row, i]
            for p in range(size - 1, -1, -1):
                value = stages.scales[stage, p] * noise[p] - outputs[row, p]
                weights, later = stages.upper[stage, triangle.starts[p] + 1 :], x[p + 1 :]
                for q in range(len(later)):
                    value -= weights[q] * later[q]
                x[p] = value
            for j in range(carried):
                message[j] = 0.0
            for i in range(end):
                for j in range(carried):
                    message[j] += noise[i] * stages.rotations[stage, i, j]
            for j in range(carried):
                if not stages.filled[stages.facts[stage, SOURCE], first + j]:
                    message[j] = x[successors[j]]


@vectorized_kernel
def _sandwich(lines: FloatArray, carried: FloatArray, out: FloatArray) -> None:
    """out = lines @ blockdiag(identity, carried) @ lines.T."""
    size = lines.shape[1]
    first, product = size - len(carried), np.empty(size)
    tail = product[first:]
    for i in range(len(lines)):
        for k in range(size):
            product[k] = lines[i, k] if k < first else 0.0
        for j in range(len(carried)):
            for k in range(len(carried)):
                tail[k] += lines[i, first + j] * carried[j, k]
        for j in range(i + 1):
            total = 0.0
            for k in range(size):
                total += product[k] * lines[j, k]
            out[i, j] = out[j, i] = total


@vectorized_kernel
def run_covariances(
    triangle: Triangle,
    stages: Stages,
    successors: IntArray,
    chosen: IntArray,
    last: BoolArray,
    message: FloatArray,
    covariances: FloatArray,
    which: IntArray,
) -> int:
    """Write the distinct covariances of the fronts, as triangles, and say `which` each row has.

    `message` is the covariance of the carried noise, as in `run_backward`. At a `last` row, a
    rank that depends on a flat one has infinite variance. Returns the number of covariances.
    """
    size, carried, starts = stages.filled.shape[1], len(successors), triangle.starts
    first, count, settled, age = size - carried, 0, False, 0
    root, joint = np.empty((size, size)), np.empty((size, size))
    back, earlier = np.empty((carried, size)), np.empty((carried, carried))
    for row in range(len(chosen) - 1, -1, -1):
        stage = chosen[row]
        if (
            count
            and stage == chosen[row + 1]
            and last[row] == last[row + 1]
            and (settled or last[row])
        ):
            which[row] = count - 1
            continue
        age = 0 if last[row] else age + 1
        if last[row]:
            for i in range(carried):
                for j in range(carried):
                    message[i, j] = i == j
        for p in range(size - 1, -1, -1):
            for k in range(size):
                root[p, k] = 0.0
            root[p, p] = stages.scales[stage, p]
            for q in range(p + 1, size):
                weight = stages.upper[stage, starts[p] + q - p]
                for k in range(size if weight != 0 else 0):
                    root[p, k] -= weight * root[q, k]
        _sandwich(root, message, joint)
        for p in range(size):
            for q in range(p, size):
                covariances[count, starts[p] + q - p] = joint[p, q]
            for q in range(p, size if last[row] else first):
                if root[p, q] != 0 and not stages.filled[stage, q]:
                    covariances[count, starts[p]] = np.inf
        which[row] = count
        count += 1
        for j in range(carried):
            proper = stages.filled[stages.facts[stage, SOURCE], first + j]
            for p in range(size):
                back[j, p] = stages.rotations[stage, p, j] if proper else root[successors[j], p]
        _sandwich(back, message, earlier)
        settled, margin = True, min(_ULP * age, _SAME)
        for i in range(carried):
            for j in range(carried):
                change = earlier[i, j] - message[i, j]
                settled &= change * change <= margin * margin * earlier[i, i] * earlier[j, j]
                message[i, j] = earlier[i, j]
    return count


@kernel
def gather_covariances(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    covariances: FloatArray,
    which: IntArray,
    kinds: IntArray,
    weights: FloatArray,
    branch: int,
    totals: FloatArray,
) -> None:
    """Add each row's weighted covariances to the scatters, once for each run that shares them."""
    mass = 0.0
    for row in range(len(which)):
        mass += weights[row]
        if mass > 0 and (row + 1 == len(which) or which[row + 1] != which[row]):
            shared = covariances[which[row]]
            add_covariances(system, triangle, parameters, shared, mass, kinds[row], branch, totals)
            mass = 0.0
