"""Evidence that a query varies: one case, or the steps of one sequence."""

import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from pgm.arrays import BoolArray, FloatArray
from pgm.data.columns import name_of
from pgm.data.encoded import GAP, Data
from pgm.errors import DataError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.infer.exact.passes import ExactPass
from pgm.queries.arguments import discrete_number, encoded, engine_for


class Cell(NamedTuple):
    """A variable's number, and a row."""

    variable: int
    row: int


@dataclass(frozen=True, eq=False)
class Findings:
    """Along a sequence, a cell has the name that `unroll` would give it."""

    engine: JunctionTree
    data: Data

    @classmethod
    def of(cls, source: JunctionTree | Model, evidence: Any) -> Self:
        engine = engine_for(source)
        return cls(engine, encoded(engine.model.graph, evidence))

    @property
    def graph(self) -> Graph:
        return self.engine.model.graph

    @property
    def exact(self) -> ExactPass:
        return ExactPass(self.graph, self.data, self.engine.workspace, general=True)

    def probabilities(self) -> FloatArray:
        """(all states, rows)."""
        return self.exact.beliefs(self.engine.model).probabilities()

    def log_evidence(self) -> float:
        return float(self.exact.log_likelihoods(self.engine.model).sum())

    def cells(self, marks: BoolArray) -> list[Cell]:
        """Those that are marked in a (variables, rows) array, in time order. A constant has one."""
        marks = marks & ~(self.exact.network.is_constant[:, None] & (self.data.steps > 0))
        return [Cell(variable, row) for row, variable in np.argwhere(marks.T).tolist()]

    def states(self, cell: Cell) -> tuple[slice, int]:
        """Its index in `probabilities`."""
        return slice(*self.graph.state_offsets[cell.variable : cell.variable + 2]), cell.row

    def name(self, cell: Cell) -> str:
        variable = self.graph.variables[cell.variable]
        if variable.constant or not self.graph.is_slice:
            return str(variable.name)
        plate, bracket, position = variable.name.rpartition("[")
        in_plate = bracket and self.graph.variables.plate(plate) is not None
        return f"{plate}[{cell.row}][{position}" if in_plate else f"{variable.name}[{cell.row}]"

    def target(self, key: Any) -> Cell:
        """A discrete one, which may have soft evidence but not hard."""
        name, row = name_of(key), 0
        known = self.graph.variables.find(name)
        if self.graph.is_slice and (known is None or not self.graph.variables[known].constant):
            name, row = self._timed(name)
        cell = Cell(discrete_number(self.graph, name, "the target"), row)
        if self.data.codes[cell] >= 0:
            raise DataError(
                f"The target {self.name(cell)!r} is observed. Leave it out of the evidence."
            )
        return cell

    def _timed(self, name: str) -> tuple[str, int]:
        for step in re.finditer(r"\[(-?\d+)\]", name):
            plain, rows = name[: step.start()] + name[step.end() :], self.data.rows
            if self.graph.variables.find(plain) is not None and -rows <= int(step[1]) < rows:
                return plain, int(step[1]) % rows
        raise DataError(
            f"The target {name!r} is not a variable at one of the {self.data.rows} steps. Name "
            "its step, as in 'z[0]', or 'z[-1]' for the last."
        )

    def weighted(self, cell: Cell, weights: FloatArray) -> Self:
        """With more soft evidence."""
        soft = self.data.likelihoods
        own = soft.get(cell.variable, np.ones((self.data.rows, len(weights)))).copy()
        own[cell.row] *= weights
        return replace(self, data=replace(self.data, likelihoods={**soft, cell.variable: own}))

    def only(self, kept: BoolArray) -> Self:
        """With the cells of a (variables, rows) mask alone."""
        data = self.data
        kept = np.where(self.exact.network.is_constant[:, None], kept[:, :1], kept)
        values, soft = (
            {v: np.where(kept[v, :, None], own, gap) for v, own in part.items() if kept[v].any()}
            for part, gap in ((data.values, np.nan), (data.likelihoods, 1.0))
        )
        codes = np.where(kept, data.codes, GAP)
        return replace(self, data=replace(data, codes=codes, values=values, likelihoods=soft))
