"""Control flow that stays a real branch under `vmap`."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxucb.numerics.tables import only_if

Carry = TypeVar("Carry")


def _reduce_over_batch(arguments: tuple[Array], _: tuple[int], *, kind: str) -> tuple[Array, None]:
    return reduce_batch(arguments[0], kind), None


batch_reduce_p = Primitive("jaxucb_batch_reduce")
"""The identity on an integer. Under `vmap` it is the batch's sum or maximum, the same for all."""
batch_reduce_p.def_impl(lambda number, **_: number)
batch_reduce_p.def_abstract_eval(lambda number, **_: number)
mlir.register_lowering(batch_reduce_p, lambda _context, number, **_: [number])
batching.primitive_batchers[batch_reduce_p] = _reduce_over_batch


def reduce_batch(numbers: Array, kind: str) -> Array:
    """The "sum" or "max" of a batch of integers, and then of any batches around it."""
    reduced = numbers.sum(dtype=numbers.dtype) if kind == "sum" else numbers.max()
    return batch_reduce_p.bind(reduced, kind=kind)


def batch_max(number: Array) -> Array:
    """The largest value of an integer among the members of the enclosing `vmap`s."""
    return batch_reduce_p.bind(number, kind="max")


def batch_count(condition: Array) -> Array:
    """For how many members of the enclosing `vmap`s `condition` holds: one number for them all."""
    return batch_reduce_p.bind(jnp.int32(condition), kind="sum")


true_if_shared_p = Primitive("jaxucb_true_if_shared")
"""A condition that holds for some member of the batch: the constant true, unless they differ."""
true_if_shared_p.def_impl(jnp.ones_like)
true_if_shared_p.def_abstract_eval(lambda condition: condition)
mlir.register_lowering(true_if_shared_p, mlir.lower_fun(jnp.ones_like, multiple_results=False))
batching.primitive_batchers[true_if_shared_p] = lambda arguments, axes: (arguments[0], axes[0])


def batched_cond(condition: Array, change: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """`change(carry)` if `condition` holds, else `carry`.

    Under `vmap`, `lax.cond` always computes both branches. This skips `change` when the condition
    holds for no member of the batch.
    """

    def masked(carry: Carry) -> Carry:
        return only_if(true_if_shared_p.bind(condition), change, carry)

    return lax.cond(batch_count(condition) > 0, masked, lambda same: same, carry)


@custom_vmap
def broadcast_to_batch(tree: Carry) -> Carry:
    """`tree`; under `vmap`, with a copy of its shared leaves for each member of the batch."""
    return tree


@broadcast_to_batch.def_vmap
def _broadcast(size: int, batched: list[Carry], tree: Carry) -> tuple[Carry, Carry]:
    def copied(leaf: Array, varies: bool) -> Array:
        return leaf if varies else lax.broadcast(leaf, (size,))

    tree = jax.tree.map(copied, tree, batched[0])
    return broadcast_to_batch(tree), jax.tree.map(lambda _: True, tree)
