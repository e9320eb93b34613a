import jax
import numpy as np
import pytest
from scipy import stats

import jaxucb
from jaxucb import parts
from tests.agents import panel, simulations, streams

DRAWS = 4000


def posterior_draws(mdp, stream, **prior):
    agent, spec, state = streams.briefed(jaxucb.psrl(**prior), mdp, 100)
    evidence = streams.feed(agent, spec, state, stream).statistics.evidence(spec, np.int32(100))
    keys = jax.random.split(jax.random.key(0), DRAWS)
    kernel, rewards = jax.jit(jax.vmap(lambda key: agent.outlook.model(evidence, key)))(keys)
    transitions = np.moveaxis(np.float64(kernel.weights), -2, -1)
    return transitions.reshape(DRAWS, *mdp.transitions.shape), np.float64(rewards)


def follows(sample, law):
    return stats.kstest(law.cdf(sample).ravel(), "uniform").pvalue > 1e-3


@pytest.mark.quick
@pytest.mark.parametrize("options", [{}, {"horizon": 2, "staged": True}])
def test_dirichlet_and_beta_posteriors(options):
    mdp = streams.random_mdp(3, 2, noise="bernoulli", **options)
    stream = streams.random_stream(mdp, 30)
    visits, frequencies, means = streams.empirical(mdp, stream)
    table = np.random.default_rng(0).uniform(0.3, 3, (3, 2, 3))
    prior = parts.Beta(table[..., 0], 2)
    transitions, rewards = posterior_draws(mdp, stream, concentration=table, reward_prior=prior)
    alpha = table + visits[..., None] * frequencies
    assert follows(transitions[..., 1], stats.beta(alpha[..., 1], alpha.sum(-1) - alpha[..., 1]))
    assert follows(rewards, stats.beta(table[..., 0] + visits * means, 2 + visits * (1 - means)))


def test_gaussian_posteriors():
    mdp = streams.random_mdp(3, 2, noise="gaussian")
    stream = streams.random_stream(mdp, 30)
    n, frequencies, means = streams.empirical(mdp, stream)
    _, rewards = posterior_draws(mdp, stream, reward_prior=parts.Normal(-1, 2, 3))
    assert follows(rewards, stats.norm((-2 + 3 * n * means) / (2 + 3 * n), (2 + 3 * n) ** -0.5))

    transitions, rewards = posterior_draws(mdp, stream, reward_prior="conjugate")
    squares, pair = np.zeros_like(n), (stream.observation, stream.action)
    np.add.at(squares, pair, (stream.reward - means[pair]) ** 2)
    shape, rate = 0.5 + n / 2, 0.5 + squares / 2 + n * (means - 1) ** 2 / (2 * (1 + n))
    centre, deviation = (1 + n * means) / (1 + n), np.sqrt(rate / (shape * (1 + n)))
    assert follows(rewards, stats.t(2 * shape, centre, deviation))
    alpha = 1 / 3 + n * frequencies[..., 0]
    assert follows(transitions[..., 0], stats.beta(alpha, 1 + n - alpha))


def test_the_default_draws_of_coins_are_beta_with_one_more_success():
    mdp = streams.random_mdp(3, 2, noise="bernoulli")
    stream = streams.random_stream(mdp, 20)
    n, _, means = streams.empirical(mdp, stream)
    _, rewards = posterior_draws(mdp, stream)
    failed = n * (1 - means) > 0
    assert 0 < failed.sum() < failed.size
    law = stats.beta(1 + (n * means)[failed], (n * (1 - means))[failed])
    assert follows(rewards[:, failed], law)
    np.testing.assert_array_equal(rewards[:, ~failed], 1)

    # Other bounded rewards: the moments of a Bayesian bootstrap, here of 0.9, 0.95, 0.9 and the 1.
    stream = streams.part(stream, 0, 3)
    stream = stream._replace(observation=0 * stream.step, action=0 * stream.step)
    _, rewards = posterior_draws(mdp, stream._replace(reward=np.float32([0.9, 0.95, 0.9])))
    pooled = np.array([0.9, 0.95, 0.9, 1])
    assert rewards[:, 0, 0].mean() == pytest.approx(pooled.mean(), abs=1e-3)
    assert rewards[:, 0, 0].var() == pytest.approx(pooled.var() / 5, rel=0.1)


def test_the_default_draws_of_sure_rewards_lie_between_them_and_the_top():
    mdp = streams.random_mdp(3, 2)
    stream = streams.random_stream(mdp, 5)
    n, _, means = streams.empirical(mdp, stream)
    _, rewards = posterior_draws(mdp, stream)
    weights = ((1 - rewards) / (1 - means))[:, n > 0]
    for level in 0.5, 0.9, 0.99:
        expected = stats.beta(n[n > 0], 0.25).cdf(level)
        np.testing.assert_allclose((weights < level).mean(0), expected, atol=0.03)
    np.testing.assert_array_equal(rewards[:, n == 0], 1)


