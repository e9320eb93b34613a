import os
import random
import signal
import socket
from unittest import mock

import jax
import pytest
import xarray as xr

from jaxucb.sweeps import hosts
from tests.sweeps import studies
from tests.sweeps.processes import SEEDS, exit_code, launch

ALL_STEPS = SEEDS * 240


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("compiled")


def finished(folder, host=0):
    """A process's result, which must equal that of an unbroken sweep in this one."""
    data = xr.load_dataset(folder / f"{host}.nc")
    xr.testing.assert_equal(data, studies.sweep(seeds=SEEDS))
    return data


def job(slurm=False):
    """The environments of two processes with a coordinator on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    if not slurm:
        return [shared | {"JAX_NUM_PROCESSES": "2", "JAX_PROCESS_ID": rank} for rank in "01"]
    shared |= {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1"}
    shared |= {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2"}
    return [shared | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in "01"]


@pytest.mark.slow
def test_a_sweep_killed_ten_times_ends_equal_to_an_unbroken_one(tmp_path, cache):
    chance = random.Random(0)
    for when in ["computing", "writing"] * 5:
        kill = when, chance.randint(2, 7), chance.uniform(0, 0.01)
        assert exit_code(launch(tmp_path, cache, kill=kill)) == -signal.SIGKILL
    assert list(tmp_path.glob("checkpoint/*.draft"))
    assert exit_code(launch(tmp_path, cache)) == 0
    assert 0 < finished(tmp_path).computed < 0.8 * ALL_STEPS
    assert not [*tmp_path.glob("checkpoint/*.draft"), *tmp_path.glob("checkpoint/unfinished*")]


@pytest.mark.slow
def test_a_sweep_moves_from_four_devices_to_two(tmp_path, cache):
    killed = launch(tmp_path, cache, devices=4, kill=("computing", 20, 0))
    assert exit_code(killed) == -signal.SIGKILL
    assert exit_code(launch(tmp_path, cache, devices=2)) == 0
    data = finished(tmp_path)
    assert data.devices == 2
    assert 0 < data.computed < ALL_STEPS


@pytest.mark.slow
def test_a_sweep_resumes_on_the_default_device_alone(tmp_path, cache):
    killed = launch(tmp_path, cache, devices=3, only=1, kill=("computing", 20, 0))
    assert exit_code(killed) == -signal.SIGKILL
    assert exit_code(launch(tmp_path, cache, devices=3, only=2)) == 0
    data = finished(tmp_path)
    assert (data.used, data.devices) == ("[2]", 1)
    assert 0 < data.computed < ALL_STEPS


@pytest.mark.slow
def test_a_job_that_loses_a_host_restarts_on_two_and_then_on_one(tmp_path, cache):
    first, second = job()
    survivor = launch(tmp_path, cache, environment=first, kill=("computing", 12, 600))
    victim = launch(tmp_path, cache, environment=second, kill=("writing", 8, 0))
    assert exit_code(victim) == -signal.SIGKILL
    survivor.kill()
    survivor.join()

    restarted = [launch(tmp_path, cache, environment=own) for own in job(slurm=True)]
    assert [exit_code(process) for process in restarted] == [0, 0]
    results = [finished(tmp_path, host) for host in (0, 1)]
    assert all(data.hosts == 2 and data.computed > 0 for data in results)
    assert sum(data.computed for data in results) < ALL_STEPS

    alone = studies.sweep(seeds=SEEDS, checkpoint=tmp_path / "checkpoint")
    xr.testing.assert_equal(alone, results[0])


def test_sigterm_saves_and_ends_every_host(tmp_path, cache):
    pair = [launch(tmp_path, cache, environment=own, kill=("terminated", 6, 0)) for own in job()]
    assert [exit_code(process) for process in pair] == [128 + signal.SIGTERM] * 2
    assert len(list(tmp_path.glob("checkpoint/unfinished-*.npz"))) == 2


def test_sigterm_ends_a_joined_host_outside_a_sweep(tmp_path, cache):
    alone = job()[0] | {"JAX_NUM_PROCESSES": "1"}
    process = launch(tmp_path, cache, environment=alone, kill=("joined", 0, 0))
    assert exit_code(process) == -signal.SIGTERM


def test_a_failure_on_one_host_ends_the_others_sweep(tmp_path, cache):
    pair = [launch(tmp_path, cache, environment=own, seeds=1 - n) for n, own in enumerate(job())]
    assert [exit_code(process) for process in pair] == [0, 0]
    assert "failed on process 1: ValueError: seeds must be" in (tmp_path / "0.error").read_text()


def test_several_hosts_need_a_checkpoint(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    with pytest.raises(ValueError, match="through a checkpoint"):
        studies.sweep()


@pytest.mark.parametrize(
    ("variables", "opened"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_PER_TASK": "1"}, [0]),
        ({"CUDA_VISIBLE_DEVICES": "3"}, [0]),
        ({"ROCR_VISIBLE_DEVICES": "6,7", "SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [3]),
        ({"CUDA_VISIBLE_DEVICES": "0,1", "JAX_LOCAL_DEVICE_IDS": "1"}, None),
        ({}, None),
    ],
)
def test_a_slurm_task_opens_the_gpus_that_it_sees(variables, opened):
    task = {"SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_STEP_NUM_TASKS": "4", "SLURM_LOCALID": "3"}
    with (
        mock.patch.dict(os.environ, task | variables, clear=True),
        mock.patch.object(jax.distributed, "initialize") as initialize,
    ):
        hosts.join_hosts()
    assert initialize.call_args.kwargs["local_device_ids"] == opened


def test_hosts_with_different_studies_are_refused(tmp_path, cache):
    pair = [launch(tmp_path, cache, environment=own, seeds=3 + n) for n, own in enumerate(job())]
    assert [exit_code(process) for process in pair] == [0, 0]
    for host in (0, 1):
        assert "must sweep the same" in (tmp_path / f"{host}.error").read_text()


def test_joining_needs_a_whole_description_of_the_job(monkeypatch):
    for name in ("SLURM_STEP_NODELIST", "JAX_COORDINATOR_ADDRESS", "JAX_PROCESS_ID"):
        monkeypatch.delenv(name, raising=False)
    assert hosts.join_hosts()
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", job()[0]["JAX_COORDINATOR_ADDRESS"])
    with pytest.raises(ValueError, match="JAX_PROCESS_ID"):
        hosts.join_hosts()
