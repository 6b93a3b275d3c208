"""One contract for every family, with censoring and with formulas for its parameters."""

from typing import NamedTuple

import numpy as np
import pyro
import pytest
import torch
from helpers import log_density, scipy_distribution, simulate
from scipy import special, stats

import pyro_regression as pr

FAMILIES = pr.families.FAMILIES
# After a colon come "censored", or the parameters that have a formula.
CASES = [*FAMILIES, "gaussian:censored", "weibull:censored", "lognormal:censored:sigma", "student_t:sigma"]
CASES += ["beta:precision", "zero_inflated_poisson:zero", "hurdle_gamma:shape:zero"]
POSITIVE = ("sigma", "df", "shape", "precision")

pytestmark = [pytest.mark.parametrize("name", CASES), pytest.mark.filterwarnings("ignore:This guide's intervals")]


class Case(NamedTuple):
    kind: str
    family: pr.families.Family
    X: np.ndarray
    y: np.ndarray
    per_row: dict

    @classmethod
    def of(cls, name, rng, rows=150, columns=2):
        kind, *extras = name.split(":")
        X, y, per_row = simulate(kind, rng, rows, columns)
        if "censored" in extras:
            low, high = np.quantile(y, [0.15, 0.8])
            y, per_row["censored"] = y.clip(low, high), np.sign(y - y.clip(low, high))
        if kind != "categorical":
            per_row["offset"] = rng.normal(0, 0.1, rows)
        family = FAMILIES[kind]().with_settings(**{each: "~ x0" for each in extras if each != "censored"})
        return cls(kind, family, X, y, per_row)

    def fit(self, **options):
        return pr.fit(self.X, self.y, family=self.family, seed=0, **self.per_row | options)

    def tensors(self, **more):
        keywords = {name: torch.tensor(values) for name, values in (self.per_row | more).items()}
        return (torch.tensor(self.X), torch.tensor(self.y)), keywords

    def linear(self, values, owner=None):
        """`values` are by their names in a summary, and are numbers or columns of them."""
        titles = [each if owner is None else f"{owner}[{each}]" for each in ("intercept", "x0", "x1")]
        columns = [1, *self.X.T]
        return sum(values[title] * x for title, x in zip(titles, columns, strict=False) if title in values)

    def probabilities(self, values):
        if self.kind == "categorical":
            etas = [self.linear(values, label) for label in (2, 3)]
            return special.softmax([0 * etas[0], *etas], axis=0)
        eta = self.linear(values) + self.per_row["offset"]
        below = [special.expit(values[title] - eta) for title in values if title.startswith("cutpoint")]
        return np.diff([0 * eta, *below, 0 * eta + 1], axis=0)

    def distribution(self, values):
        parameters = {name: values[name] for name in self.family.settings if name in values}
        for name in self.family.formulas:
            parameters[name] = (special.expit if name == "zero" else np.exp)(self.linear(values, name))
        eta = self.linear(values) + self.per_row["offset"]
        return scipy_distribution(self.kind, eta, **parameters, trials=self.per_row.get("trials"))

    def mean(self, values):
        return self.probabilities(values).T if self.family.takes_many_labels else self.distribution(values).mean()

    def log_likelihoods(self, values):
        if self.family.takes_many_labels:
            by_class = zip(np.unique(self.y), self.probabilities(values), strict=True)
            return np.log(sum((self.y == label) * probability for label, probability in by_class))
        distribution = self.distribution(values)
        exact = log_density(distribution, self.y)
        if (side := self.per_row.get("censored")) is None:
            return exact
        return np.select([side > 0, side < 0], [distribution.logsf(self.y), distribution.logcdf(self.y)], exact)


def test_model_and_mean_are_the_textbook_distribution(name, rng):
    case, weights = Case.of(name, rng), rng.integers(0, 3, 150).astype(float)
    fit = case.fit(guide="delta")
    values = fit.summary().estimate.to_dict()
    np.testing.assert_allclose(fit.predict(), case.mean(values), rtol=1e-6)

    args, keywords = case.tensors(weights=weights)
    replayed = pyro.poutine.replay(fit.model, pyro.poutine.trace(fit.guide).get_trace())
    trace = pyro.poutine.trace(replayed).get_trace(*args, **keywords)
    trace.compute_log_prob()
    assert trace.nodes["y"]["log_prob_sum"].item() == pytest.approx(weights @ case.log_likelihoods(values))

    pyro.set_rng_seed(0)
    replicates = trace.nodes["y"]["fn"].sample((400,)).numpy()
    if case.family.takes_many_labels:
        replicates = replicates[..., None] == np.unique(case.y)
    errors = (replicates - case.mean(values)).mean(1)
    np.testing.assert_array_less(np.abs(errors.mean(0)), 4 * errors.std(0) / 20)


PRIORS = [pr.Normal(), pr.Laplace(scale=0.3), pr.Flat(), pr.Laplace(scale="learn")]


