import jax
import numpy as np
import pandas as pd
import pytest

import jaxucb
from jaxucb import offline
from tests.offline.models import awkward

LOG = """episode,step,state,action,reward,next_state,terminated
p1,0,NA,wait,-1,007,false
p1,1,007,treat,-2.5,home,true
p2,0,007,wait,-1,007,false
p2,1,007,wait,-1,NA,false
p2,2,NA,treat,-2.5,007,false
"""
ROWS = [
    ["NA", "wait", -1, "007"],
    ["007", "treat", -2.5, "home"],
    ["007", "wait", -1, "007"],
    ["007", "wait", -1, "NA"],
    ["NA", "treat", -2.5, "007"],
]
FRAME = pd.DataFrame(
    [line.split(",") for line in LOG.split()[1:]], columns=LOG.split()[0].split(",")
)
CLINIC = jaxucb.from_transitions(
    {
        "007": {"treat": [(1.0, "home", -2.5)], "wait": [(0.5, "007", -1), (0.5, "NA", -1)]},
        "NA": {"wait": [(1.0, "007", -1)], "treat": [(1.0, "007", -2.5)]},
    },
    horizon=5,
)


def rows(data):
    return data.to_frame()[["state", "action", "reward", "next_state"]].to_numpy().tolist()


def saved(tmp_path, text, encoding="utf-8"):
    (tmp_path / "log.csv").write_bytes(text.encode(encoding))
    return tmp_path / "log.csv"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (LOG, "utf-8-sig"),
        ("Ward 3\n\n" + LOG.replace(",", ";").replace(".", ",") + ";;;\n", "utf-8"),
        (LOG.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        (LOG.replace("state,action,reward,next_state", "Obs,Action,Reward ($),next obs"), "utf-8"),
        ("\n".join([LOG.split()[0], *LOG.split()[3:][::-1], *LOG.split()[1:3]]), "utf-8"),
        (LOG.replace(",2,", ",3,").replace(",1,", ",2,").replace(",0,", ",1,"), "utf-8"),
        (LOG.replace("reward", "cost").replace("-", ""), "utf-8"),
        (LOG.replace("terminated", "done"), "utf-8"),
    ],
)
def test_a_file_reads_the_same_however_it_is_saved(tmp_path, text, encoding):
    data = offline.read_log(saved(tmp_path, text, encoding), CLINIC)
    assert sorted(rows(data)) == sorted(ROWS)
    assert sorted(data.stage.tolist()) == [0, 0, 1, 1, 2] and data.episode.tolist()[::4] == [0, 1]


def test_labels_line_up_with_a_model_or_are_refused():
    own, aligned = offline.read_log(FRAME, horizon=5), offline.read_log(FRAME, CLINIC)
    assert (own.state_names, aligned.state_names) == (("NA", "007", "home"), ("007", "NA", "home"))
    assert rows(own) == rows(aligned) == ROWS
    # Going home is worth 0, which is the most, though no row says what happens there.
    fit = offline.plug_in().fit(own)
    first = fit.to_frame().loc[0].round(4)
    assert first.to_numpy().tolist() == [["wait", -3.5], ["treat", -2.5], [first.action["home"], 0]]
    with pytest.raises(ValueError, match="state 0 is 'NA' in the data, but '007' in the model"):
        offline.suboptimality(CLINIC, fit)


def test_numbers_are_labels_and_not_indices():
    gambler = jaxucb.envs.gambler(6, horizon=3)
    log = {"state": [3.0], "action": ["3"], "reward": [1], "next_state": [6]}
    assert offline.read_log(log, gambler).action.tolist() == [2]


def test_collected_data_survive_a_file(tmp_path):
    mdp = awkward(noise="bernoulli")
    data = offline.collect(mdp, jaxucb.uniform(), jax.random.key(3), episodes=500)
    data.to_frame().sample(frac=1, random_state=0).to_csv(tmp_path / "log.csv")
    again = offline.read_log(tmp_path / "log.csv", mdp)
    jax.tree.map(np.testing.assert_array_equal, data, again)


def test_next_states_come_from_the_next_rows():
    log = FRAME.drop(columns="next_state")
    data = offline.read_log(log.assign(truncated=[0, 0, 0, 0, 1]))
    assert rows(data) == [ROWS[0], ["007", "treat", -2.5, "end"], *ROWS[2:4]]
    assert data.terminal.tolist() == [False, False, True]
    finals = pd.DataFrame({"episode": ["p1", "p2"], "step": ["2", "3"], "state": ["home", "007"]})
    assert rows(offline.read_log(pd.concat([log, finals]), CLINIC)) == ROWS


