"""The fit of one GLM to checked arrays, which estimators share."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import pgm
from pgm_models.common.estimator import Floats
from pgm_models.common.supervised import sole_factor


class GLMFit(NamedTuple):
    """`model` has the maximum-likelihood dispersion, which `optimum` holds at 1."""

    model: pgm.Model
    optimum: "pgm.learn.Optimum"
    deviance: float


def fit_glm(
    child: pgm.Variable,
    family: pgm.GLM,
    rows: tuple[Floats, NDArray[Any], Floats],
    alpha: float,
    max_iter: int,
    tol: float,
) -> GLMFit:
    """Minimize the deviance plus `alpha * sum(weights**2)` over inputs, targets and weights."""
    x, y, weights = rows
    graph = pgm.Graph([pgm.conditional(child, family, inputs=[pgm.Input("x", x.shape[1])])])
    # The arrays are checked already, and encoding would copy them.
    numbers, codes, values = graph.variables.number, np.full((2, len(x)), -1, np.int32), {}
    values[numbers("x")] = x
    if isinstance(child, pgm.Discrete):
        codes[numbers("y")] = y
    else:
        values[numbers("y")] = y
    start = {k: np.full(b.shape, float(k == "y.dispersion")) for k, b in graph.blocks.items()}
    objective = pgm.learn.Objective(
        pgm.Model(graph, start),
        pgm.data.Data(codes, values, weights=weights),
        decay={"y.weights": alpha},
        keys=["y.bias", "y.weights"],
    )
    optimum = pgm.learn.optimize(objective, "irls", max_iter=max_iter, tol=tol, warn=False)
    model, (family, params) = optimum.model, sole_factor(optimum.model)
    # A perfect fit of states has likelihood one, which saves a pass.
    deviances = np.array([-2 * optimum.log_likelihood])
    if not isinstance(child, pgm.Discrete):
        with np.errstate(over="ignore", invalid="ignore"):
            deviances = weights @ np.where(weights[:, None] > 0, family.deviance(params, y, x), 0.0)
    if not np.isfinite(deviances).all():
        raise pgm.DataError(
            f"No coefficients were found for which the {family.link} link gives every row a "
            "valid mean and a finite deviance. Scale the data, or use the default link."
        )
    if "dispersion" in params:
        dispersion = family.best_dispersion(deviances / weights.sum(), y)
        model = model.with_parameters({"y.dispersion": dispersion})
    return GLMFit(model, optimum, max(float(deviances.sum()), 0.0))
