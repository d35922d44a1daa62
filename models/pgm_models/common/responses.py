"""The base of estimators whose `family` makes them a classifier or a regressor."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if

import pgm
from pgm_models.common.estimator import Floats
from pgm_models.common.supervised import Supervised, child_variable, refuse_targets


class ByFamily(Supervised):
    """A classifier if `family` is "bernoulli" or "softmax", and else a regressor."""

    family: Any
    _families: ClassVar[tuple[str, ...]] = ("gaussian", "bernoulli", "softmax", "poisson", "gamma")

    @property
    def _is_classifier(self) -> bool:  # type: ignore[override]
        return self.family in ("bernoulli", "softmax")

    @property
    def _allows_many_outputs(self) -> bool:  # type: ignore[override]
        return not self._is_classifier

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self._is_classifier:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_class=self.family == "softmax")
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            tags.target_tags.positive_only = self.family != "gaussian"
        return tags

    def _check_family(self) -> None:
        if self.family not in self._families:
            raise pgm.DataError(f"`family` is one of {list(self._families)}, not {self.family!r}.")

    def _child(self, targets: Any) -> pgm.Variable:
        """The variable `y`, after a check that the family suits the targets."""
        if self.family == "bernoulli" and len(self.classes_) > 2:
            raise pgm.DataError(
                f"Only binary classification is supported by family='bernoulli', but `y` has "
                f"{len(self.classes_)} classes. Use family='softmax'."
            )
        if self._is_classifier:
            return pgm.Discrete("y", len(self.classes_))
        if self.family == "gamma":
            refuse_targets(targets, targets <= 0, "A gamma target is positive.")
        if self.family == "poisson":
            refuse_targets(targets, targets < 0, "A poisson target is not negative.")
            if (targets % 1).any():
                return pgm.Real("y", targets.shape[1])
        return child_variable(self.family, targets.shape[1])

    def predict(self, X: Any) -> Any:
        """The mean of each row's target, or its most probable label."""
        response = self._response(X)
        if self._is_classifier:
            return self.classes_[response.argmax(axis=1)]
        return squeezed(response)

    @available_if(lambda self: self._is_classifier)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """The (rows, classes) probabilities, in the order of `classes_`."""
        return self._response(X).clip(0, 1)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy of a classifier, or the R squared of a regressor."""
        metric = accuracy_score if self._is_classifier else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))


def squeezed(values: Floats) -> Floats:
    """Without the last axis, if there is only one output."""
    return values[..., 0] if values.shape[-1] == 1 else values


def indicators(targets: Any, child: pgm.Variable) -> Floats:
    """What a prediction aims at: (rows, classes) zeros and ones, or the real targets."""
    return np.asarray(np.eye(child.size)[targets] if isinstance(child, pgm.Discrete) else targets)
