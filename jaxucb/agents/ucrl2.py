"""UCRL2: extended value iteration over confidence sets (Jaksch, Ortner and Auer, 2010)."""

from typing import Literal

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxucb.agents.parts import (
    BackwardInduction,
    Evidence,
    L1Ball,
    ModelBased,
    RelativeValueIteration,
)
from jaxucb.agents.parts.sizes import horizon_of
from jaxucb.agents.parts.widths import hoeffding_width
from jaxucb.checks import check_choice, check_count, check_delta, check_scale
from jaxucb.pytree import static
from jaxucb.typing import Count, Scalar

# The factors under the two roots, and inside the logarithms.
_CONSTANTS = {"paper": (3.5, 14.0, 2.0), "slides": (1.0, 1.0, 1.0)}


class UCRL2Sets(L1Ball):
    """The confidence sets of `ucrl2` and `ucrl2_episodic`."""

    delta: Scalar
    scale: Scalar
    constants: str = static(default="paper")

    def radii(self, evidence: Evidence) -> tuple[Float[Array, "*H S A"], Float[Array, "*H S A"]]:
        spec = evidence.spec
        reward_factor, transition_factor, log_factor = _CONSTANTS[self.constants]
        stages = horizon_of(spec) if spec.staged else 1
        union_bound = log_factor * stages * spec.actions * evidence.time / self.delta
        reward = hoeffding_width(evidence.n, jnp.log(spec.states * union_bound), reward_factor)
        transition = hoeffding_width(
            evidence.n, jnp.log(union_bound), transition_factor * spec.states
        )
        return self.scale * spec.reward_spread * reward, self.scale * transition


def ucrl2(
    *,
    delta: Scalar = 0.05,
    scale: Scalar = 1.0,
    radii: Literal["paper", "slides"] = "paper",
    max_iterations: Count = 100_000,
) -> ModelBased:
    """UCRL2, for communicating models without resets (Jaksch, Ortner and Auer, 2010).

    An epoch that starts at step t plans in the best model within these radii of the estimates:

        reward: sqrt(7 ln(2 S A t / delta) / (2 n)),    L1: sqrt(14 S ln(2 A t / delta) / n).

    Extended value iteration runs to a span of 1 / sqrt(t). The epoch ends before a pair would be
    taken more often within it than before it. Unlike the paper's, the iteration starts from the
    previous epoch's values and optimistic rewards are capped at 1; neither affects the guarantee.
    Gaussian noise with a deviation above 1/2 widens the reward radius in proportion.

    There are S states and A actions. A pair has n visits, and rewards have `reward_range` as
    [0, 1]. With probability 1 - delta, the regret of T steps in a model of diameter D is at most
    34 D S sqrt(A T ln(T / delta)), which is `theory.ucrl2_bound`.

    Args:
        delta: the probability with which the guarantee may fail.
        scale: multiplies both radii. At 1 they are the paper's; about 0.1 learns far sooner but has
            no guarantee. Below 0.01 the span at which planning stops shrinks in proportion.
        radii: "paper", or "slides" for sqrt(ln(S A t / delta) / n) and sqrt(S ln(A t / delta) / n),
            as in Tewari's lecture "Online Learning in MDPs" (2020), which drops the constants.
        max_iterations: the most sweeps in a plan. A run that needs more has `converged` false.

    Returns:
        An agent for models that never reset.

    Example:
        >>> agent, river = jaxucb.ucrl2(scale=0.1), jaxucb.envs.river_swim(6)
        >>> out = jaxucb.run(agent, river, jax.random.key(0), steps=40_000)
        >>> bool(out.gap_regret[-1] < 2000)
        True

    References:
        Jaksch, Ortner and Auer, "Near-optimal Regret Bounds for Reinforcement Learning", 2010.
        <https://jmlr.org/papers/v11/jaksch10a.html>
    """
    sets = UCRL2Sets(
        check_delta(delta), check_scale(scale), check_choice("radii", radii, _CONSTANTS)
    )
    planner = RelativeValueIteration(max_iterations=check_count("max_iterations", max_iterations))
    return ModelBased(sets, planner, "ucrl2")


def ucrl2_episodic(
    *, delta: Scalar = 0.05, scale: Scalar = 1.0, radii: Literal["paper", "slides"] = "paper"
) -> ModelBased:
    """UCRL2's confidence sets with backward induction, for episodes.

    This is the usual optimistic baseline for posterior sampling (Osband, Russo and Van Roy, 2013).
    Before each episode, with the radii of `ucrl2` at the current step:

        Q_h = min(1, r + reward radius) + max of q.V_{h+1} over q in the L1 ball around p.

    On a staged model, counts are kept by stage and A stands for A H in the logarithms. Jaksch,
    Ortner and Auer do not treat episodes; their argument with H for the diameter gives a regret of
    H S sqrt(A T) on a stationary model, up to logarithms and with probability 1 - delta, at a
    `scale` of 1 with the "paper" radii. About 0.03 learns far sooner but has no guarantee.

    There are S states and A actions, episodes have H steps, and T is the run's length. A pair's n
    visits give its mean reward r, with `reward_range` as [0, 1], and its next states' frequencies
    p. V_h is the largest Q_h of a state at stage h.

    Args:
        delta: the probability with which the guarantee may fail.
        scale: multiplies both radii.
        radii: "paper" or "slides", as in `ucrl2`.

    Returns:
        An agent for episodes.

    Example:
        >>> agent, river = jaxucb.ucrl2_episodic(scale=0.03), jaxucb.envs.river_swim(6, horizon=20)
        >>> out = jaxucb.run(agent, river, jax.random.key(0), episodes=2000)
        >>> bool(out.gap_regret[-1] < 200)
        True

    References:
        Jaksch, Ortner and Auer, "Near-optimal Regret Bounds for Reinforcement Learning", 2010.
        <https://jmlr.org/papers/v11/jaksch10a.html>

        Osband, Russo and Van Roy, "(More) Efficient Reinforcement Learning via Posterior Sampling",
        2013. <https://arxiv.org/abs/1306.0940>
    """
    sets = UCRL2Sets(
        check_delta(delta), check_scale(scale), check_choice("radii", radii, _CONSTANTS)
    )
    return ModelBased(sets, BackwardInduction(cap=None), "ucrl2_episodic")
