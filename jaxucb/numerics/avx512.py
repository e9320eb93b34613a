"""Keeping native loops away from AVX-512 in the releases of jax that miscompile them for it.

Their LLVM may put a vector of ones in a register that it then cannot encode. That overwrites
another register, without an error; `-verify-machineinstrs` reports it. LLVM's pull request 169009
added the missing instructions. Only the outermost `jit` can ask for AVX2 instead.
"""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import TypeVar, cast

import jax
import numpy as np

from jaxucb.typing import CompilerOptions, Tree

Function = TypeVar("Function", bound=Callable[..., Tree])


def _is_miscompiled() -> bool:
    if jax.__version_info__ >= (0, 9) or "--xla_cpu_max_isa=AVX2" in os.getenv("XLA_FLAGS", ""):
        return False
    features = np.show_config(mode="dicts")["SIMD Extensions"]
    present = {*features.get("baseline", ()), *features.get("found", ())}
    return not present.isdisjoint({"AVX512F", "X86_V4"})


MISCOMPILED = _is_miscompiled()
"""Whether this release of jax has the fault, and would use AVX-512 here."""
SAFE_OPTIONS: CompilerOptions = {"xla_cpu_max_isa": "AVX2"} if MISCOMPILED else None
"""The compiler options that avoid it."""

_with_safe_options = jax.make_user_context(False)


def tracing_for_safe_options() -> contextlib.AbstractContextManager[None]:
    """A context for tracing what will be compiled with `SAFE_OPTIONS`."""
    return _with_safe_options(MISCOMPILED)


def is_safe() -> bool:
    """Whether the code that is being traced may hold native loops."""
    return not MISCOMPILED or _with_safe_options.value


def jit_safely(function: Function, static_argnames: str) -> Function:
    """`jax.jit(function)`, which is compiled with `SAFE_OPTIONS` unless it is in another `jit`."""
    jitted = functools.partial(jax.jit, function, static_argnames=static_argnames)
    if not MISCOMPILED:
        return cast(Function, jitted())
    nested, outermost = jitted(), jitted(compiler_options=SAFE_OPTIONS)

    def call(*arguments: Tree, **static: Tree) -> Tree:
        if not _is_compiled_alone():
            return nested(*arguments, **static)
        with tracing_for_safe_options():
            return outermost(*arguments, **static)

    return cast(Function, call)


def _is_compiled_alone() -> bool:
    """Whether a jitted function that is called now is under no transformation but `vmap`."""
    trace = jax.core.trace_ctx.trace  # type: ignore[attr-defined]
    while type(trace).__name__ == "BatchTrace":
        trace = trace.parent_trace
    return type(trace).__name__ == "EvalTrace" and not jax.config.jax_disable_jit
