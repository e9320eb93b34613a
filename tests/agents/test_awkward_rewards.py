"""Huge penalties and loud noise must not wreck an agent in silence."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxucb
from jaxucb.agents.resolution import check_resolution, unresolved_spread
from tests.agents import streams

KEY = jax.random.key(0)


def arguments(rewards, horizon=None, dtype=np.float32, available=True, low=None):
    rewards = np.asarray(rewards, dtype)
    earned = rewards[np.broadcast_to(available, rewards.shape)]
    reward_range = np.array([earned.min() if low is None else low, earned.max()], dtype)
    return rewards, np.asarray(available), reward_range, horizon


@pytest.mark.parametrize(
    "case",
    [
        arguments([0, 1, -1e9]),
        arguments([0, 1, -1e30]),
        arguments([0, 1e-3, -1e6]),
        arguments([0, 1, -5e3, -1e4, -1e9]),
        arguments([0, 1], low=-1e9),
        arguments([1e4, 1e4 + 1, -2e6]),
        arguments([0, 0.005, 1, -1e5], horizon=20),
    ],
)
def test_a_penalty_that_makes_ties_of_the_other_rewards_is_refused(case):
    with pytest.raises(ValueError, match="available="):
        check_resolution(*case)
    assert jax.jit(unresolved_spread, static_argnums=3)(*case) > 0


@pytest.mark.parametrize(
    "case",
    [
        arguments([0, 1, -1e9], dtype=np.float64),
        arguments([0, 1, -1e9], available=[True, True, False]),
        arguments([1, 1, -1e9]),
        arguments([0, 1, 1e9]),
        arguments([0, 1, -1e4]),
        arguments([0, -1, -100], horizon=10_000),
        arguments([0, -1e-17, -1]),
        arguments([1, 1 - 1e-7, 0]),
        arguments([0.9, 0.90005, 0.5, 0], horizon=10),
        arguments(-np.exp(-np.arange(40))),
        arguments(1e4 + np.linspace(0, 1, 1000), horizon=1000),
    ],
)
def test_other_rewards_pass(case):
    check_resolution(*case)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 100), (-1, 1), (-1, 0)])
def test_random_rewards_pass(low, high):
    tables = np.random.default_rng(0).uniform(low, high, (20_000, 6, 3)).astype(np.float32)
    spreads = jax.vmap(lambda table: unresolved_spread(table, True, jnp.array([low, high]), 100))
    assert not spreads(tables).any()


@pytest.mark.parametrize("horizon", [None, 2])
def test_a_run_refuses_such_a_model_and_is_nan_where_the_model_is_traced(horizon):
    def play(penalty):
        rewards = jnp.array([[0, 1, penalty]], jnp.float32)
        mdp = jaxucb.MDP(np.ones((1, 3, 1)), rewards, horizon=horizon)
        return jaxucb.run(jaxucb.rmax(), mdp, KEY, steps=200).regret[-1]

    with pytest.raises(ValueError, match="available="):
        play(-1e9)
    assert np.isnan(jax.vmap(play)(np.float32([-1e9, -10]))).tolist() == [True, False]


def test_rmax_finds_the_best_action_beside_the_largest_penalty_that_passes():
    rewards = [0, 1, -1.3e5]
    check_resolution(*arguments(rewards))
    with pytest.raises(ValueError, match="available="):
        check_resolution(*arguments([0, 1, -1.4e5]))
    mdp = jaxucb.MDP(np.ones((1, 3, 1)), [rewards])
    play = jax.vmap(lambda key: jaxucb.run(jaxucb.rmax(), mdp, key, steps=10_000).visits)
    assert (play(jax.random.split(KEY, 50))[:, 0, 1] >= 10_000 - 64).all()


@pytest.mark.slow
def test_rmax_is_not_stuck_under_unit_gaussian_noise():
    river = jaxucb.envs.river_swim(6, horizon=20, noise="gaussian")

    def play(agent):
        def one(key):
            return jaxucb.run(agent, river, key, episodes=4000, record=10).regret

        curves = np.asarray(jax.vmap(one)(jax.random.split(KEY, 200)))
        return ((curves[:, -1] - curves[:, -2]) > 8000 * streams.uniform_rate(river) / 2).sum()

    default, few = play(jaxucb.rmax()), play(jaxucb.rmax(samples=32))
    assert default <= 2 and few > 20


@pytest.mark.parametrize(("name", "least"), [("rmax", 32), ("e3", 32), ("delayed_q", 20)])
def test_a_practical_threshold_grows_with_the_declared_variance(name, least):
    def kept(deviation):
        mdp = jaxucb.MDP(
            np.ones((1, 1, 1)), [[0.5]], noise="gaussian", reward_std=deviation, reward_range=(0, 2)
        )
        agent, spec, state = streams.briefed(getattr(jaxucb, name)(), mdp, 1000)
        # One step more than the threshold: that is dropped, or else begins the second batch.
        needed = least * max(1, round(4 * deviation**2))
        state = streams.feed(agent, spec, state, streams.random_stream(mdp, needed + 1))
        if name == "delayed_q":
            return state.last_change == needed
        return state.statistics.visits.array.sum() == needed

    assert kept(0.1) and kept(2.0)


def test_the_variance_of_ordinary_rewards_survives_a_penalty():
    mdp = jaxucb.MDP(np.ones((1, 3, 1)), [[0.5, 0.45, -3000]], noise="gaussian", reward_std=0.2)
    agent, spec, state = streams.briefed(jaxucb.psrl(), mdp, 600)
    stream = streams.random_stream(mdp, 600)
    evidence = streams.feed(agent, spec, state, stream).statistics.evidence(spec, 600)
    expected = [np.float64(stream.reward[stream.action == action]).var() for action in range(3)]
    np.testing.assert_allclose(evidence.reward_variance[0] * 3000.5**2, expected, rtol=0.01)
