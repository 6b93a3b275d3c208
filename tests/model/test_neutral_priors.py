"""The default priors do not depend on how the same model is written."""

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from helpers import FAMILIES, assert_matches, simulate
from scipy import sparse, stats

import pyro_regression as pr

PRIORS = [pr.Normal(), pr.Normal(scale="learn")]


@pytest.fixture
def frame(rng):
    """With a rare baseline and raw years."""
    rows = 200
    frame = pd.DataFrame({"x": rng.normal(2010, 5, rows), "z": rng.normal(3, 1, rows), "b": rng.random(rows) < 0.3})
    frame["g"] = rng.choice(list("abcd"), rows, p=[0.04, 0.3, 0.3, 0.36])
    frame["h"] = rng.choice(list("uvw"), rows)
    return frame.assign(y=rng.normal((frame.g == "b") + frame.z))


def rewritten(frame):
    """Other baselines, units and origins."""
    renamed = frame.replace({"g": {"a": "zz"}, "h": {"u": "zz"}})
    return renamed.assign(x=7 * (frame.x - 2000), z=50 - frame.z, b=~frame.b)


def prior_of_the_linear_predictor(model, X):
    """Its mean and covariance, from the Hessian of the Pyro model's own density, at a learned scale of 1."""
    X, one = torch.tensor(np.asarray(X, float)), torch.ones((), dtype=torch.float64)
    design = torch.column_stack([one.expand(len(X)), X]) if model.has_intercept else X

    def log_prior(values):
        sites = {"intercept": values[0], "coef": values[-X.shape[1] :], "prior_scale": one, "sigma": one}
        nodes = pyro.poutine.trace(pyro.condition(model, sites)).get_trace(X[:1]).nodes
        return sum(nodes[name]["fn"].log_prob(sites[name]).sum() for name in ("intercept", "coef") if name in nodes)

    zero = design.new_zeros(design.shape[1])
    precision = -torch.autograd.functional.hessian(log_prior, zero)
    sds = precision.diagonal().rsqrt()
    solved = sds[:, None] * torch.linalg.solve(sds[:, None] * precision * sds, sds[:, None] * design.T)
    return (torch.autograd.functional.jacobian(log_prior, zero) @ solved).numpy(), (design @ solved).numpy()


def assert_same_prior(first, second):
    (mean, covariance), (other_mean, other_covariance) = (prior_of_the_linear_predictor(*x) for x in (first, second))
    np.testing.assert_allclose(mean, other_mean, atol=1e-5)
    np.testing.assert_allclose(covariance, other_covariance, atol=1e-5 * covariance.max())


def made(formula, frame, **options):
    model = pr.make_model(formula, frame, **options)
    return model, model.formula.matrix(frame)


SAME = ["g + x", "g * x", "g * h", "g * x * z", "g + g:x", "g:h", "b * x", "b * g", "g * poly(x, 2)", "0 + g + g:x"]
EQUIVALENT = [
    ("g + x", "0 + g + x"),
    ("x + b", "0 + x + b"),
    ("b * g", "I(1 + b) * g"),
    ("b * x", "x * I(1 * b)"),
    ("g * h", "0 + g:h"),
    ("g * x", "0 + g + g:x"),
    ("g * x", "C(g, contr.helmert) * x"),
]


@pytest.mark.filterwarnings("ignore:The columns")
@pytest.mark.parametrize("prior", PRIORS, ids=["fixed", "learned"])
@pytest.mark.parametrize(("first", "second"), [(each, each) for each in SAME] + EQUIVALENT)
def test_the_prior_is_the_same_however_a_formula_is_coded(frame, first, second, prior):
    assert_same_prior(made(f"y ~ {first}", frame, prior=prior), made(f"y ~ {second}", rewritten(frame), prior=prior))


@pytest.mark.parametrize("prior", PRIORS, ids=["fixed", "learned"])
def test_dummies_that_the_user_made_are_a_factor(frame, prior):
    dummies = pd.get_dummies(frame[["z", "g"]], dtype=float)
    expected = made("y ~ z + g", frame, prior=prior)
    for X, fit_intercept in [
        (dummies.drop(columns="g_a"), True),
        (1 + 4 * dummies.drop(columns="g_d"), True),
        (dummies, False),
        (dummies.drop(columns="g_b").assign(ones=2.0), False),
    ]:
        assert_same_prior((pr.make_model(X, frame.y, prior=prior, fit_intercept=fit_intercept), X), expected)


def test_rare_indicators_that_never_meet_by_chance_stay_independent(rng):
    X = sparse.random_array((300, 40), density=0.01, rng=rng, data_sampler=lambda size: np.ones(size))
    assert pr.make_model(X, rng.standard_normal(300)).coefficients.recoding is None


