import functools
import math

import jax
import numpy as np
import pytest

import jaxucb
from jaxucb import envs
from tests.envs.solvers import episode_values, gain_span_diameter


@functools.partial(jax.jit, static_argnames=("seeds", "steps", "episodes", "record"))
def uniform_runs(mdp, seeds, **budget):
    keys = jax.random.split(jax.random.key(0), seeds)
    return jax.vmap(lambda key: jaxucb.run(jaxucb.uniform(), mdp, key, **budget))(keys)


def assert_mean(samples, expected):
    samples = np.asarray(samples, float)
    error = samples.std(ddof=1) / math.sqrt(len(samples))
    assert abs(samples.mean() - expected) < 4 * error < 0.02 * expected


@pytest.mark.quick
@pytest.mark.parametrize(("diameter", "steps"), [(3, 10), (20, 10_000)])
def test_two_state_closed_forms(diameter, steps):
    d, epsilon = 1 / diameter, math.sqrt(4 / diameter / steps) / 5
    mdp = envs.hard_two_state(None, 4, diameter=diameter, steps=steps, planted=2)
    expected = (d + epsilon) / (2 * d + epsilon), 1 / (2 * d + epsilon), diameter
    assert gain_span_diameter(mdp) == pytest.approx(expected, rel=1e-6)
    assert mdp.transitions[0, :, 1].argmax() == 2


