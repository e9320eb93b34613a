"""The `jaxucb` command."""

import argparse
import atexit
import contextlib
import gc
import io
import os
import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn, TypedDict

import xarray as xr

from jaxucb import ssp
from jaxucb.agents.protocol import Agent
from jaxucb.analysis.ranking import more_is_better
from jaxucb.analysis.selection import check_metric
from jaxucb.baselines import TUNING_SEEDS, Comparison, compare_baselines
from jaxucb.cli import arguments, cache, catalogue, reproduce
from jaxucb.cli.reports import claimed_folder, report
from jaxucb.simulation import Solved
from jaxucb.simulation.budget import recorded_points
from jaxucb.sweeps import hosts
from jaxucb.sweeps.arguments import Source
from jaxucb.sweeps.driver import sweep
from jaxucb.sweeps.grids import Grid
from jaxucb.sweeps.study import Study
from jaxucb.version import __version__

_EPISODES, _STEPS, _HORIZON = 250, 40_000, 20
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_AGENTS = {
    "episodic": ["ucbvi_simple", "scale=0.25", "psrl"],
    "continuing": ["ucrl2b", "scale=0.05", "psrl"],
    "ssp": ["eb_ssp", "scale=0.001", "psrl_ssp"],
}
_WHY = (
    "A scale below 1 shrinks the bonuses, which learns sooner but forgoes any proof. For a\n"
    "paper's constants, name the agent with no scale, as in --agents ucrl2. psrl samples instead."
)
_JOB = {
    "coordinator": "JAX_COORDINATOR_ADDRESS",
    "processes": "JAX_NUM_PROCESSES",
    "process_id": "JAX_PROCESS_ID",
}
_DESCRIPTION = """\
Compare exploration algorithms over many seeds. Prints a table of regret, and saves
it with a plot and the netCDF results. With no arguments it compares UCBVI, UCRL2B
and PSRL on RiverSwim. `jaxucb reproduce` reruns published experiments."""
_EXAMPLES = """\
examples:
  jaxucb --env river_swim states=12 --agents psrl ucrl2 scale=0.03,0.1,1 --steps 1e5
  jaxucb --env garnet states=20 actions=4 successors=3 --horizon 10 --episodes 500
  jaxucb --env four_rooms --baselines --seeds 100
  jaxucb --env maze.txt slip=0.2 model.npz --agents psrl --checkpoint runs --out maze"""


class _Entries(TypedDict):
    nargs: str
    action: str
    metavar: tuple[str, str]


class _Number(TypedDict):
    type: Callable[[str], int]
    metavar: str


class _Budget(TypedDict):
    steps: int | None
    episodes: int | None
    record: int | None


class _Study(_Budget):
    agents: Mapping[str, Agent | Grid]
    mdps: Mapping[str, Source]
    stop: Solved | None


