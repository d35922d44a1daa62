"""Marginals of the variables that have no observed descendant.

Their tables sum to one, which split buckets cannot see. So the bounds leave them out, and they are
drawn forwards from draws of the others.
"""

import contextlib
from dataclasses import replace

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.data.encoded import Data
from pgm.graph.model import Model
from pgm.infer import ancestral
from pgm.infer.anytime.summing import Summing
from pgm.scopes import bounds

_MAX_DRAWS, _STATES_PER_BATCH = 1 << 20, 1 << 21


def forward_marginals(
    model: Model, data: Data, hidden: IntArray, summing: Summing
) -> tuple[FloatArray, int]:
    """Each state's frequency, and the number of draws. `hidden` are the variables of `summing`."""
    contest, offsets, sizes = summing.contest, model.graph.state_offsets, model.variables.sizes
    problem, discrete = contest.whole, np.flatnonzero(sizes)
    rows = max(int(min(_STATES_PER_BATCH, contest.memory / 64)) // len(sizes), 64)
    batch, firsts = ancestral.repeated(data, rows), bounds(sizes[hidden])[:-1]
    drawn, counts = summing.posterior_draws(), np.zeros(offsets[-1])
    with contextlib.suppress(KeyboardInterrupt):
        for _ in range(_MAX_DRAWS // rows + 1):
            states = np.tile(problem.settled, (rows, 1))
            own = drawn[contest.rng.integers(len(drawn), size=rows)]
            states[:, problem.variables] = problem.states[own + problem.starts[:-1]]
            codes = batch.codes.copy()
            codes[hidden] = (states - firsts).T
            codes = ancestral.complete(model, replace(batch, codes=codes), contest.rng).codes
            found = codes[discrete] + offsets[discrete, None]
            counts += np.bincount(found.ravel(), minlength=len(counts))
            if contest.left <= 0 or contest.is_cut_short:
                break
    if not (total := int(counts.sum()) // len(discrete)):
        raise KeyboardInterrupt
    return counts / total, total
