import dataclasses
import errno
import functools
import json
import os
import signal
import threading

import filelock
import jax
import numpy as np
import pytest
import xarray as xr

import jaxucb
from jaxucb.pytree import size_in_bytes
from jaxucb.sweeps import batches, pytrees
from jaxucb.sweeps.checkpoints import archives
from jaxucb.sweeps.checksums import table_checksum
from jaxucb.sweeps.fingerprints import describe
from tests.sweeps import studies
from tests.sweeps.studies import learner, river, sweep
from tests.x64 import x64

RUN = 240
COINS = {probability: studies.coin(probability) for probability in (0.5, 1.0)}


def failing(code):
    def fail(*arguments, **options):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.fixture
def computed(monkeypatch):
    """The steps taken by each call, now that every call is short and saved."""
    taken = []
    studies.save_after_every_call(monkeypatch.setattr)
    studies.on_each_call(monkeypatch.setattr, taken.append)
    return taken


@pytest.mark.quick
def test_only_what_is_new_is_computed(tmp_path, computed):
    first = sweep(seeds=[4, 1], checkpoint=tmp_path)
    computed.clear()
    xr.testing.assert_identical(sweep(seeds=[4, 1], checkpoint=tmp_path), first)
    assert not computed
    agents = {"new": learner(1.0), "learner": learner()}
    more = sweep(agents, seeds=3, checkpoint=tmp_path)
    assert sum(computed) == 5 * RUN
    xr.testing.assert_identical(more, sweep(agents, seeds=3))
    computed.clear()
    sweep(seeds=[2, 4], checkpoint=tmp_path)
    assert not computed


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_and_answers_while_a_call_is_running(
    tmp_path, monkeypatch, request, number, error
):
    # A job that a shell starts in the background ignores SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    agents = {"coin": studies.coin(0.5), "learner": learner()}
    expected = sweep(agents, seeds=1)
    released, taken = threading.Event(), []

    def interrupt(steps):
        taken.append(steps)
        if len(taken) == 5:
            signal.pthread_kill(threading.main_thread().ident, number)
            released.wait(60)
            released.set()

    with monkeypatch.context() as patch:
        studies.save_after_every_call(patch.setattr, work=7)
        patch.setattr("jaxucb.sweeps.checkpoints.saving.Saver.due", False)
        studies.on_each_call(patch.setattr, interrupt)
        with pytest.raises(error):
            sweep(agents, seeds=1, checkpoint=tmp_path)
    assert not released.is_set()
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    released.set()
    resumed = []
    studies.on_each_call(monkeypatch.setattr, resumed.append)
    xr.testing.assert_identical(sweep(agents, seeds=1, checkpoint=tmp_path), expected)
    assert 0 < sum(resumed) < 2 * RUN


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: {"agents": {"learner": learner(0.2)}}, "scale was 0.1 and is now 0.2"),
        (lambda: {"agents": {"learner": jaxucb.uniform()}}, "ModelBased and is now Uniform"),
        (
            lambda: {"mdps": {"river": river().replace(rewards=river().rewards / 2)}},
            "mdp 'river': rewards was",
        ),
        (lambda: {"episodes": 80}, "steps was 240 and is now 320"),
        (lambda: {"record": [1, 2, 3]}, "record was 4 points from step 60"),
        (lambda: {"observers": {"at": studies.Whereabouts()}}, "at was absent"),
    ],
)
def test_a_change_is_refused_and_named(tmp_path, change, message):
    sweep(checkpoint=tmp_path)
    with pytest.raises(ValueError, match=message):
        sweep(checkpoint=tmp_path, **change())
    sweep(checkpoint=tmp_path)


def nudged(mdp, by=4e-7):
    """The model with other last bits, in a table that is hashed and in one that is spelled."""
    changed = id(mdp.transitions), id(mdp.rewards)
    return jax.tree.map(lambda table: table * (1 + by) if id(table) in changed else table, mdp)


