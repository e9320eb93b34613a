"""UCBVI: value iteration with a bonus (Azar, Osband and Munos, 2017)."""

import abc
from typing import ClassVar, Literal

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxucb.agents.parts import BackwardInduction, Bonus, Evidence, ModelBased
from jaxucb.agents.parts.sizes import horizon_of, stationary_states
from jaxucb.agents.parts.widths import (
    bernstein_bonus,
    hoeffding_bonus,
    hoeffding_width,
    simple_bonus,
)
from jaxucb.checks import check_choice, check_delta, check_flag, check_scale
from jaxucb.pytree import static
from jaxucb.typing import Flag, Scalar


class UCBVIBonus(Bonus):
    """What the paper's two bonuses share: the logarithm L, and noisy rewards."""

    episodic: ClassVar[bool | None] = True
    delta: Scalar
    scale: Scalar
    refined: bool = static(default=False)

    @abc.abstractmethod
    def transition_bonus(
        self, evidence: Evidence, values: Float[Array, "S"], log_term: Float[Array, ""]
    ) -> Float[Array, "S A"]:
        """The paper's bonus, given L."""

    def bonus(self, evidence: Evidence, values: Float[Array, "S"]) -> Float[Array, "S A"]:
        spec = evidence.spec
        union_bound = 5 * stationary_states(spec) * spec.actions
        union_bound *= horizon_of(spec) if self.refined else 1
        log_term = jnp.log(union_bound * spec.budget.astype(spec.dtype) / self.delta)
        bonus = self.transition_bonus(evidence, values, log_term)
        if spec.noise:
            bonus += spec.reward_deviation * hoeffding_width(evidence.n, log_term, 2)
        return self.scale * bonus


class HoeffdingBonus(UCBVIBonus):
    """The bonus of `ucbvi_ch`."""

    def transition_bonus(
        self, evidence: Evidence, values: Float[Array, "S"], log_term: Float[Array, ""]
    ) -> Float[Array, "S A"]:
        return hoeffding_bonus(
            evidence.n, horizon_of(evidence.spec), log_term, refined=self.refined
        )


class BernsteinBonus(UCBVIBonus):
    """The bonus of `ucbvi_bf`."""

    def transition_bonus(
        self, evidence: Evidence, values: Float[Array, "S"], log_term: Float[Array, ""]
    ) -> Float[Array, "S A"]:
        spec, n = evidence.spec, evidence.n
        horizon, states = horizon_of(spec), stationary_states(spec)
        constant = 84.0**2 if self.refined else 100.0**2
        # No arrivals make this infinite, and the minimum then gives H^2.
        error = constant * horizon**3 * states**2 * spec.actions * log_term**2 / evidence.arrivals
        correction = evidence.expect(jnp.minimum(error, horizon**2))
        variance = evidence.variance(values)
        return bernstein_bonus(n, horizon, log_term, variance, correction, refined=self.refined)


class SimpleBonus(Bonus):
    """The bonus of `ucbvi_simple`."""

    episodic: ClassVar[bool | None] = True
    scale: Scalar

    def bonus(self, evidence: Evidence, values: Float[Array, "S"]) -> Float[Array, "S A"]:
        return self.scale * simple_bonus(evidence.n, evidence.remaining)


def _ucbvi(
    name: str,
    bonus: type[UCBVIBonus],
    delta: Scalar,
    scale: Scalar,
    monotone: Flag | None,
    constants: str,
) -> ModelBased:
    scale = check_scale(scale)
    monotone = scale >= 1 if monotone is None else check_flag("monotone", monotone)
    planner = BackwardInduction(cap="horizon", monotone=monotone)
    refined = check_choice("constants", constants, ("paper", "refined")) == "refined"
    return ModelBased(bonus(check_delta(delta), scale, refined), planner, name)


