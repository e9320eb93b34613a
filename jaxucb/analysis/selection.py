"""A sweep's result, or any selection from it, read one model at a time."""

import collections
import dataclasses
from typing import Any, Literal, TypeAlias

import numpy as np
import xarray as xr
from jaxtyping import Float, Int, Shaped

from jaxucb.checks import check_choice, check_integer
from jaxucb.simulation import Status
from jaxucb.sweeps.datasets import is_per_run
from jaxucb.sweeps.study import Study
from jaxucb.sweeps.variables import RESERVED_NAMES

CHOSEN = "chosen"
"""The coordinate in which `tune` keeps the label of each setting that it picked."""

STOPPING_TIME = "stopped_at"
"""The one metric that is censored: of a run that never stopped, only a lower bound is known."""

Unit: TypeAlias = Literal["steps", "episodes"]

_AXES = ("agent", "mdp", "seed", "step")


@dataclasses.dataclass(frozen=True)
class Panel:
    """One metric in one model.

    Attributes:
        steps: those at which this model was recorded, increasing.
        values: the metric. A stopping time is inf at the steps before the run stopped.
        stopped_at: the step at which each run stopped: inf if it never did, NaN if unknown.
        horizon: the steps in an episode, or 0.
        not_converged: for each agent, how many runs; None if the data does not say.
        chosen: for each agent, the setting that `tune` picked; None if it was not tuned.
        episodes: those finished, if they end at terminal states and not at a horizon.
    """

    metric: str
    mdp: str
    agents: list[str]
    steps: Int[np.ndarray, " step"]
    values: Shaped[np.ndarray, "agent seed step"]
    stopped_at: Float[np.ndarray, "agent seed"]
    horizon: int
    not_converged: Int[np.ndarray, " agent"] | None
    chosen: list[str] | None
    episodes: Float[np.ndarray, "agent seed step"] | None = None

    @property
    def censored(self) -> bool:
        """Whether the metric is the stopping time."""
        return self.metric == STOPPING_TIME

    @property
    def seeds(self) -> int:
        """The number of runs of each agent."""
        return self.values.shape[1]

    @property
    def unconverged_agents(self) -> list[str]:
        """Those with a run that is not known to have converged."""
        counts = 0 if self.not_converged is None else self.not_converged
        return [self.agents[agent] for agent in np.flatnonzero(counts)]

    def at(
        self, step: int | None, unit: Unit = "steps"
    ) -> tuple[int, Float[np.ndarray, "agent seed"]]:
        """A recorded step, by default the last, and the values there; stopping times in `unit`."""
        step = int(self.steps[-1]) if step is None else check_integer("step", step, least=0)
        nearest = int(np.abs(self.steps - step).argmin())
        if self.steps[nearest] != step:
            raise ValueError(
                f"mdp {self.mdp!r} was not recorded at step {step:,}: "
                f"the nearest is {self.steps[nearest]:,}"
            )
        values, length = self.values[..., nearest].astype(np.float64), self.steps_in(unit)
        return step, values / length if self.censored else values

    def steps_in(self, unit: Unit) -> int:
        """How many steps make one `unit`."""
        if check_choice("unit", unit, ("steps", "episodes")) == "steps":
            return 1
        if self.episodes is not None:
            raise ValueError(
                f"the episodes of mdp {self.mdp!r} differ in length, so only its curves can be "
                "drawn against them: count in steps, or use the metric 'episodes'"
            )
        if not self.horizon:
            raise ValueError(f"mdp {self.mdp!r} has no horizon, so it has no episodes")
        return self.horizon

    def by_episode(self) -> "Panel":
        """The panel in which an episode of any length takes one step.

        Each run is interpolated between its recorded points, and stops after its last episode.
        """
        if self.episodes is None or self.censored:
            return self
        finished = self.episodes[..., -1]
        most = np.nanmax(finished, initial=1)
        counts = np.unique(np.linspace(0, most, len(self.steps) + 1).round().clip(1).astype(int))
        values = np.full((*finished.shape, len(counts)), np.nan)
        for run in zip(*np.nonzero(np.isfinite(finished)), strict=True):
            # The standard curves are sums, so they start at 0. Of others that is not known.
            first = 0 if self.metric in RESERVED_NAMES else self.values[run][0]
            values[run] = np.interp(counts, [0, *self.episodes[run]], [first, *self.values[run]])
        return dataclasses.replace(
            self, steps=counts, values=values, stopped_at=finished, horizon=1, episodes=None
        )

    def averaged(self, unit: Unit) -> "Panel":
        """The panel of each total divided by the time that it covers, which ends at a stop."""
        if self.censored:
            raise ValueError("a stopping time is not a total, so it has no average over time")
        covered = np.fmin(self.stopped_at[..., None], self.steps) / self.steps_in(unit)
        values = self.values / np.where(covered > 0, covered, np.nan)
        return dataclasses.replace(self, values=values)

    def held(self, step: int) -> Int[np.ndarray, " agent"]:
        """How many runs had stopped before `step`, so that their value there is an earlier one."""
        return ((self.stopped_at < step) & (not self.censored)).sum(axis=1)

    def unequal(self, step: int, agents: Int[np.ndarray, " candidate"]) -> bool:
        """Whether stops make these agents' totals at `step` cover unequal times or episodes."""
        held = self.held(step)[agents]
        if self.episodes is None or (held < self.seeds).any():
            return bool(held.any())
        return bool(np.ptp(self.episodes[agents, :, -1]))

    def not_finite(
        self, values: Shaped[np.ndarray, "agent seed *step"]
    ) -> Int[np.ndarray, " agent"]:
        """How many runs have an unknown value among `values`. A censored one does not count."""
        unknown = np.isnan(values) if self.censored else ~np.isfinite(values)
        return unknown.reshape(*values.shape[:2], -1).any(axis=2).sum(axis=1)