def moved(mdp, mass):
    row = np.array([mass, -mass, 0], np.float32)
    return mdp.replace(transitions=mdp.transitions.at[1, 1].add(row))


def forget_checksums(folder):
    for path in folder.glob("*.npz"):
        header, groups = archives.unpack(path.read_bytes())
        del header["mdps"]["river"]["checksums"]
        path.write_bytes(archives.pack(header, groups))


def test_rounding_is_told_from_a_change_by_the_checksums(tmp_path, computed):
    first = sweep(checkpoint=tmp_path)
    computed.clear()
    with pytest.warns(RuntimeWarning, match="rounded otherwise"):
        again = sweep(mdps={"river": nudged(river())}, checkpoint=tmp_path)
    assert not computed
    xr.testing.assert_equal(again.drop_vars("fingerprint"), first.drop_vars("fingerprint"))
    for other in (moved(river(), 1e-4), nudged(river(), 1e-2), river(4)):
        with pytest.raises(ValueError, match="mdp 'river': transitions was"):
            sweep(mdps={"river": other}, checkpoint=tmp_path)
    # These could be a sampler's rounding, so the runs decide.
    with pytest.raises(ValueError, match="its stored runs are not reproduced"):
        sweep(mdps={"river": nudged(river(), 2e-4)}, checkpoint=tmp_path)
    rare = jax.tree.map(lambda x: x.at[0, 0, 2].set(1e-6) if x.ndim == 3 else x, river())
    with pytest.warns(RuntimeWarning, match="taken for rounding"):
        sweep(mdps={"river": rare}, checkpoint=tmp_path)


@pytest.mark.parametrize("finished", [True, False])
def test_rounding_is_told_from_a_change_by_the_runs_where_only_a_hash_is_stored(
    tmp_path, monkeypatch, finished
):
    def study(mdp, **options):
        return sweep(mdps={"river": mdp}, seeds=1, **options)

    expected, save = study(river()), functools.partial(study, river(), checkpoint=tmp_path)
    save() if finished else studies.interrupt(save)
    forget_checksums(tmp_path)
    with pytest.raises(ValueError, match="the model's tables have changed"):
        study(moved(river(), 1e-2), checkpoint=tmp_path)
    taken = []
    studies.on_each_call(monkeypatch.setattr, taken.append)
    with pytest.warns(RuntimeWarning, match="taken for rounding"):
        resumed = study(nudged(river()), checkpoint=tmp_path)
    assert sum(taken) == 0 if finished else 0 < sum(taken) < RUN
    np.testing.assert_array_equal(resumed.visits, expected.visits)
    np.testing.assert_allclose(resumed.regret, expected.regret, rtol=1e-4)


@pytest.mark.parametrize("shape", [(9,), (12, 2, 12), (300, 4, 300)])
def test_a_checksum_passes_rounding_and_sees_one_entry_change_or_move(shape):
    generator = np.random.default_rng(0)
    table = generator.dirichlet(np.ones(shape[-1]), shape[:-1]).astype(np.float32)
    checksum = table_checksum(table)
    rounded = table * (1 + 1e-6 * generator.uniform(-1, 1, shape))
    assert checksum.matches(table_checksum(rounded).sums)
    for place in generator.integers(table.size - 2, size=10):
        for change in ([1e-4, 0, 0], [1e-4, -1e-4, 0], [1e-4, 0, -1e-4], [np.inf, 0, 0]):
            other = table.ravel().copy()
            other[place : place + 3] += change
            assert not checksum.matches(table_checksum(other).sums)


def test_the_weights_of_stored_checksums_stay_the_same():
    # Blocks of three, whose weights are 1, -(1 - 0.618 / 2) and 1 - 0.236 / 2.
    sums = table_checksum(np.tile([1.0, 10.0, 100.0], 128)).sums
    np.testing.assert_allclose(sums, np.full(128, 1 - 6.90983 + 88.19660), rtol=1e-6)


