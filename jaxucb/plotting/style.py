"""What the plots share: axes, styles, legends, and users' names as plain text."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxucb.analysis.escaping import latex_text
from jaxucb.checks import check_choice

LineStyle: TypeAlias = dict[str, Any]
"""Options of `Axes.plot`."""

Styles: TypeAlias = Mapping[str, Mapping[str, Any]]
Labels: TypeAlias = Mapping[str, str]
PanelAxes: TypeAlias = Axes | Sequence[Axes] | np.ndarray
Scale: TypeAlias = Literal["linear", "log", "symlog"]

PANEL_INCHES = (5.0, 4.0)
BAND: LineStyle = {"alpha": 0.2, "linewidth": 0}

# Okabe and Ito's colours, less the yellow. Lengths with no common factor give 385 distinct styles.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "os^Dv<P>X*p"
_MARKERS_PER_CURVE = 4
_MOST_COLUMNS = 3
_LEGEND_ROWS = 15
_MOST_NOTES = 4
_UNIT_MARK = "jaxucb-steps-per-unit-"


def plain(text: str) -> str:
    """`text` as a label that Matplotlib neither reads as mathematics nor leaves out of a legend."""
    if matplotlib.rcParams["text.usetex"]:
        return "\n".join(map(latex_text, text.splitlines()))
    if matplotlib.rcParams["text.parse_math"]:
        text = text.replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def shown_name(name: str, labels: Labels | None, default: str | None = None) -> str:
    """The caller's label for `name`, which may hold mathematics; or else the `default` as text."""
    return (labels or {}).get(name, plain(name if default is None else default))


def describe(
    axes: Axes,
    mdp: str,
    across: tuple[str, str],
    up: tuple[str, str],
    band: str,
    labels: Labels | None,
) -> None:
    """Title a panel and label its axes, each from a name in `labels` and its default text.

    `band` says what the lines and their bands are, so it stays whatever the metric is called.
    """
    xlabel, ylabel = (shown_name(name, labels, default) for name, default in (across, up))
    axes.set(title=shown_name(mdp, labels), xlabel=xlabel, ylabel=f"{ylabel}\n{plain(band)}")
    axes.grid(True, alpha=0.25)


def check_scales(xscale: Scale | None, yscale: Scale | None) -> None:
    """Refuse a scale that is not one of `Scale`."""
    for name, scale in (("xscale", xscale), ("yscale", yscale)):
        check_choice(name, scale, (None, "linear", "log", "symlog"))


def set_scales(axes: Axes, xscale: Scale | None, yscale: Scale | None) -> None:
    """Scale the axes, leaving a caller's own as they are unless asked."""
    axes.set(**{name: scale for name, scale in (("xscale", xscale), ("yscale", yscale)) if scale})


def set_steps_per_unit(axes: Axes, steps: int) -> None:
    """Record how many steps make one unit of the horizontal axis, for what is drawn there later."""
    axes.xaxis.set_gid(f"{_UNIT_MARK}{steps}")


def steps_per_unit(axes: Axes) -> int:
    """How many steps make one unit of the horizontal axis."""
    mark = axes.xaxis.get_gid() or ""
    return int(mark.removeprefix(_UNIT_MARK)) if mark.startswith(_UNIT_MARK) else 1


def styles_on(axes: list[Axes], names: list[str], given: Styles | None) -> dict[str, LineStyle]:
    """Each name's style, with the caller's options over the defaults."""
    # Going on from the lines already there keeps a second call on the same axes distinct.
    defaults = line_styles(names, first=len(axes[0].get_legend_handles_labels()[0]))
    return {
        name: style | normalize_kwargs(dict((given or {}).get(name, {})), Line2D)
        for name, style in defaults.items()
    }


def line_styles(names: Iterable[str], first: int = 0) -> dict[str, LineStyle]:
    """A different colour, dash and marker for each name."""
    return {
        name: {
            "color": _COLORS[index % len(_COLORS)],
            "linestyle": _DASHES[index % len(_DASHES)],
            "marker": _MARKERS[index % len(_MARKERS)],
            "markersize": 4.5,
        }
        for index, name in enumerate(dict.fromkeys(names), first)
    }


def grid_of_axes(figure: Figure, count: int) -> list[Axes]:
    """Size an empty figure for `count` panels, and add them."""
    rows = math.ceil(count / _MOST_COLUMNS)
    columns = math.ceil(count / rows)
    figure.set_size_inches(columns * PANEL_INCHES[0], rows * PANEL_INCHES[1])
    figure.set_layout_engine("constrained")
    return [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def axes_for(ax: PanelAxes | None, count: int, each: str = "mdp") -> tuple[Figure, list[Axes]]:
    """The caller's axes, one for `each` mdp or panel, or else those of a new pyplot figure."""
    if ax is None:
        # Imported late: callers with their own axes may not want pyplot or a window system.
        from matplotlib import pyplot

        figure = pyplot.figure()
        return figure, grid_of_axes(figure, count)
    axes = np.ravel(np.array(ax, object)).tolist()
    if len(axes) != count or not all(isinstance(entry, Axes) for entry in axes):
        hint = ": give that many, or select models with data.sel(mdp=...)" if each == "mdp" else ""
        raise ValueError(f"ax must be {count} Matplotlib Axes, one for each {each}{hint}")
    return axes[0].figure.figure, axes


def legend_beside(figure: Figure) -> None:
    """One legend for all the panels, in room added on the right."""
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    handles = [line for label, line in lines.items() if not str(label).startswith("_")]
    legend = figure.legend(
        handles=handles,
        loc="outside right upper",
        ncols=math.ceil(len(handles) / _LEGEND_ROWS / figure.get_figheight() * PANEL_INCHES[1]),
        frameon=False,
        handlelength=3.5,
    )
    figure.set_figwidth(figure.get_figwidth() + legend.get_window_extent().width / figure.dpi)


def marked_points(steps: Float[np.ndarray, " step"], phase: float, log: bool) -> list[int]:
    """Where a curve has markers. A `phase` from 0 to 1 staggers them, to show curves that meet."""
    places = np.log(steps) if log else steps
    shares = (np.arange(_MARKERS_PER_CURVE) + phase) / _MARKERS_PER_CURVE
    return np.unique(np.searchsorted(places, places[0] + shares * np.ptp(places))).tolist()


def add_legend(figure: Figure, axes: Sequence[Axes], *, callers: bool) -> None:
    """A legend within the first of a caller's axes, or beside those of our own figure."""
    if callers:
        axes[0].legend(handlelength=3.5, fontsize="small")
    else:
        legend_beside(figure)


def add_notes(axes: Axes, notes: Sequence[str]) -> None:
    """Say under a panel what it cannot show or should not be trusted for."""
    if notes:
        hidden = len(notes) - _MOST_NOTES
        lines = [*notes[:_MOST_NOTES], *([f"and {hidden} more"] if hidden > 0 else [])]
        axes.annotate(
            "\n".join(map(plain, lines)),
            xy=(0.5, 0),
            xycoords=axes.xaxis.label,
            xytext=(0, -3),
            textcoords="offset points",
            ha="center",
            va="top",
            fontsize="x-small",
            fontstyle="italic",
        )
