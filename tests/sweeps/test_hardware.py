"""Sweeps within the limits of cores, devices and memory. Limits and devices are mocks."""

import os
import tracemalloc
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxucb
from jaxucb.pytree import size_in_bytes
from jaxucb.sweeps import batches, cgroups, driver, hardware, programs, scheduler
from tests.sweeps.studies import learner, on_each_call, record_programs, river, sweep, use_hardware

GB = 10**9


class Sorting(jaxucb.Agent):
    """Holds nothing, but needs a large temporary."""

    size: int = jaxucb.static()

    def init(self, spec):
        return None

    def cadence(self, spec):
        return jaxucb.Cadence.NEVER

    def act(self, spec, state, now):
        return (jnp.sort(jnp.sin(jnp.arange(self.size) * 1.0 + now.observation))[7] > 0) * 1


def test_what_cannot_fit_is_refused_with_its_size(monkeypatch):
    on_each_call(monkeypatch.setattr, lambda _: pytest.fail("a run was computed"))
    with pytest.raises(ValueError, match=r"one run of .* needs [\d.]+TB"):
        sweep(jaxucb.uniform(), river(100, horizon=10**9), episodes=1, record=1)
    monkeypatch.setattr(hardware, "host_memory", lambda: 5 * 10**6)
    with pytest.raises(ValueError, match=r"the result needs [\d.]+MB"):
        sweep(seeds=100_000)


@pytest.mark.parametrize("seeds", [10**9, range(10**9)])
def test_too_many_seeds_are_refused_before_they_are_listed(seeds, monkeypatch):
    monkeypatch.setattr(hardware, "host_memory", lambda: 16 * GB)
    agent, mdp = learner(), river()
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"the result needs .* fewer seeds"):
            sweep(agent, mdp, seeds=seeds)
        assert tracemalloc.get_traced_memory()[1] < 0.1 * GB
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_a_run_whose_workspace_cannot_fit_is_refused(monkeypatch):
    use_hardware(monkeypatch, memory=10**6)
    with pytest.raises(ValueError, match=r"one run of .* needs [\d.]+MB"):
        sweep(Sorting(10**6), seeds=2)


def test_the_first_compilation_allows_for_temporaries(monkeypatch):
    needs, compiled = [], programs._compiled

    def recorded(*arguments):
        program = compiled(*arguments)
        needs.append(program.memory)
        return program

    monkeypatch.setattr(programs, "_compiled", recorded)
    use_hardware(monkeypatch, lockstep=True, memory=4 * 10**6)
    sweep(Sorting(10**4), seeds=200, episodes=1, record=1)
    assert 10**5 < max(needs) <= 2 * 10**6


@pytest.mark.parametrize("analysed", [True, False])
def test_an_accelerator_takes_lockstep_batches_that_fit_its_memory(monkeypatch, analysed):
    agents = jaxucb.grid(learner, scale=[0.1, 1.0])
    expected = sweep(agents, seeds=25)
    used = record_programs(monkeypatch)
    if not analysed:
        monkeypatch.setattr(jax.stages.Compiled, "memory_analysis", lambda self: None)
    use_hardware(monkeypatch, lockstep=True, memory=80_000)
    xr.testing.assert_allclose(sweep(agents, seeds=25), expected)
    assert 1 < len(used) < 25
    assert all(0 < each.memory * programs.BATCHES_PER_WORKER <= 80_000 for each in used)


@pytest.mark.parametrize(
    ("lockstep", "seeds", "episodes", "cores", "warns"),
    [
        (True, 10, 10**6, 1, True),
        (True, 2000, 10**6, 1, False),
        (True, 2000, 10**6, 64, True),
        (True, 10, 100, 1, False),
        (False, 10, 10**6, 1, False),
    ],
)
def test_a_long_sweep_of_few_runs_on_an_accelerator_advises_the_cpu(
    monkeypatch, recwarn, lockstep, seeds, episodes, cores, warns
):
    def refuse(*arguments):
        raise InterruptedError

    monkeypatch.setattr(driver, "_compute", refuse)
    use_hardware(monkeypatch, lockstep=lockstep, cores=cores)
    with pytest.raises(InterruptedError):
        sweep(jaxucb.ucbvi_simple(), river(), seeds=seeds, episodes=episodes)
    advice = [w for w in recwarn if "default_device('cpu')" in str(w.message)]
    assert len(advice) == warns


