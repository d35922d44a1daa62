"""Saved stationary starts that are not unique."""

from collections.abc import Mapping

from pgm.arrays import Array
from pgm.families.table import Table
from pgm.graph.factors import Start, conditional
from pgm.graph.graph import Graph
from pgm.graph.parameters import Parameter
from pgm.queries.rewriting import rebuilt


def with_definite_starts(graph: Graph, fitted: Mapping[str, Array]) -> Graph:
    """In a file, such a start is where a chain that starts uniform spends its time."""
    definite = {}
    for transition in graph.derived.values():
        factor = graph.factors[transition]
        if not isinstance(factor.family, Table):
            continue
        block = graph.blocks[graph.bindings[transition]["probabilities"].key]
        given = fitted.get(block.key, block.value if block.is_set else None)
        if given is None or len(block.shape) != 2:
            continue
        block.check(value := block.shaped(given))
        if not (limit := Table.long_run(value)).all(axis=0).any():
            child, start = factor.signature.child, Parameter(limit.mean(axis=0), frozen=True)
            definite[child.name] = conditional(child, Table(start))
    initial = [
        definite.get(start.variable.name, start) if isinstance(start, Start) else start
        for start in graph.initial
    ]
    return rebuilt(graph, graph.repeated, initial) if definite else graph
