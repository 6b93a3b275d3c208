"""Data as users hold it gives the clean answer."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import simulate

import pyro_regression as pr


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


FORMS = {
    "column y": lambda X, y: (X, y[:, None]),
    "lists": lambda X, y: (X.tolist(), y.tolist()),
    "ints": lambda X, y: (X.astype("int16"), y.astype("uint8")),
    "float32": lambda X, y: (X.astype("float32"), y.astype("float32")),
    "big-endian": lambda X, y: (X.astype(">f8"), y.astype(">f8")),
    "objects": lambda X, y: (X.astype(object), y.astype(object)),
    "read-only": lambda X, y: (read_only(X), read_only(y)),
    "reversed": lambda X, y: (X[::-1].copy()[::-1], y[::-1].copy()[::-1]),
    "Fortran": lambda X, y: (np.asfortranarray(X), y),
    "with grad": lambda X, y: (torch.tensor(X, requires_grad=True), torch.tensor(y, requires_grad=True)),
    "nullable": lambda X, y: (pd.DataFrame(X).astype({0: "Int64", 1: "boolean"}), pd.Series(y, dtype="Float64")),
    "arrow": lambda X, y: (pd.DataFrame(X).astype("double[pyarrow]"), pd.DataFrame(y)),
    "polars": lambda X, y: (pl.DataFrame({"a": X[:, 0].astype(int), "b": X[:, 1] > 0}), pl.Series(y)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_every_form_of_the_data_gives_the_same_fit(rng, form, family):
    X = np.column_stack([rng.integers(0, 9, 300), rng.integers(0, 2, 300)]).astype(float)
    y = rng.poisson(1 + X[:, 0]).astype(float)
    before = X.copy(), y.copy()
    fit, clean = (pr.fit(*data, family=family, seed=0) for data in (FORMS[form](X, y), before))
    np.testing.assert_allclose(fit.draws, clean.draws, atol=1e-9)
    np.testing.assert_allclose(fit.predict(FORMS[form](X, y)[0]), clean.predict(X))
    np.testing.assert_array_equal(np.column_stack([X, y]), np.column_stack(before))


def test_missing_rows_are_dropped_by_position(linear):
    X, y = linear
    frame = pd.DataFrame(X, index=[0, 1] * 100)
    frame.iloc[0, 1] = np.nan
    fit = pr.fit(frame, pd.Series(np.where(np.arange(200) == 1, np.nan, y), frame.index), missing="drop", seed=0)
    np.testing.assert_allclose(fit.draws, pr.fit(X[2:], y[2:], seed=0).draws)
    assert "198 rows (2 with missing values dropped)" in str(fit)


@pytest.mark.parametrize(
    ("wrap", "modelled"),
    [
        (list, "yes"),
        (lambda y: pd.Series(y, dtype="string"), "yes"),
        (pl.Series, "yes"),
        (lambda y: pd.Categorical(y, ["yes", "unused", "no"]), "no"),
        (lambda y: pl.Series(y, dtype=pl.Enum(["yes", "no"])), "no"),
    ],
)
def test_two_labels(rng, wrap, modelled):
    X, y, _ = simulate("bernoulli", rng)
    labels = np.where(y, "yes", "no")
    fit = pr.fit(X, wrap(labels), family="bernoulli", guide="delta")
    np.testing.assert_allclose(fit.coef, pr.fit(X, labels == modelled, family="bernoulli", guide="delta").coef)
    assert f"modelling '{modelled}'" in str(fit)
