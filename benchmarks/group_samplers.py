"""NUTS on one multilevel model: python group_samplers.py TOOL FILE

The file is a pickled dict of arrays and priors, from groups.py. Each peer gets the model as brms would write it, with
centred columns and non-centred effects. It is fitted twice, so that the second fit finds whatever can be cached.
"""

import pickle
import sys
import time
from pathlib import Path

import numpy as np
from measure import report

CHAINS, WARM_UP, DRAWS = 2, 1000, 2000  # the last two for each chain


def numpyro_nuts(case):
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    import jax
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    kinds = {"normal": dist.Normal, "half_normal": dist.HalfNormal, "half_cauchy": dist.HalfCauchy, "gamma": dist.Gamma}

    def prior(spec):
        return kinds[spec[0]](*map(float, spec[1:]))

    def model():
        coef = numpyro.sample("coef", prior(case["prior"]).expand([case["X"].shape[1]])) if case["X"].size else 0.0
        level = numpyro.sample("_level", dist.ImproperUniform(dist.constraints.real, (), ()))
        intercept = numpyro.deterministic("intercept", level - jnp.sum(case["means"] * coef))
        numpyro.factor("intercept_prior", prior(case["intercept_prior"]).log_prob(intercept))
        eta = level + (case["X"] @ coef if case["X"].size else 0.0)
        for at, (codes, Z) in enumerate(case["groups"]):
            width = Z.shape[1]
            sd = numpyro.sample(f"sd{at}", prior(case["group_sd"]).expand([width]))
            effects = numpyro.sample(f"_standard{at}", dist.Normal().expand([codes.max() + 1, width]))
            if width > 1:
                factor = numpyro.sample(f"_factor{at}", dist.LKJCholesky(width, case["lkj"]))
                numpyro.deterministic(f"corr{at}", (factor @ factor.T)[np.tril_indices(width, -1)])
                eta += ((effects @ factor.T * sd)[codes] * Z).sum(1)
            else:
                eta += (effects[:, 0] * sd)[codes]
        family, parameters = case["family"]
        extra = [numpyro.sample(k, prior(v)) if isinstance(v, list) else v for k, v in parameters.items()]
        response = {
            "Gaussian": lambda: dist.Normal(eta, extra[0] * case["noise"]),
            "Bernoulli": lambda: dist.Bernoulli(logits=eta),
            "Binomial": lambda: dist.Binomial(case["trials"], logits=eta),
            "Poisson": lambda: dist.Poisson(jnp.exp(eta)),
            "NegativeBinomial": lambda: dist.NegativeBinomial2(jnp.exp(eta), extra[0]),
        }[family]()
        numpyro.sample("y", response, obs=case["y"])

    mcmc = MCMC(NUTS(model), num_warmup=WARM_UP, num_samples=DRAWS, num_chains=CHAINS, progress_bar=False)

    def fit():
        start = time.perf_counter()
        mcmc.run(jax.random.PRNGKey(0))
        draws = {name: np.asarray(x) for name, x in mcmc.get_samples(group_by_chain=True).items()}
        return draws, time.perf_counter() - start

    def more_draws():
        """The time of further draws, less that of compiling, which a longer run would not repeat."""
        times = []
        for count in (DRAWS // 100, DRAWS // 100, DRAWS + DRAWS // 100):
            more = MCMC(mcmc.sampler, num_warmup=WARM_UP, num_samples=count, num_chains=CHAINS, progress_bar=False)
            more.post_warmup_state = mcmc.last_state
            start = time.perf_counter()
            more.run(jax.random.PRNGKey(1))
            jax.block_until_ready(more.get_samples())
            times.append(time.perf_counter() - start)
        return max(times[2] - times[1], 0.0)

    fit()
    return *fit(), more_draws()


def nutpie(case):
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    kinds = {
        "normal": (pm.Normal, "mu", "sigma"),
        "half_normal": (pm.HalfNormal, "sigma"),
        "half_cauchy": (pm.HalfCauchy, "beta"),
        "gamma": (pm.Gamma, "alpha", "beta"),
    }

    def prior(spec, name=None, **options):
        kind, *keywords = kinds[spec[0]]
        options |= dict(zip(keywords, spec[1:], strict=True))
        return kind.dist(**options) if name is None else kind(name, **options)

    def model():
        coef = prior(case["prior"], "coef", shape=case["X"].shape[1]) if case["X"].size else 0.0
        level = pm.Flat("_level")
        intercept = pm.Deterministic("intercept", level - pt.sum(case["means"] * coef))
        pm.Potential("intercept_prior", pm.logp(prior(case["intercept_prior"]), intercept))
        eta = level + (pt.dot(case["X"], coef) if case["X"].size else 0.0)
        for at, (codes, Z) in enumerate(case["groups"]):
            width = Z.shape[1]
            effects = pm.Normal(f"_standard{at}", shape=(codes.max() + 1, width))
            if width > 1:
                sds = prior(case["group_sd"], shape=width)
                factor, corr, sd = pm.LKJCholeskyCov(f"_factor{at}", n=width, eta=case["lkj"], sd_dist=sds)
                pm.Deterministic(f"sd{at}", sd)
                pm.Deterministic(f"corr{at}", corr[np.tril_indices(width, -1)])
                eta += ((effects @ factor.T)[codes] * Z).sum(1)
            else:
                eta += (effects[:, 0] * prior(case["group_sd"], f"sd{at}"))[codes]
        family, parameters = case["family"]
        extra = [prior(spec, name) if isinstance(spec, list) else spec for name, spec in parameters.items()]
        {
            "Gaussian": lambda y: pm.Normal("y", eta, extra[0] * case["noise"], observed=y),
            "Bernoulli": lambda y: pm.Bernoulli("y", logit_p=eta, observed=y),
            "Binomial": lambda y: pm.Binomial("y", case["trials"], logit_p=eta, observed=y),
            "Poisson": lambda y: pm.Poisson("y", pt.exp(eta), observed=y),
            "NegativeBinomial": lambda y: pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=extra[0], observed=y),
        }[family](case["y"])

    def fit():
        start = time.perf_counter()
        with pm.Model() as built:
            model()
        compiled = nutpie.compile_pymc_model(built)
        compiled_at = time.perf_counter()
        trace = nutpie.sample(compiled, draws=DRAWS, tune=WARM_UP, chains=CHAINS, seed=0, progress_bar=False)
        end = time.perf_counter()
        draws = {name: x.values for name, x in trace.posterior.data_vars.items() if not name.endswith("__")}
        return draws, end - start, (end - compiled_at) * DRAWS / (DRAWS + WARM_UP)

    fit()
    return fit()


if __name__ == "__main__":
    tool = {"numpyro_nuts": numpyro_nuts, "nutpie": nutpie}[sys.argv[1]]
    draws, seconds, of_draws = tool(pickle.loads(Path(sys.argv[2]).read_bytes()))
    reported = [x.reshape(CHAINS, DRAWS, -1) for name, x in draws.items() if not name.startswith("_")]
    report(seconds=seconds, of_draws=of_draws, draws=np.concatenate(reported, axis=2))
