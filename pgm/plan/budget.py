"""Limits on memory and time, and the refusal when a plan would pass them."""

import re
import time
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real

from pgm.display import format_bytes
from pgm.errors import BudgetError, DataError
from pgm.plan.memory import free_memory

#: The share of free memory that a plan may use unless told otherwise.
DEFAULT_SHARE = 0.6
#: A cautious cost of one multiplication, counted on the way up and twice on the way down.
SECONDS_PER_TERM = 1.2e-9

_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Budget:
    """Bytes of working memory, and estimated seconds."""

    memory: float
    time: float = 600.0

    @classmethod
    def of(cls, max_memory: float | str | None, max_time: float | None = 600.0) -> "Budget":
        if max_time is not None and not (isinstance(max_time, Real) and max_time > 0):
            raise DataError(f"`max_time` is a positive number of seconds, not {max_time!r}.")
        memory = (
            _default_memory(int(time.monotonic())) if max_memory is None else parse_size(max_memory)
        )
        return cls(memory, float("inf") if max_time is None else max_time)

    def refusal(self, entries: float, width: int, memory: float, seconds: float) -> BudgetError:
        return BudgetError(
            f"The graph is too wide for exact inference: its junction tree has width {width} and "
            f"{entries:.3g} table entries. It needs {format_bytes(memory)} of memory, or an "
            f"estimated time of {_duration(seconds)} within the budget (max_memory "
            f"{format_bytes(self.memory)}, max_time {_duration(self.time)}). Raise these "
            "(--max-memory, --max-time), observe more variables, get the best answer so far with "
            "bounds from pgm.Anytime (--engine anytime), or approximate with pgm.Gibbs, "
            "pgm.MeanField or pgm.LoopyPropagation (--engine gibbs, mean-field or loopy)."
        )


@lru_cache(maxsize=1)
def _default_memory(second: int) -> float:
    """Asking the system costs more than a small query, so its answer serves for a second."""
    return DEFAULT_SHARE * free_memory()


def parse_size(size: float | str) -> float:
    """Bytes from a number, or from text such as "8GB" (decimal) or "512MiB" (binary)."""
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
        size = float(match[1]) * (1024 if match[3] else 1000) ** power
    if isinstance(size, str) or not isinstance(size, Real) or not size > 0:
        raise DataError(
            f"`max_memory` is a positive size, such as '8GB' or '512MiB', not {size!r}."
        )
    return float(size)


def _duration(seconds: float) -> str:
    for unit, length in (("years", 3.156e7), ("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds:.3g} seconds"
