"""`pgm compile`."""

import time
import warnings

import click

import pgm
from pgm.cli.console import note, say


@click.command("compile")
def compile_kernels() -> None:
    """Fill the cache of kernels, so that no later run compiles.

    The cache is in NUMBA_CACHE_DIR if that is set, and is for this kind of processor.
    """
    from pgm.cli.first_uses import JOBS
    from pgm.kernels.jit import cache, dispatch

    if (folder := cache.folder()) is None:
        raise pgm.FormatError(
            "No folder can hold the kernels. Set NUMBA_CACHE_DIR to one that can."
        )
    start = time.monotonic()
    with warnings.catch_warnings(), dispatch.compiling_at_once():
        # The jobs are too brief to converge.
        warnings.simplefilter("ignore", pgm.PgmWarning)
        for number, (title, job) in enumerate(JOBS.items(), 1):
            note(f"Compiling {number} of {len(JOBS)}: {title}")
            job()
    say(f"The kernels are compiled, under {folder} ({time.monotonic() - start:.0f} s).")
