"""Variables, and plates of them."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from numbers import Integral, Number
from typing import Any, Self

import numpy as np

from pgm.arrays import IntArray
from pgm.containers.cells import as_array, is_gap, plain, spelled_number, whole
from pgm.errors import ModelError, UnknownNameError, nearest_names
from pgm.graph.intervals import Interval, find_interval, parse_intervals
from pgm.graph.limits import MAX_LAG, MAX_STATES, MAX_VARIABLES, too_large

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True, repr=False)
class Variable:
    """A named quantity. `lag` counts steps back in time; `constant` holds it over a sequence.

    With `per`, the name of a column or several, rows that have the same labels there share one
    value of it. `per=[]` gives all rows one value.
    """

    name: str
    _: KW_ONLY
    lag: int = 0
    constant: bool = False
    per: Any = None
    #: The columns that stand in for those of `per`; see `at`.
    via: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.per is not None:
            object.__setattr__(self, "per", _column_names(self.name, self.per))
        if not isinstance(self.name, str) or not self.name:
            raise ModelError(f"A variable's name is a non-empty string, not {self.name!r}.")
        if self.lag < 0 or (self.lag and self.constant):
            raise ModelError(
                f"{self.name!r} cannot have lag {self.lag}: a lag counts steps back, "
                "and a constant variable has none."
            )
        if self.lag > MAX_LAG:
            raise too_large(
                repr(self.name), self.lag, "steps of lag", MAX_LAG, "Look less far back."
            )

    @property
    def prev(self) -> Self:
        """This variable one step earlier."""
        return self.lagged(1)

    def lagged(self, steps: int) -> Self:
        """This variable `steps` steps earlier."""
        return replace(self, lag=self.lag + steps) if steps else self

    @property
    def now(self) -> Self:
        """This variable at the current step, and in its row's own group."""
        return replace(self, lag=0, via=()) if self.lag or self.via else self

    def at(self, *columns: str) -> Self:
        """This variable in the group that other columns name, such as the far end of an edge."""
        if not self.per or len(columns) != len(self.per):
            raise ModelError(
                f"{self.name!r} has per={self.per}, so it cannot be taken at {list(columns)}. Name "
                "one column for each of its own."
            )
        return replace(self, via=() if columns == self.per else _column_names(self.name, columns))

    @property
    def width(self) -> int:
        """How many columns it takes as a regressor."""
        raise NotImplementedError

    def _arguments(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        constant = ", constant=True" if self.constant else ""
        lag = "" if not self.lag else ".prev" if self.lag == 1 else f".lagged({self.lag})"
        per = "" if self.per is None else f", per={list(self.per)}"
        lag += f".at({', '.join(map(repr, self.via))})" if self.via else ""
        return f"pgm.{type(self).__name__}({self.name!r}{self._arguments()}{constant}{per}){lag}"


def _column_names(name: str, given: Any) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(column, str) for column in names) or len(set(names)) < len(names):
        raise ModelError(f"Name the columns of the groups of {name!r}, each once, not {given!r}.")
    return names


