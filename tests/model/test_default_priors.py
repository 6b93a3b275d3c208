"""Default priors are scaled to the data, and give way to it."""

import numpy as np
import pyro
import pytest
import statsmodels.api as sm
from helpers import estimates

import pyro_regression as pr


@pytest.mark.usefixtures("common_noise")
def test_raw_units_give_the_tidy_fit_rescaled(linear):
    X, y = linear
    units = np.array([1e-6, 1e9, 86400])
    tidy, raw = pr.fit(X, y, seed=0), pr.fit(X * units + [0, 0, 1.7e9], 3e5 + 100 * y, seed=0)
    np.testing.assert_allclose(raw.draws.iloc[:, 1:] * np.r_[units, 1] / 100, tidy.draws.iloc[:, 1:], atol=1e-6)


def test_default_priors_leave_clear_effects_alone(rng):
    year, group, noise = rng.integers(1990, 2015, 300), rng.integers(0, 2, 300), rng.standard_normal(300)
    for X, y, fit_intercept in [
        (np.c_[year, group, year * group], 0.2 * (year - 2000) * group + noise, True),
        (np.c_[year, year**2], 0.03 * (year - 2000) ** 2 + noise, True),
        (np.eye(2)[group], 1000 + group + noise, False),
    ]:
        peer = sm.OLS(y, sm.add_constant(X) if fit_intercept else X).fit(method="qr")
        found = estimates(pr.fit(X, y, fit_intercept=fit_intercept, seed=0))[1 - fit_intercept :]
        np.testing.assert_allclose((found - peer.params) / peer.bse, 0, atol=0.1)


def test_default_prior_scales(rng):
    X = np.column_stack([rng.normal(5, 3, 100), rng.random(100) < 0.1])
    y = rng.normal(7, 2, 100)
    inflation = np.diag(np.linalg.inv(np.corrcoef(X.T)))
    expected = 2.5 * y.std() * np.sqrt(inflation) / [X[:, 0].std(), 1]
    for prior in (pr.Normal(), pr.Laplace()):
        trace = pyro.poutine.trace(pr.make_model(X, y, prior=prior)).get_trace(X)
        np.testing.assert_allclose(trace.nodes["coef"]["fn"].stddev, expected)
    assert "learned since the rows are too few" in str(pr.make_model(rng.random((10, 6)), y[:10]))
