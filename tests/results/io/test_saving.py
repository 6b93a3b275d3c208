"""A saved fit opens whole, and a bad file is refused."""

import json
import os
from dataclasses import dataclass
from functools import cache

import arviz as az
import h5netcdf
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
import xarray
from helpers import make_survey

import pyro_regression as pr
from pyro_regression.results.io import archive

FORMULA = "count ~ np.log(x) + C(g, contr.sum) * z + poly(t, 2) + bs(u, df=4) + cr(exposure, df=3) + flag + scale(y)"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


@pytest.fixture(scope="module")
def saved_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    pr.fit("y ~ np.log(x) + g", make_survey(np.random.default_rng(0)), seed=0, draws=400).save(path)
    return path.read_bytes()


@pytest.fixture
def saved(saved_bytes, path):
    """A fit of `survey`, in a file of the test's own."""
    path.write_bytes(saved_bytes)
    return path


CASES = {
    "formula": lambda f: (
        pr.fit(FORMULA, f, family="negative_binomial", offset="np.log(exposure)", draws=200, seed=0),
        f,
    ),
    "dot": lambda f: (
        pr.fit("y ~ . - count", f.rename(columns={"x": "é / $"}), weights="exposure"),
        f.rename(columns={"x": "é / $"}),
    ),
    "labels": lambda f: (pr.fit("g ~ x", f[f.g != "c"], family=pr.families.Bernoulli(link="probit")), f),
    "intervals": lambda f: (pr.fit("y ~ band", f := f.assign(band=pd.cut(f.x, 3))), f),
    "dates": lambda f: (pr.fit("y ~ C(d)", f := f.assign(d=pd.to_datetime(f.flag.astype(int), unit="D"))), f),
    "wide": lambda f: (
        pr.fit(X := np.sin(np.arange(150.0) ** 2).reshape(5, 30), f.y[:5], prior=pr.Normal(scale="learn")),
        X,
    ),
    "no columns": lambda f: (pr.fit("y ~ 1", f, dtype=torch.float32), f),
    "point": lambda f: (
        pr.fit(f[["x"]], f.y, prior=pr.Flat(), family=pr.families.Gaussian(sigma=pr.Flat()), guide="delta"),
        f,
    ),
    "priors": lambda f: (
        pr.fit(
            "y ~ 1 + x + z",
            f,
            family=pr.families.StudentT(df=4, sigma=dist.Uniform(0.0, 9.0)),
            prior={"x": pr.Laplace(scale=1)},
            intercept_prior=dist.StudentT(3.0, 0.0, 5.0),
        ),
        f,
    ),
}


@cache
def fitted(case):
    return CASES[case](make_survey(np.random.default_rng(0)))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("include_data", [False, True])
def test_round_trip(path, case, include_data):
    fit, new = fitted(case)
    fit.save(path, include_data=include_data)
    loaded = pr.load(path)
    assert (str(loaded), loaded.diagnostics) == (str(fit), fit.diagnostics)
    pd.testing.assert_frame_equal(loaded.draws, fit.draws)
    np.testing.assert_array_equal(loaded.predict(new), fit.predict(new))
    if case != "point":
        pd.testing.assert_frame_equal(loaded.predict_interval(new[:3]), fit.predict_interval(new[:3]))
    if include_data:
        np.testing.assert_allclose(loaded.predict(), fit.predict())

    if case == "wide" and not include_data:
        return
    block, losses = fit.rows.block(torch.device("cpu")), []
    for each in (fit, loaded):
        pyro.set_rng_seed(0)
        losses.append(pyro.infer.Trace_ELBO().loss(each.model, each.guide, block.X, block.y, offset=block.offset))
    assert losses[0] == pytest.approx(losses[1])


def test_arviz_opens_the_file(saved):
    posterior = az.from_netcdf(saved).posterior
    np.testing.assert_array_equal(
        posterior["coef"].sel(feature="g[T.b]").values.ravel(), pr.load(saved).draws["g[T.b]"]
    )


def test_training_rows_are_left_out_unless_asked_for(survey, saved):
    contents = saved.read_bytes()
    assert not any(value.tobytes() in contents for value in np.r_[survey.y, survey.x, np.log(survey.x)])
    with pytest.raises(ValueError, match="include_data=True"):
        pr.load(saved).loo()
    fit = pr.fit("y ~ np.log(x) + g", survey, seed=0)
    fit.save(saved, include_data=True)
    pd.testing.assert_series_equal(pr.load(saved).bayes_r2(), fit.bayes_r2())
    np.testing.assert_allclose(*(each.plot_effect("x", "g").lines[1].get_ydata() for each in (fit, pr.load(saved))))


