import tracemalloc
import types
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxucb import MDP, lq
from tests.x64 import x64

S, A, H = 3, 2, 4
P = np.random.default_rng(0).dirichlet(np.ones(S), (S, A))
R = np.random.default_rng(1).random((S, A))
BY_SUCCESSOR = np.random.default_rng(2).random((S, A, S))
MASK = np.array([[True, True], [True, False], [True, True]])


def changed(table, index, value):
    table = np.array(table)
    table[index] = value
    return table


def floats(mdp):
    return [leaf for leaf in jax.tree.leaves(mdp) if leaf.dtype != bool]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transitions": changed(P, (2, 1), 0.6)}, "sums to 1.8, not 1 at state 2, action 1$"),
        ({"transitions": changed(P, (1, 0), 0.33)}, "sums to 0.99, not 1 at state 1, action 0"),
        ({"transitions": changed(P, (1, 0), P[1, 0] * 0.9999)}, "sums to 0.9999, not 1"),
        ({"transitions": changed(P, (1, 0), [1.1, -0.1, 0])}, "negative.*state 1, action 0, next"),
        ({"transitions": changed(P, (0, 1, 2), np.nan)}, "nan at state 0, action 1, next state 2"),
        ({"transitions": changed(P, (0, 1, 2), np.inf)}, "inf at state 0, action 1"),
        (
            {"transitions": changed([P] * H, (3, 2, 1), 0), "horizon": H},
            "at stage 3, state 2, action 1",
        ),
        ({"transitions": P.swapaxes(0, 1)}, r"\[S, A, S\].*from_toolbox"),
        ({"transitions": [P] * H}, "horizon=4.*vmap"),
        ({"transitions": [[[1, 0]], [[1]]]}, "rectangular"),
        ({"transitions": P + 0j}, "real numbers"),
        ({"transitions": np.zeros((0, 2, 0))}, r"must be \[S, A, S\]"),
        ({"rewards": changed(R, (2, 0), np.nan)}, "nan at state 2, action 0"),
        ({"rewards": changed(R, (2, 0), np.inf)}, "inf at state 2, action 0"),
        ({"rewards": R.T}, r"\[S, A\].*from_toolbox"),
        ({"rewards": np.zeros((H, S, A))}, "with a horizon"),
        ({"rewards": "high"}, "real numbers"),
        ({"available": changed(MASK, 1, False)}, "no action is available at state 1"),
        ({"available": changed(MASK * 1, (2, 1), 2)}, "2 at state 2, action 1, not a boolean"),
        ({"available": MASK.T}, r"available must be \[S, A\]"),
        ({"initial": 3}, "from 0 to 2.*not 3"),
        ({"initial": -1}, "from 0 to 2"),
        ({"initial": 0.5}, "from 0 to 2"),
        ({"initial": [1, 1, 0]}, "initial sums to 2"),
        ({"initial": [1, 0]}, r"\[S\] = \[3\]"),
        ({"horizon": 0}, "at least 1"),
        ({"horizon": 10**12}, "at most 2,147,483,647"),
        ({"horizon": jax.random.key(0)}, "whole number"),
        ({"rewards": np.ma.masked_equal([1, -999, 0], -999)}, "rewards has masked entries"),
        ({"transitions": np.broadcast_to(0.0, (10**6, 1, 10**6))}, "too large"),
        ({"horizon": 2.5}, "whole number"),
        ({"noise": "normal"}, "'gaussian'"),
        ({"reward_std": 1}, "needs noise='gaussian'"),
        ({"noise": "gaussian", "reward_std": changed(R, (1, 1), -1)}, "state 1, action 1: -1"),
        ({"reward_range": (0, 0.9)}, "at state 0, action 1 is outside reward_range"),
        ({"reward_range": (1, 0)}, "low < high"),
        ({"reward_range": (0, np.inf)}, "not finite"),
        ({"reward_range": 1}, r"\(low, high\)"),
        ({"rewards": 1e6 + 1.5, "reward_range": (1e6, 1e6 + 1)}, "outside reward_range"),
    ],
)
def test_invalid_input_is_refused_by_name_and_place(arguments, message):
    with pytest.raises(ValueError, match=message):
        MDP(**{"transitions": P, "rewards": R} | arguments)


