"""A product of log tables as the searches read it."""

from typing import NamedTuple

from pgm.arrays import IntArray


class Links(NamedTuple):
    """The tables of several variables. A *link* joins one of them to a variable of its scope.

    The entries themselves are a separate array, which starts with one for each state.

    Attributes:
        starts: By variable, its first state among all states; then the total.
        offsets: By table, its first entry.
        firsts: By table, its first link; then the total.
        tables, variables, strides: By link.
        places: By link, where its values start in an array with one for each of its states.
        around: The links, sorted by variable.
        ends: By variable, its first place in `around`; then the total.
    """

    starts: IntArray
    offsets: IntArray
    firsts: IntArray
    tables: IntArray
    variables: IntArray
    strides: IntArray
    places: IntArray
    around: IntArray
    ends: IntArray
