"""A learned network, with what the data say of each arc."""

from pgm.draw.dot import Dot, small
from pgm.draw.nodes import plain_node
from pgm.draw.picture import Picture
from pgm.errors import DataError
from pgm.learn.structure.result import NetworkFit


def arcs(fit: NetworkFit) -> Picture:
    """Draw a learned network. An arc has an arrowhead only where its direction is decided.

    After a bootstrap, an arc's width and its label are its strength.
    """
    if not isinstance(fit, NetworkFit):
        raise DataError(f"Pass what pgm.learn_network returns, not a {type(fit).__name__}.")
    dot, variables = Dot(directed=True), fit.model.variables
    dot.set(nodesep=0.5, ranksep=0.4)
    for variable in variables:
        dot.node(variable.name, **plain_node(variable.name, variable, False, False))
    for earlier in dict.fromkeys(
        arc.parent for arc in fit.arcs if variables.find(arc.parent) is None
    ):
        source = variables[earlier.rpartition("[t-")[0]]
        dot.node(earlier, **plain_node(earlier, source, False, True))
    for arc in fit.arcs:
        style: dict[str, object] = {"arrowhead": "empty"} if arc.oriented == "constraints" else {}
        if arc.strength is not None:
            style |= {
                "penwidth": round(0.4 + 2 * arc.strength, 2),
                "label": small(f"  {arc.strength:.0%} "),
            }
        dot.edge(arc.parent, arc.child, arc.oriented != "no", **style)
    legend = {
        "data": "a solid arrowhead: the data orient the arc",
        "constraints": "an open arrowhead: the constraints orient it",
        "no": "no arrowhead: either direction fits as well",
    }
    present = {arc.oriented for arc in fit.arcs}
    caption = [line for kind, line in legend.items() if kind in present]
    if fit.arcs.resamples:
        caption.append(f"percentages: of {fit.arcs.resamples} bootstrap networks")
    return Picture(dot.source(caption))
