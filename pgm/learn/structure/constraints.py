"""Which arcs a network must have, and which it may."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np

from pgm.arrays import BoolArray
from pgm.errors import DataError, ModelError, UnknownNameError, nearest_names
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Discrete, Variable
from pgm.learn.structure.scoring import Parents
from pgm.structure.views import to_networkx


@dataclass(frozen=True)
class Constraints:
    """`allowed` and `required` are (child, parent). What is required is allowed."""

    allowed: BoolArray
    required: BoolArray
    max_parents: int

    @property
    def least(self) -> Parents:
        return parents_of(self.required)


def parents_of(arcs: BoolArray) -> Parents:
    return [tuple(np.flatnonzero(row).tolist()) for row in arcs]


def digraph(parents: Parents) -> nx.DiGraph:
    graph = nx.empty_graph(len(parents), nx.DiGraph)
    graph.add_edges_from((parent, child) for child, own in enumerate(parents) for parent in own)
    return graph


def label(variable: Variable) -> str:
    return f"{variable.name}[t-{variable.lag}]" if variable.lag else variable.name


class Nodes:
    """The variables, followed by their earlier values, as users name them in arcs."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables, self.names = variables, list(map(label, variables))
        self._numbers = {name: number for number, name in enumerate(self.names)}

    def number(self, argument: str, node: Any) -> int:
        name = label(node) if isinstance(node, Variable) else str(node)
        if name not in self._numbers:
            raise UnknownNameError(
                f"`{argument}` names {name!r}, which is no column or was left out. "
                f"{nearest_names(name, self.names)}"
            )
        return self._numbers[name]

    def arcs(self, argument: str, given: Any) -> BoolArray:
        """(child, parent), from (parent, child) pairs, a networkx graph, a graph or a model."""
        given = getattr(given, "model", given)
        given = to_networkx(given, "directed") if isinstance(given, Model | Graph) else given
        pairs = given.edges() if isinstance(given, nx.DiGraph) else () if given is None else given
        arcs = np.zeros((len(self.names),) * 2, dtype=bool)
        for pair in pairs if isinstance(pairs, Iterable) else [pairs]:
            if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
                raise DataError(
                    f"`{argument}` is a list of (parent, child) pairs; {pair!r} is none."
                )
            arcs[self.number(argument, pair[1]), self.number(argument, pair[0])] = True
        return arcs

    def arc(self, child: int, parent: int) -> str:
        return f"{self.names[parent]} -> {self.names[child]}"

    def refuse_cycle(self, arcs: BoolArray, what: str) -> None:
        graph = digraph(parents_of(arcs))
        if not nx.is_directed_acyclic_graph(graph):
            cycle = [self.names[tail] for tail, _ in nx.find_cycle(graph)]
            path = " -> ".join([*cycle, cycle[0]])
            raise ModelError(f"{what} make a cycle: {path}. Remove one of them.")


def constraints(
    nodes: Nodes, required: Any, forbidden: Any, tiers: Iterable[Any], target: Any, max_parents: int
) -> Constraints:
    """The checked constraints. A variable in no tier is free."""
    needed = nodes.arcs("required", required)
    if target is not None:
        number = nodes.number("target", target)
        needed[:, number] = [at != number and not v.lag for at, v in enumerate(nodes.variables)]
    if needed.any():
        nodes.refuse_cycle(needed, "The required arcs")
    tier = np.full(len(needed), np.nan)
    for level, names in enumerate(tiers):
        for name in [names] if isinstance(names, str | Variable) else names:
            if not np.isnan(tier[number := nodes.number("tiers", name)]):
                raise DataError(f"`tiers` names {nodes.names[number]!r} twice. Give it one tier.")
            tier[number] = level
    is_discrete = np.array([isinstance(variable, Discrete) for variable in nodes.variables])
    is_past = np.array([variable.lag > 0 for variable in nodes.variables])
    backward = tier[:, None] < tier
    if needed.any() and backward.any():
        nodes.refuse_cycle(needed | backward.T, "The required arcs and the order of the tiers")
    bans = {
        "is forbidden too. Drop one of the two.": nodes.arcs("forbidden", forbidden),
        "runs from a real variable to a discrete one. Reverse it, or give `bins`.": (
            is_discrete[:, None] & ~is_discrete
        ),
        "points into the past. Reverse it.": is_past[:, None],
    }
    allowed = ~np.eye(len(needed), dtype=bool) & ~backward
    for reason, banned in bans.items():
        for child, parent in np.argwhere(needed & banned)[:1]:
            raise ModelError(f"The required arc {nodes.arc(child, parent)} {reason}")
        allowed &= ~banned
    for child in np.flatnonzero(needed.sum(axis=1) > max_parents)[:1]:
        raise ModelError(
            f"{nodes.names[child]!r} has {needed[child].sum()} required parents, but may have only "
            f"{max_parents}. Require fewer, or raise `max_parents` or `max_width`."
        )
    return Constraints(allowed & ~needed.T, needed, max_parents)


def starting_parents(nodes: Nodes, start: Any, limits: Constraints) -> Parents:
    """The arcs of a start graph that the constraints allow, with those that they require."""
    arcs = (nodes.arcs("start", start) & limits.allowed) | limits.required
    nodes.refuse_cycle(arcs, "The arcs of `start`, with any required ones,")
    extra = parents_of(arcs & ~limits.required)
    return [
        (own + more)[: limits.max_parents] for own, more in zip(limits.least, extra, strict=True)
    ]
