"""IMED-RL: the indexed minimum empirical divergence rule (Pesquerel and Maillard, 2022)."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxucb.agents.parts import Evidence, RelativeValueIteration, Statistics
from jaxucb.agents.parts.dirichlet import SmoothedKernel
from jaxucb.agents.parts.divergence import least_divergence
from jaxucb.agents.parts.sizes import is_large
from jaxucb.agents.protocol import (
    Agent,
    Cadence,
    Estimates,
    Now,
    Spec,
    Transition,
    require_criterion,
)
from jaxucb.checks import check_flag, check_scalar
from jaxucb.numerics.tables import lookup
from jaxucb.numerics.ties import random_choice
from jaxucb.typing import Count, Flag, Scalar


class IMEDState(NamedTuple):
    """The counts, the [S] bias of the empirical model, and whether every plan converged."""

    statistics: Statistics
    bias: Float[Array, "S"]
    converged: Bool[Array, ""]


def _mean_reward(evidence: Evidence, pseudo_reward: Scalar) -> Float[Array, "S A"]:
    """Estimates in [0, 1], with one pseudo-observation."""
    total = evidence.visits * jnp.clip(evidence.reward, 0, 1) + pseudo_reward
    return total / (evidence.visits + 1)


def _ahead(evidence: Evidence, bias: Float[Array, "S"]) -> Float[Array, "S A"]:
    """The mean bias of the next state, with one pseudo-visit spread over all states."""
    return SmoothedKernel(evidence.counts, evidence.visits).expect(bias)


def _reward_law(
    evidence: Evidence, pseudo_reward: Scalar, observation: Int[Array, ""]
) -> tuple[Float[Array, "2 A"], Float[Array, "2 A"]]:
    """The [2, A] probabilities of a state's rewards, and their shortfalls from the largest."""
    spec, mean = evidence.spec, lookup(_mean_reward(evidence, pseudo_reward), observation)
    ones = jnp.ones_like(mean)
    if spec.noise == "gaussian":
        first, shortfalls = ones / 2, [1 - mean, 1 - mean + 2 * spec.reward_deviation]
    elif spec.noise:
        first, shortfalls = mean, [0 * ones, ones]
    else:
        first = 1 / (lookup(evidence.visits, observation) + 1)
        seen = lookup(evidence.reward, observation)
        shortfalls = [ones - pseudo_reward, jnp.maximum(1 - seen, 0)]
    return jnp.stack([first, 1 - first]), jnp.stack(shortfalls)


class IMEDRL(Agent):
    """The agent of `imed_rl`. Only the iteration of its planner is used, not the rule."""

    planner: RelativeValueIteration
    pseudo_reward: Scalar
    keep_last_sweep: Flag

    def init(self, spec: Spec) -> IMEDState:
        require_criterion("imed_rl", spec, episodic=False)
        bias = jnp.zeros(spec.states, spec.dtype)
        return IMEDState(Statistics.empty(spec, sparse=is_large(spec)), bias, jnp.array(True))

    def plan(self, spec: Spec, state: IMEDState, now: Now) -> IMEDState:
        evidence = state.statistics.evidence(spec, now.step)
        often = jnp.log(evidence.n.max(axis=-1, keepdims=True)) ** 2
        skeleton = spec.available & (evidence.visits >= often)
        reward = jnp.where(skeleton, _mean_reward(evidence, self.pseudo_reward), -jnp.inf)

        def sweep(bias: Array, _: Array) -> tuple[Array, Array]:
            best = (reward + _ahead(evidence, bias)).max(axis=-1)
            return best, best

        bias, swept, converged = self.planner.iterate(sweep, state.bias, state.bias, now)
        bias = jnp.where(self.keep_last_sweep, swept - swept.min(), bias)
        return state._replace(bias=bias, converged=state.converged & converged)

    def indices(
        self, spec: Spec, state: IMEDState, observation: Int[Array, ""]
    ) -> Float[Array, "A"]:
        """The [A] indices in a state: -1 if an action is untried, and inf if it is unavailable."""
        evidence = state.statistics.evidence(spec, jnp.int32(0))
        visits, available = (
            lookup(evidence.visits, observation),
            lookup(spec.available, observation),
        )
        counts = evidence.counts.of_state(observation)
        moves = (counts + 1 / spec.states) / (visits[None] + 1)
        chances, unpaid = _reward_law(evidence, self.pseudo_reward, observation)
        probabilities = (chances[:, None] * moves[None]).reshape(-1, spec.actions)
        gaps = state.bias.max() - state.bias
        shortfalls = (unpaid[:, None] + gaps[None, :, None]).reshape(-1, spec.actions)

        least = jnp.where(available, (probabilities * shortfalls).sum(axis=0), jnp.inf).min()
        target = jnp.maximum(least, jnp.finfo(spec.dtype).eps ** 2)
        index = visits * least_divergence(probabilities, shortfalls, target) + jnp.log(visits)
        return jnp.where(available, jnp.where(visits > 0, index, -1), jnp.inf)

    def _candidates(
        self, spec: Spec, state: IMEDState, observation: Int[Array, ""]
    ) -> Bool[Array, "A"]:
        """The actions whose index is least, up to rounding."""
        indices = self.indices(spec, state, observation)
        least = indices.min()
        return ~(indices > least + 8 * jnp.finfo(spec.dtype).eps * (2 + least))

    def act(self, spec: Spec, state: IMEDState, now: Now) -> Int[Array, ""]:
        return random_choice(now.key, self._candidates(spec, state, now.observation))

    def policy(self, spec: Spec, state: IMEDState) -> Float[Array, "S A"]:
        states = jnp.arange(spec.states, dtype=jnp.int32)
        candidates_in = functools.partial(self._candidates, spec, state)
        # All at once, the indices would take a table over every pair and next state.
        candidates = (
            lax.map(candidates_in, states) if is_large(spec) else jax.vmap(candidates_in)(states)
        )
        weights = candidates.astype(spec.dtype)
        return weights / weights.sum(axis=-1, keepdims=True)

    def estimates(self, spec: Spec, state: IMEDState, step: Int[Array, ""]) -> Estimates:
        evidence = state.statistics.evidence(spec, step)
        return Estimates(_mean_reward(evidence, self.pseudo_reward) + _ahead(evidence, state.bias))

    def update(self, spec: Spec, state: IMEDState, transition: Transition) -> IMEDState:
        return state._replace(statistics=state.statistics.record(spec, transition))

    def cadence(self, spec: Spec) -> Cadence:
        return Cadence.STEP

    def converged(self, state: IMEDState) -> Bool[Array, ""]:
        return state.converged


