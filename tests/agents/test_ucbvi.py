import jax
import numpy as np
import pytest

import jaxucb
from tests.agents import simulations, streams

H, EPISODES, DELTA = 5, 400, 0.1


def reference_bonus(name, mdp, n, p, later, arrivals, stage):
    states = mdp.states * (H if mdp.staged else 1)
    log = np.log(5 * states * mdp.actions * H * EPISODES / DELTA)
    if name == "ucbvi_simple":
        return 1 / np.sqrt(n) + (H - stage) / n
    for_noise = np.sqrt(log / (2 * n)) if mdp.noise else 0
    if name == "ucbvi_ch":
        return 7 * H * log / np.sqrt(n) + for_noise
    variance = np.maximum(p @ later**2 - (p @ later) ** 2, 0)
    error = 1e4 * H**3 * states**2 * mdp.actions * log**2 / np.maximum(arrivals, 1e-300**0.5)
    return (
        np.sqrt(8 * log * variance / n)
        + 14 * H * log / (3 * n)
        + np.sqrt(8 / n * (p @ np.minimum(error, H**2)))
        + for_noise
    )


def reference_q(name, scale, mdp, stream, previous, repeats=1):
    visits, frequencies, rewards = streams.empirical(mdp, stream)
    arrivals = np.zeros((H, mdp.states))
    np.add.at(arrivals, (stream.stage, stream.next_observation), repeats)
    q, later = np.zeros((H, mdp.states, mdp.actions)), np.zeros(mdp.states)
    for h in reversed(range(H)):
        n, p, r = (x[h] if mdp.staged else x for x in (visits, frequencies, rewards))
        bonus = scale * reference_bonus(name, mdp, np.maximum(n, 1), p, later, arrivals[h], h)
        cap = H - h if name == "ucbvi_simple" else H
        q[h] = np.minimum(np.where(n > 0, np.minimum(r + p @ later + bonus, cap), cap), previous[h])
        later = q[h].max(1)
    return q


@pytest.mark.parametrize(
    "options", [pytest.param({}, marks=pytest.mark.quick), {"staged": True, "noise": "bernoulli"}]
)
@pytest.mark.parametrize("name", ["ucbvi_ch", "ucbvi_bf", "ucbvi_simple"])
def test_values_match_the_formulas(name, options):
    mdp = streams.random_mdp(horizon=H, **options)
    stream = streams.random_stream(mdp, H * EPISODES)
    monotone = name != "ucbvi_simple"
    scale, settings = (0.0005, {"delta": DELTA, "monotone": True}) if monotone else (0.5, {})
    agent = getattr(jaxucb, name)(scale=scale, **settings)
    agent, spec, state = streams.briefed(agent, mdp, H * EPISODES)
    ceiling = np.full((H, 1, 1), np.inf)
    for step in range(0, 400, 10):
        state = streams.feed(agent, spec, state, streams.part(stream, step, step + 10))
        state = streams.plan(agent, spec, state, streams.now(step + 10, seed=step))
        expected = reference_q(name, scale, mdp, streams.part(stream, 0, step + 10), ceiling)
        ceiling = expected if monotone else ceiling
        np.testing.assert_allclose(state.plan.q_values, expected, rtol=2e-5)
        chosen = np.take_along_axis(expected, np.asarray(state.plan.policy)[..., None], -1)
        np.testing.assert_allclose(chosen[..., 0], expected.max(-1), rtol=2e-5)
    assert expected[0].min() < H - 0.5


def test_bernstein_bonus_reads_the_next_stages_counts():
    # The term in N' binds only after about 10^8 visits, so the counts are inflated.
    mdp = streams.random_mdp(states=2, actions=1, horizon=H)
    stream = streams.random_stream(mdp, 200)
    agent, spec, state = streams.briefed(
        jaxucb.ucbvi_bf(delta=DELTA, scale=0.02), mdp, H * EPISODES
    )
    statistics = streams.feed(agent, spec, state, stream).statistics
    inflated = jax.tree.map(lambda counts: counts * 50_000_000, statistics.arrivals)
    state = state._replace(statistics=statistics.replace(arrivals=inflated))
    q_values = streams.plan(agent, spec, state, streams.now(200)).plan.q_values
    free = np.full(H, np.inf)
    expected = reference_q("ucbvi_bf", 0.02, mdp, stream, free, repeats=50_000_000)
    np.testing.assert_allclose(q_values, expected, rtol=2e-5)
    assert abs(expected - reference_q("ucbvi_bf", 0.02, mdp, stream, free)).max() > 0.01


def test_an_unlucky_estimate_does_not_stay_under_a_small_bonus():
    bandit = jaxucb.MDP(np.ones((1, 1, 1)), [[0.5]], horizon=1, noise="bernoulli")
    stream = streams.random_stream(bandit, 100)._replace(reward=np.float32([0] + [1] * 99))

    def final_value(**settings):
        agent, spec, state = streams.briefed(jaxucb.ucbvi_ch(scale=1e-4, **settings), bandit, 100)
        for start, stop in (0, 1), (1, 100):
            state = streams.feed(agent, spec, state, streams.part(stream, start, stop))
            state = streams.plan(agent, spec, state, streams.now(stop))
        return state.plan.values[0, 0]

    assert final_value() > 0.99
    assert final_value(monotone=True) < 0.01
    assert jaxucb.ucbvi_ch().planner.monotone


@pytest.mark.slow
def test_the_practical_bonus_learns_river_swim_whatever_the_actions_are_called():
    river = jaxucb.envs.river_swim(6, horizon=20)
    mirrored = jaxucb.MDP(river.transitions[:, ::-1], river.rewards[:, ::-1], horizon=20)
    play = jax.vmap(
        lambda mdp, key: jaxucb.run(jaxucb.ucbvi_simple(), mdp, key, episodes=5000, record=10),
        (None, 0),
    )
    keys = jax.random.split(jax.random.key(0), 200)
    plain, renumbered = (np.asarray(play(mdp, keys).regret) for mdp in (river, mirrored))
    simulations.assert_same_mean(plain[:, 1], simulations.ucbvi_simple(river, 1000, 50))
    assert streams.last_tenth_share(plain) < 0.05
    assert streams.share_of_uniform(plain, river, 100_000) < 0.05
    error = np.hypot(plain[:, -1].std(), renumbered[:, -1].std()) / np.sqrt(200)
    assert abs(plain[:, -1].mean() - renumbered[:, -1].mean()) < 4 * error


@pytest.mark.parametrize("name", ["ucbvi_ch", "ucbvi_bf"])
@pytest.mark.slow
def test_the_papers_constants_play_at_random_and_scaled_ones_learn(name):
    river = jaxucb.envs.river_swim(6, horizon=20)

    def play(scale, key):
        return jaxucb.run(getattr(jaxucb, name)(scale=scale), river, key, episodes=500).regret

    keys = jax.random.split(jax.random.key(0), 20)
    paper, scaled = jax.vmap(jax.vmap(play, (None, 0)), (0, None))(np.float32([1, 0.001]), keys)
    uniform = jaxucb.planning.evaluate_finite_horizon(river, np.full((6, 2), 0.5))[0, 0]
    assert paper[:, -1].mean() == pytest.approx(500 * (3.397264 - float(uniform)), rel=2e-3)
    assert streams.last_tenth_share(scaled) < 0.1
    assert streams.share_of_uniform(scaled, river, 10_000) < 0.05
