import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxucb
from jaxucb import offline
from jaxucb.offline.binomial import binomial
from jaxucb.offline.multinomial import sampled_evidence
from tests.offline import references as reference
from tests.offline.models import awkward, ring

KEY = jax.random.key(3)
UNIFORM = jaxucb.uniform()


def keys(count):
    return jax.random.split(KEY, count)


def runs(learner, problem, count, **budget):
    return jax.jit(jax.vmap(functools.partial(jaxucb.run, learner, problem, **budget)))(keys(count))


@pytest.mark.quick
def test_a_run_measures_the_fit_to_the_data_that_collect_gives():
    mdp = awkward(noise="bernoulli")
    problem = offline.Trajectories(mdp, UNIFORM)
    out = jaxucb.run(offline.vi_lcb(scale=3e-4), problem, KEY, episodes=1000, record=[15])
    data = offline.collect(mdp, UNIFORM, KEY, episodes=15)
    q_values, best = reference.q_values(data, 3e-4), jaxucb.planning.finite_horizon(mdp)
    errors = q_values[:, mdp.available] - (best.values[:-1, :, None] - best.gaps)[:, mdp.available]
    expected = {
        "suboptimality": reference.suboptimality(mdp, q_values.argmax(-1)),
        "estimate": q_values[0].max(-1) @ mdp.initial,
        "q_error": abs(errors).max(),
        "reward": data.reward.sum(),
    }
    assert expected["suboptimality"] > 0.01 and out.converged and out.visits.sum() == 4000
    for name, value in expected.items():
        assert float(out.metrics[name][0]) == pytest.approx(float(value), abs=1e-4), name


@pytest.mark.slow
def test_schedules_and_pieces_give_the_same_run():
    problem = offline.Trajectories(awkward(None), UNIFORM, discount=0.8)
    learner, budget = offline.vi_lcb(scale=1e-4), {"steps": 600, "record": 3}
    whole = runs(learner, problem, 3, **budget)
    for schedule in ("lanes", "lockstep"):
        other = runs(learner, problem, 3, schedule=schedule, **budget)
        jax.tree.map(
            lambda *x: np.testing.assert_allclose(*x, atol=1e-4), whole.metrics, other.metrics
        )
    part = jaxucb.advance(
        learner, problem, jaxucb.start(learner, problem, keys(3)[0], **budget), steps=250
    )
    rest = jaxucb.advance(learner, problem, part.state, steps=350)
    np.testing.assert_allclose(rest.metrics["estimate"], whole.metrics["estimate"][0], 1e-5)
    other = problem._overwrite(mdp=problem.mdp.replace(rewards=problem.mdp.rewards / 2))
    with pytest.raises(ValueError, match="another model"):
        jaxucb.advance(learner, other, part.state, steps=350)


def test_binomial_draws_have_their_law():
    cases = np.array([[0, 0.3], [1, 0.5], [19, 0.5], [21, 0.5], [50, 0.97], [10**6, 9e-6]])
    cases = np.concatenate([cases, [[300, 0.2], [2**24, 0.45], [2**24, 1 - 1e-6], [9, 0], [9, 1]]])
    tiled = (jnp.tile(jnp.array(x)[:, None], 100_000) for x in (*cases.T, 1 - cases[:, 1]))
    for (n, p), draws in zip(cases, np.float64(jax.jit(binomial)(KEY, *tiled)), strict=True):
        points, seen = np.unique(draws, return_counts=True)
        # The Dvoretzky-Kiefer-Wolfowitz band, at a level of 1e-4.
        assert abs(seen.cumsum() / len(draws) - stats.binom.cdf(points, n, p)).max() < 0.00704
        assert draws.var() == pytest.approx(n * p * (1 - p), rel=0.025)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        ring,
        lambda: awkward(staged=True, noise="bernoulli"),
        lambda: awkward(noise="gaussian", reward_std=3.0),
        lambda: jaxucb.envs.gambler(32, horizon=2),
    ],
)
def test_drawn_counts_have_the_moments_of_listed_samples(model):
    mdp, samples, draws = model(), 40, 1500
    spec = jaxucb.prepare(offline.GenerativeModel(mdp)).spec(jnp.int32(1))
    values = jnp.sqrt(jnp.arange(mdp.states, dtype=float) * 5 % 11) / 4

    def estimates(key):
        evidence = sampled_evidence(spec.criterion.spec, spec.source, key, jnp.int32(samples)).at(1)
        return evidence.expect(values), evidence.reward, evidence.reward_variance

    def table(array):
        return np.float64(array[1] if mdp.staged else array)

    later, reward, variance = np.float64(jax.jit(jax.vmap(estimates))(keys(draws)))[
        :, :, mdp.available
    ]
    (low, high), rows = np.float64(mdp.reward_range), table(mdp.transitions)
    rows /= rows.sum(-1, keepdims=True)
    means = (table(mdp.rewards) - low) / (high - low)
    if mdp.noise:
        noise = means * (1 - means) if mdp.noise == "bernoulli" else 0 * means + (3 / 8) ** 2
    else:
        noise = (rows * (np.float64(mdp.transition_rewards) - means[..., None]) ** 2).sum(-1)
    spread = rows @ np.float64(values) ** 2 - (rows @ np.float64(values)) ** 2
    for drawn, mean, single in ((later, rows @ np.float64(values), spread), (reward, means, noise)):
        mean, error = mean[mdp.available], np.sqrt(abs(single)[mdp.available] / samples)
        assert (abs(drawn.mean(0) - mean) <= 4.5 * error / np.sqrt(draws) + 1e-6).all()
        np.testing.assert_allclose(drawn.std(0), error, 0.1, 1e-6)
    if mdp.noise != "gaussian":
        expected = noise[mdp.available] * (1 - 1 / samples)
        np.testing.assert_allclose(variance.mean(0), expected, 0.1, 1e-6)