@pytest.mark.parametrize(
    ("states", "actions", "planted", "farthest", "widest"),
    [(10, 10, 19, 2, 2), (10, 10, 1, 1, 2), (14, 5, 12, 4, 4), (8, 6, 3, 2, 3), (8, 3, 0, 3, 3)],
)
def test_tree_closed_forms(states, actions, planted, farthest, widest):
    d, epsilon = 0.2, math.sqrt(0.2 * (states // 2) * ((actions - 1) // 2) / 10_000) / 5
    mdp = envs.hard_tree(None, states, actions, diameter=20, steps=10_000, planted=planted)
    gain = (d + epsilon) / (2 * d + epsilon)
    expected = gain, 1 / (2 * d + epsilon) + farthest * gain, 2 / d + widest
    assert gain_span_diameter(mdp) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("states", "actions", "levels", "horizon"), [(6, 2, 2, 6), (16, 3, 3, 11)])
def test_episodic_value_wherever_it_is_planted(states, actions, levels, horizon):
    wait = horizon // 3
    places = wait * actions**levels
    epsilon = (1 - 1 / places) * math.sqrt(places / 1000) / (2 * math.sqrt(2))
    for planted in (0, places // 2 + 1, places - 1):
        mdp = envs.hard_episodic(
            None, states, actions, horizon=horizon, episodes=1000, planted=planted
        )
        expected = (horizon - wait - levels) * (0.5 + epsilon)
        assert episode_values(mdp)[0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("draw", "places"),
    [
        (lambda key: envs.hard_two_state(key, 3, diameter=10, epsilon=0.05), 3),
        (lambda key: envs.hard_tree(key, 6, 5, diameter=20, epsilon=0.05), 6),
        (lambda key: envs.hard_episodic(key, 6, 2, horizon=6, epsilon=0.05), 8),
    ],
)
def test_keys_plant_uniformly(draw, places):
    keys = jax.random.split(jax.random.key(0), 200 * places)
    tables = np.asarray(jax.jit(jax.vmap(draw))(keys).transitions).reshape(len(keys), -1)
    _, counts = np.unique(tables, axis=0, return_counts=True)
    assert np.isfinite(tables).all()
    assert len(counts) == places
    assert np.abs(counts - 200).max() < 4 * math.sqrt(200)


@pytest.mark.parametrize("epsilon", [0.1, 1e-4])
def test_uniform_agent_on_two_states(epsilon):
    d, actions, steps = 0.1, 4, 200
    mdp = envs.hard_two_state(None, actions, diameter=1 / d, epsilon=epsilon, planted=1)
    mixing = 2 * d + epsilon / actions
    visits = steps * d / mixing + (1 - d / mixing) * (1 - (1 - mixing) ** steps) / mixing
    expected = visits * (1 - 1 / actions) * epsilon / (2 * d + epsilon)
    assert_mean(uniform_runs(mdp, 4000, steps=steps, record=1).gap_regret[:, 0], expected)


def late_gap_per_step(mdp):
    regret = uniform_runs(mdp, 400, steps=4000, record=(1000,)).gap_regret
    return (regret[:, 1] - regret[:, 0]) / 3000


@pytest.mark.slow
def test_uniform_agent_on_the_tree():
    d, epsilon, copies, width, actions = 0.2, 0.2, 5, 4, 10
    mdp = envs.hard_tree(None, 2 * copies, actions, diameter=20, epsilon=epsilon, planted=19)
    # The walk is reversible, and all states but the planted gadget's paying one are as likely.
    extra = epsilon / (width * d)
    earned = width / actions * (copies + extra) / (2 * copies + extra)
    assert_mean(late_gap_per_step(mdp), (d + epsilon) / (2 * d + epsilon) - earned)


@pytest.mark.slow
def test_uniform_agent_on_three_states():
    d = 0.05
    low, high = d * (2 - d), 2 * (1 - d)  # Visits to states 1 and 2 for each to state 0.
    earned = (low + 2 * high) / 3 / (1 + low + high)
    assert_mean(late_gap_per_step(envs.three_state(d)), 2 / 3 - earned)


@pytest.mark.slow
def test_uniform_agent_on_the_episodic_instance():
    actions, levels, wait, paid, epsilon, waited = 2, 3, 3, 4, 0.1, 1
    mdp = envs.hard_episodic(None, 10, actions, horizon=10, epsilon=epsilon, planted=8 + 5)
    found = (1 - 1 / actions) / actions ** (waited + levels)
    # Waiting to the end reaches the good state a stage late.
    expected = 100 * (paid * epsilon * (1 - found) + 0.5 / actions**wait)
    out = uniform_runs(mdp, 400, episodes=100, record=1)
    np.testing.assert_allclose(out.regret, expected, rtol=1e-5)
    assert_mean(out.gap_regret[:, 0], expected)


def test_a_traced_advantage_that_rounding_would_lose_gives_nan():
    def build(epsilon):
        return envs.hard_two_state(None, 2, diameter=4, epsilon=epsilon, planted=0).transitions

    tables = jax.jit(jax.vmap(build))(np.array([0, 1e-9, 1e-4]))
    np.testing.assert_allclose(np.asarray(tables)[:, 0, 0, 1] - 0.25, [0, np.nan, 1e-4], atol=1e-7)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda key: envs.hard_two_state(key, 2, diameter=2, steps=100), "diameter .* at least 3"),
        (lambda key: envs.hard_two_state(key, 2, diameter=5), "exactly one of steps and epsilon"),
        (lambda key: envs.hard_two_state(key, 2, diameter=5, epsilon=0.3), "at most 0.2"),
        (lambda key: envs.hard_two_state(key, 10, diameter=101, steps=40), "at least 41"),
        (lambda key: envs.hard_two_state(key, 2, diameter=5, steps=9, planted=0), "None for the"),
        (lambda _: envs.hard_two_state(None, 2, diameter=5, steps=9, planted=2), "at most 1"),
        (lambda key: envs.hard_two_state(key, 2, diameter=4, epsilon=1e-9), "lost to rounding"),
        (lambda key: envs.hard_episodic(key, 6, 2, horizon=6, episodes=1e15), "lost to rounding"),
        (lambda key: envs.hard_tree(key, 11, 10, diameter=20, steps=100), "must be even"),
        (lambda key: envs.hard_tree(key, 20, 3, diameter=20, steps=100), "at least 36"),
        (lambda key: envs.hard_episodic(key, 8, 2, horizon=9, episodes=100), "such as 10"),
        (lambda key: envs.hard_episodic(key, 10, 2, horizon=8, episodes=100), "at least 9"),
    ],
)
def test_invalid_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build(jax.random.key(0))
