"""`sweep`: agents x models x seeds, on all the hardware there is."""

import contextlib
import os
import signal
import threading
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from types import FrameType

import numpy as np
import xarray as xr
from tqdm import TqdmWarning

from jaxucb.simulation import Observer, Status, StoppingRule
from jaxucb.simulation.budget import Length, Points
from jaxucb.sweeps import hosts
from jaxucb.sweeps.arguments import Agents, Models, Seeds
from jaxucb.sweeps.break_even import warn_if_the_cpu_is_faster
from jaxucb.sweeps.checkpoints.archives import pack, unpack
from jaxucb.sweeps.checkpoints.folder import Folder
from jaxucb.sweeps.checkpoints.identity import identity
from jaxucb.sweeps.checkpoints.loading import Loader
from jaxucb.sweeps.checkpoints.saving import Saver
from jaxucb.sweeps.datasets import to_dataset, versions
from jaxucb.sweeps.fingerprints import digest
from jaxucb.sweeps.hardware import Hardware, local_hardware
from jaxucb.sweeps.programs import require_room_for_one_run
from jaxucb.sweeps.results import Results
from jaxucb.sweeps.scheduler import Scheduler
from jaxucb.sweeps.study import Study

# A notebook without widgets gets a text bar, which needs no warning.
with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    from tqdm.auto import tqdm

_MOST_NAMED = 10


def sweep(
    agents: Agents,
    mdps: Models,
    *,
    seeds: Seeds,
    steps: Length | None = None,
    episodes: Length | None = None,
    record: Points = None,
    observers: Mapping[str, Observer] | None = None,
    stop: StoppingRule | None = None,
    policy: bool = False,
    schedule: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Run every agent in every model with every seed, on all cores, devices and joined hosts.

    Seed k is `run(agent, mdp, jax.random.key(k), ...)`. Whatever cannot run raises `ValueError`
    before anything is computed. Runs whose `Status` is not OK are named in one warning. Another
    says when a study is so small that the CPU would probably be faster than the accelerator. Under
    `jax.default_device`, only that device or platform is used.

    Args:
        agents: a dict of agents and `grid`s by name, or one of them.
        mdps: a dict of models and `Environment`s by name, or one. A function of a key in their
            place draws one for each seed, from `model_key(seed)`; it must work under `jax.jit`.
        seeds: how many, counting from 0; or the seeds themselves.
        steps: each run's budget.
        episodes: the budget, in place of `steps`.
        record: how many evenly spaced points to record, or the points themselves, as for `run`.
        observers: extra quantities to record, by name.
        stop: a rule that may end each run early, such as `Solved`.
        policy: whether to keep what each agent recommends at the end of each run.
        schedule: "sequential" or "lanes", to choose how a CPU takes the runs. By default it puts
            runs of moderate length in small episodic models in lanes, 64 or more at a time.
        checkpoint: a folder in which to save the work as it is done. Calling again computes only
            what is missing, and refuses an agent, model, budget or stopping rule that has changed.
        progress: whether to show a progress bar.

    Returns:
        Each metric, `replans` and the observers' reports, over (agent, mdp, seed, step); `status`,
        `converged`, `stopped_at`, `visits` and any policy over (agent, mdp, seed); and what
        reproduces them. A curve is NaN for a model that lacks it, and at steps where only other
        models are recorded.

    Example:
        >>> river = jaxucb.envs.river_swim(3, horizon=4)
        >>> data = jaxucb.sweep(jaxucb.psrl(), river, seeds=10, episodes=200, progress=False)
        >>> data.regret.shape
        (1, 1, 10, 100)
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(_exiting_on_sigterm())
        job = hosts.Hosts(checkpoint)
        with job.together():
            study = Study(
                agents, mdps, seeds, (steps, episodes, record), observers, stop, policy, schedule
            )
            hardware = local_hardware()
            require_room_for_one_run(study, hardware)
            results = Results(study)
            loader = None
            if checkpoint is not None:
                loader = Loader(stack.enter_context(Folder(checkpoint)), results)
                if loader.folder.locked:
                    job.discard_old_messages()
        _require_same_study(job, study)
        with job.together():
            wanted = hosts.share(results.done.shape) & ~results.done
            warn_if_the_cpu_is_faster(study, wanted, hardware)
            _compute(results, hardware, loader, progress)
        _merge(job, results)
    _warn_of_failures(results)
    return to_dataset(results)


@contextlib.contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """A block in which SIGTERM unwinds the stack as Ctrl-C does, unless the program handles it."""

    def leave(number: int, frame: FrameType | None) -> None:
        # Launchers may send it twice, and the second must not cut the save short.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise SystemExit(128 + number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as stack:
        if in_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, leave)
        yield


def _require_same_study(job: hosts.Hosts, study: Study) -> None:
    if job.others:
        order = [config.label for config in study.agents], [m.name for m in study.models]
        own = digest([identity(study, study.traces), order, study.seeds.tolist()]).encode()
        if others := [rank for rank, theirs in job.exchange(own) if theirs != own]:
            raise ValueError(
                "every process must sweep the same agents, models, seeds and budget with the same "
                f"versions, but process {others[0]} differs from process {job.rank}"
            )


def _merge(job: hosts.Hosts, results: Results) -> None:
    """Give every process the runs of all."""
    if job.others:
        own = pack({}, list(results.groups(hosts.share(results.done.shape))))
        for _, content in job.exchange(own):
            for group in unpack(content)[1]:
                results.add(group)
        # One more round lets each delete what it sent.
        list(job.exchange(b""))


def _compute(results: Results, hardware: Hardware, loader: Loader | None, progress: bool) -> None:
    """Finish this host's share of the runs, saving what there is however that ends."""
    share = hosts.share(results.done.shape)
    if not results.done.all():
        results.credit(versions())
    saver = Saver(loader) if loader else None
    budgets = np.array([model.budget for model in results.study.models], object)
    with contextlib.ExitStack() as stack:
        bar = tqdm(
            total=share.sum(axis=(0, 2)) @ budgets,
            initial=(share & results.done).sum(axis=(0, 2)) @ budgets,
            unit="step",
            unit_scale=True,
            disable=not progress or not hosts.is_first_host(),
        )
        stack.enter_context(bar)
        pool = ThreadPoolExecutor(hardware.cores, "jaxucb")
        # Waiting for a compilation to end would keep Ctrl-C waiting too.
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        scheduler = Scheduler(
            results, share & ~results.done, hardware, pool, bar, loader.resume if loader else None
        )
        if saver:
            stack.callback(saver.save, scheduler.batches)
        while scheduler.busy:
            scheduler.work()
            if saver and saver.due:
                saver.save(scheduler.batches)


def _warn_of_failures(results: Results) -> None:
    study, lines, count = results.study, [], 0
    for cell, rows in results.cells.items():
        for status in np.unique(rows["status"][rows["status"] != Status.OK]).tolist():
            seeds = study.seeds[rows["status"] == status].tolist()
            count += len(seeds)
            lines.append(f"{study.title(cell)}, {Status(status).name}: seeds {_some(seeds, ', ')}")
    if lines:
        warnings.warn(
            f"{count:,} of {results.done.size:,} runs cannot be trusted; see the result's "
            "`status`:\n  " + _some(lines, "\n  "),
            RuntimeWarning,
            stacklevel=3,
        )


def _some(entries: list[int] | list[str], separator: str) -> str:
    more = [f"and {len(entries) - _MOST_NAMED:,} more"] if len(entries) > _MOST_NAMED else []
    return separator.join([*map(str, entries[:_MOST_NAMED]), *more])
