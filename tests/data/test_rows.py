"""The rows that a result keeps: safe from later edits, and no more than was passed."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import pyro_regression as pr
from pyro_regression.data import rows

HOLDERS = {
    "array": lambda X: X,
    "tensor": torch.from_numpy,
    "frame": lambda X: pd.DataFrame(X, copy=False),
    "sparse": lambda X: sparse.csr_array((X.ravel(), np.tile([0, 1, 2], len(X)), 3 * np.arange(len(X) + 1))),
}


EDITS = {
    "one cell": lambda X: X.__setitem__((100, 2), X[100, 2] + 1e-6),
    "signs": lambda X: np.negative(X, out=X),
    "order": lambda X: np.random.default_rng(0).shuffle(X),
    "swapped columns": lambda X: X.__setitem__((slice(None), [1, 2]), X[:, [2, 1]]),
    "NaN": lambda X: X.__setitem__((0, 2), np.nan),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_results_survive_edits_of_small_data(linear, holder):
    X, y = linear
    weights = np.ones(200)
    fit, path = (call(HOLDERS[holder](X), y, weights=weights) for call in (pr.fit, pr.fit_path))
    before = fit.bayes_r2(), fit.predict()
    for values in (X, y, weights[:50]):
        values *= 3
    np.testing.assert_allclose(fit.bayes_r2(), before[0])
    np.testing.assert_allclose(fit.predict(), before[1])
    np.testing.assert_allclose(path.best_fit.coef, path.coefs.loc[path.best_alpha], atol=1e-7)


def test_a_formulas_variables_survive_edits(linear):
    X, y = linear
    fit, expected = pr.fit("y ~ a", pd.DataFrame({"a": X[:, 0], "y": y}, copy=False), draws=100), X[:, 0].copy()
    X[:] = 0
    np.testing.assert_array_equal(fit.plot_effect("a").collections[0].get_offsets()[:, 0], expected)


@pytest.mark.parametrize(
    ("holder", "edit"), [(holder, "one cell") for holder in HOLDERS] + [("array", edit) for edit in list(EDITS)[1:]]
)
def test_edits_of_a_large_x_are_refused(linear, holder, edit, monkeypatch):
    monkeypatch.setattr(rows, "COPIED_NUMBERS", 100)
    X, y = linear
    fit, path = (call(HOLDERS[holder](X), y) for call in (pr.fit, pr.fit_path))
    before, new = fit.predict(), X.copy()
    EDITS[edit](X)
    for call in (fit.predict, fit.bayes_r2, fit.loo, fit.plot_residuals, lambda: path.best_fit):
        with pytest.raises(ValueError, match=r"changed in place.*2'"):
            call()
    np.testing.assert_allclose(fit.predict(new), before)
    assert fit.to_arviz().posterior["coef"].shape[-1] == 3


@pytest.mark.parametrize("copied", [0, 10**6])
@pytest.mark.parametrize("holder", [lambda table: table, torch.from_numpy])
def test_a_pickle_holds_only_what_was_passed(linear, holder, copied, monkeypatch):
    monkeypatch.setattr(rows, "COPIED_NUMBERS", copied)
    secret = np.float64(123456.789)
    table = holder(np.column_stack([*linear, np.ones(200), np.full(200, secret)]))
    fit, path = (call(table[:, :3], table[:, 3], weights=table[:, 4]) for call in (pr.fit, pr.fit_path))
    assert secret.tobytes() not in pickle.dumps((fit, path))
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fit)).predict(), fit.predict())
