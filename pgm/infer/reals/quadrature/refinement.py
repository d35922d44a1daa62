"""Adaptive Gauss-Hermite quadrature: more nodes, until the answer stops moving."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pgm.arrays import FloatArray, IntArray, split_by
from pgm.data.encoded import Data
from pgm.errors import BudgetError, DataError, ImpossibleEvidenceError, UnsupportedError
from pgm.graph.factors import Start
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations, Statistics, pooled
from pgm.graph.variables import Count
from pgm.infer.exact.run import Want
from pgm.infer.exact.workspace import Workspace
from pgm.infer.marginal import Marginal, RealMarginal, labelled
from pgm.infer.normalization import case_weights, take_cases
from pgm.infer.reals.cells import Cells
from pgm.infer.reals.draws import Draws
from pgm.infer.reals.method import Evidence, by_case
from pgm.infer.reals.quadrature.discretized import Discretized, Solution, kept
from pgm.infer.reals.quadrature.node_beliefs import NodeBeliefs

#: The numbers of nodes along an axis that are tried in turn.
ORDERS = (4, 5, 7, 10, 15, 22, 32, 47, 70, 105, 158, 237)
#: The most numbers in the tables of a pass, and in those of its first.
_MAX_ENTRIES, _FIRST_ENTRIES = 1 << 24, 1 << 20
_MAX_MOVES, _TRIAL_MOVES = 40, 3
#: A plan that takes longer for one case, as for crossed effects, is left to other engines.
_MAX_SECONDS = 0.5
#: A fit needs its whole log-likelihood no closer than this many times the tolerance.
_LEARNING_UNITS = 3000
#: A fit checks its rule again once a variance has shrunk by this factor.
_NARROWING = 1.5
#: A fit tries fewer nodes for tables of more numbers than this.
_CHEAP_ENTRIES = 1 << 17
#: An error of this much in one case's log-likelihood, or in a probability, earns a warning.
_DOUBTFUL = 0.01
#: A fit needs more nodes than this when the posterior of a flat gap spreads without end.
_RUNAWAY = 70


class Settled(NamedTuple):
    """A block's answer, with the errors by case, and the largest in any belief."""

    solution: Solution
    statistics: Callable[[], dict[int, Statistics]]
    logs: FloatArray
    beliefs: NodeBeliefs | None
    errors: FloatArray
    change: float = 0.0