@pytest.mark.filterwarnings("ignore:The columns")
@pytest.mark.parametrize(("columns", "copies"), [(15, 1), (100, 1), (15, 4)])
def test_wide_guide_is_left_out_with_the_rows(rng, path, columns, copies):
    X = rng.standard_normal((10, columns)).repeat(copies, axis=0)
    fit = pr.fit(X, rng.standard_normal(len(X)), prior=pr.Normal(scale=1), draws=40)
    fit.save(path)
    assert pr.load(path).guide is None
    assert all(array.ndim < 2 for array in xarray.load_datatree(path)[archive.GROUP].data_vars.values())


def test_own_family_is_passed_again(linear, path):
    @dataclass(frozen=True, kw_only=True)
    class Robust(pr.families.Family):
        def distribution(self, eta):
            return dist.Logistic(eta, 1.0)

    fit = pr.fit(*linear, family=Robust(), seed=0)
    fit.save(path)
    with pytest.raises(ValueError, match=r"family=Robust\(\)"):
        pr.load(path)
    np.testing.assert_array_equal(pr.load(path, Robust()).predict_draws(linear[0]), fit.predict_draws(linear[0]))


@pytest.mark.parametrize("term", ["x.abs()", "np.vectorize(abs)(x)", "I(x * factor)", "I(x.values[:])"])
def test_unsafe_formula_is_refused_when_saving(survey, saved, term):
    factor, before = 2, saved.read_bytes()  # noqa: F841
    with pytest.raises(ValueError, match=r"saved"):
        pr.fit(f"y ~ {term}", survey).save(saved)
    assert saved.read_bytes() == before


@pytest.mark.parametrize(
    "code",
    [
        "np.save('{}', x)",
        "I(np.__builtins__['open']('{}.npy', 'w'))",
        "I([np.save('{}', x) for a in [1]])",
        "`x`.to_csv('{}.npy')",
    ],
)
@pytest.mark.parametrize("place", ["term", "response", "offset"])
def test_unsafe_formula_is_refused_when_loading(saved, tmp_path, code, place):
    code = code.format((tmp_path / "ran").as_posix())
    old, new = {
        "term": ("~ np.log(x)", f"~ {code}"),
        "response": ("y ~", f"{code} ~"),
        "offset": ('["per_row", {"dict": []}]', json.dumps(["per_row", {"dict": [["offset", code]]}])),
    }[place]
    tree = xarray.load_datatree(saved)
    attributes = tree[archive.GROUP].attrs
    assert old in attributes["record"]
    attributes["record"] = attributes["record"].replace(old, new)
    attributes["sha256"] = archive._digest(tree)
    tree.to_netcdf(saved, engine="h5netcdf")
    with pytest.raises(ValueError, match="outside the expressions"):
        pr.load(saved)
    assert not (tmp_path / "ran.npy").exists()


def test_text_in_a_formula_stays_text(survey, path):
    formula = r"y ~ I(x + (g != '\x22\x27\x60') * (g != '\x60\x27\x29 + np.hypot\x28x, z\x29\x29 \x23'))"
    pr.fit(formula, survey).save(path)
    np.testing.assert_allclose(pr.load(path).model.formula.matrix(survey).iloc[:, 0], survey.x + 1)


def test_damaged_foreign_and_newer_files(saved, tmp_path):
    contents, other = saved.read_bytes(), tmp_path / "other.nc"
    at = contents.index(pr.load(saved).draws["sigma"].to_numpy()[7].tobytes())
    for damaged in (b"", b"text", contents[: len(contents) // 2], contents[:at] + b"12345678" + contents[at + 8 :]):
        other.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"other\.nc.*damaged"):
            pr.load(other)
    xarray.Dataset({"a": 1}).to_netcdf(other, engine="h5netcdf")
    with pytest.raises(ValueError, match=r"not written by Fit\.save"):
        pr.load(other)
    with h5netcdf.File(saved, "a") as file:
        file[archive.GROUP].attrs["format"] = 99
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        pr.load(saved)


def test_failed_write_leaves_the_old_file(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    before, fit = saved.read_bytes(), pr.load(saved)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        fit.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_write_that_fails_halfway_is_only_an_error(saved):
    resource = pytest.importorskip("resource")
    before, fit, limits = saved.read_bytes(), pr.load(saved), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            fit.save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
