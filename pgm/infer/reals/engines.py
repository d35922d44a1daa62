"""The engines for hidden real variables, with the exact engine's methods."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from pgm.arguments import count_of, generator, number_below
from pgm.arrays import FloatArray, Seed
from pgm.data.encoded import Data
from pgm.data.encoding import Evidence as Findings
from pgm.data.encoding import encode, encode_evidence
from pgm.data.rows import Rows
from pgm.errors import (
    ConvergenceWarning,
    DataError,
    ImpossibleEvidenceError,
    ModelError,
    UnsupportedError,
    warn,
)
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.graph.statistics import Expectations
from pgm.graph.variables import Count, Real
from pgm.infer import ancestral
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.infer.exact.workspace import Workspace
from pgm.infer.frames import Columns, keeps_rows
from pgm.infer.imputation import Impossible, Imputer, around_impossible
from pgm.infer.normalization import normalized
from pgm.infer.posterior import Posterior
from pgm.infer.reals.answers import WithQuantiles, answer
from pgm.infer.reals.laplace import LaplacePass
from pgm.infer.reals.method import Beliefs, Evidence, Method
from pgm.infer.reals.particles.method import ParticlePass
from pgm.infer.reals.particles.online import OnlineParticles
from pgm.infer.reals.quadrature.refinement import QuadraturePass
from pgm.lower.plates import Plates

Question = TypeVar("Question", bound=Callable[..., Any])
_INTERVAL_DRAWS = 2000


class Doubtful(Exception):
    """Carries an answer that a better engine may replace."""

    def __init__(self, doubt: str, found: Any) -> None:
        self.doubt, self.found = doubt, found


def _vouched(found: Any, doubt: str) -> Any:
    if doubt:
        raise Doubtful(doubt, found)
    return found


def _whole(found: Any) -> Any:
    """The junction tree refuses a real variable's posterior only when it is looked up."""
    if isinstance(found, Posterior):
        variables = found.graph.variables
        for variable in map(variables.__getitem__, variables.starts[:-1]):
            if isinstance(variable, Real | Count):
                found[variable.name]
    return found


def in_turn(question: Question) -> Question:
    """Ask each of an engine's `candidates`, up to the first that answers without a doubt."""

    @functools.wraps(question)
    def ask(self: "RealEngine", *arguments: Any, **options: Any) -> Any:
        doubts, refusals = list[tuple[Any, Doubtful]](), list[UnsupportedError]()
        for engine in self.candidates or [self]:
            own = getattr(type(engine), question.__name__, None)
            try:
                if own is not None:
                    found = getattr(own, "alone", own)(engine, *arguments, **options)
                    self.answered_by = engine
                    return _whole(found) if isinstance(engine, JunctionTree) else found
            except Doubtful as doubtful:
                doubts.append((engine, doubtful))
            except UnsupportedError as error:
                refusals.append(error)
        if not doubts:
            raise refusals[0] if len(refusals) == 1 else none_can(refusals)
        self.answered_by, first = doubts[0]
        warn(first.doubt, ConvergenceWarning)
        return first.found

    vars(ask)["alone"] = question
    return cast(Question, ask)


def none_can(refusals: Sequence[UnsupportedError]) -> UnsupportedError:
    reasons = dict.fromkeys(str(error).replace("pgm.engine", "pgm.Gibbs") for error in refusals)
    return UnsupportedError("\n".join(["No engine can answer.", *reasons]))


