"""What must stay the same for saved runs to belong to a study."""

from collections.abc import Iterable
from typing import NotRequired, TypedDict

from jaxucb.sweeps.datasets import jax_settings, versions
from jaxucb.sweeps.fingerprints import Description, describe, digest
from jaxucb.sweeps.study import Cell, Study

FORMAT_VERSION = 2

_MOST_LISTED = 5


class _Agent(TypedDict):
    settings: Description
    code: dict[str, str]


class StoredModel(TypedDict):
    """What a header says of a model."""

    fields: Description
    checksums: NotRequired[dict[str, list[float]]]
    budget: Description
    code: str | None


class Identity(TypedDict):
    """The header of an archive. `docs/formats.md` describes its keys."""

    format_version: int
    versions: Description
    history: NotRequired[list[Description]]
    jax: Description
    observers: Description
    stop: Description
    agents: dict[str, _Agent]
    mdps: dict[str, StoredModel]


def identity(study: Study, cells: Iterable[Cell]) -> Identity:
    """All that decides the runs of some cells, apart from their seeds."""
    agents: dict[str, _Agent] = {}
    mdps: dict[str, StoredModel] = {}
    for cell in cells:
        config, model = study.agents[cell[0]], study.models[cell[1]]
        if config.label not in agents:
            agents[config.label] = {"settings": config.settings, "code": {}}
        agents[config.label]["code"][model.name] = study.traces[cell].code
        if model.name not in mdps:
            points = model.points.tolist()
            record = f"{len(points)} points from step {points[0]} (#{digest(points)})"
            mdps[model.name] = {
                "fields": model.description,
                "checksums": {
                    path: checksum.sums.tolist()
                    for path, checksum in model.checksums.items()
                    if "#" in model.description[path]
                },
                "budget": {"steps": str(model.budget), "record": record},
                "code": model.code,
            }
    return {
        "format_version": FORMAT_VERSION,
        "versions": versions(),
        "jax": jax_settings(),
        "observers": describe(study.observers or {}),
        "stop": describe(study.stop) if study.stop else {},
        "agents": agents,
        "mdps": mdps,
    }


def differences(saved: Identity, current: Identity) -> list[str]:
    """How two identities differ, in the agents and models that both have."""
    agents = [
        (name, agent, current["agents"][name])
        for name, agent in saved["agents"].items()
        if name in current["agents"]
    ]
    mdps = [
        (name, mdp, current["mdps"][name])
        for name, mdp in saved["mdps"].items()
        if name in current["mdps"]
    ]
    found = _changes("JAX", saved["jax"], current["jax"])
    found += _changes("observers", saved["observers"], current["observers"])
    found += _changes("stop", saved["stop"], current["stop"])
    for name, old, new in agents:
        found += _changes(f"agent {name!r}", old["settings"], new["settings"])
    for name, was, now in mdps:
        found += _changes(f"mdp {name!r}", was["fields"], now["fields"])
        found += _changes(f"the budget on mdp {name!r}", was["budget"], now["budget"])
    # Other releases trace other programs from the same code, and so do the changes above.
    if found or saved["versions"] != current["versions"]:
        return found
    for name, was, now in mdps:
        if was["code"] != now["code"]:
            found.append(f"mdp {name!r}: the function that draws it has changed")
    for name, old, new in agents:
        if any(new["code"].get(mdp, code) != code for mdp, code in old["code"].items()):
            found.append(
                f"agent {name!r}: its code has changed, or that of an environment, an observer "
                "or the stopping rule"
            )
    return found


def _changes(subject: str, old: Description, new: Description) -> list[str]:
    changes = [
        f"{field} was {old.get(field, 'absent')} and is now {new.get(field, 'absent')}"
        for field in old | new
        if old.get(field) != new.get(field)
    ]
    return [f"{subject}: {'; '.join(changes[:_MOST_LISTED])}"] if changes else []
