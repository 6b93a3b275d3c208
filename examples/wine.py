"""Review points against log price, four ways: OLS, gradient descent, our MAP and our posterior.

Where the file names each wine's variety, a multilevel model with an intercept for each is scored on held-out reviews.
"""

import argparse
import csv

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.api as sm
import torch

import pyro_regression as pr

URL = "https://nagornyy.me/datasets/wine_reviews.csv.zip"  # a sample of WineEnthusiast reviews

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", nargs="?", default=URL, help="a file with the columns points, price and perhaps variety")
path = parser.parse_args().csv
try:
    reviews = pd.read_csv(path, sep=None, engine="python", skipinitialspace=True, index_col=False, encoding="utf-8-sig")
    reviews = reviews.rename(columns=lambda name: name.strip().lower()).astype({"points": float, "price": float})
except (OSError, ValueError, KeyError, csv.Error) as error:
    parser.error(f"cannot read {path} as UTF-8 text with a header line and numeric points and price: {error}")
complete = reviews.dropna(subset=["points", "price"])
print(f"{len(complete):,} of {len(reviews):,} reviews have both points and a price.")
if complete.empty or not (complete["points"].between(0, 100) & complete["price"].between(0, np.inf, "neither")).all():
    parser.error("there must be reviews, with points from 0 to 100 and positive, finite prices; is one row a total?")
X, y = np.log(complete[["price"]]), complete["points"]


def gradient_descent(steps=5000):
    torch.manual_seed(0)
    inputs, targets, line = torch.tensor(X.to_numpy()), torch.tensor(y.to_numpy()), torch.nn.Linear(1, 1).double()
    optimiser = torch.optim.SGD(line.parameters(), lr=0.05)
    for _ in range(steps):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(line(inputs)[:, 0], targets).backward()
        optimiser.step()
    return line.bias.item(), line.weight.item()


point, posterior = pr.fit(X, y, prior=pr.Flat(), guide="delta"), pr.fit(X, y, seed=0)
ols = sm.OLS(y, sm.add_constant(X)).fit()
rows = {
    "statsmodels OLS": [*ols.params, *ols.bse],
    "gradient descent": [*gradient_descent(), np.nan, np.nan],
    "our MAP": [point.intercept, *point.coef, np.nan, np.nan],
    "our posterior": [posterior.intercept, *posterior.coef, *posterior.summary()["sd"].iloc[:2]],
}
table = pd.DataFrame(rows, index=["intercept", "slope", "intercept sd", "slope sd"]).T
table["R^2"] = [1 - np.mean((y - a - b * X["price"]) ** 2) / y.var(ddof=0) for a, b, *_ in rows.values()]
print(table.to_string(na_rep="", float_format="{:.4f}".format))

if "variety" in complete and complete["variety"].nunique() > 1:
    named = complete.dropna(subset="variety")
    named = named.assign(variety=named["variety"].astype(str).str.strip().str.casefold())
    held_out = named.sample(frac=0.25, random_state=0)
    print(f"\nMean squared error on {len(held_out):,} held-out reviews:")
    errors = {}
    for formula in ("points ~ np.log(price)", "points ~ np.log(price) + (1 | variety)"):
        fit = pr.fit(formula, named.drop(held_out.index), seed=0)
        errors[formula] = np.mean((held_out["points"] - fit.predict(held_out)) ** 2)  # unseen varieties too
    print(pd.Series(errors).to_string(float_format="{:.4f}".format))

prices = np.geomspace(complete["price"].min(), complete["price"].max())
_, ax = plt.subplots(figsize=(6, 4), layout="constrained")
ax.plot(complete["price"], y + np.random.default_rng(0).uniform(-0.4, 0.4, len(y)), ".", ms=2, alpha=0.15)
ax.plot(prices, posterior.predict(np.log(prices)), color="C3", label="posterior mean")
ax.set(xscale="log", xlabel="price", ylabel="points (jittered)")
ax.legend()
plt.savefig("wine.png", dpi=150)
