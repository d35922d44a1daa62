"""Linear dynamical systems: a hidden real state that drifts, seen through noise."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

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
from pgm_models.common.inputs import stacked
from pgm_models.mixtures.graphs import Given
from pgm_models.state_space.answers import Moments
from pgm_models.state_space.graphs import Start, linear_dynamical_system


def _indexed(frame: Frame, source: Any) -> Frame:
    """Arrays under the index of the pandas object that they came from, if they did."""
    if (index := pgm.data.row_labels(source)) is None:
        return frame
    import pandas as pd

    return {name: pd.DataFrame(values, index) for name, values in frame.items()}


def _without_intercept(graph: pgm.Graph, wider: pgm.Model, centre: Floats) -> pgm.Model:
    """The system of `graph` that equals one driven by its inputs less `centre`, and a one."""
    values, states = dict(wider.parameters), graph.variables["x"].dim
    moves, views = values["x.weights"], values["y.weights"]
    drift = moves[:, states:] @ np.append(-centre, 1.0)
    shift = np.linalg.lstsq(moves[:, :states] - np.eye(states), drift)[0]
    values["x.weights"], values["y.weights"] = moves[:, :-1], views[:, :-1]
    values["x.start.mean"] = values["x.start.mean"] + shift
    values["y.mean"] = values["y.mean"] - views[:, :-1] @ np.append(shift, centre)
    return pgm.Model(graph, values)


class DrivenEstimator(SequenceEstimator):
    """A density over real sequences, given any `inputs`."""

    #: The variable that holds the inputs.
    _input = "u"

    def _driven(self, X: Any, inputs: Any, reset: bool = False) -> Frame:
        frame = self._frame(X, reset=reset)
        return {**frame, **self._inputs(inputs, row_count(frame), reset)}

    def _dated(self, X: Any, inputs: Any) -> Frame:
        return _indexed(self._driven(X, inputs), X)

    def _inputs(self, inputs: Any, steps: int, reset: bool = False) -> Frame:
        if inputs is None:
            return {}
        if not reset and self._input not in self.model_.variables.names:
            raise pgm.DataError("This system was fitted without `inputs`. Leave them out.")
        columns = pgm.data.columns_of(inputs)
        values = pgm.data.floats("inputs", stacked(self, "inputs", columns) if columns else inputs)
        if values.ndim not in (1, 2) or len(values) != steps:
            raise pgm.DataError(f"`inputs` has shape {values.shape}. Give a row a step: {steps}.")
        values = values.reshape(steps, -1)
        for row, column in np.argwhere(~np.isfinite(values))[:1].tolist():
            labels = getattr(self, "_labels_of_inputs", ())
            raise pgm.DataError(
                f"Column {labels[column] if column < len(labels) else column!r} of `inputs`, row "
                f"{row}: {values[row, column]} is not allowed. Inputs are not modelled, so fill "
                "their gaps first."
            )
        return {self._input: values}

    def _ahead(self, X: Any, steps: int, inputs: Any, future_inputs: Any) -> Any:
        future = self._inputs(future_inputs, whole_number("steps", steps)) or None
        if future is None and self._input in self.model_.variables.names:
            raise pgm.DataError(f"This system has inputs. Give {steps} rows of `future_inputs`.")
        future = future and _indexed(future, future_inputs)
        ahead = self._engine.forecast(self._dated(X, inputs), steps, inputs=future)["y"]
        return replace(ahead, names=tuple(self._column_names))

    def log_likelihood(
        self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None, inputs: Any = None
    ) -> float:
        """The total log density of the sequences."""
        frame = self._driven(X, inputs)
        scores = self._engine.log_likelihoods(frame, lengths=given_lengths(frame, y, lengths))
        return float(scores.sum())

    def score(
        self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None, inputs: Any = None
    ) -> float:
        """The total log density, as for the other sequence estimators."""
        return self.log_likelihood(X, y, lengths=lengths, inputs=inputs)

    def impute(self, X: Any, lengths: ArrayLike | None = None, *, inputs: Any = None) -> Floats:
        """A copy of `X` with the smoothed mean in each gap."""
        steps = self._engine.query_sequence(self._driven(X, inputs), lengths=lengths)
        means = np.asarray(steps["y"].mean)
        return means[:, 0] if np.ndim(X) == 1 else means


class LinearDynamicalSystem(DrivenEstimator):
    """A linear dynamical system by maximum likelihood. NaN cells are integrated out.

    The parameter arguments are those of `linear_dynamical_system`: starting values, or a
    `pgm.Parameter` to freeze entries. Every method takes `inputs`, (steps, columns), if `fit` did.

    Args:
        n_components: The length of the state.
        start: By default "free" if there are more sequences than that, and else "tied": from
            fewer, the covariance of the first state would collapse.
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        start: Start | None = None,
        transition: Given = None,
        transition_covariance: Given = None,
        emission: Given = None,
        emission_covariance: Given = None,
        offset: Given = None,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        n_init: int | None = None,
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.start = start
        self.transition = transition
        self.transition_covariance = transition_covariance
        self.emission = emission
        self.emission_covariance = emission_covariance
        self.offset = offset
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self, X: Any, y: Any = None, *, lengths: ArrayLike | None = None, inputs: Any = None
    ) -> Self:
        """Fit to (steps, columns) data with NaN for gaps."""
        frame = self._driven(X, inputs, reset=True)
        lengths = given_lengths(frame, y, lengths)
        states = component_count(self.n_components, row_count(frame))
        usual = "free" if lengths is not None and np.size(lengths) > states else "tied"
        start = usual if self.start is None else self.start
        inputs = frame["u"].shape[1] if "u" in frame else 0
        axes = {"k": pgm.data.Axis.unnamed(states), "u": pgm.data.Axis.unnamed(states + inputs)}
        axes["u"] = axes["u"] if inputs else axes["k"]
        noise = {"full": "ff", "diag": "f"}.get(str(self.covariance_type), "")
        shapes = {"transition": "ku", "transition_covariance": "kk", "emission": "fu"}
        shapes |= {"emission_covariance": noise, "offset": "f"}
        given = {n: self._by_label(n, getattr(self, n), own, **axes) for n, own in shapes.items()}
        graph = linear_dynamical_system(
            states,
            self.n_features_in_,
            inputs,
            **given,
            covariance_type=self.covariance_type,
            start=start,
        )
        if isinstance(self.start, str) and self.start == "diffuse" and self._basis_is_free(graph):
            raise pgm.ModelError(
                "With a diffuse start and a free basis for the state, the likelihood has no "
                "maximum. Freeze `emission` with pgm.Parameter(value, frozen=True), or choose "
                "another `start`."
            )
        is_free = all(value is None for value in given.values()) and start in ("free", "tied")
        if inputs and is_free and self.tol:
            return self._run_em(self._aligned(graph, frame, lengths, start), frame, lengths=lengths)
        return self._run_em(graph, frame, lengths=lengths)

    def _aligned(self, graph: pgm.Graph, frame: Frame, lengths: Any, start: Start) -> pgm.Model:
        """A start that does not depend on the origin of the inputs.

        The state has no intercept, so its own origin must make up for theirs, along a ridge that EM
        cannot follow. So fit centred inputs and an intercept, and then move that into the state.
        `history_` and `n_iter_` describe only the run from there.
        """
        u, states = frame["u"], graph.variables["x"].dim
        centre, width = u.mean(axis=0), states + u.shape[1] + 1
        wider = linear_dynamical_system(
            states,
            self.n_features_in_,
            width - states,
            emission=pgm.Parameter(zeros=np.arange(width) == width - 1),
            covariance_type=self.covariance_type,
            start=start,
        )
        data = {**frame, "u": np.column_stack([u - centre, np.ones(len(u))])}
        # Only the final fit's warnings concern the user.
        with warnings.catch_warnings(action="ignore", category=pgm.PgmWarning):
            try:
                fit = pgm.em(wider, data, lengths=lengths, **self._em_settings)
            except pgm.learn.Interrupted as interruption:
                model = _without_intercept(graph, interruption.fit.model, centre)
                interruption.fit = replace(interruption.fit, model=model)
                self._adopt(interruption.fit)
                raise
        return _without_intercept(graph, fit.model, centre)

    @staticmethod
    def _basis_is_free(graph: pgm.Graph) -> bool:
        """Whether any invertible change of the state's coordinates gives an equal fit."""
        blocks = (
            block
            for key, block in graph.blocks.items()
            if key not in ("x.mean", "y.mean", "y.covariance")
        )
        return all(b.frozen is None and b.index is None and b.prior is None for b in blocks)

    @property
    def n_parameters_(self) -> int:
        states = self.model_.variables["x"].dim
        return int(super().n_parameters_ - self._basis_is_free(self.model_.graph) * states**2)

    @property
    def transition_(self) -> Floats:
        """(states, states + inputs)."""
        return np.asarray(self.model_.sets(0)["weights"][0])

    @property
    def transition_covariance_(self) -> Floats:
        """(states, states)."""
        return np.asarray(self.model_.sets(0)["covariance"][0])

    @property
    def emission_(self) -> Floats:
        """(columns, states + inputs)."""
        return np.asarray(self.model_.sets(1)["weights"][0])

    @property
    def emission_covariance_(self) -> Floats:
        """By `covariance_type`: (columns, columns), (columns,) or (1,)."""
        return np.asarray(self.model_.sets(1)["covariance"][0])

    @property
    def offset_(self) -> Floats:
        """(columns,)."""
        return np.asarray(self.model_.sets(1)["mean"][0])

    def smooth(self, X: Any, lengths: ArrayLike | None = None, *, inputs: Any = None) -> Moments:
        """The (steps, states) means and (steps, states, states) covariances given all steps."""
        return Moments.of(self._engine.query_sequence(self._dated(X, inputs), lengths=lengths)["x"])

    def filter(self, X: Any, lengths: ArrayLike | None = None, *, inputs: Any = None) -> Moments:
        """As `smooth`, given each step and those before it alone."""
        steps = self._engine.filter_sequence(self._dated(X, inputs), lengths=lengths)
        return Moments.of(steps["x"])

    def forecast(
        self, X: Any, steps: int = 1, *, inputs: Any = None, future_inputs: Any = None
    ) -> Moments:
        """The means and covariances of the observations in the `steps` steps after `X`."""
        return Moments.of(self._ahead(X, steps, inputs, future_inputs))

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None, *, inputs: Any = None
    ) -> tuple[Floats, Floats]:
        """One sequence of `n_samples` steps: its observations, and its states."""
        steps = whole_number("n_samples", n_samples)
        rng = generator(self.random_state if random_state is None else random_state)
        given = self._inputs(inputs, steps) or None
        draws = pgm.sample(self.model_, 1, rng=rng, given=given, steps=steps)
        return np.reshape(draws["y"], (steps, -1)), np.reshape(draws["x"], (steps, -1))
