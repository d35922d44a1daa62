"""Runs chains to a posterior with error bars."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray
from pgm.errors import BudgetError, UnsupportedError
from pgm.infer.approximate import ApproximatePosterior, Layout
from pgm.infer.marginal import Marginal, RealMarginal, labelled
from pgm.infer.sampling.chains import Chains
from pgm.infer.sampling.diagnostics import (
    MAX_R_HAT,
    MIN_EFFECTIVE_SIZE,
    BatchMeans,
    batch_lengths,
    inference_data,
)
from pgm.infer.sampling.traps import probe
from pgm.plan.approximate.sites import Sites

#: The most values that are traced at once, and the most entries of a joint table.
_TRACE_ENTRIES, _JOINT_ENTRIES = 1 << 21, 1 << 26


class ByVariable(Mapping[str, FloatArray]):
    """A figure for each state, or real entry, of each variable or plate, in its belief's shape."""

    def __init__(self, sites: Sites, layout: Layout, values: FloatArray) -> None:
        """`values` has one for each of all states, then, if any is real, one for each site."""
        self._sites, self._layout, self._values = sites, layout, values

    def __getitem__(self, name: str) -> FloatArray:
        sites, members = self._sites, self._sites.named(name)
        states = sites.sizes[members.flat[0]]
        at = sites.slot[members] + np.arange(states) if states else sites.slot[-1] + members
        return np.asarray(self._values[at[0] if self._layout == "case" else at])

    def __iter__(self) -> Iterator[str]:
        return iter(self._sites.graph.variables.names)

    def __len__(self) -> int:
        return len(self._sites.graph.variables)


