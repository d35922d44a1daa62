"""Tiny graphs in which one cause drives a few items, in each form that the grid's columns need."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array

import pgm
from pgm import LinearGaussian, Parameter, Table, conditional

ROWS = 12


def fixed(value):
    return Parameter(value, frozen=True)


@dataclass(frozen=True, eq=False)
class World:
    """The start of the cause has the key "cause". Each item has one free block, under its name."""

    cause: pgm.Variable
    item: Callable  # name -> variable
    factor: Callable  # child, its block, cause, **options -> conditional
    value: list
    prior: pgm.Prior | None = None
    given: dict = field(default_factory=dict)

    def graph(self, items="ab", *, tied=False, frozen=False, plate=False, chain=False):
        cause, value = self.cause, np.array(self.value, float)
        if isinstance(cause, pgm.Discrete):
            start = Table(Parameter([0.6, 0.4], key="cause", prior=self.prior))
            move = conditional(cause, Table(fixed([[0.9, 0.1], [0.3, 0.7]])), switch=[cause.prev])
        else:
            start = LinearGaussian(Parameter(0.2, key="cause"), covariance=fixed(0.5))
            drift = LinearGaussian(fixed(0.0), fixed(0.7), fixed(0.3))
            move = conditional(cause, drift, inputs=[cause.prev])
        mask = frozen and np.arange(value.size).reshape(value.shape) == 0
        if plate:
            block = Parameter([value] * len(items), key="y", prior=self.prior)
            leaves = [self.factor(pgm.Plate(self.item("y"), len(items)), block, cause)]
        else:
            block = functools.partial(Parameter, value, frozen=mask, prior=self.prior)
            leaves = [
                self.factor(self.item(n), block(key="a" if tied else n), cause) for n in items
            ]
        if chain:
            return pgm.Graph([move, *leaves], initial=[conditional(cause, start)])
        return pgm.Graph([conditional(cause, start), *leaves])

    def model(self, *items, **form):
        return pgm.Model(self.graph(*items, **form))

    @functools.cached_property
    def frame(self):
        """A discrete cause is seen in two rows of three, so that its states keep their meaning."""
        size = {"given": self.given} if self.given else {"n": ROWS}
        drawn = pgm.sample(self.model(), rng=5, **size)
        frame = self.given | {name: np.asarray(drawn[name]).reshape(ROWS) for name in "ab"}
        if isinstance(self.cause, pgm.Discrete):
            frame["z"] = blanked(drawn["z"], np.arange(ROWS) % 3 == 0)
        return frame


def blanked(column, where):
    return np.where(where, None, np.asarray(column, object))


def rows(frame, which):
    return {name: column[which] for name, column in frame.items()}


def without(frame, name):
    return {key: column for key, column in frame.items() if key != name}


def scattered(frame):
    """The values of `a`, in the columns `a` and `b` by turns. All their other cells are gaps."""
    odd = np.arange(ROWS) % 2 == 1
    return frame | {"a": blanked(frame["a"], odd), "b": blanked(frame["a"], ~odd)}


def as_plate(frame):
    return {{"a": "y[0]", "b": "y[1]"}.get(name, name): column for name, column in frame.items()}


def unrolled(frame):
    """A row for each sequence of two steps."""
    return {f"{name}[{t}]": column[t::2] for name, column in frame.items() for t in range(2)}


def answer(name):
    return pgm.Discrete(name, ["no", "yes"])


def grade(name):
    return pgm.Discrete(name, ["no", "mild", "high"])


def switched(family):
    return lambda child, block, z: conditional(child, family(block), switch=[z])


def driven(family):
    return lambda child, block, x: conditional(child, family(block), inputs=[x])


z, x, one = answer("z"), pgm.Real("x"), fixed(1.0)
rng = np.random.default_rng(0)

CLASSES = World(z, answer, switched(Table), [[0.8, 0.2], [0.3, 0.7]], pgm.Dirichlet(2))
TRAITS = World(
    x, pgm.Count, driven(lambda b: pgm.GLM("poisson", bias=b, weights=fixed(0.6))), [0.4]
)
INPUTS = World(
    x,
    pgm.Real,
    driven(lambda b: LinearGaussian(b, pgm.Input("u"), pgm.Input("v"))),
    [1.0],
    given={"u": rng.normal(size=ROWS), "v": rng.uniform(0.5, 2, ROWS)},
)
GROUPS = World(
    pgm.Real("x", per="school"),
    pgm.Real,
    driven(lambda b: LinearGaussian(b, one, one)),
    [1.0],
    given={"school": np.array(list("pqrpqppsrqpr"))},
)
SPARSE = World(
    z,
    answer,
    lambda child, block, z: conditional(
        child,
        pgm.GLM("bernoulli", bias=block, weights=fixed(np.cos(np.arange(600)).reshape(2, 1, 300))),
        switch=[z],
        inputs=[pgm.Input("u", 300)],
    ),
    [[-0.5], [0.5]],
    given={"u": csr_array(1.0 * (rng.random((ROWS, 300)) < 0.005))},
)

BIASES = [[-0.5], [0.5]]
STUDENT = World(z, pgm.Real, switched(lambda b: pgm.StudentT(b, scale=one, df=fixed(4.0))), BIASES)
OVERDISPERSED = World(z, pgm.Count, switched(lambda b: pgm.NegativeBinomial(b, None, one)), BIASES)
BINOMIAL = World(z, pgm.Count, switched(lambda b: pgm.Binomial(5, bias=b)), BIASES)
ORDERED = World(z, grade, switched(lambda b: pgm.OrderedLogit(b, gaps=one)), BIASES)
NOISY_MAX = World(
    z,
    grade,
    driven(lambda b: pgm.NoisyMax(b, fixed([0.6, 0.3, 0.1]))),
    [[0.3, 0.3, 0.4]],
    pgm.Dirichlet(2),
)


def swing(x, pull):
    return x - pull * np.sin(x)


NONLINEAR = World(x, pgm.Real, driven(lambda b: pgm.NonlinearGaussian(swing, one, pull=b)), 0.3)
