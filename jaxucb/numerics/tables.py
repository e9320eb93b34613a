"""Reading and writing single entries of large arrays, at a cost that does not depend on size."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxucb.numerics.xla import (
    REWRITTEN,
    for_accelerator,
    materialise,
    materialise_in_lanes,
)
from jaxucb.pytree import PyTree
from jaxucb.typing import Tree

Carry = TypeVar("Carry")
Index = tuple[ArrayLike, ...]


def _corner(array: Array, index: Index) -> list[Array]:
    # Unsigned indices skip the test for counting from the end.
    return [jnp.uint32(position) for position in (*index, *[0] * (array.ndim - len(index)))]


def lookup(array: Array, *index: ArrayLike) -> Array:
    """`array[index]`, for scalar indices that are in range.

    Args:
        array: the table to read.
        *index: an integer scalar for each of its leading axes.

    Returns:
        The entry, with the remaining axes.
    """
    rest = array.shape[len(index) :]
    if for_accelerator() and len(index) > 1 and not rest:
        # A batch would stack several indices in a kernel of their own, which nothing fuses across.
        return lookup(array.ravel(), flat_position(array, index))
    return lax.dynamic_slice(array, _corner(array, index), (1,) * len(index) + rest).reshape(rest)


def gather(array: Array, indices: Array) -> Array:
    """`array[indices]`, for an array of indices that are in range."""
    return jnp.asarray(array).at[indices.astype(jnp.uint32)].get(mode="promise_in_bounds")


def _store(array: Array, index: Index, value: Array) -> Array:
    block = value.reshape((1,) * len(index) + value.shape)
    return lax.dynamic_update_slice(array, block, _corner(array, index))


class Write(NamedTuple):
    """A value to store at an index, or to add there, and whether its order matters."""

    at: Index
    value: Array
    adds: bool
    commutes: bool = False


def _clamped(array: Array, index: Index) -> list[Array]:
    return [jnp.minimum(jnp.uint32(i), n - 1) for i, n in zip(index, array.shape, strict=False)]


def _write_if(condition: Array, array: Array, write: Write) -> Array:
    """Make a write if `condition` holds, without a read of the entry on its own."""
    positions = _clamped(array, write.at)
    if array.size <= REWRITTEN or not positions:
        leading = array.shape[: len(positions)]
        rows = np.arange(math.prod(leading), dtype=np.uint32)
        row = jnp.where(condition, flat_position(array, write.at), len(rows))
        condition = materialise_in_lanes(row) == rows.reshape(
            leading + (1,) * (array.ndim - len(leading))
        )
        value = jnp.broadcast_to(write.value, array.shape)
        return jnp.where(condition, array + value if write.adds else value, array)
    return scatter_if(condition, array, write)


def scatter_if(condition: Array, array: Array, write: Write) -> Array:
    """Make a write, or each of a batch of them, where `condition` holds."""
    first, *others = _clamped(array, write.at)
    # A write past the end is dropped.
    entry = array.at[jnp.where(condition, first, len(array)), *others]
    return (entry.add if write.adds else entry.set)(write.value, mode="drop")


class _Log(NamedTuple):
    """The `writes` that turned `origin` into `array`; `masked` has them only if `condition`.

    If that is None, they are all left for the caller to make.
    """

    condition: Array | None
    origin: Array
    writes: tuple[Write, ...]
    array: Array
    masked: Array

    def get(self, index: Index) -> Array:
        """`array[index]`. To read it from `array` would keep two copies of the table alive."""
        entry, ours = lookup(self.masked, *index), _clamped(self.array, index)
        # Fused into a use that follows the next write, the read would make XLA copy the table.
        entry = materialise(entry) if self.masked is not self.origin else entry
        for position, value, adds, _ in self.writes:
            withheld = jnp.array(True) if self.condition is None else ~self.condition
            for one, other in zip(ours, _clamped(self.array, position), strict=False):
                withheld &= one == other
            whole = jnp.broadcast_to(value, self.array.shape[len(position) :])
            overlap = Write(position[len(index) :], lookup(whole, *index[len(position) :]), adds)
            entry = _write_if(withheld, entry, overlap)
        return entry


class Table(PyTree):
    """An array that changes a few entries per step.

    A seed that pauses in lockstep must discard its step. For a plain array that costs a pass over
    all of it; within `only_if`, a `Table` masks just its writes.

    Attributes:
        array: the entries.
    """

    array: Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dtype: DTypeLike) -> Self:
        """A table of zeros."""
        return cls(jnp.zeros(shape, dtype))

    def get(self, index: Index) -> Array:
        """The entry or row at a tuple of scalar indices."""
        log = self._log()
        return log.get(index) if log else lookup(self.array, *index)

    def set(self, index: Index, value: ArrayLike) -> Self:
        """A table with the entry or row at `index` replaced."""
        entry = jnp.asarray(value, self.array.dtype)
        return self._written(entry, Write(index, entry, adds=False))

    def add(self, index: Index, amount: ArrayLike) -> Self:
        """A table with `amount` added at `index`."""
        entry, dtype = self.get(index) + amount, self.array.dtype
        if entry.dtype != dtype or not jnp.issubdtype(dtype, jnp.signedinteger):
            return self.set(index, entry)
        return self._written(
            entry, Write(index, jnp.asarray(amount, dtype), adds=True, commutes=True)
        )

    def fill(self, index: Index, value: ArrayLike) -> Self:
        """`set`, for an entry that is only ever given this one value, so in any order."""
        entry = jnp.asarray(value, self.array.dtype)
        return self._written(entry, Write(index, entry, adds=False, commutes=True))

    def _written(self, entry: Array, write: Write) -> Self:
        array = _store(self.array, write.at, entry)
        if not (log := self._log()):
            return type(self)(array)
        masked = (
            log.masked if log.condition is None else _write_if(log.condition, log.masked, write)
        )
        return self._logged(log._replace(writes=(*log.writes, write), array=array, masked=masked))

    @classmethod
    def _logged(cls, log: _Log) -> Self:
        table = cls(log.array)
        # Not a field: flattening drops it, and `only_if` then takes the slow, safe way.
        vars(table)["_history"] = log
        return table

    def _log(self) -> _Log | None:
        log = vars(self).get("_history")
        # `replace` copies the log, which then no longer leads to the array.
        return log if log and log.array is self.array else None


def is_table(node: Tree) -> bool:
    """For `jax.tree.map`, to treat tables as leaves."""
    return isinstance(node, Table)


def select(condition: Array, new: Tree, old: Tree) -> Tree:
    """The pytree `new` if the scalar `condition` holds, else `old`. Unchanged parts are free."""
    return jax.tree.map(lambda x, y: y if x is y else jnp.where(condition, x, y), new, old)


def only_if(condition: Array, change: Callable[[Carry], Carry], old: Carry) -> Carry:
    """`select(condition, change(old), old)`, at no cost for the size of the tables in `old`."""
    return changes_if(condition, change, old)[0]


def changes_if(
    condition: Array | None, change: Callable[[Carry], Carry], old: Carry
) -> tuple[Carry, list[tuple[Write, ...]]]:
    """`only_if`, and for each of the tables and arrays in `old` the writes that are known.

    If `condition` is None, those writes are left out of the result, and all else changes.
    """

    def logged(node: Tree) -> Tree:
        if not is_table(node):
            return node
        return node._logged(_Log(condition, node.array, (), node.array, node.array))

    writes: list[tuple[Write, ...]] = []

    def choose(after: Tree, before: Tree) -> Tree:
        log = after._log() if is_table(after) else None
        if log and log.origin is before.array and log.condition is condition:
            writes.append(log.writes)
            return type(after)(log.masked)
        writes.append(())
        return after if condition is None else select(condition, after, before)

    new = change(jax.tree.map(logged, old, is_leaf=is_table))
    return jax.tree.map(choose, new, old, is_leaf=is_table), writes


def flat_position(array: Array, index: Index) -> Array:
    """The number of the entry or row at `index`, counted in reading order."""
    position = jnp.uint32(0)
    for coordinate, length in zip(_clamped(array, index), array.shape, strict=False):
        position = position * length + coordinate
    return position
