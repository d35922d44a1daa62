"""Coordinate ascent on the mean-field bound of a flat network.

A logistic unit is bounded as by Saul, Jaakkola and Jordan (1996): for any xi,
E log(1 + e^a) <= xi E[a] + log(E e^(-xi a) + E e^((1 - xi) a)). A noisy-OR unit is bounded by
Jensen's inequality: f(b + sum w) >= sum r f(b + w / r), for concave f and shares r that sum to one.
No unit has a hidden switch.
"""

from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, inlined, subroutine
from pgm.kernels.sampling.conditionals import exponentiate
from pgm.kernels.sites import (
    BIAS,
    FORBIDDEN,
    GAUSSIAN,
    LOGIT,
    STATE_CHILD,
    STATE_INPUT,
    SWITCH,
    Flag,
    Index,
    SiteNetwork,
    advance,
)

_LEAST_SHARE = 1e-12


class Beliefs(NamedTuple):
    """A product distribution, and each unit's summary of it.

    Attributes:
        q: For all states. `mean` and `variance` are for real sites.
        offsets: Each unit's parameter set. `predictors` has its expected predictors.
        xi: A logistic unit's parameter. `logs` has the logs of its two expectations.
        shares: For each entry of a noisy-OR unit. `known` has the unit's observed hazard.
    """

    hidden: BoolArray
    q: FloatArray
    mean: FloatArray
    variance: FloatArray
    offsets: IntArray
    predictors: FloatArray
    xi: FloatArray
    logs: FloatArray
    shares: FloatArray
    known: FloatArray
    field: FloatArray
    digits: IntArray


@subroutine
def _expect_table(net: SiteNetwork, beliefs: Beliefs, table: int, skipped: Index) -> None:
    """Add a table's expectation to `field`, by the state of one entry, or at 0 for none."""
    scopes, digits = net.tables.scopes, beliefs.digits
    at, first = net.tables.base[table], scopes.start[table]
    while at >= 0:
        weight, possible = 1.0, True
        for entry in range(first, scopes.start[table + 1]):
            if entry != skipped:
                share = beliefs.q[net.slot[scopes.site[entry]] + digits[entry - first]]
                weight, possible = weight * share, possible and share > 0
        if possible:
            value = net.tables.values[at]
            state = digits[skipped - first] if skipped >= 0 else 0
            beliefs.field[state] += weight * value if value > -np.inf else value
        at = advance(scopes, net.sizes, table, digits, at)


@subroutine
def _tilted(
    net: SiteNetwork, beliefs: Beliefs, entry: int, slope: float
) -> tuple[float, float, float]:
    """For one input's term w: log E e^(slope w), and w's mean and variance under that tilt."""
    units = net.units
    site = units.scopes.site[entry]
    column = beliefs.offsets[units.scopes.owner[entry]] + units.scopes.stride[entry]
    if units.role[entry] != STATE_INPUT:
        term = units.coefficients[column] * beliefs.mean[site]
        return slope * term, term, 0.0
    top, total, first, second = -np.inf, 0.0, 0.0, 0.0
    for state in range(net.sizes[site]):
        if beliefs.q[net.slot[site] + state] > 0:
            top = max(top, slope * units.coefficients[column + state])
    for state in range(net.sizes[site]):
        term, weight = units.coefficients[column + state], beliefs.q[net.slot[site] + state]
        if weight > 0 and slope * term < top:
            weight *= np.exp(slope * term - top)
        total, first, second = total + weight, first + weight * term, second + weight * term**2
    return top + np.log(total), first / total, second / total - (first / total) ** 2


@subroutine
def _softplus_bound(net: SiteNetwork, beliefs: Beliefs, unit: int) -> tuple[float, float]:
    """Set `logs` at the unit's `xi`. Returns the bound on E log(1 + e^a), and Newton's next xi."""
    units, xi = net.units, beliefs.xi[unit]
    mean0 = mean1 = units.coefficients[beliefs.offsets[unit] + BIAS]
    log0, log1, spread0, spread1 = -xi * mean0, (1 - xi) * mean1, 0.0, 0.0
    for entry in range(units.scopes.start[unit], units.scopes.start[unit + 1] - 1):
        if units.role[entry] != SWITCH:
            log, mean, spread = _tilted(net, beliefs, entry, -xi)
            log0, mean0, spread0 = log0 + log, mean0 + mean, spread0 + spread
            log, mean, spread = _tilted(net, beliefs, entry, 1 - xi)
            log1, mean1, spread1 = log1 + log, mean1 + mean, spread1 + spread
    beliefs.logs[unit, 0], beliefs.logs[unit, 1] = log0, log1
    total, expected = np.logaddexp(log0, log1), beliefs.predictors[units.first[unit]]
    on = np.exp(log1 - total)
    curvature = (1 - on) * spread0 + on * spread1 + on * (1 - on) * (mean1 - mean0) ** 2
    step = ((1 - on) * mean0 + on * mean1 - expected) / (abs(curvature) + 1e-12)
    return xi * expected + total, min(max(xi + step, 0.0), 1.0)


