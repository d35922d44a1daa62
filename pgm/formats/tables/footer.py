"""What a spreadsheet leaves below its data: empty rows, and rows of totals."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc

from pgm.errors import DataError, warn
from pgm.formats.tables.chunks import Chunk, is_text, joined
from pgm.formats.tables.names import FOLDED_GAPS, folded
from pgm.graph.variables import Discrete, Variable

#: So many rows are held back until the file ends.
_HELD_ROWS = 200
_SUMMARY = re.compile(
    r"\W*(?:(?:\S+ )?(?:sub-?)?tota(?:ls?|le|al|ux)(?: .*)?|(?:grand |overall |column )?"
    r"(?:sums?|averages?|avg|means?|median|std?\.? ?dev|std|standard deviation|variance|summe"
    r"|gesamt\w*|insgesamt|mittelwert|durchschnitt|somme|moyenne|suma|promedio|合計|合计|итого)"
    r"(?: (?:of|for|all) .*)?)\W*(?:[(:=].*)?"
)
#: These are also names and codes, so one alone does not make a summary.
_PERHAPS_SUMMARY = re.compile(r"(?:min|max|minimum|maximum|count|sd|overall)\W*")


def without_footer(chunks: Iterator[Chunk], variables: Mapping[str, Variable]) -> Iterator[Chunk]:
    """Drops the empty rows at the end, and refuses summary rows there.

    Any other empty row is a case of which nothing is known, and so is a lone last one.
    """
    held = [next(chunks)]
    for chunk in chunks:
        if end := _end_of_data(chunk):
            count = sum(len(part.table) for part in held)
            if (cut := min(count, count + end - _HELD_ROWS)) > 0:
                earlier = joined(held)
                yield earlier.rows(0, cut)
                held = [earlier.rows(cut)]
        held.append(chunk)
    last = joined(held)
    end = _end_of_data(last)
    _refuse_summary(last.rows(0, end), variables)
    empty, is_wide = len(last.table) - end, last.table.num_columns > 1
    if empty > 1 and is_wide:
        warn(
            f"{last.place(end)}: the last {empty} rows are empty, and are left out. Write NA in a "
            "row that is a case."
        )
    yield last if empty == 1 and is_wide else last.rows(0, end)


def _end_of_data(chunk: Chunk) -> int:
    """The number of rows up to the last one that holds anything."""
    end = len(chunk.table) if chunk.unit == "row" else 0
    for column in chunk.table.columns:
        if end == len(chunk.table):
            break
        filled = pc.not_equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        end = max(end, int(np.flatnonzero(filled).max(initial=-1)) + 1)
    return end


def _refuse_summary(chunk: Chunk, variables: Mapping[str, Variable]) -> None:
    """Walk up from the last row, past notes, for as long as rows have a summary's label."""
    labels: dict[tuple[int, int], str] = {}
    columns, row = chunk.table.columns, len(chunk.table) - 1
    owners = list(map(variables.get, chunk.table.column_names))
    while row > max(0, len(chunk.table) - _HELD_ROWS):
        cells = {
            at: text for at, c in enumerate(columns) if (text := _text(c, row)) not in FOLDED_GAPS
        }
        found = {
            (row, at): text
            for at, text in cells.items()
            if owners[at] is None and (_SUMMARY.fullmatch(text) or _PERHAPS_SUMMARY.fullmatch(text))
        }
        is_note = len(cells) < 2 and all(owners[at] is None for at in cells)
        has_state = any(isinstance(owners[at], Discrete) and cells[at].isalpha() for at in cells)
        if has_state or not (found or is_note):
            break
        labels |= found if len(columns) > 1 else {}
        row -= 1
    above = {
        at: {_text(columns[at], case) for case in range(max(0, row - _HELD_ROWS), row + 1)}
        for at in {at for _, at in labels}
    }
    # A word that the cases use too, as `average` among ratings, is no label.
    labels = {key: text for key, text in labels.items() if text not in above[key[1]]}
    for (row, at), text in reversed(labels.items()):
        among_numbers = not any(map(str.isalpha, "".join(above[at])))
        if _SUMMARY.fullmatch(text) or len(set(labels.values())) > 1 or among_numbers:
            raise DataError(
                f"{chunk.place(row)}: the row {columns[at][row].as_py()!r} looks like a summary of "
                "those above. Remove it, or if it is a case, label it otherwise."
            )


def _text(column: Any, row: int) -> str:
    """The folded cell. Of a stored number, it matters only that it is one."""
    return folded(column[row].as_py() or "") if is_text(column) else "0"