class _Tuning(TypedDict):
    baselines: list[str] | None
    tuning_seeds: int
    metric: str | None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def _whole(text: str) -> int:
    # Not plain float(), which would read the thousand in 1.000 as 1.
    if not re.fullmatch(r"\d+(_\d+)*|\d+(\.\d+)?[eE]\+?\d\d?", text) or float(text) % 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number such as 1000 or 1e6")
    return int(float(text))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="jaxucb",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--list", action="store_true", help="name the agents and environments")
    parser.add_argument("--version", action="version", version=f"jaxucb {__version__}")
    entries = _Entries(nargs="+", action="extend", metavar=("NAME", "KEY=VALUE"))
    number = _Number(type=_whole, metavar="N")

    study = parser.add_argument_group("what to run")
    study.add_argument(
        "--env",
        "--envs",
        **entries,
        help="built-in environments, text maps or model files (.csv, .tsv, .tra, .mdp, .npz, "
        ".pomdp), each followed by its settings; a random family is drawn afresh for each seed "
        "(default: river_swim)",
    )
    study.add_argument(
        "--agents",
        **entries,
        help="agents, each followed by its settings; values with commas between make a grid "
        "(default: UCBVI and PSRL in episodes, UCRL2B and PSRL without resets)",
    )
    study.add_argument(
        "--baselines",
        nargs="*",
        metavar="NAME",
        help="tune every built-in agent that suits, or those named, and any grids in --agents; "
        "then compare the best settings on other seeds",
    )
    study.add_argument(
        "--tuning-seeds", **number, help=f"that pick the settings (default: {TUNING_SEEDS})"
    )
    study.add_argument(
        "--horizon", **number, help="steps in an episode (default: most environments never reset)"
    )
    study.add_argument("--seeds", **number, default=1000, help="runs of each (default: 1000)")
    study.add_argument("--steps", **number, help=f"in a run (default without resets: {_STEPS})")
    study.add_argument(
        "--episodes",
        **number,
        help=f"in a run (default: {_EPISODES}); with ssp=true, the most to play within --steps",
    )
    study.add_argument(
        "--solved",
        type=float,
        metavar="EPSILON",
        help="stop each run once its policy is this close to optimal, and report the time taken",
    )
    study.add_argument("--record", **number, help="points on each curve (default: 100)")

    output = parser.add_argument_group("output")
    output.add_argument(
        "--out",
        type=Path,
        metavar="FOLDER",
        help="must hold no earlier results (default: a new jaxucb-results, jaxucb-results-2, ...)",
    )
    output.add_argument(
        "--checkpoint", metavar="FOLDER", help="save work here; the same command then continues"
    )
    output.add_argument(
        "--metric",
        metavar="NAME",
        help="what the table and plot show: any metric that the runs have, such as gap_regret, "
        "reward or replans (default: stopped_at if runs can stop, and otherwise regret)",
    )
    output.add_argument(
        "--unit",
        choices=("steps", "episodes"),
        default="steps",
        help="how the table and plot count time (default: steps)",
    )
    output.add_argument(
        "--policy", action="store_true", help="save the policy that each run ends with"
    )
    output.add_argument("--loglog", action="store_true", help="plot on logarithmic axes")
    output.add_argument("--quiet", action="store_true", help="show no progress bar")

    job = parser.add_argument_group(
        "several hosts", "Run the same command on each. Under SLURM's srun, leave these out."
    )
    job.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    job.add_argument("--processes", **number, help="how many there are")
    job.add_argument("--process-id", **number, help="this one's, from 0; only process 0 saves")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status: 2 after an error, 130 after Ctrl-C."""
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None:
        _spare_the_garbage_collector()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot encode must not cost the table.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _warn(str(message))
            warnings.filterwarnings("always", cache.ENTRY_ERROR.pattern)
            _dispatch(words)
    except (ValueError, OSError, RuntimeError) as error:
        _say("error", " ".join(str(error).split()))
        return 2
    except KeyboardInterrupt:
        _say("interrupted", "only what a --checkpoint holds is kept")
        return 130
    return 0


def _spare_the_garbage_collector() -> None:
    """Modules and JAX's caches hold no garbage, and searching them is a tenth of a small study."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def _dispatch(words: list[str]) -> None:
    if words[:1] == ["reproduce"]:
        parser = _Parser(prog="jaxucb reproduce", description=reproduce.__doc__)
        reproduce.add_arguments(parser)
        options = parser.parse_intermixed_args(words[1:])
        cache.enable()
        reproduce.reproduce(options)
    elif (options := _parser().parse_args(words)).list:
        catalogue.print_list()
    else:
        cache.enable()
        _compare(options)


def _warn(message: str) -> None:
    if not cache.discard_damaged(message):
        _say("warning", message)


def _say(kind: str, message: object) -> None:
    print(f"jaxucb: {kind}: {message}", file=sys.stderr)


def _compare(options: argparse.Namespace) -> None:
    first = _join_hosts(options)
    with contextlib.ExitStack() as stack:
        with hosts.together(options.checkpoint):
            studies = _studies(options)
            if options.baselines is not None:
                _check_direction(options.metric)
            elif options.tuning_seeds is not None:
                raise ValueError("--tuning-seeds goes with --baselines")
            elif options.metric is not None:
                for study in studies.values():
                    _check_metric(options.metric, study)
            folder = stack.enter_context(claimed_folder(options.out)) if first else None
        shared = {
            "seeds": options.seeds,
            "checkpoint": options.checkpoint,
            "policy": options.policy,
            "progress": not options.quiet,
        }
        results: dict[str, xr.Dataset | Comparison] = {
            part: sweep(**study, **shared)
            if options.baselines is None
            else compare_baselines(**study, **shared, **_tuning(options))
            for part, study in studies.items()
        }
        if folder is not None:
            report(folder, results, options.metric, options.loglog, options.unit)
            if not options.agents and not options.env and options.baselines is None:
                print(f"\n{_WHY}")


