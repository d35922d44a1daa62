"""Regressions with nothing hidden, whose maximum is one M-step by their family's own solver."""

from typing import Any

import numpy as np

from pgm.arrays import FloatArray, is_sparse
from pgm.errors import UnsupportedError
from pgm.graph.model import Model
from pgm.learn.gradient.objective import Objective


def irls(objective: Objective, max_iter: int, tol: float) -> tuple[Model, float, FloatArray, str]:
    """The maximum, its log-likelihood, the objective's shortfall by step, and why it ended."""
    packing, model, rows = objective.packing, objective.model, objective.rows
    if rows is None or not rows.all_have("regress") or objective.priors or model.graph.derived:
        raise _refusal("something is hidden, has a prior or is no GLM")
    slots, values = packing.slots, packing.layout.vector(model).copy()
    decays, uses = np.append(objective.precisions, 0.0)[slots], np.zeros(packing.size + 1, int)
    # This is the maximum for a set that no row reaches.
    values[:-1][decays > 0] = 0.0
    fits, likelihoods = list[Any](), list[Any]([objective.fixed_value])
    for number, params, batch in rows.each(model):
        places = {name: packing.layout.places(number, name)[batch.set] for name in params}
        for at in places.values():
            np.add.at(uses, slots[at], 1)
        if uses[:-1].max() > 1 or is_sparse(batch.x):
            raise _refusal("parameters are tied, or rows are sparse or in groups")
        free = {name: slots[at] >= 0 for name, at in places.items()}
        if any(mask.any() for mask in free.values()):
            family: Any = model.graph.factors[number].family
            own = {name: decays[at] for name, at in places.items()}
            fits.append(fit := family.regress(params, *batch[1:], free, own, max_iter, tol))
            for name, at in places.items():
                values[at] = fit.params[name]
            likelihoods.append(fit.log_likelihood)
        else:
            likelihoods.append(None)
    shortfalls = np.zeros(max((len(fit.shortfalls) for fit in fits), default=1))
    for fit in fits:
        shortfalls[: len(fit.shortfalls)] += fit.shortfalls
    reason = "converged" if all(fit.converged for fit in fits) else "max_iter"
    blocks = {key: values[packing.part(key)] for key in packing.slices}
    shaped = {key: own.reshape(model.parameters[key].shape) for key, own in blocks.items()}
    diverges = any(fit.diverges for fit in fits)
    model = model.with_parameters(shaped)
    likelihood = objective.log_likelihood(model) if None in likelihoods else sum(likelihoods)
    return model, likelihood, shortfalls, "diverged" if diverges else reason


def _refusal(cause: str) -> UnsupportedError:
    return UnsupportedError(f"'irls' cannot fit this objective: {cause}. Use the default method.")
