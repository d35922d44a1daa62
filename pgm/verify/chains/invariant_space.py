"""Proves two automata equal when no merging of states relates them, only a change of basis.

The backward vectors of both lie in a space that every letter maps into itself, and the automata
are equal if their starts agree on it. A basis of that space has entries of both signs, so its
errors are absolute. They bound a log-ratio only where no word is much rarer than its two halves
suggest, which holds if every state can follow every other. The bound is to first order.
"""

import math
from typing import NamedTuple

import numpy as np

from pgm.arrays import FloatArray
from pgm.verify.chains.automaton import Automaton

_EPSILON = float(np.finfo(np.float64).eps)
#: A new direction that is shorter than this may be rounding, so the space may be complete.
_SMALL = 1e-7
_MAX_STATES, _MAX_ENTRIES, _MAX_NEWTON = 512, 1 << 23, 1 << 23


class _Dense(NamedTuple):
    """An automaton after its first letter, which leaves the start behind.

    Attributes:
        firsts: (letters, states) forward vectors of one letter.
        matrices: (letters, states, states).
        evenness: The least ratio of two entries of a backward vector.
    """

    firsts: FloatArray
    matrices: FloatArray
    evenness: float


def bound_by_basis(a: Automaton, b: Automaton, letters: int, allowed: float) -> float:
    """A bound on the log-ratio for each letter of a word, or infinity. All ends must weigh 1."""
    size = a.size + b.size
    if size > _MAX_STATES or letters * size**2 > _MAX_ENTRIES:
        return math.inf
    ours, theirs = _dense(a, letters), _dense(b, letters)
    if ours is None or theirs is None:
        return math.inf
    cut = ours.firsts.shape[1]
    size, evenness = cut + theirs.firsts.shape[1], min(ours.evenness, theirs.evenness)
    matrices = np.zeros((letters, size, size))
    matrices[:, :cut, :cut], matrices[:, cut:, cut:] = ours.matrices, theirs.matrices
    firsts = np.hstack([ours.firsts, -theirs.firsts])
    firsts = firsts[firsts.any(axis=1)]
    matrices = matrices[matrices.any(axis=(1, 2))]
    firsts /= np.abs(firsts).sum(axis=1, keepdims=True)
    least = matrices.sum(axis=2).min(axis=1)
    if not (len(least) and least.all()):
        return math.inf
    # Each letter is scaled so that no word is rarer than `evenness` times its halves.
    matrices /= least[:, None, None]
    end = np.ones(size)

    def bound(basis: FloatArray) -> float:
        images = matrices @ basis
        errors = [images - basis @ (basis.T @ images), firsts @ basis]
        worst = sum(np.linalg.norm(error, axis=-1).max() for error in errors)
        worst += np.abs(end - basis @ (basis.T @ end)).max() + 4 * _EPSILON * np.abs(images).max()
        return float(2 * math.sqrt(size) * worst / evenness)

    basis = end[:, None] / math.sqrt(size)
    rest, tries = (matrices @ basis)[:, :, 0] / matrices.sum(axis=2).max(axis=1)[:, None], 3
    while basis.shape[1] < size and tries:
        rest -= rest @ basis @ basis.T
        lengths = np.linalg.norm(rest, axis=1)
        if lengths.max() < _SMALL:
            tries -= 1
            found = min(bound(basis), bound(_refined(basis, matrices, firsts, end)))
            if found <= allowed or not lengths.max():
                return found
        new = rest[lengths.argmax()] / lengths.max()
        new -= basis @ (basis.T @ new)
        basis = np.column_stack([basis, new / np.linalg.norm(new)])
        images = matrices @ basis[:, -1] / matrices.sum(axis=2).max(axis=1)[:, None]
        rest = np.vstack([rest, images])
    return math.inf


def _dense(automaton: Automaton, letters: int) -> _Dense | None:
    """None unless a letter that leads to a state from one state leads there from all."""
    logs = np.concatenate([automaton.weight, automaton.start[automaton.start > -np.inf]])
    if automaton.end.any() or not automaton.edges or np.abs(logs).max() > 150:
        return None
    matrices = np.zeros((letters, automaton.size, automaton.size))
    cells = automaton.letter, automaton.source, automaton.target
    np.add.at(matrices, cells, np.exp(automaton.weight))
    entered = np.unique(automaton.target)
    firsts = (np.exp(automaton.start) @ matrices)[:, entered]
    matrices = matrices[:, entered][:, :, entered]
    low, high = matrices.min(axis=1), matrices.max(axis=1)
    evenness = float((low[high > 0] / high[high > 0]).min(initial=1.0))
    return _Dense(firsts, matrices, evenness) if evenness else None


def _refined(
    basis: FloatArray, matrices: FloatArray, firsts: FloatArray, end: FloatArray
) -> FloatArray:
    """One Newton step towards a space that is invariant, holds `end`, and is blind to `firsts`."""
    size, rank = basis.shape
    if (len(matrices) + 2) * (rank * (size - rank)) ** 2 > _MAX_NEWTON:
        return basis
    others = np.linalg.qr(basis, mode="complete")[0][:, rank:]
    inner, outer = np.eye(rank), np.eye(size - rank)
    rows = [
        np.kron(others.T @ m @ others, inner) - np.kron(outer, (basis.T @ m @ basis).T)
        for m in matrices
    ]
    rows += [np.kron(firsts @ others, inner), -np.kron(outer, end @ basis)]
    errors = np.concatenate([others.T @ matrices @ basis, firsts @ basis, end @ others], axis=None)
    step = np.linalg.lstsq(np.vstack(rows), -errors, rcond=1e-9)[0]
    return np.asarray(np.linalg.qr(basis + others @ step.reshape(-1, rank))[0])