def test_what_float32_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="not finite in float32"):
        MDP(P, changed(R, (0, 0), 1e300))
    with pytest.raises(ValueError, match="low < high in float32"):
        MDP(P, 1e9, reward_range=(1e9, 1e9 + 1))


def test_rewards_that_float32_cannot_tell_apart_draw_a_warning():
    with pytest.warns(UserWarning, match="differ by at most 2, and float32 rounds them by up to 2"):
        MDP(P, 1e8 + np.arange(3))
    with warnings.catch_warnings(action="error"):
        MDP(P, 1e3 + R)
        MDP(P, [0.3, 0.1 + 0.2, 0.3])
        with x64():
            MDP(P, 1e8 + np.arange(3))


def test_a_zero_that_rounding_left_negative_is_zero():
    assert_array_equal(MDP([[[1 - 0.9 - 0.1, 0.9, 0.1]]] * 3, 0).transitions[..., 0], 0)


def test_a_sparse_row_of_a_large_model_may_not_lose_a_small_entry():
    transitions = changed(np.eye(300)[:, None], (7, 0, 7), 0.995)
    with pytest.raises(ValueError, match="state 7, action 0"):
        MDP(transitions, 0)


@pytest.mark.parametrize("total", [0.991, 0.9991, 1.003])
def test_a_row_that_was_not_rounded_may_not_miss_one(total):
    leaking = np.full((200, 1, 200), total / 200)
    with pytest.raises(ValueError, match=f"sums to {total}, not 1 at state 0"):
        MDP(leaking, 1)
    assert np.isnan(jax.jit(MDP)(leaking, 1).transitions).all()


def test_a_large_model_is_checked_in_blocks_with_the_same_result():
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.ones(600), (600, 2)) * (rng.random((600, 2, 600)) < 0.5)
    transitions /= transitions.sum(-1, keepdims=True)
    rewards, mask = rng.normal(size=transitions.shape), changed(np.ones((600, 2)), (550, 1), 0)
    mdp = MDP(changed(transitions, (550, 1), np.nan), rewards, available=mask)
    possible = changed(transitions > 0, (550, 1), False)
    low, high = np.float32([rewards[possible].min(), rewards[possible].max()])
    assert_array_equal(mdp.reward_range, [low, high])
    assert_allclose(mdp.transitions, changed(transitions, (550, 1), np.eye(600)[550]), rtol=1e-7)
    assert_array_equal(mdp.transition_rewards, np.where(possible, np.float32(rewards), low))
    assert_allclose(mdp.rewards, changed((transitions * rewards).sum(-1), (550, 1), low), rtol=1e-7)
    with pytest.raises(ValueError, match=r"sums to 0, not 1 at state 599, action 1;"):
        MDP(changed(transitions, (599, 1), 0), rewards)


