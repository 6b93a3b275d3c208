"""The correction starts from any Normal guide, and reports how well it did."""

import arviz as az
import numpy as np
import pytest
from helpers import assert_matches, conjugate, fit_conjugate, simulate

import pyro_regression as pr
from pyro_regression.inference.mcmc import chains, correction


def test_mean_field_guide_can_be_corrected(linear):
    X, y = linear
    mean, covariance = conjugate(X, y, 1.0, 10.0)
    model = fit_conjugate(X, y, 1.0, 10.0).model
    fit = pr.run_svi(model, pr.make_guide(model, "normal"), X, y, correct=True, seed=0)
    assert_matches(fit.draws, mean, np.sqrt(np.diag(covariance)))


def test_diagnostics_agree_with_arviz(rng):
    X, y, _ = simulate("gaussian", rng, rows=15)
    fit = pr.fit(X, y, seed=0)
    exported = fit.to_arviz()
    assert fit.diagnostics.r_hat == pytest.approx(
        max(az.rhat(exported)[site].values.max() for site in fit.model.sites), abs=1e-3
    )
    assert 2000 <= fit.diagnostics.ess <= 1.1 * min(az.ess(exported)[site].values.min() for site in fit.model.sites)


def test_chains_that_run_out_of_passes_say_so(rng, monkeypatch):
    monkeypatch.setattr(correction, "MOST_PASSES", 20)
    monkeypatch.setattr(chains, "MOST_WINDOWS", 2)
    X = rng.standard_normal((10, 40))
    with pytest.warns(pr.ConvergenceWarning, match="not trustworthy.*Try"):
        fit = pr.fit(X, X[:, 0] > 0, family="bernoulli", prior=pr.Normal(scale="learn"), seed=0)
    assert not fit.diagnostics.converged
    assert "NOT CONVERGED" in str(fit)
