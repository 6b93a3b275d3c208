"""Ordinal and categorical responses, as users hold them."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyro
import pytest
import torch
from helpers import assert_matches, make_grouped, maximum_likelihood
from scipy import special, stats

import pyro_regression as pr
from pyro_regression.families import Categorical, Ordinal

ORDER = ["low", "mid", "high", "top"]


@pytest.fixture
def ratings(rng):
    frame, _ = make_grouped(rng, "ordinal")
    return frame.assign(text=np.array(ORDER)[frame.y.astype(int) - 1])


def test_every_way_to_give_the_order_is_one_fit(ratings):
    expected = pr.fit("y ~ x", ratings, family="ordinal", guide="delta").summary()
    assert list(expected.index) == ["cutpoint[1|2]", "cutpoint[2|3]", "cutpoint[3|4]", "x"]
    ordered = pd.Categorical(ratings.text, ORDER, ordered=True)
    enum = pl.DataFrame({"x": ratings.x.to_numpy(), "text": pl.Series(ratings.text.tolist(), dtype=pl.Enum(ORDER))})
    for data, family, first in [
        (("text ~ x", ratings.assign(text=ordered)), "ordinal", "low|mid"),
        (("text ~ x", enum), "ordinal", "low|mid"),
        (("text ~ 0 + x", ratings), Ordinal(classes=ORDER), "low|mid"),
        ((f"C(text, levels={ORDER}) ~ x", ratings), "ordinal", "low|mid"),
        ((ratings[["x"]], ratings.y - 3), "ordinal", "-2|-1"),
    ]:
        found = pr.fit(*data, family=family, guide="delta").summary()
        assert found.index[0] == f"cutpoint[{first}]"
        np.testing.assert_allclose(found, expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda y: y, {"family": "ordinal"}, "needs their order"),
        (lambda y: y.astype("category"), {"family": "ordinal"}, "needs their order"),
        (lambda y: y, {"family": Ordinal(classes=ORDER[:3])}, "holds 'top', but the classes"),
        (lambda y: y, {"family": "bernoulli"}, "categorical"),
        (lambda y: y.str[:0], {"family": "categorical"}, "one class"),
        (lambda y: y.str[:0], {"family": Ordinal(classes=["", "a"])}, "two or more classes"),
        (lambda y: np.arange(len(y)) / 7, {"family": "ordinal"}, "at most 100 classes"),
        (lambda y: y, {"family": "categorical", "offset": 1.0}, "no offset"),
        (lambda y: y, {"family": "categorical", "link": "probit"}, "no link"),
        (lambda y: y, {"family": Ordinal(classes=[*ORDER, "best"]), "prior": pr.Flat()}, "cutpoint at infinity"),
        (
            lambda y: y,
            {"family": Ordinal(classes=ORDER), "intercept_prior": pyro.distributions.HalfNormal(1.0)},
            "real",
        ),
    ],
)
def test_refusals(ratings, change, options, message):
    with pytest.raises(ValueError, match=message):
        pr.fit(ratings.x, change(ratings.text), **options)


@pytest.mark.parametrize("guide", ["auto", "delta"])
def test_a_declared_class_that_is_empty_keeps_its_cutpoints_and_column(ratings, guide):
    classes = ["none", *ORDER[:2], "between", *ORDER[2:]]
    ratings["text"] = pd.Categorical(ratings.text, classes, ordered=True)
    fit = pr.fit("text ~ x", ratings, family="ordinal", guide=guide, seed=0)
    shares = fit.predict().mean()
    assert list(shares.index) == classes
    assert (fit.draws.iloc[:, :5].diff(axis=1).iloc[:, 1:] >= 0).all(axis=None)
    np.testing.assert_allclose(shares, ratings.text.value_counts(normalize=True, sort=False), atol=0.02)


def test_ordinal_predictions_follow_from_the_draws(ratings):
    fit, new = pr.fit("text ~ x", ratings, family=Ordinal(classes=ORDER), seed=0), pd.DataFrame({"x": [-9, 1]}, [5, 7])
    eta = np.outer(fit.draws.x, new.x)
    below = special.expit(fit.draws.to_numpy()[:, None, :3] - eta[..., None])
    expected = np.diff(below, prepend=0, append=1)
    np.testing.assert_allclose(fit.predict_draws(new, "linear"), eta, atol=1e-12)
    np.testing.assert_allclose(fit.predict_draws(new, "mean"), expected, atol=1e-12)
    np.testing.assert_allclose(fit.predict(new).loc[[5, 7], ORDER], expected.mean(0))
    np.testing.assert_allclose(fit.predict_interval(new, kind="mean")["upper"], np.quantile(expected, 0.95, axis=0))
    assert fit.predict_interval(new).loc[7].tolist() == ["low", "top"]
    assert (fit.predict_draws(new)[:, 1] == "mid").mean() == pytest.approx(expected[:, 1, 1].mean(), abs=0.03)
    np.testing.assert_allclose(fit.summary()["mean"], fit.draws.mean(), atol=0.01)

    many = pd.DataFrame({"x": np.linspace(0, 2, 2500)})
    sure = pr.fit("y ~ x", ratings, family="ordinal", weights=100, seed=0, draws=500)
    np.testing.assert_allclose(sure.predict(many)[::100], sure.predict(many[::100]), atol=1e-5)


def test_the_prior_of_the_cutpoints_is_sorted_draws(ratings):
    model = pr.make_model(ratings.x, ratings.y, family="ordinal", intercept_prior=pr.Normal(1, 2))
    pyro.set_rng_seed(0)
    samples = pyro.infer.Predictive(model, num_samples=4000, parallel=True)(torch.zeros(1, 1))
    cutpoints = samples["cutpoint"].reshape(-1, 3)
    np.testing.assert_allclose(cutpoints.mean(0), 1 + 2 * 1.5 / np.sqrt(np.pi) * np.array([-1, 0, 1]), atol=0.1)
    assert samples["y"].unique().tolist() == [1, 2, 3, 4]
    assert stats.ks_2samp(pr.prior_predictive(model, [0.0], draws=4000).ravel(), samples["y"].ravel()).pvalue > 0.01


@pytest.mark.parametrize("right", ["x * h", "0 + h + x", "x + (1 | g)"])
def test_the_default_prior_is_the_same_whichever_class_is_the_baseline(ratings, right):
    ratings.loc[0, "text"] = "once"
    ratings = ratings[ratings.text != "top"].head(70)
    fits = [
        pr.fit(f"text ~ {right}", ratings, family=Categorical(classes=classes), seed=0)
        for classes in (["once", *ORDER[:3]], [*ORDER[2::-1], "once"])
    ]
    first, second = (fit.predict_draws(ratings[:4], "linear") for fit in fits)
    second = second[..., ::-1] - second[..., -1:]
    assert_matches(second[..., 1:], first[..., 1:].mean(0), first[..., 1:].std(0), tolerance=0.13)
    assert "against the baseline 'once'" in str(fits[0])


@pytest.mark.parametrize("family", ["ordinal", "categorical"])
def test_separable_classes_are_finite_under_the_default_prior(family, rng):
    x = np.repeat([-1.5, 0, 1.5], 30) + rng.uniform(-0.5, 0.5, 90)
    y = np.digitize(x, [-0.75, 0.75])
    probabilities = pr.fit(x, y, family=family, seed=0).predict([-1.5, 0, 1.5])
    assert (np.diag(probabilities) > 0.8).all()
    with pytest.raises(ValueError, match="separated"):
        maximum_likelihood(x, y, family=family)


def test_categorical_names_priors_and_export(ratings):
    prior = {"x": pr.Normal(scale=1e-4), "mid[x]": pr.Normal(2, 1e-4), "top[intercept]": pr.Normal(-3, 1e-4)}
    fit = pr.fit("text ~ x", ratings, family="categorical", prior=prior, seed=0, draws=100)
    assert list(fit.draws)[:2] == ["low[intercept]", "low[x]"]
    np.testing.assert_allclose(fit.coef.loc["x", ["low", "mid", "top"]], [0, 2, 0], atol=1e-3)
    assert fit.intercept["top"] == pytest.approx(-3, abs=1e-3)
    coef = fit.to_arviz().posterior["coef"].sel(feature="x", category="mid")
    np.testing.assert_array_equal(coef.values.ravel(), fit.draws["mid[x]"])
    assert list(fit.predict()) == ["high", "low", "mid", "top"]
    for refused in (fit.predict_interval, fit.bayes_r2, fit.plot_residuals):
        with pytest.raises(ValueError, match="Classes"):
            refused()


def test_laplace_intercepts_of_several_classes_have_exact_zeros(ratings):
    options = {"family": "categorical", "prior": pr.Laplace(scale=0.2), "guide": "delta"}
    fit = pr.fit("text ~ x", ratings, intercept_prior=pr.Laplace(0, 0.2), **options)
    values = fit.summary().estimate.to_numpy().reshape(3, 2)
    scores = (pd.get_dummies(ratings.text) - fit.predict()).to_numpy()[:, 1:].T @ np.c_[np.ones(120), ratings.x]
    is_zero = np.abs(values) < 1e-12
    assert is_zero[:, 0].any()
    np.testing.assert_allclose(scores[~is_zero], 5 * np.sign(values[~is_zero]), atol=1e-4)
    assert (np.abs(scores[is_zero]) <= 5).all()


def test_ordinal_and_categorical_fits_are_compared_and_plotted(ratings):
    families = {"ordinal": Ordinal(classes=ORDER), "categorical": "categorical"}
    fits = {name: pr.fit("text ~ x", ratings, family=each, seed=0, draws=1000) for name, each in families.items()}
    assert pr.compare(fits).elpd_diff.max() < 4
    for fit in fits.values():
        shares = [line[0, 1] for line in fit.plot_ppc().collections[0].get_segments()]
        np.testing.assert_allclose(shares, ratings.text.value_counts(normalize=True)[fit.classes])
        np.testing.assert_allclose(sum(line.get_ydata() for line in fit.plot_effect("x").lines), 1)
    assert [label.get_text() for label in fits["categorical"].plot_coef("x").get_yticklabels()] == [
        "low[x]",
        "mid[x]",
        "top[x]",
    ]
    plt.close("all")
