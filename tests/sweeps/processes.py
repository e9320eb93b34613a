"""Sweeps in processes of their own, to be killed, given devices, or joined to one another."""

import itertools
import multiprocessing
import os
import signal
import threading

import jax

from jaxucb.sweeps import batches, hosts
from jaxucb.sweeps.checkpoints import saving
from tests.sweeps import studies

SEEDS = 7

# Forking from a server that has done the imports saves most of each process's time.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.sweeps.studies", "jaxucb.sweeps.driver"])


def launch(folder, cache, **options):
    process = _context.Process(target=_main, args=(folder, cache), kwargs=options, daemon=True)
    process.start()
    return process


def exit_code(process):
    process.join(300)
    process.kill()
    return process.exitcode


def _die(number=signal.SIGKILL):
    os.kill(os.getpid(), number)


def _main(
    folder, cache, *, devices=1, only=None, environment=None, seeds=SEEDS, kill=("never", 0, 0)
):
    os.environ.update(environment or {})
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    jax.config.update("jax_compilation_cache_dir", str(cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    hosts.join_hosts()
    studies.save_after_every_call(setattr, work=20)
    when, number, delay = kill
    if when == "joined":
        _die(signal.SIGTERM)
    calls, writes, taken, fsync = itertools.count(1), itertools.count(1), [], os.fsync

    def count(steps):
        taken.append(steps)
        if when == "computing" and next(calls) >= number:
            threading.Timer(delay, _die).start()
            threading.Event().wait()

        if when == "terminated" and next(calls) == number:
            _die(signal.SIGTERM)

    def tear(descriptor):
        if when == "writing" and next(writes) == number:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            _die()
        fsync(descriptor)

    used, advance = set(), batches.Batch.advance

    def located(batch, steps):
        call = advance(batch, steps)
        used.update(device.id for device in call.variables["regret"].devices())
        return call

    batches.Batch.advance = located
    studies.on_each_call(setattr, count)
    os.fsync = tear
    if when == "terminated":
        saving.Saver.due = False
    # The model is made on the first device, and is tied to it.
    mdps = only and {"river": jax.device_put(studies.river(), jax.devices()[0])}
    try:
        with jax.default_device(only and jax.devices()[only]):
            data = studies.sweep(mdps=mdps, seeds=seeds, checkpoint=folder / "checkpoint")
    except (ValueError, RuntimeError) as error:
        (folder / f"{jax.process_index()}.error").write_text(str(error))
    else:
        data = data.assign_attrs(computed=sum(taken), used=str(sorted(used)))
        data.to_netcdf(folder / f"{jax.process_index()}.nc")
    finally:
        jax.distributed.shutdown()