def test_every_difference_of_levels_has_the_default_sd_and_the_density_is_proper(frame):
    model, X = made("y ~ g", frame)
    covariance = (2.5 * frame.y.std(ddof=0)) ** 2 * (np.eye(3) + 1) / 2
    pyro.set_rng_seed(0)
    prior = pyro.poutine.trace(model).get_trace(X).nodes["coef"]["fn"]
    coef = prior.sample((20_000,))
    np.testing.assert_allclose(np.cov(coef.T), covariance, rtol=0.06)
    expected = stats.multivariate_normal(None, covariance).logpdf(coef[:5])
    np.testing.assert_allclose(prior.log_prob(coef[:5]).sum(1), expected)


@pytest.mark.parametrize("prior", [pr.Normal(scale=2), pr.Laplace(), pr.Normal(loc=1), {"g[T.b]": pr.Flat()}], ids=str)
def test_a_prior_that_the_user_wrote_stays_on_the_reported_coefficients(frame, prior):
    assert pr.make_model("y ~ g", frame, prior=prior).coefficients.recoding is None


@pytest.mark.parametrize("family", FAMILIES)
def test_predictions_are_the_same_for_another_baseline_origin_and_constant(family, rng):
    X, y, per_row = simulate(family, rng, rows=120)
    frame = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "y": y, "b": True, "h": "u"})
    frame["g"] = np.repeat(list("abc"), [4, 58, 58])
    options = {"family": family, "guide": "multivariate_normal", "seed": 0, **per_row}
    first = pr.fit("y ~ g * x + z", frame, **options).predict_draws(kind="linear")[:, ::10]
    second = pr.fit("y ~ 0 + g * x + z", rewritten(frame), **options).predict_draws(kind="linear")[:, ::10]
    assert_matches(second, first.mean(0), first.std(0), tolerance=0.06)


@pytest.mark.parametrize("guide", ["delta", "normal", "multivariate_normal"])
@pytest.mark.filterwarnings("ignore:This guide's intervals")
def test_runner_minimises_pyros_own_loss_on_a_recoded_model(frame, guide, tmp_path):
    prior = {"z": pr.Laplace(scale=1), "g": pr.Normal(scale="learn")}
    pr.fit("y ~ 0 + g * x + z", frame, prior=prior, guide=guide, draws=10).save(tmp_path / "fit.nc")
    fit = pr.load(tmp_path / "fit.nc")
    X, y = torch.tensor(fit.model.formula.matrix(frame).to_numpy(float)), torch.tensor(frame.y.to_numpy())
    pyro.set_rng_seed(0)
    particles = {} if guide == "delta" else {"num_particles": 3000, "vectorize_particles": True, "max_plate_nesting": 1}
    loss = pyro.infer.Trace_ELBO(**particles).loss(fit.model, fit.guide, X, y)
    assert loss == pytest.approx(fit.losses[-1], abs=1e-6 if guide == "delta" else 0.2)


def test_two_values_have_one_prior_however_they_are_coded(rng):
    flag, y = np.arange(300) >= 298, rng.standard_normal(300)
    for low, high in [(0, 1), (1, 2), (-1, 1), (1e6, 1e6 - 0.1)]:
        X = np.where(flag, high, low)
        for form in (X, sparse.csr_array(X[:, None])):
            sd = pr.make_model(form, y).coefficients.distribution({}).stddev.item()
            assert sd * abs(high - low) == pytest.approx(2.5 * y.std(), rel=1e-6)


def test_exposures_units_only_shift_a_model_without_an_intercept():
    frame = pd.DataFrame({"g": np.repeat(list("abc"), 4), "y": [1, 0, 1, 0, 2, 1, 0, 2, 0, 1, 1, 1]})
    first, second = (pr.fit("y ~ 0 + g", frame, family="poisson", offset=log, guide="delta").coef for log in (0, 14))
    np.testing.assert_allclose(first, second + 14, atol=1e-5)


@pytest.mark.parametrize(("columns", "learns"), [(50, False), (51, False), (89, False), (90, True)])
def test_the_default_is_learned_only_with_under_ten_rows_to_spare(rng, columns, learns):
    model = pr.make_model(rng.standard_normal((100, columns)), rng.standard_normal(100))
    assert ("prior_scale" in model.sites) == learns
    assert ("scale='learn' may predict better" in str(model)) == (50 < columns < 90)


def test_the_report_states_each_terms_prior_and_baseline(frame):
    text = str(pr.make_model("y ~ C(g, Treatment('c')) + h + z", frame.assign(y=frame.y / frame.y.std(ddof=0))))
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "coef Normal(loc=0, scale=2.5 · √VIF / spread), scaled to the data:" in lines
    assert any(line.startswith("h scale 2.5") and line.endswith("between any two levels") for line in lines)
    assert lines[-3:] == ["Baselines", "C(g, Treatment('c')) 'c'", "h 'u'"]
