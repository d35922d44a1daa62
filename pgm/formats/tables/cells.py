"""Turns a chunk's cells into states and numbers, or names the first cell that is neither."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgm.arrays import BoolArray, FloatArray, non_counts
from pgm.containers.cells import as_array, plain
from pgm.data.columns import is_gap
from pgm.data.encoded import GAP
from pgm.errors import DataError, warn
from pgm.formats.tables.chunks import Chunk, is_text
from pgm.formats.tables.names import GAPS, States, folded, gap_numbers
from pgm.formats.tables.numbers import Numbers
from pgm.graph.variables import Count, Discrete, Input, Variable

#: With no model, text in a column that is this full of numbers is probably a slip.
_MOSTLY = 0.6
#: In a column of text, these are sodium and a name, though their letters spell a gap.
_WORDS = frozenset({"Na", "Nan"})


class Weight(Input):
    """A column that tells how many cases each row stands for."""


class Cells:
    """Types the columns that `variables` names, and leaves the others as they are."""

    def __init__(
        self, variables: Mapping[str, Variable], numbers: Numbers, missing: Sequence[str]
    ) -> None:
        self._variables = variables
        self._numbers = numbers
        self._states = {
            name: States(variable, missing)
            for name, variable in variables.items()
            if isinstance(variable, Discrete)
        }
        # A column for states that are intervals may hold numbers, which then stay numbers.
        self._undecided = [name for name, own in self._states.items() if own.variable.intervals]

    def typed(self, chunk: Chunk) -> Chunk:
        columns = dict(zip(chunk.table.column_names, chunk.table.columns, strict=True))
        for name in [name for name in self._undecided if len(chunk.table)]:
            self._undecided.remove(name)
            if not _names_intervals(columns[name]):
                del self._states[name]
        measured = [name for name in self._variables if name not in self._states]
        texts = {n: self._numbers.cleaned(columns[n]) for n in measured if is_text(columns[n])}
        self._numbers.learn_mark(texts.values())
        for name, states in self._states.items():
            columns[name] = _state_column(chunk, name, states)
        for name in measured:
            if name in texts:
                counts = isinstance(self._variables[name], Count | Weight)
                values = _parsed(chunk, name, texts[name], self._numbers, counts)
            elif pa.types.is_nested(columns[name].type):
                continue
            else:
                values = self._numbers.with_gaps(_stored_numbers(chunk, name))
            _check_range(chunk, name, self._variables[name], values)
            columns[name] = pa.array(values, from_pandas=True)
        return replace(chunk, table=pa.table(columns))


def with_labels(chunk: Chunk, names: Collection[str], missing: Sequence[str]) -> Chunk:
    """Text that names groups, where neither a stray space nor a word for a gap may start one."""
    table, gaps = chunk.table, pa.array(sorted(GAPS.union(missing)))
    for at, name in enumerate(table.column_names if chunk.unit == "line" else ()):
        if name in names:
            words = pc.utf8_trim_whitespace(table[name])
            empty = np.asarray(pc.is_in(words, gaps), dtype=bool)
            if "NA" not in missing:
                empty = empty & ~_na_among_codes(words, words)
            if empty.any():
                raise DataError(f"{_cell(chunk, name, empty)} is a gap. Give every row its group.")
            table = table.set_column(at, name, words)
    return replace(chunk, table=table)


def _names_intervals(column: Any) -> bool:
    return is_text(column) and bool(
        pc.any(pc.match_substring_regex(column.cast(pa.string()), r"^\s*[\[(]")).as_py()
    )


def guessed_types(chunk: Chunk, numbers: Numbers, missing: Sequence[str]) -> Any:
    """A table of text as integers or floats in each column that holds nothing else."""
    columns, numeric = {}, {}
    for name, column in zip(chunk.table.column_names, chunk.table.columns, strict=True):
        cells = numbers.cleaned(column)
        given = np.asarray(cells.is_valid(), dtype=bool)
        trimmed = pc.utf8_trim_whitespace(column)
        is_word = pc.is_in(trimmed, pa.array(_WORDS.difference(missing), pa.string()))
        columns[name] = pc.if_else(pc.or_(given, is_word), trimmed, None)
        words = given & ~numbers.could_be_numbers(cells)
        # As numbers, 007 would lose its zeros, and a long serial number its last digits.
        if pc.any(pc.match_substring_regex(cells, r"^(0\d+|[+-]?\d{16,})$")).as_py():
            continue
        if not words.any():
            numeric[name] = cells
        elif words.sum() <= (1 - _MOSTLY) * given.sum():
            warn(
                f"{_cell(chunk, name, words)} is not a number, so the whole column is read as "
                "text. Correct it, or list it in `missing`."
            )
        elif "NA" not in missing and (doubtful := _na_among_codes(column, columns[name])).any():
            warn(
                f"{_cell(chunk, name, doubtful)} is read as a gap, though the column holds such "
                "codes. If it is one of them, spell it otherwise; if not, list it in `missing`."
            )
    numbers.learn_mark(numeric.values())
    for name, cells in numeric.items():
        values = _parsed(chunk, name, cells, numbers)
        whole = pc.all(pc.match_substring_regex(cells, r"^[+-]?\d{1,15}$")).as_py()
        columns[name] = pa.array(values, from_pandas=True).cast("int64" if whole else "float64")
    return pa.table(columns)


def _na_among_codes(cells: Any, words: Any) -> BoolArray:
    """Beside EU and AS, NA may be North America."""
    are_codes = pc.all(pc.match_substring_regex(words, "^[A-Z]{2}$"))
    return np.asarray(pc.and_(pc.equal(cells, "NA"), are_codes), dtype=bool)


def without_missing(table: Any, missing: Sequence[str]) -> Any:
    """A table of stored types with null for each of these words or numbers."""
    words, numbers = set(map(folded, missing)), gap_numbers(missing)
    columns = table.columns
    for at, column in enumerate(columns if missing else ()):
        if is_text(column):
            text = column.cast(pa.string())
            gaps = [cell for cell in text.unique().drop_null().to_pylist() if folded(cell) in words]
            marked = pc.is_in(text, pa.array(gaps, pa.string()))
        elif pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            values = _as_floats(column)
            marked = pc.is_in(values, pa.array(numbers, values.type))
        else:
            continue
        columns[at] = pc.if_else(marked, None, column)
    return pa.table(columns, schema=table.schema)


def _as_floats(column: Any) -> Any:
    """Widened, a single-precision 0.7 would no longer equal a state, edge or gap of 0.7."""
    return column if column.type == pa.float32() else column.cast(pa.float64(), safe=False)


def _cell(chunk: Chunk, name: str, marked: BoolArray) -> str:
    """The place and content of the first marked cell."""
    row = int(np.argmax(marked))
    return f"{chunk.place(row)}, column {name!r}: {chunk.table[name][row].as_py()!r}"


def _state_column(chunk: Chunk, name: str, states: States) -> Any:
    variable, column = states.variable, chunk.table[name].combine_chunks()
    if pa.types.is_nested(column.type):
        raise DataError(f"{chunk.file.name}, column {name!r}: give one state in each cell.")
    encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    distinct = list(map(plain, as_array(encoded.dictionary)))
    inverse = encoded.indices.cast(pa.int64()).fill_null(len(distinct)).to_numpy()
    codes = np.full(len(distinct) + 1, GAP, dtype=np.int32)
    for position, value in enumerate(distinct):
        try:
            is_word = isinstance(value, str) or (
                not isinstance(value, bool) and value in states.gap_numbers
            )
            state = states.find(str(value)) if is_word else value
            codes[position] = GAP if is_gap(state) else variable.index(state)
        except DataError as error:
            # A stored dictionary may list categories that no row has.
            for row in np.flatnonzero(inverse == position)[:1]:
                raise type(error)(f"{chunk.place(row)}, column {name!r}: {error}") from None
    found = codes[inverse]
    return pa.DictionaryArray.from_arrays(found, list(variable.states), mask=found == GAP)


def _parsed(
    chunk: Chunk, name: str, cells: Any, numbers: Numbers, counts: bool = False
) -> FloatArray:
    values, unreadable, ambiguous = numbers.parse(cells, counts)
    if ambiguous.any():
        raise DataError(
            f"{_cell(chunk, name, ambiguous)} has either a decimal mark or a mark of "
            "thousands, and no other number tells which. Give `decimal` as '.' or ','."
        )
    if unreadable.any():
        other_mark = numbers.could_be_numbers(cells)[np.argmax(unreadable)]
        cause = (
            f"does not use the file's decimal mark, {numbers.decimal!r}. Use one mark throughout."
            if other_mark
            else "is not a finite number. Correct it, or leave the cell empty."
        )
        raise DataError(f"{_cell(chunk, name, unreadable)} {cause}")
    return values


def _stored_numbers(chunk: Chunk, name: str) -> FloatArray:
    column = chunk.table[name]
    try:
        return np.asarray(_as_floats(column))
    except pa.ArrowException:
        raise DataError(
            f"{chunk.file.name}, column {name!r}: it holds {column.type}. Convert it to numbers."
        ) from None


def _check_range(chunk: Chunk, name: str, variable: Variable, values: FloatArray) -> None:
    bad, problem = np.isinf(values), "is not a finite number. Correct it, or leave the cell empty."
    if isinstance(variable, Input) and not bad.any():
        bad, problem = np.isnan(values), "is a gap, but an input must be given in every row."
    elif isinstance(variable, Count) and not bad.any():
        bad, problem = non_counts(values), "is no count: a whole number from 0 up, below 2^63."
    if bad.any():
        raise DataError(f"{_cell(chunk, name, bad)} {problem}")
