"""Gibbs sweeps over a flat network."""

from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, inlined, subroutine
from pgm.kernels.sampling.conditionals import (
    TICK,
    Cliques,
    Workspace,
    eliminate,
    exponentiate,
    look_up,
    uniform,
)
from pgm.kernels.sampling.gaussian import Regions, Triangle, log_integral
from pgm.kernels.sites import (
    REAL_CHILD,
    STATE_INPUT,
    Index,
    SiteNetwork,
    Units,
    position,
    predict,
    unit_value,
)

# The kinds of stage.
LOOKUP, SITE, BLOCK, REAL, REGIONS = 0, 1, 2, 3, 4
#: Stands for zero temperature within a block.
_COLDEST = 1e9
#: At zero temperature a site moves only for a gain that is more than rounding.
_TIE = 1e-9


class Schedule(NamedTuple):
    """One sweep, as rows of `stages`: (kind, first, end, first look-up, end of look-ups).

    `LOOKUP` runs `program` on `tables`. `SITE` updates `sites[first:end]` one by one, and `REAL`
    draws them as one Gaussian vector. `BLOCK` eliminates `cliques`, then runs `program` on those.
    `REGIONS` draws each Gaussian region with its switches.
    """

    stages: IntArray
    sites: IntArray
    program: Array
    tables: FloatArray
    cliques: Cliques


class Chain(NamedTuple):
    """One chain's state and working space.

    Attributes:
        sums: For each state, the total of its conditional probabilities at every update.
        spread: For each real site, its latest conditional standard deviation.
        predictors: Every unit's, kept up to date. `offsets` has its current parameter set.
    """

    codes: Array
    reals: FloatArray
    generator: Array
    sums: FloatArray
    spread: FloatArray
    predictors: FloatArray
    offsets: IntArray
    trial: FloatArray
    field: FloatArray
    precision: FloatArray
    tables: FloatArray
    space: Workspace


@inlined
def _random(chain: Chain) -> float:
    chain.generator[0] += TICK
    return uniform(chain.generator[0])


@subroutine
def _normal(generator: Array) -> float:
    generator[0] += TICK
    radius = np.sqrt(-2.0 * np.log(1.0 - uniform(generator[0])))
    generator[0] += TICK
    return float(radius * np.cos(2.0 * np.pi * uniform(generator[0])))


@inlined
def _refresh(units: Units, unit: int, chain: Chain) -> None:
    at = units.first[unit]
    chain.offsets[unit] = predict(units, unit, chain.codes, chain.reals, chain.predictors, at)


@subroutine
def _add_unit_field(units: Units, site: int, states: int, chain: Chain) -> None:
    """Add to `chain.field` the log density of a site's units, for each of its states."""
    scopes, codes, current = units.scopes, chain.codes, chain.codes[site]
    for link in range(scopes.link_start[site], scopes.link_start[site + 1]):
        entry = scopes.link[link]
        unit = scopes.owner[entry]
        first, dim = units.first[unit], units.first[unit + 1] - units.first[unit]
        offset = chain.offsets[unit]
        column = offset + scopes.stride[entry]
        for state in range(states):
            codes[site] = state
            if units.role[entry] == STATE_INPUT:
                for d in range(dim):
                    without = (
                        chain.predictors[first + d] - units.coefficients[column + current * dim + d]
                    )
                    chain.trial[d] = without + units.coefficients[column + state * dim + d]
            else:
                offset = predict(units, unit, codes, chain.reals, chain.trial, np.int64(0))
            chain.field[state] += unit_value(units, unit, offset, chain.trial, codes)
    codes[site] = current


@subroutine
def _follow_move(units: Units, site: int, before: Index, chain: Chain) -> None:
    """Bring a site's units up to date with its new state."""
    scopes = units.scopes
    for link in range(scopes.link_start[site], scopes.link_start[site + 1]):
        entry = scopes.link[link]
        unit = scopes.owner[entry]
        if units.role[entry] != STATE_INPUT or before < 0:
            _refresh(units, unit, chain)
            continue
        first, dim = units.first[unit], units.first[unit + 1] - units.first[unit]
        column = chain.offsets[unit] + scopes.stride[entry]
        for d in range(dim):
            chain.predictors[first + d] -= units.coefficients[column + before * dim + d]
            chain.predictors[first + d] += units.coefficients[column + chain.codes[site] * dim + d]


