"""NUTS on one model: python formula_samplers.py TOOL FILE

The file is a pickled dict of arrays and priors, from formula_cases.py. Each peer gets the model with centred columns,
coefficients in units of their sds, and non-centred effects. It is fitted twice, so that the second fit finds whatever
can be cached.
"""

import pickle
import sys
import time
from pathlib import Path

import numpy as np
from measure import COMPILING_IS_NEGLIGIBLE, measured, report
from peer_densities import Functions, log_likelihood

CHAINS, WARM_UP, DRAWS = 2, 1000, 2000  # the last two for each chain


def regularised(width, slab):
    return width * slab / (slab**2 + width**2) ** 0.5


def numpyro_nuts(case):
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    import jax
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    kinds = {"normal": dist.Normal, "half_normal": dist.HalfNormal, "half_cauchy": dist.HalfCauchy}
    kinds |= {"gamma": dist.Gamma, "beta": dist.Beta}
    functions = Functions(
        jnp, jax.nn.softplus, jax.scipy.special.gammaln, jax.scipy.special.log_ndtr, jax.nn.log_softmax
    )

    def prior(spec):
        return kinds[spec[0]](*map(float, spec[1:]))

    def linear(at, X, means):
        coef = 0.0
        if case["prior"][0] == "horseshoe":
            width = numpyro.sample("scale", prior(case["prior"][1]))
            width = width * numpyro.sample("_local", dist.HalfCauchy(jnp.ones(X.shape[1])))
            standard = numpyro.sample("_standard", dist.Normal(jnp.zeros(X.shape[1])))
            coef = numpyro.deterministic(f"coef{at}", standard * regularised(width, case["prior"][2]))
        elif X.size:
            scaled = dist.Normal(*np.outer(case["prior"][1:], X.std(0)))
            coef = numpyro.deterministic(f"coef{at}", numpyro.sample(f"_coef{at}", scaled) / X.std(0))
        if case["cutpoints"]:
            level = numpyro.sample(
                "_level", dist.ImproperUniform(dist.constraints.ordered_vector, (), (case["cutpoints"],))
            )
            constant = level + jnp.sum(means * coef)
        else:
            level = numpyro.sample(f"_level{at}", dist.ImproperUniform(dist.constraints.real, (), ()))
            constant = level - jnp.sum(means * coef)
        numpyro.deterministic(f"constant{at}", constant)
        numpyro.factor(f"constant_prior{at}", prior(case["intercept_prior"]).log_prob(constant).sum())
        return level, X @ coef if X.size else 0.0

    def model():
        (level, eta), *others = (linear(at, *each) for at, each in enumerate(case["designs"]))
        eta = eta if case["cutpoints"] else eta + level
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
        extra = {k: numpyro.sample(k, prior(v)) if isinstance(v, list) else v for k, v in case["parameters"].items()}
        response = {
            "Gaussian": lambda: dist.Normal(eta, extra["sigma"] * case["noise"]),
            "Bernoulli": lambda: dist.Bernoulli(logits=eta),
            "Binomial": lambda: dist.Binomial(case["trials"], logits=eta),
            "Poisson": lambda: dist.Poisson(jnp.exp(eta)),
            "NegativeBinomial": lambda: dist.NegativeBinomial2(jnp.exp(eta), extra["shape"]),
        }
        if case["family"] in response and not others:
            numpyro.sample("y", response[case["family"]](), obs=case["y"])
        else:
            numpyro.factor("y", log_likelihood(functions, case, [eta, *map(sum, others)], extra | {"level": level}))

    mcmc = MCMC(
        NUTS(model, target_accept_prob=case["acceptance"]),
        num_warmup=WARM_UP,
        num_samples=DRAWS,
        num_chains=CHAINS,
        progress_bar=False,
    )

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

    return *measured(fit, patience=COMPILING_IS_NEGLIGIBLE)[0], more_draws()


