"""Chooses between unrolling two slices and reasoning about their steps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pgm.errors import BudgetError, ModelError, UnknownNameError
from pgm.graph.model import Model
from pgm.verify.budget import Budget
from pgm.verify.chains.automata import MAX_SPELLED, ROUNDING, by_automata, has_consistent_lengths
from pgm.verify.chains.state_space import by_filtering
from pgm.verify.chains.unfolding import steady_step
from pgm.verify.pair import Pair
from pgm.verify.plain.methods import decide
from pgm.verify.plain.moments import WHITENED
from pgm.verify.report import Report

#: Unrolling also gives the largest ratio and the divergence. It comes first up to these lengths:
#: where something is summed out, and where nothing is.
_SHORT, _SHORT_IF_WHOLE = 6, 1000
_LONGEST_TRIED = 400


@dataclass(frozen=True)
class Chains:
    """Two models, one or both of them slices. `align(steps=...)` matches their variables."""

    a: Model
    b: Model
    align: Callable[..., Pair]
    budget: Budget

    def compare(self, steps: int | None) -> Report:
        if steps is None:
            if mixed := _mixes_constants(pair := self.align()):
                raise ModelError(
                    f"Only one model holds {', '.join(mixed)} constant over a sequence. Leave that "
                    "out with over=[...], or give it another name."
                )
            return replace(self._by_steps(pair, None), variables=len(pair.free))
        lengths = [steps if model.graph.is_slice else None for model in (self.a, self.b)]
        if None in lengths and steps <= MAX_SPELLED and (whole := self._matched(steps=lengths)):
            return decide(whole, self.budget)
        if (stepwise := self._matched()) is None:
            # The question names single steps, or a plain model is a whole sequence.
            return decide(self.align(steps=lengths), self.budget)
        return self._at_length(stepwise, steps)

    def _matched(self, **options: Any) -> Pair | None:
        try:
            return self.align(**options)
        except (ModelError, UnknownNameError):
            return None

    def _at_length(self, pair: Pair, steps: int) -> Report:
        unrolled = None
        if steps <= (_SHORT_IF_WHOLE if _hides_nothing(pair) else _SHORT) or _mixes_constants(pair):
            unrolled = decide(self._unrolled(steps), self.budget)
            if unrolled.verdict != "not refuted" or _mixes_constants(pair):
                return unrolled
        report = self._by_steps(pair, steps)
        if report.verdict == "not refuted" and steps <= MAX_SPELLED:
            return unrolled if unrolled is not None else decide(self._unrolled(steps), self.budget)
        variables = pair.first.model.variables
        return replace(
            report, variables=sum(1 if variables[v].constant else steps for v in pair.free)
        )

    def _unrolled(self, steps: int) -> Pair:
        return self.align(steps=(steps, steps))

    def _by_steps(self, pair: Pair, steps: int | None) -> Report:
        lengths = [1, *(steady_step(pair) + extra for extra in (0, 1, 2, 5))]
        note = "No exact method settles these models at every length."
        tol = max(self.budget.tol, ROUNDING)
        if (verdict := by_filtering(pair, tol, steps)) is not None:
            if verdict.difference <= self.budget.tol and verdict.is_sure:
                length = "every length" if steps is None else f"{steps:,} steps"
                method = f"Kalman filters, whose first {verdict.steps} steps determine {length}"
                return Report("equivalent", method, verdict.difference, WHITENED)
            lengths = [n for n in (verdict.steps, 2 * verdict.steps) if n <= _LONGEST_TRIED]
            note = (
                f"The filters differ by {verdict.difference:.3g} at length {verdict.steps}, which "
                "rounding or the given variables may explain."
                if verdict.is_sure
                else "Part of the state keeps growing, so a difference may show later."
            )
        try:
            report = by_automata(pair, self.budget, steps, self._unrolled)
        except BudgetError as error:
            report, note = None, f"A proof is over budget. {error}"
        if report is not None and report.verdict != "not refuted":
            return report
        if report is not None:
            note = report.note
        return self._by_trying(pair, lengths or [1], steps, note, verdict is None)

    def _by_trying(
        self, pair: Pair, lengths: list[int], steps: int | None, note: str, scaled: bool
    ) -> Report:
        """Refute at a few lengths, if `steps` itself is not about to be tried."""
        can_try = steps is None or (steps > MAX_SPELLED and has_consistent_lengths(pair))
        samples, share = 0, max(self.budget.samples // len(lengths), 2)
        for length in sorted(set(lengths)) if can_try else ():
            tol = self.budget.tol * (length if scaled and steps is None else 1)
            report = decide(self._unrolled(length), replace(self.budget, tol=tol, samples=share))
            if report.verdict == "different":
                return replace(report, method=f"{report.method}, at length {length}")
            samples += report.samples or 0
        method = "comparing at a few lengths"
        return Report("not refuted", method, 0.0, "log-ratio found", samples=samples, note=note)


def _hides_nothing(pair: Pair) -> bool:
    return all(
        set(pair.compared).issuperset(side.common(v for i in needed for v in i.variables))
        for side, needed in zip(pair.sides, pair.needed, strict=True)
    )


def _mixes_constants(pair: Pair) -> list[str]:
    """The compared variables that are constant in only one of the models."""
    ours, theirs = (side.model.variables for side in pair.sides)
    return [
        repr(ours[v].name)
        for v in pair.compared
        if ours[v].constant != theirs[pair.second.own([v])[0]].constant
    ]
