"""Posteriors with group effects, by each route, against dense algebra and quadrature."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from helpers import FAMILIES, assert_matches, grid_moments, make_grouped, respond, scipy_distribution
from scipy import special, stats

import pyro_regression as pr
from pyro_regression.inference.collapsed import cells, exact, run

PRIORS = {"intercept_prior": pr.Normal(scale=3.0), "group_prior": pr.Group(sd=dist.HalfNormal(2.0)), "seed": 0}


@pytest.fixture(params=["resampling", "hmc", "emulated"])
def route(request, monkeypatch):
    """The methods that the fit may then report."""
    if request.param == "hmc":
        monkeypatch.setattr(exact, "resample", lambda *_: None)
    if request.param == "emulated":
        request.getfixturevalue("emulated")
        return "marginal", "ep"
    return (request.param,)


def dummies(column):
    return pd.get_dummies(column).to_numpy(float)


@pytest.mark.parametrize("guide", ["auto", "multivariate_normal"])
def test_known_sds_give_the_conjugate_posterior(grouped, guide, rng):
    weights, offset = rng.integers(1, 4, len(grouped)), rng.normal(size=len(grouped))
    options = {"prior": pr.Normal(scale=2.0), "family": pr.families.Gaussian(sigma=0.8), "weights": weights}
    options |= PRIORS | {"group_prior": {"g": pr.Group(sd=[0.7, 0.3]), "h": pr.Group(sd=0.5)}}
    fit = pr.fit("y ~ x + (x || g) + (1 | h)", grouped, guide=guide, offset=offset, **options)

    g, x = dummies(grouped.g), grouped[["x"]].to_numpy()
    Z = np.column_stack([np.ones(len(x)), x, np.stack([g, g * x], axis=2).reshape(len(x), -1), dummies(grouped.h)])
    covariance = np.linalg.inv(Z.T * weights @ Z / 0.64 + np.diag(np.r_[3, 2, [0.7, 0.3] * 8, [0.5] * 4] ** -2.0))
    mean = covariance @ Z.T @ (weights * (grouped.y - offset)) / 0.64
    found = pd.concat([fit.summary(), fit.group_effects("g"), fit.group_effects("h")])
    np.testing.assert_allclose((found["mean"] - mean) / found["sd"], 0, atol=0.08)
    np.testing.assert_allclose(found["sd"], np.diag(covariance) ** 0.5, rtol=0.06)
    assert_matches(fit.predict_draws(kind="linear"), Z @ mean + offset, np.diag(Z @ covariance @ Z.T) ** 0.5)


@pytest.mark.parametrize(("levels", "sd"), [(3, 1.0), (12, 0.0)])
def test_gaussian_sds_agree_with_a_grid(route, levels, sd, rng):
    g = np.arange(60) % levels
    y = 1 + rng.normal(0, sd, levels)[g] + rng.standard_normal(60)
    fit = pr.fit("y ~ (1 | g)", {"y": y, "g": g}, family=pr.families.Gaussian(sigma=dist.HalfNormal(2.0)), **PRIORS)
    assert fit.diagnostics.method in route

    tau, sigma = np.meshgrid(np.linspace(0.002, 9, 2250), np.linspace(0.5, 1.8, 100))
    means = np.bincount(g, y) * levels / 60
    between = tau**2 + sigma**2 * levels / 60
    log_density = -(60 - levels) * np.log(sigma) - np.sum((y - means[g]) ** 2) / (2 * sigma**2)
    log_density -= (levels - 1) * np.log(between) / 2 + levels * means.var() / (2 * between) + (tau**2 + sigma**2) / 8
    log_density += stats.norm.logpdf(means.mean(), 0, np.sqrt(9 + between / levels))
    assert_matches(fit.draws[["sd[intercept|g]", "sigma"]], *np.transpose(grid_moments(log_density, tau, sigma)))


def scalar_posterior(log_likelihoods, grid, intercepts, sds):
    """From each level's log likelihood on a `grid` of η: the moments of the intercept and sd, and the η's densities."""
    priors = stats.norm.pdf(grid, intercepts[..., None], sds[..., None])
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(1, keepdims=True))
    masses = priors @ likelihoods.T + 1e-300
    log_density = np.log(masses).sum(2) - intercepts**2 / 18 - sds**2 / 8
    densities = (
        np.einsum("ab,abl,abe->le", special.softmax(log_density), 1 / masses, priors, optimize=True) * likelihoods
    )
    return np.transpose(grid_moments(log_density, intercepts, sds)), densities


def test_skewed_levels_agree_with_quadrature(route, rng):
    """Half the levels have no events, so Laplace's method would be well off."""
    g = np.arange(600) // 6
    y = rng.binomial(1, special.expit(-2 + rng.normal(0, 3.5, 100)[g]))
    fit = pr.fit("y ~ (1 | g)", {"y": y, "g": g}, family="bernoulli", **PRIORS)
    assert fit.diagnostics.method in route

    grid, events = np.linspace(-35, 30, 500), np.bincount(g, y)
    log_likelihoods = stats.binom.logpmf(events[:, None], 6, special.expit(grid))
    moments, densities = scalar_posterior(log_likelihoods, grid, *np.mgrid[-5:1:60j, 1.5:7:60j])
    assert_matches(fit.draws, *moments, tolerance=0.1)
    level = events.argmin()
    eta = fit.predict_draws({"g": [level]}, kind="linear")[:, 0]
    expected = np.interp([0.05, 0.5, 0.95], densities[level].cumsum() - densities[level] / 2, grid)
    np.testing.assert_allclose(np.quantile(eta, [0.05, 0.5, 0.95]), expected, atol=0.15 * eta.std())
    assert fit.predict({"g": [level]}) == pytest.approx(densities[level] @ special.expit(grid), rel=0.1)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "gaussian"])
