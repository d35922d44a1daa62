"""Latent class analysis."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pgm
from pgm.errors import warn
from pgm_models.common.estimator import (
    MAX_ITER,
    TOL,
    Floats,
    Frame,
    RandomState,
    component_count,
    row_count,
)
from pgm_models.mixtures.estimators import MixtureEstimator
from pgm_models.mixtures.graphs import Given, latent_class


class LatentClass(MixtureEstimator):
    """Categorical columns, independent given a hidden class. Empty cells are summed out.

    Args:
        alpha: A pseudo-count for every category in every class. 0 gives maximum likelihood.
        weights_init: A start for `weights_`.
        probabilities_init: A start for any of `probabilities_`.

    Attributes:
        categories_: The sorted categories of each column, by its name.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        alpha: float = 0.0,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        n_init: int | None = None,
        weights_init: Given = None,
        probabilities_init: Mapping[str, Any] | None = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.weights_init = weights_init
        self.probabilities_init = probabilities_init
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags

    def _frame(self, X: Any, *, reset: bool = False) -> Frame:
        frame = self._columns(X, reset=reset)
        if reset:
            self.categories_ = {
                name: pgm.data.categories(name, column) for name, column in frame.items()
            }
        return frame

    def _graph(self, frame: Frame) -> pgm.Graph:
        if not isinstance(self.alpha, int | float | np.number) or not 0 <= self.alpha < np.inf:
            raise pgm.DataError(f"`alpha` is a pseudo-count from 0 up, not {self.alpha!r}.")
        prior = pgm.Dirichlet(1 + self.alpha) if self.alpha else None
        given = dict.fromkeys(frame) | dict(self.probabilities_init or {})
        classes = component_count(self.n_components, row_count(frame))
        k = pgm.data.Axis.unnamed(classes)
        weights = self._by_label("weights_init", self.weights_init, "k", k=k)
        for name in given.keys() & frame.keys():
            s = pgm.data.axis_of(pgm.Discrete(name, self.categories_[name]))
            given[name] = self._by_label("probabilities_init", given[name], "ks", k=k, s=s)
        return latent_class(
            classes,
            self.categories_,
            weights=weights,
            probabilities={
                name: value
                if isinstance(value, pgm.Parameter)
                else pgm.Parameter(value, prior=prior)
                for name, value in given.items()
            },
        )

    @property
    def probabilities_(self) -> dict[str, Floats]:
        """For each column, the (components, categories) probabilities."""
        values = self.model_.parameters
        return {name: values[f"{name}.probabilities"] for name in self.categories_}

    def predict_proba(self, X: Any) -> Floats:
        """(rows, components) posteriors. A fractional number that `fit` did not see is a gap.

        Measurements seldom repeat. Any other new category is more likely a slip, and is refused.
        """
        frame, name = dict(self._frame(X)), self.model_.variables[0].name
        try:
            return np.asarray(self._engine.query_cases(frame)[name])
        except (pgm.UnknownNameError, pgm.ImpossibleEvidenceError):
            unseen = [cell for column in frame for cell in self._blank_unseen(frame, column)]
            if not unseen:
                raise
        warn(
            f"{unseen[0]} is a number that `fit` did not see. The {len(unseen)} such cells count "
            "as gaps."
        )
        return np.asarray(self._engine.query_cases(frame)[name])

    def _blank_unseen(self, frame: dict[str, Any], name: str) -> list[str]:
        """Empty the fractional numbers that no class can give, and say where they were."""
        possible = np.flatnonzero(self.model_.parameters[f"{name}.probabilities"].sum(axis=0))
        known = {self.categories_[name][state] for state in possible}
        cells = pgm.data.as_array(frame[name]).tolist()
        bad = [isinstance(cell, float) and cell % 1 > 0 and cell not in known for cell in cells]
        frame[name] = [None if is_bad else cell for cell, is_bad in zip(cells, bad, strict=True)]
        return [f"Column {name!r}, row {row}: {cells[row]!r}" for row in np.flatnonzero(bad)]

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[NDArray[np.object_], NDArray[np.intp]]:
        """(n_samples, columns) categories, and the class of each row."""
        draws = self._draws(n_samples, random_state)
        cells = np.empty((n_samples, len(self.categories_)), dtype=object)
        for column, (name, values) in enumerate(self.categories_.items()):
            by_state = {str(value): value for value in values}
            cells[:, column] = [by_state[state] for state in draws[name]]
        return cells, np.asarray(draws[self.model_.variables[0].name]).astype(np.intp)
