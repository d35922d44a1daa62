"""Results on standard output, and everything else on standard error."""

import functools
import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import IO, Any

from pgm.errors import CONTROL, visible

_BAR_WIDTH = 20
_EIGHTHS = " ▏▎▍▌▋▊▉"


def note(message: str) -> None:
    """One line on standard error."""
    sys.stderr.write(f"{visible(' '.join(message.splitlines()))}\n")
    sys.stderr.flush()


@functools.cache
def note_approximation(engine: Any) -> None:
    """Say so if the latest answer of a `pgm.engine` was not the exact engine's."""
    used = getattr(engine, "answered_by", None)
    if used is not None and used is not engine.candidates[0]:
        note(f"These values are approximate, by pgm.{type(used).__name__}.")


@functools.cache
def announce_compilation() -> None:
    note(
        "Compiling kernels, which takes about 2 to 10 s and is done once. `pgm compile` does all "
        "of them ahead, in about a minute."
    )


def listen_for_compilation() -> None:
    """Commands call this once they need kernels, since it loads Numba."""
    from pgm.kernels.jit.dispatch import compile_listeners

    if announce_compilation not in compile_listeners:
        compile_listeners.append(announce_compilation)


def say(text: str) -> None:
    """Lines of a result for a person, in what the terminal can show."""
    shown = visible(text, keep="\n")
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(f"{shown.encode(encoding, 'backslashreplace').decode(encoding)}\n")


def say_json(value: Any) -> None:
    """UTF-8 JSON at full precision. It has no infinity or NaN, so those are null."""
    text = json.dumps(_plain(value), ensure_ascii=False, indent=2)
    text = CONTROL.sub(lambda found: "\n" if found[0] == "\n" else f"\\u{ord(found[0]):04x}", text)
    with destination("-") as stream:
        stream.write(f"{text}\n".encode())


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns, with floats to six digits. No row is left out, and no name is cut."""
    table = [[_cell(value) for value in row] for row in [header, *rows]]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    lines = (
        "  ".join(cell + " " * (w - _width(cell)) for cell, w in zip(row, widths, strict=True))
        for row in table
    )
    say("\n".join(map(str.rstrip, lines)))


def bar(share: float) -> str:
    """A share of 1 as a bar, in a terminal that can draw one."""
    if not sys.stdout.isatty() or not sys.stdout.encoding.lower().startswith("utf"):
        return ""
    whole, eighths = divmod(round(share * _BAR_WIDTH * 8), 8)
    return "█" * whole + _EIGHTHS[eighths]


def data_source(path: str) -> str | IO[bytes]:
    """Standard input for "-", or else the path."""
    return sys.stdin.buffer if path == "-" else path


@contextmanager
def destination(path: str) -> Iterator[IO[bytes]]:
    """Standard output for "-", or else a file that is replaced only if the block succeeds."""
    from pgm.atomic import atomic_write, guarded

    sys.stdout.flush()
    with nullcontext(guarded(sys.stdout.buffer)) if path == "-" else atomic_write(path) as stream:
        yield stream


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    return f"{value:.6g}" if isinstance(value, float) else visible(str(value))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
