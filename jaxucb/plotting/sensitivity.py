"""A metric against a hyper-parameter, with a panel for each model."""

import numpy as np
import xarray as xr
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxucb.analysis.ranking import known_direction
from jaxucb.analysis.selection import (
    CHOSEN,
    Unit,
    agents_along,
    by_agent,
    hyper_parameters,
    is_set,
    panels,
    restored,
)
from jaxucb.analysis.statistics import Estimate, central_estimate
from jaxucb.plotting.estimates import (
    CENSORED_NOTE,
    band_description,
    draw_points,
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
    plain,
    set_scales,
    shown_name,
    styles_on,
)

_LOGARITHMIC_RATIO = 10


def plot_sensitivity(
    data: xr.Dataset,
    parameter: str,
    metric: str | None = None,
    *,
    step: int | None = None,
    confidence: float = 0.95,
    unit: Unit = "steps",
    log: bool | None = None,
    xscale: Scale | None = None,
    yscale: Scale | None = None,
    labels: Labels | None = None,
    styles: Styles | None = None,
    ax: PanelAxes | None = None,
) -> Figure:
    """The mean at one step, or the median stopping time, against a hyper-parameter of a `grid`.

    There is a line for each algorithm and setting of its other hyper-parameters. An agent that does
    not vary this one is a level line, at its best setting if it has several and the metric is
    built in.

    Args:
        data: the result of `sweep`, or a selection from it.
        parameter: the hyper-parameter's name.
        metric, step, confidence, unit: as for `summary`.
        log: whether its axis is logarithmic, but for a linear stretch that reaches a value of 0.
            By default, if its values span a factor of 10.
        xscale, yscale: as for `plot_regret`. An `xscale` overrides `log`.
        labels, styles, ax: as for `plot_regret`; lines go by the legend's names.

    Returns:
        The figure.
    """
    check_scales(xscale, yscale)
    log = xscale != "linear" if xscale else log
    data = restored(data)
    if CHOSEN in data.coords:
        raise ValueError("tuned data has one setting of each algorithm: plot the result of sweep")
    if parameter not in (varied := hyper_parameters(data)):
        raise ValueError(
            f"no grid varied {parameter!r}; the data's hyper-parameters are: "
            f"{', '.join(varied) or 'none'}"
        )
    settings, lines = by_agent(data, parameter), agents_along(data, parameter)
    models = panels(data, metric)
    censored = models[0].censored
    finals = [panel.at(step, unit) for panel in models]
    estimates = [central_estimate(values.T, confidence, censored=censored) for _, values in finals]
    figure, all_axes = axes_for(ax, len(models))
    looks = styles_on(all_axes, list(lines), styles)
    for axes, panel, (read, values), estimate in zip(
        all_axes, models, finals, estimates, strict=True
    ):
        positions, limit = _set_parameter_axis(axes, settings, log), read // panel.steps_in(unit)
        notes = [CENSORED_NOTE] if np.isinf(estimate.high[~np.isnan(positions)]).any() else []
        beaten = _beaten(data, settings, estimate.value, known_direction(panel.metric))
        for name, members in lines.items():
            if members[0] in beaten:
                continue
            style = {"label": shown_name(name, labels)} | looks[name]
            members = sorted(members, key=positions.__getitem__)
            own = Estimate(*np.array(estimate)[:, members])
            if is_set(settings[members[0]]):
                draw_points(axes, positions[members], own, np.full(len(members), limit), style)
            else:
                _draw_level(axes, own, limit, style)
                notes += [f"{name}: beyond the budget"] * bool(np.isinf(own.value[0]))
        title = metric_title(panel, unit) + ("" if censored else f" at {unit[:-1]} {limit:,}")
        band = band_description("median" if censored else "mean", panel.seeds, confidence)
        describe(axes, panel.mdp, (parameter, parameter), (panel.metric, title), band, labels)
        set_scales(axes, None, yscale)
        hidden = off_scale_notes(axes, panel.agents, list(estimate.value))
        add_notes(axes, notes + run_notes(panel, values, read) + hidden)
    add_legend(figure, all_axes, callers=ax is not None)
    return figure


def _beaten(
    data: xr.Dataset,
    settings: list[str | float],
    values: Float[np.ndarray, " agent"],
    maximize: bool | None,
) -> set[int]:
    """The agents without this setting that another of the same algorithm does better than."""
    if maximize is None:
        return set()
    algorithms = by_agent(data, "algorithm")
    levels = [a for a in np.argsort(-values if maximize else values) if not is_set(settings[a])]
    best = {algorithms[agent]: agent for agent in reversed(levels)}
    return set(levels) - set(best.values())


def _draw_level(axes: Axes, estimate: Estimate, limit: float, style: LineStyle) -> None:
    """One estimate across the panel. A censored band ends at the limit."""
    value, low, high = np.ravel(estimate)
    across = axes.get_yaxis_transform()
    level = [np.nan if np.isinf(value) else value] * 2
    style = style | {"marker": "", "transform": across}
    (line,) = axes.plot([0, 1], level, **style)
    low, high = np.nan_to_num([low, high], nan=np.nan, posinf=limit)
    axes.fill_between([0, 1], low, high, color=line.get_color(), transform=across, **BAND)


def _set_parameter_axis(
    axes: Axes, settings: list[str | float], log: bool | None
) -> Float[np.ndarray, " agent"]:
    """Scale or label the horizontal axis, and return each agent's position on it."""
    if any(isinstance(setting, str) for setting in settings):
        names = [str(name) for name in dict.fromkeys(settings) if is_set(name)]
        axes.set_xticks(range(len(names)), [plain(name) for name in names])
        return np.array([names.index(str(name)) if name in names else np.nan for name in settings])
    positions = np.array(settings, float)
    sizes = np.abs(positions[np.abs(positions) > 0])
    if sizes.size and (sizes.max() >= _LOGARITHMIC_RATIO * sizes.min() if log is None else log):
        if (positions <= 0).any():
            axes.set_xscale("symlog", linthresh=sizes.min())
        else:
            axes.set_xscale("log")
    return positions