@inlined
def _log_on(hazard: float) -> float:
    return float(max(np.log(-np.expm1(-hazard)), FORBIDDEN))


@inlined
def _chance_on(net: SiteNetwork, beliefs: Beliefs, unit: int) -> float:
    scopes = net.units.scopes
    child = scopes.start[unit + 1] - 1
    return float(beliefs.q[net.slot[scopes.site[child]] + 1 - scopes.stride[child]])


@subroutine
def _noisy_or_bound(net: SiteNetwork, beliefs: Beliefs, unit: int, refit: Flag) -> float:
    """The bound on E log P(on). To `refit` is to move the shares afterwards."""
    units, known, shares = net.units, beliefs.known[unit], beliefs.shares
    first, end = units.scopes.start[unit], units.scopes.start[unit + 1] - 1
    floor, gain, total = _log_on(known), 0.0, 0.0
    for entry in range(first, end):
        site, wanted = units.scopes.site[entry], _LEAST_SHARE
        for state in range(net.sizes[site] if beliefs.hidden[site] else 0):
            term = units.coefficients[beliefs.offsets[unit] + units.scopes.stride[entry] + state]
            if term > 0:
                hazard, weight = known + term / shares[entry], beliefs.q[net.slot[site] + state]
                rise = shares[entry] * (_log_on(hazard) - floor)
                gain += weight * rise
                wanted += weight * max(rise - term / np.expm1(hazard), 0.0)
        if refit:
            shares[entry], total = wanted, total + wanted
    for entry in range(first, end if refit else first):
        shares[entry] /= total
    return floor + gain


@subroutine
def _summarize(net: SiteNetwork, beliefs: Beliefs, unit: int) -> float:
    """Set a unit's expected predictors; returns the sum of their variances."""
    units, offset = net.units, beliefs.offsets[unit]
    first, dim = units.first[unit], units.first[unit + 1] - units.first[unit]
    spread, beliefs.known[unit] = 0.0, units.coefficients[offset + BIAS]
    for d in range(dim):
        expected = units.coefficients[offset + BIAS + d]
        for entry in range(units.scopes.start[unit], units.scopes.start[unit + 1]):
            site, column = units.scopes.site[entry], offset + units.scopes.stride[entry] + d
            mean = 0.0
            if units.role[entry] == STATE_INPUT:
                for state in range(net.sizes[site]):
                    term, weight = (
                        units.coefficients[column + state * dim],
                        beliefs.q[net.slot[site] + state],
                    )
                    mean, spread = mean + weight * term, spread + weight * term**2
                spread -= mean**2
            elif units.role[entry] != SWITCH and units.role[entry] != STATE_CHILD:
                mean = units.coefficients[column] * beliefs.mean[site]
                spread += units.coefficients[column] ** 2 * beliefs.variance[site]
            expected += mean
            beliefs.known[unit] += 0.0 if beliefs.hidden[site] else mean
        beliefs.predictors[first + d] = expected
    return spread


@subroutine
def _unit_bound(net: SiteNetwork, beliefs: Beliefs, unit: int) -> float:
    """Tighten a unit's bound, and return it."""
    units = net.units
    spread, expected = _summarize(net, beliefs, unit), beliefs.predictors[units.first[unit]]
    if units.kind[unit] == GAUSSIAN:
        for at in range(units.first[unit], units.first[unit + 1]):
            spread += beliefs.predictors[at] ** 2
        return float(units.coefficients[beliefs.offsets[unit] + 1] - 0.5 * spread)
    on = _chance_on(net, beliefs, unit)
    if units.kind[unit] != LOGIT:
        _noisy_or_bound(net, beliefs, unit, np.bool_(True))
        return float(
            on * _noisy_or_bound(net, beliefs, unit, np.bool_(False)) - (1 - on) * expected
        )
    before = beliefs.xi[unit]
    bound, beliefs.xi[unit] = _softplus_bound(net, beliefs, unit)
    for attempt in range(5):
        trial = _softplus_bound(net, beliefs, unit)[0]
        if trial <= bound + 1e-13 or attempt == 4:
            break
        beliefs.xi[unit] = (beliefs.xi[unit] + before) / 2 if attempt < 3 else before
    return float(on * expected - trial)


@subroutine
def _withdraw(net: SiteNetwork, beliefs: Beliefs, entry: int, sign: float) -> None:
    """Take an input's term out of its unit's summary, or with sign -1 put it back."""
    units, unit = net.units, net.units.scopes.owner[entry]
    site, first = units.scopes.site[entry], units.first[unit]
    dim, column = units.first[unit + 1] - first, beliefs.offsets[unit] + units.scopes.stride[entry]
    for d in range(dim):
        mean = 0.0 if net.sizes[site] else units.coefficients[column + d] * beliefs.mean[site]
        for state in range(net.sizes[site]):
            mean += beliefs.q[net.slot[site] + state] * units.coefficients[column + state * dim + d]
        beliefs.predictors[first + d] -= sign * mean
    if units.kind[unit] == LOGIT:
        for side in range(2):
            beliefs.logs[unit, side] -= (
                sign * _tilted(net, beliefs, entry, side - beliefs.xi[unit])[0]
            )


