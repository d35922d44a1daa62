"""Answers to test items, given a hidden ability."""

from collections.abc import Iterable
from typing import Any

import pgm
from pgm_models.mixtures.graphs import Given

_ONE = pgm.Parameter(1.0, frozen=True)


def item_response(
    items: int,
    categories: int | Iterable[Any] = 2,
    *,
    parameters: int = 2,
    slopes: Given = None,
    intercepts: Given = None,
    gaps: Given = None,
) -> pgm.Graph:
    """The log odds that a person passes `item[j]` are intercepts[j] + slopes[j] * `ability`.

    An item's difficulty is minus its intercept over its slope. The keys are "item.bias" and
    "item.weights". The data are one row a person, with gaps for items not answered.

    Args:
        categories: The answers, from worst to best. More than two give Samejima's graded model,
            in which each further threshold lies one of `gaps` higher.
        parameters: 2 learns each slope, for a standard normal ability. 1 is Rasch's model: the
            slopes are 1, and the ability's variance is learned.
        slopes: With few people a slope may have no finite best value. A prior keeps it finite:
            `pgm.Parameter(1.0, prior=pgm.Normal(1, 1))`.
    """
    if parameters not in (1, 2):
        raise pgm.ModelError(f"`parameters` is 1 or 2, not {parameters!r}.")
    ability, answer = pgm.Real("ability"), pgm.Discrete("item", categories)
    if slopes is None:
        # Starting them all positive makes a higher ability the better one.
        slopes = _ONE if parameters == 1 else 1.0
    family: pgm.Family = (
        pgm.GLM("bernoulli", bias=intercepts, weights=slopes)
        if answer.size == 2
        else pgm.OrderedLogit(intercepts, slopes, gaps)
    )
    spread = pgm.LinearGaussian(pgm.Parameter(zeros=True), None, 1.0 if parameters == 1 else _ONE)
    return pgm.Graph(
        [
            pgm.conditional(ability, spread),
            pgm.conditional(pgm.Plate(answer, items), family, inputs=[ability]),
        ]
    )
