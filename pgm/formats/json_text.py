"""JSON from a file, with limits on its nesting and a line number for each fault."""

import json
import re
from typing import Any

from pgm.formats import limits
from pgm.formats.source import Source, excerpt

_STRUCTURE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)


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
                    key_offset(source, key), f"{excerpt(key)} is given two values. Keep one."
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


def key_offset(source: Source, key: str) -> int:
    """Where a key is first written, or 0 if it is escaped in an unusual way."""
    return max(0, *(source.text.find(json.dumps(key, ensure_ascii=a)) for a in (False, True)))
