"""The finite-horizon and discounted criteria, and hitting times."""

import jax
import numpy as np
import pytest
from quantecon.markov import DiscreteDP

from jaxucb import MDP, planning
from tests.planning import models

STATES, ACTIONS, HORIZON = 16, 4, 20


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_discounted_matches_quantecon_with_the_best_rewards_masked():
    for seed in range(5):
        transitions, rewards = models.sparse(seed, STATES, ACTIONS, 2, absorbing=seed)
        available = rewards < rewards.max(-1, keepdims=True)
        masked = np.where(available, rewards, -np.inf)
        exact = DiscreteDP(masked, transitions, 0.9).solve("policy_iteration")
        solution = planning.discounted(MDP(transitions, rewards, available=available), 0.9)
        close(solution.values, exact.v)
        close(solution.gaps, exact.v[:, None] - masked - 0.9 * transitions @ exact.v)
        np.testing.assert_array_equal(solution.policy, exact.sigma)


def test_discounted_converges_among_exact_ties():
    for seed in range(100):
        mdp = MDP(*models.sparse(seed, STATES, ACTIONS, 1, absorbing=2, levels=2))
        assert planning.discounted(mdp, 0.9999, max_iterations=50).converged


def test_a_staged_model_is_solved_and_evaluated_stage_by_stage():
    stages = [models.sparse(seed, 5, 3, 2) for seed in range(4)]
    transitions, rewards = map(np.array, zip(*stages, strict=True))
    mixed = np.random.default_rng(0).dirichlet(np.ones(3), (4, 5))
    best, followed, gaps = np.zeros((5, 5)), np.zeros((5, 5)), np.zeros((4, 5, 3))
    for stage in reversed(range(4)):
        q_values = rewards[stage] + transitions[stage] @ best[stage + 1]
        best[stage] = q_values.max(-1)
        gaps[stage] = best[stage, :, None] - q_values
        q_values = rewards[stage] + transitions[stage] @ followed[stage + 1]
        followed[stage] = (mixed[stage] * q_values).sum(-1)

    mdp = MDP(transitions, rewards, horizon=4)
    solution = planning.finite_horizon(mdp)
    close(solution.values, best)
    close(solution.gaps, gaps)
    close(planning.evaluate_finite_horizon(mdp, solution.policy), best)
    close(planning.evaluate_finite_horizon(mdp, mixed), followed)


def test_stationary_policies_match_matrix_formulas():
    rng = np.random.default_rng(1)
    transitions, rewards = models.sparse(1, STATES, ACTIONS, 3)
    mdp = MDP(transitions, rewards, horizon=HORIZON)
    actions, mixed = rng.integers(ACTIONS, size=STATES), rng.dirichlet(np.ones(ACTIONS), STATES)
    for policy, weights in (actions, np.eye(ACTIONS)[actions]), (mixed, mixed):
        chain, earned = np.einsum("sa,saj->sj", weights, transitions), (weights * rewards).sum(-1)
        powers = sum(np.linalg.matrix_power(chain, step) for step in range(HORIZON))
        close(planning.evaluate_finite_horizon(mdp, policy)[0], powers @ earned)
        discounted = np.linalg.solve(np.eye(STATES) - 0.99 * chain, earned)
        close(planning.evaluate_discounted(mdp, policy, 0.99), discounted)


def test_hitting_times_round_a_cycle_count_the_steps_forward():
    states = np.arange(STATES)
    cycle = np.roll(np.eye(STATES), 1, axis=1)[:, None]
    mdp = models.padded(cycle, np.zeros((STATES, 1)), STATES, ACTIONS)
    close(planning.hitting_times(mdp).times, (states - states[:, None]) % STATES)


def test_a_target_that_may_be_missed_takes_for_ever():
    # From state 0, action 0 reaches state 1 at once, but for a tiny risk of the trap, state 2.
    transitions = np.array([[[0, 1, 1e-20], [0.9, 0.1, 0]], [[1, 0, 0]] * 2, [[0, 0, 1]] * 2])
    for actions, time in (1, np.inf), (2, 10):
        mdp = models.padded(transitions[:, :actions], np.zeros((3, actions)), STATES, ACTIONS)
        close(np.asarray(planning.hitting_times(mdp).times)[0, 1], time)


def test_the_diameter_is_finite_infinite_or_unknown():
    river = models.padded(*models.river(STATES), STATES, ACTIONS)
    # The swim from end to end: each step up takes (1 + 0.05 * the last one's time) / 0.35.
    steps = [1 / 0.6]
    for _ in range(STATES - 2):
        steps.append((1 + 0.05 * steps[-1]) / 0.35)
    assert planning.diameter(river) == pytest.approx(sum(steps), rel=1e-5)
    assert np.isnan(planning.diameter(river, max_iterations=1))
    assert np.isnan(planning.diameter(river.replace(transitions=river.transitions * np.nan)))
    assert planning.diameter(MDP(*models.sparse(0, STATES, ACTIONS, 2, absorbing=1))) == np.inf


def test_hitting_times_need_no_cubic_memory():
    program = str(jax.make_jaxpr(planning.hitting_times)(MDP(*models.river(7))))
    assert "[7,2,7]" in program and "[7,7,7]" not in program and "[7,7,2,7]" not in program


@pytest.mark.parametrize("discount", [0.0, 0.5, 0.95, 0.9999])
def test_dense_models_are_solved_to_rounding_by_sweeps(discount):
    for seed in range(5):
        transitions, rewards = models.sparse(seed, STATES, ACTIONS, STATES)
        exact = DiscreteDP(rewards, transitions, discount).solve("policy_iteration").v
        solution = planning.discounted(MDP(transitions, rewards), discount)
        gaps = exact[:, None] - rewards - discount * transitions @ exact
        assert solution.converged
        np.testing.assert_allclose(solution.values, exact, rtol=5e-7)
        np.testing.assert_allclose(solution.gaps, gaps, rtol=0, atol=5e-7)


def test_one_large_reward_does_not_blur_the_small_ones_that_follow():
    # Sweeps settle here, but on a multiple of the large reward's rounding.
    mdp = MDP([[[0, 1]], [[0, 1]]], [1709, 0.3])
    np.testing.assert_allclose(planning.discounted(mdp, 0.9999).values, [4708.7, 3000], rtol=1e-6)
