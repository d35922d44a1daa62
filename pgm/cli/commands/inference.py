"""`pgm infer`."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import click

import pgm
from pgm.cli import answers, paths
from pgm.cli.console import note, say, say_json
from pgm.cli.findings import Situation, situation_options, variable_names
from pgm.cli.options import (
    POSITIVE,
    Budget,
    budget_options,
    choice,
    format_option,
    gathered,
    given,
    seed_option,
)
from pgm.cli.progress import Work, working

_SETTINGS = {
    "auto": (),
    "exact": (),
    "anytime": (),
    "gibbs": ("sweeps", "burn_in", "chains"),
    "mean-field": ("max_iter", "tol"),
    "loopy": ("max_iter", "tol", "damping"),
}


@dataclass(frozen=True)
class Method:
    """An engine, and its settings where the user gave any."""

    engine: str
    seed: int | None
    sweeps: int | None
    burn_in: int | None
    chains: int | None
    max_iter: int | None
    tol: float | None
    damping: float | None

    def __post_init__(self) -> None:
        for name in given(**asdict(self)).keys() - {"engine", "seed", *_SETTINGS[self.engine]}:
            users = " or ".join(engine for engine, names in _SETTINGS.items() if name in names)
            raise click.UsageError(f"--{name.replace('_', '-')} needs --engine {users}.")

    def anytime(self, model: "pgm.Model", budget: Budget, work: Work) -> "pgm.Anytime":
        def show(progress: Any) -> None:
            work.detail, work.share = str(progress), min(progress.seconds / engine.max_time, 1.0)

        engine = pgm.Anytime(model, rng=self.seed, callback=show, **budget.settings)
        return engine

    def query(self, model: "pgm.Model", evidence: dict[str, Any], budget: Budget) -> Any:
        if self.engine == "auto":
            return budget.best(model, self.seed).query(evidence)
        if self.engine == "exact":
            return budget.engine(model).query(evidence)
        if self.engine == "gibbs":
            sampler = pgm.Gibbs(
                model, **given(chains=self.chains, rng=self.seed, n_jobs=budget.jobs)
            )
            return sampler.query(evidence, **given(sweeps=self.sweeps, burn_in=self.burn_in))
        stopping = given(max_iter=self.max_iter, tol=self.tol)
        if self.engine == "mean-field":
            return pgm.MeanField(model).query(evidence, **stopping)
        return pgm.LoopyPropagation(model, **given(damping=self.damping)).query(
            evidence, **stopping
        )

    def log_evidence(
        self, model: "pgm.Model", evidence: dict[str, Any], budget: Budget
    ) -> answers.Answer:
        is_exact = self.engine == "exact" or (
            self.engine == "auto" and isinstance(budget.best(model), pgm.JunctionTree)
        )
        if is_exact:
            value = budget.engine(model).log_evidence(evidence)
            if value == -math.inf:
                raise pgm.ImpossibleEvidenceError(
                    "The evidence is impossible: it has probability zero under the model. "
                    "`pgm conflict` names the findings at fault."
                )
            return {"log_evidence": value}
        if self.engine != "gibbs":
            return answers.evidence_answer(self.query(model, evidence, budget))
        if given(sweeps=self.sweeps, burn_in=self.burn_in, chains=self.chains):
            note("--task pr anneals, so --sweeps, --burn-in and --chains have no effect.")
        estimate = pgm.AnnealedImportance(model, rng=self.seed).log_evidence(evidence)
        return {
            "log_evidence": estimate.value,
            "log_evidence_kind": "estimate",
            "exact": False,
            "method": "annealed importance sampling",
            "diagnostics": {"standard_error": estimate.error},
        }


_method_options = gathered(
    "method",
    Method,
    choice("--engine", list(_SETTINGS), "auto is exact wherever it can be."),
    seed_option,
    click.option("--sweeps", type=POSITIVE, help="Gibbs: sweeps kept in each chain."),
    click.option("--burn-in", type=click.IntRange(min=0), help="Gibbs: sweeps left out first."),
    click.option("--chains", type=POSITIVE, help="Gibbs: the number of chains."),
    click.option("--max-iter", type=POSITIVE, help="Mean field, loopy: the most iterations."),
    click.option("--tol", type=click.FloatRange(min=0), help="Mean field, loopy: when to stop."),
    click.option("--damping", type=float, help="Loopy: the weight of the old messages."),
)


@click.command()
@situation_options
@click.option(
    "-q", "--query", metavar="VAR", multiple=True, help="A variable to report.  [default: all]"
)
@click.option("--query-file", type=paths.QUERY, help="A UAI .query file of more such variables.")
@choice(
    "--task",
    ["mar", "pr", "mpe", "mmap"],
    "Marginals, the probability of the evidence, the most probable explanation, or the most "
    "probable states of the query variables alone.",
)
@click.option("--joint", is_flag=True, help="With mar: the joint of the query variables.")
@click.option("-k", "--k-best", type=POSITIVE, help="With mpe: this many explanations.")
@format_option("uai")
@budget_options
@_method_options
def infer(
    situation: Situation,
    query: tuple[str, ...],
    query_file: str | None,
    task: str,
    joint: bool,
    k_best: int | None,
    style: str,
    budget: Budget,
    method: Method,
) -> None:
    """Posteriors or explanations, given evidence."""
    _check_request(task, method.engine, style, joint, k_best, bool(query or query_file))
    model, evidence = situation.load()
    if made := evidence.keys() & {model.variables[d].name for d in model.graph.decisions}:
        model = pgm.queries.do(model, {name: evidence[name] for name in made})
    listed = pgm.formats.read_query(query_file, model) if query_file else []
    names = variable_names(model, [*query, *listed])
    # The competition's format has a place for every variable.
    shown = [] if style == "uai" else names
    with working("Inference") as work:
        if method.engine == "anytime":
            engine = method.anytime(model, budget, work)
            answer = _bounded(engine, evidence, task, names, shown, joint)
        elif task == "pr":
            answer = method.log_evidence(model, evidence, budget)
        elif task == "mar":
            posterior = method.query(model, evidence, budget)
            answer = answers.marginals_answer(posterior, shown)
            answer |= {"joint": answers.joint_answer(posterior, names)} if joint else {}
        else:
            best = _explanations(budget.engine(model), evidence, task, names, k_best)
            ranked = [answers.explanation_answer(each, shown) for each in best]
            answer = ranked[0] | ({"explanations": ranked} if k_best else {})
    if style == "json":
        say_json(answer)
    elif style == "uai":
        _say_uai(task, answer, model, evidence)
    elif "assignment" in answer:
        answers.say_explanations(answer.get("explanations", [answer]))
    else:
        answers.say_posterior(answer, evidence, model.graph.is_directed)


def _check_request(
    task: str, engine: str, style: str, joint: bool, k_best: int | None, has_query: bool
) -> None:
    problems = {
        f"--task {task} needs --engine exact or anytime.": (
            task in ("mpe", "mmap") and engine not in ("auto", "exact", "anytime")
        ),
        "--k-best needs --engine exact.": k_best and engine not in ("auto", "exact"),
        "--task mmap needs the variables to maximize over: add --query.": (
            task == "mmap" and not has_query
        ),
        "--joint needs --task mar and --query.": joint and not (task == "mar" and has_query),
        "--k-best needs --task mpe.": k_best and task != "mpe",
        "--format uai has no place for --joint or --k-best. Use --format json.": (
            style == "uai" and (joint or k_best)
        ),
    }
    for message, applies in problems.items():
        if applies:
            raise click.UsageError(message)


def _bounded(
    engine: "pgm.Anytime",
    evidence: dict[str, Any],
    task: str,
    names: list[str],
    shown: list[str],
    joint: bool,
) -> answers.Answer:
    found: Any
    if task in ("mpe", "mmap"):
        found = (
            engine.marginal_map(names, evidence)
            if task == "mmap"
            else engine.most_probable(evidence)
        )
        answer, is_exact = answers.explanation_answer(found, shown), found.optimal
        keys = ["optimal", "log_probability_kind"]
    else:
        found = engine.query(evidence) if task == "mar" else engine.evidence_bounds(evidence)
        answer = answers.marginals_answer(found, shown) if task == "mar" else {}
        answer |= {"joint": answers.joint_answer(found, names)} if joint else {}
        is_exact = found.exact
        keys = [
            "log_evidence",
            "log_evidence_kind",
            "standard_error",
            "probable_lower_bound",
            "converged",
        ]
    keys += ["lower_bound", "upper_bound", "diagnostics"]
    return answer | {"exact": is_exact, "method": "anytime"} | {k: getattr(found, k) for k in keys}


def _explanations(
    engine: "pgm.JunctionTree", evidence: dict[str, Any], task: str, names: list[str], k: int | None
) -> "list[pgm.Explanation]":
    if task == "mmap":
        return [pgm.queries.marginal_map(engine, names, evidence)]
    return (
        pgm.queries.k_most_probable(engine, k, evidence) if k else [engine.most_probable(evidence)]
    )


def _say_uai(
    task: str, answer: answers.Answer, model: "pgm.Model", evidence: dict[str, Any]
) -> None:
    if task == "mar":
        result = {name: list(beliefs.values()) for name, beliefs in answer["marginals"].items()}
    else:
        result = answer["log_evidence" if task == "pr" else "assignment"]
    if not answer.get("exact", True):
        note(f"This result is approximate: {answer['method']}.")
    say(pgm.formats.format_result(task, result, model, evidence).rstrip())
