"""What a file held beside its model, such as comments, so that a conversion can say it is lost."""

import re
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from pgm.errors import warn
from pgm.formats.source import Source, excerpt
from pgm.graph.graph import Graph
from pgm.graph.parameters import Block

_MOST_NAMED = 8
#: What people wrote is named ahead of a tool's own settings.
_PROSE = re.compile("comment|desc|text|note|doc", re.IGNORECASE)
_UNREAD: WeakKeyDictionary[Graph, tuple[str, list[str]]] = WeakKeyDictionary()


def record(graph: Graph, source: Source, kinds: Iterable[str]) -> None:
    """Note that the graph came from a file which also held these kinds of text."""
    _UNREAD[graph] = source.name, list(dict.fromkeys(kinds))


def attribute(key: str) -> str:
    return f"the property {excerpt(key)}"


def warn_of_losses(graph: Graph, path: str, *, keeps_options: bool) -> None:
    """Say what the graph's own file held, and the one at `path` does not."""
    if graph not in _UNREAD:
        return
    name, kinds = _UNREAD[graph]
    if not keeps_options:
        options = {"priors": "prior", "frozen entries": "frozen", "tied entries": "index"}
        # A deterministic table is frozen, which no format need be told.
        blocks = [b for b in graph.blocks.values() if b.prior or not _is_function(b)]
        kinds = kinds + [
            kind
            for kind, option in options.items()
            if any(getattr(block, option) is not None for block in blocks)
        ]
    if kinds:
        kinds = sorted(kinds, key=lambda kind: not _PROSE.search(kind))
        more = f" and {len(kinds) - _MOST_NAMED} more" if len(kinds) > _MOST_NAMED else ""
        warn(f"Writing {path} drops from {name}: {', '.join(kinds[:_MOST_NAMED])}{more}.")


def _is_function(block: Block) -> bool:
    is_table = block.constraint == "simplex" and block.value is not None
    return is_table and bool(((block.value == 0) | (block.value == 1)).all())  # type: ignore[union-attr]
