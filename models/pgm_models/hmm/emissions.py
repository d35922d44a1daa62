"""An estimator for each kind of emission."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pgm
from pgm_models.common.assigned import Block
from pgm_models.common.estimator import (
    Floats,
    Frame,
    RandomState,
    component_count,
    row_count,
    whole_number,
)
from pgm_models.common.penalties import pseudo_scatter, spread_over
from pgm_models.common.supervised import nonnegative_number
from pgm_models.hmm import graphs
from pgm_models.hmm.estimators import HiddenMarkovModel
from pgm_models.mixtures.estimators import compact_covariances
from pgm_models.mixtures.graphs import Given

#: Larger whole numbers are labels, such as codes of products, not positions in an alphabet.
_MAX_NUMBERED = 1 << 20
_CHAIN = (HiddenMarkovModel.startprob_, HiddenMarkovModel.transmat_)


def _as_matrices(hmm: Any, block: Floats) -> Floats:
    model = hmm._kept.model
    factor = len(model.graph.repeated) - 1
    return np.asarray(model.graph.factors[factor].family.linear_gaussian(model.sets(factor))[2])


def _from_matrices(hmm: Any, value: Any) -> Any:
    """The shape of the covariance type, from that or from a matrix for each state."""
    kind = hmm.covariance_type
    if not isinstance(value, np.ndarray) or kind == "full":
        return value
    if value.ndim == 3 and value.shape[1] == value.shape[2]:
        if kind == "tied":
            return _common(value, "the states share one matrix")
        variances = np.diagonal(value, axis1=1, axis2=2)
        if np.count_nonzero(value) != np.count_nonzero(variances):
            raise pgm.ModelError(f"`covars_` has correlations, which {kind!r} lacks. Use 'full'.")
        value = variances
    if kind == "spherical" and value.ndim == 2 and not value.size % hmm.n_components:
        # hmmlearn repeats each variance.
        return _common(value.reshape(hmm.n_components, -1).T, "a state has one variance")
    return value


def _common(copies: Floats, rule: str) -> Floats:
    if (copies != copies[0]).any():
        raise pgm.ModelError(f"With this `covariance_type`, {rule}. Make `covars_` agree with it.")
    return np.asarray(copies[0])


class _GaussianEmissions(HiddenMarkovModel):
    def _pseudo_sums(self, shape: tuple[int, ...]) -> tuple[Any, Floats]:
        """The rows and scatter that the covariances' prior adds, for means of this shape."""
        raise NotImplementedError

    def _scatter(self, name: str, value: Any, means: tuple[int, ...]) -> Floats:
        sets = means[: -1 - (self.covariance_type == "tied")]
        is_matrix = self.covariance_type in ("full", "tied")
        return spread_over(name, value, sets + means[-1:] * (1 + is_matrix), signed=is_matrix)

    def _priors(self, frame: Frame, model: pgm.Model | None) -> dict[str, Any]:
        priors, kind = super()._priors(frame, model), self.covariance_type
        sets = (self.n_components, self.n_mix) if hasattr(self, "n_mix") else (self.n_components,)
        shape = (*sets, self.n_features_in_)
        rows, scatter = self._pseudo_sums(shape)
        if np.any(self.means_weight):
            # The prior is `means_weight` rows at `means_prior`, so its width is the covariance.
            centre = spread_over("means_prior", self.means_prior, shape, signed=True)
            by_set = np.ndim(self.means_weight) == len(sets)
            given = np.expand_dims(self.means_weight, -1) if by_set else self.means_weight
            weight = spread_over("means_weight", given, shape)
            variances = np.nanvar(frame["y"], axis=0).clip(np.finfo(float).tiny)
            if model is not None:
                variances = np.diagonal(_as_matrices(self, scatter), 0, 1, 2).reshape(shape)
                offset = np.sqrt(weight) * (model.parameters["y.mean"] - centre)
                outer = offset[..., None] * offset[..., None, :]
                scatter = scatter + {"full": outer, "tied": outer.sum(-3)}.get(kind, offset**2)
            with np.errstate(divide="ignore"):
                priors["means"] = pgm.Normal(centre, variances / weight)
        return priors | {"covariances": pseudo_scatter(kind, rows, scatter)}

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"renew": bool(np.any(self.means_weight))}
        if nonnegative_number("min_covar", self.min_covar):
            options["variance_floor"] = {"y": self.min_covar}
        return options


