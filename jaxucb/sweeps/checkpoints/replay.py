"""Checking runs that other versions stored, by playing their beginnings again.

Digests of traced code cannot be compared across versions, nor hashes of tables across roundings,
but the runs that they make can.
"""

from collections.abc import Iterable

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxucb.simulation import Environment, advance, prepare
from jaxucb.sweeps.pytrees import Rows, from_host
from jaxucb.sweeps.study import Cell, Study, begin, code_version

SEEDS = 5
"""The most runs to replay in a cell. Rounding can turn a near-tie in one, but hardly in most."""

_TOLERANCE, _STRICT_TOLERANCE = 1e-4, 1e-5
# Rounding turns a draw about once in 10^7 / S steps, after which a run goes its own way.
_STRICT_STEPS = 10_000


def reproduces(
    study: Study, cell: Cell, runs: Iterable[tuple[int, Rows, bool]], *, strictly: bool
) -> bool:
    """Whether today's code gives most of some stored runs their first recorded totals.

    Args:
        study: the study that is to take the runs up.
        cell: the runs' agent and model.
        runs: each run's seed, its one row of variables or of state, and whether it has finished.
        strictly: whether to compare more closely, and at every point in the first 10,000 steps.
    """
    agent, model, trace = study.agents[cell[0]].agent, study.models[cell[1]], study.traces[cell]
    points, verdicts = tuple(model.points.tolist()), []

    compared = max(int((model.points <= _STRICT_STEPS).sum()), 1) if strictly else 1
    tolerance = _STRICT_TOLERANCE if strictly else _TOLERANCE

    def prepared(seed: ArrayLike) -> Environment:
        return prepare(model.for_seed(seed))

    # A sweep draws under `jit`, where a model's zeros are unknown and so do not shape its state.
    solve = jax.jit(prepared) if model.drawn else prepared
    with code_version(trace.version):
        for seed, stored, finished in runs:
            environment = solve(np.uint32(seed))
            state = begin(points, agent, environment, seed, study.callbacks)
            steps = points[compared - 1]
            if not finished:
                saved = jax.tree.map(jax.numpy.asarray, from_host(state, stored))
                steps = min(steps, int(saved.step))
                try:
                    stored = jax.device_get(advance(agent, environment, saved, steps=0).metrics)
                except ValueError:
                    verdicts.append(False)
                    continue
            fresh = advance(agent, environment, state, steps=steps).metrics
            names = [name for name in fresh if name in stored]
            old, new = (np.array([run[x][:compared] for x in names]) for run in (stored, fresh))
            slack = tolerance * np.abs(old).sum(axis=0, where=np.isfinite(old))
            verdicts.append(np.allclose(new, old, rtol=0, atol=slack, equal_nan=True))
    return 2 * sum(verdicts) > len(verdicts)