@subroutine
def _update_sites(net: SiteNetwork, sites: IntArray, beta: float, chain: Chain) -> None:
    scopes, codes, field = net.tables.scopes, chain.codes, chain.field
    for site in sites:
        states, current = net.sizes[site], np.int64(codes[site])
        has_units = net.units.scopes.link_start[site] < net.units.scopes.link_start[site + 1]
        for state in range(states):
            field[state] = 0.0
        for link in range(scopes.link_start[site], scopes.link_start[site + 1]):
            entry = np.uint64(scopes.link[np.uint64(link)])
            stride = scopes.stride[entry]
            at = position(net.tables, scopes.owner[entry], codes) - stride * current
            state = 0
            while state < states:
                field[state] += net.tables.values[np.uint64(at + state * stride)]
                state += 1
        if has_units:
            _add_unit_field(net.units, site, states, chain)
        drawn: Index = current
        if beta == np.inf:
            for state in range(states):
                drawn = state if field[state] > field[drawn] + _TIE else drawn
            chain.sums[net.slot[site] + drawn] += 1.0
        else:
            for state in range(states):
                field[state] *= beta
            exponentiate(field, 0, states)
            drawn, threshold = -1, _random(chain)
            for state in range(states):
                drawn += threshold >= 0.0
                threshold -= field[state]
                chain.sums[net.slot[site] + state] += field[state]
        codes[site] = drawn
        if has_units and drawn != current:
            _follow_move(net.units, site, current, chain)


@subroutine
def _update_reals(units: Units, sites: IntArray, beta: float, chain: Chain) -> None:
    """Draw the hidden entries of one vector, which have the same units in the same order."""
    scopes, size = units.scopes, len(sites)
    precision, step, coefficients = chain.precision, chain.field, units.coefficients
    for i in range(size):
        step[i] = 0.0
        for j in range(i + 1):
            precision[i, j] = 0.0
    for link in range(scopes.link_start[sites[0] + 1] - scopes.link_start[sites[0]]):
        entry = scopes.link[scopes.link_start[sites[0]] + link]
        unit = scopes.owner[entry]
        if units.role[entry] == REAL_CHILD:
            _refresh(units, unit, chain)
        first, dim = units.first[unit], units.first[unit + 1] - units.first[unit]
        origin = chain.offsets[unit] + scopes.stride[entry] - sites[0] * dim
        for i in range(size):
            for d in range(dim):
                slope = coefficients[origin + sites[i] * dim + d]
                step[i] -= slope * chain.predictors[first + d]
                for j in range(i + 1):
                    precision[i, j] += slope * coefficients[origin + sites[j] * dim + d]
    # With precision = L L', the move is L'^-1 (L^-1 gradient + noise).
    for i in range(size):
        for j in range(i + 1):
            for k in range(j):
                precision[i, j] -= precision[i, k] * precision[j, k]
            precision[i, j] = precision[i, j] / precision[j, j] if j < i else precision[i, i] ** 0.5
        for k in range(i):
            step[i] -= precision[i, k] * step[k]
        step[i] /= precision[i, i]
    for i in range(size - 1, -1, -1):
        step[i] += _normal(chain.generator) / np.sqrt(beta)
        for k in range(i + 1, size):
            step[i] -= precision[k, i] * step[k]
        step[i] /= precision[i, i]
        site = sites[i]
        chain.reals[site] += step[i]
        chain.spread[site] = 1.0 / precision[i, i]
        for link in range(scopes.link_start[site], scopes.link_start[site + 1]):
            unit = scopes.owner[scopes.link[link]]
            column = chain.offsets[unit] + scopes.stride[scopes.link[link]]
            for d in range(units.first[unit + 1] - units.first[unit]):
                chain.predictors[units.first[unit] + d] += coefficients[column + d] * step[i]