def _tuning(options: argparse.Namespace) -> _Tuning:
    seeds = TUNING_SEEDS if options.tuning_seeds is None else options.tuning_seeds
    return _Tuning(baselines=options.baselines or None, tuning_seeds=seeds, metric=options.metric)


def _check_direction(metric: str | None) -> None:
    try:
        more_is_better(metric or "regret", None)
    except ValueError:
        raise ValueError(
            f"--baselines tunes by --metric, but cannot tell whether more {metric} is better: "
            "call jaxucb.compare_baselines with maximize="
        ) from None


def _check_metric(metric: str, study: _Study) -> None:
    budget = study["steps"], study["episodes"], study["record"]
    check_metric(metric, Study(study["agents"], study["mdps"], 1, budget, stop=study["stop"]))


def _join_hosts(options: argparse.Namespace) -> bool:
    job = {variable: getattr(options, name) for name, variable in _JOB.items()}
    if any(value is not None for value in job.values()):
        if None in job.values():
            raise ValueError("--coordinator, --processes and --process-id go together")
        if options.process_id >= options.processes:
            raise ValueError("--process-id counts from 0, and must be less than --processes")
        os.environ.update({variable: str(value) for variable, value in job.items()})
    return hosts.join_hosts()


def _studies(options: argparse.Namespace) -> dict[str, _Study]:
    """The arguments of each sweep: one, or with the default agents one for each criterion."""
    names = options.env or ["river_swim"]
    if not (options.env or options.agents) and options.horizon is None:
        names = ["river_swim", f"horizon={_HORIZON}", *(names if options.episodes is None else [])]
    parts: dict[str, dict[str, arguments.Model]] = {}
    for label, model in arguments.read_models(names, options.horizon).items():
        criterion = "episodic" if model.horizon else "continuing"
        if isinstance(model.source, ssp.SSP):
            criterion, model = "ssp", model._replace(source=_with_episodes(model.source, options))
        parts.setdefault("all" if options.agents else criterion, {})[label] = model
    return {
        part: {
            "agents": arguments.read_agents(
                options.agents or (_AGENTS[part] if options.baselines is None else []),
                [model.source for model in models.values()],
            ),
            "mdps": {label: model.source for label, model in models.items()},
            "stop": None if options.solved is None else Solved(options.solved),
            **_budget(options, list(models.values())),
        }
        for part, models in parts.items()
    }


def _with_episodes(problem: ssp.SSP, options: argparse.Namespace) -> ssp.SSP:
    if options.episodes is None:
        return problem
    if options.steps is None:
        raise ValueError("an episode with no horizon may never end, so give --steps as well")
    return ssp.SSP(problem.mdp, terminal=problem.terminal, episodes=options.episodes)


def _budget(options: argparse.Namespace, models: list[arguments.Model]) -> _Budget:
    horizons = [model.horizon for model in models]
    # These models count their own episodes.
    ending = all(isinstance(model.source, ssp.SSP) for model in models)
    steps, episodes = options.steps, None if ending else options.episodes
    if steps is not None and episodes is not None:
        raise ValueError("--episodes is not allowed with --steps, unless every model has ssp=true")
    if steps is None and episodes is None:
        steps, episodes = (None, _EPISODES) if all(horizons) else (_STEPS, None)
    # Checked now, so that a second sweep cannot refuse its budget after the first has run.
    if options.unit == "episodes" and not (all(horizons) or (ending and options.solved is None)):
        raise ValueError(
            "--unit episodes needs a horizon in every environment, or ssp=true without --solved"
        )
    for horizon in horizons:
        recorded_points(horizon, steps, episodes, options.record)
    return {"steps": steps, "episodes": episodes, "record": options.record}
