"""One tool's posterior for one problem: python samplers.py TOOL NUMBER

Every tool fits the same model and returns 4,000 draws of (intercept, coefficients, log of any other parameter) on
the standardised scale. The peers are given standardised columns; pyro_regression is given the raw ones.
"""

import sys

import numpy as np
from measure import COMPILING_IS_NEGLIGIBLE, measured, report
from problems import POSTERIORS, PRIOR_SD, STUDENT_DF

SVI_STEPS = 5000
EXTRA = {"gaussian": "sigma", "student_t": "sigma", "negative_binomial": "shape"}


def standardised(X):
    return (X - X.mean(0)) / X.std(0)


def stacked(family, intercept, coef, extra):
    columns = [np.reshape(intercept, -1), np.reshape(coef, (np.size(intercept), -1))]
    return np.column_stack(columns + ([np.log(np.reshape(extra, -1))] if family in EXTRA else []))


def pyro_regression(family, X, y):
    import pyro.distributions as dist

    import pyro_regression as pr

    parameters = {EXTRA[family]: dist.Exponential(1.0)} if family in EXTRA else {}
    kind = pr.families.FAMILIES[family](**parameters, **{"df": STUDENT_DF} if family == "student_t" else {})

    def fit():
        prior = pr.Normal(scale=PRIOR_SD / X.std(0))
        draws = pr.fit(X, y, family=kind, prior=prior, intercept_prior=pr.Flat(), seed=0, progress=False).draws
        coef = draws.to_numpy()[:, 1 : 1 + X.shape[1]]
        return stacked(family, draws["intercept"] + coef @ X.mean(0), coef * X.std(0), draws.iloc[:, -1])

    return fit


def pyro_svi(family, X, y):
    import pyro
    import pyro.distributions as dist
    import torch

    Z, y = torch.tensor(standardised(X), dtype=torch.float32), torch.tensor(y, dtype=torch.float32)

    def model():
        coef = pyro.sample("coef", dist.Normal(torch.zeros(Z.shape[1]), PRIOR_SD).to_event(1))
        eta = pyro.sample("intercept", dist.Normal(0.0, 1.0).mask(False)) + Z @ coef
        extra = pyro.sample("extra", dist.Exponential(1.0)) if family in EXTRA else None
        response = {
            "gaussian": lambda: dist.Normal(eta, extra),
            "student_t": lambda: dist.StudentT(STUDENT_DF, eta, extra),
            "bernoulli": lambda: dist.Bernoulli(logits=eta),
            "poisson": lambda: dist.Poisson(eta.exp()),
            "negative_binomial": lambda: dist.NegativeBinomial(extra, logits=eta - extra.log()),
        }[family]()
        pyro.sample("y", response.to_event(1), obs=y)

    def fit():
        pyro.clear_param_store()
        pyro.set_rng_seed(0)
        pyro.enable_validation(False)
        start = pyro.infer.autoguide.init_to_feasible
        guide = pyro.infer.autoguide.AutoMultivariateNormal(model, start, init_scale=len(y) ** -0.5)
        optim = pyro.optim.ClippedAdam({"lr": 0.03, "lrd": 0.003 ** (1 / SVI_STEPS)})
        svi = pyro.infer.SVI(model, guide, optim, pyro.infer.Trace_ELBO())
        for _ in range(SVI_STEPS):
            svi.step()
        with torch.no_grad(), pyro.plate("draws", 4000, dim=-1):
            draws = {name: values.numpy() for name, values in guide().items()}
        return stacked(family, draws["intercept"], draws["coef"], draws.get("extra"))

    return fit


