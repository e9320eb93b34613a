"""Results and checkpoints of each format version, as earlier code wrote them."""

import functools
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxucb
from jaxucb.envs import generators
from jaxucb.sweeps.checkpoints import archives, migrations
from tests.data.released_studies import ARCHIVE, ARCHIVE_2, CASES, CASES_2, SAVED_AT, STEPS
from tests.sweeps import studies

pytestmark = pytest.mark.filterwarnings("ignore:.*(across versions|taken for rounding)")

UNMARKED = ("1-ucrl2", "2-lq")


@pytest.fixture
def computed(monkeypatch):
    taken = []
    studies.on_each_call(monkeypatch.setattr, taken.append)
    return taken


def extracted(folder, name, kind, path=ARCHIVE):
    folder.mkdir()
    with zipfile.ZipFile(path) as archive:
        (folder / f"{kind}-0.npz").write_bytes(archive.read(f"{name}/{kind}-0.npz"))
    return folder


STORED = [
    pytest.param(case, name, path, id=label, marks=[] if label in UNMARKED else pytest.mark.slow)
    for version, cases, path in ((1, CASES, ARCHIVE), (2, CASES_2, ARCHIVE_2))
    for name, case in cases.items()
    for label in [f"{version}-{name}"]
]


@pytest.mark.parametrize(("case", "name", "path"), STORED)
def test_a_stored_run_resumes_to_its_stored_result(tmp_path, computed, case, name, path):
    finished = extracted(tmp_path / "finished", name, "finished", path)
    _, (released,) = archives.unpack((finished / "finished-0.npz").read_bytes())
    resumed = case.sweep(extracted(tmp_path / "unfinished", name, "unfinished", path))
    opened = case.sweep(finished)
    stopped_at = int(opened.stopped_at.item())
    assert sum(computed) == (STEPS if stopped_at < 0 else stopped_at) - SAVED_AT
    for stored, rows in released.rows.items():
        variable = f"observed_{stored}" if f"observed_{stored}" in opened else stored
        np.testing.assert_array_equal(opened[variable][0, 0], rows, err_msg=variable)
        np.testing.assert_allclose(resumed[variable][0, 0], rows, 1e-4, 1e-3, err_msg=variable)


@pytest.mark.slow
def test_a_garnet_that_is_now_drawn_otherwise_resumes_if_it_is_dense(
    tmp_path, computed, monkeypatch
):
    monkeypatch.setattr(generators, "_MOST_SCORED", 0)
    name, case = "now_sparse_drawn", CASES["now_sparse_drawn"]
    folder = extracted(tmp_path / "unfinished", name, "unfinished")
    with pytest.raises(ValueError, match="give it dense=True"):
        case.sweep(folder)
    dense = functools.partial(generators.garnet, states=750, actions=2, successors=3, horizon=4)
    resumed = case._replace(mdp=lambda: functools.partial(dense, dense=True)).sweep(folder)
    _, (released,) = archives.unpack(zipfile.ZipFile(ARCHIVE).read(f"{name}/finished-0.npz"))
    assert sum(computed) == STEPS - SAVED_AT
    np.testing.assert_allclose(resumed.regret[0, 0], released.rows["regret"], 1e-4)


def test_a_result_of_format_2_is_what_its_checkpoint_gives_today(tmp_path, computed):
    kept = xr.load_dataset(ARCHIVE.with_name("result_format_2.nc"))
    data = CASES_2["stopping"].sweep(
        extracted(tmp_path / "runs", "stopping", "finished", ARCHIVE_2)
    )
    assert not computed and kept.attrs["format_version"] == 2
    xr.testing.assert_equal(data.drop_vars("fingerprint"), kept.drop_vars("fingerprint"))
    assert kept.attrs.keys() <= data.attrs.keys()
    pd.testing.assert_frame_equal(jaxucb.summary(kept), jaxucb.summary(data))


@pytest.mark.quick
def test_an_old_result_and_its_checkpoint_agree_with_todays(tmp_path, computed):
    kept = xr.load_dataset(ARCHIVE.with_name("result_format_1.nc"))
    folder = shutil.copytree(ARCHIVE.with_name("checkpoint_format_1"), tmp_path / "checkpoint")
    with pytest.warns(RuntimeWarning, match="cannot be detected across versions"):
        data = studies.sweep(jaxucb.grid(studies.learner, scale=[0.1]), seeds=3, checkpoint=folder)
    assert 0 < sum(computed) < 240
    for name in kept:
        np.testing.assert_allclose(data[name], kept[name], rtol=1e-5)
    assert kept.attrs.keys() <= data.attrs.keys()


@pytest.mark.parametrize(
    ("transition_rewards", "prior"), [("None", "OptimisticPrior"), ("float32[]", "ConjugatePrior")]
)
def test_an_old_default_passes_for_todays_only_where_rewards_are_sure(transition_rewards, prior):
    def header(**settings):
        agent = {"settings": {"type": "BestOfSamples", **settings}, "code": {"mdp": ""}}
        fields = {"noise": "None", "transition_rewards": transition_rewards}
        return {
            "format_version": 1,
            "observers": {},
            "agents": {"agent": agent},
            "mdps": {"mdp": {"fields": fields}},
        }

    upgraded = migrations.upgrade_header(header(), header(reward_prior="OptimisticPrior"))
    assert upgraded["agents"]["agent"]["settings"]["reward_prior"] == prior


def test_a_change_applies_to_each_instance_of_its_class():
    changes = {"": "New", "gone": None, "added": "1"}
    change = migrations.Fields({"": "Old"}, changes, moves={"part": "piece"})
    old = {"type": "Old", "part": "Old", "part.gone": "Box", "part.gone.x": "2", "parts": "3"}
    assert migrations.apply([change], old) == {
        "type": "New",
        "added": "1",
        "piece": "New",
        "piece.added": "1",
        "parts": "3",
    }