@subroutine
def _update_block(
    net: SiteNetwork, schedule: Schedule, stage: IntArray, beta: float, chain: Chain
) -> None:
    """No unit has two sites of a block, so each site's units are a field on it alone."""
    cliques, unit_links = schedule.cliques, net.units.scopes.link_start
    for clique in range(stage[1], stage[2]):
        site = cliques.axes[cliques.start[clique + 1] - 1]
        states = net.sizes[site]
        for state in range(states):
            chain.field[state] = 0.0
        if unit_links[site] < unit_links[site + 1]:
            _add_unit_field(net.units, site, states, chain)
        for row in range(cliques.offset[clique], cliques.offset[clique + 1], states):
            for state in range(states):
                chain.tables[row + state] = beta * chain.field[state]
    codes, tables = chain.codes, chain.tables
    eliminate(net, cliques, stage[1], stage[2], np.bool_(True), codes, beta, chain.space, tables)
    look_up(schedule.program, stage[3], stage[4], tables, codes, chain.sums, chain.generator)
    for clique in range(stage[1], stage[2]):
        site = cliques.axes[cliques.start[clique + 1] - 1]
        if unit_links[site] < unit_links[site + 1]:
            _follow_move(net.units, site, np.int64(-1), chain)


@subroutine
def _outer_field(net: SiteNetwork, site: int, column: IntArray, chain: Chain) -> None:
    """Set `chain.field` from a site's tables, and its units that have no site with a `column`."""
    tables, units, codes, current = net.tables, net.units, chain.codes, chain.codes[site]
    for state in range(net.sizes[site]):
        codes[site], total = state, 0.0
        for link in range(tables.scopes.link_start[site], tables.scopes.link_start[site + 1]):
            table = tables.scopes.owner[tables.scopes.link[link]]
            total += tables.values[position(tables, table, codes)]
        for link in range(units.scopes.link_start[site], units.scopes.link_start[site + 1]):
            unit, outer = units.scopes.owner[units.scopes.link[link]], True
            for entry in range(units.scopes.start[unit], units.scopes.start[unit + 1]):
                outer &= column[units.scopes.site[entry]] < 0
            if outer:
                offset = predict(units, unit, codes, chain.reals, chain.trial, np.int64(0))
                total += unit_value(units, unit, offset, chain.trial, codes)
        chain.field[state] = total
    codes[site] = current


@subroutine
def _update_region(
    net: SiteNetwork, regions: Regions, region: int, beta: float, chain: Chain, triangle: Triangle
) -> None:
    """Draw some of a region's switches in turn with its real sites integrated out, then those."""
    units, codes, reals, field = net.units, chain.codes, chain.reals, chain.field
    first, end = regions.first[region], regions.first[region + 1]
    low = regions.switch_start[region]
    count, factored = regions.switch_start[region + 1] - low, False
    start = int(_random(chain) * count)
    for turn in range(regions.turns[region]):
        site = regions.switch[low + (start + turn) % count]
        states, current = net.sizes[site], np.int64(codes[site])
        for column in range(first, end):
            triangle.column[regions.site[column]] = 0
        _outer_field(net, site, triangle.column, chain)
        # The current state comes last, as its triangle is most often the one that is wanted.
        for later in range(1, states + 1):
            state = (current + later) % states
            if field[state] > -np.inf or later == states:
                codes[site] = state
                field[state] += log_integral(units, regions, region, codes, reals, beta, triangle)
                field[state] *= beta
        exponentiate(field, 0, states)
        drawn, threshold = -1, _random(chain)
        for state in range(states):
            drawn += threshold >= 0.0
            threshold -= field[state]
        codes[site], factored = drawn, drawn == current
        if not factored:
            _follow_move(units, site, np.int64(-1), chain)
    if not factored:
        log_integral(units, regions, region, codes, reals, beta, triangle)
    for column in range(end - 1, first - 1, -1):
        at, low = regions.offset[column], regions.low[column]
        step = triangle.right[column - first] + _normal(chain.generator) / np.sqrt(beta)
        for k in range(1, regions.high[column] - low):
            step -= triangle.values[at + k] * triangle.right[regions.pattern[low + k]]
        triangle.right[column - first] = step / triangle.values[at]
        reals[regions.site[column]] += triangle.right[column - first]
        chain.spread[regions.site[column]] = 1.0 / triangle.values[at]
    for number in range(regions.unit_start[region], regions.unit_start[region + 1]):
        _refresh(units, regions.unit[number], chain)


