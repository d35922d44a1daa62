"""The linear-Gaussian conditional."""

from collections.abc import Mapping, Sequence

import numpy as np

from pgm.arrays import Array, FloatArray
from pgm.errors import ModelError
from pgm.families.gaussian.covariances import floored
from pgm.families.gaussian.m_step import GaussianMaximizer, has_conjugate_priors
from pgm.families.gaussian.regression import (
    mean_residual,
    residual_scatter,
    roots,
    separate_regressions,
)
from pgm.graph.closed_form import Group, Maximizer
from pgm.graph.conjugate import Conjugate
from pgm.graph.family import Family, Given, Params, Signature
from pgm.graph.parameters import Shape
from pgm.graph.statistics import Moments, row_moments
from pgm.graph.variables import Real

#: `update` knows no floor, so it stays positive definite by shrinking at most this far at once.
_LEAST_SHRINKAGE = 1e-12


def _solved(matrix: FloatArray, rows: FloatArray) -> FloatArray:
    """Each row over the matrix, or over one of its own."""
    if matrix.ndim == 2:
        return np.asarray(np.linalg.solve(matrix, rows.T).T)
    return np.asarray(np.linalg.solve(matrix, rows[..., None])[..., 0])


def _columns(lags: Sequence[int], dim: int) -> list[int]:
    """Where the regressors are among the last values, the latest first."""
    return [(lag - 1) * dim + entry for lag in lags for entry in range(dim)]


def _lyapunov(motion: FloatArray, noise: FloatArray) -> FloatArray:
    """X = motion @ X @ motion.T + noise. Each doubling adds as many terms as there were."""
    while np.vdot(motion, motion) > 1e-60:
        noise, motion = noise + motion.dot(noise).dot(motion.T), motion.dot(motion)
    return noise


