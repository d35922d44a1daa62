"""Checks a family of distributions against itself: each method against `log_prob`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import strategies as st

from pgm.arrays import Array, FloatArray
from pgm.errors import ModelError
from pgm.graph.factors import Factor, conditional, potential
from pgm.graph.family import Family, Params
from pgm.graph.graph import Graph
from pgm.graph.parameters import Block, Constraint
from pgm.graph.variables import Count, Discrete, Variable
from pgm.strategies.arrays import parameter_values
from pgm.verify.checks.densities import check_density, check_forms
from pgm.verify.checks.search import Passed, require, search

_ROWS = 60


def check_family(
    family: Family,
    child: Variable | Iterable[Variable],
    inputs: Iterable[Variable] = (),
    *,
    parameters: st.SearchStrategy[Params] | None = None,
    examples: int = 15,
    seed: int = 0,
) -> Passed:
    """Test a family at random parameters and regressors.

    Its density must integrate to one, and its samples follow that density. Of the methods that it
    defines, `init` must give valid parameters, `gradient` match finite differences, and `update`
    never lower the weighted likelihood. `moments`, `log_table`, `linear_gaussian` and
    `log_odds` or `hazard` must agree with `log_prob`.

    The total is found to 1e-5 by a sum or by quadrature, or for a real vector to a few percent by
    importance sampling. Samples face binomial tests on 20,000 draws. Outside its support,
    `log_prob` must give minus infinity or NaN.

    Args:
        family: An instance. Any parameter values that it holds are ignored.
        child: The variable that it models, or a list of them for an undirected family.
        inputs: Its regressors.
        parameters: A strategy for dicts of blocks. By default, moderate values in each block's
            declared range.
        examples: How many parameter sets to try.
        seed: Chooses them, and the data.

    Raises:
        CheckError: An `AssertionError` with the simplest failing parameters found.
    """
    if not isinstance(family, Family):
        raise ModelError(f"check_family needs an instance of a pgm.Family, not {family!r}.")
    join: Any = conditional if family.directed else potential
    declared = join(child, family, inputs=inputs)
    factor = Factor(declared.family, declared.children, inputs=declared.inputs)
    graph = Graph([factor])
    blocks = {name: graph.blocks[binding.key] for name, binding in graph.bindings[0].items()}
    if parameters is None:
        values = {name: parameter_values(b.shape, b.constraint) for name, b in blocks.items()}
        parameters = st.fixed_dictionaries(values)

    def check(params: Params) -> Iterator[str]:
        rng = np.random.default_rng(seed)
        params = {name: block.shaped(params[name]) for name, block in blocks.items()}
        rows = _rows(factor, params, rng)
        if family.directed:
            yield from check_density(factor, params, rows.x[:1], rng)
        yield from check_forms(factor, params, rows.y, rows.x)
        if family.has("init"):
            start = family.init(factor.signature, rows.y, rows.x, rows.weights, rng)
            _require_valid("init", start, blocks)
            yield "init is valid"
        if family.has("gradient"):
            _check_gradient(rows, params, blocks, rng)
            yield "gradient matches finite differences"
        if family.has("update"):
            _check_update(rows, params, blocks, rng)
            yield "update never lowers the likelihood"

    strategy = st.fixed_dictionaries({"params": parameters})
    return search(type(family).__name__, strategy, check, examples, seed)


@dataclass(frozen=True, eq=False)
class _Rows:
    family: Family
    y: Array
    x: FloatArray
    weights: FloatArray

    def likelihood(self, params: Params) -> float:
        logs = self.family.log_prob(params, self.y, self.x)
        require(np.shape(logs) == (_ROWS,), f"log_prob has shape {np.shape(logs)}, not (rows,).")
        counted = self.weights > 0
        return float(self.weights[counted] @ logs[counted])


def _rows(factor: Factor, params: Params, rng: np.random.Generator) -> _Rows:
    """The family's own draws under uneven weights, some zero, so that ignoring them shows."""

    def regressor(variable: Variable) -> Array:
        if isinstance(variable, Discrete):
            return rng.integers(variable.size, size=_ROWS)
        shape = (_ROWS, variable.width)
        return (
            rng.integers(3, size=shape)
            if isinstance(variable, Count)
            else rng.uniform(-1, 1, shape)
        )

    x = factor.design([regressor(variable) for variable in factor.signature.inputs], _ROWS)
    if factor.directed:
        y = np.asarray(factor.family.sample(params, x, rng))
        child = factor.signature.child
        shape = (_ROWS,) if isinstance(child, Discrete) else (_ROWS, child.width)
        require(y.shape == shape, f"sample has shape {y.shape} for {_ROWS} rows, not {shape}.")
    else:
        y = factor.target([regressor(variable) for variable in factor.signature.children], _ROWS)
    rows = _Rows(factor.family, y, x, rng.exponential(size=_ROWS) * (rng.random(_ROWS) > 0.1))
    require(
        np.isfinite(rows.likelihood(params)), "log_prob is not finite at the family's own draws."
    )
    return rows


