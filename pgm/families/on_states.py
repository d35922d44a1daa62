"""Which state of a variable is on, for the families that tell on from off."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeAlias

from pgm.errors import ModelError, nearest_names
from pgm.graph.family import Family, Signature
from pgm.graph.variables import Discrete

#: The child's on state; or on states by variable; or a list of them for each discrete input and
#: then a discrete child. A variable of more than two states has a list of all but its off state.
On: TypeAlias = str | int | Mapping[Any, Any] | list[Any] | None

_ON_NAMES = frozenset(["yes", "true", "present", "on", "1", "1.0"])
_OFF_NAMES = frozenset(["no", "false", "absent", "off", "0", "0.0"])


class OnOff(Family):
    """A family whose parameters speak of on and off, wherever a variable lists those states.

    Once bound, `on` is a list, which needs no variable's name and so survives renaming and saving.
    It is None where every first state is off, as the names would have it too.
    """

    on: On = None
    #: Whether the names also find the off state among more than two.
    _graded = False
    #: Whether the child's first state is the one that is on.
    _reversed = False

    def has_on_states(self, signature: Signature) -> bool:
        """Whether its variables have on states, with this child."""
        return True

    def settings(self) -> dict[str, Any]:
        return {k: v for k, v in super().settings().items() if k != "on" or v is not None}

    def bound(self, signature: Signature, *, by_name: bool = True) -> Self:
        variables = [v for v in (*signature.inputs, signature.child) if isinstance(v, Discrete)]
        given = _by_position(self.on, variables, signature)
        applies = self.has_on_states(signature)
        named = [_named_off(v, self._graded) if applies else 0 for v in variables]
        off = [
            _given_off(variable, given[at]) if at in given else named[at] * by_name
            for at, variable in enumerate(variables)
        ]
        if any(off) and not applies:
            raise ModelError(
                f"This {type(self).__name__} of {signature.child.name!r} is no two-state unit, so "
                "it measures from each variable's first state. Drop `on`, and list that one first."
            )
        if self.on is None and not any(named):
            return self
        family = copy.copy(self)
        family._off_states = tuple(off) if any(off) else ()
        family._reversed = isinstance(signature.child, Discrete) and off[-1] == 1
        family.on = list(map(_on_names, variables, off)) if any(off + named) else None
        return family


def _named_off(variable: Discrete, graded: bool) -> int:
    names = [state.strip().lower() for state in variable.states]
    if len(names) == 2:
        return int(names[0] in _ON_NAMES and names[1] in _OFF_NAMES)
    found = [at for at, name in enumerate(names) if name in _OFF_NAMES]
    return found[0] if graded and len(found) == 1 else 0


def _by_position(on: On, variables: list[Discrete], signature: Signature) -> dict[int, Any]:
    if on is None:
        return {}
    if isinstance(on, list | tuple):
        if len(on) != len(variables):
            raise ModelError(
                f"`on` lists {len(on)} states, but the factor of {signature.child.name!r} has "
                f"{len(variables)} discrete variables. Give them by name: on={{variable: state}}."
            )
        return dict(enumerate(on))
    if not isinstance(on, Mapping) and isinstance(signature.child, Discrete):
        return {len(variables) - 1: on}
    places: dict[str, list[int]] = {}
    for at, variable in enumerate(variables):
        plate = variable.name.rpartition("[")[0] if variable.name.endswith("]") else ""
        for name in filter(None, (variable.name, plate)):
            places.setdefault(name, []).append(at)
    given: dict[int, Any] = {}
    for key, states in (on if isinstance(on, Mapping) else {signature.child: on}).items():
        name = str(getattr(key, "name", key))
        if name not in places:
            raise ModelError(
                f"`on` gives a state for {name!r}, which is no discrete input or child in the "
                f"factor of {signature.child.name!r}. {nearest_names(name, places)}"
            )
        given |= dict.fromkeys(places[name], states)
    return given


def _given_off(variable: Discrete, states: Any) -> int:
    several = isinstance(states, Iterable) and not isinstance(states, str)
    off = set(range(variable.size)) - set(map(variable.index, states if several else [states]))
    if len(off) != 1:
        raise ModelError(
            f"`on` leaves {len(off)} states of {variable.name!r} off. List all but one of "
            f"{list(variable.states)}."
        )
    return off.pop()


def _on_names(variable: Discrete, off: int) -> str | list[str]:
    names = [name for at, name in enumerate(variable.states) if at != off]
    return names[0] if len(names) == 1 else names
