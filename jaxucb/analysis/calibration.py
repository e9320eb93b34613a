"""The smallest bonus at which an agent is still optimistic."""

import dataclasses
import math
import os
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from jaxucb.agents.protocol import Agent
from jaxucb.analysis.statistics import binomial_interval, check_confidence
from jaxucb.analysis.tables import Table
from jaxucb.checks import check_delta, check_integer, check_real
from jaxucb.simulation import Observer
from jaxucb.sweeps.arguments import Models
from jaxucb.sweeps.driver import sweep
from jaxucb.sweeps.grids import grid
from jaxucb.theory.audits import OptimismAudit

_SCALES = tuple(4.0**power for power in range(-7, 1))
_FRESH_PER_SEED = 4


@dataclasses.dataclass(frozen=True)
class Calibration:
    """What `calibrate` found.

    Attributes:
        scale, agent: the smallest scale that passed along with all larger ones, and its agent.
        confirmed: whether it passed again, in every model, on the fresh seeds.
        search, check: the trials on the first seeds and on the fresh ones, with a row for each
            (scale, mdp): `runs`, the `failures` among them, their `fraction` and its interval `low`
            to `high`, and the mean `regret`, which is NaN where the optimum is unknown.
        delta, confidence: as they were given.
    """

    scale: float
    agent: Agent = dataclasses.field(repr=False)
    confirmed: bool
    search: Table = dataclasses.field(repr=False)
    check: Table = dataclasses.field(repr=False)
    delta: float = dataclasses.field(repr=False)
    confidence: float = dataclasses.field(repr=False)


def calibrate(
    recipe: Callable[..., Agent],
    mdps: Models,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    delta: float = 0.05,
    confidence: float = 0.95,
    seeds: int = 1000,
    fresh_seeds: int | None = None,
    scales: Sequence[float] = _SCALES,
    refine: int = 7,
    audit: Observer | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Calibration:
    """The smallest `scale` at which optimism fails in at most a fraction `delta` of runs.

    A run fails if any of its plans does, or if it is not finite or did not converge. A scale passes
    if, in each entry of `mdps`, the whole Clopper-Pearson interval of that fraction is at most
    `delta`. The search goes down from the largest scale to the first that does not pass, tries more
    in that gap, and checks its answer on seeds that it has not seen. The answer holds for these
    models and this length of run only. It warns if the check fails, and raises `ValueError` if even
    the largest scale does.

    Args:
        recipe: makes an agent as `recipe(scale=...)`. Fix its other arguments, its own `delta`
            among them, with `functools.partial`.
        mdps: as for `sweep`. A function of a key is a family: runs are counted over its draws.
        steps, episodes, checkpoint, progress: as for `sweep`.
        confidence: the level of the two-sided intervals.
        seeds, fresh_seeds: how many for each trial, and for the check: by default four times more.
            The trials' count from 0, and the check's follow them.
        scales: those to try first; by default the powers of 4 from 4^-7 to 1.
        refine: how many more to try in the gap, at equal ratios.
        audit: an observer whose report has a count of `failures`. By default `OptimismAudit()`; a
            `CoverageAudit()` calibrates confidence sets instead.

    Returns:
        The scale, its agent, and the tables of the trials.
    """
    delta = float(check_delta(delta))
    confidence = check_confidence(confidence)
    seeds = _enough("seeds", seeds, delta, confidence)
    fresh_seeds = _FRESH_PER_SEED * seeds if fresh_seeds is None else fresh_seeds
    fresh_seeds = _enough("fresh_seeds", fresh_seeds, delta, confidence)
    refine = check_integer("refine", refine, least=0)
    ladder = np.unique(check_real("scales", scales, above=0))
    audit = OptimismAudit() if audit is None else audit

    def trial(scales: ArrayLike, seeds: range) -> pd.DataFrame:
        data = sweep(
            grid(recipe, scale=scales),
            mdps,
            seeds=seeds,
            steps=steps,
            episodes=episodes,
            record=1,
            observers={"audit": audit},
            checkpoint=checkpoint,
            progress=progress,
        )
        return _failure_table(data, confidence)

    search = trial(ladder, range(seeds))
    scale = _smallest_passing(search, delta)
    if scale == ladder[0]:
        warnings.warn(f"{scale:g}, the smallest of the scales, passes: try smaller", stacklevel=2)
    elif refine:
        gap = np.geomspace(ladder[ladder < scale][-1], scale, refine + 2)[1:-1]
        search = pd.concat([search, trial(gap, range(seeds))]).sort_index()
        scale = _smallest_passing(search, delta)
    check = trial([scale], range(seeds, seeds + fresh_seeds))
    confirmed = bool((check["high"] <= delta).all())
    if not confirmed:
        warnings.warn(
            f"scale {scale:g} is not confirmed: on fresh seeds, {_worst_trial(check, delta)}. "
            "Give more seeds, or take a larger scale",
            stacklevel=2,
        )
    agent = recipe(scale=scale)
    return Calibration(scale, agent, confirmed, Table(search), Table(check), delta, confidence)


def _enough(name: str, seeds: int, delta: float, confidence: float) -> int:
    seeds = check_integer(name, seeds)
    least = math.ceil(math.log((1 - confidence) / 2) / math.log1p(-delta))
    if seeds < least:
        raise ValueError(
            f"{name} must be at least {least:,}: with {seeds:,}, even no failures would not show "
            f"that the fraction is at most delta={delta:g}"
        )
    return seeds


def _failure_table(data: xr.Dataset, confidence: float) -> pd.DataFrame:
    if "audit_failures" not in data or data["audit_failures"].ndim != data["reward"].ndim:
        raise ValueError("the audit must report a dict with one number called 'failures'")
    ends = data.sel(step=data["budget"])
    sound = (ends["audit_failures"] == 0) & ends["converged"]
    runs, failures = data.sizes["seed"], (~sound).sum("seed").values.ravel()
    low, high = binomial_interval(failures, runs, confidence)
    columns = {"runs": runs, "failures": failures, "fraction": failures / runs}
    regrets = ends.get("regret", np.nan * ends["reward"])
    regret = regrets.astype(float).mean("seed", skipna=False).values.ravel()
    index = pd.MultiIndex.from_product(
        [data["scale"].values, data["mdp"].values], names=["scale", "mdp"]
    )
    return pd.DataFrame(columns | {"low": low, "high": high, "regret": regret}, index)


def _smallest_passing(search: pd.DataFrame, delta: float) -> float:
    scales = search.index.get_level_values("scale").to_numpy()
    largest_failing = scales[search["high"] > delta].max(initial=0)
    if largest_failing == scales.max():
        raise ValueError(
            f"at {largest_failing:g}, the largest of the scales, "
            f"{_worst_trial(search[scales == largest_failing], delta)}: "
            "give larger scales, or more seeds"
        )
    return float(scales[scales > largest_failing].min())


def _worst_trial(trials: pd.DataFrame, delta: float) -> str:
    worst = trials.sort_values("high").iloc[-1]
    return (
        f"{worst['failures']:,.0f} of {worst['runs']:,.0f} runs fail on mdp {worst.name[1]!r}, "
        f"which does not show a fraction of at most delta={delta:g}"
    )
