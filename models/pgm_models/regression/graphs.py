"""The generalized linear model, as a graph."""

import pgm
from pgm_models.common.supervised import child_variable


def glm(
    inputs: int, family: str = "gaussian", link: str | None = None, *, outputs: int = 1
) -> pgm.Graph:
    """x -> y, through a linear predictor. `outputs` counts entries of y, or softmax classes."""
    y, x = child_variable(family, outputs), pgm.Input("x", inputs)
    return pgm.Graph([pgm.conditional(y, pgm.GLM(family, link), inputs=[x])])
