"""Upgrading earlier archives, whose agents and states had other names and layouts.

The tables say what has changed. Their patterns are regular expressions that match a whole path.
"""

import re
from collections.abc import Callable, Container, Mapping
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxucb.simulation import Status
from jaxucb.sweeps.checkpoints.identity import Identity
from jaxucb.sweeps.fingerprints import Description
from jaxucb.sweeps.pytrees import Rows
from jaxucb.sweeps.variables import OBSERVED

Entry = TypeVar("Entry")


class Copy(NamedTuple):
    """The value that is at another path of the same instance."""

    path: str


class Fields(NamedTuple):
    """A change to the description of some instances, wherever they are nested.

    Paths are below the instance, and "" is its class.

    Attributes:
        when: a pattern for the value at each of some paths, which the instance must have.
        changes: new values by path. None removes a path, with all that is below it.
        moves: new paths for old ones, with all that is below them. They come before `changes`.
    """

    when: Mapping[str, str]
    changes: Mapping[str, str | Copy | None] = {}
    moves: Mapping[str, str] = {}


class Leaf(NamedTuple):
    """A new path for some leaves of states. It is used only where today's state has that path.

    Attributes:
        old: a pattern for the path in version 1, or for one that an earlier change gave.
        new: its replacement, which may refer to the pattern's groups.
        convert: the new rows from the old ones.
    """

    old: str
    new: str
    convert: Callable[[np.ndarray], np.ndarray] = np.asarray


_ANY = ".*"


def _regression_agent(old: str, name: str, outlook: str, estimator: str, cap: str) -> Fields:
    """The change from a linear agent with a class of its own to the same one made of parts."""
    parts = {"": "ModelBased", "name": name, "outlook": outlook, "estimator": estimator}
    planner = {"": "BackwardInduction", ".rule": "EveryEpisode", ".greedy": "Maximum"}
    planner |= {".cap": cap, ".monotone": "False"}
    moves = {field: f"outlook.{field}" for field in ("delta", "scale", "norm_bound")}
    return Fields(
        {"": old},
        parts | {f"planner{path}": value for path, value in planner.items()},
        moves | {"regularisation": "estimator.regularisation"},
    )


FIELDS = [
    Fields({"concentration": _ANY, "rewards": "None"}, {"rewards": "ConjugatePrior"}),
    Fields({"outlook": _ANY, "planner": _ANY}, {"estimator": "Counts"}),
    Fields(
        {"": "FirstSamples|RMax"},
        {"estimator": "FirstCounts", "estimator.samples": Copy("samples")},
    ),
    Fields({"": "FirstSamples", "name": "rmax.*|mbie_eb"}, {"": "ModelBased", "samples": None}),
    Fields(
        {"": "DoublingBatches", "outlook": _ANY},
        {"": "ModelBased", "estimator": "DoublingBatches", "planner.rule": "FullBatch"},
    ),
    Fields({"": "BestOfSamples"}, {"reward_prior": "ConjugatePrior"}),
    Fields({"": "InjectedNoise"}, {"prior_mean": "0.0", "noise": "paper"}),
    Fields({"": "IMEDRL"}, {"pseudo_reward": "0.5", "keep_last_sweep": "False"}),
    Fields({"rule": _ANY}, {"greedy": "Maximum"}),
    Fields({"": "TwoSidedInduction"}, {"greedy": "TwoSided"}),
    Fields({"": "RMax", "name": "rmax"}, {"": "ModelBased", "samples": None}),
    Fields({"": "MinimaxInduction|ShapleyIteration"}, {"greedy": "Maximin"}),
    Fields({"": "CorrelatedInduction"}, {"greedy": "CoarseCorrelated"}),
    Fields(
        {"": "MinimaxInduction|CorrelatedInduction"},
        {"": "BackwardInduction", "cap": "remaining", "monotone": "False"},
    ),
    Fields({"": "ShapleyIteration"}, {"": "DiscountedValueIteration"}),
    Fields({"": "Bracket", "bonus": _ANY}, {"": "NashVIBounds"}),
    Fields({"": "Unaware", "agent": _ANY}, {"": "IndependentLearner"}),
    Fields({"": "LQSystem"}, moves={"noise": "noise_covariance"}),
    Fields({"": "FactoredAgent"}, {"": "ModelBased", "estimator": "FactoredCounts"}),
    _regression_agent("LSVIUCB", "lsvi_ucb", "EllipticalBonus", "FeatureRegression", "remaining"),
    _regression_agent(
        "LinearRLSVI", "linear.rlsvi", "GaussianWeights", "FeatureRegression", "None"
    ),
    _regression_agent(
        "UCRLVTR", "ucrl_vtr", "ConfidenceEllipsoid", "ValueTargetedRegression", "remaining"
    ),
    Fields({"": "EmpiricalBayes"}, {"failures": "1.0"}),
    # These hold `psrl()`, but bring their own prior and play only episodes.
    Fields(
        {"": "MetaPSRL|EmpiricalBayes"},
        {
            "agent.outlook.rewards": "OptimisticPrior",
            "agent.planner.1": "PolicyIteration",
            "agent.planner.1.rule": "DynamicEpisodes",
        },
    ),
]
"""The changes to descriptions, in order."""

