"""The regularizers of hmmlearn and scikit-learn, as conjugate priors that need not be proper."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import pgm
from pgm_models.common.estimator import Floats


class _Matrices(pgm.InverseWishart):
    signed = ("dof", "scale")  # type: ignore[assignment]

    def check(self, block: Any) -> None:
        """Any `dof` will do."""

    def log_prob_of_free(self, value: Floats, free: NDArray[np.bool_]) -> float:
        dim, (signs, log_dets) = value.shape[-1], np.linalg.slogdet(value)
        if (signs <= 0).any():
            return -np.inf
        traces = np.trace(np.linalg.inv(value) @ self.scale_matrix(dim), axis1=-2, axis2=-1)
        terms = (self.dof + dim + 1) * log_dets + traces
        return float(-np.sum(terms, where=free.any(axis=(-2, -1))) / 2)


class _Variances(pgm.InverseGamma):
    signed = ("shape", "scale")

    def log_densities(self, value: Floats) -> Floats:
        shape, scale = self.arguments()
        return np.where(value > 0, -(shape + 1) * np.log(value) - scale / value, -np.inf)


def pseudo_scatter(covariance_type: str, rows: Any, scatter: Floats) -> Any:
    """The prior that adds `rows` and `scatter` to the two sums whose ratio is a covariance.

    `scatter` has the shape of the block, except that a spherical one has an entry for each column.
    """
    if not (np.any(rows) or np.any(scatter)):
        return None
    dim = scatter.shape[-1]
    if covariance_type in ("full", "tied"):
        if np.ptp(rows):
            raise pgm.DataError("Full covariances take one `covars_weight`, not one for each.")
        return _Matrices(float(np.max(rows)) - dim - 1, scatter)
    if covariance_type == "spherical":
        rows, scatter = np.multiply(rows, dim), scatter.sum(axis=-1, keepdims=True)
    return _Variances(np.divide(rows, 2) - 1, scatter / 2)


def dirichlet(name: str, concentration: Any) -> "pgm.Dirichlet | None":
    """None for the flat prior, which keeps the fit one of maximum likelihood."""
    values = pgm.data.floats(name, concentration)
    if not (values >= 1).all():
        raise pgm.DataError(f"`{name}` below 1 has no mode. For a pseudo-count c, give 1 + c.")
    return None if (values == 1).all() else pgm.Dirichlet(values)


def spread_over(name: str, value: Any, shape: tuple[int, ...], signed: bool = False) -> Floats:
    """An argument as finite numbers of this shape, from 0 up unless `signed`."""
    values = pgm.data.floats(name, value)
    if not np.isfinite(values).all() or not (signed or (values >= 0).all()):
        raise pgm.DataError(f"`{name}` must hold finite numbers{' from 0 up' * (not signed)}.")
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise pgm.DataError(
            f"`{name}` has shape {values.shape}. Give one number, or the shape {shape}."
        ) from None
