"""From blocks that are declared as inputs to a `FromData` family, and back."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pgm.errors import ModelError
from pgm.graph.from_data import FromData, Read, offset_of
from pgm.graph.parameters import Parameter
from pgm.graph.variables import Plate, Selection, Variable

if TYPE_CHECKING:
    from pgm.graph.factors import Factor

_DECLARED = Variable | Selection | Plate


def with_reads(factor: "Factor") -> "Factor":
    """The factor with what it reads taken out of its parameters, and put after its inputs."""
    given = factor.parameters
    if not any(own.read or isinstance(own.value, _DECLARED) for own in given.values()):
        return factor
    inputs, parameters, reads = list(factor.inputs), dict(given), []

    def place(declared: Any) -> int:
        member = declared[...] if isinstance(declared, Plate) else declared
        if not isinstance(member, _DECLARED):
            raise ModelError(f"`read` maps variables to inputs, and {member!r} is neither.")
        inputs.extend([member] * (repr(member) not in map(repr, inputs)))  # type: ignore[list-item]
        return list(map(repr, inputs)).index(repr(member))

    for name, own in given.items():
        if isinstance(own.value, _DECLARED):
            if own.prior or own.read or own.index is not None or own.zeros is not None:
                raise ModelError(f"{name!r} is read from {own.value!r}, so it takes only `by`.")
            reads.append(Read(name, place(parameters.pop(name).value)))
        for target, source in (own.read or {}).items():
            if place(target) >= len(factor.inputs):
                raise ModelError(f"`read` names {target!r}. Add it to inputs=[...].")
            reads.append(Read(name, place(source), place(target)))
            parameters[name] = replace(own, read=None)
    signature = replace(factor, inputs=tuple(inputs)).signature
    family = FromData(factor.family, len(factor.inputs), reads).bound(signature)
    for read in reads:
        source, size = signature.inputs[read.source], family.size(read)
        by: Any = given[read.block].by
        shape = factor.switch_shape if by is None else [factor.sizes[at] for at in by]
        if source.width <= size:
            continue
        if source.width != math.prod(shape) * size or read.target is not None:
            raise ModelError(
                f"The block {read.block!r} of {factor.name} cannot be read from {source!r}. Give "
                f"it {size} entries, or for a whole block that many for each state of its switches."
            )
        offsets = np.arange(0, source.width, size).reshape(*shape, 1)
        parameters[offset_of(read.block)] = Parameter(offsets, by=by, frozen=True)
    return replace(factor, family=family, inputs=tuple(inputs), parameters=parameters)


def as_declared(factor: "Factor") -> tuple[Any, Sequence[Any], Mapping[str, Parameter]]:
    """The family, inputs and parameters from which `with_reads` would make this factor."""
    family, inputs, parameters = factor.family, factor.inputs, dict(factor.parameters)
    if not isinstance(family, FromData):
        return family, inputs, parameters
    for name, source, target in family.reads:
        own = parameters.get(name, Parameter())
        if target is None:
            parameters[name] = Parameter(inputs[source], by=parameters.pop(offset_of(name), own).by)
        else:
            parameters[name] = replace(
                own, read={**(own.read or {}), inputs[target]: inputs[source]}
            )
    return family.family, inputs[: family.regressors], parameters