def test_slow_lockstep_calls_take_whole_blocks_and_consume_their_state(monkeypatch):
    asked, advance = [], batches.Batch.advance

    def slow(batch, steps):
        before = batch._state
        size = size_in_bytes(before)
        call = advance(batch, steps)
        kept = [leaf for leaf in jax.tree.leaves(before) if not leaf.is_deleted()]
        assert size_in_bytes(kept) < 0.1 * size
        asked.append(steps)
        return call._replace(seconds=steps * scheduler._CALL_SECONDS)

    monkeypatch.setattr(batches.Batch, "advance", slow)
    monkeypatch.setattr(scheduler, "_FIRST_WORK", 1)
    use_hardware(monkeypatch, lockstep=True)
    sweep(seeds=50)
    assert asked == [4] + [16] * 15


def test_a_large_cost_for_each_call_is_spread_over_many_steps(monkeypatch):
    asked, advance = [], batches.Batch.advance

    def slow(batch, steps):
        asked.append(steps)
        return advance(batch, steps)._replace(seconds=1 + steps / 1000)

    monkeypatch.setattr(batches.Batch, "advance", slow)
    monkeypatch.setattr(scheduler, "_FIRST_WORK", 1)
    sweep(seeds=1)
    assert len(asked) < 8


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["rbg", "unsafe_rbg"])
def test_a_drawn_model_does_not_depend_on_its_batch(monkeypatch, generator):
    def family(key):
        return jaxucb.MDP(np.ones((1, 1, 1)), jax.random.uniform(key, (1, 1)), horizon=1)

    use_hardware(monkeypatch, lockstep=True)
    with jax.default_prng_impl(generator):
        data = sweep(jaxucb.uniform(), family, seeds=3, episodes=1, record=1)
        drawn = [jax.random.uniform(jaxucb.model_key(seed), (1, 1)) for seed in range(3)]
    np.testing.assert_allclose(data.reward.values.ravel(), np.ravel(drawn), rtol=1e-6)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/step/memory.max": "max",
                "job/step/cpu.max": "max 100000",
                "job/cpu.max": "150000 100000",
                "job/memory.max": 4 * GB,
                "job/memory.current": 3_950_000_000,
                "job/memory.stat": "anon 1\ninactive_file 50000000",
            },
        ),
        (
            "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x",
            {
                "cpu/docker/x/cpu.cfs_quota_us": -1,
                "cpu/docker/x/cpu.cfs_period_us": 100000,
                "cpu/cpu.cfs_quota_us": 200000,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 4 * GB,
                "memory/memory.usage_in_bytes": 3_900_000_000,
            },
        ),
    ],
)
def test_a_containers_limits_are_respected(tmp_path, monkeypatch, membership, files):
    for name, content in (files | {"own": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    assert hardware.host_memory() == 0.1 * GB
    assert hardware.local_hardware().cores == 2


@pytest.mark.parametrize("statistics", [None, {}, {"bytes_in_use": 5, "bytes_limit": 0}])
def test_a_card_without_statistics_is_not_given_the_hosts_memory(monkeypatch, statistics):
    card = SimpleNamespace(platform="gpu", memory_stats=lambda: statistics)
    monkeypatch.setattr(jax, "local_devices", lambda backend: [card])
    monkeypatch.setattr(hardware, "host_memory", lambda: 1000 * GB)
    found = hardware.local_hardware()
    assert 0 < found.memory < 2 * GB
    found.require_room_for_run("a run that may well fit", 10 * GB)
    card.memory_stats = lambda: {"bytes_in_use": 5 * GB, "bytes_limit": 15 * GB}
    with pytest.raises(ValueError, match=r"8\.00GB is available"):
        hardware.local_hardware().require_room_for_run("a run", 10 * GB)
