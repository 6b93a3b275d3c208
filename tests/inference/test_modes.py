"""Posteriors with several modes, against quadrature."""

from functools import partial

import numpy as np
import pyro.distributions as dist
import pytest
from helpers import assert_matches, grid_moments
from scipy import optimize, special, stats

import pyro_regression as pr
from pyro_regression.families import Gaussian, StudentT
from pyro_regression.inference.vi import modes


def coded_999(rng):
    age = rng.normal(45, 12, 80)
    return np.r_[999, age[1:]], 0.8 * (age - 45) + rng.normal(0, 5, 80), 0.8


def far_cluster(rng, rows=80):
    x = np.r_[rng.normal(8, 0.5, rows // 9 + 1), rng.standard_normal(rows - rows // 9 - 1)]
    return x, np.where(x > 5, 0, 2 * x) + 0.3 * rng.standard_normal(rows), 2.0


@pytest.mark.parametrize("data", [coded_999, far_cluster])
@pytest.mark.parametrize("guide", ["delta", "multivariate_normal"])
def test_student_t_follows_the_bulk_of_the_rows(rng, data, guide):
    x, y, slope = data(rng)
    X = np.column_stack([x, rng.standard_normal((80, 2)), rng.random(80) < 0.1])
    assert pr.fit(X, y, family="student_t", guide=guide, draws=10).coef["x0"] == pytest.approx(slope, rel=0.15)


@pytest.mark.filterwarnings("ignore:This guide's intervals")
def test_so_it_does_in_a_stream_and_under_a_learned_scale(rng):
    x, y, slope = coded_999(rng)
    streamed = pr.fit([(x[:40], y[:40]), (x[40:], y[40:])], family="student_t", guide="delta")
    learned = pr.fit(x, y, family=StudentT(df=3), prior=pr.Normal(scale="learn"), guide="delta")
    np.testing.assert_allclose([streamed.coef["x0"], learned.coef["x0"]], slope, rtol=0.15)


def test_so_it_does_where_the_bulk_alone_has_light_tails(rng):
    x, y, slope = far_cluster(rng, rows=2000)
    assert pr.fit(x, y, family="student_t", guide="delta").coef["x0"] == pytest.approx(slope, rel=0.05)


@pytest.mark.parametrize(
    ("data", "guide"),
    [(coded_999, "auto"), (far_cluster, "multivariate_normal"), (partial(far_cluster, rows=2000), "delta")],
)
def test_so_it_does_beside_group_effects(rng, data, guide):
    x, y, slope = data(rng)
    g = np.arange(len(y)) % 8
    frame = {"x": x, "g": g, "y": y + 3 * rng.standard_normal(8)[g]}
    fit = pr.fit("y ~ x + (1 | g)", frame, family="student_t", guide=guide, draws=10, seed=0)
    assert fit.coef["x"] == pytest.approx(slope, rel=0.15)


@pytest.mark.parametrize("groups", ["", "+ (1 | g)"])
def test_student_t_follows_far_rows_that_outweigh_the_bulk(rng, groups):
    """Ignoring the three costs 4 · log(450 / √3) each, which is 67 in all. Following them costs the others about 35."""
    x = np.r_[300, 300, 300, rng.standard_normal(57)]
    frame = {"x": x, "g": np.arange(60) % 10, "y": np.where(x > 99, -0.5 * x, x + rng.standard_t(3, 60))}
    fit = pr.fit(f"y ~ x {groups}", frame, family=StudentT(sigma=1, df=3), prior=pr.Normal(scale=3), guide="delta")
    assert fit.coef["x"] == pytest.approx(-0.5, abs=0.01)


def test_two_modes_beside_group_effects_get_their_shares_under_a_link(rng):
    """The same conflict as below, where Laplace's method misjudges the masses. Each level is integrated on a grid."""
    g = np.arange(160) % 40
    y = rng.poisson(np.exp(rng.normal(0.3, 0.3, 40)[g]))
    effect, intercept, sd = np.arange(-15, 30, 0.04), np.arange(-1, 20, 0.05), np.geomspace(0.04, 40, 70)
    edges = np.r_[0, np.sqrt(sd[1:] * sd[:-1]), 42]
    by_level = stats.poisson.pmf(np.bincount(g, y)[:, None], 4 * np.exp(effect))
    of_rows = [np.log(by_level @ stats.norm.pdf(effect[:, None], intercept, each) + 1e-300).sum(0) for each in sd]
    log_density = np.array(of_rows) + np.log(np.diff(stats.halfcauchy.cdf(edges, scale=2.5)))[:, None]

    def share(loc):
        weights = special.softmax(log_density + stats.norm.logpdf(intercept, loc))
        return weights[sd > 2].sum()

    loc = optimize.brentq(lambda loc: share(loc) - 0.5, 1, 19)
    priors = {"intercept_prior": pr.Normal(loc=loc, scale=1.0), "group_prior": pr.Group(sd=dist.HalfCauchy(2.5))}
    fit = pr.fit("y ~ 1 + (1 | g)", {"y": y, "g": g}, family="poisson", seed=0, **priors)
    assert (fit.draws["sd[intercept|g]"] > 2).mean() == pytest.approx(0.5, abs=0.04)


def test_rows_overrule_a_tight_laplace_prior_beside_group_effects(rng):
    """At zero the prior gains 3 / scale, which is 1,900, and the rows lose 1,000 · log(100), which is 4,600."""
    x, g = rng.standard_normal(2000), np.arange(2000) % 50
    frame = {"x": x, "g": g, "y": 3 * x + 0.3 * rng.standard_normal(50)[g] + 0.3 * rng.standard_normal(2000)}
    fit = pr.fit("y ~ x + (1 | g)", frame, prior=pr.Laplace(scale=0.0016), draws=10, seed=0)
    assert fit.coef["x"] == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("level", [6.0, 10.7, 12.0])  # the rows win, both count, and the prior wins
def test_a_groups_sd_may_take_up_the_misfit_of_a_prior(rng, level):
    """Given the sd, the levels' means are Normal, and so is the intercept."""
    g = np.arange(60) % 20
    y = level + 0.5 * stats.norm.ppf(np.linspace(0.03, 0.97, 20))[g] + 0.1 * rng.standard_normal(60)
    sd, intercept = np.meshgrid(np.geomspace(0.1, 60, 400), np.linspace(-5, 13, 1800))
    means = np.bincount(g, y) / 3
    log_density = stats.norm.logpdf(means, intercept[..., None], np.sqrt(sd**2 + 0.1**2 / 3)[..., None]).sum(-1)
    log_density += stats.norm.logpdf(intercept) + stats.cauchy.logpdf(sd, scale=5) + np.log(sd)
    (share, _), moments = grid_moments(log_density, sd < 2, intercept)
    assert (0.2 < share < 0.8) == (level == 10.7)

    priors = {"intercept_prior": pr.Normal(scale=1.0), "group_prior": pr.Group(sd=dist.HalfCauchy(5.0))}
    fit = pr.fit("y ~ 1 + (1 | g)", {"y": y, "g": g}, family=Gaussian(sigma=0.1), seed=0, **priors)
    assert (fit.draws["sd[intercept|g]"] < 2).mean() == pytest.approx(share, abs=0.03)
    assert_matches(fit.draws["intercept"], *moments, tolerance=0.1)
    levels = fit.predict({"g": np.arange(20)})
    np.testing.assert_allclose(levels, means, atol=0.05)  # each draw's effects go with its own intercept


def test_two_modes_get_their_shares(rng):
    """One far row holds a narrow mode at a slope of zero, and the others a wide one at their own."""
    x = np.r_[60, np.linspace(-1.5, 1.5, 30)]
    y = np.r_[0, 1.25 * x[1:] + stats.t(3).ppf(rng.permutation(np.linspace(0.02, 0.98, 30)))]
    slope, intercept = np.meshgrid(np.linspace(-0.3, 2.5, 1400), np.linspace(-1.5, 1.5, 61))
    residuals = y - intercept[..., None] - slope[..., None] * x
    log_density = -2 * np.log1p(residuals**2 / 3).sum(-1)
    (share, _), moments = grid_moments(log_density, slope < 0.2, slope)
    assert 0.1 < share < 0.9

    options = {"family": StudentT(sigma=1, df=3), "prior": pr.Flat(), "seed": 0}
    draws = pr.fit(x, y, **options).draws["x0"]
    assert (draws < 0.2).mean() == pytest.approx(share, abs=0.02)
    assert_matches(draws, *moments, tolerance=0.05)
    with pytest.warns(pr.RegressionWarning, match="several modes"):
        pr.fit(x, y, guide="multivariate_normal", **options)


@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [
        (pr.Laplace(scale=0.012), lambda slope: -np.abs(slope) / 0.012),  # the prior wins
        (pr.Laplace(scale=0.01305), lambda slope: -np.abs(slope) / 0.01305),  # both count
        (pr.Laplace(scale=0.016), lambda slope: -np.abs(slope) / 0.016),  # the rows win
        (pr.Normal(scale=0.12), lambda slope: -((slope / 0.12) ** 2) / 2),
    ],
)
def test_tight_prior_in_conflict_with_a_free_sigma(rng, prior, log_prior):
    x = rng.standard_normal(100)
    y = 3 * x + 0.3 * rng.standard_normal(100)
    slope = np.linspace(-1, 4, 10_001)
    squares = np.square((y - y.mean()) - slope[:, None] * (x - x.mean())).sum(1)
    (moments,) = grid_moments(-49 * np.log(squares) + log_prior(slope), slope)
    fit = pr.fit(x, y, family=Gaussian(sigma=pr.Flat()), prior=prior, intercept_prior=pr.Flat(), seed=0)
    assert_matches(fit.draws["x0"], *moments, tolerance=0.12)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "negative_binomial", "student_t"])