def test_every_family_agrees_with_quadrature(name, rng):
    g = np.arange(60) % 10
    y, per_row = respond(name, rng.normal(0.3, 0.8, 10)[g], rng)
    fixed = {"student_t": {"sigma": 0.7, "df": 3.0}, "beta": {"precision": 8.0}}.get(name, {})
    fixed |= {"shape": 3.0} if name in ("gamma", "negative_binomial") else {}
    weights, offset = rng.integers(1, 3, 60), rng.normal(0, 0.2, 60)
    options = {"family": pr.families.FAMILIES[name](**fixed), "weights": weights, "offset": offset}
    fit = pr.fit("y ~ (1 | g)", {"y": y, "g": g}, **options, **per_row, **PRIORS)

    grid = np.linspace(-10, 10, 800)
    by_row = scipy_distribution(name, grid[:, None] + offset, **fixed, **per_row)
    log_probs = (by_row.logpmf if hasattr(by_row, "logpmf") else by_row.logpdf)(y) * weights
    moments, _ = scalar_posterior((log_probs @ dummies(g)).T, grid, *np.mgrid[-2.5:3:50j, 0.02:4:100j])
    assert_matches(fit.draws, *moments, tolerance=0.1)


@pytest.mark.parametrize(
    ("family", "options"),
    [("negative_binomial", {}), ("bernoulli", {"prior": pr.Laplace(scale=0.1)}), ("gaussian", {})],
)
def test_emulation_agrees_with_exact_draws(family, options, rng, request):
    frame, _ = make_grouped(rng, family, rows=480, levels=40)
    if family == "gaussian":  # no slope varies, so the correlation widens as its sd shrinks
        frame["y"] = rng.normal(size=41)[frame.g // 10] + rng.normal(size=480)
    reference = pr.fit("y ~ x + (x | g)", frame, family=family, seed=0, **options)
    request.getfixturevalue("emulated")
    fit = pr.fit("y ~ x + (x | g)", frame, family=family, seed=0, **options)
    assert reference.diagnostics.ess > 2000
    assert fit.diagnostics.guide_error < 0.05
    ours, theirs = (
        np.column_stack([x.draws.iloc[:, :5], x.predict_draws(frame[:5], "linear")]) for x in (fit, reference)
    )
    assert_matches(ours, theirs.mean(0), theirs.std(0), tolerance=0.12)


@pytest.mark.parametrize("prior", [pr.Laplace(scale=0.1), pr.Normal(scale=dist.HalfNormal(0.3))], ids=["L1", "learned"])
def test_other_priors_agree_with_a_grid(route, prior, grouped):
    family = pr.families.Gaussian(sigma=2.0)
    fit = pr.fit("y ~ 0 + x + (1 | g)", grouped, family=family, prior=prior, group_prior=pr.Group(sd=0.7), seed=0)
    x, g = grouped.x.to_numpy(), dummies(grouped.g)
    solved = np.linalg.solve(4 * np.eye(len(x)) + 0.49 * g @ g.T, x)
    coef, scale = np.linspace(-1, 1.5, 5000)[:, None], np.linspace(0.001, 1.5, 750)
    log_density = coef * (solved @ grouped.y) - coef**2 * (solved @ x) / 2
    if isinstance(prior, pr.Laplace):
        log_density -= np.abs(coef) / 0.1
    else:
        log_density = log_density - (coef / scale) ** 2 / 2 - np.log(scale) - scale**2 / 0.18
    assert_matches(fit.draws["x"], *grid_moments(log_density, coef)[0], tolerance=0.1)


def test_gross_outliers_with_a_free_sigma_agree_with_quadrature(route, rng):
    g = np.arange(200) % 20
    y = rng.standard_normal(20)[g] + rng.standard_normal(200) + 50 * (np.arange(200) % 17 == 0)
    family = pr.families.StudentT(sigma=dist.HalfNormal(2.0), df=1.5)
    fit = pr.fit("y ~ 0 + (1 | g)", {"y": y, "g": g}, family=family, group_prior=pr.Group(sd=1.0), seed=0)
    assert fit.diagnostics.method in route

    sigma, effect = np.linspace(0.4, 1.4, 80), np.linspace(-5, 5, 200)[:, None]
    by_level = stats.t.logpdf(y, 1.5, effect, sigma[:, None, None]) @ dummies(g) - effect**2 / 2
    log_density = special.logsumexp(by_level, axis=1).sum(1) - sigma**2 / 8
    assert_matches(fit.draws["sigma"], *grid_moments(log_density, sigma)[0])


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_an_emulated_fit_has_the_skew_of_levels_without_events(rng, family, request):
    frame, _ = make_grouped(rng, family, rows=2000, levels=40)
    frame["f"] = np.r_[["none"] * 25, ["one"] * 15, rng.choice(["a", "b"], 1960)]
    frame.loc[:38, "y"], frame.loc[39, "y"] = 0, 1
    exact = pr.fit("y ~ x + f + (1 | g)", frame, family=family, seed=0)
    request.getfixturevalue("emulated")
    fit = pr.fit("y ~ x + f + (1 | g)", frame, family=family, seed=0)
    assert (exact.diagnostics.method, fit.diagnostics.method) in [("resampling", "ep"), ("hmc", "ep")]
    ours, theirs = (each.draws.filter(like="one]") for each in (fit, exact))
    assert ours.shape[1] == 2
    for level, tolerance in {0.05: 0.25, 0.5: 0.1, 0.975: 0.1}.items():  # the long tail is the noisier
        assert ((ours.quantile(level) - theirs.quantile(level)).abs() < tolerance * theirs.std()).all()
    np.testing.assert_allclose(fit.coef[ours.columns], ours.mean(), atol=0.1)


def test_a_fit_that_cannot_be_resampled_or_afford_chains_is_emulated(rng, monkeypatch):
    monkeypatch.setattr(exact, "resample", lambda *_: None)
    monkeypatch.setattr(run, "CHAIN_COST", 0)
    monkeypatch.setattr(cells, "CELL_BUDGET", 0)
    frame, _ = make_grouped(rng, "poisson")
    assert pr.fit("y ~ x + (1 | g)", frame, family="poisson", seed=0).diagnostics.method == "ep"


def test_a_poor_emulator_gives_way_to_exact_draws_or_warns(grouped, emulated, monkeypatch):
    monkeypatch.setattr(run, "ACCEPTABLE", 0)
    with pytest.warns(pr.ConvergenceWarning, match="may be off"):
        assert not pr.fit("y ~ x + (1 | g)", grouped, seed=0).diagnostics.converged
    monkeypatch.setattr(run, "LAST_RESORT", 1e6)
    assert pr.fit("y ~ x + (1 | g)", grouped, seed=0).diagnostics.method == "resampling"


def test_default_priors_ignore_a_slopes_units_and_origin(grouped, common_noise):
    plain = pr.fit("y ~ x + (x | g)", grouped, seed=0)
    years = pr.fit("y ~ x + (x | g)", grouped.assign(x=2000 + 10 * grouped.x, y=3e5 + 1000 * grouped.y), seed=0)
    np.testing.assert_allclose(years.predict(), 3e5 + 1000 * plain.predict(), atol=1)
    np.testing.assert_allclose(years.draws["sd[x|g]"].mean(), 100 * plain.draws["sd[x|g]"].mean(), rtol=1e-3)


def test_default_prior_of_an_intercept_is_scaled_to_y_on_many_rows(rng):
    """The sd of a long column of ones is not zero, by rounding."""
    frame = pd.DataFrame({"g": np.arange(73_421) % 50, "y": rng.standard_normal(73_421)})
    (sd,) = pr.make_model("y ~ (1 | g)", frame).layout.groups[0].hyperparameters
    assert sd.prior.base_dist.scale.item() == pytest.approx(2.5 * frame.y.std(), rel=1e-3)


def test_a_correlation_near_one(rng):
    g, x = np.arange(600) % 40, rng.standard_normal(600)
    y = rng.standard_normal(40)[g] * (1 + x) + 0.3 * rng.standard_normal(600)
    assert pr.fit("y ~ x + (x | g)", {"y": y, "x": x, "g": g}, seed=0).summary()["lower"]["corr[intercept,x|g]"] > 0.97


def test_very_many_effects_keep_fewer_draws(grouped, emulated, monkeypatch, tmp_path):
    monkeypatch.setattr(cells, "MOST_EFFECT_NUMBERS", 1)
    fit = pr.fit("y ~ x + (1 | g)", grouped, seed=0)
    assert len(fit.draws) == 4000
    assert fit.predict_draws().shape == (256, len(grouped))
    assert "their effects have 256 of the draws" in str(fit)
    assert fit.to_arviz(log_likelihood=True).posterior.sizes["draw"] == 64
    fit.save(tmp_path / "fit.nc")
    loaded = pr.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.draws, fit.draws)
    np.testing.assert_array_equal(loaded.predict_draws(grouped), fit.predict_draws(grouped))
