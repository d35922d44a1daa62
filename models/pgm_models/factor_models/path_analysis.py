"""Path analysis: regressions among observed columns, joined in a graph."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from scipy.special import chdtrc

import pgm
from pgm_models.common.estimator import MAX_ITER, TOL, CaseEstimator, Floats, Frame, RandomState
from pgm_models.factor_models.graphs import path_model


class ChiSquare(NamedTuple):
    """A likelihood-ratio test."""

    statistic: float
    df: int
    p_value: float


class PathAnalysis(CaseEstimator):
    """A recursive path model by maximum likelihood. NaN cells are integrated out.

    Args:
        paths: Each column's parents by name, as in `path_model`; other columns are ignored. An
            array's columns are x0, x1, ... By default each column depends on all before it.
    """

    def __init__(
        self,
        paths: Mapping[str, Iterable[str] | str] | None = None,
        *,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        n_init: int = 1,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.paths = paths
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _frame(self, X: Any, *, reset: bool = False) -> Frame:
        names = [] if self.paths is None else path_model(self.paths).variables.names
        own = pgm.data.columns_of(X) or {}
        if names and set(names) <= set(own):
            X = {name: own[name] for name in names}
        values = self._matrix(X, reset=reset)
        columns = dict(zip(self._column_names, values.T, strict=True))
        for name in names:
            if name not in columns:
                raise pgm.UnknownNameError(
                    f"`paths` names {name!r}, which is not a column. Choose from {list(columns)}."
                )
        return {name: columns[name] for name in names or columns}

    def _graph(self, frame: Frame) -> pgm.Graph:
        names = list(frame)
        saturated = {name: names[:at] for at, name in enumerate(names)}
        return path_model(saturated if self.paths is None else self.paths)

    def _by_name(self, block: str) -> dict[str, Floats]:
        model = self.model_
        return {name: model.parameters[f"{name}.{block}"] for name in model.variables.names}

    @property
    def intercepts_(self) -> dict[str, float]:
        return {name: value.item() for name, value in self._by_name("mean").items()}

    @property
    def variances_(self) -> dict[str, float]:
        """Each variable's error variance."""
        return {name: value.item() for name, value in self._by_name("covariance").items()}

    @property
    def coefficients_(self) -> dict[str, dict[str, float]]:
        """By child, then by parent."""
        weights = self._by_name("weights")
        return {
            child.name: {
                p.name: float(w) for p, w in zip(parents, weights[child.name][0], strict=True)
            }
            for *parents, child in (factor.scope for factor in self.model_.graph.factors)
        }

    def chi_square(self, X: Any) -> ChiSquare:
        """Test the missing paths against a free Gaussian, on the data of `fit`."""
        free = PathAnalysis(**(self.get_params() | {"paths": None})).fit(frame := self._frame(X))
        statistic = max(2 * (free.log_likelihood(frame) - self.log_likelihood(X)), 0.0)
        df = free.n_parameters_ - self.n_parameters_
        return ChiSquare(statistic, df, float(chdtrc(df, statistic)) if df else 1.0)