@pytest.mark.parametrize("guide", ["delta", "normal", "multivariate_normal"])
def test_runner_minimises_pyros_own_loss(name, guide, rng):
    case, weights = Case.of(name, rng, rows=80), rng.uniform(0.5, 2, 80)
    prior = PRIORS[(CASES.index(name) + len(guide)) % len(PRIORS)]  # each guide meets each prior in several families
    if isinstance(prior, pr.Flat) and "zero" in case.family.open_ended:  # whose posterior would be improper
        prior = PRIORS[0]
    fit = case.fit(prior=prior, guide=guide, weights=weights, draws=10)
    args, keywords = case.tensors(weights=weights)
    pyro.set_rng_seed(0)
    if guide == "delta":
        assert fit.losses[-1] == pytest.approx(pyro.infer.Trace_ELBO().loss(fit.model, fit.guide, *args, **keywords))
        return
    elbo = pyro.infer.Trace_ELBO(num_particles=4000, vectorize_particles=True, max_plate_nesting=1)
    loss = elbo.differentiable_loss(fit.model, fit.guide, *args, **keywords)
    assert fit.losses[-1] == pytest.approx(loss.item(), abs=0.15)
    (slope,) = torch.autograd.grad(loss, fit.guide.loc)
    assert fit.guide.factor().transpose_times(slope).abs().max() < 0.15


@pytest.mark.usefixtures("common_noise")
def test_weights_are_repeated_rows(name, rng):
    case, weights = Case.of(name, rng), rng.integers(0, 4, 150)
    options = {"guide": "multivariate_normal", "draws": 20}
    per_row = {name: values.repeat(weights) for name, values in case.per_row.items()}
    repeated = case._replace(X=case.X.repeat(weights, axis=0), y=case.y.repeat(weights), per_row=per_row)
    np.testing.assert_allclose(case.fit(weights=weights, **options).draws, repeated.fit(**options).draws, 1e-7, 1e-8)


def test_posterior_matches_importance_sampling(name, rng):
    case = Case.of(name, rng, rows=35, columns=1)
    priors = {
        each: pyro.distributions.LogNormal(0.5, 1.0) for each in POSITIVE if case.family.settings.get(each, 0) is None
    }
    case = case._replace(family=case.family.with_settings(**priors))
    fit = case.fit(prior=pr.Normal(scale=2), intercept_prior=pr.Normal(scale=2))
    draws = fit.draws.apply(lambda x: np.log(x) if x.name in POSITIVE else special.logit(x) if x.name == "zero" else x)

    proposal = stats.multivariate_t(draws.mean(), 1.5 * draws.cov(), df=4, seed=0)
    z = proposal.rvs(12_000)
    values, log_weights = {}, -proposal.logpdf(z)
    for title, x in zip(draws, z.T, strict=True):
        values[title] = (np.exp(x) if title in POSITIVE else special.expit(x) if title == "zero" else x)[:, None]
        prior = stats.norm(0.5, 1) if title in POSITIVE else stats.logistic() if title == "zero" else stats.norm(0, 2)
        log_weights += prior.logpdf(x)
    is_in_order = (np.diff(z[:, draws.columns.str.startswith("cutpoint")]) > 0).all(1)
    with np.errstate(all="ignore"):
        log_weights += np.where(is_in_order, case.log_likelihoods(values).sum(1), -np.inf)
    weights = special.softmax(np.nan_to_num(log_weights, nan=-np.inf))
    found, z = fit.draws, np.hstack(list(values.values()))
    is_positive = draws.columns.isin(POSITIVE)
    found.loc[:, is_positive], z[:, is_positive] = draws.loc[:, is_positive], np.log(z[:, is_positive])
    mean = weights @ z
    sd = np.sqrt(weights @ (z - mean) ** 2)
    np.testing.assert_allclose((found.mean() - mean) / sd, 0, atol=0.09)
    np.testing.assert_allclose(found.std() / sd, 1, atol=0.09)


def test_units_do_not_matter(name, rng):
    case = Case.of(name, rng)
    tidy, raw = (each.fit(guide="delta") for each in (case, case._replace(X=case.X * [1e-6, 1e9])))
    np.testing.assert_allclose(raw.predict(), tidy.predict(), rtol=1e-6)


# Between them, these hold every kind of array that a family puts in a file.
IN_NETCDF = ["student_t", "binomial", "ordinal", "categorical", "hurdle_gamma"]
IN_NETCDF += ["lognormal:censored:sigma", "hurdle_gamma:shape:zero"]


def test_a_saved_fit_is_whole_and_has_the_log_likelihood(name, rng, tmp_path, request):
    if name not in IN_NETCDF:
        request.getfixturevalue("pickled_files")
    case = Case.of(name, rng, rows=60)
    fit = case.fit(guide="multivariate_normal", draws=20)
    fit.save(tmp_path / "fit.nc", include_data=True)
    loaded = pr.load(tmp_path / "fit.nc")
    assert str(loaded) == str(fit)
    np.testing.assert_array_equal(loaded.predict_draws(), fit.predict_draws())
    found = loaded.to_arviz(log_likelihood=True).log_likelihood["y"].values.reshape(20, -1)
    expected = case.log_likelihoods({title: x.to_numpy()[:, None] for title, x in fit.draws.items()})
    np.testing.assert_allclose(found, expected, rtol=1e-6)
