"""The conditional probability table."""

from collections.abc import Mapping

import numpy as np

from pgm.arrays import Array, FloatArray, draw_states, safe_log
from pgm.errors import ModelError
from pgm.families.priors import Dirichlet, StickBreaking
from pgm.families.table.m_step import TableMaximizer
from pgm.graph.closed_form import Group, Maximizer
from pgm.graph.conjugate import Conjugate
from pgm.graph.family import Family, Given, Params, Signature
from pgm.graph.parameters import Shape
from pgm.graph.scope import Scope
from pgm.graph.variables import Discrete


class Table(Family):
    """A probability for each state: one axis for each switch, and the child's axis last."""

    row_blocks, uniform_prior = ("probabilities",), Dirichlet()

    def __init__(self, probabilities: Given = None) -> None:
        super().__init__(probabilities=probabilities)

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self.require(signature, Discrete, inputs=False)
        return {"probabilities": Shape((signature.dim,), "simplex")}

    def init(
        self,
        signature: Signature,
        y: Array,
        x: FloatArray,
        weights: FloatArray,
        rng: np.random.Generator,
    ) -> Params:
        counts = np.bincount(y, weights, signature.dim)
        smoothed = counts + max(counts.mean(), 1.0) * rng.uniform(0.2, 0.4, signature.dim)
        return {"probabilities": smoothed / smoothed.sum()}

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        row = params["probabilities"]
        return safe_log(row)[y] if row.ndim == 1 else safe_log(row[np.arange(len(y)), y])

    def log_table(self, sets: Params, factor: Scope) -> FloatArray:
        return safe_log(sets["probabilities"])

    def table_block(self) -> str:
        return "probabilities"

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        row = params["probabilities"]
        return draw_states(np.broadcast_to(row, (len(x), row.shape[-1])), rng)

    def update(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        counts = np.bincount(y, weights, len(params["probabilities"]))
        return {"probabilities": counts / counts.sum()} if counts.any() else params

    def gradient(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        row = params["probabilities"]
        counts = np.bincount(y, weights, len(row))
        return {"probabilities": np.divide(counts, row, out=np.zeros(len(row)), where=row > 0)}

    def maximizer(self, group: Group) -> Maximizer | None:
        (block,) = group.blocks()
        return TableMaximizer(group) if isinstance(block.prior, Dirichlet | None) else None

    def conjugates(self, group: Group) -> list[Conjugate]:
        from pgm.families.conjugate.tables import DirichletRows, Sticks

        (block,) = group.blocks()
        if block.index is not None or not isinstance(block.prior, Dirichlet | StickBreaking):
            return []
        return [DirichletRows(group) if isinstance(block.prior, Dirichlet) else Sticks(group)]

    def stationary(self, sets: Params) -> Params:
        limit = self.long_run(sets["probabilities"])
        # With one closed class of states, every start reaches it.
        if not limit.all(axis=0).any():
            raise ModelError(
                "The transition has several closed sets of states, so it has no single stationary "
                "distribution. Give the chain a conditional in `initial`, not pgm.stationary."
            )
        return {"probabilities": limit.mean(axis=0)}

    @staticmethod
    def long_run(transition: FloatArray) -> FloatArray:
        """Entry [i, j] is the share of all time that a chain from state i spends in state j."""
        states = transition.shape[-1]
        # Staying put half the time removes any period. Squaring never subtracts, so the result is
        # accurate even where states all but never communicate.
        power = (transition + np.eye(states)) / 2
        for _ in range(_MAX_SQUARINGS // 4):
            for _ in range(3):
                power = power.dot(power)
            previous = power / power.sum(axis=1, keepdims=True)
            power = previous.dot(previous)
            power /= power.sum(axis=1, keepdims=True)
            if (np.abs(power - previous) <= 1e-14 * power).all():
                break
        return power


#: Enough for the smallest positive float to take effect.
_MAX_SQUARINGS = 1100
