"""Radial basis function networks: a GLM on Gaussian bumps."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist

import pgm
from pgm_models.base import MAX_ITER, Floats, RandomState, component_count, generator, whole_number
from pgm_models.mixture_graphs import Given, gaussian_mixture
from pgm_models.regression_base import child_variable, nonnegative_number
from pgm_models.responses import ByFamily

Blocks = Mapping[str, Floats]

#: Under their default links, the score of these is (y - mean) / dispersion.
_CANONICAL = ("gaussian", "bernoulli", "softmax", "poisson")
#: The mixture only places the bases, so it need not converge.
_MIXTURE_UPDATES = 10
#: Keeps the squares of the widths, and their reciprocals, finite.
_MAX_LOG_WIDTH = 150.0


class RadialBasis(pgm.Family):
    """A `pgm.GLM` whose regressors are exp(-|x - centers[j]|**2 / (2 width[j]**2)).

    Args:
        units: The number of basis functions.
        distribution: "gaussian", "bernoulli", "softmax" or "poisson", with its canonical link. A
            softmax has an output for every state.
        centers: (units, width of the regressors).
        log_widths: (units,).
        bias, weights, dispersion, on: Those of the GLM.
    """

    def __init__(
        self,
        units: int,
        distribution: str = "gaussian",
        *,
        centers: Given = None,
        log_widths: Given = None,
        bias: Given = None,
        weights: Given = None,
        dispersion: Given = None,
        on: Any = None,
    ) -> None:
        super().__init__(
            centers=centers,
            log_widths=log_widths,
            bias=bias,
            weights=weights,
            dispersion=dispersion,
        )
        if distribution not in _CANONICAL:
            raise pgm.ModelError(f"`distribution` is one of {_CANONICAL}, not {distribution!r}.")
        self.units, self.distribution = whole_number("units", units), distribution
        self._output = pgm.GLM(distribution, baseline=distribution != "softmax", on=on)

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({} if self._output.on is None else {"on": self._output.on})

    def bound(self, signature: pgm.Signature, *, by_name: bool = True) -> Self:
        family = copy.copy(self)
        family._output = self._output.bound(signature, by_name=by_name)
        return family

    def off_states(self, signature: pgm.Signature) -> list[int]:
        return self._output.off_states(signature)

    @property
    def output(self) -> pgm.GLM:
        """The second layer."""
        return self._output

    def has(self, ability: str) -> bool:
        return self._output.has(ability) if ability == "moments" else super().has(ability)

    def _second_layer(self, signature: pgm.Signature) -> pgm.Signature:
        return pgm.Signature(signature.children, (pgm.Input("bases", self.units),))

    def shapes(self, signature: pgm.Signature) -> Mapping[str, pgm.Shape]:
        return {
            "centers": pgm.Shape((self.units, signature.width)),
            "log_widths": pgm.Shape((self.units,)),
            **self._output.shapes(self._second_layer(signature)),
        }

    def bases(self, params: Blocks, x: Floats) -> Floats:
        """The (rows, units) values of the basis functions."""
        return np.exp(-0.5 * _squared_distances(params, x))

    def init(
        self,
        signature: pgm.Signature,
        y: NDArray[Any],
        x: Floats,
        weights: Floats,
        rng: np.random.Generator,
    ) -> Blocks:
        """Broad bases on random rows."""
        chosen = rng.choice(
            len(x), self.units, int(np.count_nonzero(weights)) < self.units, weights / weights.sum()
        )
        reach = np.sqrt(x.var(axis=0).sum()) or 1.0
        first = {"centers": x[chosen], "log_widths": np.full(self.units, np.log(reach / 2))}
        second = self._second_layer(signature)
        return {**first, **self._output.init(second, y, self.bases(first, x), weights, rng)}

    def log_prob(self, params: Blocks, y: NDArray[Any], x: Floats) -> Floats:
        return self._output.log_prob(params, y, self.bases(params, x))

    def sample(self, params: Blocks, x: Floats, rng: np.random.Generator) -> NDArray[Any]:
        return self._output.sample(params, self.bases(params, x), rng)

    def moments(self, params: Blocks, x: Floats) -> tuple[Floats, Floats]:
        return self._output.moments(params, self.bases(params, x))

    def predictor(self, params: Blocks, x: Floats) -> Floats:
        return self._output.predictor(params, self.bases(params, x))

    def response(self, predictor: Floats) -> Floats:
        return self._output.response(predictor)

    def gradient(self, params: Blocks, y: NDArray[Any], x: Floats, weights: Floats) -> Blocks:
        squares = _squared_distances(params, x)
        bases = np.exp(-0.5 * squares)
        score = self._output.score(params, y, bases)
        pull = weights[:, None] * (score @ params["weights"]) * bases
        origin = params["centers"][0]
        shift = pull.T @ (x - origin) - pull.sum(axis=0)[:, None] * (params["centers"] - origin)
        return {
            **self._output.gradient(params, y, bases, weights),
            "centers": shift * _precisions(params)[:, None],
            "log_widths": (pull * squares).sum(axis=0),
        }


def _precisions(params: Blocks) -> Floats:
    return np.asarray(np.exp(-2 * params["log_widths"].clip(-_MAX_LOG_WIDTH, _MAX_LOG_WIDTH)))


def _squared_distances(params: Blocks, x: Floats) -> Floats:
    return np.asarray(cdist(x, params["centers"], "sqeuclidean") * _precisions(params))


pgm.register_family(RadialBasis)


def rbf_network(
    inputs: int,
    units: int = 10,
    distribution: str = "gaussian",
    *,
    outputs: int = 1,
    **blocks: Given,
) -> pgm.Graph:
    """x -> y, through Gaussian basis functions. `blocks` go to `RadialBasis`.

    `outputs` counts the entries of y, or the classes of a softmax.
    """
    y, x = child_variable(distribution, outputs), pgm.Input("x", inputs)
    return pgm.Graph([pgm.conditional(y, RadialBasis(units, distribution, **blocks), inputs=[x])])


class RBFNetwork(ByFamily):
    """A radial basis function network. Its bases are round, so give it columns of like scale.

    A spherical Gaussian mixture of the inputs places the bases, and a GLM then weighs them.

    Args:
        n_components: The number of basis functions.
        family: "gaussian", "poisson", or "bernoulli" or "softmax" to classify.
        overlap: Each width, as a multiple of its component's root-mean-square radius.
        alpha: Adds `alpha * sum(weights**2)` to the deviance.
        joint: Whether to go on and fit the centres, widths and weights together, by L-BFGS.
        n_init: Restarts of the mixture.
        max_iter: The most steps of the joint fit, or else of the GLM.
        tol: Stop the joint fit when steps gain less than this for each row.

    Attributes:
        centers_: (components, columns).
        widths_: (components,).
    """

    _families = _CANONICAL

    def __init__(
        self,
        n_components: int = 10,
        family: str = "gaussian",
        *,
        overlap: float = 3.0,
        alpha: float = 1e-3,
        joint: bool = False,
        n_init: int = 1,
        max_iter: int = MAX_ITER,
        tol: float = 1e-6,
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.overlap = overlap
        self.alpha = alpha
        self.joint = joint
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (rows, columns) inputs, and a label or (rows, outputs) targets."""
        self._check_family()
        tol = nonnegative_number("tol", self.tol)
        if not nonnegative_number("overlap", self.overlap):
            raise pgm.DataError("`overlap` must be above 0. Try 3.")
        x, targets, weights = self._training_rows(X, y, sample_weight)
        units = component_count(self.n_components, int(np.count_nonzero(weights)))
        child, family = self._child(targets), RadialBasis(units, self.family)
        graph = pgm.Graph([pgm.conditional(child, family, inputs=[pgm.Input("x", x.shape[1])])])
        model, stage = self._weighed(graph, self._placed(units, x, weights), x, targets, weights)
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
            best = pgm.learn.optimize(objective, max_iter=self.max_iter, tol=tol * weights.sum())
            first = {name: best.model.parameters[f"y.{name}"] for name in ("centers", "log_widths")}
            model, stage = self._weighed(graph, first, x, targets, weights)
            self.n_iter_, self.converged_ = best.n_iter, best.converged
        self.model_ = model
        if stage.diverges or not stage.converged:
            cause = (
                "The classes, or the zero counts, are separable, so the likelihood has no maximum"
            )
            cause = cause if stage.diverges else "The output weights had not converged"
            warnings.warn(f"{cause}. Raise `alpha`.", pgm.ConvergenceWarning, stacklevel=2)
        return self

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
        stage = family.output.regress(
            targets,
            family.bases(first, x),
            weights,
            graph.blocks["y.bias"].shape[0],
            decay=nonnegative_number("alpha", self.alpha),
            max_iter=whole_number("max_iter", self.max_iter),
        )
        values = {f"y.{name}": value for name, value in {**first, **stage.params}.items()}
        return pgm.Model(graph, values), stage

    @property
    def centers_(self) -> Floats:
        return self._model.parameters["y.centers"]

    @property
    def widths_(self) -> Floats:
        return np.exp(self._model.parameters["y.log_widths"])

    def bases(self, X: Any) -> Floats:
        """The (rows, components) values of the basis functions."""
        family, params = self._factor
        return np.asarray(family.bases(params, self._inputs(X)))
