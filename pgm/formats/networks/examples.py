"""The built-in example models."""

from pgm.errors import UnknownNameError, nearest_names
from pgm.families.table import Table
from pgm.graph.factors import Factor, conditional
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Discrete


def _asia() -> Model:
    """The chest clinic of Lauritzen and Spiegelhalter (1988), under bnlearn's names."""

    def node(name: str, yes: list[float], *parents: str) -> Factor:
        rows = [[chance, round(1 - chance, 2)] for chance in yes]
        child, *switches = (Discrete(each, ["yes", "no"]) for each in (name, *parents))
        return conditional(child, Table(rows), switch=switches)

    factors = [
        node("asia", [0.01]),
        node("tub", [0.05, 0.01], "asia"),
        node("smoke", [0.5]),
        node("lung", [0.1, 0.01], "smoke"),
        node("bronc", [0.6, 0.3], "smoke"),
        node("either", [1.0, 1.0, 1.0, 0.0], "lung", "tub"),
        node("xray", [0.98, 0.05], "either"),
        node("dysp", [0.9, 0.8, 0.7, 0.1], "bronc", "either"),
    ]
    return Model(Graph(factors, name="asia"))


_BUILDERS = {"asia": _asia}

#: The names of the built-in examples.
EXAMPLES = tuple(_BUILDERS)


def example(name: str) -> Model:
    """A built-in model by name."""
    if name not in _BUILDERS:
        raise UnknownNameError(f"There is no example {name!r}. {nearest_names(name, EXAMPLES)}")
    return _BUILDERS[name]()
