"""Hidden Markov models with hmmlearn's names."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

import pgm
from pgm_models.common.estimator import (
    MAX_ITER,
    TOL,
    Floats,
    Frame,
    RandomState,
    SequenceEstimator,
    component_count,
    generator,
    given_lengths,
    row_count,
    whole_number,
)
from pgm_models.hmm import graphs
from pgm_models.mixtures.graphs import COVARIANCE_AXES, Given

#: Larger whole numbers are labels, such as codes of products, not positions in an alphabet.
_MAX_NUMBERED = 1 << 20


class _Block:
    """A fitted attribute that can be assigned, as in hmmlearn.

    An assigned value is the start of any later fit. Once all are assigned, no fit is needed.
    `axes` has a letter for each: k states, m components, f columns, s symbols, c the covariance's.
    """

    def __init__(
        self, key: str, argument: str, axes: str, read: Callable[[pgm.Model], Floats] | None = None
    ) -> None:
        self.key, self.argument, self.axes, self._read = key, argument, axes, read

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: "HiddenMarkovModel | None", owner: type) -> Any:
        if estimator is None:
            return self
        if not hasattr(estimator, "model_") and self.name in estimator._assigned:
            return estimator._assigned[self.name]
        return self._read(estimator._model) if self._read else estimator._model.parameters[self.key]

    def __set__(self, estimator: "HiddenMarkovModel", value: ArrayLike) -> None:
        estimator._assign(self, pgm.Parameter(value).value)


def _covariance_matrices(model: pgm.Model) -> Floats:
    factor = len(model.graph.repeated) - 1
    return model.graph.factors[factor].family.linear_gaussian(model.sets(factor))[2]


def _compact_covariances(model: pgm.Model) -> Floats:
    value, family = model.parameters["y.covariance"], model.graph.repeated[-1].family
    return value[..., 0] if family.settings()["structure"] == "spherical" else value


class HiddenMarkovModel(SequenceEstimator):
    """What HMM estimators share. Each attribute such as `transmat_` has a start, `transmat_init`.

    A start may be a `pgm.Parameter`, with a prior, zeros or frozen entries. `startprob_init` may be
    "stationary".
    """

    startprob_ = _Block("z.start.probabilities", "start", "k")
    transmat_ = _Block("z.probabilities", "transitions", "kk")
    _blocks: ClassVar[tuple[_Block, ...]]
    #: The attribute whose last axis has the size of what is emitted.
    _sized_by: ClassVar[str] = "means_"
    _assigned: Mapping[str, Any] = {}

    def _template(self, states: int, size: int, **given: Given) -> pgm.Graph:
        raise NotImplementedError

    def _graph(self, frame: Frame) -> pgm.Graph:
        states = component_count(self.n_components, row_count(frame))
        return self._template(states, self.n_features_in_, **self._starts())

    def _starts(self, **known: Any) -> dict[str, Given]:
        starts = {}
        for block in self._blocks:
            start = getattr(self, f"{block.name}init")
            if (value := self._assigned.get(block.name)) is not None:
                start = replace(start, value=value) if isinstance(start, pgm.Parameter) else value
            starts[block] = start
        return {block.argument: v for block, v in self._ordered(starts, **known).items()}

    def _ordered(self, given: dict[_Block, Any], **known: Any) -> dict[_Block, Any]:
        """Values by position. States that have labels keep the order in which they first come."""
        known["k"] = pgm.data.Axis.unnamed(whole_number("n_components", self.n_components))
        spread = COVARIANCE_AXES.get(str(getattr(self, "covariance_type", "")), "")
        if hasattr(self, "n_mix"):
            known["m"] = pgm.data.Axis.unnamed(whole_number("n_mix", self.n_mix))
            spread = spread.replace("k", "km") if "k" in spread else f"k{spread}"
        return {
            block: self._by_label(block.name, value, block.axes.replace("c", spread), **known)
            for block, value in given.items()
        }

    def _assign(self, block: _Block, value: Any) -> None:
        assigned = {**self._assigned, block.name: value}
        given = {own: assigned[own.name] for own in self._blocks if own.name in assigned}
        if hasattr(self, "model_"):
            if block.key == "z.start.probabilities" and self.model_.graph.derived:
                raise pgm.ModelError("A stationary start follows `transmat_`. Assign that instead.")
            emitted = self.model_.variables["y"]
            known = {"s": pgm.data.axis_of(emitted)} if isinstance(emitted, pgm.Discrete) else {}
            self.model_ = self.model_.with_parameters(
                {block.key: self._ordered(given, **known)[block]}
            )
        elif len(assigned) == len(self._blocks):
            sized = assigned[self._sized_by]
            shape = np.shape(getattr(sized, "values", sized))
            size = shape[-1] if len(shape) > 1 else 1
            emitted = pgm.data.Axis.unnamed(size)
            ordered = self._ordered(given, f=emitted, s=emitted)
            graph = self._template(
                self.n_components, size, **{own.argument: v for own, v in ordered.items()}
            )
            self.model_ = pgm.Model(graph)
            self.n_features_in_ = getattr(graph.variables["y"], "dim", 1)
            if labels := emitted.adopted:
                self._name_emissions(labels)
        self._assigned = assigned

    def _name_emissions(self, labels: list[Any]) -> None:
        """An assigned frame's columns name those of the data."""
        if all(isinstance(label, str) for label in labels):
            self.feature_names_in_ = np.array(labels, dtype=object)

    def _ask(self, question: Callable[..., Any], X: Any, y: Any, lengths: ArrayLike | None) -> Any:
        frame = self._frame(X)
        return question(frame, lengths=given_lengths(frame, y, lengths))

    def score_samples(
        self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None
    ) -> tuple[float, Floats]:
        """The total log-likelihood, and the (steps, states) posterior."""
        posterior = self._ask(self._engine.query_sequence, X, y, lengths)
        return float(posterior.log_evidence), np.asarray(posterior["z"])

    def predict_proba(self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None) -> Floats:
        """(steps, states) probabilities, given the whole of each sequence."""
        return self.score_samples(X, y, lengths=lengths)[1]

    def filter_proba(self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None) -> Floats:
        """(steps, states) probabilities, given each sequence up to that step."""
        return np.asarray(self._ask(self._engine.filter_sequence, X, y, lengths)["z"])

    def decode(
        self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None
    ) -> tuple[float, NDArray[np.intp]]:
        """log p(states, X) on the most probable path of states, and that path.

        Gaps, and all else that is hidden, are summed out rather than maximized.
        """
        best = self._ask(partial(pgm.queries.marginal_map, self._engine, "z"), X, y, lengths)
        return best.log_probability, best.state_numbers["z"].astype(np.intp)

    def predict(
        self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None
    ) -> NDArray[np.intp]:
        """The most probable path of states."""
        return self.decode(X, y, lengths=lengths)[1]

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[NDArray[Any], NDArray[np.intp]]:
        """One sequence of (n_samples, columns) emissions, and its states."""
        rng = generator(self.random_state if random_state is None else random_state)
        draws = pgm.sample(self._model, 1, rng=rng, steps=whole_number("n_samples", n_samples))
        return np.reshape(draws["y"], (n_samples, -1)), np.ravel(draws["z"]).astype(np.intp)

    def get_stationary_distribution(self) -> Floats:
        """(states,) the share of the time that the chain spends in each state.

        If it has several closed sets of states, the shares are those from `startprob_`.
        """
        transition = np.asarray(self.transmat_, dtype=np.float64)
        if not hasattr(self, "startprob_"):
            return pgm.Table().stationary({"probabilities": transition})["probabilities"]
        shares = self.startprob_ @ pgm.Table.long_run(transition)
        return np.asarray(shares / shares.sum())


