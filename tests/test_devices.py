"""One code path for every device."""

import contextlib
import re

import numpy as np
import pyro
import pytest
import torch
from helpers import GUIDES, assert_matches, estimates, make_grouped, simulate
from scipy import sparse
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import pyro_regression as pr
from pyro_regression import hardware
from pyro_regression.data import designs, indexed, read_rows, rows
from pyro_regression.data.tables import as_table
from pyro_regression.inference.collapsed import cells, emulation, peak
from pyro_regression.inference.mcmc import chains, correction, importance
from pyro_regression.inference.mcmc.hmc import Kernel
from pyro_regression.inference.vi import bfgs, profile
from pyro_regression.linalg import patterns

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
pytestmark = pytest.mark.filterwarnings("ignore::pyro_regression.RegressionWarning")

SOME_FAMILIES = ["gaussian", "student_t", "binomial", "gamma", "hurdle_negative_binomial"]
CASES = [(family, {}) for family in SOME_FAMILIES] + [
    ("gaussian", {"prior": pr.Laplace(), "guide": "delta"}),
    ("gaussian", {"prior": {"x0": pr.Flat()}, "guide": "normal"}),
    ("gaussian", {"prior": pr.Normal(scale="learn")}),
    ("gaussian", {"intercept_prior": pyro.distributions.Uniform(-9.0, 9.0)}),
]


