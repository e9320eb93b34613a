"""EQO: exploration via quasi-optimism (Lee and Oh, 2025)."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxucb.agents.parts import BackwardInduction, Bonus, Evidence, ModelBased
from jaxucb.agents.parts.sizes import episodes_of, horizon_of, stationary_states
from jaxucb.checks import check_delta, check_scale
from jaxucb.typing import Scalar


class InverseCountBonus(Bonus):
    """The bonus of `eqo`."""

    episodic: ClassVar[bool | None] = True
    delta: Scalar
    scale: Scalar

    def bonus(self, evidence: Evidence, values: Float[Array, "S"]) -> Float[Array, "S A"]:
        spec, horizon = evidence.spec, horizon_of(evidence.spec)
        pairs = stationary_states(spec) * spec.actions
        episodes_per_pair = episodes_of(spec) / pairs
        confidence = jnp.log(24 * horizon * pairs / self.delta)
        growth = jnp.log1p(horizon * episodes_per_pair)
        rate = jnp.maximum(7 * confidence, 1.4 * jnp.sqrt(episodes_per_pair * confidence / growth))
        return self.scale * spec.reward_spread * horizon * rate / evidence.n


def eqo(*, delta: Scalar = 0.05, scale: Scalar = 1.0) -> ModelBased:
    """Exploration via quasi-optimism, for episodes (Lee and Oh, 2025).

    Its bonus needs no variances. Before each episode, with L1 = ln(24 H S A / delta) and
    L2 = ln(1 + K H / (S A)):

        Q_h = min(H, r + p.V_{h+1} + c / n),    c = max(7 H L1, 1.4 H sqrt(K L1 / (S A L2))).

    With probability 1 - delta the regret is of order H sqrt(S A K) + H S^2 A, up to logarithms.
    The values are only nearly optimistic: they may lie below the optimal ones by a term of order
    H^2 L1 / c, so a failure in `OptimismAudit` does not void the bound.

    This is the form that knows K in advance. On a staged model, counts are kept by stage and S
    stands for S H. Gaussian rewards with a deviation above 1/2 widen c in proportion. The
    constants here have not been compared with the paper's text.

    There are S states and A actions, and the budget is K episodes of H steps. A pair's n visits
    give its mean reward r, with `reward_range` as [0, 1], and its next states' frequencies p. V_h
    is the largest Q_h of a state at stage h. An untried pair is worth H.

    Args:
        delta: the probability with which the guarantee may fail.
        scale: multiplies c. About 0.003 learns quickly but has no guarantee.

    Returns:
        An agent for episodes.

    Example:
        >>> agent, river = jaxucb.eqo(scale=0.003), jaxucb.envs.river_swim(6, horizon=20)
        >>> out = jaxucb.run(agent, river, jax.random.key(0), episodes=2000)
        >>> bool(out.gap_regret[-1] < 200)
        True

    References:
        Lee and Oh, "Minimax Optimal Reinforcement Learning with Quasi-Optimism", 2025.
        <https://arxiv.org/abs/2503.00810>
    """
    bonus = InverseCountBonus(check_delta(delta), check_scale(scale))
    return ModelBased(bonus, BackwardInduction(cap="horizon"), "eqo")
