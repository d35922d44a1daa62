"""From blocks that are declared as inputs to a `FromData` family, and back."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from pgm.errors import ModelError
from pgm.graph.family import Family
from pgm.graph.from_data import FromData, Read, offset_of
from pgm.graph.parameters import Parameter
from pgm.graph.scope import Member, Scope, Signature, prototype_of
from pgm.graph.variables import Plate, Selection, Variable

_DECLARED = Variable | Selection | Plate
Parts: TypeAlias = tuple[Family, tuple[Member, ...], Mapping[str, Parameter]]


def with_reads(factor: Scope, family: Family, given: Mapping[str, Parameter]) -> Parts | None:
    """What is read, taken out of the parameters and put after the inputs. None if nothing is."""
    if not any(own.read or isinstance(own.value, _DECLARED) for own in given.values()):
        return None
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
    signature = Signature(factor.signature.children, tuple(map(prototype_of, inputs)))
    family = FromData(family, len(factor.inputs), reads).bound(signature)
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
    return family, tuple(inputs), parameters


def as_declared(family: Family, inputs: tuple[Member, ...], held: Mapping[str, Parameter]) -> Parts:
    """The inverse of `with_reads`."""
    parameters = dict(held)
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