class Block:
    """Some cases. Their nodes last between calls, so that learning climbs a smooth function."""

    def __init__(self, problem: Discretized, cases: IntArray, rows: IntArray, tol: float) -> None:
        self.problem, self.cases, self.rows, self._tol = problem, cases, rows, tol
        self._top = len(ORDERS) - 1
        self.level = self._first_level()
        self._checked: Settled | None = None
        self._spreads: FloatArray = np.zeros(1)
        #: Whether a fit has tried a variance that the nodes cannot resolve.
        self.was_blocked = False
        self._units = max(sum(int(g.free.any(axis=-1).sum()) for g in problem.grids), 1)
        self._size = max(self._units, len(rows))

    def _first_level(self) -> int:
        problem = self.problem
        wished = {0: 4, 1: 15, 2: 10}.get(problem.dim, 5)
        if problem.is_shared or (problem.cells.graph.is_slice and problem.dim == 2):
            wished = 32 if problem.dim == 1 else 22
        level = min(ORDERS.index(wished), self._top - 1)
        while level and problem.entries(ORDERS[level + 1]) > _MAX_ENTRIES:
            level -= 1
        return level

    def _pass(self, model: Model, level: int, want: Want) -> Settled:
        solution, statistics = self.problem.solve(model, ORDERS[level], want)
        logs = by_case(solution.solved.log_rows, self.problem.cells.data.bounds)
        is_believed = want is not Want.STATISTICS and logs.min() > -np.inf
        beliefs = NodeBeliefs(self.problem, solution, model) if is_believed else None
        return Settled(solution, statistics, logs, beliefs, np.zeros(len(logs)))

    def _placed(
        self, model: Model, level: int, want: Want, most: int = _MAX_MOVES
    ) -> tuple[Settled, bool]:
        """A pass on nodes that suit its own posterior, and whether they had to move."""
        for moves in range(most):
            found = self._pass(model, level, want)
            if moves == most - 1 or not self.problem.adapt(found.solution):
                break
        return found, moves > 0

    def settle(self, model: Model, want: Want, learning: bool = False) -> Settled:
        """While `learning`, the coarser of two rules that agree serves until the fit moves on."""
        problem, checked = self.problem, self._checked
        if not problem.grids:
            return self._pass(model, 0, want)
        if checked is None or not checked.errors.max() < _DOUBTFUL:
            problem.start(model, learning)
            self.level, checked = self._first_level(), None
        spreads, is_chain = _spreads(model), learning and problem.cells.graph.is_slice
        narrows = bool(checked and is_chain and (spreads < self._spreads / _NARROWING).any())
        nodes, level = problem.nodes, self.level
        most = _TRIAL_MOVES if narrows and ORDERS[level] >= _RUNAWAY else _MAX_MOVES
        found, moved = self._placed(model, level, want, most)
        stands = learning and not (moved or narrows)
        if checked and stands and _apart(found.logs, checked.logs).sum() < 0.02 * self._size:
            return found._replace(errors=checked.errors)
        found = self._refined(model, want, found, learning, narrows)
        if narrows and not found.errors.max() < _DOUBTFUL:
            # Between nodes that are too far apart for a chain's noise, a fit finds false peaks.
            problem.nodes, self.level, self.was_blocked = nodes, level, True
            logs = found.logs - found.errors
            return found._replace(logs=logs, errors=2 * found.errors)
        self._checked, self._spreads = found, spreads
        return found

    def _refined(
        self, model: Model, want: Want, found: Settled, learning: bool, narrows: bool
    ) -> Settled:
        """Change the number of nodes until two rules agree, or there is no room for more."""
        problem = self.problem
        units = max(self._units, _LEARNING_UNITS * (learning and problem.cells.graph.is_slice))
        # One hard start or trial should not make all later passes dear.
        if learning and self.level > 2 and problem.entries(ORDERS[self.level]) > _CHEAP_ENTRIES:
            coarser = self._pass(model, self.level - 1, want)
            if (errors := _apart(coarser.logs, found.logs)).sum() <= self._tol * units / 10:
                self.level -= 1
                return coarser._replace(errors=errors)
        while True:
            try:
                finer = self._pass(model, self.level + 1, want)
            except BudgetError:
                if not self.level:
                    raise
                self.level, self._top = self.level - 1, self.level
                found = self._pass(model, self.level, want)
                continue
            errors, change = _apart(found.logs, finer.logs), _change(found.beliefs, finer.beliefs)
            agree = errors.sum() <= self._tol * units and change <= 100 * self._tol
            is_last = self.level + 1 >= self._top - narrows
            is_last = is_last or problem.entries(ORDERS[self.level + 2]) > _MAX_ENTRIES
            if agree or (is_last and not problem.is_shared):
                break
            self.level += 1
            if is_last:
                problem.unshare()
                self.level = self._first_level()
            is_placed = not is_last and not problem.adapt(finer.solution)
            most = _TRIAL_MOVES if narrows else _MAX_MOVES
            found = finer if is_placed else self._placed(model, self.level, want, most)[0]
        # Rules that have not settled may be further from the truth than from each other.
        errors = errors * (1 if agree else 4) + 1e-13 * np.abs(np.nan_to_num(finer.logs, neginf=0))
        return (found if learning else finer)._replace(errors=errors, change=change)


def _spreads(model: Model) -> FloatArray:
    """The variances of all linear-Gaussian factors."""
    graph = model.graph
    numbers = sorted(graph.gaussian_factors - graph.reading.keys())
    forms = (graph.factors[n].family.linear_gaussian(model.sets(n)) for n in numbers)
    return np.concatenate([[0.0], *(np.linalg.eigvalsh(form[2]).ravel() for form in forms)])


