"""Rows whose hidden reals are discrete variables over nodes, solved by the exact pass."""

import contextlib
import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray
from pgm.errors import BudgetError, DataError, ImpossibleEvidenceError, UnsupportedError
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics, pooled
from pgm.infer.exact.cases import solve_cases
from pgm.infer.exact.factor_terms import soft_terms
from pgm.infer.exact.recursions.chains import solve_chain
from pgm.infer.exact.run import Chunk, Rows, Run, Solved, Want
from pgm.infer.exact.table_terms import TableTerm
from pgm.infer.exact.workspace import Workspace
from pgm.infer.normalization import take_cases
from pgm.infer.reals.cells import Cells, flattened, log_densities
from pgm.infer.reals.draws import Draws
from pgm.infer.reals.particles.filtering import rough_moments
from pgm.infer.reals.particles.method import LEAST_SIZE, ParticlePass
from pgm.infer.reals.quadrature.node_terms import Layout, NodeTerm, WeightTerm
from pgm.infer.reals.quadrature.nodes import grids
from pgm.infer.terms import Setting, Term
from pgm.lower.evidence import always_observed
from pgm.lower.network import Network
from pgm.lower.step import Scopes, Step
from pgm.threads import Recent

_PRIOR_DRAWS = 32
#: The search for a missed mode has this many particles and draws, in so many cases of a table.
_SCOUTS, _SCOUTED_DRAWS, _SCOUTED_CASES = 200, 500, 64


def kept(cells: Cells, predicts: bool) -> BoolArray:
    """(variables, rows): the cells that the pass holds. Missing leaves are predicted after it."""
    listed = np.zeros(len(cells.sizes), dtype=bool)
    listed[cells.network.tables.children[cells.network.tables.children >= 0]] = True
    return cells.needed(listed | (~cells.is_leaf & (predicts | (cells.sizes > 0))))


class Solution(NamedTuple):
    """One pass. `shares` has each grid's `by_node`, and `terms` are those of the patterns."""

    order: int
    solved: Solved
    step: Step
    shares: list[FloatArray]
    terms: list[NodeTerm]


