"""Runs independent pieces of work on the workers of a Dask cluster."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from pgm.errors import DataError, PgmError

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
