"""The library's messages, with its arguments and functions as they are typed in the shell."""

import re

#: Arguments that the library's messages name, and that are options here.
_ARGUMENT = re.compile(
    r"`(decimal|delimiter|encoding|header_line|missing|max_memory|max_time|max_iter|max_nodes"
    r"|radius|sweeps|burn_in|chains|damping|tol|steps|given|over|weights|bins|lags|discrete|real|ignore"
    r"|max_parents|max_width|penalty|start|target)=?`"
)
#: Remedies that the library gives in Python, as they are typed here.
_REMEDIES = {
    "pgm.queries.conflict": "`pgm conflict`",
    "pgm.queries.best_policy": "`pgm decide`",
    "each decision with pgm.queries.do": "each decision with --do",
    "`remember=False`": "--limited-memory",
    "columns as `given`": "columns in a file for --inputs",
    "`n_jobs`": "--jobs",
    "`samples`": "--samples",
    "`required`": "--require",
    "`forbidden`": "--forbid",
    "`tiers`": "--tier",
    "`names`": "--name",
    "names={...}": "--name IN_A IN_B",
    "names={name in the first: name in the second}": "--name IN_A IN_B",
    "over=[...]": "--over",
    "with steps=.": "with --steps.",
}
_STATES = re.compile(r"states=\{(.*): \{old: new\}\}")


def in_options(message: str) -> str:
    for python, option in _REMEDIES.items():
        message = message.replace(python, option)
    message = _STATES.sub(r"--state \1 IN_A IN_B", message)
    return _ARGUMENT.sub(lambda match: f"--{match[1].replace('_', '-')}", message)
