"""Ridge, the LASSO and the horseshoe on 100 rows of 200 columns, of which five have an effect."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pyro_regression as pr

rng = np.random.default_rng(0)
truth = np.zeros(200)
truth[[10, 50, 90, 130, 170]] = 3, -2, 1.5, -1, 1
X = rng.standard_normal((100, 200))
y = X @ truth + rng.standard_normal(100)

fits = {
    "Ridge": pr.fit_path(X, y, prior="normal").best_fit,
    "LASSO": pr.fit_path(X, y).best_fit,
    "horseshoe": pr.fit(X, y, prior=pr.Horseshoe(), seed=0),
}
print(fits["horseshoe"])

coefs = pd.DataFrame({name: fit.coef for name, fit in fits.items()})
errors = coefs.sub(truth, axis=0).pow(2).sum() ** 0.5
print(f"\nThe five effects:\n{coefs.assign(truth=truth)[truth != 0].round(2)}")
print(f"\nDistance from all the true coefficients:\n{errors.round(2).to_string()}")

_, axes = plt.subplots(3, sharex=True, sharey=True, figsize=(9, 7), layout="constrained")
columns = np.arange(len(truth))
for ax, name in zip(axes, fits, strict=True):
    ax.plot(columns[truth != 0], truth[truth != 0], "o", color="k", fillstyle="none", label="true effect")
    ax.plot(columns, coefs[name], ".", label="estimate")
    ax.set(title=f"{name}: {errors[name]:.2f} from the truth", ylabel="coefficient")
intervals = fits["horseshoe"].summary().loc[coefs.index]
axes[-1].vlines(columns, intervals["lower"], intervals["upper"], alpha=0.5, label="90% interval")
axes[-1].set_xlabel("column")
axes[-1].legend(ncols=3, loc="upper right")
plt.savefig("sparse_priors.png", dpi=150)
