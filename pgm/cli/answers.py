"""The answers of `pgm infer`: first as the JSON that it prints, then as tables."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import pgm
from pgm.cli.console import bar, note, say, say_table

Answer = dict[str, Any]


def evidence_answer(posterior: "pgm.Posterior") -> Answer:
    """The log evidence, and for an approximation all that says how far to trust it."""
    if posterior.exact:
        return {"log_evidence": posterior.log_evidence}
    keys = ("log_evidence", "log_evidence_kind", "exact", "method", "converged", "diagnostics")
    return {key: getattr(posterior, key) for key in keys}


def marginals_answer(posterior: "pgm.Posterior", names: Sequence[str]) -> Answer:
    """The beliefs about `names`, or with none about every variable that has one."""
    marginals, moments = {}, {}
    variables = posterior.graph.variables
    for name in names or [v.name for v in variables if not isinstance(v, pgm.Input)]:
        try:
            belief = posterior[name]
        except pgm.UnsupportedError as error:
            if names:
                raise
            note(f"{name!r} is left out. {error}")
            continue
        if isinstance(belief, pgm.RealMarginal):
            moments[name] = {"mean": _unwrapped(belief.mean), "sd": _unwrapped(belief.sd)}
        else:
            marginals[name] = dict(zip(belief.states, belief.tolist(), strict=True))
    answer = evidence_answer(posterior) | {"marginals": marginals}
    return answer | {"moments": moments} if moments else answer


def joint_answer(posterior: "pgm.Posterior", names: Sequence[str]) -> Answer:
    joint = posterior[tuple(names)]
    if isinstance(joint, pgm.RealMarginal):
        return {"variables": names, "mean": joint.mean, "covariance": joint.covariance}
    states = [variable.states for variable in joint.variables]
    return {"variables": names, "states": states, "probabilities": joint.ravel().tolist()}


def explanation_answer(explanation: "pgm.Explanation", names: Sequence[str]) -> Answer:
    assignment = {name: explanation.assignment[name] for name in names or explanation.assignment}
    return {
        "log_probability": explanation.log_probability,
        "assignment": {name: _unwrapped(value) for name, value in assignment.items()},
    }


def _unwrapped(value: Any) -> Any:
    """A state or a scalar as itself, and a vector as a list."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    return plain[0] if isinstance(plain, list) and len(plain) == 1 else plain


def say_posterior(answer: Answer, evidence: Mapping[str, Any], normalized: bool) -> None:
    """`normalized` tells whether the evidence is a probability, or a partition function."""
    if not answer.get("exact", True):
        outcome = "" if answer.get("converged", True) else ", not converged"
        say(f"Approximate: {answer['method']}{outcome}")
        figures = [
            f"{name.replace('_', ' ')} {f'{value:.4g}' if isinstance(value, float) else value}"
            for name, value in answer["diagnostics"].items()
        ]
        say(", ".join(figures))
    if answer["log_evidence"] is not None:
        say(_evidence_line(answer, normalized))
    if "upper_bound" in answer and not answer["exact"]:
        say(f"It is certainly between {answer['lower_bound']:.8g} and {answer['upper_bound']:.8g}.")
    if "joint" in answer:
        say("")
        _say_joint(answer["joint"])
        return
    if answer.get("marginals"):
        say("")
        say_table(["variable", "state", "probability", ""], _state_rows(answer, evidence))
    if "moments" in answer:
        say("")
        rows = ((name, m["mean"], m["sd"]) for name, m in answer["moments"].items())
        say_table(["variable", "mean", "sd"], rows)


def _evidence_line(answer: Answer, normalized: bool) -> str:
    value, kind = answer["log_evidence"], answer.get("log_evidence_kind")
    # Rounding leaves about 1e-16 where the evidence is certain.
    shown = f"{round(value, 12) + 0.0:.6g}"
    symbol = "P(evidence)" if normalized else "Z"
    if kind:
        return f"log {symbol} = {shown} ({kind})"
    plain = f", {symbol} = {math.exp(value):.6g}" if abs(value) < 700 else ""
    return f"log {symbol} = {shown}{plain}"


def _state_rows(answer: Answer, evidence: Mapping[str, Any]) -> Iterator[Sequence[object]]:
    for name, beliefs in answer["marginals"].items():
        if isinstance(evidence.get(name), str):
            yield name, evidence[name], "observed", ""
            continue
        for at, (state, probability) in enumerate(beliefs.items()):
            yield "" if at else name, state, probability, bar(probability)


def _say_joint(joint: Answer) -> None:
    if "covariance" in joint:
        rows = zip(joint["mean"].tolist(), joint["covariance"].tolist(), strict=True)
        say_table(["mean", f"covariance of {', '.join(joint['variables'])}"], rows)
        return
    cells = zip(product(*joint["states"]), joint["probabilities"], strict=True)
    say_table([*joint["variables"], "probability", ""], ((*at, p, bar(p)) for at, p in cells))


def say_explanations(answers: Sequence[Answer]) -> None:
    """One column for each, the best first."""
    header = ["value"] if len(answers) == 1 else [f"#{at + 1}" for at in range(len(answers))]
    rows = [(name, *(a["assignment"][name] for a in answers)) for name in answers[0]["assignment"]]
    totals = ("log p(x, e)", *(answer["log_probability"] for answer in answers))
    say_table(["variable", *header], [*rows, [""] * len(totals), totals])
    if answers[0].get("optimal"):
        say("It is proved optimal.")
    elif "optimal" in answers[0]:
        bounds = f"{answers[0]['lower_bound']:.8g} and {answers[0]['upper_bound']:.8g}"
        say(f"It is not proved optimal. It and the best are between {bounds}.")
