"""The factory's model is plain Pyro: here it runs under Pyro's own SVI and NUTS, on unscaled data."""

import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro
import torch
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import init_to_value
from pyro.infer.mcmc import BlockMassMatrix
from sklearn.datasets import load_diabetes

import pyro_regression as pr

frame, target = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
names = ["bmi", "bp", "s5"]
X, y = torch.tensor(frame[names].to_numpy()), torch.tensor(target.to_numpy())
model = pr.make_model(X, y)
guide = pr.make_guide(model, "multivariate_normal")


def guide_draws():
    return Predictive(model, guide=guide, num_samples=4000, return_sites=model.sites, parallel=True)(X)


def pyro_svi():
    svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.993}), Trace_ELBO())
    for _ in range(600):
        svi.step(X, y)
    return pr.from_samples(model, guide_draws(), X, y)


class GuideMassMatrix(BlockMassMatrix):
    """Optional. NUTS can learn the scales of raw columns by itself, but that warm-up takes ten times as long."""

    def configure(self, *args, **kwargs):
        super().configure(*args, **kwargs)
        draws = guide_draws()
        unconstrained = torch.column_stack([draws["coef"].reshape(-1, 3), draws["intercept"], draws["sigma"].log()])
        self.inverse_mass_matrix = {("coef", "intercept", "sigma"): unconstrained.T.cov()}


def pyro_nuts():
    kernel = NUTS(model, full_mass=True, adapt_mass_matrix=False, init_strategy=init_to_value(values=guide.median()))
    kernel.mass_matrix_adapter = GuideMassMatrix()
    mcmc = MCMC(kernel, num_samples=400, warmup_steps=50, disable_progbar=True)
    mcmc.run(X, y)
    return pr.from_samples(model, mcmc, X, y)


def our_runner():
    return pr.run_svi(model, pr.make_guide(model), X, y, correct=True, seed=0)


pyro.set_rng_seed(0)
rows, (_, axes) = {}, plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
for label, run in {"Pyro SVI": pyro_svi, "Pyro NUTS": pyro_nuts, "pr.run_svi": our_runner}.items():
    start = time.perf_counter()
    draws = run().draws[["x0", "x1", "x2"]].to_numpy()
    rows[label] = [f"{column.mean():.2f} ± {column.std():.2f}" for column in draws.T] + [time.perf_counter() - start]
    for ax, name, column in zip(axes, names, draws.T, strict=True):
        ax.plot(np.sort(column), np.linspace(0, 1, len(column)), label=label)
        ax.set(xlabel=f"coefficient of {name}")
print(pd.DataFrame.from_dict(rows, orient="index", columns=[*names, "seconds"]).round(2))
axes[0].set(ylabel="posterior distribution function")
axes[0].legend()
plt.savefig("plain_pyro.png", dpi=150)