def numpyro_nuts(family, X, y, draws=4000, dense_mass=False):
    import numpyro

    numpyro.set_host_device_count(2)
    import jax
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    def model(Z, y):
        coef = numpyro.sample("coef", dist.Normal(0, PRIOR_SD).expand([Z.shape[1]]))
        eta = numpyro.sample("intercept", dist.ImproperUniform(dist.constraints.real, (), ())) + Z @ coef
        extra = numpyro.sample("extra", dist.Exponential(1.0)) if family in EXTRA else None
        response = {
            "gaussian": lambda: dist.Normal(eta, extra),
            "student_t": lambda: dist.StudentT(STUDENT_DF, eta, extra),
            "bernoulli": lambda: dist.Bernoulli(logits=eta),
            "poisson": lambda: dist.Poisson(jax.numpy.exp(eta)),
            "negative_binomial": lambda: dist.NegativeBinomial2(jax.numpy.exp(eta), extra),
        }[family]()
        numpyro.sample("y", response, obs=y)

    kernel = NUTS(model, dense_mass=dense_mass)
    chains = 1 if X.size <= 20_000 else 2  # for a small problem, compiling parallel chains costs more than they save
    mcmc = MCMC(
        kernel, num_warmup=1000, num_samples=draws // chains, num_chains=chains, progress_bar=False, jit_model_args=True
    )

    def fit():
        mcmc.run(jax.random.PRNGKey(draws), standardised(X), y)
        samples = {name: np.asarray(values) for name, values in mcmc.get_samples().items()}
        return stacked(family, samples["intercept"], samples["coef"], samples.get("extra"))

    return fit


def numpyro_dense_nuts(family, X, y):
    return numpyro_nuts(family, X, y, dense_mass=True)


def bambi_nutpie(family, X, y):
    import bambi as bmb
    import nutpie  # noqa: F401
    import pandas as pd

    frame = pd.DataFrame(standardised(X)).add_prefix("x")
    name = {"student_t": "t", "negative_binomial": "negativebinomial"}.get(family, family)
    extra = {"sigma": "sigma", "shape": "alpha"}.get(EXTRA.get(family))

    def fit():
        priors = {"Intercept": bmb.Prior("Flat"), "common": bmb.Prior("Normal", mu=0, sigma=PRIOR_SD)}
        priors |= {extra: bmb.Prior("Exponential", lam=1)} if extra else {}
        priors |= {"nu": STUDENT_DF} if family == "student_t" else {}
        model = bmb.Model("y ~ " + " + ".join(frame), frame.assign(y=y), family=name, priors=priors)
        options = {"draws": 2000, "chains": 2, "cores": 2, "random_seed": 0, "progressbar": False}
        draws = model.fit(inference_method="nutpie", **options).posterior
        coef = np.stack([draws[name].values for name in frame], axis=-1)
        return stacked(family, draws["Intercept"].values, coef, extra and draws[extra].values)

    return fit


def reference(family, X, y):
    """40,000 exact draws for Gaussian rows, by quadrature over sigma. Otherwise 20,000 from NumPyro's NUTS."""
    if family != "gaussian":
        return numpyro_nuts(family, X, y, draws=20_000, dense_mass=True)

    def fit():
        rng, (left, values, right) = np.random.default_rng(0), np.linalg.svd(standardised(X), full_matrices=False)
        along, spare = left.T @ y, len(y) - 1 - len(values)
        rest = np.sum((y - y.mean()) ** 2) - along @ along
        grid = np.sqrt(rest / spare) * np.exp(np.linspace(-8, 8, 4001) / np.sqrt(2 * spare))
        variances = grid[:, None] ** 2 + (PRIOR_SD * values) ** 2
        log_density = -(np.log(variances) + along**2 / variances).sum(1) / 2 - rest / grid**2 / 2
        log_density += (1 - spare) * np.log(grid) - grid
        density = np.exp(log_density - log_density.max())
        sigma = rng.choice(grid, 40_000, p=density / density.sum())[:, None]
        precision = (values / sigma) ** 2 + PRIOR_SD**-2
        coef = rng.normal(values * along / sigma**2 / precision, precision**-0.5) @ right
        return stacked(family, rng.normal(y.mean(), sigma / len(y) ** 0.5), coef, sigma)

    return fit


EVERY = reference, pyro_regression, numpyro_nuts, numpyro_dense_nuts, bambi_nutpie, pyro_svi
TOOLS = {tool.__name__: tool for tool in EVERY}

if __name__ == "__main__":
    tool, problem = sys.argv[1], POSTERIORS[int(sys.argv[2])]
    fit = TOOLS[tool](problem.family, *problem.data())
    # Neither the reference nor Pyro's SVI compiles anything that a second fit could reuse.
    most = 1 if tool in ("reference", "pyro_svi") else 2
    draws, times, memory = measured(fit, most, patience=COMPILING_IS_NEGLIGIBLE)
    report(times=times, memory=memory, mean=draws.mean(0), sd=draws.std(0), tails=np.quantile(draws, [0.05, 0.95], 0))
