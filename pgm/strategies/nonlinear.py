"""Strategies for models whose hidden reals have no exact integral."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from pgm.families.gaussian import LinearGaussian
from pgm.families.glm import GLM
from pgm.families.predictors import Binomial, NegativeBinomial, OrderedLogit, StudentT
from pgm.families.table import Table
from pgm.graph.factors import Factor, conditional
from pgm.graph.family import Family
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Count, Discrete, Real, Variable
from pgm.strategies.arrays import built, generators
from pgm.strategies.graphs import bounded_lists

_KINDS = ("logistic", "poisson", "binomial", "negative binomial", "ordered", "student", "gaussian")


def _child(kind: str, name: str, parent: Real, rng: np.random.Generator) -> Factor:
    bias, weights = rng.uniform(-1, 1, 1), rng.uniform(-1, 1, (1, parent.dim))
    choices: dict[str, tuple[Variable, Family]] = {
        "logistic": (Discrete(name, 2), GLM("bernoulli", bias=bias, weights=weights)),
        "poisson": (Count(name), GLM("poisson", bias=bias, weights=weights / 2)),
        "binomial": (Count(name), Binomial(5, bias, weights)),
        "negative binomial": (Count(name), NegativeBinomial(bias, weights / 2, 0.5)),
        "ordered": (Discrete(name, 4), OrderedLogit(bias, weights, rng.uniform(0.5, 2, 2))),
        "student": (Real(name), StudentT(bias, weights, 1.0, 5.0)),
        "gaussian": (Real(name), LinearGaussian(bias, weights, 1.0)),
    }
    return conditional(*choices[kind], inputs=[parent])


def nonlinear_models(
    *, max_dim: int = 2, max_children: int = 3, slices: bool = False, switches: bool = True
) -> st.SearchStrategy[Model]:
    """A Gaussian "x" with children "y0", ... of assorted families.

    With `slices` it follows its own past, and with `switches` a discrete "z" may select its mean.
    """

    def build(parts: tuple[int, bool, list[str], Any]) -> Model:
        dim, is_switched, kinds, rng = parts
        x, z = Real("x", dim), [Discrete("z", 2)] * is_switched
        root, means = rng.uniform(-0.5, 0.5, (dim, dim)), rng.uniform(-1, 1, (1 + len(z), dim))
        noise = root @ root.T + np.eye(dim) / 2
        first = [conditional(own, Table(rng.dirichlet([3, 3]))) for own in z]
        first.append(conditional(x, LinearGaussian(means, None, noise), switch=z))
        children = [_child(kind, f"y{at}", x, rng) for at, kind in enumerate(kinds)]
        if not slices:
            return Model(Graph(first + children))
        later = [conditional(own, Table(rng.dirichlet([3, 3], 2)), switch=[own.prev]) for own in z]
        moves = LinearGaussian(means, rng.uniform(-0.9, 0.9, (dim, dim)) / dim, noise)
        later.append(conditional(x, moves, switch=z, inputs=[x.prev]))
        return Model(Graph(later + children, initial=first))

    kinds = bounded_lists(st.sampled_from(_KINDS), 1, max_children, "children")
    is_switched = st.booleans() if switches else st.just(False)
    return built(st.tuples(st.integers(1, max_dim), is_switched, kinds, generators), build)
