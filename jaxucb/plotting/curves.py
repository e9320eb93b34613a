"""Mean curves of a sweep's result, with a panel for each model."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxucb.analysis.selection import Panel, Unit, default_curve, panels
from jaxucb.analysis.statistics import Estimate, mean_interval, sample_quantiles, share_solved
from jaxucb.checks import check_choice
from jaxucb.plotting.estimates import (
    band_description,
    metric_title,
    off_scale_notes,
    run_notes,
)
from jaxucb.plotting.style import (
    BAND,
    Labels,
    LineStyle,
    PanelAxes,
    Scale,
    Styles,
    add_legend,
    add_notes,
    axes_for,
    check_scales,
    describe,
    marked_points,
    set_scales,
    set_steps_per_unit,
    shown_name,
    styles_on,
)


def plot_regret(
    data: xr.Dataset,
    metric: str | None = None,
    *,
    confidence: float = 0.95,
    quantiles: Sequence[float] | None = None,
    unit: Unit = "steps",
    average: bool | None = None,
    loglog: bool = False,
    xscale: Scale | None = None,
    yscale: Scale | None = None,
    labels: Labels | None = None,
    styles: Styles | None = None,
    ax: PanelAxes | None = None,
) -> Figure:
    """Each agent's mean curve over seeds, in a band. Faulty runs are named under the panel.

    A run that has stopped counts with its last value. So a curve is faint from the first stop on,
    and ends in a bar where the last run has stopped.

    Args:
        data: the result of `sweep` or `tune`, or a selection from it.
        metric: any variable with one number for each run and step. By default "regret" if every
            model has a known optimum, and otherwise "reward". "stopped_at" draws the share of the
            runs that have stopped by each step.
        confidence: the level of the band at each step: a Student t interval for a mean, and a
            Clopper-Pearson interval for a share.
        quantiles: two levels, such as (0.1, 0.9), for a band of the runs' spread instead.
        unit: "steps" or "episodes", for the horizontal axis. Where episodes end at terminal states,
            each run is interpolated between its recorded points.
        average: whether to divide the metric by the steps or episodes so far. By default, only the
            reward is divided, and only if no `metric` is named: its totals look alike.
        loglog: whether both axes are logarithmic.
        xscale, yscale: "linear", "log" or "symlog", for one axis, whatever `loglog` says.
        labels: the text to show for an agent, a model, the metric or the unit, by its name. It is
            passed to Matplotlib as it is, so it may hold mathematics.
        styles: by agent, options of `Axes.plot` that replace the defaults.
        ax: the Axes to draw on, one for each mdp. By default those of a new pyplot figure.

    Returns:
        The figure.
    """
    if quantiles is not None and np.shape(quantiles) != (2,):
        raise ValueError(f"quantiles must be two levels, such as (0.1, 0.9), not {quantiles!r}")
    check_scales(xscale, yscale)
    if loglog:
        xscale, yscale = xscale or "log", yscale or "log"
    by_ratio = xscale in ("log", "symlog")
    models = panels(data, default_curve(data) if metric is None else metric)
    if check_choice("average", average, (None, False, True)) is None:
        average = metric is None and models[0].metric == "reward"
    if unit == "episodes":
        models = [panel.by_episode() for panel in models]
    if average:
        models = [panel.averaged(unit) for panel in models]
    lengths = [panel.steps_in(unit) for panel in models]
    curves = [_curves(panel, confidence, quantiles) for panel in models]
    figure, all_axes = axes_for(ax, len(models))
    looks = styles_on(all_axes, models[0].agents, styles)
    for axes, panel, bands, length in zip(all_axes, models, curves, lengths, strict=True):
        times = panel.steps / length
        for a, (agent, band) in enumerate(zip(panel.agents, bands, strict=True)):
            style: LineStyle = {
                "label": shown_name(agent, labels, _tuned_name(models, a)),
                "markevery": marked_points(times, (a + 0.5) / len(bands), by_ratio),
            }
            stops = np.array([np.inf]) if panel.censored else panel.stopped_at[a] / length
            _draw_curve(axes, times, band, stops, style | looks[agent])
        set_scales(axes, xscale, yscale)
        set_steps_per_unit(axes, length)
        if axes.get_xscale() == "linear":
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=True))
        title, statistic = metric_title(panel, unit), "mean"
        if panel.censored:
            title, statistic = "Runs solved", "share"
        if average:
            title += f" per {unit[:-1]} so far"
        meaning = band_description(statistic, panel.seeds, confidence, quantiles)
        describe(axes, panel.mdp, (unit, unit.capitalize()), (panel.metric, title), meaning, labels)
        hidden = off_scale_notes(axes, panel.agents, [band.value for band in bands])
        add_notes(axes, run_notes(panel, panel.values, panel.steps[-1]) + hidden)
    add_legend(figure, all_axes, callers=ax is not None)
    return figure


def _curves(panel: Panel, confidence: float, quantiles: Sequence[float] | None) -> list[Estimate]:
    if panel.censored and quantiles is not None:
        raise ValueError("a share of the runs has no quantiles: summary gives the stopping times'")
    estimate = share_solved if panel.censored else mean_interval
    curves = [estimate(runs, confidence) for runs in panel.values]
    if quantiles is None:
        return curves
    spreads = (sample_quantiles(runs, quantiles) for runs in panel.values)
    return [Estimate(curve.value, *spread) for curve, spread in zip(curves, spreads, strict=True)]


def _draw_curve(
    axes: Axes,
    times: Float[np.ndarray, " step"],
    band: Estimate,
    stops: Float[np.ndarray, " seed"],
    style: LineStyle,
) -> None:
    """A mean in its band. Held values flatten it, which must not look like learning."""
    stops = np.where(np.isnan(stops), np.inf, stops)
    running, end = times <= stops.min(), np.searchsorted(times, stops.max()) + 1
    (line,) = axes.plot(times, np.where(running, band.value, np.nan), **style)
    color = line.get_color()
    axes.fill_between(times[:end], band.low[:end], band.high[:end], color=color, **BAND)
    if not running.all():
        held = slice(max(running.sum() - 1, 0), end)
        faint: LineStyle = style | {"alpha": 0.4, "label": "_", "marker": ""}
        axes.plot(times[held], band.value[held], **faint)
        if end <= len(times):
            axes.plot(times[end - 1], band.value[end - 1], "|", color=color, markersize=10, mew=2)


def _tuned_name(models: list[Panel], agent: int) -> str:
    """An agent's name, with its tuned setting if that is the same in all the models."""
    name = models[0].agents[agent]
    chosen = {panel.chosen[agent] if panel.chosen else name for panel in models}
    return chosen.pop() if len(chosen) == 1 else f"{name} (tuned for each mdp)"