def restored(data: xr.Dataset) -> xr.Dataset:
    """`data` with the axes that selecting a single agent, model, seed or step has removed."""
    if not isinstance(data, xr.Dataset):
        raise ValueError(f"data must be the Dataset that sweep returns, not {type(data).__name__}")
    for axis in _AXES:
        if axis not in data.coords:
            if axis in ("seed", "step") or axis in data.dims:
                raise ValueError(
                    f"data has no coordinate {axis!r}: do not drop it, or average over it"
                )
            data = data.assign_coords({axis: axis})
        if axis not in data.dims:
            data = data.expand_dims(axis)
        labels = data.indexes[axis]
        if labels.empty:
            raise ValueError(f"this selection has no {axis}")
        if labels.has_duplicates:
            repeated = labels[labels.duplicated()].tolist()[0]
            raise ValueError(f"data holds {axis} {repeated!r} twice, so its runs would count twice")
    return data if data.indexes["step"].is_monotonic_increasing else data.sortby("step")


def by_agent(data: xr.Dataset, name: str) -> list[Any]:
    """A coordinate's value for each agent, also where selecting one has made it a scalar."""
    return np.broadcast_to(data[name].values, data.sizes["agent"]).tolist()


def hyper_parameters(data: xr.Dataset) -> list[str]:
    """The names of the coordinates that grids have varied."""
    others = {*RESERVED_NAMES, CHOSEN, "at_edge"}
    return [
        str(name)
        for name, coordinate in data.coords.items()
        if name not in others and coordinate.dims in [(), ("agent",)]
    ]


def is_set(setting: str | float) -> bool:
    """Whether an agent has a value of a hyper-parameter: the others have NaN or ""."""
    return setting != "" if isinstance(setting, str) else not np.isnan(setting)


