"""What `learn_network` returns."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pgm.display import Summarized, Summary
from pgm.learn.fit import Fit
from pgm.learn.structure.constraints import Constraints
from pgm.learn.structure.essential import compelled
from pgm.learn.structure.scoring import Parents, Scores


class Arc(NamedTuple):
    """One arc of a learned network.

    Attributes:
        oriented: "data" if every equivalent network has this direction, "constraints" if they
            decide it, and "no" if the reverse would fit as well.
        gain: What the score would lose without the arc.
        strength: The share of bootstrap networks that join the two variables, either way.
        direction: Of those, the share that point this way. One that is not oriented counts half.
    """

    parent: str
    child: str
    oriented: str
    gain: float
    strength: float | None = None
    direction: float | None = None


@dataclass(frozen=True, repr=False)
class Arcs(Summarized):
    """The arcs, greatest gain first. `resamples` is the number of bootstrap networks."""

    rows: tuple[Arc, ...] = ()
    resamples: int = 0

    def __iter__(self) -> Iterator[Arc]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def columns(self) -> tuple[str, ...]:
        return Arc._fields[: 6 if self.resamples else 4]

    def to_pandas(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.rows, columns=Arc._fields)[list(self.columns)]

    def summary(self) -> Summary:
        title = _counted(self, "arc") + f", {self.resamples} bootstrap samples" * bool(
            self.resamples
        )
        return Summary(title, self.columns, (arc[: len(self.columns)] for arc in self))


@dataclass(frozen=True, eq=False, repr=False)
class NetworkFit(Fit):
    """A `Fit` whose graph was learned too.

    Attributes:
        score: The structure's score, on the scale of a log-likelihood, so higher is better. With
            gaps, it is that of the completed data.
        exact: Whether it is proved that no network within the constraints scores higher.
        search: How the search ended, in words.
        columns: What each column was taken for, or why it was left out.
        arcs: The arcs, with their orientation and strength.
    """

    score: float = 0.0
    exact: bool = False
    search: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)
    arcs: Arcs = Arcs()

    def summary(self) -> Summary:
        variables, arcs = _counted(self.model.variables, "variable"), _counted(self.arcs, "arc")
        title = f"Learned network: {variables}, {arcs}"
        rows = [("search", self.search), ("score", f"{self.score:.10g}")]
        fitted = [row for row in super().summary().rows if row[0] != "restarts"]
        return Summary(
            title, (), [*rows, *fitted, *((f"column {n}", k) for n, k in self.columns.items())]
        )


def _counted(things: Sized, noun: str) -> str:
    return f"{len(things)} {noun}{'s' * (len(things) != 1)}"


def _fixed(parents: Parents, limits: Constraints) -> set[tuple[int, int]]:
    """The arcs that no equivalent network within the constraints reverses."""
    arcs = ((parent, child) for child, own in enumerate(parents) for parent in own)
    return compelled(parents, [arc for arc in arcs if not limits.allowed[arc]])


def described_arcs(
    names: Sequence[str],
    parents: Parents,
    scores: Scores,
    limits: Constraints,
    resampled: Sequence[Parents],
) -> Arcs:
    votes: Counter[tuple[int, int]] = Counter()
    for network in resampled:
        fixed = _fixed(network, limits)
        for child, own in enumerate(network):
            for parent in own:
                votes[parent, child] += 1
                votes[(parent, child) if (parent, child) in fixed else (child, parent)] += 1
    by_data, fixed, rows = compelled(parents), _fixed(parents, limits), []
    for child, own in enumerate(parents):
        whole = scores.family(child, own)
        for parent in own:
            arc = parent, child
            is_data = arc in by_data and limits.allowed[arc]
            oriented = "data" if is_data else "constraints" if arc in fixed else "no"
            gain = whole - scores.family(child, [other for other in own if other != parent])
            both = votes[arc] + votes[child, parent]
            shares = (
                [both / 2 / len(resampled), votes[arc] / both if both else None]
                if resampled
                else []
            )
            rows.append(Arc(names[parent], names[child], oriented, gain, *shares))
    order = np.argsort([-arc.gain for arc in rows], kind="stable")
    return Arcs(tuple(rows[at] for at in order), len(resampled))