@dataclass(frozen=True, repr=False, init=False)
class Discrete(Variable):
    """A variable with named states. A number k stands for the states "0" to "k-1"."""

    states: tuple[str, ...] = ()

    def __init__(
        self,
        name: str,
        states: int | Iterable[Any],
        *,
        lag: int = 0,
        constant: bool = False,
        per: Any = None,
        via: tuple[str, ...] = (),
    ) -> None:
        super().__init__(name, lag=lag, constant=constant, per=per, via=via)
        if isinstance(states, str) or not isinstance(states, Integral | Iterable):
            raise ModelError(f"Give the states of {name!r} as a list or a count, not {states!r}.")
        count = len(states) if isinstance(states, range) else states
        if isinstance(count, Integral) and int(count) > MAX_STATES:
            raise too_large(repr(name), int(count), "states", MAX_STATES, "Merge some.")
        names = tuple(map(str, _listed(states)))
        if not names:
            raise ModelError(f"{name!r} has no states. Give it at least one.")
        if len(set(names)) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise ModelError(f"{name!r} lists the state {twice!r} twice. Rename one.")
        object.__setattr__(self, "states", names)

    @property
    def size(self) -> int:
        return len(self.states)

    @property
    def width(self) -> int:
        """One indicator for each state but the first."""
        return len(self.states) - 1

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {state: position for position, state in enumerate(self.states)}

    @cached_property
    def _by_value(self) -> dict[tuple[bool, Any], int | None]:
        """The booleans and numbers that a frame's reader makes of the states; None if of two."""
        found: dict[tuple[bool, Any], int | None] = {}
        for position, state in enumerate(self.states):
            keys: list[Any] = (
                [(True, _BOOLEANS[state.lower()])] if state.lower() in _BOOLEANS else []
            )
            with suppress(ValueError):
                keys.append((False, float(state)))
            found.update({key: None if key in found else position for key in keys})
        return found

    @cached_property
    def is_renumbered(self) -> bool:
        """Whether some state is a whole number other than its position."""
        return any(
            not is_boolean and value.is_integer() and value != position
            for (is_boolean, value), position in self._by_value.items()
        )

    @cached_property
    def values(self) -> tuple[Any, ...]:
        """The states as booleans or as numbers, if all spell those; otherwise their names."""
        if {state.lower() for state in self.states} <= {"true", "false"}:
            return tuple(state.lower() == "true" for state in self.states)
        with suppress(ValueError):
            numbers = tuple(whole(spelled_number(state)) for state in self.states)
            if all(self.find(number) == at for at, number in enumerate(numbers)):
                return numbers
        return self.states

    @cached_property
    def intervals(self) -> tuple[Interval, ...]:
        """The numbers that each state stands for, if all are named like `[30, 45)`."""
        return parse_intervals(self.states)

    def find(self, state: object) -> int | None:
        """As `index`, with None for no state."""
        position = self._positions.get(str(state))
        if position is None:
            state = plain(state)
            if self.intervals and str(state) not in self._positions:
                return find_interval(self.intervals, state)
            if isinstance(state, Number):
                return self._of_number(state)
            return self._positions.get(str(state))
        return position

    def _of_number(self, number: object) -> int | None:
        position = self._by_value.get((isinstance(number, bool), number))
        if type(number) is int and position is not None:
            # Long identifiers that differ may round to one float.
            return position if spelled_number(self.states[position]) == number else None
        return position

    def index(self, state: object) -> int:
        """The position of a state. A number or boolean finds the state that spells or holds it."""
        position = self.find(state)
        if position is None:
            offer = nearest_names(str(state), self.states)
            raise UnknownNameError(f"{self.name!r} has no state {plain(state)!r}. {offer}")
        return position

    def _arguments(self) -> str:
        numbered = self.states == tuple(map(str, range(self.size)))
        return f", {self.size if numbered else list(self.states)!r}"


def _listed(states: int | Iterable[Any]) -> Iterable[Any]:
    if not isinstance(states, Iterable):
        return range(int(states))
    if isinstance(states, set | frozenset):
        # A set's own order changes from run to run.
        return sorted(states, key=lambda state: (isinstance(state, str), state))
    if not hasattr(states, "__array__"):
        return states
    cells = list(map(plain, as_array(states).ravel()))
    if not any(map(is_gap, cells)):
        return cells
    # The distinct values of a column: its gap is no state, and has made floats of whole numbers.
    return [whole(cell) for cell in cells if not is_gap(cell)]


