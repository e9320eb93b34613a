"""A block of steps that only reads, followed by all of its counting at once."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import jaxpr_as_fun

from jaxucb.numerics.jaxprs import needed
from jaxucb.numerics.loops import scan
from jaxucb.numerics.tables import Table, Write, changes_if, flat_position, is_table
from jaxucb.numerics.xla import REWRITTEN
from jaxucb.typing import Tree

Carry = TypeVar("Carry")
# By the position of a table among the leaves: the entry and the value of each write to it.
Scatters = dict[int, list[tuple[Array, Array]]]


def roll_out(
    slots: int,
    ready: Callable[[Array, Carry], Array],
    step: Callable[[Array, Carry], tuple[Carry, Tree]],
    carry: Carry,
) -> tuple[Carry, Tree]:
    """Apply `step` to slots 0, 1, ... until `ready` fails, and mask the slots after that.

    It returns the carry, and each slot's other result. A `Table` that the steps only add whole
    numbers to, or only fill, and that nothing else in them reads, stays out of the loop. Its writes
    do not depend on their order, so one scatter makes them all afterwards. The traced step shows
    which tables those are.
    """
    leaves, structure = jax.tree.flatten(carry)
    methods: dict[int, str] = {}

    def masked(
        live: Array, slot: Array, leaves: list[Array]
    ) -> tuple[Array, list[Array], Scatters, Tree]:
        old = jax.tree.unflatten(structure, leaves)
        live &= ready(slot, old)
        outputs = []

        def change(old: Carry) -> Carry:
            new, output = step(slot, old)
            outputs.append(output)
            return new

        new, writes = changes_if(live, change, old)
        scatters, position = {}, 0
        for node, own in zip(jax.tree.leaves(old, is_table), writes, strict=True):
            if _can_wait(node, own):
                methods[position], table = "add" if own[0].adds else "set", node.array
                scatters[position] = [
                    (jnp.where(live, flat_position(table, write.at), table.size), write.value)
                    for write in own
                ]
            position += len(jax.tree.leaves(node))
        return live, jax.tree.leaves(new), scatters, outputs[0]

    program, shapes = jax.make_jaxpr(masked, return_shape=True)(True, jnp.int32(0), leaves)
    results = jax.tree.structure(shapes)
    live, new, scatters, output = jax.tree.unflatten(results, program.jaxpr.outvars)
    others = [var for position, var in enumerate(new) if position not in methods]
    _, read = needed(program.jaxpr, jax.tree.leaves((live, others, scatters, output)))
    deferred = [position for position in methods if program.jaxpr.invars[2 + position] not in read]
    carried = [position for position in range(len(leaves)) if position not in deferred]

    def body(
        both: tuple[Array, list[Array]], slot: Array
    ) -> tuple[tuple[Array, list[Array]], tuple[Scatters, Tree]]:
        now = dict(enumerate(leaves)) | dict(zip(carried, both[1], strict=True))
        outputs = jaxpr_as_fun(program)(both[0], slot, *now.values())
        live, new, scatters, output = jax.tree.unflatten(results, outputs)
        return (live, [new[i] for i in carried]), ({i: scatters[i] for i in deferred}, output)

    start = jnp.array(True), [leaves[position] for position in carried]
    every_slot = jnp.arange(slots, dtype=jnp.int32)
    (_, moved), (scatters, outputs) = scan(body, start, every_slot)
    final = dict(enumerate(leaves)) | dict(zip(carried, moved, strict=True))
    for position, writes in scatters.items():
        flat = final[position].ravel()
        for entries, values in writes:
            flat = getattr(flat.at[entries], methods[position])(values, mode="drop")
        final[position] = flat.reshape(final[position].shape)
    return jax.tree.unflatten(structure, final.values()), outputs


def _can_wait(table: Table, writes: tuple[Write, ...]) -> bool:
    """Whether these writes are of one kind that commutes, to a table too large to pass over."""
    if len({write.adds for write in writes}) != 1 or table.array.size <= REWRITTEN:
        return False
    return all(write.commutes and len(write.at) == table.array.ndim for write in writes)
