"""Parameters and priors as users declare them, and the checked blocks that a graph makes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import Array, BoolArray, FloatArray, IntArray, read_only
from pgm.containers.cells import floats
from pgm.containers.labels import Axis, Labelled, by_position, snapshot
from pgm.errors import DataError, ModelError
from pgm.graph.axes import axis_of, own_axes
from pgm.graph.limits import MAX_AXES, MAX_ENTRIES, SMALLER, too_large
from pgm.graph.scope import Scope
from pgm.graph.variables import Discrete, Variable

#: "real" is any finite number; "log" also allows minus infinity; "nonnegative" suits weights,
#: rates and variances; "probability" lies in [0, 1]; "simplex" sums to one on its last axis;
#: "covariance" is symmetric and positive semi-definite on its last two.
Constraint: TypeAlias = Literal[
    "real", "log", "nonnegative", "probability", "simplex", "covariance"
]

ROW_SUM_TOLERANCE = 1e-6
#: A parameter's arrays, and what a label that is left out of a mask or of `index` stands for.
_ARRAYS = {"value": None, "frozen": 0.0, "zeros": 0.0, "index": -1.0}


class Shape(NamedTuple):
    """The shape and range of one parameter set's share of a block."""

    shape: tuple[int, ...]
    constraint: Constraint = "real"


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    """A log density over a whole block, shape (*switches, *one set's shape)."""

    def log_prob(self, value: FloatArray) -> float:
        raise NotImplementedError

    def gradient(self, value: FloatArray) -> FloatArray:
        """The derivative of `log_prob` by each entry."""
        raise NotImplementedError

    def check(self, block: "Block") -> None:
        """Refuse a block on which it has no mode, or whose shape or range does not suit it."""

    def check_form(self, block: "Block") -> None:
        """As `check`, where the whole posterior is found, so that no mode is needed."""

    def log_prob_of_free(self, value: FloatArray, free: BoolArray) -> float:
        """The log density of the `free` entries, up to a constant."""
        return self.log_prob(value)

    def log_constant(self, value: FloatArray, free: BoolArray) -> float:
        """What normalizes `log_prob_of_free`."""
        return 0.0

    def settings(self) -> dict[str, ArrayLike]:
        """The keyword arguments that rebuild this prior."""
        return {item.name: np.asarray(getattr(self, item.name)).tolist() for item in fields(self)}

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"pgm.{type(self).__name__}({arguments})"


@dataclass(frozen=True, eq=False, repr=False)
class Parameter:
    """A block of parameters with its options; families take one wherever they take values.

    Arrays are copied. One with labels, such as a Series, a crosstab or a dict, is read by them.

    Attributes:
        value: Shape (*states of `by`, *the family's shape). None leaves it to be learned, and an
            `Input` reads it from each row.
        key: Blocks with equal keys are one block, and pool their statistics.
        by: The switches that select among its sets. None means all, and `[]` none.
        frozen: True, or a mask of the entries that learning leaves at their value.
        zeros: A mask of the entries that are zero, and stay so.
        index: Entries with the same number, from 0, are tied. Negative numbers tie nothing.
        prior: Makes learning find the posterior mode.
        read: In a block of weights, the `Input` that holds those of each of some regressors. The
            other options are then for the columns that remain.
    """

    value: Any = None
    _: KW_ONLY
    key: str | None = None
    by: Sequence[Variable | int] | None = None
    frozen: ArrayLike = False
    zeros: ArrayLike | None = None
    index: ArrayLike | None = None
    prior: Prior | None = None
    read: Mapping[Any, Any] | None = None

    def __post_init__(self) -> None:
        for name in _ARRAYS:
            if (given := getattr(self, name)) is not None and given is not False:
                object.__setattr__(self, name, snapshot(given, name))

    @property
    def has_labels(self) -> bool:
        arrays = self.value, self.frozen, self.zeros, self.index
        return Labelled in map(type, arrays) or bool(getattr(self.prior, "labelled", None))

    def by_position(
        self, axes: Sequence[Axis], owner: str, fill: float | None = None, repeats: int = 0
    ) -> "Parameter":
        """With plain arrays on these axes for labelled ones. The options are for the value."""
        changes: dict[str, Any] = {}
        for name, absent in _ARRAYS.items():
            if isinstance(given := getattr(self, name), Labelled):
                options = (fill, repeats) if name == "value" else (absent, len(axes))
                changes[name] = by_position(given, axes, owner, *options)
        if arguments := getattr(self.prior, "labelled", None):
            ordered: dict[str, Any] = {
                name: by_position(given, axes, f"{owner}: its prior's `{name}`", None, len(axes))
                for name, given in arguments.items()
            }
            changes["prior"] = self.prior and replace(self.prior, **ordered)
        return replace(self, **changes)

    def __repr__(self) -> str:
        options = [
            f"{item.name}={literal(getattr(self, item.name))}"
            for item in fields(self)[1:]
            if getattr(self, item.name) is not item.default
        ]
        if not options:
            return literal(self.value)
        return f"pgm.Parameter({', '.join([literal(self.value), *options])})"


