"""How hard to shrink: the scale that the posterior learns in one fit, beside cross-validation's choice."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import pyro_regression as pr

X, y = load_diabetes(return_X_y=True)
X = np.delete(PolynomialFeatures(include_bias=False).fit_transform(X), 20, axis=1)  # sex squared is sex again
X, X_test, y, y_test = train_test_split(X, y, train_size=200, random_state=0)
scaler = StandardScaler().fit(X)
X, X_test = scaler.transform(X), scaler.transform(X_test)


def error(model):
    return np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))


alphas = np.geomspace(1, 1e4, 40)
fit, chosen = pr.fit(X, y, prior=pr.Normal(scale="learn"), seed=0), RidgeCV(alphas=alphas, cv=10).fit(X, y)
lower, median, upper = np.quantile((fit.draws["sigma"] / fit.draws["prior_scale"]) ** 2, [0.05, 0.5, 0.95])
print(f"learned scale:    alpha {median:4.0f} (90%: {lower:.0f} to {upper:.0f}), held-out RMSE {error(fit):.1f}")
print(f"cross-validation: alpha {chosen.alpha_:4.0f}, held-out RMSE {error(chosen):.1f}")
print(f"Bayesian lasso:   held-out RMSE {error(pr.fit(X, y, prior=pr.Laplace(scale='learn'), seed=0)):.1f}")

_, ax = plt.subplots(figsize=(6, 4), layout="constrained")
ax.plot(alphas, [error(Ridge(alpha).fit(X, y)) for alpha in alphas], "k", label="Ridge at each alpha")
ax.axvspan(lower, upper, alpha=0.25, label="learned, 90% interval")
ax.axvline(chosen.alpha_, color="C1", label="10-fold cross-validation")
ax.set(xscale="log", xlabel="alpha = (sigma / prior scale)²", ylabel="held-out RMSE")
ax.legend()
plt.savefig("learned_scale.png", dpi=150)
