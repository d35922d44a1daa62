"""The errors and warnings that pgm raises."""

import difflib
from collections.abc import Iterable


class PgmError(Exception):
    """The base of every error that pgm raises on purpose."""


class ModelError(PgmError, ValueError):
    """A graph or its parameters make no valid model."""


class DataError(PgmError, ValueError):
    """Evidence, data or an argument does not fit the model."""


class UnknownNameError(DataError, KeyError):
    """No variable or state has this name."""

    def __str__(self) -> str:
        # KeyError would quote the whole message.
        return str(self.args[0])


class ImpossibleEvidenceError(DataError):
    """The evidence has probability zero, so it has no posterior."""


class FormatError(PgmError, ValueError):
    """A file cannot be read, or a model cannot be written in a format."""


class UnsupportedError(PgmError):
    """This engine has no method for the model or question; the message names one that has."""


class BudgetError(UnsupportedError):
    """An exact answer needs more memory or time than allowed."""


class PgmWarning(UserWarning):
    """The base of every warning that pgm gives."""


class ConvergenceWarning(PgmWarning):
    """An iteration stopped early, or a chain has not mixed."""


def nearest_names(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names closest to a mistaken one."""
    names = list(known)
    by_lowered = {candidate.lower(): candidate for candidate in names}
    close = difflib.get_close_matches(name.lower(), by_lowered, n=3, cutoff=0.6)
    listed = ", ".join(map(repr, names[:10])) + (", ..." if len(names) > 10 else "")
    if not close:
        return f"Choose from {listed}."
    offer = f"Did you mean {' or '.join(repr(by_lowered[match]) for match in close)}?"
    return f"{offer} Choose from {listed}." if len(close) < len(names) <= 10 else offer