_CAUSAL = {
    "": "ModelBased",
    "outlook": "OverParents|.*Bonus",
    "estimator": "ParentCounts|RowCounts",
}

LATER_FIELDS = [
    Fields(
        _CAUSAL | {"name": "c_ucbvi|cf_ucbvi|causal_psrl", "planner": "BackwardInduction"},
        {
            "planner": "CausalInduction",
            "planner.greedy": "BestIntervention",
            "planner.greedy.last": "None",
        },
    ),
    Fields(_CAUSAL | {"name": "(c|cf|f)_ucbvi|causal_psrl"}, {"": "CausalAgent"}),
]
"""The changes since version 2 began. They leave today's descriptions as they are."""

NOISELESS_DEFAULTS = [
    Fields({"": "KnownPairs|FirstCounts|NewlyKnown.*|E3", "samples": "32"}, {"samples": "None"}),
    Fields({"": "DelayedQ", "samples": "20"}, {"samples": "None"}),
    Fields({"": "BestOfSamples"}, {"reward_prior": "OptimisticPrior"}),
]
"""Old defaults that give the same runs as today's, where rewards have no noise."""

LEAVES = [
    Leaf(r"records\.totals\.(.*)", r"records.metrics.\1"),
    Leaf(r"progress\.account(.*)", r"progress.metrics\1"),
    Leaf(r"progress\.observation(.*)", r"progress.environment\1"),
    Leaf(r"(.*)\.epoch\.statistics\.(.*)", r"\1.statistics.fresh.\2"),
    Leaf(r"(.*)\.epoch\.(earlier|any_full)", r"\1.statistics.\2"),
    Leaf(r"(progress\.metrics)\.tally\.(.*)", r"\1.counts.\2"),
    Leaf(r"(progress\.memories\..*)\.shortfall", r"\1.suboptimality"),
    Leaf(r"(.*\.plan\.policy)", r"\1.probabilities"),
    Leaf(r"(progress\.agent.*)\.thresholds", r"\1.plan.policy.thresholds"),
    Leaf(r"records\.metrics\.regret\.array", "records.metrics.nash_gap.array"),
    Leaf(r"(.*)\.limbs\.(\d)", r"\1.moment_parts.\2"),
    Leaf(r"(progress\.agent.*)\.(moments|arrivals)\.array", r"\1.statistics.\2.array"),
    # Kahan sums were bare arrays.
    Leaf(r"(progress\..*)", r"\1.parts"),
]
"""The changes to states, in order."""

NEW_LEAVES = {r"progress\.stopped": False, "checksum": np.nan}
"""The values of the leaves that earlier states lacked, by a pattern for their paths."""


def upgrade_header(header: Identity, current: Identity) -> Identity:
    """A header as today's code would write it, for comparison with the `current` one."""
    if header["format_version"] == 1:
        header = _header_from_1(header, current)
    agents = header["agents"].copy()
    for label, agent in agents.items():
        if "CausalAgent" in current["agents"].get(label, agent)["settings"].values():
            agents[label] = {**agent, "settings": apply(LATER_FIELDS, agent["settings"])}
    return {**header, "agents": agents}


