"""Where the sampler's chains start: apart, so that R-hat sees the modes that matter."""

import contextlib
import warnings
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from pgm.arrays import BoolArray, IntArray
from pgm.data.encoded import Data
from pgm.errors import ImpossibleEvidenceError, PgmWarning
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.infer.exact.passes import ExactPass
from pgm.infer.exact.workspace import Workspace
from pgm.learn.bayes.conjugates import Conjugates
from pgm.learn.bayes.result import VariationalFit
from pgm.learn.bayes.variational import variational_bayes
from pgm.learn.counting import ever_observed
from pgm.learn.starts.initialization import blended, initialize

#: A mode whose bound is this far below the best has no mass, and would only trap a chain.
_NEGLIGIBLE = 7.0


def chain_starts(
    conjugates: Conjugates, data: Data, chains: int, rng: np.random.Generator, max_memory: Any
) -> list[Model]:
    """A draw from each of the best variational fits in turn."""
    graph, ends = conjugates.graph, dict[int, VariationalFit]()
    fit = partial(variational_bayes, max_iter=100, tol=0.01, max_memory=max_memory, rng=rng)

    def states(own: VariationalFit) -> IntArray:
        return ExactPass(graph, data, Workspace(max_memory)).complete(own.model, 1, rng)[1].codes

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PgmWarning)
        first = fit(graph, data)
        if chains > 1 and (first.hidden or conjugates.points):
            fit(
                graph, data, n_init=2 * chains, callback=lambda own: ends.update({own.restart: own})
            )
        fits = sorted([first, *ends.values()], key=lambda own: -own.lower_bound)
        fits = [own for own in fits if own.lower_bound > fits[0].lower_bound - _NEGLIGIBLE]
        # Evenly spaced, so that many finds of the best mode do not crowd out the others.
        fits = [fits[at] for at in np.linspace(0, len(fits) - 1, chains).round().astype(int)]
        if (hidden := ~ever_observed(data) & (graph.variables.sizes > 1)).any():
            best = states(fits[0])
            for at in (at for at, own in enumerate(fits) if own is not fits[0]):
                codes = _renumbered(states(fits[at]), best, hidden, graph)
                given = replace(data, codes=np.where(hidden[:, None], codes, data.codes))
                # Structural zeros may forbid the other numbering.
                with contextlib.suppress(ImpossibleEvidenceError):
                    fits[at] = fit(fits[at].model, given)
    starts = [own.sample_model(rng) for own in fits]
    # No gradient step leaves the edge of a range, where a point estimate may lie.
    if bounded := [
        k for k in conjugates.points if graph.blocks[k].constraint in ("simplex", "probability")
    ]:
        inner = initialize(conjugates.plain, data, rng=rng)
        values = {key: inner.parameters[key] for key in bounded}
        starts = [blended(start, start.with_parameters(values), bounded) for start in starts]
    return starts


def _renumbered(codes: IntArray, like: IntArray, hidden: BoolArray, graph: Graph) -> IntArray:
    """(variables, rows) states, in the numbering that agrees most with another's."""
    codes = codes.copy()
    for start, end in pairwise(graph.variables.starts):
        if len(own := start + np.flatnonzero(hidden[start:end])):
            agreed = np.zeros((graph.variables.sizes[start],) * 2)
            np.add.at(agreed, (codes[own], like[own]), 1.0)
            codes[own] = linear_sum_assignment(agreed, maximize=True)[1][codes[own]]
    return codes
