"""Progress on standard error, for work that turns out to be long."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pgm.cli.console import note

#: Seconds before a terminal shows a bar, and between the lines that a log gets instead.
TERMINAL_DELAY, LOG_INTERVAL = 2.0, 30.0


@dataclass
class Work:
    """What is going on. Set `detail` and `share` as it advances."""

    title: str
    detail: str = ""
    share: float | None = None
    started: float = field(default_factory=time.monotonic)

    def __str__(self) -> str:
        elapsed = f"{time.monotonic() - self.started:.0f} s"
        return f"{self.title}: {', '.join(filter(None, [self.detail, elapsed]))}"


@contextmanager
def working(title: str, output: str | None = None) -> Iterator[Work]:
    """Report on the block while it runs. `output` is where it writes as it goes, if anywhere."""
    work, finished = Work(title), threading.Event()
    # Rows that scroll past are their own sign of progress.
    if output == "-" and sys.stdout.isatty():
        yield work
        return
    report = _animate if sys.stderr.isatty() else _log
    reporter = threading.Thread(target=report, args=(work, finished), daemon=True)
    reporter.start()
    try:
        yield work
    finally:
        finished.set()
        reporter.join()


def _log(work: Work, finished: threading.Event) -> None:
    while not finished.wait(LOG_INTERVAL):
        note(str(work))


def _animate(work: Work, finished: threading.Event) -> None:
    if finished.wait(TERMINAL_DELAY):
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(bar_width=24), TextColumn("{task.description}", markup=False)
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(str(work), total=None)
        while not finished.wait(0.1):
            total = None if work.share is None else 1.0
            progress.update(task, description=str(work), total=total, completed=work.share)
