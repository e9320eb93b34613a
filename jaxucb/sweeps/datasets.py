"""A finished study as an `xarray.Dataset`."""

import functools
import json
import numbers
import platform
from pathlib import Path
from typing import cast

import jax
import jaxlib
import numpy as np
import xarray as xr
from jaxtyping import Int

from jaxucb.pomdp import POMDP
from jaxucb.simulation import Status
from jaxucb.sweeps.fingerprints import describe, digest, spell
from jaxucb.sweeps.hardware import chosen_devices
from jaxucb.sweeps.results import Results
from jaxucb.sweeps.study import Cell, Study
from jaxucb.sweeps.variables import RESERVED_NAMES, is_policy
from jaxucb.tabular.view import AgentView
from jaxucb.version import __version__

FORMAT_VERSION = 2

_RUN = ("agent", "mdp", "seed")
_PER_RUN = ("converged", "status", "stopped_at", "visits")
# What stands where a cell has no value. For other variables it is NaN.
_FILL_VALUES = {"stopped_at": -1, "converged": False, "visits": 0}
# The CF conventions' way to keep an enumeration's names in a netCDF file.
_STATUS_FLAGS = {
    "flag_values": np.array(list(Status), np.int32),
    "flag_meanings": " ".join(status.name.lower() for status in Status),
}


def is_per_run(name: str) -> bool:
    """Whether a variable describes a whole run. The others are curves, with a value each step."""
    return name in _PER_RUN or is_policy(name)


@functools.cache
def _source_digest() -> str:
    """Tells apart installs from git that share a release number."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"), key=Path.as_posix)
    return digest([file.read_text(encoding="utf-8") for file in files])


def versions() -> dict[str, str]:
    """The releases whose code decides a run."""
    return {
        "jaxucb_version": __version__,
        "jaxucb_source": _source_digest(),
        "jax_version": jax.__version__,
    }


def jax_settings() -> dict[str, str]:
    """The options of JAX that change a run."""
    options = ("jax_enable_x64", "jax_default_prng_impl", "jax_threefry_partitionable")
    return {option: str(getattr(jax.config, option)) for option in options}


def to_dataset(results: Results) -> xr.Dataset:
    """The dataset of finished `results`, which are emptied so as not to be held twice."""
    study = results.study
    steps = np.unique(np.concatenate([model.points for model in study.models])).astype(np.int64)
    names = dict.fromkeys(name for rows in results.cells.values() for name in rows)
    variables = {name: _variable(results, name, steps) for name in names}
    taken = {*RESERVED_NAMES, *names}
    choices = {
        f"agent_{name}" if name in taken else name: ("agent", _choices(study, name))
        for config in study.agents
        for name in config.choice
    }
    coordinates = {"seed": study.seeds, "step": steps} | _labels(study) | choices
    if "visits" in variables:
        coordinates |= _names(study, variables["visits"])
    # Only the axes are indexed: xarray cannot align datasets by an index that repeats its values.
    return xr.Dataset(variables, coordinates, _attributes(results))


def _variable(results: Results, name: str, steps: Int[np.ndarray, " step"]) -> xr.Variable:
    """One variable over all cells, padded to the largest."""
    parts = {cell: rows.pop(name) for cell, rows in results.cells.items() if name in rows}
    curve = not is_per_run(name)
    if name == "policy":
        parts = _policies_alike(results.study, parts)
    by_pair = _is_viewed_by_pair(results.study, name, parts)
    if by_pair:
        parts = _with_stages_alike(parts, first=2)
    rank = max(part.ndim for part in parts.values())
    shapes = {cell: part.shape + (1,) * (rank - part.ndim) for cell, part in parts.items()}
    shape = np.max(list(shapes.values()), axis=0)
    if curve:
        shape[1] = len(steps)
    dtype = np.result_type(*{part.dtype for part in parts.values()})
    padded = len(parts) < len(results.cells) or set(shapes.values()) != {tuple(shape)}
    if padded and name not in _FILL_VALUES:
        fill, dtype = np.nan, np.promote_types(dtype, np.float32)
    else:
        fill = _FILL_VALUES.get(name, 0)
    whole = np.full((*results.done.shape[:2], *shape), fill, dtype)
    for cell, own in shapes.items():
        index: list[slice | np.ndarray] = [slice(length) for length in own]
        if curve and own[1] < len(steps):
            index[1] = np.searchsorted(steps, results.study.models[cell[1]].points)
        whole[cell][tuple(index)] = parts.pop(cell).reshape(own)
    known = ("step",) if curve else ("state", "action")[: rank - 1] if name == "visits" else ()
    if by_pair:
        known = ("step", *("stage", "state", "action")[5 - rank :])
    others = [f"{name}_axis_{axis}" for axis in range(rank - 1 - len(known))]
    return xr.Variable((*_RUN, *known, *others), whole, _STATUS_FLAGS if name == "status" else {})


def _policies_alike(study: Study, parts: dict[Cell, np.ndarray]) -> dict[Cell, np.ndarray]:
    """Policies whose axes mean the same in every cell, so that no action reads as a probability.

    If any agent gives probabilities, a table of actions becomes one-hot. A policy with no stages
    gets a first axis of length one where another has them.
    """
    mixed = any(part.dtype.kind == "f" for part in parts.values())
    alike = {}
    for cell, part in parts.items():
        states, actions = _sizes(study, cell[1])
        if mixed and part.dtype.kind in "iu" and part.shape[-1] == states:
            part = (part[..., None] == np.arange(actions)).astype(np.float32)
        alike[cell] = part
    return _with_stages_alike(alike, first=1)


def _with_stages_alike(parts: dict[Cell, np.ndarray], first: int) -> dict[Cell, np.ndarray]:
    """Tables of one rank: those with no stages get an axis of length one, at position `first`."""
    rank = max(part.ndim for part in parts.values())
    return {
        cell: np.expand_dims(part, tuple(range(first, first + rank - part.ndim)))
        for cell, part in parts.items()
    }


def _is_viewed_by_pair(study: Study, name: str, parts: dict[Cell, np.ndarray]) -> bool:
    """Whether a variable is an `AgentView`'s report over the same states and actions as visits."""
    reports = {
        f"{prefix}_{quantity}"
        for prefix, observer in (study.observers or {}).items()
        if isinstance(observer, AgentView)
        for quantity in observer.quantities
    }
    models = {cell[1] for cell in parts}
    return (
        name in reports
        and len(models) == len(study.models)
        and all(part.shape[2:][-2:] == _sizes(study, cell[1]) for cell, part in parts.items())
    )


