"""Radial basis function networks: a GLM on Gaussian bumps."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pgm
from pgm.errors import warn
from pgm_models.common.estimator import (
    MAX_ITER,
    Floats,
    RandomState,
    component_count,
    generator,
    whole_number,
)
from pgm_models.common.responses import ByFamily
from pgm_models.common.supervised import center_and_spread, distinct_rows, nonnegative_number
from pgm_models.mixtures.graphs import gaussian_mixture
from pgm_models.radial_basis.graphs import CANONICAL_FAMILIES, Blocks, RadialBasis
from pgm_models.regression.fitting import fit_glm

#: The mixture only places the bases, so it need not converge.
_MIXTURE_UPDATES = 10
#: Columns whose spreads are within this ratio have been scaled already.
_ALIKE = 1.25
_OUTPUT_TOL = 1e-14


@dataclass(eq=False, repr=False)
class RBFNetwork(ByFamily):
    """A radial basis function network.

    A spherical Gaussian mixture of the inputs places the bases, and a GLM then weighs them.

    A base is exp(-|x - center|**2 / (2 width**2)). With `scale`, columns whose spreads differ by
    over a quarter are first divided by `scale_`.

    Args:
        n_components: The number of basis functions, but at most one for each distinct row.
        family: "gaussian", "poisson", or "bernoulli" or "softmax" to classify.
        overlap: Each width, as a multiple of its component's root-mean-square radius.
        alpha: Adds `alpha * sum(weights**2)` to the deviance.
        joint: Whether to go on and fit the centres, widths and weights together, by L-BFGS.
        scale: Whether to measure each column by its spread, where those differ.
        n_init: Restarts of the mixture.
        max_iter: The most steps of the joint fit, or else of the GLM.
        tol: Stop the joint fit when steps gain less than this for each row.

    Attributes:
        centers_: (components, columns).
        widths_: (components,), along columns that are divided by `scale_`.
    """

    _families = CANONICAL_FAMILIES

    n_components: int = 10
    family: str = "gaussian"
    _: KW_ONLY
    overlap: float = 3.0
    alpha: float = 1e-3
    joint: bool = False
    scale: bool = True
    n_init: int = 1
    max_iter: int = MAX_ITER
    tol: float = 1e-6
    random_state: RandomState = None

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (rows, columns) inputs, and a label or (rows, outputs) targets."""
        self._check_family()
        tol = nonnegative_number("tol", self.tol)
        if not nonnegative_number("overlap", self.overlap):
            raise pgm.DataError("`overlap` must be above 0. Try 3.")
        x, targets, weights = self._training_rows(X, y, sample_weight)
        units = component_count(self.n_components, int(np.ceil(weights).sum()))
        x, targets, weights = distinct_rows(x, targets, weights)
        units = min(units, len(x))
        scale = self._relative_spreads(x, weights)
        child, family = self._child(targets), RadialBasis(units, self.family, scale=scale)
        graph = pgm.Graph([pgm.conditional(child, family, inputs=[pgm.Input("x", x.shape[1])])])
        placed = dict(self._placed(units, x / scale, weights))
        placed["centers"] = placed["centers"] * scale
        model, stage = self._weighed(graph, placed, x, targets, weights)
        self.n_iter_, self.converged_ = stage.n_iter, stage.converged
        if self.joint:
            noise = np.reshape(model.parameters.get("y.dispersion", 1.0), (-1, 1))
            objective = pgm.learn.Objective(
                model,
                {"x": x, "y": targets},
                weights=weights,
                decay={"y.weights": self.alpha / noise},
                keys=[key for key in model.parameters if key != "y.dispersion"],
            )
            best = pgm.learn.optimize(objective, max_iter=self.max_iter, tol=tol * len(x))
            first = {name: best.model.parameters[f"y.{name}"] for name in ("centers", "log_widths")}
            model, stage = self._weighed(graph, first, x, targets, weights)
            self.n_iter_, self.converged_ = best.n_iter, best.converged
        self.model_ = model
        if not stage.converged:
            cause = (
                "The classes, or the zero counts, are separable, so the likelihood has no maximum"
            )
            if stage.stop_reason != "diverged":
                cause = "The output weights had not converged"
            warn(f"{cause}. Raise `alpha`.", pgm.ConvergenceWarning)
        return self

    def _relative_spreads(self, x: Floats, weights: Floats) -> Floats:
        spread, varies = center_and_spread(x, weights)[1], np.ptp(x, axis=0) > 0
        logs = np.log(spread[varies])
        if not self.scale or not logs.size or np.ptp(logs) < np.log(_ALIKE):
            return np.ones(len(spread))
        return np.where(varies, spread / np.exp(logs.mean()), 1.0)

    def _placed(self, units: int, x: Floats, weights: Floats) -> Blocks:
        """The centres and widths, from a mixture."""
        dim, mean = x.shape[1], np.average(x, axis=0, weights=weights)
        variance = np.average((x - mean) ** 2, axis=0, weights=weights).mean() or 1.0
        # A few rows' worth of an equal share of the space keeps a base from shrinking to a point.
        prior = pgm.InverseGamma(dim, dim * variance / units ** (2 / dim))
        graph = gaussian_mixture(units, dim, "spherical", covariances=pgm.Parameter(prior=prior))
        options: dict[str, Any] = {"n_init": self.n_init, "max_iter": _MIXTURE_UPDATES, "tol": 0}
        fit = pgm.em(graph, {"y": x}, weights=weights, rng=generator(self.random_state), **options)
        radii = np.sqrt(dim * fit.model.parameters["y.covariance"][:, 0])
        return {
            "centers": fit.model.parameters["y.mean"],
            "log_widths": np.log(self.overlap * radii),
        }

    def _weighed(
        self, graph: pgm.Graph, first: Blocks, x: Floats, targets: NDArray[Any], weights: Floats
    ) -> tuple[pgm.Model, Any]:
        """The model with the best second layer for this first one, and that layer's fit."""
        family: Any = graph.factors[0].family
        rows, child = (family.bases(first, x), targets, weights), graph.variables["y"]
        alpha = nonnegative_number("alpha", self.alpha)
        max_iter = whole_number("max_iter", self.max_iter)
        fit = fit_glm(child, family.output, rows, alpha, max_iter, _OUTPUT_TOL)
        values = {f"y.{name}": value for name, value in first.items()}
        return pgm.Model(graph, {**values, **fit.model.parameters}), fit.optimum

    @property
    def centers_(self) -> Floats:
        return self.model_.parameters["y.centers"]

    @property
    def widths_(self) -> Floats:
        return np.exp(self.model_.parameters["y.log_widths"])

    @property
    def scale_(self) -> Floats:
        """(columns,) their relative spreads, whose geometric mean is 1."""
        return np.array(self._factor[0].scale)

    def bases(self, X: Any) -> Floats:
        """The (rows, components) values of the basis functions."""
        family, params = self._factor
        return np.asarray(family.bases(params, self._inputs(X)))
