"""The walk over a jaxpr: which values vary between lanes, and its calls, loops and branches."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from jaxucb.numerics import xla
from jaxucb.numerics.batching import batch_reduce_p, reduce_batch, true_if_shared_p
from jaxucb.numerics.jaxprs import (
    bind,
    is_self_contained,
    live_equations,
    of_equations,
    scan_layout,
    shape_of,
)
from jaxucb.numerics.lanes.indexing import INDEXING_RULES
from jaxucb.numerics.lanes.rules import RULES, Value
from jaxucb.typing import Tree

_RULES = RULES | INDEXING_RULES
_CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "custom_jvp_call": "call_jaxpr"}

Flags = tuple[bool, ...]


def in_lanes(function: Callable[..., Tree], varies: Sequence[bool], *arrays: Array) -> Tree:
    """`jax.vmap(function, ..., out_axes=-1)(*arrays)`, over the last axis of those that vary."""
    width = next(array.shape[-1] for array, flag in zip(arrays, varies, strict=True) if flag)
    one = [array[..., 0] if flag else array for array, flag in zip(arrays, varies, strict=True)]
    with xla.tracing_for_lanes():
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*one)
    results = _Interpreter(width).evaluate(program, list(map(Value, arrays, varies)))
    return jax.tree.unflatten(jax.tree.structure(shapes), [v.lifted(width) for v in results])


def fits_lanes(function: Callable[..., Tree], *types: jax.ShapeDtypeStruct) -> bool:
    """Whether only the results of `function` show. In lanes, steps that are masked are run too."""
    with xla.tracing_for_lanes():
        return is_self_contained(jax.make_jaxpr(function)(*types).eqns)


def _either(*flags: Sequence[bool]) -> Flags:
    return tuple(map(any, zip(*flags, strict=True)))


class _Interpreter:
    """Evaluates jaxprs in `width` lanes."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.varying = functools.cache(self._varying)

    def lifted(self, values: Sequence[Value], flags: Sequence[bool]) -> list[Array]:
        return [
            v.lifted(self.width) if flag else v.array for v, flag in zip(values, flags, strict=True)
        ]

    def evaluate(self, closed: ClosedJaxpr, arguments: Sequence[Value]) -> list[Value]:
        jaxpr = closed.jaxpr
        known = {
            var: Value(c, False) for var, c in zip(jaxpr.constvars, closed.consts, strict=True)
        }
        known.update(zip(jaxpr.invars, arguments, strict=True))

        def read(var: Var | Literal) -> Value:
            if isinstance(var, Literal):
                constant = np.asarray(var.val, cast(ShapedArray, var.aval).dtype)
                return Value(cast(Array, constant), False)
            return known[var]

        for equation in live_equations(jaxpr):
            results = self._apply(jaxpr, equation, list(map(read, equation.invars)))
            known.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _apply(self, jaxpr: Jaxpr, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        name, arrays = equation.primitive.name, [value.array for value in inputs]
        if not any(value.varies for value in inputs):
            return [Value(result, False) for result in _bind(jaxpr, equation, *arrays)]
        if name in _CALLS:
            return self.evaluate(equation.params[_CALLS[name]], inputs)
        if name in ("scan", "while", "cond"):
            return getattr(self, f"_{name}")(equation, inputs)
        if name == "optimization_barrier":
            return list(map(Value, xla.materialise(arrays), (v.varies for v in inputs)))
        if equation.primitive is true_if_shared_p:
            return inputs
        if equation.primitive is batch_reduce_p:
            return [Value(reduce_batch(arrays[0], equation.params["kind"]), False)]

        results, shapes = None, list(map(shape_of, equation.outvars))
        empty = any(0 in shape for shape in (*shapes, *map(shape_of, equation.invars)))
        if name in _RULES and not empty:
            results = _RULES[name](equation, (*shapes[0], self.width), *inputs)
        if results is None:
            axes = [-1 if value.varies else None for value in inputs]
            results = jax.vmap(functools.partial(_bind, jaxpr, equation), axes, -1)(*arrays)
        assert [r.shape for r in results] == [(*shape, self.width) for shape in shapes]
        return [Value(result, True) for result in results]

    # Which values vary. A counter must stay without the axis, or each lookup by it is a gather.

    def _varying(self, closed: ClosedJaxpr, flags: Flags) -> Flags:
        jaxpr = closed.jaxpr
        found = set(itertools.compress(jaxpr.invars, flags))

        def among(variables: Sequence[Var | Literal]) -> Flags:
            return tuple(not isinstance(var, Literal) and var in found for var in variables)

        for equation in live_equations(jaxpr):
            if any(given := among(equation.invars)):
                found.update(itertools.compress(equation.outvars, self._results(equation, given)))
        return among(jaxpr.outvars)

    def _results(self, equation: JaxprEqn, given: Flags) -> Flags:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.varying(params[_CALLS[name]], given)
        if name == "optimization_barrier":
            return given
        if name == "cond" and not given[0]:
            return _either(*(self.varying(branch, given[1:]) for branch in params["branches"]))
        if name == "scan":
            fixed, carried = scan_layout(equation)
            constants, rows, carry = (
                given[:fixed],
                given[fixed + carried :],
                given[fixed:][:carried],
            )
            while True:
                found = self.varying(params["jaxpr"], constants + carry + rows)
                if (grown := _either(carry, found[:carried])) == carry:
                    return carry + found[carried:]
                carry = grown
        if name == "while":
            split = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            carry = given[split[1] :]
            while not self.varying(params["cond_jaxpr"], given[: split[0]] + carry)[0]:
                found = self.varying(params["body_jaxpr"], given[slice(*split)] + carry)
                if (grown := _either(carry, found)) == carry:
                    return carry
                carry = grown
        return (equation.primitive is not batch_reduce_p,) * len(equation.outvars)

    # Control flow.

    def _scan(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        (fixed, carried), params = scan_layout(equation), equation.params
        flags = self._results(equation, tuple(value.varies for value in inputs))
        rows = inputs[fixed + carried :]

        def body(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
            entries = (Value(entry, v.varies) for entry, v in zip(row, rows, strict=True))
            arguments = [*inputs[:fixed], *map(Value, carry, flags), *entries]
            results = self.lifted(self.evaluate(params["jaxpr"], arguments), flags)
            return results[:carried], results[carried:]

        start = self.lifted(inputs[fixed:][:carried], flags[:carried])
        options = {key: params[key] for key in ("length", "reverse", "unroll")}
        carry, stacked = lax.scan(body, start, [row.array for row in rows], **options)
        return list(map(Value, carry + stacked, flags))

    def _while(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        params, flags = equation.params, self._results(equation, tuple(v.varies for v in inputs))
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

        def going(carry: list[Array]) -> Value:
            return self.evaluate(
                params["cond_jaxpr"], [*inputs[:first], *map(Value, carry, flags)]
            )[0]

        def body(carry: list[Array]) -> list[Array]:
            arguments = [*inputs[first:second], *map(Value, carry, flags)]
            return self.lifted(self.evaluate(params["body_jaxpr"], arguments), flags)

        start = self.lifted(inputs[second:], flags)
        tested = tuple(value.varies for value in inputs[:first]) + flags
        (varies,) = self.varying(params["cond_jaxpr"], tested)
        # A loop that was itself vmapped has a condition for each of its leading entries.
        leading = params["cond_jaxpr"].out_avals[0].ndim
        if not (varies or leading):
            return list(map(Value, lax.while_loop(lambda c: going(c).array, body, start), flags))

        def kept(live: Array, new: Array, old: Array) -> Array:
            axes = [*range(leading), *[new.ndim - 1] * varies]
            return lax.select(lax.broadcast_in_dim(live, new.shape, axes), new, old)

        def masked(both: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            live, old = both
            new = [kept(live, jnp.asarray(x), y) for x, y in zip(body(old), old, strict=True)]
            return going(new).array, new

        _, carry = lax.while_loop(lambda both: both[0].any(), masked, (going(start).array, start))
        return list(map(Value, carry, flags))

    def _cond(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        flags, (index, *operands) = self._results(equation, tuple(v.varies for v in inputs)), inputs

        def take(branch: ClosedJaxpr) -> list[Array]:
            return self.lifted(self.evaluate(branch, operands), flags)

        branches = [functools.partial(take, branch) for branch in equation.params["branches"]]
        if not index.varies:
            return list(map(Value, lax.switch(index.array, branches), flags))
        cases = zip(*(branch() for branch in branches), strict=True)
        return [
            Value(lax.select_n(jnp.broadcast_to(index.array, c[0].shape), *c), True) for c in cases
        ]


def _bind(jaxpr: Jaxpr, equation: JaxprEqn, *arrays: Array) -> list[Array]:
    """One equation's results."""
    if not equation.primitive.name.endswith(("_call", "shard_map")):
        return bind(equation, *arrays)
    # A call with rules of its own is bound differently from one release to the next.
    given = {
        var: a
        for var, a in zip(equation.invars, arrays, strict=True)
        if not isinstance(var, Literal)
    }
    return of_equations(jaxpr, list(given), [equation], equation.outvars)(*given.values())
