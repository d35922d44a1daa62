"""The short cuts in lowering keep Python's meaning."""

import sys

import numpy as np

SOURCE = """
@borrowing_kernel
def loops(bounds, out):
    start, stop = bounds[0], bounds[1]
    for at in range(stop):
        out[0] += at + 1
    last = -7
    for last in range(start, stop):
        for inner in range(last, start, -2):
            out[1] += inner
        if last == 4:
            break
    for at in range(start, stop, 3):
        out[2] += at
    out[-1] = last + len(out) * bounds.shape[0] + max(start, 1)

@borrowing_kernel
def view(pair):
    return pair[0][1:][0] + pair[1][1, 0]

@kernel
def keeps(values, turns):
    kept = values
    for turn in range(turns):
        if turn % 2:
            kept = values[1:]
    return kept
"""


def test_ranges_of_each_width_and_direction(toys):
    loops = toys.load(SOURCE).loops
    for kind in np.int32, np.int64:
        for bounds in np.array([(0, 0), (3, 1), (-3, -1), (-2, 9), (5, 6)], kind):
            found, expected = np.zeros((2, 4))
            loops(bounds, found), loops.py_func(bounds, expected)
            assert found.tolist() == expected.tolist()


def test_no_reference_is_lost_or_kept(toys):
    module, values = toys.load(SOURCE), np.arange(6.0)
    before = sys.getrefcount(values)
    assert module.view((values[::2], values.reshape(3, 2).T)) == 2 + 1
    assert [module.keeps(values, turns)[0] for turns in (0, 1, 5)] == [0, 0, 1]
    assert sys.getrefcount(values) == before
