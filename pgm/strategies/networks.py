"""Strategies for models. Each shrinks to a model whose `repr` can be pasted into a test.

A model is drawn as a list of self-contained nodes, so that Hypothesis can delete any one of them
and still have a model much like the last. It deletes at most five adjacent choices at once, so a
node without links must take no more than four.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hypothesis import strategies as st

from pgm.errors import DataError
from pgm.families.gaussian import LinearGaussian
from pgm.families.table import Table
from pgm.graph.factors import Factor, conditional, potential
from pgm.graph.generic import constrained
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.variables import Discrete, Real, Variable
from pgm.strategies.arrays import Recipe, built, parameter_values, recipes, sometimes
from pgm.strategies.graphs import bounded_lists, linked, links


class _Node(NamedTuple):
    """A variable and its factor.

    Attributes:
        size: Its number of states, or of real entries.
        links: Its parents or neighbours, among whichever variables are there to choose.
        recipe: Fills its parameters.
        rank: Where it is declared, which need not be after its parents.
        variant: Chooses among spellings of the same thing; 0 is the plainest.
    """

    size: int
    links: list[int]
    recipe: Recipe
    rank: int
    variant: int

    def discrete(self, name: str, constant: bool = False) -> Discrete:
        # Numerals out of order catch code that takes a state's name for its position.
        return Discrete(
            name, range(self.size)[:: -1 if self.variant == 3 else 1], constant=constant
        )

    def conditional(self, child: Variable, parents: Sequence[Variable]) -> Factor:
        """A table, or a linear Gaussian whose discrete parents are switches or regressors."""
        switches = [parent for parent in parents if isinstance(parent, Discrete)]
        if isinstance(child, Discrete):
            table = self.recipe.probabilities(tuple(v.size for v in [*switches, child]))
            return conditional(child, Table(table), switch=switches)
        switches = switches[self.variant % 2 :]
        inputs = [parent for parent in parents if parent not in switches]
        shape, width = (*(v.size for v in switches), child.width), sum(v.width for v in inputs)
        covariance = self.recipe.covariances((*shape, child.width))
        variances = covariance.diagonal(0, -2, -1)
        structure = ("full", "full", "diag", "spherical")[self.variant]
        family = LinearGaussian(
            self.recipe.reals(shape, 2.0),
            self.recipe.reals((*shape, width)) if width else None,
            {"full": covariance, "diag": variances, "spherical": variances[..., :1]}[structure],
            structure=structure,
        )
        return conditional(child, family, switch=switches, inputs=inputs)


def _nodes(
    sizes: st.SearchStrategy[int], max_links: int, zeros: bool = False, extreme: bool = False
) -> st.SearchStrategy[_Node]:
    styles = st.integers(0, 15).map(lambda style: divmod(style, 4))
    parts = st.tuples(sizes, links(max_links), recipes(zeros, extreme), styles)
    return parts.map(lambda part: _Node(*part[:3], *part[3]))


def _state_counts(least: int, most: int) -> st.SearchStrategy[int]:
    """Two is the simplest, and one is rare."""
    if not 1 <= least <= most:
        raise DataError(f"Need 1 <= min_states <= max_states, not {least} and {most}.")
    usual = [size for size in range(max(least, 2), most + 1) for _ in range(4)]
    return st.sampled_from(usual + [1] * (least == 1))


def _variables(discrete: Sequence[_Node], real: Sequence[_Node], held: int = 0) -> list[Any]:
    return [
        *(node.discrete(f"x{at}", constant=at < held) for at, node in enumerate(discrete)),
        *(Real(f"y{at}", node.size) for at, node in enumerate(real)),
    ]


def _ranked(nodes: Sequence[_Node], factors: Sequence[Factor]) -> list[Factor]:
    return [factors[at] for at in sorted(range(len(nodes)), key=lambda at: nodes[at].rank)]


def _directed(discrete: Sequence[_Node], real: Sequence[_Node] = ()) -> Model:
    nodes, variables = [*discrete, *real], _variables(discrete, real)
    factors = [
        node.conditional(variables[at], linked(node.links, variables[:at]))
        for at, node in enumerate(nodes)
    ]
    return Model(Graph(_ranked(nodes, factors)))


def _undirected(members: Sequence[tuple[_Node, list[_Node]]]) -> Model:
    """Each variable brings the potentials that start from it. One assignment is kept possible."""
    variables = _variables([node for node, _ in members], [])
    allowed = {v: node.rank % v.size for v, (node, _) in zip(variables, members, strict=True)}
    factors = []
    for at, (_, potentials) in enumerate(members):
        for node in potentials:
            scope = [variables[at], *linked(node.links, variables[at + 1 :] + variables[:at])]
            table = node.recipe.weights(tuple(variable.size for variable in scope))
            cell = tuple(allowed[variable] for variable in scope)
            table[cell] = table[cell] or 1.0
            factors.append(potential(scope, table))
    return Model(Graph(factors, variables=variables))


def _sliced(max_lag: int, discrete: Sequence[_Node], real: Sequence[_Node], hold: bool) -> Model:
    held = int(hold and len(discrete) > 1)
    nodes, variables = [*discrete, *real], _variables(discrete, real, held)
    factors, initial = [], []
    for at, (node, child) in enumerate(zip(nodes, variables, strict=True)):
        end = len(discrete) if at < len(discrete) else len(nodes)
        sources = [*variables[at + 1 : end], *variables[held : at + 1]] if at >= held else []
        earlier = [source.lagged(lag) for lag in range(max_lag, 0, -1) for source in sources]
        parents = linked(node.links, [*earlier, *variables[:at]])
        if at == held and not any(parent.lag for parent in parents):
            parents = [child.prev, *parents[1:]]
        factors.append(node.conditional(child, parents))
        if any(parent.lag for parent in parents):
            initial.append(node.conditional(child, [v for v in parents if not v.lag]))
    return Model(Graph(_ranked(nodes, factors), initial=initial))


def bayesian_networks(
    *,
    min_variables: int = 1,
    max_variables: int = 7,
    min_states: int = 1,
    max_states: int = 3,
    max_parents: int = 3,
    zeros: bool = True,
    extreme: bool = True,
) -> st.SearchStrategy[Model]:
    """Discrete Bayesian networks on "x0", "x1", ..., declared in any order.

    They include one-state variables and unconnected parts. `zeros` allows impossible states and
    deterministic rows, and `extreme` allows probabilities down to 1e-300.
    """
    node = _nodes(_state_counts(min_states, max_states), max_parents, zeros, extreme)
    return built(bounded_lists(node, min_variables, max_variables, "variables"), _directed)


def markov_networks(
    *,
    min_variables: int = 1,
    max_variables: int = 7,
    min_states: int = 1,
    max_states: int = 3,
    max_scope: int = 3,
    zeros: bool = True,
    extreme: bool = True,
) -> st.SearchStrategy[Model]:
    """Discrete Markov networks on "x0", "x1", ..., always with a positive partition function.

    They include repeated scopes, one-state variables and variables in no factor. `zeros` allows
    hard constraints, and `extreme` allows weights from 1e-150 to 1e150.
    """
    variable = _nodes(_state_counts(min_states, max_states), 0)
    potentials = st.lists(_nodes(st.just(0), max_scope - 1, zeros, extreme), max_size=3)
    members = bounded_lists(
        st.tuples(variable, potentials), min_variables, max_variables, "variables"
    )
    return built(members, _undirected)


def hybrid_networks(
    *,
    max_discrete: int = 3,
    max_real: int = 4,
    max_states: int = 3,
    max_dim: int = 2,
    max_parents: int = 3,
    zeros: bool = True,
) -> st.SearchStrategy[Model]:
    """Conditional linear-Gaussian networks: discrete "x0", ... and real "y0", ....

    No discrete variable has a real parent, so inference is exact. With `max_discrete=0` they are
    purely Gaussian.
    """
    discrete = _nodes(_state_counts(1, max_states), max_parents, zeros)
    real = _nodes(st.integers(1, max_dim), max_parents)
    parts = st.tuples(
        st.lists(discrete, max_size=max_discrete), bounded_lists(real, 1, max_real, "real")
    )
    return built(parts, lambda nodes: _directed(*nodes))


def slice_graphs(
    *,
    max_discrete: int = 3,
    max_real: int = 0,
    max_states: int = 3,
    max_dim: int = 2,
    max_lag: int = 2,
    max_parents: int = 2,
    zeros: bool = True,
    extreme: bool = True,
) -> st.SearchStrategy[Model]:
    """Directed models of sequences: discrete "x0", ... and real "y0", ....

    Parents lie up to `max_lag` steps back, and one discrete variable may be constant over a
    sequence. With both kinds of variable, real ones have exact inference only where their earlier
    values, or else their switches, are observed.
    """
    if max_lag < 1 or max_discrete + max_real < 1:
        raise DataError("A slice needs a max_lag of at least 1, and at least one variable.")
    discrete = _nodes(_state_counts(1, max_states), max_parents, zeros, extreme)
    real = _nodes(st.integers(1, max_dim), max_parents)
    parts = st.tuples(
        st.lists(discrete, min_size=int(not max_real), max_size=max_discrete),
        st.lists(real, min_size=int(max_real > 0), max_size=max_real),
        sometimes,
    )
    return built(parts, lambda drawn: _sliced(max_lag, *drawn))


@st.composite
def models_of(draw: st.DrawFn, graph: Graph, *, zeros: bool = False) -> Model:
    """Any graph with random values for the parameters that it leaves unset.

    Frozen entries, structural zeros and ties are kept. `zeros` lets tables forbid some states.
    """
    if not isinstance(graph, Graph):
        raise DataError(f"Pass a pgm.Graph with unset parameters, not a {type(graph).__name__}.")
    derived = {bound.key for start in graph.derived for bound in graph.bindings[start].values()}
    values = {}
    for key, block in graph.blocks.items():
        if not block.is_set and key not in derived:
            is_plain = block.frozen is None and block.index is None
            value = draw(parameter_values(block.shape, block.constraint, zeros=zeros and is_plain))
            values[key] = value if is_plain else constrained(block, value)
    return Model(graph, values)