@pytest.mark.slow
def test_the_plug_in_has_its_closed_form_deviation():
    problem, discount, samples = offline.plug_in_hard_case(0.9), 0.9, 10**5
    estimates = runs(offline.plug_in(), problem, 4000, steps=samples, record=1).metrics["estimate"]
    stays = (4 * discount - 1) / (3 * discount)
    deviation = discount * np.sqrt(stays * (1 - stays) / samples) / (1 - discount * stays) ** 2
    assert np.std(np.float64(estimates)) == pytest.approx(deviation, rel=0.04)
    assert np.mean(np.float64(estimates)) == pytest.approx(
        0.75 / (1 - discount), abs=deviation / 10
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "split", "steps"),
    [
        (lambda mdp: offline.Trajectories(mdp, UNIFORM), False, 40_000),
        (lambda mdp: offline.Trajectories(mdp, UNIFORM), True, 60_000),
        (lambda mdp: offline.GenerativeModel(mdp, discount=0.7), False, 100_000),
    ],
)
def test_vi_lcb_is_a_lower_bound_over_2000_runs_and_is_not_without_its_penalty(
    problem, split, steps
):
    rows = np.random.default_rng(0).dirichlet([3, 3], (2, 2))
    mdp = jaxucb.MDP(
        rows, [[0.7, 0.6], [0.5, 0.9]], initial=[0.5, 0.5], horizon=2, noise="bernoulli"
    )

    @jax.jit
    @jax.vmap
    def curves(key, scale):
        learner = offline.vi_lcb(delta=0.05, scale=scale, split=split)
        return jaxucb.run(learner, problem(mdp), key, steps=steps, record=1).metrics

    found = curves(keys(2200), jnp.arange(2200.0) < 2000)
    exceeded = np.asarray(found["overestimate"][:, 0]) > 0
    assert exceeded[:2000].mean() <= 0.05 and exceeded[2000:].mean() > 0.5
    # The bounds are not the trivial 0, but over half of the values.
    assert found["estimate"][:2000].min() > 0.5 * found["estimate"][2000:].mean()


@pytest.mark.slow
def test_a_sweep_of_the_gambler_resumes_tunes_and_fits(tmp_path):
    learners = {
        "VI-LCB": jaxucb.grid(offline.vi_lcb, constant=[0.0, 0.05, 50.0]),
        "plug-in": offline.plug_in(),
    }
    study = functools.partial(
        jaxucb.sweep, learners, offline.gambler(20, horizon=20), steps=400, record=[25, 100],
        checkpoint=tmp_path, progress=False,
    )  # fmt: skip
    first, data = study(seeds=20), study(seeds=40)
    assert data.converged.all()
    np.testing.assert_array_equal(data.suboptimality[:, :, :20], first.suboptimality)
    tuned = jaxucb.tune(data)
    assert tuned.constant.sel(agent="VI-LCB").item() == 0.05
    pessimistic, plain = tuned.suboptimality.mean("seed").values[:, 0]
    assert (pessimistic < plain).all()
    assert (jaxucb.fit_scaling(tuned)["high"] < 0).all()
    assert jaxucb.summary(tuned)["mean"].tolist() == pytest.approx([pessimistic[-1], plain[-1]])


def test_the_gambler_has_the_optimal_values_that_its_authors_print():
    values = reference.values(offline.gambler().mdp)
    np.testing.assert_allclose(values[[1, 25, 49]], [0.01057309, 0.45, 0.96455773], 1e-5)
