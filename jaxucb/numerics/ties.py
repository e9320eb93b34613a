"""Choosing among equal values without favouring an index."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxucb.numerics.bits import key_to_bits, to_uniform
from jaxucb.numerics.reductions import row_maxima
from jaxucb.numerics.tables import lookup
from jaxucb.numerics.xla import UNROLLED_PRODUCT, materialise, materialise_on_cpu

_TOLERANCE_IN_EPSILONS = 8


def tie_uniforms(key: Array, count: int) -> Array:
    """A keyed multiply-and-shift hash of each position: a tenth of Threefry's cost."""
    first, second = key_to_bits(key)
    mixed = jnp.arange(count, dtype=jnp.uint32) * np.uint32(0x9E3779B9) + first
    mixed = ((mixed ^ (mixed >> 16)) * np.uint32(0x85EBCA6B)) ^ second
    return to_uniform((mixed ^ (mixed >> 13)) * np.uint32(0xC2B2AE35), jnp.float32)


def _by_cumsum(rows: Array, least: Array, share: Array) -> Array:
    seen = jnp.cumsum(rows >= least[:, None], axis=1, dtype=jnp.float32)
    return (seen <= (share * seen[:, -1])[:, None])[:, :-1].sum(axis=1, dtype=jnp.int32)


def _by_columns(rows: Array, least: Array, share: Array) -> Array:
    """`_by_cumsum` in two passes over the columns: 20 times as fast in a native loop."""
    columns, zeros = materialise(rows.T), jnp.zeros_like(share)

    def count(column: Array, seen: Array) -> Array:
        return seen + (lookup(columns, column) >= least)

    rank = share * lax.fori_loop(0, len(columns), count, zeros)

    def advance(column: Array, both: tuple[Array, Array]) -> tuple[Array, Array]:
        seen = count(column, both[0])
        return seen, both[1] + (seen <= rank)

    return lax.fori_loop(0, len(columns) - 1, advance, (zeros, zeros.astype(jnp.int32)))[1]


def _at_least(key: Array, values: Array, floor: Array) -> Array:
    """The index of a uniformly random entry that reaches `floor`, along the last axis."""
    rows, least = values.reshape(floor.size, -1), floor.ravel()
    share = tie_uniforms(key, floor.size)
    if rows.shape[1] > UNROLLED_PRODUCT:
        chosen = lax.platform_dependent(rows, least, share, cpu=_by_columns, default=_by_cumsum)
        return chosen.reshape(floor.shape)
    # Column by column, the work vectorises over rows: several times faster than a reduction.
    reached = ((rows[:, index] >= least).astype(jnp.float32) for index in range(rows.shape[1]))
    *before, count = itertools.accumulate(reached)
    passed = ((seen <= share * count).astype(jnp.int32) for seen in before)
    chosen = sum(passed, jnp.zeros(floor.size, jnp.int32))
    # XLA would loop over the last axis of the result, which may be too short to vectorise.
    return (materialise_on_cpu(chosen) if floor.ndim > 1 else chosen).reshape(floor.shape)


def random_choice(key: Array, allowed: Array) -> Array:
    """The index of a uniformly random true entry along the last axis.

    The key's own words serve as random bits, so it must come from a split or from the loop.

    Args:
        key: the choice's randomness.
        allowed: [..., A] booleans, with a true entry in each row.

    Returns:
        [...] indices.
    """
    return _at_least(key, allowed, jnp.ones(allowed.shape[:-1], bool))


def random_argmax(key: Array, values: Array, best: Array | None = None) -> Array:
    """An argmax along the last axis, uniform among values that are equal up to rounding.

    `best` is the maximum, if the caller already has it.

    Args:
        key: the choice's randomness, as for `random_choice`.
        values: [..., A].
        best: [...], or None to compute it.

    Returns:
        [...] indices.
    """
    best = row_maxima(values) if best is None else best
    return _at_least(key, values, least_tied(best))


def least_tied(best: Array) -> Array:
    """The least value that ties with `best`."""
    slack = _TOLERANCE_IN_EPSILONS * jnp.finfo(best.dtype).eps
    # A product, unlike a difference, keeps an infinite maximum.
    return best * jnp.where(best > 0, 1 - slack, 1 + slack)