class RealEngine(Imputer):
    """Its methods are those of `JunctionTree`. Posteriors add `method`, `error` and `mean_error`.

    Attributes:
        candidates: If `pgm.engine` made it, the engines that each question goes to in turn.
        answered_by: The engine that gave the latest answer.
    """

    candidates: Sequence[Any] = ()
    answered_by: Any = None

    def __init__(self, model: Model, max_memory: float | str | None) -> None:
        if not isinstance(model, Model):
            raise ModelError(
                f"{type(self).__name__} needs a pgm.Model, not a {type(model).__name__}. Wrap a "
                "graph in pgm.Model(graph), or pass fit.model."
            )
        self.model, self.max_memory = model, max_memory

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self.model.variables)} variables>"

    def __getattr__(self, name: str) -> Any:
        """What only the exact engine offers, such as `most_probable`."""
        if self.candidates and not name.startswith("_"):
            return getattr(self.candidates[0], name)
        raise AttributeError(f"{type(self).__name__} has no {name!r}.")

    def method(self, graph: Graph, data: Data) -> Method:
        """The approximation for a plain graph."""
        raise NotImplementedError

    def _lowered(self, data: Data) -> tuple[Method, Model, Plates | None]:
        graph = self.model.graph
        if not graph.views or data.rows <= (data.groups is None):
            return self.method(graph, data), self.model, None
        plates = Plates(graph, data)
        return self.method(plates.graph, plates.data), self.model.on(plates.graph), plates

    def _evidence(self, data: Data) -> Evidence:
        method, model, _ = self._lowered(data)
        return method.evidence(model)

    def _answer(self, data: Data, filtered: bool, rows: int | slice, steps: bool) -> Any:
        method, model, plates = self._lowered(data)
        evidence, beliefs = method.beliefs(model, filtered)
        found = answer(self.model.graph, evidence, beliefs, rows, steps, plates)
        return _vouched(found, evidence.doubt)

    def _plain(self) -> Graph:
        if self.model.graph.is_slice:
            raise UnsupportedError(
                "This graph is one slice of a sequence. Use query_sequence and its kin, or query "
                "model.unroll(steps)."
            )
        return self.model.graph

    def _sequences(self, frame: Any, lengths: ArrayLike | None) -> Data:
        data = encode(self.model.graph, frame, lengths=lengths)
        return encode(self.model.graph, data, lengths=[data.rows]) if data.lengths is None else data

    @in_turn
    def query(self, evidence: Findings | None = None) -> Posterior:
        """Every marginal and log P(e)."""
        found: Posterior = self._answer(encode_evidence(self._plain(), evidence), False, 0, False)
        return found

    @in_turn
    def log_evidence(self, evidence: Findings | None = None) -> float:
        found = self._evidence(encode_evidence(self._plain(), evidence))
        return float(_vouched(float(found.logs[0]), found.doubt))

    @keeps_rows
    @in_turn
    def query_cases(self, frame: Any, *, impossible: Impossible = "stop") -> Posterior:
        """The posterior of each row, in which any cell may be missing."""
        ask = functools.partial(self._answer, filtered=False, rows=slice(None), steps=False)
        return cast(
            Posterior, around_impossible(self, encode(self._plain(), frame), impossible, ask)
        )

    @in_turn
    def log_likelihoods(self, frame: Any, *, lengths: ArrayLike | None = None) -> FloatArray:
        """log P(e | inputs) of each case or sequence."""
        graph, doubts = self.model.graph, [""]

        def log_z(data: Data) -> FloatArray:
            found = self._evidence(data)
            doubts.append(found.doubt)
            return found.logs

        logs = normalized(graph, encode(graph, frame, lengths=lengths), log_z)
        return np.asarray(_vouched(logs, max(doubts)))

    @in_turn
    def log_evidences(self, frame: Any, *, lengths: ArrayLike | None = None) -> FloatArray:
        """`log_evidence` for each case or sequence: with potentials, log Z given it."""
        found = self._evidence(encode(self.model.graph, frame, lengths=lengths))
        return np.asarray(_vouched(found.logs, found.doubt))

    @in_turn
    def expectations(
        self, frame: Any, *, lengths: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> Expectations:
        """The log-likelihood and each factor's expected statistics: one E-step."""
        data = encode(self.model.graph, frame, lengths=lengths, weights=weights)
        method, model, plates = self._lowered(data)
        found = method.expectations(model)
        return cast(
            Expectations, _vouched(plates.expectations(found) if plates else found, found.doubt)
        )

    @keeps_rows
    @in_turn
    def query_sequence(
        self, frame: Any, *, lengths: ArrayLike | None = None, impossible: Impossible = "stop"
    ) -> Posterior:
        """Smoothing: the posterior of each step given its whole sequence."""
        data = self._sequences(frame, lengths)
        return cast(Posterior, around_impossible(self, data, impossible, self._smoothed))

    def _smoothed(self, data: Data) -> Any:
        return self._answer(data, False, slice(None), True)

    @keeps_rows
    @in_turn
    def filter_sequence(self, frame: Any, *, lengths: ArrayLike | None = None) -> Posterior:
        """Filtering: the posterior of each step given the steps up to it."""
        data = self._sequences(frame, lengths)
        return cast(Posterior, self._answer(data, True, slice(None), True))

    @in_turn
    def forecast(self, frame: Any, steps: int, *, inputs: Any = None) -> Posterior:
        """The posterior of the `steps` steps after one sequence. `inputs` has a row for each."""
        count_of("steps", steps)
        graph, past = self.model.graph, self._sequences(frame, None)
        future = encode(graph, [{}] * steps if inputs is None else inputs)
        if future.rows != steps:
            raise DataError(f"`inputs` has {future.rows} rows. Give one for each step: {steps}.")
        data = encode(graph, past.followed_by(future), lengths=[past.rows + steps])
        try:
            found, doubt = self._forecast(data, past.rows), ""
        except Doubtful as doubtful:
            found, doubt = doubtful.found, doubtful.doubt
        found.rows = Rows.of(frame).continued(past.rows, steps, inputs)
        return cast(Posterior, _vouched(found, doubt))

    def _forecast(self, data: Data, first: int) -> Any:
        return self._answer(data, False, slice(first, None), True)

    def _sampled(self, data: Data, n: int, rng: Seed) -> tuple[Columns, str]:
        count_of("n", n)
        random = generator(rng)
        method, model, plates = self._lowered(data)
        evidence, draws = method.draws(model, n, random)
        filled = draws.data(n, random)
        return ancestral.decoded(
            self.model.graph, plates.tables(filled) if plates else filled
        ), evidence.doubt

    @in_turn
    def sample(self, n: int, evidence: Findings | None = None, *, rng: Seed = None) -> Columns:
        """`n` draws from the posterior, which are resampled and so may repeat."""
        data = encode_evidence(self._plain(), evidence)
        return cast(Columns, _vouched(*self._sampled(data, n, rng)))

    @keeps_rows
    @in_turn
    def sample_sequence(
        self, frame: Any, n: int = 1, *, lengths: ArrayLike | None = None, rng: Seed = None
    ) -> Columns:
        """`n` paths from the posterior, as an (n, steps, ...) array for each variable."""
        data = self._sequences(frame, lengths)
        columns, doubt = self._sampled(data, n, rng)
        paths = {name: own.reshape(n, data.rows, *own.shape[1:]) for name, own in columns.items()}
        return cast(Columns, _vouched(Columns(paths, self.model.variables, axes=2), doubt))

    def online(self) -> OnlineParticles:
        """A particle filter that takes one step at a time, in bounded memory."""
        for engine in (self, *self.candidates):
            if isinstance(engine, ParticleFilter):
                return OnlineParticles(
                    self.model, engine.particles, engine.seed, engine.marginalize
                )
        raise UnsupportedError(f"{type(self).__name__} needs all rows. Use pgm.ParticleFilter.")


class Quadrature(RealEngine):
    """Adaptive Gauss-Hermite quadrature, for factors that span up to about three hidden reals.

    Args:
        tol: Nodes are added until the log-likelihood moves by less than this for each integral.
        max_memory: The budget of the discrete pass.
    """

    def __init__(
        self, model: Model, *, tol: float = 1e-6, max_memory: float | str | None = None
    ) -> None:
        super().__init__(model, max_memory)
        self.tol = number_below("tol", tol)

    def method(self, graph: Graph, data: Data) -> Method:
        return QuadraturePass(graph, data, Workspace(self.max_memory), self.tol, searches=True)

    def _forecast(self, data: Data, first: int) -> Any:
        """Nodes give the moments. Draws give the intervals, which are seldom Gaussian."""
        evidence, beliefs = self.method(self.model.graph, data).beliefs(self.model, False)
        both = WithQuantiles(beliefs, functools.partial(self._drawn, data))
        return _vouched(
            answer(self.model.graph, evidence, both, slice(first, None)), evidence.doubt
        )

    def _drawn(self, data: Data) -> Beliefs | None:
        for kind in (LaplacePass, ParticlePass):
            with contextlib.suppress(UnsupportedError, ImpossibleEvidenceError):
                method = kind(self.model.graph, data, Workspace(self.max_memory), _INTERVAL_DRAWS)
                evidence, beliefs = method.beliefs(self.model, kind is ParticlePass)
                if not evidence.doubt:
                    return beliefs
        return None


class GaussianApproximation(RealEngine):
    """Laplace's approximation to the hidden reals, corrected by importance sampling.

    It suits chains and large groups with one mode and no hidden discrete variable.

    Args:
        draws: How many importance draws.
    """

    def __init__(
        self,
        model: Model,
        draws: int = 1000,
        *,
        rng: Seed = None,
        max_memory: float | str | None = None,
    ) -> None:
        super().__init__(model, max_memory)
        self.draws, self.seed = count_of("draws", draws, 16), int(generator(rng).integers(1 << 62))

    def method(self, graph: Graph, data: Data) -> Method:
        return LaplacePass(graph, data, Workspace(self.max_memory), self.draws, self.seed)


class ParticleFilter(RealEngine):
    """Sequential Monte Carlo for any slice graph. The same question gets the same answer.

    Args:
        particles: How many go from one step to the next.
        marginalize: Sum and integrate out what the graph allows. False is the bootstrap filter.
    """

    def __init__(
        self,
        model: Model,
        particles: int = 1000,
        *,
        rng: Seed = None,
        marginalize: bool = True,
        max_memory: float | str | None = None,
    ) -> None:
        super().__init__(model, max_memory)
        self.particles, self.marginalize = count_of("particles", particles, 2), marginalize
        self.seed = int(generator(rng).integers(1 << 62))

    def method(self, graph: Graph, data: Data, first_row: int = 0) -> Method:
        settings = Workspace(self.max_memory), self.particles, self.seed, self.marginalize
        return ParticlePass(graph, data, *settings, first_row, graph is not self.model.graph)

    def _smoothed(self, data: Data) -> Any:
        """Paths would add noise where everything can be summed and integrated out."""
        if self.marginalize and not self.candidates:
            try:
                exact = JunctionTree(self.model, max_memory=self.max_memory, max_time=1.0)
                return _whole(exact.query_sequence(data))
            except UnsupportedError:
                pass
        return super()._smoothed(data)

    def _forecast(self, data: Data, first: int) -> Any:
        evidence, beliefs = self.method(self.model.graph, data, first).beliefs(self.model, True)
        found = answer(self.model.graph, evidence, beliefs, slice(first, None))
        return _vouched(found, evidence.doubt)
