"""The order of a UAI table's values, which pyAgrum and pgmpy each write in a way of their own.

Tables come in shaped as if they were standard, and go out as they were meant.
"""

import re
from collections.abc import Sequence

import numpy as np

from pgm.arrays import FloatArray
from pgm.formats.networks.tables import MAX_ROUNDING, first_parent_fastest, rescaled
from pgm.formats.source import Source
from pgm.graph.parameters import ROW_SUM_TOLERANCE

Scopes = Sequence[Sequence[int]]

_COMMENT = re.compile(r"#[^\n]*")
_AGRUM_NETWORK = re.compile(r"\s*+BAYES[\s0-9]++(?:#[^\n]*+[\s0-9]++)++[^#]*+")
_AGRUM_SCOPE = re.compile(r"^[ \t]*+(?:[0-9]++[ \t]++)+?[0-9]++([ \t]*+)# ?([^\n]*+)", re.MULTILINE)
_AGRUM_FIELD = re.compile(r"\s*+MARKOV\s++[0-9]++\s*+# nbr Nodes")
_AGRUM_AXES = re.compile(r"# \{([0-9, ]*+)\}")
#: One blank line after the scopes, and then each table as two lines, with none between.
_PGMPY = re.compile(
    r"\s*+BAYES *+\n(?: *+[0-9][0-9 ]*+\n)++ *+\n(?:[0-9]++ *+\n[^\n#]++(?:\n|\Z))++\s*+"
)


def meant(
    source: Source, heading: str, scopes: Scopes, tables: list[FloatArray]
) -> tuple[list[FloatArray], dict[int, str]]:
    """The tables in the standard order, and the variables' names if the file has them."""
    if heading == "MARKOV":
        is_agrum = _AGRUM_FIELD.match(source.text)
        return _agrum_field(source, scopes, tables) if is_agrum else tables, {}
    if sorted(scope[-1] if scope else -1 for scope in scopes) != list(range(len(scopes))):
        return tables, {}
    if names := _agrum_names(source, tables):
        conditionals = [rescaled(first_parent_fastest(table)) for table in tables]
        return conditionals, {scope[-1]: name for scope, name in zip(scopes, names, strict=True)}
    return _pgmpy_or_standard(source, tables), {}


def _agrum_names(source: Source, tables: list[FloatArray]) -> list[str]:
    """aGrUM ends each scope's line, and no other, with three spaces and `# name`."""
    if "#" not in source.text or not _AGRUM_NETWORK.fullmatch(source.text):
        return []
    found = list(_AGRUM_SCOPE.finditer(source.text))
    if not len(found) == len(tables) == len(_COMMENT.findall(source.text)):
        return []
    names = [line[2].strip() for line in found]
    if all(line[1] == "   " for line in found) and "\n  " in source.text[found[-1].end() :]:
        return names
    if all(re.fullmatch(r"[\w.-]+", name) for name in names) and not all(
        np.array_equal(table, first_parent_fastest(table)) for table in tables
    ):
        raise source.error(
            found[0].start(),
            "Each scope ends in a name, as in pyAgrum's files, but the spacing is not pyAgrum's. "
            "Its tables have the first parent fastest, and the standard's the last. If the file "
            "is standard, remove these comments; if it is pyAgrum's, save it there as BIF.",
        )
    return []


def _agrum_field(source: Source, scopes: Scopes, tables: list[FloatArray]) -> list[FloatArray]:
    """aGrUM's scopes are in no order. A table's comment lists its variables, fastest first."""
    notes = [re.findall("[0-9]+", note) for note in _AGRUM_AXES.findall(source.text)]
    if [sorted(note) for note in notes] != [sorted(map(str, scope)) for scope in scopes]:
        raise source.error(
            0,
            "This file is pyAgrum's, but lacks the comments such as '# {0, 1}' that give the order "
            "of its values. Save it again, or use pgm.formats.from_pyagrum.",
        )
    ordered = []
    for scope, table, note in zip(scopes, tables, notes, strict=True):
        slowest_first = [int(variable) for variable in reversed(note)]
        shape = [table.shape[scope.index(variable)] for variable in slowest_first]
        ordered.append(table.reshape(shape).transpose([*map(slowest_first.index, scope)]))
    return ordered


def _pgmpy_or_standard(source: Source, tables: list[FloatArray]) -> list[FloatArray]:
    """pgmpy has the first variable of a scope fastest. It leaves no mark but the rows' sums."""
    theirs = [table.reshape(table.shape[::-1]).T for table in tables]
    miss = _worst_row(theirs)
    if miss > MAX_ROUNDING:
        return tables
    standard_miss, looks_theirs = _worst_row(tables), _PGMPY.fullmatch(source.text)
    if not looks_theirs and standard_miss > MAX_ROUNDING:
        raise source.error(
            0,
            "The tables sum to one only if each child varies slowest, as in pgmpy's files, but the "
            "layout is not pgmpy's. Save the network as BIF, or head the file MARKOV to take the "
            "tables as they stand.",
        )
    if not looks_theirs or miss > max(10 * standard_miss, ROW_SUM_TOLERANCE):
        return tables
    if standard_miss <= max(10 * miss, ROW_SUM_TOLERANCE) and not all(
        map(np.array_equal, tables, theirs)
    ):
        raise source.error(
            0,
            "The file is laid out as pgmpy's are, with each child slowest, but its tables also sum "
            "to one in the standard order, with it fastest. If it is standard, put a blank line "
            "between the tables; if it is pgmpy's, save it there as BIF.",
        )
    return tables if all(map(np.array_equal, tables, theirs)) else list(map(rescaled, theirs))


def _worst_row(tables: list[FloatArray]) -> float:
    """How far a row is from summing to one, at most, or as soon as that is beyond rounding."""
    worst = 0.0
    for table in tables:
        worst = max(worst, float(np.abs(table.clip(max=2).sum(axis=-1) - 1).max()))
        if worst > MAX_ROUNDING:
            break
    return worst
