"""Complete data, whose statistics are their own rows and need no E-step."""

import numpy as np

from pgm.data.encoded import GAP, Data
from pgm.graph.graph import Graph
from pgm.graph.statistics import Batch, Rows
from pgm.graph.variables import Input


def is_complete(graph: Graph, data: Data) -> bool:
    """Whether nothing is hidden. An input never is."""
    discrete = graph.variables.sizes > 0
    modelled = (v for n, v in data.values.items() if not isinstance(graph.variables[n], Input))
    return bool(
        (data.codes[discrete] != GAP).all()
        and len(data.values) == (~discrete).sum()
        and not any(np.isnan(value.sum()) for value in modelled)
    )


def observed_rows(graph: Graph, data: Data, number: int) -> Rows:
    """A conditional's rows, as one batch for each parameter set. A lone set's are not copied."""
    factor, scopes, rows = graph.factors[number], graph.scopes[number], slice(0, data.rows)
    columns = [
        data.lines(scopes[:, at], variable.lag, rows, 0 if size else variable.width)
        for at, (variable, size) in enumerate(zip(factor.scope, factor.sizes, strict=True))
    ]
    copies, first = len(scopes), len(factor.switches)
    weights = np.tile(np.ones(data.rows) if data.weights is None else data.weights, copies)
    x = factor.design(columns[first:-1], len(weights))
    if factor.set_count == 1 and not (graph.is_slice or factor.when):
        return Rows((Batch(0, columns[-1], x, weights),))
    own = np.arange(copies).repeat(data.rows) % factor.parameter_copies
    sets = np.ravel_multi_index([own, *columns[:first]], (copies, *factor.switch_shape))
    used = np.tile(data.during(graph.spans[number], rows), copies)
    used &= factor.applies.take(sets, mode="wrap")
    return Rows((Batch(sets[used], columns[-1][used], x[used], weights[used]),) * bool(used.any()))
