"""Arguments that name files, and that know enough of each other to keep an input safe."""

import os
import stat
import sys
from dataclasses import dataclass

import click

from pgm.errors import DataError


@dataclass(frozen=True)
class FileOf(click.types.StringParamType):
    """A file that holds `content`. An output may replace only an input of the same content."""

    content: str
    is_output: bool = False
    name = "file"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        folder = os.path.dirname(value)
        if self.is_output and not os.path.isdir(os.path.realpath(os.path.expanduser(folder))):
            raise DataError(f"Cannot write {value}: there is no folder {folder}. Create it.")
        seen = ctx.meta.setdefault(__name__, []) if ctx else []
        identity = self._identity(value)
        for other, path, same in seen:
            conflict = other.is_output != self.is_output and other.content != self.content
            if conflict and identity and same == identity:
                read, written = (other, self) if self.is_output else (self, other)
                raise DataError(
                    f"{value if self.is_output else path} holds this command's {read.content}, "
                    f"which its {written.content} would replace. Write to another file."
                )
        seen.append((self, value, identity))
        return value

    def _identity(self, path: str) -> tuple[int, int] | None:
        """The same for every name of one regular file."""
        try:
            if path == "-":
                status = os.fstat((sys.stdout if self.is_output else sys.stdin).fileno())
            else:
                status = os.stat(os.path.realpath(os.path.expanduser(path)))
        except (AttributeError, OSError, ValueError):
            return None
        return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


MODEL, ROWS = FileOf("model"), FileOf("rows")
EVIDENCE, QUERY = FileOf("evidence"), FileOf("query")
NEW_MODEL, NEW_ROWS, NEW_PICTURE = (FileOf(name, True) for name in ("model", "rows", "picture"))