class NoStrayTensors(TorchDispatchMode):
    """With "meta" as the default device, a tensor made without the data's device shows up here."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        for argument in (*args, *kwargs.values()):
            for x in argument if isinstance(argument, list | tuple) else [argument]:
                if isinstance(x, torch.Tensor) and x.is_meta:
                    raise AssertionError(f"{operation} got a tensor on the default device")
        return operation(*args, **kwargs)


@pytest.fixture
def short_chains(monkeypatch):
    """Long enough to adapt and to grow, for tests of which operations run rather than of what they find."""
    monkeypatch.setattr(chains, "MOST_WINDOWS", 2)
    monkeypatch.setattr(correction, "FEWEST_DRAWS", 600)
    monkeypatch.setattr(correction, "MOST_PASSES", 40)
    return {"draws": 600}


@pytest.fixture
def short_climbs(monkeypatch):
    """Each search by BFGS takes two probes and reports a summit, for the same tests."""

    def climb(search, here, inverse):
        probes = []
        counted = search._replace(
            probe=lambda *place: probes.append(place) or search.probe(*place), is_spent=lambda: len(probes) >= 2
        )
        return bfgs.climb(counted, here, inverse)._replace(converged=True)

    for module in (profile, peak):
        monkeypatch.setattr(module, "climb", climb)


def everything(family, options, rng, shape, device):
    X, y, per_row = simulate(family, rng, *shape)
    per_row |= {"weights": rng.integers(0, 3, len(y)), "offset": rng.normal(0, 0.1, len(y))}
    fit = pr.fit(X, y, family=family, seed=0, device=device, **per_row, **options)
    guide, optim = pr.make_guide(fit.model), pyro.optim.SGD({"lr": 1e-6})
    pr.run_svi(fit.model, guide, X, y, optim=optim, num_steps=2, batch_size=9, device=device, **per_row)
    assert np.isfinite(fit.predict()).all()
    return fit


@pytest.mark.parametrize(
    ("family", "options", "shape"),
    [(*case, (40, 2)) for case in CASES] + [("gaussian", {}, (9, 30)), ("poisson", {}, (130_000, 2))],
)
def test_no_tensor_is_made_on_the_default_device(family, options, shape, rng, short_chains, short_climbs):
    with torch.device("meta"), NoStrayTensors():
        everything(family, options | short_chains, rng, shape, "cpu")


SPARSE_CASES = [
    ("y ~ x + h", "negative_binomial", 40, pr.Horseshoe()),
    ("y ~ x * C(g)", "bernoulli", 10, pr.Laplace()),
    ("y ~ x + h + (1 | g)", "poisson", 40, pr.StudentT(3)),
]


def with_sparse_prior(formula, family, count, prior, device):
    frame, _ = make_grouped(np.random.default_rng(0), family, count, levels=count // 4 if count > 10 else count)
    return pr.fit(formula, frame, family=family, prior=prior, seed=0, device=device)


@pytest.mark.parametrize("case", SPARSE_CASES)
def test_gibbs_sampling_makes_no_tensor_on_the_default_device(case, short_gibbs):
    with torch.device("meta"), NoStrayTensors():
        assert with_sparse_prior(*case, "cpu").diagnostics.method == "gibbs"


@needs_cuda
@pytest.mark.parametrize("case", SPARSE_CASES)
def test_cuda_agrees_with_the_cpu_under_sparse_priors(case):
    cpu, cuda = (with_sparse_prior(*case, on) for on in ("cpu", "cuda"))
    assert cuda.diagnostics.device.startswith("cuda")
    assert_matches(cuda.draws, cpu.draws.mean(), cpu.draws.std(), tolerance=0.25)


GROUP_CASES = [("gaussian", "auto"), ("negative_binomial", "auto"), ("bernoulli", "normal"), ("poisson", "delta")]


SEVERAL = [("ordinal", "x + (1 | h)"), ("categorical", "x"), ("weibull", "x + (1 | h)")]


def with_several(kind, right, device):
    frame, _ = make_grouped(np.random.default_rng(0), kind)
    options = (
        {"family": pr.families.Weibull(shape="~ x"), "censored": "y > 3"} if kind == "weibull" else {"family": kind}
    )
    return pr.fit(f"y ~ {right}", frame, seed=0, device=device, **options)


@pytest.mark.parametrize(("kind", "right"), SEVERAL)
def test_classes_and_formulas_make_no_tensor_on_the_default_device(kind, right):
    with torch.device("meta"), NoStrayTensors():
        assert np.isfinite(np.asarray(with_several(kind, right, "cpu").predict())).all()


@needs_cuda
@pytest.mark.parametrize(("kind", "right"), SEVERAL)
def test_cuda_agrees_with_the_cpu_on_classes_and_formulas(kind, right):
    cpu, cuda = (with_several(kind, right, on) for on in ("cpu", "cuda"))
    assert cuda.diagnostics.device.startswith("cuda")
    assert_matches(cuda.draws, cpu.draws.mean(), cpu.draws.std(), tolerance=0.15)


def with_groups(family, guide, device, **options):
    frame, _ = make_grouped(np.random.default_rng(0), family)
    options = {"family": family, "prior": pr.Laplace(), "guide": guide, "seed": 0, "device": device} | options
    fit = pr.fit("y ~ x + (x | g) + (1 | h)", frame, **options)
    optim = pyro.optim.SGD({"lr": 1e-6})
    pr.run_svi(fit.model, pr.make_guide(fit.model), frame, optim=optim, num_steps=2, draws=9, device=device)
    assert np.isfinite(fit.predict(groups="new")).all()
    return fit


@pytest.mark.parametrize(("family", "guide"), GROUP_CASES)
def test_group_effects_make_no_tensor_on_the_default_device(family, guide, short_chains, short_climbs):
    with torch.device("meta"), NoStrayTensors():
        with_groups(family, guide, "cpu", **short_chains)


def test_emulation_and_sparse_crossings_make_no_tensor_on_the_default_device(emulated, short_climbs, monkeypatch):
    monkeypatch.setattr(indexed, "SMALL_COST", 0)
    monkeypatch.setattr(patterns, "PAIR_COST", 0.01)
    monkeypatch.setattr(cells, "MOST_CELLS", 16)
    monkeypatch.setattr(emulation, "GOOD", 0)
    monkeypatch.setattr(emulation, "PLACES_PER_ENTRY", (2,))
    with torch.device("meta"), NoStrayTensors():
        assert with_groups("poisson", "auto", "cpu", prior=pr.Normal()).diagnostics.method == "ep"


@needs_cuda
@pytest.mark.parametrize(("family", "guide"), GROUP_CASES)
@pytest.mark.parametrize("is_large", [False, True])
def test_cuda_agrees_with_the_cpu_on_group_effects(family, guide, is_large, request):
    if is_large:
        request.getfixturevalue("emulated")
    cpu, cuda = (with_groups(family, guide, on) for on in ("cpu", "cuda"))
    assert cuda.diagnostics.device.startswith("cuda")
    np.testing.assert_allclose(estimates(cuda), estimates(cpu), atol=1e-6 if guide == "delta" else 0.05)


class HostReads(TorchFunctionMode):
    """Counts the calls that would wait for a GPU."""

    NAMES = re.compile("item|tolist|numpy|cpu|nonzero|unique|equal|allclose|__(bool|float|int|index)__")
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += bool(self.NAMES.fullmatch(getattr(function, "__name__", "")))
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("family", ["bernoulli", "negative_binomial"])
def test_host_reads_do_not_grow_with_the_blocks(family, rng, monkeypatch):
    X, y, _ = simulate(family, rng, rows=5120)
    monkeypatch.setattr(designs, "HELD_NUMBERS", 0)
    counts = []
    for size in (5120, 256):
        monkeypatch.setattr(rows, "block_rows", lambda *_, size=size: size)
        with HostReads() as reads:
            pr.fit(torch.tensor(X), y, family=family, seed=0)
        counts.append(reads.count)
    assert 0 < counts[0] == counts[1]


class Uploads(TorchDispatchMode):
    """Counts the tensors that are made from Python's or NumPy's numbers. A GPU waits for each."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += operation is torch.ops.aten.lift_fresh.default
        return operation(*args, **kwargs or {})


