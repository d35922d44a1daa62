"""Multilayer perceptrons as estimators, with weight decay that the evidence can set."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

import pgm
from pgm.errors import warn
from pgm_models.common.cases import Cases, row_origins
from pgm_models.common.estimator import Floats, RandomState, generator, whole_number
from pgm_models.common.responses import squeezed
from pgm_models.common.supervised import (
    Supervised,
    center_and_spread,
    nonnegative_number,
    row_weights,
    sole_factor,
)
from pgm_models.neural.decay import cross_validated_decay
from pgm_models.neural.graphs import mlp
from pgm_models.neural.layers import Layers

#: The evidence starts from each of these decays and shares of the targets' variance as noise. The
#: first leads to smooth networks; the second keeps units alive where that would leave a line.
_EVIDENCE_STARTS = ((0.5, 0.5), (0.01, 0.05))
#: The fixed decay of the output biases under the evidence, which needs every prior to be proper.
_BROAD_DECAY = 0.01
#: A fitted residual variance stays above this share of the targets' own.
_MIN_VARIANCE = 1e-12
#: A network whose log odds or standardized means vary less than this ignores its inputs.
_FLAT_RANGE = 1e-2
_VARIANCE = "y.dispersion"


class _Run(NamedTuple):
    """One restart, of which the highest `score` is kept."""

    score: float
    model: pgm.Model
    decay: dict[Any, Any]
    history: Floats
    n_iter: int
    converged: bool


@dataclass(eq=False, repr=False)
class _Network(Supervised):
    """The fit that the classifier and the regressor share."""

    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str = "tanh"
    _: KW_ONLY
    alpha: float | str = "cv"
    solver: str = "l-bfgs"
    n_init: int = 1
    max_iter: int = 1000
    tol: float = 1e-6
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 20
    batch_size: int | str = "auto"
    learning_rate: str = "adaptive"
    learning_rate_init: float | None = None
    momentum: float = 0.9
    verbose: bool | int = False
    random_state: RandomState = None

    @property
    def _by_evidence(self) -> bool:
        if not isinstance(self.alpha, str) or self.alpha == "cv":
            return False
        if self.alpha != "evidence":
            raise pgm.DataError(f"`alpha` is a number, 'cv' or 'evidence', not {self.alpha!r}.")
        if self.early_stopping:
            raise pgm.DataError("The evidence needs no held-out rows. Set early_stopping=False.")
        return True

    def _best_run(self, x: Floats, y: NDArray[Any], weights: Floats, **options: Any) -> _Run:
        """The fit of `mlp` with these options, in a network that centres and scales its inputs."""
        center, scale = center_and_spread(x, weights)
        if not isinstance(self.alpha, str):
            # Scaling up a narrow column would scale up its decay, and slow the optimizer.
            scale = scale.clip(min(np.sqrt(nonnegative_number("alpha", self.alpha)), 1.0))
        build = partial(
            mlp, x.shape[1], self.hidden_layer_sizes, activation=self.activation, **options
        )
        graph, bare = build(center=center, scale=scale), build()
        rng = generator(self.random_state)
        whole_number("max_iter", self.max_iter)
        if self.learning_rate not in ("adaptive", "constant", "invscaling"):
            raise pgm.DataError(
                "`learning_rate` names a schedule. Give `learning_rate_init` a rate."
            )
        cases = Cases.of(x, y, weights, row_origins(self, y, weights))
        held_out, alpha = None, self.alpha
        if self.early_stopping:
            shares = _held_out_shares(self.validation_fraction, cases, rng)
            held, cases = cases.part(shares), cases.part(1 - shares)
            held_out = {"x": (held.x - center) / scale, "y": held.targets}, held.weights
        x, y, weights = cases.x, cases.targets, cases.weights
        # The search runs on inputs that are scaled once, and not in every evaluation.
        cases = cases._replace(x=(x - center) * np.reciprocal(scale))
        frame, units = {"x": cases.x, "y": y}, 1.0 if alpha == "cv" else scale
        tol = nonnegative_number("tol", self.tol) * len(weights)
        runs = []
        for _ in range(whole_number("n_init", self.n_init)):
            start = pgm.learn.initialize(graph, {"x": x, "y": y}, weights=weights, rng=rng)
            objective = pgm.learn.Objective(start.on(bare), frame, weights=weights)
            if self._by_evidence:
                runs += [self._settle(objective, *start) for start in _EVIDENCE_STARTS]
                continue
            model = _with_variance(objective.model, 1.0)
            decays, keys = partial(_decays, model, units), _weight_keys(model)
            if alpha == "cv":
                alpha = cross_validated_decay(model, cases, decays, keys, rng)
            self.alpha_ = float(alpha)
            objective = objective.at(model, decay=decays(self.alpha_), keys=keys)
            runs.append(self._climb(objective, held_out, tol, rng))
        best = max(runs, key=lambda run: run.score)
        best = best._replace(model=best.model.on(graph))
        self.n_iter_, self.history_, self.converged_ = best.n_iter, best.history, best.converged
        self.loss_curve_ = (-best.history / weights.sum()).tolist()
        self.loss_, self.n_layers_ = min(self.loss_curve_), len(_weight_keys(best.model)) // 2 + 1
        if not best.converged and tol > 0:
            warn(
                f"The network had not converged after {self.n_iter_} iterations. Raise `max_iter` "
                "or `alpha`.",
                pgm.ConvergenceWarning,
            )
        if self._by_evidence and _is_flat(best.model, x):
            warn(
                "The evidence favours a network that ignores its inputs: the rows are too few or "
                "too noisy to show a pattern. To fit them anyway, give `alpha` a number."
            )
        return best

    def _climb(
        self, objective: "pgm.learn.Objective", held_out: Any, tol: float, rng: np.random.Generator
    ) -> _Run:
        """Minimize the error plus the decay, with any constant variance held at 1."""
        model, batch = objective.model, 200 if self.batch_size == "auto" else self.batch_size
        validation = held_out and pgm.learn.Objective(model, held_out[0], weights=held_out[1])
        fit = pgm.learn.optimize(
            objective,
            "l-bfgs" if self.solver == "lbfgs" else self.solver,
            max_iter=self.max_iter,
            tol=tol,
            validation=validation,
            patience=self.n_iter_no_change,
            batch_size=whole_number("batch_size", batch),
            learning_rate=self.learning_rate_init,
            momentum=self.momentum,
            callback=_print_loss if self.verbose else None,
            rng=rng,
            warn=False,
        )
        score = (fit.history if validation is None else fit.validation_history).max()
        return _Run(score, fit.model, objective.decay, fit.history, fit.n_iter, fit.converged)

    def _settle(self, objective: "pgm.learn.Objective", first: float, noise: float) -> _Run:
        """Let the evidence set the variance, and the decay of every block but the output biases."""
        model = _with_variance(objective.model, noise)
        *groups, output_bias, last = _weight_keys(model)
        decay: dict[Any, Any] = dict.fromkeys([*groups, last], first) | {output_bias: _BROAD_DECAY}
        fit = pgm.learn.maximize_evidence(
            objective.at(model, decay=decay),
            groups=[*groups, last],
            noise=model.parameters.keys() & {_VARIANCE},
            max_iter=self.max_iter,
            warn=False,
        )
        rounds = len(fit.history)
        return _Run(fit.log_evidence, fit.model, fit.decay, fit.history, rounds, fit.converged)

    def _keep(self, model: pgm.Model, decay: dict[Any, Any], *rows: Any) -> Self:
        self.model_, self.decay_ = model, decay
        self.__dict__.pop("posterior_", None)
        self.__dict__.pop("log_evidence_", None)
        if self._by_evidence:
            self.posterior_ = self._laplace(*rows)
            self.log_evidence_ = self.posterior_.log_evidence
        return self

    def laplace(
        self, X: Any, y: Any, sample_weight: ArrayLike | None = None
    ) -> "pgm.learn.Laplace":
        """The Gaussian posterior of the weights, given the rows of `fit`, for error bars."""
        x = self._inputs(X)
        return self._laplace(x, self._known_targets(y, len(x)), row_weights(sample_weight, len(x)))

    def _laplace(self, x: Floats, y: NDArray[Any], weights: Floats) -> "pgm.learn.Laplace":
        keys = _weight_keys(self.model_)
        objective = pgm.learn.Objective(
            self.model_, {"x": x, "y": y}, weights=weights, decay=self.decay_, keys=keys
        )
        return pgm.learn.laplace(objective, curvature="outer-product", warn=False)

    #: Each layer's (inputs, units) weights, the first in the units of `X`, and its biases.
    coefs_ = Layers("weights")
    intercepts_ = Layers("bias")


class MLPClassifier(ClassifierMixin, _Network):  # type: ignore[misc]
    """A multilayer perceptron that minimizes cross-entropy.

    Args:
        hidden_layer_sizes: The number of units in each hidden layer.
        activation: "tanh", "logistic", "relu" or "identity".
        alpha: Adds `alpha / 2 * sum(weights**2)` to the total cross-entropy, with free biases. "cv"
            chooses it by cross-validation, for the weights of the scaled inputs. With
            "evidence", each layer's weights and biases get the decay that the evidence favours.
        solver: A method of `pgm.learn.optimize`, unless `alpha` is "evidence".
        n_init: The number of restarts. The best objective, validation score or evidence is kept.
        max_iter: The most steps, epochs or rounds of the evidence.
        tol: Stop when steps gain less than this for each row.
        early_stopping: Whether to hold out `validation_fraction` of the rows, and stop on them
            after `n_iter_no_change` steps with no gain.
        batch_size, learning_rate_init, momentum: For the solvers "adam", "sgd" and "momentum".
        learning_rate: Any of scikit-learn's schedules. The rate is always cut when steps stall.

    Attributes:
        alpha_: The number that was given or that "cv" chose.
        decay_: The precision of the Gaussian prior on each block of `model_`.
        posterior_: With "evidence", the Laplace approximation; its `predict` gives error bars.
        log_evidence_: With "evidence", the log evidence.
    """

    _is_classifier = True

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (rows, columns) inputs and a label, of any type, for each row."""
        x, codes, weights = self._training_rows(X, y, sample_weight)
        classes = len(self.classes_)
        distribution, outputs = ("bernoulli", 1) if classes == 2 else ("softmax", classes)
        run = self._best_run(x, codes, weights, distribution=distribution, outputs=outputs)
        self._keep(run.model, run.decay, x, codes, weights)
        is_unbounded = self.alpha == 0 and not self.early_stopping
        if is_unbounded and (self.predict_proba(X).argmax(axis=1) == codes)[weights > 0].all():
            warn(
                "The classes are separable by this network, so the likelihood has no maximum and "
                "the weights are arbitrarily large. Set `alpha` above 0.",
                pgm.ConvergenceWarning,
            )
        return self

    def predict_proba(self, X: Any) -> Floats:
        """The (rows, classes) probabilities under the most probable weights."""
        return self._response(X)

    def predict_log_proba(self, X: Any) -> Floats:
        """Their logs."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable label of each row."""
        positions = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[positions])


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, _Network):  # type: ignore[misc]
    """A multilayer perceptron with Gaussian noise on each of its outputs.

    The arguments and attributes are those of `MLPClassifier`. A numeric `alpha` is weighed against
    half the sum of squared errors of the standardized targets, or against minus the log-likelihood
    if `heteroscedastic`, which lets the variance depend on the input.
    """

    _allows_many_outputs = True

    heteroscedastic: bool = field(default=False, kw_only=True)

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to (rows, columns) inputs and (rows,) or (rows, outputs) targets."""
        x, targets, weights = self._training_rows(X, y, sample_weight)
        center, spread = center_and_spread(targets, weights)
        standard = (targets - center) / spread
        options = {"outputs": targets.shape[1], "heteroscedastic": self.heteroscedastic}
        run = self._best_run(x, standard, weights, **options)
        model, decay = run.model, run.decay
        if not (self._by_evidence or self.heteroscedastic):
            family, params = sole_factor(model)
            residuals = standard - family.predictor(params, x)
            variance = np.average(residuals**2, axis=0, weights=weights).clip(_MIN_VARIANCE)
            model = model.with_parameters({_VARIANCE: variance})
            decay = {key: np.divide(value, variance.mean()) for key, value in decay.items()}
        return self._keep(*_in_units(model, decay, center, spread), x, targets, weights)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The means and, if asked, the standard deviation of a new target about each.

        That includes the uncertainty of the weights only if `alpha` is "evidence".
        """
        mean = squeezed(self._response(X))
        if not return_std:
            return mean
        if hasattr(self, "posterior_"):
            return mean, squeezed(self.posterior_.predict(self._inputs(X)).sd)
        family, params = self._factor
        variances = np.diagonal(family.moments(params, self._inputs(X))[1], axis1=1, axis2=2)
        return mean, squeezed(np.sqrt(variances))


