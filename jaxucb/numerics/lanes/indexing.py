"""The rules for primitives that read or write at an index, which may differ between lanes.

An index that reaches a primitive no longer counts from the end: a negative one is out of range.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxucb.numerics import xla
from jaxucb.numerics.jaxprs import shape_of
from jaxucb.numerics.lanes.rules import Rule, Shape, Value


def _flat(operand: Value, entries: Array) -> Array:
    """Positions in the flattened operand, from [..., lanes] positions in one lane's."""
    if not operand.varies:
        return entries
    lane = lax.broadcasted_iota(entries.dtype, entries.shape, entries.ndim - 1)
    return entries * np.uint32(entries.shape[-1]) + lane


def _read(operand: Value, entries: Array) -> Array:
    """The entries of a flattened operand, at [..., lanes] positions."""
    flat = jnp.ravel(operand.array)
    return flat.at[_flat(operand, entries)].get(mode="promise_in_bounds")


def _window(whole: Shape, shape: Shape, starts: Sequence[Value]) -> tuple[list[Value], Array]:
    """A slice's starts, moved into range, and the positions of its entries, in `shape`."""
    strides = [math.prod(whole[axis + 1 :]) for axis in range(len(whole))]
    corner, positions = [], jnp.zeros(shape, jnp.uint32)
    for axis, (start, length, size) in enumerate(zip(starts, whole, shape[:-1], strict=True)):
        corner.append(Value(_clamped(start.array, length - size), start.varies))
        offsets = lax.broadcasted_iota(jnp.uint32, positions.shape, axis)
        positions += (corner[-1].array + offsets) * np.uint32(strides[axis])
    return corner, positions


def dynamic_slice(equation: JaxprEqn, shape: Shape, operand: Value, *starts: Value) -> list[Array]:
    whole, sizes = shape_of(equation.invars[0]), shape[:-1]
    own = [axis for axis, s in enumerate(starts) if s.varies and whole[axis] > sizes[axis]]
    choices = math.prod(whole[axis] - sizes[axis] + 1 for axis in own)
    if choices > xla.SELECTED:
        return [_read(operand, _window(whole, shape, starts)[1])]
    # The starts that lanes share make a slice, and among a few choices a selection is quickest.
    corner = [
        np.uint32(0) if start.varies else _clamped(start.array, length - size)
        for start, length, size in zip(starts, whole, sizes, strict=True)
    ]
    kept = [whole[axis] if axis in own else size for axis, size in enumerate(sizes)]
    lanes = [np.uint32(0)] * operand.varies, [shape[-1]] * operand.varies
    part = lax.dynamic_slice(operand.array, corner + lanes[0], kept + lanes[1])
    chosen = Value(part, operand.varies).lifted(shape[-1])
    for axis in own:
        start, size = _clamped(starts[axis].array, whole[axis] - sizes[axis]), sizes[axis]
        cases = [
            lax.slice_in_dim(chosen, i, i + size, 1, axis) for i in range(whole[axis] - size + 1)
        ]
        chosen = _selected(start, cases)
    return [chosen]


def dynamic_update_slice(
    equation: JaxprEqn, shape: Shape, operand: Value, update: Value, *starts: Value
) -> list[Array]:
    whole, sizes = shape[:-1], shape_of(equation.invars[1])
    table, block = operand.lifted(shape[-1]), update.lifted(shape[-1])
    if not any(start.varies for start in starts):
        corner = [start.array for start in starts]
        lane = np.zeros((), corner[0].dtype if corner else np.uint32)
        return [equation.primitive.bind(table, block, *corner, lane)]
    starts_in_range, positions = _window(whole, block.shape, starts)
    if math.prod(whole) <= xla.REWRITTEN and all(
        size in (1, length) for size, length in zip(sizes, whole, strict=True)
    ):
        hit = jnp.ones(shape, bool)
        for axis, start in enumerate(starts_in_range):
            if sizes[axis] < whole[axis]:
                hit &= lax.broadcasted_iota(jnp.uint32, shape, axis) == start.array
        return [jnp.where(hit, block, table)]
    at = table.ravel().at[_flat(Value(table, True), positions)]
    return [at.set(block, mode="promise_in_bounds", unique_indices=True).reshape(shape)]


def _rows(whole: Shape, columns: Array, clip: bool) -> tuple[Array, Array]:
    """For [..., k, lanes] indices of the first k axes: each row's number, and if it exists."""
    row, inside = jnp.uint32(0), jnp.array(True)
    for axis in range(columns.shape[-2]):
        index = columns[..., axis, :]
        inside &= _unsigned(index) < whole[axis]
        index = _clamped(index, whole[axis] - 1) if clip else _unsigned(index)
        row = row * np.uint32(whole[axis]) + index
    return row, inside


def _entries(row: Array, rest: Shape) -> Array:
    """[..., *rest, lanes] positions of all the entries of [..., lanes] rows."""
    offsets = np.arange(math.prod(rest), dtype=np.uint32).reshape(*rest, 1)
    first = row.reshape(*row.shape[:-1], *[1] * len(rest), row.shape[-1])
    return first * np.uint32(math.prod(rest)) + offsets if rest else row


