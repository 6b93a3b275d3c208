"""Simulation-based calibration: on data drawn from the priors, 90% intervals must hold the truth 90% of the time.

The data come from NumPy and SciPy, not from the model under test. A model is a family's name, perhaps after
"censored_", or with a parameter that a formula models, as in "gaussian:sigma".
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import pyro.distributions as dist
from scipy import stats
from scipy.special import expit, gamma, softmax

import pyro_regression as pr
from pyro_regression.families import FAMILIES

ROWS, COLUMNS, PRIOR_SD = 30, 3, 0.7
LEVELS, ROWS_PER_LEVEL, GROUP_SD, LKJ = 8, 10, 1.0, 2.0
CLASSES = {"ordinal": 4, "categorical": 3}
ZERO_PRIOR = 2.0, 4.0  # Beta
# Each other parameter's prior is LogNormal(log of this median, 0.4).
MEDIANS = {"sigma": 1, "df": 4, "shape": 2, "precision": 30}
MODELS = [
    *FAMILIES,
    *("censored_gaussian", "censored_lognormal", "censored_weibull"),
    *("gaussian:sigma", "gamma:shape", "zero_inflated_poisson:zero"),
]


def base_distribution(family, eta, trials, sigma=None, df=None, shape=None, precision=None):
    return {
        "gaussian": lambda: stats.norm(eta, sigma),
        "student_t": lambda: stats.t(df, eta, sigma),
        "bernoulli": lambda: stats.bernoulli(expit(eta)),
        "binomial": lambda: stats.binom(trials, expit(eta)),
        "poisson": lambda: stats.poisson(np.exp(eta)),
        "negative_binomial": lambda: stats.nbinom(shape, shape / (shape + np.exp(eta))),
        "gamma": lambda: stats.gamma(shape, scale=np.exp(eta) / shape),
        "beta": lambda: stats.beta(precision * expit(eta), precision * expit(-eta)),
        "lognormal": lambda: stats.lognorm(sigma, scale=np.exp(eta)),
        "weibull": lambda: stats.weibull_min(shape, scale=np.exp(eta) / gamma(1 + 1 / shape)),
    }[family]()


def respond(family, rng, etas, trials, cutpoints=None, zero=0.0, **parameters):
    eta, uniform = etas[0], rng.random(len(etas[0]))
    if family == "ordinal":
        return np.searchsorted(cutpoints, eta + rng.logistic(size=len(eta)))
    if family == "categorical":
        return (softmax([0 * eta, *etas], axis=0).cumsum(0) < uniform).sum(0)
    base = base_distribution(family.removeprefix("zero_inflated_").removeprefix("hurdle_"), eta, trials, **parameters)
    y = base.isf(uniform * base.sf(0)) if family.startswith("hurdle") else base.rvs(random_state=rng)
    y = y.clip(1e-300, 1 - 1e-16) if family == "beta" else y  # a draw can round to 0 or 1
    return y * (rng.random(len(y)) >= zero)


class Truth:
    """One draw of a model's parameters, by the kind and then the name that each has in a summary."""

    def __init__(self, model, rng, frame):
        self.rng, self.frame, self.values = rng, frame, {}
        self.is_censored = model.startswith("censored_")
        self.name, _, self.modelled = model.removeprefix("censored_").partition(":")
        self.family, self.parameters = FAMILIES[self.name](), {}
        for parameter in self.family.settings:
            self.family = self.family.with_settings(**{parameter: self._draw_parameter(parameter)})
        if self.name in CLASSES:
            self.family = self.family.with_labels(range(CLASSES[self.name]))
        if self.name == "ordinal":
            self.parameters["cutpoints"] = np.sort(rng.normal(0, PRIOR_SD, CLASSES[self.name] - 1))
            names = (f"cutpoint[{label}]" for label in self.family.cutpoint_labels)
            self.note("intercept", zip(names, self.parameters["cutpoints"], strict=True))
        self.owners = self.family.predictors if self.name == "categorical" else [None]
        self.etas = [self._draw_linear(owner, frame.columns) for owner in self.owners]

    def note(self, kind, pairs):
        self.values.setdefault(kind, {}).update(pairs)

    def _draw_linear(self, owner, columns):
        intercept, *coef = self.rng.normal(0, PRIOR_SD, 1 + len(columns))
        self.note("coefficients", zip((titled(owner, name) for name in columns), coef, strict=True))
        if self.name == "ordinal":
            return self.frame[columns].to_numpy() @ coef
        self.note("intercept", [(titled(owner, "intercept"), intercept)])
        return intercept + self.frame[columns].to_numpy() @ coef

    def _draw_parameter(self, name):
        """Returns its prior, or its formula."""
        if name == self.modelled:
            self.parameters[name] = (expit if name == "zero" else np.exp)(self._draw_linear(name, ["x0"]))
            return "~ x0"
        if name == "zero":
            self.parameters[name], prior = self.rng.beta(*ZERO_PRIOR), dist.Beta(*ZERO_PRIOR)
        else:
            mean = float(np.log(MEDIANS[name]))
            self.parameters[name], prior = self.rng.lognormal(mean, 0.4), dist.LogNormal(mean, 0.4)
        self.note("family parameters", [(name, self.parameters[name])])
        return prior

    def fit(self, formula, more_columns, **options):
        """To a response that is drawn now. None, if all its rows are of one class or are censored."""
        rng, count = self.rng, len(self.frame)
        trials = rng.integers(1, 10, count) if self.name == "binomial" else None
        y, censored = respond(self.name, rng, self.etas, trials, **self.parameters), None
        if self.is_censored:
            limits = rng.exponential(2, count)
            y, censored = np.minimum(y, limits), y > limits
        if (self.name in CLASSES and np.ptp(y) == 0) or (self.is_censored and censored.all()):
            return None
        options |= {"prior": pr.Normal(scale=PRIOR_SD), "intercept_prior": pr.Normal(scale=PRIOR_SD)}
        options |= {"trials": trials, "censored": censored, "seed": int(rng.integers(2**31)), "progress": False}
        return pr.fit(formula, self.frame.assign(y=y, **more_columns), family=self.family, **options)

    def coverage(self, fit):
        summary = fit.summary()
        shares = {kind: covers(summary.loc[list(own)], list(own.values())) for kind, own in self.values.items()}
        return shares | {"corrected": fit.diagnostics.method != "guide", "warned": not fit.diagnostics.converged}


