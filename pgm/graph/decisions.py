"""The factors that make a graph an influence diagram."""

from collections.abc import Iterable, Mapping

import numpy as np

from pgm.arrays import Array, FloatArray
from pgm.errors import ModelError, UnsupportedError
from pgm.graph.factor_graph import FactorGraph
from pgm.graph.factors import Declared, Factor, conditional
from pgm.graph.family import Family, Given, Params, Signature
from pgm.graph.parameters import Parameter, Shape
from pgm.graph.scope import Scope
from pgm.graph.variables import Discrete, Plate, Real, Selection, Variable

_OPEN = (
    "An open decision has no distribution. Solve the diagram with pgm.queries.best_policy, or set "
    "each decision with pgm.queries.do."
)


class Decision(Family):
    """A child that is chosen, in sight of the switches. Build its factor with `decision`."""

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self.require(signature, Discrete, inputs=False)
        return {}

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        raise UnsupportedError(_OPEN)

    def source(self, factor: Scope, parameters: Mapping[str, Parameter]) -> str:
        return f"pgm.decision({factor.children[0]!r}, observes={list(factor.switches)!r})"


class Utility(Family):
    """A real child that its switches determine. Build its factor with `utility`."""

    def __init__(self, values: Given = None) -> None:
        super().__init__(values=values)

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self.require(signature, Real, inputs=False)
        return {"values": Shape(())}

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        return np.where(y[:, 0] == params["values"], 0.0, -np.inf)

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        return np.full((len(x), 1), params["values"])

    def linear_gaussian(self, sets: Params) -> tuple[FloatArray, FloatArray, FloatArray]:
        count = len(sets["values"])
        return sets["values"][:, None], np.empty((count, 1, 0)), np.zeros((count, 1, 1))

    def source(self, factor: Scope, parameters: Mapping[str, Parameter]) -> str:
        name, values = factor.scope[-1].name, parameters.get("values")
        return f"pgm.utility({name!r}, {list(factor.switches)!r}, {values!r})"


def decision(variable: Declared, observes: Iterable[Declared] = ()) -> Factor:
    """A choice among the states of `variable`, made when those of `observes` are known.

    A lone decision sees all the members of a plate. In a plate of decisions, each sees its own.
    """
    seen = _discrete(observes, f"The decision {getattr(variable, 'name', variable)!r}")
    if isinstance(variable, Variable):
        seen = [member for parent in seen for member in _each(parent)]
    return conditional(variable, Decision(), switch=seen)


def utility(name: str, variables: Iterable[Declared], values: Given) -> Factor:
    """A payoff, with an axis of `values` for each of `variables`. A graph's utilities add.

    Over a plate, there is one for each member.
    """
    parents = _discrete(variables, f"The utility {name!r}")
    counts = [len(_each(parent)) for parent in parents if isinstance(parent, Plate | Selection)]
    child = Plate(Real(name), counts[0]) if counts else Real(name)
    return conditional(child, Utility(values), switch=parents)


def _each(parent: Declared) -> list[Declared]:
    if isinstance(parent, Selection):
        return [parent.member(copy) for copy in range(len(parent.positions))]
    return list(parent) if isinstance(parent, Plate) else [parent]


def _discrete(parents: Iterable[Declared], owner: str) -> list[Declared]:
    listed: list[Declared] = (
        [parents] if isinstance(parents, Variable | Selection | str) else list(parents)
    )
    for parent in listed:
        if isinstance(parent, Factor) and isinstance(parent.family, Utility):
            raise ModelError(with_a_child(parent.scope[-1].name, owner))
        if isinstance(parent, Variable) and not isinstance(parent, Discrete):
            raise ModelError(
                f"{owner} depends on {parent.name!r}, which is not discrete. Bin it; or if it is "
                "a utility, which can have no child, depend on its parents instead."
            )
    return listed


def with_a_child(name: str, child: str) -> str:
    """The refusal of an arc that leaves a utility. `child` starts a sentence."""
    return (
        f"{child} depends on the utility {name!r}, but a utility can have no child. Remove that "
        f"arc, or depend on the parents of {name!r} instead."
    )


def children_of(graph: FactorGraph, kind: type[Family]) -> tuple[int, ...]:
    """The variables whose factor is of this kind."""
    pairs = zip(graph.factors, graph.scopes, strict=True)
    return tuple(v for f, scopes in pairs if type(f.family) is kind for v in scopes[:, -1].tolist())


def check_utilities(graph: FactorGraph, utilities: set[int]) -> None:
    """Refuse a utility that has a child."""
    for factor, scopes in zip(graph.factors, graph.scopes, strict=True) if utilities else ():
        for parent in utilities.intersection(scopes[:, :-1].ravel().tolist()):
            child = repr(factor.scope[-1].name)
            raise ModelError(with_a_child(graph.variables[parent].name, child))


def require_no_decisions(graph: FactorGraph) -> None:
    """Refuse a graph that has no joint distribution, because a decision is open."""
    if decisions := children_of(graph, Decision):
        raise UnsupportedError(
            f"This is an influence diagram, with decision nodes {listed(graph, decisions)} "
            f"and utility nodes {listed(graph, children_of(graph, Utility)) or '(none)'}. {_OPEN}"
        )


def listed(graph: FactorGraph, numbers: Iterable[int]) -> str:
    """The names of some variables, for a message."""
    names = [repr(graph.variables[number].name) for number in numbers]
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
