"""A plan as users see it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from pgm.display import Summarized, Summary, format_bytes
from pgm.structure.ordering import Order


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Summarized):
    """What exact inference would cost. Making it allocates no table.

    Attributes:
        memory: The bytes of working memory, before any zeros are dropped.
        operations: Multiplications on the way to the root, over all branches.
        seconds: A cautious estimate of the time for all marginals.
        conditioned: Variables that are fixed to each state in turn, to fit `max_memory`.
        fits: Whether it is within `max_memory` and `max_time`.
    """

    _order: Order
    _name: Callable[[int], str]
    memory: int
    operations: float
    seconds: float
    conditioned: tuple[str, ...] = ()
    fits: bool = True

    @property
    def table_entries(self) -> int:
        """The summed sizes of the maximal cliques."""
        return round(self._order.entries)

    @property
    def largest_clique(self) -> int:
        """The number of entries in the largest clique."""
        return round(self._order.largest)

    @property
    def width(self) -> int:
        """The most variables in a clique, less one."""
        return int(self._order.width)

    @cached_property
    def cliques(self) -> list[tuple[str, ...]]:
        """The maximal cliques of discrete variables."""
        return [tuple(map(self._name, sorted(clique))) for clique in self._order.cliques]

    def summary(self) -> Summary:
        rows = [
            ("width", self.width),
            ("table entries", f"{self._order.entries:,.10g}"),
            ("largest clique", f"{self._order.largest:,.10g}"),
            ("multiplications", f"{self.operations:,.10g}"),
            ("memory", format_bytes(self.memory)),
            ("estimated time", f"{self.seconds:.2g} s"),
        ]
        if self.conditioned:
            rows.append(("conditioned on", ", ".join(self.conditioned)))
        return Summary(f"Junction-tree plan{'' if self.fits else ', over budget'}", (), rows)
