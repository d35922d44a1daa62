"""`learn_network`, and the trees that are special cases of it."""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgm.arguments import count_of, generator, number_below
from pgm.arrays import Seed
from pgm.data.columns import column_named, named_columns
from pgm.errors import DataError, ModelError, nearest_names
from pgm.graph.model import Model
from pgm.kernels.structure.scorer import MAX_ENTRIES, MAX_PARENTS
from pgm.learn.structure.constraints import Nodes, constraints, starting_parents
from pgm.learn.structure.exact import MAX_VARIABLES
from pgm.learn.structure.gaps import StructuralEM
from pgm.learn.structure.network import network
from pgm.learn.structure.result import NetworkFit, described_arcs
from pgm.learn.structure.scoring import SCORES, Parents, Sample, Score
from pgm.learn.structure.search import Clock, Search
from pgm.learn.structure.table import read_table
from pgm.learn.structure.width import Width
from pgm.threads import thread_count


def learn_network(
    frame: Any,
    *,
    discrete: Iterable[str] = (),
    real: Iterable[str] = (),
    ignore: Iterable[str] = (),
    bins: int | Mapping[str, int | Sequence[float]] | None = None,
    weights: ArrayLike | str | None = None,
    lags: int = 0,
    lengths: ArrayLike | str | None = None,
    score: str = "bic",
    penalty: float = 1.0,
    equivalent_sample_size: float = 1.0,
    pseudo_count: float = 0.5,
    required: Any = (),
    forbidden: Any = (),
    tiers: Iterable[Iterable[str]] = (),
    target: str | None = None,
    start: Any = None,
    max_parents: int | None = None,
    max_width: int | None = None,
    exact: bool | None = None,
    patience: int = 2,
    max_time: float | None = None,
    bootstrap: int = 0,
    progress: bool | Callable[[str], object] = False,
    n_jobs: int | None = 1,
    rng: Seed = None,
) -> NetworkFit:
    """Learn a Bayesian network's arcs and parameters from a table, in which any cell may be a gap.

    Args:
        frame: A pandas, Polars or Arrow frame, a list of dicts, or a dict of columns.
        discrete: Columns to take as discrete, whatever they look like.
        real: Columns to take as real.
        ignore: Columns to leave out.
        bins: Cuts each real column into so many intervals of about equal count. By column, a
            number or the edges.
        weights: How many cases each row, or sequence, stands for; or the name of such a column.
        lags: Learn a slice graph, whose parents may be up to so many steps back: "x[t-1]".
        lengths: With `lags`, the lengths of the sequences, or the name of a column of labels.
        score: "bic", "aic", or a marginal likelihood: "bdeu" and "bge" both mean BDeu for discrete
            variables and BGe for real ones.
        penalty: Multiplies the penalty of BIC or AIC.
        equivalent_sample_size: The weight of BDeu's prior, in rows.
        pseudo_count: Added to each count when the tables are fitted. With 0, nothing is smoothed.
        required: (parent, child) pairs, or a networkx graph.
        forbidden: Likewise.
        tiers: Lists of columns. No arc runs from a later list to an earlier one.
        target: A column that is a parent of all others, as in naive Bayes.
        start: Arcs, a networkx graph or a model, from which the search begins.
        max_parents: The most parents of any variable.
        max_width: The greatest treewidth, which bounds the cost of exact queries.
        exact: Whether to search all networks. By default, where that takes some seconds at most.
        patience: The search ends after so many cycles of annealing that gain nothing.
        max_time: Seconds after which the search gives the best that it has. Fitting comes on top.
        bootstrap: How many resamples to learn from, for the arcs' strengths.
        progress: Show progress on standard error; or a function that is given each line of it.
        n_jobs: Threads, or -1 for all cores. Each runs a search, and their best parts are joined.
        rng: Seeds the search.
    """
    limit = math.inf if max_time is None else number_below("max_time", max_time)
    clock, random = Clock(time.monotonic() + limit), generator(rng)
    rule = _score(score, penalty, equivalent_sample_size)
    pseudo_count, bootstrap = (
        number_below("pseudo_count", pseudo_count),
        count_of("bootstrap", bootstrap, 0),
    )
    bounds = {"max_parents": max_parents, "max_width": max_width}
    most = min([MAX_PARENTS, *(count_of(k, v, 0) for k, v in bounds.items() if v is not None)])
    table = read_table(
        frame, discrete=discrete, real=real, ignore=ignore, bins=bins, weights=weights,
        lengths=lengths, lags=count_of("lags", lags, 0),
    )  # fmt: skip
    nodes = Nodes(table.nodes)
    if exact and len(nodes.names) > MAX_VARIABLES:
        raise DataError(
            f"Exact search takes at most {MAX_VARIABLES} variables, not {len(nodes.names)}. "
            "Leave out `exact`."
        )
    limits = constraints(nodes, required, forbidden, tiers, target, most)
    search = Search(
        limits, exact, count_of("patience", patience, 0), thread_count(n_jobs), None, clock
    )
    if max_width is not None:
        search = replace(
            search, fits=Width(table.sizes, np.ones(len(table.sizes), bool), max_width).fits
        )
    filler = StructuralEM(table, pseudo_count, random)
    _check_required(nodes, search, filler.completed.sample())
    with _reporter(progress) as say:
        search = replace(search, show=lambda value: say(f"score {value:.10g}"))
        parents = filler.settle(search, rule, starting_parents(nodes, start, limits), say)
        scores = rule.of(filler.completed.sample())
        parents, is_best = search.run(scores, parents, random)
        is_best &= not table.has_gaps.any()
        ending = (
            "exact" if is_best else "stopped at the time limit" if clock.expired else "heuristic"
        )
        resampled = _bootstrap(search, rule, filler, bootstrap, random, say)
        say("fitting the parameters")
        fit = filler.fit(parents, search.threads)
    # The graph would otherwise hold EM's starting values, and hand those to whoever extends it.
    fit = replace(fit, model=Model(fit.model.to_graph()))
    return NetworkFit(
        **{item.name: getattr(fit, item.name) for item in fields(fit)},
        score=scores.total(parents),
        exact=is_best,
        search=ending + ", with structural EM" * bool(table.has_gaps.any()),
        columns=table.descriptions,
        arcs=described_arcs(nodes.names, parents, scores, limits, resampled),
    )


