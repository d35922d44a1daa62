"""Rows that answer one question about a graph."""

import functools

import numpy as np
import pandas as pd
import pytest

import pgm
from cli_support import answer, command
from crossed import worlds
from crossed.cells import (
    NO_COMMAND,
    NO_ROWS,
    refused,
    reloaded,
    same,
    same_in_threads,
    saved,
    unpickled,
)
from crossed.worlds import CLASSES, z
from pgm import queries
from pgm.verify import equivalent, identifiable

SIGNS = worlds.World(z, worlds.answer, worlds.driven(lambda b: pgm.NoisyOr(b, 0.2)), [0.5])


class Question:
    """`ask` takes a model and the names of its cause and two items, and `read` gives `expected`."""

    world, weights, shell = CLASSES, NO_ROWS, NO_COMMAND

    def model(self, **form):
        return self.world.model(**form)

    def check(self, model, *names):
        same(self.read(self.ask(model, *names)), self.expected)

    def ties(self):
        self.check(self.model(tied=True))

    def frozen(self):
        self.check(self.model(frozen=True))

    def plates(self):
        self.check(self.model(plate=True), "z", "y[0]", "y[1]")

    def slices(self):
        self.check(self.model(chain=True).unroll(2), "z[0]", "a[0]", "b[0]")

    def saving(self):
        self.check(reloaded(self.model()))

    def pickling(self):
        same(self.read(unpickled(self.ask(unpickled(self.model())))), self.expected)

    def threads(self):
        model = self.model()
        same_in_threads(lambda: self.read(self.ask(model)))


class Policy(Question):
    """Bet on the cause after seeing `a`. Then `b` is known already: it is "yes"."""

    joint = np.array([[0.6 * 0.2], [0.4 * 0.7]]) * [[0.8, 0.2], [0.3, 0.7]]  # z, a
    payoff = np.array([[0, 0], [-2, 1]])  # bet, z
    expected = (payoff @ joint).max(axis=0).sum() / joint.sum(), [[1, 0], [0, 1]]

    def diagram(self, model, z="z", a="a"):
        bet, z, a = worlds.answer("bet"), model.variables[z], model.variables[a]
        choice = [pgm.decision(bet, observes=[a]), pgm.utility("gain", [bet, z], self.payoff)]
        return pgm.Model(pgm.Graph([model.to_graph(), *choice]))

    def ask(self, model, z="z", a="a", b="b"):
        model = model if "bet" in model.variables else self.diagram(model, z, a)
        return queries.best_policy(model, {b: "yes"})

    def read(self, best):
        return best.expected_utility, best.policy["bet"]

    def gaps(self):
        diagram = self.diagram(self.model())
        same(
            self.read(queries.best_policy(diagram, {"b": None})),
            self.read(queries.best_policy(diagram)),
        )

    def saving(self):
        for ending in ("pgm", "xdsl", "net", "xml"):
            self.check(pgm.read(saved(self.diagram(self.model()), f"bet.{ending}")))

    def shell(self):
        found = answer("decide", saved(self.diagram(self.model())), "-e", "b=yes")
        same(found["expected_utility"], self.expected[0])


class Information(Policy):
    expected = (Policy.joint[1].sum() / Policy.joint.sum() - Policy.expected[0],)

    def ask(self, model, z="z", a="a", b="b"):
        model = model if "bet" in model.variables else self.diagram(model, z, a)
        return queries.value_of_information(model, z, "bet", {b: "yes"})

    def read(self, value):
        return (value,)

    def gaps(self):
        ask = functools.partial(
            queries.value_of_information, self.diagram(self.model()), "z", "bet"
        )
        same(ask({"b": None}), ask())

    shell = NO_COMMAND


class Counterfactual(Question):
    """With the cause on, `a` was on. Without it, only the leak could have done that."""

    world, expected = SIGNS, (0.2 / 0.6,)

    def ask(self, model, z="z", a="a", b="b", gap=()):
        return a, queries.counterfactual(
            model, {z: "yes", a: "yes"} | dict.fromkeys(gap), {z: "no"}
        )

    def read(self, found):
        return (found[1][found[0]]["yes"],)

    def gaps(self):
        self.check(self.model(), "z", "a", "b", ["b"])


