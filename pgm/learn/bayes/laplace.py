"""Laplace's approximation to the posterior of the parameters, and what follows from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from pgm.arguments import count_of, generator
from pgm.arrays import BoolArray, FloatArray, Seed, safe_log
from pgm.display import Summarized, Summary
from pgm.errors import ConvergenceWarning, ModelError, UnsupportedError
from pgm.errors import warn as warn_user
from pgm.graph.closed_form import free_entries, tie_numbers
from pgm.graph.model import Model
from pgm.learn.bayes.boundary import Density, inside, on_edges
from pgm.learn.bayes.prediction import Prediction, Predictor, normalized
from pgm.learn.gradient.objective import Curvature, Objective
from pgm.learn.gradient.packing import Packing
from pgm.learn.gradient.targets import along, balanced_step
from pgm.learn.gradient.transforms import ElementwiseTransform
from pgm.learn.identifiability import unidentified

#: A scaled curvature below these cannot be told from zero: if exact, or from differences.
_EXACT_RESOLUTION, _DIFFERENCE_RESOLUTION = 1e-13, 1e-8
_JACOBIAN_ENTRIES = 1 << 21
#: A density falls from an edge as an exponential does, whose log integral Laplace misses by this.
_EDGE_SHORTFALL = 1 - np.log(2 * np.pi) / 2


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A symmetric matrix, inverted in the directions where it is positive.

    Attributes:
        root: (size, rank); `root @ root.T` is that inverse.
        values: The ascending eigenvalues, after scaling the diagonal to one.
        undetermined: (size,) which coordinates take part in the other directions.
        log_determinant: Meaningful at full rank.
    """

    root: FloatArray
    values: FloatArray
    undetermined: BoolArray
    log_determinant: float

    @classmethod
    def of(
        cls,
        matrix: FloatArray,
        resolution: float = _EXACT_RESOLUTION,
        least: FloatArray | float = 0.0,
    ) -> "Spectrum":
        """`least` is a diagonal that the matrix is known to exceed, whatever rounding says."""
        scale = np.sqrt(np.abs(np.diag(matrix)))
        scale[scale == 0] = 1.0
        values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
        values[np.abs(values) <= resolution * np.abs(values).max(initial=0)] = 0.0
        if (floor := np.min(least / scale**2, initial=np.inf)) > 0:
            values = values.clip(floor)
        kept = values > 0
        return cls(
            vectors[:, kept] / np.sqrt(values[kept]) / scale[:, None],
            values,
            (vectors[:, ~kept] ** 2).sum(axis=1) > 1e-6,
            float(np.log(values[kept]).sum() + 2 * np.log(scale).sum()),
        )


