"""Running a `vmap`'s members a group at a time, or one at a time, however `vmap`s are nested."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxucb.numerics.lanes import fits_lanes, in_lanes
from jaxucb.numerics.native import with_native_loops
from jaxucb.numerics.tables import gather, lookup
from jaxucb.typing import Tree

# For each enclosing `vmap`, the outermost first: its size, and which arrays it maps over.
Levels = tuple[tuple[int, Sequence[bool]], ...]


def in_groups(
    alone: Callable[..., Tree],
    together: Callable[..., Tree],
    width: Callable[[int], int],
    *arrays: Array,
) -> Tree:
    """`alone(*arrays)`, with a batching rule that suits a CPU.

    Args:
        alone: the function of one member, as it is best run on its own.
        together: the same function, as it is best run in lanes. If it prints or calls Python,
            the members run one by one, so that it does so only for steps that they take.
        width: from the number of members, how many share the lanes; 1 to run them one by one.
        arrays: the arguments.
    """
    alone, together, single = jax.jit(alone), jax.jit(together), jax.eval_shape(lambda: arrays)
    fits = functools.cache(lambda: fits_lanes(together, *single))

    @functools.cache
    def group(varies: tuple[bool, ...]) -> Callable[..., Tree]:
        return jax.jit(functools.partial(in_lanes, together, varies))

    def over(levels: Levels, *arrays: Array) -> Tree:
        sizes = [size for size, _ in levels]
        total = math.prod(sizes)
        lanes = width(total) if levels else 1
        varies = tuple(any(mapped[i] for _, mapped in levels) for i in range(len(arrays)))

        def members(numbers: Array, read: Callable[[Array, Array], Array]) -> list[Array]:
            places = jnp.unravel_index(numbers, sizes)

            def own(position: int, array: Array) -> Array:
                row, depth = jnp.zeros_like(numbers), 0
                for (size, mapped), place in zip(levels, places, strict=True):
                    if mapped[position]:
                        row, depth = row * size + place, depth + 1
                rows = math.prod(array.shape[:depth])
                return read(array.reshape(rows, *array.shape[depth:]), row) if depth else array

            return [own(*each) for each in enumerate(arrays)]

        def one(number: Array) -> Tree:
            return alone(*members(number, lookup))

        def several(numbers: Array) -> Tree:
            return group(varies)(
                *members(numbers, lambda x, at: jnp.moveaxis(gather(x, at), 0, -1))
            )

        if not levels:
            return alone(*arrays)
        if not total:
            shapes = jax.eval_shape(alone, *single)
            return jax.tree.map(lambda x: jnp.zeros((*sizes, *x.shape), x.dtype), shapes)
        if lanes == 1 or not fits():
            results = lax.map(one, jnp.arange(total, dtype=jnp.int32))
            return jax.tree.map(lambda x: x.reshape(*sizes, *x.shape[1:]), results)

        # The last member fills the lanes that are left over.
        numbers = jnp.minimum(jnp.arange(total + -total % lanes, dtype=jnp.int32), total - 1)
        results = lax.map(
            lambda row: jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), several(row)),
            numbers.reshape(-1, lanes),
        )
        return jax.tree.map(
            lambda x: x.reshape(len(numbers), *x.shape[2:])[:total].reshape((*sizes, *x.shape[2:])),
            results,
        )

    def batched(levels: Levels, *arrays: Array) -> Tree:
        call = custom_vmap(with_native_loops(functools.partial(over, levels)))

        @call.def_vmap
        def with_level(size: int, mapped: list[bool], *arrays: Array) -> tuple[Tree, Tree]:
            results = batched(((size, mapped), *levels), *arrays)
            return results, jax.tree.map(lambda _: True, results)

        return call(*arrays)

    return batched((), *arrays)
