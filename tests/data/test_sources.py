"""Streams, memory maps, sparse matrices and single precision give the fit of dense rows in memory."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_matches, estimates, simulate
from scipy import sparse, special
from torch.utils.data import DataLoader, TensorDataset

import pyro_regression as pr
from pyro_regression.data import products, source
from pyro_regression.inference.density import likelihood


def in_blocks(X, y, per_row, cuts):
    parts = [slice(*ends) for ends in zip([0, *cuts], [*cuts, None], strict=True)]
    return [(X[part], y[part], {name: values[part] for name, values in per_row.items()}) for part in parts]


def with_sparse_columns(X, rng, columns=30):
    """The first column is like a year, and one row is nearly full."""
    extra = rng.standard_normal((len(X), columns)) * (rng.random((len(X), columns)) < 0.04)
    extra[:, 0], extra[0] = extra[:, 0] != 0, 1
    return np.column_stack([X + np.array([2000, 0]), extra])


@pytest.mark.parametrize(
    ("family", "guide"),
    [
        *itertools.product(["gaussian", "binomial"], ["delta", "multivariate_normal"]),
        *itertools.product(["gamma", "ordinal", "categorical", "hurdle_poisson"], ["multivariate_normal"]),
        ("student_t", "delta"),
    ],
)
@pytest.mark.usefixtures("common_noise")
def test_streamed_and_sparse_fits_equal_the_dense_one(family, guide, rng):
    X, y, per_row = simulate(family, rng, rows=600)
    X, options = (
        with_sparse_columns(X, rng, 8 if family == "student_t" else 30),
        {"family": family, "guide": guide, "seed": 0, "draws": 50},
    )
    per_row |= {"weights": rng.integers(0, 3, 600), "offset": rng.normal(0, 0.1, 600)}
    if family == "categorical":
        del per_row["offset"]
    dense, matrix = pr.fit(X, y, **per_row, **options), sparse.csr_array(X)
    for fit in (
        pr.fit(matrix, y, **per_row, **options),
        pr.fit(in_blocks(X, y, per_row, [1, 1, 400]), **options),
        pr.fit(in_blocks(matrix, y, per_row, [400]), **options),
    ):
        np.testing.assert_allclose(fit.draws, dense.draws, rtol=1e-8, atol=1e-8 if guide == "delta" else 1e-5)
        np.testing.assert_allclose(fit.predict(matrix, **per_row), dense.predict(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("rows", [40, 130_000], ids=["corrected", "tall"])
def test_posterior_from_a_shuffling_loader_and_a_sparse_matrix(rng, rows):
    X, y, _ = simulate("poisson", rng, rows)
    X = np.column_stack([X, np.arange(rows) % 20 == 0])
    y *= 1 - X[:, 2] * (rows == 40)
    batches = torch.utils.data.BatchSampler(torch.utils.data.RandomSampler(range(rows)), rows // 2 + 1, drop_last=False)
    loader = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(y)), sampler=batches, batch_size=None)
    dense = pr.fit(X, y, family="poisson", seed=0)
    for data in [(loader,), (sparse.csr_array(X), y)]:
        fit = pr.fit(*data, family="poisson", seed=1)
        assert fit.diagnostics.method == dense.diagnostics.method == ("hmc" if rows == 40 else "guide")
        assert_matches(fit.draws, estimates(dense), dense.draws.std().to_numpy(), tolerance=0.1)


def test_memory_map_wide_stream_and_the_three_parts(rng, tmp_path):
    X, y = rng.standard_normal((12, 40)).astype("float32"), rng.standard_normal(12)
    np.save(tmp_path / "X.npy", X)
    blocks, options = in_blocks(X, y, {}, [5]), {"prior": pr.Normal(scale=1), "family": pr.families.Gaussian(sigma=1)}
    model, expected = pr.make_model(blocks, **options), pr.fit(X, y, **options)
    for fit in (
        pr.run_svi(model, pr.make_guide(model), blocks),
        pr.fit(np.load(tmp_path / "X.npy", "r"), y, **options),
    ):
        np.testing.assert_allclose(estimates(fit), estimates(expected), atol=1e-10)


def test_source_may_reuse_its_buffer(rng):
    class Reusing:
        def __iter__(self):
            buffer = np.empty((4, 31))
            for part in np.split(data, 3):
                buffer[:] = part
                yield buffer[:, 1:], buffer[:, 0]

    data = rng.standard_normal((12, 31))
    fits = [pr.fit(*given, guide="delta") for given in [(Reusing(),), (data[:, 1:], data[:, 0])]]
    np.testing.assert_allclose(*map(estimates, fits), atol=1e-6)


def test_streamed_frames_keep_names_and_drop_missing_rows(linear):
    X, y = pd.DataFrame(linear[0], columns=list("abc")), linear[1].copy()
    y[[0, 1, 150]] = np.nan
    fit = pr.fit(in_blocks(X, y, {}, [2, 100]), missing="drop", guide="delta")
    pd.testing.assert_series_equal(fit.coef, pr.fit(X, y, missing="drop", guide="delta").coef)
    assert "197 rows (3 with missing" in str(fit)
    with pytest.raises(ValueError, match="streamed"):
        fit.predict()


class Changing:
    def __init__(self, X, y, change):
        self.blocks = [(X, y), change(X, y)]

    def __iter__(self):
        yield self.blocks.pop(0) if len(self.blocks) > 1 else self.blocks[0]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda X, y: iter([(X, y)]), "read only once"),
        (lambda X, y: Changing(X, y, lambda X, y: (X[1:], y[1:])), "changed between passes"),
        (lambda X, y: Changing(X, y, lambda X, y: (X, y[::-1])), "changed between passes"),
        (lambda X, y: Changing(X, y, lambda X, y: (X[:, ::-1], y)), "changed between passes"),
        (lambda X, y: Changing(X, y, lambda X, y: (X[:0], y[:0])), "changed between passes"),
        (lambda X, y: [(X, y), (X[:, :2], y)], "block 1.*columns"),
        (lambda X, y: [(X, y), (X, y * np.nan)], "block 1.*200 in y"),
        (lambda X, y: [(X, y, y)], r"must be \(X, y\)"),
        (lambda X, y: [(X[:0], y[:0])], "no rows"),
    ],
)
def test_bad_source_is_named(linear, source, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pr.fit(source(*linear))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("collinear", [False, True])
@pytest.mark.usefixtures("common_noise")
def test_single_precision_is_accurate_or_falls_back(rng, family, collinear, monkeypatch):
    X, y, _ = simulate(family, rng, rows=130_000, columns=40)
    X[:, 1] = X[:, 0] + 0.003 * X[:, 1] if collinear else X[:, 1]
    exact, used, gram = pr.fit(X, y, family=family, seed=0), [], products.add_gram
    monkeypatch.setattr(
        products, "add_gram", lambda total, X, w: used.extend([X.dtype] * (len(X) > 99)) or gram(total, X, w)
    )
    with torch.autocast("cpu"):
        fit = pr.fit(X, y, family=family, seed=0, dtype=torch.float32)
    assert_matches(fit.draws.iloc[:, :41], estimates(exact), exact.draws.std().to_numpy()[:41], tolerance=0.01)
    first_pass = -(-len(X) // source.block_rows(torch.device("cpu"), X.shape[1]))
    assert set(used[:first_pass]) == {torch.float32}
    assert set(used[: 2 * first_pass]) == {torch.float32, torch.float64} if collinear else used[-1] == torch.float32


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.usefixtures("common_noise")
def test_sketched_variances_hardly_move_a_large_guide(rng, form, monkeypatch):
    X = rng.standard_normal((25_000, 80)) * (rng.random((25_000, 80)) < 0.1)
    data = form(X), rng.random(25_000) < special.expit(X @ rng.normal(0, 0.4, 80) - 1)
    exact = pr.fit(*data, family="bernoulli", seed=0)
    monkeypatch.setattr(likelihood, "MANY_PRODUCTS", 0)
    sketched = pr.fit(*data, family="bernoulli", seed=0)
    moves = (sketched.summary() - exact.summary())[["mean", "sd"]].abs().max(axis=1) / exact.summary()["sd"]
    assert 1e-4 < moves.max() < 3 * (2 * exact.diagnostics.guide_error / likelihood.PROBES) ** 0.5
