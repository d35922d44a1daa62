"""Variables that belong to groups of rows: the columns that a graph needs, and its rules."""

from collections.abc import Sequence
from typing import NamedTuple

from pgm.errors import ModelError
from pgm.graph.factors import Factor
from pgm.graph.variables import Variable


class View(NamedTuple):
    """The groups of the columns `per`, as the columns `via` name them in each row."""

    per: tuple[str, ...]
    via: tuple[str, ...]

    @classmethod
    def of(cls, variable: Variable) -> "View | None":
        """None for a variable that each row has for itself."""
        return None if variable.per is None else cls(variable.per, variable.via or variable.per)


def views(variables: Sequence[Variable], factors: Sequence[Factor], timed: bool) -> list[View]:
    """All that a graph has. Refuses one that cannot be laid over a table."""
    grouped = [variable for variable in variables if variable.per is not None]
    if not grouped:
        return []
    if timed:
        raise ModelError(
            f"{grouped[0].name!r} has `per`, but the graph is a slice of a sequence. Declare it "
            "with constant=True instead, and give each group as one sequence."
        )
    for factor in (factor for factor in factors if factor.directed):
        *parents, child = factor.scope
        if child.via:
            raise ModelError(f"The child of {factor.name} cannot have `.at`. Use {child.name!r}.")
        for parent in parents if child.per is not None else ():
            if parent.per is None:
                raise ModelError(
                    f"{child.name!r} belongs to a group of rows, so it cannot depend on "
                    f"{parent.name!r}, which each row has. Declare that with `per` too."
                )
    named = [*grouped, *(variable for factor in factors for variable in factor.scope)]
    return [view for view in dict.fromkeys(map(View.of, named)) if view]
