"""The slots of one copy of a factor."""

from pgm.graph.graph import Instance
from pgm.lower.step import Slot


def slots(instance: Instance) -> tuple[Slot, ...]:
    return tuple(map(Slot, instance.variables, instance.lags))
