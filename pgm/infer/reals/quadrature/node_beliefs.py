"""Marginals from the posterior of nodes and states."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.errors import UnsupportedError
from pgm.graph.family import Family, Params
from pgm.graph.model import Model, one_set
from pgm.infer.marginal import RealMarginal
from pgm.infer.reals.cells import log_densities
from pgm.infer.reals.quadrature.discretized import Discretized, Solution
from pgm.infer.reals.quadrature.node_terms import NodeTerm
from pgm.scopes import ranges

#: A family with no `moments` gives them from this many draws at each node.
_MOMENT_DRAWS = 256


class NodeBeliefs:
    """The beliefs of one solution. It must be made before the nodes move again."""

    def __init__(self, problem: Discretized, solution: Solution, model: Model) -> None:
        self._cells, self._layout, self._solution = problem.cells, problem.layout, solution
        self._model, self._is_shared = model, problem.is_shared
        #: By grid, the (groups, rows, dim) means and (groups, rows, dim, dim) covariances.
        self.moments_by_grid = []
        for grid, shares in zip(problem.grids, solution.shares, strict=True):
            points, shares = grid.points(solution.order), shares.reshape(*shares.shape[:2], 1, -1)
            mean = (points * shares).sum(axis=-1)
            centred = (points - mean[..., None]) * grid.free.mT
            self.moments_by_grid.append(
                (mean * grid.free[:, :, 0], (centred * shares) @ centred.mT)
            )

    def _leaves(self, wanted: Callable[[IntArray], bool]) -> Iterator[tuple[NodeTerm, FloatArray]]:
        """The terms of some missing leaves, with the (lines, states) posterior of their parents."""
        for term, _, posterior in self._solution.solved.posteriors():
            if not isinstance(term, NodeTerm) or not term.pattern.predicts:
                continue
            if wanted(term.pattern.lines.places[-1][0]):
                yield term, term.by_column(posterior).T[term.pattern.targets]

    def _numbers(self, term: NodeTerm) -> IntArray | slice:
        """Each line's place among those that were evaluated."""
        return term.pattern.alike[1] if self._is_shared else slice(None)

    @cached_property
    def probabilities(self) -> FloatArray:
        cells, step, offsets = self._cells, self._solution.step, self._cells.graph.state_offsets
        table, codes = np.zeros((offsets[-1], cells.data.rows)), cells.data.codes
        seen = np.nonzero(codes >= 0)
        table[offsets[seen[0]] + codes[seen], seen[1]] = 1.0
        sizes = step.sizes[: len(step.hidden)]
        marginals = self._solution.solved.inputs.marginals[
            (cells.sizes[step.hidden] > 0).repeat(sizes)
        ]
        table[ranges(offsets[step.hidden], cells.sizes[step.hidden])] = marginals
        for term, shares in self._leaves(lambda own: bool(cells.sizes[own[0]])):
            factor, sets = term.lines.factor, self._model.sets(term.lines.number)
            applies = np.zeros(len(term.lines) * term.states)
            for part in term.parts:
                applies[part.where] = 1.0
            variables, rows = term.pattern.lines.places[-1]
            for state in range(factor.sizes[-1]):
                split = [part._replace(y=np.full(len(part.x), state)) for part in term.parts]
                chances = applies * np.exp(log_densities(factor, sets, split, len(applies)))
                own = chances.reshape(-1, term.states)[self._numbers(term)]
                table[offsets[variables] + state, rows] += (own * shares).sum(axis=1)
        # A variable of one state may have been left out of the pass.
        table[offsets[:-1][cells.sizes == 1]] = 1.0
        return table

    def moments(self, entries: IntArray) -> RealMarginal:
        """Those of (n, width) entries, with n * rows on the first axis."""
        cells, layout = self._cells, self._layout
        mean = cells.table[entries].mT.copy()
        gaps, covariance = np.isnan(mean), np.zeros((*mean.shape, mean.shape[-1]))
        owners = layout.stand_in[cells.owners[entries]]
        apart = (owners[:, :, None] != owners[:, None])[:, None]
        if (apart & gaps[..., None] & gaps[..., None, :]).any():
            raise UnsupportedError(
                "These variables have no nodes in common, so their covariance is not available. "
                "Ask for each alone, or use pgm.GaussianApproximation."
            )
        for number, (centre, spread) in enumerate(self.moments_by_grid):
            own, group, axis = (
                layout.grid[entries] == number,
                layout.group[entries],
                layout.axis[entries],
            )
            n, a = np.nonzero(own)
            mean[n, :, a] = np.where(
                gaps[n, :, a], centre[group[n, a], :, axis[n, a]], mean[n, :, a]
            )
            n, a, b = np.nonzero(own[:, :, None] & own[:, None] & ~apart[:, 0])
            covariance[n, :, a, b] = spread[group[n, a], :, axis[n, a], axis[n, b]]
        left = gaps & ~layout.unknown[entries].mT
        starts = np.flatnonzero(np.isin(entries[0], cells.firsts)).tolist()
        for first, end in zip(starts, [*starts[1:], entries.shape[1]], strict=True):
            if (own := left[..., first:end]).any():
                centre, spread = self._predicted(cells.owners[entries[:, first]])
                np.copyto(mean[..., first:end], centre, where=own)
                both = own[..., None] & own[..., None, :]
                np.copyto(covariance[..., first:end, first:end], spread, where=both)
        return RealMarginal(
            mean.reshape(-1, *mean.shape[2:]), covariance.reshape(-1, *covariance.shape[2:])
        )

    def _predicted(self, variables: IntArray) -> tuple[FloatArray, FloatArray]:
        """The (n, rows, ...) moments of a run of missing leaves: a mixture over their parents."""
        shape = len(variables), self._cells.data.rows, int(self._cells.widths[variables[0]])
        mean, covariance, mixed = np.zeros(shape), np.zeros((*shape, shape[-1])), []
        for term, shares in self._leaves(lambda own: bool(np.isin(own, variables).any())):
            family, sets = term.lines.factor.family, self._model.sets(term.lines.number)
            count, (children, rows) = len(term.lines) * term.states, term.pattern.lines.places[-1]
            applies, means = np.zeros(count), np.zeros((count, shape[-1]))
            spreads = np.zeros((count, shape[-1], shape[-1]))
            for where, number, _, x in term.parts:
                applies[where] = 1.0
                means[where], spreads[where] = _moments(family, one_set(sets, number), x)
            chosen = np.isin(children, variables)
            numbers = np.arange(len(term.lines))[self._numbers(term)][chosen]
            applies, means, spreads = (
                own.reshape(-1, term.states, *own.shape[1:])[numbers]
                for own in (applies, means, spreads)
            )
            index, shares = (
                (children[chosen] - variables[0], rows[chosen]),
                shares[chosen] * applies,
            )
            mean[index] += np.einsum("ls,lsw->lw", shares, means)
            mixed.append((index, shares, means, spreads))
        for index, shares, means, spreads in mixed:
            gap = means - mean[index][:, None]
            covariance[index] += np.einsum(
                "ls,lsab->lab", shares, spreads + gap[..., None] * gap[..., None, :]
            )
        return mean, covariance


def _moments(family: Family, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
    if family.has("moments"):
        return family.moments(params, x)
    rng = np.random.default_rng(0)
    draws = np.stack(
        [np.reshape(family.sample(params, x, rng), (len(x), -1)) for _ in range(_MOMENT_DRAWS)], -1
    )
    centred = draws - draws.mean(axis=-1, keepdims=True)
    return draws.mean(axis=-1), centred @ centred.mT / (_MOMENT_DRAWS - 1)
