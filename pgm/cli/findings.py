"""Reads variables, evidence and interventions from the command line."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import click

import pgm
from pgm.cli import paths
from pgm.cli.console import note
from pgm.cli.options import gathered, load, load_model, model_argument, steps_option


@dataclass(frozen=True)
class Situation:
    """A model's file, and what is observed and done in it."""

    path: str
    findings: tuple[str, ...]
    evidence_file: str | None
    actions: tuple[str, ...]
    steps: int | None

    @property
    def has_evidence(self) -> bool:
        return bool(self.findings or self.evidence_file)

    def load(self) -> "tuple[pgm.Model, dict[str, Any]]":
        """The model after any interventions, and the evidence."""
        model = load_model(self.path, self.steps)
        if model.graph.is_slice:
            raise pgm.DataError(
                f"{self.path} is a sequence model. Give --steps to unroll it, or use `pgm predict`."
            )
        evidence = (
            pgm.formats.read_evidence(self.evidence_file, model) if self.evidence_file else {}
        )
        for name, value in parse_findings(model, self.findings).items():
            if evidence.get(name, value) != value:
                note(f"For {name!r}, -e replaces the finding in {self.evidence_file}.")
            evidence[name] = value
        if self.actions:
            model = pgm.queries.do(model, parse_findings(model, self.actions))
        return model, evidence

    def load_any(
        self, needs_values: bool = False
    ) -> "tuple[pgm.Model | pgm.Graph, dict[str, Any]]":
        """As `load`, but a slice or a bare graph will do if nothing is asked of it."""
        if needs_values or self.has_evidence or self.actions or self.steps:
            return self.load()
        return load(self.path), {}


situation_options = gathered(
    "situation",
    Situation,
    model_argument,
    click.option(
        "-e",
        "--evidence",
        "findings",
        metavar="VAR=STATE",
        multiple=True,
        help="A state, a choice such as '5|6', a number, or a likelihood such as 0.7,0.3.",
    ),
    click.option("--evidence-file", type=paths.EVIDENCE, help="A JSON object or a UAI .evid file."),
    click.option(
        "--do", "actions", metavar="VAR=STATE", multiple=True, help="Set a variable by force."
    ),
    steps_option,
)


def parse_findings(model: "pgm.Model", texts: Iterable[str]) -> dict[str, Any]:
    findings: dict[str, Any] = {}
    for text in texts:
        name, value = parse_finding(model, text)
        if findings.setdefault(name, value) != value:
            raise pgm.DataError(
                f"{name!r} is given as both {findings[name]!r} and {value!r}. Keep one."
            )
    return findings


def parse_finding(model: "pgm.Model", text: str) -> tuple[str, Any]:
    """Read `VAR=VALUE`. Names may hold `=` too, so every place to split is tried."""
    splits = [(text[: sign.start()], text[sign.end() :]) for sign in re.finditer("=", text)]
    if not splits:
        raise pgm.DataError(f"{text!r} has no value. Write VAR=STATE, such as smoke=yes.")
    readings, errors = [], []
    for typed, value in splits:
        name = typed.strip() if model.variables.find(typed) is None else typed
        if model.variables.find(name) is not None:
            try:
                readings.append((name, _value(model.variables[name], value)))
            except pgm.DataError as error:
                errors.append(error)
    if len(readings) > 1:
        raise pgm.DataError(
            f"{text!r} could be about {readings[0][0]!r} or {readings[1][0]!r}. Put the finding in "
            "a JSON file for --evidence-file."
        )
    if not readings and not errors:
        model.variables.number(splits[0][0].strip())
    if not readings:
        raise errors[-1]
    return readings[0]


def _value(variable: "pgm.Variable", text: str) -> Any:
    from pgm.containers.cells import spelled_number

    numbers = _numbers(text)
    if isinstance(variable, pgm.Discrete):
        if text in variable.states:
            return text
        if "|" in text and variable.find(text.strip()) is None:
            chosen = {variable.index(state.strip()) for state in text.split("|")}
            return [float(at in chosen) for at in range(variable.size)]
        if text.strip() not in variable.states and len(numbers) > 1:
            return numbers
        # The data may spell the state 6 as 6.0.
        if numbers and variable.find(text.strip()) is None:
            found = variable.find(spelled_number(text.strip().strip("[]")))
            if found is not None:
                return variable.states[found]
        return variable.states[variable.index(text.strip())]
    if len(numbers) != variable.width or not all(map(math.isfinite, numbers)):
        needed = "a finite number" if variable.width == 1 else f"{variable.width} finite numbers"
        raise pgm.DataError(
            f"{variable.name!r} needs {needed}, not {text!r}. Write decimals with a point, and "
            "put commas between entries."
        )
    return numbers if len(numbers) > 1 else numbers[0]


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.strip().strip("[]").split(",")]
    except ValueError:
        return []


def variable_names(model: "pgm.Model | pgm.Graph", texts: Iterable[str]) -> list[str]:
    """Each text is a variable, a plate, or several of those with commas between them."""
    variables = model.variables
    numbers: list[int] = []
    for text in texts:
        is_one = variables.find(text) is not None or variables.plate(text) is not None
        for name in [text] if is_one else map(str.strip, text.split(",")):
            numbers += variables.plate(name) or [variables.number(name)]
    return [variables[number].name for number in dict.fromkeys(numbers)]
