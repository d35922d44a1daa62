import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import pgm
from pgm import draw
from pgm.infer.marginal import labelled


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), dpi=20)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def heights(band, x):
    points = band.get_paths()[0].vertices
    return sorted(set(points[points[:, 0] == x, 1]))


def test_em_history_plots_a_fit(ax):
    fit = pgm.Fit(pgm.read("asia"), np.array([-9.0, -5]), "converged", -5, 1, kind="lower bound")
    assert draw.em_history(fit, ax=ax) is ax
    assert ax.lines[0].get_ydata().tolist() == [-9, -5]
    assert "lower bound" in ax.get_ylabel()


def test_an_ellipse_is_at_its_mahalanobis_distance(ax):
    covariance = np.array([[2, 0.3, -1], [0.3, 1, 0], [-1, 0, 3]])
    draw.mixture_ellipses([[1, 2, 3]], [covariance], columns=(2, 0), sds=[2], ax=ax)
    offsets = ax.lines[0].get_xydata() - [3, 1]
    distances = np.einsum("ni,ij,nj->n", offsets, np.linalg.inv([[3, -1], [-1, 2]]), offsets)
    np.testing.assert_allclose(distances, 4)


@pytest.mark.parametrize("covariances", [[4, 4, 4], np.full((3, 2), 4), 4 * np.eye(2)])
def test_ellipses_take_each_covariance_structure(ax, covariances):
    draw.mixture_ellipses(np.zeros((3, 2)), covariances, sds=[1], ax=ax)
    np.testing.assert_allclose([np.hypot(*line.get_data()) for line in ax.lines], 2)


def test_a_region_ends_at_the_boundary(ax):
    def classify(points):
        return np.where(points[:, 0] < 0.3, "$a^$", "_b")

    points = np.array([[0.0, 0], [1, 1]])
    draw.decision_regions(classify, points, classify(points), ax=ax)
    assert ax.collections[0].get_paths()[0].vertices[:, 0].max() == pytest.approx(0.3, abs=0.005)
    assert legend(ax) == [r"\$a^\$", "_b"]


def test_state_posteriors_are_stacked_and_named(ax):
    marginal = labelled(np.array([[0.25, 0.75]] * 3), [pgm.Discrete("z", ["calm", "storm"])])
    draw.state_posteriors(marginal, ax=ax)
    assert [heights(layer, 0) for layer in ax.collections] == [[0, 0.25], [0.25, 1]]
    assert legend(ax) == ["storm", "calm"]


def test_bands_come_from_a_real_marginal(ax):
    belief = pgm.RealMarginal(np.array([[5.0], [1]]), np.array([[[4.0]], [[9]]]))
    draw.predictive_bands([2, 0], belief, ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[0, 1], [2, 5]]
    assert [heights(band, 2) for band in ax.collections] == [[3, 7], [1, 9]]


def test_gates_are_drawn_in_the_order_of_the_input(ax):
    draw.expert_gates([[1], [0]], [[0.9, 0.1], [0.2, 0.8]], ax=ax)
    assert [line.get_ydata().tolist() for line in ax.lines] == [[0.2, 0.9], [0.8, 0.1]]


def test_traces_come_from_a_sampler(ax):
    sampler = pgm.Gibbs(pgm.read("asia"), chains=3, rng=0)
    posterior = sampler.query({}, sweeps=400, burn_in=10, keep_draws=True)
    draw.chain_traces(posterior, "bronc", ax=ax)
    states = [label.get_text() for label in ax.get_yticklabels()]
    levels = np.rint([line.get_ydata() for line in ax.lines])
    assert levels.shape == (3, 400)
    share = np.mean(levels == states.index("yes"))
    assert share == pytest.approx(posterior["bronc"]["yes"], abs=0.06)


@pytest.mark.parametrize(
    ("plot", "arguments", "message"),
    [
        (draw.mixture_ellipses, (np.zeros((2, 2)), np.eye(2) + 1), "shared matrix or"),
        (draw.mixture_ellipses, (np.zeros((2, 1)), [1, 1]), "`columns`"),
        (draw.decision_regions, (np.sum, np.zeros((4, 3))), "2 columns"),
        (draw.predictive_bands, ([1, 2], [1, 2, 3], 1), "`mean` has 3 rows"),
        (draw.state_posteriors, ([0.5, 0.5],), "2 axes"),
    ],
)
def test_a_wrong_shape_is_named(ax, plot, arguments, message):
    with pytest.raises(pgm.DataError, match=message):
        plot(*arguments, ax=ax)
