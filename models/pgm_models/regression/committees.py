"""Committees, which average their members, and the split of their error."""

import copy
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import nnls
from scipy.special import logsumexp
from sklearn.base import clone, is_classifier

import pgm
from pgm.display import Summarized, Summary
from pgm_models.common.cases import Cases, fit_versions, row_origins
from pgm_models.common.estimator import Floats, RandomState, generator, whole_number
from pgm_models.common.responses import ByFamily, indicators
from pgm_models.common.supervised import Supervised, row_weights
from pgm_models.regression.estimators import GLM


@dataclass(frozen=True, eq=False, repr=False)
class ErrorSplit(Summarized):
    """A committee's mean squared `error`, which is `member_error - disagreement`.

    Attributes:
        member_error: The weighted mean of `member_errors`.
        disagreement: The weighted mean squared distance of the members from the committee.
        member_errors: Each member's own mean squared error.
    """

    error: float
    member_error: float
    disagreement: float
    member_errors: Floats

    def summary(self) -> Summary:
        rows = [
            ("members' error", self.member_error),
            ("less their disagreement", self.disagreement),
            ("committee's error", self.error),
        ]
        return Summary(f"Squared error of a committee of {len(self.member_errors)}", rows=rows)


@dataclass(eq=False, repr=False)
class Committee(ByFamily):
    """The average of several models of p(y | x). Its `model_` is their mixture.

    Args:
        estimator: A `GLM`, MLP, `RBFNetwork`, `MixtureOfExperts` or `DecisionTree`, or a list of
            them. None is `GLM()`.
        n_members: The copies of a single `estimator`, each with a seed of its own.
        bootstrap: Whether each member sees a resample of the rows, within each class. In a table
            of counts, it is of the cases that the weights count.

    Attributes:
        members_: The fitted estimators.
        weights_: (members,) their shares of the vote, equal unless set by `reweighted`.
        n_iter_: The most iterations that a member took.
    """

    estimator: Any = None
    n_members: int = 10
    _: KW_ONLY
    bootstrap: bool = True
    random_state: RandomState = None

    @property
    def _listed(self) -> list[Any]:
        if isinstance(self.estimator, list | tuple):
            return list(self.estimator)
        return [GLM() if self.estimator is None else self.estimator]

    @property
    def family(self) -> str:
        """The members' family, as far as it says what targets they take."""
        members = [member for member in self._listed if isinstance(member, Supervised)]
        if not members:
            return "gaussian"
        default = "softmax" if is_classifier(members[0]) else "gaussian"
        return str(getattr(members[0], "family", default))

    @property
    def _allows_many_outputs(self) -> bool:  # type: ignore[override]
        return all(getattr(member, "_allows_many_outputs", False) for member in self._listed)

    def _unfitted_members(self) -> list[Any]:
        members = self._listed
        for member in members or [self.estimator]:
            is_conditional = isinstance(member, Supervised) and not member._allows_gaps
            if not is_conditional or getattr(member, "basis", None) is not None:
                raise pgm.DataError(
                    f"A member must be a pgm_models estimator of p(y | x) on the raw columns, not "
                    f"{member!r}. Put any preprocessing before the committee, in a Pipeline."
                )
        if len(set(map(is_classifier, members))) > 1:
            raise pgm.DataError("`estimator` mixes classifiers and regressors. Keep one kind.")
        if not isinstance(self.estimator, list | tuple):
            members *= whole_number("n_members", self.n_members)
        return [clone(member) for member in members]

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit every member. The arguments are theirs."""
        members, rng = self._unfitted_members(), generator(self.random_state)
        x, targets, weights = self._training_rows(X, y, sample_weight)
        origins = row_origins(self, targets, weights)
        strata = targets if self._is_classifier else np.zeros(len(x))
        groups = [np.flatnonzero((strata == s) & (weights > 0)) for s in np.unique(strata)]
        is_table = self.bootstrap and _is_table_of_counts(x, targets, weights, origins)
        if self._is_classifier:
            targets = self.classes_[targets]
        elif targets.shape[1] == 1:
            targets = targets[:, 0]
        for member in members:
            own = weights.copy()
            if is_table:
                for rows in filter(len, groups):
                    total = weights[rows].sum()
                    own[rows] = rng.multinomial(int(total), weights[rows] / total)
            elif self.bootstrap:
                drawn = np.concatenate([rng.choice(rows, len(rows)) for rows in groups])
                own *= np.bincount(drawn, minlength=len(x))
            member.set_params(random_state=int(rng.integers(1 << 31)))
            fit_versions(member, x, targets, own, origins)
        self.members_, self.n_iter_ = members, max(member.n_iter_ for member in members)
        self.model_ = _mixture([member.model_ for member in members])
        return self

    @property
    def weights_(self) -> Floats:
        return self.model_.parameters["member.probabilities"]

    def _member_responses(self, X: Any) -> Floats:
        """(members, rows, outputs or classes)."""
        x = self._inputs(X)
        return np.stack([member._response(x) for member in self.members_])

    def _response(self, X: Any) -> Floats:
        # Asked of `model_`, this would join the hidden variables of all the members.
        return np.tensordot(self.weights_, self._member_responses(X), axes=1)

    def log_likelihoods(self, X: Any, y: Any) -> Floats:
        """Each row's log p(y | x), under the mixture of the members."""
        x = self._inputs(X)
        logs = np.column_stack([member.log_likelihoods(x, y) for member in self.members_])
        return np.asarray(logsumexp(logs, axis=1, b=self.weights_))

    def _residuals(self, X: Any, y: Any, sample_weight: ArrayLike | None) -> Floats:
        """(members, rows * outputs), scaled so that their squares sum to a mean over the rows."""
        responses = self._member_responses(X)
        rows = responses.shape[1]
        targets = indicators(self._known_targets(y, rows), self.model_.variables["y"])
        weights = row_weights(sample_weight, rows)
        scaled = (responses - targets) * np.sqrt(weights / weights.sum())[:, None]
        return np.asarray(scaled.reshape(len(responses), -1))

    def error_split(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> ErrorSplit:
        """The squared error, summed over outputs; for labels, that is the Brier score."""
        residuals, shares = self._residuals(X, y, sample_weight), self.weights_
        joint, own = shares @ residuals, np.square(residuals).sum(axis=1)
        disagreement = shares @ np.square(residuals - joint).sum(axis=1)
        return ErrorSplit(float(joint @ joint), float(shares @ own), float(disagreement), own)

    def reweighted(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """A copy whose `weights_` give the least squared error on these rows, best held out."""
        residuals = self._residuals(X, y, sample_weight)
        root = np.linalg.qr(residuals.T / (np.linalg.norm(residuals) or 1.0), mode="r")
        # The w >= 0 with the least |R w|**2 + (sum(w) - 1)**2 is a multiple of the best shares.
        shares = nnls(np.vstack([root, np.ones(len(residuals))]), np.eye(len(root) + 1)[-1])[0]
        changed: Self = copy.copy(self)
        changed.model_ = self.model_.with_parameters(
            {"member.probabilities": shares / shares.sum()}
        )
        return changed


def _is_table_of_counts(x: Floats, targets: Any, weights: Floats, origins: Any) -> bool:
    """Whether each row is a cell of categories, listed once, whose weight counts its cases."""
    if (weights % 1).any() or weights.max() == 1 or weights.sum() > 2**53:
        return False
    cases = Cases.of(x, targets, weights, origins)
    return len(cases.x) == np.count_nonzero(weights) and bool(cases.draws.max() > 1)


def _mixture(models: Sequence[pgm.Model]) -> pgm.Model:
    """member -> y, where each model keeps its own hidden variables and keys under a prefix."""
    if len(kinds := {model.variables["y"] for model in models}) > 1:
        raise pgm.DataError(
            f"The members model y as {sorted(map(repr, kinds))}. Give them one `family`."
        )
    member = pgm.Discrete("member", len(models))
    factors = [pgm.conditional(member, pgm.Table(np.full(len(models), 1 / len(models))))]
    for number, model in enumerate(models):
        graph = model.to_graph().renamed({"x": "x", "y": "y"}, prefix=f"m{number}.")
        factors += [
            _only_for(factor, member, number) if factor.scope[-1].name == "y" else factor
            for factor in graph.factors
        ]
    return pgm.Model(pgm.Graph(factors))


def _only_for(factor: pgm.Factor, member: pgm.Discrete, state: int) -> pgm.Factor:
    """The factor under one more switch, which selects none of its parameters."""
    own = tuple(range(len(factor.switches)))
    given = dict.fromkeys(factor.family.shapes(factor.signature), pgm.Parameter())
    parameters = {
        name: replace(parameter, by=own if parameter.by is None else parameter.by)
        for name, parameter in {**given, **factor.parameters}.items()
    }
    when = {**factor.when, len(own): (state,)}
    return replace(factor, switches=(*factor.switches, member), when=when, parameters=parameters)
