"""The arguments that queries share."""

from typing import Any

from pgm.data.encoded import Data
from pgm.data.encoding import encode, encode_evidence
from pgm.errors import DataError, UnsupportedError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Discrete
from pgm.infer.exact.junction_tree import JunctionTree


def require_model(model: Any, wanted: str = "a pgm.Model") -> Model:
    if not isinstance(model, Model):
        hint = " A fit keeps its model in `.model`." * hasattr(model, "model")
        raise DataError(f"Pass {wanted}, not a {type(model).__name__}.{hint}")
    return model


def require_one_case(graph: Graph, work: str) -> None:
    if graph.is_slice:
        raise UnsupportedError(f"{work} one case, not a slice. Pass model.unroll(steps).")
    if graph.views:
        raise UnsupportedError(
            f"{work} one case, but `per` shares variables among groups of rows. Declare the "
            "variables of one group without `per`."
        )


def engine_for(source: JunctionTree | Model) -> JunctionTree:
    """The engine itself, or one with default budgets for a model."""
    if isinstance(source, JunctionTree):
        return source
    return JunctionTree(require_model(source, "a pgm.Model or a pgm.JunctionTree"))


def encoded(graph: Graph, evidence: Any, lengths: Any = None) -> Data:
    """One case or, for a slice graph, the steps of a frame."""
    if not graph.is_slice:
        if lengths is not None:
            raise DataError("`lengths` is for slice graphs, and this graph names no earlier value.")
        return encode_evidence(graph, evidence)
    if evidence is None:
        raise DataError("This graph is one slice of a sequence. Give a row for each step.")
    return encode(graph, evidence, lengths=lengths)


def discrete_number(graph: Graph, name: Any, role: str) -> int:
    """The number of a variable that must be discrete to play this role."""
    number = graph.variables.number(name)
    variable = graph.variables[number]
    if not isinstance(variable, Discrete):
        raise UnsupportedError(
            f"{variable.name!r} is not discrete, so it cannot be {role}. Bin it, as "
            "learn_network does with `bins`, or read its mean and variance from a query."
        )
    return number
