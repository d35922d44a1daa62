"""What a comparison may spend, and how close counts as equal."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Budget:
    """The options of `equivalent` that every method shares; `max_memory` is in bytes."""

    tol: float
    max_memory: int | None
    samples: int
    rng: np.random.Generator

    @property
    def max_entries(self) -> int:
        """The largest dense array to build. Arithmetic on it holds a few copies."""
        most = 1 << 24
        return most if self.max_memory is None else min(most, self.max_memory // 32)
