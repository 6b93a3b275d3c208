"""Sparse priors and the elastic net, beside NUTS and scikit-learn. It needs Linux."""

from functools import partial

import numpy as np
import pandas as pd
import pyro.distributions as dist
from formula_cases import beside_nuts, cases_of
from harness import run_parts, show
from measure import measured
from problems import POINTS
from sklearn.linear_model import ElasticNetCV, LassoCV

import pyro_regression as pr

EFFECTS = [3.0, -2.0, 1.5, -1.0, 1.0]
ACCEPTANCES = (0.8, 0.95)  # NUTS's default, and one at which it diverges less under a horseshoe
SEEDS = 3


def simulated(rows, columns, seed=0):
    """X, y and the true coefficients."""
    rng = np.random.default_rng([rows, columns, seed])
    X, coef = rng.standard_normal((rows, columns)), np.zeros(columns)
    coef[: len(EFFECTS)] = EFFECTS
    return X, X @ coef + rng.standard_normal(rows), coef


def wide_frame():
    X, y, _ = simulated(100, 1000)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


WIDE = {
    "formula": "y ~ .",
    "family": ["Gaussian", {"sigma": ["half_normal", 4]}],
    "prior": ["horseshoe", ["half_cauchy", 0.002], 10.0],  # about what the defaults come to
    "intercept_prior": ["normal", 0, 10],
    "options": {},
    "frame": wide_frame,
}


def posteriors(options, scratch):
    cases = cases_of(options.cases, "horseshoe") if options.cases else {}
    beside_nuts(cases | {"100 × 1,000": WIDE}, "horseshoe", options, scratch, ACCEPTANCES)


def fitted(X, y, prior, seed=0, **options):
    fit, (seconds,), megabytes = measured(
        partial(pr.fit, X, y, prior=prior, seed=seed, progress=False, **options), most=1
    )
    report = fit.diagnostics
    return fit, {"seconds": seconds, "MB": megabytes, "transitions": report.passes, "ess": report.ess}


def errors(options, scratch):
    """The distance from the true coefficients."""
    rows = []
    for seed in range(SEEDS):
        X, y, coef = simulated(100, 1000, seed)
        fit, row = fitted(X, y, pr.Horseshoe())
        estimates = {"horseshoe": fit.coef, "LassoCV": LassoCV().fit(X, y).coef_}
        rows.append(row | {name: np.linalg.norm(each - coef) for name, each in estimates.items()})
    show(pd.DataFrame(rows))


def columns(options, scratch):
    """The chains' length varies with the data, so the time of a transition is what should be linear."""
    rows = []
    for count in (500, 1000, 2000, 4000):
        _, row = fitted(*simulated(40, count)[:2], pr.Laplace())
        rows.append({"columns": count} | row | {"ms each": 1000 * row["seconds"] / row["transitions"]})
    show(pd.DataFrame(rows))


def park_and_casella(X, y, sigma_prior, scale_prior, draws, rng):
    """Plain Gibbs sampling of the Bayesian lasso, with a flat intercept. Sigma and the scale take random-walk steps."""
    X, y = X - X.mean(0), y - y.mean()
    contrasts = np.linalg.svd(np.ones((1, len(y))))[2][1:]
    X, y = contrasts @ X, contrasts @ y
    logs, local, found = np.zeros(2), np.ones(X.shape[1]), []

    def log_density(logs, values, projected):
        sigma, scale = np.exp(logs)
        variances = sigma**2 + scale**2 * values
        of_priors = logs.sum() - (sigma / sigma_prior) ** 2 / 2 - (scale / scale_prior) ** 2 / 2
        return of_priors - (np.log(variances) + projected**2 / variances).sum() / 2

    for _ in range(draws):
        values, vectors = np.linalg.eigh(X * local @ X.T)
        for step in np.eye(2)[[0, 1] * 5] * rng.standard_cauchy((10, 1)).clip(-10, 10) / 3:
            before, after = (log_density(each, values, y @ vectors) for each in (logs, logs + step))
            logs = logs + step * (np.log(rng.random()) < after - before)
        sigma, scale = np.exp(logs)
        from_prior = scale * np.sqrt(local) * rng.standard_normal(len(local))
        residual = y - X @ from_prior - sigma * rng.standard_normal(len(y))
        coef = from_prior + scale**2 * local * (vectors @ (residual @ vectors / (sigma**2 + scale**2 * values)) @ X)
        local = 1 / rng.wald(scale / np.abs(coef), 1)
        found.append([*coef, sigma, scale])
    return np.array(found)[draws // 10 :]


def laplace(options, scratch):
    """The worst distances, in sds, from a long run of an independent sampler."""
    X, y, _ = simulated(40, 300)
    theirs = park_and_casella(X, y, 4.0, 0.5, 40_000, np.random.default_rng(0))
    family, prior = pr.families.Gaussian(sigma=dist.HalfNormal(4.0)), pr.Laplace(scale=dist.HalfNormal(0.5))
    rows = []
    for seed in range(SEEDS):
        fit, row = fitted(X, y, prior, seed, family=family, intercept_prior=pr.Flat())
        ours, sds = fit.draws.drop(columns="intercept").to_numpy(), theirs.std(0)
        of_means, of_sds = (ours.mean(0) - theirs.mean(0)) / sds, ours.std(0) / sds - 1
        rows.append(row | {"mean": np.abs(of_means).max(), "sd": np.abs(of_sds).max()})
    show(pd.DataFrame(rows))


def paths(options, scratch):
    rows = []
    for problem in [problem for problem, penalty in POINTS if penalty == "path"]:
        X, y = problem.data()
        path, ours, _ = measured(partial(pr.fit_path, X, y, l1_ratio=0.5, standardize=False, progress=False))
        peer, theirs, _ = measured(partial(ElasticNetCV(tol=1e-8, max_iter=100_000).fit, X, y), patience=20)
        distance = np.abs(path.coefs.to_numpy()[np.abs(path.alphas - peer.alpha_).argmin()] - peer.coef_).max()
        rows.append({"problem": str(problem), "seconds": min(ours), "ElasticNetCV": min(theirs), "distance": distance})
    table = pd.DataFrame(rows)
    show(table.assign(ratio=table.ElasticNetCV / table.seconds))
    print(f"Geometric mean {np.exp(np.log(table.ElasticNetCV / table.seconds).mean()):.1f} times.\n")


if __name__ == "__main__":
    run_parts(__doc__, paths, laplace, columns, errors, posteriors)
