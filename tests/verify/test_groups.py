"""Grouped graphs are compared, and their parameters identified, on the groups of a table."""

import numpy as np
import pytest
from hypothesis import find
from hypothesis import strategies as st

import pgm
from pgm import LinearGaussian, Parameter, Table, conditional
from pgm.verify import CheckError, assert_equivalent, check_engine, equivalent, identifiable
from pgm_models import reductions

TABLE = {"school": list("qpqqp")}
effect, y = pgm.Real("effect", per="school"), pgm.Real("y")


def model(*factors):
    return pgm.Model(pgm.Graph(factors))


def intercepts(centre, scale, variance):
    return model(
        conditional(effect, LinearGaussian(centre, None, variance)),
        conditional(y, LinearGaussian(3 - centre * scale, scale, 1.0), inputs=[effect]),
    )


def test_centred_and_standardized_effects_are_one_model():
    centred = intercepts(3.0, 1.0, 4.0)
    assert_equivalent(centred, intercepts(0.0, 2.0, 1.0), over="y", table=TABLE)
    wrong = intercepts(0.0, 2.001, 1.0)
    example = equivalent(centred, wrong, over="y", table=TABLE).counterexample
    frame = TABLE | {"y": [example.assignment[f"y[{row}]"] for row in range(5)]}
    expected = [pgm.JunctionTree(own).log_likelihoods(frame)[0] for own in (centred, wrong)]
    assert example.log_probabilities == pytest.approx(expected)


def test_groups_differ_from_independent_rows_only_where_rows_share_one():
    both = intercepts(3.0, 1.0, 4.0), model(conditional(y, LinearGaussian(3.0, None, 5.0)))
    assert_equivalent(*both, table={"school": list("pqr")})
    assert equivalent(*both[::-1], table=TABLE).verdict == "different"


def test_members_of_a_plate_keep_their_own_tables():
    z, items = pgm.Discrete("z", 2, per="school"), pgm.Plate(pgm.Discrete("item", 2), 2)
    start, tables = np.array([0.3, 0.7]), np.random.default_rng(0).dirichlet([1, 1], (2, 2))

    def classes(start, tables):
        return model(conditional(z, Table(start)), conditional(items, Table(tables), switch=[z]))

    one = classes(start, tables)
    assert_equivalent(one, classes(start[::-1], tables[:, ::-1]), over="item", table=TABLE)
    assert equivalent(one, classes(start, tables[::-1]), table=TABLE).verdict == "different"
    for schools, rank in [("pq", 3), ("ppp", 5)]:
        found = identifiable(one, "item", table={"school": list(schools)})
        assert (found.n_parameters, found.rank) == (5, rank)


def test_two_variances_need_two_rows_in_a_group():
    family = LinearGaussian(Parameter(0.0, frozen=True), Parameter(1.0, frozen=True))
    graph = pgm.Graph(
        [conditional(effect, LinearGaussian()), conditional(y, family, inputs=[effect])]
    )
    assert identifiable(graph, "y", table=TABLE)
    found = identifiable(graph, "y", table={"school": list("pqr")})
    assert found.groups == (("effect.covariance[0, 0]", "y.covariance[0, 0]"),)


def test_the_table_gives_the_design():
    x = pgm.Input("x")
    graph = pgm.Graph([
        conditional(effect, LinearGaussian(Parameter(0.0, frozen=True))),
        conditional(y, LinearGaussian(weights=Parameter([[1, 0]], frozen=[[True, False]])),
                    inputs=[effect, x]),
    ])  # fmt: skip
    assert identifiable(graph, "y", table=TABLE | {"x": np.arange(5)})
    assert identifiable(graph, "y", table=TABLE | {"x": np.ones(5)}).rank == 3


def test_an_engine_is_checked_on_grouped_tables():
    tables = pgm.strategies.grouped_tables()
    assert check_engine(pgm.JunctionTree, tables, examples=10).counts == {"query_cases": 10}
    with pytest.raises(CheckError, match="enumeration gives"):
        wrong = st.just((intercepts(0.0, 1.0, 1.0), TABLE | {"y": np.arange(5.0)}))
        check_engine(lambda _: pgm.JunctionTree(intercepts(0.0, 1.0, 1.1)), wrong)


def test_what_would_ignore_the_groups_refuses_them():
    z = pgm.Discrete("z", 2, per="school")
    coins = model(conditional(z, Table([0.5, 0.5])))
    for reduction in (reductions.binary_boltzmann_machine, reductions.directed_network):
        with pytest.raises(pgm.ModelError, match="'z' has `per`"):
            reduction(coins)
    with pytest.raises(pgm.ModelError, match="`per`"):
        reductions.joint_gaussian(intercepts(0.0, 1.0, 1.0))
    with pytest.raises(pgm.DataError, match="`per`"):
        find(pgm.strategies.data_with_gaps(coins), bool)


def test_bad_questions():
    grouped, plain = intercepts(0.0, 1.0, 1.0), model(conditional(y, LinearGaussian(0, None, 1)))
    with pytest.raises(pgm.UnsupportedError, match="`table`"):
        equivalent(grouped, grouped)
    with pytest.raises(pgm.UnsupportedError, match="`table`"):
        identifiable(grouped, "y")
    with pytest.raises(pgm.DataError, match="with `per`"):
        equivalent(plain, plain, table=TABLE)
    with pytest.raises(pgm.DataError, match="with `per`"):
        identifiable(plain, "y", table=TABLE)
    by_row = model(conditional(pgm.Real("effect"), LinearGaussian(0, None, 1)))
    with pytest.raises(pgm.ModelError, match="'effect' has another `per`"):
        equivalent(grouped, by_row, table=TABLE)