@dataclass(eq=False, repr=False)
class GaussianHMM(_GaussianEmissions):
    """An HMM with Gaussian emissions. NaN cells are integrated out.

    Args:
        covariance_type: "diag", "full", "spherical" or "tied". `covars_` is read as (states,
            columns, columns), and set in that shape or the type's own.
        min_covar: The least variance. With 0, the floor is relative to the data.
        means_prior, means_weight, covars_prior, covars_weight: As in hmmlearn.
    """

    covariance_type: str = "diag"
    _: KW_ONLY
    min_covar: float = 0.0
    means_init: Given = None
    covars_init: Given = None
    means_prior: ArrayLike = 0.0
    means_weight: ArrayLike = 0.0
    covars_prior: ArrayLike = 0.0
    covars_weight: float = 1.0

    means_ = Block("y.mean", "means", "kf")
    covars_ = Block("y.covariance", "covariances", "c", _as_matrices, _from_matrices)
    _blocks = (*_CHAIN, means_, covars_)

    def _template(self, states: int, size: int, **given: Given) -> pgm.Graph:
        return graphs.gaussian_hmm(states, size, self.covariance_type, **given)

    def _pseudo_sums(self, shape: tuple[int, ...]) -> tuple[Any, Floats]:
        spent = shape[-1] if self.covariance_type in ("full", "tied") else 1
        rows = max(nonnegative_number("covars_weight", self.covars_weight) - spent, 0)
        return rows, self._scatter("covars_prior", self.covars_prior, shape)


@dataclass(eq=False, repr=False)
class GMMHMM(_GaussianEmissions):
    """An HMM whose states each emit from a mixture of `n_mix` Gaussians.

    `weights_` is (states, n_mix) and `means_` is (states, n_mix, columns). `covars_` has the shape
    of its `covariance_type`; "tied" gives each state one matrix. The priors are hmmlearn's.
    """

    n_mix: int = 1
    covariance_type: str = "diag"
    _: KW_ONLY
    min_covar: float = 0.0
    weights_init: Given = None
    means_init: Given = None
    covars_init: Given = None
    weights_prior: ArrayLike = 1.0
    means_prior: ArrayLike = 0.0
    means_weight: ArrayLike = 0.0
    covars_prior: ArrayLike | None = None
    covars_weight: ArrayLike | None = None

    weights_ = Block("m.probabilities", "weights", "km")
    means_ = Block("y.mean", "means", "kmf")
    covars_ = Block("y.covariance", "covariances", "c", compact_covariances)
    _blocks = (*_CHAIN, weights_, means_, covars_)

    def _emitted(self, frame: Frame) -> tuple[Any, dict[str, Any]]:
        component_count(self.n_mix, row_count(frame), "n_mix")
        return super()._emitted(frame)

    def _template(self, states: int, size: int, **given: Given) -> pgm.Graph:
        return graphs.mixture_hmm(states, self.n_mix, size, self.covariance_type, **given)

    def _pseudo_sums(self, shape: tuple[int, ...]) -> tuple[Any, Floats]:
        kind, dim, rows = self.covariance_type, shape[-1], np.zeros(())
        if kind in ("full", "tied"):
            # An inverse Wishart: `covars_prior` is its scale, and `covars_weight` its degrees.
            if self.covars_weight is not None:
                degrees = pgm.data.floats("covars_weight", self.covars_weight)
                rows = degrees + dim + 1 + (self.n_mix if kind == "tied" else 1)
            scale = 0.0 if self.covars_prior is None else self.covars_prior
            return rows.clip(0), self._scatter("covars_prior", scale, shape)
        # An inverse gamma: `covars_prior` is its shape, and `covars_weight` its scale.
        own, share = (shape, 1) if kind == "diag" else (shape[:-1], dim)
        axes = (*shape[:-1], -1)
        if self.covars_prior is not None:
            alpha = spread_over("covars_prior", self.covars_prior, own, signed=True)
            rows = 1 + 2 * (alpha.reshape(axes) + 1) / share
        beta = spread_over(
            "covars_weight", 0.0 if self.covars_weight is None else self.covars_weight, own
        )
        return rows.clip(0), np.broadcast_to(2 * beta.reshape(axes) / share, shape)


