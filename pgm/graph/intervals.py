"""States that are intervals of a number. Their names say so, and thus survive any file."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

_INTERVAL = re.compile(r"([\[(])\s*([^\s,]+)\s*,\s*([^\s,]+)\s*([\])])")


class Interval(NamedTuple):
    low: float
    high: float
    has_low: bool
    has_high: bool

    def holds(self, value: float) -> bool:
        at_an_end = (self.has_low and value == self.low) or (self.has_high and value == self.high)
        return at_an_end or self.low < value < self.high


def interval_names(edges: Sequence[float]) -> list[str]:
    """Names such as `[30, 45)` for the intervals into which the edges cut all numbers."""
    ends = ["-inf", *(repr(edge + 0.0).removesuffix(".0") for edge in edges), "inf"]
    return [f"{'(' if low == '-inf' else '['}{low}, {high})" for low, high in pairwise(ends)]


def parse_intervals(states: Sequence[str]) -> tuple[Interval, ...]:
    """The states' intervals, if each is one and no two overlap; otherwise nothing."""
    found = []
    for state in states:
        if not (match := _INTERVAL.fullmatch(state)):
            return ()
        low, high = _number(match[2]), _number(match[3])
        if not low <= high:
            return ()
        found.append(Interval(low, high, match[1] == "[", match[4] == "]"))
    for a, b in pairwise(sorted(found)):
        if a.high > b.low or (a.high == b.low and a.has_high and b.has_low):
            return ()
    return tuple(found)


def find_interval(intervals: Sequence[Interval], value: Any) -> int | None:
    """Which of them holds a number, or text that spells one."""
    number = _number(value)
    return next((at for at, interval in enumerate(intervals) if interval.holds(number)), None)


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
