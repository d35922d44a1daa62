"""The UAI competition's model format. Variables and states go by number."""

import math
from collections.abc import Iterator

import numpy as np

from pgm.arrays import FloatArray
from pgm.errors import warn
from pgm.families.table import Table
from pgm.formats import limits, unread
from pgm.formats.networks.builder import assemble
from pgm.formats.networks.nodes import conditional_tables, number_rows, potential_tables
from pgm.formats.networks.tables import oversize, with_axes, without_negative_rounding
from pgm.formats.networks.uai import dialects
from pgm.formats.networks.uai.stream import NumberStream
from pgm.formats.source import Source
from pgm.graph.factors import conditional, potential
from pgm.graph.model import Model
from pgm.graph.parameters import ROW_SUM_TOLERANCE
from pgm.graph.variables import Discrete


def parse(source: Source) -> Model:
    stream = NumberStream(source, ("MARKOV", "BAYES"))
    variables = _variables(stream)
    count = stream.whole("the number of tables")
    scopes = [_scope(stream, number, variables) for number in range(count)]
    tables, starts, entries = [], [], 0
    for number, scope in enumerate(scopes):
        starts.append(stream.taken)
        tables.append(_table(stream, number, [variables[at] for at in scope], entries))
        entries += tables[-1].size
    stream.finish("the last table")
    tables, names = dialects.meant(source, stream.heading, scopes, tables)
    factors, children = [], set()
    for scope, table in zip(scopes, tables, strict=True):
        members = [variables[variable] for variable in scope]
        # Competition files fold evidence into their tables, so not all are conditionals.
        if (
            stream.heading == "BAYES"
            and scope
            and scope[-1] not in children
            and _sums_to_one(table)
        ):
            children.add(scope[-1])
            factors.append(conditional(members[-1], Table(table), switch=members[:-1]))
        else:
            factors.append(potential(members, table))
    labels = {str(number): name for number, name in names.items() if name != str(number)}
    model = assemble(
        source, factors, lambda n: stream.offset(starts[n]), variables=variables, labels=labels
    )
    unread.record(model.graph, source, ["comments"] if "#" in source.text and not names else [])
    return model


def _variables(stream: NumberStream) -> list[Discrete]:
    sizes = [
        stream.whole(f"the number of states of variable {number}", 1, limits.MAX_STATES)
        for number in range(stream.whole("the number of variables", 1))
    ]
    if sum(sizes) > limits.MAX_TOTAL_STATES:
        raise stream.error(
            f"The variables have {sum(sizes):,} states in all, over the limit of "
            f"{limits.MAX_TOTAL_STATES:,}. Check their sizes."
        )
    states = [str(state) for state in range(max(sizes))]
    return [Discrete(str(number), states[:size]) for number, size in enumerate(sizes)]


def _scope(stream: NumberStream, number: int, variables: list[Discrete]) -> list[int]:
    size = stream.whole(f"the number of variables in table {number}")
    what = f"a variable of table {number}"
    scope = [stream.whole(what, 0, len(variables) - 1) for _ in range(size)]
    if len(set(scope)) < size:
        raise stream.error(f"Table {number} names a variable twice. List each once.")
    return with_axes(scope, lambda variable: variables[variable].size)


def _table(stream: NumberStream, number: int, members: list[Discrete], entries: int) -> FloatArray:
    shape = [member.size for member in members]
    what = f"table {number} (variables {', '.join(m.name for m in members) or 'none'})"
    count = stream.whole(f"the size of {what}")
    if problem := oversize(shape, entries):
        raise stream.error(f"The {what} {problem}")
    if count != math.prod(shape):
        raise stream.error(
            f"The {what} announces {count} values, but its variables have {math.prod(shape)} "
            "joint states. Correct it, or look for a missing value before it."
        )
    values = without_negative_rounding(stream.values(count, what))
    if not (values.min() >= 0 and values.max() < np.inf):
        bad = int(np.argmin((values >= 0) & (values < np.inf)))
        raise stream.error(
            f"The {what} holds {values[bad]:g}. An entry cannot be negative, infinite or NaN.",
            stream.taken - count + bad,
        )
    return values.reshape(shape)


def _sums_to_one(table: FloatArray) -> bool:
    return bool(table.max() < 2 and np.abs(table.sum(axis=-1) - 1).max() <= ROW_SUM_TOLERANCE)


def lines(model: Model) -> Iterator[str]:
    tables = (conditional_tables if model.graph.is_directed else potential_tables)(model, "UAI")
    _warn_of_losses(model)
    yield "BAYES" if model.graph.is_directed else "MARKOV"
    yield str(len(model.variables))
    yield " ".join(map(str, model.variables.sizes.tolist()))
    yield str(len(tables))
    for scope, _ in tables:
        yield " ".join(map(str, [len(scope), *scope]))
    for _, table in tables:
        yield f"\n{table.size}"
        yield from number_rows(table)


def _warn_of_losses(model: Model) -> None:
    numbered = all(
        variable == Discrete(str(number), variable.width + 1)
        for number, variable in enumerate(model.variables)
    )
    if not numbered or model.graph.labels or model.graph.positions or model.graph.name:
        warn(
            "UAI holds no names, labels or positions, and no title. Variables and states are "
            "numbered from 0, in the model's order."
        )