def test_the_default_draws_of_gaussian_rewards_start_from_the_declared_noise():
    mdp = streams.random_mdp(3, 2, noise="gaussian", reward_std=0.1)
    _, rewards = posterior_draws(mdp, streams.part(streams.random_stream(mdp, 1), 0, 0))
    assert follows(rewards, stats.t(4, 1, 0.1 / np.sqrt(2)))


def test_each_bad_sure_reward_is_tried_once():
    out = panel.quarters(jaxucb.psrl(), panel.bandit([0, -1, -20]), seeds=20, steps=10_000)
    np.testing.assert_allclose(out.regret[:, -1], 21)


def test_coins_near_one_are_told_apart():
    coins = panel.MODELS["coins near 1"]()
    regret = panel.quarters(jaxucb.psrl(), coins, seeds=100, steps=100_000).gap_regret[:, -1]
    assert regret.mean() < 1.5 * simulations.lai_robbins([0.99, 0.95, 0], 100_000)


def test_a_penalty_costs_little_more_than_trying_it():
    plain, penalised = (
        panel.quarters(jaxucb.psrl(), panel.river(penalty=penalty), seeds=100, steps=100_000)
        for penalty in (0, 10)
    )
    assert penalised.gap_regret[:, -1].mean() < plain.gap_regret[:, -1].mean() + 3 * 10
    # Osband, Russo and Van Roy's Table 1 has 106 after a tenth as many steps.
    assert plain.gap_regret[:, -1].mean() < 1.2 * 106


@pytest.mark.slow
def test_the_cliff_is_learned_in_two_thousand_episodes():
    cliff = panel.toy_text("CliffWalking-v1", horizon=50)
    out = panel.quarters(jaxucb.psrl(), cliff, seeds=30, steps=100_000)
    assert np.diff(out.regret)[:, -1].mean() / 500 < 1


def test_the_rewards_unit_does_not_matter():
    whole, small = (
        panel.quarters(jaxucb.psrl(), panel.river(unit=unit, horizon=20), seeds=100, steps=100_000)
        for unit in (1, 0.01)
    )
    np.testing.assert_allclose(100 * small.regret.mean(0), whole.regret.mean(0), rtol=0.02)


RELEASED = {"reward_prior": "conjugate", "planner": "value_iteration"}


@pytest.mark.parametrize(
    ("agent", "options", "visits"),
    [
        (
            jaxucb.psrl(**RELEASED, epochs="doubling"),
            {"horizon": 20},
            [[91, 433, 601], [71, 384, 720], [105, 427, 656]],
        ),
        (
            jaxucb.psrl(**RELEASED, epochs="doubling"),
            {},
            [[16, 66, 1610], [16, 39, 1731], [16, 27, 1671]],
        ),
        (
            jaxucb.tsde(**RELEASED),
            {"noise": "gaussian"},
            [[47, 55, 1558], [113, 95, 1553], [40, 51, 1615]],
        ),
    ],
)
def test_the_papers_settings_give_the_runs_of_version_0_2(agent, options, visits):
    out = panel.quarters(agent, jaxucb.envs.river_swim(6, **options), seeds=3, steps=4000)
    assert out.visits.reshape(3, -1)[:, [0, 1, -1]].tolist() == visits


@pytest.mark.parametrize("name", ["reward_prior", "epochs", "planner"])
def test_an_unknown_setting_is_refused(name):
    with pytest.raises(ValueError, match=r"must be .*, not 'flat'"):
        jaxucb.psrl(**{name: "flat"})


@pytest.mark.slow
def test_river_swim_regret_with_the_papers_settings():
    keys = jax.random.split(jax.random.key(0), 200)

    agent = jaxucb.psrl(reward_prior=parts.NormalGamma(), epochs="doubling")

    def play(steps, **options):
        river = jaxucb.envs.river_swim(6, **options)
        return jax.vmap(lambda key: jaxucb.run(agent, river, key, steps=steps))(keys)

    episodic, continuing = play(10_000, horizon=20), play(100_000)
    expected = simulations.psrl(jaxucb.envs.river_swim(6, horizon=20), 500, 200)
    simulations.assert_same_mean(episodic.gap_regret[:, -1], expected)
    assert streams.last_tenth_share(episodic.regret) < 0.05
    assert continuing.converged.all()
    assert streams.last_tenth_share(continuing.gap_regret) < 0.05


@pytest.mark.slow
def test_growing_epochs_draw_and_lose_as_much_on_the_hard_tree_as_a_run_in_numpy():
    tree = jaxucb.envs.hard_tree(None, 6, 5, diameter=20, steps=10_000, planted=5)
    out = panel.quarters(jaxucb.psrl(reward_prior=parts.Beta()), tree, seeds=100, steps=10_000)
    regrets, draws = simulations.tsde(tree, 10_000, 30)
    simulations.assert_same_mean(out.gap_regret[:, -1], regrets)
    simulations.assert_same_mean(out.replans[:, -1], draws)


def test_a_prior_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"concentration must be a scalar or \[4, 3, 4\]"):
        agent = jaxucb.psrl(concentration=np.ones(4))
        jaxucb.run(agent, streams.random_mdp(), jax.random.key(0), steps=10)
