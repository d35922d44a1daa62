"""Assembles the posteriors of solved chunks into arrays over all rows."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from pgm.arrays import FloatArray
from pgm.errors import UnsupportedError
from pgm.infer.exact.factor_terms import BoundFactor
from pgm.infer.exact.run import Solved
from pgm.infer.marginal import Marginal, RealMarginal, labelled
from pgm.infer.terms import Setting
from pgm.lower.step import Step
from pgm.scopes import ranges


class RowBeliefs:
    """The posteriors of every row. Moments are computed when they are first asked for."""

    def __init__(
        self,
        setting: Setting,
        step: Step,
        solved: Sequence[Solved],
        filtered: bool,
        discrete_joint: Callable[[tuple[int, ...]], FloatArray],
    ) -> None:
        self._setting, self._discrete_joint = setting, discrete_joint
        self._step, self._solved, self._filtered = step, solved, filtered
        self._moments: dict[tuple[int, ...], RealMarginal] = {}
        self.log_rows = [part.log_rows for part in solved]

    def probabilities(self) -> FloatArray:
        """(all states, rows)."""
        graph, data, step = self._setting.graph, self._setting.data, self._step
        sizes, offsets = graph.variables.sizes, graph.state_offsets
        if len(self._solved) == 1 and not np.count_nonzero(step.removed):
            table = self._solved[0].inputs.marginals
            if data.rows == 1 and len(table):
                # This makes an observed state exactly certain.
                table /= np.add.reduceat(table, offsets[step.hidden]).repeat(sizes[step.hidden], 0)
            return np.minimum(table, 1.0, out=table) if data.rows == 1 else table
        table, summed = (
            np.zeros((offsets[-1], data.rows)),
            ranges(offsets[step.hidden], sizes[step.hidden]),
        )
        for part in self._solved:
            own = part.inputs.marginals
            table[summed, part.chunk.rows] = np.minimum(own, 1.0, out=own)
        table[offsets[:-1][step.removed, None] + data.codes[step.removed], np.arange(data.rows)] = 1
        return table

    def probed(self) -> FloatArray:
        """The (rows, joint states) posterior of the probe, which is each chunk's last term."""
        parts = [[*part.posteriors()][-1][2].T for part in self._solved]
        return np.minimum(np.concatenate(parts or [np.empty(0)]), 1.0)

    def resolve(self, variables: tuple[int, ...]) -> Marginal | RealMarginal:
        """The joint posterior, in each row, of discrete variables or of real ones."""
        declared = self._setting.graph.variables
        if declared.sizes[variables[0]]:
            return labelled(self._discrete_joint(variables), [declared[v] for v in variables])
        if variables not in self._moments:
            parts = [self._joint(part, variables) for part in self._solved]
            if len(parts) != 1:
                dim = sum(self._setting.graph.variables[v].width for v in variables)
                empty = (np.empty((0, dim)), np.empty((0, dim, dim)))
                parts = [tuple(map(np.concatenate, zip(empty, *parts, strict=True)))]
            self._moments[variables] = RealMarginal(*parts[0])
        return self._moments[variables]

    @cached_property
    def _holders(self) -> dict[int, int]:
        """The number of the first term that gives each variable, which is alike in all chunks."""
        terms = reversed([*enumerate(self._solved[0].chunk.terms)])
        return {variable: at for at, term in terms for variable in term.variables}

    def each(self, variables: range) -> RealMarginal:
        """In a single row, the marginals of like real variables, one after another."""
        (solved,), parts = self._solved, {}
        for term, bound, posterior in solved.posteriors():
            for v in filter(variables.__contains__, term.variables):
                parts[v] = bound.moments((v,), posterior, False)
        if not parts:
            return RealMarginal(*self._predicted(solved, variables))
        return RealMarginal(*map(np.concatenate, zip(*(parts[v] for v in variables), strict=True)))

    def _joint(self, solved: Solved, variables: tuple[int, ...]) -> tuple[Any, ...]:
        holders = {self._holders.get(variable) for variable in variables}
        if len(holders) == 1 and (at := holders.pop()) is not None:
            posterior = solved.inputs.tables[solved.chunk.operands.places[at]]
            return tuple(solved.bound[at].moments(variables, posterior, self._filtered))
        if len(variables) == 1:
            return self._predicted(solved, range(variables[0], variables[0] + 1))
        return self._side_by_side(solved, variables)

    def _side_by_side(self, solved: Solved, variables: tuple[int, ...]) -> tuple[Any, ...]:
        """Variables of different terms, which are independent given the discrete variables."""
        graph, terms = self._setting.graph, solved.chunk.terms
        groups: dict[int, list[int]] = {}
        for at, variable in enumerate(variables):
            groups.setdefault(self._holders.get(variable, -1 - at), []).append(at)
        ends = np.cumsum([0, *(graph.variables[variable].width for variable in variables)])
        mean = np.zeros((solved.chunk.count, ends[-1]))
        covariance, mixed = np.zeros((*mean.shape, ends[-1])), []
        for owner, members in groups.items():
            entries = np.concatenate([np.arange(ends[at], ends[at + 1]) for at in members])
            own = tuple(variables[at] for at in members)
            mean[:, entries], block = self._joint(solved, own)
            covariance[:, entries[:, None], entries] = block
            if block.any() and (owner < 0 or terms[owner].scope):
                mixed.append((owner, own, entries))
        for first, second in combinations(mixed, 2):
            cross = self._cross_covariance(solved, first[:2], second[:2])
            covariance[:, first[2][:, None], second[2]] = cross
            covariance[:, second[2][:, None], first[2]] = cross.transpose(0, 2, 1)
        return mean, covariance

    def _cross_covariance(self, solved: Solved, *sides: tuple[int, tuple[int, ...]]) -> FloatArray:
        """The covariance of two terms' conditional means under their scopes' joint posterior."""
        graph, rows = self._setting.graph, solved.chunk.rows
        if min(owner for owner, _ in sides) < 0 or graph.is_slice:
            names = [graph.variables[own[0]].name for _, own in sides]
            raise UnsupportedError(
                f"The covariance of {names[0]!r} and {names[1]!r} is not available. Ask for each "
                "alone, or estimate it from posterior samples."
            )
        terms: Any = solved.chunk.terms
        scopes = [[slot.variable for slot in terms[owner].scope] for owner, _ in sides]
        union = tuple(dict.fromkeys(scopes[0] + scopes[1]))
        joint, sizes = self._discrete_joint(union)[rows], graph.variables.sizes
        states = dict(zip(union, np.indices(joint.shape[1:]).reshape(len(union), -1), strict=True))
        joint, centred = joint.reshape(len(joint), -1), []
        for (owner, own), scope in zip(sides, scopes, strict=True):
            draws = np.ravel_multi_index([states[variable] for variable in scope], sizes[scope])
            certain = np.eye(sizes[scope].prod())[:, :, None].repeat(len(joint), axis=2)
            means = np.stack([solved.bound[owner].moments(own, c, False)[0] for c in certain])[
                draws
            ]
            centred.append(means - np.einsum("rs,srd->rd", joint, means))
        return np.asarray(np.einsum("rs,sra,srb->rab", joint, *centred))

    def _predicted(self, solved: Solved, variables: range) -> tuple[Any, ...]:
        """Variables of another family: values, or else mixtures over the parents' states."""
        variable, rows = variables[0], solved.chunk.rows
        width = self._setting.graph.variables[variable].width
        seen = self._setting.data.lines(np.array(variables), 0, rows, width)
        gaps, shape = np.isnan(seen), seen.shape
        components = [
            component
            for _, bound, posterior in solved.posteriors()
            if isinstance(bound, BoundFactor)
            for component in bound.predictions(variables, posterior, np.asarray(gaps.any(axis=1)))
        ]
        mean, covariance, mass = np.zeros(shape), np.zeros((*shape, shape[1])), np.zeros(shape[0])
        for at, weights, means, _ in components:
            mean[at] += weights[:, None] * means
            mass[at] += weights
        if (gaps.any(axis=1) & (mass == 0)).any():
            name = self._setting.graph.variables[variable].name
            raise UnsupportedError(f"{name!r} is hidden and has no conditional. Supply its value.")
        for at, weights, means, covariances in components:
            gap = means - mean[at]
            covariance[at] += weights[:, None, None] * (
                covariances + gap[:, :, None] * gap[:, None]
            )
        return np.where(gaps, mean, seen), covariance * (gaps[:, :, None] & gaps[:, None])
