"""Reading and writing single entries of large arrays, at a cost that does not depend on size."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxucb.pytree import PyTree

Index = tuple[ArrayLike, ...]

# Entries. On a GPU, rewriting so few costs less than the kernel that a scatter needs for itself.
_MOST_REWRITTEN = 32


def _corner(array: Array, index: Index) -> list[Array]:
    # Unsigned indices skip the test for counting from the end.
    return [jnp.uint32(position) for position in (*index, *[0] * (array.ndim - len(index)))]


def lookup(array: Array, *index: ArrayLike) -> Array:
    """`array[index]`, for scalar indices that are in range."""
    rest = array.shape[len(index) :]
    return lax.dynamic_slice(array, _corner(array, index), (1,) * len(index) + rest).reshape(rest)


def gather(array: Array, indices: Array) -> Array:
    """`array[indices]`, for an array of indices that are in range."""
    return jnp.asarray(array).at[indices.astype(jnp.uint32)].get(mode="promise_in_bounds")


def _store(array: Array, index: Index, value: Array) -> Array:
    block = value.reshape((1,) * len(index) + value.shape)
    return lax.dynamic_update_slice(array, block, _corner(array, index))


def _write_if(condition: Array, array: Array, index: Index, value: Array, *, add: bool) -> Array:
    """Store or add `value` if `condition` holds, without a read of the entry on its own."""
    positions = [
        jnp.minimum(jnp.uint32(position), size - 1)
        for position, size in zip(index, array.shape, strict=False)
    ]
    if array.size <= _MOST_REWRITTEN:
        for axis, position in enumerate(positions):
            condition &= lax.broadcasted_iota(jnp.uint32, array.shape, axis) == position
        value = jnp.broadcast_to(value, array.shape)
        return jnp.where(condition, array + value if add else value, array)
    # A write past the end is dropped.
    entry = array.at[jnp.where(condition, positions[0], len(array)), *positions[1:]]
    return (entry.add if add else entry.set)(value, mode="drop")


class _Guard(NamedTuple):
    """Says that `array` is `origin` with writes that were made only if `condition` held."""

    array: Array
    origin: Array
    condition: Array


class Table(PyTree):
    """An array that changes a few entries per step.

    A seed that pauses in lockstep must discard its step. For a plain array that costs a pass over
    all of it; within `only_if`, a `Table` masks just its writes.
    """

    array: Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dtype: DTypeLike) -> Self:
        """A table of zeros."""
        return cls(jnp.zeros(shape, dtype))

    def get(self, index: Index) -> Array:
        """The entry or row at a tuple of scalar indices."""
        return lookup(self.array, *index)

    def set(self, index: Index, value: ArrayLike) -> Self:
        """A table with the entry or row at `index` replaced."""
        return self._written(index, value, add=False)

    def add(self, index: Index, amount: ArrayLike) -> Self:
        """A table with `amount` added at `index`."""
        return self._written(index, amount, add=True)

    def _written(self, index: Index, value: ArrayLike, *, add: bool) -> Self:
        value = jnp.asarray(value, self.array.dtype)
        if guard := self._guard():
            array = _write_if(guard.condition, self.array, index, value, add=add)
            return self._guarded(guard._replace(array=array))
        return type(self)(_store(self.array, index, self.get(index) + value if add else value))

    @classmethod
    def _guarded(cls, guard: _Guard) -> Self:
        table = cls(guard.array)
        # Not a field: flattening drops it, and `only_if` then takes the slow, safe way.
        vars(table)["_guarded_by"] = guard
        return table

    def _guard(self) -> _Guard | None:
        guard = vars(self).get("_guarded_by")
        # `replace` copies the guard, which then no longer describes the array.
        return guard if guard and guard.array is self.array else None


def is_table(node: Any) -> bool:
    """For `jax.tree.map`, to treat tables as leaves."""
    return isinstance(node, Table)


def select(condition: Array, new: Any, old: Any) -> Any:
    """The pytree `new` if the scalar `condition` holds, else `old`. Unchanged parts are free."""
    return jax.tree.map(lambda x, y: y if x is y else jnp.where(condition, x, y), new, old)


def only_if(condition: Array, change: Callable[[Any], Any], old: Any) -> Any:
    """`select(condition, change(old), old)`, at no cost for the size of the tables in `old`."""

    def guarded(node: Any) -> Any:
        return node._guarded(_Guard(node.array, node.array, condition)) if is_table(node) else node

    def choose(after: Any, before: Any) -> Any:
        guard = after._guard() if is_table(after) else None
        if guard and guard.origin is before.array and guard.condition is condition:
            return type(after)(after.array)
        return select(condition, after, before)

    new = change(jax.tree.map(guarded, old, is_leaf=is_table))
    return jax.tree.map(choose, new, old, is_leaf=is_table)
