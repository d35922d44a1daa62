"""The UAI competition's files: a heading word, and then only numbers, in any layout."""

import re
from itertools import islice

from pgm.arrays import FloatArray
from pgm.errors import FormatError
from pgm.formats.networks.scanner import blanked
from pgm.formats.source import Source, excerpt

_COMMENTS = re.compile(r"#[^\n]*")


class NumberStream:
    """A file's numbers, converted at once and handed out in order.

    Attributes:
        heading: The opening word, if `headings` lists any.
        taken: How many numbers have been handed out.
    """

    def __init__(self, source: Source, headings: tuple[str, ...] = ()) -> None:
        self.source = source
        text = blanked(source.text, _COMMENTS) if "#" in source.text else source.text
        self.heading, self._start = "", 0
        if headings:
            word = re.match(r"\s*(\S*)", text)
            assert word
            self.heading, self._start = word[1].upper(), word.end()
            if self.heading not in headings:
                raise source.error(
                    word.start(1),
                    f"The file starts with {excerpt(word[1])}, not {' or '.join(headings)}. "
                    "Check its format.",
                )
        self._text = text[self._start :]
        self._values = source.numbers(self._text, self._start, "The file")
        self.taken = 0

    @property
    def remaining(self) -> int:
        return len(self._values) - self.taken

    def offset(self, position: int) -> int:
        """Where in the text the number at this position stands."""
        word = next(islice(re.finditer(r"\S+", self._text), position, None), None)
        return self._start + (word.start() if word else len(self._text))

    def error(self, message: str, position: int | None = None) -> FormatError:
        """An error at a position, by default that of the last number taken."""
        position = max(self.taken - 1, 0) if position is None else position
        return self.source.error(self.offset(position), message)

    def values(self, count: int, what: str) -> FloatArray:
        if count > self.remaining:
            short = f"after {self.remaining} of the {count} values of" if count > 1 else "before"
            raise self.error(
                f"The file ends {short} {what}. It may be cut short.", len(self._values)
            )
        self.taken += count
        return self._values[self.taken - count : self.taken]

    def whole(self, what: str, low: int = 0, high: int = 1 << 53) -> int:
        """The next number, which must be whole and from `low` to `high`."""
        value: float = self.values(1, what).item()
        if not (value.is_integer() and low <= value <= high):
            bounds = f"from {low} up" if high == 1 << 53 else f"from {low} to {high}"
            raise self.error(
                f"Found {value:.12g} for {what}, which must be a whole number {bounds}. "
                "Correct it, or look for a missing value before it."
            )
        return int(value)

    def finish(self, what: str) -> None:
        if self.remaining:
            raise self.error(
                f"{self.remaining} more values follow {what}. Remove them, or correct the counts.",
                self.taken,
            )
