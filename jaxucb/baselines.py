"""Every suitable built-in agent, tuned on some seeds and compared on others."""

import dataclasses
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from jaxucb.agents.protocol import Agent
from jaxucb.analysis.comparison import ComparisonTable, comparison_table
from jaxucb.analysis.ranking import NAME_THE_METRIC, are_best, more_is_better, ranking_metric
from jaxucb.analysis.selection import Panel, by_agent, check_metric, panels
from jaxucb.analysis.tuning import pick, picked
from jaxucb.checks import check_choice, check_integer
from jaxucb.constrained import ConstrainedMDP
from jaxucb.plotting.curves import plot_regret
from jaxucb.simulation import StoppingRule
from jaxucb.simulation.budget import Length, Points
from jaxucb.sweeps.arguments import (
    Agents,
    Budget,
    Models,
    Seeds,
    read_agents,
    read_models,
    read_seeds,
)
from jaxucb.sweeps.default_grids import BASELINES, default_grid
from jaxucb.sweeps.driver import sweep
from jaxucb.sweeps.grids import Grid, labelled
from jaxucb.sweeps.hardware import local_hardware
from jaxucb.sweeps.programs import require_room_for_one_run
from jaxucb.sweeps.study import Study

_Entries: TypeAlias = dict[str, Agent | Grid]

