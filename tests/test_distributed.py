"""Two real processes on loopback."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ranks
from helpers import assert_matches

import pyro_regression as pr
from pyro_regression.data.shards import join_group


@pytest.fixture(scope="module")
def results():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    group |= {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}

    def run(rank):
        environment = os.environ | group | {"RANK": str(rank)}
        done = subprocess.run([sys.executable, ranks.__file__], env=environment, capture_output=True, timeout=120)
        assert done.stdout, done.stderr.decode()
        return json.loads(done.stdout)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, range(2)))


@pytest.mark.parametrize("case", ranks.CASES)
def test_every_rank_gets_the_fit_of_all_the_rows(results, case):
    family, *_, options = ranks.CASES[case]
    expected = pr.fit(**ranks.data(case), family=family, seed=5, **options).draws.to_numpy()
    assert results[0][case] == results[1][case]
    if len(expected) == 1:
        np.testing.assert_allclose(results[0][case], expected, rtol=1e-8, atol=1e-8)
    else:
        assert_matches(results[0][case], expected.mean(0), expected.std(0), tolerance=0.1)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("bad value", "ValueError: On rank 1: y must be a whole number"),
        ("bad argument", "ValueError: On rank 1: There is no guide 'map'"),
        ("other columns", "ValueError: Rank 1's columns"),
        ("other prior", "ValueError: Rank 1 passed other arguments"),
        ("other device", "ValueError: Rank 0 would work on 'cpu' and rank 1 on 'cuda'"),
        ("failed pass", "RuntimeError: On rank 1: division by zero"),
    ],
)
def test_one_ranks_error_is_every_ranks(results, case, message):
    assert [result[case][: len(message)] for result in results] == [message, message]


def test_a_rank_that_dies_does_not_leave_the_other_hanging(results):
    assert "Another rank has died" in results[0]["death"]


@pytest.mark.parametrize(
    ("wants_gpu", "gpus", "has_nccl", "uses_nccl"),
    [(True, 2, True, True), (False, 2, True, False), (True, 1, True, False), (True, 2, False, False)],
)
def test_nccl_is_chosen_only_if_it_is_wanted_and_can_run(monkeypatch, wants_gpu, gpus, has_nccl, uses_nccl):
    backends = []
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    monkeypatch.setattr("torch.cuda.set_device", lambda _: None)
    monkeypatch.setattr("torch.distributed.is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr("torch.distributed.init_process_group", lambda backend, **_: backends.append(backend))
    join_group(wants_gpu)
    assert backends == ["cpu:gloo,cuda:nccl" if uses_nccl else "gloo"]


def test_no_process_group_is_an_error(linear):
    with pytest.raises(ValueError, match="torchrun"):
        pr.fit(*linear, distributed=True)
