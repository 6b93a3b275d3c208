"""The factory's model is plain Pyro: here it runs under Pyro's own SVI and NUTS, on unscaled data."""

import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro
import torch
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from sklearn.datasets import load_diabetes

import pyro_regression as pr

frame, target = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
names = ["bmi", "bp", "s5"]
X, y = torch.tensor(frame[names].to_numpy()), torch.tensor(target.to_numpy())
model = pr.make_model(X, y)


def pyro_svi():
    guide = pr.make_guide(model, "multivariate_normal")
    svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.05, "lrd": 0.997}), Trace_ELBO())
    for _ in range(2000):
        svi.step(X, y)
    return Predictive(model, guide=guide, num_samples=4000, parallel=True)(X)["coef"].detach().numpy()


def pyro_nuts():
    mcmc = MCMC(NUTS(model, full_mass=True), num_samples=1000, warmup_steps=300, disable_progbar=True)
    mcmc.run(X, y)
    return mcmc.get_samples()["coef"].numpy()


def our_runner():
    return pr.run_svi(model, pr.make_guide(model), X, y, correct=True, seed=0).draws[["x0", "x1", "x2"]].to_numpy()


pyro.set_rng_seed(0)
rows, (_, axes) = {}, plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
for label, run in {"Pyro SVI": pyro_svi, "Pyro NUTS": pyro_nuts, "pr.run_svi": our_runner}.items():
    start = time.perf_counter()
    draws = run().reshape(-1, 3)
    rows[label] = [f"{column.mean():.2f} ± {column.std():.2f}" for column in draws.T] + [time.perf_counter() - start]
    for ax, name, column in zip(axes, names, draws.T, strict=True):
        ax.plot(np.sort(column), np.linspace(0, 1, len(column)), label=label)
        ax.set(xlabel=f"coefficient of {name}")
print(pd.DataFrame.from_dict(rows, orient="index", columns=[*names, "seconds"]).round(2))
axes[0].set(ylabel="posterior distribution function")
axes[0].legend()
plt.savefig("plain_pyro.png", dpi=150)
