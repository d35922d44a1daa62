"""Checks on the numbers and seeds that users pass."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from pgm.arrays import Seed
from pgm.errors import DataError


def count_of(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise DataError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def number_below(name: str, value: Any, limit: float = np.inf) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < limit:
        top = "up" if limit == np.inf else f"to below {limit:g}"
        raise DataError(f"`{name}` must be a finite number from 0 {top}, not {value!r}.")
    return float(value)


def generator(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise DataError(f"`rng` is a whole number from 0 up or a generator, not {rng!r}.") from None
