"""The linear dynamical system, as one slice of a sequence."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

import pgm
from pgm_models.mixtures.graphs import Given

Start: TypeAlias = str | tuple[ArrayLike, ArrayLike]


def linear_dynamical_system(
    states: int,
    dim: int,
    inputs: int = 0,
    *,
    transition: Given = None,
    transition_covariance: Given = None,
    emission: Given = None,
    emission_covariance: Given = None,
    offset: Given = None,
    covariance_type: str = "full",
    start: Start = "free",
) -> pgm.Graph:
    """x[t] = transition @ [x[t-1], u[t]] + noise; y[t] = offset + emission @ [x[t], u[t]] + noise.

    Args:
        states: The length of `x`; `dim` is that of `y`, and `inputs` that of `u`.
        covariance_type: The form of `emission_covariance`: "full", "diag" or "spherical".
        start: The law of x[0]. "free" learns a mean and a covariance; "tied" learns a mean and
            shares the transition's covariance; "stationary" is the law that the transition
            preserves; "diffuse" is flat; a pair (mean, covariance) is fixed.
    """
    x, y = pgm.Real("x", states), pgm.Real("y", dim)
    u = [pgm.Input("u", inputs)] if inputs else []
    noise = transition_covariance
    noise = noise if isinstance(noise, pgm.Parameter) else pgm.Parameter(noise)
    noise = replace(noise, key=noise.key or "x.covariance")
    drift = pgm.LinearGaussian(pgm.Parameter(np.zeros(states), frozen=True), transition, noise)
    view = pgm.LinearGaussian(offset, emission, emission_covariance, structure=covariance_type)
    return pgm.Graph(
        [pgm.conditional(x, drift, inputs=[x.prev, *u]), pgm.conditional(y, view, inputs=[x, *u])],
        initial=[_first_state(x, start, noise)],
    )


def _first_state(x: pgm.Real, start: Start, noise: pgm.Parameter) -> Any:
    match start:
        case "free":
            return pgm.conditional(x, pgm.LinearGaussian())
        case "tied":
            return pgm.conditional(x, pgm.LinearGaussian(covariance=noise))
        case "stationary":
            return pgm.stationary(x)
        case "diffuse":
            return pgm.diffuse(x)
        case (mean, covariance):
            fixed = pgm.Parameter(mean, frozen=True), pgm.Parameter(covariance, frozen=True)
            return pgm.conditional(x, pgm.LinearGaussian(fixed[0], covariance=fixed[1]))
    raise pgm.ModelError(
        "`start` is 'free', 'tied', 'stationary', 'diffuse' or a pair (mean, covariance), not "
        f"{start!r}."
    )
