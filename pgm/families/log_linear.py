"""The log-linear undirected factor."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import Array, FloatArray, is_sparse
from pgm.errors import ModelError
from pgm.graph.family import Family, Given, Params, Signature
from pgm.graph.parameters import Shape
from pgm.graph.scope import Scope
from pgm.graph.variables import Discrete


class LogLinear(Family):
    """For `potential`: log f(y | x) = features[y] @ (weights + slopes @ x).

    Args:
        weights: (features,) for each parameter set. With no `features`, a table of log weights
            with one axis for each variable, in which minus infinity forbids a joint state.
        slopes: (*the shape of the weights, width of the regressors), for a conditional random
            field.
        features: Fixed numbers, shape (*states of each variable, features).
    """

    directed, linear, takes_sparse = False, ("weights", "slopes"), True

    def __init__(
        self, weights: Given = None, slopes: Given = None, *, features: ArrayLike | None = None
    ) -> None:
        super().__init__(weights=weights, slopes=slopes)
        self._features = None if features is None else _checked_features(features)
        self.features = None if self._features is None else self._features.tolist()

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self.require(signature, Discrete)
        states = tuple(child.width + 1 for child in signature.children)
        if self._features is None:
            return {"weights": Shape(states, "log"), "slopes": Shape((*states, signature.width))}
        if self._features.shape[:-1] != states:
            raise ModelError(
                f"The features of f({', '.join(child.name for child in signature.children)}) have "
                f"shape {self._features.shape}. They need the axes {states}, then one of features."
            )
        count = self._features.shape[-1]
        return {"weights": Shape((count,)), "slopes": Shape((count, signature.width))}

    def init(
        self,
        signature: Signature,
        y: Array,
        x: FloatArray,
        weights: FloatArray,
        rng: np.random.Generator,
    ) -> Params:
        shapes = self.shapes(signature)
        return {
            "weights": rng.normal(0, 0.1, shapes["weights"].shape),
            "slopes": np.zeros(shapes["slopes"].shape),
        }

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        if is_sparse(x):
            return self._sparse_log_prob(params, y, x)
        at = tuple(y.T)
        if self._features is None:
            return np.asarray(params["weights"][at] + (params["slopes"][at] * x).sum(axis=-1))
        coefficients = params["weights"] + x @ params["slopes"].T
        return np.asarray((self._features[at] * coefficients).sum(axis=-1))

    def _sparse_log_prob(self, params: Params, y: Array, x: Any) -> FloatArray:
        if self._features is None and len(y) and y.dtype.kind != "f" and (y == y[0]).all():
            return np.asarray(params["weights"][tuple(y[0])] + x @ params["slopes"][tuple(y[0])])
        scores = params["weights"].ravel() + x @ params["slopes"].reshape(-1, x.shape[1]).T
        shares = self._shares(params, y)
        return np.asarray((np.where(shares != 0, scores, 0.0) * shares).sum(axis=1))

    def _shares(self, params: Params, y: Array) -> FloatArray:
        """(n, weights) how much each counts in each row, from states or their probabilities."""
        states = params["weights"].shape if self._features is None else self._features.shape[:-1]
        if y.dtype.kind != "f":
            y = 1.0 * (
                np.ravel_multi_index(tuple(y.T), states)[:, None] == np.arange(np.prod(states))
            )
        return y if self._features is None else y @ self._features.reshape(y.shape[1], -1)

    def log_table(self, sets: Params, factor: Scope) -> FloatArray:
        coefficients = sets["weights"][:, None]
        if factor.inputs:
            outcomes = int(np.prod(factor.sizes[-len(factor.children) :]))
            x = factor.table_rows()[1][::outcomes]
            coefficients = coefficients + np.einsum("s...w,rw->sr...", sets["slopes"], x)
        if self._features is not None:
            coefficients = np.tensordot(coefficients, self._features, (-1, -1))
        return coefficients.reshape(len(coefficients), *factor.sizes[len(factor.switches) :])

    def gradient(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        if is_sparse(x):
            shares = self._shares(params, y) * weights[:, None]
            parts = {"weights": shares.sum(axis=0), "slopes": shares.T @ x}
            return {name: part.reshape(params[name].shape) for name, part in parts.items()}
        design = weights[:, None] * np.column_stack([np.ones(len(x)), x])
        if self._features is None:
            table = params["weights"]
            total = np.zeros((*table.shape, design.shape[1]))
            np.add.at(total, tuple(y.T), design if table.ndim else design.sum(axis=0))
        else:
            total = self._features[tuple(y.T)].T @ design
        return {"weights": total[..., 0], "slopes": total[..., 1:]}

    def table_gradient(self, sets: Params, factor: Scope, counts: FloatArray) -> Params:
        """`gradient` for all sets at once, from counts in the shape of `log_table`."""
        outcomes = factor.sizes[len(factor.sizes) - len(factor.children) :]
        x = factor.table_rows()[1][:: int(np.prod(outcomes))]
        totals = counts.reshape(len(counts), len(x), *outcomes)
        if self._features is not None:
            totals = np.tensordot(totals, self._features, len(outcomes))
        return {"weights": totals.sum(axis=1), "slopes": np.einsum("sr...,rw->s...w", totals, x)}


def _checked_features(features: ArrayLike) -> FloatArray:
    try:
        table = np.array(features, dtype=np.float64)
    except (TypeError, ValueError):
        table = np.array(np.nan)
    if table.ndim < 2 or not np.isfinite(table).all():
        raise ModelError(
            "`features` must be an array of finite numbers, with an axis for each variable and "
            "then one of features."
        )
    return table
