"""Validation of the policies that users ask to have evaluated."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxucb.checks import is_traced
from jaxucb.mdp import MDP
from jaxucb.validation import MOST_SLACK, SLACK_PER_ENTRY


def action_probabilities(mdp: MDP, policy: Any, stages: int | None = None) -> Array:
    """`policy` as [S, A] probabilities, or [H, S, A] if it has a stage axis of length `stages`.

    Raises `ValueError` for a concrete invalid policy. A traced one is filled with NaN.
    """
    xp: Any = jnp if is_traced(policy) else np
    policy = xp.asarray(policy)
    deterministic = jnp.issubdtype(policy.dtype, jnp.integer)
    shape = (mdp.states,) if deterministic else (mdp.states, mdp.actions)
    numeric = deterministic or jnp.issubdtype(policy.dtype, jnp.floating)
    if not numeric or policy.shape not in (shape, (stages, *shape)):
        by_stage = f", either with a leading axis H = {stages} or without" if stages else ""
        raise ValueError(
            f"policy must be [S] = [{mdp.states}] integers or [S, A] = {[mdp.states, mdp.actions]} "
            f"floats{by_stage}, not {list(policy.shape)} of {policy.dtype}"
        )

    dtype = mdp.rewards.dtype
    if deterministic:
        weights = (policy[..., None] == xp.arange(mdp.actions)).astype(dtype)
        fault = f"is not an action from 0 to {mdp.actions - 1}"
    else:
        weights = policy.astype(dtype)
        fault = "is not a distribution: probabilities must be non-negative and sum to 1"
    totals = weights.sum(-1, keepdims=True)
    slack = min(SLACK_PER_ENTRY * mdp.actions, MOST_SLACK)
    proper = _holds((weights >= 0) & (abs(totals - 1) <= slack), fault)
    available = mdp.available if is_traced(mdp.available) else np.asarray(mdp.available)
    allowed = _holds(available | (weights == 0), "plays an unavailable action")
    return jnp.where(proper & allowed, weights / totals, jnp.nan)


def induced_chain(mdp: MDP, probabilities: Array) -> tuple[Array, Array]:
    """The [S, S] transitions and [S] rewards of playing [S, A] probabilities."""
    chain = jnp.einsum(
        "sa,saj->sj", probabilities, mdp.transitions, precision=lax.Precision.HIGHEST
    )
    return chain, (probabilities * mdp.rewards).sum(-1)


def _holds(condition: Any, fault: str) -> Any:
    """Whether a [..., S, A] condition holds everywhere; raises if it is known not to."""
    if not is_traced(condition) and not condition.all():
        *stage, state, _ = np.argwhere(~condition)[0]
        at_stage = f"stage {stage[0]}, " if stage else ""
        raise ValueError(f"policy at {at_stage}state {state} {fault}")
    return condition.all()
