"""The sampler for scale mixtures, against draws from the prior that are weighted by SciPy's likelihood."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from helpers import assert_matches, grid_moments, make_grouped, respond, simulate
from scipy import sparse, special, stats

import pyro_regression as pr
from pyro_regression.inference.collapsed import run as collapsed
from pyro_regression.inference.gibbs import pilot, sampling, surrogate, sweep, tuning, warm_up

COUNT = 300_000  # of weighted draws
TOLERANCE = 0.12


def horseshoe(rng, scale, slab, columns):
    width = scale * rng.standard_cauchy((COUNT, columns))
    return rng.standard_normal((COUNT, columns)) * width * slab / np.hypot(slab, width)


def half_normal(rng, scale):
    return scale * np.abs(rng.standard_normal((COUNT, 1)))


def assert_is_the_posterior(fit, log_likelihood, values, logged=()):
    """`values` are draws from the prior, by their titles. Those that are `logged` are compared as logarithms too."""
    assert fit.diagnostics.method == "gibbs"
    weights = special.softmax(log_likelihood.sum(1))
    assert 1 / (weights @ weights) > 2000
    exact = pd.DataFrame({name: np.ravel(x) for name, x in values.items()})
    exact, draws = (
        each.assign(**{f"log {name}": np.log(each[name]) for name in logged}) for each in (exact, fit.draws[[*values]])
    )
    mean = weights @ exact.to_numpy()
    assert_matches(draws, mean, np.sqrt(weights @ (exact.to_numpy() - mean) ** 2), TOLERANCE)


def first(coef, count=3):
    return {f"x{at}": coef[:, at] for at in range(count)}


def test_a_horseshoe_with_a_learned_slab_beside_other_priors(rng):
    X = rng.standard_normal((9, 5)) + 0.5
    X[:, 1] = X[:, 0] + 0.3 * X[:, 1]
    y = 1.2 * X[:, 0] + 0.7 * rng.standard_normal(9)
    shoe = pr.Horseshoe(dist.HalfNormal(0.3), dist.Gamma(4.0, 4.0))
    prior = {"x3": pr.Normal(0.2, 0.3), "x4": pr.Laplace(-0.1, 0.2), ...: shoe}
    family = pr.families.Gaussian(sigma=dist.Gamma(4.0, 4.0))
    fit = pr.fit(X, y, family=family, prior=prior, intercept_prior=dist.Uniform(-0.5, 1.0), seed=0)

    scale, (slab, sigma) = half_normal(rng, 0.3), rng.gamma(4, 1 / 4, (2, COUNT, 1))
    coef = np.c_[horseshoe(rng, scale, slab, 3), rng.normal(0.2, 0.3, COUNT), rng.laplace(-0.1, 0.2, COUNT)]
    intercept = rng.uniform(-0.5, 1, (COUNT, 1))
    values = first(coef, 5) | {"intercept": intercept, "sigma": sigma, "prior_scale": scale, "prior_slab": slab}
    assert_is_the_posterior(fit, stats.norm.logpdf(y, intercept + coef @ X.T, sigma), values, ["prior_scale"])


@pytest.mark.parametrize("kind", ["laplace", "student_t prior", "student_t rows"])
def test_wide_rows_whose_noise_and_scale_can_each_explain_y(rng, kind):
    X, y = rng.standard_normal((4, 14)), np.array([1.5, -1.0, 0.5, 1.0])
    learned, noise = dist.HalfNormal(0.4), dist.Gamma(3.0, 2.0)
    family, prior, standard, df = {
        "laplace": (pr.families.Gaussian(sigma=noise), pr.Laplace(scale=learned), stats.laplace(), np.inf),
        "student_t prior": (pr.families.Gaussian(sigma=noise), pr.StudentT(5, scale=learned), stats.t(5), np.inf),
        "student_t rows": (pr.families.StudentT(sigma=noise, df=3.0), pr.Normal(scale=learned), stats.norm(), 3),
    }[kind]
    fit = pr.fit(X, y, family=family, prior=prior, intercept_prior=pr.Normal(0, 1), seed=0)

    scale, sigma, intercept = half_normal(rng, 0.4), rng.gamma(3, 1 / 2, (COUNT, 1)), rng.standard_normal((COUNT, 1))
    coef = scale * standard.rvs((COUNT, 14), random_state=rng)
    values = first(coef) | {"intercept": intercept, "sigma": sigma, "prior_scale": scale}
    assert_is_the_posterior(fit, stats.t.logpdf(y, df, intercept + coef @ X.T, sigma), values, ["prior_scale"])


def test_separable_classes(rng):
    X = rng.standard_normal((6, 20))
    y = X[:, 0] > 0
    prior = pr.Horseshoe(dist.HalfNormal(0.3), 2.0)
    fit = pr.fit(X, y, family="bernoulli", prior=prior, intercept_prior=dist.Logistic(0.0, 0.5), seed=0)
    scale, intercept = half_normal(rng, 0.3), rng.logistic(0, 0.5, (COUNT, 1))
    coef = horseshoe(rng, scale, 2.0, 20)
    values = first(coef) | {"intercept": intercept, "prior_scale": scale}
    assert_is_the_posterior(fit, special.log_expit((2 * y - 1) * (intercept + coef @ X.T)), values, ["prior_scale"])


@pytest.mark.parametrize(("family", "columns"), [("gaussian", 20), ("poisson", 3)])
def test_beside_group_effects(rng, family, columns):
    X, g = rng.standard_normal((8, columns)), np.arange(8) % 3
    y, _ = respond(family, 0.8 * X[:, 0] + 0.5 * g - 0.5, rng)
    frame = pd.DataFrame(X).add_prefix("x")
    fit = pr.fit(
        f"y ~ {'+'.join(frame)} + (1 | g)",
        frame.assign(y=y, g=g),
        family=pr.families.Gaussian(sigma=dist.Gamma(16.0, 10.0)) if family == "gaussian" else family,
        prior=pr.Horseshoe(0.05, 0.7),
        intercept_prior=pr.Normal(0, 0.5),
        group_prior=pr.Group(sd=dist.HalfNormal(0.5)),
        seed=0,
    )
    coef, intercept, sd = horseshoe(rng, 0.05, 0.7, columns), rng.normal(0, 0.5, (COUNT, 1)), half_normal(rng, 0.5)
    effects, sigma = sd * rng.standard_normal((COUNT, 3)), rng.gamma(16, 1 / 10, (COUNT, 1))
    eta = intercept + coef @ X.T + effects[:, g]
    log_likelihood = stats.norm.logpdf(y, eta, sigma) if family == "gaussian" else y * eta - np.exp(eta)
    values = first(coef, 1) | {"intercept": intercept, "sd[intercept|g]": sd}
    assert_is_the_posterior(fit, log_likelihood, values | ({"sigma": sigma} if family == "gaussian" else {}))
    means = special.softmax(log_likelihood.sum(1)) @ effects
    np.testing.assert_allclose(fit.group_effects("g")["mean"], means, atol=0.04)


def test_many_rows_are_replaced_by_their_expansion(rng, monkeypatch):
    """Each coefficient then has a Normal likelihood of its own, since the columns are independent."""
    X = rng.standard_normal((20_000, 3))
    y, _ = respond("negative_binomial", X @ [0.5, 0.02, 0], rng)
    rests, warm = [], warm_up.warm_up
    monkeypatch.setattr("pyro_regression.inference.gibbs.run.warm_up", lambda *a: rests.append(a[1]) or warm(*a))
    fit = pr.fit(X, y, family="negative_binomial", prior=pr.StudentT(2, scale=0.005), seed=0)
    assert isinstance(*rests, pilot.ExpandedRows)

    flat = pr.fit(X, y, family="negative_binomial", prior=pr.Flat(), seed=0).summary()
    for name, (mean, sd) in flat.loc[["x0", "x1", "x2", "shape"], ["mean", "sd"]].iterrows():
        grid = mean + sd * np.linspace(-8, 8, 2001)
        weights = stats.norm.pdf(grid, mean, sd) * (1 if name == "shape" else stats.t.pdf(grid, 2, 0, 0.005))
        centre = np.average(grid, weights=weights)
        assert_matches(fit.draws[name], centre, np.average((grid - centre) ** 2, weights=weights) ** 0.5, TOLERANCE)


def test_orthogonal_columns_have_their_own_posteriors(rng):
    X, y = np.eye(3).repeat(10, 0), rng.standard_normal(30) + 0.5
    fit = pr.fit(
        X, y, fit_intercept=False, prior=pr.StudentT(3, scale=0.3), family=pr.families.Gaussian(sigma=1.0), seed=0
    )
    grid = np.linspace(-3, 3, 2001)
    for name, mean in zip(fit.draws, y @ X / 10, strict=True):
        (moments,) = grid_moments(stats.t.logpdf(grid, 3, 0, 0.3) - 5 * (grid - mean) ** 2, grid)
        assert_matches(fit.draws[name], *moments)


@pytest.mark.parametrize("noise_columns", [1, 100])
def test_flat_priors_stay_flat_on_collinear_columns(rng, noise_columns):
    year = rng.uniform(2000, 2020, 40)
    trend, y = np.c_[year, year**2, year**3], 0.01 * (year - 2010) ** 3 + rng.standard_normal(40)
    options = {"family": pr.families.Gaussian(sigma=1.0), "intercept_prior": pr.Flat(), "seed": 0}
    prior = {"x0": pr.Flat(), "x1": pr.Flat(), "x2": pr.Flat(), ...: pr.Horseshoe(1e-7, 1e-5)}
    fit = pr.fit(np.c_[trend, rng.standard_normal((40, noise_columns))], y, prior=prior, **options)
    coef, covariance = np.polyfit(year - 2010, y, 3, cov="unscaled")
    assert_matches(fit.draws["x2"], coef[0], covariance[0, 0] ** 0.5)


def test_a_separating_column_has_the_tail_of_its_prior(rng):
    x = rng.standard_normal(20)
    fit = pr.fit(x, x > 0, family="bernoulli", fit_intercept=False, prior=dist.Cauchy(0.0, 2.5), seed=0)
    logs = np.linspace(-3, 25, 4001)
    of_rows = special.log_expit(np.exp(logs)[:, None] * np.abs(x)).sum(1)
    (moments,) = grid_moments(of_rows + stats.cauchy.logpdf(np.exp(logs), 0, 2.5) + logs, logs)
    assert_matches(np.log(fit.draws["x0"]), *moments, TOLERANCE)


@pytest.fixture
def twins(rng):
    """Either of the first two columns can carry a large effect."""
    X = rng.standard_normal((200, 6))
    X[:, 1] = -2 * X[:, 0] + 1e-3 * X[:, 1]
    return X, 3 * X[:, 0] + rng.standard_normal(200), pr.Horseshoe(scale=[1e-4, 5e-5, *[1e-4] * 4], slab=20.0)


def test_columns_that_are_alike_share_an_effect_within_every_chain(twins):
    X, y, prior = twins
    is_first = np.abs(pr.fit(X, y, prior=prior, seed=0).to_arviz().posterior["coef"].values[..., 0]) > 1.5
    assert is_first.mean() == pytest.approx(0.5, abs=0.05)
    assert 0.2 < is_first.mean(1).min() < is_first.mean(1).max() < 0.8


def test_chains_that_cannot_cross_between_those_modes_say_so(twins, monkeypatch):
    X, y, prior = twins
    first_kernel = warm_up.first_kernel
    monkeypatch.setattr(warm_up, "first_kernel", lambda *given: replace(first_kernel(*given), picked=()))
    monkeypatch.setattr(sampling, "MOST_TRANSITIONS", 300)
    with pytest.warns(pr.ConvergenceWarning, match="columns are alike"):
        fit = pr.fit(X, y, prior=prior, seed=0)
    assert fit.diagnostics.r_hat > 1.3
    assert "NOT CONVERGED" in str(fit)


@pytest.mark.parametrize("correlation", [0.0, 0.999])
def test_the_fixed_point_is_the_sweep_one_entry_at_a_time(rng, correlation):
    X = rng.standard_normal((30, 12)) * (1 - correlation) ** 0.5 + rng.standard_normal((30, 1)) * correlation**0.5
    gram = X.T @ X
    start, cut = rng.normal(0, 5, (4, 12)), rng.exponential(20, (4, 12))
    gain, shift = np.sort(rng.random((2, 4, 12)), axis=0) / gram.diagonal(), rng.normal(0, 0.2, (2, 4, 12))
    expected = np.zeros((4, 12))
    for chain, entry in np.ndindex(4, 12):
        q = start[chain, entry] - expected[chain] @ gram[entry]
        at = int(q**2 > cut[chain, entry]), chain, entry
        expected[chain, entry] = gain[at] * q + shift[at]
    choices = sweep.Choices(*map(torch.tensor, (gain, gain, shift, cut)))
    found, _ = sweep._fixed_point(torch.tensor(start), torch.tensor(gram).triu(1).float(), choices, torch.tensor(1e-5))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.usefixtures("short_gibbs")
class TestInShortRuns:
    @pytest.mark.parametrize("family", [*pr.families.FAMILIES])
    def test_every_family_keeps_a_clear_effect_and_shrinks_the_rest(self, rng, family):
        X = rng.standard_normal((250, 8))
        y, per_row = respond(family, X[:, 0], rng)
        sparse, dense = (
            np.abs(pr.fit(X, y, family=family, seed=0, **per_row, **options).coef.to_numpy())
            for options in ({"prior": pr.Horseshoe(expected=1)}, {"guide": "delta"})
        )
        np.testing.assert_allclose(sparse[0], dense[0], rtol=0.3)
        assert np.linalg.norm(sparse[1:]) < 0.8 * np.linalg.norm(dense[1:])

    def test_the_defaults_do_not_depend_on_units(self, rng, common_noise):
        X, y, _ = simulate("gaussian", rng, 40, 8)
        units = np.r_[1e-3, np.ones(7)]
        plain, scaled = (pr.fit(*data, prior=pr.Horseshoe(), seed=0) for data in [(X, y), (X * units, 1000 * y)])
        np.testing.assert_allclose(scaled.predict(X * units) / 1000, plain.predict(X), atol=0.03)
        assert scaled.draws["prior_scale"].median() == pytest.approx(1000 * plain.draws["prior_scale"].median(), 0.15)

    def test_acceptance_rates_are_numbers_where_all_transitions_are_joint(self, rng, monkeypatch):
        X, y, _ = simulate("gaussian", rng, 30, 3)
        monkeypatch.setattr(tuning, "MOST_SWEEPS", 0)
        exported = pr.fit(X, y, prior=pr.StudentT(3), seed=0).to_arviz().sample_stats
        assert exported["acceptance_rate"].dtype == np.float64

    def test_a_matrix_a_sparse_one_and_a_stream_agree(self, rng):
        X, y, _ = simulate("poisson", rng, 60, 4)
        blocks = [(X[:25], y[:25]), (X[25:], y[25:])]
        fit, *others = (
            pr.fit(*data, family="poisson", prior=pr.Horseshoe(), seed=0)
            for data in [(X, y), (sparse.csr_array(X), y), (blocks,)]
        )
        for other in others:
            assert (np.abs(other.coef - fit.coef) < 0.25 * fit.draws[fit.coef.index].std()).all()

    def test_rows_too_many_to_hold_their_products_give_the_same_draws(self, rng, monkeypatch):
        X, y, _ = simulate("gaussian", rng, 8, 40)
        held = pr.fit(X, y, prior=pr.Laplace(), seed=0)
        monkeypatch.setattr(surrogate, "MOST_PAIRS", 0)
        np.testing.assert_allclose(pr.fit(X, y, prior=pr.Laplace(), seed=0).coef, held.coef, atol=1e-4)

    @pytest.mark.parametrize("kind", ["normal", "multivariate_normal"])
    def test_a_guide_is_left_near_the_draws(self, rng, kind):
        frame, _ = make_grouped(rng)
        model = pr.make_model("y ~ x + h + (1 | g)", frame, prior={"h": pr.Horseshoe()})
        guide = pr.make_guide(model, kind)
        fit = pr.run_svi(model, guide, data=frame, draws=100, seed=0)
        assert (fit.diagnostics.method, len(fit.draws)) == ("gibbs", 100)
        draws = torch.stack([guide()["coef"] for _ in range(40)]).detach().numpy()
        assert (np.abs(draws.mean(0) - fit.coef) < fit.draws[fit.coef.index].std()).all()


def test_a_horseshoe_is_refused_beside_too_many_effects_but_heavy_tails_are_not(grouped, monkeypatch):
    monkeypatch.setattr(collapsed, "MOST_EXACT_EFFECTS", 4)
    with pytest.raises(ValueError, match="these levels and columns are too many"):
        pr.fit("y ~ x + (1 | g)", grouped, prior=pr.Horseshoe())
    with warnings.catch_warnings(action="error"):
        assert pr.fit("y ~ x + (1 | g)", grouped, prior=pr.StudentT(3), seed=0).coef["x"] > 0
