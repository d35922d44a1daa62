"""Tells a user who lacks Hypothesis how to get it."""

from collections.abc import Callable
from typing import Any


def naming_the_extra(load: Callable[[str], Any]) -> Callable[[str], Any]:
    """A package's lazy `__getattr__`, with a remedy for the names that need Hypothesis."""

    def attribute(name: str) -> Any:
        try:
            return load(name)
        except ModuleNotFoundError as error:
            if error.name != "hypothesis":
                raise
            remedy = f"{name} needs Hypothesis. Install it: pip install 'pgm-engine[test]'"
            raise ModuleNotFoundError(remedy, name=error.name) from None

    return attribute
