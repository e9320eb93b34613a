"""The folder that a command saves into, and what it saves and prints."""

import contextlib
import functools
import io
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import filelock
import h5netcdf
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from jaxucb.analysis.selection import CHOSEN, STOPPING_TIME, Unit, default_metric, each_model
from jaxucb.analysis.summaries import summary
from jaxucb.analysis.tables import Table, rounded
from jaxucb.analysis.tuning import picked_settings
from jaxucb.baselines import Comparison, left_out_lines
from jaxucb.files import drafted
from jaxucb.plotting.curves import plot_regret
from jaxucb.plotting.style import grid_of_axes, legend_beside, line_styles
from jaxucb.sweeps.arguments import error_context

_DEFAULT_FOLDER = "jaxucb-results"
_OUTPUTS = ("results*.nc", "tuning*.nc", "summary.csv", "summary.tex", "regret.png", "regret.pdf")
_FAULTS = ["not_finite", "not_converged"]


@contextlib.contextmanager
def claimed_folder(out: Path | None) -> Iterator[Path]:
    """A folder with no results in it, which no other command can claim meanwhile.

    The claim is a lock, which ends with its process, so a killed job can start again as it was.
    """
    folder = _fresh_folder() if out is None else out.expanduser()
    ours = out is None or not folder.exists()
    if folder.is_file():
        raise ValueError(f"--out must be a folder, but {folder} is a file")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".jaxucb.lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise ValueError(f"another jaxucb is writing to {folder}: give another --out") from None
    try:
        if earlier := [path for pattern in _OUTPUTS for path in folder.glob(pattern)]:
            raise ValueError(f"{earlier[0]} exists, and is never overwritten: give another --out")
        yield folder
    finally:
        lock.release()
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink(missing_ok=True)
            if ours:
                folder.rmdir()  # Only an empty one goes.


def _fresh_folder() -> Path:
    for number in itertools.count(1):
        folder = Path(_DEFAULT_FOLDER if number == 1 else f"{_DEFAULT_FOLDER}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def report(
    folder: Path,
    outcomes: Mapping[str, xr.Dataset | Comparison],
    metric: str | None,
    loglog: bool,
    unit: Unit = "steps",
) -> None:
    """Save the results, print and save the table, then save the plot: what is dearest first.

    A file that cannot be written stops none of the rest. One `OSError` at the end names them all.
    """
    saved: list[Path] = []
    failures: dict[str, str] = {}

    def save(name: str, write: Callable[[Path], object]) -> None:
        try:
            with drafted(folder / name, overwrite=False) as draft:
                write(draft)
        except OSError as error:
            failures[name] = error.strerror or str(error)
        else:
            saved.append(folder / name)

    results = {part: x.data if isinstance(x, Comparison) else x for part, x in outcomes.items()}
    tuned = {part: x for part, x in outcomes.items() if isinstance(x, Comparison)}
    files = {"results": results, "tuning": {part: found.tuning for part, found in tuned.items()}}
    for kind, parts in files.items():
        for part, data in parts.items():
            name = f"{kind}-{part}.nc" if len(parts) > 1 else f"{kind}.nc"
            save(name, functools.partial(_write_netcdf, data))
    metric = default_metric(*results.values()) if metric is None else metric
    with error_context(f"saved {', '.join(map(str, saved)) or 'nothing'}, but no table"):
        # Episodes that end at terminal states have no length in steps.
        units = [(data, "steps" if "episodes" in data else unit) for data in results.values()]
        table = Table(pd.concat([summary(data, metric, unit=own) for data, own in units]))
    if tuned:
        models = [model for data in results.values() for model in each_model(data)]
        table[CHOSEN] = [setting for model in models for setting in picked_settings(model)]
    brief = table.drop(columns=[name for name in _FAULTS if not table[name].any()])
    save("summary.csv", table.to_csv)
    save("summary.tex", brief.to_latex)
    _print_table(brief, metric, unit)
    for found in tuned.values():
        if lines := left_out_lines(found.left_out):
            print(f"\n{', '.join(found.data['mdp'].values)}", *lines, sep="\n")
    figure = _figure(list(results.values()), metric, loglog, unit)
    for kind in ("png", "pdf"):
        save(f"regret.{kind}", functools.partial(_write_figure, figure, kind))
    print("", *(f"Saved {path}" for path in saved), sep="\n")
    if failures:
        causes = "; ".join(dict.fromkeys(failures.values()))
        raise OSError(f"could not save {', '.join(failures)} in {folder}: {causes}")


def _write_netcdf(data: xr.Dataset, path: Path) -> None:
    # In memory first, since HDF5 crashes the process after a write that fails.
    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w", decode_vlen_strings=True) as file:
        data.dump_to_store(xr.backends.H5NetCDFStore(file, mode="w"))
    path.write_bytes(buffer.getvalue())


def _write_figure(figure: Figure, kind: str, path: Path) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=150)
    path.write_bytes(buffer.getvalue())


def _print_table(table: Table, metric: str, unit: Unit) -> None:
    if metric == STOPPING_TIME:
        print(f"\nThe share of runs solved and the {unit} that they took, with 95% intervals.")
        print("inf is beyond the budget, or an end that needs more seeds.")
    else:
        print(f"\n{metric}: the mean over seeds, its 95% interval from low to high, and quantiles")
    for mdp, rows in table.groupby(level="mdp", sort=False):
        text = rows.droplevel("mdp").rename_axis(None).to_string(float_format=rounded)
        print(f"\n{mdp}\n{text}")


def _figure(results: list[xr.Dataset], metric: str, loglog: bool, unit: Unit) -> Figure:
    figure = Figure()
    free = iter(grid_of_axes(figure, sum(data.sizes["mdp"] for data in results)))
    styles = line_styles(agent for data in results for agent in data["agent"].values.tolist())
    average = metric == "reward"
    for data in results:
        axes = list(itertools.islice(free, data.sizes["mdp"]))
        plot_regret(data, metric, unit=unit, average=average, loglog=loglog, styles=styles, ax=axes)
        axes[0].legend().remove()
    legend_beside(figure)
    return figure
