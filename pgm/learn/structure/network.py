"""The smoothed network that has given parents."""

import math
from dataclasses import replace

import numpy as np

from pgm.arrays import FloatArray
from pgm.families.gaussian import LinearGaussian
from pgm.families.priors import Dirichlet, InverseGamma, Normal
from pgm.families.table import Table as TableFamily
from pgm.graph.factors import Factor, conditional
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.parameters import Parameter
from pgm.learn.structure.scoring import Parents, Sample
from pgm.learn.structure.table import Table


def network(table: Table, parents: Parents, pseudo_count: float) -> Model:
    """A model for EM to start from. The table has no gaps, and sets the scale of the priors."""
    nodes, count, sample = table.nodes, len(table.variables), table.sample()
    prior = Dirichlet(1 + pseudo_count) if pseudo_count else None

    def factor(child: int, own: tuple[int, ...], is_start: bool = False) -> Factor:
        switches = [parent for parent in own if sample.sizes[parent]]
        inputs = [parent for parent in own if not sample.sizes[parent]]
        if size := sample.sizes[child]:
            uniform = np.full([*sample.sizes[switches], size], 1 / size)
            family = TableFamily(Parameter(uniform, prior=prior))
        else:
            is_thin = bool(pseudo_count and (switches or is_start))
            family = _regression(sample, child, switches, inputs, is_thin)  # type: ignore[assignment]
        switch, regressors = ([nodes[parent] for parent in part] for part in (switches, inputs))
        return conditional(nodes[child], family, switch=switch, inputs=regressors)

    factors = [factor(child, own) for child, own in enumerate(parents[:count])]
    initial = [
        factor(child, tuple(parent for parent in own if parent < count), is_start=True)
        for child, own in enumerate(parents[:count])
        if any(parent >= count for parent in own)
    ]
    return Model(Graph(factors, initial=initial, variables=table.variables))


def _regression(
    sample: Sample, child: int, switches: list[int], inputs: list[int], is_thin: bool
) -> LinearGaussian:
    """One regression for all states. Where few rows may fall to a state, it is also the prior."""
    weights = sample.weights / sample.weights.sum()
    columns = np.column_stack([sample.columns[number] for number in [*inputs, child]])
    centre = weights @ columns
    columns = columns - centre
    spread = np.sqrt(weights @ columns**2)
    spread[spread == 0] = 1.0
    if switches:
        states = [sample.columns[number] for number in switches]
        cells = np.ravel_multi_index(states, tuple(sample.sizes[switches]))
        shares = np.bincount(cells, weights)[cells]
        for column in columns.T:
            column -= np.bincount(cells, weights * column)[cells] / shares
    rooted: FloatArray = columns / spread * np.sqrt(weights)[:, None]
    slopes = np.linalg.lstsq(rooted[:, :-1], rooted[:, -1], rcond=1e-7)[0]
    share = float(((rooted[:, -1] - rooted[:, :-1] @ slopes) ** 2).sum())
    variance = max(share, 1e-6 if is_thin else 1e-12) * spread[-1] ** 2
    units = spread[-1] / spread[:-1]
    slopes = slopes * units
    mean = centre[-1] - slopes @ centre[:-1]
    blocks = {"mean": Parameter(mean), "covariance": Parameter(variance)}
    priors = {
        # An intercept is far from the data if its regressors are, and must then be freer.
        "mean": Normal(mean, 4 * (spread[-1] ** 2 + math.fsum((units * centre[:-1]) ** 2))),
        # As much as three rows at the variance that the states share.
        "covariance": InverseGamma(0.5, 1.5 * variance),
    }
    if inputs:
        blocks["weights"], priors["weights"] = Parameter(slopes[None]), Normal(slopes, units**2)
    if is_thin:
        blocks = {name: replace(block, prior=priors[name]) for name, block in blocks.items()}
    return LinearGaussian(**blocks, structure="diag")