def test_checking_a_large_model_takes_little_more_than_the_stored_table():
    transitions = np.eye(3000, dtype=np.float32)[:, None]
    tracemalloc.start()
    MDP(transitions, np.float32(1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * transitions.nbytes


def test_a_model_that_memory_cannot_hold_is_refused(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=10**9))
    with pytest.raises(ValueError, match=r"takes 0\.4 GB.*this machine has 1 GB"):
        MDP(np.broadcast_to(1e-4, (10**4, 1, 10**4)), 0)


def dirichlet_rows(concentration):
    return np.random.default_rng(0).dirichlet(np.full(1000, concentration), (1000, 1))


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.full((3, 2, 3), 1 / 3, np.float32),
        lambda: np.full((3, 2, 3), 0.3333),
        lambda: np.full((6, 1, 6), 0.1667),
        lambda: dirichlet_rows(1.0).astype(np.float32),
        lambda: dirichlet_rows(1.0).round(4),
        lambda: dirichlet_rows(0.001).round(4),
        lambda: dirichlet_rows(1.0).round(6).astype(np.float32),
        lambda: np.vectorize(lambda p: float(f"{p:.4g}"))(dirichlet_rows(0.1)[:1]).repeat(1000, 0),
        lambda: P.tolist(),
        lambda: np.eye(3, dtype=int)[:, None],
        lambda: [[[1]]],
    ],
    ids=[
        *("float32", "0.3333", "0.1667", "large", "large rounded", "sparse rounded"),
        *("six decimals", "four digits", "lists", "integers", "one state"),
    ],
)
def test_rounded_and_loosely_typed_rows_are_accepted(make):
    transitions = make()
    mdp = MDP(transitions, [1] * len(transitions))
    assert mdp.transitions.dtype == mdp.rewards.dtype == jnp.float32
    assert_allclose(np.asarray(mdp.transitions, float).sum(-1), 1, atol=1e-7)
    assert_allclose(mdp.transitions, transitions, atol=2e-4, rtol=5e-3)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("rewards", "means"),
    [
        (0.5, np.full((S, A), 0.5)),
        (R[:, 0], R[:, [0, 0]]),
        (R, R),
        (BY_SUCCESSOR, (P * BY_SUCCESSOR).sum(-1)),
        (BY_SUCCESSOR[None], (P * BY_SUCCESSOR).sum(-1)),
        ([R * stage for stage in range(H)], [R * stage for stage in range(H)]),
        ([BY_SUCCESSOR] * H, [(P * BY_SUCCESSOR).sum(-1)] * H),
    ],
)
def test_reward_layouts(rewards, means):
    mdp = MDP(P, rewards, horizon=H)
    assert (mdp.states, mdp.actions, mdp.staged) == (S, A, np.ndim(means) == 3)
    assert mdp.transitions.shape == (*np.shape(means), S)
    assert_allclose(mdp.rewards, np.array(means), rtol=1e-6)
    if np.ndim(rewards) > 2 and np.shape(rewards)[-1] == S:
        assert_allclose(mdp.transition_rewards, np.reshape(rewards, mdp.transitions.shape), 1e-6)
    else:
        assert mdp.transition_rewards is None


def test_a_cube_of_rewards_is_not_guessed_at():
    transitions, cube = np.full((2, 2, 2), 0.5), np.arange(8.0).reshape(2, 2, 2)
    with pytest.raises(ValueError, match="could be"):
        MDP(transitions, cube, horizon=2)
    assert_array_equal(MDP(transitions, cube[None], horizon=2).rewards, cube.mean(-1))
    assert_array_equal(MDP(transitions, cube[..., None], horizon=2).rewards, cube)


def test_any_staged_table_stages_them_all():
    for mdp in (
        MDP([P] * H, R, horizon=H, noise="gaussian"),
        MDP(P, R, horizon=H, noise="gaussian", reward_std=np.ones((H, S, A))),
    ):
        assert mdp.staged
        shapes = mdp.transitions.shape, mdp.rewards.shape, mdp.reward_std.shape
        assert shapes == ((H, S, A, S), (H, S, A), (H, S, A, 1))


def test_unavailable_actions_are_ignored_whatever_they_hold():
    mdp = MDP(changed(P, (1, 1), np.nan), changed(R + 5, (1, 1), -np.inf), available=MASK * 1)
    assert_array_equal(mdp.available, MASK)
    assert_array_equal(mdp.transitions[1, 1], [0, 1, 0])
    assert_allclose(mdp.reward_range, [R[MASK].min() + 5, R[MASK].max() + 5], rtol=1e-6)
    assert mdp.rewards[1, 1] == mdp.reward_range[0]


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        (R, (0, 1)),
        (0, (0, 1)),
        (0.01, (0, 1)),
        ([0.5, 0.51, 0.5], (0, 1)),
        ([0, 2**-7, 2**-9], (0, 2**-7)),
        ([0, 0.75, 0.5], (0, 0.75)),
        ([2**-8, 2**-7, 2**-8], (2**-8, 2**-7)),
        (5, (0, 5)),
        (-2, (-2, 0)),
        ([-30, 0, 70], (-30, 70)),
        ([1e9, 1e9, 1e9 + 1], (0, 1e9)),
        (changed(np.full((S, A, S), 99), (np.arange(S), slice(None), np.arange(S)), 1), (0, 1)),
    ],
)
@pytest.mark.filterwarnings("ignore:the rewards differ")
def test_inferred_reward_range(rewards, expected):
    staying = np.repeat(np.eye(S)[:, None], A, axis=1)
    assert_array_equal(MDP(staying, rewards).reward_range, expected)