def chow_liu(frame: Any, **options: Any) -> NetworkFit:
    """The tree of the greatest likelihood. The options are those of `learn_network`."""
    return learn_network(frame, **{"max_parents": 1, "penalty": 0, **options})


def tree_augmented(frame: Any, target: str, **options: Any) -> NetworkFit:
    """Naive Bayes for `target`, with the best tree among the other columns."""
    return learn_network(frame, **{"max_parents": 2, "penalty": 0, "target": target, **options})


def network_of_arcs(
    frame: Any, names: list[str], arcs: list[tuple[str, str]], weights: str | None
) -> Model:
    """The network that has just these arcs, with starting values, over the named columns."""
    columns = named_columns(frame)[0]
    chosen = {
        name: column_named(columns, "arcs", name) for name in [*names, *filter(None, [weights])]
    }
    with warnings.catch_warnings(action="ignore"):
        first = read_table(chosen, weights=weights)
    kept = {variable.name for variable in first.variables}
    table = read_table(chosen, weights=weights, discrete=[n for n in names if n not in kept])
    nodes = Nodes(table.nodes)
    limits = constraints(nodes, arcs, (), (), None, MAX_PARENTS)
    completed = StructuralEM(table, 0.0, np.random.default_rng(0)).completed
    _check_required(nodes, Search(limits), completed.sample())
    return network(completed, limits.least, 0.0)


def _score(name: str, penalty: float, equivalent_sample_size: float) -> Score:
    if str(name).lower() not in SCORES:
        raise DataError(f"There is no score {name!r}. {nearest_names(str(name), SCORES)}")
    if name.lower() in ("bdeu", "bge") and penalty != 1:
        raise DataError(f"The score {name!r} has no `penalty`. Leave it out, or use BIC.")
    if not number_below("equivalent_sample_size", equivalent_sample_size):
        raise DataError("`equivalent_sample_size` must be above 0.")
    return Score(name.lower(), number_below("penalty", penalty), equivalent_sample_size)


def _check_required(nodes: Nodes, search: Search, sample: Sample) -> None:
    least = search.limits.least
    for child, own in enumerate(least):
        sizes = sample.sizes[[child, *own]]
        moments = 1 if sizes[0] or not sizes.any() else math.comb((sizes == 0).sum() + 2, 2)
        if own and sizes.clip(1).prod(dtype=float) * moments > MAX_ENTRIES:
            raise ModelError(
                f"The required parents of {nodes.names[child]!r} make a table of more than "
                f"{MAX_ENTRIES:,} entries. Require fewer."
            )
    if search.fits and not search.fits(least):
        raise ModelError("The required arcs alone are wider than `max_width`. Raise it.")


def _bootstrap(
    search: Search,
    rule: Score,
    filler: StructuralEM,
    count: int,
    rng: np.random.Generator,
    say: Callable[[str], object],
) -> list[Parents]:
    """Networks of resamples, each searched from nothing. The time limit may leave fewer."""
    single = replace(
        search, exact=False, patience=min(search.patience, 1), threads=1, show=lambda _: None
    )
    seeds, found = rng.spawn(count), dict[int, Parents]()

    def learn(number: int) -> None:
        if not search.clock.is_late():
            sample = filler.one_completion(number).resampled(seeds[number])
            parents = single.run(rule.of(sample), search.limits.least, seeds[number])[0]
            if not search.clock.expired:
                found[number] = parents
                say(f"bootstrap {len(found)} of {count}")

    search.share(learn, count)
    return list(found.values())


@contextmanager
def _reporter(progress: bool | Callable[[str], object]) -> Iterator[Callable[[str], object]]:
    if callable(progress) or not progress:
        yield progress or (lambda line: None)
        return
    from rich.console import Console

    with Console(stderr=True).status("Learning the network") as status:
        yield lambda line: status.update(f"Learning the network: {line}")
