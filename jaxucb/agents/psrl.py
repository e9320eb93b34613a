"""Posterior sampling for reinforcement learning (Osband, Russo and Van Roy, 2013)."""

from typing import Literal

from jaxucb.agents.parts import (
    BackwardInduction,
    Doubling,
    DynamicEpisodes,
    ModelBased,
    PolicyIteration,
    PosteriorSample,
    RelativeValueIteration,
    RewardPrior,
    Rule,
)
from jaxucb.agents.parts.priors import Parameter
from jaxucb.checks import check_choice, check_count
from jaxucb.typing import Count

_RULES = {"growing": DynamicEpisodes, "doubling": Doubling}
_PLANNERS = {"policy_iteration": PolicyIteration, "value_iteration": RelativeValueIteration}


def psrl(
    *,
    concentration: Parameter | None = None,
    reward_prior: RewardPrior | str | None = None,
    epochs: Literal["growing", "doubling"] = "growing",
    planner: Literal["policy_iteration", "value_iteration"] = "policy_iteration",
    max_iterations: Count = 100_000,
) -> ModelBased:
    """PSRL: draw a model from the posterior, and play its optimal policy (Osband et al., 2013).

    Before each episode it draws, for each pair with n(s, a, .) transitions seen,

        P(. | s, a) ~ Dirichlet(concentration + n(s, a, .)),    r(s, a) ~ the rewards' posterior.

    If the true model comes from the prior, the expected regret over T steps is of order
    H S sqrt(A T) up to logarithms, with S states, A actions and episodes of H steps. Without resets
    it is `tsde`, unless `epochs` says otherwise.

    The paper's experiments use `reward_prior=NormalGamma()` and `epochs="doubling"`.

    Args:
        concentration: of the Dirichlet prior over next states; a scalar or [S, A, S]. 1/S by
            default, as in the paper. Above 256 states the default is drawn by breaking a stick, at
            a cost of 32 entries a pair and a mean error of 2^-32; any other costs S entries a pair.
        reward_prior: over rewards with `reward_range` mapped to [0, 1]. A `Beta`, `Normal` or
            `NormalGamma` from `jaxucb.parts` is followed exactly. The default, "optimistic", is
            `OptimisticPrior`, which suits any rewards; "conjugate" is `ConjugatePrior`.
        epochs: when to draw without resets. "growing" is TSDE's rule. "doubling" is UCRL2's, under
            which each unlucky draw lasts twice as long as the last, so that a few seeds stall.
            It draws far less often, and so does better where several policies nearly tie and
            moving between them is costly.
        planner: how to solve a draw without resets. "value_iteration" stops within
            min(0.001, 1 / sqrt(t)) of the best normalised gain at step t, and takes about t sweeps
            in a model with absorbing states. "policy_iteration" evaluates policies where sweeps are
            slow, and tightens that tolerance where actions are close.
        max_iterations: the most iterations in a plan without resets.

    Returns:
        An agent for episodes and for models that never reset.

    Example:
        >>> agent, river = jaxucb.psrl(), jaxucb.envs.river_swim(6, horizon=20)
        >>> out = jaxucb.run(agent, river, jax.random.key(0), episodes=2000)
        >>> bool(out.gap_regret[-1] < 200)
        True

    References:
        Osband, Russo and Van Roy, "(More) Efficient Reinforcement Learning via Posterior Sampling",
        2013. <https://arxiv.org/abs/1306.0940>
    """
    rule = _RULES[check_choice("epochs", epochs, _RULES)]()
    planners = BackwardInduction(cap=None), continuing_planner(rule, planner, max_iterations)
    return ModelBased(PosteriorSample(concentration, reward_prior), planners, "psrl")


def continuing_planner(rule: Rule, planner: str, max_iterations: Count) -> RelativeValueIteration:
    """The planner for drawn models without resets, from the arguments of `psrl`.

    Args:
        rule: says when to draw.
        planner: "policy_iteration" or "value_iteration".
        max_iterations: the most iterations in a plan.

    Returns:
        A `PolicyIteration` or a `RelativeValueIteration` with that rule.
    """
    kind = _PLANNERS[check_choice("planner", planner, _PLANNERS)]
    return kind(rule, 1e-3, check_count("max_iterations", max_iterations))