class Discretized:
    """Some rows, with a grid for every real gap that matters.

    Args:
        predicts: Whether every variable's posterior is wanted.

    Attributes:
        dim: The most dimensions that one factor spans.
        is_shared: Whether all rows have the same nodes, so that equal lines are evaluated once.
    """

    def __init__(self, cells: Cells, workspace: Workspace, predicts: bool) -> None:
        self.cells, self._workspace, needed = cells, workspace, kept(cells, predicts)
        unknown, network = cells.unknown(needed), cells.network
        self.grids = list(grids(cells, unknown))
        self.layout = layout = Layout(cells, self.grids, unknown)
        numbers = [n for n, factor in enumerate(cells.graph.factors) if not factor.is_table]
        self.patterns = [p for n in numbers for p in layout.patterns(cells.lines(n, needed), False)]
        counted = list(self.patterns)
        if predicts:
            missing = cells.by_variable(np.isnan(cells.table) & ~unknown)
            self.patterns += [
                pattern
                for n in numbers
                if cells.graph.factors[n].directed
                for pattern in layout.patterns(cells.lines(n, missing), True)
            ]
        self.dim = max([0, *(p.dim for p in self.patterns), *(g.dim for g in self.grids)])
        in_table = np.isin(np.arange(len(cells.sizes)), network.tables.scopes)
        self._removed = always_observed(cells.data) | (
            cells.is_leaf & ~in_table & (cells.sizes > 0)
        )
        self._removed |= cells.is_leaf & (cells.sizes == 1)
        self.is_shared = (
            not cells.graph.is_slice
            and cells.data.rows >= 64
            and 0 < self.dim <= 2
            and all(grid.free.all() for grid in self.grids)
            and 8 * sum(len(p.alike[0]) for p in counted) < sum(len(p.lines) for p in counted)
        )
        members = ([grid.switches, grid.variables] for grid in self.grids)
        self._scopes = [Scopes(own, 0 * own) for own in map(np.column_stack, members)]
        self._gatherings = [pattern.gathering(self.is_shared) for pattern in self.patterns]
        self._terms: dict[int, list[Term]] = {}
        self._is_fixed = False

    def entries(self, order: int) -> int:
        """How many numbers the tables of a pass hold."""
        rows = self.cells.data.rows
        return sum(
            math.prod(p.shape(order)) * max(len(p.scope.variables) * rows, len(lines))
            for p, (lines, _) in zip(self.patterns, self._gatherings, strict=True)
        )

    @property
    def nodes(self) -> list[tuple[FloatArray, FloatArray]]:
        """Where each grid lies. Setting it undoes any moves since."""
        return [(grid.mean, grid.root) for grid in self.grids]

    @nodes.setter
    def nodes(self, places: list[tuple[FloatArray, FloatArray]]) -> None:
        for grid, place in zip(self.grids, places, strict=True):
            grid.mean, grid.root = place
        self._terms.clear()

    def unshare(self) -> None:
        """Give each row nodes of its own, starting from the shared ones."""
        self.is_shared, rows = False, self.cells.data.rows
        for grid in self.grids:
            grid.mean, grid.root = grid.mean.repeat(rows, axis=1), grid.root.repeat(rows, axis=1)
            grid.is_shared = grid.is_dense = False
        self._gatherings = [pattern.gathering(False) for pattern in self.patterns]
        self._terms.clear()

    def start(self, model: Model, learning: bool) -> None:
        """Place the nodes by the prior, or along a sequence by a small particle filter."""
        cells, rng = self.cells, np.random.default_rng(0)
        self._terms.clear()
        if cells.graph.is_slice and self.grids:
            moments = rough_moments(model, cells)
            # Nodes that follow one mode of a chain would lose the others without a sign. So under
            # a family that may have several, they stay spread over all that the chain visits.
            families = (p.lines.factor.family for p in self.patterns if p.dim and not p.predicts)
            is_linear = all(getattr(own, "family", own).linear for own in families)
            self._is_fixed = not (learning or is_linear) and bool(cells.network.reach.any())
            for grid in self.grids:
                mean, variance = (own[grid.entries].mT[:, :, None] for own in moments)
                if self._is_fixed:
                    options: Any = {"axis": 1, "keepdims": True, "where": grid.free}
                    count = grid.free.sum(axis=1, keepdims=True)
                    centre = mean.sum(**options) / count
                    spread = (variance + (mean - centre) ** 2).sum(**options) / count
                    mean, variance = centre + 0 * mean, spread / 4 + 0 * mean
                grid.start(mean, 2 * variance, False)
            return
        sets = max([1, *(grid.sets for grid in self.grids)])
        draws = Draws(cells, self.layout.unknown, _PRIOR_DRAWS * sets)
        sizes = cells.sizes[cells.owners[draws.gaps[0]]]
        # Every state gets its share, however rare it is.
        draws.values[:-1][sizes > 0] = rng.permuted(
            np.arange(draws.count) % sizes[sizes > 0, None], axis=1
        )
        draws.fill(model, rng)
        rows, is_positive = np.arange(cells.data.rows)[:, None], self._positive(model, draws)
        for grid in self.grids:
            values = draws[grid.entries[:, None], rows][:, :, None]
            grid.is_positive = is_positive[grid.entries][:, None, None]
            np.log(values.clip(1e-100), out=values, where=grid.is_positive[..., None])
            chosen: BoolArray = np.ones(1, dtype=bool)
            if grid.switches.size:
                states: Any = 0
                for switch in grid.switches.T:
                    own = draws[cells.firsts[switch, None, None], rows][..., None, :]
                    states = states * cells.sizes[switch[0]] + own
                chosen = states == np.arange(grid.sets)[:, None, None]
                chosen = chosen | ~chosen.any(axis=-1, keepdims=True)
            values, chosen = np.broadcast_arrays(np.nan_to_num(values), chosen)
            mean, variance = values.mean(axis=-1, where=chosen), values.var(axis=-1, where=chosen)
            if not (np.isfinite(variance) & (variance > 0) | ~grid.free).all():
                name = cells.graph.variables[int(grid.variables[0])].name
                raise UnsupportedError(
                    f"{name!r} has a variance of zero or infinity, so quadrature has no density to "
                    "integrate. Use pgm.engine."
                )
            grid.start(mean, variance, self.is_shared)

    def _positive(self, model: Model, draws: Draws) -> BoolArray:
        """By entry, whether its draws are positive, and have no density if their sign is turned."""
        cells, real = self.cells, self.layout.grid >= 0
        is_positive = real.copy()
        is_positive[draws.gaps[0][(draws.values[:-1] < 0).any(axis=1)]] = False
        hidden = cells.by_variable(self.layout.unknown & is_positive[:, None])
        for number, factor in enumerate(cells.graph.factors if hidden.any() else ()):
            if factor.directed and len(lines := cells.lines(number, hidden)):
                *parents, child = (draws.column(lines, at) for at in range(len(factor.scope)))
                for at, entries in enumerate(lines.index(-1)[0].T):
                    turned = np.where(np.arange(child.shape[-1]) == at, -child, child)
                    split = flattened(lines, [*parents, turned], (draws.count,))
                    logs = np.full(len(lines) * draws.count, -np.inf)
                    with contextlib.suppress(DataError):
                        found = log_densities(factor, model.sets(number), split, len(logs))
                        for part in split:
                            logs[part.where] = found[part.where]
                    is_positive[entries[logs.reshape(len(lines), -1).max(1) > -np.inf]] = False
        return np.asarray(is_positive & cells.network.is_child[cells.owners])

    def adapt(self, solution: Solution) -> bool:
        """Move the nodes to a solution's posterior. Returns whether any had to move."""
        if self._is_fixed:
            return False
        pairs = zip(self.grids, solution.shares, strict=True)
        if moved := sum(grid.adapt(solution.order, shares) for grid, shares in pairs):
            self._terms.clear()
        return bool(moved)

    def missed_mode(self, model: Model, order: int, want: Want) -> int | None:
        """A row in which particles, which try every state of a switch, lie far from all nodes.

        Nodes that have moved to one mode agree with each other, so their own error cannot tell.
        """
        mixed, graph, data = (
            [g for g in self.grids if g.is_mixed],
            self.cells.graph,
            self.cells.data,
        )
        if not mixed:
            return None
        rows = np.arange(data.rows)
        if data.lengths is None:
            rows = rows[:: math.ceil(data.rows / _SCOUTED_CASES)]
            data = take_cases(data, rows)
        try:
            scouts = ParticlePass(graph, data, self._workspace, _SCOUTS)
            if want is Want.FILTERED:
                evidence, draws = scouts.filtered_draws(model)
            else:
                evidence, draws = scouts.draws(model, _SCOUTED_DRAWS, scouts.rng(1))
        except (UnsupportedError, ImpossibleEvidenceError):
            return None
        if (evidence.effective_size or 0) < LEAST_SIZE:
            return None
        for grid in mixed:
            values = draws[grid.entries[:, None], np.arange(len(rows))[:, None]]
            strays = grid.strays(order, values, rows)
            # A likelihood minds a hundredth of the mass, and beliefs a fifth of the variance.
            losses = 100 * (strays > 0) if want is Want.STATISTICS else 5 * strays**2
            for at in np.flatnonzero(losses.mean(axis=-1).max(axis=0) > 1)[:1]:
                return int(rows[at])
        return None

    def _step(self, order: int) -> Step:
        """That of the graph's own network, with states for the variables that stand for nodes."""
        network = self.cells.network
        sizes = network.sizes.copy()
        for grid in self.grids:
            sizes[grid.variables] = grid.states(order)
        step = Step.of(
            network.kept.get(sizes.tobytes(), partial(_resized, network, sizes)), self._removed
        )
        if step.message_size > 1 << 16:
            raise BudgetError(
                "Too many hidden values link the steps for quadrature. Use pgm.engine."
            )
        return step

    def solve(
        self, model: Model, order: int, want: Want, probe: tuple[int, ...] = ()
    ) -> tuple[Solution, Callable[[], dict[int, Statistics]]]:
        """A pass with `order` nodes along each axis, and the way to its statistics."""
        cells, data, step = self.cells, self.cells.data, self._step(order)
        rows, count = slice(0, data.rows), len(self.grids)
        if order not in self._terms:
            points = [grid.points(order) for grid in self.grids]
            pairs = zip(self.patterns, self._gatherings, strict=True)
            self._terms = {
                order: [
                    *map(
                        partial(WeightTerm, order=order, rows=data.rows), self.grids, self._scopes
                    ),
                    *(NodeTerm(pattern, *own, points, order) for pattern, own in pairs),
                ]
            }
        terms = [*self._terms[order]]
        own = [term for term in terms if isinstance(term, NodeTerm)]
        if len(step.looked_up.offsets):
            needed = np.ones(data.codes.shape, dtype=bool)
            setting = Setting(cells.graph, data, self._removed, needed, self._workspace.budget)
            terms.append(TableTerm(setting, step, rows))
        chunk = Chunk(step, rows, terms + soft_terms(data.likelihoods, cells.sizes, rows, probe))
        seen = step.everything[data.codes.max(axis=1)[step.hidden] >= 0]
        run = Run(Rows(data, step, self._workspace, seen, None, False, {}), model, want)
        if step.is_chained and not step.is_empty:
            (solved,) = solve_chain(run, [chunk], lambda solved: solved)[0]
        else:
            solved = solve_cases(run, chunk)
        posteriors = list(solved.posteriors())
        shares = [g.by_node(p[2]) for g, p in zip(self.grids, posteriors[:count], strict=True)]

        def statistics() -> dict[int, Statistics]:
            fixed = cells.network.by_factor(step.counts(solved.counts)) if step.entries else {}
            return pooled(fixed, *(bound.statistics(weights) for _, bound, weights in posteriors))

        return Solution(order, solved, step, shares, own), statistics


def _resized(network: Network, sizes: np.ndarray) -> Network:
    resized = copy.copy(network)
    resized.sizes, resized.kept = sizes, Recent(16)
    return resized
