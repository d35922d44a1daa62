"""The conjugate priors. Their arguments broadcast against the block that they are put on."""

from dataclasses import dataclass, fields
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import BoolArray, FloatArray, read_only
from pgm.containers.cells import floats
from pgm.containers.labels import Labelled, snapshot
from pgm.errors import DataError, ModelError
from pgm.graph.parameters import Block, Prior


def _special() -> Any:
    """SciPy's special functions, which are too slow to import with the table family."""
    from scipy import special

    return special


def _ratio(top: FloatArray, bottom: FloatArray) -> FloatArray:
    """top / bottom, and 0 at a structural zero."""
    zeros = np.zeros(np.broadcast(top, bottom).shape)
    return np.asarray(np.divide(top, bottom, out=zeros, where=bottom > 0))


@cache
def _argument_names(kind: Any) -> list[str]:
    return [item.name for item in fields(kind)]


@dataclass(frozen=True, eq=False, repr=False)
class StandardPrior(Prior):
    """A prior with checked numeric arguments, whose `log_prob` takes exact zeros as structural."""

    #: The ranges of the blocks that it suits.
    suits: ClassVar[tuple[str, ...]] = ()
    #: Arguments that may be any finite number; the rest are positive.
    signed: ClassVar[tuple[str, ...]] = ()
    #: Arguments that leave the density unbounded if they are below 1.
    exponents: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        # Arguments with labels are put in order when the prior meets its variables.
        labelled: dict[str, Labelled] = {}
        object.__setattr__(self, "labelled", labelled)
        for item in fields(self):
            try:
                given = snapshot(getattr(self, item.name), item.name)
                if isinstance(given, Labelled):
                    labelled[item.name], given = given, given.values
                value = np.array(floats(item.name, given))
            except DataError:
                value = np.array(np.nan)
            if not self._allows(item.name, value):
                kind = "finite" if item.name in self.signed else "positive"
                raise ModelError(
                    f"`{item.name}` of {type(self).__name__} must hold {kind} numbers, not "
                    f"{getattr(self, item.name)!r}."
                )
            object.__setattr__(self, item.name, read_only(value))

    def _allows(self, name: str, value: FloatArray) -> bool:
        return bool(np.isfinite(value).all() and (name in self.signed or (value > 0).all()))

    def arguments(self) -> tuple[FloatArray, ...]:
        """Its arguments as arrays, in the constructor's order."""
        kind: Any = type(self)
        return tuple([getattr(self, name) for name in _argument_names(kind)])

    def check(self, block: Block) -> None:
        self.check_form(block)
        for name in self.exponents:
            if (getattr(self, name) < 1).any():
                raise ModelError(
                    f"{block.owner} has a {type(self).__name__} prior with `{name}` below 1, which "
                    "has no mode to find. For a pseudo-count c, use 1 + c. pgm.variational_bayes "
                    "needs no mode where the prior is conjugate."
                )

    def _check_range(self, block: Block) -> None:
        name = type(self).__name__
        if block.constraint not in self.suits:
            remedy = {"simplex": "Dirichlet", "probability": "Beta", "covariance": "InverseWishart"}
            remedy["nonnegative"] = "Gamma for rates or InverseGamma for variances"
            raise ModelError(
                f"{block.owner} cannot have the prior {name}. Use "
                f"{remedy.get(block.constraint, 'Normal')}."
            )

    def check_form(self, block: Block) -> None:
        self._check_range(block)
        for item, value in zip(fields(self), self.arguments(), strict=True):
            try:
                np.broadcast_to(value, block.shape)
            except ValueError:
                raise ModelError(
                    f"{block.owner} has shape {block.shape}, but `{item.name}` of its prior has "
                    f"shape {value.shape}. Give one number, or one for each entry."
                ) from None

    @property
    def separable(self) -> bool:
        """Whether its entries are independent."""
        return type(self).log_densities is not StandardPrior.log_densities

    def log_densities(self, value: FloatArray) -> FloatArray:
        """The log density of each entry."""
        raise NotImplementedError

    def log_prob_of_free(self, value: FloatArray, free: BoolArray) -> float:
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(self.log_densities(value).sum(where=free))

    def log_prob(self, value: FloatArray) -> float:
        return self.log_prob_of_free(value, (value != 0) | ("real" in self.suits))


