"""The same call repeats exactly, and any other gets independent noise."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import simulate
from scipy import sparse

import pyro_regression as pr

INDEPENDENT = 0.07  # over four standard errors of a correlation between 4,000 draws


def correlation(first, second):
    return abs(np.corrcoef(np.ravel(first), np.ravel(second))[0, 1])


def with_one_other_cell(X):
    X = X.copy()
    X[77, 1] += 0.01
    return X


OTHERS = {
    "shifted y": lambda X, y: {"X": X, "y": y + 0.1},
    "scaled y": lambda X, y: {"X": X, "y": 1.01 * y},
    "order": lambda X, y: {"X": X[::-1], "y": y[::-1]},
    "one cell": lambda X, y: {"X": with_one_other_cell(X), "y": y},
    "weights": lambda X, y: {"X": X, "y": y, "weights": 1.5},
    "prior": lambda X, y: {"X": X, "y": y, "prior": pr.Normal(scale=5)},
    "family": lambda X, y: {"X": X, "y": y, "family": pr.families.StudentT(df=50)},
}


@pytest.mark.parametrize("other", OTHERS)
def test_other_data_or_another_model_gets_other_noise(linear, other):
    first, second = pr.fit(*linear, seed=0), pr.fit(**OTHERS[other](*linear), seed=0)
    assert correlation(first.draws.x0, second.draws.x0) < INDEPENDENT
    for seed in (None, 3):
        assert correlation(*(fit.predict_draws(linear[0][0], seed=seed) for fit in (first, second))) < INDEPENDENT


def test_arms_with_equal_counts_are_a_toss_up(rng):
    converted = np.arange(1000) < 50
    a, b = (pr.fit("y ~ 1", {"y": rng.permutation(converted)}, family="bernoulli", seed=0).draws for _ in range(2))
    assert (b.intercept > a.intercept).mean() == pytest.approx(0.5, abs=0.04)
    assert (b - a).intercept.std() == pytest.approx(np.sqrt(2 / 47.5), rel=0.06)


@pytest.mark.parametrize("form", [lambda X, y: ([(X, y)],), lambda X, y: (sparse.csr_array(X), y)])
def test_streams_and_sparse_rows_repeat_and_differ(linear, form):
    X, y = linear
    first, again, other = (pr.fit(*form(Z, y), seed=0).draws for Z in (X, X, with_one_other_cell(X)))
    pd.testing.assert_frame_equal(first, again, check_exact=True)
    assert correlation(first.x0, other.x0) < INDEPENDENT


def test_the_three_parts_repeat_the_one_call(linear):
    model = pr.make_model(*linear)
    parts = pr.run_svi(model, pr.make_guide(model), *linear, correct=True, seed=np.int64(3))
    pd.testing.assert_frame_equal(parts.draws, pr.fit(*linear, seed=3).draws)


def test_batches_that_differ_in_the_middle_or_the_offset_get_other_noise(linear):
    X, y = linear
    fit = pr.fit(X, y, offset=0, seed=0)
    first = fit.predict_draws(X, offset=0)[:, 0]
    assert correlation(first, fit.predict_draws(with_one_other_cell(X), offset=0)[:, 0]) < 0.1
    assert correlation(first, fit.predict_draws(X, offset=1)[:, 0]) < 0.1
    np.testing.assert_array_equal(first, fit.predict_draws(X, offset=0, weights=2)[:, 0])


def test_two_models_get_other_prior_draws(linear):
    models = (pr.make_model(*linear, prior=pr.Normal(scale=scale)) for scale in (1, 2))
    assert (
        correlation(*(pr.prior_predictive(model, linear[0][0], draws=4000, seed=0) for model in models)) < INDEPENDENT
    )


@pytest.mark.parametrize("family", pr.families.FAMILIES)
def test_predictions_never_touch_torchs_generator(family, rng):
    X, y, per_row = simulate(family, rng, rows=30)
    fit, state = pr.fit(X, y, family=family, guide="multivariate_normal", draws=50, **per_row), torch.get_rng_state()
    draws = fit.predict_draws(seed=np.uint8(1)), pr.prior_predictive(fit.model, X, seed=2**70, **per_row)
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_array_equal(draws[0], fit.predict_draws(seed=1))
    np.testing.assert_array_equal(draws[1], pr.prior_predictive(fit.model, X, seed=2**70, **per_row))


@pytest.mark.parametrize("seed", [-1, 0.5, "0"])
def test_bad_seed_is_named(linear, seed):
    with pytest.raises(ValueError, match="seed must be a whole number"):
        pr.fit(*linear, draws=10).predict_draws(seed=seed)
