"""The matrix-vector product that planning spends its time in."""

import jax.numpy as jnp
from jax import Array, lax

from jaxucb.numerics import avx512
from jaxucb.numerics.tables import gather, lookup
from jaxucb.numerics.xla import (
    LOOPS_BY_REQUEST,
    NATIVE_LOOPS,
    ROWS_AT_ONCE,
    UNROLLED_PRODUCT,
    for_lanes,
    for_runs,
)


def vecmat(
    weights: Array, matrix: Array, rows: Array | None = None, *, at_once: int = ROWS_AT_ONCE
) -> Array:
    """`weights @ matrix`, or `weights @ matrix[rows]`, in full precision.

    A native loop adds `at_once` rows in each pass.
    """

    def by_dot() -> Array:
        chosen = matrix if rows is None else gather(matrix, rows)
        return jnp.dot(weights, chosen, precision="highest")

    def by_rows() -> Array:
        def add(position: Array, partial: Array) -> Array:
            row = position if rows is None else lookup(rows, position)
            return partial + lookup(weights, position) * lookup(matrix, row)

        zeros = jnp.zeros(matrix.shape[1], jnp.result_type(weights, matrix))
        unroll = len(weights) <= UNROLLED_PRODUCT or at_once
        return lax.fori_loop(0, len(weights), add, zeros, unroll=unroll)

    if for_lanes():
        return by_rows()
    # In a native loop a dot is scalar, and ten times slower than adding up rows. Else it is faster.
    native = NATIVE_LOOPS or (LOOPS_BY_REQUEST and for_runs() and avx512.is_safe())
    return lax.platform_dependent(cpu=by_rows, default=by_dot) if native else by_dot()
