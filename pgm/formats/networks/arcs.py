"""A plain list of arcs: lines such as `a -> b -> c`, which may be wrapped as a DOT digraph."""

import re
from itertools import pairwise

from pgm.formats.source import FilePath, excerpt, load

_NAME = r'"[^"\n]+"|(?:(?!->)[^"\n;,\[\]{}=#<>])+'
_TOKENS = re.compile(
    rf"(?:#|//)[^\n]*|\[[^\]]*\]|(?:strict\s+)?digraph\b[^{{\n]*\s*\{{|[\s;}}]"
    rf'|\w+[ \t]*=[ \t]*(?:"[^"]*"|[\w.]+)|(?:graph|node|edge)(?=\s*\[)'
    rf"|(?P<chain>(?:{_NAME})(?:[ \t]*->[ \t]*(?:{_NAME}))*)|(?P<stray>.)"
)
_ENDINGS = (".txt", ".dot", ".gv", ".arcs")


def read_arcs(path: FilePath) -> tuple[list[str], list[tuple[str, str]]] | None:
    """The names and the (parent, child) pairs, or None if the file is no such list."""
    if not str(path).lower().endswith(_ENDINGS):
        return None
    source = load(str(path))
    if "->" not in source.text or re.search(r"probability\s*\(|potential\s*\(|<\w", source.text):
        return None
    names: dict[str, None] = {}
    arcs: list[tuple[str, str]] = []
    for token in _TOKENS.finditer(source.text):
        if token["stray"]:
            raise source.error(
                token.start(),
                f"{excerpt(source.text[token.start() :].partition(chr(10))[0])} is no arc. Write "
                "`parent -> child`, with double quotes around a name that has punctuation.",
            )
        found = re.findall(rf"(?:^|->)\s*({_NAME})", token["chain"] or "")
        chain = [name.strip().strip('"') for name in found]
        names |= dict.fromkeys(chain)
        arcs += pairwise(chain)
    return list(names), arcs
