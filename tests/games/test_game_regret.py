"""The regrets, against float64 evaluations of the strategies that were played."""

import jax
import numpy as np
import pytest
import xarray as xr

import jaxucb
from jaxucb import games
from tests.games import references
from tests.games.references import HORIZON, runner, small_game
from tests.sweeps import studies

KEY = jax.random.key(0)


def test_episodic_regret_is_the_first_players_shortfall():
    game, play = small_game(HORIZON), runner(episodes=20_000, record=1)
    environment, (first, second) = jaxucb.prepare(game), references.random_strategies(game)
    out = play(games.versus(games.fixed(first), games.fixed(second)), environment, KEY)
    earned = references.episode_value(game, first, second)[0]
    shortfall = references.shapley(game, HORIZON)[0, 0] - earned
    np.testing.assert_allclose(out.regret / 20_000, shortfall, atol=1e-5)
    (kernel, rewards), values = references.tables(game), references.shapley(game, HORIZON)
    gaps = [values[h, :, None, None] - rewards - kernel @ values[h + 1] for h in range(HORIZON)]
    for total, mean, terms in (
        (out.gap_regret, shortfall, gaps),
        (out.reward, earned, [rewards] * HORIZON),
    ):
        error = references.deviation(game, first, second, terms) / np.sqrt(20_000)
        np.testing.assert_allclose(total / 20_000, mean, atol=4 * error, rtol=0)
    assert out.visits.shape == (4, 3, 2) and out.converged and "nash_gap" not in out.metrics
    np.testing.assert_allclose(out.policy, first, rtol=1e-6)
    assert not out.visits[1, 0].any() and not out.visits[2, :, 1].any()

    careless = games.versus(games.fixed(first), games.fixed(np.full_like(second, 0.5)))
    out = play(careless, environment, KEY)
    assert np.isnan(out.regret) and np.isnan(out.reward) and not out.converged


class Counting(jaxucb.agents.baselines.Uniform):
    """Sums its rewards, stops after `steps`, and shows the game's value from its own side."""

    steps: int

    def init(self, spec):
        return np.int32(0), np.float32(0)

    def update(self, spec, state, transition):
        return state[0] + 1, state[1] + transition.reward

    def stopped(self, spec, state):
        return state[0] >= self.steps

    def curves(self, scene):
        return {"earned": scene.state[1], "value": scene.environment.solution.values[0, 0]}


def test_a_match_stops_once_both_players_have_and_shows_each_ones_curves():
    game, play = games.repeated([[3, -1], [-2, 1]], horizon=1), runner(episodes=100, record=1)
    environment = jaxucb.prepare(game)
    for steps in ((7, 20), (20, 7)):
        out = play(games.versus(*map(Counting, steps)), environment, KEY)
        assert out.stopped_at == 20
        assert out.metrics["earned"] == out.reward == -out.metrics["second_earned"]
        values = out.metrics["value"][0], out.metrics["second_value"][0]
        assert values == pytest.approx((1 / 7, -1 / 7), abs=1e-6)


def test_a_best_responder_takes_all_that_can_be_taken():
    game = small_game(HORIZON)
    first, _ = references.random_strategies(game)
    match = games.versus(games.fixed(first), games.best_responder())
    out = runner(episodes=10, record=1)(match, jaxucb.prepare(game), KEY)
    expected = references.shapley(game, HORIZON)[0, 0] - references.episode_value(game, first)[0]
    np.testing.assert_allclose(out.regret / 10, expected, atol=1e-5)


def test_without_resets_regret_is_the_value_less_the_rewards():
    game = small_game()
    match = games.versus(games.equilibrium(), games.fixed())
    out = runner(steps=20_000, record=1)(match, jaxucb.prepare(game), KEY)
    later, values = references.shapley(game, 25)[1::-1]
    (kernel, rewards), visits = references.tables(game), np.asarray(out.visits)
    earned = (visits * rewards).sum()
    np.testing.assert_allclose(out.reward, earned, rtol=1e-6)
    np.testing.assert_allclose(out.regret, 20_000 * (values - later)[0] - earned, atol=0.05)
    gaps = values[:, None, None] - rewards - kernel @ later
    np.testing.assert_allclose(out.gap_regret, (visits * gaps).sum(), atol=0.05, rtol=1e-5)
    # An equilibrium strategy earns more than the value from an opponent that errs.
    assert out.regret < 0 and out.gap_regret < 0


