"""The bar says why it runs and how far it is, and only where someone watches."""

import io
import re
import sys
from functools import partial

import pytest
from helpers import simulate

import pyro_regression as pr
from pyro_regression import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def written(monkeypatch, rng):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(progress, "tqdm", partial(progress.tqdm, mininterval=0, ncols=80))
    X, y, _ = simulate("bernoulli", rng, rows=12)

    def written(stream, **options):
        monkeypatch.setattr(sys, "stderr", stream)
        pr.fit(X, y, family="bernoulli", seed=0, **options)
        return stream.getvalue()

    return written


def test_a_terminal_is_told_why_and_how_far(written):
    lines = written(Terminal())
    assert re.search(r"Fitting a Normal to the posterior: \d+ steps", lines)
    assert re.search(r"Not quite Normal, so sampling: 100%\|.{15,}\| \d\d:\d\d", lines)


def test_logs_and_quiet_runs_get_nothing(written):
    assert written(io.StringIO()) == written(Terminal(), progress=False) == ""
