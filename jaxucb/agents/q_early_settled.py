"""Q-EarlySettled-Advantage (Li, Shi, Chen and Chi, 2021)."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxucb.agents.parts.incremental import Incremental, Visit
from jaxucb.agents.parts.sizes import horizon_of
from jaxucb.agents.protocol import Spec
from jaxucb.agents.q_ucb import OptimisticQLearning
from jaxucb.checks import check_delta, check_flag, check_scale
from jaxucb.numerics.sums import KahanSum
from jaxucb.numerics.tables import Table
from jaxucb.typing import Flag, Scalar


class Averages(NamedTuple):
    """A pair's running averages. The reference's weigh all visits equally, and the rest by eta.

    Attributes:
        upper, lower: Q^U and Q^L.
        reduced: Q^R - B.
        reference, reference_variance: the mean and variance of the V^R(s') seen.
        advantage, advantage_variance: those of the (V - V^R)(s') seen.
    """

    upper: Float[Array, ""]
    lower: Float[Array, ""]
    reduced: Float[Array, ""]
    reference: Float[Array, ""]
    reference_variance: Float[Array, ""]
    advantage: Float[Array, ""]
    advantage_variance: Float[Array, ""]


class References(NamedTuple):
    """What `q_early_settled` keeps.

    Attributes:
        averages: [H, S, A, 7, 2]: each pair's `Averages`, as the parts of a `KahanSum`.
        states: [H + 1, S, 3]: each state's V^L, its V^R, and 1 if V^R has settled or else 0.
    """

    averages: Table
    states: Table

    def of(self, visit: Visit) -> Averages:
        """The averages of the visited pair."""
        return Averages(*KahanSum(self.averages.get(visit.pair)).value)


class EarlySettledQLearning(OptimisticQLearning[References]):
    """The agent of `q_early_settled`."""

    name: ClassVar[str] = "q_early_settled"
    monotone: Flag

    def ceiling(self, spec: Spec, remaining: Float[Array, "*H"]) -> Float[Array, "*H"]:
        return remaining

    def blank(self, spec: Spec) -> References:
        horizon = int(horizon_of(spec))
        shape = (horizon, spec.states, spec.actions, len(Averages._fields))
        remaining = jnp.arange(horizon, -1, -1, dtype=spec.dtype)[:, None]
        states = jnp.zeros((horizon + 1, spec.states, 3), spec.dtype).at[..., 1].set(remaining)
        return References(Table(KahanSum.zeros(shape, spec.dtype, order=2).parts), Table(states))

    def revise(
        self, spec: Spec, memory: References, visit: Visit
    ) -> tuple[References, Float[Array, ""]]:
        horizon, n = horizon_of(spec), visit.n
        eta, share = (horizon + 1) / (horizon + n), 1 / n
        next_lower, reference, _ = memory.states.get((visit.pair[0] + 1, visit.successor))
        sums = KahanSum(memory.averages.get(visit.pair))
        old, advantage = Averages(*sums.value), visit.next_value - reference
        hoeffding, burn_in = self._widths(spec, visit)
        mu = old.reference + share * (reference - old.reference)
        # Welford's form of each variance: a mean square less a squared mean would cancel.
        targets = Averages(
            upper=visit.reward + visit.next_value + hoeffding,
            lower=visit.reward + next_lower - hoeffding,
            reduced=visit.reward + advantage + mu + burn_in,
            reference=reference,
            reference_variance=(1 - share) * (reference - old.reference) ** 2,
            advantage=advantage,
            advantage_variance=(1 - eta) * (advantage - old.advantage) ** 2,
        )
        rates = Averages(eta, eta, eta, share, share, eta, eta)
        sums = sums.add(jnp.stack(rates) * (jnp.stack(targets) - sums.value))
        new = Averages(*sums.value)
        # The paper's bonuses telescope to B; each alone is a difference that would cancel.
        reduced = new.reduced + self._bernstein(spec, visit, new)
        cap = jnp.where(self.monotone, visit.q_value, visit.remaining)
        q_value = jnp.minimum(jnp.minimum(new.upper, reduced), cap)
        return memory._replace(averages=memory.averages.set(visit.pair, sums.parts)), q_value

    def after_value(
        self, spec: Spec, memory: References, visit: Visit, value: Float[Array, ""]
    ) -> References:
        here = visit.pair[:2]
        lower, reference, settled = memory.states.get(here)
        # The other actions' Q^L entered this maximum when they last changed.
        lower = jnp.maximum(lower, memory.of(visit).lower)
        close = value - lower <= 1
        reference = jnp.where(close & (settled > 0), reference, value)
        row = jnp.stack([lower, reference, close.astype(spec.dtype)])
        return memory._replace(states=memory.states.set(here, row))

    def latest_bonus(self, spec: Spec, memory: References, visit: Visit) -> Float[Array, ""]:
        hoeffding, burn_in = self._widths(spec, visit)
        return jnp.minimum(hoeffding, burn_in + self._bernstein(spec, visit, memory.of(visit)))

    def _widths(self, spec: Spec, visit: Visit) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """What is added to the targets of Q^U and of Q^R - B."""
        horizon, n = horizon_of(spec), visit.n
        noise = self.width(spec, visit, 2 * spec.reward_deviation)
        burn_in = horizon**2 * self.log_term(spec) / jnp.sqrt(n * jnp.sqrt(n))
        return self.scale * (self.width(spec, visit, horizon) + noise), self.scale * (
            burn_in + noise
        )

    def _bernstein(self, spec: Spec, visit: Visit, averages: Averages) -> Float[Array, ""]:
        """B_n."""
        variances = averages.reference_variance, horizon_of(spec) * averages.advantage_variance
        deviations = sum(jnp.sqrt(jnp.maximum(variance, 0)) for variance in variances)
        return self.scale * jnp.sqrt(self.log_term(spec) / visit.n) * deviations


def q_early_settled(
    *, delta: Scalar = 0.05, scale: Scalar = 1.0, monotone: Flag | None = None
) -> Incremental:
    """Q-EarlySettled-Advantage, for episodes (Li, Shi, Chen and Chi, 2021).

    It is Q-learning that reduces its variance by a reference value V^R. Everything is kept by
    stage, even on a stationary model. Upper values start at H_h, the steps left, and the lower ones
    Q^L and V^L at 0. At the n-th visit of a stage, state and action, with L = ln(S A T / delta),
    three tables move by eta = (H + 1) / (H + n) towards their targets:

        Q^U:  r + V(s') + c sqrt(H^3 L / n),
        Q^L:  r + V^L(s') - c sqrt(H^3 L / n),
        Q^R:  r + (V - V^R)(s') + mu + (B_n - (1 - eta) B_{n-1}) / eta + c H^2 L / n^0.75,

        B_n = c sqrt(L / n) (sqrt(W^R) + sqrt(H W)).

    Here mu and W^R are the mean and variance of the V^R(s') seen, and W is the variance of the
    (V - V^R)(s') seen, weighted as the targets are. The agent is greedy in Q, and

        Q <- min(Q, Q^U, Q^R),    V = max_a Q,    V^L <- max(V^L, max_a Q^L).

    A state's V^R follows its V while V - V^L > 1, takes it once more, and is then settled. For a
    large enough c and with probability 1 - delta, the regret is of order sqrt(H^2 S A T) + H^6 S A,
    up to logarithms. At any c, the bonus of Q^R exceeds that of Q^U for about a pair's first
    (H L)^2 visits, and until then the agent plays much as `q_ucb` does.

    The paper leaves c open; here it is `scale`. It starts the upper values at the looser bound H,
    which under a small c would put more noise into Q^R than B covers. Its rewards are
    deterministic; noisy ones add 2 c sigma sqrt(H L / n) to the width of each target, where sigma
    is their declared deviation, and 1/2 if they are bounded. The other constants here have not
    been compared with the paper's text.

    There are S states and A actions, episodes have H steps, and the budget is T steps. A step pays
    r, with `reward_range` as [0, 1], and leads to the state s' of the next stage.

    Args:
        delta: the probability with which the guarantee may fail.
        scale: c. At 1 it learns very slowly; about 0.003 learns quickly but has no guarantee.
        monotone: whether Q is clipped at its previous value, rather than at H_h. By default only
            if `scale` is at least 1, since otherwise one unlucky estimate would stay for ever.

    Returns:
        An agent for episodes.

    Example:
        >>> agent = jaxucb.q_early_settled(scale=0.003)
        >>> river = jaxucb.envs.river_swim(6, horizon=20)
        >>> out = jaxucb.run(agent, river, jax.random.key(0), episodes=2000)
        >>> bool(out.gap_regret[-1] < 2000)
        True

    References:
        Li, Shi, Chen and Chi, "Breaking the Sample Complexity Barrier to Regret-Optimal Model-Free
        Reinforcement Learning", 2021. <https://arxiv.org/abs/2110.04645>
    """
    scale = check_scale(scale)
    monotone = scale >= 1 if monotone is None else check_flag("monotone", monotone)
    return EarlySettledQLearning(check_delta(delta), scale, monotone)