@dataclass(frozen=True, eq=False, repr=False)
class Dirichlet(StandardPrior):
    """For the rows of a table. The mode adds `concentration - 1` to each count."""

    concentration: ArrayLike = 1.0
    suits = ("simplex",)
    exponents = ("concentration",)

    def log_prob_of_free(self, value: FloatArray, free: BoolArray) -> float:
        special, alpha = _special(), self.arguments()[0] + np.zeros(value.shape)
        terms = special.xlogy(alpha - 1, value) - special.gammaln(alpha)
        totals = alpha.sum(axis=-1, where=free)
        return float(terms.sum(where=free) + special.gammaln(totals).sum(where=totals > 0))

    def log_constant(self, value: FloatArray, free: BoolArray) -> float:
        # The free entries share what the frozen ones leave, on a smaller simplex.
        totals = (self.arguments()[0] + np.zeros(value.shape)).sum(axis=-1, where=free)
        spare = value.sum(axis=-1, where=free)
        return float(np.vdot(1 - totals, np.log(np.where(spare > 0, spare, 1.0))))

    def gradient(self, value: FloatArray) -> FloatArray:
        return _ratio(self.arguments()[0] - 1, value)


@dataclass(frozen=True, eq=False, repr=False)
class StickBreaking(StandardPrior):
    """For the rows of a table: a Dirichlet process, cut off at the last state.

    Each state takes a Beta(1, `concentration`) share of what the earlier ones leave.
    """

    concentration: float = 1.0
    suits = ("simplex",)

    def check(self, block: Block) -> None:
        raise _needs_posterior(self, block, "with no tied entry or stationary start")

    def check_form(self, block: Block) -> None:
        self._check_range(block)
        if np.ndim(self.concentration) or block.frozen is not None:
            raise ModelError(
                f"{block.owner} has a StickBreaking prior, which takes one `concentration` and no "
                "frozen entries. Use Dirichlet."
            )


def _needs_posterior(prior: Prior, block: Block, where: str) -> ModelError:
    return ModelError(
        f"{block.owner} has a {type(prior).__name__} prior, which only pgm.variational_bayes and "
        f"pgm.sample_parameters take, {where}."
    )


@dataclass(frozen=True, eq=False, repr=False)
class Beta(StandardPrior):
    """For probabilities. The mode adds `a - 1` successes and `b - 1` failures."""

    a: ArrayLike = 1.0
    b: ArrayLike = 1.0
    suits = ("probability",)
    exponents = ("a", "b")

    def log_densities(self, value: FloatArray) -> FloatArray:
        special, (a, b) = _special(), self.arguments()
        kernel = special.xlogy(a - 1, value) + special.xlog1py(b - 1, -value)
        return np.asarray(kernel - special.betaln(a, b))

    def log_prob(self, value: FloatArray) -> float:
        return self.log_prob_of_free(value, (value > 0) & (value < 1))

    def gradient(self, value: FloatArray) -> FloatArray:
        a, b = self.arguments()
        return _ratio(a - 1, value) - _ratio(b - 1, 1 - value)


@dataclass(frozen=True, eq=False, repr=False)
class Gamma(StandardPrior):
    """For rates. The mode adds `shape - 1` events and `rate` rows."""

    shape: ArrayLike
    rate: ArrayLike
    suits = ("nonnegative",)
    exponents = ("shape",)

    def log_densities(self, value: FloatArray) -> FloatArray:
        special, (shape, rate) = _special(), self.arguments()
        kernel = special.xlogy(shape - 1, value) - rate * value
        return np.asarray(kernel + shape * np.log(rate) - special.gammaln(shape))

    def gradient(self, value: FloatArray) -> FloatArray:
        shape, rate = self.arguments()
        return _ratio(shape - 1, value) - rate


@dataclass(frozen=True, eq=False, repr=False)
class InverseGamma(StandardPrior):
    """For variances. The mode is (squares + 2 `scale`) / (rows + 2 `shape` + 2)."""

    shape: ArrayLike
    scale: ArrayLike
    suits = ("nonnegative",)

    def _check_range(self, block: Block) -> None:
        # A covariance of one dimension is a variance.
        if block.constraint != "covariance" or block.shape[-1] > 1:
            super()._check_range(block)

    def log_densities(self, value: FloatArray) -> FloatArray:
        shape, scale = self.arguments()
        kernel = np.where(value > 0, -(shape + 1) * np.log(value) - scale / value, -np.inf)
        return np.asarray(kernel + shape * np.log(scale) - _special().gammaln(shape))

    def gradient(self, value: FloatArray) -> FloatArray:
        shape, scale = self.arguments()
        return _ratio(_ratio(scale, value) - shape - 1, value)


