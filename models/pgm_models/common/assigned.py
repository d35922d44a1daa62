"""Estimators whose parameters can all be assigned, as starts for a fit or in place of one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

import pgm
from pgm_models.common.estimator import Frame, TemplateEstimator, whole_number
from pgm_models.common.fitted import Attribute
from pgm_models.mixtures.graphs import COVARIANCE_AXES, Given

#: Priors that depend on the fit are renewed at most this often, until the likelihood is steady.
_RENEWALS, _STEADY = 20, 1e-6


class Block(Attribute):
    """An attribute that is an `argument` of the template, and has a start such as `means_init`.

    `axes` has a letter for each: k states, m components, f columns, s symbols, c the covariance's.
    """

    def __init__(self, key: str, argument: str, axes: str, *maps: Callable[..., Any]) -> None:
        super().__init__(key, *maps)
        self.argument, self.axes = argument, axes


class Assignable(TemplateEstimator):
    """An assigned value is the start of any later fit. Once all are assigned, no fit is needed."""

    _blocks: ClassVar[tuple[Block, ...]]
    #: The attribute whose last axis has the size of what is emitted.
    _sized_by: ClassVar[str] = "means_"

    def _template(self, states: int, size: Any, **given: Given) -> pgm.Graph:
        raise NotImplementedError

    def _start(self, block: Block) -> Any:
        """What is given for a block: its argument, with the value of any assignment."""
        start = getattr(self, f"{block.name}init")
        if (value := self._assigned.get(block.name)) is None:
            return start
        return self._valued(start, block.write(self, value))

    @staticmethod
    def _valued(start: Any, value: Any) -> Any:
        return replace(start, value=value) if isinstance(start, pgm.Parameter) else value

    def _ordered(self, given: dict[Block, Any], **known: Any) -> dict[Block, Any]:
        """Values by position. States that have labels keep the order in which they first come."""
        known["k"] = pgm.data.Axis.unnamed(whole_number("n_components", self.n_components))
        spread = COVARIANCE_AXES.get(str(getattr(self, "covariance_type", "")), "")
        if hasattr(self, "n_mix"):
            known["m"] = pgm.data.Axis.unnamed(whole_number("n_mix", self.n_mix))
            spread = spread.replace("k", "km") if "k" in spread else f"k{spread}"
        return {
            block: self._by_label(
                f"{block.name}init" * (block.name not in self._assigned) or block.name,
                value,
                block.axes.replace("c", spread),
                **known,
            )
            for block, value in given.items()
        }

    def _assign(self, block: Any, value: Any) -> None:
        value = pgm.Parameter(value).value
        value = np.array(value, dtype=float) if isinstance(value, np.ndarray) else value
        assigned = {**self._assigned, block.name: value}
        given = {b: b.write(self, assigned[b.name]) for b in self._blocks if b.name in assigned}
        if self._kept is not None:
            graph = self._kept.model.graph
            if block.key == "z.start.probabilities" and graph.derived:
                raise pgm.ModelError("A stationary start follows `transmat_`. Assign that instead.")
            emitted = graph.variables["y"]
            known = {"s": pgm.data.axis_of(emitted)} if isinstance(emitted, pgm.Discrete) else {}
            self._replace(block, {block.key: self._ordered(given, **known)[block]})
        elif len(assigned) == len(self._blocks):
            sized = assigned[self._sized_by]
            shape = np.shape(getattr(sized, "values", sized))
            axis = pgm.data.Axis.unnamed(size := shape[-1] if len(shape) > 1 else 1)
            values = {b.argument: v for b, v in self._ordered(given, f=axis, s=axis).items()}
            self._build(size, axis.adopted, values)
        self._assigned = assigned

    def _build(self, size: int, labels: list[Any] | None, values: dict[str, Any]) -> None:
        """The model of assigned values. An assigned frame's columns name those of the data."""
        model = pgm.Model(self._template(self.n_components, size, **values))
        self.n_features_in_ = size
        if labels and all(isinstance(label, str) for label in labels):
            self.feature_names_in_ = np.array(labels, dtype=object)
        self.model_ = model

    def _fit_blocks(
        self,
        template: Callable[..., pgm.Graph],
        starts: dict[Block, Any],
        frame: Frame,
        priors: Callable[[pgm.Model | None], dict[str, Any]],
        renew: bool,
        **options: Any,
    ) -> Self:
        """Fit under `priors`, by argument. If they depend on the fit, `renew` them from it."""
        given = {
            block.argument: v if isinstance(v, pgm.Parameter | str) else pgm.Parameter(v)
            for block, v in starts.items()
        }

        def graph(model: pgm.Model | None) -> pgm.Graph:
            chosen = {
                name: _under(given[name], prior, name)
                for name, prior in priors(model).items()
                if prior is not None
            }
            return template(**given | chosen)

        first, budget = graph(None), self._max_updates
        try:
            self._run_em(first, frame, **options)
            for _ in range(_RENEWALS * renew):
                if (left := budget - self.n_iter_) <= 0 or not self.converged_:
                    break
                before, history = self._fitted_log_likelihood, self.history_
                start = pgm.Model(graph(self.model_), self.model_.parameters)
                self._run_em(start, frame, **options | {"max_iter": left})
                self.history_ = np.append(history, self.history_[1:])
                self.n_iter_ = len(self.history_) - 1
                if abs(self._fitted_log_likelihood - before) <= _STEADY * self._fitted_rows:
                    break
        finally:
            if self._kept and any(_is_private(b.prior) for b in self.model_.graph.blocks.values()):
                # A saved file can name only proper priors.
                self.model_ = pgm.Model(template(**given), self.model_.parameters)
        return self


def _is_private(prior: Any) -> bool:
    return type(prior).__module__.startswith("pgm_models")


def _under(given: Any, prior: Any, name: str) -> Any:
    if isinstance(given, str):
        raise pgm.ModelError(f"A stationary start follows `transmat_`. Drop the {name}'s prior.")
    if given.prior is not None:
        raise pgm.ModelError(f"The {name} have a prior in their start, and another. Give one.")
    if isinstance(prior, pgm.Dirichlet) and given.zeros is None and given.value is not None:
        # A prior must not fill the zeros of a left-to-right chain.
        zeros = np.asarray(given.value) == 0
        given = replace(given, zeros=zeros) if zeros.any() else given
    return replace(given, prior=prior)
