"""Compares linear dynamical systems by the moments of each step given those before it.

Those hold the same as the means and autocovariances, and stay well scaled where the process
grows. With n and m state entries, n + m steps after the start determine all later ones. The two
Kalman filters are run on until they settle, since rounding can hide a mode that grows later.
"""

from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray
from pgm.graph.graph import Instance
from pgm.reference.gaussians import square_root
from pgm.verify.chains.alphabet import slots
from pgm.verify.chains.unfolding import before, handed_on, steady_step
from pgm.verify.forms import input_units
from pgm.verify.pair import Pair, Side

_ROUNDING = 200 * float(np.finfo(np.float64).eps)
#: Values with no noise are equal, and a filter has settled, within this share of their size.
_EXACT = 1e-12
_MAX_SETTLING, _MAX_ENTRIES = 1000, 2048


class Verdict(NamedTuple):
    """The largest whitened difference in the steps that were run, which end where it passes `tol`.

    Attributes:
        is_sure: False if a mode, or the difference, was still growing at the end.
    """

    difference: float
    steps: int
    is_sure: bool = True


class _Step(NamedTuple):
    """[compared entries, next state] = mean + moves @ state + drives @ inputs + noise @ normals.

    The inputs are the compared entries that `is_input` marks, which have no conditional.
    """

    mean: FloatArray
    moves: FloatArray
    drives: FloatArray
    noise: FloatArray
    is_input: BoolArray


def by_filtering(pair: Pair, tol: float, steps: int | None) -> Verdict | None:
    """None unless both models are linear-Gaussian, with a density for all that is hidden."""
    if any(pair.sizes[variable] for variable in pair.compared):
        return None
    last = steady_step(pair)
    systems: list[list[_Step]] = [[], []]
    for side, needed, system in zip(pair.sides, pair.needed, systems, strict=True):
        for step in range(last + 1):
            if (found := _step(pair, side, needed, step, last)) is None:
                return None
            system.append(found)
    if any((a.is_input != b.is_input).any() for a, b in zip(*systems, strict=True)):
        return None
    width = len(systems[0][0].is_input)
    needed_steps = last + 1 + sum(system[-1].moves.shape[1] for system in systems)
    # Column 0 follows the means. Each other one follows the effect of one entry at one step.
    columns = 1 + width * needed_steps
    filters = [_Filter(columns), _Filter(columns)]
    largest = halfway = 0.0
    for step in range(min(steps or 1 << 62, needed_steps + _MAX_SETTLING)):
        now = [system[min(step, last)] for system in systems]
        impulse = np.zeros((width, columns))
        if step < needed_steps:
            impulse[:, 1 + step * width :][:, :width] = np.eye(width)
        with np.errstate(over="ignore", invalid="ignore"):
            largest = max(largest, _advance(filters, now, impulse))
        if step <= needed_steps + _MAX_SETTLING // 2:
            halfway = largest
        if largest > tol:
            return Verdict(largest, step + 1)
        if max(own.size for own in filters) > 1e100:
            return Verdict(largest, step + 1, False)
        if step >= needed_steps and all(own.has_settled for own in filters):
            break
    if step + 1 == steps:
        return Verdict(largest, steps)
    growth = max(np.abs(np.linalg.eigvals(own.loop)).max(initial=0.0) for own in filters)
    # A difference that grows faster than the length does passes any tolerance for each step.
    is_steady = largest <= max(3 * halfway, _ROUNDING)
    return Verdict(largest, step + 1, bool(growth <= 1 + 1e-6 and is_steady))


