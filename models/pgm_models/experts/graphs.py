"""Mixtures of experts and hierarchical trees of them, as graphs, and how to read one back."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

import pgm
from pgm_models.common.estimator import Floats, whole_number
from pgm_models.common.supervised import Params, child_variable

#: A tree's shape: the shapes of a gate's branches, of which an expert has none.
Tree: TypeAlias = tuple["Tree", ...]
#: The state of each gate on the way from the root to a node.
Path: TypeAlias = Mapping[pgm.Discrete, int]
Families: TypeAlias = pgm.Family | Sequence[pgm.Family] | None

#: The engine lists the joint states of a path's gates, so their number is bounded.
_MAX_JOINT_STATES = 1 << 14


def tree_shape(branching: Any) -> Tree:
    """The checked shape, from a count for each level or from nested lists with None for experts."""
    levels = [branching] if isinstance(branching, Integral) else branching
    if isinstance(levels, np.ndarray):
        levels = levels.tolist()
    if not isinstance(levels, list | tuple) or not all(isinstance(n, Integral) for n in levels):
        return _nested_shape(levels)
    counts = [whole_number("branching", count) for count in levels]
    _require_few(math.prod(counts))
    tree: Tree = ()
    for count in reversed(counts):
        tree = (tree,) * count if count > 1 else tree
    return tree


def _nested_shape(node: Any) -> Tree:
    if node is None:
        return ()
    if not isinstance(node, list | tuple):
        raise pgm.ModelError(
            "`branching` is a count for each level, such as (2, 3), or nested lists with None for "
            f"each expert, such as [None, [None, None]]. It cannot hold {node!r} there."
        )
    return _nested_shape(node[0]) if len(node) == 1 else tuple(map(_nested_shape, node))


def _require_few(states: int) -> None:
    if states > _MAX_JOINT_STATES:
        raise pgm.ModelError(
            f"The gates of this tree have {states} joint states, and at most {_MAX_JOINT_STATES} "
            "are allowed. Use a shallower tree."
        )


def _subtrees(tree: Tree, depth: int = 0) -> Iterator[tuple[int, Tree]]:
    yield depth, tree
    for branch in tree:
        yield from _subtrees(branch, depth + 1)


def expert_count(tree: Tree) -> int:
    return sum(not node for _, node in _subtrees(tree))


def _gate_variables(tree: Tree) -> dict[tuple[int, int], pgm.Discrete]:
    """By depth and number of branches. One row meets one gate of a level, so they can share."""
    kinds = sorted({(depth, len(node)) for depth, node in _subtrees(tree) if node})
    _require_few(math.prod(size for _, size in kinds))
    depths = [depth for depth, _ in kinds]
    return {
        (depth, size): pgm.Discrete(f"z{depth}" + f"_{size}" * (depths.count(depth) > 1), size)
        for depth, size in kinds
    }


def tree_paths(tree: Tree) -> list[tuple[Path, pgm.Discrete | None]]:
    """Each node's path and its gate's variable, or None for an expert, depth first."""
    variables = _gate_variables(tree)

    def walk(node: Tree, path: Path) -> Iterator[tuple[Path, pgm.Discrete | None]]:
        gate = variables.get((len(path), len(node)))
        yield path, gate
        if gate is not None:
            for state, branch in enumerate(node):
                yield from walk(branch, {**path, gate: state})

    return list(walk(tree, {}))


def mixture_of_experts(
    inputs: int,
    branching: Any = (2,),
    *,
    expert: Families = None,
    gate: Families = None,
    outputs: int | pgm.Variable = 1,
) -> pgm.Graph:
    """x -> z0 -> z1 -> ... -> y, where the gates z choose which expert explains y from x.

    The gates of level d share the variable `zd`, since a row meets only one of them. Where they
    differ in size, there is a `zd_size` for each size. A path that ends early holds the deeper
    variables at their first state.

    Args:
        inputs: The number of columns of `x`.
        branching: The branches of the gates at each level, such as (2, 3). Any other shape is
            nested lists with None for each expert, such as [None, [None, None]].
        expert: A family, or a list with one for each expert from left to right. The default is
            `pgm.LinearGaussian()`.
        gate: A family, or a list with one for each gate, depth first. The default is
            `pgm.Softmax()`.
        outputs: The entries of `y`, or the classes of a softmax expert; or the variable itself.
    """
    x, nodes = pgm.Input("x", inputs), tree_paths(tree_shape(branching))
    leaves = [path for path, z in nodes if z is None]
    forks = [(path, z) for path, z in nodes if z is not None]
    experts = _one_each("expert", pgm.LinearGaussian() if expert is None else expert, len(leaves))
    gates = _one_each("gate", pgm.Softmax() if gate is None else gate, len(forks))
    levels: dict[pgm.Discrete, list[tuple[Path, pgm.Family]]] = defaultdict(list)
    for (path, z), family in zip(forks, gates, strict=True):
        levels[z].append((path, family))
    factors = []
    for z, users in sorted(levels.items(), key=lambda level: len(level[1][0][0])):
        factors += _conditionals(z, x, users)
        idle = pgm.Table(pgm.Parameter(np.eye(z.size)[0], frozen=True))
        bypasses = _bypasses([path for path, _ in users])
        factors += [pgm.conditional(z, idle, when=path) for path in bypasses]
    if not isinstance(outputs, pgm.Variable):
        outputs = child_variable(getattr(experts[0], "distribution", "gaussian"), outputs)
    return pgm.Graph([*factors, *_conditionals(outputs, x, [*zip(leaves, experts, strict=True)])])


def _one_each(name: str, families: Families, count: int) -> list[pgm.Family]:
    listed = list(families) if isinstance(families, Sequence) else [families] * count
    checked = [family for family in listed if isinstance(family, pgm.Family)]
    if len(listed) != count or len(checked) != count:
        raise pgm.ModelError(
            f"This tree has {count} {name}s. Give `{name}` one pgm.Family, or a list of {count}."
        )
    return checked


def _conditionals(
    child: pgm.Variable, x: pgm.Input, nodes: list[tuple[Path, pgm.Family]]
) -> list[pgm.Factor]:
    """One factor that the gates switch if the nodes are alike and fill a level; else one each."""
    first, family = nodes[0]
    alike = all(list(path) == list(first) and other is family for path, other in nodes)
    if alike and len(nodes) == math.prod(z.size for z in first):
        return [pgm.conditional(child, family, switch=list(first), inputs=_seen(family, x))]
    return [pgm.conditional(child, own, inputs=_seen(own, x), when=path) for path, own in nodes]


def _seen(family: pgm.Family, x: pgm.Input) -> list[pgm.Input]:
    return [] if isinstance(family, pgm.Table | pgm.Bernoulli | pgm.Poisson) else [x]


def _bypasses(paths: list[Path]) -> list[Path]:
    """The branches that leave all of these paths, where a level's variable means nothing."""
    steps = [tuple(path.items()) for path in paths]
    taken = dict.fromkeys(path[: depth + 1] for path in steps for depth in range(len(path)))
    turns = ((*before, (z, state)) for *before, (z, _) in taken for state in range(z.size))
    return [dict(turn) for turn in dict.fromkeys(turns) if turn not in taken]


