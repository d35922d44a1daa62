"""What a factor is without its parameters: its variables, and their coding as rows."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray, is_sparse
from pgm.graph.variables import Discrete, Selection, Variable

Member: TypeAlias = Variable | Selection


def prototype_of(member: Member) -> Variable:
    return member.prototype if isinstance(member, Selection) else member


class Signature(NamedTuple):
    """The variables that a family sees: all of a factor's but the switches."""

    children: tuple[Variable, ...]
    inputs: tuple[Variable, ...]

    @property
    def child(self) -> Variable:
        return self.children[0]

    @property
    def width(self) -> int:
        """The number of columns of `x`."""
        return sum([variable.width for variable in self.inputs])

    @property
    def dim(self) -> int:
        """The child's number of states, or of entries."""
        return self.child.size if isinstance(self.child, Discrete) else self.child.width


class Traits(Protocol):
    """What a scope asks of its `Family`."""

    directed: bool

    def has(self, ability: str) -> bool: ...

    def off_states(self, signature: Signature) -> list[int]: ...


class Scope:
    """The base of `Factor`, which is all that a family, a block or a statistic needs of one.

    Its variables are `switches + inputs + children`. Its parameter sets are numbered row-major over
    the copies (unless `shared`) and then the switches' states.
    """

    family: Traits
    children: tuple[Member, ...]
    switches: tuple[Member, ...]
    inputs: tuple[Member, ...]
    when: Mapping[int, tuple[int, ...]]
    shared: bool

    @property
    def directed(self) -> bool:
        return self.family.directed

    @property
    def members(self) -> tuple[Member, ...]:
        return self.switches + self.inputs + self.children

    @cached_property
    def scope(self) -> tuple[Variable, ...]:
        """Its variables; a plate's members show as their prototype."""
        return tuple(map(prototype_of, self.members))

    @cached_property
    def is_plate(self) -> bool:
        return Selection in map(type, self.members)

    @cached_property
    def copies(self) -> int:
        lengths = [len(m.positions) for m in self.members if isinstance(m, Selection)]
        return max(lengths) if lengths else 1

    @property
    def signature(self) -> Signature:
        first_child = len(self.switches) + len(self.inputs)
        return Signature(self.scope[first_child:], self.scope[len(self.switches) : first_child])

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The number of states along the scope, with 0 for a variable that is not discrete."""
        return tuple([len(v.states) if isinstance(v, Discrete) else 0 for v in self.scope])

    @property
    def switch_shape(self) -> tuple[int, ...]:
        return self.sizes[: len(self.switches)]

    @property
    def parameter_copies(self) -> int:
        """How many copies have parameters of their own."""
        return self.copies if self.is_plate and not self.shared else 1

    @property
    def set_count(self) -> int:
        return self.parameter_copies * math.prod(self.switch_shape)

    @property
    def lag(self) -> int:
        return max([variable.lag for variable in self.scope] or [0])

    @cached_property
    def applies(self) -> BoolArray:
        """Where `when` holds, shape `switch_shape`."""
        mask = np.ones(self.switch_shape, dtype=bool)
        for axis, states in self.when.items():
            others = np.setdiff1d(np.arange(mask.shape[axis]), states)
            np.moveaxis(mask, axis, 0)[others] = False
        return mask

    @property
    def name(self) -> str:
        """A short label for messages, such as `p(wet | rain)` or `f(a, b)`."""
        labels = [
            v.name + (f"[t-{v.lag}]" if v.lag else "") + (f"[{', '.join(v.via)}]" if v.via else "")
            for v in self.scope
        ]
        split = len(labels) - len(self.children)
        parents = labels[:split] if split <= 6 else [*labels[:5], "..."]
        given = f" | {', '.join(parents)}" if parents else ""
        return f"{'p' if self.directed else 'f'}({', '.join(labels[split:])}{given})"

    @cached_property
    def off_states(self) -> list[int]:
        """For each input and then each child, the state that its family measures from."""
        return self.family.off_states(self.signature)

    @cached_property
    def _indicated(self) -> list[IntArray | None]:
        """For each discrete input, the states that have a column of `x`."""
        return [
            np.flatnonzero(np.arange(v.size) != off) if isinstance(v, Discrete) else None
            for v, off in zip(self.signature.inputs, self.off_states, strict=False)
        ]

    def design(self, inputs: Sequence[Array], rows: int) -> FloatArray:
        """The family's `x` from each input's values: (rows,) states or (rows, dim) numbers."""
        columns = [
            value if states is None else np.asarray(value)[:, None] == states
            for states, value in zip(self._indicated, inputs, strict=True)
        ]
        if len(columns) == 1:
            return columns[0] if is_sparse(columns[0]) else np.asarray(columns[0], dtype=np.float64)
        # Indicators are joined as bytes, since each column is a pass over all rows.
        joined = np.concatenate([np.empty((rows, 0), dtype=bool), *columns], axis=1)
        return joined.astype(np.float64, copy=False)

    def target(self, children: Sequence[Array], rows: int) -> Array:
        """The family's `y` from each child's values."""
        if self.directed:
            return children[0]
        return np.stack(children, axis=1) if children else np.empty((rows, 0), dtype=np.int64)

    def table_rows(self, run: slice = slice(None)) -> tuple[Array, FloatArray]:
        """`y` and `x` for every joint state of the inputs and children, row-major, or for a run."""
        shape = self.sizes[len(self.switches) :]
        rows = len(numbers := np.arange(*run.indices(math.prod(shape))))
        states: list[Array] = []
        for size in reversed(shape):
            # Division by one number is several times as fast as `np.unravel_index`.
            whole = numbers // size
            states.insert(0, numbers - whole * size)
            numbers = whole
        split = len(self.inputs)
        return self.target(states[split:], rows), self.design(states[:split], rows)
