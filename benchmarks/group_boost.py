"""GPBoost's point estimate of one of group_problems.py's models: python group_boost.py FORMULA FAMILY CSV"""

import re
import sys

import gpboost
import numpy as np
import pandas as pd
from measure import measured, report

formula, family, path = sys.argv[1:]
frame = pd.read_csv(path)
slopes, factors = zip(*re.findall(r"\((\w+)\|(\w+)\)", formula), strict=True)
X = np.column_stack([np.ones(len(frame)), frame[formula.split()[2]]])


def fit():
    """Its slopes are uncorrelated with the intercepts, so it fits one parameter fewer."""
    varying = {"group_rand_coef_data": frame[["x"]], "ind_effect_group_rand_coef": [1]} if "x" in slopes else {}
    likelihood = {"gaussian": "gaussian", "bernoulli": "bernoulli_logit"}[family]
    gpboost.GPModel(likelihood=likelihood, group_data=frame[list(factors)], **varying).fit(frame.y.to_numpy(float), X)


report(times=measured(fit, most=1)[1])
