"""Mixtures of experts as an estimator, which predicts a whole density."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if

import pgm
from pgm.errors import warn
from pgm_models.common.estimator import (
    MAX_ITER,
    TOL,
    Floats,
    Frame,
    RandomState,
    generator,
    whole_number,
)
from pgm_models.common.fitted import sealed
from pgm_models.common.responses import ByFamily, squeezed
from pgm_models.common.supervised import center_and_spread, distinct_rows, nonnegative_number
from pgm_models.experts.graphs import Node, expert_count, read_tree, tree_shape
from pgm_models.experts.graphs import mixture_of_experts as mixture_of_experts
from pgm_models.experts.starts import best_start, partitioned_start
from pgm_models.trees.estimators import DecisionTree
from pgm_models.trees.splits import AxisSplits

#: A gate that starts from a split gains these log odds over one spread of its column.
_START_SHARPNESS = 10.0
#: An expert that holds less than this share of the lightest row is empty.
_EMPTY_SHARE = 0.1
#: An expert whose rows lose less log probability than this, on average, has separated them.
_SEPARATED_LOSS = 1e-4


@dataclass(eq=False, repr=False)
class MixtureOfExperts(ByFamily):
    """A tree of softmax gates with an expert at each leaf, fitted by EM.

    Past about 2,000 rows the starts are judged on a sample. `history_` and `n_iter_` describe the
    final run, on all rows.

    Args:
        branching: The branches at each level, such as (2, 2); nested lists with None for each
            expert, such as [None, [None, None]]; or a `DecisionTree`, which is grown on the data
            and gives both the shape and the start.
        family: The experts' distribution, as for `GLM`. "bernoulli" and "softmax" classify.
        link: As for `GLM`.
        hidden_layer_sizes: Makes each expert an MLP with these tanh layers.
        alpha: The precision of a Gaussian prior on the weights of gates and experts, in units of
            each column's spread. 0 is maximum likelihood. None is 1 for a classifier, and
            otherwise 0.1 for MLP experts and 0 for linear ones.
        n_init: The number of restarts, of which the best is kept. Each begins from the most
            promising of several partitions of the rows.
        tol: The least gain in the total log-likelihood for which EM goes on.

    Attributes:
        weights_: (experts,) the share of the training rows that each expert explains.
        experts_: The parameters of each expert by name, from left to right.
        gates_: Those of each gate, depth first.
    """

    branching: Any = (2,)
    family: str = "gaussian"
    link: str | None = None
    _: KW_ONLY
    hidden_layer_sizes: int | Sequence[int] = ()
    alpha: float | None = None
    n_init: int = 3
    max_iter: int = MAX_ITER
    tol: float = TOL
    random_state: RandomState = None
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (rows, columns) inputs, and a label or (rows, outputs) targets."""
        self._check_family()
        restarts = whole_number("n_init", self.n_init)
        x, targets, weights = distinct_rows(*self._training_rows(X, y, sample_weight))
        child, (center, spread) = self._child(targets), center_and_spread(x, weights)
        expert = self._expert(targets, weights, center, spread)
        frame, rng = {"x": x, "y": targets}, generator(self.random_state)
        if isinstance(self.branching, DecisionTree):
            splits = self._grown(x, targets, weights)
            gates = [
                pgm.Softmax(bias, self._decayed(1 / spread, slopes))
                for bias, slopes in splits.gates(_START_SHARPNESS / spread)
            ]
            tree = splits.shape()
            graph = mixture_of_experts(x.shape[1], tree, expert=expert, gate=gates, outputs=child)
            start = partitioned_start(graph, tree, frame, weights, splits.leaves(x), rng)
        else:
            tree, gate = tree_shape(self.branching), pgm.Softmax(weights=self._decayed(1 / spread))
            if (count := expert_count(tree)) > (rows := np.count_nonzero(weights)):
                raise pgm.DataError(
                    f"`branching` gives {count} experts, but the data have only n_samples={rows} "
                    "distinct rows. Ask for fewer experts, or give more rows."
                )
            graph = mixture_of_experts(x.shape[1], tree, expert=expert, gate=gate, outputs=child)
            options = {"max_iter": self.max_iter, "tol": self.tol, "n_jobs": self.n_jobs}
            with self._keeping_interrupted_fit():
                start = best_start(graph, tree, frame, weights, spread, restarts, rng, **options)
        self._run_em(start, frame, weights=weights)
        self._review(x, targets, weights)
        return self

    @property
    def _alpha(self) -> float:
        if self.alpha is not None:
            return nonnegative_number("alpha", self.alpha)
        return 1.0 if self._is_classifier else 0.1 * bool(np.size(self.hidden_layer_sizes))

    def _decayed(self, unit: Any, value: Floats | None = None) -> pgm.Parameter:
        """Weights that `alpha` pulls towards zero, measured in `unit`."""
        prior = pgm.Normal(0.0, np.square(unit) / self._alpha) if self._alpha else None
        return pgm.Parameter(value, prior=prior)

    def _expert(self, targets: Any, weights: Floats, center: Floats, spread: Floats) -> pgm.Family:
        is_plain = self.family == "gaussian" and self.link in (None, "identity")
        unit = center_and_spread(targets, weights)[1][:, None] if is_plain else 1.0
        hidden = np.atleast_1d(np.array(self.hidden_layer_sizes, dtype=object)).tolist()
        if hidden:
            blocks: dict[str, Any] = {
                f"weights{layer}": self._decayed(scale)
                for layer, scale in enumerate([1.0] * len(hidden) + [unit], start=1)
            }
            return pgm.MLP(hidden, self.family, self.link, center=center, scale=spread, **blocks)
        if is_plain:
            return pgm.LinearGaussian(weights=self._decayed(unit / spread))
        # A prior must treat all classes alike, so then none is the baseline.
        baseline = not (self._alpha and self.family == "softmax")
        return pgm.GLM(self.family, self.link, weights=self._decayed(1 / spread), baseline=baseline)

    def _grown(self, x: Floats, targets: NDArray[Any], weights: Floats) -> AxisSplits:
        tree: DecisionTree = clone(self.branching)
        tree.family = "softmax" if self._is_classifier else "gaussian"
        if tree.random_state is None:
            tree.random_state = self.random_state
        return tree.fit(x, targets, weights).splits_

    def _review(self, x: Floats, targets: NDArray[Any], weights: Floats) -> None:
        """Record each expert's share, and warn of what the data left undetermined."""
        shares = self._shares({"x": x, "y": targets}) * weights[:, None]
        log_probs = np.column_stack([expert.log_prob(targets, x) for expert in self._root.experts])
        held = shares.sum(axis=0)
        self.weights_ = sealed(held / held.sum())
        problems = []
        if (empty := held < _EMPTY_SHARE * weights.min()).any():
            problems.append(
                f"The experts {np.flatnonzero(empty).tolist()} are left with no rows, so their "
                "parameters are arbitrary. Use a smaller `branching`, or raise `n_init`."
            )
        losses = -(shares * np.where(shares > 0, log_probs, 0.0)).sum(axis=0)
        sure = ~empty & (losses < _SEPARATED_LOSS * held)
        if self._is_classifier and not self._alpha and sure.any():
            problems.append(
                f"The classes are separable in the rows of the experts "
                f"{np.flatnonzero(sure).tolist()}, so the likelihood has no maximum and some "
                "weights are arbitrarily large. Set `alpha` above 0."
            )
        if not self._alpha and (columns := pgm.GLM.collinear_columns(x, weights)):
            names = [self._column_names[column] for column in columns]
            problems.append(
                f"The columns {names[:10]}{' and more' * (len(names) > 10)} are collinear or "
                "constant, so the data do not determine their weights. Drop some, or set `alpha` "
                "above 0."
            )
        for problem in problems:
            warn(problem)

    @property
    def _root(self) -> Node:
        return read_tree(self.model_)

    @property
    def experts_(self) -> list[dict[str, Floats]]:
        return [node.params for node in self._root.experts]

    @property
    def gates_(self) -> list[dict[str, Floats]]:
        return [node.params for node in self._root.nodes if node.branches]

    def gate_probabilities(self, X: Any) -> Floats:
        """(rows, experts) p(expert | x), the product of the gates along each path."""
        return self._shares({"x": self._inputs(X)})

    def responsibilities(self, X: Any, y: Any) -> Floats:
        """(rows, experts) p(expert | x, y)."""
        x = self._inputs(X)
        return self._shares({"x": x, "y": self._known_targets(y, len(x))})

    def _shares(self, frame: Frame) -> Floats:
        """(rows, experts) the posterior of each path, with unused gates in their first state."""
        paths = [{z.name: state for z, state in e.path.items()} for e in self._root.experts]
        gates = tuple(dict.fromkeys(name for path in paths for name in path))
        if not gates:
            return np.ones((len(frame["x"]), 1))
        joint = np.asarray(self._engine.query_cases(frame)[gates if gates[1:] else gates[0]])
        states = [[path.get(name, 0) for path in paths] for name in gates]
        return joint.reshape(len(joint), -1)[:, np.ravel_multi_index(states, joint.shape[1:])]

    def _components(self, X: Any) -> tuple[Floats, Floats, Floats]:
        """The (rows, experts) gates, and (rows, experts, outputs) means and variances."""
        root, x = self._root, self._inputs(X)
        moments = [expert.family.moments(expert.params, x) for expert in root.experts]
        means = np.stack([mean for mean, _ in moments], axis=1)
        variances = np.stack([np.diagonal(matrix, 0, 1, 2) for _, matrix in moments], axis=1)
        return self._shares({"x": x}), means, variances

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The most probable label, or the mean and, if asked, the standard deviation about it.

        Where the density has several peaks the mean lies between them: see `predict_branch`.
        """
        if not return_std:
            return super().predict(X)
        if self._is_classifier:
            raise pgm.DataError("A label has no standard deviation. Use `predict_proba`.")
        gates, means, variances = self._components(X)
        mean = np.einsum("ne,neo->no", gates, means)
        variance = np.einsum("ne,neo->no", gates, variances + (means - mean[:, None]) ** 2)
        return squeezed(mean), squeezed(np.sqrt(variance))

    _for_regression = available_if(lambda self: not self._is_classifier)

    @_for_regression  # type: ignore[untyped-decorator]
    def predict_components(self, X: Any) -> tuple[Floats, Floats, Floats]:
        """The gates, means and standard deviations, each (rows, experts).

        With several outputs, the last two have an axis of them too.
        """
        gates, means, variances = self._components(X)
        return gates, squeezed(means), squeezed(np.sqrt(variances))

    @_for_regression  # type: ignore[untyped-decorator]
    def predict_branch(self, X: Any) -> Floats:
        """The mean of each row's most probable expert: one value of a many-valued function."""
        gates, means, _ = self._components(X)
        return squeezed(means[np.arange(len(means)), gates.argmax(axis=1)])

    @_for_regression  # type: ignore[untyped-decorator]
    def predict_density(self, X: Any, values: ArrayLike) -> Floats:
        """(rows, values) p(y | x), for every row at each of these values of y."""
        x, grid = self._inputs(X), np.atleast_1d(values)
        grid = self._known_targets(grid, len(grid))
        frame = {"x": np.repeat(x, len(grid), axis=0), "y": np.tile(grid, (len(x), 1))}
        return np.exp(self._engine.log_likelihoods(frame)).reshape(len(x), len(grid))

    def sample(self, X: Any, random_state: RandomState = None) -> NDArray[Any]:
        """One draw of y for each row."""
        x, seed = self._inputs(X), self.random_state if random_state is None else random_state
        draws = np.asarray(
            pgm.sample(self.model_, len(x), given={"x": x}, rng=generator(seed))["y"]
        )
        if self._is_classifier:
            return np.asarray(self.classes_[draws.astype(np.intp)])
        return squeezed(draws.reshape(len(x), -1))
