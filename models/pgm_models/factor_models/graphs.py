"""Linear-Gaussian graphs of one case: hidden factors `x` that explain what is seen, and paths."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

import pgm
from pgm_models.mixtures.graphs import Given


def _factors(x: pgm.Real, covariance: Given) -> pgm.Factor:
    centre = pgm.Parameter(np.zeros(x.dim), frozen=True)
    return pgm.conditional(x, pgm.LinearGaussian(centre, covariance=covariance))


def _standard_normal(x: pgm.Real) -> pgm.Factor:
    return _factors(x, pgm.Parameter(np.eye(x.dim), frozen=True))


def factor_analysis(
    factors: int,
    dim: int,
    *,
    pattern: ArrayLike | None = None,
    loadings: Given = None,
    means: Given = None,
    noise: Given = None,
    factor_covariance: Given = None,
) -> pgm.Graph:
    """x -> y, with y = means + loadings @ x + independent noise, and x standard normal.

    Args:
        pattern: Makes it confirmatory: a (dim, factors) mask of the loadings that are not zero.
            The factors may then correlate, and each takes the units of its first column, whose
            loading stays at 1, or at its value in `loadings`.
        loadings: (dim, factors).
        noise: (dim,) variances.
        factor_covariance: (factors, factors), in place of the identity.
    """
    x, y = pgm.Real("x", factors), pgm.Real("y", dim)
    standard = pattern is None and factor_covariance is None
    if pattern is not None:
        loadings = _confirmatory(pattern, loadings, (dim, factors))
    return pgm.Graph(
        [
            _standard_normal(x) if standard else _factors(x, factor_covariance),
            pgm.conditional(
                y, pgm.LinearGaussian(means, loadings, noise, structure="diag"), inputs=[x]
            ),
        ]
    )


def _confirmatory(pattern: ArrayLike, loadings: Given, shape: tuple[int, int]) -> pgm.Parameter:
    mask = np.asarray(pattern)
    if mask.shape != shape or not np.isin(mask, (0, 1)).all() or not mask.any(axis=0).all():
        raise pgm.ModelError(
            f"`pattern` must be a mask of shape {shape}, a row for each column and a column for "
            f"each factor, in which every factor has a loading. Got one of shape {mask.shape}."
        )
    mask = mask.astype(bool)
    markers = mask & (mask.cumsum(axis=0) == 1)
    given = loadings if isinstance(loadings, pgm.Parameter) else pgm.Parameter(loadings)
    value = np.where(markers, 1.0, np.nan) if given.value is None else given.value
    return replace(given, value=value, zeros=~mask, frozen=markers | np.asarray(given.frozen, bool))


def probabilistic_pca(
    factors: int, dim: int, *, loadings: Given = None, means: Given = None, noise: Given = None
) -> pgm.Graph:
    """Factor analysis with one `noise` variance for all columns. At zero, it is PCA."""
    x, y = pgm.Real("x", factors), pgm.Real("y", dim)
    family = pgm.LinearGaussian(means, loadings, noise, structure="spherical")
    return pgm.Graph([_standard_normal(x), pgm.conditional(y, family, inputs=[x])])


def cca(factors: int, dims: Iterable[int]) -> pgm.Graph:
    """y0 <- x -> y1, and so on for each of `dims`: views with full noise that share only `x`."""
    x = pgm.Real("x", factors)
    views = [pgm.Real(f"y{view}", dim) for view, dim in enumerate(dims)]
    seen = [pgm.conditional(y, pgm.LinearGaussian(), inputs=[x]) for y in views]
    return pgm.Graph([_standard_normal(x), *seen])


def mixture_of_factor_analysers(
    components: int,
    factors: int,
    dim: int,
    *,
    tied_noise: bool = True,
    weights: Given = None,
    loadings: Given = None,
    means: Given = None,
    noise: Given = None,
) -> pgm.Graph:
    """z -> y <- x: the class chooses the mean and loadings, and the noise unless it is tied."""
    z, x, y = pgm.Discrete("z", components), pgm.Real("x", factors), pgm.Real("y", dim)
    if tied_noise:
        noise = replace(noise if isinstance(noise, pgm.Parameter) else pgm.Parameter(noise), by=[])
    family = pgm.LinearGaussian(means, loadings, noise, structure="diag")
    return pgm.Graph(
        [
            pgm.conditional(z, pgm.Table(weights)),
            _standard_normal(x),
            pgm.conditional(y, family, switch=[z], inputs=[x]),
        ]
    )


def path_model(paths: Mapping[str, Iterable[str] | str]) -> pgm.Graph:
    """A regression of each named scalar on its parents, with independent errors.

    A name that appears only as a parent gets a mean and a variance, and is independent of the
    other such names. To let two correlate, make one a parent of the other.
    """
    if not isinstance(paths, Mapping) or not paths:
        raise pgm.ModelError(f"`paths` is a dict such as {{'y': ['a', 'b']}}, not {paths!r}.")
    parents = {name: [of] if isinstance(of, str) else list(of) for name, of in paths.items()}
    roots: dict[str, list[str]] = {p: [] for of in parents.values() for p in of if p not in parents}
    return pgm.Graph(
        pgm.conditional(pgm.Real(name), pgm.LinearGaussian(), inputs=map(pgm.Real, of))
        for name, of in (roots | parents).items()
    )
