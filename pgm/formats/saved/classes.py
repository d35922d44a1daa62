"""The families and priors that a saved file may name. A file can never reach any other class."""

import inspect
import math
from importlib.metadata import entry_points
from typing import Any, TypeVar

import numpy as np

from pgm.errors import FormatError, ModelError
from pgm.families import priors
from pgm.families.counts import Bernoulli, Poisson
from pgm.families.gaussian import LinearGaussian
from pgm.families.glm import GLM, Softmax
from pgm.families.log_linear import LogLinear
from pgm.families.mlp import MLP
from pgm.families.noisy_max import NoisyMax
from pgm.families.noisy_or import NoisyOr
from pgm.families.predictors import Binomial, NegativeBinomial, OrderedLogit, StudentT
from pgm.families.table import Table
from pgm.formats.saved.values import dump_array, load_array, typed
from pgm.graph.decisions import Decision, Utility
from pgm.graph.family import Family, Weights
from pgm.graph.from_data import FromData
from pgm.graph.parameters import Prior
from pgm.queries.constants import FixedCount, WithConstants

Class = TypeVar("Class", bound=type[Family] | type[Prior])

_BUILT_IN: dict[str, type[Any]] = {
    kind.__name__: kind
    for kind in (
        *(Table, Weights, NoisyMax, NoisyOr, LogLinear),
        *(Bernoulli, GLM, LinearGaussian, MLP, Poisson, Softmax),
        *(Binomial, NegativeBinomial, OrderedLogit, StudentT),
        *(FixedCount, FromData, WithConstants),
        *(Decision, Utility),
        *(priors.Beta, priors.Dirichlet, priors.Gamma, priors.InverseGamma),
        *(priors.InverseWishart, priors.Normal, priors.NormalInverseWishart, priors.StickBreaking),
    )
}
_classes = dict(_BUILT_IN)
_names = {kind: name for name, kind in _BUILT_IN.items()}


def register_family(kind: Class, name: str | None = None) -> Class:
    """Let `pgm.write` save, and `pgm.read` load, a family or a prior of your own.

    It works as a decorator. Loading calls the class with the keywords that `settings()` gave.

    Args:
        kind: A subclass of `Family` or of `Prior`.
        name: Its name in files, by default the class's. A later class takes over a name.
    """
    if not (isinstance(kind, type) and issubclass(kind, Family | Prior)):
        raise ModelError(f"register_family takes a subclass of Family or Prior, not {kind!r}.")
    name = name or kind.__name__
    if _BUILT_IN.get(name, kind) is not kind:
        raise ModelError(f"{name!r} names a built-in class. Give yours another: name='...'.")
    _classes[name] = kind
    if kind not in _BUILT_IN.values():
        _names[kind] = name
    return kind


def dump_instance(instance: Family | Prior) -> dict[str, Any]:
    """The name and settings of a family or prior, after a trial that they rebuild it."""
    kind = type(instance)
    if kind not in _names and any(map(callable, instance.settings().values())):
        raise FormatError(
            f"{kind.__name__} holds a Python function, so it cannot be saved. Pickle the model."
        )
    if kind not in _names:
        raise FormatError(
            f"{kind.__name__} cannot be saved until it has a name in files. Call "
            f"pgm.register_family({kind.__name__}) first."
        )
    try:
        settings = {
            key: _dump_setting(value)
            for key, value in instance.settings().items()
            # A family may set a flag such as `directed` itself, from its other settings.
            if not isinstance(getattr(Family, key, None), bool)
            or key in inspect.signature(kind).parameters
        }
        _rebuilt(kind, settings)
    except TypeError as error:
        raise FormatError(
            f"The settings of {kind.__name__} cannot be saved: {error}. Have its settings() return "
            "plain values for its constructor's keywords."
        ) from error
    return {"name": _names[kind], "settings": settings}


def load_instance(entry: Any, base: type[Any]) -> Any:
    name = typed(entry["name"], str)
    if name not in _classes:
        for declared in entry_points(group="pgm.families", name=name):
            register_family(declared.load(), name)
    if name not in _classes or not issubclass(_classes[name], base):
        raise ModelError(
            f"No {base.__name__.lower()} is registered as {name!r}. Import the code that defines "
            "it, and call pgm.register_family on it before reading."
        )
    return _rebuilt(_classes[name], typed(entry["settings"], dict))


def _rebuilt(kind: type[Any], settings: dict[str, Any]) -> Any:
    arguments = {key: _load_setting(value) for key, value in settings.items()}
    if issubclass(kind, Family) and kind not in _BUILT_IN.values():
        # A constructor may insist on its blocks, whose values are attached to the factor later.
        for key, slot in inspect.signature(kind).parameters.items():
            if slot.default is slot.empty and slot.kind not in (
                slot.VAR_KEYWORD,
                slot.VAR_POSITIONAL,
            ):
                arguments.setdefault(key, None)
    return kind(**arguments)


def _dump_setting(value: Any) -> Any:
    """JSON for a setting. What JSON lacks is an object whose one key names the kind."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list):
        return [_dump_setting(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [_dump_setting(item) for item in value]}
    if isinstance(value, dict):
        return {"dict": [[_dump_setting(key), _dump_setting(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray):
        return {"array": dump_array(value)}
    if isinstance(value, Family):
        return {"family": dump_instance(value)}
    raise TypeError(f"a {type(value).__name__} is not a number, a string, an array or a container")


def _load_setting(entry: Any) -> Any:
    if isinstance(entry, list):
        return [_load_setting(item) for item in entry]
    if not isinstance(entry, dict):
        return entry
    ((kind, content),) = entry.items()
    if kind == "float":
        return float(content)
    if kind == "tuple":
        return tuple(map(_load_setting, typed(content, list)))
    if kind == "dict":
        return {_load_setting(key): _load_setting(item) for key, item in content}
    if kind == "family":
        return load_instance(content, Family)
    return load_array(entry["array"])
