"""The tokenizer of the formats that are written with braces: BIF and Hugin NET."""

import re
from typing import NamedTuple

from pgm.errors import FormatError
from pgm.formats.source import Source, excerpt


class Token(NamedTuple):
    """`kind` is "word", "string", "end" or a punctuation mark. A string's `text` has no quotes."""

    kind: str
    text: str
    start: int
    end: int


def lexicon(*, comment: str, string: str, word: str) -> re.Pattern[str]:
    """The pattern of one token after any blanks. Any other character is a punctuation mark."""
    return re.compile(
        rf'(?:\s++|{comment})*+(?:(?P<string>"{string}")|(?P<word>{word})|(?P<mark>.)|(?P<end>))',
        re.DOTALL,
    )


class Scanner:
    """Reads tokens on demand, so that a parser can take a long run of numbers in one piece.

    Attributes:
        at: The offset of the first unread character.
        context: What is being read, for messages.
    """

    def __init__(self, source: Source, tokens: re.Pattern[str]) -> None:
        self.source = source
        self.at = 0
        self.context = "the file"
        self._tokens = tokens

    def peek(self) -> Token:
        found = self._tokens.match(self.source.text, self.at)
        assert found and found.lastgroup  # the pattern matches anywhere
        kind = found.lastgroup
        text = found[kind]
        return Token(
            text if kind == "mark" else kind,
            text[1:-1] if kind == "string" else text,
            *found.span(kind),
        )

    def next(self) -> Token:
        token = self.peek()
        self.at = token.end
        return token

    def accept(self, kind: str) -> bool:
        """Take the next token only if it is of this kind."""
        token = self.peek()
        if token.kind == kind:
            self.at = token.end
        return token.kind == kind

    def expect(self, kind: str, wanted: str = "") -> Token:
        token = self.next()
        if token.kind != kind:
            raise self.unexpected(token, wanted or repr(kind))
        return token

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Take whatever `pattern` matches here."""
        found = pattern.match(self.source.text, self.at)
        if found:
            self.at = found.end()
        return found

    def unexpected(self, token: Token, wanted: str) -> FormatError:
        if token.kind == "end":
            problem = f"The file ends in {self.context}, before {wanted}. It may be cut short."
        else:
            problem = f"Expected {wanted} in {self.context}, not {excerpt(token.text)}. Correct it."
        return self.source.error(token.start, problem)


def blanked(text: str, comment: re.Pattern[str]) -> str:
    """The text with spaces for its comments, so that offsets still hold."""
    return comment.sub(lambda found: " " * len(found[0]), text)