class GaussianHMM(HiddenMarkovModel):
    """An HMM with Gaussian emissions. NaN cells are integrated out.

    `covariance_type` is "diag", "full", "spherical" or "tied". As in hmmlearn, `covars_` is set in
    that type's own shape, and read as (states, columns, columns).
    """

    means_ = _Block("y.mean", "means", "kf")
    covars_ = _Block("y.covariance", "covariances", "c", _covariance_matrices)
    _blocks = (HiddenMarkovModel.startprob_, HiddenMarkovModel.transmat_, means_, covars_)

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        *,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        n_init: int = 1,
        startprob_init: Given = None,
        transmat_init: Given = None,
        means_init: Given = None,
        covars_init: Given = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components, self.covariance_type = n_components, covariance_type
        self.tol, self.max_iter, self.n_init = tol, max_iter, n_init
        self.startprob_init, self.transmat_init = startprob_init, transmat_init
        self.means_init, self.covars_init = means_init, covars_init
        self.random_state, self.n_jobs = random_state, n_jobs

    def _template(self, states: int, size: int, **given: Given) -> pgm.Graph:
        return graphs.gaussian_hmm(states, size, self.covariance_type, **given)


class GMMHMM(HiddenMarkovModel):
    """An HMM whose states each emit from a mixture of `n_mix` Gaussians.

    `weights_` is (states, n_mix) and `means_` is (states, n_mix, columns). `covars_` has the shape
    of its `covariance_type`; "tied" gives each state one matrix.
    """

    weights_ = _Block("m.probabilities", "weights", "km")
    means_ = _Block("y.mean", "means", "kmf")
    covars_ = _Block("y.covariance", "covariances", "c", _compact_covariances)
    _blocks = (HiddenMarkovModel.startprob_, HiddenMarkovModel.transmat_, weights_, means_, covars_)

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        covariance_type: str = "diag",
        *,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        n_init: int = 1,
        startprob_init: Given = None,
        transmat_init: Given = None,
        weights_init: Given = None,
        means_init: Given = None,
        covars_init: Given = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components, self.n_mix, self.covariance_type = n_components, n_mix, covariance_type
        self.tol, self.max_iter, self.n_init = tol, max_iter, n_init
        self.startprob_init, self.transmat_init = startprob_init, transmat_init
        self.weights_init, self.means_init, self.covars_init = weights_init, means_init, covars_init
        self.random_state, self.n_jobs = random_state, n_jobs

    def _graph(self, frame: Frame) -> pgm.Graph:
        component_count(self.n_mix, row_count(frame), "n_mix")
        return super()._graph(frame)

    def _template(self, states: int, size: int, **given: Given) -> pgm.Graph:
        return graphs.mixture_hmm(states, self.n_mix, size, self.covariance_type, **given)


