"""Having XLA compile a loop to one native kernel on a CPU, whatever its size.

XLA otherwise dispatches each operation of most loops alone, which takes up to thirty times as long.
It wraps those that it finds small in a call with the attribute `xla_cpu_small_call`, and so does
this module. The code generator behind that attribute cannot decline, so a loop is wrapped only if
all of it is known to be supported, and only by the releases of jax on which that was tested.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive, Var, jaxpr_as_fun
from jax.interpreters import mlir

from jaxucb.numerics import avx512, xla
from jaxucb.numerics.jaxprs import (
    ELEMENTWISE,
    bind,
    live_equations,
    program_of,
    scan_layout,
    shape_of,
)
from jaxucb.typing import Tree

Function = Callable[..., Sequence[Array]]

_CALLS = {"closed_call", "cond", "custom_jvp_call", "custom_vmap_call", "jit", "scan", "while"}
_SCATTERS = {"scatter", "scatter-add"}
_WRITES = _SCATTERS | {"dynamic_update_slice"}
_INDEXING = _WRITES | {"dynamic_slice", "gather"}
# These take no longer for a larger array.
_IN_PLACE = _CALLS | _WRITES | {"device_put", "optimization_barrier", "reshape"}
_REDUCTIONS = """
    argmax argmin cummax cummin cumsum reduce reduce_and reduce_max reduce_min reduce_or
    reduce_prod reduce_sum
""".split()  # noqa: SIM905
_OTHERS = """
    bitcast_convert_type broadcast_in_dim clz concatenate iota jaxucb_batch_reduce
    jaxucb_true_if_shared pad platform_index population_count random_bits random_fold_in
    random_seed random_split random_unwrap random_wrap rev slice split squeeze stack tile transpose
    unstack
""".split()  # noqa: SIM905
_SUPPORTED = ELEMENTWISE.union(_IN_PLACE, _INDEXING, _REDUCTIONS, _OTHERS)
_TYPES = {"bool", "float32", "float64", "int32", "int64", "key<fry>", "uint32", "uint64"}


def with_native_loops(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`function`, with each loop as one kernel if it can be. It then has no batching rule."""
    if not xla.LOOPS_BY_REQUEST:
        return function

    def rewritten(*arrays: Array) -> Tree:
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*arrays)
        results = jaxpr_as_fun(_Rewriter().rewritten(program, False))(*arrays)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


class _Rewriter:
    """Rewrites programs, each once however often it is called."""

    def __init__(self) -> None:
        self.rewritten = functools.cache(self._rewritten)
        self.supported = functools.cache(self._supported)

    def _rewritten(self, program: ClosedJaxpr, native: bool) -> ClosedJaxpr:
        jaxpr, live = program.jaxpr, live_equations(program.jaxpr)
        tables, equations = _large_tables(live) if native else set(), []
        for equation in live:
            name = equation.primitive.name
            wraps = not native and _carried(equation) is not None and avx512.is_safe()
            wraps = wraps and self._is_supported(equation)
            if name in _CALLS:
                equation = self._within(equation, native or wraps)
            if wraps:
                equation = _lowered_by(_as_kernel, jaxpr, equation)
            elif name in _SCATTERS and native and not xla.NATIVE_LOOPS:
                equation = _lowered_by(_one_by_one, jaxpr, equation)
            elif name == "optimization_barrier" and _holds_words(equation):
                equation = _lowered_by(_in_one_pass, jaxpr, equation)
            elif (name == "optimization_barrier" and not xla.NATIVE_LOOPS) or (
                name in _INDEXING and any(equation.invars[0] is table for table in tables)
            ):
                equation = _lowered_by(_as_call, jaxpr, equation)
            equations.append(equation)
        return ClosedJaxpr(jaxpr.replace(eqns=equations), program.consts)

    def _within(self, equation: JaxprEqn, native: bool) -> JaxprEqn:
        inner = {program: self.rewritten(program, native) for program in _on_cpu(equation)}
        changed = {
            key: tuple(inner.get(p, p) for p in value) if key == "branches" else inner[value]
            for key, value in equation.params.items()
            if key == "branches" or isinstance(value, ClosedJaxpr)
        }
        return equation.replace(params=equation.params | changed)

    def _supported(self, program: ClosedJaxpr) -> bool:
        return all(map(self._is_supported, live_equations(program.jaxpr)))

    def _is_supported(self, equation: JaxprEqn) -> bool:
        name, variables = equation.primitive.name, (*equation.invars, *equation.outvars)
        types = {str(getattr(variable.aval, "dtype", None)) for variable in variables}
        if name not in _SUPPORTED or equation.effects or not types <= _TYPES:
            return False
        if name in _SCATTERS:
            return _has_trailing_windows(equation)
        if name in _REDUCTIONS and _largest(equation.invars) >= xla.LIBRARY_REDUCTION:
            return False
        if name not in _IN_PLACE and _largest(equation.outvars) > xla.NATIVE_ENTRIES:
            return False
        return all(map(self.supported, _on_cpu(equation)))


