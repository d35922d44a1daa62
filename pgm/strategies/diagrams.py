"""A strategy for influence diagrams."""

from hypothesis import strategies as st

from pgm.errors import DataError
from pgm.families.table import Table
from pgm.graph.decisions import decision, utility
from pgm.graph.factors import conditional
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Discrete
from pgm.strategies.arrays import Recipe, built, recipes
from pgm.strategies.graphs import bounded_lists, linked, links

_Node = tuple[int, int, list[int], Recipe]


def influence_diagrams(
    *,
    max_chances: int = 5,
    max_decisions: int = 3,
    max_utilities: int = 3,
    max_states: int = 3,
    max_parents: int = 2,
    ordered: bool = True,
    zeros: bool = True,
) -> st.SearchStrategy[Model]:
    """Diagrams of chance nodes "x0", ..., decisions "d0", ... and utilities "u0", ... of any sign.

    Args:
        ordered: Whether a path runs through all the decisions, as it must unless they forget. A
            decision may then have one parent over `max_parents`.
        zeros: Whether tables may have zeros.
    """
    if max_states < 2:
        raise DataError(f"Need 2 <= max_states, not {max_states}.")

    def build(parts: tuple[list[_Node], list[_Node], list[_Node]]) -> Model:
        chances, decisions, utilities = parts
        nodes = [(f"x{n}", *own) for n, own in enumerate(chances)]
        nodes += [(f"d{n}", *own) for n, own in enumerate(decisions)]
        factors, variables, after = [], list[Discrete](), list[Discrete]()
        for name, _, size, choices, recipe in sorted(nodes, key=lambda node: node[1]):
            variable, parents = Discrete(name, size), linked(choices, variables)
            follows = any(parent in after for parent in parents)
            if name.startswith("d"):
                parents += linked([recipe.seed], after) if ordered and not follows else []
                factors.append(decision(variable, parents))
                after = [variable]
            else:
                table = recipe.probabilities((*(parent.size for parent in parents), size))
                factors.append(conditional(variable, Table(table), switch=parents))
                after += [variable] * follows
            variables.append(variable)
        for number, (first, _, choices, recipe) in enumerate(utilities):
            parents = linked([first, *choices], variables)
            values = recipe.reals(tuple(parent.size for parent in parents), 10.0)
            factors.append(utility(f"u{number}", parents, values))
        return Model(Graph(factors))

    node = st.tuples(
        st.integers(0, 7), st.integers(2, max_states), links(max_parents), recipes(zeros)
    )
    counts = {"chances": max_chances, "decisions": max_decisions, "utilities": max_utilities}
    return built(st.tuples(*(bounded_lists(node, 1, n, what) for what, n in counts.items())), build)