def nutpie(case):
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    kinds = {
        "normal": (pm.Normal, "mu", "sigma"),
        "half_normal": (pm.HalfNormal, "sigma"),
        "half_cauchy": (pm.HalfCauchy, "beta"),
        "gamma": (pm.Gamma, "alpha", "beta"),
        "beta": (pm.Beta, "alpha", "beta"),
    }
    functions = Functions(pt, pt.softplus, pt.gammaln, lambda x: pm.logcdf(pm.Normal.dist(), x), pt.special.log_softmax)

    def prior(spec, name=None, **options):
        kind, *keywords = kinds[spec[0]]
        options |= dict(zip(keywords, spec[1:], strict=True))
        return kind.dist(**options) if name is None else kind(name, **options)

    def linear(at, X, means):
        coef = 0.0
        if case["prior"][0] == "horseshoe":
            width = prior(case["prior"][1], "scale") * pm.HalfCauchy("_local", 1, shape=X.shape[1])
            standard = pm.Normal("_standard", shape=X.shape[1])
            coef = pm.Deterministic(f"coef{at}", standard * regularised(width, case["prior"][2]))
        elif X.size:
            scaled = pm.Normal(f"_coef{at}", *np.outer(case["prior"][1:], X.std(0)))
            coef = pm.Deterministic(f"coef{at}", scaled / X.std(0))
        if count := case["cutpoints"]:
            ordered = pm.distributions.transforms.ordered
            level = pm.Flat("_level", shape=count, transform=ordered, initval=np.linspace(-1, 1, count))
            constant = level + pt.sum(means * coef)
        else:
            level = pm.Flat(f"_level{at}")
            constant = level - pt.sum(means * coef)
        pm.Deterministic(f"constant{at}", constant)
        pm.Potential(f"constant_prior{at}", pm.logp(prior(case["intercept_prior"]), constant).sum())
        return level, pt.dot(X, coef) if X.size else 0.0

    def model():
        (level, eta), *others = (linear(at, *each) for at, each in enumerate(case["designs"]))
        eta = eta if case["cutpoints"] else eta + level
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
        extra = {k: prior(spec, k) if isinstance(spec, list) else spec for k, spec in case["parameters"].items()}
        response = {
            "Gaussian": lambda y: pm.Normal("y", eta, extra["sigma"] * case["noise"], observed=y),
            "Bernoulli": lambda y: pm.Bernoulli("y", logit_p=eta, observed=y),
            "Binomial": lambda y: pm.Binomial("y", case["trials"], logit_p=eta, observed=y),
            "Poisson": lambda y: pm.Poisson("y", pt.exp(eta), observed=y),
            "NegativeBinomial": lambda y: pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=extra["shape"], observed=y),
        }
        if case["family"] in response and not others:
            response[case["family"]](case["y"])
        else:
            pm.Potential("y", log_likelihood(functions, case, [eta, *map(sum, others)], extra | {"level": level}))

    def fit():
        start = time.perf_counter()
        with pm.Model() as built:
            model()
        compiled = nutpie.compile_pymc_model(built)
        compiled_at = time.perf_counter()
        trace = nutpie.sample(
            compiled,
            draws=DRAWS,
            tune=WARM_UP,
            chains=CHAINS,
            seed=0,
            progress_bar=False,
            target_accept=case["acceptance"],
        )
        end = time.perf_counter()
        draws = {name: x.values for name, x in trace.posterior.data_vars.items() if not name.endswith("__")}
        return draws, end - start, (end - compiled_at) * DRAWS / (DRAWS + WARM_UP)

    return measured(fit, patience=COMPILING_IS_NEGLIGIBLE)[0]


if __name__ == "__main__":
    tool = {"numpyro_nuts": numpyro_nuts, "nutpie": nutpie}[sys.argv[1]]
    draws, seconds, of_draws = tool(pickle.loads(Path(sys.argv[2]).read_bytes()))
    reported = [x.reshape(CHAINS, DRAWS, -1) for name, x in draws.items() if not name.startswith("_")]
    report(seconds=seconds, of_draws=of_draws, draws=np.concatenate(reported, axis=2))