def _large_tables(equations: Sequence[JaxprEqn]) -> set[Var]:
    """The arrays that change in place, and whose reads and writes should each be a call.

    Older XLA otherwise fuses a read into a use that may follow the write, and so copies the table.
    Newer XLA gives the kernel up if two operations on large arrays could run side by side.
    """
    writes = [each for each in equations if each.primitive.name in _WRITES]
    sizes = [_largest(each.outvars) for each in writes]
    if xla.NATIVE_LOOPS and sum(sizes) < xla.SPREAD_ENTRIES:
        return set()
    large = (each for each, size in zip(writes, sizes, strict=True) if size > xla.COPIED_ENTRIES)
    return {v for each in large for v in (each.invars[0], *each.outvars) if isinstance(v, Var)}


def _largest(variables: Sequence[Var | Literal]) -> int:
    return max(math.prod(shape_of(variable)) for variable in variables)


def _on_cpu(equation: JaxprEqn) -> Iterator[ClosedJaxpr]:
    """The programs that an equation may call, less the branches for other platforms."""
    params = equation.params
    if platforms := params.get("branches_platforms"):
        own = (i for i, names in enumerate(platforms) if names is None or "cpu" in names)
        yield params["branches"][next(own)]
    else:
        yield from params.get("branches", ())
        yield from (value for value in params.values() if isinstance(value, ClosedJaxpr))


_lowered_p = Primitive("jaxucb_lowered")
"""The one equation of a `program`, in another `form`. JAX removes none of its results."""
_lowered_p.multiple_results = True
# A program inherits the flag of the one that it was cut from, and JAX would then ask for a rule.
vars(_lowered_p)["is_high"] = lambda *_, **__: False
_lowered_p.def_abstract_eval(lambda *_, program, form: program.out_avals)
mlir.register_lowering(
    _lowered_p, mlir.lower_fun(lambda *arrays, program, form: form(*program.eqns, *arrays))
)


def _lowered_by(form: Function, jaxpr: Jaxpr, equation: JaxprEqn) -> JaxprEqn:
    # As a program, the equation stays in sight of the digest by which a checkpoint knows its code.
    inputs = dict.fromkeys(var for var in equation.invars if isinstance(var, Var))
    program = program_of(jaxpr, list(inputs), [equation], equation.outvars)
    return equation.replace(primitive=_lowered_p, params={"program": program, "form": form})


def _as_call(equation: JaxprEqn, *arrays: Array) -> list[Array]:
    return _never_inlined(functools.partial(bind, equation), *arrays)


def _holds_words(barrier: JaxprEqn) -> bool:
    """Whether a barrier holds two uint32 arrays of one shape, such as Threefry gives."""
    types = [(shape_of(var), getattr(var.aval, "dtype", None)) for var in barrier.invars]
    return types == [(types[0][0], np.uint32)] * 2 and _largest(barrier.invars) >= xla.PAIRED_WORDS


def _in_one_pass(_: JaxprEqn, left: Array, right: Array) -> list[Array]:
    """A barrier whose arrays one loop computes. XLA would repeat their common work for each.

    Only a reduction has several results on a CPU, and LLVM sees through one of a word and its copy.
    """
    # LLVM merges the work for two results only if each needs all of it.
    words = left ^ right, right
    twice = tuple(lax.broadcast_in_dim(x, (*x.shape, 2), range(x.ndim)) for x in words)
    either = functools.partial(jax.tree.map, lax.bitwise_or)
    both = lax.reduce(twice, (np.uint32(0),) * 2, either, [left.ndim])
    mixed, right = _identity(*both) if xla.NATIVE_LOOPS else _never_inlined(_identity, *both)
    return [mixed ^ right, right]