@pytest.mark.parametrize("noise", ["bernoulli", "gaussian"])
def test_small_noisy_rewards_keep_the_unit_range(noise):
    assert_array_equal(MDP(P, [0, 0.01, 0.002], noise=noise).reward_range, (0, 1))


def test_initial_state_or_distribution():
    assert_array_equal(MDP(P, R).initial, [1, 0, 0])
    assert_array_equal(MDP(P, R, initial=2).initial, [0, 0, 1])
    assert_array_equal(MDP(P, R, initial=[0.25, 0, 0.75]).initial, [0.25, 0, 0.75])


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("wide", "given", "stored"),
    [
        (False, np.float64, np.float32),
        (True, np.float64, np.float64),
        (True, np.float32, np.float32),
        (True, np.float16, np.float32),
        (True, np.int32, np.float64),
    ],
)
def test_every_table_has_one_dtype(wide, given, stored, traced):
    def build(transitions, rewards):
        return MDP(transitions, rewards, noise="gaussian", reward_std=0.1, reward_range=(0, 2))

    tables = np.eye(S, dtype=given)[:, None], np.ones((S, 1, S), given)
    with x64(wide), jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        mdp = jax.eval_shape(build, *tables) if traced else build(*tables)
    assert {(leaf.dtype, leaf.weak_type) for leaf in floats(mdp)} == {(np.dtype(stored), False)}


@pytest.mark.quick
def test_a_traced_invalid_member_is_nan_and_the_others_are_as_if_concrete():
    def build(transitions, rewards, available, initial):
        return MDP(transitions, rewards, available=available, initial=initial, horizon=H)

    good = (P, 7 * BY_SUCCESSOR, MASK, 1)
    bad = (changed(P, (2, 1), 0.6), changed(BY_SUCCESSOR, 0, np.inf), changed(MASK, 0, False), 3)
    members = [good, *((*good[:i], bad[i], *good[i + 1 :]) for i in range(len(bad)))]
    batch = jax.jit(jax.vmap(build))(*map(np.stack, zip(*members, strict=True)))
    assert (batch.states, batch.actions, batch.horizon) == (S, A, H)
    for stacked, expected in zip(floats(batch), floats(build(*good)), strict=True):
        assert_allclose(np.asarray(stacked)[0], expected, rtol=1e-6)
        assert np.isnan(np.asarray(stacked)[1:]).all()


@pytest.mark.quick
def test_concrete_tables_stay_concrete_and_checked_inside_jit():
    def build(rewards):
        leaves = jax.tree.leaves(MDP(P, R, available=MASK))
        assert not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
        return MDP(changed(P, (2, 1), 0.6), rewards)

    with pytest.raises(ValueError, match="state 2, action 1"):
        jax.jit(build)(R)


def test_gradients_are_right_even_at_zero_probabilities_and_nan_if_invalid():
    def first_mean(transitions, rewards):
        return MDP(transitions, rewards).rewards[0, 0]

    gradient = jax.jit(jax.grad(first_mean, argnums=(0, 1)))
    row, paid = np.array([0.25, 0.75, 0]), BY_SUCCESSOR[0, 0]
    by_transitions, by_rewards = gradient(changed(P, (0, 0), row), BY_SUCCESSOR)
    assert_allclose(by_transitions, changed(0 * P, (0, 0), paid - row @ paid), atol=1e-6)
    assert_allclose(by_rewards, changed(0 * P, (0, 0), row), atol=1e-6)
    assert np.isnan(gradient(2 * P, BY_SUCCESSOR)[1][0, 0]).all()


def test_a_model_prints_as_a_short_description():
    mdp = MDP(np.full((3, 2, 3), 1 / 3), np.eye(3, 2), horizon=5, noise="bernoulli")
    assert repr(mdp) == "MDP(states=3, actions=2, horizon=5, noise='bernoulli')"
    assert repr(jax.tree.map(lambda x: np.stack([x] * 7), mdp)).endswith("batch=(7,))")
    assert repr(jax.tree.map(lambda _: 0, mdp)).startswith("MDP(transitions=0, rewards=0,")
    assert repr(lq.double_integrator()).startswith("LQSystem(a=float32[2, 2], b=float32[2, 1],")
