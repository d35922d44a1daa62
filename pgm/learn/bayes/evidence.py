"""Weight decay and noise levels chosen by the evidence, with no held-out data."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pgm.arguments import count_of, number_below
from pgm.arrays import FloatArray, read_only
from pgm.display import Summarized, Summary
from pgm.errors import ConvergenceWarning, DataError
from pgm.errors import warn as warn_user
from pgm.graph.model import Model
from pgm.learn.bayes.laplace import Laplace, laplace
from pgm.learn.gradient.decay import Group, matching_keys, precisions
from pgm.learn.gradient.generalized_m_step import MAX_SECOND_ORDER
from pgm.learn.gradient.objective import Objective
from pgm.learn.gradient.optimizers import optimize
from pgm.learn.gradient.packing import checked_keys
from pgm.learn.gradient.targets import along

#: One round changes a decay or a variance by at most this factor.
_MAX_CHANGE = 10.0
#: A group that the data determine fewer parameters of than this is switched off, and left so.
_MIN_EFFECTIVE = 1e-4
#: The update ignores how the curvature moves with the weights, so it can drift downhill. It ends
#: after this many rounds with no gain.
_PATIENCE = 8
#: A noise variance stays above this share of its start, even if the fit is perfect.
_MIN_NOISE = 1e-10


@dataclass(frozen=True, eq=False, repr=False)
class EvidenceFit(Summarized):
    """The result of `maximize_evidence`.

    Attributes:
        posterior: The Laplace approximation in the round of highest evidence.
        decay: Its decay, by group.
        effective_parameters: How many parameters of each group the data determine.
        history: The log evidence in each round.
        converged: Whether it settled.
    """

    posterior: Laplace
    decay: dict[Group, ArrayLike]
    effective_parameters: dict[Group, float]
    history: FloatArray
    converged: bool

    @property
    def model(self) -> Model:
        return self.posterior.model

    @property
    def log_evidence(self) -> float:
        return self.posterior.log_evidence

    def summary(self) -> Summary:
        rows = (
            (group, float(np.mean(np.asarray(self.decay[group]))), count)
            for group, count in self.effective_parameters.items()
        )
        title = f"Log evidence {self.log_evidence:.6g} after {len(self.history)} rounds"
        return Summary(title, ("group", "decay", "effective parameters"), rows)


def maximize_evidence(
    objective: Objective,
    *,
    groups: Iterable[Group] | None = None,
    noise: Iterable[str] = (),
    max_iter: int = 100,
    tol: float = 1e-3,
    steps: int = 30,
    warn: bool = True,
) -> EvidenceFit:
    """Alternate between fitting the weights and MacKay's update of each group's decay.

    The update is decay = gamma / sum(weights**2), where gamma = sum(1 - decay * variance) counts
    the group's well-determined weights under the outer-product curvature.

    Args:
        objective: Its `decay` names the groups and gives their starting values.
        groups: Those to adjust. None means all. An array of decays is scaled as a whole.
        noise: Keys of variances to set by the evidence too, rather than integrate out. One becomes
            the sum of squared residuals over the number of rows less gamma.
        max_iter: The most rounds.
        tol: Stop when the log evidence rises by less than this, or promises to.
        steps: The most Newton steps in each round; a large model takes ten cheap ones for each.
        warn: Whether reaching `max_iter` gives a `ConvergenceWarning`.
    """
    count_of("max_iter", max_iter)
    count_of("steps", steps)
    number_below("tol", tol)
    model, decay = objective.model, dict(objective.decay)
    adjusted = _checked_groups(objective, groups)
    noise_keys = _checked_noise(model, noise)
    keys = [key for key in objective.packing.keys if key not in noise_keys]
    floors = {key: _MIN_NOISE * model.parameters[key] for key in noise_keys}
    small = objective.packing.size <= MAX_SECOND_ORDER and objective.has_exact("fisher")
    method, steps = ("levenberg-marquardt", steps) if small else ("l-bfgs", 10 * steps)
    history: list[float] = []
    while True:
        current = objective.at(model, decay=decay, keys=keys)
        model = optimize(current, method, max_iter=steps, tol=tol * 1e-3, warn=False).model
        posterior = laplace(current, model, curvature="outer-product", warn=False)
        history.append(posterior.log_evidence)
        effective, ratios = _decay_updates(current, posterior, adjusted)
        variances = _noise_updates(objective.at(model, decay=decay), posterior, floors)
        gain = sum(effective[group] * np.log(ratios[group]) ** 2 / 4 for group in adjusted)
        for key, value in variances.items():
            moved = np.log(value / model.parameters[key], where=value > 0, out=0 * value)
            gain += objective.total_weight * float(np.sum(moved**2)) / 4
        if history[-1] == max(history):
            best = posterior, dict(decay), effective
        settled = len(history) > _PATIENCE and max(history) < max(history[:-_PATIENCE]) + tol
        if (converged := bool(gain < tol / 10 or settled)) or len(history) == max_iter:
            break
        decay |= {group: np.multiply(decay[group], ratios[group]).tolist() for group in adjusted}
        model = model.with_parameters(variances)
    if warn and not converged and tol > 0:
        message = f"The evidence had not settled after {max_iter} rounds. Raise `max_iter`."
        warn_user(message, ConvergenceWarning)
    return EvidenceFit(*best, read_only(np.array(history)), converged)


def _checked_groups(objective: Objective, groups: Iterable[Group] | None) -> list[Group]:
    chosen = list(
        objective.decay if groups is None else [groups] if isinstance(groups, str) else groups
    )
    if not objective.decay:
        raise DataError("The objective has no decay to set. Give it `decay=` with starting values.")
    for group in chosen:
        if not np.any(objective.decay.get(group, 0)):
            raise DataError(
                f"The group {group!r} needs a positive start in the objective's `decay`."
            )
    return [group for group in chosen if matching_keys(objective.packing, group)]


def _checked_noise(model: Model, noise: Iterable[str]) -> list[str]:
    keys = checked_keys(model, noise)
    for key in keys:
        if model.graph.blocks[key].constraint != "nonnegative":
            raise DataError(f"`noise` names {key!r}, which holds no variances. Leave it out.")
    return keys


def _decay_updates(
    objective: Objective, posterior: Laplace, groups: list[Group]
) -> tuple[dict[Group, float], dict[Group, float]]:
    """Each group's effective number of parameters, and the factor by which its decay changes."""
    effective, ratios = {}, {}
    variances = np.diag(posterior.covariance)
    for group in groups:
        own = precisions(objective.packing, {group: objective.decay[group]})
        count = effective[group] = max(float(np.count_nonzero(own) - own @ variances), 0.0)
        ratio = count / max(float(own @ posterior.mean**2), np.finfo(float).tiny ** 0.5)
        highest = _MAX_CHANGE if count > _MIN_EFFECTIVE else 1.0
        ratios[group] = float(np.clip(ratio, 1 / _MAX_CHANGE, highest)) if count else 1.0
    return effective, ratios


def _noise_updates(
    objective: Objective, posterior: Laplace, floors: dict[str, FloatArray]
) -> dict[str, FloatArray]:
    """Variances that balance the likelihood's slope against that of the posterior's volume."""
    packing, point = objective.packing, objective.vector
    keys = [key for key in floors if key in packing.slices]
    if not keys:
        return {}
    positions = np.arange(packing.size)
    inner = np.concatenate([positions[packing.slices[key]] for key in posterior.packing.slices])
    gradient, information = objective.gradient(point), np.diag(objective.outer_product(point))
    moved = point.copy()
    for at in np.concatenate([positions[packing.slices[key]] for key in keys]):
        change = along(objective.outer_product, point, 1.0 * (positions == at))
        half_count = -np.sum(posterior.covariance * change[np.ix_(inner, inner)]) / 2
        ratio = 1 + (gradient[at] + half_count) / max(information[at] - half_count, 1e-3)
        moved[at] += np.log(np.clip(ratio, 1 / _MAX_CHANGE, _MAX_CHANGE))
    blocks = packing.blocks(moved)
    return {key: np.maximum(blocks[key], floors[key]) for key in keys}
