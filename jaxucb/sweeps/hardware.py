"""The cores, devices and memory that this process may use."""

import dataclasses
import math
import os

import jax
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding
from tqdm import tqdm

from jaxucb.sweeps import cgroups

_USABLE_SHARE = 0.8
# What even a small card has free.
_ASSUMED_DEVICE_BYTES = 2 * 2**30


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where a batch of runs is placed, and whether each device takes its runs in lockstep."""

    devices: tuple[jax.Device, ...]  # type: ignore[valid-type]
    lockstep: bool

    @property
    def mesh(self) -> Mesh:
        """The devices along one axis, "runs"."""
        return Mesh(self.devices, ("runs",))

    def sharding(self, *axes: str) -> Sharding:
        """Split along "runs" if that is given, else copied to every device."""
        if len(self.devices) == 1:
            # Releases of JAX have no one name for this sharding.
            return jax.device_put(0, self.devices[0]).sharding
        return NamedSharding(self.mesh, PartitionSpec(*axes))


@dataclasses.dataclass(frozen=True)
class Hardware:
    """A layout, the cores that drive it, and the bytes that a sweep may take on each device.

    Attributes:
        measured: whether the devices reported their memory, or `memory` is a cautious guess.
    """

    layout: Layout
    cores: int
    memory: int
    measured: bool = True

    @property
    def workers(self) -> int:
        """How many batches can compute at once. One XLA call keeps only one core busy."""
        return 1 if self.layout.lockstep else max(self.cores // len(self.layout.devices), 1)

    def require_room_for_run(self, title: str, needed: int) -> None:
        """Raise `ValueError` if a single run of `needed` bytes is known not to fit."""
        if self.measured:
            advice = "use a smaller model or horizon, or fewer recorded points"
            require_memory(f"one run of {title}", needed, self.memory, advice)


def chosen_devices() -> tuple[jax.Device, ...]:  # type: ignore[valid-type]
    """The device or the platform that `jax.default_device` names, or else all local devices."""
    choice = jax.config.jax_default_device
    if choice is None or isinstance(choice, str):
        return tuple(jax.local_devices(backend=choice))
    return (choice,)


def local_hardware() -> Hardware:
    """The `chosen_devices`, and the cores that this process's affinity and CPU quota allow."""
    devices = chosen_devices()
    accelerated = devices[0].platform != "cpu"
    if accelerated:
        reports = [device.memory_stats() or {} for device in devices]
        free = [
            r["bytes_limit"] - r.get("bytes_in_use", 0) for r in reports if r.get("bytes_limit")
        ]
    else:
        free = [host_memory() // len(devices)]
    memory = int(_USABLE_SHARE * min(free, default=_ASSUMED_DEVICE_BYTES))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = min([cores or 1, *map(math.ceil, cgroups.cpu_quotas())])
    return Hardware(Layout(devices, accelerated), cores, memory, measured=bool(free))


def host_memory() -> int:
    """The bytes that this process can still take, within any container's or SLURM job's limit."""
    return min([psutil.virtual_memory().available, *cgroups.free_memory()])


def require_memory(what: str, needed: int, available: int, advice: str) -> None:
    """Raise `ValueError` with both sizes unless `needed` bytes are available."""
    if needed > available:
        need, have = (tqdm.format_sizeof(max(size, 0), "B") for size in (needed, available))
        raise ValueError(f"{what} needs {need} of memory, but {have} is available: {advice}")


def require_room_for_result(needed: int) -> None:
    """Raise `ValueError` unless the host has room for a result of `needed` bytes."""
    advice = "record fewer points, or sweep fewer seeds at a time"
    require_memory("the result", needed, host_memory(), advice)
