"""Redraws the pictures of the gallery and of the worked examples. It needs Graphviz."""

import contextlib
import os
import runpy
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pgm
import pgm_models as m
from pgm.draw import palette

DOCS = Path(__file__).resolve().parent
STYLE = {
    "axes.prop_cycle": plt.cycler(color=palette.SERIES),
    "svg.fonttype": "none",  # Text stays text, which keeps the files small.
    "svg.hashsalt": "pgm",
}


def templates():
    """By name, a small graph of each template and the variables that data usually give."""
    return {
        "gaussian_mixture": (m.gaussian_mixture(3, 2), "y"),
        "latent_class": (m.latent_class(2, {"a": 2, "b": 2, "c": 3}), "a b c"),
        "kernel_density": (m.kernel_density(np.eye(5, 2)), "y"),
        "bayesian_gaussian_mixture": (m.bayesian_gaussian_mixture(3, 2), "y"),
        "latent_dirichlet_allocation": (m.latent_dirichlet_allocation(3, 4, 2), "document word"),
        "bayesian_hmm": (m.bayesian_hmm(2, 3), "y"),
        "item_response": (m.item_response(3), "item"),
        "switching_linear_dynamical_system": (m.switching_linear_dynamical_system(2, 2, 1), "y"),
        "stochastic_volatility": (m.stochastic_volatility(), "y"),
        "count_state_space": (m.count_state_space(), "y"),
        "factor_analysis": (m.factor_analysis(2, 5), "y"),
        "probabilistic_pca": (m.probabilistic_pca(2, 5), "y"),
        "cca": (m.cca(1, (2, 3)), "y0 y1"),
        "mixture_of_factor_analysers": (m.mixture_of_factor_analysers(3, 2, 5), "y"),
        "path_model": (m.path_model({"b": ["a"], "c": ["a", "b"]}), "a b c"),
        "categorical_hmm": (m.categorical_hmm(2, 4), "y"),
        "gaussian_hmm": (m.gaussian_hmm(2), "y"),
        "poisson_hmm": (m.poisson_hmm(2), "y"),
        "mixture_hmm": (m.mixture_hmm(2, 3), "y"),
        "autoregressive_hmm": (m.autoregressive_hmm(2), "y"),
        "input_output_hmm": (m.input_output_hmm(2, 1), "y"),
        "semi_markov_hmm": (m.semi_markov_hmm(2, 3), "y"),
        "linear_chain_crf": (m.linear_chain_crf(2, 3), "y"),
        "mixed_model": (m.mixed_model(2, {"school": 2}), "y"),
        "dawid_skene": (m.dawid_skene(2, 3), "rater label"),
        "stochastic_block_model": (m.stochastic_block_model(2), "edge"),
        "factorial_hmm": (m.factorial_hmm(2, 2), "y"),
        "coupled_hmm": (m.coupled_hmm(2, 2), "y0 y1"),
        "linear_dynamical_system": (m.linear_dynamical_system(2, 3), "y"),
        "structural_time_series": (m.structural_time_series(season=3), "y"),
        "glm": (m.glm(3), "y"),
        "bayes_classifier": (m.bayes_classifier(2, 3, components=2), "x"),
        "mlp": (m.mlp(3), "y"),
        "stochastic_mlp": (m.stochastic_mlp(3, 3), "y"),
        "rbf_network": (m.rbf_network(3), "y"),
        "mixture_of_experts": (m.mixture_of_experts(1, (2, 2)), "y"),
        "boltzmann_machine": (m.boltzmann_machine(5), ""),
        "restricted_boltzmann_machine": (m.restricted_boltzmann_machine(3, 2), "v"),
        "hopfield": (m.hopfield([[1, 1, -1, -1]]), ""),
        "ising_grid": (m.ising_grid(3), ""),
        "potts_grid": (m.potts_grid(3, 3), ""),
        "boltzmann_chain": (m.boltzmann_chain(2, 4), "y"),
        "sigmoid_belief_net": (m.sigmoid_belief_net((1, 2, 3)), "v"),
        "recognition_net": (m.recognition_net((1, 2, 3)), "v[0] v[1] v[2]"),
        "noisy_or_net": (m.noisy_or_net((2, 3)), "v"),
    }


def draw_gallery(folder):
    for name, (graph, observed) in templates().items():
        picture = pgm.draw.graph(graph, observed=observed.split(), open_plates=True)
        picture.save(folder / f"{name}.svg")


def draw_examples(folder):
    """Run each example, and keep what it saves: plots as they are, and graphs as SVG."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), plt.rc_context(STYLE):
        for script in sorted((DOCS / "examples").glob("*.py")):
            runpy.run_path(str(script), run_name="__main__")
        for plot in Path().glob("*.svg"):
            (folder / plot.name).write_bytes(plot.read_bytes())
        for source in Path().glob("*.dot"):
            pgm.draw.Picture(source.read_text(encoding="utf-8")).save(folder / f"{source.stem}.svg")


if __name__ == "__main__":
    os.environ["SOURCE_DATE_EPOCH"] = "0"  # Otherwise every plot is stamped with the time.
    for draw, name in [(draw_gallery, "gallery"), (draw_examples, "examples")]:
        (DOCS / "images" / name).mkdir(exist_ok=True)
        draw(DOCS / "images" / name)