def test_neither_the_gains_rounding_nor_an_offset_grows_with_time():
    """On a sure cycle, equilibrium play has no regret after each whole round."""
    kernel = np.broadcast_to(np.roll(np.eye(3), 1, axis=1)[:, None, None], (3, 2, 2, 3))
    rewards = np.array([0.2, 0.7, 0.9])[:, None, None] + [[0, 1], [-1, 0]]
    match = games.versus(games.equilibrium(), games.equilibrium())
    for offset in (0, 1000):
        out = jaxucb.run(match, games.Game(kernel, rewards + offset), KEY, steps=3_000_000)
        assert abs(out.regret).max() < 1e-3


@pytest.mark.parametrize("horizon", [HORIZON, pytest.param(None, marks=pytest.mark.slow)])
def test_solved_stops_at_a_strategy_that_secures_the_value_less_epsilon(horizon):
    game, match = small_game(horizon), games.versus(games.rmax(), games.fixed())
    out = runner(steps=30_000, record=1, stop=jaxucb.Solved(0.2))(match, jaxucb.prepare(game), KEY)
    assert 100 < out.stopped_at < 30_000
    if horizon:
        lost = references.shapley(game, horizon)[0] - references.episode_value(game, out.policy)
    else:
        longer, shorter = (
            references.shapley(game, steps)[0]
            - references.episode_value(small_game(steps), np.tile(out.policy, (steps, 1, 1)))
            for steps in (25, 24)
        )
        lost = longer - shorter
    assert -1e-5 < lost[0] < 0.2


@pytest.mark.slow
def test_a_sweep_stops_self_play_at_a_small_nash_gap_and_keeps_its_strategies():
    game, agents = small_game(HORIZON), {"Nash-VI": games.nash_vi(scale=0.003)}
    options = {"stop": jaxucb.Solved(0.1), "policy": True, "progress": False}
    data = jaxucb.sweep(agents, {"small": game}, seeds=2, episodes=5000, **options).squeeze()
    assert (data.stopped_at > 30).all()
    np.testing.assert_array_equal(data.nash_gap, data.regret)
    for first, second in zip(data.policy_0.values, data.policy_1.values, strict=True):
        assert references.episode_nash_gap(game, first, second)[0] < 0.1


class Strategies(jaxucb.Observer):
    """The joint law of the latest episode."""

    def report(self, scene, memory):
        return scene.agent.policy(scene.spec, scene.state)


def test_self_play_is_charged_nash_gaps_and_outputs_strategies_within_their_bound():
    game = small_game(HORIZON)
    play = runner(episodes=300, record=300, observers={"law": Strategies()})
    out = play(games.nash_vi(scale=0.01), jaxucb.prepare(game), KEY)
    laws = np.asarray(out.observed["law"], float).reshape(300, HORIZON, 4, 3, 2)
    gaps = [references.episode_nash_gap(game, law.sum(-1), law.sum(-2))[0] for law in laws]
    np.testing.assert_allclose(out.regret, np.cumsum(gaps), rtol=1e-4)
    np.testing.assert_array_equal([out.metrics["nash_gap"], out.gap_regret], [out.regret] * 2)
    strategies, bound = out.state.agent.output
    jax.tree.map(np.testing.assert_array_equal, out.policy, strategies)
    assert references.episode_nash_gap(game, *strategies)[0] < bound < np.mean(gaps[:10])


@pytest.mark.slow
def test_a_sweep_resumes_from_its_checkpoint_and_plots(tmp_path, monkeypatch):
    agents = {"R-MAX": games.versus(games.rmax(samples=4), games.fixed())}
    options = {"episodes": 60, "record": 6, "progress": False, "checkpoint": tmp_path}
    game, taken = small_game(HORIZON), []
    studies.save_after_every_call(monkeypatch.setattr)
    studies.on_each_call(monkeypatch.setattr, taken.append)
    first = jaxucb.sweep(agents, {"small": game}, seeds=2, **options)
    taken.clear()
    data = jaxucb.sweep(agents, {"small": game}, seeds=3, **options)
    assert sum(taken) == 60 * HORIZON
    xr.testing.assert_equal(data.sel(seed=[0, 1]), first)
    assert data.converged.all() and data.visits.sum() == 3 * 60 * HORIZON
    with pytest.raises(ValueError, match="small"):
        jaxucb.sweep(agents, {"small": small_game(HORIZON, initial=1)}, seeds=3, **options)

    (line,) = jaxucb.plot_regret(data).axes[0].get_lines()
    np.testing.assert_allclose(line.get_ydata()[-1], data.regret[..., -1].mean(), rtol=1e-5)
    assert jaxucb.plot_visits(data).axes[0].get_images()