def titled(owner, name):
    return name if owner is None else f"{owner}[{name}]"


def covers(summary, truth):
    return ((summary["lower"] <= truth) & (truth <= summary["upper"])).mean()


def one_data_set(model, rng):
    truth = Truth(model, rng, pd.DataFrame(rng.standard_normal((ROWS, COLUMNS))).add_prefix("x"))
    fit = truth.fit("y ~ .", {})
    return fit and truth.coverage(fit)


def one_multilevel_data_set(model, rng):
    g, x = np.arange(LEVELS * ROWS_PER_LEVEL) % LEVELS, rng.standard_normal(LEVELS * ROWS_PER_LEVEL)
    truth, effects = Truth(model, rng, pd.DataFrame({"x0": x})), []
    for eta, owner in zip(truth.etas, truth.owners, strict=True):
        sds, correlation = np.abs(rng.normal(0, GROUP_SD, 2)), 2 * rng.beta(LKJ, LKJ) - 1
        effects.append(rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], LEVELS) * sds)
        eta += effects[-1][g, 0] + effects[-1][g, 1] * x
        names = titled(owner, "intercept"), titled(owner, "x0")
        truth.note("sds", zip((f"sd[{name}|g]" for name in names), sds, strict=True))
        truth.note("correlation", [(f"corr[{','.join(names)}|g]", correlation)])

    fit = truth.fit("y ~ x0 + (x0 | g)", {"g": g}, group_prior=pr.Group(sd=dist.HalfNormal(GROUP_SD), lkj=LKJ))
    return fit and truth.coverage(fit) | {"level effects": covers(fit.group_effects(), np.hstack(effects).ravel())}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--data-sets", type=int, default=500)
    parser.add_argument("--groups", action="store_true", help="with a varying intercept and slope")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", pr.ConvergenceWarning)  # counted in the table instead

    shares, simulate = {}, one_multilevel_data_set if arguments.groups else one_data_set
    for model in arguments.models:
        rng = np.random.default_rng(list(model.encode()))
        shares[model] = pd.DataFrame(filter(None, (simulate(model, rng) for _ in range(arguments.data_sets)))).mean()
    table = pd.DataFrame(shares).T
    routes = ["corrected", "warned"]
    print(table[[*table.columns.drop(routes), *routes]].to_string(na_rep="", float_format="{:.1%}".format))
    if not table.drop(columns=routes).stack().dropna().between(0.86, 0.94).all():
        raise SystemExit("Some coverage is outside 86–94%.")