@dataclass(frozen=True, eq=False, repr=False)
class Laplace(Summarized):
    """A Gaussian over the packed parameters, centred on a mode. `laplace` makes it.

    Attributes:
        packing: Its coordinates, which `packing.names` labels.
        log_likelihood: At the mode, without priors.
        flat: The keys with neither a prior nor decay. The evidence gives them a density of 1.
    """

    packing: Packing
    log_likelihood: float
    flat: tuple[str, ...]
    _spectrum: Spectrum
    _log_peak: float
    _no_evidence: str

    @property
    def model(self) -> Model:
        """The mode."""
        return self.packing.model

    @cached_property
    def mean(self) -> FloatArray:
        return self.packing.pack(self.model)

    @cached_property
    def covariance(self) -> FloatArray:
        """(size, size), within the directions in which the objective curves down."""
        return self._spectrum.root @ self._spectrum.root.T

    @property
    def negative_curvature(self) -> FloatArray:
        """The scaled eigenvalues of minus the Hessian that are negative. A maximum has none."""
        return self._spectrum.values[self._spectrum.values < 0]

    @property
    def undetermined(self) -> list[str]:
        """The coordinates that take part in a direction of zero or negative curvature."""
        return list(compress(self.packing.names, self._spectrum.undetermined))

    @property
    def log_evidence(self) -> float:
        """The log of the integral of likelihood times prior, around this one mode."""
        if self._no_evidence:
            raise UnsupportedError(f"There is no Laplace evidence. {self._no_evidence}")
        volume = self.packing.size * np.log(2 * np.pi) - self._spectrum.log_determinant
        return float(self._log_peak + volume / 2)

    @cached_property
    def standard_errors(self) -> dict[str, FloatArray]:
        """By key, in the blocks' own shapes and units: 0 if fixed, infinite if undetermined."""
        errors = {}
        for key, transform in self.packing.transforms.items():
            part = self.packing.slices[key]
            root, lost = self._spectrum.root[part], self._spectrum.undetermined[part]
            if isinstance(transform, ElementwiseTransform):
                sizes = transform.spread(np.linalg.norm(root, axis=1))
                sizes, is_lost = (
                    sizes * transform.slope(transform.start),
                    transform.spread(lost.astype(np.float64)) > 0,
                )
            else:
                slopes = np.stack(
                    [along(transform.unpack, self.mean[part], u) for u in np.eye(len(root))], -1
                )
                sizes, is_lost = np.linalg.norm(slopes @ root, axis=-1), (slopes != 0) @ lost
            errors[key] = np.where(is_lost, np.inf, sizes)
        return errors

    def sample(self, n: int, rng: Seed = None) -> list[Model]:
        """Models drawn from the Gaussian."""
        count_of("n", n, 0)
        noise = generator(rng).standard_normal((n, self._spectrum.root.shape[1]))
        return [self.packing.unpack(self.mean + self._spectrum.root @ row) for row in noise]

    def error_bars(self, function: Callable[[Model], ArrayLike]) -> tuple[FloatArray, FloatArray]:
        """Any smooth function's value at the mode, and its standard deviation, to first order."""

        def at(point: FloatArray) -> FloatArray:
            return np.asarray(function(self.packing.unpack(point)), dtype=np.float64)

        value = at(self.mean)
        # The step is in standard deviations, which do not depend on the units of the data.
        spreads = np.linalg.norm(self._spectrum.root, axis=1)
        sizes = np.abs(self.mean[spreads > 0]) / spreads[spreads > 0]
        step = balanced_step(1.0, sizes.max(initial=0.0))
        squares = (along(at, self.mean, axis, step) ** 2 for axis in self._spectrum.root.T)
        return value, np.sqrt(sum(squares, np.zeros_like(value)))

    def predict(self, x: ArrayLike, child: str | None = None) -> Prediction:
        """The prediction of a GLM or MLP factor at (rows, width) regressors.

        The outputs are taken as linear in the weights, and their Gaussian is passed through the
        link. That moves class probabilities towards even where the data are few.
        """
        predictor = Predictor(self.model.graph, child, x)
        params = predictor.params(self.model)
        places = self.packing.places(predictor.number)[0]
        slots, slopes = (part[places] for part in self.packing.entries(self.model))
        root = self._spectrum.root[slots[slots >= 0]] * slopes[slots >= 0, None]
        k = predictor.family.predictor(params, predictor.x[:1]).shape[1]
        parts = 1 + len(predictor.x) * k * len(slots) // _JACOBIAN_ENTRIES
        covariances = []
        for rows in np.array_split(predictor.x, parts):
            blocks = predictor.family.jacobian(params, rows)
            flat = [blocks[name].reshape(len(rows), k, params[name].size) for name in params]
            spread = np.concatenate(flat, axis=2)[..., slots >= 0] @ root
            covariances.append(spread @ spread.mT)
        return predictor.blurred(self.model, np.concatenate(covariances))

    def summary(self) -> Summary:
        evidence = "" if self._no_evidence else f", log evidence {self.log_evidence:.6g}"
        rows = (
            (f"{key}{list(at)}", float(self.model.parameters[key][at]), float(error))
            for key, errors in self.standard_errors.items()
            for at, error in np.ndenumerate(errors)
            if error > 0
        )
        title = f"Laplace approximation: {self.packing.size} parameters{evidence}"
        return Summary(title, ("parameter", "mode", "standard error"), rows)


def started_at(objective: Objective, model: Model | None) -> Objective:
    if not isinstance(objective, Objective):
        raise ModelError(
            f"This needs an objective, not a {type(objective).__name__}. For a fit, pass "
            "pgm.learn.Objective(fit.model, data)."
        )
    return objective if model is None else objective.at(model)


