"""The errors and warnings that pgm raises."""

import difflib
import inspect
import re
import warnings
from collections.abc import Iterable

#: What moves a terminal's cursor, breaks a line, turns text around, or cannot be encoded.
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
#: What lies between a user's line and a warning. scikit-learn wraps the estimators' `transform`.
_INSIDE = ("pgm.", "pgm_models.", "sklearn.utils._set_output", "sklearn.base")


def visible(text: str, keep: str = "") -> str:
    """The text with its control characters written as escapes, except for those in `keep`."""
    return CONTROL.sub(lambda found: found[0] if found[0] in keep else repr(found[0])[1:-1], text)


class PgmError(Exception):
    """The base of every error that pgm raises on purpose."""

    def __str__(self) -> str:
        return visible(super().__str__(), keep="\n")


class ModelError(PgmError, ValueError):
    """A graph or its parameters make no valid model."""


class DataError(PgmError, ValueError):
    """Evidence, data or an argument does not fit the model."""


class DataTypeError(DataError, TypeError):
    """The data are of a type that cannot be read as numbers or states."""


class UnknownNameError(DataError, KeyError):
    """No variable or state has this name."""

    def __str__(self) -> str:
        # KeyError would quote the whole message.
        return visible(str(self.args[0]))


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

    def __str__(self) -> str:
        return visible(super().__str__())


class ConvergenceWarning(PgmWarning):
    """An iteration stopped early, or a chain has not mixed."""


def warn(message: str, category: type[Warning] = PgmWarning) -> None:
    """In the name of the user's own line, since Python shows a warning only once for each line."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(_INSIDE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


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
