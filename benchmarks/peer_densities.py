"""The log likelihoods that NumPyro and PyMC are both given, for the responses beyond their stock regressions.

Each is written as lean as one would by hand: zeros and censored rows are split off once, and constants are left out.
"""

from typing import Any, NamedTuple

import numpy as np

FAR = 1e4  # for the outer cutpoints


class Functions(NamedTuple):
    xp: Any  # a module like NumPy
    softplus: Any
    gammaln: Any
    log_ndtr: Any
    log_softmax: Any


def base_log_prob(f, family, y, eta, parameters):
    xp, shape = f.xp, parameters.get("shape")
    match family:
        case "Poisson":
            return y * eta - xp.exp(eta)
        case "NegativeBinomial":
            log_odds = eta - xp.log(shape)
            return f.gammaln(shape + y) - f.gammaln(shape) + y * log_odds - (shape + y) * f.softplus(log_odds)
        case "Gamma":
            return shape * (xp.log(shape) + np.log(y) - eta - y * xp.exp(-eta)) - f.gammaln(shape)
        case "Gaussian" | "LogNormal":
            residuals = (np.log(y) if family == "LogNormal" else y) - eta
            return -xp.log(parameters["sigma"]) - (residuals / parameters["sigma"]) ** 2 / 2
        case "Weibull":
            log_hazard = shape * (np.log(y) - eta + f.gammaln(1 + 1 / shape))
            return xp.log(shape) + log_hazard - xp.exp(log_hazard)


def log_survival(f, family, y, eta, parameters):
    if family == "Weibull":
        return -f.xp.exp(parameters["shape"] * (np.log(y) - eta + f.gammaln(1 + 1 / parameters["shape"])))
    return f.log_ndtr((eta - np.log(y)) / parameters["sigma"])


def with_zeros(f, case, etas, parameters):
    y, (eta, *modelled), base = case["y"], etas, case["base"]
    log_odds = modelled[0] if modelled else f.xp.log(parameters["zero"] / (1 - parameters["zero"])) + np.zeros(len(y))
    zeros, positive = np.flatnonzero(y == 0), np.flatnonzero(y > 0)
    total = base_log_prob(f, base, y[positive], eta[positive], parameters).sum() - f.softplus(log_odds).sum()
    if case["family"] == "ZeroInflated":
        return total + f.xp.logaddexp(log_odds[zeros], base_log_prob(f, base, 0.0, eta[zeros], parameters)).sum()
    if base in ("Poisson", "NegativeBinomial"):
        total -= f.xp.log(-f.xp.expm1(base_log_prob(f, base, 0.0, eta[positive], parameters))).sum()
    return total + log_odds[zeros].sum()


def log_likelihood(f, case, etas, parameters):
    xp, y, eta, family = f.xp, case["y"], etas[0], case["family"]
    if family == "Ordinal":
        edges = xp.concatenate([np.array([-FAR]), parameters["level"], np.array([FAR])])
        of_widths = xp.log(-xp.expm1(edges[:-1] - edges[1:]))
        return ((of_widths[y] - f.softplus(eta - edges[y + 1]) - f.softplus(edges[y] - eta)) * case["weights"]).sum()
    if family == "Categorical":
        is_class = np.eye(len(etas) + 1)[y].T
        return (f.log_softmax(xp.stack([0 * eta, *etas]), axis=0) * is_class).sum()
    if family in ("ZeroInflated", "Hurdle"):
        return with_zeros(f, case, etas, parameters)
    if case["censored"] is None:
        return base_log_prob(f, family, y, eta, {"sigma": xp.exp(etas[1])} if etas[1:] else parameters).sum()
    exact, censored = np.flatnonzero(case["censored"] == 0), np.flatnonzero(case["censored"])
    total = base_log_prob(f, family, y[exact], eta[exact], parameters).sum()
    return total + log_survival(f, family, y[censored], eta[censored], parameters).sum()
