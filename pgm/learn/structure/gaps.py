"""Structural EM: the search and the parameters take turns with completions of the data."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pgm.data.columns import state_codes
from pgm.graph.model import Model
from pgm.graph.variables import Discrete
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.learn.em.run import em
from pgm.learn.fit import Fit
from pgm.learn.structure.essential import distance
from pgm.learn.structure.network import network
from pgm.learn.structure.scoring import Parents, Sample, Score
from pgm.learn.structure.search import Search
from pgm.learn.structure.table import Table
from pgm.learn.structure.width import Width, narrowed

_MAX_ROUNDS, _UPDATES = 8, 3
#: Expected statistics are the mean over draws of the gaps: enough for this many rows in all.
_DRAWN_ROWS, _MAX_DRAWS = 20_000, 20
#: The most entries of a clique tree, summed over the rows, in one E-step.
_MAX_ENTRIES = 2e8


class StructuralEM:
    """`completed` is the table with its gaps drawn from the latest network.

    A network too wide for exact E-steps draws them through its strongest arcs alone.
    """

    def __init__(self, table: Table, pseudo_count: float, rng: np.random.Generator) -> None:
        self.table, self.pseudo_count, self.rng = table, pseudo_count, rng
        self._draws = int(np.clip(_DRAWN_ROWS // table.data.rows, 1, _MAX_DRAWS))
        entries = max(_MAX_ENTRIES / table.data.rows, 20 * table.sizes.sum())
        self._width = Width(table.sizes, table.has_gaps, entries=entries)
        self.completed = self._drawn_from_columns() if table.has_gaps.any() else table

    def _drawn_from_columns(self) -> Table:
        columns = []
        for number in range(len(self.table.variables)):
            column, gaps = self.table.column(number), self.table.gaps(number)
            columns.append(np.tile(column, self._draws))
            seen = self.rng.choice(column[~gaps], self._draws * gaps.sum())
            columns[-1][np.tile(gaps, self._draws)] = seen
        return self.table.completed(columns, self._draws)

    def settle(
        self, search: Search, score: Score, parents: Parents, say: Callable[[str], object]
    ) -> Parents:
        """Take turns, with quick searches, until the network no longer changes."""
        quick = replace(search, exact=False, patience=0, threads=1)
        for turn in range(_MAX_ROUNDS if self.table.has_gaps.any() else 0):
            say(f"structural EM, round {turn + 1}")
            scores = score.of(self.completed.sample())
            before, parents = parents, quick.run(scores, parents, self.rng)[0]
            if search.clock.is_late():
                break
            usable = parents
            if not self._width.fits(parents):
                free = replace(search.limits, required=np.zeros_like(search.limits.required))
                usable = narrowed(scores, free, parents, self._width.fits)
            with warnings.catch_warnings(action="ignore"):
                start = self._fit_completed(usable, self.pseudo_count or 0.5).model
                self._draw(em(start, self.table.data, max_iter=_UPDATES, tol=0).model)
            if turn > 1 and not distance(before, parents):
                break
        return parents

    def _draw(self, model: Model) -> None:
        data = replace(self.table.data, weights=None)
        lengths = np.ones(data.rows, dtype=np.int64) if data.lengths is None else data.lengths
        drawn = JunctionTree(model).sample_sequence(
            data, self._draws, lengths=lengths, rng=self.rng
        )
        columns = []
        for number, variable in enumerate(self.table.variables):
            column = np.tile(self.table.column(number), self._draws)
            gaps = np.tile(self.table.gaps(number), self._draws)
            cells = drawn[variable.name].ravel()[gaps]
            column[gaps] = state_codes(variable, cells) if isinstance(variable, Discrete) else cells
            columns.append(column)
        self.completed = self.table.completed(columns, self._draws)

    def one_completion(self, number: int) -> Sample:
        """The rows once each, with one of the draws of their gaps."""
        sample, draws = self.completed.sample(), self.completed.data.rows // self.table.data.rows
        own = sample.rows(np.arange(len(sample.weights)).reshape(draws, -1)[number % draws])
        return replace(own, weights=own.weights * draws)

    def _fit_completed(self, parents: Parents, pseudo_count: float) -> Fit:
        return em(network(self.completed, parents, pseudo_count), self.completed.data, tol=1e-3)

    def fit(self, parents: Parents, n_jobs: int) -> Fit:
        """The parameters: by exact EM where that is affordable, and else from the completions."""
        if not self.table.has_gaps.any():
            return self._fit_completed(parents, self.pseudo_count)
        with warnings.catch_warnings(action="ignore"):
            start = self._fit_completed(parents, self.pseudo_count or 0.5)
        if not self._width.fits(parents):
            return replace(start, kind="estimate", log_likelihood=None)
        model = Model(
            network(self.completed, parents, self.pseudo_count).graph, start.model.parameters
        )
        return em(model, self.table.data, tol=max(1e-6 * start.rows, 1e-3), n_jobs=n_jobs)
