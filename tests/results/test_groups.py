"""The workflow on a fit with group effects."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from helpers import GUIDES, make_grouped
from scipy import stats

import pyro_regression as pr

FORMULA = "y ~ x + (x | g) + (1 | h)"


@pytest.fixture(scope="module")
def frame():
    return make_grouped(np.random.default_rng(0))[0]


@pytest.fixture(scope="module")
def fit(frame):
    yield pr.fit(FORMULA, frame, seed=0)
    plt.close("all")


def fixed_part(fit, x):
    return fit.draws[["intercept"]].to_numpy() + fit.draws[["x"]].to_numpy() * np.asarray(x)


def test_known_levels_have_their_effects_and_zero_needs_no_ids(fit, frame):
    g, h = (fit.group_effects(name)["mean"].unstack().loc[frame[name]].to_numpy() for name in "gh")
    zero = fit.intercept + fit.coef["x"] * frame.x
    np.testing.assert_allclose(fit.predict(frame), zero + g[:, 0] + g[:, 1] * frame.x + h[:, 0])
    np.testing.assert_allclose(fit.predict(frame[["x"]], groups="zero"), zero)
    np.testing.assert_allclose(fit.predict(groups="zero"), zero)
    with pytest.raises(ValueError, match="groups='zero'"):
        fit.predict(frame[["x"]])
    with pytest.raises(ValueError, match="'fitted', 'new' or 'zero'"):
        fit.predict(frame, groups="none")


def test_unseen_levels_get_fresh_effects_with_the_fitted_covariance(frame):
    fit = pr.fit("y ~ x + (x | g)", frame, seed=0)
    new = pd.DataFrame({"g": [1, 1, 1, 2], "x": [0, 0, 1, 0]})
    effects = fit.predict_draws(new, "linear") - fixed_part(fit, new.x)
    np.testing.assert_array_equal(effects[:, 0], effects[:, 1])
    first, other = effects[:, [0, 3]].T / fit.draws["sd[intercept|g]"].to_numpy()
    slope = (effects[:, 2] - effects[:, 0]) / fit.draws["sd[x|g]"]
    correlation = fit.draws["corr[intercept,x|g]"]
    rest = (slope - correlation * first) / np.sqrt(1 - correlation**2)
    np.testing.assert_allclose(np.cov([first, other, rest]), np.eye(3), atol=0.07)


def test_an_unseen_level_is_the_same_in_any_company(fit, frame):
    many = pd.DataFrame({"g": np.r_[np.arange(1001, 1400), 10, 7], "h": "a", "x": 1.0})
    np.testing.assert_allclose(fit.predict_draws(many, "linear")[:, -1], fit.predict_draws(many[-1:], "linear")[:, 0])
    np.testing.assert_allclose(
        fit.predict_draws(kind="linear", groups="new"), fit.predict_draws(frame, "linear", groups="new")
    )


def test_intervals_widen_for_new_levels_and_match_the_draws(fit, frame):
    known, new = (fit.predict_interval(frame[:5], groups=groups) for groups in ("fitted", "new"))
    assert ((new.upper - new.lower) > 1.1 * (known.upper - known.lower)).all()
    eta = fit.predict_draws(frame[:5], "linear", groups="new")
    np.testing.assert_allclose(stats.norm.cdf(new.upper, eta, fit.draws[["sigma"]]).mean(0), 0.95, atol=0.002)


def test_the_mean_for_a_new_level_averages_over_its_effect(rng):
    frame, _ = make_grouped(rng, "poisson")
    fit = pr.fit("y ~ (1 | g)", frame, family="poisson", group_prior=pr.Group(sd=0.7), seed=0)
    ratio = fit.predict({"g": [1]}) / fit.predict({"g": [1]}, groups="zero")
    assert ratio == pytest.approx(np.exp(0.49 / 2), rel=0.04)


def test_prior_predictive_shares_a_levels_effect(frame):
    model = pr.make_model("y ~ (1 | g)", frame, intercept_prior=pr.Normal(scale=1.0), group_prior=pr.Group(sd=2.0))
    draws = pr.prior_predictive(model, {"g": [10, 10, 20, 7]}, "linear", draws=8000, seed=0)
    np.testing.assert_allclose(np.cov(draws.T)[0], [5, 5, 1, 1], atol=0.25)


def test_loo_prefers_the_groups(fit, frame):
    expected = stats.norm.logpdf(frame.y, fit.predict_draws(kind="linear"), fit.draws[["sigma"]])
    found = fit.to_arviz(log_likelihood=True).log_likelihood["y"].values
    np.testing.assert_allclose(found.reshape(expected.shape), expected)
    fits = {"pooled": pr.fit("y ~ x", frame, seed=0), "groups": pr.fit("y ~ x + (1 | g)", frame, seed=0)}
    assert pr.compare(fits).index[0] == "groups"
    assert fit.bayes_r2().mean() > fits["pooled"].bayes_r2().mean()


def test_arviz_has_the_levels_as_coordinates(fit, frame):
    posterior = fit.to_arviz().posterior
    assert set(posterior.data_vars) == {"intercept", "coef", "sigma", "sd", "corr", "g_effect", "h_effect"}
    sd = posterior["g_effect"].sel(g_level=30, g_column="x").std(ddof=1)
    assert sd.item() == pytest.approx(fit.group_effects("g")["sd"][30, "x"])
    np.testing.assert_array_equal(posterior["sd"].sel(sd_term="x|g").values.ravel(), fit.draws["sd[x|g]"])
    assert az.ess(fit.to_arviz())["sd"].min() > 1500
    odd = pr.fit("y ~ (1 | `a/b $`)", frame.rename(columns={"h": "a/b $"}), guide="delta")
    assert odd.to_arviz().posterior["a%2Fb $_level"].values.tolist() == list("abcd")


@pytest.mark.parametrize(
    ("kind", "by_adam"), [*((kind, False) for kind in GUIDES), ("normal", True), ("multivariate_normal", True)]
)
@pytest.mark.filterwarnings("ignore::pyro_regression.ConvergenceWarning")
def test_a_saved_fit_is_whole(frame, kind, by_adam, tmp_path):
    model = pr.make_model(FORMULA, frame)
    options = {"optim": pyro.optim.Adam({"lr": 0.1}), "num_steps": 3} if by_adam else {}
    fit = pr.run_svi(model, pr.make_guide(model, kind), frame, draws=100, **options)
    fit.save(tmp_path / "fit.nc", include_data=True)
    loaded = pr.load(tmp_path / "fit.nc")
    assert str(loaded) == str(fit)
    pd.testing.assert_frame_equal(loaded.group_effects("g"), fit.group_effects("g"))
    np.testing.assert_array_equal(loaded.predict(groups="new"), fit.predict(groups="new"))

    def loss(fit):
        pyro.set_rng_seed(0)
        return pyro.infer.Trace_ELBO().loss(fit.model, fit.guide, *fit.rows.block(torch.device("cpu"))[:2])

    assert loss(loaded) == pytest.approx(loss(fit))


def test_a_file_without_data_has_no_sums_over_the_levels(fit, frame, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded, new = pr.load(tmp_path / "fit.nc"), frame[:3].assign(g=[10, 1, 2])
    assert loaded.guide is None
    np.testing.assert_array_equal(loaded.predict_draws(new), fit.predict_draws(new))


def test_caterpillar_is_in_order_of_size(fit):
    ax = fit.plot_groups("g")
    means = fit.group_effects("g")["mean"].unstack()["intercept"].sort_values()
    assert [label.get_text() for label in ax.get_yticklabels()] == list(map(str, means.index))
    np.testing.assert_allclose(ax.lines[-1].get_xdata(), means)
    assert len(ax.figure.axes) == 2
    with pytest.raises(ValueError, match="'g', 'h'"):
        fit.plot_groups()


def test_effect_plots_never_average_ids(fit, frame):
    x, y = fit.plot_effect("x").lines[0].get_data()
    np.testing.assert_allclose(y, fit.predict({"x": x}, groups="zero"))
    effects = fit.group_effects("g")["mean"]
    x, y = fit.plot_effect("x", by="g").lines[2].get_data()
    np.testing.assert_allclose(
        y, fit.predict({"x": x}, groups="zero") + effects[30, "intercept"] + effects[30, "x"] * x
    )
    assert [label.get_text() for label in fit.plot_effect("g").get_xticklabels()] == [str(10 * n) for n in range(1, 9)]
    many = pr.fit("y ~ x + (1 | id)", frame.assign(id=frame.index % 30), guide="delta")
    assert len(many.plot_effect("x", by="id").lines) == 30
    assert fit.plot_ppc().has_data()
    assert fit.plot_residuals().has_data()
