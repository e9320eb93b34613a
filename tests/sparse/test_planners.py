"""The sparse planners, against closed forms, enumeration, linear programs and the dense ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import eye_array

from jaxucb import MDP, SparseMDP, envs, from_entries, from_toolbox, planning
from jaxucb.planning.sparse import linear
from tests.planning import models
from tests.planning.test_total import CASES, best_total_by_enumeration, looping_model
from tests.sparse.test_entries import A, S, listed


def slots(mdp):
    """A dense model as a sparse one with a slot for every state, so that shapes are shared."""
    rows = np.asarray(mdp.transitions).reshape(-1, mdp.states)
    every = np.indices(mdp.transitions.shape).reshape(3, -1)
    sizes = {"states": mdp.states, "actions": mdp.actions, "sparse": True}
    full = from_entries(*every, 1 / mdp.states, 0, **sizes)
    table = full.table.replace(probabilities=jnp.asarray(rows))
    return full._overwrite(table=table, rewards=mdp.rewards, available=mdp.available)


@pytest.fixture(scope="module")
def pair():
    """A model with hubs, repeats and a missing action: sparse, and dense."""
    columns, dense = listed()
    sparse = from_entries(*columns, states=S, actions=A, sparse=True, horizon=7)
    assert len(sparse.table.owners)
    return sparse, dense.replace(horizon=7)


@pytest.mark.quick
def test_a_ring_of_scipy_matrices():
    states = 50_000
    ring = from_toolbox(
        [eye_array(states), eye_array(states, k=1) + eye_array(states, k=1 - states)],
        np.tile([0, 1], (states, 1)),
    )
    found = planning.discounted(ring, 0.9)
    assert isinstance(ring, SparseMDP) and found.converged
    assert_allclose(found.values, 10, 1e-6)
    found = planning.average_reward(ring)
    assert found.converged and (np.asarray(found.gain) == 1).all()


PLANNERS = {
    "finite horizon": lambda mdp, _: planning.finite_horizon(mdp, discount=0.9),
    "discounted": lambda mdp, _: planning.discounted(mdp, 0.999)[:4],
    "average": lambda mdp, _: planning.average_reward(mdp)[:6],
    "finite-horizon policy": planning.evaluate_finite_horizon,
    "discounted policy": lambda mdp, policy: planning.evaluate_discounted(mdp, policy, 0.5),
    "average policy": planning.evaluate_average_reward,
}


@pytest.mark.slow
@pytest.mark.parametrize("plan", PLANNERS.values(), ids=PLANNERS)
def test_sparse_and_dense_models_have_the_same_solutions(pair, plan):
    policy = np.random.default_rng(0).random((S, A)) * pair[1].available
    found, expected = (plan(mdp, policy / policy.sum(1, keepdims=True)) for mdp in pair)
    jax.tree.map(lambda x, y: assert_allclose(x, y, 2e-6, 5e-6), found, expected)


def test_the_tolerance_bounds_the_error_and_saves_iterations():
    queues = envs.queue_routing(30)
    chains, rewards = np.asarray(queues.transitions, float), np.asarray(queues.rewards, float)
    chains /= chains.sum(-1, keepdims=True)
    exact, rough = (planning.discounted(queues, 0.99, tolerance=t) for t in (None, 5.0))
    played = np.arange(queues.states), np.asarray(exact.policy)
    values = np.linalg.solve(np.eye(queues.states) - 0.99 * chains[played], rewards[played])
    assert (rewards + 0.99 * chains @ values - values[:, None]).max() < 1e-5
    assert exact.converged and rough.converged and rough.iterations < exact.iterations
    assert_allclose(exact.values, values, 1e-6)
    assert 0.01 < abs(rough.values - values).max() <= rough.residual / 0.01 <= 5
    assert not planning.discounted(queues, 0.99, max_iterations=1).converged
    assert not planning.average_reward(queues, max_iterations=1).converged
    with pytest.raises(ValueError, match="tolerance"):
        planning.discounted(queues, 0.99, tolerance=0)


def test_values_far_below_the_tolerance_are_not_chased():
    states = 2000
    onward = eye_array(states, k=1) + eye_array(states, k=1 - states)
    ring = from_toolbox([eye_array(states), onward], np.eye(states, 2, k=1))
    found = planning.discounted(ring, 0.9)
    assert found.converged and found.iterations < 200
    assert_allclose(found.values, 0.9 ** (-np.arange(states) % states), atol=1e-6)


def test_a_long_river_takes_few_iterations():
    river = envs.river_swim(20_000)
    found = planning.average_reward(river)
    assert found.converged and found.iterations < 5 and np.asarray(found.policy).all()
    assert_allclose(found.gain, models.river_gain(100), 1e-6)
    patient = planning.discounted(river, 1 - 1e-7, max_iterations=10)
    assert patient.converged and np.asarray(patient.policy).all()
    # This policy takes some 7^19,000 steps to come ashore, where it stays.
    gain, bias = planning.evaluate_average_reward(river, np.sign(np.arange(20_000)))
    assert_allclose(gain, 0.005, 1e-6)
    assert np.isnan(bias).all()


def test_models_with_loops_match_the_enumeration_of_policies():
    for seed in [170, 1090, *range(30)]:
        transitions, rewards = looping_model(seed)
        exact = best_total_by_enumeration(transitions, rewards)
        for unit in (1, 0.1):
            mdp = slots(MDP(transitions, unit * rewards))
            found = planning.total_reward(mdp)
            assert found.converged, seed
            for values in found.values, planning.evaluate_total_reward(mdp, found.policy):
                assert_allclose(values, unit * exact, atol=1e-5, err_msg=f"seed {seed}")
        found = planning.average_reward(mdp)
        gain = models.best_gain_by_enumeration(transitions, 0.1 * rewards)
        assert found.converged, seed
        assert_allclose(found.gain, gain, atol=1e-6)


@pytest.mark.parametrize(("mdp", "expected"), CASES.values(), ids=CASES)
def test_known_totals(mdp, expected):
    found = planning.total_reward(slots(mdp))
    assert found.converged
    assert_allclose(np.asarray(found.values)[: len(expected)], expected, atol=1e-6)
    assert_allclose(found.gaps, planning.total_reward(mdp).gaps, 1e-6, 1e-6)


@pytest.mark.parametrize(
    "tables",
    [models.icy_lake(1, 12), models.sparse(0, 144, 4, 2, absorbing=5), models.grid(12, 0)],
    ids=["lake", "multichain", "periodic"],
)
@pytest.mark.parametrize("most_direct", [300, 0], ids=["LU", "BiCGSTAB first"])
def test_gains_match_the_linear_program(monkeypatch, tables, most_direct):
    monkeypatch.setattr(linear, "_ALWAYS_DIRECT", most_direct)
    found = planning.average_reward(slots(MDP(*tables)))
    assert found.converged
    assert_allclose(found.gain, models.linprog_gain(*tables), atol=1e-6)


def test_a_rare_way_to_a_better_class_is_found():
    found = planning.average_reward(slots(MDP(*models.gamble(5, 0.1))))
    assert found.converged and found.gain[0] == 1
    found = planning.average_reward(slots(MDP(*models.gamble(5, 1e-6))))
    assert not found.converged or found.gain[0] == 1


@pytest.mark.slow
def test_hitting_times_and_the_diameter():
    for tables in models.sparse(0, 12, 2, 2, absorbing=1), models.sparse(2, 12, 2, 3):
        dense = MDP(*tables)
        found, expected = planning.hitting_times(slots(dense)), planning.hitting_times(dense)
        assert found.converged
        assert_allclose(found.times, expected.times, 1e-5)
        assert_allclose(planning.diameter(slots(dense)), expected.times.max(), 1e-5)
    assert np.isfinite(expected.times).all()


@pytest.mark.slow
def test_derivatives_are_those_of_the_dense_planners():
    absorbing = 2
    transitions, rewards = models.sparse(1, 8, 2, 3, absorbing)
    entries = np.nonzero(transitions)
    weights = np.arange(8.0)

    def objective(sparse, logits, rewards):
        masses = (
            jnp.zeros(transitions.shape).at[entries].set(transitions[entries] * jnp.exp(logits))
        )
        masses = (masses / masses.sum(-1, keepdims=True))[entries]
        mdp = from_entries(*entries, masses, rewards, states=8, actions=2, sparse=sparse)
        best = planning.average_reward(mdp)
        parts = [best.gain, best.bias, best.gaps.sum(-1), planning.discounted(mdp, 0.9).values]
        costs = mdp.replace(rewards=-mdp.rewards * (weights >= absorbing)[:, None])
        return sum(parts, planning.total_reward(costs).values) @ weights

    point = np.zeros(len(entries[0])), rewards
    found, expected = (
        jax.jit(jax.grad(objective, (1, 2)), static_argnums=0)(sparse, *point)
        for sparse in (True, False)
    )
    jax.tree.map(lambda x, y: assert_allclose(x, y, 1e-3, 1e-3), found, expected)
    forward = jax.jit(lambda *at: jax.jvp(lambda *x: objective(True, *x), at, (found[0], at[1]))[1])
    assert_allclose(forward(*point), found[0] @ found[0] + (found[1] * rewards).sum(), 1e-3)


@pytest.mark.slow
def test_a_batch_is_solved_member_by_member_in_float64():
    with jax.enable_x64(True):
        mdp = from_entries(*listed()[0], states=S, actions=A, sparse=True)

        def solve(factor):
            scaled = mdp.replace(rewards=factor * mdp.rewards)
            return planning.average_reward(scaled), planning.discounted(scaled, 0.999999)

        for found in jax.vmap(solve)(jnp.array([1, 3, jnp.nan])):
            assert found[0].dtype == np.float64
            assert_array_equal(found.converged, [True, True, False])
            assert_allclose(found[0][1], 3 * found[0][0], 1e-8)
            assert np.isnan(found[0][2]).all()