@dataclass(frozen=True, eq=False, repr=False)
class Normal(StandardPrior):
    """For means and weights, each on its own. An infinite variance leaves an entry unpenalized."""

    mean: ArrayLike = 0.0
    variance: ArrayLike = 1.0
    suits = ("real", "log")
    signed = ("mean",)

    def _allows(self, name: str, value: FloatArray) -> bool:
        return bool((value > 0).all()) if name == "variance" else super()._allows(name, value)

    def log_densities(self, value: FloatArray) -> FloatArray:
        mean, variance = self.arguments()
        terms = (value - mean) ** 2 / variance + np.log(2 * np.pi * variance)
        return np.where(np.isfinite(variance) & np.isfinite(value), -0.5 * terms, 0.0)

    def gradient(self, value: FloatArray) -> FloatArray:
        mean, variance = self.arguments()
        return np.where(np.isfinite(value), mean - value, 0.0) / variance


@dataclass(frozen=True, eq=False, repr=False)
class InverseWishart(StandardPrior):
    """For covariance matrices. The mode is (scatter + `scale`) / (rows + `dof` + dim + 1).

    `dof` is one number above dim - 1. `scale` is a matrix, or a number that multiplies the
    identity.
    """

    dof: float
    scale: ArrayLike
    suits = ("covariance",)
    signed = ("scale",)

    def scale_matrix(self, dim: int) -> FloatArray:
        scale = self.arguments()[1]
        return scale if scale.ndim > 1 else scale * np.eye(dim)

    def check_form(self, block: Block) -> None:
        super().check_form(block)
        dim = block.shape[-1]
        scale = self.scale_matrix(dim)
        symmetric = scale.shape[-2:] == (dim, dim) and np.allclose(scale, scale.mT)
        if np.ndim(self.dof) or self.dof <= dim - 1:
            raise ModelError(f"{block.owner} needs a prior with one `dof` above {dim - 1}.")
        if not symmetric or np.linalg.eigvalsh(scale).min() <= 0:
            raise ModelError(f"{block.owner} needs a prior with a positive definite `scale`.")

    def log_prob_of_free(self, value: FloatArray, free: BoolArray) -> float:
        dim, learned = value.shape[-1], free.any(axis=(-2, -1))
        scale = np.broadcast_to(self.scale_matrix(dim), value.shape)[learned]
        signs, log_dets = np.linalg.slogdet(value[learned])
        if (signs <= 0).any():
            return -np.inf
        traces = np.trace(np.linalg.solve(value[learned], scale), axis1=-2, axis2=-1)
        terms = (
            self.dof * np.linalg.slogdet(scale / 2)[1] - (self.dof + dim + 1) * log_dets - traces
        )
        return float((terms / 2 - _special().multigammaln(self.dof / 2, dim)).sum())

    def gradient(self, value: FloatArray) -> FloatArray:
        dim, inverse = value.shape[-1], np.linalg.inv(value)
        spread = inverse @ self.scale_matrix(dim) @ inverse
        return np.asarray((spread - (self.dof + dim + 1) * inverse) / 2)


@dataclass(frozen=True, eq=False, repr=False)
class NormalInverseWishart(StandardPrior):
    """For a Gaussian's mean, weights and covariance together. Put it on the covariance.

    The covariance is InverseWishart(`dof`, `scale`), and the mean is N(`mean`, covariance /
    `strength`). Each column of any weights is N(0, covariance / `strength`), where `strength` may
    have an entry for the mean and then one for each column. A diagonal variance is
    InverseGamma(`dof` / 2, `scale` / 2), and a spherical one has both multiplied by the dimension.
    """

    mean: ArrayLike
    strength: ArrayLike
    dof: float
    scale: ArrayLike
    suits = ("covariance", "nonnegative", "real")
    signed = ("mean", "scale")

    def check(self, block: Block) -> None:
        raise _needs_posterior(self, block, "on a LinearGaussian that reads no block from the data")

    def check_form(self, block: Block) -> None:
        self._check_range(block)