def literal(value: Any) -> str:
    """Python source for a value, with arrays as exact nested lists."""
    if isinstance(value, np.ndarray | np.generic):
        return repr(value.tolist()).replace("inf", "float('inf')").replace("nan", "float('nan')")
    return repr(value)


@dataclass(frozen=True, eq=False)
class Block:
    """One key's parameters: `shape` is the axes of `selectors`, then `set_shape`.

    `frozen` is None where all entries are free, and includes structural zeros. `value` is what
    the user gave: None for nothing, and NaN in entries that learning must still start.
    """

    key: str
    owner: str
    selectors: tuple[Discrete | int, ...]
    set_shape: tuple[int, ...]
    shape: tuple[int, ...]
    constraint: Constraint
    value: FloatArray | None = None
    frozen: BoolArray | None = None
    index: IntArray | None = None
    prior: Prior | None = None
    #: The first factor that has it, whose variables label its own axes.
    factor: Scope | None = field(default=None, repr=False)

    def by_position(self, parameter: Parameter) -> Parameter:
        """The parameter with its labelled arrays put in this block's order."""
        axes = [Axis.unnamed(s) if isinstance(s, int) else axis_of(s) for s in self.selectors]
        assert self.factor is not None
        axes += own_axes(self.factor, self.set_shape, self.constraint)
        if self.constraint == "simplex":
            # A state that no row has is not in a crosstab.
            return parameter.by_position(axes, self.owner, 0.0, self._copy_axes)
        return parameter.by_position(axes, self.owner, None, len(self.selectors))

    @property
    def _copy_axes(self) -> int:
        return sum(isinstance(selector, int) for selector in self.selectors)

    @property
    def is_set(self) -> bool:
        """Whether the user gave every entry."""
        return self.value is not None and (self.frozen is None or not np.isnan(self.value).any())

    def shaped(self, value: ArrayLike, dtype: type = np.float64) -> Array:
        """A private, read-only copy of `value` in this block's shape."""
        try:
            given: Any = value if type(value) is np.ndarray else snapshot(value)
            if not isinstance(given, Labelled):
                given = floats("value", given)
        except DataError as error:
            raise ModelError(
                f"{self.owner} must be a rectangular array of numbers with shape {self.shape}."
            ) from error
        if isinstance(given, Labelled):
            given = self.by_position(Parameter(given)).value
        array: Array = np.array(given, dtype=dtype, order="C")
        if array.shape == self.shape:
            return read_only(array)
        is_value = dtype is np.float64
        if is_value and array.ndim == 0 and self.constraint == "covariance":
            array = array * np.eye(self.set_shape[-1])
        sets = math.prod(self.shape[: len(self.selectors)])
        sizes = _squeezed(array.shape)
        if sizes in (_squeezed(self.shape), _squeezed((sets, *self.set_shape))):
            return read_only(array.reshape(self.shape))
        # One row for every parent state is more often a slip than a wish.
        repeatable = (
            self._copy_axes if is_value and self.constraint == "simplex" else len(self.shape)
        )
        for axes in range(1, repeatable + 1):
            if sizes == _squeezed(self.shape[axes:]):
                return np.broadcast_to(array.reshape(self.shape[axes:]), self.shape)
        raise ModelError(
            f"{self.owner} has shape {array.shape}, but needs {self.shape}: an axis for each "
            "switch in its declared order, and the variable's own axes last."
        )

    def check(self, value: FloatArray) -> None:
        """Refuse a value that is outside this block's range."""
        if not value.size:
            return
        low, high = value.min(), value.max()
        if not (high < np.inf and (low > -np.inf or self.constraint == "log")):
            bad = ~(value < np.inf) if self.constraint == "log" else ~np.isfinite(value)
            self._refuse(value, bad, "Every entry must be a finite number, not NaN or infinite.")
        if low < 0 and self.constraint in ("nonnegative", "probability", "simplex"):
            self._refuse(value, value < 0, "No entry may be negative.")
        if high > 1 and self.constraint == "probability":
            self._refuse(value, value > 1, "No probability may pass 1.")
        if self.constraint == "simplex":
            totals = value.sum(axis=-1)
            bad = np.abs(totals - 1) > ROW_SUM_TOLERANCE
            if bad.any():
                remedy = "Each row must sum to 1; the variable's own axis is the last."
                self._refuse(totals, bad, remedy, "a row that sums to ")
        if self.constraint == "covariance":
            self._check_covariance(value)

    def _check_covariance(self, value: FloatArray) -> None:
        if value.shape[-1] == 1 and value.min() >= 0:
            return
        scale = np.sqrt(np.abs(value.diagonal(0, -2, -1)))
        scale = np.where(scale > 0, scale, 1.0)
        unit = value / (scale[..., :, None] * scale[..., None, :])
        lopsided = np.abs(unit - unit.mT) > 1e-8
        if lopsided.any():
            self._refuse(value, lopsided, "A covariance must be symmetric.")
        lowest = np.linalg.eigvalsh(unit)[..., 0]
        if (lowest < -1e-8).any():
            remedy = "A covariance must be positive semi-definite."
            self._refuse(lowest, lowest < -1e-8, remedy, "a scaled eigenvalue of ")

    def _refuse(self, value: Array, bad: Array, remedy: str, what: str = "the entry ") -> None:
        position = np.unravel_index(np.argmax(bad), np.shape(bad))
        given = self.label(position)
        raise ModelError(f"{self.owner} has {what}{value[position]:.9g}{given}. {remedy}")

    def label(self, position: Sequence[Any]) -> str:
        """Such as " for z=2", for messages; empty if the block has one set."""
        parts = [
            f"copy {at}" if isinstance(selector, int) else f"{selector.name}={selector.states[at]}"
            for selector, at in zip(self.selectors, position, strict=False)
        ]
        return f" for {', '.join(parts)}" if parts else ""


def empty_block(
    factor: Scope,
    name: str,
    key: str,
    shape: Shape,
    parameter: Parameter,
    room: int = MAX_ENTRIES,
) -> Block:
    """A factor's block with no value or option, if it has no more entries than `room`."""
    by: Any = range(len(factor.switches)) if parameter.by is None else parameter.by
    selectors: Any = tuple([factor.scope[position] for position in by])
    leading = tuple([selector.size for selector in selectors])
    if factor.is_plate and not factor.shared:
        selectors, leading = (factor.copies, *selectors), (factor.copies, *leading)
    own = tuple(shape.shape)
    owner = f"The block {name!r} of {factor.name}"
    if len(leading + own) > MAX_AXES:
        raise too_large(owner, len(leading + own), "axes", MAX_AXES, SMALLER)
    if (entries := math.prod(leading + own)) > room:
        total, whole = MAX_ENTRIES - room + entries, f"With the block {name!r} of {factor.name}"
        raise too_large(f"{whole}, the graph", total, "parameters", MAX_ENTRIES, SMALLER)
    return Block(key, owner, selectors, own, leading + own, shape.constraint, factor=factor)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)
