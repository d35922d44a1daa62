"""A file's bytes and text, however it was compressed and encoded."""

import codecs
import io
import math
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, TypeAlias

from xopen import xopen

from pgm.display import format_bytes
from pgm.errors import DataError, FormatError

PathOrStream: TypeAlias = "str | os.PathLike[str] | IO[bytes]"

_BLOCK = 1 << 20
#: A few accented letters cannot tell one code page from another, so only the Western is offered.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "latin-1"),
)
#: An XML header may name any other.
_XML_HEADER = re.compile(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["'](?!utf)""", re.IGNORECASE)


@dataclass(frozen=True)
class File:
    """An open file that can be read more than once. `content` is `stored`, decompressed."""

    name: str
    size: int
    stored: IO[bytes]
    content: IO[bytes]

    @property
    def share_read(self) -> float:
        return 1.0 if self.stored.closed else self.stored.tell() / self.size

    def blocks(self, limit: float = math.inf) -> Iterator[bytes]:
        """The content from its start, which is refused once it passes `limit` bytes."""
        self.content.seek(0)
        return _blocks(self.name, self.content, limit)

    def text(self, encoding: str | None = None) -> Iterator[str]:
        """The text in pieces, with its own line ends."""
        decoder = _decoder(encoding) if encoding else None
        line, blocks = 1, self.blocks()
        try:
            for block in blocks:
                # Plain ASCII says nothing of the encoding, so the detector sees what follows it.
                if decoder is None and (not block.isascii() or b"\0" in block):
                    block += next(blocks, b"")
                    decoder = _decoder(encoding := _detected(block, self.name, line))
                piece = decoder.decode(block) if decoder else block.decode()
                yield piece.lstrip("\ufeff") if line == 1 else piece
                line += piece.count("\n")
            if decoder:
                decoder.decode(b"", final=True)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(b"\n")
            raise FormatError(
                f"{self.name}, line {line}: this is not {encoding} text. Save the whole file as "
                "UTF-8."
            ) from None


@contextmanager
def opened(source: PathOrStream, limit: float = math.inf) -> Iterator[File]:
    """Open a path or a binary stream. A stream or a pipe is copied, up to `limit` bytes."""
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            name = os.fspath(source)
            try:
                stream: IO[bytes] = stack.enter_context(open(os.path.expanduser(name), "rb"))
            except OSError as error:
                raise FormatError(
                    f"Cannot read {name}: {error.strerror}. Check the path."
                ) from None
        elif isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
            raise DataError(f"Give a path or a binary stream, not a {type(source).__name__}.")
        else:
            name, stream = str(getattr(source, "name", "the stream")), source
        if stream is source or not stream.seekable():
            copy = stack.enter_context(tempfile.TemporaryFile())
            copy.writelines(_blocks(name, stream, limit))
            copy.seek(0)
            stream = copy
        # A bare descriptor has no name, so the content decides the compression, not the ending.
        stored = stack.enter_context(open(stream.fileno(), "rb", closefd=False))
        content = stack.enter_context(xopen(stored, "rb", threads=0))
        yield File(name, os.fstat(stored.fileno()).st_size, stored, content)


def _blocks(name: str, stream: IO[bytes], limit: float) -> Iterator[bytes]:
    size = 0
    while True:
        try:
            block = stream.read(_BLOCK)
        except Exception as error:  # Each decompressor has errors of its own.
            raise FormatError(f"{name} is damaged or cut short ({error}). Copy it again.") from None
        if not block:
            return
        if (size := size + len(block)) > limit:
            raise FormatError(
                f"{name} holds more than {format_bytes(limit)}, the limit for such a file after "
                "decompression. Check that it is the right file."
            )
        yield block


def _detected(sample: bytes, name: str, line: int) -> str:
    # The first line beyond ASCII decides. Shown more, the detector would take UTF-8 with one bad
    # byte for Windows-1252, and garble every accent where it should refuse that byte.
    first = b"\0" not in sample and re.match(rb"[\1-\x7f]*+[^\r\n]++.", sample, re.DOTALL)
    if first and not _XML_HEADER.match(sample):
        with suppress(UnicodeError):
            first[0].decode()
            return "utf-8"
    import chardet

    encoding = chardet.detect(
        sample,
        max_bytes=first.end() if first else _BLOCK + 8,
        include_encodings=None if _XML_HEADER.match(sample) else _ENCODINGS,
        prefer_superset=True,
    )["encoding"]
    if encoding is None:
        line += sample.count(b"\n", 0, max(0, sample.find(b"\0")))
        raise FormatError(
            f"{name}, line {line}: this is not a text file. If it is an archive, unpack it; if it "
            "is a workbook, save the sheet as CSV."
        )
    return encoding


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        " ".encode(encoding)
    except (LookupError, TypeError):
        raise DataError(f"There is no text encoding {encoding!r}. Try 'utf-8'.") from None
    return codecs.getincrementaldecoder(encoding)()
