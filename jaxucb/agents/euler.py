"""EULER: exploration with upper and lower values (Zanette and Brunskill, 2019)."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxucb.agents.parts import Backup, Evidence, ModelBased, Outlook
from jaxucb.agents.parts.backward import TwoSidedInduction
from jaxucb.agents.parts.sizes import horizon_of, stationary_states
from jaxucb.agents.parts.widths import hoeffding_width
from jaxucb.checks import check_delta, check_scale
from jaxucb.typing import Key, Scalar


class UpperAndLower(Outlook[Evidence]):
    """The outlook of `euler`, for `TwoSidedInduction`."""

    sparse: ClassVar[bool] = True
    episodic: ClassVar[bool | None] = True
    two_sided: ClassVar[bool] = True
    needs_cap: ClassVar[bool] = True
    delta: Scalar
    scale: Scalar

    def backup(self, evidence: Evidence, key: Key) -> Backup:
        spec, n, horizon = evidence.spec, evidence.n, horizon_of(evidence.spec)
        union_bound = 28 * stationary_states(spec) * spec.actions * spec.budget.astype(spec.dtype)
        log_term = jnp.log(union_bound / self.delta)
        per_deviation = hoeffding_width(n, log_term, 2)
        fixed = (
            per_deviation * jnp.sqrt(evidence.reward_variance)
            + (7 * spec.reward_spread + horizon) * log_term / (3 * jnp.maximum(n - 1, 1))
            + horizon * (4 * log_term / 3 + jnp.sqrt(2 * log_term)) / n
        )
        widths = jnp.where(n > 1, self.scale * fixed, jnp.inf), self.scale * per_deviation

        def q_values(stage: Int[Array, ""], values: Float[Array, "2 S"]) -> Float[Array, "2 S A"]:
            here, (upper, lower) = evidence.at(stage), values
            width, per_deviation = evidence.pick(widths, stage)
            value_gap_norm = jnp.sqrt(here.expect((upper - lower) ** 2))

            def bound(side: Float[Array, "S"], sign: int) -> Float[Array, "S A"]:
                bonus = width + per_deviation * (jnp.sqrt(here.variance(side)) + value_gap_norm)
                return here.reward + here.expect(side) + sign * bonus

            return jnp.stack([bound(upper, 1), bound(lower, -1)])

        return q_values


def euler(*, delta: Scalar = 0.05, scale: Scalar = 1.0) -> ModelBased:
    """EULER, for episodes (Zanette and Brunskill, 2019).

    It keeps upper values U and lower values W, and its bonus grows with the distance between them.
    Before each episode, with L = ln(28 S A T / delta) and H_h the steps left:

        Q_h = min(H_h, r + p.U_{h+1} + b(U_{h+1})),    U_h = max_a Q_h,
        W_h = max(0, r + p.W_{h+1} - b(W_{h+1})) at the greedy action,
        b(V) = sqrt(2 L / n) (sqrt(Var(r)) + sqrt(Var(V)) + sqrt(p.(U_{h+1} - W_{h+1})^2))
               + (7 + H) L / (3 (n - 1)) + H (4 L / 3 + sqrt(2 L)) / n.

    A pair tried less than twice has Q = H_h and W = 0. For a bonus of this form, a stationary model
    and rewards in [0, 1], the paper's regret is sqrt(q S A T) + S^1.5 A H^2 (sqrt(S) + sqrt(H)), up
    to logarithms and with probability 1 - delta. Here q is the largest Var(r) + Var(V*) of one
    step, which the agent is not told; the first term is never above sqrt(H S A T).

    Among greedy actions that tie, W takes the largest. On a staged model, counts are kept by stage
    and S stands for S H. Gaussian noise with a deviation above 1/2 widens the 7 in proportion. The
    constants here have not been compared with the paper's text.

    There are S states and A actions, and K episodes of H steps make the budget, T. A pair's n
    visits give its mean reward r, with `reward_range` as [0, 1], and its next states' frequencies
    p. Var(r) and Var(V) are the variances of the rewards and of the next values that it has seen.

    Args:
        delta: the probability with which the guarantee may fail.
        scale: multiplies the bonus. About 0.01 learns far sooner than 1 but has no guarantee.

    Returns:
        An agent for episodes.

    Example:
        >>> agent, river = jaxucb.euler(scale=0.01), jaxucb.envs.river_swim(6, horizon=20)
        >>> out = jaxucb.run(agent, river, jax.random.key(0), episodes=2000)
        >>> bool(out.gap_regret[-1] < 200)
        True

    References:
        Zanette and Brunskill, "Tighter Problem-Dependent Regret Bounds in Reinforcement Learning
        without Domain Knowledge using Value Function Bounds", 2019.
        <https://arxiv.org/abs/1901.00210>
    """
    outlook = UpperAndLower(check_delta(delta), check_scale(scale))
    return ModelBased(outlook, TwoSidedInduction(), "euler")
