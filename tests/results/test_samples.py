"""A fit from Pyro's own samples, and the chains' statistics."""

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from helpers import make_grouped, simulate
from pyro.infer import HMC, MCMC, Predictive

import pyro_regression as pr
from pyro_regression.inference.mcmc import correction, hmc


@pytest.mark.parametrize("parallel", [True, False])
@pytest.mark.parametrize("family", ["ordinal", "categorical", "zero_inflated_poisson"])
def test_a_guides_samples_give_pyros_own_predictions(rng, family, parallel, tmp_path):
    frame, _ = make_grouped(rng, family, rows=40, levels=4)
    model = pr.make_model("y ~ x + (x | g)", frame, family=family)
    X, y = model.formula.matrix(frame), frame.y.to_numpy()
    pyro.set_rng_seed(0)
    samples = Predictive(
        model, guide=pr.make_guide(model), num_samples=16, return_sites=model.sites, parallel=parallel
    )(X)
    fit = pr.from_samples(model, samples, frame)

    draw = {name: x[5].squeeze(0) if x[5].shape[:1] == (1,) else x[5] for name, x in samples.items()}
    trace = pyro.poutine.trace(pyro.condition(model, draw)).get_trace(X, y)
    found = fit.to_arviz(log_likelihood=True).log_likelihood["y"].values.reshape(16, -1)[5]
    np.testing.assert_allclose(found, trace.nodes["y"]["fn"].log_prob(torch.tensor(y)).detach().flatten())
    correlation = next(name for name in fit.draws if name.startswith("corr"))
    assert fit.draws[correlation][5] == pytest.approx(trace.nodes[correlation]["value"].item())
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(pr.load(tmp_path / "fit.nc").slope("x", data=frame), fit.slope("x"))


def test_an_mcmc_run_keeps_its_divergences(rng):
    X, y, _ = simulate("gaussian", rng, rows=30, columns=1)
    model = pr.make_model(X, y)
    pyro.set_rng_seed(0)
    mcmc = MCMC(HMC(model, step_size=30.0, num_steps=1, adapt_step_size=False), 8, 0, disable_progbar=True)
    mcmc.run(torch.tensor(X), torch.tensor(y))
    with pytest.warns(pr.ConvergenceWarning, match="never moves"):
        fit = pr.from_samples(model, mcmc)
    assert "NOT CONVERGED" in str(fit)
    np.testing.assert_array_equal(fit.draws["x0"], mcmc.get_samples()["coef"][:, 0])
    expected = len(mcmc.diagnostics()["divergences"]["chain 0"])
    assert fit.to_arviz().sample_stats["diverging"].sum() == fit.diagnostics.divergences == expected > 0


def test_chains_points_and_bad_samples(linear, rng):
    model = pr.make_model(*linear)
    samples = {"intercept": rng.random((2, 200)), "coef": rng.random((2, 200, 3)), "sigma": rng.random((2, 200))}
    fit = pr.from_samples(model, samples, *linear)
    np.testing.assert_array_equal(fit.to_arviz().posterior["coef"], samples["coef"])
    assert "your own" in str(fit)
    point = pr.from_samples(model, {name: x[0, 0] for name, x in samples.items()})
    np.testing.assert_array_equal(point.summary()["estimate"], fit.draws.iloc[0])
    with pytest.warns(pr.ConvergenceWarning, match="R-hat"):
        pr.from_samples(model, samples | {"intercept": samples["intercept"] + [[0], [5]]})
    for changed, message in [
        ({"coef": samples["coef"][..., :2]}, "must have the shape"),
        ({"sigma": -samples["sigma"]}, "does not allow"),
        ({"sigma": samples["sigma"][0]}, "as many chains"),
    ]:
        with pytest.raises(ValueError, match=message):
            pr.from_samples(model, samples | changed)
    with pytest.raises(ValueError, match="lack 'coef'"):
        pr.from_samples(model, {"intercept": 1, "sigma": 1})


def test_our_chains_have_statistics_that_outlast_thinning_and_saving(rng, monkeypatch, tmp_path):
    X, y, _ = simulate("bernoulli", rng, rows=12)
    monkeypatch.setattr(correction, "MOST_DIVERGENT", 1)
    monkeypatch.setattr(hmc, "DIVERGENT", 0.5)
    monkeypatch.setattr(correction, "GOOD", correction.Convergence(2, 3500))
    pr.fit(X, y, family="bernoulli", seed=0).save(tmp_path / "fit.nc")
    fit = pr.load(tmp_path / "fit.nc")
    stats = fit.to_arviz().sample_stats
    assert stats["diverging"].shape == fit.to_arviz().posterior["intercept"].shape
    assert 0.8 * fit.diagnostics.divergences < stats["diverging"].sum() <= fit.diagnostics.divergences
    assert 0.7 < stats["acceptance_rate"].mean() < 1
    assert not hasattr(pr.fit(X, y, guide="multivariate_normal").to_arviz(), "sample_stats")
