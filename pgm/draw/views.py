"""The views of a graph, from its arcs to its clique tree."""

from collections.abc import Iterable, Mapping

import numpy as np

import pgm
from pgm.data.columns import is_gap
from pgm.data.encoding import Evidence, checked_evidence
from pgm.draw.diagram import Diagram, Marks
from pgm.draw.picture import Picture
from pgm.draw.sketch import (
    Node,
    Sketch,
    best_connected,
    folded_sketch,
    joins_a_plate_to_itself,
    neighbourhood,
    numbers_of,
    open_sketch,
)
from pgm.errors import DataError, UnknownNameError, UnsupportedError, nearest_names
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.infer.posterior import Posterior

VIEWS = ("directed", "undirected", "factor", "moral", "triangulated", "cliques")


def graph(
    model: Model | Graph,
    view: str = "directed",
    *,
    evidence: Evidence | None = None,
    posterior: Posterior | None = None,
    observed: Iterable[str] = (),
    around: str | Iterable[str] = (),
    radius: int | None = None,
    max_nodes: int = 60,
    open_plates: bool | None = None,
    labels: bool = False,
) -> Picture:
    """Draw a model or a graph.

    Args:
        model: A slice graph is drawn with its earlier steps beside it.
        view: "directed" has arrows for conditionals and lines for potentials; "undirected" joins
            all that share a factor; "factor" has a square for each factor; "moral" marks the edges
            between parents; "triangulated" marks the fill-in; "cliques" is the clique tree.
        evidence: Shades its variables, and gives each node its posterior. `{}` gives the priors.
        posterior: The beliefs to draw, from any engine. By default they are exact.
        observed: More variables or plates to shade.
        around: Draw only the neighbourhood of these variables.
        radius: How many factors away it reaches. The default, 1, is the Markov blanket.
        max_nodes: A larger graph is cut down to a neighbourhood, and its caption says so.
        open_plates: Whether each member of a plate is a node. By default, only where needed.
        labels: Whether to draw the graph's display labels in place of names.
    """
    if not isinstance(model, Model | Graph):
        raise DataError(f"Draw a pgm.Model or a pgm.Graph, not a {type(model).__name__}.")
    if view not in VIEWS:
        raise UnknownNameError(f"There is no view {view!r}. {nearest_names(str(view), VIEWS)}")
    if max_nodes < 1 or (radius is not None and radius < 0):
        raise DataError("`max_nodes` must be at least 1, and `radius` at least 0.")
    source = model.graph if isinstance(model, Model) else model
    centres = numbers_of(source, around)
    reach = 1 if centres and radius is None else radius
    names = source.labels if labels else {}
    has_beliefs = evidence is not None or posterior is not None
    if view == "cliques":
        if has_beliefs:
            raise UnsupportedError("The clique tree shows no posteriors. Choose another view.")
        return _clique_tree(source, names, centres, reach, max_nodes)
    findings = [name for name, value in checked_evidence(evidence).items() if not is_gap(value)]
    shaded = {*numbers_of(source, observed), *numbers_of(source, findings)}
    needs_members = bool(centres) or has_beliefs or view in ("moral", "triangulated")
    if open_plates is None:
        is_small = len(source.variables) <= max_nodes
        open_plates = is_small and joins_a_plate_to_itself(source)
    if needs_members or open_plates or len(source.variables.groups) > max_nodes:
        sketch, caption = _opened(source, centres, reach, max_nodes)
    else:
        sketch, caption = folded_sketch(source), []
    beliefs = _beliefs(model, evidence, posterior) if has_beliefs else None
    if beliefs is not None and not beliefs.exact:
        caption.append(f"approximate posteriors ({beliefs.method})")
    marks = Marks(_shaded_names(sketch, shaded), beliefs, names)
    has_arrows = view in ("directed", "factor") and any(f.directed for f in source.repeated)
    diagram = Diagram(sketch, marks, has_arrows, step_boxes=view == "directed")
    legend = _add_edges(diagram, view, sketch)
    return Picture(diagram.dot.source([*legend, *caption]))


def _opened(
    source: Graph, centres: list[int], radius: int | None, limit: int
) -> tuple[Sketch, list[str]]:
    total = len(source.variables)
    if not centres and total <= limit:
        return open_sketch(source, np.ones(total, dtype=bool)), []
    centres = centres[:limit] or [best_connected(source)]
    shown = neighbourhood(source, centres, radius, limit)
    sketch = open_sketch(source, shown)
    if shown.all():
        return sketch, []
    middle = source.variables[centres[0]].name + (" and others" if len(centres) > 1 else "")
    return sketch, [
        f"{shown.sum()} of {total:,} variables, around {middle}",
        "a dashed node has more neighbours",
    ]


def _beliefs(
    model: Model | Graph, evidence: Evidence | None, posterior: Posterior | None
) -> Posterior:
    if (model.graph if isinstance(model, Model) else model).is_slice:
        raise UnsupportedError(
            "A slice has another posterior at each step. Draw `model.unroll(steps)`, or plot the "
            "steps with pgm.draw.state_posteriors."
        )
    if posterior is None:
        return pgm.JunctionTree(model if isinstance(model, Model) else Model(model)).query(evidence)
    if np.ndim(posterior.log_evidence):
        raise DataError("`posterior` holds many cases. Draw the answer to one `query`.")
    return posterior


def _shaded_names(sketch: Sketch, shaded: set[int]) -> set[str]:
    return {
        node.name for node in sketch.nodes if shaded.issuperset(numbers_of(sketch.graph, node.name))
    }


def _add_edges(diagram: Diagram, view: str, sketch: Sketch) -> list[str]:
    """Draw a view's edges, and return the lines that explain them."""
    if view == "factor":
        diagram.add_factors()
        return []
    diagram.join(diagram.arcs(), arrow=view == "directed")
    diagram.join(diagram.fellows(directed=False))
    if view == "directed":
        return []
    married = diagram.join(diagram.fellows(directed=True), added=view == "moral", ranks=False)
    if view == "undirected":
        return []
    if view == "moral":
        return [f"dashed edges join parents: {married}"]
    nodes = {str(node): node for node in sketch.nodes}
    fill = [
        (nodes[first], nodes[second])
        for first, second, is_fill in pgm.structure.triangulate(sketch.graph).edges(data="fill")
        if is_fill and first in nodes and second in nodes
    ]
    return [f"dashed edges are fill-in: {diagram.join(fill, added=True, ranks=False)}"]


def _clique_tree(
    source: Graph, labels: Mapping[str, str], centres: list[int], radius: int | None, limit: int
) -> Picture:
    from pgm.draw.cliques import clique_diagram

    names = {
        str(Node(name, lag)): str(Node(labels.get(name, name), lag))
        for lag in range(source.lag, -1, -1)
        for name in source.variables.names
    }
    around = {source.variables[number].name for number in centres}
    return Picture(clique_diagram(pgm.structure.clique_tree(source), names, around, radius, limit))
