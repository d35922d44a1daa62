"""Gaussian terms for the newest step of a sequence whose later steps are not known yet."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgm.data.encoded import GAP, Data
from pgm.errors import UnsupportedError
from pgm.graph.graph import Graph
from pgm.infer.gaussian.components import Survey
from pgm.infer.gaussian.independent import IndependentTerm
from pgm.infer.gaussian.sequential import Message, Resumption, SequentialTerm, reaches
from pgm.infer.terms import Setting, Slot, Term
from pgm.plan.budget import Budget
from pgm.plan.rows import slots


class Bundle(NamedTuple):
    """Real variables that later steps name, and that some gaps would join.

    Attributes:
        reach: Their longest lags; 0 for a constant.
        scope: The constant switches on which their message may depend.
    """

    reach: Mapping[int, int]
    scope: tuple[Slot, ...]


def find_bundles(graph: Graph) -> list[Bundle]:
    """The bundles of a graph, from the groups that it has when everything is hidden."""
    shape = len(graph.variables), graph.lag + 1
    data = Data(np.full(shape, GAP), lengths=np.array(shape[1:]))
    survey = Survey(
        Setting(graph, data, np.zeros(shape[0], bool), np.zeros(shape, bool), Budget(np.inf))
    )
    bundles = []
    for group in survey.groups():
        instances = [instance for child in group for instance in survey.conditionals[child]]
        reach = reaches(instances, set(group))
        carried = {v: lag for v, lag in reach.items() if lag or graph.variables[v].constant}
        named = dict.fromkeys(slot for instance in instances for slot in slots(instance))
        held = [
            s for s in named if survey.sizes[s.variable] and graph.variables[s.variable].constant
        ]
        bundles += [Bundle(carried, tuple(held))] if carried else []
    return bundles


def newest_terms(
    setting: Setting, bundles: Sequence[Bundle], messages: Mapping[int, Sequence[Message]]
) -> tuple[list[Term], dict[int, Term]]:
    """The terms of the last row, and by bundle number those whose messages the next row needs."""
    last = setting.data.rows - 1
    survey, rows = Survey(setting, last), slice(last, last + 1)
    uncertain = {
        number: list(bundle.reach)
        for number, bundle in enumerate(bundles)
        if any(
            (gaps := survey.gaps(variable)) is not None and gaps[-1 - lag :].any()
            for variable, lag in bundle.reach.items()
        )
    }
    owners = {variable: number for number, own in uncertain.items() for variable in own}
    terms: list[Term] = []
    carriers: dict[int, Term] = {}
    for group in survey.groups(uncertain.values()):
        number = next((owners[variable] for variable in group if variable in owners), None)
        component = survey.component(group, chained=number is not None)
        if number is None:
            kind = SequentialTerm if component.spans_time else IndependentTerm
            terms.append(kind(setting, component, rows))
            continue
        reach, scope = bundles[number]
        for variable in reach.keys() & component.unavailable.keys():
            raise UnsupportedError(
                f"{setting.graph.variables[variable].name!r} is hidden, and so is a switch or "
                "other parent that cannot be integrated out, so later steps would have no exact "
                "posterior. Give one of them, or use pgm.Gibbs."
            )
        component = replace(component, scope=scope, gapped=component.gapped.union(reach))
        resumed = Resumption(reach, messages.get(number))
        carriers[number] = SequentialTerm(setting, component, rows, resumed)
    return [*terms, *carriers.values()], carriers
