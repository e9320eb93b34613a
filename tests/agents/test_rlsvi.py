import jax
import numpy as np
import pytest
from scipy import stats

import jaxucb
from jaxucb.agents.rlsvi import rlsvi
from tests.agents import episodes, panel, simulations, streams


@pytest.mark.parametrize("staged", [pytest.param(False, marks=pytest.mark.quick), True])
def test_q_values_are_shrunken_backups_plus_independent_normal_noise(staged):
    mdp = streams.random_mdp(10, 8, horizon=12, staged=staged)
    stream = streams.random_stream(mdp, 600)
    n, p, r, _ = episodes.by_stage(mdp, stream)

    def backup(h, values):
        return n[h] / (n[h] + 1) * (r[h] + p[h] @ values)

    quiet = episodes.planned(rlsvi(scale=0, prior_mean=0), mdp, stream, 1200).q_values
    np.testing.assert_allclose(quiet, episodes.induction(mdp, backup), rtol=1e-5)

    q = np.asarray(
        episodes.planned(rlsvi(scale=0.5, prior_mean=0), mdp, stream, 1200).q_values, float
    )
    later = np.vstack([q[1:].max(-1), np.zeros(10)])
    beta = 10 * 12**3 * np.log(2 * 12 * 10 * 8 * 51) / 2
    z = (q - [backup(h, later[h]) for h in range(12)]) / (0.5 * np.sqrt(beta / (n + 1)))
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.01
    assert z.std() == pytest.approx(1, abs=0.07)
    assert abs(np.corrcoef(z[1:].ravel(), z[:-1].ravel())[0, 1]) < 0.12


def test_empirical_noise_has_the_variance_of_the_targets_and_the_prior():
    mdp = streams.random_mdp(10, 8, horizon=12)
    stream = streams.random_stream(mdp, 240)
    n, p, r, _ = episodes.by_stage(mdp, stream)
    q = np.asarray(episodes.planned(rlsvi(noise="empirical"), mdp, stream, 240).q_values, float)
    later = np.vstack([q[1:].max(-1), np.zeros(10)])
    # Each pair's targets: one for each next state, and last the prior's, worth 1/12 of a visit.
    prior = np.broadcast_to(np.arange(12, 0, -1)[:, None, None, None], (12, 10, 8, 1))
    targets = np.concatenate([r[..., None] + later[:, None, None], prior], -1)
    weights = np.concatenate([n[..., None] * p, np.full(prior.shape, 1 / 12)], -1)
    mean = np.average(targets, -1, weights)
    variance = np.average((targets - mean[..., None]) ** 2, -1, weights) / (n + 1)
    np.testing.assert_allclose(q[n == 0], mean[n == 0], rtol=1e-5)
    z = (q - mean)[n > 0] / np.sqrt(variance[n > 0])
    assert stats.kstest(z, "norm").pvalue > 0.01
    assert z.std() == pytest.approx(1, abs=0.07)


def test_the_prior_is_the_papers_only_with_the_papers_noise():
    agents = rlsvi(), rlsvi(scale=0.001), rlsvi(noise="empirical")
    assert [agent.outlook.prior_mean for agent in agents] == [0, 1, 1]


@pytest.mark.slow
def test_empirical_noise_solves_a_deep_sea_of_twenty_rows():
    sea = jaxucb.envs.deep_sea(jax.random.key(0), 20)
    out = panel.quarters(rlsvi(noise="empirical"), sea, seeds=6, steps=20 * 3000)
    # An episode that misses the treasure loses 0.99.
    assert (np.diff(out.regret)[:, -1] / 750 < 0.1).all()


@pytest.mark.slow
def test_it_learns_with_tuned_noise():
    regret = episodes.on_the_river(rlsvi(scale=0.001), seeds=16).regret
    expected = simulations.rlsvi(jaxucb.envs.river_swim(6, horizon=20), 1000, 50, scale=0.001)
    simulations.assert_same_mean(regret[:, 1], expected)
    assert streams.last_tenth_share(regret) < 0.05
