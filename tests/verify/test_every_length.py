"""Proofs about slices at every length, against enumeration and the exact engine."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgm
import pgm_models
from pgm.strategies import slice_graphs
from pgm.verify import assert_equivalent, equivalent
from pgm_models import reductions


def tables(states, symbols, seed=0):
    rng = np.random.default_rng(seed)
    shapes = ((states,), (states, states), (states, symbols))
    return [rng.dirichlet(np.ones(shape[-1]), shape[:-1]) for shape in shapes]


def hmm(start, transitions, emissions):
    sizes = np.shape(emissions)
    return pgm.Model(
        pgm_models.categorical_hmm(
            *sizes, start=start, transitions=transitions, emissions=emissions
        )
    )


def permuted(start, transitions, emissions):
    order = np.roll(np.arange(len(start)), 1)
    return start[order], transitions[np.ix_(order, order)], emissions[order]


def split(start, transitions, emissions):
    """State 0 becomes two, which each state enters in shares of its own."""
    order, shares = [*range(len(start)), 0], np.linspace(0.2, 0.7, len(start) + 2)
    rows = np.vstack([start, transitions[order]])[:, order]
    rows[:, 0] *= shares
    rows[:, -1] *= 1 - shares
    return rows[0], rows[1:], emissions[order]


def assert_differ(a, b, length=None, **options):
    """The counterexample must have the probabilities that the engine gives it."""
    report = equivalent(a, b, **options)
    assert report.verdict == "different", report
    example = report.counterexample
    found = 1 + max(int(name.split("[")[1][:-1]) for name in example.assignment if "[" in name)
    assert length in (None, found)
    fixed = {name: example.assignment[name] for name in example.given}
    for model, claimed in zip((a, b), example.log_probabilities, strict=True):
        weigh = pgm.JunctionTree(model.unroll(found)).log_evidence
        assert claimed == pytest.approx(
            weigh(example.assignment) - weigh(fixed), rel=1e-10, abs=1e-10
        )
    assert abs(np.subtract(*example.log_probabilities)) > 1e-9
    return report


@pytest.mark.parametrize("change", [permuted, split])
@pytest.mark.parametrize("steps", [None, 100, 10**9])
def test_permuting_and_splitting_states_change_nothing(change, steps):
    own = tables(30, 3)
    report = assert_equivalent(hmm(*own), hmm(*change(*own)), over=["y"], steps=steps)
    assert report.difference < 1e-13


def test_a_state_may_split_by_its_future_too():
    start, transitions, emissions = tables(3, 2)
    rows = transitions[[0, 1, 2, 0]]
    tilt = transitions[0].min() * np.array([0.5, -0.5, 0])
    rows[0], rows[3] = rows[0] + tilt, rows[3] - tilt
    halves = np.array([0.5, 1, 1, 0.5])
    other = hmm(
        start[[0, 1, 2, 0]] * halves, rows[:, [0, 1, 2, 0]] * halves, emissions[[0, 1, 2, 0]]
    )
    assert_equivalent(hmm(start, transitions, emissions), other, over="y")


@pytest.mark.parametrize("states", [2, 4, 8])
def test_a_change_of_basis_that_merges_nothing_is_proved(states):
    rng = np.random.default_rng(states)
    z, y = pgm.Discrete("z", states), pgm.Discrete("y", 2)
    moves = rng.dirichlet(np.full(2 * states, 10), states).reshape(states, 2, states)
    basis = np.eye(states) + 0.03 * (rng.dirichlet(np.ones(states), states) - 1 / states)

    def machine(start, moves):
        emit = moves.sum(axis=2)
        return pgm.Model(pgm.Graph(
            [pgm.conditional(y, pgm.Table(emit), switch=[z.prev]),
             pgm.conditional(z, pgm.Table(moves / emit[:, :, None]), switch=[z.prev, y])],
            initial=[pgm.conditional(z, pgm.Table(start)), pgm.conditional(y, pgm.Table([1, 0]))],
        ))  # fmt: skip

    start = np.full(states, 1 / states)
    moved = np.einsum("ij,jyk,kl->iyl", np.linalg.inv(basis), moves, basis)
    one = machine(start, moves)
    assert "backward" in assert_equivalent(one, machine(start @ basis, moved), over="y").method
    moved[0, 0, :2] += [1e-5, -1e-5]
    assert_differ(one, machine(start @ basis, moved), over="y")


def needle(nudge, leak):
    """State 39 is first reached at step 40, with probability `leak` ** 39. 40 is a sink."""
    transitions = leak * np.eye(41, k=1)
    transitions[:, -1] += 1 - transitions.sum(axis=1)
    emissions = np.tile([0.5, 0.5, 0.0], (41, 1))
    emissions[39], emissions[40] = [0.5 + nudge, 0.5 - nudge, 0], [0, 0, 1]
    return np.eye(41)[0], transitions, emissions


@pytest.mark.parametrize("leak", [1.0, 0.1, 1e-200])
def test_a_difference_that_first_shows_at_step_40(leak):
    a, b = hmm(*needle(0, leak)), hmm(*permuted(*needle(1e-5, leak)))
    assert assert_differ(a, b, 40, over="y").difference == pytest.approx(2e-5, rel=1e-3)
    assert_equivalent(a, b, over="y", steps=39)
    assert_differ(a, b, 45, over="y", steps=45)
    assert_differ(a, b, 40, over="y", steps=10**9)
    assert_equivalent(a, hmm(*permuted(*needle(0, leak))), over="y")


@pytest.mark.parametrize("rare", [1e-30, 1e-300])
def test_a_state_too_rare_to_show_in_any_short_sequence(rare):
    a, b = (
        hmm([1 - own, own], np.eye(2), [[0.9, 0.1], [0.4, 0.6]]) for own in (rare, rare * 1.00001)
    )
    assert_equivalent(a, b, over="y", steps=6)
    assert set(assert_differ(a, b, over="y").counterexample.assignment.values()) == {"1"}


def test_a_difference_that_grows_too_slowly_to_find_is_still_no_proof():
    emissions = [[0.5, 0.5], [0.5001, 0.4999]]
    a, b = (hmm([1 - own, own], np.eye(2), emissions) for own in (1e-30, 1e-3 * 1e-30))
    assert equivalent(a, b, over="y").verdict == "not refuted"


def test_tol_is_for_each_step_unless_there_are_steps():
    start, transitions, emissions = tables(3, 2)
    nudged = emissions * [1 + 1e-7, 1]
    a, b = (
        hmm(start, transitions, emissions),
        hmm(*permuted(start, transitions, nudged / nudged.sum(1)[:, None])),
    )
    assert_differ(a, b, 1, over="y")
    assert 1e-8 < assert_equivalent(a, b, over="y", tol=1e-6).difference < 1e-6
    assert_differ(a, b, 60, over="y", tol=1e-6, steps=60)


@given(slice_graphs(max_discrete=3, max_lag=2), st.data())
def test_random_pairs_agree_with_enumeration(a, data):
    key = data.draw(st.sampled_from(sorted(a.parameters)))
    table = a.parameters[key].copy()
    rows = table.reshape(-1, table.shape[-1])
    at = data.draw(st.integers(0, len(rows) - 1))
    rows[at] = np.roll(rows[at], 1)
    b = a.with_parameters({key: table})
    over = data.draw(st.sampled_from([v.name for v in a.variables if not v.constant]))
    report = equivalent(a, b, over=[over])
    for steps in range(1, 6):
        if not equivalent(a, b, over=[over], steps=steps, tol=1e-9 * steps):
            assert report.verdict == "different"
            assert len(report.counterexample.assignment) <= steps
            break
    else:
        assert report.verdict != "different" or len(report.counterexample.assignment) > 5
    if report.verdict == "different":
        assert_differ(a, b, over=[over])


def second_order(nudge=0.0):
    """A second-order HMM, and a first-order one on pairs whose first has an unseen earlier half."""
    rng = np.random.default_rng(1)
    first, later, emissions = (
        rng.dirichlet(np.ones(n), s) for n, s in [(9, ()), (3, (3, 3)), (3, 3)]
    )
    z, pair, y = pgm.Discrete("z", 3), pgm.Discrete("pair", 9), pgm.Discrete("y", 3)
    start = first.reshape(3, 3).sum(axis=0)
    second = np.einsum("ij,ijk->jk", first.reshape(3, 3) / start, later)
    a = pgm.Graph(
        [pgm.conditional(z, pgm.Table(later), switch=[z.lagged(2), z.prev]),
         pgm.conditional(y, pgm.Table(emissions), switch=[z])],
        initial=[pgm.conditional(z, pgm.Table(start)),
                 pgm.conditional(z, pgm.Table(second), switch=[z.prev])],
    )  # fmt: skip
    later[2, 1, :2] += [nudge, -nudge]
    moves = np.einsum("ijk,jl->ijlk", later, np.eye(3)).reshape(9, 9)
    b = pgm.Graph(
        [pgm.conditional(pair, pgm.Table(moves), switch=[pair.prev]),
         pgm.conditional(y, pgm.Table(np.tile(emissions, (3, 1))), switch=[pair])],
        initial=[pgm.conditional(pair, pgm.Table(first))],
    )  # fmt: skip
    return pgm.Model(a), pgm.Model(b), z


@pytest.mark.parametrize("steps", [None, 3, 20])
def test_a_second_order_hmm_is_a_first_order_one_on_pairs(steps):
    a, b, z = second_order()
    assert_equivalent(a, b, steps=steps)
    assert_equivalent(a, b, steps=steps, names={(z.prev, z): "pair"})
    assert_equivalent(a, b, steps=steps, names={("z.prev", "z"): "pair"}, over="z")
    assert equivalent(a, b, steps=steps, names={(z, z.prev): "pair"}).verdict == "different"
    assert_differ(*second_order(1e-4)[:2], steps=steps)


def driven(order=(0, 1), swap=False, prior=None):
    rng = np.random.default_rng(2)
    u, z, y = (pgm.Discrete(name, 2) for name in "uzy")
    moves, emissions = rng.dirichlet([1, 1], (2, 2)), rng.dirichlet([1, 1], 2)
    order = list(order)
    moves = moves[:: -1 if swap else 1][:, order][:, :, order]
    factors = [
        pgm.conditional(z, pgm.Table(moves), switch=[u, z.prev]),
        pgm.conditional(y, pgm.Table(emissions[order]), switch=[z]),
        *([pgm.conditional(u, pgm.Table(prior))] if prior else []),
    ]
    return pgm.Model(pgm.Graph(factors, initial=[pgm.conditional(z, pgm.Table([0.5, 0.5]))]))


@pytest.mark.parametrize("steps", [None, 3, 50])
def test_discrete_inputs_are_given_and_not_averaged_over(steps):
    assert_equivalent(driven(), driven([1, 0]), over="y", steps=steps)
    report = assert_differ(driven(), driven(swap=True), over="y", steps=steps)
    assert "u[1]" in report.counterexample.given


def test_given_variables_may_have_different_distributions():
    a, b = driven(prior=[0.3, 0.7]), driven([1, 0], prior=[0.6, 0.4])
    assert_differ(a, b, 1, over=["u", "y"])
    assert_equivalent(a, b, over="y", given="u")
    assert_differ(a, driven(swap=True, prior=[0.6, 0.4]), 2, over="y", given="u")


def test_potentials_are_normalized_at_each_length():
    one = hmm(*tables(3, 2))
    y, w = one.variables["y"], pgm.Discrete("w", 2)
    chain = reductions.hmm_to_boltzmann_chain(hmm(*permuted(*tables(3, 2)))).to_graph()
    aside, field = (pgm.potential([v.prev, v], [[3.0, 1.0], [0.2, 4.0]]) for v in (w, y))
    assert_equivalent(one, pgm.Model(pgm.Graph([chain, aside])), over="y")
    assert_differ(one, pgm.Model(pgm.Graph([chain, field])), 2, over="y")
    assert_equivalent(one, pgm.Model(pgm.Graph([one.to_graph(), field])), given="y")


@pytest.mark.parametrize("kind", ["gaussian", "poisson"])
def test_distinct_emissions_are_letters(kind):
    def model(start, transitions, values):
        options = {"start": start, "transitions": transitions}
        if kind == "poisson":
            return pgm.Model(pgm_models.poisson_hmm(len(start), 2, rates=9 * values, **options))
        moments = {"means": 1e6 * values, "covariances": 1e10 * values}
        return pgm.Model(pgm_models.gaussian_hmm(len(start), 2, **moments, **options))

    own = tables(4, 2)
    assert_equivalent(model(*own), model(*split(*permuted(*own))), over="y")
    assert_differ(model(*own), model(own[0], own[1][::-1], own[2]), 2, over="y")
    late = [np.eye(41)[0], needle(0, 1.0)[1], np.ones((41, 2))]
    changed = np.ones((41, 2))
    changed[39] += 1e-5
    assert_differ(model(*late), model(*late[:2], changed), 40, over="y")
    slow = np.eye(41) / 2 + np.eye(41, k=1) / 2
    slow[39:] = np.eye(41)[39]
    assert_differ(model(late[0], slow, late[2]), model(late[0], slow, changed), over="y")


def lds(basis=None, transition=((0.9, 0.3), (-0.2, 0.7)), noise=1.0, start=1.0):
    basis = np.eye(len(transition)) if basis is None else np.array(basis)
    inverse, size = np.linalg.inv(basis), len(basis)
    graph = pgm_models.linear_dynamical_system(
        size, 1, 1,
        transition=np.column_stack([basis @ transition @ inverse, basis[:, 0]]),
        transition_covariance=basis * noise @ basis.T,
        emission=np.append(np.ones(size) @ inverse, 0.5), emission_covariance=0.3, offset=2.0,
        start=(basis @ (start * np.ones(size)), basis * start @ basis.T),
    )  # fmt: skip
    return pgm.Model(graph)


@pytest.mark.parametrize(
    "transition", [[[0.9, 0.3], [-0.2, 0.7]], [[1, 1], [0, 1]], [[1.5, 0], [1, 0.2]]]
)
@pytest.mark.parametrize("steps", [None, 10**6])
def test_a_kalman_filter_in_another_basis(transition, steps):
    a, b = lds(None, transition), lds([[2e3, 1e3], [-0.01, 0.03]], transition)
    assert_equivalent(a, b, over="y", steps=steps)
    assert_differ(a, lds(None, np.add(transition, 1e-5)), 2, over="y", steps=steps)


def test_a_delay_line_differs_at_step_40():
    def line(gain):
        x, y = pgm.Real("x"), pgm.Real("y")
        noise = pgm.conditional(x, pgm.LinearGaussian(0.0, None, 1.0))
        late = pgm.conditional(y, pgm.LinearGaussian(0.0, [1, gain], 1.0), inputs=[x, x.lagged(39)])
        early = pgm.conditional(y, pgm.LinearGaussian(0.0, 1.0, 1.0), inputs=[x])
        return pgm.Model(pgm.Graph([noise, late], initial=[early]))

    assert_differ(line(0.5), line(0.50001), 40, over="y")
    assert_equivalent(line(0.5), line(0.50001), over="y", steps=39)


def test_a_mode_that_grows_from_below_rounding_is_no_proof():
    def system(start, growth):
        return lds(None, np.diag([0.5, growth]), np.array([0.0, 0.0]), np.array([1.0, start]))

    def bare(start, growth):
        weights = np.column_stack([np.diag([0.5, growth]), [1, 0]])
        return system(start, growth).with_parameters({"x.weights": weights})

    assert equivalent(bare(1e-40, 2.0), bare(2e-40, 2.0), over="y").verdict == "different"
    assert not equivalent(bare(1e-40, 1.001), bare(2e-40, 1.001), over="y")


def test_an_autoregression_is_its_companion_form():
    y, x = pgm.Real("y"), pgm.Real("x", 2)
    a = pgm.Graph(
        [pgm.conditional(y, pgm.LinearGaussian(0, [0.5, 0.3], 1), inputs=[y.prev, y.lagged(2)])],
        initial=[pgm.conditional(y, pgm.LinearGaussian(0.0, None, 2.0)),
                 pgm.conditional(y, pgm.LinearGaussian(0.0, 0.5, 1.0), inputs=[y.prev])],
    )  # fmt: skip
    shift = pgm.LinearGaussian(0.0, [[0.5, 0.3], [1, 0]], np.diag([1.0, 0]))
    b = pgm.Graph(
        [pgm.conditional(x, shift, inputs=[x.prev])],
        initial=[pgm.conditional(x, pgm.LinearGaussian(0.0, None, np.diag([2.0, 0])))],
    )  # fmt: skip
    assert_equivalent(pgm.Model(a), pgm.Model(b), names={(y, y.prev): "x"})
    assert not equivalent(pgm.Model(a), pgm.Model(b), names={(y.prev, y): "x"})


def test_a_plain_model_is_repeated_at_each_step():
    start, transitions, emissions = tables(3, 2)
    z, y = pgm.Discrete("z", 3), pgm.Discrete("y", 2)
    mixture = pgm.Model(pgm.Graph([
        pgm.conditional(z, pgm.Table(start)), pgm.conditional(y, pgm.Table(emissions), switch=[z])
    ]))  # fmt: skip
    chain = hmm(start, transitions, emissions)
    assert_equivalent(mixture, chain, steps=1)
    assert_equivalent(chain, mixture, steps=1, over="y")
    assert_differ(chain, mixture, 2)
    assert_equivalent(mixture, hmm(start, [start] * 3, emissions))


def test_a_counterexample_names_the_steps_of_plates_and_constants():
    z, c = pgm.Discrete("z", 2), pgm.Discrete("c", 2, constant=True)
    items = pgm.Plate(pgm.Discrete("y", 2), 2)
    emissions = np.random.default_rng(0).dirichlet([1, 1], (2, 2, 2))
    factors = [
        pgm.conditional(c, pgm.Table([0.3, 0.7])),
        pgm.conditional(z, pgm.Table(np.eye(2)), switch=[z.prev]),
        pgm.conditional(items, pgm.Table(emissions), switch=[c, z]),
    ]
    a = pgm.Model(pgm.Graph(factors, initial=[pgm.conditional(z, pgm.Table([0.4, 0.6]))]))
    b = a.with_parameters({"z.probabilities": [[0.9, 0.1], [0, 1]]})
    example = assert_differ(a, b, 2, over=["c", "y"]).counterexample
    assert set(example.assignment) == {"c", "y[0][0]", "y[0][1]", "y[1][0]", "y[1][1]"}


def test_bad_questions():
    a, b, z = second_order()
    with pytest.raises(pgm.ModelError, match="does not list their joint states"):
        equivalent(a, b, names={(z.lagged(2), z.prev, z): "pair"})
    with pytest.raises(pgm.DataError, match=r"no variable 'y\[3\]'"):
        equivalent(a, b, over="y[3]")
    with pytest.raises(pgm.DataError, match="`steps` is a whole number"):
        equivalent(a, b, steps=0)
    report = equivalent(a, b, max_memory=1000, samples=2)
    assert (report.verdict, "over budget" in report.note) == ("not refuted", True)


@pytest.mark.parametrize("seed", range(6))
def test_the_reported_bound_holds_on_every_short_sequence(seed):
    rng, own = np.random.default_rng(seed), tables(3, 2, seed)
    blurred = [part * np.exp(rng.uniform(-1e-6, 1e-6, part.shape)) for part in split(*own)]
    a, b = hmm(*own), hmm(*(part / part.sum(axis=-1, keepdims=True) for part in blurred))
    bound = assert_equivalent(a, b, over="y", tol=1e-4).difference
    for steps in (1, 3, 6):
        assert 0 < equivalent(a, b, over="y", steps=steps, tol=0).difference <= steps * bound