class Editing(Question):
    """Reversing an arc keeps the joint. Removing one averages, and leaves the other item alone."""

    expected = [[0.8, 0.2], [0.3, 0.7]], [0.8, 0.2], [0.6, 0.4], [0.3, 0.7]

    def ask(self, model, z="z", a="a", b="b"):
        turned = pgm.edit.add_arc(pgm.edit.reverse_arc(model, z, a), a, b)
        return turned, pgm.edit.remove_arc(model, z, a), z, a, b

    def read(self, found):
        turned, cut, z, a, b = found
        given = [pgm.JunctionTree(turned).query({z: state}) for state in ("no", "yes")]
        apart = pgm.JunctionTree(cut).query({z: "yes"})
        return [each[a] for each in given], given[0][b], apart[a], apart[b]

    gaps = NO_ROWS

    def frozen(self):
        """A frozen entry of a factor that the edit leaves alone is still frozen."""
        cut = pgm.edit.remove_arc(self.model(frozen=True), "z", "a")
        same(pgm.em(cut, self.world.frame, max_iter=1, tol=0).model.parameters["b"][0], [0.8, 0.2])

    plates = refused(Question.plates, "plate")
    slices = refused(lambda self: self.ask(self.model(chain=True)), "slice")

    def saving(self):
        turned, cut, *names = self.ask(self.model())
        same(self.read((reloaded(turned), reloaded(cut), *names)), self.expected)


class Equivalent(Question):
    """Each form is proved equal to the plain one, and told from one with another start."""

    expected = True, False, np.log(0.5 / 0.4)

    def ask(self, model, *names):
        names = dict(zip(names or "zab", "zab", strict=True))
        others = self.model(), self.model().with_parameters({"cause": [0.5, 0.5]})
        return [equivalent(model, other, names=names) for other in others]

    def read(self, reports):
        return bool(reports[0]), bool(reports[1]), reports[1].difference

    def gaps(self):
        assert equivalent(self.model(), self.world.model("a"))

    def slices(self):
        chain = self.model(chain=True)
        assert equivalent(chain, chain.unroll(2), steps=2)
        assert equivalent(chain, self.model()).verdict == "different"

    def shell(self):
        other = self.model().with_parameters({"cause": [0.5, 0.5]})
        assert (
            command("verify", saved(self.model(), "a.pgm"), saved(self.model(tied=True))).status
            == 0
        )
        assert command("verify", "a.pgm", saved(other)).status == 1


class Identifiable(Question):
    """Two classes have five parameters, and two binary items three free frequencies."""

    expected = 5, 3

    def ask(self, model, z="z", *items):
        return identifiable(model, items or ["a", "b"])

    def read(self, found):
        return found.n_parameters, found.rank

    def gaps(self):
        assert self.read(identifiable(self.model(), ["a"])) == (5, 1)

    def ties(self):
        assert self.read(self.ask(self.model(tied=True))) == (3, 2)

    def frozen(self):
        assert self.read(self.ask(self.model(frozen=True))) == (3, 3)

    def slices(self):
        chain = self.model(chain=True)
        found = identifiable(chain.unroll(2), ["a[0]", "a[1]", "b[0]", "b[1]"])
        assert self.read(identifiable(chain, ["a", "b"], steps=2)) == self.read(found) == (5, 5)


class Effect(Question):
    """The effect of the cause on `b`, which nothing confounds. A model gives only the arcs."""

    counts = np.array([8, 3, 2, 4, 1, 5, 3, 9])
    table = pd.MultiIndex.from_product([["no", "yes"]] * 3, names=list("zab")).to_frame(index=False)
    cases = table.loc[table.index.repeat(counts)]
    expected = ([[10 / 17, 7 / 17], [4 / 18, 14 / 18]],)

    def ask(self, model, z="z", a="a", b="b", table=cases, weights=None):
        frame = table.set_axis([z, a, b], axis=1)
        return queries.causal_effect(model.to_graph(), frame, z, b, weights)

    def read(self, effect):
        return (np.asarray(effect),)

    def gaps(self):
        table = pd.concat([self.cases, pd.DataFrame({"z": ["no"]})], ignore_index=True)
        with pytest.warns(pgm.PgmWarning, match="gap"):
            same(self.ask(self.model(), table=table), self.expected)

    def weights(self):
        same(self.ask(self.model(), table=self.table, weights=self.counts), self.expected)


ROWS_OF_QUESTIONS = {
    "best_policy": Policy(),
    "value_of_information": Information(),
    "causal_effect": Effect(),
    "counterfactual": Counterfactual(),
    "editing": Editing(),
    "equivalent": Equivalent(),
    "identifiable": Identifiable(),
}
