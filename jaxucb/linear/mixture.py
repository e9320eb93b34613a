"""The linear mixture MDP."""

from typing import Any

import numpy as np
from jax import Array

from jaxucb.mdp import MDP
from jaxucb.validation import Validator, as_array, storage_dtype


class MixtureMDP(MDP):
    """An `MDP` whose transitions are an unknown mixture of known kernels: P = sum_j theta_j P_j.

    Every tabular planner and agent takes it, and `ucrl_vtr` is also told the kernels.

    Args:
        kernels: [d, S, A, S]. Only their mixture has to be a table of probabilities.
        weights: theta, [d], or [H, d] by stage.
        rewards, options: as for `MDP`.
    """

    kernels: Array
    weights: Array

    def __init__(self, kernels: Any, weights: Any, rewards: Any, **options: Any) -> None:
        kernels, weights = as_array("kernels", kernels), as_array("weights", weights)
        if kernels.ndim != 4 or kernels.shape[1] != kernels.shape[3] or 0 in kernels.shape:
            raise ValueError(f"kernels must be [d, S, A, S], not {list(kernels.shape)}")
        if weights.shape not in ((len(kernels),), (options.get("horizon"), len(kernels))):
            raise ValueError(
                f"weights must be [d] = [{len(kernels)}], or [H, d] with horizon=H, "
                f"not {list(weights.shape)}"
            )
        check = Validator(storage_dtype(kernels, weights, as_array("rewards", rewards)))
        xp, kernels, weights = check.alike(kernels, weights)
        check.representable("kernels", abs(kernels).max((0, 3)))
        check.representable("weights", abs(weights).max())
        exactly = {} if xp is np else {"precision": "highest"}
        transitions = xp.tensordot(weights, kernels, 1, **exactly)
        super().__init__(transitions.astype(check.dtype), rewards, **options)
        vars(self).update(kernels=check.stored(kernels), weights=check.stored(weights))
