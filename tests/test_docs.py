"""The code in the README, the docs, the examples and the benchmarks runs."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch

from pyro_regression import run_svi

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text("utf-8"))
]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.fixture
def run(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        namespace = runpy.run_path(str(ROOT / script), run_name="__main__")
        assert Path(Path(script).stem + ".png").stat().st_size > 10_000
        return namespace, capsys.readouterr().out

    return run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, short_gibbs, short_hmc):
    exec("\n".join(BLOCK.findall(page.read_text("utf-8"))), {"__name__": "__main__"})


@pytest.mark.parametrize("name", ["quickstart", "polynomial", "plain_pyro", "learned_scale", "multilevel"])
def test_example_prints_and_draws(run, name, short_hmc):
    assert len(run(f"examples/{name}.py")[1].splitlines()) >= 3


def test_the_larger_program_corrects_the_slope(run):
    table = run("examples/larger_program.py")[0]["table"]
    assert table.upper["ignoring the error"] < table.lower["with it"] < 1 < table.upper["with it"]


def test_the_horseshoe_is_nearest_the_truth_in_its_example(run, short_gibbs):
    errors = run("examples/sparse_priors.py")[0]["errors"]
    assert errors["horseshoe"] < errors["LASSO"] < errors["Ridge"]


@pytest.mark.parametrize("name", ["ridge_as_map", "lasso_as_map"])
def test_map_example_equals_scikit_learn(run, name):
    table = run(f"examples/{name}.py")[0]["table"]
    np.testing.assert_allclose(table["MAP"], table["scikit-learn"], atol=1e-6)


def test_wine_example_agrees_four_ways(run, rng):
    price = rng.lognormal(3.3, 0.6, 500)
    reviews = pd.DataFrame({"points": np.round(78 + 3 * np.log(price) + rng.normal(0, 2.5, 500)), "price": price})
    variety = rng.integers(20, size=500)
    reviews = reviews.assign(variety=variety, points=reviews.points + np.round(rng.normal(0, 1.5, 20))[variety])
    reviews.mask(rng.random(reviews.shape) < 0.05).to_csv("reviews.csv")
    namespace, _ = run("examples/wine.py", "reviews.csv")
    slopes, (pooled, by_variety) = namespace["table"]["slope"], namespace["errors"].values()
    assert by_variety < pooled
    np.testing.assert_allclose(slopes, slopes["statsmodels OLS"], rtol=0.005)


def test_device_benchmark(run, monkeypatch):
    def briefly(*arguments, num_steps=None, **options):
        return run_svi(*arguments, num_steps=num_steps and 5, **options)

    if not torch.cuda.is_available():  # there are then no two answers that must agree, so Adam need not converge
        monkeypatch.setattr("pyro_regression.run_svi", briefly)
    table = run("benchmarks/cuda_vs_cpu.py", "--sizes", "300x3", "--families", "gaussian")[0]["table"]
    assert table["cpu s"].notna().sum() == 6


def test_parquet_example_equals_the_fit_in_memory(run):
    table = run("examples/stream_parquet.py")[0]["table"]
    np.testing.assert_allclose(table["streamed"], table["in memory"], atol=1e-4)


def test_distributed_example_under_torchrun():
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", ROOT / "examples/distributed.py"]
    output = subprocess.run(launch, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "300,000 rows" in output
