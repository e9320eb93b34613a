"""A metric against a size, with its fitted power law."""

import numpy as np
import xarray as xr
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from jaxucb.analysis.scaling import fit_power_law
from jaxucb.analysis.selection import Unit, panels, restored
from jaxucb.analysis.series import Across, Series, along_parameter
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
    set_scales,
    shown_name,
    styles_on,
)

_MOST_TICKS = 8


def plot_scaling(
    data: xr.Dataset,
    across: Across,
    metric: str | None = None,
    *,
    step: int | None = None,
    confidence: float = 0.95,
    unit: Unit = "steps",
    fit: bool = True,
    xscale: Scale = "log",
    yscale: Scale = "log",
    labels: Labels | None = None,
    styles: Styles | None = None,
    ax: PanelAxes | None = None,
) -> Figure:
    """Each agent's mean, or its median stopping time, against one parameter.

        jaxucb.plot_scaling(data, {"size": [10, 20, 30]}, unit="episodes")

    A median, or the upper end of its interval, that lies beyond the budget is an arrow there.

    Args:
        data: the result of `sweep` or `tune`, or a selection from it.
        across: one parameter of the models or of a `grid`, as for `fit_scaling`. The models share
            a panel, except that a hyper-parameter has a panel for each.
        metric, step, confidence, unit: as for `summary`.
        fit: whether to draw the law of `fit_scaling`, and give its exponent in the legend.
        xscale, yscale, labels, styles, ax: as for `plot_regret`.

    Returns:
        The figure.
    """
    check_scales(xscale, yscale)
    data = restored(data)
    models = panels(data, metric)
    first = models[0]
    if isinstance(across, str) and across == "step":
        raise ValueError("to plot against the steps, use plot_regret(data, loglog=True)")
    laws = along_parameter(data, models, across, step, unit)
    parameter, *others = laws[0].sizes
    if others:
        raise ValueError(f"a plot is across one parameter, not {len(others) + 1}")
    estimates = [central_estimate(law.runs, confidence, censored=first.censored) for law in laws]
    fits = [
        fit_power_law(law, confidence, resamples=0, censored=first.censored)[0] if fit else None
        for law in laws
    ]
    mdps = list(dict.fromkeys(law.mdp for law in laws))
    figure, all_axes = axes_for(ax, len(mdps))
    looks = styles_on(all_axes, [law.agent for law in laws], styles)
    for axes, mdp in zip(all_axes, mdps, strict=True):
        set_scales(axes, xscale, yscale)
        own = [index for index, law in enumerate(laws) if law.mdp == mdp]
        for index in own:
            law = laws[index]
            style = {"label": shown_name(law.agent, labels)} | looks[law.agent]
            _draw(axes, law, estimates[index], fits[index], style)
        band = band_description("median" if first.censored else "mean", first.seeds, confidence)
        up = first.metric, metric_title(first, unit)
        describe(axes, mdp or "", (parameter, parameter), up, band, labels)
        _mark_sizes(axes, np.unique(np.concatenate([laws[i].sizes[parameter] for i in own])))
        notes = [CENSORED_NOTE] if any(np.isinf(estimates[i].high).any() for i in own) else []
        notes += off_scale_notes(
            axes, [laws[i].agent for i in own], [estimates[i].value for i in own]
        )
        for panel in models:
            if mdp in (None, panel.mdp):
                read, values = panel.at(step)
                place = "" if mdp else f"{panel.mdp}, "
                notes += [place + note for note in run_notes(panel, values, read)]
        add_notes(axes, notes)
        if fit and len(mdps) > 1:  # Each panel has exponents of its own.
            add_legend(figure, [axes], callers=True)
    if not fit or len(mdps) == 1:
        add_legend(figure, all_axes, callers=ax is not None)
    return figure


def _draw(
    axes: Axes,
    law: Series,
    estimate: Estimate,
    fit: Float[np.ndarray, " column"] | None,
    style: LineStyle,
) -> None:
    (sizes,) = law.sizes.values()
    order = np.argsort(sizes)
    sizes, estimate = sizes[order], Estimate(*np.array(estimate)[:, order])
    line = draw_points(axes, sizes, estimate, law.limits[order], style)
    if fit is not None and np.isfinite(fit[0]):
        exponent, _, _, coefficient, _ = fit
        fitted = sizes[np.isfinite(estimate.value)]
        x = np.geomspace(fitted[0], fitted[-1])
        axes.plot(x, coefficient * x**exponent, color=line.get_color(), linewidth=4, alpha=0.2)
        extent = f", {fitted[0]:,g} to {fitted[-1]:,g}" if len(fitted) < len(sizes) else ""
        line.set_label(f"{line.get_label()} (exponent {exponent:z.2f}{extent})")


def _mark_sizes(axes: Axes, sizes: Float[np.ndarray, " size"]) -> None:
    """Label the sizes themselves: a logarithmic axis from 10 to 50 has one tick of its own."""
    if len(sizes) <= _MOST_TICKS:
        axes.set_xticks(sizes, [f"{size:,g}" for size in sizes])
        axes.xaxis.set_minor_formatter(NullFormatter())
