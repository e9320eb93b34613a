"""Models without a flat table, against the same models with one."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxucb
from jaxucb import factored, planning
from jaxucb.factored import FactoredMDP, LargeFactoredMDP
from jaxucb.factored.elimination import best_case
from jaxucb.factored.scopes import LargeScopes
from jaxucb.testing.programs import unoptimised_jit
from tests.factored import models
from tests.x64 import x64

KEY = jax.random.key(0)
AVAILABLE = np.arange(48).reshape(12, 4) % 5 > 0
MIXED = AVAILABLE / AVAILABLE.sum(1, keepdims=True)
AGENTS = factored.factored_psrl(), factored.ucrl_factored(), factored.dbn_ucrl()


def both(**options):
    return [models.uneven(kind=kind, **options) for kind in (LargeFactoredMDP, FactoredMDP)]


def assert_close(ours, theirs, atol=1e-5):
    for one, other in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5, atol=atol)


def test_a_model_past_the_flat_limit_holds_nothing_larger_than_its_pairs():
    ring = pickle.loads(pickle.dumps(factored.sysadmin(16)))
    assert type(ring) is LargeFactoredMDP
    assert max(leaf.size for leaf in jax.tree.leaves(ring)) == 2**16 * 17
    assert ring.rewards[0b1000_0000_0000_0110, 3] == 3


@pytest.mark.quick
def test_the_flat_tables_are_made_on_demand():
    large, flat = both(available=AVAILABLE, initial=3, noise="gaussian", reward_std=0.5)
    assert jax.tree.structure(large.dense()._overwrite(scopes=flat.scopes)) == jax.tree.structure(
        flat
    )
    assert_close((large.dense(), large.term_floors), (flat, flat.term_floors))


def test_an_invalid_traced_factor_spoils_only_its_own_model():
    def build(table):
        return LargeFactoredMDP([2], 3, [((0,), table)], [((0,), [0, 1])])

    batch = jax.jit(jax.vmap(build))(jnp.array([np.eye(2), [[0.9, 0.9], [0, 1]]]))
    np.testing.assert_array_equal(batch.transitions[0, :, 0], np.eye(2))
    assert np.isnan(batch.transitions[1]).all()
    assert np.isnan(batch.rewards[1]).all()


def test_episodes_are_solved_and_charged_as_with_the_flat_table():
    policies = np.tile(MIXED, (5, 1, 1)), np.tile(AVAILABLE.argmax(1), (5, 1))

    @unoptimised_jit
    def answers(model):
        solved = jaxucb.prepare(model)
        losses = [solved.policy_suboptimality(jnp.asarray(p), model.initial) for p in policies]
        return solved.solution, losses, planning.evaluate_finite_horizon(model, MIXED)

    assert_close(*map(answers, both(available=AVAILABLE, horizon=5, initial=np.full(12, 1 / 12))))


@pytest.mark.slow
def test_models_without_resets_are_solved_as_with_the_flat_table():
    def answers(model):
        average, discounted = planning.average_reward(model), planning.discounted(model, 0.9)
        assert average.converged
        assert discounted.converged
        evaluated = planning.evaluate_average_reward(model, MIXED)
        return (
            average[:5],
            discounted[:3],
            evaluated,
            planning.evaluate_discounted(model, MIXED, 0.9),
        )

    assert_close(*map(answers, both(available=AVAILABLE)))


@unoptimised_jit
def two_variables(moves, pay):
    """The average reward of a variable that the action moves, beside a coin."""
    factors = [((0, 2), moves), ((), jnp.full(2, 0.5))]
    return planning.average_reward(LargeFactoredMDP([3, 2], 2, factors, [((0, 2), pay)]))


@pytest.mark.parametrize(
    ("successors", "pay", "gain"),
    [
        ([[1, 1], [2, 2], [0, 0]], [[0, 1], [0, 0], [0, 0]], 1 / 3),
        ([[1, 1], [2, 2], [0, 0]], np.add([[0, 1], [0, 0], [0, 2]], 1e6), 1e6 + 1),
        ([[1, 2], [0, 2], [0, 0]], [[0.1, 0], [0.3, 0], [-1e6, -1e6]], 0.2),
        ([[1, 1], [2, 2], [2, 2]], [[5, 1], [-1, 0], [0, 0]], 0),
    ],
    ids=["periodic", "offset", "penalty", "absorbing"],
)
def test_awkward_gains_are_exact(successors, pay, gain):
    found = two_variables(np.eye(3)[successors], np.float32(pay))
    assert found.converged
    np.testing.assert_allclose(found.gain, gain, rtol=3e-7, atol=1e-9)


@pytest.mark.parametrize("leak", [0, 1e-9])
def test_a_gain_that_sweeps_cannot_find_is_not_converged(leak):
    moves = np.eye(3)[[[0, 0], [1, 1], [2, 2]]] * (1 - 3 * leak) + leak
    found = two_variables(moves, np.float32([[0, 0], [0.5, 0.5], [1, 1]]))
    assert not found.converged
    assert found.iterations < 1000


def test_derivatives_without_resets_are_refused():
    model = both()[0]
    with pytest.raises(ValueError, match="dense"):
        jax.grad(lambda r: planning.average_reward(model.replace(rewards=r)).gain[0])(model.rewards)


def test_steps_follow_the_flat_row_apart_from_the_noise():
    large, flat = both(noise="gaussian", horizon=3)
    environment, keys = jaxucb.prepare(large), jax.random.split(KEY, 40_000)
    step = jax.jit(jax.vmap(lambda key: environment.step(jnp.int32(7), jnp.int32(1), 0, key)))
    successors, _, _, terms = map(np.asarray, step(keys))
    row = np.float64(flat.transitions[7, 1])
    counts = np.bincount(successors, minlength=12)
    assert stats.chisquare(counts, len(keys) * row / row.sum()).pvalue > 1e-3
    np.testing.assert_allclose(terms.mean(0), flat.terms[7, 1], atol=0.02)
    variables = np.unravel_index(successors, models.STATE_SIZES)
    assert abs(np.corrcoef(variables, terms.T)[:3, 3:]).max() < 0.02


def test_the_best_case_is_a_linear_programme_for_each_variable_in_turn():
    sizes, rng = (models.STATE_SIZES, models.ACTION_SIZES), np.random.default_rng(0)
    scopes = LargeScopes(*sizes, models.FACTOR_SCOPES, models.TERM_SCOPES)
    rows = [table.reshape(-1, table.shape[-1]) for _, table in models.parts()[0]]
    p = np.concatenate([np.pad(table, ((0, 0), (0, 3 - table.shape[1]))) for table in rows]).T
    lower, upper = p * rng.random(p.shape), p * (1 + rng.random(p.shape))
    extra, values = rng.random(p.shape[1]) / 3, rng.integers(4, size=12).astype(float)
    found = jax.jit(lambda sets, values: best_case(scopes, *sets)(values))(
        (lower, upper, extra), values
    )

    def largest(worth, row):
        size = len(worth)
        most = upper[:size, row] + extra[row] * (np.arange(size) == worth.argmax())
        bounds = np.column_stack([lower[:size, row], most])
        return -optimize.linprog(-worth, A_eq=np.ones((1, size)), b_eq=1, bounds=bounds).fun

    for pair in range(0, 48, 5):
        partial = values.reshape(models.STATE_SIZES)
        for row in np.asarray(scopes.rows(scopes.factors))[:, pair]:
            partial = np.apply_along_axis(largest, 0, partial, row)
        np.testing.assert_allclose(found.ravel()[pair], partial, atol=1e-5)


def test_an_agent_counts_and_plans_alike_with_and_without_the_flat_table():
    steps = np.random.default_rng(0).integers([12, 4, 12], size=(200, 3)).astype(np.int32)
    agent, zero = factored.factored_psrl(), jnp.int32(0)

    @unoptimised_jit
    def planned(model):
        side = agent.side_information(model, None)
        spec = jaxucb.agents.protocol.spec_of(model, zero).replace(side=side)

        def count(seen, step):
            terms = model.terms_at(step[0], step[1])
            transition = jaxucb.Transition(*step[:2], terms.sum(), step[2], zero, zero, terms)
            return agent.estimator.update(spec, seen, transition, None), None

        seen, _ = jax.lax.scan(count, agent.estimator.init(spec, sparse=False), steps)
        backup = agent.outlook.backup(agent.estimator.evidence(spec, seen, 200), KEY)
        return seen, backup(zero, jnp.arange(12.0))

    assert_close(*map(planned, both()))


@pytest.mark.parametrize("agent", [jaxucb.psrl(), jaxucb.ucbmq()], ids=["psrl", "ucbmq"])
def test_an_agent_that_needs_the_flat_table_is_refused(agent):
    ring = jax.eval_shape(jaxucb.prepare, factored.sysadmin(16, horizon=2))
    with pytest.raises(ValueError, match=r"this agent.* too large"):
        jax.eval_shape(lambda ring: jaxucb.run(agent, ring, KEY, episodes=1), ring)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_types_hold_with_x64_on(dtype):
    def play(agent, model):
        return jaxucb.run(agent, model, KEY, steps=10, schedule="sequential")

    with x64():
        model = jax.eval_shape(jaxucb.prepare, models.uneven(dtype, LargeFactoredMDP))
        for agent in AGENTS:
            assert jax.eval_shape(play, agent, model).regret.dtype == dtype


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "horizon"),
    [(AGENTS[0], 5), (factored.ucrl_factored(scale=0.05), 5), (factored.dbn_ucrl(scale=0.3), None)],
    ids=["psrl", "balls", "boxes"],
)
def test_agents_learn_in_a_sweep_and_are_charged_the_flat_gaps(agent, horizon):
    large, flat = both(horizon=horizon)
    data = jaxucb.sweep({"agent": agent}, {"large": large}, seeds=4, steps=5000, progress=False)
    lost = data.gap_regret.isel(step=-1).values.ravel()
    gaps = np.asarray(jaxucb.prepare(flat).solution.gaps)
    assert data.converged.all()
    assert lost.mean() < 5000 * gaps.mean() / 10
    if not horizon:
        out = jaxucb.run(agent, large, KEY, steps=500)
        np.testing.assert_allclose(out.gap_regret[-1], (out.visits * gaps).sum(), rtol=1e-4)


@pytest.mark.slow
def test_eleven_machines_have_the_gain_that_float64_finds():
    found, (gain, bias) = planning.average_reward(factored.sysadmin(11)), models.ring_optimum(11)
    assert found.converged
    np.testing.assert_allclose(found.gain, gain, rtol=5e-7)
    np.testing.assert_allclose(found.bias - found.bias[-1], bias, atol=2e-4)
