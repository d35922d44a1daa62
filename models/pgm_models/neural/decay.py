"""A network's weight decay, chosen by cross-validation."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

import pgm
from pgm_models.common.cases import Cases
from pgm_models.common.estimator import Floats

#: Decays are powers of this ratio. The search tries the first powers, then climbs from the best.
_RATIO, _FIRST_POWERS, _POWERS = 4.0, (1, -1, -3), range(-6, 6)
#: Folds are held out in turn until this many rows have been; many rows need only one.
_FOLDS, _HELD_OUT_ROWS = 4, 300
_TRIAL_STEPS = 60
#: Fewer rows, such as a truth table, have none to spare. They get this decay.
_FEWEST_ROWS, _FEW_ROWS_DECAY = 20, 0.02


def cross_validated_decay(
    model: pgm.Model,
    cases: Cases,
    decays: Callable[[float], dict[Any, Any]],
    keys: list[str],
    rng: np.random.Generator,
) -> float:
    """The strength of `decays` under which short fits from `model` best predict held-out rows."""
    rows = len(cases.leaders)
    unit = float(cases.weights.sum() / rows)
    if rows < _FEWEST_ROWS:
        return _FEW_ROWS_DECAY * unit

    def objective(shares: Floats) -> "pgm.learn.Objective":
        part = cases.part(shares)
        frame = {"x": part.x, "y": part.targets}
        return pgm.learn.Objective(model, frame, weights=part.weights, keys=keys)

    def strength(power: int) -> float:
        return float(unit * _RATIO**power)

    folds = [(objective(1 - held), objective(held)) for held in _folds(cases, rng)]

    @cache
    def score(power: int) -> float:
        total = 0.0
        for training, held_out in folds:
            trial = training.at(model, decay=decays(strength(power)), keys=keys)
            fit = pgm.learn.optimize(trial, max_iter=_TRIAL_STEPS, tol=0, warn=False)
            total += held_out.log_likelihood(fit.model)
        return total

    best, last = max(_FIRST_POWERS, key=score), None
    while best != last:
        near = (power for power in (best, best + 1, best - 1) if power in _POWERS)
        best, last = max(near, key=score), best
    return strength(best)


def _folds(cases: Cases, rng: np.random.Generator) -> Floats:
    """(folds, rows) shares that each take as much of every class, or of every range of target."""
    targets = cases.targets[cases.leaders]
    rows = len(targets)
    order = np.lexsort([rng.random(rows), targets.reshape(rows, -1)[:, 0]])
    shares = cases.dealt(order.argsort() % _FOLDS, np.full(_FOLDS, 1 / _FOLDS), rng)
    return shares[: -(-_FOLDS * _HELD_OUT_ROWS // rows)]