@dataclass(frozen=True, eq=False)
class Node:
    """A gate with its branches, or an expert with none, as a family and one parameter set."""

    family: Any
    params: Params
    factor: pgm.Factor
    branches: tuple["Node", ...] = ()
    path: Path = field(default_factory=dict)

    @property
    def nodes(self) -> list["Node"]:
        """This node and all below it, depth first."""
        return [self, *(node for branch in self.branches for node in branch.nodes)]

    @property
    def experts(self) -> list["Node"]:
        return [node for node in self.nodes if not node.branches]

    def regressors(self, x: Floats) -> Floats:
        """The columns of `x` that its family sees: all or none."""
        return x[:, : self.factor.signature.width]

    def log_prob(self, y: Any, x: Floats) -> Floats:
        return np.asarray(self.family.log_prob(self.params, y, self.regressors(x)))


def read_tree(model: pgm.Model) -> Node:
    """The root of a model whose graph `mixture_of_experts` built."""
    factors = model.graph.factors
    if not model.graph.is_directed or any(factor.is_plate for factor in factors):
        raise _no_tree()
    output = factors[-1].scope[-1]
    sets = [model.sets(number) for number in range(len(factors))]

    def is_next(factor: pgm.Factor, path: Mapping[Any, int]) -> bool:
        if factor.scope[-1] in path or set(factor.switches) != set(path):
            return False
        table = factor.parameters.get("probabilities", pgm.Parameter())
        if factor.when and factor.scope[-1] != output and np.all(table.frozen):
            return False  # It holds a bypassed level's variable at its first state.
        return bool(factor.applies[tuple(path[z] for z in factor.switches)])

    def node(path: Mapping[Any, int]) -> Node:
        found = [number for number, factor in enumerate(factors) if is_next(factor, path)]
        if len(found) != 1:
            raise _no_tree()
        factor = factors[found[0]]
        states = tuple(path[z] for z in factor.switches)
        row = np.arange(factor.set_count).reshape(factor.switch_shape)[states]
        params = {name: value[row] for name, value in sets[found[0]].items()}
        child = factor.scope[-1]
        if not all(isinstance(parent, pgm.Input) for parent in factor.inputs):
            raise _no_tree()
        turns = range(0 if child == output else factor.sizes[-1])
        return Node(
            factor.family, params, factor, tuple(node({**path, child: s}) for s in turns), path
        )

    return node({})


def _no_tree() -> pgm.ModelError:
    return pgm.ModelError(
        "This model is not a tree of experts. Build it with pgm_models.mixture_of_experts, or use "
        "the model_ of a MixtureOfExperts."
    )
