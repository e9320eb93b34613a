"""Reductions over several tables at once."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxucb.numerics.loops import repeat
from jaxucb.numerics.xla import FUSED_ROWS, UNROLLED, UNROLLED_PRODUCT, for_accelerator
from jaxucb.typing import Tree

Combine = Callable[[Array, Array], Array]

# How each reduction combines two entries, and what it starts from.
_REDUCTIONS = {
    "sum": (lax.add, 0),
    "max": (lax.max, -np.inf),
    "min": (lax.min, np.inf),
    "any": (lax.bitwise_or, False),
    "all": (lax.bitwise_and, True),
}


def reduce_together(*terms: tuple[str, Array]) -> tuple[Array, ...]:
    """Reductions such as `("max", x), ("any", y)` over the last axis of arrays of one shape.

    They make one kernel, where `x.max()` alone can make two, and each kernel costs compile time.
    """
    arrays = tuple(array for _, array in terms)
    starts = tuple(np.asarray(_REDUCTIONS[kind][1], array.dtype) for kind, array in terms)

    def combine(*sides: tuple[Array, ...]) -> tuple[Array, ...]:
        pairs = zip(terms, *sides, strict=True)
        return tuple(_REDUCTIONS[kind][0](x, y) for (kind, _), x, y in pairs)

    return lax.reduce(arrays, starts, combine, (arrays[0].ndim - 1,))


def row_maxima(table: Array) -> Array:
    """`table.max(axis=-1)`, in a form that keeps the loop around it native.

    XLA hands a reduction of several thousand entries to a library.
    """
    if table.shape[-1] > UNROLLED_PRODUCT:
        return table.max(axis=-1)
    return functools.reduce(jnp.maximum, (table[..., column] for column in range(table.shape[-1])))


def largest(row: Array) -> Array:
    """`row.max()` for a step, whose next state waits for it. It may pass over a NaN.

    `max` tests each entry for NaN in turn, which makes the wait several times as long.
    """
    if len(row) > UNROLLED_PRODUCT:
        return row.max()
    if len(row) == 1:
        return row[0]
    return larger(largest(row[: len(row) // 2]), largest(row[len(row) // 2 :]))


def larger(left: Array, right: Array) -> Array:
    """`jnp.maximum` in one instruction. It may pass over a NaN."""
    return lax.select(left > right, left, right)


def reduce_rows(
    function: Callable[..., Tree],
    *tables: Array,
    combine: Combine = jnp.add,
) -> Tree:
    """Combine `function(*rows)`, a pytree of arrays, over the tables' second axis from the end.

    Row by row the work vectorises and needs no table of terms; in a native loop, `sum` does not.
    """

    def terms(position: Array | int) -> Tree:
        index = jnp.uint32(position)
        return function(*(lax.dynamic_index_in_dim(t, index, t.ndim - 2, False) for t in tables))

    def add(position: Array, partial: Tree) -> Tree:
        return jax.tree.map(combine, partial, terms(position))

    rows = tables[0].shape[-2]
    if for_accelerator():
        return repeat(rows - 1, lambda turn, partial: add(turn + 1, partial), terms(0), FUSED_ROWS)
    return lax.fori_loop(1, rows, add, terms(0), unroll=rows <= UNROLLED)
