"""Warnings in the name of the user's own line."""

import inspect
import warnings

import pgm

#: scikit-learn wraps `transform` and adds `fit_transform`, which lie between a user and a method.
_INSIDE = ("pgm_models.", "sklearn.utils._set_output", "sklearn.base")


def warn(message: str, category: type[Warning] = pgm.PgmWarning) -> None:
    """Python shows a warning once for each line, so one from in here would hide later ones."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(_INSIDE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
