"""Exact elimination of real variables whose conditionals are linear-Gaussian."""

from pgm.infer.exact.gaussian.components import components
from pgm.infer.exact.gaussian.independent import IndependentTerm
from pgm.infer.exact.gaussian.sequential import SequentialTerm
from pgm.infer.terms import Setting, Term

__all__ = ["gaussian_entries", "gaussian_terms", "spans_time"]


def gaussian_terms(setting: Setting, rows: slice) -> list[Term]:
    """The terms of every linear-Gaussian factor. Any rows of a setting get the same scopes."""
    rows = slice(*rows.indices(setting.data.rows)[:2])
    return [
        (SequentialTerm if part.system.spans_time else IndependentTerm)(setting, part, rows)
        for part in components(setting)
    ]


def gaussian_entries(setting: Setting) -> float:
    """How many entries the terms have for each row."""
    return float(sum([part.system.branches for part in components(setting)]))


def spans_time(setting: Setting) -> bool:
    """Whether a hidden real value links rows, so that a chunk must hold whole sequences."""
    return any(part.system.spans_time for part in components(setting))
