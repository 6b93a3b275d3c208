"""Intervals and predictive draws."""

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from helpers import FAMILIES, simulate

import pyro_regression as pr


def test_intervals_equal_least_squares_far_from_the_origin(rng):
    x = rng.uniform(1000, 1010, 400)
    y, new = 2 * x + rng.standard_normal(400), np.array([0.0, 1005, 1010])
    fit, peer = pr.fit(x, y, seed=0), sm.OLS(y, sm.add_constant(x)).fit().get_prediction(sm.add_constant(new))
    for kind in ("response", "mean"):
        found, expected = fit.predict_interval(new, 0.8, kind).to_numpy(), peer.conf_int(kind == "response", 0.2)
        np.testing.assert_allclose((found - expected) / np.diff(expected), 0, atol=0.03)
        assert np.diff(found).argmin() == 1 or kind == "response"


@pytest.mark.parametrize("family", [*FAMILIES, "weibull", "hurdle_lognormal", "zero_inflated_poisson"])
def test_intervals_cover_held_out_rows(family, rng):
    X, y, per_row = simulate(family, rng, rows=12_000)
    train, test = (
        {name: values[part] for name, values in per_row.items()} for part in (slice(4000), slice(4000, None))
    )
    fit = pr.fit(X[:4000], y[:4000], family=family, seed=0, draws=1000, **train)
    lower, upper = fit.predict_interval(X[4000:], **test).to_numpy().T
    # A count can fall on a bound, so the closed interval covers more than 90% and the open one less.
    assert np.mean((lower <= y[4000:]) & (y[4000:] <= upper)) > 0.88
    assert np.mean((lower < y[4000:]) & (y[4000:] < upper)) < 0.92
    new, some = X[4000:5000], {name: values[:1000] for name, values in test.items()}
    assert fit.predict_draws(new, **some).mean() == pytest.approx(fit.predict(new, **some).mean(), rel=0.01)


def test_draws_are_paired_and_intervals_are_their_quantiles(survey):
    fit = pr.fit("count ~ x + flag", survey, family="poisson", offset="np.log(exposure)", seed=0)
    treated, control = (fit.predict_draws(survey.assign(flag=flag), "linear") for flag in (True, False))
    np.testing.assert_allclose(treated - control, np.tile(fit.draws[["flag"]], len(survey)), atol=1e-12)
    means, new = fit.predict_draws(kind="mean"), survey[::-2]
    np.testing.assert_allclose(fit.predict(), means.mean(0), rtol=1e-6)
    interval = fit.predict_interval(new, 0.5, "mean")
    np.testing.assert_allclose(interval.T, np.quantile(means[:, ::-2], [0.25, 0.75], axis=0))
    assert interval.index.equals(new.index)


def test_predictive_draws_are_seeded_and_leave_torch_alone(linear):
    fit, state = pr.fit(*linear), torch.get_rng_state()
    np.testing.assert_array_equal(fit.predict_draws(), fit.predict_draws())
    assert not np.array_equal(fit.predict_draws(), fit.predict_draws(seed=1))
    np.testing.assert_allclose(fit.predict_interval(linear[0][7]), fit.predict_interval()[7:8])
    assert fit.predict_interval(linear[0][:0]).shape == (0, 2)
    assert torch.equal(state, torch.get_rng_state())


def test_rows_predicted_in_separate_calls_have_independent_noise(linear):
    fit = pr.fit(*linear, seed=0)
    assert abs(np.corrcoef([fit.predict_draws(row)[:, 0] for row in linear[0][:2]])[0, 1]) < 0.06


def test_prior_predictive(rng):
    X, y, _ = simulate("gaussian", rng, rows=20)
    family, prior = pr.families.Gaussian(sigma=0.5), pr.Laplace(1, 2)
    model = pr.make_model(X, y, family=family, prior=prior)
    draws, centred = pr.prior_predictive(model, X, draws=20_000, seed=0), X - X.mean(0)
    sd = np.sqrt(0.25 + (2.5 * y.std()) ** 2 + 8 * (centred**2).sum(1))
    np.testing.assert_allclose((draws.mean(0) - y.mean() - centred.sum(1)) / sd, 0, atol=0.03)
    np.testing.assert_allclose(draws.std(0), sd, rtol=0.04)
    wild = pr.make_model(X, np.arange(20), family="poisson", prior=pr.Normal(scale=100))
    assert (pr.prior_predictive(wild, X, seed=0) >= 0).all()
    with pytest.raises(ValueError, match="flat, and cannot be drawn"):
        pr.prior_predictive(pr.make_model(X, y, prior=pr.Flat()), X)


def test_a_point_has_no_intervals_or_loo(linear):
    fit = pr.fit(*linear, guide="delta")
    for method in (fit.predict_interval, fit.predict_draws, fit.loo, fit.bayes_r2, fit.plot_ppc):
        with pytest.raises(ValueError, match="guide='auto'"):
            method()
