"""A model file's text, and messages that point into it."""

import os
import re
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from pgm.arrays import FloatArray
from pgm.errors import FormatError, warn
from pgm.formats import limits
from pgm.formats.text import opened

FilePath: TypeAlias = str | os.PathLike[str]

NUMBER = r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"


@dataclass(frozen=True)
class Source:
    """A file's name and text. Parsers keep offsets; a line is counted only for a message."""

    name: str
    text: str

    def place(self, at: int) -> str:
        line = self.text.count("\n", 0, min(at, len(self.text.rstrip()))) + 1
        return f"{self.name}, line {line}"

    def error(self, at: int, message: str) -> FormatError:
        return FormatError(f"{self.place(at)}: {message}")

    def warn(self, at: int, message: str) -> None:
        warn(f"{self.place(at)}: {message}")

    def numbers(self, text: str, at: int, owner: str) -> FloatArray:
        """The numbers in `text`, which starts at offset `at`, separated by white space."""
        if "_" not in text:  # float() would take 1_0 for ten
            try:
                return np.array(text.split(), dtype=np.float64)
            except ValueError:
                pass
        word = next(w for w in re.finditer(r"\S+", text) if not re.fullmatch(NUMBER, w[0]))
        remedy = "Write decimals with a point." if "," in word[0] else "Correct it."
        raise self.error(
            at + word.start(), f"{owner} holds {excerpt(word[0])}, which is not a number. {remedy}"
        )


def excerpt(text: str) -> str:
    """Text from a file, quoted and cut to fit a message."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def path_text(path: object) -> str:
    """The path as text. An open file, a model or bytes in its place are refused."""
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str):
        raise FormatError(f"Give a file's path, as text or a Path, not a {type(path).__name__}.")
    return name


def load(path: FilePath) -> Source:
    """Read a text file, plain or compressed, with every line ending in a line feed."""
    with opened(path_text(path), limits.MAX_FILE_BYTES) as file:
        # Measured and thrown away first, so that a decompression bomb takes no memory.
        for _ in file.blocks(limits.MAX_FILE_BYTES):
            pass
        text = "".join(file.text()).rstrip("\x1a\0")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return Source(file.name, text)
