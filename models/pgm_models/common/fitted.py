"""Fitted attributes over an immutable model: an edit reaches the model, or is refused."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

import pgm


class Kept:
    """A fitted model, its engine, and the arrays that its attributes have handed out."""

    def __init__(self, model: pgm.Model) -> None:
        self.model = model
        #: By attribute, the array and its bytes when it last agreed with the model.
        self.lent: dict[Attribute, tuple[Any, bytes]] = {}

    @cached_property
    def engine(self) -> "pgm.JunctionTree":
        if self.model.graph.is_discrete:
            return pgm.JunctionTree(self.model)
        chosen: pgm.JunctionTree = pgm.engine(self.model, quiet=True)
        return chosen

    def __reduce__(self) -> Any:
        return Kept, (self.model,)


class Attribute:
    """A block of `model_` as an attribute that can be assigned, or edited in place.

    Args:
        key: The block's key.
        read: From the estimator and the block to the attribute, where they differ.
        write: The reverse.
    """

    def __init__(
        self,
        key: str,
        read: Callable[[Any, Any], Any] = lambda estimator, block: block,
        write: Callable[[Any, Any], Any] = lambda estimator, value: value,
    ) -> None:
        self.key, self.read, self.write = key, read, write

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def lend(self, estimator: Any, model: pgm.Model) -> Any:
        """Its value, in memory of its own."""
        return np.array(self.read(estimator, model.parameters[self.key]))[()]

    def blocks(self, estimator: Any, value: Any) -> dict[str, Any]:
        """The parameters that an assignment changes."""
        return {self.key: self.write(estimator, value)}

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        if estimator._kept is None:
            if self.name in estimator._assigned:
                return estimator._assigned[self.name]
            estimator.model_  # noqa: B018
        kept = estimator._kept
        if self not in kept.lent:
            value = self.lend(estimator, kept.model)
            if np.isscalar(value):
                return value
            kept.lent[self] = value, contents(value)
        return kept.lent[self][0]

    def __set__(self, estimator: Any, value: Any) -> None:
        # `a.means_ *= 2` assigns the array that it has edited, which the next question will notice.
        if estimator._kept is None or value is not estimator._kept.lent.get(self, (None,))[0]:
            estimator._assign(self, value)


def contents(value: Any) -> bytes:
    """The bytes of an array, or of a list of them."""
    if type(value) is list:
        return b"".join(np.asarray(item).tobytes() for item in value)
    return bytes(value.tobytes())


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise pgm.ModelError(
        "This attribute is computed from `model_`, so an edit would be lost. Copy it, or assign "
        "`model_ = model_.with_parameters(...)`."
    )


class _List(list[Any]):
    __setitem__ = __delitem__ = _refuse

    def __reduce__(self) -> Any:
        return list, (list(self),)


class _Dict(dict[Any, Any]):
    __setitem__ = __delitem__ = update = _refuse

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


def sealed(value: Any) -> Any:
    """The value with its arrays, lists and dicts made to refuse edits. Their copies take them."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    elif type(value) is list:
        return _List(map(sealed, value))
    elif type(value) is dict:
        return _Dict({key: sealed(item) for key, item in value.items()})
    return value


def sealing(attribute: property) -> property:
    """The property, with its result `sealed`."""
    read: Any = attribute.fget
    return property(lambda estimator: sealed(read(estimator)), doc=attribute.__doc__)


def with_columns(model: pgm.Model, name: str, columns: tuple[str, ...]) -> pgm.Model:
    """The model whose vector `name` reads these columns, unless one names another variable."""
    graph = model.graph
    if graph.variables.find(name) is None:
        return model
    vector = graph.variables[name]
    if getattr(vector, "columns", None) != () or getattr(vector, "dim", 0) != len(columns):
        return model
    if any(column != name and graph.variables.find(column) is not None for column in columns):
        return model

    def named(members: Any) -> Any:
        return tuple(
            replace(m, columns=columns) if getattr(m, "name", None) == name else m for m in members
        )

    factors = [
        replace(f, children=named(f.children), inputs=named(f.inputs)) for f in graph.repeated
    ]
    graph = pgm.Graph(factors, initial=graph.initial, variables=named(graph.variables.groups))
    return pgm.Model(graph, model.parameters)