class PoissonHMM(HiddenMarkovModel):
    """An HMM whose columns are independent counts, with (states, columns) rates `lambdas_`."""

    lambdas_ = _Block("y.rate", "rates", "kf")
    _blocks = (HiddenMarkovModel.startprob_, HiddenMarkovModel.transmat_, lambdas_)
    _sized_by = "lambdas_"

    def __init__(
        self,
        n_components: int = 1,
        *,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        n_init: int = 1,
        startprob_init: Given = None,
        transmat_init: Given = None,
        lambdas_init: Given = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components, self.lambdas_init = n_components, lambdas_init
        self.tol, self.max_iter, self.n_init = tol, max_iter, n_init
        self.startprob_init, self.transmat_init = startprob_init, transmat_init
        self.random_state, self.n_jobs = random_state, n_jobs

    def _frame(self, X: Any, *, reset: bool = False) -> Frame:
        counts = self._matrix(X, reset=reset)
        remedy = "A count is a whole number from 0 up."
        self._refuse_cells(counts, (counts < 0) | (counts % 1 > 0), remedy)
        return {"y": counts}

    def _template(self, states: int, size: int, **given: Given) -> pgm.Graph:
        return graphs.poisson_hmm(states, size, **given)


class CategoricalHMM(HiddenMarkovModel):
    """An HMM over one column of symbols, with (states, symbols) probabilities `emissionprob_`.

    Whole numbers from 0 are the symbols 0 to `n_features` - 1; by default there are as many as a
    given `emissionprob_` has, or as the data need. Any other labels are sorted into `categories_`.
    """

    emissionprob_ = _Block("y.probabilities", "emissions", "ks")
    _blocks = (HiddenMarkovModel.startprob_, HiddenMarkovModel.transmat_, emissionprob_)
    _sized_by = "emissionprob_"

    def __init__(
        self,
        n_components: int = 1,
        *,
        n_features: int | None = None,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        n_init: int = 1,
        startprob_init: Given = None,
        transmat_init: Given = None,
        emissionprob_init: Given = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components, self.n_features = n_components, n_features
        self.tol, self.max_iter, self.n_init = tol, max_iter, n_init
        self.startprob_init, self.transmat_init = startprob_init, transmat_init
        self.emissionprob_init = emissionprob_init
        self.random_state, self.n_jobs = random_state, n_jobs

    def _frame(self, X: Any, *, reset: bool = False) -> Frame:
        columns = self._columns(X, reset=reset)
        if len(columns) != 1:
            raise pgm.DataError(f"`X` must have one column of symbols, not {len(columns)}.")
        return {"y": columns.popitem()[1]}

    def _graph(self, frame: Frame) -> pgm.Graph:
        states = component_count(self.n_components, row_count(frame))
        symbols = pgm.data.categories(self._column_names[0], frame["y"])
        if all(type(symbol) is int and 0 <= symbol < _MAX_NUMBERED for symbol in symbols):
            given = self._assigned.get("emissionprob_", self.emissionprob_init)
            given = (given if isinstance(given, pgm.Parameter) else pgm.Parameter(given)).value
            needed = given.shape[-1] if isinstance(given, np.ndarray) else symbols[-1] + 1
            if self.n_features is not None:
                needed = whole_number("n_features", self.n_features)
            elif np.ndim(table := getattr(given, "values", 0)) == 2:
                needed = max(needed, np.shape(table)[-1])
            symbols = list(range(needed))
        self.categories_ = symbols
        starts = self._starts(s=pgm.data.axis_of(pgm.Discrete("y", symbols)))
        return graphs.categorical_hmm(states, symbols, **starts)

    def _name_emissions(self, labels: list[Any]) -> None:
        values = self.startprob_, self.transmat_, self.emissionprob_
        given = dict(zip(("start", "transitions", "emissions"), values, strict=True))
        self.categories_ = labels
        self.model_ = pgm.Model(graphs.categorical_hmm(self.n_components, labels, **given))

    def _template(self, states: int, size: int, **given: Given) -> pgm.Graph:
        self.categories_ = list(range(size))
        return graphs.categorical_hmm(states, size, **given)

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[NDArray[Any], NDArray[np.intp]]:
        names, states = super().sample(n_samples, random_state)
        by_name = {str(symbol): symbol for symbol in self.categories_}
        return np.array([[by_name[name]] for name in names[:, 0]]), states