def ucbvi_ch(
    *,
    delta: Scalar = 0.05,
    scale: Scalar = 1.0,
    monotone: Flag | None = None,
    constants: Literal["paper", "refined"] = "paper",
) -> ModelBased:
    """UCBVI with the Chernoff-Hoeffding bonus, for episodes (Azar, Osband and Munos, 2017).

    Before each episode, from the last stage to the first, with L = ln(5 S A T / delta):

        Q_h = min(previous Q_h, H, r + p.V_{h+1} + b),    b = 7 H L / sqrt(n).

    An untried pair is worth H. The paper knows the rewards; here one visit reveals a deterministic
    one, and noisy ones add sigma sqrt(2 L / n) to b, where sigma is 1/2 for bounded noise. On a
    staged model, counts are kept by stage and S stands for S H.

    There are S states and A actions, and K episodes of H steps make the budget, T. A pair's n
    visits give its mean reward r, with `reward_range` as [0, 1], and its next states' frequencies
    p. V_h is the largest Q_h of a state at stage h. With probability 1 - delta, the regret is of
    order H sqrt(S A T) up to logarithms; `theory.ucbvi_ch_bound` has the constants.

    Args:
        delta: the probability with which the guarantee may fail.
        scale: multiplies the bonus. At 1 it is the paper's, which keeps every Q at H for the first
            10,000 visits of a pair or so; about 0.001 learns quickly but has no guarantee.
        monotone: whether to take the minimum with the previous Q. By default only if `scale` is at
            least 1, since under a smaller bonus one unlucky estimate would stay for ever.
        constants: "paper", or "refined" for b = 2 H L / sqrt(n), after the tighter analysis of
            Drago, Mussi and Metelli (2025). L is then taken as ln(5 H S A T / delta).

    Returns:
        An agent for episodes.

    Example:
        >>> agent, river = jaxucb.ucbvi_ch(scale=0.001), jaxucb.envs.river_swim(6, horizon=20)
        >>> out = jaxucb.run(agent, river, jax.random.key(0), episodes=2000)
        >>> bool(out.gap_regret[-1] < 200)
        True

    References:
        Azar, Osband and Munos, "Minimax Regret Bounds for Reinforcement Learning", 2017.
        <https://arxiv.org/abs/1703.05449>
    """
    return _ucbvi("ucbvi_ch", HoeffdingBonus, delta, scale, monotone, constants)


def ucbvi_bf(
    *,
    delta: Scalar = 0.05,
    scale: Scalar = 1.0,
    monotone: Flag | None = None,
    constants: Literal["paper", "refined"] = "paper",
) -> ModelBased:
    """UCBVI with the Bernstein-Freedman bonus, for episodes (Azar, Osband and Munos, 2017).

    As `ucbvi_ch`, whose symbols and departures it shares, with N'(y) the visits to the state y at
    the next stage:

        b = sqrt(8 L Var(V_{h+1}) / n) + 14 H L / (3 n)
            + sqrt(8 / n * sum_y p(y) min(10^4 H^3 S^2 A L^2 / N'(y), H^2)).

    The "refined" constants put 4 for each 8, 84^2 for 10^4, and 7 H L / (3 max(1, n - 1)) for the
    second term.

    Var is the variance under p. With probability 1 - delta, the regret is of order sqrt(H S A T) up
    to logarithms, once T >= H^3 S^3 A and S A >= H; `theory.ucbvi_bf_bound` has the constants.

    Args:
        delta: the probability with which the guarantee may fail.
        scale: multiplies the bonus. At 1 it is the paper's; about 0.001 learns quickly but has no
            guarantee.
        monotone: whether to take the minimum with the previous Q. By default only if `scale` is at
            least 1.
        constants: "paper", or "refined" for those of Drago, Mussi and Metelli (2025).

    Returns:
        An agent for episodes.

    Example:
        >>> agent, river = jaxucb.ucbvi_bf(scale=0.001), jaxucb.envs.river_swim(6, horizon=20)
        >>> out = jaxucb.run(agent, river, jax.random.key(0), episodes=2000)
        >>> bool(out.gap_regret[-1] < 200)
        True

    References:
        Azar, Osband and Munos, "Minimax Regret Bounds for Reinforcement Learning", 2017.
        <https://arxiv.org/abs/1703.05449>
    """
    return _ucbvi("ucbvi_bf", BernsteinBonus, delta, scale, monotone, constants)


def ucbvi_simple(*, scale: Scalar = 1.0) -> ModelBased:
    """UCBVI with the practical bonus behind most published curves. It has no guarantee.

    With H_h the steps left at stage h:

        Q_h = min(H_h, r + p.V_{h+1} + b),    b = scale * (1 / sqrt(n) + H_h / n).

    A pair's n visits give its mean reward r, with `reward_range` as [0, 1], and its next states'
    frequencies p. V_h is the largest Q_h of a state at stage h. An untried pair is worth H_h. The
    algorithm is the paper's, but the bonus is not.

    Args:
        scale: multiplies the bonus.

    Returns:
        An agent for episodes.

    Example:
        >>> agent, river = jaxucb.ucbvi_simple(), jaxucb.envs.river_swim(6, horizon=20)
        >>> out = jaxucb.run(agent, river, jax.random.key(0), episodes=2000)
        >>> bool(out.gap_regret[-1] < 200)
        True

    References:
        Azar, Osband and Munos, "Minimax Regret Bounds for Reinforcement Learning", 2017.
        <https://arxiv.org/abs/1703.05449>
    """
    return ModelBased(SimpleBonus(check_scale(scale)), BackwardInduction(), "ucbvi_simple")