def _never_inlined(function: Function, *arrays: Array, **attributes: str) -> list[Array]:
    """A call of `function` across which XLA neither fuses nor simplifies."""
    first, *rest = jax.jit(function)(*arrays)
    return [set_xla_metadata(first, inlineable="false", **attributes), *rest]


def _identity(*arrays: Array) -> Sequence[Array]:
    # JAX would forward a plain identity's arguments past the call.
    return lax.optimization_barrier(arrays)


def _carried(equation: JaxprEqn) -> range | None:
    """The positions of a loop's carry among its arguments. None unless it stays a loop in XLA."""
    params = equation.params
    if equation.primitive.name == "while":
        return range(params["cond_nconsts"] + params["body_nconsts"], len(equation.invars))
    if equation.primitive.name != "scan" or not 0 < 2 * params["unroll"] <= params["length"]:
        return None
    fixed, carried = scan_layout(equation)
    return range(fixed, fixed + carried)


def _as_kernel(loop: JaxprEqn, *arrays: Array) -> list[Array]:
    """A call of `loop` that is one kernel.

    XLA aborts on a kernel with an unused parameter, which it would leave wherever an argument is
    needless, empty or constant. So the kernel returns those that the loop only reads, and takes no
    empty ones. They come from a call that is never folded into constants, since it takes a token.
    """
    given, carried = [i for i, array in enumerate(arrays) if array.size], _carried(loop) or ()

    def kernel(*parameters: Array) -> list[Array]:
        known = dict(zip(given, parameters, strict=True))
        whole = [known[i] if x.size else jnp.zeros(x.shape, x.dtype) for i, x in enumerate(arrays)]
        read = _identity(*(known[i] for i in given if i not in carried))
        return [*bind(loop, *whole), *read]

    if not given:
        return kernel()
    unknown = _never_inlined(
        lambda _, *rest: _identity(*rest), lax.create_token(), *(arrays[i] for i in given)
    )
    return _never_inlined(kernel, *unknown, xla_cpu_small_call="true")[: len(loop.outvars)]


def _has_trailing_windows(scatter: JaxprEqn) -> bool:
    numbers, (_, indices, updates) = scatter.params["dimension_numbers"], scatter.invars
    trailing = tuple(range(len(shape_of(indices)) - 1, len(shape_of(updates))))
    plain = scatter.primitive.name != "scatter" or scatter.params["update_jaxpr"] is None
    return plain and numbers.update_window_dims == trailing and not numbers.operand_batching_dims


def _one_by_one(scatter: JaxprEqn, table: Array, indices: Array, updates: Array) -> list[Array]:
    """A scatter as a loop of writes, since a native loop has no other form of it."""
    numbers, window = scatter.params["dimension_numbers"], iter(updates.shape[indices.ndim - 1 :])
    sizes = [1 if a in numbers.inserted_window_dims else next(window) for a in range(table.ndim)]
    axes, count = numbers.scatter_dims_to_operand_dims, math.prod(indices.shape[:-1])
    starts = indices.reshape(count, len(axes))
    corners = jnp.clip(starts, 0, np.array([table.shape[a] - sizes[a] for a in axes], starts.dtype))
    kept = (corners == starts).all(axis=1) | (scatter.params["mode"] == lax.GatherScatterMode.CLIP)
    blocks, adds = updates.reshape(count, *sizes), scatter.primitive.name == "scatter-add"
    if adds:
        blocks = jnp.where(lax.broadcast_in_dim(kept, blocks.shape, [0]), blocks, 0)

    def write(table: Array, row: tuple[Array, Array, Array]) -> tuple[Array, None]:
        given, (_, block, keep) = dict(zip(axes, row[0], strict=True)), row
        corner = [given.get(axis, np.uint32(0)) for axis in range(table.ndim)]
        old = lax.dynamic_slice(table, corner, sizes)
        new = old + block if adds else jnp.where(keep, block, old)
        return lax.dynamic_update_slice(table, new, corner), None

    rows = corners.astype(jnp.uint32), blocks, kept
    return [lax.scan(write, table, rows, unroll=xla.WRITES_AT_ONCE)[0]]
