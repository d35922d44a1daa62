"""The arguments that queries share."""

from typing import Any

from pgm.data.encoding import Evidence, encode_evidence
from pgm.data.encoding import by_name as by_name
from pgm.errors import DataError, UnsupportedError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Discrete
from pgm.infer.junction_tree import JunctionTree


def engine_for(source: JunctionTree | Model) -> JunctionTree:
    """The engine itself, or one with default budgets for a model."""
    engine = JunctionTree(source) if isinstance(source, Model) else source
    if not isinstance(engine, JunctionTree):
        raise DataError(f"Pass a pgm.Model or a pgm.JunctionTree, not a {type(source).__name__}.")
    if engine.model.graph.is_slice:
        raise UnsupportedError("This query needs a plain graph. Ask it of model.unroll(steps).")
    return engine


def plate_members(graph: Graph, key: Any) -> range | None:
    """The numbers of the members, if `key` is a plate or its name."""
    return graph.variables.plate(str(getattr(key, "name", key)))


def discrete_number(graph: Graph, name: Any, role: str) -> int:
    """The number of a variable that must be discrete to play this role."""
    number = graph.variables.number(name)
    variable = graph.variables[number]
    if not isinstance(variable, Discrete):
        raise UnsupportedError(
            f"{variable.name!r} is not discrete, so it cannot be {role}. Read its mean and "
            "variance from JunctionTree.query instead."
        )
    return number


def unobserved_target(graph: Graph, name: Any, evidence: Evidence) -> Discrete:
    """The target of a query, which may have soft evidence but not hard."""
    number = discrete_number(graph, name, "the target")
    target: Discrete = graph.variables[number]
    if encode_evidence(graph, evidence).codes[number, 0] >= 0:
        raise DataError(f"The target {target.name!r} is observed. Leave it out of the evidence.")
    return target
