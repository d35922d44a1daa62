"""Opens a data file, whatever its compression and text encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

from pgm.display import format_bytes
from pgm.errors import DataError, FormatError

Source: TypeAlias = "str | os.PathLike[str] | IO[bytes]"

MAX_LINE = 16 << 20
_BLOCK = 1 << 20

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# The little-endian mark of UTF-32 starts with that of UTF-16, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


@dataclass(frozen=True)
class DataFile:
    """An open file that can be read more than once. `content` is `stored`, decompressed."""

    name: str
    size: int
    stored: IO[bytes]
    content: IO[bytes]

    def start(self, count: int) -> bytes:
        self.content.seek(0)
        return self.content.read(count)

    @property
    def is_parquet(self) -> bool:
        """Binary metadata follow Parquet's signature, which tells it from a column named PAR1."""
        start = self.start(5)
        return start.startswith(b"PAR1") and start[4:] not in b"\t\r\n" and start[4] < ord(" ")

    @property
    def share_read(self) -> float:
        return 1.0 if self.stored.closed else self.stored.tell() / self.size


@contextmanager
def opened(source: Source) -> Iterator[DataFile]:
    """Open a path or a binary stream. A pipe is first copied to a temporary file."""
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            name, stored = os.fspath(source), stack.enter_context(_open_path(Path(source)))
        elif isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
            raise DataError(f"Give a path or a binary stream, not a {type(source).__name__}.")
        else:
            name, stored = str(getattr(source, "name", "the stream")), source
        if not stored.seekable() or stored.tell():
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stored, copy)
            stored = copy
        size = stored.seek(0, os.SEEK_END)
        if not size:
            raise FormatError(f"{name} is empty. It needs a line of column names, then the rows.")
        stored.seek(0)
        magic = stored.read(8)
        stored.seek(0)
        if magic.startswith(_WORKBOOKS):
            raise FormatError(f"{name} is a workbook or a zip archive. Save the sheet as CSV.")
        content = stored
        for signature, decompress in _DECOMPRESSORS.items():
            if magic.startswith(signature):
                content = stack.enter_context(decompress(stored))
                _check_archive(name, content)
        yield DataFile(name, size, stored, content)


def _open_path(path: Path) -> IO[bytes]:
    try:
        return path.expanduser().open("rb")
    except OSError as error:
        raise FormatError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _check_archive(name: str, content: IO[bytes]) -> None:
    with _archive_errors(name):
        content.read(_BLOCK)


@contextmanager
def _archive_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise FormatError(f"{name} is damaged or cut short ({error}). Copy it again.") from None


@contextmanager
def text_lines(file: DataFile, encoding: str) -> Iterator[IO[str]]:
    """The file's lines from the start, each with its own line end."""
    file.content.seek(0)
    text = io.TextIOWrapper(file.content, encoding=encoding, newline="")
    try:
        yield text
    finally:
        # Closing the wrapper would close the caller's stream.
        if not file.content.closed:
            text.detach()


def checked_encoding(file: DataFile, encoding: str | None) -> str:
    """An encoding in which the whole file decodes: the given, the marked, UTF-8 or Windows-1252."""
    declared = _codec_name(encoding) if encoding else _evident_encoding(file.start(64))
    tried = declared or "utf-8-sig"
    failure = _first_failure(file, tried)
    # Valid UTF-8 beyond ASCII does not arise by chance, so a later bad byte is damage.
    if failure and not declared and failure.after_ascii:
        tried, failure = "cp1252", _first_failure(file, "cp1252")
    if failure:
        raise FormatError(
            f"{file.name}, line {failure.line}: this is not {tried.removesuffix('-sig')} text. "
            "Save the whole file as UTF-8, or give its `encoding`."
        )
    return tried


def _codec_name(encoding: str) -> str:
    try:
        " ".encode(encoding)
    except LookupError:
        raise DataError(f"There is no text encoding {encoding!r}. Try 'utf-8'.") from None
    name = codecs.lookup(encoding).name
    return "utf-8-sig" if name == "utf-8" else name


def _evident_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if abs(even - odd) > len(start) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


@dataclass(frozen=True)
class _Failure:
    line: int
    after_ascii: bool


def _first_failure(file: DataFile, encoding: str) -> _Failure | None:
    """Where decoding fails. Also refuses binary files and lines too long to hold."""
    decoder = codecs.getincrementaldecoder(encoding)()
    line, unbroken, all_ascii = 1, 0, True
    with _archive_errors(file.name):
        file.content.seek(0)
        while True:
            block = file.content.read(_BLOCK)
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeDecodeError as error:
                before = error.object[: error.start]
                return _Failure(line + before.count(b"\n"), all_ascii and before.isascii())
            except UnicodeError:
                return _Failure(line, all_ascii)
            if not block:
                return None
            if "\0" in text:
                raise FormatError(f"{file.name} is not a text file. Give a CSV or Parquet file.")
            unbroken = 0 if "\n" in text or "\r" in text else unbroken + len(text)
            if unbroken > MAX_LINE:
                raise FormatError(
                    f"{file.name}, line {line}: longer than {format_bytes(MAX_LINE)}, the limit. "
                    "Put each row on a line of its own."
                )
            line += text.count("\n")
            all_ascii = all_ascii and text.isascii()
