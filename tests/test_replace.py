"""`replace` leaves no model with fields that disagree."""

import jax
import numpy as np
import pytest

import jaxucb
from jaxucb import (
    causal,
    constrained,
    envs,
    factored,
    linear,
    lq,
    multitask,
    nonstationary,
    offline,
    pomdp,
    ssp,
)
from jaxucb.factored.model import LargeFactoredMDP

KEY = jax.random.key(0)
ROWS = np.random.default_rng(0).dirichlet(np.ones(2), (2, 2))
BY_SUCCESSOR = np.arange(8).reshape(2, 2, 2) / 8
FACTORS = 2, 2, [((0, 1), ROWS)], [((0,), [0.0, 0.5]), ((1,), [0.5, 0.0])]
PAID = np.array([[-1.0, 0.25], [3.0, 0.5]], np.float32)


def sparse():
    entries = *np.indices(ROWS.shape).reshape(3, -1), ROWS.ravel(), BY_SUCCESSOR.ravel()
    return jaxucb.from_entries(*entries, states=2, actions=2, sparse=True)


MODELS = {
    "by successor": lambda: jaxucb.MDP(ROWS, BY_SUCCESSOR),
    "bernoulli": lambda: jaxucb.MDP(ROWS, ROWS[..., 0], noise="bernoulli"),
    "sparse": sparse,
    "factored": lambda: factored.FactoredMDP(*FACTORS, noise="bernoulli"),
    "causal": lambda: causal.CausalMDP(ROWS, ROWS, ROWS[..., 0]),
    "mixture": lambda: linear.MixtureMDP(ROWS[None], [1.0], BY_SUCCESSOR),
}


@pytest.mark.parametrize("name", MODELS)
def test_new_rewards_are_the_ones_that_are_paid(name):
    model = MODELS[name]().replace(rewards=PAID, horizon=1)
    assert model.reward_range.tolist() == [-1, 3]
    environment, (states, actions) = jaxucb.prepare(model), np.indices((2, 2, 4000))[:2]
    keys = jax.random.split(KEY, states.size)
    step = jax.jit(jax.vmap(lambda s, a, key: environment.step(s, a, 0, key)[2]))
    paid = step(states.ravel(), actions.ravel(), keys).reshape(states.shape)
    # A Bernoulli reward's deviation is at most 2, so a mean's is 0.032.
    np.testing.assert_allclose(paid.mean(-1), PAID, atol=0.13 if model.noise else 1e-6)


def test_a_range_widens_for_each_model_of_a_batch_and_only_for_available_actions():
    mdp = jaxucb.MDP(ROWS, ROWS[..., 0], available=[[True, True], [False, True]])
    batch = jax.tree.map(lambda table: np.stack([table, table]), mdp)
    rewards = np.stack([PAID, -PAID])
    for change in (batch.replace, jax.jit(batch.replace)):
        assert change(rewards=rewards).reward_range.tolist() == [[-1, 1], [-0.5, 1]]


def test_a_model_keeps_its_structure_only_while_that_holds():
    terms = factored.FactoredMDP(*FACTORS)
    for model in (terms, MODELS["causal"](), MODELS["mixture"](), sparse()):
        assert type(model.replace(horizon=3)) is type(model)
        changed = model.replace(transitions=ROWS[::-1], rewards=PAID)
        assert type(changed) is jaxucb.MDP and not changed.pays_by_successor
    large = LargeFactoredMDP(*FACTORS, horizon=1).replace(rewards=PAID)
    assert jaxucb.planning.finite_horizon(large).values[0].tolist() == [0.25, 3]
    assert type(large.dense()) is jaxucb.MDP
    with pytest.raises(ValueError, match="no longer a sum of terms"):
        jaxucb.prepare(large)


def river():
    return envs.river_swim(3, horizon=2)


@pytest.mark.parametrize(
    ("build", "field"),
    [
        (MODELS["factored"], "terms"),
        (MODELS["causal"], "parents"),
        (MODELS["mixture"], "weights"),
        (sparse, "slot_rewards"),
        (lambda: linear.one_hot(river()), "reward_weights"),
        (lq.double_integrator, "noise_covariance"),
        (lambda: pomdp.POMDP(ROWS, ROWS, PAID), "rewards"),
        (constrained.ring, "costs"),
        (ssp.grid_world, "terminal"),
        (lambda: offline.GenerativeModel(river()), "mdp"),
        (lambda: multitask.TaskSequence([river()], episodes_per_task=1), "tasks"),
        (lambda: nonstationary.NonstationaryMDP([river()], every=1), "models"),
        (lambda: jaxucb.prepare(river()), "model"),
    ],
)
def test_a_field_that_others_follow_from_is_refused(build, field):
    model = build()
    with pytest.raises(ValueError, match=f"cannot change {field}.*new {type(model).__name__}"):
        model.replace(**{field: getattr(model, field)})


@pytest.mark.parametrize(
    ("build", "changes", "message"),
    [
        (MODELS["by successor"], {"transitions": ROWS[::-1]}, "their means would change"),
        (MODELS["causal"], {"transitions": ROWS[::-1]}, "their means would change"),
        (MODELS["factored"], {"transitions": ROWS[::-1]}, "sum of 2 Bernoulli terms"),
        (river, {"noise": "gaussian"}, "give both"),
        (lambda: jaxucb.MDP(ROWS[None], PAID, horizon=1), {"horizon": 2}, "needs horizon=1"),
    ],
)
def test_a_change_that_needs_another_is_refused(build, changes, message):
    with pytest.raises(ValueError, match=message):
        build().replace(**changes)