class LinearGaussian(Family):
    """y ~ N(mean + weights @ x, covariance).

    Args:
        mean: (dim,) for each parameter set.
        weights: (dim, width of the regressors).
        covariance: (dim, dim) if `structure` is "full", (dim,) variances if "diag", and one
            variance if "spherical". `Parameter(by=[])` ties it across the switches' states.
        structure: The form of the covariance.
    """

    linear, row_blocks = ("mean", "weights"), ("covariance",)

    def __init__(
        self,
        mean: Given = None,
        weights: Given = None,
        covariance: Given = None,
        *,
        structure: str = "full",
    ) -> None:
        super().__init__(mean=mean, weights=weights, covariance=covariance)
        if structure not in ("full", "diag", "spherical"):
            raise ModelError(f"`structure` is 'full', 'diag' or 'spherical', not {structure!r}.")
        self.structure = structure

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self.require(signature, Real)
        dim = signature.dim
        noise = {
            "full": Shape((dim, dim), "covariance"),
            "diag": Shape((dim,), "nonnegative"),
            "spherical": Shape((1,), "nonnegative"),
        }[self.structure]
        return {
            "mean": Shape((dim,)),
            "weights": Shape((dim, signature.width)),
            "covariance": noise,
        }

    def _matrix(self, params: Params) -> FloatArray:
        if self.structure == "full":
            return params["covariance"]
        return params["covariance"][..., None] * np.eye(params["mean"].shape[-1])

    def _compact(self, matrix: FloatArray) -> FloatArray:
        """The covariance block that is nearest to a matrix."""
        if self.structure == "full":
            return matrix
        return np.diag(matrix) if self.structure == "diag" else np.diag(matrix).mean(keepdims=True)

    def _root(self, params: Params) -> FloatArray:
        try:
            return np.asarray(np.linalg.cholesky(self._matrix(params)), dtype=np.float64)
        except np.linalg.LinAlgError:
            raise ModelError(
                "A LinearGaussian with a singular covariance has no density. Give every direction "
                "some variance, or use pgm.JunctionTree, which allows zero noise."
            ) from None

    def init(
        self,
        signature: Signature,
        y: Array,
        x: FloatArray,
        weights: FloatArray,
        rng: np.random.Generator,
    ) -> Params:
        """The mean and variances of `y`, with small random weights in the units of the data."""
        moments, width = row_moments(y, x, weights), signature.width
        variances = np.diag(moments.scatter[0]) / (moments.weight[0] or 1.0)
        centre = moments.mean[0]
        varies = variances > (1e-15 * centre) ** 2
        spread = np.sqrt(np.where(varies, variances, 1.0))
        slopes = rng.uniform(-0.5, 0.5, (signature.dim, width)) * varies[:width] / max(width, 1)
        slopes *= spread[width:, None] / spread[:width]
        return {
            "mean": centre[width:] - slopes @ centre[:width],
            "weights": slopes,
            "covariance": self._compact(np.diag(spread[width:] ** 2)),
        }

    def linear_gaussian(self, sets: Params) -> tuple[FloatArray, FloatArray, FloatArray]:
        return sets["mean"], sets["weights"], self._matrix(sets)

    @property
    def only_arranges(self) -> bool:
        return type(self).linear_gaussian is LinearGaussian.linear_gaussian

    def moments(self, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        covariance = self._matrix(params)
        mean = params["mean"] + x @ params["weights"].T
        return mean, np.broadcast_to(covariance, (len(x), *covariance.shape[-2:]))

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        root = self._root(params)
        white = _solved(root, y - self.moments(params, x)[0])
        constant = np.log(np.diagonal(root, 0, -2, -1) * np.sqrt(2 * np.pi)).sum(axis=-1)
        return np.asarray(-0.5 * (white**2).sum(axis=1) - constant)

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        values, vectors = np.linalg.eigh(self._matrix(params))
        noise = rng.standard_normal((len(x), values.shape[-1])) * np.sqrt(values.clip(0))
        turned = noise @ vectors.T if vectors.ndim == 2 else (vectors @ noise[..., None])[..., 0]
        return np.asarray(self.moments(params, x)[0] + turned)

    def update(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        if not weights.any():
            return params
        moments, free = row_moments(y, x, weights), np.ones((1, 1, 1 + x.shape[1]), dtype=bool)
        mean, slopes = separate_regressions(
            moments, params["mean"][None], params["weights"][None], free[..., 0], free[..., 1:]
        )
        sample, old = residual_scatter(moments, mean, slopes) / weights.sum(), self._matrix(params)
        covariance = floored(sample, old[None], _LEAST_SHRINKAGE * np.diag(old)[None])[0]
        return {"mean": mean[0], "weights": slopes[0], "covariance": self._compact(covariance)}

    def gradient(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        if (matrix := self._matrix(params)).ndim > 2:
            weighted = _solved(matrix, y - self.moments(params, x)[0]).T * weights
            return {"mean": weighted.sum(axis=1), "weights": weighted @ x}
        inverse_root = np.linalg.inv(self._root(params))
        precision = inverse_root.T @ inverse_root
        pulls = (y - self.moments(params, x)[0]) @ precision
        weighted = pulls.T * weights
        by_matrix = (weighted @ pulls - weights.sum() * precision) / 2
        repeats = len(precision) if self.structure == "spherical" else 1
        return {
            "mean": weighted.sum(axis=1),
            "weights": weighted @ x,
            "covariance": repeats * self._compact(by_matrix),
        }

    def moments_gradient(self, sets: Params, moments: Moments) -> tuple[float, Params]:
        """Where there is no noise, these are of the density in the directions that have some."""
        mean, weights, covariance = self.linear_gaussian(sets)
        (_, dim, width), total = weights.shape, moments.weight
        root, inverse = roots(covariance)
        precision, noisy = inverse.mT @ inverse, np.asarray(inverse.any(axis=2))
        scatter, gap = (
            residual_scatter(moments, mean, weights),
            mean_residual(moments, mean, weights),
        )
        by_mean = total[:, None] * (precision @ gap[..., None])[..., 0]
        crossed = moments.scatter[:, width:, :width] - weights @ moments.scatter[:, :width, :width]
        # Beside a tiny variance, what rounding leaves of the moments would pass for a steep slope.
        spreads = np.sqrt(np.abs(np.diagonal(moments.scatter, axis1=1, axis2=2)))[..., None]
        sizes = spreads[:, width:] + np.abs(weights) @ spreads[:, :width]
        excess = scatter - total[:, None, None] * covariance
        excess[np.abs(excess) < 2e-14 * sizes * sizes.mT] = 0.0
        by_matrix = precision @ excess @ precision / 2
        if self.structure != "full":
            by_matrix = np.diagonal(by_matrix, axis1=1, axis2=2)
            by_matrix = by_matrix if self.structure == "diag" else by_matrix.sum(1, keepdims=True)
        gradient = {
            "mean": by_mean,
            "weights": precision @ crossed + by_mean[..., None] * moments.mean[:, None, :width],
            "covariance": by_matrix,
        }
        if is_noisy := noisy.all():
            volume = 2 * np.linalg.slogdet(root)[1]
        else:
            volume = np.linalg.slogdet(root @ root.mT + ~noisy[..., None] * np.eye(dim))[1]
        value = total @ (volume + noisy.sum(axis=1) * np.log(2 * np.pi)) + np.vdot(
            precision, scatter
        )
        if not is_noisy:
            across = np.eye(dim) - covariance @ precision
            stray = np.diagonal(across @ scatter @ across.mT, axis1=1, axis2=2)
            if (stray > 1e-10 * np.diagonal(moments.scatter, axis1=1, axis2=2)[:, width:]).any():
                value = np.inf
        return -float(value) / 2, gradient

    def has(self, ability: str) -> bool:
        if ability == "start_gradient":
            own = "linear_gaussian", "stationary", "autoregressive_start"
            return all(getattr(type(self), name) is getattr(LinearGaussian, name) for name in own)
        return super().has(ability)

    def _long_run(
        self, sets: Params, lags: Sequence[int]
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The matrix that moves the last values, the latest first; their mean and covariance."""
        mean, weights, covariance = (part[0] for part in self.linear_gaussian(sets))
        dim, size = len(mean), len(mean) * max(lags)
        motion, noise, drift = np.eye(size, k=-dim), np.zeros((size, size)), np.zeros(size)
        motion[:dim, _columns(lags, dim)], noise[:dim, :dim], drift[:dim] = (
            weights,
            covariance,
            mean,
        )
        radius = np.abs(np.linalg.eigvals(motion)).max()
        if radius >= 1 - 1e-12:
            raise ModelError(
                f"A transition whose weights have an eigenvalue of size {radius:.6g} has no "
                "stationary distribution. Keep it below 1, or start with pgm.diffuse(...)."
            )
        centre = np.asarray(np.linalg.solve(np.eye(size) - motion, drift), float)
        return motion, centre, _lyapunov(motion, noise)

    def start_gradient(
        self, sets: Params, lags: Sequence[int], by_step: Mapping[int, Params]
    ) -> Params:
        """The gradient by its one set, from those by each step's `autoregressive_start`."""
        (motion, centre, noise), dim = self._long_run(sets, lags), sets["mean"].shape[1]
        by_centre, by_noise = np.zeros(centre.shape), np.zeros(noise.shape)
        for step, flows in by_step.items():
            both, past = slice((step + 1) * dim), slice(dim, (step + 1) * dim)
            # The start's mean and covariance are those of `residual` times the last values.
            residual = np.eye(dim, (step + 1) * dim)
            if step:
                inverse = roots(noise[past, past])[1]
                residual[:, dim:] = -noise[:dim, past] @ inverse.T @ inverse
                by_slopes = flows["weights"] - np.outer(flows["mean"], centre[past])
                by_noise[both, past] += residual.T @ by_slopes @ inverse.T @ inverse
            by_centre[both] += flows["mean"] @ residual
            by_noise[both, both] += residual.T @ flows["covariance"] @ residual
        by_drift = np.linalg.solve(np.eye(len(motion)) - motion.T, by_centre)[:dim]
        by_shocks = _lyapunov(motion.T, (by_noise + by_noise.T) / 2)[:dim]
        by_motion = 2 * by_shocks @ motion @ noise + np.outer(by_drift, centre)
        repeats = dim if self.structure == "spherical" else 1
        return {
            "mean": np.asarray(by_drift, float),
            "weights": by_motion[:, _columns(lags, dim)],
            "covariance": repeats * self._compact(by_shocks[:, :dim]),
        }

    def autoregressive_start(self, sets: Params, lags: Sequence[int], step: int) -> Params:
        (_, centre, noise), dim = self._long_run(sets, lags), self.linear_gaussian(sets)[0].shape[1]
        past, slopes = slice(dim, (step + 1) * dim), np.empty((dim, 0))
        if step:
            inverse = roots(noise[past, past])[1]
            slopes = noise[:dim, past] @ inverse.T @ inverse
        covariance = noise[:dim, :dim] - slopes @ noise[past, :dim]
        # What the past determines has no noise, though rounding leaves a trace.
        noisy = covariance.diagonal() > 1e-14 * noise.diagonal()[:dim]
        return {
            "mean": centre[:dim] - slopes @ centre[past],
            "weights": slopes,
            "covariance": (covariance + covariance.T) / 2 * (noisy[:, None] & noisy),
        }

    def maximizer(self, group: Group) -> Maximizer | None:
        return GaussianMaximizer(group) if has_conjugate_priors(group) else None

    def conjugates(self, group: Group) -> list[Conjugate]:
        from pgm.families.conjugate.joint import gaussian_conjugates

        return gaussian_conjugates(group)

    def stationary(self, sets: Params) -> Params:
        return self.autoregressive_start(sets, [1], 0)
