"""Strategies for priors, and for graphs that have them."""

from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from pgm.errors import DataError
from pgm.families.priors import Beta, Dirichlet, Gamma, InverseGamma, InverseWishart, Normal
from pgm.graph.factors import Factor, Start
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.parameters import Block, Parameter, Prior
from pgm.strategies.arrays import covariances, real_arrays, sometimes


@st.composite
def priors(draw: st.DrawFn, block: Block) -> Prior:
    """A proper prior that has a mode, for one of `graph.blocks`. It is conjugate where one is.

    Each argument is one number, or one for each entry.
    """
    if not isinstance(block, Block):
        raise DataError(f"Pass a block, such as graph.blocks[key], not a {type(block).__name__}.")
    shapes = st.sampled_from([(), block.shape])
    first, second = (draw(real_arrays(draw(shapes), bound=2.0)) for _ in range(2))
    match block.constraint:
        case "simplex":
            return Dirichlet(1 + first**2)
        case "probability":
            return Beta(1 + first**2, 1 + second**2)
        case "covariance":
            dim = block.shape[-1]
            return InverseWishart(dim + draw(st.integers(0, 5)), draw(covariances(dim)))
        case "nonnegative":
            is_variance = block.factor is not None and block.factor.family.has("linear_gaussian")
            return (InverseGamma if is_variance else Gamma)(1 + first**2, np.exp2(second))
    return Normal(first, np.exp2(second))


@st.composite
def with_priors(draw: st.DrawFn, graph: Graph | Model) -> Graph:
    """The graph with priors on most of the blocks that lack one. A model's values are kept."""
    graph = graph.to_graph() if isinstance(graph, Model) else graph
    if not isinstance(graph, Graph):
        raise DataError(f"Pass a pgm.Graph or a pgm.Model, not a {type(graph).__name__}.")
    chosen = {
        key: draw(priors(block))
        for key, block in graph.blocks.items()
        if block.prior is None and 0 not in block.shape and not draw(sometimes)
    }

    def changed(number: int, factor: Factor) -> Factor:
        parameters = {
            name: replace(factor.parameters.get(name, Parameter()), prior=chosen[key])
            for name, (key, _) in graph.bindings[number].items()
            if key in chosen
        }
        return replace(factor, parameters={**factor.parameters, **parameters})

    declared = graph.factors[: len(graph.factors) - len(graph.derived)]
    factors, split = [changed(*item) for item in enumerate(declared)], len(graph.repeated)
    starts = [start for start in graph.initial if isinstance(start, Start)]
    return Graph(
        factors[:split], initial=[*factors[split:], *starts], variables=graph.variables.groups
    )