@subroutine
def _add_unit_field(net: SiteNetwork, beliefs: Beliefs, entry: int) -> None:
    """Add a unit's pull on a site to `field`, and withdraw the site if it is an input.

    For a real site, `field` holds the precision times the mean, and the precision.
    """
    units, unit, field = net.units, net.units.scopes.owner[entry], beliefs.field
    site, first = units.scopes.site[entry], units.first[unit]
    if units.role[entry] == STATE_CHILD:
        on_state = 1 - units.scopes.stride[entry]
        field[on_state] += beliefs.predictors[first]
        if units.kind[unit] != LOGIT:
            field[on_state] += _noisy_or_bound(net, beliefs, unit, np.bool_(False))
        return
    dim, column = units.first[unit + 1] - first, beliefs.offsets[unit] + units.scopes.stride[entry]
    total = np.logaddexp(beliefs.logs[unit, 0], beliefs.logs[unit, 1])
    _withdraw(net, beliefs, entry, 1.0)
    if units.kind[unit] == GAUSSIAN:
        for d in range(dim):
            rest = beliefs.predictors[first + d]
            for state in range(net.sizes[site]):
                field[state] -= 0.5 * (rest + units.coefficients[column + state * dim + d]) ** 2
            if not net.sizes[site]:
                field[0] -= units.coefficients[column + d] * rest
                field[1] += units.coefficients[column + d] ** 2
        return
    on = _chance_on(net, beliefs, unit)
    xi, share = beliefs.xi[unit], beliefs.shares[entry]
    for state in range(net.sizes[site]):
        term = units.coefficients[column + state]
        if units.kind[unit] == LOGIT:
            # The tangent of the convex -log, so that the bound cannot fall.
            field[state] += (on - xi) * term
            for side in range(2):
                field[state] -= np.exp(
                    min(beliefs.logs[unit, side] + (side - xi) * term - total, 600)
                )
        else:
            field[state] += (
                on * share * _log_on(beliefs.known[unit] + term / share) - (1 - on) * term
            )


@borrowing_kernel
def update_beliefs(net: SiteNetwork, beliefs: Beliefs, sites: IntArray) -> float:
    """Raise the bound by each site in turn; returns the largest move. Units are summarized."""
    tables, units, field, largest = net.tables.scopes, net.units.scopes, beliefs.field, 0.0
    for site in sites:
        states = net.sizes[site]
        for state in range(max(states, 2)):
            field[state] = 0.0
        for link in range(tables.link_start[site], tables.link_start[site + 1]):
            _expect_table(net, beliefs, tables.owner[tables.link[link]], tables.link[link])
        for link in range(units.link_start[site], units.link_start[site + 1]):
            _add_unit_field(net, beliefs, units.link[link])
        if states:
            exponentiate(field, 0, states)
            for state in range(states):
                largest = max(largest, abs(field[state] - beliefs.q[net.slot[site] + state]))
                beliefs.q[net.slot[site] + state] = field[state]
        else:
            largest = max(largest, abs(field[0] / field[1] - beliefs.mean[site]) * field[1] ** 0.5)
            beliefs.mean[site], beliefs.variance[site] = field[0] / field[1], 1 / field[1]
        for link in range(units.link_start[site], units.link_start[site + 1]):
            if net.units.role[units.link[link]] != STATE_CHILD:
                _withdraw(net, beliefs, units.link[link], -1.0)
    return largest


@borrowing_kernel
def refit_units(net: SiteNetwork, beliefs: Beliefs, out: FloatArray) -> None:
    """Summarize each unit anew, tighten its bound, and add that to its case in `out`."""
    for unit, case in enumerate(net.units.case):
        value = _unit_bound(net, beliefs, unit)
        out[case] += value if net.units.coefficients[beliefs.offsets[unit]] else 0.0


@borrowing_kernel
def expect_tables(
    net: SiteNetwork, beliefs: Beliefs, weights: FloatArray, counts: Array, out: FloatArray
) -> None:
    """Add each table's expectation to its case in `out`, and its weighted beliefs to `counts`."""
    scopes, digits = net.tables.scopes, beliefs.digits
    for table, case in enumerate(net.tables.case):
        beliefs.field[0] = 0.0
        _expect_table(net, beliefs, table, np.int64(-1))
        out[case] += beliefs.field[0]
        at, first = net.tables.base[table], scopes.start[table]
        while at >= 0:
            weight = weights[case]
            for entry in range(first, scopes.start[table + 1]):
                weight *= beliefs.q[net.slot[scopes.site[entry]] + digits[entry - first]]
            counts[at] += weight
            at = advance(scopes, net.sizes, table, digits, at)
