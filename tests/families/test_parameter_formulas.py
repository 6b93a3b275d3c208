"""A formula models a family's parameter."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import statsmodels.formula.api as smf
from helpers import assert_matches, grid_moments, make_grouped, maximum_likelihood
from scipy import sparse, special, stats

import pyro_regression as pr
from pyro_regression.data import Moments
from pyro_regression.families import Gamma, Gaussian, Hurdle, Poisson
from pyro_regression.guides import MultivariateNormal
from pyro_regression.inference.density.log_joint import LogJoint
from pyro_regression.inference.vi.ascent import Budget
from pyro_regression.inference.vi.optimum import from_mode
from pyro_regression.inference.vi.start import cold_start


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame({"x": rng.standard_normal(300), "z": rng.standard_normal(300), "k": rng.integers(1, 50, 300)})
    return frame.assign(f=rng.choice(list("abc"), 300), y=rng.normal(1 + frame.x, np.exp(0.5 * frame.z)))


def test_precision_weights_are_weighted_least_squares(frame):
    fit = maximum_likelihood("y ~ x", frame, family=Gaussian(sigma="~ offset(-0.5 * np.log(k))"))
    peer = smf.wls("y ~ x", frame, weights=frame.k).fit()
    np.testing.assert_allclose(fit.summary().estimate, [*peer.params, np.log(peer.ssr / 300) / 2], atol=1e-7)
    assert f"total weight {frame.k.sum():,}" in str(pr.fit("y ~ x", frame, weights="k", guide="delta"))


def test_a_gammas_shape_takes_precision_weights(frame, rng):
    frame["y"] = rng.gamma(frame.k, np.exp(frame.x) / frame.k)
    fit = maximum_likelihood("y ~ x", frame, family=Gamma(shape="~ offset(np.log(k))"))
    weighted = maximum_likelihood("y ~ x", frame, family="gamma", weights="k")
    np.testing.assert_allclose(fit.coef, weighted.coef, atol=1e-7)
    assert fit.summary().estimate["shape[intercept]"] == pytest.approx(0, abs=0.2)


def test_known_standard_errors_give_a_meta_analysis():
    studies = pd.DataFrame({"y": [28, 8, -3, 7, -1, 1, 18, 12], "se": [15, 10, 16, 11, 9, 11, 10, 18], "id": range(8)})
    options = {"family": Gaussian(sigma="~ 0 + offset(np.log(se))"), "intercept_prior": pr.Normal(0, 5), "seed": 0}
    fit = pr.fit("y ~ 1 + (1 | id)", studies, group_prior=pr.Group(sd=dist.HalfNormal(5.0)), **options)
    mean, sd = np.meshgrid(np.linspace(-15, 25, 200), np.linspace(0.05, 25, 250))
    rows = stats.norm(mean[..., None], np.hypot(sd[..., None], studies.se.to_numpy())).logpdf(studies.y).sum(-1)
    assert_matches(fit.draws, *np.transpose(grid_moments(rows - (mean**2 + sd**2) / 50, mean, sd)))


def test_arrays_frames_and_formulas_are_one_fit(frame, tmp_path):
    def fit(*data, sigma="~ z + I(z**2)"):
        return pr.fit(*data, family=Gaussian(sigma=sigma), guide="delta")

    expected, X = fit("y ~ x + z", frame), frame[["x", "z"]]
    assert list(expected.draws)[3:] == ["sigma[intercept]", "sigma[z]", "sigma[I(z ** 2)]"]
    assert "log(sigma) ~ z + I(z**2)" in str(expected)
    of_arrays = fit(X.to_numpy(), frame.y, sigma="sigma ~ x1 + I(x1**2)")
    of_arrays.save(tmp_path / "fit.nc")
    for found, new in [(fit(X, frame.y), frame[["z", "y", "x"]]), (pr.load(tmp_path / "fit.nc"), X.to_numpy())]:
        np.testing.assert_allclose(found.draws, expected.draws, rtol=1e-7)
        np.testing.assert_allclose(found.predict(new), expected.predict(), rtol=1e-7)
    np.testing.assert_allclose(
        pr.run_svi(of_arrays.model, of_arrays.guide, X.to_numpy(), frame.y).draws, expected.draws
    )


def test_predictions_follow_the_parameter(frame, short_hmc):
    fit = pr.fit("y ~ x", frame, family=Gaussian(sigma="~ s(z, k=5) + f"), seed=0, draws=1000)
    new = pd.DataFrame({"x": 0, "z": [-1.5, 1.5], "f": "a"})
    sigma, eta = fit.predict_draws(new, "sigma"), fit.predict_draws(new, "linear")
    np.testing.assert_allclose(np.log(sigma).mean(0), [-0.75, 0.75], atol=0.25)
    np.testing.assert_allclose(stats.norm(eta, sigma).cdf(fit.predict_interval(new).upper).mean(0), 0.95, atol=0.002)
    assert "sd[sigma[s(z, k=5)]]" in fit.draws
    assert (
        fit.to_arviz().posterior["sigma_coef"].sel(sigma_feature="f[T.b]").mean() == fit.draws["sigma[f[T.b]]"].mean()
    )


def test_a_dict_names_one_predictors_column(frame):
    def pinned(loc):
        return pr.Normal(loc, 1e-6)

    options = {
        "prior": {"x": pinned(3), "z": pinned(2), "sigma[intercept]": pinned(1)},
        "intercept_prior": {"intercept": pinned(4)},
    }
    found = pr.fit("y ~ x", frame, family=Gaussian(sigma="~ x + z"), guide="delta", **options).summary().estimate
    np.testing.assert_allclose(found[["sigma[intercept]", "sigma[z]", "x", "intercept"]], [1, 2, 3, 4], atol=1e-4)
    assert abs(found["sigma[x]"] - 3) > 1


def test_default_priors_leave_alone_the_effect_of_a_skewed_column_on_a_parameter(rng):
    dose = rng.lognormal(0, 3, 1500)
    y = (rng.random(1500) > special.expit(2 - 2 * dose)) * (1 + rng.poisson(1, 1500))
    data = {"X": "y ~ 1", "data": {"y": y, "dose": dose}, "family": Hurdle(zero="~ dose")}
    fit = pr.fit(**data, seed=0).summary()
    np.testing.assert_allclose((fit["mean"] - maximum_likelihood(**data).summary().estimate) / fit.sd, 0, atol=0.3)


def test_group_effects_in_a_parameters_formula_are_those_of_the_part_alone(rng):
    frame, _ = make_grouped(rng, "bernoulli", rows=160)
    frame["count"] = (1 - frame.y) * (1 + rng.poisson(2, 160))
    priors = {"prior": pr.Normal(scale=1), "intercept_prior": pr.Normal(scale=2), "seed": 0}
    alone = pr.fit("y ~ x + (1 | g)", frame, family="bernoulli", **priors)
    fit = pr.fit("count ~ 1 + (1 | g)", frame, family=Hurdle(base=Poisson(), zero="~ x + (1 | g)"), **priors)
    own = fit.draws[["zero[intercept]", "zero[x]", "sd[zero[intercept]|g]"]]
    assert_matches(own.to_numpy(), alone.draws.mean().to_numpy(), alone.draws.std().to_numpy(), tolerance=0.12)
    effects = fit.group_effects("g").xs("zero[intercept]", level="column")
    np.testing.assert_allclose(effects["mean"], alone.group_effects()["mean"], atol=0.1)

    new = pd.DataFrame({"x": 0.0, "g": [1, 1, 2]})
    main, zero = fit.predict_draws(new, "linear"), special.logit(fit.predict_draws(new, "zero"))
    np.testing.assert_array_equal(zero[:, 0], zero[:, 1])
    assert abs(np.corrcoef(np.diff(main)[:, 1], np.diff(zero)[:, 1])[0, 1]) < 0.1


@pytest.mark.usefixtures("emulated")
def test_expectation_propagation_warns_of_short_levels_under_two_predictors(rng):
    frame, _ = make_grouped(rng, rows=500, levels=100)
    with pytest.warns(pr.RegressionWarning, match="under 20 rows a level"):
        pr.fit("y ~ x + (1 | g)", frame, family=Gaussian(sigma="~ x"), seed=0)


@pytest.mark.usefixtures("emulated")
def test_expectation_propagation_with_two_predictors_is_the_two_parts_alone(rng):
    frame, _ = make_grouped(rng, "bernoulli", rows=600, levels=20)
    frame["size"] = (1 - frame.y) * rng.gamma(3, np.exp(0.3 * frame.x + np.sin(frame.g)) / 3)
    options = {"prior": pr.Normal(scale=1), "intercept_prior": pr.Normal(scale=2), "seed": 0}
    fit = pr.fit("size ~ x + (1 | g)", frame, family=Hurdle(base=Gamma(shape=3), zero="~ x"), **options)
    sizes = pr.fit("size ~ x + (1 | g)", frame[frame.y == 0], family=Gamma(shape=3), **options)
    parts = pd.concat([sizes.draws, pr.fit("y ~ x", frame, family="bernoulli", **options).draws], axis=1)
    assert fit.diagnostics.method == "ep"
    assert_matches(fit.draws.to_numpy()[:, [0, 1, 4, 2, 3]], parts.mean().to_numpy(), parts.std().to_numpy())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda frame: Gaussian(sigma="x"), "a formula such as"),
        (lambda frame: pr.fit("y ~ x", frame, family=Gaussian(sigma="y ~ x")), "takes no response"),
        (lambda frame: pr.fit("y ~ x", frame, family=Gaussian(sigma="~ w")), "'w', which is not a column"),
        (lambda frame: pr.fit("y ~ x", frame, family=Gaussian(sigma="~ offset(np.log(k - 1))")), r"sigma\[offset\]"),
        (lambda frame: pr.fit("y ~ x", frame, family=Gaussian(sigma="~ abs(y)")), "uses the response"),
        (lambda frame: pr.fit("k ~ x", frame, family="categorical", prior={"1[x]": pr.Flat()}), "The baseline 1 has"),
        (lambda frame: pr.fit("I(2 * x) ~ x", frame, family=Gaussian(sigma="~ z")), "leaves no noise"),
        (lambda frame: pr.fit(sparse.eye(300), frame.y, family=Gaussian(sigma="~ x0")), "dense rows in memory"),
        (
            lambda frame: pr.fit("y ~ x", frame, family=Gaussian(sigma="~ z"), prior={"sigma[x]": pr.Flat()}),
            "no column",
        ),
        (lambda frame: pr.fit("y ~ x", frame, intercept_prior={"sigma[intercept]": pr.Flat()}), "the intercepts are"),
        (lambda frame: pr.fit_path("y ~ x", frame, family=Gaussian(sigma="~ z")), "A path's family"),
    ],
)
def test_refusals(frame, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(frame)


def test_a_guide_can_start_a_search_for_another_mode(survey):
    """As it does with a smooth in both the mean and sigma, where the far rows may have a mode of their own."""
    family = pr.families.Gaussian(sigma="~ x")
    model = pr.make_model("y ~ x + z", survey, family=family, prior=pr.Normal(scale="learn"))
    rows = pr.run_svi(model, pr.make_guide(model), survey, draws=1).rows
    log_joint = LogJoint.of(model, rows, Moments.of(rows, model.device))
    start = cold_start(log_joint).as_kind(MultivariateNormal)
    assert from_mode(log_joint, MultivariateNormal, Budget(), start).converged
