"""Responses with many zeros, and censored ones."""

from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import scipy_distribution, simulate
from scipy import stats

import pyro_regression as pr
from pyro_regression.families import Bernoulli, Gamma, Gaussian, Hurdle, NegativeBinomial, ZeroInflated


def test_a_hurdles_mean_is_that_of_the_counts_without_their_zeros():
    family = Hurdle(zero=0.5)
    fit = pr.fit("y ~ 1", {"y": [0, 1, 2]}, family=family, intercept_prior=pr.Normal(0, 1e-6), seed=0)
    assert fit.predict()[0] == pytest.approx(0.5 / (1 - np.exp(-1)))
    assert fit.predict_draws().mean() == pytest.approx(0.791, abs=0.03)


@pytest.mark.parametrize(("eta", "shape"), [(-25, 2), (-2, 2), (1, 0.01), (6, 0.3)])
def test_a_hurdle_draws_its_counts_however_rare_the_base_makes_them(eta, shape):
    eta, shape, never = torch.tensor([eta, shape, -50], dtype=torch.float64)
    pyro.set_rng_seed(0)
    draws = Hurdle(base=NegativeBinomial()).sample(eta.expand(20_000), shape=shape, zero=never).numpy()
    expected = scipy_distribution("hurdle_negative_binomial", max(eta.item(), -12), shape=shape.item(), zero=0)
    counts = np.unique(draws)
    np.testing.assert_allclose(stats.ecdf(draws).cdf.evaluate(counts), expected.cdf(counts), atol=0.012)


@pytest.mark.parametrize("guide", ["auto", "delta"])
@pytest.mark.parametrize("intercept", [0, 4], ids=["no excess", "no zeros"])
def test_zero_is_near_zero_where_the_data_need_none(intercept, guide, rng):
    x = rng.standard_normal(500)
    fit = pr.fit(x, rng.poisson(np.exp(intercept + 0.3 * x)), family="zero_inflated_poisson", guide=guide, seed=0)
    assert fit.summary().iloc[:, 0]["zero"] < (0.01 if intercept else 0.08)
    assert fit.coef.iloc[0] == pytest.approx(0.3, abs=0.1)


