"""Decision trees: expert trees whose gates are sharp and whose experts are constant."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pgm
from pgm.errors import warn
from pgm_models.common.cases import Cases, row_copies, row_origins
from pgm_models.common.estimator import Floats, RandomState, generator, whole_number
from pgm_models.common.responses import ByFamily, indicators
from pgm_models.common.supervised import center_and_spread, nonnegative_number
from pgm_models.trees.search import Search
from pgm_models.trees.splits import AxisSplits

#: The residual variance stays above this share of the targets' squared spread.
_MIN_VARIANCE = 1e-12


@dataclass(eq=False, repr=False)
class DecisionTree(ByFamily):
    """A binary tree of tests on single columns, grown greedily and then pruned.

    Its `model_` is x -> leaf -> y. A leaf holds class frequencies, or the mean of a Gaussian whose
    variance all leaves share.

    Args:
        family: "gaussian" regresses by squared error; "softmax" and "bernoulli" classify by
            entropy.
        max_depth: The most tests on a path.
        max_leaf_nodes: The most leaves. The splits that gain most are made first.
        min_samples_leaf: The fewest rows in a leaf. Weights that are all whole count as rows.
        ccp_alpha: A leaf is kept only if it saves this much mean squared error, or this many bits
            a row. "cv" chooses it by five-fold cross-validation.
        random_state: Seeds those folds. Growth has no random part.

    Attributes:
        splits_: The family of the leaf, with the `columns` and `thresholds` of the nodes.
        ccp_alpha_: The penalty that was used.
        n_iter_: The number of splits.
    """

    _families = ("gaussian", "bernoulli", "softmax")

    family: str = "gaussian"
    _: KW_ONLY
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_leaf: int = 5
    ccp_alpha: float | str = 0.0
    random_state: RandomState = None

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (rows, columns) inputs, and a label or (rows, outputs) targets."""
        self._check_family()
        x, targets, weights = self._training_rows(X, y, sample_weight)
        child, seen = self._child(targets), weights > 0
        origins = row_origins(self, targets, weights)[seen]
        x, targets, weights = x[seen], indicators(targets[seen], child), weights[seen]
        search = Search(
            x,
            targets,
            weights,
            row_copies(weights, origins),
            self._is_classifier,
            _limit("max_depth", self.max_depth, 0),
            _limit("max_leaf_nodes", self.max_leaf_nodes, 1),
            whole_number("min_samples_leaf", self.min_samples_leaf),
        )
        rows = np.arange(len(search.x))
        grown = search.grow(rows)
        if self.ccp_alpha == "cv":
            cases = Cases.of(x, targets, weights, origins)
            self.ccp_alpha_ = search.validated_penalty(grown, cases, generator(self.random_state))
        else:
            self.ccp_alpha_ = nonnegative_number("ccp_alpha", self.ccp_alpha)
        splits = grown.pruned(self.ccp_alpha_)
        means = search.leaf_means(splits, rows)
        leaf = pgm.Discrete("leaf", len(means))
        family = pgm.Table(means) if self._is_classifier else _gaussians(search, splits, means)
        factors = [
            pgm.conditional(leaf, splits, inputs=[pgm.Input("x", x.shape[1])]),
            pgm.conditional(child, family, switch=[leaf]),
        ]
        self.model_, self.n_iter_ = pgm.Model(pgm.Graph(factors)), len(means) - 1
        return self

    @property
    def splits_(self) -> AxisSplits:
        splits = self.model_.graph.factors[0].family
        assert isinstance(splits, AxisSplits)
        return splits

    @property
    def n_parameters_(self) -> int:
        """The leaves' free parameters, and a threshold for each split."""
        return super().n_parameters_ + self.get_n_leaves() - 1

    def get_n_leaves(self) -> int:
        return (len(self.splits_.columns) + 1) // 2

    def get_depth(self) -> int:
        return int(self.splits_.depths().max())

    def apply(self, X: Any) -> NDArray[np.intp]:
        """The leaf of each row, numbered from the left."""
        return self.splits_.leaves(self._inputs(X))

    @property
    def _leaf_values(self) -> Floats:
        return self.model_.sets(1)["probabilities" if self._is_classifier else "mean"]

    def _response(self, X: Any) -> Floats:
        return self._leaf_values[self.apply(X)]

    def log_likelihoods(self, X: Any, y: Any) -> Floats:
        """Each row's log p(y | x). It is minus infinity for a class that the leaf never held."""
        leaves = self.apply(X)
        targets = self._known_targets(y, len(leaves))
        if self._is_classifier:
            return np.asarray(self.model_.log_table(1)[0, leaves, targets])
        residuals = targets - self._leaf_values[leaves]
        noise = {name: value[0] for name, value in self.model_.sets(1).items()}
        noise["mean"] = np.zeros(residuals.shape[1])
        return self.model_.graph.factors[1].family.log_prob(noise, residuals, residuals[:, :0])

    def rules(self) -> str:
        """The tree as indented text."""
        splits, values, lines = self.splits_, iter(self._leaf_values), []
        waiting: list[str] = []
        for column, threshold, depth in zip(
            splits.columns, splits.thresholds, splits.depths().tolist(), strict=True
        ):
            if column >= 0:
                name = self._column_names[column]
                lines.append(f"{'  ' * depth}{name} <= {threshold:.6g}")
                waiting.append(f"{'  ' * depth}{name} > {threshold:.6g}")
            else:
                lines.append("  " * depth + self._verdict(next(values)))
                lines += [waiting.pop()] if waiting else []
        return "\n".join(lines)

    def _verdict(self, value: Floats) -> str:
        if self._is_classifier:
            return f"{self.classes_[value.argmax()]} ({value.max():.3g})"
        return ", ".join(f"{mean:.6g}" for mean in value)


def _limit(name: str, value: int | None, least: int) -> float:
    return np.inf if value is None else whole_number(name, value, least)


def _gaussians(search: Search, splits: AxisSplits, means: Floats) -> pgm.LinearGaussian:
    residuals = search.targets - means[splits.leaves(search.x)]
    variance = np.average(residuals**2, axis=0, weights=search.weights)
    floor = _MIN_VARIANCE * center_and_spread(search.targets, search.weights)[1] ** 2
    if (variance < floor).any():
        warn(
            "The tree fits its targets exactly, so its variance is at a floor, and its likelihood "
            "depends on that. Raise `min_samples_leaf` or `ccp_alpha`."
        )
    shared = pgm.Parameter(np.maximum(variance, floor), by=[])
    return pgm.LinearGaussian(means, covariance=shared, structure="diag")
