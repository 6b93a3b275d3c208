"""A guide that is too narrow, or that has not converged, says so."""

import numpy as np
import pytest
from helpers import conjugate, fit_conjugate, simulate

import pyro_regression as pr


def test_mean_field_guide_warns_with_the_factor(linear):
    X, y = linear
    _, covariance = conjugate(X, y, 1.0, 10.0)
    factor = np.sqrt(np.diag(covariance)[1:] * np.diag(np.linalg.inv(covariance[1:, 1:]))).max()
    with pytest.warns(pr.RegressionWarning, match=f"too narrow, by a factor of {factor:.1f}"):
        fit = fit_conjugate(X, y, 1.0, 10.0, guide="normal")
    assert fit.diagnostics.narrowing == pytest.approx(factor, rel=1e-6)


@pytest.mark.parametrize("guide", ["normal", "multivariate_normal"])
def test_guides_warn_that_they_are_too_sure_of_a_learned_scale(rng, guide):
    with pytest.warns(pr.RegressionWarning, match="too narrow.*prior_scale"):
        pr.fit(rng.standard_normal((20, 100)), rng.standard_normal(20), guide=guide)


def test_too_few_steps_say_so(rng):
    X, y, _ = simulate("poisson", rng)
    model = pr.make_model(X, y, family="poisson")
    with pytest.warns(pr.ConvergenceWarning, match="did not converge in 1 steps"):
        fit = pr.run_svi(model, pr.make_guide(model, "delta"), X, y, num_steps=1)
    assert "NOT CONVERGED" in str(fit)
