"""The UAI competition's result files: PR, MAR, MPE and MMAP."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from pgm.errors import FormatError
from pgm.formats.networks.uai.evidence import numbered_state, numbered_variable
from pgm.formats.networks.uai.stream import NumberStream
from pgm.formats.source import FilePath, Source, load
from pgm.graph.model import Model
from pgm.graph.variables import Discrete

_TASKS = ("PR", "MAR", "MPE", "MMAP")
_BEGIN = "-BEGIN-"


def format_result(
    task: str, answer: Any, model: Model, evidence: Mapping[str, Any] | None = None
) -> str:
    """The text of a result file.

    Args:
        task: "PR", "MAR", "MPE" or "MMAP", in either case.
        answer: For PR the natural log of the evidence, which is written in base 10. For MAR a
            posterior, or any marginals by name. For MPE and MMAP the states by name.
        model: Gives the order of variables and states.
        evidence: The states of any variables that an MPE `answer` leaves out.
    """
    task = task.upper()
    fields: list[object]
    if task == "PR":
        fields = [float(answer) / math.log(10)]
    elif task == "MAR":
        fields = [len(model.variables)]
        for variable in _discrete(model):
            fields += [variable.size, *np.asarray(answer[variable.name]).tolist()]
    elif task == "MPE":
        states = {**(evidence or {}), **answer}
        fields = [len(model.variables), *(v.index(states[v.name]) for v in _discrete(model))]
    elif task == "MMAP":
        fields = [len(answer)]
        for name, state in answer.items():
            fields += [model.variables.number(name), model.variables[name].index(state)]
    else:
        raise FormatError(f"There is no task {task!r}. Choose from {', '.join(_TASKS)}.")
    return f"{task}\n{' '.join(map(str, fields))}\n"


def read_result(path: FilePath, model: Model) -> tuple[str, Any]:
    """A result file's task and its answer, in the form that `format_result` takes.

    The heading MAP means MPE. Of a solver's successive answers, split by `-BEGIN-`, it is the last.
    """
    stream = NumberStream(_last_answer(load(path)), (*_TASKS, "MAP"))
    task = "MPE" if stream.heading == "MAP" else stream.heading
    lengths = {
        "PR": 1,
        "MPE": 1 + len(model.variables),
        "MAR": 1 + len(model.variables) + int(model.variables.sizes.sum()),
    }
    # The older layout first counts the samples of evidence. An MMAP answer has an odd length.
    if stream.remaining == lengths.get(task, (stream.remaining - 1) | 1) + 1:
        stream.whole("the number of samples", 1, 1)
    answer: Any = {}
    if task == "PR":
        answer = stream.values(1, "the log of the evidence").item() * math.log(10)
    elif task == "MMAP":
        for _ in range(stream.whole("the number of query variables")):
            variable = numbered_variable(stream, model)
            answer[variable.name] = numbered_state(stream, variable)
    else:
        stream.whole("the number of variables", len(model.variables), len(model.variables))
        for variable in _discrete(model):
            if task == "MPE":
                answer[variable.name] = numbered_state(stream, variable)
            else:
                size = variable.size
                stream.whole(f"the number of states of variable {variable.name}", size, size)
                answer[variable.name] = stream.values(size, f"the marginal of {variable.name}")
    stream.finish("the answer")
    return task, answer


def _last_answer(source: Source) -> Source:
    """The file with blanks for all but its heading and its last answer, which is the best."""
    text = source.text.rstrip().removesuffix(_BEGIN)
    heading = re.match(r"\s*+[A-Za-z]*+", text)
    assert heading
    earlier, _, last = text[heading.end() :].rpartition(_BEGIN)
    last = re.sub(rf"\A(\s*+){heading[0].strip()}", r"\1", last)
    return Source(source.name, heading[0] + "\n" * earlier.count("\n") + " " + last)


def _discrete(model: Model) -> list[Discrete]:
    variables = []
    for variable in model.variables:
        if not isinstance(variable, Discrete):
            raise FormatError(
                f"A UAI result holds discrete variables only, not {variable.name!r}. Use JSON."
            )
        variables.append(variable)
    return variables
