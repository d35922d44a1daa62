"""Whole default fits: how often they reach the best likelihood, and how long they take."""

import logging
import warnings
from functools import partial

from harness import Row, in_turn, main, reference_data  # isort: skip

import numpy as np
import pandas as pd
from hmmlearn import hmm
from sklearn import mixture
from statsmodels.api import datasets, tsa

import pgm_models

#: A fit within this of the best known log-likelihood has reached it.
REACHED = 0.05


def table(name):
    return pd.read_csv(reference_data() / "datasets" / f"{name}.csv")


def cases():
    """The name, data, estimator, its arguments, and the best known log-likelihood."""
    growth = 400 * np.diff(np.log(datasets.macrodata.load_pandas().data[["realgdp"]]), axis=0)
    quakes, tied = table("earthquakes")[["count"]], {"covariance_type": "tied"}
    return [
        ("Old Faithful", table("faithful"), "GaussianMixture", 2, {}, -1130.264),
        ("iris", table("iris").iloc[:, :4], "GaussianMixture", 3, {}, -180.185),
        ("earthquakes", quakes, "PoissonHMM", 2, {}, -341.879),
        ("earthquakes", quakes, "PoissonHMM", 3, {}, -328.527),
        ("geyser", table("geyser")[["waiting"]], "GaussianHMM", 2, {}, -1092.399),
        ("Hamilton's GNP", table("hamilton_gnp")[["growth"]], "GaussianHMM", 2, tied, -191.025),
        ("US GDP growth", growth, "GaussianHMM", 2, {}, -517.85),
    ]


def fit(module, kind, states, options, X, seed):
    return getattr(module, kind)(states, random_state=seed, **options).fit(X)


def default_fits(quick):
    seeds = range(2 if quick else 20)
    for name, data, kind, states, options, best in cases():
        X, is_mixture = np.asarray(data), kind == "GaussianMixture"
        module, peer = (mixture, "scikit-learn") if is_mixture else (hmm, "hmmlearn")
        sides = [partial(fit, own, kind, states, options, X) for own in (pgm_models, module)]
        scores = np.array([[side(seed).score(X) for seed in seeds] for side in sides])
        scores *= len(X) if is_mixture else 1
        assert abs(scores[0].max() - best) < REACHED, (name, scores[0].max())
        ours, theirs = (np.abs(scores - best) < REACHED).sum(axis=1)
        work = f"{kind}({states}), {name}: best on {ours} seeds of {len(seeds)}, peer on {theirs}"

        def five(side):
            return [side(seed) for seed in seeds[:5]]

        ours, theirs = in_turn(*(partial(five, side) for side in sides))
        yield Row(work, ours / 5, peer, theirs / 5)


def trend_and_season(quick):
    monthly = datasets.co2.load_pandas().data.resample("MS").mean()["co2"].to_numpy()
    for y in [monthly[-240:]] if quick else [monthly[-240:], monthly]:

        def ours(y=y):
            return pgm_models.StructuralTimeSeries("linear", season=12).fit(y)

        def theirs(y=y):
            return tsa.UnobservedComponents(y, "local linear trend", seasonal=12).fit(disp=0)

        variances, peer = ours().variances_, theirs()
        reached = peer.model.loglike([variances[n] for n in ("y", "level", "slope", "season")])
        assert reached > peer.llf - 1e-3, (reached, peer.llf)
        times = in_turn(ours, theirs, budget=3)
        yield Row(f"trend and season, {len(y)} months of CO2", times[0], "statsmodels", times[1])


if __name__ == "__main__":
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    main(default_fits, trend_and_season)
