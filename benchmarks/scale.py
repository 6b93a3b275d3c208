"""Time and peak memory on streamed and sparse data. Each figure comes from a process of its own."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context

import numpy as np
import pandas as pd
from harness import run_parts, show
from scipy import sparse
from scipy.special import expit

BLOCK = 100_000


class Blocks:
    """Logistic rows in blocks, each a fresh array. Ten designs are reused, so that reading costs little."""

    def __init__(self, rows, columns=50):
        rng = np.random.default_rng(0)
        self.designs = [rng.standard_normal((BLOCK, columns), np.float32) for _ in range(10)]
        coef = rng.normal(0, 0.3, columns)
        self.labels = [rng.random(BLOCK) < expit(self.designs[i % 10] @ coef) for i in range(rows // BLOCK)]
        self.passes = 0

    def __iter__(self):
        self.passes += 1
        return ((self.designs[i % 10].astype(float), y) for i, y in enumerate(self.labels))


def sparse_problem(family, rows=2_000_000, columns=1000, per_row=10):
    rng = np.random.default_rng(0)
    starts = np.r_[0, rng.binomial(columns, per_row / columns, rows).cumsum()].astype(np.int32)
    entries = rng.standard_normal(starts[-1]), rng.integers(columns, size=starts[-1], dtype=np.int32)
    X = sparse.csr_array((*entries, starts), shape=(rows, columns))
    X.sum_duplicates()
    eta = X @ rng.normal(0, 0.3, columns)
    return X, rng.normal(eta) if family == "gaussian" else (rng.random(rows) < expit(eta)).astype(float)


def streamed(rows):
    import pyro_regression as pr

    source, start = Blocks(rows), time.perf_counter()
    pr.fit(source, family="bernoulli", progress=False)
    return time.perf_counter() - start, source.passes


def fitter(tool, family):
    """A function from the data to the coefficients. The peers give a point estimate, at a tolerance that matches."""
    if tool == "pyro_regression":
        import pyro_regression as pr

        return lambda X, y: pr.fit(X, y, family=family, progress=False).coef.to_numpy()
    if tool == "glum":
        from glum import GeneralizedLinearRegressor

        peer = GeneralizedLinearRegressor(family="normal" if family == "gaussian" else "binomial", alpha=0)
    else:
        from sklearn.linear_model import LogisticRegression, Ridge

        peer = Ridge() if family == "gaussian" else LogisticRegression(tol=1e-6)
    return lambda X, y: peer.fit(X, y).coef_.ravel()


def on_sparse(tool, family):
    fit, (X, y) = fitter(tool, family), sparse_problem(family)
    start = time.perf_counter()
    coef = fit(X, y)
    return time.perf_counter() - start, coef


def with_peak(job, *arguments):
    return *job(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def alone(job, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(with_peak, job, *arguments).result()


def streams(options, scratch):
    rows = []
    for count in (2_000_000, 20_000_000):
        seconds, passes, peak = alone(streamed, count)
        rows.append({"rows": count, "seconds": seconds, "GB": peak, "passes": passes})
    show(pd.DataFrame(rows))


def sparse_designs(options, scratch):
    rows, ours = [], {}
    for family, tool in product(["gaussian", "bernoulli"], ["pyro_regression", "scikit-learn", "glum"]):
        try:
            seconds, coef, peak = alone(on_sparse, tool, family)
        except ImportError:
            print(f"{tool}: missing")
            continue
        distance = np.abs(coef - ours.setdefault(family, coef)).max()
        rows.append({"problem": family, "tool": tool, "seconds": seconds, "GB": peak, "distance": distance})
    show(pd.DataFrame(rows))


if __name__ == "__main__":
    run_parts(__doc__, streams, sparse_designs)
