"""A file's text, however it was compressed and encoded, and messages that point into it."""

import codecs
import gzip
import inspect
import io
import os
import re
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from pgm.arrays import FloatArray
from pgm.display import format_bytes
from pgm.errors import FormatError, PgmWarning
from pgm.formats import limits

FilePath: TypeAlias = str | os.PathLike[str]

NUMBER = r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"

_CHUNK_BYTES = 1 << 22
_GZIP_MARK = b"\x1f\x8b"
_OTHER_ARCHIVES = (b"PK\x03\x04", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_DECLARED_ENCODING = re.compile(
    rb"""\s*<\?xml[^>]*?encoding\s*=\s*["']((?:iso|windows|cp|shift|euc|gb|big|koi)[\w-]*)""",
    re.IGNORECASE,
)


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


def warn(message: str) -> None:
    """Warn in the name of the first caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PgmWarning, stacklevel=level)


def path_text(path: object) -> str:
    """The path as text. An open file, a model or bytes in its place are refused."""
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str):
        raise FormatError(f"Give a file's path, as text or a Path, not a {type(path).__name__}.")
    return name


def load(path: FilePath) -> Source:
    """Read a text file, plain or gzipped, with every line ending in a line feed."""
    name = path_text(path)
    try:
        with Path(path).expanduser().open("rb") as stream:
            _check_size(name, os.fstat(stream.fileno()).st_size)
            chunks, size = [], 0
            while chunk := stream.read(_CHUNK_BYTES):
                size += len(chunk)
                _check_size(name, size)
                chunks.append(chunk)
    except OSError as error:
        raise FormatError(f"Cannot read {name}: {error.strerror}. Check the path.") from error
    content = b"".join(chunks)
    if content.startswith(_GZIP_MARK):
        content = _decompress(name, content)
    if content.startswith((_GZIP_MARK, *_OTHER_ARCHIVES)):
        raise FormatError(f"{name}, line 1: This is an archive, not plain gzip. Unpack it first.")
    text = _decode(name, content).lstrip("\ufeff").rstrip("\x1a\0")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return Source(name, text)


def _check_size(name: str, size: int) -> None:
    if size > limits.MAX_FILE_BYTES:
        raise FormatError(
            f"{name} holds more than {format_bytes(limits.MAX_FILE_BYTES)}, the limit for a model "
            "file after decompression. Check that it is the right file."
        )


def _decompress(name: str, content: bytes) -> bytes:
    """Large content is measured and thrown away first, so that a bomb takes no memory."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
            head = stream.read(4 * _CHUNK_BYTES)
            size = len(head)
            while chunk := stream.read(_CHUNK_BYTES):
                size += len(chunk)
                _check_size(name, size)
        _check_size(name, size)
        return head if size == len(head) else gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise FormatError(
            f"{name}, line 1: The gzip data are damaged or cut short ({error}). Copy it again."
        ) from error


def _decode(name: str, content: bytes) -> str:
    encodings = _likely_encodings(content)
    for encoding in encodings:
        try:
            return content.decode(encoding)
        except (UnicodeError, LookupError):
            continue
    line = content.decode(encodings[0], "replace").partition("\ufffd")[0].count("\n") + 1
    raise FormatError(
        f"{name}, line {line}: The text is not valid {encodings[0].upper()}. Save it as UTF-8."
    )


def _likely_encodings(content: bytes) -> list[str]:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if content.startswith(mark):
            return [encoding]
    if b"\0" in content[:2]:
        return ["utf-16-le" if content[0] else "utf-16-be"]
    # Editors re-save XML as UTF-8 and leave its header alone, and other encodings' accented text is
    # almost never valid UTF-8. So a declared encoding comes second.
    declared = _DECLARED_ENCODING.match(content[:200])
    return ["utf-8", *([declared[1].decode()] if declared else []), "cp1252", "latin-1"]
