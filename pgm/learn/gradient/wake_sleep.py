"""The wake-sleep algorithm (Hinton, Dayan, Frey and Neal, 1995)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pgm.arguments import count_of, generator, number_below
from pgm.arrays import FloatArray, IntArray, Seed
from pgm.data.encoded import GAP, Data
from pgm.data.encoding import encode
from pgm.display import Summarized, Summary
from pgm.errors import DataError, ModelError, UnsupportedError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics
from pgm.graph.variables import Input
from pgm.infer.ancestral import complete
from pgm.learn.counting import ever_observed, hidden_names
from pgm.learn.fit import hidden_rows
from pgm.learn.gradient.adam import NoisyAscent
from pgm.learn.gradient.weighted_rows import WeightedRows
from pgm.learn.starts.initialization import initialize
from pgm.plan.approximate.grounding import Grounding


@dataclass(frozen=True, eq=False, repr=False)
class WakeSleepFit(Summarized):
    """A generative model, and the recognition model that inverts it.

    Attributes:
        history: For each update, an estimate from its batch of the whole data's lower bound,
            E[log p(hidden, visible) - log q(hidden | visible)] under the recognition model q.
        hidden: The variables of which the data have nothing.
    """

    model: Model
    recognition: Model
    history: FloatArray
    hidden: tuple[str, ...] = ()
    kind = "estimate"

    def summary(self) -> Summary:
        late = self.history[-max(2, len(self.history) // 20) :]
        error = f" +/- {late.std(ddof=1) / np.sqrt(len(late)):.2g}" if len(late) > 1 else ""
        title = (
            f"Wake-sleep: {len(self.history)} updates, lower bound about {late.mean():.6g}{error}"
        )
        return Summary(title, rows=hidden_rows(self.hidden))


def wake_sleep(
    generative: Model | Graph,
    recognition: Model | Graph,
    frame: Any,
    *,
    max_iter: int = 500,
    batch_size: int = 200,
    learning_rate: float = 0.1,
    rng: Seed = None,
) -> WakeSleepFit:
    """Fit two directed graphs, each to the other's draws. Their families need `gradient`.

    Awake, the recognition model fills in a batch of cases, and the generative model learns from
    them. Asleep, the generative model dreams as many, and the recognition model learns.

    Args:
        generative: Conditionals for all variables.
        recognition: Conditionals for the hidden ones, which may depend on the observed ones.
        frame: Cases with no gaps in the observed variables.
    """
    max_iter, batch_size = count_of("max_iter", max_iter), count_of("batch_size", batch_size)
    rate, random = number_below("learning_rate", learning_rate), generator(rng)
    down, up = (m.graph if isinstance(m, Model) else m for m in (generative, recognition))
    data = encode(down, frame)
    numbers = _matched(down, up, data)
    model = generative if isinstance(generative, Model) else initialize(down, data, rng=random)
    inputs = np.array([n for n in data.values if isinstance(down.variables[n], Input)], dtype=int)
    everything = np.arange(len(down.variables))

    def dream(batch: Data) -> Data:
        given = _placed(_taken(batch, inputs), inputs, _blank(down, batch.rows))
        return _taken(complete(model, given, random), numbers)

    guide = (
        recognition if isinstance(recognition, Model) else initialize(up, dream(data), rng=random)
    )
    wake, sleep = (NoisyAscent(m, rate, max_iter / 4) for m in (model, guide))
    generated, recognized = (_Counter(graph, data.rows / batch_size) for graph in (down, up))
    history = np.empty(max_iter)
    for step in range(max_iter):
        rows = random.choice(data.rows, batch_size, replace=batch_size > data.rows)
        batch = _taken(data, everything, rows)
        guessed = complete(guide, _taken(batch, numbers), random)
        log_q = WeightedRows(up, recognized.statistics(guessed)).value(guide)
        log_p, model = wake.follow(model, generated.statistics(_placed(guessed, numbers, batch)))
        guide = sleep.follow(guide, recognized.statistics(dream(batch)))[1]
        history[step] = log_p - log_q
    return WakeSleepFit(model, guide, history, hidden_names(down, ever_observed(data)))


def _matched(down: Graph, up: Graph, data: Data) -> IntArray:
    """The generative number of each recognition variable, if the two graphs and the data fit."""
    for graph in (down, up):
        if graph.is_slice or not all(factor.directed for factor in graph.factors):
            raise UnsupportedError(
                "Wake-sleep needs two graphs of conditionals, without time. Use pgm.em with "
                "e_step=pgm.Gibbs.e_step()."
            )
    if not data.rows or data.likelihoods or data.weights is not None:
        raise DataError("Wake-sleep needs at least one row, and no soft evidence or weights.")
    numbers = np.array([down.variables.number(name) for name in up.variables.names])
    guessed = {int(numbers[child]) for scopes in up.scopes for child in scopes[:, -1]}
    for number, variable in enumerate(down.variables):
        if variable in up.variables and up.variables[variable.name] != variable:
            raise ModelError(f"The two graphs declare {variable.name!r} differently. Share it.")
        values = data.values.get(number)
        gaps = data.codes[number] == GAP if values is None else np.isnan(values).any(axis=1)
        if gaps.any() and number not in guessed:
            raise DataError(
                f"Column {variable.name!r}, row {gaps.argmax()}: there is no value, and the "
                "recognition graph has no conditional for it. Add one, or use pgm.em."
            )
    return numbers


def _blank(graph: Graph, rows: int) -> Data:
    return Data(np.full((len(graph.variables), rows), GAP, dtype=np.int32))


def _taken(data: Data, numbers: IntArray, rows: Any = slice(None)) -> Data:
    values = {new: data.values[old][rows] for new, old in enumerate(numbers) if old in data.values}
    return Data(np.ascontiguousarray(data.codes[:, rows][numbers]), values)


def _placed(part: Data, numbers: IntArray, whole: Data) -> Data:
    codes = whole.codes.copy()
    codes[numbers] = part.codes
    return Data(codes, {**whole.values, **{int(numbers[n]): v for n, v in part.values.items()}})


class _Counter:
    """The statistics of batches of complete data, which all have one shape."""

    def __init__(self, graph: Graph, weight: float) -> None:
        self._graph, self._weight = graph, weight
        self._last: Grounding | None = None

    def statistics(self, data: Data) -> dict[int, Statistics]:
        self._last = grounding = Grounding.of(self._graph, data, 1, "drop", self._last)
        counts: Any = np.bincount(grounding.tables.base, None, grounding.entries) * self._weight
        return grounding.table_statistics(counts)
