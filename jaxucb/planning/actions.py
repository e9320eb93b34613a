"""Masking and choosing actions."""

import jax
import jax.numpy as jnp
from jax import Array, lax


def only_available(scores: Array, available: Array) -> Array:
    """`scores` with -inf at unavailable actions. Adding, unlike selecting, keeps every NaN."""
    penalties = jnp.where(available, 0, -jnp.inf).astype(scores.dtype)
    return scores + jnp.broadcast_to(penalties, jnp.broadcast_shapes(scores.shape, penalties.shape))


def best_action(scores: Array) -> Array:
    """The first action of highest score, as int32."""
    return lax.argmax(scores, scores.ndim - 1, jnp.int32)


def chosen(policy: Array, actions: int) -> Array:
    """[..., A] booleans that mark a deterministic policy's actions."""
    return jax.nn.one_hot(policy, actions, dtype=bool)


def under(policy: Array, table: Array) -> Array:
    """The rows of an [S, A, ...] table that a deterministic policy uses."""
    return table[jnp.arange(len(policy)), policy]


def as_gaps(shortfalls: Array, policy: Array, available: Array) -> Array:
    """`shortfalls`, made exactly zero at the policy's actions and inf at unavailable ones."""
    exact = chosen(policy, available.shape[-1]) & ~jnp.isnan(shortfalls)
    return jnp.where(exact, 0, -only_available(-shortfalls, available))