def test_done_at_the_horizon_is_only_a_time_limit():
    log = FRAME.drop(columns="terminated").assign(done=[0, 1, 0, 0, 1])
    assert rows(offline.read_log(log, horizon=3)) == ROWS
    with pytest.raises(
        ValueError, match="row 4: done could mean an end here, or only a time limit"
    ):
        offline.read_log(log)


def test_last_rewards_are_not_lost_silently():
    log = {"state": [0, 1] * 5, "action": [0] * 10, "reward": [0, 1] * 5}
    for flag, cause in (
        ("done", "could be an end or the time limit"),
        ("truncated", "only in trunc"),
    ):
        with pytest.raises(ValueError, match=f"row 1: .*{cause}"):
            offline.read_log(log | {flag: [0, 1] * 5}, horizon=2)
    assert offline.read_log(log | {"terminated": [0, 1] * 5}, horizon=2).reward.sum() == 5


def test_labels_that_are_nearly_alike_are_refused_without_a_model():
    with pytest.raises(ValueError, match="row 3: the action 'Wait' is nearly 'wait'"):
        offline.read_log(FRAME.assign(action=["wait", "treat", "wait", "Wait", "treat"]))


def test_stages_are_known_only_where_the_log_shows_them():
    bare = FRAME.drop(columns="step")
    assert offline.read_log(bare, horizon=3).stage.tolist() == [0, 1, 0, 1, 2]
    assert offline.read_log(bare.assign(t=range(7, 12)), horizon=3).stage.tolist() == [
        0,
        1,
        0,
        1,
        2,
    ]
    for log in (bare.iloc[[0, 1, 2, 4, 3]], bare.drop(columns=["episode", "terminated"])):
        assert offline.read_log(log, horizon=9).stage is None
        with pytest.raises(ValueError, match="needs the stages"):
            offline.read_log(log, horizon=9, by_stage=True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("p2,0,007", "p2,0,7", "row 4: the state '7' is not in the model, which has '007'"),
        ("p2,0,007,wait", "p2,0,007,Wait", "row 4: the action 'Wait' is not in the model"),
        ("p2,0,007,wait", "p2,0,007,", "row 4: the action is empty"),
        ("-1,NA", ",NA", "row 5: the reward is ''"),
        ("-1,NA", "-1,", "row 5: the next state is empty"),
        ("-1,NA", "3,NA", "row 5: the reward 3 is outside the reward range, -2.5 to 0"),
        ("p2,1", "p2,0", "row 5 has the same episode and step as row 4"),
        ("p2,1", "p2,0.5", "row 5: the column 'step' must count the steps"),
        ("NA,false", "NA,true", "row 5: the episode ends here, but it has later rows"),
        ("p2,0,", LOG.split()[0] + "\np2,0,", "row 4: the headings come again"),
        ("next_state", "notes", "row 6: there is no column next_state, and nothing says how"),
        ("reward", "pay", "there is no column 'reward'"),
    ],
)
def test_a_fault_is_named_with_its_row(tmp_path, old, new, cause):
    with pytest.raises(ValueError, match=f"log.csv: {cause}"):
        offline.read_log(saved(tmp_path, LOG.replace(old, new)), CLINIC)


def table_of(columns, *entries):
    return pd.DataFrame(entries, columns=columns.split())


def test_a_flag_on_a_last_row_ends_only_the_step_that_led_there():
    columns = "episode step state action reward next_state terminated"
    played = (0, 0, "a", "x", 1, "b", False)
    for episode, step, ends in [(0, 1, True), (0, 4, False), (1, 0, False)]:
        log = table_of(columns, played, (episode, step, "b", None, None, None, True))
        data = offline.read_log(log, horizon=5)
        assert data.to_frame().get("terminated", [False])[0] == ends


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (
            table_of("state action reward next_state", ("a", "x", 1, "b"), ("b", None, 0, "c")),
            "row 1: the action is empty",
        ),
        (
            table_of(
                "episode state action reward truncated",
                *[(0, "a", "x", 0, False), (0, "b", "x", 1, True)] * 2,
            ),
            "row 1: the episode ends here, but it has later rows",
        ),
        (
            table_of(
                "state action reward next_state done",
                *[("a", "x", 0, "a", False), ("a", "x", 0, "a", True)] * 5,
            ),
            "a time limit that is shorter than the horizon",
        ),
        (
            table_of(
                "episode step state action reward next_state",
                *[(0, step, "a", "x", 0, "a") for step in (3, 4)],
            ),
            "stage",
        ),
    ],
)
def test_a_log_that_would_be_misread_is_refused(log, message):
    with pytest.raises(ValueError, match=message):
        offline.read_log(log, horizon=5, by_stage=True)