def imed_rl(
    *, pseudo_reward: Scalar = 1.0, keep_last_sweep: Flag = True, max_iterations: Count = 100_000
) -> IMEDRL:
    """IMED-RL, for ergodic models without resets (Pesquerel and Maillard, 2022).

    Before each step it finds the bias h of the empirical model, kept in each state to the actions
    with at least ln(the most visits of any action there)^2 visits. It then plays an untried action
    if there is one, and otherwise the one with the least index

        n Kinf + ln n.

    Kinf is the least divergence from the action's empirical law of reward + h(next state) to a law,
    bounded by 1 + max h, whose mean matches the best action's. The paper's regret is asymptotically
    optimal if every policy visits every state. Otherwise, as on RiverSwim, there is no guarantee.

    As in statisticalrl, the estimates hold one pseudo-observation, of `pseudo_reward` and a uniform
    next state, and h is warm-started and solved to 0.001 (here to 1 / sqrt(t) if that is less).
    That library adds ln(1 + max h) to each positive Kinf, and so explores less. To keep memory
    fixed, a noisy reward's law is replaced by one on two points with the same mean: 0 and 1 for
    bounded noise, which is exact for Bernoulli rewards and otherwise explores more; and one
    deviation either side of the mean for Gaussian noise, which has no guarantee.

    Here n counts the action's visits in this state, t the steps, and rewards have `reward_range` as
    [0, 1].

    Args:
        pseudo_reward: in [0, 1]. statisticalrl has 1/2, which makes rarely tried pairs look so bad
            in a model with a penalty that exploration stops.
        keep_last_sweep: whether h takes the sweep that finds it within the tolerance, and so goes
            on improving. Otherwise rewards that differ by under 0.001 of their range can be missed.
        max_iterations: the most sweeps in a plan. A run that needs more has `converged` false.

    Returns:
        An agent for models that never reset.

    Example:
        >>> agent, river = jaxucb.imed_rl(), jaxucb.envs.river_swim(6)
        >>> out = jaxucb.run(agent, river, jax.random.key(0), steps=40_000)
        >>> bool(out.gap_regret[-1] < 200)
        True

    References:
        Pesquerel and Maillard, "IMED-RL: Regret Optimal Learning of Ergodic Markov Decision
        Processes", 2022. <https://openreview.net/forum?id=kjR8GiwqCK>
    """
    return IMEDRL(
        RelativeValueIteration(tolerance=1e-3, max_iterations=max_iterations),
        check_scalar("pseudo_reward", pseudo_reward, least=0, most=1),
        check_flag("keep_last_sweep", keep_last_sweep),
    )
