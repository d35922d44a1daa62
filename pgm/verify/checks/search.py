"""Runs a check on generated examples, and reports the smallest one that fails."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import hypothesis
from hypothesis import strategies as st

from pgm.display import Summarized, Summary
from pgm.errors import DataError, PgmError
from pgm.graph.parameters import literal
from pgm.reference.cases import NoClosedFormError


class CheckError(PgmError, AssertionError):
    """A check failed. `example` holds the shrunk arguments, which the message gives as source."""

    def __init__(self, problem: str, example: Mapping[str, Any] | None = None) -> None:
        self.problem = problem
        self.example = dict(example or {})
        lines = (f"{name} = {_source(value)}" for name, value in self.example.items())
        super().__init__("\n".join([problem, *lines]))


@dataclass(frozen=True, repr=False)
class Passed(Summarized):
    """What was checked, and on how many examples each property held."""

    subject: str
    counts: Mapping[str, int]

    def summary(self) -> Summary:
        return Summary(f"{self.subject} passed", ("property", "examples"), self.counts.items())


def search(
    subject: str,
    strategy: st.SearchStrategy[dict[str, Any]],
    check: Callable[..., Iterable[str]],
    examples: int,
    seed: int,
) -> Passed:
    """Call `check(**example)`, which yields the properties that hold, or raises."""
    if not isinstance(examples, int) or examples < 1:
        raise DataError(f"`examples` is a whole number of at least 1, not {examples!r}.")
    counts: Counter[str] = Counter()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def run(example: dict[str, Any]) -> None:
        try:
            counts.update(dict.fromkeys(check(**example), 1))
        except NoClosedFormError:
            raise
        except Exception as error:
            raised = f"It raised {type(error).__name__}: {error}"
            problem = error.problem if isinstance(error, CheckError) else raised
            raise CheckError(f"{subject} failed. {problem}", example) from error

    run()
    return Passed(subject, dict(counts))


def check_models(models: Any) -> None:
    if not isinstance(models, st.SearchStrategy | None):
        raise DataError(
            f"`models` is a Hypothesis strategy, not a {type(models).__name__}. For models that "
            "you have, use hypothesis.strategies.sampled_from([...])."
        )


def require(holds: Any, problem: str) -> None:
    if not holds:
        raise CheckError(problem)


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    return "The function" if name in ("<lambda>", "partial") else name


def _source(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {_source(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_source, value))}]"
    return "float('nan')" if isinstance(value, float) and value != value else literal(value)
