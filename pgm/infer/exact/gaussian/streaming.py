"""Gaussian terms for the newest step of a sequence whose later steps are not known yet."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.data.encoded import GAP, Data
from pgm.errors import UnsupportedError
from pgm.graph.graph import Graph
from pgm.infer.exact.gaussian.components import Survey
from pgm.infer.exact.gaussian.conditionals import distinct
from pgm.infer.exact.gaussian.independent import IndependentTerm
from pgm.infer.exact.gaussian.sequential import SequentialTerm
from pgm.infer.exact.gaussian.system import System
from pgm.infer.terms import Setting, Term
from pgm.plan.budget import Budget

Message = FloatArray


class Bundle(NamedTuple):
    """Real variables that later steps name, and that some gaps would join.

    Attributes:
        carried: The slots at which they are named.
        scope: The slots of the constant switches on which their message may depend.
    """

    carried: IntArray
    scope: IntArray


def find_bundles(graph: Graph) -> list[Bundle]:
    """The bundles of a graph, from the groups that it has when everything is hidden."""
    bundles: list[Bundle] = graph.kept.get(Bundle, lambda: _bundles(graph))
    return bundles


def _bundles(graph: Graph) -> list[Bundle]:
    shape = len(graph.variables), graph.lag + 1
    data = Data(np.full(shape, GAP), lengths=np.array(shape[1:]))
    survey = Survey(
        Setting(graph, data, np.zeros(shape[0], bool), np.zeros(shape, bool), Budget(np.inf))
    )
    table, bundles = survey.table, []
    for edges in map(table.edges, survey.groups()):
        carried = distinct(table.slot[edges[table.link[edges] & ~table.diffuse[edges]]])
        held = edges[~table.real[edges] & table.constant[table.variable[edges]]]
        bundles += [Bundle(carried, distinct(table.slot[held]))] if len(carried) else []
    return bundles


def newest_terms(
    setting: Setting, bundles: Sequence[Bundle], messages: Mapping[int, Sequence[Message]]
) -> tuple[list[Term], dict[int, Term]]:
    """The terms of the last row, and by bundle number those whose messages the next row needs."""
    last = setting.data.rows - 1
    survey, rows = Survey(setting, last), slice(last, last + 1)
    table, uncertain = survey.table, {}
    for number, bundle in enumerate(bundles):
        variables, lags = np.divmod(bundle.carried, table.lags)
        if (survey.gaps[variables] & (np.arange(last + 1) >= last - lags[:, None])).any():
            uncertain[number] = variables.tolist()

    def plan() -> list[tuple[int | None, System]]:
        owners = {variable: number for number, own in uncertain.items() for variable in own}
        systems = []
        for members in survey.groups(uncertain.values()):
            owner = next((owners[v] for v in table.child[members].tolist() if v in owners), None)
            systems.append(
                (owner, survey.system(members, *() if owner is None else bundles[owner]))
            )
        return systems

    terms: list[Term] = []
    carriers: dict[int, Term] = {}
    for owner, system in survey.kept(tuple(uncertain), plan):
        component = survey.component(system)
        if owner is None:
            kind = SequentialTerm if component.system.spans_time else IndependentTerm
            terms.append(kind(setting, component, rows))
            continue
        for variable in component.unavailable.keys() & uncertain[owner]:
            raise UnsupportedError(
                f"{setting.graph.variables[variable].name!r} is hidden, and so is a switch or "
                "other parent that cannot be integrated out, so later steps would have no exact "
                "posterior. Give one of them, or use pgm.ParticleFilter."
            )
        carriers[owner] = term = SequentialTerm(setting, component, rows)
        term.incoming = messages.get(owner)
    return [*terms, *carriers.values()], carriers
