"""Under flat priors the MAP is the maximum likelihood of statsmodels and SciPy, and far rows keep their digits."""

import numpy as np
import pyro
import pytest
import statsmodels.api as sm
import torch
from helpers import maximum_likelihood, simulate
from scipy import optimize, special, stats
from statsmodels.discrete.count_model import ZeroInflatedNegativeBinomialP, ZeroInflatedPoisson
from statsmodels.discrete.truncated_model import TruncatedLFNegativeBinomialP, TruncatedLFPoisson
from statsmodels.miscmodels.ordinal_model import OrderedModel

import pyro_regression as pr
from pyro_regression.families import (
    Gaussian,
    Hurdle,
    LogNormal,
    NegativeBinomial,
    Ordinal,
    Poisson,
    Weibull,
    ZeroInflated,
)
from pyro_regression.families.censoring import Censored

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")
FLAT = pr.Flat()


def estimates(*data, **options):
    return maximum_likelihood(*data, **options).summary().estimate


def polished(model, start=None):
    """statsmodels' own optimum, to the digits that its optimisers stop short of."""
    rough = model.fit(start, method="bfgs", maxiter=500, disp=0).params
    return optimize.root(model.score, rough, tol=1e-12).x


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_ordinal(link, rng):
    X, y, _ = simulate("ordinal", rng, 400)
    model = OrderedModel(y, X, distr=link)
    found = polished(model)
    expected = np.r_[model.transform_threshold_params(found)[1:-1], found[:2]]
    np.testing.assert_allclose(estimates(X, y, family="ordinal", link=link), expected, atol=1e-5)


def test_multinomial(rng):
    X, y, _ = simulate("categorical", rng, 400)
    expected = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0).params
    np.testing.assert_allclose(estimates(X, y, family="categorical"), expected.T.ravel(), atol=1e-7)


COUNTS = {
    "poisson": (Poisson(), ZeroInflatedPoisson, TruncatedLFPoisson),
    "negative_binomial": (NegativeBinomial(shape=FLAT), ZeroInflatedNegativeBinomialP, TruncatedLFNegativeBinomialP),
}


@pytest.mark.parametrize("base", COUNTS)
def test_zero_inflated(base, rng):
    X, y, _ = simulate(f"zero_inflated_{base}", rng, 2000)
    (family, peer, _), Z = COUNTS[base], sm.add_constant(X)
    of_zero, of_counts, alpha = np.split(polished(peer(y, Z, exog_infl=Z[:, :2])), [2, 5])
    found = estimates(X, y, family=ZeroInflated(base=family, zero="~ x0"))
    np.testing.assert_allclose(found, np.r_[of_counts, of_zero, 1 / alpha], atol=1e-5)


@pytest.mark.parametrize("base", COUNTS)
def test_hurdle(base, rng):
    X, y, _ = simulate(f"hurdle_{base}", rng, 2000)
    (family, _, peer), Z = COUNTS[base], sm.add_constant(X)
    of_counts, alpha = np.split(polished(peer(y[y > 0], Z[y > 0])), [3])
    of_zero = sm.Logit(y == 0, Z[:, :2]).fit(disp=0).params
    found = estimates(X, y, family=Hurdle(base=family, zero="~ x0"))
    np.testing.assert_allclose(found, np.r_[of_counts, of_zero, 1 / alpha], atol=1e-5)


@pytest.mark.parametrize("family", [Gaussian(sigma=FLAT), LogNormal(sigma=FLAT), Weibull(shape=FLAT)], ids=str)
def test_censored(family, rng):
    y = rng.weibull(1.5, 300) * 4
    side = np.select([y > rng.exponential(8, 300), y < 0.7], [1, -1])
    y = np.select([side > 0, side < 0], [0.8 * y, 0.7], y)
    data = stats.CensoredData(y[side == 0], left=y[side < 0], right=y[side > 0])

    def exactly(function, start, args=(), disp=0):
        return optimize.fmin(function, start, args, xtol=1e-10, ftol=1e-14, disp=0)

    if isinstance(family, Gaussian):
        expected = stats.norm.fit(data, optimizer=exactly)
    elif isinstance(family, LogNormal):
        sigma, _, scale = stats.lognorm.fit(data, floc=0, optimizer=exactly)
        expected = np.log(scale), sigma
    else:
        shape, _, scale = stats.weibull_min.fit(data, floc=0, optimizer=exactly)
        expected = np.log(scale * special.gamma(1 + 1 / shape)), shape
    np.testing.assert_allclose(estimates("y ~ 1", {"y": y}, family=family, censored=side), expected, atol=1e-5)


def tensor(*values):
    return torch.tensor(values, dtype=torch.float64).squeeze()


CUTPOINTS = {"cutpoints": tensor(-1, 1)}
FAR_ROWS = [  # the family, eta, y, its other arguments, and the log likelihood
    (Ordinal(classes=[0, 1, 2]), 900, 1, CUTPOINTS, -899 + np.log1p(-np.exp(-2))),
    (Ordinal(classes=[0, 1, 2]), -900, 2, CUTPOINTS, -901),
    (Ordinal(classes=[0, 1, 2], link="probit"), -60, 1, CUTPOINTS, stats.norm.logsf(59)),
    (Ordinal(classes=[0, 1, 2], link="probit"), 60, 0, CUTPOINTS, stats.norm.logcdf(-61)),
    (ZeroInflated(), 30, 0, {"zero": tensor(-900)}, -900),
    (ZeroInflated(), 0, 1, {"zero": tensor(900)}, -901),
    (Hurdle(), -900, 3, {"zero": tensor(0)}, -1800 - np.log(12)),
    (Hurdle(base=NegativeBinomial()), 900, 0, {"zero": tensor(-900), "shape": tensor(2)}, -900),
    (Censored(base=Gaussian()), 0, 90, {"sigma": tensor(1), "censored": tensor(1)}, stats.norm.logsf(90)),
    (Censored(base=LogNormal()), 90, 1, {"sigma": tensor(1), "censored": tensor(-1)}, stats.norm.logsf(90)),
    (Censored(base=Weibull()), 900, 1, {"shape": tensor(1), "censored": tensor(-1)}, -900),
    (Censored(base=Weibull()), -20, 1, {"shape": tensor(1), "censored": tensor(1)}, -np.exp(20)),
]


@pytest.mark.parametrize(("family", "eta", "y", "arguments", "expected"), FAR_ROWS)
def test_a_far_row_has_a_finite_log_likelihood_and_derivatives(family, eta, y, arguments, expected):
    eta = tensor(eta).requires_grad_()
    with pyro.validation_enabled(False):
        value = family.distribution(eta, **arguments).log_prob(tensor(y))
    (slope,) = torch.autograd.grad(value, eta, create_graph=True)
    (curvature,) = torch.autograd.grad(slope + 0 * eta, eta)
    assert value.item() == pytest.approx(expected, rel=1e-8)
    assert np.isfinite([slope.item(), curvature.item()]).all()
