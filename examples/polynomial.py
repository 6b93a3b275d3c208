"""A noisy curve fitted at degree 14: a flat prior chases the noise, and the Normal and Laplace priors do not."""

import matplotlib.pyplot as plt
import numpy as np

import pyro_regression as pr

rng = np.random.default_rng(0)
x, grid = rng.uniform(-1, 1, 30), np.linspace(-1, 1, 200)
y, truth = np.sin(3 * x) + 0.25 * rng.standard_normal(30), np.sin(3 * grid)
X, curve = (values[:, None] ** np.arange(1, 15) for values in (x, grid))

priors = {"Flat": pr.Flat(), "Normal": pr.Normal(scale=2.0), "Laplace": pr.Laplace(scale=1.0)}
_, axes = plt.subplots(1, 3, figsize=(11, 3.6), sharey=True, layout="constrained")
print("prior     error of the MAP   its non-zero terms   error of the posterior mean")
for ax, (name, prior) in zip(axes, priors.items(), strict=True):
    point, posterior = pr.fit(X, y, prior=prior, guide="delta"), pr.fit(X, y, prior=prior, seed=0)
    errors = [np.sqrt(np.mean((fit.predict(curve) - truth) ** 2)) for fit in (point, posterior)]
    print(f"{name:8} {errors[0]:17.3f} {np.count_nonzero(point.coef):20} {errors[1]:29.3f}")

    draws = posterior.draws.to_numpy()
    band = np.quantile(draws[:, :1] + draws[:, 1:15] @ curve.T, [0.05, 0.95], axis=0)
    ax.fill_between(grid, *band, alpha=0.25, label="90% interval")
    ax.plot(grid, point.predict(curve), label="MAP")
    ax.plot(grid, truth, "k--", linewidth=1, label="truth")
    ax.plot(x, y, "k.")
    ax.set(title=f"{name} prior", xlabel="x", ylim=(-2, 2))
axes[-1].legend(loc="upper left")
plt.savefig("polynomial.png", dpi=150)
