"""Numbers every scalar of every row as a site: the network's variables, unrolled over the data."""

import copy

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.data.encoded import Data, Values
from pgm.errors import UnsupportedError
from pgm.graph.graph import Graph
from pgm.lower.evidence import relevant
from pgm.lower.network import Network
from pgm.scopes import bounds


class Sites:
    """One site for each discrete variable, and each entry of another, in each row in turn.

    A constant variable lives in its sequence's first row. One with a single state is not hidden.

    Attributes:
        first: (variables + 1,) where each variable starts within a row, then a row's width.
        case: (rows,) each row's case or sequence.
        sizes: Each site's number of states, or 0 if it is not discrete.
        slot: Where each site starts in a flat list of all states, then the total.
        codes, reals: The observed values, and 0 elsewhere. `reals` is empty if all are discrete.
        needed: Whether a site is observed, or has an observed descendant.
    """

    def __init__(self, graph: Graph, data: Data, prune: bool) -> None:
        if data.groups:
            raise UnsupportedError(
                "This method takes no grouped data. Use pgm.engine's `query_cases`."
            )
        self.graph, network = graph, Network.of(graph)
        widths, self._constant = network.widths, network.is_constant
        self.first = bounds(widths)
        self.width = int(self.first[-1])
        self.variable = np.repeat(np.arange(len(widths)), widths)
        self.case = np.repeat(np.arange(len(data.bounds) - 1), np.diff(data.bounds))
        self.sizes = np.tile(network.sizes[self.variable], data.rows)
        self.slot = bounds(self.sizes)
        self._gaps = self._read(data)
        held = np.outer(data.steps > 0, self._constant[self.variable]).ravel()
        self.hidden: BoolArray = self._gaps & ~held & (self.sizes != 1)
        self.needed: BoolArray = np.ones(len(self.sizes), dtype=bool)
        if prune and network.is_child.any():
            self.needed = relevant(graph, data)[self.variable].T.ravel()

    def _read(self, data: Data) -> BoolArray:
        """Take the values of `data`, and return its gaps."""
        codes = data.codes.take(self.variable, axis=0).T
        self.data, self.codes = data, np.maximum(codes, 0).astype(np.uint32).ravel()
        self.reals = np.empty(0)
        if self.graph.is_discrete:
            return np.ravel(codes < 0)
        reals = np.full((data.rows, self.width), np.nan)
        blocks = data.values.blocks if isinstance(data.values, Values) else data.values
        for first, block in zip(self.first[list(blocks)].tolist(), blocks.values(), strict=True):
            # A plate's block is (members, rows, dim), and a lone variable's is (rows, dim).
            own = (
                block.swapaxes(0, 1).reshape(data.rows, len(block) * block.shape[2])
                if block.ndim == 3
                else block
            )
            reals[:, first : first + own.shape[1]] = own
        gaps = np.isnan(reals)
        self.reals = np.where(gaps, 0.0, reals).ravel()
        return np.ravel(gaps & (codes < 0))

    def given(self, data: Data) -> "Sites | None":
        """The same sites with other values, if `data` observes the same ones."""
        old, other = self.data, copy.copy(self)
        if data.groups or data.rows != old.rows or not np.array_equal(data.bounds, old.bounds):
            return None
        same = [*data.likelihoods] == [*old.likelihoods]
        return other if same and (other._read(data) == self._gaps).all() else None

    def of(self, variables: IntArray, rows: IntArray) -> IntArray:
        """The first sites of `variables` in `rows`, which broadcast together."""
        if self._constant.any():
            rows = np.where(self._constant[variables], rows - self.data.steps[rows], rows)
        return np.asarray(rows * self.width + self.first[variables])

    def head(self, sites: IntArray) -> IntArray:
        """The first site of each one's variable."""
        columns = sites % max(self.width, 1)
        return np.asarray(sites - columns + self.first[self.variable[columns]])

    def case_of(self, sites: IntArray) -> IntArray:
        return self.case[sites // self.width]

    def every(self, variable: int) -> IntArray:
        """The (rows, entries) sites of one variable."""
        entries = np.arange(self.first[variable + 1] - self.first[variable])
        return self.of(np.array(variable), np.arange(self.data.rows))[:, None] + entries

    def named(self, name: str) -> IntArray:
        """The sites of a variable, (rows, entries), or of a plate, (rows, members, entries)."""
        members = self.graph.variables.plate(getattr(name, "name", name))
        if members is None:
            return self.every(self.graph.variables.number(name))
        first = self.every(members.start)
        return np.asarray(first[:, None] + first.shape[1] * np.arange(len(members))[:, None])

    def by_row(self, by_state: FloatArray) -> FloatArray:
        """A flat list of all states as (one row's states, rows)."""
        table = by_state.reshape(self.data.rows, int(self.graph.state_offsets[-1]))
        if self._constant.any():
            held = np.repeat(self._constant, self.graph.variables.sizes)
            table = np.where(held, table[self.data.bounds[self.case]], table)
        return table.T

    def indicators(self, codes: Array) -> FloatArray:
        """A flat list of all states, with 1 at those of `codes`."""
        flags = np.zeros(self.slot[-1])
        flags[(self.slot[:-1] + codes)[self.sizes > 0]] = 1.0
        return flags

    def label(self, site: int) -> str:
        """A site's variable and row, for messages."""
        row, column = divmod(int(site), self.width)
        name = repr(self.graph.variables[int(self.variable[column])].name)
        return f"{name} in row {row}" if self.data.rows > 1 else name
