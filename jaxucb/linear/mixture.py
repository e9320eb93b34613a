"""The linear mixture MDP."""

import numpy as np
from jax import Array
from jaxtyping import Float

from jaxucb.arrays import TableLike, as_array, storage_dtype
from jaxucb.mdp import MDP
from jaxucb.validation import Validator


class MixtureMDP(MDP):
    """An `MDP` whose transitions are an unknown mixture of known kernels: P = sum_j theta_j P_j.

    Every tabular planner and agent takes it, and `ucrl_vtr` is also told the kernels.

    Args:
        kernels: [d, S, A, S]. Only their mixture has to be a table of probabilities.
        weights: theta, [d], or [H, d] by stage.
        rewards: mean rewards, laid out as for `MDP`.
        initial: a start state, or an [S] distribution over them.
        horizon: the length of an episode. Without one the process never resets.
        available: [S, A] booleans; the actions allowed in each state.
        noise: None, "bernoulli" or "gaussian", as for `MDP`.
        reward_std: of Gaussian noise, as for `MDP`.
        reward_range: (low, high) bounds on the mean rewards; by default inferred as for `MDP`.
    """

    kernels: Float[Array, "d S A S"]
    weights: Float[Array, "*H d"]

    _coupled = ("kernels", "weights")
    _derived = ("transitions", "available")

    def __init__(
        self,
        kernels: TableLike,
        weights: TableLike,
        rewards: TableLike,
        *,
        initial: TableLike = 0,
        horizon: int | None = None,
        available: TableLike | None = None,
        noise: str | None = None,
        reward_std: TableLike | None = None,
        reward_range: TableLike | None = None,
    ) -> None:
        kernels, weights = as_array("kernels", kernels), as_array("weights", weights)
        if kernels.ndim != 4 or kernels.shape[1] != kernels.shape[3] or 0 in kernels.shape:
            raise ValueError(f"kernels must be [d, S, A, S], not {list(kernels.shape)}")
        if weights.shape not in ((len(kernels),), (horizon, len(kernels))):
            raise ValueError(
                f"weights must be [d] = [{len(kernels)}], or [H, d] with horizon=H, "
                f"not {list(weights.shape)}"
            )
        check = Validator(storage_dtype(kernels, weights, as_array("rewards", rewards)))
        xp, basis, theta = check.alike(kernels, weights)
        check.representable("kernels", abs(basis).max((0, 3)))
        check.representable("weights", abs(theta).max())
        exactly = {} if xp is np else {"precision": "highest"}
        transitions = xp.tensordot(theta, basis, 1, **exactly)
        super().__init__(
            transitions.astype(check.dtype),
            rewards,
            initial=initial,
            horizon=horizon,
            available=available,
            noise=noise,
            reward_std=reward_std,
            reward_range=reward_range,
        )
        vars(self).update(kernels=check.stored(basis), weights=check.stored(theta))
