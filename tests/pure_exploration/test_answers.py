"""Planning after a run, and stopping times in a sweep."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxucb
from jaxucb import envs, pure_exploration
from jaxucb.pure_exploration import FirstPassage, WorstCase, plan, stopping_times, worst_case
from tests.pure_exploration import references
from tests.pure_exploration.test_explorers import HORIZON, KEY, WIDTH, Log, awkward_model

SETTINGS = {"delta": 0.1, "scale": 0.2, "discount": 0.8, "clip": False}
AGENT = pure_exploration.rf_ucrl(**SETTINGS)


@pytest.fixture(scope="module")
def explored():
    mdp, observers = awkward_model(), {"log": Log(), "worst": WorstCase()}
    return mdp, jaxucb.run(AGENT, mdp, KEY, episodes=12, record=1, observers=observers)


def expected_for(mdp, out, rewards):
    """The reference's setting, the empirical Q-values, and the regret and error of their policy."""
    rows = np.broadcast_to(np.float64(mdp.transitions), (HORIZON, 5, 3, 5))
    counts = np.broadcast_to(np.sum(out.observed["log"][0][0], axis=0), rows.shape)
    rewards = np.broadcast_to(np.float64(rewards), rows.shape[:-1])
    setting = references.Setting(counts, rewards, np.asarray(mdp.available), **SETTINGS)
    best = references.optimum(rows, rewards, setting.available, 0.8)[0].max(-1) @ mdp.initial

    def regret(policy):
        return best - references.policy_values(rows, rewards, policy, 0.8) @ mdp.initial

    return setting, best, regret


def test_planning_for_a_reward_of_any_range(explored):
    mdp, out = explored
    rewards = 1000 + 400 * np.random.default_rng(1).random((HORIZON, 5, 3))
    rewards[:, ~mdp.available] = 1e6
    answer = plan(AGENT, mdp, out, rewards)
    setting, best, regret = expected_for(mdp, out, rewards)
    q_values = references.empirical_optimum(setting)
    assert_array_equal(answer.policy, q_values.argmax(-1))
    value, span = q_values[0].max(-1) @ mdp.initial, np.ptp(rewards[:, mdp.available])
    certificate = span * references.rf_ucrl(setting, None).certificate @ mdp.initial
    expected = value, certificate, regret(answer.policy), abs(value - best)
    # The regret is a small difference of values, and has their rounding.
    assert_allclose(answer[1:], expected, rtol=1e-4, atol=np.spacing(np.float32(value)))
    assert answer.simple_regret > 0


def test_the_models_own_reward_gives_the_curves(explored):
    mdp, out = explored
    answer = plan(AGENT, mdp, out.state, mdp.rewards)
    assert_array_equal(answer.policy, out.policy)
    assert_allclose(answer.simple_regret, out.metrics["simple_regret"][-1], rtol=1e-4)


def test_the_worst_case_is_over_the_stated_set(explored):
    mdp, out = explored
    stated = [mdp.rewards, *(np.tile(WIDTH * row[:, None], 3) for row in np.eye(5))]
    regrets = [expected_for(mdp, out, r)[2](plan(AGENT, mdp, out, r).policy) for r in stated]
    assert np.argmax(regrets) > 0
    assert_allclose(out.observed["worst"][-1], max(regrets), rtol=1e-4)
    assert_allclose(worst_case(AGENT, mdp, out, stated[:2]), max(regrets[:2]), rtol=1e-4)


def test_planning_refuses_what_it_cannot_use(explored):
    mdp, out = explored
    for arguments, message in [
        ((jaxucb.psrl(), mdp, out, np.ones(5)), "pure-exploration agent"),
        ((AGENT, mdp, out.policy, np.ones(5)), "result of jaxucb.run"),
        ((AGENT, mdp, jax.tree.map(lambda x: x[None], out), np.ones(5)), "batch of runs"),
        ((AGENT, mdp.replace(rewards=mdp.rewards / 2), out, np.ones(5)), "another model"),
        ((AGENT, mdp, out, np.ones(4)), "rewards"),
        ((AGENT, mdp, out, np.ones((5, 3, 5))), "not by next state"),
        ((AGENT, mdp, out, [0, 1, np.nan, 0, 0]), "finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            plan(*arguments)
    with pytest.raises(ValueError, match="at least one table"):
        WorstCase([1, 0, 0])
    for epsilons in (0.1, [], [0.1, 0.1], [1, -1]):
        with pytest.raises(ValueError, match="epsilons"):
            FirstPassage(epsilons)


@pytest.mark.slow
def test_one_sweep_gives_the_stopping_times_of_several():
    epsilons, mdps = [3.0, 2.1, 1.5, 0.01], {"chain": envs.double_chain(3, horizon=4)}
    options = {"seeds": 4, "episodes": 6000, "progress": False}
    observers = {"passage": FirstPassage(epsilons)}
    data = jaxucb.sweep({"RF": pure_exploration.rf_ucrl()}, mdps, observers=observers, **options)
    apart = jaxucb.sweep(
        {"RF": jaxucb.grid(pure_exploration.rf_ucrl, epsilon=epsilons)}, mdps, **options
    )
    times = stopping_times(data)
    assert_array_equal(times.stopped_at, apart.stopped_at)
    assert_array_equal(times.epsilon, epsilons)
    table = jaxucb.summary(times)
    assert table.equals(jaxucb.summary(apart))
    assert table["solved"].tolist() == [1, 1, 1, 0]
    with pytest.warns(RuntimeWarning, match="never stopped"):
        assert -2.5 < jaxucb.fit_scaling(times, "epsilon")["exponent"].item() < -2
    assert jaxucb.summary(data, "certificate")["mean"].item() < 1.5
    assert jaxucb.summary(data).columns.name == "simple_regret"
    unknown = data.assign(simple_regret=np.nan * data.simple_regret)
    assert jaxucb.summary(unknown).equals(jaxucb.summary(data, "regret"))
    with pytest.raises(ValueError, match="stopped before they reached"):
        stopping_times(data.assign(stopped_at=0 * data.stopped_at + 20_000))
    with pytest.raises(ValueError, match="FirstPassage"):
        stopping_times(apart)
