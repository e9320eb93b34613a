"""Making the changes of an episode's steps side by side, where each keeps to its own stage."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, Var

from jaxucb.numerics.jaxprs import is_self_contained, live_equations, shape_of
from jaxucb.numerics.tables import Write, changes_if, is_table, scatter_if
from jaxucb.numerics.xla import materialise, tracing_for_accelerator
from jaxucb.typing import Tree

Carry = TypeVar("Carry")


def keeps_to_stage(
    step: Callable[[Array, Carry, Tree], tuple[Carry, Tree]], stages: int, start: Carry, rest: Tree
) -> bool:
    """Whether no step depends on what the steps of earlier stages did to `start`.

    That holds if a step changes only its stage's row of some `Table`s, and reads those tables only
    there and in later rows. The traced step shows whether it does.

    Args:
        step: maps a stage, a value like `start` and `rest` to their new values.
        stages: how many there are.
        start: the pytree in question.
        rest: whatever else the steps change.
    """

    def traced(stage: Array, old: Carry, rest: Tree) -> Tree:
        (new, rest), writes = changes_if(None, lambda both: step(stage, *both), (old, rest))
        return new, [[(write.at, write.value) for write in own] for own in writes], rest

    # An accelerator's lookups flatten their tables, which would hide the rows.
    with tracing_for_accelerator(False):
        program, shapes = jax.make_jaxpr(traced, return_shape=True)(jnp.int32(0), start, rest)
    jaxpr, (stage, *inputs) = program.jaxpr, program.jaxpr.invars
    new, writes, others = jax.tree.unflatten(jax.tree.structure(shapes), jaxpr.outvars)
    unchanged = all(x is y for x, y in zip(jax.tree.leaves(new), inputs, strict=False))
    nodes = zip(jax.tree.leaves(new, is_table), writes, strict=False)
    written = {node.array: own for node, own in nodes if own}
    return (
        unchanged
        and is_self_contained(jaxpr.eqns)
        and all(at and at[0] is stage for own in written.values() for at, _ in own)
        and all(shape_of(table)[0] >= stages for table in written)
        and not any(var is table for var in jax.tree.leaves((writes, others)) for table in written)
        and _read_from_stage_on(jaxpr, stage, set(written))
    )


def _read_from_stage_on(jaxpr: Jaxpr, stage: Var, tables: set[Var]) -> bool:
    """Whether each use of these tables reads within one row, that of `stage` or of the next."""
    later = {stage}
    for equation in live_equations(jaxpr):
        name, params = equation.primitive.name, equation.params
        inputs = [var if isinstance(var, Var) else None for var in equation.invars]
        if name == "dynamic_slice" and inputs[0] in tables:
            if inputs[1] not in later or params["slice_sizes"][0] > 1:
                return False
        elif not tables.isdisjoint(inputs):
            return False
        elif name == "convert_element_type" and inputs[0] in later:
            if params["new_dtype"] in (np.int32, np.uint32, np.int64):
                later.update(equation.outvars)
        elif name == "add" and inputs[0] is stage and getattr(equation.invars[1], "val", 0) == 1:
            later.update(equation.outvars)
    return True


def side_by_side(
    change: Callable[[Carry, Tree], Carry], start: Carry, items: Tree, taken: Array
) -> Carry:
    """`start`, after `change` by each of the `items` that is `taken`, given `keeps_to_stage`."""
    adds: list[list[bool]] = []

    def writes_for(item: Tree) -> Tree:
        _, writes = changes_if(None, lambda old: change(old, item), start)
        adds.extend([write.adds for write in own] for own in writes)
        return [[(write.at, write.value) for write in own] for own in writes]

    # With every read made before any write, XLA changes the tables in place.
    found = materialise(jax.vmap(writes_for)(items))
    nodes, structure = jax.tree.flatten(start, is_table)
    for position, (own, kinds) in enumerate(zip(found, adds, strict=True)):
        for (at, value), kind in zip(own, kinds, strict=True):
            table = nodes[position]
            nodes[position] = type(table)(scatter_if(taken, table.array, Write(at, value, kind)))
    return jax.tree.unflatten(structure, nodes)
