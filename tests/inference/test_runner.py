"""What the runner refuses before it starts."""

import numpy as np
import pytest
from helpers import adam
from pyro.infer.autoguide import AutoDelta

import pyro_regression as pr


def test_bad_pairings_are_refused(linear):
    model, learned = pr.make_model(*linear), pr.make_model(*linear, prior=pr.Normal(scale="learn"))
    for pair, options, message in [
        ((model, pr.make_guide(learned)), {}, "another model"),
        ((model, AutoDelta(model)), {}, "pass optim"),
        ((model, pr.make_guide(model, "delta")), {"correct": True}, "no spread"),
        ((model, pr.make_guide(model)), {"batch_size": 10}, "batch_size needs optim"),
        ((model, pr.make_guide(model)), {"optim": adam(1), "correct": True}, "leave out optim"),
        ((learned, pr.make_guide(learned, "delta")), {"optim": adam(1)}, "no maximum"),
    ]:
        with pytest.raises(ValueError, match=message):
            pr.run_svi(*pair, *linear, **options)


def test_auto_refuses_data_that_are_both_tall_and_wide():
    with pytest.raises(ValueError, match=r"at most 2,000.*'delta' and 'normal'"):
        pr.fit(np.zeros((2001, 2001)), np.zeros(2001))
