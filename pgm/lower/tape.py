"""A run as a list of calls on arrays of its own, which can be made again for another model.

On small data, finding and allocating what a kernel needs takes far longer than the kernel. So
whatever depends on the parameters is computed in place, through a tape's `call`, from its `model`
or its `vector`. Whatever then decides the way of the run must be the result of such a call.
"""

import operator
from collections.abc import Callable
from typing import Any

from pgm.arrays import FloatArray, read_only
from pgm.graph.model import Model
from pgm.kernels.compiler import direct
from pgm.lower.parameters import ParameterLayout

Call = Callable[..., Any]


class Tape:
    """One that keeps nothing."""

    call: Call = operator.call
    is_recording = False

    def __init__(self, model: Model, layout: ParameterLayout) -> None:
        self.model, self._layout = model, layout

    @property
    def vector(self) -> FloatArray:
        return self._layout.vector(self.model)

    def allow(self, *results: Any) -> None:
        """Says that all these results of the latest call lead the same way."""

    def spoil(self) -> None:
        """Says that the run has taken a way whose calls are not on the tape."""


class Recording(Tape):
    """One thread uses it at a time."""

    is_recording = True

    def __init__(self, model: Model, layout: ParameterLayout) -> None:
        super().__init__(model, layout)
        self._vector = layout.vector(model).copy()
        self._views = layout.views(self._vector)
        self._calls: list[tuple[Call, tuple[Any, ...], tuple[Any, ...]]] = []
        self.is_whole = True

    @property
    def vector(self) -> FloatArray:
        return read_only(self._vector.view())

    def call(self, function: Call, *arguments: Any) -> Any:
        result = function(*arguments)
        self._calls.append((direct(function), arguments, (result,)))
        return result

    def allow(self, *results: Any) -> None:
        function, arguments, (result,) = self._calls[-1]
        if result in results:
            self._calls[-1] = function, arguments, results

    def spoil(self) -> None:
        self.is_whole = False

    def replay(self, model: Model) -> bool:
        """False as soon as a call has another result, since the run would then go another way."""
        self.model, values = model, model.parameters
        for key, view in self._views:
            view[...] = values[key]
        for function, arguments, expected in self._calls:
            if function(*arguments) not in expected:
                return False
        return True
