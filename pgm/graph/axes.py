"""The labels that variables give to the axes of an array."""

from collections.abc import Sequence

from pgm.containers.labels import Axis
from pgm.graph.scope import Scope
from pgm.graph.variables import Discrete, Variable, Vector


def axis_of(variable: Variable) -> Axis:
    """Its states, or its entries."""
    names = [variable.name]
    if variable.lag:
        names += [f"{variable.name}[t-{variable.lag}]", variable.name + ".prev" * variable.lag]
    if isinstance(variable, Discrete):
        return Axis(variable.states, names, variable.find)
    assert isinstance(variable, Vector)
    numbers = [] if variable.columns else [tuple(map(str, range(variable.dim)))]
    spellings = [variable.column_names, *variable.other_spellings, *numbers]
    positions = {name: at for own in reversed(spellings) for at, name in enumerate(own)}
    return Axis(
        variable.column_names, names, lambda label: positions.get(str(label)), not variable.columns
    )


def _regressors(inputs: Sequence[Variable], off: Sequence[int]) -> Axis:
    """The columns of `x`. A discrete input has `name=state`, or its name if that is one column."""
    if len(inputs) == 1 and isinstance(inputs[0], Vector) and inputs[0].dim > 1:
        return axis_of(inputs[0])
    labels: list[str] = []
    for variable, skipped in zip(inputs, off, strict=False):
        if isinstance(variable, Vector):
            own = list(variable.column_names)
        else:
            own = [f"{variable.name}={state}" for state in axis_of(variable).labels]
            del own[skipped]
            own = [variable.name] if len(own) == 1 else own
        repeated = variable.lag and sum(other.name == variable.name for other in inputs) > 1
        labels += [f"{label}[t-{variable.lag}]" for label in own] if repeated else own
    return Axis(labels)


def own_axes(factor: Scope, shape: tuple[int, ...], constraint: str) -> list[Axis]:
    """The axes of one parameter set: the children's first, and the regressors' last.

    Both axes of a covariance are the child's, and so is the last of a distribution by regressor.
    """
    (children, inputs), off = factor.signature, factor.off_states
    square = constraint == "covariance"
    waiting = [axis_of(child) for child in children] * (1 + square)
    regressors, axes = _regressors(inputs, off), []
    if constraint == "simplex" and inputs and shape == (regressors.size, waiting[0].size):
        return [regressors, waiting[0]]
    for at, size in enumerate(shape):
        child = waiting.pop(0) if waiting else None
        if child is not None and not child.is_open and child.size == size + 1:
            # Log odds against the off state.
            child = Axis(child.labels[: off[-1]] + child.labels[off[-1] + 1 :], child.names)
        fits = [child] if child is not None and child.size == size else []
        if at == len(shape) - 1 and regressors.size == size and not square:
            fits.append(regressors)
        axes.append(_either(*fits) if len(fits) > 1 else fits[0] if fits else Axis.unnamed(size))
    return axes


def _either(first: Axis, second: Axis) -> Axis:
    """A lone axis that is as long as the child's and as the regressors' takes either's labels."""

    def find(label: object) -> int | None:
        position = first.find(label)
        return second.find(label) if position is None else position

    return Axis(first.labels, first.names, find, first.is_open)
