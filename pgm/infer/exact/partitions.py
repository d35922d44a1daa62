"""Posteriors for the rows of a Dask data frame."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from pgm.arrays import FloatArray
from pgm.graph.graph import Graph
from pgm.infer.marginal import Marginal, RealMarginal, labelled
from pgm.infer.posterior import Posterior
from pgm.infer.workers import find_client, numbered, submit_all

Result = TypeVar("Result")
Query = Callable[[Any], Posterior]


def query_partitions(graph: Graph, query: Query, frame: Any, client: Any) -> Posterior:
    """The posterior of each row of a Dask data frame, computed where its partitions are.

    Discrete marginals are gathered at once. A joint or a real variable takes another pass when it
    is asked for. With no client, partitions are read here, one at a time.
    """
    client = find_client(client)

    def gathered(read: Callable[[Posterior], Result]) -> list[Result]:
        parts = frame.to_delayed()
        tasks = [
            partial(numbered, f"Partition {number}", _answer, query, read)
            for number in range(len(parts))
        ]
        if client is None:
            return [task(part.compute()) for task, part in zip(tasks, parts, strict=True)]
        return list(client.gather(submit_all(client, tasks, client.compute(parts))))

    def resolve(numbers: tuple[int, ...]) -> Marginal | RealMarginal:
        variables = [graph.variables[number] for number in numbers]
        parts = gathered(partial(_belief, tuple(variable.name for variable in variables)))
        if not isinstance(parts[0], RealMarginal):
            return labelled(np.concatenate([np.asarray(part) for part in parts]), variables)
        means, covariances = zip(*((part.mean, part.covariance) for part in parts), strict=True)
        return RealMarginal(np.concatenate(means), np.concatenate(covariances))

    tables, log_evidences = zip(*gathered(_marginals), strict=True)
    return Posterior(graph, np.hstack(tables), np.concatenate(log_evidences), resolve)


def _answer(query: Query, read: Callable[[Posterior], Result], partition: Any) -> Result:
    return read(query(partition))


def _belief(names: tuple[str, ...], posterior: Posterior) -> Any:
    return posterior[names]


def _marginals(posterior: Posterior) -> tuple[FloatArray, FloatArray]:
    """(all states, rows) probabilities, and (rows,) log evidence."""
    variables, evidence = posterior.graph.variables, np.asarray(posterior.log_evidence)
    discrete = (name for name, size in zip(variables.names, variables.sizes, strict=True) if size)
    tables = [np.asarray(posterior[name]).T for name in discrete]
    return np.vstack([np.empty((0, len(evidence))), *tables]), evidence
