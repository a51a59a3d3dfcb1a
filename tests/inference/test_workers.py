"""Two gloo workers on 127.0.0.1."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.inference import worker

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Run the workers under torchrun, and return their folder and each one's results."""
    folder = tmp_path_factory.mktemp("workers")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    command = [*torchrun, *address, "-m", worker.__name__, folder]
    subprocess.run(command, cwd=ROOT, env=os.environ | LOOPBACK, check=True, timeout=600)
    return folder, *(json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1))


def test_every_worker_gets_the_same_posterior(job):
    assert job[1] == job[2]


def test_two_workers_give_the_fit_of_one(job):
    for name, alone in worker.exact_fits().items():
        for key, value in alone.items():
            assert job[1][name][key] == pytest.approx(value, rel=1e-6, abs=1e-6), (name, key)


def test_shared_minibatches_approach_the_optimum(job):
    for name in ("batches", "streamed batches"):
        assert job[1][name]["elbo"] == pytest.approx(job[1]["dense"]["elbo"], abs=2)


def test_a_checkpoint_resumes_with_any_number_of_workers(job):
    folder, results, _ = job
    assert results["resumed"]["losses"] == pytest.approx(results["dense"]["losses"][:8])
    alone = worker.run(checkpoint=folder / "fit.ckpt")
    assert alone["losses"][:8] == results["resumed"]["losses"]
    assert alone["elbo"] == pytest.approx(results["dense"]["elbo"])


def test_workers_that_bring_their_own_rows_are_refused(job):
    assert all("the same whole data set" in message for message in job[1]["refusals"])


def test_an_estimators_workers_may_hold_the_rows_in_any_order(job):
    assert job[1]["shuffled"] == job[1]["estimator"]


def test_a_bad_cell_in_one_workers_rows_is_named_by_all(job):
    assert "row 200, column 7" in job[1]["bad cell"]


def test_a_dead_worker_ends_the_other_with_an_error(tmp_path):
    # Not under torchrun, which would end the survivor itself.
    command = [sys.executable, "-m", worker.__name__, "die", (tmp_path / "store").as_uri()]
    workers = [
        subprocess.Popen(
            command,
            cwd=ROOT,
            env=os.environ | LOOPBACK | {"RANK": rank},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        errors = [process.communicate(timeout=300)[1] for process in workers]
    finally:
        for process in workers:
            process.kill()
    assert workers[1].returncode == 9
    assert workers[0].returncode != 0
    assert "Worker 0 of 2 lost contact" in errors[0]


def test_distributed_without_workers_says_how_to_start_them(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(RuntimeError, match="torchrun"):
        worker.run(distributed=True)
