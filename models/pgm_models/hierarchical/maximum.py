"""The top of a mixed model's likelihood, by `pgm.learn.optimize` in coordinates that suit it."""

from typing import Any, NamedTuple

import numpy as np

import pgm
from pgm_models.common.estimator import Floats
from pgm_models.hierarchical.designs import EXACT_FIT, Table
from pgm_models.hierarchical.graphs import mixed_model

ZERO = pgm.Parameter(zeros=True)
#: A variance whose log has less curvature than this is at zero, and adds no uncertainty.
_FLAT = 1e-4
#: A variance is faint below this share of the noise in a group's mean.
_FAINT = 0.1
#: A noise that falls below this is on its way to zero, and the likelihood to infinity.
_NO_NOISE = 1e-20
_MAX_STARTS = 4


class Maximum(NamedTuple):
    """A fit to a table, in that table's units.

    Attributes:
        height: The objective.
        spread: The covariance of `weights`.
        effects: By grouping, the (groups, dim) posterior means.
        shortfall: What one Newton step more would gain.
    """

    height: float
    weights: Floats
    spread: Floats
    noise: float
    covariances: dict[str, Floats]
    effects: dict[str, Floats]
    shortfall: float
    n_iter: int
    converged: bool
    method: str = "exact"


def maximum(table: Table, prior: Any, restricted: bool, rows: int, **options: Any) -> Maximum:
    """`table` has regressors and targets of unit size, and stands for `rows` rows.

    On a log scale a variance near zero has no gradient, and looks converged. So a fit that ends
    with a faint one starts again along its own axes, with that one last and raised.
    """
    share = 0.5 / sum(z.shape[1] for z in table.z.values())
    axes = {name: np.sqrt(share) * np.eye(z.shape[1]) for name, z in table.z.items()}
    turn, centre = np.eye(table.x.shape[1]), np.zeros(table.x.shape[1])
    noise = pgm.Parameter(0.5 if prior is None else prior.value, prior=prior and prior.prior)
    found: list[Maximum] = []
    for start in range(_MAX_STARTS):
        z = {name: own @ axes[name] for name, own in table.z.items()}
        moved = Table(table.x @ turn, table.y - table.x @ centre, table.groups, z)
        own = _climbed(moved, noise, restricted, hasty=not start, **options)
        found.append(
            own := own._replace(
                weights=centre + turn @ own.weights,
                spread=turn @ own.spread @ turn.T,
                covariances={g: a @ own.covariances[g] @ a.T for g, a in axes.items()},
                effects={g: own.effects[g] @ a.T for g, a in axes.items()},
            )
        )
        is_sound = own.shortfall < 100 * options["tol"]
        for name, covariance in own.covariances.items():
            variances, vectors = np.linalg.eigh(covariance)
            faint = _FAINT * own.noise * len(own.effects[name]) / rows
            axes[name] = (vectors * np.sqrt(variances.clip(faint)))[:, ::-1]
            is_sound &= bool(variances[0] > faint)
        if is_sound or (start and own.height < found[-2].height + 1e-6):
            break
        noise = pgm.Parameter(own.noise, prior=noise.prior)
        if not restricted:
            variances, vectors = np.linalg.eigh(own.spread)
            centre, turn = own.weights, vectors * np.sqrt(np.abs(variances))
    best = max(reversed(found), key=lambda fit: round(fit.height, 6))
    return best._replace(n_iter=sum(fit.n_iter for fit in found))


def _climbed(table: Table, noise: Any, restricted: bool, hasty: bool, **options: Any) -> Maximum:
    """From unit covariances. A `hasty` search ends at its first small step."""
    features, dims = table.x.shape[1], {name: z.shape[1] for name, z in table.z.items()}
    heights, keys = [-np.inf], {name: f"b_{name}.covariance" for name in dims}

    def objective(restricted: bool, values: dict[str, Any], weights: Floats) -> Any:
        graph = mixed_model(features, dims, restricted=restricted, intercept=ZERO, noise=noise)
        start = values if restricted else {**values, "y.weights": weights[None]}
        return pgm.learn.Objective(pgm.Model(graph, start), table.frame)

    def is_level(_: pgm.Model, height: float) -> bool:
        heights.append(height)
        return hasty and bool(height - heights[-2] < options["tol"])

    whole = objective(restricted, dict.fromkeys(keys.values(), 1.0), np.zeros(features))
    best = pgm.learn.optimize(whole, callback=is_level, **options)
    top, values = whole.packing.pack(best.model), best.model.parameters
    if noise.prior is None and values["y.covariance"].item() < _NO_NOISE:
        raise pgm.DataError(EXACT_FIT)
    information = profile = -whole.hessian(top)
    bends, axes = np.linalg.eigh(information)
    shortfall = np.square(whole.gradient(top) @ axes) @ (0.5 / bends.clip(_FLAT**2))
    posterior, weights = (
        pgm.JunctionTree(best.model).query_cases(table.frame),
        values["y.weights"][0],
    )
    if restricted:
        weights = posterior.by_group("beta").stacked.mean[0]
        whole = objective(False, {k: values[k] for k in (*keys.values(), "y.covariance")}, weights)
        information = -whole.hessian(whole.vector)
    # The fixed effects' spread at these variances, and what the variances' own adds to it.
    is_fixed = np.zeros(len(information), dtype=bool)
    is_fixed[whole.packing.slices.get("y.weights", slice(0))] = True
    spread = np.linalg.inv(information[is_fixed][:, is_fixed])
    cross = information[is_fixed][:, ~is_fixed]
    if not restricted:
        profile = information[~is_fixed][:, ~is_fixed] - cross.T @ spread @ cross
    bends, axes = np.linalg.eigh(profile)
    moves = spread @ cross @ axes[:, bends > _FLAT] / np.sqrt(bends[bends > _FLAT])
    return Maximum(
        float(best.history.max()),
        weights,
        spread + moves @ moves.T,
        values["y.covariance"].item(),
        {name: values[key] for name, key in keys.items()},
        {name: posterior.by_group(f"b_{name}").stacked.mean for name in dims},
        float(shortfall),
        best.n_iter,
        best.stop_reason != "max_iter",
    )
