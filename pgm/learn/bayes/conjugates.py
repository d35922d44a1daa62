"""All the conjugate posteriors of a graph, and the graphs on which the loop carries them."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from pgm.errors import BudgetError, ModelError, UnknownNameError, UnsupportedError, nearest_names
from pgm.graph.conjugate import Conjugate, Expected, Found, State, setting_key, state_block
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.parameters import Block, Constraint, Prior
from pgm.learn.counting import learned_keys
from pgm.learn.em.m_step import groups
from pgm.threads import Recent

Learned: TypeAlias = str | Iterable[str] | Mapping[str, str | Iterable[str]]


def with_blocks(graph: Graph, blocks: Mapping[str, Block]) -> Graph:
    """The same factors, with some blocks replaced or added."""
    other = copy.copy(graph)
    vars(other).update(blocks={**graph.blocks, **blocks}, kept=Recent(16))
    return other


@contextmanager
def exact_only() -> Iterator[None]:
    """The exact pass's refusal names other engines, which these two methods cannot use."""
    try:
        yield
    except UnsupportedError as error:
        if isinstance(error, BudgetError) or "pgm.engine" not in str(error):
            raise
        raise UnsupportedError(
            f"{str(error).rpartition('. ')[0]}. Variational Bayes and the parameter sampler need "
            "it exact. Use pgm.em, then pgm.learn.laplace or pgm.learn.hamiltonian."
        ) from None


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


class Conjugates:
    """The blocks of a graph that have a posterior in closed form.

    Attributes:
        by_key: The part that holds each.
        points: The other blocks that are learned.
        plain: The graph without the priors of `by_key`.
        carrier: The graph whose models are states.
    """

    def __init__(self, graph: Graph, learn_priors: Learned = ()) -> None:
        self.graph, self.parts = graph, list[Conjugate]()
        for factor in graph.factors:
            if not factor.directed:
                raise UnsupportedError(
                    f"{factor.name} is a potential, whose normalizer leaves no block conjugate. "
                    "Use pgm.learn.laplace or pgm.learn.hamiltonian."
                )
        for block in graph.blocks.values():
            if block.prior is not None:
                block.prior.check_form(block)
        keys = learned_keys(graph)
        for group in groups(graph, keys, {}):
            families = [graph.factors[number].family for number in group.factors]
            # A transition that also sets its start is no longer conjugate.
            is_start = not set(graph.derived.values()).isdisjoint(group.factors)
            if len(set(map(type, families))) == 1 and not is_start:
                self.parts += families[0].conjugates(group)
        self.by_key = {key: part for part in self.parts for key in part.keys}
        self.points = [key for key in keys if key not in self.by_key]
        bare = [key for key in graph.blocks if key not in self.points]
        blocks = {key: replace(graph.blocks[key], prior=None) for key in bare}
        self.plain = with_blocks(graph, blocks)
        self._settings = self._chosen(learn_priors)
        blocks |= {key: block for part in self.parts for key, block in part.blocks.items()}
        self._given = {}
        for key, name in self._settings:
            value, own = getattr(graph.blocks[key].prior, name), setting_key(key, name)
            is_matrix = (
                name == "scale" and value.ndim > 1 and blocks[key].constraint == "covariance"
            )
            kind: Constraint = "real" if name == "mean" else "nonnegative"
            blocks[own] = state_block(own, value.shape, "covariance" if is_matrix else kind)
            self._given[own] = value
        self.carrier = with_blocks(graph, blocks)

    def _chosen(self, learned: Learned) -> list[tuple[str, str]]:
        """The key and the name of each setting that is learned."""
        if not isinstance(learned, Iterable):
            raise ModelError(f"`learn_priors` lists the keys of blocks, and is not {learned!r}.")
        chosen, priors = [], {k: p for k in self.by_key if (p := self.graph.blocks[k].prior)}
        for key in _listed(learned):
            if key not in priors:
                raise UnknownNameError(
                    f"`learn_priors` names {key!r}, which is no free block with a conjugate prior. "
                    + nearest_names(key, priors)
                )
            known = list(priors[key].settings())
            for name in _listed(learned[key]) if isinstance(learned, Mapping) else known:
                if name not in known or not np.isfinite(getattr(priors[key], name)).all():
                    raise ModelError(
                        f"The prior of {key!r} has no finite setting {name!r} to learn. Its "
                        f"settings are {known}."
                    )
                chosen.append((key, name))
        return chosen

    def sharp(self, model: Model) -> Model:
        """The state that stands for a model."""
        state = {**model.parameters, **self._given}
        for part in self.parts:
            state |= part.sharp(model.parameters)
        return model.on(self.carrier).with_valid({k: np.asarray(v) for k, v in state.items()})

    def updated(self, model: Model, found: Found) -> tuple[Model, Found]:
        """Each posterior in turn, and the statistics from which point estimates then learn."""
        state = dict(model.parameters)
        for part in self.parts:
            state |= part.updated(state, found)
            state |= part.learned(state) if self._settings else {}
            found = part.widened(state, found)
        return model.with_valid({key: np.asarray(value) for key, value in state.items()}), found

    def expected(self, state: State) -> dict[int, Expected]:
        """By factor number, with what all the parts say of each."""
        found: dict[int, Expected] = {}
        for part in self.parts:
            for number, own in part.expected(state).items():
                if (other := found.get(number)) is not None:
                    offset: Any = sum(e.offset for e in (own, other) if e.offset is not None)
                    spread = other.spread if own.spread is None else own.spread
                    own = Expected(offset=offset, spread=spread)
                found[number] = own
        return found

    def divergence(self, state: State) -> float:
        return sum(part.divergence(state) for part in self.parts)

    def model(self, state: State, values: State) -> Model:
        """That of the user's graph, with these values for the blocks that have a posterior."""
        return Model(self.graph, {**{key: state[key] for key in self.graph.blocks}, **values})

    def means(self, state: State) -> Model:
        return self.model(state, {key: part.point(state, key) for key, part in self.by_key.items()})

    def drawn(self, state: State, rng: np.random.Generator) -> Model:
        draws = (part.draw(state, 1, rng) for part in self.parts)
        return self.model(state, {key: own[0] for drawn in draws for key, own in drawn.items()})

    def priors(self, state: State) -> dict[str, Prior]:
        """By key, with any settings that were learned."""
        priors = {key: b.prior for key, b in self.graph.blocks.items() if b.prior is not None}
        for key, name in self._settings:
            priors[key] = replace(priors[key], **{name: state[setting_key(key, name)]})
        return priors
