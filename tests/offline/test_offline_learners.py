import jax
import numpy as np
import pandas as pd
import pytest

import jaxucb
from jaxucb import offline
from tests.offline import references as reference
from tests.offline.models import ACTIONS, HORIZON, STATES, awkward, ring

KEY = jax.random.key(3)
UNIFORM = jaxucb.uniform()


def assert_greedy(fit, expected):
    np.testing.assert_allclose(fit.q_values, expected, atol=2e-4)
    np.testing.assert_allclose(fit.values[: len(expected)], expected.max(-1), atol=2e-4)
    taken = np.take_along_axis(expected, np.asarray(fit.policy)[..., None], -1)[..., 0]
    np.testing.assert_allclose(taken, expected.max(-1), atol=2e-4)


@pytest.mark.parametrize(
    ("model", "episodes", "discount"),
    [
        pytest.param(lambda: awkward(noise="bernoulli"), 500, None, marks=pytest.mark.quick),
        pytest.param(
            lambda: awkward(staged=True, noise="gaussian"), 500, None, marks=pytest.mark.slow
        ),
        # These have too few data for tables, and are listed.
        pytest.param(
            lambda: awkward(staged=True, noise="bernoulli"), 40, None, marks=pytest.mark.slow
        ),
        (ring, 6, 0.8),
        pytest.param(ring, 2000, None, marks=pytest.mark.slow),
    ],
)
def test_learners_match_a_float64_reference(model, episodes, discount):
    mdp = model()
    data = offline.collect(mdp, UNIFORM, KEY, episodes=episodes)
    for scale in (0.0003, 0.003):
        fit = offline.vi_lcb(scale=scale).fit(data, discount=discount)
        assert_greedy(fit, reference.q_values(data, scale, discount))
    fit = offline.plug_in().fit(data, discount=discount)
    assert_greedy(fit, reference.q_values(data, None, discount))
    lost = offline.suboptimality(mdp, fit, discount=discount)
    assert lost == pytest.approx(reference.suboptimality(mdp, fit.policy, discount), abs=1e-5)


def test_without_evidence_vi_lcb_takes_the_most_visited_action():
    mdp = awkward(noise="bernoulli")
    data = offline.collect(mdp, UNIFORM, KEY, episodes=500)
    fit, visits = offline.vi_lcb().fit(data), reference.empirical(data)[0][0]
    np.testing.assert_array_equal(fit.values[:, 0], -3 * np.arange(HORIZON, -1, -1))
    assert (visits[np.arange(STATES), np.asarray(fit.policy)] == visits.max(-1)).all()


@pytest.mark.slow
def test_splitting_keeps_what_the_other_half_allows():
    data = offline.collect(awkward(noise="bernoulli"), UNIFORM, KEY, episodes=10_001)
    keep = reference.subsample(data, 0.05)
    assert 0.05 < keep.mean() < 0.4
    expected = reference.q_values(data, 0.01, keep=keep, by_stage=True)
    assert_greedy(offline.vi_lcb(scale=0.01, split=True).fit(data), expected)


def test_cloning_counts_by_stage_and_then_falls_back():
    log = {"episode": [0, 0, 1, 1, 2, 2], "state": list("abaaaa"), "action": list("xyyxxx")}
    data = offline.read_log(log | {"reward": [0] * 6, "next_state": list("bcaaaa")}, horizon=2)
    policy = offline.behaviour_cloning().fit(data).to_frame()["x"].unstack()
    assert policy.columns.tolist() == list("abc")
    np.testing.assert_allclose(policy, [[2 / 3, 0, 0.5], [1, 0, 0.5]], 1e-6)


def test_collected_steps_follow_the_policy_and_the_model():
    mdp = awkward(staged=True)
    policy = np.random.default_rng(1).random((HORIZON, STATES, ACTIONS)) * np.array(mdp.available)
    policy /= policy.sum(-1, keepdims=True)
    data = offline.collect(mdp, policy, KEY, episodes=20_000)
    states, following = (np.reshape(x, (-1, HORIZON)) for x in (data.state, data.next_state))
    np.testing.assert_array_equal(states[:, 1:], following[:, :-1])
    np.testing.assert_array_equal(data.reward, mdp.rewards[data.stage, data.state, data.action])
    visits, _, _, rows = reference.empirical(data)
    by_state = visits.sum(-1, keepdims=True)
    for seen, chance, n in (
        (visits / by_state, policy, by_state),
        (rows, np.float64(mdp.transitions), visits[..., None]),
        (by_state[0, :, 0] / 20_000, np.float64(mdp.initial), 20_000),
    ):
        assert (abs(seen - chance) * n <= 4.5 * np.sqrt(chance * (1 - chance) * n) + 2).all()


def test_a_generative_model_samples_each_available_pair_equally():
    mdp = awkward(staged=True)
    visits, _, _, rows = reference.empirical(offline.generate(mdp, KEY, samples=2000))
    np.testing.assert_array_equal(visits, np.broadcast_to(2000 * mdp.available, visits.shape))
    assert abs(rows - mdp.transitions)[visits > 0].max() < 4.5 * 0.5 / np.sqrt(2000)