def test_uploads_are_seen():
    with Uploads() as uploads:
        torch.distributions.StudentT(torch.ones(()))
    assert uploads.count


@pytest.mark.parametrize(
    ("formula", "family", "prior"),
    [
        ("y ~ x", "student_t", pr.Normal()),
        ("y ~ x + h", "poisson", pr.Laplace(scale="learn")),
        ("y ~ x + (1 | g)", "poisson", pr.Normal()),
    ],
)
def test_a_trajectory_neither_reads_on_the_host_nor_uploads(formula, family, prior, rng, monkeypatch, short_chains):
    frame, _ = make_grouped(rng, family, rows=20)
    reads, uploads, step, calls = HostReads(), Uploads(), Kernel.step, []

    def watched(*arguments):
        with contextlib.ExitStack() as stack:
            for counter in (reads, uploads) if len(calls) < 3 else ():
                stack.enter_context(counter)
            calls.append(step(*arguments))
        return calls[-1]

    monkeypatch.setattr(Kernel, "step", watched)
    monkeypatch.setattr(importance, "PILOT_EFFICIENCY", 1)  # so that chains run
    pr.fit(formula, frame, family=family, prior=prior, seed=0, **short_chains)
    assert calls
    assert (reads.count, uploads.count) == (0, 0)


def test_sparse_rows_are_regrouped_once_for_all_the_steps(rng, monkeypatch):
    X, y, _ = simulate("poisson", rng)
    calls, regrouped = [], designs.regrouped
    monkeypatch.setattr(designs, "regrouped", lambda *given: calls.append(given) or regrouped(*given))
    assert pr.fit(sparse.csr_array(X), y, family="poisson", guide="delta").diagnostics.steps > 2
    assert len(calls) == 1


@needs_cuda
@pytest.mark.parametrize("form", ["sparse", "stream", "no room", "float32", "path"])
def test_cuda_takes_every_form_of_data(rng, form, monkeypatch):
    X, y, _ = simulate("poisson", rng, rows=200_000)
    if form == "no room":
        monkeypatch.setattr(rows, "has_memory", lambda *_: False)
    if form == "path":
        np.testing.assert_allclose(*(pr.fit_path(X, y, alphas=5, device=on).errors for on in ("cpu", "cuda")))
        return
    data = {"sparse": (sparse.csr_array(X), y), "stream": ([(X, y)],)}.get(form, (X, y))
    fit = pr.fit(*data, family="poisson", device="cuda", dtype="float32" if form == "float32" else "float64")
    np.testing.assert_allclose(estimates(fit), estimates(pr.fit(X, y, family="poisson", device="cpu")), atol=1e-4)


