"""Classes, zeros, censoring and formulas for parameters, beside NUTS and scikit-learn. It needs Linux."""

from functools import partial

import numpy as np
import pandas as pd
from formula_cases import beside_nuts, cases_of
from harness import run_parts, show
from measure import measured
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import pyro_regression as pr
from pyro_regression.sklearn import BayesianClassifier

KIND = "ordinal, zeros, censoring"
SHAPE = ["gamma", 2, 0.5]
CLASS_ROWS, CLASS_COLUMNS, CLASSES = 200_000, 30, 5
CLOSE = 0.1  # standard errors from maximum likelihood, within which a point estimate counts as accurate
SOLVERS, TOLERANCES = ("lbfgs", "newton-cholesky", "newton-cg"), (1e-4, 1e-5, 1e-6, 1e-7)


def draw_classes(rng, logits):
    return (softmax(logits, axis=1).cumsum(1) < rng.random((len(logits), 1))).sum(1)


def simulated(kind, rows):
    rng = np.random.default_rng(rows)
    frame = pd.DataFrame(rng.standard_normal((rows, 4)) * [1, 1, 2, 10] + [0, 1, 0, 40], columns=list("abcd"))
    eta = (0.5 * frame.a - 0.3 * frame.b + 0.1 * frame.c + 0.02 * frame.d).to_numpy()
    is_kept, mean, limit = rng.random(rows) > expit(frame.a - 1), np.exp(eta), rng.exponential(4, rows)
    time = mean * rng.weibull(1.5, rows)
    y = {
        "ordinal": np.digitize(eta + rng.logistic(size=rows), [-1.5, -0.5, 0.3, 1, 2, 3]),
        "categorical": draw_classes(rng, np.column_stack([0 * eta, eta, frame.b - 1, -eta])),
        "zero-inflated": is_kept * rng.poisson(2 * mean),
        "hurdle": is_kept * np.maximum(rng.negative_binomial(2, 1 / (1 + mean)), 1),
        "censored": np.minimum(time, limit),
        "variance": rng.normal(eta, np.exp(0.4 * frame.a)),
    }[kind]
    return frame.assign(y=y, censored=time > limit)


def case(kind, rows, family, **options):
    priors = {"prior": ["normal", 0, 2.5], "intercept_prior": ["normal", 0, 5]}
    fields = {"formula": "y ~ a + b + c + d", "family": family, "options": options}
    return f"{kind}, {rows:,} rows", priors | fields | {"frame": partial(simulated, kind, rows)}


CASES = dict(
    [
        case("ordinal", 1000, ["Ordinal", {}]),
        case("categorical", 400, ["Categorical", {}]),
        case("zero-inflated", 600, ["ZeroInflated", {"base": ["Poisson", {}], "zero": "~ a + b"}]),
        case("hurdle", 2000, ["Hurdle", {"base": ["NegativeBinomial", {"shape": SHAPE}], "zero": "~ a"}]),
        case("censored", 200, ["Weibull", {"shape": SHAPE}], censored="censored"),
        case("variance", 5000, ["Gaussian", {"sigma": "~ a + b"}]),
    ]
)


def posteriors(options, scratch):
    beside_nuts(CASES, KIND, options, scratch)
    cases = cases_of(options.cases, "responses") if options.cases else {}
    for has_groups in (False, True):
        if chosen := {name: case for name, case in cases.items() if ("|" in case["formula"]) == has_groups}:
            beside_nuts(chosen, KIND, options, scratch)


def class_problem(correlation):
    rng = np.random.default_rng(0)
    lags = np.abs(np.arange(CLASS_COLUMNS) - np.arange(CLASS_COLUMNS)[:, None])
    X = rng.multivariate_normal(np.zeros(CLASS_COLUMNS), correlation**lags, CLASS_ROWS)
    return X, draw_classes(rng, X @ rng.normal(0, 0.25, (CLASS_COLUMNS, CLASSES)) + rng.normal(0, 0.5, CLASSES))


def class_rows(X, y):
    """For each tool, the best of three runs. Each solver's tolerance is tightened until it is accurate."""
    likeliest = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(X, y).coef_
    fit, times, _ = measured(lambda: pr.fit(X, y, family="categorical", progress=False), most=3)
    errors = fit.draws.std().to_numpy().reshape(CLASSES - 1, -1)[:, 1:]

    def row(tool, times, coef):
        difference = coef[1:] - coef[0] - (likeliest[1:] - likeliest[0])
        return {"tool": tool, "seconds": min(times), "error": np.abs(difference / errors).max()}

    yield row("pr.fit", times, np.vstack([np.zeros(CLASS_COLUMNS), fit.coef.T]))
    estimator, times, _ = measured(lambda: BayesianClassifier().fit(X, y), most=3)
    yield row("BayesianClassifier", times, estimator.coef_)
    for solver in SOLVERS:
        for tolerance in TOLERANCES:
            peer = LogisticRegression(C=np.inf, solver=solver, tol=tolerance, max_iter=1000)
            _, times, _ = measured(partial(peer.fit, X, y), most=3)
            yield (found := row(f"{solver}, tol={tolerance:g}", times, peer.coef_))
            if found["error"] < CLOSE:
                break


def classes(options, scratch):
    for name, correlation in {"independent": 0.0, "correlated": 0.8}.items():
        table = pd.DataFrame(class_rows(*class_problem(correlation)))
        show(table.assign(ratio=table.seconds / table.seconds[0], columns=name))


if __name__ == "__main__":
    run_parts(__doc__, posteriors, classes)
