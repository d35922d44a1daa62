"""The pass over data that learning runs: exact if it can be, and else as `pgm.engine` chooses."""

from collections.abc import Callable
from typing import Any

from pgm.arrays import FloatArray
from pgm.data.encoded import Data
from pgm.errors import BudgetError, UnsupportedError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations
from pgm.infer.exact.passes import ExactPass
from pgm.infer.exact.workspace import Workspace


class ChosenPass:
    """The first call settles the method, so that every later one measures the same function."""

    def __init__(self, graph: Graph, data: Data, workspace: Workspace) -> None:
        self._given = graph, data, workspace
        self._pass: Any = ExactPass(graph, data, workspace)
        self._is_settled = self.is_rough = False

    def _ask(self, question: Callable[[Any], Any]) -> Any:
        if self._is_settled:
            return question(self._pass)
        try:
            found = question(self._pass)
        except BudgetError:
            raise
        except UnsupportedError as refusal:
            from pgm.infer.reals.learning import first_that_can

            self._pass, found = first_that_can(*self._given, question, refusal)
        self._is_settled = True
        return found

    def expectations(self, model: Model) -> Expectations:
        found: Expectations = (
            self._pass.expectations(model)
            if self._is_settled
            else self._ask(lambda own: own.expectations(model))
        )
        self.is_rough = found.is_rough
        return found

    def log_likelihoods(self, model: Model) -> FloatArray:
        found: FloatArray = self._ask(lambda own: own.log_likelihoods(model))
        return found
