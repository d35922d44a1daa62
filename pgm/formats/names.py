"""Spelling names for formats that restrict them, and getting the originals back.

A name that a format cannot hold is written as a stand-in, which other tools use. The original
travels in a note beside it, percent-encoded so that no reader can stumble on it.
"""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias
from urllib.parse import quote, unquote

from pgm.formats.source import NUMBER

#: Whether a format can hold a name as it is.
Rule: TypeAlias = Callable[[str], object]

ORIGINALS = "pgm_names"
LABEL = "pgm_label"

IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")

_POSITION = re.compile(rf"\(\s*({NUMBER})[\s,]+({NUMBER})\s*\)")
_SIGNS = {"<=": "le_", ">=": "ge_", "<": "lt_", ">": "gt_", "+": "_plus"}


class Spelling(NamedTuple):
    """A format's name in messages, and its rules for variables and for states."""

    title: str
    variable: Rule
    state: Rule


def stand_ins(names: Sequence[str], rule: Rule) -> list[str]:
    """Distinct names that pass the rule. Those that pass already are kept."""
    taken = {name for name in names if rule(name)}
    repeats: dict[str, int] = {}
    spelled = []
    for name in names:
        if not rule(name):
            name = stem = _identifier(name)
            while name in taken or not rule(name):
                repeats[stem] = repeats.get(stem, 1) + 1
                name = f"{stem}_{repeats[stem]}"
            taken.add(name)
        spelled.append(name)
    return spelled


def _identifier(name: str) -> str:
    for sign, word in _SIGNS.items():
        name = name.replace(sign, word)
    unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    stem = re.sub(r"[^A-Za-z0-9]+", "_", unaccented).strip("_")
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


def parse_property(text: str) -> dict[str, str]:
    """The note in a `key = value` property of BIF or XMLBIF."""
    key, _, value = text.strip().strip('"').partition("=")
    return {key.strip(): value.strip().strip('"')}


def noted_position(notes: Mapping[str, str]) -> tuple[float, float] | None:
    found = _POSITION.match(notes.get("position", ""))
    return (float(found[1]), float(found[2])) if found else None


def noted_label(notes: Mapping[str, str]) -> str:
    return decoded(notes[LABEL]) if LABEL in notes else notes.get("label", "")
