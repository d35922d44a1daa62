"""Runs independent pieces of work on the workers of a Dask cluster."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from pgm.arrays import FloatArray
from pgm.errors import DataError, PgmError
from pgm.graph.model import Model
from pgm.infer.posterior import Marginal, Posterior, RealMarginal, labelled

Result = TypeVar("Result")


def is_dask_frame(frame: Any) -> bool:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(frame, module.DataFrame)


def find_client(client: Any) -> Any:
    """The given client, checked, or else the current one, or else None."""
    distributed = sys.modules.get("distributed")
    if client is None:
        try:
            return distributed and distributed.default_client()
        except ValueError:
            return None
    if distributed is None or not isinstance(client, distributed.Client):
        raise DataError(f"`client` must be a dask.distributed.Client, not {client!r}.")
    return client


def submit_all(
    client: Any, functions: Iterable[Callable[[Any], Any]], pieces: Iterable[Any]
) -> list[Any]:
    """A future of each function on its piece. Dask reruns whatever a lost worker held."""
    from distributed import Future

    def submit(function: Callable[[Any], Any], piece: Any) -> Any:
        if isinstance(piece, Future):
            return client.submit(function, piece, pure=False)
        # Bound, so that Dask does not search the piece for tasks of its own.
        return client.submit(partial(function, piece), pure=False)

    return [submit(function, piece) for function, piece in zip(functions, pieces, strict=False)]


def run_all(client: Any, function: Callable[[Any], Result], pieces: Iterable[Any]) -> list[Result]:
    """`function(piece)` for each piece or future of one, in order, computed on the workers."""
    pieces = list(pieces)
    return list(client.gather(submit_all(find_client(client), [function] * len(pieces), pieces)))


def numbered(label: str, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function`, and name the piece in any error, whose row numbers count from its start."""
    try:
        return function(*arguments)
    except PgmError as error:
        raise type(error)(f"{label}: {error}") from None


def query_cases(model: Model, frame: Any, client: Any = None, **options: Any) -> Posterior:
    """The posterior of each row of a Dask data frame, computed where its partitions are.

    Discrete marginals are gathered at once. A joint or a real variable takes another pass when it
    is asked for. With no client, partitions are read here, one at a time. `options` are those of
    `JunctionTree`.
    """
    client = find_client(client)

    def gathered(read: Callable[[Posterior], Result]) -> list[Result]:
        parts = frame.to_delayed()
        tasks = [
            partial(numbered, f"Partition {number}", _answer, model, options, read)
            for number in range(len(parts))
        ]
        if client is None:
            return [task(part.compute()) for task, part in zip(tasks, parts, strict=True)]
        return list(client.gather(submit_all(client, tasks, client.compute(parts))))

    def resolve(numbers: tuple[int, ...]) -> Marginal | RealMarginal:
        variables = [model.variables[number] for number in numbers]
        parts = gathered(partial(_belief, tuple(variable.name for variable in variables)))
        if not isinstance(parts[0], RealMarginal):
            return labelled(np.concatenate([np.asarray(part) for part in parts]), variables)
        means, covariances = zip(*((part.mean, part.covariance) for part in parts), strict=True)
        return RealMarginal(np.concatenate(means), np.concatenate(covariances))

    tables, log_evidences = zip(*gathered(_marginals), strict=True)
    return Posterior(model.graph, np.hstack(tables), np.concatenate(log_evidences), resolve)


def _answer(
    model: Model, options: dict[str, Any], read: Callable[[Posterior], Result], partition: Any
) -> Result:
    from pgm.infer.junction_tree import JunctionTree

    return read(JunctionTree(model, **options).query_cases(partition))


def _belief(names: tuple[str, ...], posterior: Posterior) -> Any:
    return posterior[names]


def _marginals(posterior: Posterior) -> tuple[FloatArray, FloatArray]:
    """(all states, rows) probabilities, and (rows,) log evidence."""
    variables, evidence = posterior.graph.variables, np.asarray(posterior.log_evidence)
    discrete = (name for name, size in zip(variables.names, variables.sizes, strict=True) if size)
    tables = [np.asarray(posterior[name]).T for name in discrete]
    return np.vstack([np.empty((0, len(evidence))), *tables]), evidence
