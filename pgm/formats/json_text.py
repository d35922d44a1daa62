"""JSON from a file, with limits on its nesting and a line number for each fault."""

import json
import re
from itertools import count
from typing import Any

from pgm.formats import limits
from pgm.formats.source import Source, excerpt

_STRUCTURE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_SEPARATORS = re.compile(r"[\s,:]*")


def parse_json(source: Source) -> Any:
    depth = 0
    for found in _STRUCTURE.finditer(source.text):
        mark = source.text[found.start()]
        depth += (mark in "[{") - (mark in "]}")
        if depth > limits.MAX_NESTING:
            raise source.error(
                found.start(),
                f"The nesting passes the limit of {limits.MAX_NESTING} levels. Check the brackets.",
            )

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if members.setdefault(key, value) is not value and members[key] != value:
                raise source.error(
                    max(source.text.rfind(f'"{key}"'), 0),
                    f"{excerpt(key)} is given two values. Keep one.",
                )
        return members

    try:
        return json.loads(source.text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise source.error(
            error.pos, f"This is not valid JSON: {error.msg}. Correct it; it may be cut short."
        ) from None
    except ValueError as error:
        if digits := re.search(r"[0-9]{4000}", source.text):
            raise source.error(digits.start(), "A number is too long. Correct it.") from error
        raise


def locate(source: Source, *path: str | int) -> int:
    """The offset in valid JSON of the member that keys and indices lead to, or the nearest."""
    text, decoder = source.text, json.JSONDecoder()

    def after_separators(at: int) -> int:
        found = _SEPARATORS.match(text, at)
        return found.end() if found else at

    at = after_separators(0)
    for step in path:
        if text[at] not in "[{":
            break
        member = after_separators(at + 1)
        for position in count():
            if text[member] in "]}":
                return at
            key = position
            if text[at] == "{":
                key, member = decoder.raw_decode(text, member)
                member = after_separators(member)
            if key == step:
                break
            member = after_separators(decoder.raw_decode(text, member)[1])
        at = member
    return at
