"""A heat map of the visits to each state, with a panel for each model."""

import matplotlib
import numpy as np
import xarray as xr
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxucb.analysis.selection import (
    by_agent,
    each_model,
    not_converged,
    restored,
    stopping_times,
)
from jaxucb.plotting.estimates import (
    count_notes,
    count_of_seeds,
)
from jaxucb.plotting.style import (
    Labels,
    PanelAxes,
    add_notes,
    axes_for,
    shown_name,
)

_ROW_INCHES = 0.22


def plot_visits(
    data: xr.Dataset, *, log: bool = True, labels: Labels | None = None, ax: PanelAxes | None = None
) -> Figure:
    """A heat map of each agent's mean visits to each state, over the whole run.

    Args:
        data: the result of `sweep` or `tune`, or a selection from it.
        log: whether colours are logarithmic. A state that no run visited is then left blank.
        labels, ax: as for `plot_regret`.

    Returns:
        The figure.
    """
    data = restored(data)
    models = each_model(data)
    tables = [_mean_visits(model) for model in models]
    figure, all_axes = axes_for(ax, len(models))
    agents = [str(agent) for agent in by_agent(data, "agent")]
    for axes, model, visits in zip(all_axes, models, tables, strict=True):
        norm = LogNorm() if log else Normalize(vmin=0)
        colors = matplotlib.colormaps["cividis"]
        image = axes.imshow(visits, colors, norm, aspect="auto", interpolation="nearest")
        seeds = data.sizes["seed"]
        title = shown_name("visits", labels, "Visits in a run")
        meaning = f"(mean of {count_of_seeds(seeds)}{'; blank: none' if log else ''})"
        axes.figure.colorbar(image, ax=axes, label=f"{title}\n{meaning}")
        axes.set_yticks(range(len(agents)), [shown_name(agent, labels) for agent in agents])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        _name_states(axes, model, labels)
        axes.set(
            xlabel=shown_name("state", labels, "State"),
            title=shown_name(str(model["mdp"].item()), labels),
        )
        stopped = np.isfinite(stopping_times(model)).sum(axis=1)
        notes = count_notes(agents, not_converged(model), "not converged", seeds)
        add_notes(axes, notes + count_notes(agents, stopped, "stopped, so visit less", seeds))
    if ax is None:
        # Every panel carries the agents' names.
        rows, columns = all_axes[0].get_gridspec().get_geometry()  # type: ignore[union-attr]
        names = max(label.get_window_extent().width for label in all_axes[0].get_yticklabels())
        figure.set_figwidth(figure.get_figwidth() + columns * names / figure.dpi)
        figure.set_figheight(max(figure.get_figheight(), rows * (1 + _ROW_INCHES * len(agents))))
    return figure


def _name_states(axes: Axes, model: xr.Dataset, labels: Labels | None) -> None:
    """Label the x-axis with the states' names, if they have any: all of them, or evenly spaced."""
    names = [name for name in np.ravel(model.coords.get("state_name", [])) if name]
    if names:
        ticks = range(0, len(names), -(-len(names) // 20))
        axes.set_xticks(ticks, [shown_name(names[tick], labels) for tick in ticks], rotation=90)


def _mean_visits(model: xr.Dataset) -> Float[np.ndarray, "agent state"]:
    """The means over seeds, without the padding that larger models in the sweep have added."""
    name = model["mdp"].item()
    states = int(model.coords.get("states", model.sizes.get("state", 0)))
    if "visits" not in model or not states:
        raise ValueError(f"the data has no visits for mdp {name!r}")
    if model.sizes.get("state", 0) < states:
        raise ValueError(
            f"states are numbered by position, so mdp {name!r} needs all {states:,}: "
            "to show some, set the limits of the axes"
        )
    visits = model["visits"].isel(state=slice(states))
    by_state = visits.sum(set(visits.dims) - {"agent", "seed", "state"}, skipna=False)
    return by_state.astype(np.float64).mean("seed", skipna=False).transpose("agent", "state").values
