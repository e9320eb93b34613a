"""The rules for primitives that work entry by entry, change a shape or reduce.

A rule takes an equation, the shape of its first result with the lanes, and its inputs, none of them
empty. It returns the results, which all vary, or None to leave them to `jax.vmap`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, jaxpr_as_fun

from jaxucb.numerics import xla
from jaxucb.numerics.jaxprs import ELEMENTWISE

Shape = tuple[int, ...]
Rule = Callable[..., list[Array] | None]

_REDUCTIONS = {
    "reduce_sum": lax.add,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}


class Value(NamedTuple):
    """An array, and whether it has the trailing axis of lanes."""

    array: Array
    varies: bool

    def lifted(self, width: int) -> Array:
        """The array, with that axis."""
        if self.varies:
            return self.array
        shape = np.shape(self.array)
        return lax.broadcast_in_dim(self.array, (*shape, width), range(len(shape)))


def elementwise(equation: JaxprEqn, shape: Shape, *inputs: Value) -> list[Array]:
    spread = (jnp.broadcast_to(value.lifted(shape[-1]), shape) for value in inputs)
    return [equation.primitive.bind(*spread, **equation.params)]


def reshape(equation: JaxprEqn, shape: Shape, x: Value) -> list[Array] | None:
    return None if equation.params["dimensions"] else [lax.reshape(x.array, shape)]


def squeeze(equation: JaxprEqn, shape: Shape, x: Value) -> list[Array]:
    return [lax.reshape(x.array, shape)]


def broadcast_in_dim(equation: JaxprEqn, shape: Shape, x: Value) -> list[Array]:
    axes = (*equation.params["broadcast_dimensions"], len(shape) - 1)
    return [lax.broadcast_in_dim(x.array, shape, axes)]


def transpose(equation: JaxprEqn, shape: Shape, x: Value) -> list[Array]:
    return [lax.transpose(x.array, (*equation.params["permutation"], len(shape) - 1))]


def concatenate(equation: JaxprEqn, shape: Shape, *parts: Value) -> list[Array]:
    return [
        lax.concatenate([part.lifted(shape[-1]) for part in parts], equation.params["dimension"])
    ]


def stack(equation: JaxprEqn, shape: Shape, *parts: Value) -> list[Array]:
    return [jnp.stack([part.lifted(shape[-1]) for part in parts], equation.params["axis"])]


def random_wrap(equation: JaxprEqn, shape: Shape, words: Value) -> list[Array]:
    return [equation.primitive.bind(words.array.swapaxes(-1, -2), **equation.params)]


# Reductions, in a fixed order. XLA's own would run along the reduced axis, one lane at a time.


def _reduce(
    combine: Callable[..., Sequence[Array]], axes: Sequence[int], arrays: Sequence[Array]
) -> list[Array]:
    kept = [axis for axis in range(arrays[0].ndim) if axis not in axes]
    shape = [arrays[0].shape[axis] for axis in kept]
    count = math.prod(arrays[0].shape[axis] for axis in axes)
    if len(axes) != 1:
        arrays = [lax.reshape(array, (count, *shape), (*axes, *kept)) for array in arrays]
    axis = axes[0] if len(axes) == 1 else 0

    def row(position: Array | int) -> list[Array]:
        if isinstance(position, int):
            return [lax.index_in_dim(a, position, axis, False) for a in arrays]
        return [lax.dynamic_index_in_dim(a, position, axis, False) for a in arrays]

    def add(partial: list[Array], position: Array | int) -> list[Array]:
        return list(combine(*partial, *row(position)))

    chunk = xla.UNROLLED
    head = count if count <= 2 * chunk else 1 + (count - 1) % chunk
    partial = functools.reduce(add, range(1, head), row(0))
    if head == count:
        return partial
    positions = jnp.arange(head, count, dtype=jnp.uint32)
    return lax.scan(lambda p, at: (add(p, at), None), partial, positions, unroll=chunk)[0]


def reduction(equation: JaxprEqn, shape: Shape, x: Value) -> list[Array]:
    operation = _REDUCTIONS[equation.primitive.name]
    return _reduce(lambda a, b: [operation(a, b)], equation.params["axes"], [x.array])


def reduce(equation: JaxprEqn, shape: Shape, *inputs: Value) -> list[Array]:
    scalars = jaxpr_as_fun(equation.params["jaxpr"])
    combine = functools.reduce(lambda function, _: jax.vmap(function), shape, scalars)
    arrays, half = [value.lifted(shape[-1]) for value in inputs], len(inputs) // 2
    initial = [jnp.broadcast_to(array, shape) for array in arrays[half:]]
    return list(combine(*initial, *_reduce(combine, equation.params["dimensions"], arrays[:half])))


RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE, elementwise),
    **dict.fromkeys(_REDUCTIONS, reduction),
    "broadcast_in_dim": broadcast_in_dim,
    "concatenate": concatenate,
    "random_wrap": random_wrap,
    "reduce": reduce,
    "reshape": reshape,
    "squeeze": squeeze,
    "stack": stack,
    "transpose": transpose,
}
