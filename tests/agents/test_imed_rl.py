"""IMED-RL: its bias, its indices and its regret."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import jaxucb
from jaxucb.agents.imed_rl import IMEDRL, imed_rl
from tests.agents import panel, simulations, streams
from tests.agents.continuing import Experience, gap_curves


def estimates(seen, pseudo_reward=1):
    """Mean rewards and transitions, each with its pseudo-observation."""
    n = seen.visits
    moves = (n[..., None] * seen.p + 1 / 4) / (n[..., None] + 1)
    return (n * np.clip(seen.reward, 0, 1) + pseudo_reward) / (n + 1), moves


def test_the_bias_solves_the_empirical_model_on_the_skeleton():
    seen = Experience(imed_rl())
    bias, (reward, moves) = np.asarray(seen.planned().bias, float), estimates(seen)
    skeleton = seen.visits >= np.log(seen.visits.max(-1, keepdims=True)) ** 2
    q_values = reward + moves @ bias
    assert np.ptp(np.where(skeleton, q_values, -np.inf).max(-1) - bias) < 1e-3
    assert np.ptp(q_values.max(-1) - bias) > 0.01


@pytest.mark.parametrize(
    "noise", [{}, {"noise": "bernoulli"}, {"noise": "gaussian", "reward_std": 0.3}], ids=str
)
@pytest.mark.parametrize("pseudo_reward", [0.5, 1.0])
def test_the_indices_follow_the_formula(noise, pseudo_reward):
    seen = Experience(imed_rl(pseudo_reward=pseudo_reward), steps=400, **noise)
    bias, (reward, moves) = np.array([0.0, 0.9, 0.2, 1.5]), estimates(seen, pseudo_reward)
    bound = 1 + noise.get("reward_std", 0) + bias.max()

    def index(state, action):
        n, mean = seen.visits[state, action], reward[state, action]
        atoms, chances = {
            None: ([pseudo_reward, seen.reward[state, action]], [1 / (n + 1), n / (n + 1)]),
            "bernoulli": ([0, 1], [1 - mean, mean]),
            "gaussian": ([mean - 0.3, mean + 0.3], [0.5, 0.5]),
        }[noise.get("noise")]
        outcomes, law = np.add.outer(atoms, bias), np.outer(chances, moves[state, action])
        best = (reward + moves @ bias)[state].max()
        dual = minimize_scalar(
            lambda x: -(law * np.log(1 - x * (outcomes - best))).sum(),
            bounds=(0, 1 / (bound - best)),
            method="bounded",
            options={"xatol": 1e-10},
        )
        return -n * dual.fun + np.log(n) if n else -1

    state = seen.state._replace(bias=jnp.asarray(bias))
    indices = jax.jit(jax.vmap(IMEDRL.indices, (None, None, None, 0)))
    expected = [[index(state, action) for action in range(2)] for state in range(4)]
    found = indices(seen.agent, seen.spec, state, jnp.arange(4))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.quick
def test_untried_actions_are_equally_likely_unless_masked():
    mdp = streams.random_mdp(2, 3, available=[[True, True, True], [True, False, True]])
    policy = jax.jit(IMEDRL.policy)(*streams.briefed(imed_rl(), mdp, 10))
    np.testing.assert_allclose(policy, [[1 / 3] * 3, [1 / 2, 0, 1 / 2]])


def test_it_learns_river_swim():
    (curves,) = gap_curves([imed_rl()], jaxucb.envs.river_swim(6), seeds=10, steps=50_000)
    assert streams.last_tenth_share(curves) < 0.1
    assert streams.share_of_uniform(curves, jaxucb.envs.river_swim(6), 50_000) < 0.05


@pytest.mark.slow
def test_its_regret_on_coins_grows_at_the_asymptotically_optimal_rate():
    means = [0.7, 0.5, 0.3]
    (curves,) = gap_curves([imed_rl()], panel.bandit(means, noise="bernoulli"), 100, 20_000)
    # The constant term cancels from the growth over the last nine tenths.
    growth = curves[:, -1] - curves[:, 0]
    assert growth.mean() == pytest.approx(simulations.lai_robbins(means, 10), rel=0.3)
