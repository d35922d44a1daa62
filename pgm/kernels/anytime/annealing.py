"""Simulated annealing that keeps the value of every single change up to date."""

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.anytime.links import Links
from pgm.kernels.compiler import borrowing_kernel


@borrowing_kernel
def anneal(
    links: Links,
    logs: FloatArray,
    states: IntArray,
    best: IntArray,
    fields: FloatArray,
    entries: IntArray,
    temperatures: FloatArray,
    noise: FloatArray,
    seed: int,
    record: float,
) -> tuple[float, int]:
    """One heat-bath sweep at each temperature. Returns the new `record`, and the work done.

    `logs` are finite. `best` takes any `states` that pass `record` at the end of a sweep. `fields`
    becomes, for each state, the sum of its tables if it alone were changed. `entries` is room for
    one number a table, and `noise` has Gumbel draws, a power of two in all.
    """
    starts, firsts, variables, strides = links.starts, links.firsts, links.variables, links.strides
    value, work, mask = 0.0, 4 * len(variables), len(noise) - 1
    for state in range(len(fields)):
        fields[state] = logs[state]
    for variable in range(len(states)):
        value += logs[starts[variable] + states[variable]]
    for table in range(len(entries)):
        entry = links.offsets[table]
        for link in range(firsts[table], firsts[table + 1]):
            entry += strides[link] * states[variables[link]]
        entries[table] = entry
        value += logs[entry]
        for link in range(firsts[table], firsts[table + 1]):
            other = variables[link]
            at = entry - strides[link] * states[other]
            for state in range(starts[other], starts[other + 1]):
                fields[state] += logs[at]
                at += strides[link]
    for temperature in temperatures:
        for variable in range(len(states)):
            first, top, chosen = starts[variable], -1e300, 0
            for state in range(first, starts[variable + 1]):
                seed = seed * 6364136223846793005 + 1442695040888963407
                drawn = fields[state] + temperature * noise[(seed >> 40) & mask]
                if drawn > top:
                    top, chosen = drawn, state - first
            change = chosen - states[variable]
            if change == 0:
                continue
            value += fields[first + chosen] - fields[first + states[variable]]
            states[variable] = chosen
            for place in range(links.ends[variable], links.ends[variable + 1]):
                own = links.around[place]
                table, jump = links.tables[own], change * strides[own]
                for link in range(firsts[table], firsts[table + 1]):
                    if link != own:
                        other, stride = variables[link], strides[link]
                        at = entries[table] - stride * states[other]
                        for state in range(starts[other], starts[other + 1]):
                            fields[state] += logs[at + jump] - logs[at]
                            at += stride
                        work += 2 + starts[other + 1] - starts[other]
                entries[table] += jump
        work += len(fields)
        if value > record:
            record = value
            for variable in range(len(states)):
                best[variable] = states[variable]
    return record, work
