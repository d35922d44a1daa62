"""Writing a file so that it is either replaced whole or left as it was."""

import contextlib
import io
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from pgm.errors import FormatError, visible


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary stream whose bytes replace `path` only if the block ends without an exception.

    A symbolic link is followed, and an existing file keeps its permissions. A pipe or a device,
    which cannot be replaced, is written directly.
    """
    given = Path(path).expanduser()
    try:
        if given.exists() and not given.is_file():
            with given.open("wb") as stream:
                yield guarded(stream)
        else:
            with _replacing(Path(os.path.realpath(given))) as stream:
                yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FormatError(
            f"Cannot write {path}: {error.strerror or error}. Check that its folder exists, is "
            "writable and has room."
        ) from error


def guarded(stream: BinaryIO) -> BinaryIO:
    """The stream, except that a terminal is sent control characters as text."""
    return _Terminal(stream) if stream.isatty() else stream  # type: ignore[return-value]


class _Terminal(io.RawIOBase):
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write(self, content: Any) -> int:
        text = bytes(content).decode(errors="backslashreplace")
        self._stream.write(visible(text, keep="\n\t").encode())
        return len(content)


@contextlib.contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    if target.exists():
        # Renaming would get round a file's write protection, so ask for that right first.
        os.close(os.open(target, os.O_WRONLY))
    draft = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.part")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
