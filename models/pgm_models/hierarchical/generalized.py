"""The top of a generalized linear mixed model's likelihood."""

from typing import Any

import numpy as np

import pgm
from pgm.errors import warn
from pgm_models.hierarchical.designs import Table
from pgm_models.hierarchical.graphs import mixed_model
from pgm_models.hierarchical.maximum import ZERO, Maximum

#: A parameter with less curvature than this is at the edge of its range, and adds no uncertainty.
_FLAT = 1e-3


def check_targets(y: Any, family: str) -> None:
    highest = 1 if family == "bernoulli" else np.inf
    for row in np.flatnonzero((y < 0) | (y > highest) | (y % 1 > 0))[:1]:
        allowed = "0 or 1" if highest == 1 else "a whole number from 0 up"
        raise pgm.DataError(f"`y`, row {row}: {y[row]:g} is not {allowed}, as {family} needs.")


def generalized_maximum(table: Table, family: str, **options: Any) -> Maximum:
    """`table` has regressors of unit size. The result's `noise` is any dispersion."""
    if table.y.min() == table.y.max():
        raise pgm.DataError(f"Every `y` is {table.y[0]:g}, so the likelihood has no maximum.")
    for name, own in table.groups.items() if family == "bernoulli" else ():
        if not (np.bincount(own, table.y) % np.bincount(own)).any():
            raise pgm.DataError(
                f"`y` never varies within a {name}, so the variance of their effects has no finite "
                "best value. Fit a GLM to one row for each."
            )
    features, dims = table.x.shape[1], {name: z.shape[1] for name, z in table.z.items()}
    mean, keys = table.y.mean(), {name: f"b_{name}.covariance" for name in dims}
    level = np.log(mean / (1 - mean) if family == "bernoulli" else mean)
    start = {"y.weights": level * table.x.mean(axis=0)[None], **dict.fromkeys(keys.values(), 0.5)}
    graph = mixed_model(features, dims, family=family, intercept=ZERO, noise=0.5)
    objective = pgm.learn.Objective(pgm.Model(graph, start), table.frame)
    best = pgm.learn.optimize(objective, **options)
    values = best.model.parameters
    bends, axes = np.linalg.eigh(-objective.hessian(objective.packing.pack(best.model)))
    own = axes[objective.packing.slices.get("y.weights", slice(0))]
    # Fixed effects that the likelihood is flat in, as when classes are separable, stay uncertain.
    kept = (bends > _FLAT) | (np.abs(own).max(axis=0, initial=0) > 0.1)
    if (bends[kept] <= _FLAT).any():
        warn(
            "The regressors separate the values of `y`, so some coefficients have no finite best "
            "value. Drop or merge those regressors, or give more rows."
        )
    posterior = pgm.engine(best.model, quiet=True).query_cases(table.frame)
    return Maximum(
        float(best.history.max()),
        values["y.weights"][0],
        (own[:, kept] / bends[kept].clip(1e-300)) @ own[:, kept].T,
        values["y.dispersion"].item() if "y.dispersion" in values else 1.0,
        {name: values[key] for name, key in keys.items()},
        {name: posterior.by_group(f"b_{name}").stacked.mean for name in dims},
        0.0,
        best.n_iter,
        best.converged,
        posterior.method,
    )
