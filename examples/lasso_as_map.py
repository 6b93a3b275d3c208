"""The LASSO is the MAP under a Laplace prior of scale sigma² / (rows · alpha), exact zeros included."""

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso

import pyro_regression as pr

X, y = load_diabetes(return_X_y=True, as_frame=True)
alpha, sigma = 0.5, 1.0

prior = pr.Laplace(scale=sigma**2 / (len(y) * alpha))
model = pr.make_model(X, y, family=pr.families.Gaussian(sigma=sigma), prior=prior, intercept_prior=pr.Flat())
fit = pr.run_svi(model, pr.make_guide(model, "delta"), X, y)

table = pd.DataFrame({"MAP": fit.coef, "scikit-learn": Lasso(alpha=alpha, tol=1e-12).fit(X, y).coef_})
print(f"alpha = {alpha} is {prior}\n{table}")
print(f"Largest difference: {(table['MAP'] - table['scikit-learn']).abs().max():.1e}")

path = pr.fit_path(X, y, prior="laplace", standardize=False)
print(f"\nCross-validation chooses alpha:\n{path}")

_, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
table.plot.bar(ax=axes[0], rot=0, ylabel="coefficient", title=f"At alpha = {alpha}")
path.plot_coefs(ax=axes[1]).set_title("The path")
path.plot_errors(ax=axes[2]).set_title("Five-fold cross-validation")
plt.savefig("lasso_as_map.png", dpi=150)