def laplace(
    objective: Objective,
    model: Model | None = None,
    *,
    curvature: Curvature = "hessian",
    warn: bool = True,
) -> Laplace:
    """The Gaussian with the objective's curvature at `model`, which should be a maximum of it.

    If that has a free entry on the edge of its range, the Gaussian is centred instead where the
    density of that block's coordinates peaks, and has the Hessian there.

    Args:
        model: None means the objective's own start.
        curvature: "hessian", or "outer-product", which is never negative.
        warn: Whether to warn, by name, of undetermined parameters, and if `model` is no maximum.
    """
    objective = started_at(objective, model)
    gradient = objective.gradient(objective.vector)
    if edges := on_edges(objective):
        objective = inside(objective, edges)
        density = Density(objective, edges)
        gradient = density.value_and_gradient(objective.vector)[1]
        spectrum = Spectrum.of(density.outer_product(objective.vector), _DIFFERENCE_RESOLUTION)
    else:
        exact = objective.has_exact("hessian_vector" if curvature == "hessian" else "fisher")
        resolution = _EXACT_RESOLUTION if exact else _DIFFERENCE_RESOLUTION
        least = objective.precisions if curvature == "outer-product" else 0.0
        spectrum = Spectrum.of(objective.precision(objective.vector, curvature), resolution, least)
    packing, point = objective.packing, objective.vector
    flat = [
        key
        for key, part in packing.slices.items()
        if key not in objective.priors and not objective.precisions[part].all()
    ]
    defect = _defect(packing, spectrum)
    # Just short of a maximum, the Hessian hides a direction in which nothing changes.
    if (lost := unidentified(packing, objective.hidden, flat)).any():
        spectrum = replace(spectrum, undetermined=spectrum.undetermined | lost)
        listed = ", ".join(list(compress(packing.names, lost))[:6])
        defect = defect or f"The observed variables do not identify parameters such as {listed}."
    if defect and (names := objective.offset_columns()):
        defect = f"The columns {names[:6]} lie too far from zero; centre them. {defect}"
    if warn and defect:
        warn_user(f"{defect} Their standard errors are infinite.")
    elif warn and (gain := np.sum((gradient @ spectrum.root) ** 2) / 2) > 0.1:
        warn_user(
            f"The model is not at a maximum: a Newton step would gain about {gain:.3g}. Optimize "
            "it first.",
            ConvergenceWarning,
        )
    decayed = objective.precisions[objective.precisions > 0]
    peak = objective.value(point) + objective.log_volume(point)[0]
    peak += float(np.log(decayed / (2 * np.pi)).sum()) / 2
    for key, prior in objective.priors.items():
        free = free_entries(packing.model.graph.blocks[key])
        peak += prior.log_constant(objective.model.parameters[key], free)
    for key, entries in edges.items():
        peak += _EDGE_SHORTFALL * len(
            np.unique(tie_numbers(packing.model.graph.blocks[key])[entries])
        )
    likelihood = objective.log_likelihood(objective.model)
    return Laplace(
        packing, likelihood, tuple(flat), spectrum, peak, defect or _unnormalized(objective)
    )


def _defect(packing: Packing, spectrum: Spectrum) -> str:
    """What keeps the curvature from being positive definite, or nothing."""
    if not spectrum.undetermined.any():
        return ""
    names = list(compress(packing.names, spectrum.undetermined))
    listed = ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")
    if negative := int((spectrum.values < 0).sum()):
        return (
            f"The Hessian is not positive definite: it has negative curvature in {negative} "
            f"directions (down to {spectrum.values[0]:.3g}, scaled), so the model is no maximum. "
            f"Optimize further, or use curvature='outer-product'. They involve {listed}."
        )
    return (
        f"The Hessian is singular, not positive definite: the data leave "
        f"{(spectrum.values == 0).sum()} directions undetermined, as with collinear inputs or "
        f"redundant parameters. Add decay or freeze some. They involve {listed}."
    )


def _unnormalized(objective: Objective) -> str:
    """Why the prior does not integrate to one over the coordinates, or nothing."""
    for key in objective.priors:
        block, coordinates = objective.model.graph.blocks[key], objective.packing.transforms[key]
        if block.index is not None:
            return f"The prior of {key!r} is not normalized over its tied entries. Use `decay`."
        is_matrix = block.constraint == "covariance" and block.shape[-1] > 1
        if is_matrix and isinstance(coordinates, ElementwiseTransform):
            return f"The prior of {key!r} is not normalized over part of a matrix. Use `decay`."
        if objective.precisions[objective.packing.slices[key]].any():
            return f"{key!r} has both a prior and decay. Keep one."
    return ""


def model_probabilities(
    posteriors: Sequence[Laplace], prior: ArrayLike | None = None
) -> FloatArray:
    """The posterior probability of each model of the same data. None is an even prior."""
    logs = safe_log(normalized("prior", prior, len(posteriors)))
    logs += [posterior.log_evidence for posterior in posteriors]
    flat_sizes = {sum(p.packing.transforms[key].size for key in p.flat) for p in posteriors}
    if len(flat_sizes) > 1:
        keys = sorted({key for posterior in posteriors for key in posterior.flat})
        warn_user(
            f"The models differ in parameters that have no prior, among {keys}, so the comparison "
            "depends on their units. Give them priors or decay."
        )
    shares = np.exp(logs - logs.max())
    return np.asarray(shares / shares.sum())