def gather(equation: JaxprEqn, shape: Shape, operand: Value, indices: Value) -> list[Array] | None:
    numbers, whole = equation.params["dimension_numbers"], shape_of(equation.invars[0])
    leading = tuple(range(len(numbers.start_index_map)))
    rest, batch = whole[len(leading) :], len(shape_of(equation.invars[1])) - 1
    if (
        (numbers.start_index_map, numbers.collapsed_slice_dims) != (leading, leading)
        or numbers.offset_dims != tuple(range(batch, batch + len(rest)))
        or equation.params["slice_sizes"][len(leading) :] != rest
        or numbers.operand_batching_dims
        or equation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    ):
        return None
    if not indices.varies:
        index = tuple(_clamped(indices.array[..., axis], whole[axis] - 1) for axis in leading)
        return [jnp.asarray(operand.array).at[index].get(mode="promise_in_bounds")]
    row, _ = _rows(whole, indices.lifted(shape[-1]), clip=True)
    count = math.prod(whole[: len(leading)])
    if rest or count > xla.SELECTED:
        return [_read(operand, _entries(row, rest))]
    cases = operand.lifted(shape[-1]).reshape(count, shape[-1])
    return [_selected(row, [jnp.broadcast_to(case, shape) for case in cases])]


def scatter(
    equation: JaxprEqn, shape: Shape, operand: Value, indices: Value, new: Value
) -> list[Array] | None:
    numbers, whole, name = (
        equation.params["dimension_numbers"],
        shape[:-1],
        equation.primitive.name,
    )
    leading = tuple(range(len(numbers.scatter_dims_to_operand_dims)))
    table, updates = operand.lifted(shape[-1]), new.lifted(shape[-1])
    rest, batch = whole[len(leading) :], shape_of(equation.invars[1])[:-1]
    if (
        (numbers.scatter_dims_to_operand_dims, numbers.inserted_window_dims) != (leading, leading)
        or updates.shape[:-1] != (*batch, *rest)
        or numbers.update_window_dims != tuple(range(len(batch), len(batch) + len(rest)))
        or numbers.operand_batching_dims
        or (name == "scatter" and equation.params["update_jaxpr"] is not None)
    ):
        return None
    clip = equation.params["mode"] == lax.GatherScatterMode.CLIP
    row, inside = _rows(whole, indices.lifted(shape[-1]), clip)
    rows, size = math.prod(whole[: len(leading)]), math.prod(whole)
    entries = _entries(row if clip else jnp.where(inside, row, rows), rest)
    method = "add" if name == "scatter-add" else "set"
    if size > xla.REWRITTEN or rest or math.prod(batch) > 1:
        at = table.ravel().at[_flat(Value(table, True), entries)]
        return [getattr(at, method)(updates, mode="drop").reshape(shape)]
    hit = lax.broadcasted_iota(jnp.uint32, (size, shape[-1]), 0) == entries.ravel()
    update = jnp.broadcast_to(updates.ravel(), shape)
    return [jnp.where(hit.reshape(shape), table + update if method == "add" else update, table)]


def _selected(index: Array, cases: Sequence[Array]) -> Array:
    """`cases[index]`, entry by entry. LLVM would turn a chain of selections into scalar loads."""
    dtype, index = cases[0].dtype, jnp.broadcast_to(index, cases[0].shape)
    if jnp.issubdtype(dtype, jax.dtypes.extended) or jnp.issubdtype(dtype, jnp.complexfloating):
        return lax.select_n(index.astype(jnp.int32), *cases)
    floating = jnp.issubdtype(dtype, jnp.floating)
    bits = [
        lax.bitcast_convert_type(c, f"uint{8 * dtype.itemsize}") if floating else c for c in cases
    ]
    zero = lax.full_like(bits[0], 0)
    masked = (lax.select(lax.eq(index, np.uint32(i)), case, zero) for i, case in enumerate(bits))
    merged = functools.reduce(lax.bitwise_or, masked)
    return lax.bitcast_convert_type(merged, dtype) if floating else merged


def _clamped(start: Array, most: int) -> Array:
    """A start moved into range, as XLA moves it."""
    if jnp.issubdtype(start.dtype, jnp.signedinteger):
        start = lax.max(start, np.zeros((), start.dtype))
    return lax.min(_unsigned(start), np.uint32(most))


def _unsigned(index: Array) -> Array:
    """An index as uint32, in which one that is out of range stays so."""
    if index.dtype.itemsize > 4:
        index = lax.min(index.astype(jnp.uint64), np.uint64(2**32 - 1))
    return index.astype(jnp.uint32)


INDEXING_RULES: dict[str, Rule] = {
    "dynamic_slice": dynamic_slice,
    "dynamic_update_slice": dynamic_update_slice,
    "gather": gather,
    "scatter": scatter,
    "scatter-add": scatter,
}
