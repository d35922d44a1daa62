"""Reductions between linear-Gaussian models."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import pgm
from pgm_models.reductions.reading import carried, checked_graph, latent_root, with_transition


class _Linear(NamedTuple):
    """child ~ N(mean + weights @ parent, covariance)."""

    child: Any
    mean: NDArray[np.float64]
    weights: NDArray[np.float64]
    covariance: NDArray[np.float64]


def joint_gaussian(
    model: pgm.Model,
    variables: Sequence[str] | None = None,
    *,
    steps: int | None = None,
    name: str = "joint",
) -> pgm.Model:
    """A linear dynamical system, or any Gaussian network, as one multivariate normal.

    Stacked, v = b + B v + e, with B strictly triangular and e ~ N(0, D). So with M the inverse of I
    - B, v has the mean M b and the covariance M D M'.

    Args:
        model: Linear-Gaussian throughout, with no input or diffuse start.
        variables: The variables or plates to stack, in order, each over all its steps. By default,
            all.
        steps: The length of sequence, for a slice graph.
        name: The name of the stacked vector.
    """
    graph = checked_graph(
        model, f"a model {'with' if steps else 'without'} `steps`", is_slice=bool(steps)
    )
    for factor in graph.factors:
        if not factor.family.has("linear_gaussian") or any(factor.sizes) or not graph.is_directed:
            raise pgm.ModelError(
                f"{factor.name} is not linear-Gaussian, so the joint is not normal."
            )
    listed = [variables] if isinstance(variables, str) else variables or graph.variables.names
    stacked = [own for variable in listed for own in _over_time(graph, variable, steps)]
    plain = model.unroll(steps) if steps else model
    moments = pgm.verify.Enumeration(plain, max_entries=1 << 26).query()[stacked]
    family = pgm.LinearGaussian(moments.mean, None, (moments.covariance + moments.covariance.T) / 2)
    return pgm.Model(pgm.Graph([pgm.conditional(pgm.Real(name, len(moments.mean)), family)]))


def _over_time(graph: pgm.Graph, name: Any, steps: int | None) -> list[str]:
    """The unrolled names of a variable, or of a plate's members at each step in turn."""
    name = str(getattr(name, "name", name))
    members = [graph.variables[member] for member in graph.variables.plate(name) or [name]]
    if not steps or members[0].constant:
        return [member.name for member in members]
    # The step comes before a member's position.
    plate = members[0].name.rpartition("[")[0]
    stem = plate if graph.variables.plate(plate) else name
    return [f"{stem}[{t}]{member.name[len(stem) :]}" for t in range(steps) for member in members]


def factor_analysis_to_lds(model: pgm.Model) -> pgm.Model:
    """The linear dynamical system with a zero transition matrix, whose every step is this model."""
    graph = checked_graph(model, "a factor analyser", is_slice=False)
    root = latent_root(graph, pgm.Real, "a factor analyser")
    latent, mean, _, covariance = _linear(model, root)
    forgetting = pgm.LinearGaussian(mean, np.zeros_like(covariance), covariance)
    return with_transition(model, root, pgm.conditional(latent, forgetting, inputs=[latent.prev]))


def lds_to_factor_analysis(lds: pgm.Model) -> pgm.Model:
    """The factor analyser that gives the observations of a system's first step their distribution.

    With a first state N(m, L L') and y = d + C z + noise, the factors are standard normal, the
    loadings C L, and the mean d + C m.
    """
    graph = checked_graph(lds, "a linear dynamical system", is_slice=True)
    first_step = [number for number, span in enumerate(graph.spans) if 0 in span]
    start, emission = _prior_and_emission(lds, first_step, "a linear dynamical system")
    if carried(graph) != [start.child]:
        raise pgm.ModelError(f"Only the state {start.child.name!r} may depend on earlier steps.")
    variances, axes = np.linalg.eigh(start.covariance)
    loadings = emission.weights @ (axes * np.sqrt(variances.clip(0))) @ axes.T
    standard = pgm.LinearGaussian(np.zeros_like(start.mean), None, 1.0)
    mean = emission.mean + emission.weights @ start.mean
    observed = pgm.LinearGaussian(mean, loadings, emission.covariance)
    return pgm.Model(
        pgm.Graph(
            [
                pgm.conditional(start.child, standard),
                pgm.conditional(emission.child, observed, inputs=[start.child]),
            ]
        )
    )


def ppca_to_pca(ppca: pgm.Model) -> pgm.Model:
    """The limit of probabilistic PCA's posterior as its noise vanishes: z = W+ (y - mean).

    In the result y is an input, and z its orthogonal projection on the loadings W, with no noise.

    With noise variance s and M the inverse of W'W + s I, the factors' posterior has the mean M W'
    (y - mean) and the covariance s M.
    """
    graph = checked_graph(ppca, "probabilistic PCA", is_slice=False)
    prior, emission = _prior_and_emission(ppca, range(len(graph.factors)), "probabilistic PCA")
    noise, loadings = emission.covariance, emission.weights
    if not np.allclose(noise, noise[0, 0] * np.eye(len(noise)), rtol=1e-12, atol=0):
        raise pgm.ModelError("Probabilistic PCA has spherical noise, and this model's is not.")
    if np.linalg.matrix_rank(loadings) < loadings.shape[1]:
        raise pgm.ModelError("The loadings are linearly dependent. Use fewer components.")
    projection = np.linalg.pinv(loadings)
    y = pgm.Input(emission.child.name, emission.child.dim, columns=emission.child.columns)
    family = pgm.LinearGaussian(-projection @ emission.mean, projection, 0.0)
    return pgm.Model(pgm.Graph([pgm.conditional(prior.child, family, inputs=[y])]))


def _prior_and_emission(
    model: pgm.Model, numbers: Sequence[int], what: str
) -> tuple[_Linear, _Linear]:
    """The two factors p(z) and p(y | z) that `numbers` must be."""
    factors = model.graph.factors
    ordered = sorted(numbers, key=lambda number: len(factors[number].scope))
    scopes = [factors[number].scope for number in ordered]
    if list(map(len, scopes)) != [1, 2] or scopes[0][0] != scopes[1][0]:
        raise pgm.ModelError(
            f"This reduction takes {what}, with a proper p(z) and one p(y | z). This model has "
            f"{', '.join(factors[number].name for number in ordered)}."
        )
    return _linear(model, ordered[0]), _linear(model, ordered[1])


def _linear(model: pgm.Model, number: int) -> _Linear:
    factor = model.graph.factors[number]
    if factor.set_count > 1 or not factor.family.has("linear_gaussian"):
        raise pgm.ModelError(f"{factor.name} must be one linear Gaussian, with no switch or plate.")
    mean, weights, covariance = factor.family.linear_gaussian(model.sets(number))
    return _Linear(factor.scope[-1], mean[0], weights[0], covariance[0])
