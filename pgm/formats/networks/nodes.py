"""A model as other tools see it: one node for each variable, with a full table over its parents."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from pgm.arrays import Array, FloatArray
from pgm.errors import FormatError, warn
from pgm.families.table import Table
from pgm.formats import limits
from pgm.formats.networks import names
from pgm.formats.networks.tables import oversize
from pgm.graph.decisions import Decision, Utility, listed
from pgm.graph.factors import Factor
from pgm.graph.family import Weights
from pgm.graph.model import Model
from pgm.graph.variables import Discrete, Real


@dataclass(frozen=True)
class Node:
    """A variable and its conditional.

    Attributes:
        states: Empty for a real variable.
        parents: The numbers of its discrete parents.
        regressors: The numbers of its real parents.
        table: An axis for each discrete parent, then one that holds the states' probabilities, or
            a real variable's variance, intercept and weight on each regressor.
        originals: The note of its own names, if `name` or `states` hold stand-ins.
        kind: "decision", whose table is empty; "utility", whose last axis has one entry; or "".
    """

    name: str
    states: tuple[str, ...]
    parents: tuple[int, ...]
    regressors: tuple[int, ...]
    table: FloatArray
    label: str
    position: tuple[float, float] | None
    originals: str = ""
    kind: str = ""

    def rows(self, separator: str = " ") -> list[str]:
        return number_rows(self.table, separator)

    def properties(self) -> dict[str, str]:
        """Its notes for BIF and XMLBIF, which have no place of their own for them."""
        notes = {
            "position": _point(self.position) if self.position else "",
            names.LABEL: names.encoded(self.label),
            names.ORIGINALS: self.originals,
        }
        return {key: text for key, text in notes.items() if text}

    def remainders(self, shown_label: str) -> dict[str, str]:
        """Its notes for NET and XDSL, which hold a plain label and a position in whole pixels."""
        position = self.position or (0, 0)
        notes = {
            names.EXACT_POSITION: _point(position) if any(x % 1 for x in position) else "",
            names.LABEL: names.encoded(self.label) if shown_label != self.label else "",
            names.ORIGINALS: self.originals,
        }
        return {key: text for key, text in notes.items() if text}


def number_rows(table: FloatArray, separator: str = " ") -> list[str]:
    """A line for each row along the last axis, with digits enough to read back every bit."""
    rows = (table + 0.0).reshape(-1, table.shape[-1] if table.ndim else 1).tolist()
    return [separator.join(map(repr, row)) for row in rows]


def _point(position: tuple[float, float]) -> str:
    return f"({', '.join(repr(float(x)).removesuffix('.0') for x in position)})"


def refusal(title: str, reason: str) -> FormatError:
    return FormatError(
        f"{title} cannot hold this model: {reason}. The .pgm format holds any model."
    )


def _check_plain(model: Model, title: str, *, reals: bool = False, diagrams: bool = False) -> None:
    """Refuse a slice, and any variable that is not discrete or, if allowed, a real scalar."""
    if model.graph.is_slice:
        raise refusal(title, "it is a slice of a sequence; model.unroll(steps) gives a plain model")
    if model.graph.views:
        raise refusal(title, "its variables belong to groups of rows")
    if not len(model.variables):
        raise refusal(title, "it has no variables")
    if not diagrams and (nodes := model.graph.decisions + model.graph.utilities):
        kept = "XMLBIF, XDSL and NET hold those"
        raise refusal(
            title, f"it has decision or utility nodes, {listed(model.graph, nodes)}; {kept}"
        )
    utilities = {model.variables[number].name for number in model.graph.utilities}
    for variable in (v for v in model.variables.prototypes if v.name not in utilities):
        is_scalar = isinstance(variable, Real) and variable.dim == 1
        if not isinstance(variable, Discrete) and not (reals and is_scalar):
            kinds = "discrete or a real scalar" if reals else "discrete"
            raise refusal(title, f"the variable {variable.name!r} is not {kinds}")


def _check_sizes(model: Model, title: str) -> None:
    entries = expanded = 0
    for factor in model.graph.factors:
        shape = [size for size in factor.sizes if size]
        if problem := oversize(shape, entries + (factor.copies - 1) * math.prod(shape)):
            raise refusal(title, f"the table of {factor.name} {problem.partition('. ')[0]}")
        entries += factor.copies * math.prod(shape)
        expanded += factor.copies * math.prod(shape) if factor.inputs else 0
        if expanded > limits.MAX_EXPANDED_ENTRIES:
            raise refusal(
                title,
                f"with {factor.name}, its inputs multiply out to {expanded:,} entries, over the "
                f"limit of {limits.MAX_EXPANDED_ENTRIES:,}",
            )


def _factor_tables(model: Model, title: str) -> Iterator[tuple[Factor, list[int], FloatArray]]:
    """Each copy of each factor, with its variables' numbers and its values.

    A discrete factor's values have an axis for each variable. A Gaussian one's are laid out as in
    `Node.table`, over the discrete variables and then the real parents, each in the scope's order.
    """
    _check_sizes(model, title)
    for number, factor in enumerate(model.graph.factors):
        if isinstance(factor.family, Decision):
            tables: FloatArray = np.empty((1, 0))
        elif isinstance(factor.family, Utility):
            tables = model.sets(number)["values"].reshape(-1, *factor.switch_shape, 1)
        elif all(factor.sizes):
            tables = _discrete_tables(model, number)
        elif factor.family.has("linear_gaussian"):
            tables = _gaussian_tables(model, number)
        else:
            kind = factor.family.family_name()
            raise refusal(title, f"{factor.name} is a {kind}, not a table or a linear Gaussian")
        if not np.isfinite(tables).all():
            raise refusal(title, f"{factor.name} has values beyond the range of a float")
        for copy, scope in enumerate(model.graph.scopes[number].tolist()):
            yield factor, scope, tables[copy % len(tables)]


def _discrete_tables(model: Model, number: int) -> FloatArray:
    factor = model.graph.factors[number]
    if type(factor.family) in (Table, Weights):  # as stored, since exp(log(p)) is not always p
        (stored,) = model.sets(number).values()
        return stored.reshape(factor.parameter_copies, *factor.sizes)
    with np.errstate(over="ignore"):
        return np.exp(model.log_table(number))


def _gaussian_tables(model: Model, number: int) -> FloatArray:
    factor = model.graph.factors[number]
    mean, weights, covariance = factor.family.linear_gaussian(model.sets(number))
    inputs = factor.signature.inputs
    is_real = np.array([isinstance(v, Real) for v in inputs for _ in range(v.width)], dtype=bool)
    intercepts, column = mean[:, 0], 0
    for variable in inputs:
        if isinstance(variable, Discrete):
            shifts = np.pad(weights[:, 0, column : column + variable.width], ((0, 0), (1, 0)))
            intercepts = intercepts[..., None] + np.expand_dims(
                shifts, tuple(range(1, intercepts.ndim))
            )
        column += variable.width
    intercepts = intercepts.reshape(len(mean), -1)
    tables = np.empty((*intercepts.shape, 2 + is_real.sum()))
    tables[..., 0], tables[..., 1] = covariance[:, 0], intercepts
    tables[..., 2:] = weights[:, :, is_real]
    return tables.reshape(factor.parameter_copies, *(size for size in factor.sizes if size), -1)


def conditional_tables(model: Model, title: str) -> list[tuple[list[int], FloatArray]]:
    """For each variable of a discrete network, its parents' numbers and its own, and its table."""
    return [([*n.parents, child], n.table) for child, n in enumerate(network_nodes(model, title))]


