"""The estimator of a structural time series, with its components and forecast intervals."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

import pgm
from pgm.errors import warn
from pgm_models.common.estimator import MAX_ITER, Floats, Frame, RandomState, given_lengths
from pgm_models.mixtures.graphs import Given
from pgm_models.state_space.answers import Band
from pgm_models.state_space.estimators import DrivenEstimator
from pgm_models.state_space.structural import structural_time_series

#: A regressor with less than this share of its spread to itself has only rounding.
_COLLINEAR = 1e-6


class StructuralTimeSeries(DrivenEstimator):
    """One series as a trend, a season, a cycle and a regression. NaN steps are integrated out.

    The arguments are those of `structural_time_series`. Every method takes the regressors as
    `inputs`, (steps, columns), if `fit` did.
    """

    _input = "x"
    n_init = 1

    def __init__(
        self,
        trend: str = "linear",
        season: int | None = None,
        cycle: float | None = None,
        *,
        variances: dict[str, Given] | None = None,
        tol: float = 1e-6,
        max_iter: int = MAX_ITER,
        random_state: RandomState = 0,
    ) -> None:
        self.trend = trend
        self.season = season
        self.cycle = cycle
        self.variances = variances
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def _frame(self, X: Any, *, reset: bool = False) -> Frame:
        is_flat = isinstance(X, np.ndarray | list | tuple) and np.ndim(X) == 1
        y = self._matrix(np.reshape(X, (-1, 1)) if is_flat else X, reset=reset)
        if y.shape[1] != 1:
            raise pgm.DataError(
                f"`X` has {y.shape[1]} columns. Give one series, and regressors as `inputs`."
            )
        return {"y": y}

    def fit(
        self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None, inputs: Any = None
    ) -> Self:
        """Fit to one column, with NaN for gaps."""
        frame = self._driven(X, inputs, reset=True)
        regressors = frame["x"].shape[1] if "x" in frame else 0
        graph = structural_time_series(
            self.trend, self.season, self.cycle, regressors, variances=self.variances
        )
        unknown = 1 + (self.trend != "level") + (self.season or 1) - 1 + regressors
        if (seen := int(np.isfinite(frame["y"]).sum())) <= unknown:
            raise pgm.DataError(
                f"The series has {seen} values, but its start and coefficients alone take "
                f"{unknown}. Give a longer one, or use fewer components."
            )
        if regressors:
            # The diffuse level takes up the regressors' origin, which would only stall EM.
            frame = {**frame, "x": frame["x"] - frame["x"].mean(axis=0)}
        lengths = given_lengths(frame, y, lengths)
        self._run_em(graph, frame, lengths=lengths)
        if regressors and (columns := self._undetermined(frame, lengths)):
            labels = getattr(self, "_labels_of_inputs", range(regressors))
            warn(
                f"The columns {[labels[column] for column in columns]} of `inputs` are constant, "
                "or follow from the trend, the season or each other, so the data do not tell their "
                "coefficients from those components. Drop some."
            )
        return self

    def _undetermined(self, frame: Frame, lengths: ArrayLike | None) -> list[int]:
        """The regressors that others, and each sequence's diffuse start, can stand in for."""
        x, seen = frame["x"], np.isfinite(frame["y"][:, 0])
        ends = np.cumsum(len(x) if lengths is None else lengths).astype(np.intp)
        period, parts = self.season or 1, []
        for rows in np.split(np.arange(len(x)), ends[:-1]):
            steps = rows[seen[rows]]
            starts = np.eye(period)[steps % period]
            if self.trend != "level":
                starts = np.column_stack([starts, (steps - rows[0]) / len(rows)])
            parts.append(x[steps] - starts @ np.linalg.lstsq(starts, x[steps])[0])
        sizes = np.linalg.norm(x[seen], axis=0)
        left = np.concatenate(parts) / np.where(sizes > 0, sizes, 1.0)
        _, spreads, directions = np.linalg.svd(left, full_matrices=False)
        involved = np.linalg.norm(directions[spreads < _COLLINEAR], axis=0)
        return np.flatnonzero(involved > np.sqrt(_COLLINEAR)).tolist()

    @property
    def variances_(self) -> dict[str, float]:
        """Those of the noise of each component, and under "y" that of the observations."""
        model = self.model_
        names = (factor.scope[-1].name for factor in model.graph.repeated)
        return {name: model.sets(n)["covariance"].item() for n, name in enumerate(names)}

    @property
    def coef_(self) -> Floats:
        """(regressors,)."""
        last = len(self.model_.graph.repeated) - 1
        parts = 1 + bool(self.season) + bool(self.cycle)
        return np.asarray(self.model_.sets(last)["weights"][0, 0, parts:])

    @property
    def cycle_period_(self) -> float:
        """In steps; infinite if the fitted cycle does not oscillate, or if there is none."""
        weights = self.model_.parameters.get("cycle.weights", np.zeros(2))
        angle = np.abs(np.angle(np.roots([1, *-weights.ravel()]))).min()
        return float(2 * np.pi / angle) if angle else np.inf

    def components(
        self,
        X: Any,
        lengths: ArrayLike | None = None,
        *,
        inputs: Any = None,
        coverage: float = 0.95,
    ) -> dict[str, Band]:
        """The "level", "slope", "season" and "cycle" that it has, given the whole series."""
        steps = self._engine.query_sequence(self._dated(X, inputs), lengths=lengths)
        return {name: Band.of(steps[name], coverage) for name in list(self.variances_)[:-1]}

    def forecast(
        self,
        X: Any,
        steps: int = 1,
        *,
        inputs: Any = None,
        future_inputs: Any = None,
        coverage: float = 0.95,
    ) -> Band:
        """The observations in the `steps` steps after `X`. The parameters are taken as known."""
        return Band.of(self._ahead(X, steps, inputs, future_inputs), coverage)
