"""Priors that attach to a block of parameters."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import BoolArray, FloatArray

if TYPE_CHECKING:
    from pgm.graph.parameters import Block


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    """A log density over a whole block, shape (*switches, *one set's shape)."""

    def log_prob(self, value: FloatArray) -> float:
        raise NotImplementedError

    def gradient(self, value: FloatArray) -> FloatArray:
        """The derivative of `log_prob` by each entry."""
        raise NotImplementedError

    def check(self, block: "Block") -> None:
        """Refuse a block on which it has no mode, or whose shape or range does not suit it."""

    def check_form(self, block: "Block") -> None:
        """As `check`, where the whole posterior is found, so that no mode is needed."""

    def log_prob_of_free(self, value: FloatArray, free: BoolArray) -> float:
        """The log density of the `free` entries, up to a constant."""
        return self.log_prob(value)

    def settings(self) -> dict[str, ArrayLike]:
        """The keyword arguments that rebuild this prior."""
        return {item.name: np.asarray(getattr(self, item.name)).tolist() for item in fields(self)}

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"pgm.{type(self).__name__}({arguments})"
