"""Exact elimination of real variables whose conditionals are linear-Gaussian."""

from pgm.infer.gaussian.components import components
from pgm.infer.gaussian.independent import IndependentTerm
from pgm.infer.gaussian.sequential import SequentialTerm
from pgm.infer.terms import Setting, Term

__all__ = ["gaussian_entries", "gaussian_terms", "spans_time"]


def gaussian_terms(setting: Setting, rows: slice) -> list[Term]:
    """The terms of every linear-Gaussian factor. Any rows of a setting get the same scopes."""
    rows = slice(*rows.indices(setting.data.rows)[:2])
    return [
        (SequentialTerm if component.spans_time else IndependentTerm)(setting, component, rows)
        for component in components(setting)
    ]


def gaussian_entries(setting: Setting) -> float:
    """How many entries the terms have for each row."""
    sizes = setting.graph.variables.sizes.astype(float)
    return sum(sizes[[slot.variable for slot in part.scope]].prod() for part in components(setting))


def spans_time(setting: Setting) -> bool:
    """Whether a hidden real value links rows, so that a chunk must hold whole sequences."""
    return any(component.spans_time for component in components(setting))