@dataclass(eq=False, repr=False, kw_only=True)
class PoissonHMM(HiddenMarkovModel):
    """An HMM whose columns are independent counts, with (states, columns) rates `lambdas_`.

    The prior adds `lambdas_prior` events and `lambdas_weight` steps to each state.
    """

    lambdas_init: Given = None
    lambdas_prior: ArrayLike = 0.0
    lambdas_weight: ArrayLike = 0.0

    lambdas_ = Block("y.rate", "rates", "kf")
    _blocks = (*_CHAIN, lambdas_)
    _sized_by = "lambdas_"

    def _frame(self, X: Any, *, reset: bool = False) -> Frame:
        counts = self._matrix(X, reset=reset)
        remedy = "A count is a whole number from 0 up."
        self._refuse_cells(counts, (counts < 0) | (counts % 1 > 0), remedy)
        return {"y": counts}

    def _template(self, states: int, size: int, **given: Given) -> pgm.Graph:
        return graphs.poisson_hmm(states, size, **given)

    def _priors(self, frame: Frame, model: pgm.Model | None) -> dict[str, Any]:
        events, steps = (
            spread_over(name, getattr(self, name), (self.n_components, self.n_features_in_))
            for name in ("lambdas_prior", "lambdas_weight")
        )
        is_flat = not (events.any() or steps.any())
        rates = None if is_flat else pgm.Gamma(1 + events, steps.clip(np.finfo(float).eps))
        return super()._priors(frame, model) | {"rates": rates}


@dataclass(eq=False, repr=False, kw_only=True)
class CategoricalHMM(HiddenMarkovModel):
    """An HMM over one column of symbols, with (states, symbols) probabilities `emissionprob_`.

    Whole numbers from 0 are the symbols 0 to `n_features` - 1; by default there are as many as a
    given `emissionprob_` has, or as the data need. Any other labels are sorted into `categories_`.
    """

    n_features: int | None = None
    emissionprob_init: Given = None
    emissionprob_prior: ArrayLike = 1.0

    emissionprob_ = Block("y.probabilities", "emissions", "ks")
    _blocks = (*_CHAIN, emissionprob_)
    _sized_by = "emissionprob_"
    _has_symbols = True

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `n_features` as it was given, and not as a fit found it."""
        return {**super().get_params(deep), "n_features": vars(self)["n_features"]}

    def _frame(self, X: Any, *, reset: bool = False) -> Frame:
        if isinstance(X, np.ndarray) and X.ndim == 2 and len(X) == 1:
            X = X.T  # hmmlearn takes one sequence as a row too.
        columns = self._columns(X, reset=reset)
        if len(columns) != 1:
            raise pgm.DataError(f"`X` must have one column of symbols, not {len(columns)}.")
        return {"y": columns.popitem()[1]}

    def _emitted(self, frame: Frame) -> tuple[Any, dict[str, Any]]:
        symbols = pgm.data.categories(self._column_names[0], frame["y"])
        if all(type(symbol) is int and 0 <= symbol < _MAX_NUMBERED for symbol in symbols):
            given = self._assigned.get("emissionprob_", self.emissionprob_init)
            if self._kept and self.init_params is not None and "e" not in self.init_params:
                given = self.emissionprob_
            given = (given if isinstance(given, pgm.Parameter) else pgm.Parameter(given)).value
            needed = given.shape[-1] if isinstance(given, np.ndarray) else symbols[-1] + 1
            if (asked := vars(self)["n_features"]) is not None:
                needed = whole_number("n_features", asked)
            elif np.ndim(table := getattr(given, "values", 0)) == 2:
                needed = max(needed, np.shape(table)[-1])
            symbols = list(range(needed))
        elif self._kept and self.init_params is not None and "e" not in self.init_params:
            symbols = self.categories_
        self.categories_: list[Any] = symbols
        return symbols, {"s": pgm.data.axis_of(pgm.Discrete("y", symbols))}

    def _build(self, size: int, labels: list[Any] | None, values: dict[str, Any]) -> None:
        self.model_ = pgm.Model(self._template(self.n_components, labels or size, **values))
        self.categories_, self.n_features_in_ = labels or list(range(size)), 1

    def _template(self, states: int, size: Any, **given: Given) -> pgm.Graph:
        return graphs.categorical_hmm(states, size, **given)

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None, currstate: int | None = None
    ) -> tuple[NDArray[Any], NDArray[np.intp]]:
        names, states = super().sample(n_samples, random_state, currstate)
        by_name = {str(symbol): symbol for symbol in self.categories_}
        return np.array([[by_name[name]] for name in names[:, 0]]), states


# The argument's default has hidden the property.
del CategoricalHMM.n_features