def test_a_flat_prior_on_the_formula_of_an_inflation_is_improper(rng):
    X, y, _ = simulate("zero_inflated_poisson", rng, 1000)
    with pytest.warns(pr.RegressionWarning, match="formula of zero makes the posterior improper"):
        pr.fit(X, y, family=ZeroInflated(zero="~ 1"), prior=pr.Flat())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ZeroInflated(base=Gamma()), "Hurdle"),
        (lambda: Hurdle(base=Gaussian()), "counts or of positive"),
        (lambda: Hurdle(base=Bernoulli()), "counts or of positive"),
        (lambda: Hurdle(base=Hurdle()), "counts or of positive"),
        (lambda: Hurdle(base="gamma"), "base must be a family"),
        (lambda: Hurdle(zero=1), "between 0 and 1"),
        (lambda: Hurdle(zero=dist.HalfNormal(1.0)), "only probabilities"),
        (lambda: pr.fit([1, 2, 3], [0, 1, 2.5], family="gamma"), "hurdle_gamma"),
        (lambda: pr.fit([1, 2, 3], [0, -1, 2], family="hurdle_gamma"), "0, or positive"),
        (lambda: pr.fit([1, 2, 3], [1, 2, 3], censored=[1, 1, -1]), "Every row is censored"),
        (lambda: pr.fit([1, 2, 3], [1, 2, 3], censored=[0, 2, 1]), "row 1 holds 2"),
        (lambda: pr.fit([1, 2, 3], [1, 2, 3], censored=[0, np.nan, 1]), "1 in censored"),
        (lambda: pr.fit([1, 2, 3], [1, 2, 3], censored=[0, 0, 1], family="poisson"), "tail probabilities"),
        (lambda: pr.make_model([1, 2, 3], [1, 3, 2], censored=[0, 0, 1])([1.0], [2.0]), "made with censored"),
        (lambda: pr.make_model([1, 2, 3], [1, 3, 2])([1.0], [2.0], censored=[1]), "made without censored"),
    ],
)
def test_refusals(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@dataclass(frozen=True, kw_only=True)
class Waiting(pr.families.Family):
    link: str = "log"

    def distribution(self, eta):
        return dist.Exponential((-eta).exp())

    def supports(self, y):
        return y > 0


def test_a_family_of_ones_own_takes_censoring_and_a_hurdle(rng, tmp_path):
    y, is_censored = rng.exponential(3, 200), rng.random(200) < 0.3
    options = {"prior": pr.Flat(), "guide": "delta"}
    fit = pr.fit("y ~ 1", {"y": y}, family=Waiting(), censored=is_censored, **options)
    assert np.exp(fit.intercept) == pytest.approx(y.sum() / (~is_censored).sum())

    pr.fit("y ~ 1", {"y": y * ~is_censored}, family=Hurdle(base=Waiting()), **options).save(tmp_path / "fit.nc")
    assert pr.load(tmp_path / "fit.nc", Waiting()).predict({"x": [0]})[0] == pytest.approx((y * ~is_censored).mean())


def test_a_bound_is_never_taken_for_the_value(rng):
    X, time, _ = simulate("weibull", rng, 400)
    limit = rng.exponential(2, 400)
    frame = pd.DataFrame({"x": X[:, 0], "time": np.minimum(time, limit), "status": time < limit})
    fit = pr.fit("time ~ x", frame, family="weibull", censored="1 - status", seed=0, draws=500)
    assert f"{(~frame.status).sum()} right-censored\n" in str(fit)
    mistaken = pr.fit("time ~ x", frame, family="weibull", censored="-1 * status", guide="delta")
    assert f"rows, {frame.status.sum()} left-censored\n" in str(mistaken)
    assert fit.predict(frame[["x"]]).mean() == pytest.approx(time.mean(), rel=0.1)
    for refused in (fit.bayes_r2, fit.plot_residuals, lambda: fit.plot_ppc(np.mean)):
        with pytest.raises(ValueError, match="bound"):
            refused()

    times, survival = fit.plot_ppc().lines[0].get_data()
    expected = stats.ecdf(stats.CensoredData.right_censored(frame.time, ~frame.status)).sf
    np.testing.assert_allclose(survival, expected.evaluate(times), atol=1e-12)
    assert len(fit.plot_effect("x").collections[1].get_offsets()) == (~frame.status).sum()
    plt.close("all")
    with pytest.raises(ValueError, match="censored differ"):
        pr.compare({"censored": fit, "not": pr.fit("time ~ x", frame, family="weibull")})


def test_default_priors_leave_a_heavily_censored_effect_alone(rng):
    x = rng.standard_normal(1500)
    latent = 100 * (x + rng.standard_normal(1500) - 2.6)
    data = {"X": x, "y": latent.clip(min=0), "censored": -1 * (latent < 0), "seed": 0}
    default, flat = pr.fit(**data), pr.fit(**data, prior=pr.Flat(), family=Gaussian(sigma=pr.Flat()))
    np.testing.assert_allclose((default.draws.mean() - flat.draws.mean()) / flat.draws.std(), 0, atol=0.3)


def test_a_lognormal_is_compared_with_a_gaussian_of_y_but_not_of_its_log(rng):
    frame = (
        pd.DataFrame({"x": rng.standard_normal(200)})
        .eval("y = exp(x)")
        .assign(y=lambda own: own.y * rng.lognormal(0, 0.3, 200))
    )
    options = {"seed": 0, "draws": 1000}
    lognormal, of_log = pr.fit("y ~ x", frame, family="lognormal", **options), pr.fit("np.log(y) ~ x", frame, **options)
    np.testing.assert_allclose(lognormal.summary()["mean"], of_log.summary()["mean"], atol=0.003)
    with pytest.warns(pr.RegressionWarning, match="Pareto"):
        assert pr.compare({"gaussian": pr.fit("y ~ x", frame, **options), "log": lognormal}).index[0] == "log"
    with pytest.raises(ValueError, match=r"logarithm.*family='lognormal'"):
        pr.compare({"log": of_log, "lognormal": lognormal})
