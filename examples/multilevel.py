"""Grunfeld's data on the investment of eleven firms: a smooth trend, and each firm's own level and growth."""

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import grunfeld

import pyro_regression as pr

firms = grunfeld.load_pandas().data
firms["decades"] = (firms["year"] - 1945) / 10
fit = pr.fit("np.log(invest) ~ s(decades) + (decades | firm)", firms, seed=0)
print(fit)

next_year = {"decades": [1.0, 1.0], "firm": ["IBM", "a firm not in the data"]}
print("\nInvestment in 1955, with 90% probability:")
print(np.exp(fit.predict_interval(next_year)).set_axis(next_year["firm"]).round())

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
fit.plot_effect("decades", ax=left)
fit.plot_groups("firm", "decades", ax=right)
plt.savefig("multilevel.png", dpi=110)