def test_a_users_field_is_described_even_if_it_is_not_compared():
    class Mine(jaxucb.PyTree):
        rate: float = dataclasses.field(compare=False)

    assert describe(Mine(0.5)) == {"type": "Mine", "rate": "0.5"}


def test_a_change_of_precision_is_refused(tmp_path):
    mdps = {"river": river()}
    sweep(mdps=mdps, checkpoint=tmp_path)
    with x64(), pytest.raises(ValueError, match="jax_enable_x64 was False"):
        sweep(mdps=mdps, checkpoint=tmp_path)


def test_a_change_inside_a_users_code_is_refused(tmp_path, computed):
    table = np.linspace(0, 1, 20).reshape(1, 20)

    def family(key):
        return jaxucb.MDP(np.ones((1, 20, 1)), table * jax.random.uniform(key), horizon=2)

    sweep({"mine": studies.coin(0.5)}, family, seeds=1, checkpoint=tmp_path)
    computed.clear()
    sweep({"mine": studies.coin(0.5)}, lambda key: family(key), seeds=1, checkpoint=tmp_path)
    assert not computed
    with pytest.raises(ValueError, match="agent 'mine': its code"):
        sweep({"mine": studies.coin(0.6)}, family, seeds=1, checkpoint=tmp_path)
    table[0, 10] = 0
    with pytest.raises(ValueError, match="the function that draws it has changed"):
        sweep({"mine": studies.coin(0.5)}, family, seeds=1, checkpoint=tmp_path)


def test_a_change_to_what_an_agent_reads_is_seen_within_one_process(tmp_path, caplog):
    notebook = {"action": 0}

    class Steady(jaxucb.Agent):
        def init(self, spec):
            return None

        def cadence(self, spec):
            return jaxucb.Cadence.NEVER

        def act(self, spec, state, now):
            return 0 * now.observation + notebook["action"]

    def plays(**options):
        return sweep(Steady(), seeds=1, **options).visits.sum("state").values.ravel().tolist()

    assert plays(checkpoint=tmp_path) == [RUN, 0]
    with jax.log_compiles():
        assert plays() == [RUN, 0]
    assert not [line for line in caplog.messages if "Compiling" in line]
    notebook["action"] = 1
    assert plays() == [0, RUN]
    with pytest.raises(ValueError, match="its code"):
        plays(checkpoint=tmp_path)


def flip_a_bit_of_regret(path):
    content = bytearray(path.read_bytes())
    regret = archives.unpack(bytes(content))[1][0].rows["regret"]
    content[content.index(regret.tobytes())] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [flip_a_bit_of_regret, lambda path: os.truncate(path, 900), lambda p: os.truncate(p, 0)],
)
def test_a_damaged_file_loses_nothing_and_is_mended(tmp_path, computed, damage):
    expected = sweep(seeds=1, checkpoint=tmp_path)
    copies = sorted(tmp_path.glob("finished-*.npz"))
    computed.clear()
    for damaged in (copies[:1], copies[1:], copies):
        assert not computed
        for path in damaged:
            damage(path)
        with pytest.warns(RuntimeWarning, match="damaged file"):
            xr.testing.assert_identical(sweep(seeds=1, checkpoint=tmp_path), expected)
    assert sum(computed) == RUN


def test_a_full_disk_loses_nothing(tmp_path, computed, monkeypatch):
    sweep(seeds=2, checkpoint=tmp_path)
    before = set(tmp_path.iterdir())
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="No space") as caught:
        patch.setattr(os, "fsync", failing(errno.ENOSPC))
        data = sweep(checkpoint=tmp_path)
    assert len(caught) == 1
    assert set(tmp_path.iterdir()) == before
    computed.clear()
    xr.testing.assert_identical(sweep(checkpoint=tmp_path), data)
    assert sum(computed) == 3 * RUN


