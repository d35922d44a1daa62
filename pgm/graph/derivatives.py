"""Optional abilities of a differentiable family. Ask `family.has(name)` before using one."""

from typing import Protocol

from pgm.arrays import Array, FloatArray
from pgm.graph.factors import Factor
from pgm.graph.family import Params


class Differentiable(Protocol):
    """A family may define any of these. The arguments are those of `Family.gradient`."""

    #: Defined if `y` may also be (n, states) probabilities, scored by minus the cross-entropy.
    soft_targets: bool

    def value_and_gradient(
        self, params: Params, y: Array, x: FloatArray, weights: FloatArray
    ) -> tuple[float, Params]:
        """The weighted log-likelihood and its gradient, in one pass."""

    def table_gradient(self, sets: Params, factor: Factor, counts: FloatArray) -> Params:
        """`gradient` for all sets at once, from counts in the shape of `log_table`."""

    def hessian_vector(
        self, params: Params, direction: Params, y: Array, x: FloatArray, weights: FloatArray
    ) -> Params:
        """The derivative of `gradient` along `direction`, which has the blocks' shapes."""

    def fisher(self, params: Params, x: FloatArray, weights: FloatArray) -> FloatArray:
        """The expected information, (entries, entries), over the blocks of `params` in turn.

        This is the outer-product, or Gauss-Newton, approximation to minus the Hessian.
        """

    def predictor(self, params: Params, x: FloatArray) -> FloatArray:
        """The (n, outputs) numbers through which the child's mean depends on `x`."""

    def jacobian(self, params: Params, x: FloatArray) -> Params:
        """The derivative of `predictor` by each block, (n, outputs, *the block's shape)."""

    def response(self, predictor: FloatArray) -> FloatArray:
        """The child's (n, dim) means, or its (n, states) probabilities, from `predictor`."""