def _sizes(study: Study, model: int) -> tuple[int, int]:
    """A model's numbers of states and actions, or 0 where visits are not counted."""
    visits = study.traces[0, model].variables.get("visits")
    states, actions = (*getattr(visits, "shape", ()), 0, 0)[:2]
    return states, actions


def _labels(study: Study) -> dict[str, object]:
    agents, models = study.agents, study.models
    sizes = [_sizes(study, m) for m in range(len(models))]
    return {
        "agent": [config.label for config in agents],
        "algorithm": ("agent", [config.algorithm for config in agents]),
        "settings": ("agent", [json.dumps(config.settings) for config in agents]),
        "mdp": [model.name for model in models],
        "fingerprint": ("mdp", [model.fingerprint for model in models]),
        "horizon": ("mdp", [model.environment.horizon or 0 for model in models]),
        "budget": ("mdp", [model.budget for model in models]),
        "states": ("mdp", [size[0] for size in sizes]),
        "actions": ("mdp", [size[1] for size in sizes]),
    }


def _names(study: Study, visits: xr.Variable) -> dict[str, object]:
    """The names of states and actions, if any model has some. Shared ones also index their axis."""
    coordinates: dict[str, object] = {}
    tables = [model.environment.model for model in study.models]
    for axis in (axis for axis in ("state", "action") if axis in visits.dims):
        names = [_names_along(axis, table) for table in tables]
        size = visits.sizes[axis]
        if any(names):
            padded = [[*map(str, own), *[""] * (size - len(own))] for own in names]
            coordinates[f"{axis}_name"] = (("mdp", axis), np.array(padded, object))
        if len(set(names)) == 1 and len(names[0]) == size:
            numbered = all(isinstance(name, int) and abs(name) < 2**63 for name in names[0])
            coordinates[axis] = np.array(names[0]) if numbered else np.array(padded[0], object)
    return coordinates


def _names_along(axis: str, model: object) -> tuple[str | int, ...]:
    """What a model calls the rows or the columns of its visits."""
    if isinstance(model, POMDP) and axis == "state":
        # Visits count observations, and the one after the model's own starts each episode.
        return (*model.observation_names, "(no observation)") if model.observation_names else ()
    return getattr(model, f"{axis}_names", None) or ()


def _choices(study: Study, name: str) -> list[float] | list[str]:
    """Each agent's value of a varied hyper-parameter: as numbers if all are, else as text."""
    choices = [config.choice for config in study.agents]
    values = [choice[name] for choice in choices if name in choice]
    if all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values):
        return [float(cast(float, choice.get(name, np.nan))) for choice in choices]
    return [spell(choice[name]) if name in choice else "" for choice in choices]


def _attributes(results: Results) -> dict[str, str | int]:
    study = results.study
    return {
        "format_version": FORMAT_VERSION,
        **versions(),
        "jaxlib_version": jaxlib.__version__,
        "numpy_version": np.__version__,
        "python_version": platform.python_version(),
        **jax_settings(),
        "device": chosen_devices()[0].device_kind,
        "machine": platform.machine(),
        "devices": len(chosen_devices()) * jax.process_count(),
        "hosts": jax.process_count(),
        "observers": json.dumps(describe(study.observers or {})),
        "stop": json.dumps(describe(study.stop)) if study.stop else "",
        "versions": json.dumps(results.versions),
    }
