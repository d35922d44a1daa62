"""A graph as networkx sees it."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import combinations
from typing import Any, Literal, TypeAlias

import networkx as nx

from pgm.errors import DataError, ModelError, UnknownNameError, nearest_names
from pgm.graph.graph import Graph, Instance
from pgm.graph.model import Model
from pgm.graph.variables import Discrete, Plate, Variable

Structure: TypeAlias = "Model | Graph | nx.Graph"

_VIEWS = ("directed", "undirected", "factor")


def to_networkx(
    graph: Model | Graph, view: Literal["directed", "undirected", "factor"] | None = None
) -> nx.Graph:
    """A new networkx graph whose nodes are the variables' names.

    Each has the attributes `kind` ("variable"), `variable`, `size` (1 unless it is discrete),
    `lag` and `plate` (a name or None), and a discrete one has `states`. In a slice, an earlier
    value is a node such as "z[t-1]".

    Args:
        graph: A graph or a model.
        view: "directed" has an arc from each parent, and "undirected" joins all variables of each
            factor. "factor" adds a node `("factor", number, copy)` for each factor, with `kind`
            ("factor"), `factor` and `initial`. The default is directed if there is no potential.
    """
    graph = graph.graph if isinstance(graph, Model) else graph
    if not isinstance(graph, Graph):
        raise DataError(f"Pass a pgm.Graph or pgm.Model, not a {type(graph).__name__}.")
    potentials = [factor.name for factor in graph.factors if not factor.directed]
    view = view or ("undirected" if potentials else "directed")
    if view not in _VIEWS:
        raise DataError(f"There is no view {view!r}. {nearest_names(str(view), _VIEWS)}")
    if view == "directed" and potentials:
        raise ModelError(
            f"{potentials[0]} has no direction. Ask for view='undirected' or view='factor'."
        )
    result = nx.DiGraph(name=graph.name) if view == "directed" else nx.Graph(name=graph.name)
    for group in graph.variables.groups:
        plate = group.name if isinstance(group, Plate) else None
        for variable in group if isinstance(group, Plate) else [group]:
            result.add_node(variable.name, **_attributes(variable, plate))
    for instance, scope in _scopes(graph, result):
        if view == "directed":
            result.add_edges_from((parent, scope[-1]) for parent in scope[:-1])
        elif view == "undirected":
            result.add_edges_from(combinations(scope, 2))
        else:
            node = ("factor", instance.factor, instance.copy)
            initial = instance.factor >= len(graph.repeated)
            factor = graph.factors[instance.factor]
            result.add_node(node, kind="factor", factor=factor, initial=initial)
            result.add_edges_from((node, member) for member in scope)
    return result


def _attributes(variable: Variable, plate: str | None) -> dict[str, Any]:
    common = {"kind": "variable", "variable": variable, "lag": variable.lag, "plate": plate}
    if isinstance(variable, Discrete):
        return {**common, "size": variable.size, "states": variable.states}
    return {**common, "size": 1}


def _scopes(graph: Graph, view: nx.Graph) -> Iterator[tuple[Instance, list[str]]]:
    """Each factor's nodes. Earlier values are added to `view` as they are met."""
    names = graph.variables.names

    def node(number: int, lag: int) -> str:
        if not lag:
            return names[number]
        now, name = view.nodes[names[number]], f"{names[number]}[t-{lag}]"
        view.add_node(name, **_attributes(now["variable"].lagged(lag), now["plate"]))
        return name

    for instance in graph.instances():
        yield instance, list(map(node, instance.variables, instance.lags))


def moralize(graph: Structure) -> nx.Graph:
    """A new undirected graph in which the parents of each node are joined to it and each other.

    Node attributes are kept. An undirected graph is copied.
    """
    if not isinstance(graph, nx.Graph):
        return to_networkx(graph, "undirected")
    moral = nx.Graph(name=graph.name)
    moral.add_nodes_from(graph.nodes(data=True))
    moral.add_edges_from((a, b) for a, b in graph.edges() if a != b)
    if graph.is_directed():
        require_acyclic(graph)
        for node in graph:
            moral.add_edges_from(combinations(graph.predecessors(node), 2))
    return moral


def require_acyclic(graph: nx.DiGraph) -> None:
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [str(arc[0]) for arc in nx.find_cycle(graph)]
        path = " -> ".join([*cycle, cycle[0]])
        raise ModelError(f"The graph has a cycle: {path}. Remove one of these arcs.")


def nodes_named(graph: nx.Graph, nodes: Any) -> list[Hashable]:
    """The nodes meant by one name or variable, or by several. Each must be in the graph."""
    alone = isinstance(nodes, str) or not isinstance(nodes, Iterable) or nodes in graph
    found = [
        node.name if isinstance(node, Variable) and node not in graph else node
        for node in ([nodes] if alone else nodes)
    ]
    for node in found:
        if node not in graph:
            hint = nearest_names(str(node), map(str, graph))
            raise UnknownNameError(f"There is no variable {node!r}. {hint}")
    return found