def _with_prefixes(stored: Mapping[str, Entry], wanted: Container[str]) -> dict[str, Entry]:
    """Entries whose paths start with an observer's name, renamed where the `wanted` ones are."""
    renamed = {path: OBSERVED + path for path in stored}
    return {
        new if new in wanted and new not in stored else path: stored[path]
        for path, new in renamed.items()
    }


def _header_from_1(header: Identity, current: Identity) -> Identity:
    upgraded = header.copy()
    upgraded["observers"] = _with_prefixes(apply(FIELDS, header["observers"]), current["observers"])
    upgraded["stop"] = {}
    upgraded["mdps"] = {
        name: {**mdp, "fields": apply(FIELDS, mdp["fields"])}
        for name, mdp in header["mdps"].items()
    }
    upgraded["agents"] = {}
    for label, agent in header["agents"].items():
        settings = apply(FIELDS, agent["settings"])
        models = [header["mdps"][name]["fields"] for name in agent["code"]]
        noises = {fields.get("noise", fields.get("joint.noise")) for fields in models}
        noises |= {fields.get("transition_rewards", "None") for fields in models}
        if noises == {"None"} and label in current["agents"]:
            by_default = apply(NOISELESS_DEFAULTS, settings)
            settings = (
                by_default if by_default == current["agents"][label]["settings"] else settings
            )
        upgraded["agents"][label] = {**agent, "settings": settings}
    return upgraded


def apply(changes: list[Fields], description: Description) -> Description:
    """A description with each change made in turn."""
    fields = {"" if path == "type" else path: value for path, value in description.items()}
    for change in changes:
        # Inner instances first, since a change to an outer one can move them.
        for owner in sorted(fields, key=len, reverse=True):
            wanted = {_below(owner, path): pattern for path, pattern in change.when.items()}
            if all(
                p in fields and re.fullmatch(pattern, fields[p]) for p, pattern in wanted.items()
            ):
                fields = _changed(fields, owner, change)
    return {path or "type": value for path, value in fields.items()}


def _changed(fields: Description, owner: str, change: Fields) -> Description:
    for old, new in change.moves.items():
        source, target = _below(owner, old), _below(owner, new)
        fields = {
            target + path.removeprefix(source) if _within(path, source) else path: value
            for path, value in fields.items()
        }
    for name, value in change.changes.items():
        path = _below(owner, name)
        if value is None:
            fields = {other: kept for other, kept in fields.items() if not _within(other, path)}
        else:
            fields[path] = fields[_below(owner, value.path)] if isinstance(value, Copy) else value
    return fields


def upgrade_finished(rows: Rows, version: int, expected: Container[str]) -> Rows:
    """Finished runs under today's `expected` names, with what their version did not keep."""
    if version > 1:
        return rows
    rows = _with_prefixes(rows, expected)
    finite = np.isfinite(rows["regret"][:, -1] + rows["reward"][:, -1])
    failure = np.where(finite, Status.NOT_CONVERGED, Status.NOT_FINITE)
    added = {
        "status": np.where(rows["converged"], Status.OK, failure),
        "stopped_at": np.full(len(finite), -1),
    }
    return rows | added


def upgrade_state(rows: Rows, version: int, expected: Mapping[str, jax.ShapeDtypeStruct]) -> Rows:
    """Stored states under the paths of today's `expected` leaves, so far as they have them."""
    count = len(rows["progress.step"])
    upgraded = {
        path: np.full((count, *leaf.shape), value, leaf.dtype)
        for path, leaf in expected.items()
        for pattern, value in NEW_LEAVES.items()
        if re.fullmatch(pattern, path)
    }
    if version > 1:
        return upgraded | _curriculum_rows(_causal_rows(rows, expected), expected)
    known = dict(rows)
    for before in ("observers.", "records.observed.", "progress.memories."):
        known |= {
            before + OBSERVED + path.removeprefix(before): array
            for path, array in rows.items()
            if path.startswith(before)
        }
    known |= rows
    for change in LEAVES:
        for path, array in list(known.items()):
            if match := re.fullmatch(change.old, path):
                known[match.expand(change.new)] = change.convert(array)
    known |= _factored_rows(known, expected) | _sparse_counts(known, expected)
    return upgraded | {path: array for path, array in known.items() if path in expected}


