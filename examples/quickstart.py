"""The posterior of a linear regression on the diabetes data, beside least squares."""

import time

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression

import pyro_regression as pr

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)

start = time.perf_counter()
fit = pr.fit(X, y, seed=0)
print(fit, f"\nFitted in {time.perf_counter() - start:.2f} s.\n")

table = fit.summary().loc[X.columns].assign(least_squares=LinearRegression().fit(X, y).coef_)
print(table[["mean", "least_squares"]].round(3))

effects = table.mul(X.std(), axis=0)[::-1]
_, ax = plt.subplots(figsize=(6, 4), layout="constrained")
ax.axvline(0, color="0.8")
ax.hlines(effects.index, effects["lower"], effects["upper"], label="90% interval")
ax.plot(effects["mean"], effects.index, "o", label="posterior mean")
ax.plot(effects["least_squares"], effects.index, "k|", markersize=12, label="least squares")
ax.set(xlabel="change in disease progression per sd of the predictor")
ax.legend()
plt.savefig("quickstart.png", dpi=150)
