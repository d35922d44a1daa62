"""Chains that go beyond a hidden Markov model: by their durations, or by being conditional."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

import pgm
from pgm_models.mixtures.graphs import Given, gaussians


def semi_markov_hmm(
    states: int,
    longest: int,
    dim: int = 1,
    covariance_type: str = "diag",
    *,
    start: Given = None,
    transitions: Given = None,
    durations: Given = None,
    means: Given = None,
    covariances: Given = None,
) -> pgm.Graph:
    """Each state `z` lasts for a drawn number of steps, of which `left` remain after this one.

    `durations[i, d]` is the chance that state i lasts d + 1 steps, up to `longest`. `transitions`
    apply when it ends; by default another state follows. The last stay may be cut short.
    """
    z, left, y = pgm.Discrete("z", states), pgm.Discrete("left", longest), pgm.Real("y", dim)
    if transitions is None and states > 1:
        transitions = pgm.Parameter(zeros=np.eye(states))
    if not isinstance(durations, pgm.Parameter):
        # A length that a start leaves out could never be learned.
        equal = np.full((states, longest), 1 / longest)
        durations = pgm.Parameter(equal if durations is None else durations)
    lasts = pgm.Table(replace(durations, key=durations.key or "left.probabilities"))
    ends, goes_on = {left.prev: 0}, {left.prev: range(1, longest)}
    stay = pgm.Parameter(np.eye(states), frozen=True, key="z.stay")
    down = np.eye(longest)[np.arange(-1, longest - 1)]
    count_down = pgm.Table(pgm.Parameter(down, frozen=True, key="left.count_down"))
    return pgm.Graph(
        [
            pgm.conditional(z, pgm.Table(transitions), switch=[z.prev], when=ends),
            pgm.conditional(z, pgm.Table(stay), switch=[z.prev], when=goes_on),
            pgm.conditional(left, lasts, switch=[z], when=ends),
            pgm.conditional(left, count_down, switch=[left.prev], when=goes_on),
            pgm.conditional(y, gaussians(covariance_type, means, covariances), switch=[z]),
        ],
        initial=[pgm.conditional(z, pgm.Table(start)), pgm.conditional(left, lasts, switch=[z])],
    )


def linear_chain_crf(
    labels: int | Iterable[Any],
    features: int,
    *,
    bias: Given = 0.0,
    weights: Given = 0.0,
    transitions: Given = 0.0,
) -> pgm.Graph:
    """Each step's label `y` scores bias + weights @ x, and transitions[last label, label].

    `x` may be a sparse matrix. The keys are "bias", "weights" and "transitions".
    """
    x, y = pgm.Input("x", features), pgm.Discrete("y", labels)

    def keyed(key: str, given: Given) -> pgm.Parameter:
        own = given if isinstance(given, pgm.Parameter) else pgm.Parameter(given)
        return replace(own, key=own.key or key)

    scores = pgm.LogLinear(keyed("bias", bias), keyed("weights", weights))
    pairs = pgm.LogLinear(keyed("transitions", transitions))
    return pgm.Graph([pgm.potential([y], scores, inputs=[x]), pgm.potential([y.prev, y], pairs)])
