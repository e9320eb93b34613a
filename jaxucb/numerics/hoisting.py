"""Drawing a block's random numbers ahead of its steps, where they vectorise."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, Literal, Var

from jaxucb.numerics.jaxprs import as_function, is_self_contained, needed, nested_equations
from jaxucb.numerics.tables import lookup
from jaxucb.numerics.xla import HOISTED_ENTRIES, materialise

Carry = TypeVar("Carry")
Step = Callable[[Array, Carry], Carry]

_COSTLY = frozenset({"erf_inv", "random_bits", "random_fold_in", "random_split"})


def with_draws_ahead(step: Step[Carry], slots: int, carry: Carry) -> Step[Carry]:
    """`step`, whose costly draws that depend only on its slot are made for all slots at once."""
    program = jax.make_jaxpr(step)(jnp.int32(0), carry)
    jaxpr, (slot, *carried) = program.jaxpr, program.jaxpr.invars
    sequential: set[Var] = set(carried)
    draws: list[Var] = []
    for equation in jaxpr.eqns:
        inputs = [var for var in equation.invars if not isinstance(var, Literal)]
        small = all(getattr(v.aval, "size", 0) <= HOISTED_ENTRIES for v in equation.outvars)
        if not (sequential.isdisjoint(inputs) and is_self_contained([equation])):
            sequential.update(equation.outvars)
        elif small and draws_variates(equation):
            draws += equation.outvars
    read = needed(jaxpr, jaxpr.outvars, given=draws)[1]
    draws = [var for var in draws if var in read]
    every_slot = jnp.arange(slots, dtype=jnp.int32)
    ahead = materialise(jax.vmap(as_function(program, [slot], draws, effects=False))(every_slot))
    rest = as_function(program, [slot, *carried, *draws], jaxpr.outvars, effects=True)

    def lighter(slot: Array, carry: Carry) -> Carry:
        leaves, structure = jax.tree.flatten(carry)
        return jax.tree.unflatten(structure, rest(slot, *leaves, *(lookup(x, slot) for x in ahead)))

    # A weakly typed carry may be promoted by its first step, and must then be traced again.
    before, after = (
        [x.dtype for x in types] for types in (program.in_avals[1:], program.out_avals)
    )
    return lighter if before == after else step


def draws_variates(equation: JaxprEqn) -> bool:
    """Whether an equation makes normal or gamma draws, or calls `jax.random`."""
    return any(
        inner.primitive.name in _COSTLY or inner.params.get("name") == "normal_quantile"
        for inner in nested_equations([equation])
    )