def _apart(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.abs(np.subtract(first, second, out=np.zeros(len(first)), where=first != second))


def _change(first: NodeBeliefs | None, second: NodeBeliefs | None) -> float:
    """The most that a probability, or a moment in units of its deviation, differs."""
    if first is None or second is None:
        return 0.0
    changes = [np.abs(first.probabilities - second.probabilities).max(initial=0)]
    for (a, c), (b, d) in zip(first.moments_by_grid, second.moments_by_grid, strict=True):
        old, new = (np.sqrt(np.diagonal(own, axis1=-2, axis2=-1)) for own in (c, d))
        changes.append(((np.abs(a - b) + np.abs(old - new)) / np.where(new > 0, new, 1)).max())
    return float(max(changes))


def _require_first_values(graph: Graph, data: Data) -> None:
    """The integral over a flat gap grows without bound as the next step's weight on it shrinks."""
    flat = (
        own.variable for own in graph.initial if isinstance(own, Start) and own.rule == "diffuse"
    )
    for number in graph.variables.numbers_of(flat):
        seen = data.observed()[number]
        for row in np.flatnonzero(~seen & (data.steps == 0) & seen.any())[:1]:
            raise DataError(
                f"Column {graph.variables[number].name!r}, row {row}, is empty and has a diffuse "
                "start, so the likelihood has no maximum. Begin the sequence at its first value, "
                "or give it a distribution in `initial`."
            )


class QuadraturePass:
    """Data whose cases are split into blocks, by which real entries they hide and by size.

    Args:
        searches: Whether answers are checked for a missed mode, which is too slow for learning.
    """

    def __init__(
        self,
        graph: Graph,
        data: Data,
        workspace: Workspace,
        tol: float = 1e-6,
        searches: bool = False,
    ) -> None:
        self._searches = searches
        workspace = Workspace(workspace.budget.memory, 1, _MAX_SECONDS)
        self.graph, self.data, self.settings = graph, data, (workspace, tol)

    def blocks(self, predicts: bool) -> Iterator[Block]:
        if not self.data.rows:
            return
        cells, data = Cells(self.graph, self.data), self.data
        unknown = cells.unknown(kept(cells, predicts)) & (cells.sizes[cells.owners] == 0)[:, None]
        if (counts := unknown & cells.of_kind(Count)[:, None]).any():
            raise cells.refusal(counts, "quadrature cannot sum over a count. Use pgm.engine.")
        kinds = np.zeros(len(data.bounds) - 1, dtype=np.int64)
        if data.lengths is None and len(
            ragged := unknown[unknown.any(axis=1) & ~unknown.all(axis=1)]
        ):
            kinds = np.unique(np.packbits(ragged, axis=0), axis=1, return_inverse=True)[1].ravel()
        waiting, lengths = split_by(kinds), np.diff(data.bounds)
        while waiting:
            cases = waiting.pop()
            own = cells if len(cases) == len(kinds) else Cells(self.graph, take_cases(data, cases))
            problem = Discretized(own, self.settings[0], predicts)
            entries = problem.entries(ORDERS[{0: 0, 1: 4, 2: 3}.get(problem.dim, 1)])
            if entries > _FIRST_ENTRIES and len(cases) > 1:
                waiting += np.array_split(cases, min(entries // _FIRST_ENTRIES + 1, len(cases)))
                continue
            least, most = (15, 3) if self.graph.is_slice else (7, 6)
            if problem.dim > most or problem.entries(least) > _MAX_ENTRIES:
                raise BudgetError(
                    f"A factor spans {problem.dim} hidden real dimensions in {own.data.rows} rows, "
                    "too many for quadrature. Use pgm.engine."
                )
            rows = np.flatnonzero(np.isin(np.arange(len(kinds)), cases).repeat(lengths))
            yield Block(problem, cases, rows, self.settings[1])

    @cached_property
    def _lasting(self) -> list[Block]:
        return list(self.blocks(False))

    def _evidence(self, blocks: list[Block], found: list[Settled]) -> Evidence:
        logs, errors = np.zeros((2, len(self.data.bounds) - 1))
        for block, own in zip(blocks, found, strict=True):
            logs[block.cases], errors[block.cases] = own.logs, own.errors
        orders = [f.solution.order for b, f in zip(blocks, found, strict=True) if b.problem.grids]
        method = f"quadrature on {max(orders)} nodes an axis" if orders else ""
        worst, doubt = max([errors.max(initial=0), *(own.change for own in found)]), ""
        if worst > _DOUBTFUL:
            doubt = (
                f"Quadrature had not settled on {max(orders)} nodes an axis: the answer from row "
                f"{self.data.bounds[np.argmax(errors)]} may be off by {worst:.2g}. The posterior "
                "is far from Gaussian, or its variables nearly fix each other. Use pgm.engine."
            )
        return Evidence(logs, partial(tuple, (errors, errors.sum().item())), method, doubt)

    def evidence(self, model: Model) -> Evidence:
        found = [block.settle(model, Want.STATISTICS, False) for block in self._lasting]
        return self._checked(model, self._lasting, found, Want.STATISTICS)

    def _checked(
        self, model: Model, blocks: list[Block], found: list[Settled], want: Want
    ) -> Evidence:
        evidence = self._evidence(blocks, found)
        if evidence.doubt or not self._searches:
            return evidence
        for block, own in zip(blocks, found, strict=True):
            if (at := block.problem.missed_mode(model, own.solution.order, want)) is not None:
                return evidence._replace(
                    doubt=f"Quadrature has missed a mode in row {block.rows[at]}, where the states "
                    "of a hidden switch lead far apart. Use pgm.ParticleFilter."
                )
        return evidence

    def _require_possible(self, blocks: list[Block], found: list[Settled]) -> None:
        for block, own in zip(blocks, found, strict=True):
            weights, logs = block.problem.cells.data.weights, own.solution.solved.log_rows
            for at in np.flatnonzero((logs == -np.inf) & (weights is None or weights > 0))[:1]:
                raise ImpossibleEvidenceError(
                    f"The evidence in row {block.rows[at]} is impossible at every node. Correct "
                    "that row, or the parameters that rule it out."
                )

    def expectations(self, model: Model) -> Expectations:
        found = [block.settle(model, Want.STATISTICS, True) for block in self._lasting]
        self._require_possible(self._lasting, found)
        if any(own.solution.order > _RUNAWAY for own in found):
            _require_first_values(self.graph, self.data)
        evidence, weights = self._evidence(self._lasting, found), case_weights(self.data)
        total = float(weights @ np.where(weights > 0, evidence.logs, 0.0))
        method = (
            evidence.method and f"{evidence.method}, within {weights @ evidence.errors()[0]:.1g}"
        )
        if is_mixed := any(g.is_mixed for block in self._lasting for g in block.problem.grids):
            method += " unless it missed a switch's distant mode"
        statistics = pooled(*(own.statistics() for own in found))
        is_held = any(b.was_blocked and ORDERS[b.level] >= _RUNAWAY for b in self._lasting)
        doubt = is_held * (
            "A hidden variable's noise is shrinking below what quadrature can resolve, so the fit "
            "is short of its maximum. Give that variance a prior, or freeze it."
        )
        return Expectations(
            total, statistics, "exact", method, doubt or evidence.doubt, is_held, is_mixed
        )

    def beliefs(self, model: Model, filtered: bool) -> tuple[Evidence, "BlockBeliefs"]:
        blocks, want = list(self.blocks(True)), Want.FILTERED if filtered else Want.MARGINALS
        found = [block.settle(model, want) for block in blocks]
        self._require_possible(blocks, found)
        evidence = self._checked(model, blocks, found, want)
        return evidence, BlockBeliefs(self, model, blocks, found, want)

    def draws(self, model: Model, count: int, rng: np.random.Generator) -> tuple[Evidence, Draws]:
        raise UnsupportedError("Quadrature draws no samples. Use pgm.engine.")


class BlockBeliefs:
    """Those of all blocks, in the order of the rows."""

    def __init__(
        self,
        owner: QuadraturePass,
        model: Model,
        blocks: list[Block],
        found: list[Settled],
        want: Want,
    ) -> None:
        self._owner, self._model, self._rows, self._want = owner, model, owner.data.rows, want
        pairs = zip(blocks, found, strict=True)
        self._parts = [(block.rows, own.beliefs) for block, own in pairs if own.beliefs]

    def probabilities(self) -> FloatArray:
        table = np.zeros((self._model.graph.state_offsets[-1], self._rows))
        for rows, beliefs in self._parts:
            table[:, rows] = beliefs.probabilities
        return table

    def joint(self, variables: tuple[int, ...]) -> Marginal:
        declared = [self._model.variables[variable] for variable in variables]
        table = np.zeros((self._rows, *(variable.size for variable in declared)))
        # Soft evidence that says nothing keeps a variable in the pass.
        ones = {
            v: np.ones((self._rows, own.size)) for v, own in zip(variables, declared, strict=True)
        }
        data = replace(self._owner.data, likelihoods={**ones, **self._owner.data.likelihoods})
        for block in QuadraturePass(self._model.graph, data, *self._owner.settings).blocks(True):
            order = block.settle(self._model, self._want).solution.order
            solution = block.problem.solve(self._model, order, self._want, variables)[0]
            table[block.rows] = [*solution.solved.posteriors()][-1][2].T.reshape(
                -1, *table.shape[1:]
            )
        return labelled(table, declared)

    def moments(self, entries: IntArray) -> RealMarginal:
        count, width = entries.shape
        mean, covariance = (
            np.zeros((count, self._rows, width)),
            np.zeros((count, self._rows, width, width)),
        )
        for rows, beliefs in self._parts:
            own = beliefs.moments(entries)
            mean[:, rows] = own.mean.reshape(count, -1, width)
            covariance[:, rows] = own.covariance.reshape(count, -1, width, width)
        return RealMarginal(mean.reshape(-1, width), covariance.reshape(-1, width, width))