def _require_valid(method: str, params: Params, blocks: Mapping[str, Block]) -> None:
    for name, block in blocks.items():
        if 0 in block.shape:
            continue
        require(name in params, f"{method} gave no value for the block {name!r}.")
        shape = np.shape(params[name])
        require(shape == block.shape, f"{method} gave {name!r} shape {shape}, not {block.shape}.")
        try:
            block.check(np.asarray(params[name]))
        except ModelError as error:
            require(False, f"{method} gave invalid parameters. {error}")


def _direction(value: FloatArray, constraint: Constraint, rng: np.random.Generator) -> FloatArray:
    """A random change of which any small multiple keeps a block in its range."""
    noise = rng.uniform(-1, 1, value.shape)
    if constraint == "covariance":
        variances, axes = np.linalg.eigh(value)
        root = axes * np.sqrt(variances.clip(0))[..., None, :]
        return np.asarray(root @ (noise + noise.mT) @ root.mT / (2 * value.shape[-1]))
    if constraint == "simplex":
        return np.asarray(value * (noise - (value * noise).sum(axis=-1, keepdims=True)))
    scale = {"nonnegative": value, "probability": value * (1 - value)}.get(constraint, 1.0)
    return np.asarray(noise * scale)


def _check_gradient(
    rows: _Rows, params: Params, blocks: Mapping[str, Block], rng: np.random.Generator
) -> None:
    gradient = rows.family.gradient(params, rows.y, rows.x, rows.weights)
    size = 1 + abs(rows.likelihood(params))
    for name, block in blocks.items():
        if 0 in block.shape:
            continue
        shape = np.shape(gradient.get(name, ()))
        require(shape == block.shape, f"gradient gave {name!r} shape {shape}, not {block.shape}.")
        for _ in range(3):
            direction = _direction(params[name], block.constraint, rng)
            claimed = float((gradient[name] * direction).sum())
            # One-sided differences bracket the slope even at a kink, such as a rectifier's.
            below, here, above = (
                rows.likelihood({**params, name: params[name] + step * direction})
                for step in (-1e-6, 0.0, 1e-6)
            )
            low, high = sorted([(here - below) / 1e-6, (above - here) / 1e-6])
            slack = 1e-7 * size + 1e-6 * abs(claimed)
            require(
                low - slack <= claimed <= high + slack,
                f"Along a direction in {name!r}, gradient gives a slope of {claimed:.6g}, but "
                f"finite differences give {(low + high) / 2:.6g}.",
            )


def _check_update(
    rows: _Rows, params: Params, blocks: Mapping[str, Block], rng: np.random.Generator
) -> None:
    """A wrong update may still beat a poor start, so start again from just above its result."""
    for _ in range(3):
        new = {**params, **rows.family.update(params, rows.y, rows.x, rows.weights)}
        _require_valid("update", new, blocks)
        before, after = rows.likelihood(params), rows.likelihood(new)
        require(
            after >= before - 1e-8 * (1 + abs(before)),
            f"update lowered the weighted log-likelihood from {before:.9g} to {after:.9g}.",
        )
        params = _climbed(rows, new, blocks, rng)


def _climbed(
    rows: _Rows, params: Params, blocks: Mapping[str, Block], rng: np.random.Generator
) -> Params:
    """Parameters no worse than these, by a short random search."""
    best = rows.likelihood(params)
    for step in (0.1, 0.03, 0.01, 0.003, 0.001):
        for name, block in blocks.items():
            change = step * _direction(np.asarray(params[name]), block.constraint, rng)
            for value in (params[name] + change, params[name] - change):
                if (likelihood := rows.likelihood({**params, name: value})) > best:
                    params, best = {**params, name: value}, likelihood
    return params
