"""Bayes classifiers as logistic units, and trees of experts or of decisions as one another."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax

import pgm
from pgm.errors import warn
from pgm_models.common.estimator import Floats
from pgm_models.common.supervised import nonnegative_number
from pgm_models.experts.graphs import Node, mixture_of_experts, read_tree
from pgm_models.mixtures.graphs import Given
from pgm_models.reductions.reading import checked_graph, latent_root
from pgm_models.trees.splits import AxisSplits

#: Log odds that rounding moves by more than this are not the classifier's.
_MAX_ROUNDING = 1e-4


class _Natural(NamedTuple):
    """log p(x | k) = offset[k] + slopes[k] @ x + curvature[k] @ products(x), plus a term in x."""

    offset: Floats
    slopes: Floats
    curvature: Floats | None = None


def quadratic_features(x: ArrayLike) -> Floats:
    """The products x[i] * x[j] for i <= j, in row-major order, of each row of `x`."""
    values = np.asarray(x, dtype=np.float64)
    values = values[:, None] if values.ndim == 1 else values
    first, second = np.triu_indices(values.shape[1])
    return np.asarray(values[:, first] * values[:, second])


def classifier_to_logistic(model: pgm.Model) -> pgm.Model:
    """The softmax unit with the same posterior as a Bayes classifier.

    The features are independent given the class, and each is Gaussian, Bernoulli, Poisson or a
    table. They become the unit's inputs. Where a Gaussian `x` has separate covariances, the unit
    also takes the input `x_products`, which is `quadratic_features(x)`.

    If p(x | k) = h(x) exp(eta[k] @ T(x) - A[k]), then h cancels in Bayes' rule, which leaves the
    softmax of eta[k] @ T(x) - A[k] + log p(k). `eta` is the precision times the mean for Gaussians,
    the log odds for bits, and the log rate for counts; a table's T(x) is indicators. A probability
    or rate of zero is refused, since its weight would be infinite.
    """
    graph = checked_graph(model, "a Bayes classifier", is_slice=False)
    root = latent_root(graph, pgm.Discrete, "a Bayes classifier")
    label = graph.factors[root].scope[0]
    bias, blocks, inputs = model.log_table(root)[0], [], []
    for number, factor in enumerate(graph.factors):
        if number == root:
            continue
        if factor.members[:-1] != (label,) or factor.inputs or factor.when or factor.is_plate:
            raise pgm.ModelError(
                f"{factor.name} must be one variable with {label.name!r} as its only switch. With "
                "a mixture for each class, or linked features, the posterior is no logistic unit."
            )
        with np.errstate(divide="ignore", invalid="ignore"):
            natural = _natural(factor, model.sets(number))
        if not all(part is None or np.isfinite(part).all() for part in natural):
            raise pgm.ModelError(
                f"{factor.name} rules out some value in some class, which no finite weight can do. "
                "Smooth it with a prior."
            )
        feature = factor.scope[-1]
        is_coded = isinstance(feature, pgm.Discrete)
        inputs.append(feature if is_coded else pgm.Input(feature.name, feature.width))
        bias = bias + natural.offset
        blocks.append(natural.slopes)
        if natural.curvature is not None:
            inputs.append(pgm.Input(f"{feature.name}_products", natural.curvature.shape[1]))
            blocks.append(natural.curvature)
    if not np.isfinite(bias).all():
        raise pgm.ModelError(f"A state of {label.name!r} has probability 0. Remove that class.")
    weights = np.hstack(blocks)
    on = [v.states[1:] for v in (*inputs, label) if isinstance(v, pgm.Discrete)]
    unit = pgm.Softmax(bias[1:] - bias[0], weights[1:] - weights[0], on=on)
    return pgm.Model(pgm.Graph([pgm.conditional(label, unit, inputs=inputs)]))


def _natural(factor: pgm.Factor, sets: Mapping[str, Floats]) -> _Natural:
    family = factor.family
    if family.has("linear_gaussian"):
        mean, _, covariance = family.linear_gaussian(sets)
        return _gaussian_natural(factor, mean, covariance)
    if isinstance(family, pgm.Bernoulli):
        on, off = np.log(sets["probability"]), np.log1p(-sets["probability"])
        if factor.off_states[-1]:
            on, off = off, on
        return _Natural(off.sum(axis=1), on - off)
    if isinstance(family, pgm.Poisson):
        return _Natural(-sets["rate"].sum(axis=1), np.log(sets["rate"]))
    if isinstance(family, pgm.Table):
        logs = np.log(sets["probabilities"])
        return _Natural(logs[:, 0], logs[:, 1:] - logs[:, :1])
    raise pgm.UnsupportedError(
        f"{factor.name} is a {type(family).__name__}. This reduction knows the natural parameters "
        "of LinearGaussian, Bernoulli, Poisson and Table."
    )


def _gaussian_natural(factor: pgm.Factor, mean: Floats, covariance: Floats) -> _Natural:
    try:
        roots = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        raise pgm.ModelError(
            f"{factor.name} has a singular covariance. Give every direction some variance."
        ) from None
    precision = np.linalg.inv(covariance)
    if (covariance == covariance[0]).all():
        # Relative to the first class, so that an offset in the data cancels before it is squared.
        slopes = (mean - mean[0]) @ precision[0]
        return _Natural(-0.5 * (slopes * (mean + mean[0])).sum(axis=1), slopes)
    slopes = np.einsum("kij,kj->ki", precision, mean)
    offset = -0.5 * (slopes * mean).sum(axis=1) - np.log(np.diagonal(roots, 0, 1, 2)).sum(axis=1)
    if (error := np.finfo(float).eps * np.abs(slopes * mean).sum(axis=1).max()) > _MAX_ROUNDING:
        warn(
            f"{factor.scope[-1].name!r} lies so far from zero that rounding in its products moves "
            f"the log odds by about {error:.1g}. Centre it before fitting the classifier."
        )
    first, second = np.triu_indices(mean.shape[1])
    return _Natural(
        offset, slopes, precision[:, first, second] * np.where(first == second, -0.5, -1)
    )


class PathGate(pgm.Family):
    """A discrete child that is a leaf of a tree of softmax gates, numbered from the left.

    Args:
        branches: For each node, depth first, its number of branches, or 0 for a leaf.
        bias: One for each branch but the first of each gate, in that order.
        weights: A row for each of those.
    """

    def __init__(self, branches: Sequence[int], bias: Given = None, weights: Given = None) -> None:
        super().__init__(bias=bias, weights=weights)
        self.branches = [int(count) for count in branches]

    def shapes(self, signature: pgm.Signature) -> Mapping[str, pgm.Shape]:
        self.require(signature, pgm.Discrete)
        waiting = 1 + np.cumsum(np.subtract(self.branches, 1))
        leaves = self.branches.count(0)
        if signature.dim != leaves or waiting[-1] or (waiting[:-1] < 1).any():
            raise pgm.ModelError(
                f"`branches` must be a tree whose leaves are the states of {signature.child.name}."
            )
        return {
            "bias": pgm.Shape((leaves - 1,)),
            "weights": pgm.Shape((leaves - 1, signature.width)),
        }

    def _log_leaves(self, params: Mapping[str, Floats], x: Floats) -> Floats:
        odds = params["bias"] + x @ params["weights"].T
        waiting, leaves = [np.zeros(len(x))], []
        for count in self.branches:
            above = waiting.pop()
            if not count:
                leaves.append(above)
                continue
            own, odds = np.pad(odds[:, : count - 1], [(0, 0), (1, 0)]), odds[:, count - 1 :]
            waiting += list(above + log_softmax(own, axis=1).T[::-1])
        return np.column_stack(leaves)

    def log_prob(self, params: Mapping[str, Floats], y: NDArray[Any], x: Floats) -> Floats:
        return np.asarray(self._log_leaves(params, x)[np.arange(len(x)), y])

    def sample(
        self, params: Mapping[str, Floats], x: Floats, rng: np.random.Generator
    ) -> NDArray[Any]:
        logs = self._log_leaves(params, x)
        return np.asarray((logs + rng.gumbel(size=logs.shape)).argmax(axis=1))


pgm.register_family(PathGate)


def experts_to_flat_mixture(model: pgm.Model) -> pgm.Model:
    """A tree of experts with one gate, `expert`, which is the product along each path."""
    checked_graph(model, "a tree of experts", is_slice=False)
    root = read_tree(model)
    gates = [node for node in root.nodes if node.branches]
    if not gates:
        return model
    for gate in gates:
        if not isinstance(gate.family, pgm.GLM) or not gate.family.has("log_odds"):
            raise pgm.UnsupportedError(
                f"{gate.factor.name} is a {type(gate.family).__name__}. This reduction takes "
                "Softmax gates."
            )
    predictors = [
        gate.family.log_odds({name: value[None] for name, value in gate.params.items()})
        for gate in gates
    ]
    signs = [-1 if gate.factor.off_states[-1] else 1 for gate in gates]
    bias, weights = (
        np.concatenate([sign * parts[at][0] for sign, parts in zip(signs, predictors, strict=True)])
        for at in (0, 1)
    )
    family = PathGate([len(node.branches) for node in root.nodes], bias, weights)
    z = pgm.Discrete("expert", len(root.experts))
    experts = (
        pgm.conditional(node.factor.scope[-1], _alone(node), inputs=node.factor.inputs, when={z: k})
        for k, node in enumerate(root.experts)
    )
    return pgm.Model(pgm.Graph([pgm.conditional(z, family, inputs=root.factor.inputs), *experts]))


def _alone(node: Node) -> pgm.Family:
    """A node's family with its own values."""
    values = {name: value for name, value in node.params.items() if value.size}
    family: pgm.Family = type(node.family)(**node.family.settings(), **values)
    return family


