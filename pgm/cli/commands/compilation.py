"""`pgm compile`."""

import contextlib
import functools
import subprocess
import sys
import time
from collections.abc import Iterator

import click

import pgm
from pgm.cli.console import note, say

#: More processes would mostly wait for the kernels that all jobs share.
_MAX_PROCESSES = 4


@click.command("compile")
def compile_kernels() -> None:
    """Fill the cache of kernels, so that no later run compiles.

    The cache is in NUMBA_CACHE_DIR if that is set, and is for this kind of processor.
    """
    from pgm.cli import first_uses
    from pgm.kernels.jit import cache

    if (folder := cache.folder()) is None:
        raise pgm.FormatError(
            "No folder can hold the kernels. Set NUMBA_CACHE_DIR to one that can."
        )
    start, titles = time.monotonic(), list(first_uses.JOBS)
    with _other_cores(titles):
        for number, title in enumerate(titles, 1):
            note(f"Compiling {number} of {len(titles)}: {title}")
            first_uses.run(title)
    say(f"The kernels are compiled, under {folder} ({time.monotonic() - start:.0f} s).")


@contextlib.contextmanager
def _other_cores(titles: list[str]) -> Iterator[None]:
    """Once a kernel is missing, other processes do the jobs backwards, each from its own place.

    They only fill the cache ahead of this process, so nothing is lost if one fails.
    """
    from pgm.kernels.jit.dispatch import compile_listeners
    from pgm.threads import thread_count

    @functools.cache
    def start() -> None:
        count = min(thread_count(-1), _MAX_PROCESSES)
        for place in range(2, count + 1):
            own = reversed(titles[: len(titles) * place // count])
            command = [sys.executable, "-P", "-m", "pgm.cli.first_uses", *own]
            child = started.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            started.callback(child.kill)

    with contextlib.ExitStack() as started:
        compile_listeners.append(start)
        started.callback(compile_listeners.remove, start)
        yield
