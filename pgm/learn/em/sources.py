"""Where EM's data are: in memory, in chunks that are read again for each pass, or on a cluster."""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial, reduce
from itertools import accumulate, pairwise, repeat
from operator import methodcaller
from typing import Any, TypeVar

import numpy as np

from pgm.arrays import FloatArray
from pgm.data.encoded import Data
from pgm.errors import DataError
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations
from pgm.infer.workers import find_client, is_dask_frame, numbered, submit_all
from pgm.learn.em.partitions import Partition, Reader, Shared, Size
from pgm.learn.gradient.designs import Design, has_design
from pgm.learn.gradient.weighted_rows import WeightedRows
from pgm.learn.starts.subsample import joined

Result = TypeVar("Result")
Task = Callable[[Partition], Any]

#: Updates multiply counts together, and take a tiny one for none.
_LEAST_WEIGHT = 1e-100


class Source:
    """Pieces of data, which answer in a fixed order so that sums do not depend on timing."""

    def each(self, tasks: Iterable[Task]) -> Iterator[Any]:
        """The result of the first task on the first partition, and so on."""
        raise NotImplementedError

    def ask(self, method: str, *arguments: Any) -> Iterator[Any]:
        return self.each(repeat(methodcaller(method, *arguments)))

    @cached_property
    def sizes(self) -> list[Size]:
        sizes: list[Size] = list(self.ask("size"))
        if not any(size.rows for size in sizes):
            raise DataError(
                "The data have no rows, or every weight is zero. Give at least one row."
            )
        if (total := sum(size.row_weight for size in sizes)) < _LEAST_WEIGHT:
            raise DataError(
                f"The weights sum to {total:.3g}, so counts could underflow. Divide all the "
                "weights by the largest."
            )
        for label, count in Counter(x for size in sizes for x in size.labels).most_common(1):
            if count > 1 and isinstance(label, Shared):
                raise DataError(
                    f"The group {label.label!r} of per={list(label.per)} has rows in several "
                    "chunks or partitions. Keep each group within one, or pass a single frame."
                )
            if count > 1:
                raise DataError(
                    f"The rows of the sequence {label!r} are not together. Sort the data by "
                    "sequence, and keep each one within a single chunk or partition."
                )
        return sizes

    def _sampling(self) -> list[Task]:
        *firsts, total = accumulate((size.rows for size in self.sizes), initial=0)
        return [methodcaller("sample", first, total) for first in firsts]

    @cached_property
    def _sample(self) -> Any:
        return joined(list(self.each(self._sampling())))

    def on_sample(self, function: Callable[[Data], Result]) -> Result:
        """A function of a bounded sample of the data, computed where they are."""
        return function(self._sample)

    def expectations(
        self, model: Model, sent: Collection[int], kept: Collection[int]
    ) -> Expectations:
        total: Expectations = reduce(
            operator.add, self.ask("summary", dict(model.parameters), sent, kept)
        )
        return total


class InMemory(Source):
    def __init__(self, partition: Partition) -> None:
        self.partition = partition

    def each(self, tasks: Iterable[Task]) -> Iterator[Any]:
        yield next(iter(tasks))(self.partition)


class Chunks(Source):
    """Only one chunk is in memory at a time."""

    def __init__(self, frames: Callable[[], Iterable[Any]], read: Reader) -> None:
        self._frames, self._read = frames, read
        self._rows: int | None = None

    def each(self, tasks: Iterable[Task]) -> Iterator[Any]:
        rows, remaining = 0, iter(tasks)
        for number, frame in enumerate(self._frames()):
            _require_sequences(self._read, frame)
            partition = numbered(f"Chunk {number}", self._read, frame)
            rows += partition.data.rows
            if (task := next(remaining, None)) is not None:
                yield numbered(f"Chunk {number}", task, partition)
        if self._rows not in (None, rows):
            raise DataError(
                f"The chunks held {self._rows} rows on the first pass, but {rows} on a later one. "
                "Pass a function that reads them afresh each time that it is called."
            )
        self._rows = rows


