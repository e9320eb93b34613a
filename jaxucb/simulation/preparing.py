"""From a model to its environment, which means solving it."""

import functools
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import jax
from jax import Array

from jaxucb.checks import is_traced
from jaxucb.numerics.sharding import per_device
from jaxucb.pytree import PyTree
from jaxucb.simulation.environment import Environment
from jaxucb.typing import CompilerOptions


class Solver(NamedTuple):
    """A jitted function from a model to its environment, and how best to compile it on its own.

    Attributes:
        solve: that function.
        compiler_options: for `jax.jit`, or None.
    """

    solve: Callable[..., Environment]
    compiler_options: CompilerOptions = None


@functools.singledispatch
def solver_for(model: object) -> Solver:
    """The solver of a model. Each family registers one, and refuses a batch of models here.

    The choice may depend on concrete values, such as which transitions are zero, so the solver
    keeps under `jit` what only they can show.

    Args:
        model: one model, or an `Environment`.

    Returns:
        The `Solver` that `prepare` applies to it.
    """
    if not isinstance(model, Environment):
        hint = f": make one, as in {model.__name__}()" if isinstance(model, type) else ""
        raise ValueError(
            "expected a model such as a jaxucb.MDP, or a jaxucb.Environment, "
            f"not {type(model).__name__}{hint}"
        )
    return Solver(_unchanged)


@jax.jit
def _unchanged(environment: Environment) -> Environment:
    return environment


def prepare(model: PyTree) -> Environment:
    """Solve a model and ready it for simulation.

    `run`, `start` and `advance` call this, and also accept its result in place of the model, so
    that a large model need be solved only once.

    Args:
        model: an `MDP` or a model of another family. An `Environment` is returned as it is.

    Returns:
        The model's `Environment`, which holds the `model` and its exact `solution`.
    """
    if isinstance(model, Environment):
        return model
    solve, options = solver_for(model)
    # `jit` takes options only at the top level, and this may be within the caller's.
    if options and not is_traced(model) and not jax.config.jax_disable_jit:
        solve = solve.lower(model).compile(options)  # type: ignore[attr-defined]
        return solve(model)
    return per_device(solve)(model)


# The last model, with whether x64 was on and its environment. The entry goes when the model does.
_last: WeakKeyDictionary[PyTree, tuple[bool, Environment]] = WeakKeyDictionary()


def prepare_or_reuse(model: PyTree) -> Environment:
    """`prepare(model)`, which is shared with the previous call if that had the same model."""
    # NumPy tables could be changed in place.
    immutable = isinstance(model, PyTree) and all(
        isinstance(leaf, Array) for leaf in jax.tree.leaves(model)
    )
    if not immutable or isinstance(model, Environment):
        return prepare(model)
    x64, last = jax.config.jax_enable_x64, _last.get(model)
    if last and last[0] == x64:
        return last[1]
    environment = prepare(model)
    if not is_traced(environment):
        _last.clear()
        _last[model] = x64, environment
    return environment
