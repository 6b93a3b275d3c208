"""Files that released versions wrote open whole.

Beside each file is what its own release answered. Never regenerate either.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pytest
import torch

import pyro_regression as pr

FIXTURES = Path(__file__).parents[2] / "fixtures"
FILES = sorted(set(FIXTURES.glob("format-*/*.nc")) - {FIXTURES / "format-1/splines.nc"})

each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
opened = cache(pr.load)


def answers(path):
    return json.loads(path.with_suffix(".json").read_text("utf-8"))


def assert_diagnostics_as_reported(diagnostics, line):
    """`line` is in the words of the release."""
    if diagnostics.ess is None:
        assert f"after {diagnostics.steps} steps" in line
    else:
        assert f"effective sample size {diagnostics.ess:,.0f}" in line
    assert ("MAP" in line) == (diagnostics.method == "point")
    assert diagnostics.r_hat is None or f"R-hat {diagnostics.r_hat:.3f}" in line


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


@each_file
@pytest.mark.parametrize("saved_again", [False, True])
def test_results_and_predictions_are_those_of_the_release(path, saved_again, tmp_path):
    fit, expected = opened(path), answers(path)
    if saved_again:
        fit.save(tmp_path / "again.nc", include_data=expected["has_rows"])
        fit = pr.load(tmp_path / "again.nc")
    pd.testing.assert_frame_equal(fit.summary(), pd.DataFrame(**expected["summary"]))
    assert fit.model.response == expected["response"]
    assert_diagnostics_as_reported(fit.diagnostics, expected["report"].splitlines()[-1])
    assert fit.losses[-1] == expected["loss"]

    new = pd.DataFrame(expected["new"]) if isinstance(expected["new"], dict) else np.array(expected["new"])
    np.testing.assert_allclose(fit.predict(new), expected["predictions"])
    if "mean_intervals" in expected:
        np.testing.assert_allclose(fit.predict_interval(new, kind="mean"), expected["mean_intervals"])
    if expected["has_rows"]:
        np.testing.assert_allclose(fit.predict()[:3], expected["predictions"])
    if "r2" in expected:
        assert fit.bayes_r2().mean() == pytest.approx(expected["r2"])


@each_file
def test_model_has_the_density_of_the_release(path):
    model, expected = opened(path).model, answers(path)
    sites = {name: tensor(value) for name, value in expected["estimates"].items()}
    trace = pyro.poutine.trace(pyro.condition(model, sites)).get_trace(
        expected["X"], expected["y"], **expected.get("per_row", {})
    )
    assert trace.log_prob_sum().item() == pytest.approx(expected["log_density"])


@each_file
def test_guide_has_the_moments_of_the_release(path):
    fit, expected, count = opened(path), answers(path), 200_000
    pyro.set_rng_seed(0)
    predictive = pyro.infer.Predictive(fit.model, guide=fit.guide, num_samples=count, parallel=True)
    samples = predictive(tensor(expected["X"][:1]))
    for site, (mean, sd) in expected["guide_moments"].items():
        draws = samples[site].reshape(count, -1).numpy()
        tolerance = 0.04 * np.array(sd) + 1e-9
        np.testing.assert_array_less(np.abs(draws.mean(0) - mean), tolerance)
        np.testing.assert_array_less(np.abs(draws.std(0) - sd), tolerance)


def test_splines_and_offset_of_format_1():
    path = FIXTURES / "format-1/splines.nc"
    fit, expected = pr.load(path), answers(path)
    np.testing.assert_allclose(fit.summary()["sd"], expected["sd"])
    np.testing.assert_allclose(fit.predict(expected["new"]), expected["predictions"])
    np.testing.assert_allclose(fit.predict()[:3], expected["predictions"])
    block = fit.rows.block(torch.device("cpu"))
    elbo = pyro.infer.Trace_ELBO(num_particles=2000, vectorize_particles=True, max_plate_nesting=1)
    pyro.set_rng_seed(0)
    loss = elbo.loss(fit.model, fit.guide, block.X, block.y, offset=block.offset)
    assert loss == pytest.approx(fit.losses[-1], abs=0.3)