def traces(chains: Chains, betas: FloatArray, watched: IntArray) -> Iterator[FloatArray]:
    """A run's (chains, sweeps, watched) values, in pieces of bounded size."""
    step = max(1, _TRACE_ENTRIES // max(len(chains.codes) * len(watched), 1))
    for first in range(0, len(betas), step):
        yield chains.run(betas[first : first + step], watched)


class SampledPosterior(ApproximatePosterior):
    """Averages over chains. `log_evidence` is None; see `pgm.AnnealedImportance`.

    Marginals average conditional probabilities, not draws. A joint that was not kept is found by
    running the same chains again.

    Attributes:
        error, effective_size, r_hat: By variable, in the shape of its marginal or mean: the Monte
            Carlo standard error, the effective sample size, and the split R-hat.
    """

    method = "Gibbs sampling"

    def __init__(
        self,
        burnt_in: Callable[[], Chains],
        layout: Layout,
        sweeps: int,
        beta: float,
        keep_draws: bool,
    ) -> None:
        """`burnt_in` gives the same chains on each call."""
        self._burnt_in, self._layout, self._sweeps, self._beta = burnt_in, layout, sweeps, beta
        chains = burnt_in()
        self._sites = sites = chains.grounding.sites
        self._kept: Array | None = None
        means = self._sample(chains, keep_draws)
        chains.log_weights()
        states = int(sites.slot[-1])
        variance = (means.mean * (1 - means.mean)).clip(0)
        variance[states:] = 0.0
        variance[states + self._real] = self._covariances[self._pairs[0] == self._pairs[1]]
        found = means.diagnose(variance)
        self._means = found.mean[states:]
        complaint, stays = "", np.ones(len(sites.sizes))
        if beta < np.inf and sites.hidden.any():
            complaint = self._complaint(found.r_hat, found.effective_size)
            if not complaint:
                stays, errors, complaint = probe(chains, found.mean, sweeps, beta)
                found.error[states:] = np.hypot(found.error[states:], errors)
        # A state that no chain visited may still take up one stay in so many draws.
        unseen = np.repeat(sites.hidden * stays, sites.sizes) / means.draws
        found.error[:states] = np.hypot(found.error[:states], unseen)
        self.error, self.effective_size, self.r_hat = (
            ByVariable(sites, layout, values) for values in found[1:]
        )
        diagnostics = {
            "chains": len(chains.codes),
            "sweeps": sweeps,
            "max_r_hat": float(found.r_hat.max(initial=1)),
            "min_effective_size": float(found.effective_size.min(initial=means.draws)),
            "max_error": float(found.error.max(initial=0)),
            "blocked_variables": int(chains.blocked.sum()),
        }
        probabilities = found.mean[:states]
        super().__init__(sites, layout, probabilities, None, self._joint, diagnostics, complaint)

    def _sample(self, chains: Chains, keep_draws: bool) -> BatchMeans:
        sites, count = self._sites, len(chains.codes)
        self._real = real = np.flatnonzero(sites.hidden & (sites.sizes == 0))
        self._pairs = first, second = _pairs_within_vectors(sites, real)
        watched = np.arange(len(sites.sizes)) if keep_draws else real
        means = BatchMeans(count, int(sites.slot[-1]) + len(sites.reals), self._sweeps)
        origin, products, kept = chains.reals[0, real], np.zeros(len(first)), []
        compact = (
            np.float64 if len(sites.reals) else np.min_scalar_type(-sites.sizes.max(initial=1))
        )
        for length in batch_lengths(self._sweeps):
            totals = (sites.reals * length)[None].repeat(count, axis=0)
            for trace in traces(chains, np.full(length, self._beta), watched):
                if keep_draws:
                    kept.append(trace.astype(compact))
                if not len(real):
                    continue
                values = trace[..., real] if keep_draws else trace
                totals[:, real] += values.sum(axis=1)
                centred = (values - origin).reshape(count * trace.shape[1], -1)
                for part in np.array_split(centred, 1 + len(first) // len(real)):
                    products += np.einsum("np,np->p", part[:, first], part[:, second])
            batch = chains.take_probabilities(length)
            means.add(np.hstack([batch, totals / length]) if totals.size else batch, length)
        shift = means.mean[sites.slot[-1] + real] - origin
        self._covariances = products / means.draws - shift[first] * shift[second]
        self._kept = np.concatenate(kept, axis=1) if keep_draws else None
        return means

    def _complaint(self, r_hat: FloatArray, sizes: FloatArray) -> str:
        sites, states = self._sites, self._sites.slot[-1]

        def label(at: Any) -> str:
            site = np.searchsorted(sites.slot, at, "right") - 1 if at < states else at - states
            return sites.label(site)

        remedy = "Do not rely on these beliefs: run more sweeps, or use pgm.JunctionTree."
        if r_hat.max() > MAX_R_HAT:
            worst = f"R-hat is {r_hat.max():.3g} for {label(r_hat.argmax())}"
            return f"The chains have not mixed: {worst}. {remedy}"
        if sizes.min() < MIN_EFFECTIVE_SIZE:
            worst = f"{label(sizes.argmin())} has only {sizes.min():.0f} effective samples"
            return f"The chains have not mixed: {worst}. {remedy}"
        return ""

    def _values(self, watched: IntArray) -> Iterator[Array]:
        """(draws, *watched's shape) values, in pieces."""
        if self._kept is not None:
            yield self._kept[..., watched].reshape(-1, *watched.shape)
            return
        for trace in traces(self._burnt_in(), np.full(self._sweeps, self._beta), watched.ravel()):
            yield trace.reshape(-1, *watched.shape)

    def _joint(self, numbers: tuple[int, ...]) -> Marginal | RealMarginal:
        sites, row = self._sites, 0 if self._layout == "case" else slice(None)
        members = np.concatenate([sites.every(number) for number in numbers], axis=1)
        shape = sites.sizes[members[0]].tolist()
        draws = self._sweeps * self.diagnostics["chains"]
        if not shape[0]:
            mean = self._means[members]
            if len(numbers) == 1:
                return RealMarginal(mean[row], self._own_covariance(members)[row])
            parts = (np.einsum("dri,drj->rij", v - mean, v - mean) for v in self._values(members))
            return RealMarginal(mean[row], (sum(parts, np.zeros(1)) / draws)[row])
        if len(members) * np.prod(shape, dtype=float) > _JOINT_ENTRIES:
            raise BudgetError("This joint table is too large. Ask for fewer variables at once.")
        counts = np.zeros((len(members), *shape))
        for values in self._values(members):
            np.add.at(counts, (np.arange(len(members)), *np.moveaxis(values, 2, 0).astype(int)), 1)
        return labelled(counts[row] / draws, [self.graph.variables[number] for number in numbers])

    def _own_covariance(self, members: IntArray) -> FloatArray:
        count, (first, second) = len(self._sites.sizes), self._pairs
        known = np.append(self._real[first] * count + self._real[second], count**2)
        wanted = members[:, :, None] * count + members[:, None, :]
        at = np.searchsorted(known, wanted)
        return np.where(known[at] == wanted, np.append(self._covariances, 0.0)[at], 0.0)

    @cached_property
    def draws(self) -> dict[str, Array]:
        """Values or state numbers by variable or plate: (chains, sweeps, rows, members, entries).

        Rows are there only for cases or steps, members for a plate, and entries for a vector.
        """
        if self._kept is None:
            raise UnsupportedError("The draws were not kept. Query with keep_draws=True.")
        result = {}
        for group in self.graph.variables.groups:
            members = self._sites.named(group.name)
            discrete = self._sites.sizes[members.flat[0]] > 0
            members = members[..., 0] if members.shape[-1] == 1 else members
            values = self._kept[..., members[0] if self._layout == "case" else members]
            result[group.name] = (
                values.astype(np.int32) if discrete and values.dtype.kind == "f" else values
            )
        return result

    def to_arviz(self) -> Any:
        """The kept draws of the hidden variables, as ArviZ's `InferenceData`."""
        sites = self._sites
        hidden = {k: v for k, v in self.draws.items() if sites.hidden[sites.named(k)].any()}
        return inference_data(hidden)


def _pairs_within_vectors(sites: Sites, real: IntArray) -> tuple[IntArray, IntArray]:
    """All ordered pairs of positions in `real` that are entries of one vector, sorted."""
    vector = sites.head(real)
    low, high = np.searchsorted(vector, vector), np.searchsorted(vector, vector, "right")
    first = np.repeat(np.arange(len(real)), high - low)
    return first, np.arange(len(first)) - np.searchsorted(first, first) + low[first]