def potential_tables(model: Model, title: str) -> list[tuple[list[int], FloatArray]]:
    """Every factor of a discrete model as its variables' numbers and a table over them."""
    _check_plain(model, title)
    tables = []
    for factor, scope, table in _factor_tables(model, title):
        if factor.when:
            own_axes = (1,) * (table.ndim - len(factor.switches))
            table = np.where(factor.applies.reshape(factor.switch_shape + own_axes), table, 1.0)
        tables.append((scope, np.asarray(table)))
    return tables


def network_nodes(
    model: Model, title: str, *, reals: bool = False, diagrams: bool = False
) -> list[Node]:
    """The nodes in the variables' order. Refuses what is not a Bayesian network or diagram."""
    _check_plain(model, title, reals=reals, diagrams=diagrams)
    for factor in model.graph.factors:
        if not factor.directed:
            hint = "; UAI holds those" if model.graph.is_discrete else ""
            raise refusal(title, f"{factor.name} is an undirected factor{hint}")
    branches = defaultdict(list)
    for factor, scope, table in _factor_tables(model, title):
        branches[scope[-1]].append((factor, scope[:-1], table))
    kinds = dict.fromkeys(model.graph.decisions, "decision")
    kinds |= dict.fromkeys(model.graph.utilities, "utility")
    nodes = []
    for number, variable in enumerate(model.variables):
        if number not in branches:
            raise refusal(title, f"the variable {variable.name!r} has no conditional")
        parents, regressors, table = _merged(model, branches[number], title)
        states = variable.states if isinstance(variable, Discrete) else ()
        label = model.graph.labels.get(variable.name, "")
        position = model.graph.positions.get(variable.name)
        if position is not None:
            position = (position[0], position[1]) if np.isfinite(position).all() else None
        fields = variable.name, states, parents, regressors, table, label, position
        nodes.append(Node(*fields, kind=kinds.get(number, "")))
    return nodes