@dataclass(frozen=True, repr=False)
class Vector(Variable):
    """A variable of `dim` numbers. `columns` names their columns in a data frame."""

    dim: int = 1
    _: KW_ONLY
    columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        columns = [self.columns] if isinstance(self.columns, str) else self.columns
        object.__setattr__(self, "columns", tuple(map(str, columns)))
        if self.columns and self.dim == 1:
            object.__setattr__(self, "dim", len(self.columns))
        if not isinstance(self.dim, Integral) or self.dim < 1:
            raise ModelError(f"{self.name!r} needs a whole dim of 1 or more, not {self.dim!r}.")
        if self.dim > MAX_STATES:
            raise too_large(repr(self.name), self.dim, "entries", MAX_STATES, "Split it.")
        if self.columns and not len(set(self.columns)) == len(self.columns) == self.dim:
            raise ModelError(
                f"{self.name!r} has dim {self.dim}; name that many columns, each once."
            )
        object.__setattr__(self, "dim", int(self.dim))

    @property
    def width(self) -> int:
        return self.dim

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        """`columns`, or else the name alone for a scalar and `name[i]` for a vector."""
        if self.columns or self.dim == 1:
            return self.columns or (self.name,)
        return tuple(f"{self.name}[{entry}]" for entry in range(self.dim))

    @cached_property
    def other_spellings(self) -> tuple[tuple[str, ...], ...]:
        """`y_0`, `y.0` and `y0` for `y[0]`, as other programs write them."""
        marks = ("_", ".", "") if self.dim > 1 else ()
        return tuple(tuple(f"{self.name}{mark}{i}" for i in range(self.dim)) for mark in marks)

    def _arguments(self) -> str:
        if self.columns:
            return f", columns={self.columns!r}"
        return f", {self.dim}" if self.dim > 1 else ""


@dataclass(frozen=True, repr=False)
class Real(Vector):
    """A real vector."""


@dataclass(frozen=True, repr=False)
class Count(Vector):
    """A vector of whole numbers from zero up."""


@dataclass(frozen=True, repr=False)
class Input(Vector):
    """A real covariate: always given, never modelled."""


@dataclass(frozen=True)
class Plate:
    """An array of like variables, named `name[0]`, `name[1]`, ... in row-major order.

    `plate[3]` is one variable. Slices and index arrays give a `Selection`, which declares one
    factor for each member at once.
    """

    prototype: Variable
    shape: int | tuple[int, ...]

    def __post_init__(self) -> None:
        if not isinstance(self.prototype, Variable):
            raise ModelError(
                f"A plate repeats one variable, not {self.prototype!r}. For a plate of plates, "
                "give one plate a shape with an axis for each, such as (3, 4)."
            )
        sizes = as_array(self.shape).ravel().tolist()
        if not sizes or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
            raise ModelError(f"The plate {self.name!r} needs a positive shape, not {self.shape}.")
        object.__setattr__(self, "shape", tuple(map(int, sizes)))
        if (count := math.prod(map(int, sizes))) > MAX_VARIABLES:
            raise too_large(
                f"The plate {self.name!r}", count, "members", MAX_VARIABLES, "Shrink it."
            )

    @property
    def name(self) -> str:
        return self.prototype.name

    def __len__(self) -> int:
        return math.prod(self.shape)  # type: ignore[arg-type]

    def member(self, position: int) -> Variable:
        return replace(self.prototype, name=f"{self.name}[{position}]")

    def __iter__(self) -> Iterator[Any]:
        return map(self.member, range(len(self)))

    @cached_property
    def _positions(self) -> IntArray:
        return np.arange(len(self)).reshape(self.shape)

    def __getitem__(self, index: Any) -> Any:
        positions = self._positions[index]
        if np.ndim(positions) == 0:
            return self.member(int(positions))
        return Selection(self, positions.ravel())

    def __repr__(self) -> str:
        return f"pgm.Plate({self.prototype!r}, {self.shape})"


@dataclass(frozen=True, eq=False)
class Selection:
    """Members of a plate by row-major position, one for each copy of a factor."""

    plate: Plate
    positions: IntArray
    lag: int = 0

    @property
    def prev(self) -> Self:
        return replace(self, lag=self.lag + 1)

    @property
    def prototype(self) -> Variable:
        return self.plate.prototype.lagged(self.lag)

    def member(self, copy: int) -> Variable:
        return self.plate.member(int(self.positions[copy])).lagged(self.lag)

    def __repr__(self) -> str:
        index = ", ".join(
            str(axis.tolist()) for axis in np.unravel_index(self.positions, self.plate.shape)
        )
        return f"{self.plate!r}[{index}]{'.prev' * self.lag}"