def agents_along(data: xr.Dataset, parameter: str) -> dict[str, list[int]]:
    """The groups of agents that differ only in `parameter`, each under a name."""
    labels, settings = by_agent(data, "agent"), by_agent(data, parameter)
    others = {name: by_agent(data, name) for name in hyper_parameters(data) if name != parameter}
    groups = collections.defaultdict(list)
    for agent, algorithm in enumerate(by_agent(data, "algorithm")):
        fixed = ", ".join(
            f"{name}={str(values[agent]).removesuffix('.0')}"
            for name, values in others.items()
            if is_set(values[agent])
        )
        name = f"{algorithm} ({fixed})" if fixed else algorithm
        groups[name if is_set(settings[agent]) else labels[agent]].append(agent)
    return groups


def not_converged(model: xr.Dataset) -> Int[np.ndarray, " agent"] | None:
    """How many of each agent's runs in one model are not known to have converged."""
    if "converged" not in model:
        return None
    return (_by_run(model, "converged") != 1).sum(axis=1)


def stopping_times(model: xr.Dataset) -> Float[np.ndarray, "agent seed"]:
    """The step at which each run in one model stopped: inf if it never did, NaN if unknown."""
    if STOPPING_TIME not in model:
        return np.full((model.sizes["agent"], model.sizes["seed"]), np.inf)
    times = _by_run(model, STOPPING_TIME)
    # Like their curves, the times of runs that broke down are unknown: they solved nothing.
    broken = "status" in model and _by_run(model, "status") > Status.NOT_CONVERGED
    return np.where(broken, np.nan, np.where(times < 0, np.inf, times))


def _by_run(model: xr.Dataset, name: str) -> Float[np.ndarray, "agent seed"]:
    # Arithmetic and `where` spread a run's one value along the steps.
    values = model[name].astype(np.float64)
    values = values.min("step", skipna=False) if "step" in values.dims else values
    return values.transpose("agent", "seed").values


def is_constrained(data: xr.Dataset) -> bool:
    """Whether some of these runs were in a `ConstrainedMDP`, whose curves alone have this name."""
    return "sampled_violation" in data and bool(data["sampled_violation"].notnull().any())


def default_curve(*results: xr.Dataset) -> str:
    """The regret if every model has a known optimum, and otherwise the reward.

    Offline learners have no regret, and their reward is the behaviour's: theirs is "suboptimality".
    If every agent is one of pure exploration, it is "simple_regret".
    """
    if all(_all_agents_have(restored(data), "simple_regret") for data in results):
        return "simple_regret"
    if all("suboptimality" in data and "regret" not in data for data in results):
        return "suboptimality"
    known = all(
        "regret" in data and not any(_lacks(model, "regret") for model in each_model(data))
        for data in map(restored, results)
    )
    return "regret" if known or not all("reward" in data for data in results) else "reward"


def _all_agents_have(data: xr.Dataset, metric: str) -> bool:
    if metric not in data:
        return False
    return bool(data[metric].notnull().any(set(data[metric].dims) - {"agent"}).all())


def default_metric(*results: xr.Dataset) -> str:
    """The stopping time if runs could stop, as their totals then cover unequal times."""
    stops = all(STOPPING_TIME in data for data in map(restored, results)) and any(
        data.attrs.get("stop") or _agents_stopped(data) for data in map(restored, results)
    )
    return STOPPING_TIME if stops else default_curve(*results)


def _agents_stopped(data: xr.Dataset) -> bool:
    """Whether a run stopped, other than by playing the episodes that its model asks for."""
    return any(
        _episodes(model) is None and (model[STOPPING_TIME] >= 0).any() for model in each_model(data)
    )


def _episodes(model: xr.Dataset) -> Float[np.ndarray, "agent seed step"] | None:
    """The episodes finished at every step, in a model whose episodes end at terminal states."""
    counts = model.get("episodes")
    if counts is None or _horizon(model) or counts.ndim != 3 or counts.isnull().all():
        return None
    return counts.transpose("agent", "seed", "step").values


def _horizon(model: xr.Dataset) -> int:
    return int(np.max(model.coords.get("horizon", 0)))


