"""Files of evidence, and of the variables to be queried."""

import math
from typing import Any

from pgm.errors import DataError
from pgm.formats.json_text import locate, parse_json
from pgm.formats.networks.uai.stream import NumberStream
from pgm.formats.source import FilePath, Source, load
from pgm.formats.tables.names import Spellings
from pgm.graph.model import Model
from pgm.graph.variables import Discrete, Plate, Variable


def read_evidence(path: FilePath, model: Model) -> dict[str, Any]:
    """Evidence by name, from a JSON object or a UAI `.evid` file in either layout.

    A UAI file counts variables and states from zero, in the model's order. In JSON a value is a
    state's name, a number, a list of likelihoods, or null for no finding. Stray spaces and
    another letter case are accepted where they leave one meaning.
    """
    source = load(path)
    if "{" in source.text or source.name.lower().endswith(".json"):
        return _json_evidence(source, model)
    stream = NumberStream(source)
    if not stream.remaining:
        source.warn(0, "The file is empty, so there are no findings.")
        return {}
    # One sample is a count and then pairs, so an even length means that a sample count leads.
    if stream.remaining % 2 == 0 and (samples := stream.whole("the number of samples")) != 1:
        raise stream.error(
            f"The file either holds {samples} samples or lacks a value. Give one sample: the "
            "number of findings, then a variable and a state for each."
        )
    evidence: dict[str, str] = {}
    for _ in range(stream.whole("the number of findings")):
        variable = numbered_variable(stream, model)
        state = numbered_state(stream, variable)
        if evidence.setdefault(variable.name, state) != state:
            raise stream.error(f"Variable {variable.name} is given two states. Keep one.")
    stream.finish("the findings of the one sample that is read")
    return evidence


def read_query(path: FilePath, model: Model) -> list[str]:
    """The variables' names from a UAI `.query` file: a count, then their numbers."""
    stream = NumberStream(load(path))
    count = stream.whole("the number of query variables")
    names = [numbered_variable(stream, model).name for _ in range(count)]
    stream.finish("the query variables")
    return names


def numbered_variable(stream: NumberStream, model: Model) -> Discrete:
    number = stream.whole("a variable, counted from zero", 0, len(model.variables) - 1)
    variable = model.variables[number]
    if not isinstance(variable, Discrete):
        raise stream.error(f"{variable.name!r} is not discrete. Give its value in a JSON file.")
    return variable


def numbered_state(stream: NumberStream, variable: Discrete) -> str:
    what = f"the state of variable {variable.name}, counted from zero"
    return variable.states[stream.whole(what, 0, variable.size - 1)]


def _json_evidence(source: Source, model: Model) -> dict[str, Any]:
    findings = parse_json(source)
    if not isinstance(findings, dict):
        raise source.error(0, 'Evidence is one JSON object, such as {"smoke": "yes"}.')
    variables, evidence = model.variables, dict[str, Any]()
    plates = [group.name for group in variables.groups if isinstance(group, Plate)]
    spellings = None
    for typed, value in findings.items():
        try:
            name = typed
            if variables.find(name) is None and name not in plates:
                spellings = spellings or Spellings([*variables.names, *plates])
                name = spellings.only_match(typed) or typed
            if name not in plates:
                value = _finding(variables[name], value)
            if value is None:
                continue
            if evidence.setdefault(name, value) is not value and evidence[name] != value:
                raise DataError(f"{name!r} is given two values. Keep one.")
        except DataError as error:
            raise type(error)(f"{source.place(locate(source, typed))}: {error}") from None
    return evidence


def _finding(variable: Variable, value: Any) -> Any:
    if value is None:
        return None
    if not isinstance(variable, Discrete):
        return _checked_numbers(variable, value)
    if isinstance(value, list):
        return _likelihoods(variable, value)
    if not isinstance(value, dict):
        return _state(variable, value)
    weights = {_state(variable, state): weight for state, weight in value.items()}
    if len(weights) < len(value):
        raise DataError(f"A state of {variable.name!r} is given two likelihoods. Keep one.")
    return _likelihoods(variable, [weights.get(state, 0) for state in variable.states])


def _state(variable: Discrete, value: Any) -> str:
    if isinstance(value, str):
        value = Spellings(variable.states).only_match(value) or value
    return variable.states[variable.index(value)]


def _checked_numbers(variable: Variable, value: Any) -> Any:
    try:
        entries = [
            float(x) for x in (value if isinstance(value, list) else [value]) if x is not None
        ]
    except (TypeError, ValueError, OverflowError):
        entries = [math.inf]
    count = len(value) if isinstance(value, list) else 1
    if count != variable.width or any(map(math.isinf, entries)):
        needed = "a finite number" if variable.width == 1 else f"{variable.width} finite numbers"
        raise DataError(f"Give {variable.name!r} {needed}, with a point in decimals, or null.")
    return value


def _likelihoods(variable: Discrete, listed: list[Any]) -> list[float]:
    try:
        weights = [float(weight) for weight in listed]
    except (TypeError, ValueError, OverflowError):
        weights = []
    if len(weights) != variable.size or not all(0 <= weight < math.inf for weight in weights):
        raise DataError(
            f"Give {variable.name!r} a state, or a list of {variable.size} likelihoods that are "
            "finite and not negative."
        )
    return weights