def _merged(
    model: Model, branches: list[tuple[Factor, list[int], FloatArray]], title: str
) -> tuple[tuple[int, ...], tuple[int, ...], FloatArray]:
    """One table for a child whose factors each apply `when` some parents have given states."""
    sizes = model.variables.sizes
    named = dict.fromkeys(parent for _, scope, _ in branches for parent in scope)
    parents = tuple(parent for parent in named if sizes[parent])
    regressors = tuple(parent for parent in named if not sizes[parent])
    first, _, table = branches[0]
    if len(branches) == 1:
        return parents, regressors, table
    shape = [*sizes[list(parents)].tolist(), first.sizes[-1] or 2 + len(regressors)]
    if problem := oversize(shape, 0):
        raise refusal(title, f"the table of {first.scope[-1].name!r} {problem.partition('. ')[0]}")

    def spread(factor: Factor, scope: list[int], values: FloatArray) -> FloatArray:
        own = [parent for parent in scope if sizes[parent]]
        if not factor.sizes[-1]:
            columns = [0, 1, *(2 + regressors.index(v) for v in scope if not sizes[v])]
            values = values @ np.eye(shape[-1])[columns]
        applies = _aligned(factor.applies[..., None], own[: len(factor.switches)], parents)
        return np.asarray(applies * _aligned(values, own, parents))

    return parents, regressors, reduce(np.add, (spread(*b) for b in branches), np.zeros(shape))


def _aligned(values: Array, own: Sequence[int], parents: Sequence[int]) -> Array:
    """`values`, over `own` and one more axis, ready to broadcast over `parents` and that axis."""
    padded = values.reshape(values.shape + (1,) * (len(parents) - len(own)))
    return np.moveaxis(padded, range(len(own) + 1), [*map(parents.index, own), len(parents)])


def spelled_nodes(
    model: Model, spelling: names.Spelling, *, reals: bool = False, diagrams: bool = False
) -> list[Node]:
    """The nodes under names that a format can hold, with a warning if any had to change."""
    nodes = network_nodes(model, spelling.title, reals=reals, diagrams=diagrams)
    variable_names = names.stand_ins(
        [node.name for node in nodes], spelling.variable, ignore_case=spelling.ignore_case
    )
    spelled, changes = [], []
    for node, name in zip(nodes, variable_names, strict=True):
        states = tuple(names.stand_ins(node.states, spelling.state))
        old, new = (node.name, *node.states), (name, *states)
        if old != new:
            changes += [f"{a!r} as {b}" for a, b in zip(old, new, strict=True) if a != b]
            node = replace(node, name=name, states=states, originals=names.originals_note(old))
        spelled.append(node)
    if changes:
        distinct = list(dict.fromkeys(changes))
        more = f" and {len(distinct) - 5} more" if len(distinct) > 5 else ""
        warn(
            f"{spelling.title} cannot hold every name, so other tools will see "
            f"{', '.join(distinct[:5])}{more}. pgm reads the originals back."
        )
    return spelled
