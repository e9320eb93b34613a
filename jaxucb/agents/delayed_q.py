"""Delayed Q-learning (Strehl, Li, Wiewiora, Langford and Littman, 2006)."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from jaxucb.agents.parts.discounted import check_discount
from jaxucb.agents.parts.first_samples import check_samples, samples_needed
from jaxucb.agents.parts.incremental import ContinuingQLearning
from jaxucb.agents.protocol import (
    Estimates,
    Spec,
    Transition,
    require_criterion,
)
from jaxucb.checks import check_delta, check_integer, check_scalar
from jaxucb.numerics.reductions import largest
from jaxucb.numerics.sums import KahanSum
from jaxucb.numerics.tables import Table
from jaxucb.numerics.xla import materialise
from jaxucb.typing import Count, Scalar

_PRACTICAL_BATCH = 20


class DelayedQState(NamedTuple):
    """Each table is by pair. Steps are counted from 1.

    Attributes:
        q_values: in normalised rewards; -inf for unavailable actions.
        targets: the running sum of the batch of targets being gathered.
        batches: the number of targets in it, and the step at which it or the last one began.
        last_change: the step at which any Q-value last changed.
    """

    q_values: Table
    targets: Table
    batches: Table
    last_change: Int[Array, ""]


class DelayedQ(ContinuingQLearning):
    """The agent of `delayed_q`."""

    discount: Scalar
    samples: Count | None
    margin: Scalar

    def init(self, spec: Spec) -> DelayedQState:
        require_criterion("delayed_q", spec, episodic=False)
        pairs = (spec.states, spec.actions)
        q_values = jnp.where(spec.available, 1 / (1 - self.discount), -jnp.inf).astype(spec.dtype)
        return DelayedQState(
            q_values=Table(q_values),
            targets=Table(KahanSum.zeros(pairs, spec.dtype, order=2).parts),
            batches=Table.zeros((*pairs, 2), jnp.int32),
            last_change=jnp.int32(0),
        )

    def estimates(self, spec: Spec, state: DelayedQState, step: Int[Array, ""]) -> Estimates:
        return Estimates(state.q_values.array, discount=self.discount)

    def update(self, spec: Spec, state: DelayedQState, transition: Transition) -> DelayedQState:
        pair, time = (transition.observation, transition.action), transition.step + 1
        # Were this read fused into each of its uses, XLA would copy the table at every step.
        gathered, began = materialise(state.batches.get(pair))
        q_value = state.q_values.get(pair)
        # The paper's LEARN flag: off once a batch has failed with no change since it began.
        learning = (gathered > 0) | (began <= state.last_change)
        began = jnp.where(learning & (gathered == 0), time, began)
        gathered += learning

        later = largest(state.q_values.get((transition.next_observation,)))
        target = spec.normalise(transition.reward) + self.discount * later
        targets = KahanSum(state.targets.get(pair)).add(jnp.where(learning, target, 0))
        # With a constant here LLVM drops a branch, and each step then waits for the last one's sum.
        samples = materialise(samples_needed(spec, self.samples, least=_PRACTICAL_BATCH))
        full, mean = gathered >= samples, targets.value / samples
        lowered = full & (q_value - mean >= 2 * self.margin)
        return DelayedQState(
            q_values=state.q_values.set(pair, jnp.where(lowered, mean + self.margin, q_value)),
            targets=state.targets.set(pair, jnp.where(full, 0, targets.parts)),
            batches=state.batches.set(pair, jnp.stack([jnp.where(full, 0, gathered), began])),
            last_change=jnp.where(lowered, time, state.last_change),
        )


def delayed_q(
    *, discount: Scalar = 0.95, samples: Count | None = None, margin: Scalar = 1e-4
) -> DelayedQ:
    """Delayed Q-learning, for the discounted reward without resets (Strehl et al., 2006).

    Q starts at 1 / (1 - discount), in normalised rewards, and the agent is greedy. A pair gathers
    m targets r + discount * max Q(s'), and with U their mean,

        Q <- U + epsilon_1    if Q - U >= 2 epsilon_1,

    so Q never rises. A pair whose batch fails that test, with no Q-value changed since the batch
    began, gathers no more until one does; this is the form in Strehl, Li and Littman (2009). It
    keeps O(S A) numbers. With the values of `delayed_q_parameters` and rewards within
    `reward_range`, it is more than epsilon from optimal at O(S A / (epsilon^4 (1 - discount)^8))
    steps, up to logarithms, with probability 1 - delta. The defaults have no guarantee.

    There are S states and A actions. A step pays r, with `reward_range` as [0, 1], and leads to the
    state s'.

    Args:
        discount: the agent's own; `regret` is still measured against the best average reward.
        samples: m. By default it is max(20, 320 sigma^2), with sigma as in `rmax`. With too few for
            the margin, an unlucky batch lowers a Q-value for ever.
        margin: epsilon_1. Q-values may stay up to 3 epsilon_1 / (1 - discount) too high. It is a
            share of `reward_range`, so it must be small where a penalty widens that.

    Returns:
        An agent for models that never reset.

    Example:
        >>> agent, river = jaxucb.delayed_q(), jaxucb.envs.river_swim(6)
        >>> out = jaxucb.run(agent, river, jax.random.key(0), steps=40_000)
        >>> bool(out.gap_regret[-1] < 5000)
        True

    References:
        Strehl, Li, Wiewiora, Langford and Littman, "PAC Model-Free Reinforcement Learning", 2006.
        <https://doi.org/10.1145/1143844.1143955>
    """
    margin = check_scalar("margin", margin, above=0)
    return DelayedQ(check_discount(discount), check_samples(samples), margin)


def delayed_q_parameters(
    states: int, actions: int, *, epsilon: float, delta: float, discount: float
) -> dict[str, float]:
    """The arguments of `delayed_q` for an accuracy of `epsilon`, with rewards in [0, 1].

    epsilon_1 = epsilon (1 - discount) / 3, and with kappa = 1 / (epsilon_1 (1 - discount)),

        m = ln(3 S A (1 + S A kappa) / delta) / (2 epsilon_1^2 (1 - discount)^2).

    Args:
        states: S.
        actions: A.
        epsilon: the accuracy sought.
        delta: the probability with which the guarantee may fail.
        discount: at least 0 and below 1.

    Returns:
        Its `discount`, `samples` and `margin`, by name.
    """
    pairs = check_integer("states", states) * check_integer("actions", actions)
    one_minus_gamma = 1 - float(check_discount(discount))
    margin = float(check_scalar("epsilon", epsilon, above=0)) * one_minus_gamma / 3
    kappa = 1 / (margin * one_minus_gamma)
    samples = kappa**2 / 2 * math.log(3 * pairs * (1 + pairs * kappa) / check_delta(delta))
    return {"discount": discount, "samples": math.ceil(samples), "margin": margin}
