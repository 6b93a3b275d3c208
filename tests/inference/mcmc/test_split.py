"""Tall data are corrected by their wide rows alone, or by resampling."""

import numpy as np
import pytest
from helpers import assert_matches, grid_moments
from scipy import sparse, special, stats

import pyro_regression as pr
from pyro_regression.inference import natural
from pyro_regression.inference.mcmc import split


@pytest.fixture
def splits(monkeypatch):
    found = []
    monkeypatch.setattr(natural, "split_rows", lambda *given: found.append(split.split_rows(*given)) or found[-1])
    return found


def levels(rng, rare_events):
    """Three common levels and two of 20 rows, with these events."""
    g = np.r_[np.arange(6000) % 3, np.repeat([3, 4], 20)]
    return np.eye(5)[g], np.r_[rng.poisson(0.5, 6000), *(np.arange(20) < count for count in rare_events)]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rare_levels_have_their_exact_skewed_posterior(rng, splits, form):
    X, y = levels(rng, (2, 3))
    fit = pr.fit(form(X), y, family="poisson", prior=pr.Flat(), fit_intercept=False, seed=0)
    assert len(splits[0].wide.rows) == 40
    events, counts = y @ X, X.sum(0)  # each rate is Gamma(events, counts)
    assert_matches(fit.draws, special.digamma(events) - np.log(counts), special.polygamma(1, events) ** 0.5)
    assert fit.draws["x3"].quantile(0.05) == pytest.approx(np.log(stats.gamma(2, scale=1 / 20).ppf(0.05)), abs=0.15)


def test_a_split_that_leaves_out_a_wide_row_is_refused(rng, splits, monkeypatch, short_hmc):
    monkeypatch.setattr(split, "WIDE", np.inf)
    pr.fit(*levels(rng, (1, 2)), family="poisson", prior=pr.Flat(), fit_intercept=False, draws=100, seed=0)
    assert splits == [None]


def test_rare_events_are_resampled(rng, splits):
    x = rng.choice([0.0, 1.0, 2.0], 2400)
    y = np.isin(np.arange(2400), [*np.flatnonzero(x == 2)[:3], np.argmax(x == 1)])
    fit = pr.fit(x, y, family="bernoulli", prior=pr.Normal(scale=2.0), intercept_prior=pr.Normal(-5, 3), seed=0)
    assert (fit.diagnostics.method, splits) == ("resampling", [None])
    a, b = np.meshgrid(np.linspace(-20, 0, 400), np.linspace(-4, 8, 400))
    log_density = stats.norm(-5, 3).logpdf(a) + stats.norm(0, 2).logpdf(b)
    for value in range(3):
        log_density += stats.binom(np.sum(x == value), special.expit(a + b * value)).logpmf(y[x == value].sum())
    assert_matches(fit.draws, *np.transpose(grid_moments(log_density, a, b)))
