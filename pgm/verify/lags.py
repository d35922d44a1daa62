"""Lets `names` match earlier values, by giving each model a variable that copies them."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pgm.errors import ModelError
from pgm.families.gaussian import LinearGaussian
from pgm.families.table import Table
from pgm.graph.factors import Factor, Start, conditional
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Discrete, Real, Variable

_LAGGED = re.compile(r"(.+?)((?:\.prev)+|\[t-([1-9][0-9]*)\])", re.DOTALL)
#: The state of a copy until there is a value to copy.
_BEFORE = "(before the start)"


class Copies(NamedTuple):
    """The models with copies, `names` in terms of those, and the first's copies by original."""

    a: Model
    b: Model
    names: dict[Any, Any]
    of: dict[str, list[str]]


def with_copies(a: Model, b: Model, names: Mapping[Any, Any]) -> Copies:
    """What lies before the start of a sequence in one model is summed out of the other."""
    first, second = _Extended(a), _Extended(b)
    plain: dict[Any, Any] = {}
    copies: dict[str, list[str]] = {}
    for key, value in names.items():
        parts = [_lagged(a, name) for name in (key if isinstance(key, tuple) else [key])]
        name, lag = _lagged(b, value)
        if not lag and not any(lag for _, lag in parts):
            plain[key] = value
            continue
        ours, theirs = (
            [a.variables[n].lagged(own) for n, own in parts],
            b.variables[name].lagged(lag),
        )
        for part, (like, projection) in zip(ours, _parts(ours, theirs), strict=True):
            wait, own = max(part.lag, lag), part.name
            if wait:
                own = first.copy(part, part, np.eye(len(projection)), wait)
                copies.setdefault(part.name, []).append(own)
            if own in plain:
                raise ModelError(f"`names` uses {own!r} twice. Map each once.")
            plain[own] = second.copy(theirs, like, projection, wait)
        # The whole is no longer its namesake.
        second.hidden.add(name)
    return Copies(first.model(), second.model(), plain, copies)


def _lagged(model: Model, name: Any) -> tuple[str, int]:
    if isinstance(name, Variable):
        return name.name, name.lag
    name = str(getattr(name, "name", name))
    if name not in model.variables and (match := _LAGGED.fullmatch(name)):
        return match[1], int(match[3] or match[2].count("."))
    return name, 0


def _parts(ours: list[Any], theirs: Any) -> list[tuple[Any, Any]]:
    """For each of ours, a variable like it, and the matrix that takes theirs to it."""
    everything = [*ours, theirs]
    if all(isinstance(variable, Discrete) for variable in everything):
        sizes = [variable.size for variable in ours]
        if np.prod(sizes, dtype=float) == theirs.size:
            states = np.unravel_index(np.arange(theirs.size), sizes)
            likes = ours if len(ours) > 1 else [theirs]
            return [(v, np.eye(v.size)[:, own]) for v, own in zip(likes, states, strict=True)]
    elif all(isinstance(variable, Real) for variable in everything):
        ends = np.cumsum([variable.dim for variable in ours])
        if ends[-1] == theirs.dim:
            return list(zip(ours, np.split(np.eye(theirs.dim), ends[:-1]), strict=True))
    raise ModelError(
        f"`names` maps {', '.join(map(repr, ours))} to {theirs!r}, which does not list their joint "
        "states or stack their real entries. Correct `names`."
    )


class _Extended:
    def __init__(self, model: Model) -> None:
        self._model, self._taken = model, set[str]()
        self._factors: list[Factor] = []
        self._initial: list[Factor | Start] = []
        self.hidden: set[str] = set()

    def _fresh(self, name: str) -> str:
        while name in self._taken or self._model.variables.find(name) is not None:
            name += "'"
        self._taken.add(name)
        return name

    def copy(self, source: Any, like: Any, matrix: Any, wait: int) -> str:
        """Add a variable that is `matrix` times `source` from step `wait` on. Returns its name."""
        name = self._fresh(source.name + ".prev" * source.lag)
        child: Any
        if isinstance(source, Discrete):
            child = Discrete(name, [*like.states, *[_BEFORE] * bool(wait)])
            table, parents = np.pad(matrix.T, [(0, 0), (0, bool(wait))]), [source]
            if wait > source.lag:
                clock = Discrete(self._fresh(f"{name} clock"), 1)
                self._factors.append(conditional(clock, Table([1.0])))
                table, parents = table[:, None], [source, clock.lagged(wait)]
            self._factors.append(conditional(child, Table(table), switch=parents))
            early: Any = Table(np.eye(child.size)[-1])
        else:
            child = Real(name, len(matrix))
            inputs = [source, child.lagged(wait)] if wait > source.lag else [source]
            weights = np.pad(matrix, [(0, 0), (0, child.dim * (len(inputs) - 1))])
            zero = np.zeros(child.dim)
            self._factors.append(
                conditional(child, LinearGaussian(zero, weights, 0.0), inputs=inputs)
            )
            early = LinearGaussian(zero, None, 0.0)
        self._initial += [conditional(child, early)] * bool(wait)
        return name

    def model(self) -> Model:
        if not self._factors:
            return self._model
        graph = Graph([self._model.to_graph(), *self._factors], initial=self._initial)
        return Model(graph.renamed({name: self._fresh(f"{name} whole") for name in self.hidden}))