def test_ordinary_data_get_no_second_start(rng, family, monkeypatch):
    monkeypatch.setattr(modes, "_point_modes", lambda *_: pytest.fail("a second start"))
    X = rng.standard_normal((300, 3))
    fit = pr.fit(X, rng.poisson(np.exp(1 + X[:, 0] / 3)), family=family, guide="delta")
    assert fit.diagnostics.converged


@pytest.mark.parametrize("family", [Gaussian(), StudentT(df=30)], ids=["gaussian", "student_t"])
@pytest.mark.parametrize(("scale", "slope"), [(0.012, 0), (0.02, 3)])
def test_map_is_the_higher_of_the_priors_mode_and_the_rows(rng, family, scale, slope):
    X = rng.standard_normal((100, 5))
    y = 3 * X[:, :2].sum(1) + 0.1 * rng.standard_normal(100)
    prior = pr.Laplace(scale=scale)
    assert pr.fit(X, y, family=family, prior=prior, guide="delta").coef["x0"] == pytest.approx(slope, abs=0.1)


@pytest.mark.parametrize(
    ("prior", "peer"), [(dist.Normal(0.0, 1.0), stats.norm), (dist.Logistic(0.0, 0.15), stats.logistic(0, 0.15))]
)
def test_a_pyro_distribution_on_the_intercept_can_win_too(rng, prior, peer):
    y = 20 + rng.standard_normal(30) / 2
    intercept = np.linspace(-5, 25, 30_001)
    squares = np.square(y - intercept[:, None]).sum(1)
    (moments,) = grid_moments(-14.5 * np.log(squares) + peer.logpdf(intercept), intercept)
    fit = pr.fit("y ~ 1", {"y": y}, intercept_prior=prior, family=Gaussian(sigma=pr.Flat()), seed=0)
    assert_matches(fit.draws["intercept"], *moments)


@pytest.mark.usefixtures("short_gibbs")
class TestUnderHeavyTails:
    def test_student_t_follows_the_bulk_of_the_rows(self, rng):
        x, y, slope = coded_999(rng)
        fit = pr.fit(np.c_[x, rng.standard_normal(80)], y, family="student_t", prior=pr.Horseshoe(), seed=0)
        assert fit.coef["x0"] == pytest.approx(slope, rel=0.15)

    @pytest.mark.parametrize(("scale", "slope"), [(1e-5, 0), (0.01, 3), (3.2e-4, None)])
    def test_a_tight_prior_wins_or_loses_or_the_fit_says_that_both_count(self, rng, scale, slope):
        x = rng.standard_normal(100)
        y, prior = 3 * x + 0.3 * rng.standard_normal(100), pr.StudentT(30, scale=scale)
        if slope is not None:
            assert pr.fit(x, y, prior=prior, seed=0).coef["x0"] == pytest.approx(slope, abs=0.1)
        else:
            with pytest.warns(pr.ConvergenceWarning, match="several modes"):
                pr.fit(x, y, prior=prior, seed=0)
