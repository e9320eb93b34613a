"""Agents to compare against: uniform, epsilon-greedy and optimal."""

import jax
from jax import Array
from jaxtyping import Float, Int, Shaped

from jaxucb.agents.parts import (
    BackwardInduction,
    ModelBased,
    ModelBasedState,
    PosteriorMean,
    RelativeValueIteration,
)
from jaxucb.agents.parts.greedy import uniform_policy
from jaxucb.agents.protocol import Agent, Cadence, Now, Spec
from jaxucb.checks import check_scalar
from jaxucb.numerics import samplers
from jaxucb.numerics.bits import key_to_bits, to_uniform
from jaxucb.numerics.tables import lookup
from jaxucb.numerics.ties import random_choice
from jaxucb.typing import Key, Scalar, Tree


def draw_action(key: Key, probabilities: Float[Array, " A"]) -> Int[Array, ""]:
    """The action that a key's own bits pick from [A] probabilities."""
    return samplers.categorical(key_to_bits(key)[0], samplers.integer_cdf(probabilities))


class Fixed(Agent):
    """An agent that keeps no state and never learns."""

    def init(self, spec: Spec) -> None:
        return None

    def cadence(self, spec: Spec) -> Cadence:
        return Cadence.NEVER

    def commits(self, spec: Spec) -> bool:
        return True


class Uniform(Fixed):
    """The agent of `uniform`."""

    def act(self, spec: Spec, state: None, now: Now) -> Int[Array, ""]:
        return random_choice(now.key, lookup(spec.available, now.observation))

    def policy(self, spec: Spec, state: None) -> Float[Array, "*H S A"]:
        return uniform_policy(spec, spec.available)


class Optimal(Fixed):
    """The agent of `optimal`."""

    def side_information(self, model: Tree, solution: Tree) -> Shaped[Array, "..."]:
        return solution.policy

    def act(self, spec: Spec, state: None, now: Now) -> Int[Array, ""]:
        choice = now.choice(spec, spec.side)
        # Under a constraint the optimal policy holds probabilities.
        return draw_action(now.key, choice) if choice.ndim else choice

    def policy(self, spec: Spec, state: None) -> Shaped[Array, "..."]:
        return spec.side


class EpsilonGreedy(ModelBased):
    """The agent of `epsilon_greedy`."""

    epsilon: Scalar = 0.1

    def act(self, spec: Spec, state: ModelBasedState, now: Now) -> Int[Array, ""]:
        explore = to_uniform(key_to_bits(now.key)[0], spec.dtype) < self.epsilon
        greedy, allowed = super().act(spec, state, now), lookup(spec.available, now.observation)
        # With a real branch, a greedy step does not wait for the uniform draw.
        return jax.lax.cond(explore, lambda: random_choice(now.key, allowed), lambda: greedy)

    def policy(self, spec: Spec, state: ModelBasedState) -> Float[Array, "*H S A"]:
        greedy = jax.nn.one_hot(state.plan.policy, spec.actions, dtype=spec.dtype)
        return (1 - self.epsilon) * greedy + self.epsilon * uniform_policy(spec, spec.available)


def uniform() -> Uniform:
    """Play an available action uniformly at random.

    Its regret is linear, and is the yardstick for whether another agent learns.

    Returns:
        An agent for episodes and for models that never reset.

    Example:
        >>> bandit = jaxucb.MDP(np.ones((1, 2, 1)), [[0.0, 1.0]], horizon=1)
        >>> out = jaxucb.run(jaxucb.uniform(), bandit, jax.random.key(0), episodes=100)
        >>> float(out.regret[-1])
        50.0
    """
    return Uniform()


def optimal() -> Optimal:
    """Play an optimal policy of the true model, which it is given.

    Its `gap_regret` is zero. Without resets, its `regret` shows how much of a curve is luck.

    Returns:
        An agent for episodes and for models that never reset.

    Example:
        >>> bandit = jaxucb.MDP(np.ones((1, 2, 1)), [[0.0, 1.0]], horizon=1)
        >>> out = jaxucb.run(jaxucb.optimal(), bandit, jax.random.key(0), episodes=100)
        >>> float(out.regret[-1])
        0.0
    """
    return Optimal()


def epsilon_greedy(*, epsilon: Scalar = 0.1) -> EpsilonGreedy:
    """Play uniformly with probability `epsilon`, and otherwise greedily in the empirical model.

    It plans before each episode or, without resets, when the count of the greedy action has
    doubled. An untried pair is taken to pay the lowest reward and to lead anywhere, so only chance
    explores. Its regret is linear, and crossing a chain takes it a time that is exponential in the
    chain's length.

    Args:
        epsilon: the probability of a uniformly random action at each step.

    Returns:
        An agent for episodes and for models that never reset.

    Example:
        >>> bandit = jaxucb.MDP(np.ones((1, 2, 1)), [[0.0, 1.0]], horizon=1)
        >>> agent = jaxucb.epsilon_greedy(epsilon=0.2)
        >>> out = jaxucb.run(agent, bandit, jax.random.key(0), episodes=100)
        >>> round(float(out.policy[0, 0, 1]), 2)
        0.9
    """
    planners = BackwardInduction(cap=None), RelativeValueIteration()
    epsilon = check_scalar("epsilon", epsilon, least=0, most=1)
    return EpsilonGreedy(PosteriorMean(), planners, "epsilon_greedy", epsilon)
