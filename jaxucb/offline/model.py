"""Offline problems: a model, where its data come from, and the criterion to meet."""

from typing import ClassVar, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxucb import planning
from jaxucb.agents.baselines import Optimal, Uniform
from jaxucb.agents.protocol import Agent
from jaxucb.checks import check_choice, check_scalar, is_traced
from jaxucb.mdp import MDP, require_flat_noise
from jaxucb.offline.data import Names
from jaxucb.planning.policies import Policy, action_probabilities
from jaxucb.pytree import PyTree, static
from jaxucb.tabular.environment import check_model
from jaxucb.typing import Scalar

Behaviour: TypeAlias = Policy | Uniform | Optimal
"""A table of actions or probabilities, or `jaxucb.uniform()` or `jaxucb.optimal()`."""

MOST_DISCOUNT = 0.9999
"""Nearer 1, value iteration in float32 stalls over 0.1% short of its fixed point."""

# As a share of the range, how far rounding may leave a mean reward outside it.
_SLACK = 1e-3
_TOTAL_REWARD = (
    "For the total reward until a terminal state, give a horizon that is longer than the episodes, "
    "as in mdp.replace(horizon=100) or read_log(log, horizon=100), and no discount"
)


def check_criterion(horizon: int | None, staged: bool, discount: Scalar | None) -> Scalar | None:
    """`discount`, if it and the horizon say what a policy is worth."""
    if discount is None:
        if horizon is None:
            raise ValueError(
                f"without a horizon, a policy's value needs a discount. {_TOTAL_REWARD}"
            )
        return None
    if staged:
        raise ValueError("a discount needs tables and counts that are the same at every stage")
    if not is_traced(discount := check_scalar("discount", discount)) and discount == 1:
        raise ValueError(f"discount must be at most {MOST_DISCOUNT}, not 1. {_TOTAL_REWARD}")
    return check_scalar("discount", discount, least=0, most=MOST_DISCOUNT)


def check_mdp(mdp: object) -> MDP:
    """`mdp`, if it is one model that its tables describe."""
    if not isinstance(mdp, MDP):
        # A stochastic shortest path problem holds one.
        hint = f": pass its .mdp. {_TOTAL_REWARD}" if hasattr(mdp, "terminal") else ""
        raise ValueError(f"mdp must be a jaxucb.MDP, not a {type(mdp).__name__}{hint}")
    check_model(mdp)
    require_flat_noise(mdp)
    if mdp.noise != "gaussian" and not is_traced(mdp):
        # Those of a stochastic shortest path problem do, if its range leaves out the terminal 0.
        rewards, (low, high) = np.asarray(mdp.rewards), np.asarray(mdp.reward_range)
        if abs(rewards.clip(low, high) - rewards).max() > _SLACK * (high - low):
            raise ValueError(
                f"this model's rewards go outside its reward_range, {low:g} to {high:g}: build it "
                "with a range that holds them all, the 0 of a terminal state included"
            )
    return mdp


def check_by_stage(by_stage: bool, horizon: int | None, staged: bool) -> bool:
    """Whether each stage is estimated apart, as it must be if the model is `staged`."""
    if check_choice("by_stage", by_stage, (False, True)) and horizon is None:
        raise ValueError("by_stage needs a horizon")
    return by_stage or staged


def behaviour_table(
    mdp: MDP, policy: Behaviour, discount: Scalar | None = None
) -> Float[Array, "*H S A"]:
    """The probabilities of a behaviour policy, by stage if they depend on it."""
    if isinstance(policy, Uniform):
        weights = mdp.available.astype(mdp.rewards.dtype)
        return weights / weights.sum(-1, keepdims=True)
    if isinstance(policy, Optimal):
        if discount is not None:
            policy = planning.discounted(mdp, discount).policy
        else:
            policy = (planning.finite_horizon if mdp.horizon else planning.average_reward)(
                mdp
            ).policy
    if isinstance(policy, Agent):
        raise ValueError(
            f"a behaviour policy is fixed, and {getattr(policy, 'name', type(policy).__name__)} "
            "is not: give a table such as a run's .policy, jaxucb.uniform() or jaxucb.optimal()"
        )
    return action_probabilities(mdp, policy, mdp.horizon)


class Problem(PyTree):
    """What `Trajectories` and `GenerativeModel` share.

    Attributes:
        mdp: the true model.
        discount: None for the total reward of an episode.
        by_stage: whether each stage is estimated apart.
    """

    mdp: MDP
    discount: Scalar | None
    by_stage: bool = static()

    _coupled = ("mdp", "by_stage")

    def __init__(self, mdp: MDP, *, discount: Scalar | None = None, by_stage: bool = False) -> None:
        by_stage = check_by_stage(by_stage, check_mdp(mdp).horizon, mdp.staged)
        discount = check_criterion(mdp.horizon, by_stage, discount)
        vars(self).update(mdp=mdp, discount=discount, by_stage=by_stage)

    @property
    def state_names(self) -> Names:
        """The model's."""
        return self.mdp.state_names

    @property
    def action_names(self) -> Names:
        """The model's."""
        return self.mdp.action_names


class Trajectories(Problem):
    """Learning from the steps of a behaviour policy, as a model for `run` and `sweep`.

    A run's budget is the size of the data, which grow along it. At each recorded point the learner
    is fitted to the data so far. They are those that `collect` gives for the run's key.

    Args:
        mdp: the true model.
        policy: the behaviour, as for `collect`.
        discount: from 0 to 0.9999. If it is given, a policy is worth its discounted reward for
            ever, and any horizon only restarts the behaviour. A model without resets needs one.
        by_stage: whether learners estimate each stage apart even if the model is the same at all.

    Attributes:
        policy: [S, A] or [H, S, A] probabilities.
    """

    policy: Float[Array, "*H S A"]

    def __init__(
        self, mdp: MDP, policy: Behaviour, *, discount: Scalar | None = None, by_stage: bool = False
    ) -> None:
        super().__init__(mdp, discount=discount, by_stage=by_stage)
        vars(self)["policy"] = jnp.asarray(behaviour_table(mdp, policy, self.discount))

    @property
    def horizon(self) -> int | None:
        """The length of an episode."""
        return self.mdp.horizon


class GenerativeModel(Problem):
    """Learning from equally many samples of every pair, as a model for `run` and `sweep`.

    One step of a run stands for one sample of each available pair, at each stage if stages are
    estimated apart. Each recorded point draws its counts afresh from their multinomial law, so its
    cost does not grow with their size. That may be up to 2^24.

    Args:
        mdp: the true model.
        discount: as for `Trajectories`.
        by_stage: whether each stage has samples of its own even if the model is the same at all.
    """

    horizon: ClassVar[None] = None
    __init__ = Problem.__init__