def _causal_rows(rows: Rows, expected: Mapping[str, jax.ShapeDtypeStruct]) -> Rows:
    """A causal plan that had a table of actions, as one that has kept nothing of its searches."""
    plan, rows = "progress.agent.plan.", dict(rows)
    if f"{plan}policy.ceilings" in expected and f"{plan}policy" in rows:
        rows[f"{plan}policy.actions"] = actions = rows.pop(f"{plan}policy")
        for name, value in {
            "policy.weights": 0,
            "policy.ceilings": np.inf,
            "q_values": np.inf,
        }.items():
            leaf = expected[plan + name]
            rows[plan + name] = np.full((len(actions), *leaf.shape), value, leaf.dtype)
    return rows


def _curriculum_rows(rows: Rows, expected: Mapping[str, jax.ShapeDtypeStruct]) -> Rows:
    """The waiting learners of a curriculum's agent, whose leaves had names and now have numbers."""
    waiting = "progress.agent.waiting."
    if f"{waiting}steps" not in rows or f"{waiting}0.array" not in expected:
        return rows
    leaves = [array for path, array in rows.items() if path.startswith(waiting)]
    others = {path: array for path, array in rows.items() if not path.startswith(waiting)}
    return others | {f"{waiting}{number}.array": array for number, array in enumerate(leaves)}


def _factored_rows(rows: Rows, expected: Mapping[str, jax.ShapeDtypeStruct]) -> Rows:
    """A factored agent's tables, which had every row of every factor and term, and an axis of 1."""
    cut = {}
    for path, leaf in expected.items():
        agent = path.removesuffix("statistics.visits.array")
        if agent == path or leaf.ndim != 1 or path not in rows:
            continue
        successors, rewards = (f"{agent}statistics.{x}.array" for x in ("successors", "rewards"))
        factor_rows = expected[successors].shape[-1]
        cut[successors] = rows[successors][..., :factor_rows]
        cut[rewards] = rows[rewards][:, factor_rows:, 0]
        cut |= {name: rows[name][..., 0] for name in (path, f"{agent}epoch.array") if name in rows}
    return cut


def _sparse_counts(rows: Rows, expected: Mapping[str, jax.ShapeDtypeStruct]) -> Rows:
    """Counts in today's slots and hubs, from those of every next state or of other slots."""
    made = {}
    for path, leaf in expected.items():
        owner = path.removesuffix("states.array")
        if f"{owner}array" in rows and owner.endswith("successors."):
            counts = np.swapaxes(rows[f"{owner}array"], -1, -2)
            states = np.broadcast_to(np.arange(counts.shape[-1]), counts.shape)
        elif path in rows and owner.endswith("successors."):
            states, counts = rows[path], rows[f"{owner}counts.array"]
        else:
            continue
        free = expected[owner.removesuffix("successors.") + "visits.array"].shape[-2]
        slots = leaf.shape[-1]
        padding = [(0, 0)] * (counts.ndim - 1) + [(0, slots)]
        order = np.argsort(np.pad(counts, padding) == 0, axis=-1, kind="stable")
        states, counts = (
            np.take_along_axis(np.pad(x, padding), order, -1) for x in (states, counts)
        )
        made[path] = np.where(counts > 0, states, free)[..., :slots].astype(leaf.dtype)
        made[f"{owner}counts.array"] = counts[..., :slots]
        if (hubs := expected.get(f"{owner}hubs.counts.array")) is not None:
            made[f"{owner}hubs.owners.array"], made[f"{owner}hubs.counts.array"] = _hub_counts(
                states[..., slots:], counts[..., slots:], hubs.shape
            )
    return made


def _hub_counts(
    states: np.ndarray, counts: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The [runs, W] owners and [runs, S, W] counts that hold these [runs, S * A, _] entries."""
    owners = np.full((len(counts), shape[-1]), counts.shape[1], np.int32)
    table = np.zeros((len(counts), *shape), np.int32)
    run, pair, slot = np.nonzero(counts)
    place = counts.any(axis=-1).cumsum(axis=-1)[run, pair] - 1
    owners[run, place] = pair
    table[run, states[run, pair, slot], place] = counts[run, pair, slot]
    return owners, table


def _below(owner: str, path: str) -> str:
    return ".".join(filter(None, (owner, path)))


def _within(path: str, branch: str) -> bool:
    return path == branch or path.startswith(f"{branch}.")