class _Filter:
    """A square-root Kalman filter, on many sequences at once.

    Attributes:
        loop: How the last step carried an error in the state.
    """

    def __init__(self, columns: int) -> None:
        self.means, self.root = np.zeros((0, columns)), np.zeros((0, 0))
        self.loop, self.has_settled = np.zeros((0, 0)), False

    @property
    def size(self) -> float:
        return float(max(np.abs(self.means).max(initial=0), np.abs(self.root).max(initial=0)))

    def predict(self, step: _Step, inputs: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The means and root of the step, and the sizes of the terms that were added to each."""
        means = step.moves @ self.means + step.drives @ inputs
        sizes = np.abs(step.moves) @ np.abs(self.means) + np.abs(step.drives) @ np.abs(inputs)
        means[:, 0] += step.mean
        sizes[:, 0] += np.abs(step.mean)
        return means, np.hstack([step.moves @ self.root, step.noise]), sizes

    def scales(self, step: _Step) -> FloatArray:
        """The spread that each entry would have if nothing cancelled."""
        spread = np.abs(step.moves) @ np.linalg.norm(self.root, axis=1)
        return np.asarray(np.hypot(spread, np.linalg.norm(step.noise, axis=1)))

    def update(
        self, step: _Step, means: FloatArray, root: FloatArray, seen: FloatArray, whiten: FloatArray
    ) -> None:
        width = len(seen)
        axes, triangle = np.linalg.qr((whiten @ root[:width]).T)
        gain = root[width:] @ axes @ np.linalg.solve(triangle.T, whiten)
        rest = root[width:] - root[width:] @ axes @ axes.T
        # What is left of an entry that was seen exactly is rounding.
        rest[np.linalg.norm(rest, axis=1) <= _ROUNDING * np.linalg.norm(root[width:], axis=1)] = 0.0
        old, self.root = self.root, np.asarray(np.linalg.qr(rest.T, mode="r")).T
        earlier, self.means = self.means, means[width:] + gain @ (seen - means[:width])
        self.loop = step.moves[width:] - gain @ step.moves[:width]
        if earlier.shape == self.means.shape:
            spread = np.linalg.norm(self.root, axis=1)
            changes = np.abs(self.root @ self.root.T - old @ old.T)
            size = spread + np.abs(self.means[:, 0])
            self.has_settled = bool(
                (changes <= _EXACT * np.outer(spread, spread)).all()
                and (np.abs(self.means - earlier) <= _EXACT * size[:, None]).all()
            )


def _advance(filters: list[_Filter], steps: list[_Step], impulse: FloatArray) -> float:
    """Give both filters the same observations, and return the difference in their predictions."""
    width, is_input = len(impulse), steps[0].is_input
    both = list(zip(filters, steps, strict=True))
    ours, theirs = (own.predict(step, impulse[is_input]) for own, step in both)
    scale = np.maximum(*(own.scales(step)[:width] for own, step in both))
    units = np.where(scale > 0, scale, 1.0)[:, None]
    roots = ours[1][:width] / units, theirs[1][:width] / units
    axes, spreads, _ = np.linalg.svd(
        np.hstack([*roots, np.zeros((width, width))]) / np.sqrt(2), False
    )
    varies = spreads > _ROUNDING
    whiten = (axes[:, varies] / spreads[varies]).T / units.T
    first, second = whiten @ ours[1][:width], whiten @ theirs[1][:width]
    shift = ours[0][:width] - theirs[0][:width]
    gap = np.abs(np.hstack([first @ first.T - second @ second.T, whiten @ shift])).max(initial=0.0)
    # Where there is no noise, only rounding may part the means.
    exact = axes[:, ~varies].T / units.T
    sizes = np.abs(exact) @ (ours[2][:width] + theirs[2][:width] + scale[:, None])
    sizes += 1e-3 * np.abs(exact) @ ours[2][:width, 1:].max(axis=1, keepdims=True)
    if (np.abs(exact @ shift) > _EXACT * sizes).any():
        return np.inf
    if not gap < 0.9:
        return float(np.nan_to_num(gap, nan=np.inf))
    colour = axes[:, varies] * spreads[varies] * units
    along = axes[:, varies].T @ impulse
    seen = ours[0][:width] + colour @ (along - whiten @ ours[0][:width])
    for (own, step), (means, root, _) in zip(both, (ours, theirs), strict=True):
        own.update(step, means, root, seen, whiten)
    return float(gap)


def _step(pair: Pair, side: Side, needed: list[Instance], step: int, last: int) -> _Step | None:
    graph, compared = side.model.graph, side.own(pair.compared)
    factors = [graph.factors[instance.factor] for instance in needed]
    if not all(f.family.has("linear_gaussian") and not any(f.sizes) for f in factors):
        return None
    incoming, outgoing = (
        handed_on(side, needed, list(pair.compared), at) for at in (step, min(step + 1, last))
    )
    active = {i.variables[-1]: i for i in needed if step in graph.spans[i.factor]}
    involved = {*compared, *(v for instance in needed for v in instance.variables)}
    flat = involved - active.keys() - set(incoming)
    if not flat.issubset(compared):
        return None
    widths = {s: graph.variables[s % len(graph.variables)].width for s in [*incoming, *involved]}
    own_order = [*incoming, *sorted(involved - set(incoming))]
    ends = np.cumsum([1, *(widths[slot] for slot in own_order)])
    if ends[-1] > _MAX_ENTRIES:
        return None
    # Each slot as a matrix over [1, state, then each variable's own noise or given value].
    columns = {slot: np.arange(ends[at], ends[at + 1]) for at, slot in enumerate(own_order)}
    identity = np.eye(ends[-1])
    values = {slot: identity[own] for slot, own in columns.items()}
    for child in (variable for variable in graph.order.tolist() if variable in active):
        instance = active[child]
        factor = graph.factors[instance.factor]
        parts = factor.family.linear_gaussian(side.model.sets(instance.factor))
        mean, weights, covariance = (part[0 if factor.shared else instance.copy] for part in parts)
        parents = np.vstack([identity[:0], *(values[s] for s in slots(side, instance)[:-1])])
        values[child] = square_root(covariance) @ values[child] + weights @ parents
        values[child][:, 0] += mean
    entries = side.common_values({variable: columns[variable][None] for variable in compared})
    seen = np.concatenate([entries[variable][0] for variable in pair.compared])
    every = np.vstack([identity[:1], *(values[slot] for slot in own_order)])
    matrix = np.vstack([every[seen], *(values[before(side, slot)] for slot in outgoing)])
    is_flat = np.isin(np.arange(ends[-1]), [at for variable in flat for at in columns[variable]])
    state = ends[len(incoming)]
    noise = matrix[:, state:][:, ~is_flat[state:]]
    units = input_units(pair)
    sizes = np.concatenate([units.get(v, np.ones(pair.first.widths[v])) for v in pair.compared])
    drives = (matrix[:, seen] * sizes)[:, is_flat[seen]]
    return _Step(matrix[:, 0], matrix[:, 1:state], drives, noise, is_flat[seen])