def test_other_forms_of_data_make_no_tensor_on_the_default_device(rng):
    X, y, _ = simulate("poisson", rng, rows=600, columns=2)
    with torch.device("meta"), NoStrayTensors():
        assert pr.fit([(sparse.csr_array(X), y)], family="poisson").predict_interval(X).notna().all(axis=None)
        for family in ("gaussian", "poisson"):
            assert pr.fit_path(X, y, family=family, alphas=3, cv=2).best_fit.coef.notna().all()


@needs_cuda
@pytest.mark.parametrize(("family", "options"), CASES)
@pytest.mark.parametrize("count", [40, 200_000])
def test_cuda_agrees_with_the_cpu(family, options, count):
    cpu, cuda = (everything(family, options, np.random.default_rng(0), (count, 2), on) for on in ("cpu", "cuda"))
    assert cuda.diagnostics.device.startswith("cuda")
    if len(cpu.draws) == 1:
        np.testing.assert_allclose(estimates(cuda), estimates(cpu), atol=1e-8)
    else:
        assert_matches(cuda.draws.iloc[:, :3], estimates(cpu), cpu.draws.std().to_numpy()[:3], tolerance=0.15)


@needs_cuda
@pytest.mark.parametrize("kind", GUIDES)
def test_pair_made_from_cuda_tensors_runs_there(linear, kind):
    X, y = (torch.tensor(values, device="cuda") for values in linear)
    model = pr.make_model(X, y)
    guide = pr.make_guide(model, kind)
    assert np.isfinite(pyro.infer.SVI(model, guide, pyro.optim.Adam({}), pyro.infer.Trace_ELBO()).step(X, y))
    assert guide(X)["coef"].is_cuda


def test_cuda_without_a_gpu_is_an_error(linear, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="device='cuda' was asked for"):
        pr.fit(*linear, device="cuda")


def test_auto_takes_a_gpu_only_for_large_data(monkeypatch):
    for name, value in {"is_available": True, "device_count": 1, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    chosen = [hardware.choose_device("auto", torch.device("cpu"), numbers).type for numbers in (10**4, 10**8)]
    assert chosen == ["cpu", "cuda"]


def test_sparse_rows_count_by_their_entries():
    X = sparse.eye_array(20_000, 1000, format="csr")
    assert read_rows(as_table(X), np.ones(20_000)).entries == 1000


@pytest.mark.parametrize(("free", "cached"), [(2**36, 0), (2**28, 0), (0, 2**28)])
def test_blocks_and_resident_rows_fit_the_cards_memory(monkeypatch, free, cached):
    answers = {"mem_get_info": (free, 2**37), "memory_reserved": 2**30 + cached, "memory_allocated": 2**30}
    for name, value in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda _, value=value: value)
    gpu, room = torch.device("cuda", 0), (free + cached) // 8
    assert hardware.block_numbers(gpu) == min(2**25, room // 32)
    assert hardware.has_memory(gpu, room // 3)
    assert not hardware.has_memory(gpu, room // 2)


def test_a_tensor_on_a_device_without_doubles_is_read_on_the_cpu(linear):
    class OnMps(torch.Tensor):
        is_cpu = False

        def cpu(self):
            return self.as_subclass(torch.Tensor)

        def double(self):
            raise TypeError("Cannot convert a MPS Tensor to float64")

    X, y = (torch.tensor(values, dtype=torch.float32) for values in linear)
    found = pr.fit(X.as_subclass(OnMps), y.as_subclass(OnMps), guide="delta", device="cpu")
    np.testing.assert_array_equal(found.coef, pr.fit(X, y, guide="delta").coef)


def test_float32_pair(linear):
    fit = pr.fit(*linear, dtype=torch.float32, seed=0)
    assert fit.guide()["coef"].dtype == fit.model(torch.tensor(linear[0])).dtype == torch.float32
    np.testing.assert_allclose(estimates(fit), estimates(pr.fit(*linear, seed=0)), atol=1e-4)
