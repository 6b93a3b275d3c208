"""A Delta guide takes the sds from the marginal likelihood, and the rest is the mode given those."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import make_grouped
from scipy import optimize, special

import pyro_regression as pr

FLAT = {"guide": "delta", "prior": pr.Flat(), "group_prior": pr.Group(sd=pr.Flat(), lkj=1.0)}
REML = FLAT | {"family": pr.families.Gaussian(sigma=pr.Flat())}


def test_varying_slopes_equal_statsmodels_reml(rng):
    frame, _ = make_grouped(rng, rows=1200, levels=60)
    fit = pr.fit("y ~ x + (x | g)", frame, **REML)
    peer = smf.mixedlm("y ~ x", frame, groups="g", re_formula="~x").fit(method="bfgs", gtol=1e-7)
    sds = np.sqrt(np.diag(peer.cov_re))
    expected = [*peer.fe_params, *sds, peer.cov_re.iloc[0, 1] / sds.prod(), peer.scale**0.5]
    np.testing.assert_allclose(fit.summary()["estimate"], expected, atol=1e-4)
    np.testing.assert_allclose(
        fit.group_effects()["estimate"].unstack(), pd.DataFrame(peer.random_effects).T, atol=1e-4
    )
    np.testing.assert_allclose(fit.predict(), peer.fittedvalues, atol=1e-4)


def test_nested_factors_equal_statsmodels_reml(rng):
    frame, _ = make_grouped(rng, rows=800, levels=20)
    fit = pr.fit("y ~ x + (1 | g/h)", frame, **REML)
    peer = smf.mixedlm("y ~ x", frame, groups="g", re_formula="1", vc_formula={"h": "0 + C(h)"}).fit(gtol=1e-7)
    expected = [*peer.fe_params, *np.sqrt([peer.cov_re.iloc[0, 0], peer.vcomp[0], peer.scale])]
    np.testing.assert_allclose(fit.summary()["estimate"], expected, atol=1e-4)


def test_a_logistic_sd_is_that_of_quadrature_and_not_of_laplace(rng):
    g = np.arange(4000) // 4
    y = rng.binomial(1, special.expit(rng.normal(0, 3, 1000)[g]))
    fit = pr.fit("y ~ 0 + (1 | g)", {"y": y, "g": g}, family="bernoulli", **FLAT)
    z, events = np.linspace(-7, 7, 401)[:, None], np.bincount(g, y)

    def loss(sd):
        return -special.logsumexp(events * sd * z - 4 * np.logaddexp(0, sd * z) - z**2 / 2, axis=0).sum()

    best = optimize.minimize_scalar(loss, bounds=(1, 6))
    assert fit.summary()["estimate"].item() == pytest.approx(best.x, rel=2e-3)


def test_a_laplace_prior_gives_exact_zeros(grouped, rng):
    grouped["noise"] = rng.standard_normal(len(grouped))
    coef = pr.fit("y ~ x + noise + (1 | g)", grouped, prior=pr.Laplace(scale=0.04), guide="delta").coef
    assert coef["noise"] == 0 != coef["x"]


def test_an_sd_of_zero_is_found_without_a_warning():
    frame = pd.DataFrame({"g": np.arange(60) // 6, "y": np.tile(np.arange(6.0), 10)})
    assert pr.fit("y ~ (1 | g)", frame, **REML).summary()["estimate"]["sd[intercept|g]"] < 1e-3


@pytest.mark.parametrize("guide", ["auto", "delta"])
@pytest.mark.parametrize("slope", [0, 2])
def test_a_perfect_fit_warns(grouped, guide, slope):
    with pytest.warns(pr.RegressionWarning, match="fits y exactly"):
        fit = pr.fit("y ~ x + (1 | g)", grouped.assign(y=slope * grouped.x + np.sin(grouped.g)), guide=guide, seed=0)
    assert fit.coef["x"] == pytest.approx(slope, abs=1e-5)
