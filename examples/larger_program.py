"""Our model as one part of a larger Pyro program: a regression on a predictor that is measured with known error."""

import matplotlib.pyplot as plt
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Predictive, Trace_ELBO

import pyro_regression as pr

ROWS, ERROR, SLOPE = 500, 0.7, 1.0

pyro.set_rng_seed(0)
true = torch.randn(ROWS, dtype=torch.float64)
measured, y = true + ERROR * torch.randn_like(true), 2 + SLOPE * true + 0.8 * torch.randn_like(true)
regression = pr.make_model(measured, y)
regression_guide = pr.make_guide(regression)


def model():
    with pyro.plate("measurement", ROWS):
        x = pyro.sample("x", dist.Normal(torch.zeros_like(measured), 1.0))
        pyro.sample("measured", dist.Normal(x, ERROR), obs=measured)
    regression(x, y)


def guide():
    """Given the regression's parameters, each x has a Normal posterior."""
    sites = regression_guide()
    slope, noise = sites["coef"], sites["sigma"] ** 2
    precision = 1 + 1 / ERROR**2 + slope**2 / noise
    mean = (measured / ERROR**2 + slope * (y - sites["intercept"]) / noise) / precision
    with pyro.plate("measurement", ROWS):
        pyro.sample("x", dist.Normal(mean, precision**-0.5))


svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.992}), Trace_ELBO())
for _ in range(500):
    svi.step()
samples = Predictive(regression, guide=regression_guide, num_samples=2000, parallel=True, return_sites=regression.sites)
fits = {"ignoring the error": pr.fit(measured, y, seed=0), "with it": pr.from_samples(regression, samples(measured))}

table = pd.DataFrame({name: fit.summary().loc["x0"] for name, fit in fits.items()}).T
print(f"The true slope is {SLOPE}.", table.round(2), sep="\n")
_, ax = plt.subplots(layout="constrained")
for name, fit in fits.items():
    ax.hist(fit.draws["x0"], 40, density=True, alpha=0.6, label=name)
ax.axvline(SLOPE, color="k", label="truth")
ax.set(xlabel="slope", ylabel="posterior density")
ax.legend()
plt.savefig("larger_program.png", dpi=150)