TUNING_SEEDS = 20
FIRST_TUNING_SEED = 10**9
"""Far from the seeds that are reported, so that either kind can grow without meeting the other."""


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare_baselines` returns. It prints as its table, with the agents left out.

    Attributes:
        data: each agent at its best setting on the held-out seeds, laid out as `tune` returns it.
            The best agent is first.
        tuning: every setting on the tuning seeds, as `sweep` returns it.
        left_out: why each baseline that is missing does not suit, by name.
        maximize: whether more of the metric is better.
    """

    data: xr.Dataset
    tuning: xr.Dataset
    left_out: dict[str, str]
    maximize: bool

    def table(self, **options: Any) -> ComparisonTable:
        """The `comparison_table` of the metric that was tuned, with the settings picked.

        Args:
            **options: those of `comparison_table`.

        Returns:
            The table, with `to_latex` and `to_markdown`.
        """
        tuned = {"metric": self.data.attrs["tuned_by"], "maximize": self.maximize}
        defaults: dict[str, Any] = {"settings": True} | ({} if "metric" in options else tuned)
        return comparison_table(self.data, **defaults | options)

    def plot(self, **options: Any) -> Figure:
        """The curves of the metric that was tuned; for the reward, of its average so far.

        Args:
            **options: those of `plot_regret`.

        Returns:
            The figure.
        """
        metric = self.data.attrs["tuned_by"]
        tuned: dict[str, Any] = {"metric": metric, "average": metric == "reward"}
        return plot_regret(self.data, **options if "metric" in options else tuned | options)

    def __repr__(self) -> str:
        return "\n\n".join([self.table().to_markdown(), *left_out_lines(self.left_out)])

    _repr_markdown_ = __repr__


def left_out_lines(left_out: Mapping[str, str]) -> list[str]:
    """A sentence for each reason, which names the agents that were left out for it."""
    names: dict[str, list[str]] = {}
    for name, reason in left_out.items():
        names.setdefault(re.sub(f"^{name} ", "it ", reason), []).append(name)
    return [f"Left out {', '.join(group)}: {reason}." for reason, group in names.items()]


def compare_baselines(
    mdps: Models,
    agents: Agents | None = None,
    *,
    seeds: Seeds,
    steps: Length | None = None,
    episodes: Length | None = None,
    baselines: Iterable[str] | None = None,
    tuning_seeds: int = TUNING_SEEDS,
    metric: str | None = None,
    maximize: bool | None = None,
    record: Points = None,
    stop: StoppingRule | None = None,
    policy: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Comparison:
    """Tune every built-in agent that suits the models, and compare them on held-out seeds.

    Each agent's `default_grid` runs on the tuning seeds, and `tune`'s rule picks a setting for each
    model. Only the picks then run on `seeds`. On a CPU the two stages share their compilations.

    Args:
        mdps: as for `sweep`. A baseline must suit all of them, or is left out with the reason.
        agents: your own agents and `grid`s, as for `sweep`, which are tuned in the same way. One
            with a baseline's name replaces it.
        seeds: those to report: how many, counting from 0; or the seeds themselves.
        steps, episodes: each run's budget.
        baselines: the names of the built-in agents to try. By default all that learn to earn
            reward, and `uniform`.
        tuning_seeds: how many seeds pick the settings. They count from 10^9.
        metric, maximize: what to tune by, as for `tune`.
        record, stop, policy, checkpoint, progress: as for `sweep`.

    Returns:
        The comparison, with its `data`, `table()`, `plot()` and the agents `left_out`.

    Example:
        >>> river = jaxucb.envs.river_swim(4, horizon=8)
        >>> found = jaxucb.compare_baselines(
        ...     river, baselines=["uniform", "ucrl2"], seeds=10, episodes=100, progress=False
        ... )
        >>> list(found.left_out)
        ['ucrl2']
    """
    budget, reported = (steps, episodes, record), read_seeds(seeds)
    tuning = FIRST_TUNING_SEED + np.arange(check_integer("tuning_seeds", tuning_seeds, most=10**6))
    if (shared := np.intersect1d(reported, tuning)).size:
        raise ValueError(f"seed {shared[0]} is a tuning seed, so it cannot be reported")
    own = _by_algorithm(agents)
    models = [model.environment.model for model in read_models(mdps, budget)]
    constrained = any(isinstance(model, ConstrainedMDP) for model in models)
    if constrained and metric is None and stop is None:
        raise ValueError(NAME_THE_METRIC)
    names = _candidates(models) if baselines is None else baselines
    entries, left_out = _suitable(names, own, mdps, budget, stop)
    if not (entries := own | entries):
        raise ValueError(" ".join(["no baseline suits.", *left_out_lines(left_out)]))
    if metric is not None:
        check_metric(metric, Study(entries, mdps, 1, budget, stop=stop))
        more_is_better(metric, maximize)

    def swept(entries: _Entries, seeds: np.ndarray) -> xr.Dataset:
        return sweep(
            entries,
            mdps,
            seeds=seeds,
            steps=steps,
            episodes=episodes,
            record=record,
            stop=stop,
            policy=policy,
            checkpoint=checkpoint,
            progress=progress,
        )

    trials = swept(entries, tuning)
    metric = ranking_metric(trials, metric)
    maximize = more_is_better(metric, maximize)
    left_out |= {name: why for name, why in _failed(trials, metric).items() if name not in own}
    sound = ~np.isin(by_agent(trials, "algorithm"), list(left_out))
    with warnings.catch_warnings():
        # The table marks such picks, and in a model with no noise most agents have one.
        warnings.filterwarnings("ignore", "a wider grid may do better")
        picks = pick(trials.isel(agent=sound) if sound.any() else trials, metric, None, maximize)
    chosen = {name: _only(name, entries[name], picks.chosen) for name in picks.algorithms}
    data = picked(swept(chosen, reported), picks)
    places = sum(_places(panel, maximize) for panel in panels(data, metric))
    return Comparison(data.isel(agent=np.argsort(places, stable=True)), trials, left_out, maximize)


def _by_algorithm(agents: Agents | None) -> _Entries:
    if agents is None or agents == {}:
        return {}
    name = read_agents(agents)[0].algorithm
    return dict(agents) if isinstance(agents, Mapping) else {name: agents}


def _candidates(models: list[object]) -> list[str]:
    """The tabular baselines, and those of the models' own families."""
    return [
        name
        for name, baseline in BASELINES.items()
        if baseline.model is None or any(isinstance(model, baseline.model) for model in models)
    ]


def _suitable(
    names: Iterable[str],
    own: _Entries,
    mdps: Models,
    budget: Budget,
    stop: StoppingRule | None,
) -> tuple[_Entries, dict[str, str]]:
    """The default grids of the baselines that can run in every model, and why the rest cannot."""
    suitable, left_out = {}, {}
    for name in [names] if isinstance(names, str) else names:
        recipe = BASELINES[check_choice("a baseline", name, BASELINES)].recipe
        if name in own:
            continue
        if reason := _objection(recipe, mdps, budget, stop):
            left_out[name] = reason
        else:
            suitable[name] = default_grid(recipe)
    return suitable, left_out


def _objection(
    recipe: Callable[[], Agent], mdps: Models, budget: Budget, stop: StoppingRule | None
) -> str | None:
    """Why a sweep would refuse this agent, if it would."""
    try:
        require_room_for_one_run(Study(recipe(), mdps, 1, budget, stop=stop), local_hardware())
    except ValueError as error:
        # The cause leaves out which agent and model it was.
        return str(error.__cause__ or error)
    return None


def _failed(trials: xr.Dataset, metric: str) -> dict[str, str]:
    """The algorithms of which no setting can be picked in some model."""
    algorithms = np.array(by_agent(trials, "algorithm"))
    failed: dict[str, str] = {}
    for panel in panels(trials, metric):
        sound = algorithms[panel.not_finite(panel.at(None)[1]) == 0]
        reason = f"in {panel.mdp}, each setting had a tuning run whose {metric} is not finite"
        failed |= dict.fromkeys(np.setdiff1d(algorithms, sound).tolist(), reason)
    return failed


def _only(name: str, entry: Agent | Grid, labels: np.ndarray) -> Agent | Grid:
    """`entry`, without the members of a grid that are not among `labels`."""
    if not isinstance(entry, Grid):
        return entry
    members = tuple(member for member in entry.members if labelled(name, member[0]) in labels)
    return dataclasses.replace(entry, members=members)


def _places(panel: Panel, maximize: bool) -> np.ndarray:
    """Each agent's place in one model, from 0 for the best."""
    left = list(range(len(panel.agents)))
    order = [
        left.pop(are_best(panel, np.array(left), None, maximize).argmax()) for _ in panel.agents
    ]
    return np.argsort(order)
