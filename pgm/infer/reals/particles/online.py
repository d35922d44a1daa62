"""Particle filtering one step at a time."""

import copy

import numpy as np

from pgm.data.encoding import Evidence as Findings
from pgm.data.encoding import encode_evidence
from pgm.errors import ConvergenceWarning, UnsupportedError, warn
from pgm.graph.model import Model
from pgm.infer.posterior import Posterior
from pgm.infer.reals.answers import answer
from pgm.infer.reals.cells import Cells
from pgm.infer.reals.method import Evidence
from pgm.infer.reals.particles.filtering import Filter, evidence_of
from pgm.infer.reals.particles.method import FilteredBeliefs, degeneracy
from pgm.infer.reals.particles.propagation import Propagator


class OnlineParticles:
    """The posterior of each step given the steps so far. `copy.copy` forks it.

    Attributes:
        steps: How many steps it has taken.
        log_evidence: The estimated log probability of all their evidence.
        effective_size: That of the latest step's particles.
    """

    def __init__(self, model: Model, particles: int, seed: int, marginalize: bool) -> None:
        self.model, self.steps, self.log_evidence = model, 0, 0.0
        self.effective_size, self._seed = float(particles), seed
        self._settings = particles, marginalize
        self._filter: Filter | None = None

    def __repr__(self) -> str:
        return f"<Particle filter after {self.steps} steps, log evidence {self.log_evidence:.6g}>"

    def update(self, evidence: Findings | None = None) -> Posterior:
        """Take the next step. With no evidence it predicts; an error changes nothing."""
        graph = self.model.graph
        cells = Cells(graph, encode_evidence(graph, evidence))
        running = copy.copy(self._filter) or Filter(
            Propagator(self.model, cells, *self._settings),
            np.random.Generator(np.random.SFC64([self._seed, 0])),
        )
        running.rng, propagator = copy.deepcopy(running.rng), running.propagator
        found = running.update(*next(evidence_of(cells)), self.steps)
        rng, steps = np.random.default_rng([self._seed, self.steps]), np.array([self.steps])
        beliefs = FilteredBeliefs(propagator, cells, [(0, found)].copy, rng, steps)
        beliefs.add(0, found)
        self._filter, self.effective_size = (
            running,
            min(found.size, found.lasting, propagator.count),
        )
        self.steps, self.log_evidence = self.steps + 1, self.log_evidence + found.log_density
        if doubt := degeneracy(found, propagator.count, self.steps - 1):
            warn(doubt, ConvergenceWarning)
        is_exact = found.is_exact and not beliefs.is_drawn
        method = f"particle filter with {propagator.count:,} particles" * (not is_exact)
        total = Evidence(
            np.array([self.log_evidence]), _no_error, method, doubt, self.effective_size
        )
        return answer(graph, total, beliefs, 0, False)


def _no_error() -> tuple[np.ndarray, float]:
    raise UnsupportedError("An online filter keeps no rows to run again. Use filter_sequence.")
