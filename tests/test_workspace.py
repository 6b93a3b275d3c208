"""A fit neither depends on the process's global state, nor changes it."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import adam, simulate

import pyro_regression as pr
from pyro_regression.workspace import THREADED_NUMBERS, workspace


def in_another_thread(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def validates():
    try:
        dist.Normal(0.0, -1.0)
    except ValueError:
        return True
    return False


@pytest.mark.filterwarnings("ignore::pyro_regression.ConvergenceWarning")
def test_other_threads_keep_their_validation_and_their_random_stream(linear):
    seen = []

    @dataclass(frozen=True, kw_only=True)
    class Watched(pr.families.Family):
        def distribution(self, eta):
            seen.append(in_another_thread(lambda: (validates(), torch.rand((), dtype=torch.float64).item())))
            return dist.Normal(eta, 1.0)

    torch.manual_seed(0)
    model = pr.make_model(*linear, family=Watched())
    fit = pr.run_svi(model, pr.make_guide(model), *linear, optim=pyro.optim.Adam({}), num_steps=3, draws=10)
    fit.predict_draws()
    flags, numbers = zip(*seen, strict=True)
    torch.manual_seed(0)
    assert all(flags)
    assert list(numbers) == [torch.rand((), dtype=torch.float64).item() for _ in numbers]


def test_nested_workspaces_restore_what_they_found():
    users = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with workspace(0):
            with workspace(THREADED_NUMBERS):
                assert (torch.get_num_threads(), validates()) == (3, False)
            assert (torch.get_num_threads(), validates()) == (1, False)
        assert torch.get_num_threads() == 3
        assert vars(torch.distributions.Distribution)["_validate_args"] is True
    finally:
        torch.set_num_threads(users)


def test_everything_works_in_inference_mode(linear, tmp_path):
    def results():
        fit = pr.fit(*map(torch.tensor, linear), family="student_t", seed=0, draws=200, guide="multivariate_normal")
        fit.save(tmp_path / "fit.nc")
        others = pr.load(tmp_path / "fit.nc").predict_interval(linear[0]), pr.fit_path(*linear).best_fit.coef
        return fit.bayes_r2(), fit.predict_draws(), fit.loo().pareto_k, *others

    with torch.inference_mode():
        found = results()
    for each, expected in zip(found, results(), strict=True):
        np.testing.assert_allclose(each, expected)


def run_both_ways(X, y, seed=0):
    model = pr.make_model(X, y)
    stochastic = pr.run_svi(model, pr.make_guide(model), X, y, optim=adam(9), num_steps=9, batch_size=9, seed=seed)
    return np.r_[pr.fit(X, y, seed=seed).draws, stochastic.draws]


@pytest.fixture
def two_threads():
    """So that a count which a fit has left at one would show."""
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.mark.usefixtures("two_threads", "short_hmc")
@pytest.mark.filterwarnings("ignore::pyro_regression.ConvergenceWarning")
def test_fits_leave_global_state_alone_also_from_threads(rng):
    data = [simulate("gaussian", rng, rows=20, columns=columns)[:2] for columns in (1, 2, 2, 3)]
    pyro.clear_param_store()
    pyro.param("loc", torch.ones(2))

    def state():
        randomness = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        settings = (torch.get_default_dtype(), torch.get_num_threads(), torch.distributions.Distribution._validate_args)
        return randomness, settings, list(pyro.get_param_store())

    before, alone = state(), [run_both_ways(*pair) for pair in data]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda pair: run_both_ways(*pair), data))
    assert not np.array_equal(run_both_ways(*data[0], seed=None), run_both_ways(*data[0], seed=None))
    assert state() == before
    for a, b in zip(alone, together, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-6)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fit_works_where_gradients_are_off(linear, mode):
    with mode():
        fit = pr.fit(*map(torch.tensor, linear), seed=0)
    np.testing.assert_allclose(fit.draws, pr.fit(*linear, seed=0).draws)
