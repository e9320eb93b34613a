import json
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxucb import envs
from tests.envs.solvers import episode_values, gain_span_diameter


@pytest.mark.quick
def test_river_swim_is_the_reference_table():
    cases = json.loads((Path(__file__).parents[1] / "data/exact_values.json").read_text())["mdps"]
    exact = next(case for case in cases if case["name"] == "riverswim6")
    mdp = envs.river_swim(horizon=20)
    assert_allclose(mdp.transitions, exact["P"], rtol=1e-7)
    assert_allclose(mdp.rewards, exact["R"], rtol=1e-7)
    assert_array_equal(mdp.initial, exact["initial"])
    assert_allclose(episode_values(mdp), exact["V_horizon20"], rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "argument", "gain_span_and_diameter"),
    [
        (envs.river_swim, {}, (0.428622, 6.3103, 14.7223)),
        (envs.river_swim, {"variant": "osband_stay"}, (0.257173, 3.7862, 14.7223)),
        (envs.river_swim, {"variant": "strehl_littman"}, (668.807339, 15055.05, 22.5103)),
        (envs.river_swim, {"variant": "ucrl3"}, (0.428622, 6.3103, 14.7223)),
        (envs.river_swim, {"variant": "statrl"}, (0.9075, 8.1, 8.9256)),
        (envs.six_arms, {}, (6000, 606000, 101)),
        (envs.chain, {}, (3.6768, 23.616, 7.2070)),
        (envs.three_state, {}, (2 / 3, 1 / 0.995, 200)),
        (envs.three_state, {"d": 0.05}, (2 / 3, 1 / 0.95, 20)),
        (envs.four_rooms, {}, (0.075626, 0.9244, 12.2230)),
        (envs.two_rooms, {}, (0.047306, 0.9527, 21.1389)),
        (envs.open_grid, {"rows": 3, "columns": 4, "success": 1}, (1, 5, 5)),
    ],
)
def test_gain_span_and_diameter(make, argument, gain_span_and_diameter):
    assert_allclose(gain_span_diameter(make(**argument)), gain_span_and_diameter, rtol=5e-5)


@pytest.mark.parametrize(
    ("make", "argument", "value"),
    [
        (envs.river_swim, {"variant": "osband_stay", "horizon": 20}, 2.038623),
        (envs.chain, {"horizon": 1000}, 3665.83),
        (envs.chain, {"states": 7, "variant": "osband"}, (6 / 7) ** 6),
        (envs.chain, {"states": 2, "variant": "osband"}, 0.5),
        (envs.chain, {"states": 2, "horizon": 2}, 0.4 + 0.2 * 1.6 + 0.8 * 8.4),
    ],
)
def test_episode_values(make, argument, value):
    assert episode_values(make(**argument))[0] == pytest.approx(value, rel=2e-5)


@pytest.mark.parametrize(
    ("variant", "small", "large"),
    [("ucrl3", 0.05, 1), ("statrl", 0.1, 0.99), ("strehl_littman", 5, 3000)],
)
def test_a_river_pays_only_at_its_ends(variant, small, large):
    expected = np.zeros((40, 2))
    expected[0, 0], expected[-1, 1] = small, large
    assert_allclose(envs.river_swim(40, variant=variant).rewards, expected, rtol=1e-7)


def test_strehl_littman_starts_midstream_and_pays_for_staying():
    mdp = envs.river_swim(variant="strehl_littman")
    assert_array_equal(mdp.initial, [0, 0.5, 0.5, 0, 0, 0])
    assert_array_equal(mdp.transition_rewards[5, 1], [0, 0, 0, 0, 0, 10_000])
    assert_array_equal(mdp.reward_range, [0, 10_000])


def test_six_arms_rooms():
    mdp = envs.six_arms()
    transitions, rewards = np.asarray(mdp.transitions), np.asarray(mdp.rewards)
    assert_allclose(transitions[0, :, 1:], np.diag([1, 0.15, 0.1, 0.05, 0.03, 0.01]), rtol=1e-7)
    assert_array_equal(rewards[:2], [[0] * 6, [50, 50, 50, 50, 0, 50]])
    assert_array_equal(rewards[2:], np.diag([0, 133, 300, 800, 1660, 6000])[1:])
    assert_array_equal(transitions[1:, :, 0], rewards[1:] == 0)


def test_the_other_chains():
    osband = envs.chain(3, variant="osband")
    assert (osband.horizon, osband.noise) == (3, "gaussian")
    assert_array_equal(np.squeeze(osband.reward_std), [[1, 0], [0, 0], [0, 1]])
    assert_allclose(osband.transitions[1], [[1, 0, 0], [1 / 3, 0, 2 / 3]], rtol=1e-7)
    rlberry = envs.chain(3, variant="rlberry")
    assert_allclose(rlberry.transitions[1], [[0.9, 0, 0.1], [0.1, 0, 0.9]], rtol=1e-7)
    assert_allclose(rlberry.rewards, [[0.05, 0.05], [0, 0], [1, 1]], rtol=1e-7)


def test_open_grid_strays_only_to_other_neighbours():
    transitions = np.asarray(envs.open_grid(2, 3, success=0.8).transitions)
    assert_allclose(transitions[1, 2], [0.1, 0, 0.1, 0, 0.8, 0], rtol=1e-6)
    assert_array_equal(transitions[1, 0], [0, 1, 0, 0, 0, 0])
    assert_array_equal(envs.open_grid(1, 2, success=0.8).transitions[0, 1], [0, 1])


@pytest.mark.parametrize(
    "make",
    [envs.river_swim, envs.chain, envs.six_arms, envs.three_state, envs.two_rooms, envs.open_grid],
)
def test_horizon_and_noise_reach_the_model(make):
    mdp = make(horizon=9, noise="gaussian", reward_std=0.5)
    assert (mdp.horizon, mdp.noise, np.unique(mdp.reward_std)) == (9, "gaussian", [0.5])


@pytest.mark.parametrize(
    "make",
    [envs.three_state, lambda p: envs.four_rooms(slip=p), lambda p: envs.open_grid(success=p)],
)
def test_probabilities_can_be_traced(make):
    valid, invalid = np.asarray(jax.jit(jax.vmap(make))(np.array([0.2, 1.5])).transitions)
    assert_allclose(valid, make(0.2).transitions, rtol=1e-6)
    assert np.isnan(invalid).all()


def test_the_largest_slip_can_be_traced():
    traced = jax.jit(lambda slip: envs.grid("I.G", slip=slip))(1 / 3)
    assert_allclose(traced.transitions, envs.grid("I.G", slip=1 / 3).transitions, atol=1e-7)


def test_options_may_be_numpys_scalars():
    variant, noise = np.array(["statrl", "bernoulli"])
    mdp = envs.river_swim(variant=variant, noise=noise)
    assert type(mdp.noise) is str
    assert_array_equal(mdp.rewards, envs.river_swim(variant="statrl").rewards)


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (envs.river_swim, {"states": 1}, "at least 2"),
        (envs.river_swim, {"states": 2, "variant": "strehl_littman"}, "at least 3"),
        (envs.river_swim, {"variant": "nile"}, "'osband'"),
        (envs.chain, {"variant": "osband", "noise": "bernoulli"}, "its own noise"),
        (envs.three_state, {"d": -0.1}, "at least 0"),
        (envs.three_state, {"d": [0.1, 0.2]}, "one number"),
        (envs.four_rooms, {"slip": 0.4}, "at most 0.33"),
    ],
)
def test_invalid_arguments(make, arguments, message):
    with pytest.raises(ValueError, match=message):
        make(**arguments)
