"""A graph with other factors, and a plate of factors with fewer copies."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from pgm.arrays import IntArray
from pgm.graph.factors import Factor, Start
from pgm.graph.graph import Graph
from pgm.graph.parameters import Parameter
from pgm.graph.rewriting import with_members
from pgm.graph.variables import Selection


def rebuilt(
    graph: Graph,
    factors: Iterable[Factor],
    initial: Iterable[Factor | Start] = (),
    without: Collection[str] = (),
) -> Graph:
    """These factors, with the graph's name, and its variables but for those named in `without`."""
    return Graph(
        factors,
        initial=initial,
        variables=[group for group in graph.variables.groups if group.name not in without],
        name=graph.name,
        labels={name: text for name, text in graph.labels.items() if name not in without},
        positions={name: at for name, at in graph.positions.items() if name not in without},
    )


def some_copies(factor: Factor, chosen: IntArray) -> Factor:
    """Parameters of the copies' own, which must have values, become new blocks."""
    if len(chosen) == factor.copies:
        return factor
    part = with_members(
        factor,
        lambda m: replace(m, positions=m.positions[chosen]) if isinstance(m, Selection) else m,
    )
    if factor.shared:
        return part
    parameters = {
        name: Parameter(np.asarray(parameter.value)[chosen], by=parameter.by)
        for name, parameter in factor.parameters.items()
    }
    return replace(part, parameters=parameters)
