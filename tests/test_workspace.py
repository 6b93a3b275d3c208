"""A fit neither depends on what the user does afterwards, nor changes anything that is theirs."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import sparse

import pyro_regression as pr
from pyro_regression.data import rows
from pyro_regression.workspace import THREADED_NUMBERS, workspace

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