def check_metric(metric: str, study: Study) -> None:
    """Refuse a metric that some model's runs will lack, before any of them is computed."""
    for m, model in enumerate(study.models):
        names = {
            name
            for a in range(len(study.agents))
            for name, values in study.traces[a, m].variables.items()
            if name == STOPPING_TIME or (values.ndim == 1 and not is_per_run(name))
        }
        if not isinstance(metric, str) or metric not in names:
            raise ValueError(
                f"the runs in {model.name} have no metric {metric!r}: "
                f"it must be one of {', '.join(sorted(names))}"
            )


def each_model(data: xr.Dataset) -> list[xr.Dataset]:
    """The part of `restored` data for each model."""
    return [data.isel(mdp=m) for m in range(data.sizes["mdp"])]


def panels(data: xr.Dataset, metric: str | None) -> list[Panel]:
    """The runs of each model. Without a `metric` it is the `default_metric`."""
    data = restored(data)
    metric = default_metric(data) if metric is None else metric
    if not isinstance(metric, str) or metric not in data.data_vars:
        names = ", ".join(map(str, data.data_vars))
        raise ValueError(f"metric must be one of {names}, not {metric!r}")
    if extra := [axis for axis in data[metric].dims if axis not in _AXES]:
        raise ValueError(
            f"{metric} is not one number for each run and step: select or sum along {extra[0]!r}"
        )
    if missing := [axis for axis in _AXES[:3] if axis not in data[metric].dims]:
        raise ValueError(f"{metric} must have a value for each {missing[0]}")
    return [_panel(model, metric) for model in each_model(data)]


def _lacks(model: xr.Dataset, metric: str) -> bool:
    """Whether a metric is NaN throughout a model, even in runs that did not fail."""
    failed = not_converged(model)
    if failed is None or (failed == model.sizes["seed"]).all():
        return False
    return bool(model[metric].isnull().all() and _own_steps(model).any())


def _panel(model: xr.Dataset, metric: str) -> Panel:
    name, own = str(model["mdp"].item()), _own_steps(model)
    if not own.any():
        raise ValueError(f"mdp {name!r} was not recorded at any of the selected steps")
    if _lacks(model, metric):
        raise ValueError(
            f"mdp {name!r} has no {metric}: give another metric, "
            "or select the models that have it with data.sel(mdp=[...])"
        )
    steps, times, episodes = model["step"].values[own], stopping_times(model), _episodes(model)
    if metric == STOPPING_TIME:
        values = np.where(times[..., None] > steps, np.inf, times[..., None])
    elif "step" in model[metric].dims:
        values = _while_valid(model, metric).transpose("agent", "seed", "step").values
        values = values if own.all() else values[..., own]
    else:
        values, steps = model[metric].transpose("agent", "seed").values[..., None], steps[-1:]
    return Panel(
        metric=metric,
        mdp=name,
        agents=[str(agent) for agent in by_agent(model, "agent")],
        steps=steps,
        values=values,
        stopped_at=times,
        horizon=_horizon(model),
        not_converged=not_converged(model),
        chosen=by_agent(model, CHOSEN) if CHOSEN in model.coords else None,
        episodes=None if episodes is None else episodes[..., own][..., -len(steps) :],
    )


def _while_valid(model: xr.Dataset, metric: str) -> xr.DataArray:
    """A curve, with NaN from where a run became invalid: `replans` and observers count on there."""
    if "status" not in model or "reward" not in model or is_per_run(metric):
        return model[metric]
    invalid = model["status"] > Status.NOT_FINITE
    if not invalid.any():
        return model[metric]
    return model[metric].where(~invalid | model["reward"].notnull())


def _own_steps(model: xr.Dataset) -> Shaped[np.ndarray, " step"]:
    """Which steps are this model's. At those of the others, every curve is NaN."""
    # The budget always is, so that runs that all failed cannot pass for shorter ones.
    own = np.isin(model["step"].values, model.coords.get("budget", []))
    for curve in model.data_vars.values():
        if "step" in curve.dims and curve.dtype.kind != "b" and not is_per_run(str(curve.name)):
            own |= curve.notnull().any(set(curve.dims) - {"step"}).values
    return own
