"""Default priors leave an effect alone, however skewed its column is."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse, special

import pyro_regression as pr

COLUMNS = {
    "lognormal": lambda rng, rows: rng.lognormal(0, 2.5, rows),
    "doses": lambda rng, rows: rng.choice([0, 1, 3, 10, 30, 100, 300, 1000.0], rows),
    "one far row": lambda rng, rows: np.r_[rng.standard_normal(rows - 1), 9999],
    "one very far row": lambda rng, rows: np.r_[rng.standard_normal(rows - 1), 1e7],
}
links = sm.families.links
MODELS = {  # our options, statsmodels' family, the slope, and a draw of y given the linear predictor
    "logit": ({"family": "bernoulli"}, sm.families.Binomial(), 0.7),
    "probit": ({"family": "bernoulli", "link": "probit"}, sm.families.Binomial(links.Probit()), 0.7),
    "cloglog": ({"family": "bernoulli", "link": "cloglog"}, sm.families.Binomial(links.CLogLog()), -0.7),
    "poisson": ({"family": "poisson"}, sm.families.Poisson(), -0.7),
    "negative binomial": (
        {"family": pr.families.NegativeBinomial(shape=2)},
        sm.families.NegativeBinomial(alpha=0.5),
        -0.7,
    ),
}


def simulated(rng, column, model, rows=1500):
    """X, y, and maximum likelihood on the rows that say anything: beyond them the peer overflows."""
    _, family, slope = MODELS[model]
    X = np.column_stack([COLUMNS[column](rng, rows), rng.standard_normal(rows)])
    mean = family.link.inverse(np.clip(X @ [slope, 0.4] - np.sign(slope), -200, 30))
    if isinstance(family, sm.families.Binomial):
        y = 1.0 * (rng.random(rows) < mean)
    else:
        y = rng.poisson(mean if model == "poisson" else rng.gamma(2, mean / 2))
    near = X[:, 0] < 25
    return X, y, sm.GLM(y[near], sm.add_constant(X[near]), family).fit()


def assert_near(fit, peer):
    np.testing.assert_allclose((np.r_[fit.intercept, fit.coef] - peer.params) / peer.bse, 0, atol=0.5)


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("model", MODELS)
def test_skewed_column_is_within_half_a_standard_error_of_maximum_likelihood(rng, column, model):
    X, y, peer = simulated(rng, column, model)
    assert_near(pr.fit(X, y, guide="multivariate_normal", draws=10, **MODELS[model][0]), peer)


FORMS = {
    "stream": lambda X, y: pr.fit([(X[:700], y[:700]), (X[700:], y[700:])], family="bernoulli", guide="delta"),
    "sparse": lambda X, y: pr.fit(sparse.csr_array(X), y, family="bernoulli", guide="delta"),
    "parts": lambda X, y: pr.run_svi(m := pr.make_model(X, y, family="bernoulli"), pr.make_guide(m, "delta"), X, y),
    "own prior": lambda X, y: pr.fit(X, y, family="bernoulli", prior=pr.Normal(scale=5), guide="delta"),
    "learned": lambda X, y: pr.fit(X, y, family="bernoulli", prior=pr.Normal(scale="learn"), guide="delta"),
    "one flat": lambda X, y: pr.fit(X, y, family="bernoulli", prior={"x1": pr.Flat()}, guide="delta"),
    "all flat": lambda X, y: pr.fit(X, y, family="bernoulli", prior=pr.Flat(), guide="delta"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("column", ["lognormal", "one very far row"])
def test_every_form_of_the_fit_finds_the_effect(rng, form, column):
    X, y, peer = simulated(rng, column, "logit")
    assert_near(FORMS[form](X, y), peer)


@pytest.mark.parametrize("rows", [30, 100])
def test_a_few_rows_keep_their_slope_however_far_another_lies(rng, rows):
    x = rng.standard_normal(rows)
    y = np.r_[x + rng.logistic(size=rows) > 0, True]
    slopes = [pr.fit(np.r_[x, far], y, family="bernoulli", guide="delta").coef["x0"] for far in (1e2, 1e5, 1e8)]
    assert slopes == pytest.approx([pr.fit(x, y[:-1], family="bernoulli", guide="delta").coef["x0"]] * 3, rel=0.1)


@pytest.mark.parametrize("code", [1e13, 1e30])
def test_a_row_past_double_precision_is_refused(rng, code):
    x = np.r_[rng.standard_normal(500), code]
    with pytest.raises(ValueError, match=r"sd of 'x0'.*missing"):
        pr.fit(x, x + rng.logistic(size=len(x)) > 0, family="bernoulli")


def test_a_far_row_that_a_tall_fits_sample_may_miss(rng):
    X, y, peer = simulated(rng, "one very far row", "logit", rows=130_000)
    assert_near(pr.fit(X, y, family="bernoulli", draws=10), peer)


def test_skewed_number_in_an_interaction_without_an_intercept(rng):
    frame = pd.DataFrame({"x": rng.lognormal(0, 2.5, 3000), "g": rng.choice(list("abc"), 3000)})
    frame["y"] = rng.random(3000) < special.expit(frame.x * frame.g.map({"a": 0.3, "b": 1, "c": 0.6}) - 1)
    fit = pr.fit("y ~ 0 + g + g:x", frame, family="bernoulli", guide="delta")
    near = frame[frame.x < 25]
    peer = sm.GLM(near.y.to_numpy(), fit.model.formula.matrix(near), sm.families.Binomial()).fit()
    np.testing.assert_allclose((fit.coef - peer.params) / peer.bse, 0, atol=0.5)
    assert "among the rows that inform the fit" in str(fit)


def test_ordinary_columns_keep_their_first_scales(rng):
    X = rng.standard_normal((500, 3))
    model = pr.make_model(X, rng.random(500) < special.expit(X @ [1, -1, 0.5]), family="bernoulli")
    expected = 2.5 * np.sqrt(np.diag(np.linalg.inv(np.corrcoef(X.T)))) / X.std(0)
    np.testing.assert_allclose(model.coefficients.distribution({}).stddev, expected)


def test_one_call_repeats_the_three_parts_after_a_refocus(rng):
    X, y, _ = simulated(rng, "lognormal", "logit")
    model = pr.make_model(X, y, family="bernoulli")
    parts = pr.run_svi(model, pr.make_guide(model), X, y, correct=True, seed=0)
    pd.testing.assert_frame_equal(parts.draws, pr.fit(X, y, family="bernoulli", seed=0).draws)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
@pytest.mark.parametrize("formula", ["y ~ k + x", "y ~ k * x"])
def test_a_mostly_zero_count_without_events_keeps_a_prior_of_plausible_size(rng, family, formula):
    k = np.r_[1, 1, 1, 1, 1, 2, 3, np.zeros(193)]
    frame = pd.DataFrame({"k": k, "x": rng.standard_normal(200), "y": (rng.random(200) < 0.5) & (k == 0)})
    model = pr.make_model(formula, frame, family=family)
    assert model.coefficients.groups[0].density.scale.max() < 3 * 2.5 / k.std()
    assert -12 < pr.fit(formula, frame, family=family, guide="delta").coef["k"] < -2


@pytest.mark.parametrize("seed", range(4))
def test_poisson_guide_converges_with_a_skewed_number_in_an_interaction(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.lognormal(0, 2.5, 300), "g": rng.choice(list("abc"), 300)})
    frame["y"] = rng.poisson(np.exp(2 - frame.x / 2))
    fit = pr.fit("y ~ x * g", frame, family="poisson", guide="multivariate_normal", seed=0)
    near = frame[frame.x < 50]
    peer = sm.GLM(near.y.to_numpy(), sm.add_constant(fit.model.formula.matrix(near)), sm.families.Poisson()).fit()
    assert_near(fit, peer)
    np.testing.assert_allclose(fit.draws.std(), peer.bse, rtol=0.15)


def test_doses_that_separate_the_classes_are_not_flattened():
    dose = np.repeat([0, 1, 3, 10, 30, 100, 300, 1000], 20)
    fit = pr.fit(dose, dose > 5, family="bernoulli", guide="delta")
    low, high = fit.predict([1, 30])
    assert low < 0.2 < 0.95 < high
    assert fit.coef["x0"] < 5