def test_concentrability_has_its_closed_forms():
    # Action 1 moves on along a chain whose last state pays, and action 0 falls back.
    rows = np.stack([np.eye(4)[[0, 0, 0, 0]], np.eye(4)[[1, 2, 3, 3]]], axis=1)
    rewards, leaning = np.outer([0, 0, 0, 1], [0, 1]), np.tile([0.75, 0.25], (4, 1))
    chain, endless = (jaxucb.MDP(rows, rewards, horizon=horizon) for horizon in (4, None))
    assert offline.concentrability(chain, leaning) == pytest.approx(4**4)
    assert offline.concentrability(chain, leaning, clipped=True) == pytest.approx(4**4 / 4)
    assert offline.concentrability(chain, np.ones(4, int)) == 1
    assert offline.concentrability(chain, np.array([1, 1, 0, 1])) == np.inf
    # The optimum spends 0.9^3 of its time on the last pair, and the behaviour 4^-4 from step 3 on.
    found = offline.concentrability(endless, leaning, discount=0.9, steps=10**5)
    assert found == pytest.approx(0.9**3 * 4**4 / (1 - 3e-5), 1e-6)
    # Where actions tie, any expert covers an optimum.
    tied = jaxucb.MDP(np.ones((1, 3, 1)), [[1.0, 0.0, 1.0]], horizon=4)
    assert [offline.concentrability(tied, [action]) for action in range(3)] == [1, np.inf, 1]
    assert offline.concentrability(tied, [2], target=[0]) == np.inf


def test_invalid_traced_input_gives_nan():
    mdp = awkward(noise="bernoulli")
    data = offline.collect(mdp, UNIFORM, KEY, episodes=500)
    fits = jax.vmap(lambda scale: offline.vi_lcb(scale=scale).fit(data))(np.array([0.01, -1]))
    assert np.isnan(fits.values[:, 0, 0]).tolist() == [False, True]
    assert (fits.policy[1] == -1).all()


def test_misuse_is_refused_by_name():
    mdp, endless = awkward(noise="bernoulli"), awkward(None)
    data = offline.collect(mdp, UNIFORM, KEY, episodes=500)
    problem, learner = offline.Trajectories(mdp, UNIFORM), offline.vi_lcb(split=True)
    ended = jaxucb.ssp.SSP(jaxucb.MDP(np.full((2, 1, 2), 0.5), [2, 1]), terminal=1).mdp
    for cause, call in {
        "is fixed, and psrl is not": lambda: offline.collect(mdp, jaxucb.psrl(), KEY, episodes=1),
        "unavailable action": lambda: offline.collect(mdp, np.zeros(STATES, int), KEY, episodes=1),
        "too many to list": lambda: offline.generate(mdp, KEY, samples=10**9),
        "needs a discount": lambda: offline.Trajectories(endless, UNIFORM),
        "at most 0.9999, not 1. For the total reward": lambda: learner.fit(data, discount=1),
        "pass its .mdp. For the total": lambda: offline.GenerativeModel(jaxucb.ssp.grid_world()),
        "outside its reward_range, 1 to 2": lambda: offline.GenerativeModel(ended, discount=0.5),
        "same at every stage": lambda: offline.GenerativeModel(mdp, discount=0.5, by_stage=True),
        "must come from collect": lambda: learner.fit(data.to_frame()),
        "whole episodes": lambda: learner.fit(data.replace(episode=None)),
        "takes no discount": lambda: learner.fit(data, discount=0.5),
        "does not explore": lambda: jaxucb.run(learner, mdp, KEY, episodes=1),
        "needs an offline learner": lambda: jaxucb.run(jaxucb.psrl(), problem, KEY, episodes=1),
        "at most 16,777,216": lambda: jaxucb.run(learner, offline.gambler(4), KEY, steps=10**8),
    }.items():
        with pytest.raises(ValueError, match=cause):
            call()


def test_a_fit_knows_its_discount_and_that_a_terminal_state_is_worth_nothing():
    # Waiting costs 15, and leaving pays 37 once.
    rows = [("in", "wait", "in", 1, -15), ("in", "leave", "out", 1, 37)]
    columns = ("state", "action", "next_state", "probability", "reward")
    table = pd.DataFrame(rows, columns=columns)
    mdp = jaxucb.from_transitions(table)
    data = offline.read_log(table.drop(columns="probability"), mdp)
    fit = offline.plug_in().fit(data, discount=0.99)
    assert fit.to_frame().value.to_dict() == {"in": pytest.approx(37, abs=0.01), "out": 0}
    waiting = fit.replace(policy=fit.policy.at[0].set(mdp.action_names.index("wait")))
    assert offline.suboptimality(mdp, waiting) == pytest.approx(37 + 15 / 0.01, rel=1e-4)
