"""Running loops on a mesh of devices, under `jax.shard_map` or `vmap` over sharded arrays.

Two things go wrong there by default. `shard_map` refuses a loop whose carry starts as a constant
and then varies between devices. And a loop over a sharded batch is refused, or else repeated in
full on every device.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray, Tracer
from jax.custom_batching import custom_vmap
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import (
    AbstractMesh,
    NamedSharding,
    PartitionSpec,
    auto_axes,
    get_abstract_mesh,
    use_abstract_mesh,
)

from jaxucb.checks import is_key
from jaxucb.typing import Tree

Function = TypeVar("Function", bound=Callable[..., Tree])
# For each enclosing `vmap`, the outermost first: which arrays it maps over.
Batches = tuple[Sequence[bool], ...]


def per_device(function: Function) -> Function:
    """Decorate a function so that, on a mesh, each device runs it on its own share of a batch.

    Without a mesh the function is called as it is.

    Args:
        function: takes pytrees of arrays by position, closes over no traced value, and uses no
            collective operation.

    Returns:
        A function with the same results and derivatives.
    """

    @functools.wraps(function)
    def placed(*arguments: Tree) -> Tree:
        leaves, structure = jax.tree.flatten(arguments)
        mesh = _mesh_of(leaves)
        if mesh.empty:
            return function(*arguments)

        def flat(*leaves: Array) -> Tree:
            return function(*jax.tree.unflatten(structure, leaves))

        local = flat if mesh.are_all_axes_manual else _split_by_vmap(flat, mesh)
        return _as_unvarying(local, leaves) if mesh.manual_axes else local(*leaves)

    return cast(Function, placed)


def _mesh_of(leaves: Sequence[Array]) -> AbstractMesh:
    # Asking for the types of arrays that have no mesh would be a tenth of a short call.
    meshes = [
        jax.typeof(leaf).sharding.mesh
        for leaf in leaves
        if isinstance(leaf, Tracer)
        or (isinstance(leaf, Array) and leaf.committed and isinstance(leaf.sharding, NamedSharding))
    ]
    current = get_abstract_mesh()
    return next((mesh for mesh in (current, *meshes) if not mesh.empty), current)


# The identity, which changes only the mesh axes over which `shard_map` takes an array to vary: from
# those of the scalar type `source` to those of `target`. JAX's own cast can only add axes.
_retype = Primitive("jaxucb_retype")
_retype.def_impl(lambda array, **_: array)
mlir.register_lowering(_retype, lambda _context, array, **_: [array])
batching.defvectorized(_retype)
ad.deflinear2(
    _retype,
    lambda cotangent, _, source, target: [_retype.bind(cotangent, source=target, target=source)],
)


@_retype.def_abstract_eval
def _retyped(array: ShapedArray, *, source: ShapedArray, target: ShapedArray) -> ShapedArray:
    sharding = array.sharding.update(mesh=target.sharding.mesh)
    return target.update(
        shape=array.shape, dtype=array.dtype, weak_type=array.weak_type, sharding=sharding
    )


def _as_unvarying(function: Callable[..., Tree], leaves: Sequence[Array]) -> Tree:
    """`function(*leaves)` under `shard_map`, traced as if all devices held the same arrays."""
    arrays = (jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in leaves)
    flags = (jnp.zeros_like(array, bool, shape=()) for array in arrays)
    constant = jnp.zeros((), bool)
    varying = functools.reduce(jnp.logical_or, flags, constant)
    inside, outside = jax.typeof(constant), jax.typeof(varying)
    if inside == outside:
        return function(*leaves)
    # The selection makes a shared input vary first, so that its gradient is summed over devices.
    inputs = (
        _retype.bind(lax.select(varying, x, x), source=outside, target=inside) for x in leaves
    )
    restore = functools.partial(_retype.bind, source=inside, target=outside)
    return jax.tree.map(restore, function(*inputs))


def _split_by_vmap(function: Callable[..., Tree], mesh: AbstractMesh) -> Callable[..., Tree]:
    """`function`, whose batches are split over the mesh. The compiler places its derivatives."""
    split = jax.custom_jvp(functools.partial(_batched, function, mesh, ()))

    @split.defjvp
    def tangents(primals: tuple[Array, ...], changes: tuple[Array, ...]) -> tuple[Tree, Tree]:
        # A `custom_vmap` has no reverse derivative.
        with use_abstract_mesh(mesh):
            return jax.jvp(function, primals, changes)

    return split


def _batched(
    function: Callable[..., Tree], mesh: AbstractMesh, batches: Batches, *leaves: Array
) -> Tree:
    """`function(*leaves)`, with each enclosing `vmap` moved inside the devices' shares."""

    @custom_vmap
    @jax.jit
    def call(*leaves: Array) -> Tree:
        return _on_shares(function, mesh, batches, leaves)

    @call.def_vmap
    def over_batch(_: int, batched: list[bool], *leaves: Array) -> tuple[Tree, Tree]:
        mapped = jax.vmap(function, [0 if varies else None for varies in batched])
        results = _batched(mapped, mesh, (batched, *batches), *leaves)
        return results, jax.tree.map(lambda _: True, results)

    return call(*leaves)


def _on_shares(
    function: Callable[..., Tree], mesh: AbstractMesh, batches: Batches, leaves: Sequence[Array]
) -> Tree:
    """`function(*leaves)`, whose leading axes are `batches`, with each device taking a share."""
    axes = _mesh_axes(mesh, batches, leaves)

    def spec(mapped: Iterable[bool], among: Sequence[str] = mesh.axis_names) -> PartitionSpec:
        kept = (tuple(name for name in names if name in among) or None for names in axes)
        return PartitionSpec(*itertools.compress(kept, mapped))

    def shared_out(*leaves: Array) -> Tree:
        if not any(axes):
            return function(*leaves)
        return jax.shard_map(
            function,
            in_specs=tuple(spec(batch[i] for batch in batches) for i in range(len(leaves))),
            out_specs=spec(itertools.repeat(True)),
            axis_names={*itertools.chain(*axes), *mesh.auto_axes},
            check_vma=False,
        )(*leaves)

    with use_abstract_mesh(mesh):
        if not mesh.explicit_axes:
            return shared_out(*leaves)
        # Explicit axes would refuse to combine the inputs with constants that have no mesh.
        placement = spec(itertools.repeat(True), mesh.explicit_axes)
        return auto_axes(shared_out, axes=mesh.explicit_axes, out_sharding=placement)(*leaves)


def _mesh_axes(
    mesh: AbstractMesh, batches: Batches, leaves: Sequence[Array]
) -> list[tuple[str, ...]]:
    """For each batch, the mesh axes to split it over.

    An array's type names its explicit axes. It does not name automatic ones, so each of those goes
    to the outermost batch that it divides.
    """
    axes, spare = [], list(mesh.auto_axes)
    for level, batched in enumerate(batches):
        names: tuple[str, ...] = ()
        for index in itertools.compress(range(len(leaves)), batched):
            array, axis = jax.typeof(leaves[index]), sum(outer[index] for outer in batches[:level])
            size, explicit = array.shape[axis], array.sharding.spec[axis] or ()
            names = names or (explicit if isinstance(explicit, tuple) else (explicit,))
        for name in tuple(spare):
            if size % math.prod(mesh.shape[used] for used in (*names, name)) == 0:
                names += (name,)
                spare.remove(name)
        axes.append(names)
    return axes
