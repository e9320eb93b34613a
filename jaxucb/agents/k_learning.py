"""K-learning: a Boltzmann policy over risk-seeking values (O'Donoghue, 2021)."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxucb.agents.parts import (
    Backup,
    BackwardInduction,
    Evidence,
    ModelBased,
    Outlook,
    Softmax,
)
from jaxucb.agents.parts.sizes import horizon_of
from jaxucb.agents.protocol import Spec
from jaxucb.checks import check_scalar
from jaxucb.typing import Key, Scalar


def scheduled_temperature(spec: Spec, steps: Float[Array, ""]) -> Float[Array, ""]:
    """The temperature tau for the episode that follows `steps` steps."""
    horizon = horizon_of(spec)
    episode = 1 + steps / horizon
    size = spec.states * spec.actions / (4 * math.log(max(spec.actions, 2)))
    variance = spec.reward_deviation**2 + horizon**2
    return jnp.sqrt(variance * size * (1 + jnp.log(episode)) / episode)


class KValues(Outlook[Evidence]):
    """The outlook of `k_learning`: the posterior's mean backup, and a bonus for its uncertainty."""

    sparse: ClassVar[bool] = True
    episodic: ClassVar[bool | None] = True
    scale: Scalar

    def backup(self, evidence: Evidence, key: Key) -> Backup:
        spec, visits = evidence.spec, evidence.visits
        prior_share = 1 / (visits + 1)
        unknown = prior_share if spec.noise else visits == 0
        reward = evidence.reward + unknown * (1 - evidence.reward)
        weight = self.scale / (2 * scheduled_temperature(spec, evidence.time - 1) * evidence.n)

        def k_values(stage: Int[Array, ""], values: Float[Array, "S"]) -> Float[Array, "S A"]:
            here = evidence.at(stage)
            mean, share, factor = evidence.pick((reward, prior_share, weight), stage)
            seen = here.expect(values)
            bonus = factor * (spec.reward_deviation**2 + (here.remaining - 1) ** 2)
            return mean + bonus + seen + share * (values.mean() - seen)

        return k_values


class AnnealedSoftmax(Softmax):
    """A `Softmax` whose `temperature` multiplies the schedule of `k_learning`."""

    def at(self, spec: Spec, step: Int[Array, ""]) -> Softmax:
        return Softmax(self.temperature * scheduled_temperature(spec, step.astype(spec.dtype)))


def k_learning(*, scale: Scalar = 1.0) -> ModelBased:
    """K-learning with a scheduled temperature, for episodes (O'Donoghue, 2021).

    Before episode k it solves, with no clipping,

        K_h = r + p.V_{h+1} + (sigma^2 + (H - h)^2) / (2 tau max(n, 1)),
        V_h = tau ln sum_a exp(K_h / tau),
        tau = sqrt((sigma^2 + H^2) S A (1 + ln k) / (4 k ln A)),

    and draws each action with a probability in proportion to exp(K_h / tau). If the model is drawn
    from its prior, the expected regret of T steps is of order H^1.5 sqrt(S A T), up to logarithms.
    That proof keeps counts by stage; here a stationary model pools them. The paper's other choice
    of tau, which minimises V_1 before each episode, is not offered. The constants here have not
    been compared with the paper's text.

    There are S states and A actions, the stages are h = 1, ..., H, and a pair has had n visits. Its
    posterior means are p, under a Dirichlet prior of 1/S for each next state, and r, with
    `reward_range` as [0, 1]. The paper leaves the prior open. Here r is 1 until the pair is tried,
    and noisy rewards keep that 1 as a pseudo-observation. Sigma is the declared deviation of the
    rewards, and 1/2 for bounded noise.

    Args:
        scale: multiplies both the bonus and the temperature, and must be positive. At 1 the policy
            stays close to uniform for long; about 0.01 learns quickly but has no guarantee.

    Returns:
        An agent for episodes. Each is charged the exact regret of its stochastic policy.

    Example:
        >>> agent, river = jaxucb.k_learning(scale=0.01), jaxucb.envs.river_swim(6, horizon=20)
        >>> out = jaxucb.run(agent, river, jax.random.key(0), episodes=2000)
        >>> bool(out.regret[-1] < 200)
        True

    References:
        O'Donoghue, "Variational Bayesian Reinforcement Learning with Regret Bounds", 2021.
        <https://arxiv.org/abs/1807.09647>
    """
    scale = check_scalar("scale", scale, above=0)
    planner = BackwardInduction(cap=None, greedy=AnnealedSoftmax(scale))
    return ModelBased(KValues(scale), planner, "k_learning")