@inlined
def _discrete_stage(
    net: SiteNetwork, schedule: Schedule, stage: IntArray, beta: float, chain: Chain
) -> None:
    if stage[0] == LOOKUP:
        program, tables = schedule.program, schedule.tables
        look_up(program, stage[3], stage[4], tables, chain.codes, chain.sums, chain.generator)
    elif stage[0] == SITE:
        _update_sites(net, schedule.sites[stage[1] : stage[2]], beta, chain)
    else:
        _update_block(net, schedule, stage, min(beta, _COLDEST), chain)


@subroutine
def _record(
    sizes: IntArray, codes: Array, reals: FloatArray, watched: IntArray, out: FloatArray
) -> None:
    for column in range(len(watched)):
        site = watched[column]
        out[column] = codes[site] if sizes[site] else reals[site]


# Three ways in, so that a model compiles only the updates that it has.


@borrowing_kernel
def run_look_ups(
    program: Array,
    tables: FloatArray,
    sizes: IntArray,
    codes: Array,
    reals: FloatArray,
    sums: FloatArray,
    generator: Array,
    watched: IntArray,
    trace: FloatArray,
) -> None:
    """Sweep once for each row of `trace`, which then takes the watched sites."""
    for sweep in range(len(trace)):
        look_up(program, np.int64(0), len(program), tables, codes, sums, generator)
        _record(sizes, codes, reals, watched, trace[sweep])


@borrowing_kernel
def run_discrete(
    net: SiteNetwork,
    schedule: Schedule,
    chain: Chain,
    betas: FloatArray,
    watched: IntArray,
    trace: FloatArray,
    energies: FloatArray,
) -> None:
    """Sweep once at each inverse temperature.

    After each sweep, `trace` (sweeps, watched) takes the watched sites. Before each, zeroed
    `energies` (sweeps, cases) takes the log weight of each case, unless it has no columns.
    """
    tables, units = net.tables, net.units
    for unit in range(len(units.base)):
        _refresh(units, unit, chain)
    for sweep in range(len(betas)):
        if energies.shape[1]:
            for table in range(len(tables.case)):
                value = tables.values[position(tables, table, chain.codes)]
                energies[sweep, tables.case[table]] += value
            for unit in range(len(units.case)):
                offset = predict(units, unit, chain.codes, chain.reals, chain.trial, np.int64(0))
                value = unit_value(units, unit, offset, chain.trial, chain.codes)
                energies[sweep, units.case[unit]] += value
        for number in range(len(schedule.stages)):
            _discrete_stage(net, schedule, schedule.stages[number], betas[sweep], chain)
        _record(net.sizes, chain.codes, chain.reals, watched, trace[sweep])


@borrowing_kernel
def run_hybrid(
    net: SiteNetwork,
    schedule: Schedule,
    chain: Chain,
    regions: Regions,
    triangle: Triangle,
    betas: FloatArray,
    watched: IntArray,
    trace: FloatArray,
) -> None:
    """As `run_discrete`, with hidden real sites too."""
    for unit in range(len(net.units.base)):
        _refresh(net.units, unit, chain)
    for sweep in range(len(betas)):
        for number in range(len(schedule.stages)):
            stage, beta = schedule.stages[number], betas[sweep]
            if stage[0] == REAL:
                _update_reals(net.units, schedule.sites[stage[1] : stage[2]], beta, chain)
            elif stage[0] == REGIONS:
                for region in range(len(regions.turns)):
                    _update_region(net, regions, region, beta, chain, triangle)
            else:
                _discrete_stage(net, schedule, stage, beta, chain)
        _record(net.sizes, chain.codes, chain.reals, watched, trace[sweep])
