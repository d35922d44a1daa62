"""The approximations as E-steps."""

from collections.abc import Callable
from typing import Any

from pgm.arrays import FloatArray
from pgm.data.encoded import Data
from pgm.errors import UnsupportedError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations
from pgm.infer.exact.workspace import Workspace
from pgm.infer.reals.engines import none_can
from pgm.infer.reals.laplace import LaplacePass
from pgm.infer.reals.method import Method
from pgm.infer.reals.particles.method import ParticlePass
from pgm.infer.reals.quadrature.refinement import QuadraturePass
from pgm.lower.plates import Plates


class LearningPass:
    """A method with `ExactPass`'s two questions."""

    def __init__(self, method: Method, plates: Plates | None) -> None:
        self._method, self._plates = method, plates

    def _plain(self, model: Model) -> Model:
        return model.on(self._plates.graph) if self._plates else model

    def expectations(self, model: Model) -> Expectations:
        found = self._method.expectations(self._plain(model))
        return self._plates.expectations(found) if self._plates else found

    def log_likelihoods(self, model: Model) -> FloatArray:
        return self._method.evidence(self._plain(model)).logs


def searched_doubt(model: Model, data: Data, workspace: Workspace) -> str:
    """Quadrature's doubt of a fitted model, after the search that E-steps cannot afford."""
    if model.graph.views:
        plates = Plates(model.graph, data)
        model, data = model.on(plates.graph), plates.data
    doubt = QuadraturePass(model.graph, data, workspace, searches=True).evidence(model).doubt
    return doubt and f"The fit and its likelihood may be off. {doubt}"


def first_that_can(
    graph: Graph,
    data: Data,
    workspace: Workspace,
    question: Callable[[LearningPass], Any],
    refusal: UnsupportedError,
) -> tuple[LearningPass, Any]:
    """A pass and its answer. Doubts do not count, since a start says little about the fit."""
    plates, refusals = Plates(graph, data) if graph.views else None, [refusal]
    graph, data = (plates.graph, plates.data) if plates else (graph, data)
    for method in (QuadraturePass, LaplacePass, ParticlePass):
        try:
            own = LearningPass(method(graph, data, workspace), plates)
            return own, question(own)
        except UnsupportedError as error:
            refusals.append(error)
    raise none_can(refusals) from None
