"""The horseshoe, Student-t and elastic-net priors as distributions, as arguments, and in reports and files."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import adam, simulate
from pyro.infer import MCMC, NUTS, Predictive
from scipy import integrate, optimize, stats

import pyro_regression as pr
from pyro_regression.priors.distributions import LaplaceTimesNormal, RegularisedHorseshoe


def doubles(*values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize(("scale", "slab"), [(0.01, 2.0), (1.0, 1e6), (30.0, 0.5)])
@pytest.mark.parametrize("x", [1e-5, 0.1, 4.0])
def test_the_horseshoes_density_is_its_integral(scale, slab, x):
    def integrand(log_local):
        width = scale * np.exp(log_local)
        return stats.norm.pdf(x, 0, width * slab / np.hypot(slab, width)) * stats.hypsecant.pdf(log_local)

    exact, _ = integrate.quad(integrand, -25, 25, epsabs=0, limit=200)
    assert float(RegularisedHorseshoe(*doubles(1, scale, slab)).log_prob(doubles(1 - x))) == pytest.approx(
        np.log(exact), abs=2e-3
    )


@pytest.mark.parametrize(
    "prior",
    [
        RegularisedHorseshoe(*doubles(0, 0.5, 2)),
        *(LaplaceTimesNormal(*doubles(0, 2), ridge) for ridge in (1e-12, 1, 1e4)),
    ],
)
def test_draws_follow_the_density(prior):
    pyro.set_rng_seed(0)
    grid = torch.logspace(-7, 2, 4000, dtype=torch.float64)
    cdf = 2 * integrate.cumulative_trapezoid(prior.log_prob(grid).exp(), grid, initial=0)
    draws = prior.sample((5000,))
    assert cdf[-1] == pytest.approx(1, abs=1e-3)
    assert stats.kstest(draws.abs(), lambda x: np.interp(x, grid, cdf)).pvalue > 0.01
    assert (draws > 0).double().mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("expected", [2, 20])
def test_expected_is_how_many_coefficients_escape_shrinkage(rng, expected):
    X, y = rng.standard_normal((50, 400)) * rng.uniform(0.1, 10, 400), rng.normal(0, 7, 50)
    model = pr.make_model(X, y, prior=pr.Horseshoe(expected=expected))
    pyro.set_rng_seed(0)
    scale = np.median(
        Predictive(model, num_samples=3000, parallel=True, return_sites=["prior_scale"])(X)["prior_scale"]
    )
    information = 50 * (scale * rng.standard_cauchy(200_000) / y.std()) ** 2
    assert 400 * np.mean(information / (1 + information)) == pytest.approx(expected, rel=0.12)


def test_pyros_own_inference_runs_on_a_horseshoe_beside_another_prior(rng):
    X = rng.standard_normal((60, 2))
    y = 2 * X[:, 0] - X[:, 1] + 0.5 * rng.standard_normal(60)
    prior = {"x0": pr.Horseshoe(0.1, 3.0), "x1": pr.StudentT(3, scale=2.0)}
    model = pr.make_model(X, y, family=pr.families.Gaussian(sigma=0.5), prior=prior)
    least_squares = np.linalg.lstsq(np.c_[np.ones(60), X], y)[0][1:]
    pyro.set_rng_seed(0)
    mcmc = MCMC(NUTS(model, max_tree_depth=3), 25, 25, disable_progbar=True)
    mcmc.run(torch.tensor(X), torch.tensor(y))
    np.testing.assert_allclose(mcmc.get_samples()["coef"].mean(0), least_squares, atol=0.1)
    with pytest.warns(pr.ConvergenceWarning, match="Under a horseshoe"):
        fit = pr.run_svi(model, pr.make_guide(model), X, y, optim=adam(150, 0.1), num_steps=150, seed=0)
    np.testing.assert_allclose(fit.coef, least_squares, atol=0.1)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (dist.Normal(0.5, 0.25), pr.Normal(0.5, 0.25)),
        (dist.Normal(torch.zeros(2), doubles(0.125, 2)).to_event(1), pr.Normal(0, [0.125, 2])),
        (dist.Laplace(0.0, 0.125), pr.Laplace(0, 0.125)),
        (dist.StudentT(3.0, 1.0, 0.25), pr.StudentT(3, 1, 0.25)),
        (dist.Cauchy(0.0, 0.25), pr.StudentT(1, scale=0.25)),
    ],
)
def test_a_pyro_distribution_is_a_prior(rng, theirs, ours):
    X, y, _ = simulate("gaussian", rng)
    first, second = (pr.fit(X, y, prior=each, guide="delta") for each in (theirs, ours))
    np.testing.assert_array_equal(first.coef, second.coef)
    assert repr(first.model) == repr(second.model)


@pytest.mark.parametrize("slope", [0.3, 0.9])
def test_a_student_t_map_is_the_higher_of_its_two_modes(rng, slope):
    x = rng.standard_normal(40)
    y = slope * x + rng.standard_normal(40)
    options = {"family": pr.families.Gaussian(sigma=1.0), "fit_intercept": False, "guide": "delta"}

    def loss(coef):
        return np.sum((y - coef * x) ** 2) / 2 - stats.t.logpdf(coef, 1, 0, 0.01)

    best = min((optimize.minimize(loss, start, tol=1e-10) for start in (0, 1)), key=lambda found: found.fun)
    assert pr.fit(x, y, prior=pr.StudentT(1, scale=0.01), **options).coef.iloc[0] == pytest.approx(best.x[0], abs=1e-5)


def test_horseshoes_share_a_default_scale_and_leave_the_other_defaults_fixed(rng):
    X, y, _ = simulate("gaussian", rng, 20, 50)
    model = pr.make_model(X, y, prior={f"x{at}": pr.Horseshoe() for at in range(1, 50)})
    assert model.sites == ["intercept", "coef", "sigma", "prior_scale"]
    assert repr(model).count("Horseshoe") == 1
    apart = pr.make_model(X, y, prior={"x0": pr.Horseshoe("learn"), ...: pr.Horseshoe()})
    assert apart.sites[-2:] == ["prior_scale[x0]", "prior_scale[other coef]"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"prior": pr.Horseshoe(), "guide": "delta"}, "Laplace prior"),
        (lambda: {"prior": pr.Horseshoe(expected=2)}, "less than its 2 columns"),
        (lambda: {"prior": pr.Horseshoe(expected=0)}, "expected must be a positive number"),
        (lambda: {"prior": pr.Horseshoe(0.1, expected=1)}, "give one of the two"),
        (lambda: {"prior": pr.Horseshoe(slab=-1)}, "slab must be positive"),
        (lambda: {"prior": pr.Horseshoe(slab=dist.Normal(0, 1))}, "only positive values"),
        (lambda: {"intercept_prior": pr.Horseshoe()}, "prior for coefficients"),
        (lambda: {"prior": pr.StudentT(3, 2)}, "ambiguous"),
        (lambda: {"prior": pr.StudentT(0)}, "df must be a positive number"),
        (lambda: {"prior": dist.StudentT(doubles(3, 4))}, "takes one df"),
        (lambda: {"prior": dist.Gamma(1, 1)}, "Pyro's Normal, Laplace, StudentT"),
    ],
)
def test_refusals(rng, options, message):
    X, y, _ = simulate("gaussian", rng)
    with pytest.raises((ValueError, TypeError), match=message):
        pr.fit(X, y, **options())


def listed(fit):
    return [line.split()[0] for line in str(fit).split("\n\n")[1].splitlines()[1:]]


def test_a_lasso_lists_all_that_it_selected_and_counts_its_zeros(rng):
    X = rng.standard_normal((150, 400)) * rng.uniform(0.01, 100, 400)
    y = X[:, 200] / X[:, 200].std() + rng.standard_normal(150)
    fit = pr.fit_path(X, y, alphas=[0.06], cv=None, unpenalized="x399").fit_at(0.06)
    effects = (fit.coef * X.std(0)).abs().drop("x399")
    selected = effects[effects > 0].sort_values(ascending=False)
    assert len(selected) > 60
    assert listed(fit) == ["intercept", "x399", *selected.index, "Largest"]
    assert f"left out: {399 - len(selected)} zero coefficients" in fit._repr_html_()


@pytest.mark.usefixtures("short_gibbs")
def test_a_sparse_posterior_lists_its_largest_effects_and_is_saved_whole(rng, tmp_path):
    X = rng.standard_normal((60, 30))
    prior = {"x0": pr.StudentT(3), ...: pr.Horseshoe(slab=dist.HalfNormal(3.0))}
    fit = pr.fit(X, 2 * X[:, 29] + rng.standard_normal(60), prior=prior, seed=0)
    assert listed(fit)[:2] == ["intercept", "x29"]
    assert "left out: 10 smaller coefficients" in str(fit)
    fit.save(tmp_path / "fit.nc")
    loaded = pr.load(tmp_path / "fit.nc")
    assert str(loaded) == str(fit)
    assert_same_density(loaded.model, fit.model, X)


def test_an_elastic_net_is_saved_with_its_prior(rng, tmp_path):
    X, y, _ = simulate("gaussian", rng)
    fit = pr.fit_path(X, y, l1_ratio=0.3, alphas=5, cv=None).fit_at(0.1)
    fit.save(tmp_path / "fit.nc")
    assert_same_density(pr.load(tmp_path / "fit.nc").model, fit.model, X)


def assert_same_density(first, second, X):
    trace = pyro.poutine.trace(first).get_trace(X)
    again = pyro.poutine.trace(pyro.poutine.replay(second, trace)).get_trace(X)
    assert float(again.log_prob_sum()) == pytest.approx(float(trace.log_prob_sum()))
