"""Guides in Pyro's parameter store, and their quantiles."""

import copy
import gc

import numpy as np
import pyro
import pytest
import torch
from helpers import GUIDES
from pyro.contrib.autoname import scope
from pyro.infer import SVI, Predictive, Trace_ELBO
from scipy import stats

import pyro_regression as pr

store = pyro.get_param_store()


def trained(model, kind, *data):
    guide = pr.make_guide(model, kind)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.1}), Trace_ELBO())
    for _ in range(3):
        svi.step(*data)
    return guide


def assert_same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict())


@pytest.mark.parametrize("kind", GUIDES)
def test_a_checkpoint_restores_a_new_guide_of_a_new_model(grouped, kind, tmp_path):
    pyro.clear_param_store()
    model, again = (pr.make_model("y ~ x + (x | g)", grouped) for _ in range(2))
    data = torch.tensor(model.formula.matrix(grouped).to_numpy()), torch.tensor(grouped.y.to_numpy())
    guide = trained(model, kind, *data)
    store.save(tmp_path / "checkpoint")
    pyro.clear_param_store()
    restored = pr.make_guide(again, kind)
    assert not restored.loc.equal(guide.loc)
    store.load(tmp_path / "checkpoint")
    restored(*data)
    assert_same(restored, guide)

    SVI(again, restored, pyro.optim.Adam({"lr": 0.1}), Trace_ELBO()).step(*data)
    assert not restored.loc.equal(guide.loc)
    store.load(tmp_path / "checkpoint")
    torch.testing.assert_close(restored.median(), guide.median())


def test_guides_share_nothing_and_leave_the_store_when_discarded(raw):
    X, y, model, *_ = raw
    first = trained(model, "normal", X, y)
    before, second = copy.deepcopy(first), pr.make_guide(model, "normal")
    second(X, y)
    assert_same(second, pr.make_guide(model, "normal"))
    third = trained(model, "normal", X, y)
    first(X, y)
    assert_same(first, before)
    assert len(store) == 2
    del first, second, third
    gc.collect()
    assert not len(store)


def test_two_guides_of_one_model_train_within_one_program(raw):
    X, y, model, *_ = raw
    guides = [pr.make_guide(model, "delta") for _ in range(2)]

    def program(parts):
        for name, part, response in zip("ab", parts, (y, -y), strict=True):
            scope(part, prefix=name)(X, response)

    svi = SVI(lambda: program([model] * 2), lambda: program(guides), pyro.optim.Adam({"lr": 0.1}), Trace_ELBO())
    for _ in range(3):
        svi.step()
    assert all(guide.loc.abs().max() > 0.05 for guide in guides)
    assert not guides[0].loc.equal(guides[1].loc)


def test_a_checkpoint_never_lands_on_the_wrong_guide(raw, tmp_path):
    X, y, model, mean, sd = raw
    guide = trained(model, "delta", X, y)
    store.save(tmp_path / "checkpoint")
    store.load(tmp_path / "checkpoint")
    with pytest.warns(pr.RegressionWarning, match="other data or priors"):
        pr.make_guide(pr.make_model(X[:50], y[:50]), "delta").median()
    pr.run_svi(model, guide, X, y)
    np.testing.assert_allclose(guide(X, y)["coef"].detach(), mean[1:], atol=1e-4 * sd.min())
    pyro.clear_param_store()


def test_the_store_follows_a_guide_that_the_runner_trains_again(raw):
    X, y, model, *_ = raw
    guide = trained(model, "normal", X, y)
    pr.run_svi(model, guide, X, y)
    assert {id(x) for _, x in store.named_parameters()} == set(map(id, guide.parameters()))


def test_quantiles_are_those_of_the_exact_posterior(raw):
    X, y, model, mean, sd = raw
    guide, levels = pr.run_svi(model, pr.make_guide(model), X, y).guide, [0.05, 0.5, 0.9]
    quantiles, median = guide.quantiles(levels, X, y), guide.median(X, y)
    found = (np.column_stack([quantiles["intercept"], quantiles["coef"]]) - mean) / sd
    np.testing.assert_allclose(found, np.tile(stats.norm.ppf(levels), (3, 1)).T, atol=0.015)
    np.testing.assert_allclose(median["coef"], mean[1:], rtol=1e-6)
    with pytest.raises(ValueError, match="between 0 and 1"):
        guide.quantiles([5, 95])


def test_quantiles_of_every_site_are_those_of_its_draws(grouped):
    fit = pr.fit("I(1 * (y > 0) + (y > 1)) ~ x + (1 | h)", grouped, family="ordinal", guide="normal", draws=10, seed=0)
    pyro.set_rng_seed(0)
    draw = Predictive(fit.model, guide=fit.guide, num_samples=4000, return_sites=fit.model.sites, parallel=True)
    samples = draw(fit.model.formula.matrix(grouped[:1]))
    for name, (quantile,) in fit.guide.quantiles([0.8]).items():
        np.testing.assert_allclose(
            (samples[name].reshape(4000, -1) < quantile.flatten()).double().mean(0), 0.8, atol=0.03
        )
