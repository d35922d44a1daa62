"""What labelled answers keep of the frame that was given: its index and its column types."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgm.containers.cells import is_a
from pgm.containers.frames import row_labels
from pgm.errors import UnsupportedError

#: A regular index is recognized by its last so many labels.
_RECENT = 30


def pandas() -> Any:
    try:
        import pandas
    except ImportError:
        raise UnsupportedError("This needs pandas. Install it with `pip install pandas`.") from None
    return pandas


@dataclass(frozen=True, eq=False)
class Rows:
    """`index` and `dtypes` are a pandas frame's. Without an index, rows count from `first`."""

    index: Any = None
    dtypes: Any = None
    first: int = 0

    @classmethod
    def of(cls, frame: Any) -> "Rows":
        if is_a(frame, "pandas", "DataFrame"):
            return cls(frame.index, frame.dtypes)
        return cls(row_labels(frame))

    def labels(self, count: int) -> Any:
        if self.index is not None and len(self.index) == count:
            return self.index
        return pandas().RangeIndex(self.first, self.first + count)

    def dtype(self, name: str) -> Any:
        found = {} if self.dtypes is None else {str(k): v for k, v in self.dtypes.items()}
        return found.get(name)

    def continued(self, past: int, steps: int, inputs: Any) -> "Rows":
        """The `steps` rows after these `past` ones.

        They take the index of `inputs`, or go on at a regular index's pace, or else are counted.
        """
        own = row_labels(inputs)
        if own is not None and not is_a(own, "pandas", "RangeIndex"):
            return replace(self, index=own)
        index = None if self.index is None else _following(self.index[-_RECENT:], steps)
        return replace(self, index=index, first=past)


def _following(index: Any, steps: int) -> Any:
    pd, ahead = pandas(), np.arange(1, steps + 1)
    if not len(index):
        return None
    if isinstance(index, pd.PeriodIndex):
        return pd.period_range(index[-1] + 1, periods=steps, name=index.name)
    if index.inferred_type in ("date", "datetime"):
        index = pd.DatetimeIndex(index)
    if isinstance(index, pd.DatetimeIndex):
        pace = index.freq or pd.DatetimeIndex(index, freq="infer").freq
        if pace is not None:
            dates = pd.date_range(index[-1], periods=steps + 1, freq=pace, name=index.name)
            return dates[1:].as_unit(index.unit)
    if len(index) < 2 or getattr(index.dtype, "kind", "O") not in "iufmM":
        return None
    gaps = index[1:] - index[:-1]
    if not gaps[-1] or not np.allclose(np.asarray(gaps / gaps[-1], dtype=float), 1):
        return None
    return pd.Index([index[-1] + step * gaps[-1] for step in ahead.tolist()], name=index.name)