def decision_tree_to_experts(model: pgm.Model, sharpness: float) -> pgm.Model:
    """The tree of experts that tends to a decision tree as `sharpness` grows.

    The test x[j] > t becomes a gate whose log odds are `sharpness * (x[j] - t)`, and each leaf an
    expert with no slope.

    A row at a distance d from every threshold on its path leaves that path with probability below
    depth * exp(-sharpness * d).
    """
    factors = checked_graph(model, "a decision tree", is_slice=False).factors
    splits = factors[0].family if len(factors) == 2 else None
    if not isinstance(splits, AxisSplits):
        raise pgm.ModelError("This reduction takes a decision tree. Use a DecisionTree's model_.")
    width, leaves, sets = factors[0].signature.width, factors[1], model.sets(1)
    slopes = np.full(width, nonnegative_number("sharpness", sharpness))
    gates = [pgm.Softmax(bias, weights) for bias, weights in splits.gates(slopes)]
    experts = []
    for leaf in range(leaves.set_count):
        params = {name: value[leaf] for name, value in sets.items()}
        if "weights" in params:
            params["weights"] = np.zeros((leaves.signature.dim, width))
        experts.append(_alone(Node(leaves.family, params, leaves)))
    shape, y = splits.shape(), leaves.scope[-1]
    return pgm.Model(mixture_of_experts(width, shape, expert=experts, gate=gates, outputs=y))
