"""Tries each method on two plain models."""

from dataclasses import replace

from pgm.errors import BudgetError
from pgm.verify.budget import Budget
from pgm.verify.pair import Pair
from pgm.verify.plain.cancellation import by_cancellation, by_constant_ratio
from pgm.verify.plain.discrete import by_passes
from pgm.verify.plain.moments import by_moments
from pgm.verify.plain.quadratic import by_quadratics
from pgm.verify.plain.refutation import by_sampling
from pgm.verify.report import Report

#: Each gives a report, or None if it does not apply or cannot settle the question.
_METHODS = (by_cancellation, by_passes, by_constant_ratio, by_moments, by_quadratics)


def decide(pair: Pair, budget: Budget) -> Report:
    refusals = []
    for method in _METHODS:
        try:
            report = method(pair, budget)
        except BudgetError as error:
            refusals.append(f"A proof is over budget. {error}")
            continue
        if report is not None:
            break
    else:
        report = by_sampling(pair, budget, [*refusals, "No exact method settles these models."][0])
    return replace(report, variables=len(pair.free))
