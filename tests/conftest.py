import gc
import itertools
import os
import pickle

# OpenBLAS reads this on import. Its spare threads would spin on the core of another worker.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# The workers inherit these, by which glibc reuses the memory of large arrays and does not fault it in again.
os.environ["MALLOC_MMAP_MAX_"] = "0"
os.environ["MALLOC_TRIM_THRESHOLD_"] = str(2**30)

import matplotlib
import numpy as np
import pyro
import pytest
import torch
from helpers import conjugate, make_grouped, make_survey

import pyro_regression as pr
from pyro_regression import pipeline, randomness
from pyro_regression.inference.collapsed import cells, run
from pyro_regression.inference.gibbs import run as gibbs
from pyro_regression.inference.gibbs import sampling, warm_up
from pyro_regression.inference.mcmc import chains, correction

matplotlib.use("Agg")
torch.set_num_threads(1)  # two run 10 to 50 times slower as soon as another process takes a core


def pytest_collection_finish():
    """Keep the garbage collector from walking through the imported libraries again and again."""
    gc.freeze()


@pytest.fixture(autouse=True)
def repeatable_fresh_seeds(monkeypatch):
    """A fit without a seed still gets a new one each time, but the same in every run of the tests."""
    monkeypatch.setattr(randomness, "fresh_seed", itertools.count(1000).__next__)


@pytest.fixture(autouse=True)
def empty_param_store():
    """A guide that a test leaves in Pyro's store would be a checkpoint to whichever test its worker runs next."""
    yield
    pyro.clear_param_store()


@pytest.fixture
def common_noise(monkeypatch):
    """Fits with one seed share their noise whatever their data, so that equal posteriors have equal draws."""
    monkeypatch.setattr(pipeline, "derived_seed", lambda seed, *purpose: seed)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def linear(rng):
    """200 rows of three correlated, uncentred columns."""
    X = rng.standard_normal((200, 3)) @ [[1, 0.5, 0], [0, 2, 1], [0, 0, 0.3]] + [5, -2, 0]
    return X, 1 + X @ [1.0, -0.5, 0.0] + rng.standard_normal(200)


@pytest.fixture
def survey(rng):
    return make_survey(rng)


@pytest.fixture
def grouped(rng):
    return make_grouped(rng)[0]


@pytest.fixture
def emulated(monkeypatch):
    """Models with group effects take the route of those that are too large for exact draws."""
    for name in ("CHEAP", "EXACT_COST", "LAST_RESORT"):
        monkeypatch.setattr(run, name, 0)
    monkeypatch.setattr(cells, "CELL_BUDGET", 0)


@pytest.fixture
def short_gibbs(monkeypatch):
    """Gibbs sampling takes some thirty transitions and trusts their 800 draws, for tests that need only rough draws."""
    monkeypatch.setattr(warm_up, "WINDOWS", (4, 6))
    monkeypatch.setattr(sampling, "BRANCHES", (1,))
    monkeypatch.setattr(sampling, "FEWEST_DRAWS", 800)
    monkeypatch.setattr(gibbs, "sample", lambda kernel, state, _, *rest: sampling.sample(kernel, state, 800, *rest))
    monkeypatch.setattr(sampling, "MOST_TRANSITIONS", 1)
    monkeypatch.setattr(correction, "USABLE", correction.Convergence(np.inf, 0))


@pytest.fixture
def short_hmc(monkeypatch):
    """HMC adapts twice and trusts the first draws that follow, for tests that need only rough draws."""
    monkeypatch.setattr(chains, "MOST_WINDOWS", 2)
    monkeypatch.setattr(correction, "FEWEST_DRAWS", 1000)
    monkeypatch.setattr(correction, "MOST_PASSES", 0)
    monkeypatch.setattr(correction, "MOST_DIVERGENT", 1)
    monkeypatch.setattr(correction, "USABLE", correction.Convergence(np.inf, 0))


@pytest.fixture
def pickled_files(monkeypatch):
    """Saving and loading run whole but for xarray's slow netCDF coding, for tests of what a fit's record keeps."""
    monkeypatch.setattr("xarray.DataTree.to_netcdf", lambda tree, **_: pickle.dumps(tree))
    monkeypatch.setattr("xarray.open_datatree", lambda file, **_: pickle.load(file))


@pytest.fixture
def raw(rng):
    """Unscaled data, its model, and the exact posterior's mean and sd."""
    X = rng.standard_normal((100, 2)) * [1000, 0.01] + [2000, 0]
    y = 300 + X @ [0.02, 900] + 10 * rng.standard_normal(100)
    mean, covariance = conjugate(X, y, 10.0, 500.0)
    family = pr.families.Gaussian(sigma=10.0)
    model = pr.make_model(X, y, family=family, prior=pr.Normal(scale=500.0), intercept_prior=pr.Flat())
    pyro.set_rng_seed(0)
    pyro.clear_param_store()
    return torch.tensor(X), torch.tensor(y), model, mean, np.sqrt(np.diag(covariance))
