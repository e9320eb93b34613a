"""Taking up the runs in a checkpoint, once they are known to belong to the study."""

import collections
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxucb.sweeps import hosts
from jaxucb.sweeps.batches import Batch
from jaxucb.sweeps.checkpoints import migrations, replay
from jaxucb.sweeps.checkpoints.archives import Group
from jaxucb.sweeps.checkpoints.folder import Folder
from jaxucb.sweeps.checkpoints.identity import Identity, differences, identity
from jaxucb.sweeps.checkpoints.models import Likeness, likeness
from jaxucb.sweeps.fingerprints import Description, digest
from jaxucb.sweeps.pytrees import Rows, named_leaves, pick
from jaxucb.sweeps.results import Results
from jaxucb.sweeps.study import Cell
from jaxucb.sweeps.variables import is_policy

_STEP = "progress.step"


class _Place(NamedTuple):
    """Where an unfinished run's furthest state is stored. States stay on disk until needed."""

    step: int
    path: Path
    group: int
    row: int


class _Origin(NamedTuple):
    """What made some stored runs, so far as only playing them again can tell it from the study's.

    Attributes:
        tables: a digest of the model's fields, if its tables are in doubt.
    """

    cell: Cell
    code: str
    tables: str | None


class Loader:
    """Loads a folder's finished runs into `results`, and gives batches their unfinished ones.

    Raises `ValueError` if the folder holds runs of a changed study.

    Attributes:
        snapshots: the runs in each file of unfinished ones that has only this study's.
        history: the versions that brought those runs as far as they are.
    """

    def __init__(self, folder: Folder, results: Results) -> None:
        self.folder, self.results, self.study = folder, results, results.study
        self.snapshots: dict[Path, np.ndarray] = {}
        self.history: list[Description] = []
        self._current = identity(self.study, self.study.traces)
        self._places: dict[tuple[int, int, int], _Place] = {}
        self._has_densely_stored_models = False
        # The digests of stored models whose tables may be the study's, but for rounding.
        self._doubted: set[str] = set()
        self._samples: dict[_Origin, dict[int, tuple[int, Rows, bool]]] = {}
        for header, groups in folder.finished():
            self._require_same_study(header)
            for group in groups:
                self._load_finished(header, group)
        share = hosts.share(results.done.shape) & ~results.done
        for path, (header, groups) in folder.unfinished():
            self._require_same_study(header)
            if (runs := results.positions(groups)) is not None:
                self.snapshots[path] = runs
            for number, group in enumerate(groups):
                self._index_unfinished(header, group, path, number, share)
        self._require_same_behaviour()

    def resume(self, batch: Batch) -> None:
        """Give a batch that has just started the stored states of its runs."""
        wanted: dict[Path, dict[int, list[tuple[int, int]]]] = collections.defaultdict(dict)
        runs = zip(batch.agents.tolist(), batch.seeds.tolist(), strict=True) if self._places else ()
        for order, (agent, seed) in enumerate(runs):
            if place := self._places.pop((agent, batch.model, seed), None):
                wanted[place.path].setdefault(place.group, []).append((order, place.row))
        for path, by_group in wanted.items():
            if archive := self.folder.read(path):
                header, groups = archive
                orders, pieces = [], []
                for number, pairs in by_group.items():
                    orders += [order for order, _ in pairs]
                    states = self._states(header, groups[number], (batch.agents[0], batch.model))
                    pieces.append(pick(states, np.array([row for _, row in pairs])))
                rows = jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)
                batch.resume(np.array(orders), rows)

    def _require_same_study(self, header: Identity) -> None:
        stored, header = header["mdps"], migrations.upgrade_header(header, self._current)
        self._has_densely_stored_models |= header["format_version"] == 1 and any(
            "SparseMDP" in model["fields"].values() for model in self._current["mdps"].values()
        )
        mdps, news = dict(header["mdps"]), []
        for model in (model for model in self.study.models if model.name in mdps):
            found = likeness(mdps[model.name], model)
            if found != Likeness.DIFFERENT:
                mdps[model.name] = {**mdps[model.name], "fields": model.description}
            if found == Likeness.UNKNOWN:
                self._doubted.add(digest([model.name, stored[model.name]["fields"]]))
            elif found == Likeness.ROUNDED:
                news.append(f"has runs in mdp {model.name!r} whose tables were rounded otherwise")
        self._refuse(differences({**header, "mdps": mdps}, self._current))
        for each in news:
            self.folder.warn(each)

    def _require_same_behaviour(self) -> None:
        for (cell, _, tables), runs in self._samples.items():
            if not replay.reproduces(self.study, cell, runs.values(), strictly=bool(tables)):
                fault = (
                    "the model's tables have changed, and its stored runs are not reproduced"
                    if tables
                    else "runs stored by other versions are not reproduced, so a model's function "
                    "or your own code has changed"
                )
                self._refuse([f"{self.study.title(cell)}: {fault}"])
        for cell in (origin.cell for origin in self._samples if origin.tables):
            self.folder.warn(
                f"has runs in mdp {self.study.models[cell[1]].name!r} whose tables had other bits. "
                "The runs' beginnings are reproduced, so that is taken for rounding. If you have "
                "changed the model, give it a new name"
            )

    def _refuse(self, changes: list[str]) -> None:
        if changes:
            if self._has_densely_stored_models:
                changes = [*changes, "If a model is a very large Garnet, give it dense=True."]
            raise ValueError(
                f"the checkpoint {self.folder.path} holds runs of a different study. Undo the "
                "change, give what changed a new name, or use another folder.\n  "
                + "\n  ".join(changes)
            )

    def _load_finished(self, header: Identity, group: Group) -> None:
        if (cell := self.results.cell_of(group)) is not None:
            expected = self.study.traces[cell].variables
            rows = migrations.upgrade_finished(group.rows, header["format_version"], expected)
            group = group._replace(rows=rows)
            missing = {name: expected[name] for name in expected.keys() - group.rows.keys()}
            # Runs that were stored without their policies are played again, to get them.
            if any(map(is_policy, missing)):
                return
            # A release may add a metric.
            unknown = {
                name: np.full((len(group.seeds), *variable.shape), np.nan)
                for name, variable in missing.items()
            }
            self.results.add(group._replace(rows=group.rows | unknown))
            self._note_origin(header, cell, group, finished=True)

    def _index_unfinished(
        self, header: Identity, group: Group, path: Path, number: int, share: np.ndarray
    ) -> None:
        if (cell := self.results.cell_of(group)) is None:
            return
        _, seeds, kept = self.results.locate(
            group._replace(rows={"row": np.arange(len(group.seeds))})
        )
        if self.results.done[cell][seeds].all():
            return
        states, expected = self._states(header, group, cell), self._layout(cell)
        if expected.keys() != states.keys() or not all(
            _fits(states[name], leaf) for name, leaf in expected.items()
        ):
            self.folder.warn(
                f"has unfinished runs of {self.study.title(cell)} whose state is laid out "
                "otherwise: they start again"
            )
            return
        self._note_origin(header, cell, group._replace(rows=states), finished=False)
        for seed, row in zip(seeds.tolist(), kept["row"].tolist(), strict=True):
            run, place = (*cell, seed), _Place(int(states[_STEP][row]), path, number, row)
            if share[run] and place.step > self._places.get(run, (0,))[0]:
                self._places[run] = place

    def _layout(self, cell: Cell) -> dict[str, jax.ShapeDtypeStruct]:
        return named_leaves(self.study.traces[cell].state)

    def _states(self, header: Identity, group: Group, cell: Cell) -> Rows:
        return migrations.upgrade_state(group.rows, header["format_version"], self._layout(cell))

    def _note_origin(self, header: Identity, cell: Cell, group: Group, *, finished: bool) -> None:
        """List the versions behind a group's runs, and keep a few to replay if they are others."""
        used = len(self.results.locate(group._replace(rows={}))[1]) > 0
        for versions in [*header.get("history", []), header["versions"]] if used else []:
            self.results.credit(versions)
            if not finished and versions not in self.history:
                self.history.append(versions)
        if other_versions := header["versions"] != self._current["versions"]:
            releases = ", ".join(f"{name} {number}" for name, number in header["versions"].items())
            self.folder.warn(
                f"has runs made with {releases}. Settings match, but changes to code that do not "
                "show by a run's first recorded point cannot be detected across versions"
            )
        model = header["mdps"][group.mdp]
        tables = digest([group.mdp, model["fields"]])
        doubted = tables in self._doubted
        has_code = self.study.models[cell[1]].drawn or self.study.traces[cell].users_code
        if doubted or (other_versions and has_code):
            code = f"{header['agents'][group.agent]['code'][group.mdp]} {model['code']}"
            runs = self._samples.setdefault(_Origin(cell, code, tables if doubted else None), {})
            for row, seed in enumerate(group.seeds[: replay.SEEDS - len(runs)].tolist()):
                runs[seed] = seed, jax.tree.map(np.array, pick(group.rows, row)), finished


def _fits(rows: np.ndarray, leaf: jax.ShapeDtypeStruct) -> bool:
    """Whether each row could be this leaf. A random key is stored as its words."""
    if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return rows.shape[1:-1] == leaf.shape
    return rows.shape[1:] == leaf.shape
