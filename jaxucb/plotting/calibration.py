"""How often runs fail at each scale of a calibration."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from jaxucb.analysis.calibration import Calibration
from jaxucb.plotting.style import (
    BAND,
    Labels,
    LineStyle,
    PanelAxes,
    Styles,
    add_legend,
    axes_for,
    describe,
    shown_name,
    styles_on,
)


def plot_calibration(
    found: Calibration | Mapping[str, Calibration],
    *,
    labels: Labels | None = None,
    styles: Styles | None = None,
    ax: PanelAxes | None = None,
) -> Figure:
    """The fraction of runs that fail at each scale tried, in its interval, against `delta`.

    A star marks the scale found, at its fraction on the fresh seeds.

    Args:
        found: the result of `calibrate`, or a dict of them by name, for the same models.
        labels, styles, ax: as for `plot_regret`. The axes are named "scale" and "fraction".

    Returns:
        The figure.
    """
    named = found if isinstance(found, Mapping) else {"Search": found}
    if not named or not all(isinstance(entry, Calibration) for entry in named.values()):
        raise ValueError("found must be the result of calibrate, or a dict of them by name")
    first, *others = named.values()
    mdps = first.check.index.unique("mdp").tolist()
    if any(set(other.check.index.unique("mdp")) != set(mdps) for other in others):
        raise ValueError("calibrations that share a figure must be for the same mdps")
    levels = " or ".join(dict.fromkeys(f"{100 * each.confidence:g}%" for each in named.values()))
    figure, all_axes = axes_for(ax, len(mdps))
    looks = styles_on(all_axes, list(named), styles)
    for axes, mdp in zip(all_axes, mdps, strict=True):
        for name, each in named.items():
            trials, fresh = each.search.xs(mdp, level="mdp"), each.check.loc[each.scale, mdp]
            options: LineStyle = {"label": shown_name(name, labels)} | looks[name]
            color = axes.plot(trials.index, trials["fraction"], **options)[0].get_color()
            axes.fill_between(trials.index, trials["low"], trials["high"], color=color, **BAND)
            verdict = "confirmed" if each.confirmed else "not confirmed"
            label = f"{shown_name(name, labels)}: {each.scale:.3g}, {verdict}"
            axes.plot(each.scale, fresh["fraction"], "*", color=color, markersize=14, label=label)
        for delta in dict.fromkeys(each.delta for each in named.values()):
            axes.axhline(delta, color="0.5", linewidth=1, label=f"delta = {delta:g}")
        up = "fraction", "Fraction of runs that fail"
        describe(axes, mdp, ("scale", "scale"), up, f"({levels} interval)", labels)
        axes.set_xscale("log")
    add_legend(figure, all_axes, callers=ax is not None)
    return figure
