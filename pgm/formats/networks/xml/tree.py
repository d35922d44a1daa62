"""XML as a tree of elements that know their place in the file. No entity is ever expanded."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from xml.parsers import expat

from pgm.arrays import FloatArray
from pgm.formats import limits
from pgm.formats.source import Source

HEADER = '<?xml version="1.0" encoding="UTF-8"?>'

_COMMENT = "!--"
_OWN_HEADER = re.compile(r"\s*<\?xml\s[^>]*>", re.IGNORECASE)
#: Replaces the file's header, which JavaBayes misspells and whose encoding no longer applies. In a
#: standalone document an unknown entity is an error, and is never skipped.
_STANDALONE = '<?xml version="1.0" standalone="yes"?>'


@dataclass
class Element:
    """Tags and attributes' names are in lower case, with no namespace prefix."""

    tag: str
    attributes: dict[str, str]
    at: int
    children: list["Element"] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()

    def all(self, *tags: str) -> list["Element"]:
        return [child for child in self.children if child.tag in tags]

    def texts(self, *tags: str) -> list[str]:
        return [child.text for child in self.all(*tags)]

    def one(self, tag: str, source: Source, owner: str) -> "Element":
        found = self.all(tag)
        if len(found) != 1:
            raise source.error(
                self.at, f"{owner} has {len(found)} <{tag}> elements. Give it exactly one."
            )
        return found[0]

    def others(self, known: Container[str]) -> Iterator[str]:
        """A phrase for each element within it that holds something and has no `known` tag."""
        for child in self.children:
            if child.tag in known:
                yield from child.others(known)
            elif child.tag in (_COMMENT, "comment"):
                yield "comments"
            elif child.text or child.attributes or child.children:
                yield f"<{child.tag}> elements"

    def numbers(self, source: Source, owner: str) -> FloatArray:
        return source.numbers("".join(self.pieces), self.at + len(self.tag) + 2, owner)


def parse_xml(source: Source, root_tag: str) -> Element:
    header = _OWN_HEADER.match(source.text)
    skipped = header[0] if header else ""
    text = _STANDALONE + "\n" * skipped.count("\n") + source.text[len(skipped) :]
    line_starts = [0, *accumulate(len(line) + 1 for line in source.text.split("\n"))]
    parser = expat.ParserCreate()
    parser.buffer_text = parser.specified_attributes = True
    open_elements = [Element("", {}, 0)]

    def here() -> int:
        line = min(parser.CurrentLineNumber, len(line_starts) - 1)
        return min(line_starts[line - 1] + parser.CurrentColumnNumber, line_starts[line] - 1)

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(open_elements) > limits.MAX_NESTING:
            raise source.error(
                here(),
                f"The nesting passes the limit of {limits.MAX_NESTING} levels. Check the tags.",
            )
        lowered = {key.lower(): value for key, value in attributes.items()}
        element = Element(tag.lower().rpartition(":")[2], lowered, here())
        open_elements[-1].children.append(element)
        open_elements.append(element)

    def refuse_entity(name: str, *_: object) -> None:
        raise source.error(
            here(),
            f"The DTD declares the entity {name!r}. Entities are never expanded or fetched; "
            "remove it, and write its text in place.",
        )

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: open_elements.pop()
    parser.CharacterDataHandler = lambda piece: open_elements[-1].pieces.append(piece)
    parser.EntityDeclHandler = refuse_entity
    comments: list[str] = []
    parser.CommentHandler = comments.append
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise source.error(
            here(),
            f"This is not valid XML: {expat.ErrorString(error.code)}. Correct it; the file may be "
            "cut short, or hold a bare & or <.",
        ) from None
    (root,) = open_elements[0].children
    if root.tag != root_tag:
        raise source.error(
            root.at, f"The root element is <{root.tag}>, not <{root_tag}>. Check the format."
        )
    if comments:
        root.children.append(Element(_COMMENT, {}, 0))
    return root


def holds(text: str) -> bool:
    """Whether text comes back from an element unchanged, with readers that tidy white space."""
    return bool(text) and text.isprintable() and " ".join(text.split()) == text


def escaped(text: str) -> str:
    for mark, entity in (("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ('"', "&quot;")):
        text = text.replace(mark, entity)
    return text