class Cluster(Source):
    """Partitions are futures on Dask workers. The scheduler rebuilds any that a worker loses."""

    def __init__(self, client: Any, partitions: list[Any]) -> None:
        self._client, self._partitions = client, partitions

    def _submit(self, tasks: Iterable[Task]) -> list[Any]:
        named = (partial(numbered, f"Partition {n}", task) for n, task in enumerate(tasks))
        return submit_all(self._client, named, self._partitions)

    def each(self, tasks: Iterable[Task]) -> Iterator[Any]:
        yield from self._client.gather(self._submit(tasks))

    @cached_property
    def _sample(self) -> Any:
        return self._client.submit(joined, self._submit(self._sampling()), pure=False)

    def on_sample(self, function: Callable[[Data], Result]) -> Result:
        result: Result = self._client.submit(function, self._sample, pure=False).result()
        return result


def open_source(frame: Any, read: Reader, client: Any) -> Source:
    if isinstance(frame, Iterator):
        raise DataError(
            "EM reads the data many times, but an iterator can be read only once. Pass a function "
            "that returns one, such as `lambda: pd.read_csv(path, chunksize=100_000)`."
        )
    if callable(frame) or is_dask_frame(frame):
        for name in ("lengths", "weights"):
            if not isinstance(getattr(read, name), str | None):
                raise DataError(f"For data in chunks or partitions, `{name}` names a column.")
        return (
            _open_partitions(frame, read, client)
            if is_dask_frame(frame)
            else _open_chunks(frame, read, client)
        )
    partition = read(frame)
    if client is None:
        return InMemory(partition)
    InMemory(partition).sizes  # noqa: B018
    client, data = find_client(client), partition.data
    shares = np.linspace(0, data.rows, max(sum(client.nthreads().values()), 1) + 1)
    cuts = np.unique(np.searchsorted(data.bounds, shares)).tolist()
    parts = [data.cases(first, end) for first, end in pairwise(cuts)]
    build = partial(Partition, read.graph, prepare=read.prepare)
    return Cluster(client, submit_all(client, repeat(build), parts))


def _open_chunks(frames: Callable[[], Iterable[Any]], read: Reader, client: Any) -> Source:
    if client is not None:
        raise DataError("Chunks are read in this process. For `client`, pass a Dask data frame.")
    return Chunks(frames, read)


def _open_partitions(frame: Any, read: Reader, client: Any) -> Source:
    _require_sequences(read, frame)
    parts, client = frame.to_delayed(), find_client(client)
    if client is None:
        return Chunks(lambda: (part.compute() for part in parts), read)
    readers = (partial(numbered, f"Partition {n}", read) for n in range(len(parts)))
    return Cluster(client, submit_all(client, readers, client.compute(parts)))


def _require_sequences(read: Reader, frame: Any) -> None:
    if read.graph.is_slice and read.lengths is None and not isinstance(frame, Data):
        raise DataError(
            "Chunks or partitions could cut a sequence in two. Pass `lengths` as the name of a "
            "column that labels each sequence, or make each chunk with pgm.encode(..., lengths=)."
        )


class DistantRows(WeightedRows):
    """The weighted rows of an E-step under `posterior`, left where their data are."""

    def __init__(self, source: Source, posterior: Model, factors: Collection[int]) -> None:
        super().__init__(posterior.graph, {})
        self._source, self._posterior, self._factors = source, dict(posterior.parameters), factors

    def _ask(self, method: str, model: Model) -> Iterator[Any]:
        at = dict(model.parameters)
        return self._source.ask("ask_rows", method, self._factors, self._posterior, at)

    @property
    def weight(self) -> float:
        return sum(size.weight for size in self._source.sizes)

    def designs(self, model: Model, sampled: bool = False) -> list[Design]:
        if not any(has_design(self.graph.factors[number]) for number in self._factors):
            return []
        parts = self._ask("sampled_designs" if sampled else "designs", model)
        return [own for part in parts for own in part]

    def all_have(self, ability: str) -> bool:
        return all(self.graph.factors[number].family.has(ability) for number in self._factors)

    def value(self, model: Model) -> float:
        return float(sum(self._ask("value", model)))

    def value_and_gradient(self, model: Model) -> tuple[float, dict[str, FloatArray]]:
        total = 0.0
        gradients: dict[str, FloatArray] = {}
        part: Mapping[str, FloatArray]
        for value, part in self._ask("value_and_gradient", model):
            total += value
            gradients |= {key: gradients.get(key, 0.0) + own for key, own in part.items()}
        return total, gradients

    def fishers(self, model: Model) -> Iterator[tuple[int, int, FloatArray]]:
        return (fisher for part in self._ask("fishers", model) for fisher in part)