def test_a_second_writer_is_refused(tmp_path):
    with filelock.FileLock(tmp_path / "lock"), pytest.raises(ValueError, match="another sweep"):
        sweep(checkpoint=tmp_path)


def test_a_later_format_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "finished-0.npz"
    path.write_bytes(archives.pack({"format_version": 3}, []))
    with pytest.raises(ValueError, match="format version 3"):
        sweep(checkpoint=tmp_path)
    assert path.exists()


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_folder_without_locks_is_used(tmp_path, computed, monkeypatch, code):
    monkeypatch.setattr("fcntl.flock", failing(code))
    first = sweep(seeds=1, checkpoint=tmp_path)
    computed.clear()
    xr.testing.assert_identical(sweep(seeds=1, checkpoint=tmp_path), first)
    assert not computed


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("code", [errno.EACCES, errno.EROFS])
def test_a_finished_checkpoint_opens_when_read_only(tmp_path, computed, monkeypatch, code):
    first = sweep(seeds=1, checkpoint=tmp_path)
    computed.clear()
    next(tmp_path.glob("*-copy.npz")).unlink()
    # Permissions would not bind the superuser.
    for name in ("os.open", "os.unlink", "os.replace", "pathlib.Path.write_bytes"):
        monkeypatch.setattr(name, failing(code))
    again = sweep(seeds=1, checkpoint=tmp_path)
    monkeypatch.undo()
    xr.testing.assert_identical(again, first)
    assert not computed


@pytest.mark.slow
def test_a_wide_batch_is_saved_and_resumed_in_bounded_pieces(tmp_path, monkeypatch):
    studies.use_hardware(monkeypatch, lockstep=True)
    expected = sweep(seeds=50)
    limit, copied = 4000, []

    def to_host(leaf):
        copied.append(leaf.nbytes)
        return pytrees.to_host(leaf)

    monkeypatch.setattr(batches, "PIECE_BYTES", limit)
    monkeypatch.setattr(batches, "to_host", to_host)
    studies.interrupt(lambda: sweep(seeds=50, checkpoint=tmp_path))
    files = [archives.unpack(path.read_bytes())[1] for path in tmp_path.glob("unfinished-*.npz")]
    sizes = [size_in_bytes([group.rows for group in groups]) for groups in files]
    assert max(copied) <= limit
    assert max(sizes) <= 1.5 * limit < sum(sizes) / 3
    resumed = []
    studies.on_each_call(monkeypatch.setattr, resumed.append)
    xr.testing.assert_identical(sweep(seeds=50, checkpoint=tmp_path), expected)
    assert 0 < sum(resumed) < 50 * RUN
    assert not list(tmp_path.glob("unfinished-*"))


@pytest.mark.filterwarnings("ignore:.*across versions")
@pytest.mark.parametrize("finished", [True, False])
def test_changed_code_is_refused_across_versions(tmp_path, monkeypatch, finished):
    def study(pay=1.0, probability=0.5, seeds=2):
        def family(key):
            return jaxucb.MDP(np.ones((1, 2, 1)), pay * jax.random.uniform(key, (1, 2)), horizon=2)

        return sweep({"mine": COINS[probability]}, family, seeds=seeds, checkpoint=tmp_path)

    with monkeypatch.context() as patch:
        patch.setattr("jaxucb.sweeps.datasets.__version__", "0.0.1")
        # With one seed there is one worker, whose first call is sure to be saved.
        study() if finished else studies.interrupt(lambda: study(seeds=1))
    for change in ({"pay": 0.9}, {"probability": 1.0})[: 1 + finished]:
        with pytest.raises(ValueError, match="stored by other versions are not reproduced"):
            study(**change, seeds=[7, 0])
    for _ in range(2):
        listed = json.loads(study(seeds=3).versions)
        assert {entry["jaxucb_version"] for entry in listed} == {"0.0.1", jaxucb.__version__}
