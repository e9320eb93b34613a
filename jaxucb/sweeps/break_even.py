"""Whether a study has too few runs to gain from an accelerator.

An accelerator launches the same kernels for one run as for thousands, so their number bounds its
time from below. This is an estimate from shapes: the break-even has not been timed on a card.
"""

import collections
import warnings

import numpy as np

from jaxucb.simulation.grouping import bytes_per_run
from jaxucb.sweeps.hardware import Hardware
from jaxucb.sweeps.study import Study, Trace

# As `python -m bench simulation.kernels` counts them for UCBVI and UCRL2, rounded down.
_EPISODIC_KERNELS, _CONTINUING_KERNELS = 7, 2
# Assumed, and low, so that the advice is given only when the case is clear.
_LAUNCH_SECONDS = 2e-6
# A CPU core's time for a step, and for each byte of the state that a backup passes over.
_STEP_SECONDS, _BYTE_SECONDS = 5e-8, 3e-11
# Episodes take one backup a step. Without resets, a whole run is taken to need this many.
_CONTINUING_BACKUPS = 10_000
_LEAST_SECONDS_SAVED = 2


def warn_if_the_cpu_is_faster(study: Study, wanted: np.ndarray, hardware: Hardware) -> None:
    """Warn if the `wanted` runs, an [agent, model, seed] mask, would end sooner on the CPU."""
    # What a step of the user's own code costs is unknown.
    if not hardware.layout.lockstep or any(t.users_code for t in study.traces.values()):
        return
    batches: collections.Counter[tuple[Trace, int]] = collections.Counter()
    for cell, trace in study.traces.items():
        batches[trace, cell[1]] += int(wanted[cell].sum())
    on_card = on_one_core = longest = 0.0
    for (trace, position), runs in (+batches).items():
        steps, episodic = study.models[position].budget, study.models[position].environment.horizon
        backups = steps if episodic else min(steps, _CONTINUING_BACKUPS)
        each = steps * _STEP_SECONDS + backups * bytes_per_run(trace.state) * _BYTE_SECONDS
        on_one_core, longest = on_one_core + runs * each, max(longest, each)
        kernels = _EPISODIC_KERNELS if episodic else _CONTINUING_KERNELS
        on_card += steps * kernels * _LAUNCH_SECONDS
    if on_card > max(on_one_core / hardware.cores, longest) + _LEAST_SECONDS_SAVED:
        warnings.warn(
            f"a batch of {max(batches.values()):,} is too small to fill the accelerator, and the "
            "CPU would probably be faster: sweep under jax.default_device('cpu'), or add seeds",
            stacklevel=3,
        )
