"""The conditional probability table."""

from collections.abc import Mapping

import numpy as np

from pgm.arrays import Array, FloatArray, draw_states, safe_log
from pgm.graph.factors import Factor
from pgm.graph.family import Family, Given, Params, Signature
from pgm.graph.parameters import Shape
from pgm.graph.variables import Discrete


class Table(Family):
    """A probability for each state: one axis for each switch, and the child's axis last."""

    def __init__(self, probabilities: Given = None) -> None:
        super().__init__(probabilities=probabilities)

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self.require(signature, Discrete, inputs=False)
        return {"probabilities": Shape((signature.dim,), "simplex")}

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        return safe_log(params["probabilities"])[y]

    def log_table(self, sets: Params, factor: Factor) -> FloatArray:
        return safe_log(sets["probabilities"])

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        row = params["probabilities"]
        return draw_states(np.broadcast_to(row, (len(x), len(row))), rng)
