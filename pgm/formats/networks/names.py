"""Spelling names for formats that restrict them, and getting the originals back.

A name that a format cannot hold is written as a stand-in, which other tools use. The original
travels in a note beside it, percent-encoded so that no reader can stumble on it.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias
from urllib.parse import quote, unquote

from pgm.errors import warn
from pgm.formats.source import NUMBER

#: Whether a format can hold a name as it is.
Rule: TypeAlias = Callable[[str], object]

ORIGINALS = "pgm_names"
LABEL = "pgm_label"
EXACT_POSITION = "pgm_position"
#: Marks a variable whose states the file had to list last to first.
REVERSED = "pgm_reversed"
#: A variable's properties that are read. So is a description, where it has no label.
NOTES = (ORIGINALS, LABEL, EXACT_POSITION, REVERSED, "position", "label")

_POSITION = re.compile(rf"\(\s*({NUMBER})[\s,]+({NUMBER})\s*\)")
_MARKS = re.compile(r"[\\{}]|/[/*]+")
_KEYWORDS = re.compile(r"node |variable|probability|(?:data|states|potential) *[=(]")
_SIGNS = {"<=": "le_", ">=": "ge_", "<": "lt_", ">": "gt_", "+": "_plus"}


class Spelling(NamedTuple):
    """A format's name in messages, and its rules for variables and for states."""

    title: str
    variable: Rule
    state: Rule
    #: Whether some reader confuses variables whose names differ only in case.
    ignore_case: bool = False


def stand_ins(names: Sequence[str], rule: Rule, *, ignore_case: bool = False) -> list[str]:
    """Distinct names that pass the rule. Those that pass already are kept."""
    fold = str.lower if ignore_case else str
    owners = {fold(name): name for name in reversed(names) if rule(name)}
    repeats: dict[str, int] = {}
    spelled = []
    for original in names:
        name = original
        if owners.get(fold(name)) != name:
            name = stem = _identifier(name)
            while fold(name) in owners or not rule(name):
                repeats[stem] = repeats.get(stem, 1) + 1
                name = f"{stem}_{repeats[stem]}"
            owners[fold(name)] = original
        spelled.append(name)
    return spelled


def _identifier(name: str) -> str:
    for sign, word in _SIGNS.items():
        name = name.replace(sign, word)
    unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    stem = re.sub(r"[^A-Za-z0-9]+", "_", unaccented).strip("_")
    stem = re.sub("(table|default)(?=[0-9eE])", r"\1_", stem)  # as the rule for BIF needs
    return stem if stem[:1].isalpha() else f"x{stem}"


def encoded(text: str) -> str:
    return quote(text, safe="", errors="surrogatepass")


def decoded(text: str) -> str:
    try:
        return unquote(text, errors="surrogatepass")
    except UnicodeError:
        return text


def originals_note(originals: Sequence[str]) -> str:
    """The note that keeps a variable's own name, followed by its states' names."""
    return ":".join(map(encoded, originals))


def restored(written: Sequence[str], note: str) -> list[str]:
    """A variable's name and states by its note. A name edited in another tool stays as edited."""
    originals = [decoded(part) for part in note.split(":")]
    if len(originals) != len(written):
        return list(written)
    return [
        original if re.fullmatch(rf"{_identifier(original)}(_[0-9]+)?", name) else name
        for name, original in zip(written, originals, strict=True)
    ]


def intervals(edges: Sequence[str]) -> list[str]:
    return [f"{low} - {high}" for low, high in pairwise(edges)]


def filled(states: Sequence[str], values: Sequence[str]) -> list[str]:
    """The states' names, where one that has none takes its value or else its number."""
    if not states:
        return list(values)
    if len(values) != len(states):
        values = [str(number) for number in range(len(states))]
    return [state or value for state, value in zip(states, values, strict=True)]


def parse_property(text: str) -> dict[str, str]:
    """The note in a `key = value` property of BIF or XMLBIF."""
    key, equals, value = text.strip().strip('"').partition("=")
    if not equals:
        return {key.strip(): "free text" if key.strip() else ""}
    return {key.strip(): value.strip().strip('"')}


def noted_position(notes: Mapping[str, str]) -> tuple[float, float] | None:
    """The position, with its fractions if they were noted and the node has not moved since."""
    position, exact = (_point(notes.get(key, "")) for key in ("position", EXACT_POSITION))
    return exact if exact and position == (round(exact[0]), round(exact[1])) else position


def _point(text: str) -> tuple[float, float] | None:
    found = _POSITION.match(text)
    point = (float(found[1]), float(found[2])) if found else None
    return point if point and all(map(math.isfinite, point)) else None


def noted_label(notes: Mapping[str, str]) -> str:
    """The label in full if it was noted, unless the one that other tools show has been edited."""
    shown = notes.get("label", notes.get("description"))
    if LABEL in notes and shown in (None, plain_text(decoded(notes[LABEL]))):
        return decoded(notes[LABEL])
    return shown or ""


def plain_text(text: str) -> str:
    """Free text without what would end a string early, or mislead a reader that skips quotes."""
    printable = "".join(c if c.isprintable() else " " for c in text.replace('"', "'"))
    return _KEYWORDS.sub(lambda word: word[0].title(), _MARKS.sub(" ", printable)).strip()


def network_title(name: str, format_title: str) -> str:
    """The network's name as plain text, with a warning if that changes it."""
    title = plain_text(name)
    if title != name:
        warn(f"{format_title} cannot hold the network's name {name!r}. It is written as {title!r}.")
    return title
