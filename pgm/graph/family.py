"""What a family of distributions offers the engine."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import Array, FloatArray, IntArray, safe_log
from pgm.containers.labels import snapshot
from pgm.errors import ModelError, UnsupportedError
from pgm.graph.differences import numerical_gradient
from pgm.graph.parameters import Parameter, Prior, Shape
from pgm.graph.scope import Scope
from pgm.graph.scope import Signature as Signature
from pgm.graph.statistics import Moments, Rows
from pgm.graph.variables import Discrete, Input, Variable

#: Blocks by name. Unless a method says "sets", they are those of one parameter set.
Params: TypeAlias = Mapping[str, FloatArray]
Given: TypeAlias = ArrayLike | Parameter | Input | None


class Family:
    """A density p(y | x), or an undirected factor's weight, as a few batched functions.

    Define `shapes`, `init`, `log_prob`, `sample`; `update` or `gradient` makes learning
    faster. Each sees one parameter set; the engine deals with switches, time, plates and gaps.

    `y` is (n,) state numbers for a discrete child, (n, dim) for a real or count one, and
    (n, variables) state numbers for an undirected factor. `x` is (n, width): the regressors side
    by side, a discrete one as an indicator for each state but its off state, which is its first
    unless `off_states` says otherwise. `weights` is (n,).

    The constructor takes each block's value, or a `Parameter`, under the block's name. Other
    constructor arguments are kept as attributes of the same name, so that the family can be saved.
    """

    given: Mapping[str, Given] = {}
    #: Whether it is normalized over a child, or else is for `potential`.
    directed = True
    #: Whether its methods accept NaN in some entries of a vector `y`, and leave those out.
    skips_gaps = False
    #: Whether `y` may also be (n, states) probabilities, scored by minus the cross-entropy.
    soft_targets = False
    #: The blocks a and B, if it sees those and `x` only through a + B @ x.
    linear: tuple[str, str] | None = None
    #: The blocks that `log_prob`, `sample`, `moments` and `gradient` take with an axis of rows.
    row_blocks: tuple[str, ...] = ()
    #: A block with an entry for each of a real child's, and the power of it that is a variance.
    #: EM keeps it above the variance floor.
    spread: tuple[str, int] | None = None
    #: Whether `x` may be a CSR array, with (n, joint states) probabilities for a discrete `y`.
    takes_sparse = False
    #: The conjugate prior that is uniform over its one block, if that is bounded.
    uniform_prior: Prior | None = None
    _off_states: tuple[int, ...] = ()

    def __init__(self, **given: Given) -> None:
        self.given = {name: snapshot(value, name) for name, value in given.items()}

    def settings(self) -> dict[str, Any]:
        """The keyword arguments that rebuild this family, without its parameters."""
        return {k: v for k, v in vars(self).items() if k != "given" and not k.startswith("_")}

    def bound(self, signature: Signature, *, by_name: bool = True) -> Self:
        """This family as a factor over these variables holds it, with its off states settled.

        If `by_name` is False, the states' names settle nothing.
        """
        return self

    def off_states(self, signature: Signature) -> list[int]:
        """For each input and then each child, the state that the others are measured from, or 0."""
        settled = iter(self._off_states)
        variables = (*signature.inputs, *signature.children)
        return [next(settled, 0) if isinstance(v, Discrete) else 0 for v in variables]

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        """The shape and range of each block. Raises `ModelError` for unsuitable variables."""
        raise self._lacks("shapes")

    def init(
        self,
        signature: Signature,
        y: Array,
        x: FloatArray,
        weights: FloatArray,
        rng: np.random.Generator,
    ) -> Params:
        """Starting values for every block, from weighted rows."""
        raise self._lacks("init", "Add it, or give its blocks starting values.")

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        """The (n,) log densities."""
        raise self._lacks("log_prob")

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        """One `y` for each row of `x`."""
        raise self._lacks("sample")

    def update(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        """Parameters under which the weighted log-likelihood is no lower, ideally highest."""
        raise self._lacks("update")

    def gradient(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        """The derivative of the weighted log-likelihood by each entry of each block.

        By default it is found by central differences of `log_prob`.
        """
        return numerical_gradient(lambda moved: self.log_prob(moved, y, x), params, weights)

    # Optional abilities. A family declares one by defining it, and the engine asks `has`.

    def has(self, ability: str) -> bool:
        """Whether this family defines the named method."""
        return getattr(type(self), ability, None) is not getattr(Family, ability, None)

    def moments(self, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The (n, dim) means and (n, dim, dim) covariances of a real or count child."""
        raise self._lacks("moments")

    def log_probs(self, sets: Params, numbers: IntArray, y: Array, x: FloatArray) -> FloatArray:
        """The (m, n) log densities under several of the sets at once.

        `numbers` is (m, 1), or, for a family that defines this, (m, n) to give each row its own.
        """
        each = ({name: own[number] for name, own in sets.items()} for (number,) in numbers)
        return np.array([self.log_prob(params, y, x) for params in each])

    def updates(
        self, sets: Sequence[Params], rows: Sequence[tuple[Array, FloatArray, FloatArray]]
    ) -> list[Params]:
        """`update` for several sets, each with its `y`, `x` and `weights`."""
        return [self.update(params, *own) for params, own in zip(sets, rows, strict=True)]

    def state_log_probs(self, params: Params, x: FloatArray) -> FloatArray:
        """The (states, n) log probabilities of a discrete child, where they share their work."""
        raise self._lacks("state_log_probs")

    def table_block(self) -> str:
        """The name of the block whose entries are those of `log_table`, without the logarithm."""
        raise self._lacks("table_block")

    def log_table(self, sets: Params, factor: Scope) -> FloatArray:
        """All sets' log densities at once, (sets, *input states, *child states)."""
        raise self._lacks("log_table")

    def table_gradient(self, sets: Params, factor: Scope, counts: FloatArray) -> Params:
        """All sets' gradients at once, from counts shaped as `log_table`."""
        raise self._lacks("table_gradient")

    def moments_gradient(self, sets: Params, moments: Moments) -> tuple[float, Params]:
        """The expected log-likelihood and all sets' gradients at once, from their moments."""
        raise self._lacks("moments_gradient")

    def linear_gaussian(self, sets: Params) -> tuple[FloatArray, FloatArray, FloatArray]:
        """y ~ N(mean + weights @ x, covariance), which lets y and x be hidden yet exact.

        Returns mean (sets, dim), weights (sets, dim, width) and covariance (sets, dim, dim).
        """
        raise self._lacks("linear_gaussian")

    @property
    def only_arranges(self) -> bool:
        """Whether each number that `linear_gaussian` returns is one of the sets' own, or zero."""
        return False

    def gaussian(self, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The (n, dim) means and variances of a child that is Gaussian in each entry, given x."""
        raise self._lacks("gaussian")

    def log_odds(self, sets: Params) -> tuple[FloatArray, FloatArray]:
        """For a discrete child whose log odds against its off state are bias + weights @ x.

        Returns bias (sets, states - 1) and weights (sets, states - 1, width).
        """
        raise self._lacks("log_odds")

    def hazard(self, sets: Params) -> tuple[FloatArray, FloatArray]:
        """As `log_odds`, for a child of two states that is off with exp(-bias - weights @ x)."""
        raise self._lacks("hazard")

    def stationary(self, sets: Params) -> Params:
        """The start that this transition preserves, as parameters of `type(self)()`."""
        raise self._lacks("stationary")

    def autoregressive_start(self, sets: Params, lags: Sequence[int], step: int) -> Params:
        """As `stationary`, for regressors that are the child at these `lags`.

        It is the law of an early `step` given those before it, the latest first.
        """
        raise self._lacks("autoregressive_start")

    def maximizer(self, group: Any) -> Any:
        """A `Group`'s `Maximizer`, which honours ties, frozen entries and priors; or None."""
        return None

    def conjugates(self, group: Any) -> Sequence[Any]:
        """A `Conjugate` posterior for those of a `Group`'s blocks whose priors have one."""
        return ()

    def condensed(self, factor: Scope, rows: Rows) -> Rows:
        """A few rows whose log-likelihood differs from that of `rows` by a constant."""
        return rows

    def flaw(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> str | None:
        """Why `update` has no single answer, and a remedy; or None if all is well."""
        return None

    def value_and_gradient(
        self, params: Params, y: Array, x: FloatArray, weights: FloatArray
    ) -> tuple[float, Params]:
        """The weighted log-likelihood and its gradient, which may share their work."""
        return float(weights @ self.log_prob(params, y, x)), self.gradient(params, y, x, weights)

    def hessian_vector(
        self, params: Params, direction: Params, y: Array, x: FloatArray, weights: FloatArray
    ) -> Params:
        """The derivative of `gradient` along `direction`, which has the blocks' shapes."""
        raise self._lacks("hessian_vector")

    def fisher(self, params: Params, x: FloatArray, weights: FloatArray) -> FloatArray:
        """The expected information, (entries, entries), over the blocks of `params` in turn."""
        raise self._lacks("fisher")

    def predictor(self, params: Params, x: FloatArray) -> FloatArray:
        """The (n, outputs) numbers through which the child's mean depends on `x`."""
        raise self._lacks("predictor")

    def jacobian(self, params: Params, x: FloatArray) -> Params:
        """The derivative of `predictor` by each block, (n, outputs, *the block's shape)."""
        raise self._lacks("jacobian")

    def response(self, predictor: FloatArray) -> FloatArray:
        """The child's (n, dim) means, or its (n, states) probabilities, from `predictor`."""
        raise self._lacks("response")

    def source(self, factor: Scope, parameters: Mapping[str, Parameter]) -> str:
        """The call that builds its factor, if that is not `conditional` or `potential`."""
        raise self._lacks("source")

    def family_name(self) -> str:
        """What messages and tables call it."""
        return type(self).__name__

    def _lacks(self, method: str, remedy: str = "Add it.") -> UnsupportedError:
        return UnsupportedError(f"{type(self).__name__} does not define `{method}`. {remedy}")

    def require(self, signature: Signature, *kinds: type[Variable], inputs: bool = True) -> None:
        """Refuse children of another kind and, if `inputs` is False, any regressor."""
        name = type(self).__name__
        for child in signature.children:
            if not isinstance(child, kinds):
                wanted = " or ".join(kind.__name__ for kind in kinds)
                raise ModelError(
                    f"{name} models a {wanted} variable, but {child.name!r} is "
                    f"{type(child).__name__}. Choose another family."
                )
        if signature.inputs and not inputs:
            raise ModelError(
                f"{name} takes no regressors, but was given {signature.inputs[0].name!r}. Pass "
                "discrete parents as switch=[...], or choose a family such as GLM."
            )


class Weights(Family):
    """An undirected factor as a table of non-negative weights, one axis for each variable."""

    directed, row_blocks = False, ("weights",)

    def __init__(self, weights: Given = None) -> None:
        super().__init__(weights=weights)

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self.require(signature, Discrete, inputs=False)
        return {"weights": Shape(tuple(v.width + 1 for v in signature.children), "nonnegative")}

    def init(
        self,
        signature: Signature,
        y: Array,
        x: FloatArray,
        weights: FloatArray,
        rng: np.random.Generator,
    ) -> Params:
        return {"weights": np.exp(rng.normal(0, 0.1, self.shapes(signature)["weights"].shape))}

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        rows = [np.arange(len(y))] * (params["weights"].ndim > y.shape[1])
        return np.broadcast_to(safe_log(params["weights"][(*rows, *y.T)]), len(y))

    def log_table(self, sets: Params, factor: Scope) -> FloatArray:
        return safe_log(sets["weights"])

    def table_block(self) -> str:
        return "weights"

    def gradient(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        table = params["weights"]
        counts = np.zeros(table.shape)
        np.add.at(counts, tuple(y.T), weights if table.ndim else weights.sum())
        return {"weights": np.divide(counts, table, out=np.zeros(table.shape), where=table > 0)}
