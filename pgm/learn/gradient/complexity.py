"""Pruning by the Hessian, and the split of squared error into bias and variance."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from pgm.arguments import count_of
from pgm.arrays import BoolArray, FloatArray, read_only
from pgm.data.columns import numbers
from pgm.display import Summarized, Summary
from pgm.errors import DataError, UnsupportedError
from pgm.graph.factors import Factor
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.parameters import Parameter
from pgm.learn.bayes.laplace import Spectrum
from pgm.learn.gradient.decay import Group, matching_keys
from pgm.learn.gradient.objective import Curvature, Objective

#: Makes a singular curvature invertible, relative to its diagonal.
_RIDGE = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class Pruning(Summarized):
    """The result of `prune`.

    Attributes:
        model: Its removed weights are structural zeros, which further learning keeps.
        removed: Their names, in order.
        saliencies: The loss in the objective that the curvature predicted for each.
    """

    model: Model
    removed: tuple[str, ...]
    saliencies: FloatArray

    def summary(self) -> Summary:
        rows = zip(self.removed, self.saliencies.tolist(), strict=True)
        return Summary(f"Pruned {len(self.removed)} weights", ("weight", "saliency"), rows)


def prune(
    objective: Objective,
    model: Model | None = None,
    *,
    count: int = 1,
    among: Group = "*",
    curvature: Curvature = "outer-product",
) -> Pruning:
    """Remove the weights that matter least, by Hassibi and Stork's optimal brain surgeon.

    With C the inverse curvature, removing weight i costs w[i]**2 / (2 C[i, i]) once the others
    have moved to make up for it. The curvature is measured once, so optimize again between calls.

    Args:
        model: A maximum of the objective. None means its start.
        count: How many weights to remove. Tied entries are one weight.
        among: The keys or patterns whose real entries may go.
    """
    count_of("count", count, 0)
    objective = objective if model is None else objective.at(model)
    packing, point = objective.packing, objective.vector.copy()
    candidates = np.zeros(packing.size, dtype=bool)
    for key in matching_keys(packing, among):
        candidates[packing.slices[key]] = packing.model.graph.blocks[key].constraint == "real"
    if count > candidates.sum():
        raise DataError(f"`count` is {count}, but only {candidates.sum()} weights can be removed.")
    precision = objective.precision(point, curvature)
    diagonal = np.abs(np.diag(precision))
    spectrum = Spectrum.of(precision + _RIDGE * np.diag(np.where(diagonal > 0, diagonal, 1.0)))
    if spectrum.undetermined.any():
        raise UnsupportedError(
            "The Hessian is not positive definite, so the model is no maximum. Optimize it "
            "further, or prune with curvature='outer-product'."
        )
    inverse = spectrum.root @ spectrum.root.T
    removed, saliencies = [], []
    for _ in range(count):
        left = np.flatnonzero(candidates)
        costs = point[left] ** 2 / (2 * np.diag(inverse)[left])
        weakest = left[costs.argmin()]
        shift = inverse[weakest] / inverse[weakest, weakest]
        point -= point[weakest] * shift
        inverse -= np.outer(shift, inverse[weakest])
        candidates[weakest] = False
        removed.append(weakest)
        saliencies.append(costs.min())
    point[removed] = 0.0
    gone = np.isin(np.arange(packing.size), removed).astype(np.float64)
    zeros = {key: c.spread(gone[packing.slices[key]]) > 0 for key, c in packing.transforms.items()}
    pruned = _with_zeros(packing.unpack(point), {k: z for k, z in zeros.items() if z.any()})
    names = packing.names
    return Pruning(pruned, tuple(names[at] for at in removed), read_only(np.array(saliencies)))


def _with_zeros(model: Model, zeros: dict[str, BoolArray]) -> Model:
    graph = model.to_graph()

    def marked(number: int, factor: Factor) -> Factor:
        parameters = dict(factor.parameters)
        for name, (key, _) in graph.bindings[number].items():
            if key in zeros:
                block, old = graph.blocks[key], parameters.get(name, Parameter())
                held = False if block.frozen is None else block.frozen
                none = held & (model.parameters[key] == 0)
                parameters[name] = replace(old, zeros=zeros[key] | none, frozen=held)
        return replace(factor, parameters=parameters)

    factors = [marked(number, factor) for number, factor in enumerate(graph.factors)]
    split, end = len(graph.repeated), len(factors) - len(graph.derived)
    starts = [start for start in graph.initial if not isinstance(start, Factor)]
    return Model(
        Graph(
            factors[:split],
            initial=[*factors[split:end], *starts],
            variables=graph.variables.groups,
            name=graph.name,
            labels=graph.labels,
            positions=graph.positions,
        )
    )


@dataclass(frozen=True, repr=False)
class BiasVariance(Summarized):
    """Two parts that sum to the mean squared `error` of a learner."""

    squared_bias: float
    variance: float

    @property
    def error(self) -> float:
        return self.squared_bias + self.variance

    def summary(self) -> Summary:
        rows = [("squared bias", self.squared_bias), ("variance", self.variance)]
        return Summary(f"Mean squared error {self.error:.6g}", rows=rows)


def bias_variance(predictions: ArrayLike, truth: ArrayLike) -> BiasVariance:
    """Split the squared error of predictions by fits to different training sets.

    Args:
        predictions: (fits, rows) or (fits, rows, entries), all at the same inputs.
        truth: The true means there. With noisy targets instead, the bias includes their noise.
    """
    guesses, target = numbers("predictions", predictions), numbers("truth", truth)
    if len(guesses) < 2 or guesses.shape[1] != target.size or not target.size:
        raise DataError(
            f"`predictions` needs two or more fits, each with the {target.size} numbers of "
            f"`truth`, but has {len(guesses)} with {guesses.shape[1]}."
        )
    if not (np.isfinite(guesses).all() and np.isfinite(target).all()):
        raise DataError("`predictions` and `truth` must be finite. Drop the rows with gaps.")
    gap = guesses.mean(axis=0) - target.ravel()
    return BiasVariance(float(gap @ gap) / len(target), float(guesses.var(0).sum()) / len(target))
