"""Penalised splines."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import make_smoothing_spline
from scipy.optimize import minimize_scalar

import pyro_regression as pr


@pytest.fixture
def curve(rng):
    x, f = rng.uniform(0, 1, 300), np.resize(["flat", "wavy"], 300)
    return pd.DataFrame({"x": x, "f": f, "truth": np.sin(7 * x), "y": np.sin(7 * x) + rng.normal(0, 0.3, 300)})


def test_a_full_basis_is_the_smoothing_spline(rng):
    """Its prior's scale stands for some penalty on the squared second derivative, so one must match."""

    x = np.sort(rng.uniform(0, 1, 25))
    y = np.sin(7 * x) + rng.normal(0, 0.3, 25)
    fitted = pr.fit("y ~ s(x, k=25)", {"x": x, "y": y}, prior=pr.Flat(), guide="delta").predict()
    best = minimize_scalar(
        lambda t: np.abs(make_smoothing_spline(x, y, lam=np.exp(t))(x) - fitted).max(), bounds=(-12, -3)
    )
    assert best.fun < 1e-3
    assert np.std(y - fitted) > 0.15


def test_a_curve_is_found_with_an_honest_band(curve):
    fit = pr.fit("y ~ s(x)", curve, seed=0)
    band = fit.predict_interval(kind="mean")
    assert np.std(fit.predict() - curve.truth) < 0.07
    assert curve.truth.between(band.lower, band.upper).mean() > 0.7
    assert (band.upper - band.lower).mean() < 0.2
    assert "sd[s(x)]" in fit.draws
    assert "s(x)[3]" not in str(fit)


def test_each_level_has_its_own_smoothness(curve, rng):
    curve["y"] -= curve.truth * (curve.f == "flat")
    summary = pr.fit("y ~ f + s(x, by=f)", curve, guide="delta").summary()["estimate"]
    assert summary["sd[s(x, by=f)[flat]]"] < summary["sd[s(x, by=f)[wavy]]"] / 5


def test_units_do_not_matter_and_the_ends_go_on_as_lines(curve):
    plain = pr.fit("y ~ s(x)", curve, guide="delta")
    seconds = pr.fit("y ~ s(x)", curve.assign(x=1.7e9 + 1e7 * curve.x), guide="delta")
    np.testing.assert_allclose(seconds.predict(), plain.predict(), atol=1e-4)
    np.testing.assert_allclose(np.diff(plain.predict({"x": [2, 3, 4]}), 2), 0, atol=1e-9)


def test_a_smooth_beside_group_effects_is_saved(curve, tmp_path):
    fit = pr.fit("y ~ f + s(x, k=6, by=f) + (1|g)", curve.assign(g=np.arange(300) % 7), seed=0)
    fit.save(tmp_path / "fit.nc")
    new = curve[:3].assign(g=[0, 1, 99])
    np.testing.assert_array_equal(pr.load(tmp_path / "fit.nc").predict_draws(new), fit.predict_draws(new))
    assert len(fit.to_arviz().posterior["sd_term"]) == 3


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("s(f)", "takes numbers"),
        ("s(x, bs='cr')", "only k= and by="),
        ("s(x, k=2)", "k must"),
        ("s(x, y)", "one variable"),
        ("s(x):f", "by=f"),
        ("s(1 * (x > 0.5))", "distinct"),
    ],
)
def test_bad_smooths_are_refused(curve, term, message):
    with pytest.raises(ValueError, match=message):
        pr.fit(f"y ~ {term}", curve)
