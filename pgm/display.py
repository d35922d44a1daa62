"""How values show themselves in a terminal and in a notebook."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import islice

from pgm.errors import visible

MAX_ROWS = 40


@dataclass(frozen=True)
class Summary:
    """A title and a table, of which only the first rows are ever shown."""

    title: str
    header: Sequence[str] = ()
    rows: Iterable[Sequence[object]] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "title", visible(self.title))

    def _cells(self) -> list[list[str]]:
        rows = [[_cell(value) for value in row] for row in islice(self.rows, MAX_ROWS + 1)]
        if len(rows) > MAX_ROWS:
            rows[-1] = ["..."] * len(rows[-1])
        return rows

    def text(self) -> str:
        table = ([list(map(visible, self.header))] if self.header else []) + self._cells()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        return "\n".join([self.title, *lines])

    def html(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            opening = f'<{tag} style="text-align:left">'
            return f"<tr>{''.join(f'{opening}{escape(cell)}</{tag}>' for cell in cells)}</tr>"

        body = line("th", self.header) * bool(self.header) + "".join(
            line("td", row) for row in self._cells()
        )
        return as_typed(f"<p><strong>{escape(self.title)}</strong></p><table>{body}</table>")


class Summarized:
    """Gives a class that defines `summary` its printed and notebook forms."""

    __slots__ = ()

    def summary(self) -> Summary:
        raise NotImplementedError

    def __str__(self) -> str:
        return self.summary().text()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.summary().html()


def as_typed(html: str) -> str:
    """A notebook would set text between dollar signs as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def format_bytes(count: float) -> str:
    """A size in the largest binary unit that keeps it at 1 or more."""
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.3g} PiB"


def _cell(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else visible(str(value))