def _weight_keys(model: pgm.Model) -> list[str]:
    """The keys of each layer's bias and weights, in order."""
    return [key for key in model.graph.blocks if key != _VARIANCE]


def _decays(model: pgm.Model, scale: Any, alpha: float) -> dict[Any, Any]:
    """`alpha` for every weight, with the first layer's measured per `scale` of its inputs."""
    return dict.fromkeys(_weight_keys(model)[1::2], alpha) | {
        "y.weights1": alpha / np.square(scale)
    }


def _print_loss(model: pgm.Model, objective: float) -> None:
    print(f"loss = {-objective:.8g}")


def _with_variance(model: pgm.Model, variance: float) -> pgm.Model:
    return model.with_parameters({_VARIANCE: variance}) if _VARIANCE in model.parameters else model


def _in_units(
    model: pgm.Model, decay: dict[Any, Any], center: Floats, spread: Floats
) -> tuple[pgm.Model, dict[Any, Any]]:
    """The model and prior of `center + spread * y`, from those of y."""
    values = dict(model.parameters)
    *_, bias, matrix = _weight_keys(model)
    if _VARIANCE in values:
        values[_VARIANCE] = values[_VARIANCE] * spread**2
    else:
        center = np.append(center, 2 * np.log(spread))
        spread = np.append(spread, np.ones_like(spread))
    values[bias], values[matrix] = center + spread * values[bias], spread[:, None] * values[matrix]
    decay = decay | {matrix: decay[matrix] / spread[:, None] ** 2}
    if bias in decay:
        # Decay pulls towards zero, so it is widened to stay broad about the targets' mean.
        decay[bias] = decay[bias] / (spread**2 + center**2)
    return model.with_parameters(values), decay


def _is_flat(model: pgm.Model, x: Floats) -> bool:
    family, params = sole_factor(model)
    return bool(np.ptp(family.predictor(params, x), axis=0).max() < _FLAT_RANGE)


def _held_out_shares(fraction: Any, cases: Cases, rng: np.random.Generator) -> Floats:
    candidates = np.arange(len(cases.leaders))
    count = int(np.ceil(nonnegative_number("validation_fraction", fraction) * len(candidates)))
    if not 0 < count < len(candidates):
        raise pgm.DataError(
            f"`validation_fraction` is {fraction}, which leaves no rows to fit or none to "
            "validate. Choose it between 0 and 1, or give more rows."
        )
    held = np.isin(candidates, rng.choice(candidates, count, replace=False))
    shares = cases.dealt(held.astype(np.intp), [1 - fraction, fraction], rng)[1]
    # By chance, a few draws may all go one way.
    return np.asarray(shares if 0 < shares.mean() < 1 else 1.0 * held[cases.origins])
