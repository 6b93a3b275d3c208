"""One tool's point estimates for every problem that it can do: python estimators.py TOOL

Each maker returns, by variant, functions that give the coefficients.
"""

import sys
import warnings

import numpy as np
from measure import measured, report
from problems import POINTS


def alphas_of(X, y, penalty):
    largest = np.abs(X.T @ (y - y.mean())).max() / len(y)
    return largest / 20 if penalty == "lasso" else np.geomspace(largest, largest / 1000, 100)


def pyro_regression(family, X, y, penalty, alphas):
    import pyro_regression as pr

    if penalty == "path":

        def chosen():
            path = pr.fit_path(X, y, alphas=alphas, standardize=False, progress=False)
            return path.coefs.loc[path.best_alpha]

        return {"": chosen}
    prior = pr.Laplace(scale=1 / (len(y) * alphas)) if penalty == "lasso" else pr.Flat()
    fixed = pr.families.Gaussian(sigma=1.0) if family == "gaussian" else family
    options = {"family": fixed, "prior": prior, "intercept_prior": pr.Flat(), "guide": "delta", "progress": False}
    variants = {"": lambda: pr.fit(X, y, **options).coef}
    if penalty == "none":
        variants["posterior"] = lambda: pr.fit(X, y, family=family, progress=False).coef
    return variants


def coefficients(X, y, peers):
    return {name: lambda peer=peer: np.ravel(peer.fit(X, y).coef_) for name, peer in peers.items()}


def scikit_learn(family, X, y, penalty, alphas):
    from sklearn import linear_model as models

    solvers = ["lbfgs", "newton-cholesky"]
    match family, penalty:
        case "gaussian", "none":
            peers = {"Ridge": models.Ridge(alpha=1e-10), "BayesianRidge": models.BayesianRidge()}
        case "bernoulli", "none":
            peers = {solver: models.LogisticRegression(C=np.inf, solver=solver) for solver in solvers}
        case "poisson", "none":
            peers = {solver: models.PoissonRegressor(alpha=0, solver=solver) for solver in solvers}
        case "gaussian", "lasso":
            peers = {"Lasso": models.Lasso(alphas, tol=1e-8)}
        case "bernoulli", "lasso":
            C = 1 / (len(y) * alphas)
            peers = {"liblinear": models.LogisticRegression(C=C, l1_ratio=1, solver="liblinear", intercept_scaling=100)}
        case _:
            peers = {f"LassoCV tol={tol:g}": models.LassoCV(alphas=alphas, tol=tol) for tol in (1e-8, 1e-4)}
    return coefficients(X, y, peers)


def statsmodels(family, X, y, penalty, alphas):
    import statsmodels.api as sm

    if penalty != "none":
        return {}
    kind = {"gaussian": sm.OLS, "bernoulli": sm.Logit, "poisson": sm.Poisson}[family]
    return {
        kind.__name__: lambda: kind(y, sm.add_constant(X)).fit(**{"disp": 0} if kind is not sm.OLS else {}).params[1:]
    }


def glum(family, X, y, penalty, alphas):
    from glum import GeneralizedLinearRegressor

    name = {"gaussian": "normal", "bernoulli": "binomial"}.get(family, family)
    peer = GeneralizedLinearRegressor(family=name, alpha=alphas if penalty == "lasso" else 0, l1_ratio=1)
    return {} if penalty == "path" else coefficients(X, y, {"": peer})


def skglm(family, X, y, penalty, alphas):
    import skglm
    from sklearn.model_selection import KFold

    def cross_validated():
        errors = 0
        for train, test in KFold(5).split(X):
            coefs = skglm.Lasso().path(np.asfortranarray(X[train]), y[train], alphas)[1]
            errors += np.mean((y[test, None] - X[test] @ coefs[:-1] - coefs[-1]) ** 2, axis=0)
        return skglm.Lasso(alphas[errors.argmin()]).fit(X, y).coef_

    if penalty == "path":
        skglm.Lasso().path(np.asfortranarray(X[:50, :9]), y[:50], alphas[:2])  # compile outside the timing
        return {"": cross_validated}
    kind = skglm.Lasso if family == "gaussian" else skglm.SparseLogisticRegression
    if penalty == "lasso":
        kind(alphas).fit(X[:200], y[:200])
    return coefficients(X, y, {"": kind(alphas, tol=1e-6)}) if penalty == "lasso" else {}


def reference(family, X, y, penalty, alphas):
    """Newton's method in NumPy where there is no penalty, and otherwise scikit-learn at a tight tolerance."""
    from scipy.special import expit
    from sklearn import linear_model as models

    def newton():
        Z = np.column_stack([np.ones(len(y)), (X - X.mean(0)) / X.std(0)])
        coef = np.zeros(Z.shape[1])
        for _ in range(2 if family == "gaussian" else 9):
            mean = {"gaussian": np.array, "bernoulli": expit, "poisson": np.exp}[family](Z @ coef)
            weights = {"gaussian": np.ones(len(y)), "bernoulli": mean * (1 - mean), "poisson": mean}[family]
            coef += np.linalg.solve(Z.T @ (weights[:, None] * Z), Z.T @ (y - mean))
        return coef[1:] / X.std(0)

    if penalty != "lasso":
        return {"": newton} if penalty == "none" else {}  # for a path it is LassoCV at tol=1e-8, which is timed anyway
    logistic = models.LogisticRegression(C=1 / (len(y) * alphas), l1_ratio=1, solver="saga", tol=1e-10, max_iter=10**4)
    return coefficients(X, y, {"": models.Lasso(alphas, tol=1e-14) if family == "gaussian" else logistic})


TOOLS = {tool.__name__: tool for tool in (reference, pyro_regression, scikit_learn, statsmodels, glum, skglm)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tool = sys.argv[1]
    for number in map(int, sys.argv[2:]) if sys.argv[2:] else range(len(POINTS)):
        problem, penalty = POINTS[number]
        X, y = problem.data()
        for variant, fit in TOOLS[tool](problem.family, X, y, penalty, alphas_of(X, y, penalty)).items():
            coef, times, memory = measured(fit, most=1 if tool == "reference" else 5, patience=4)
            report(number=number, variant=variant, times=times, memory=memory, coef=np.asarray(coef) * X.std(0))
