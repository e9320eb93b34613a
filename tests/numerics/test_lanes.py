"""Each rule of the seeds-last batching, against `jax.vmap`."""

import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxucb.numerics.batching import batch_count, batched_cond
from jaxucb.numerics.groups import in_groups
from jaxucb.numerics.lanes import in_lanes
from jaxucb.numerics.reductions import reduce_together
from jaxucb.numerics.rollouts import roll_out
from jaxucb.numerics.tables import Table
from jaxucb.testing.programs import unoptimised_jit
from tests.x64 import x64

pytestmark = pytest.mark.quick
WIDTH = 7


def slices(x, i):
    big = jnp.tile(x, (8, 1))
    return (
        lax.dynamic_slice(x, i[:2], (1, 1)),
        lax.dynamic_slice(x, (i[0], 1), (2, 3)),
        lax.dynamic_slice(big, (9 * i[0], i[1]), (3, 2)),
        lax.dynamic_update_slice(x, x[:1] * 2, (i[0], 0)),
        lax.dynamic_update_slice(x, x[:2, :2] * 2, i[:2]),
        lax.dynamic_update_slice(big, x[:1, :1] * 2, (9 * i[0], i[1])),
        lax.dynamic_update_slice(big, x * 2, (2, 0)),
    )


def gathers(x, i):
    modes = [(x.at[i].get(mode=m), x.at[i, i[::-1]].get(mode=m)) for m in ("clip", "fill")]
    return modes, x[0][i], x[:, i], x[::2], jnp.take_along_axis(x, i[None], 1), (x > 0)[i[0], i[1]]


def scatters(x, i):
    results = []
    for table, mode in itertools.product((x, jnp.tile(x, (3, 1))), ("drop", "clip")):
        results += [
            table.at[i[0], i[1]].set(x[0, 0], mode=mode),
            table.at[i[0], i[1]].add(3, mode=mode),
            table.at[i, i[::-1]].add(x[0, :3], mode=mode),
            table.at[i].add(x[:3], mode=mode),
            table.at[i[2]].set(x[1], mode=mode),
            table.at[:, i[0]].max(1, mode=mode),
            table.at[i[0], 0].apply(jnp.negative, mode=mode),
        ]
    return results


def reductions(x, i):
    big = jnp.tile(x, (7, 1)) + i[0]
    together = reduce_together(("max", big.T), ("sum", big.T))
    return (
        big.sum(),
        big.max(0),
        big.min(1),
        (big > 0).any(),
        x[:0].sum() + i[0].max(),
        big.argmax(0),
        together,
    )


def loops(x, i):
    count = lax.while_loop(lambda c: c[0] < i[0], lambda c: (c[0] + 1, c[1] + x), (0, x * 0))
    shared = lax.while_loop(
        lambda c: c[0] < 3, lambda c: (c[0] + 1, c[2], x[0]), (0, *jnp.ones((2, 5)))
    )
    scanned = lax.scan(lambda c, row: ((c[1], row + i[1]), c), (jnp.ones(5),) * 2, x, reverse=True)
    branch = lax.switch(i[0], [jnp.negative, jnp.abs, jnp.ones_like], x)

    def add_until(limit, row):
        return lax.while_loop(lambda c: c[0] < limit, lambda c: (c[0] + 1, c[1] + row), (0, row))

    nested = jax.vmap(add_until)(i, x[:3, :3])
    return count, shared, scanned, branch, nested, batched_cond(i[1] > 1, lambda y: y + i[2], x)


def others(x, i):
    keys = jax.vmap(jax.random.key)(i)
    key = lax.dynamic_index_in_dim(keys, i[0], keepdims=False)
    drawn = jax.random.poisson(key, 3.0), jax.random.randint(key, (2,), 0, 9)
    shaped = jnp.stack([x.T, x.T + i[0]], 1), jnp.concatenate([x, x[:1] * i[1]]), jnp.pad(x, 1)
    return drawn, shaped, jax.nn.relu(x), x.sort(), x @ x.T, x.cumsum(0), lax.clamp(0, i, 2)


def edges(x, i):
    before = -1 - abs(i)
    return (
        jnp.take(x, before, axis=0, mode="clip"),
        lax.dynamic_update_slice(x, x[:1] * 2, (before[0] - 4, 0)),
        lax.dynamic_update_slice(x[0, 0], x[1, 1] + i[0], ()),
        x.at[:].add(i[0]),
        x[0, 0].at[()].add(i[0]),
        x[0].at[i[:0]].set(1),
        lax.reduce(x, 5.0, lambda a, b: jnp.maximum(a, b), (0,)),
        (1j * x[0])[i[0]],
    )


@pytest.mark.parametrize("function", [slices, gathers, scatters, reductions, loops, others, edges])
def test_lanes_give_what_vmap_does(function):
    rng = np.random.default_rng(0)
    # Whole numbers add up exactly in any order, and the indices run past both ends.
    tables = np.float32(rng.integers(-9, 9, (4, 5, WIDTH)))
    indices = rng.integers(-2, 7, (3, WIDTH), np.int32)

    @unoptimised_jit
    def both(*batched):
        results = []
        for varies in [(True, True), (True, False), (False, True)]:
            arrays = [a if flag else a[..., 0] for a, flag in zip(batched, varies, strict=True)]
            mapped = jax.vmap(function, [-1 if flag else None for flag in varies], -1)
            results.append((in_lanes(function, varies, *arrays), mapped(*arrays)))
        return results

    for ours, theirs in both(tables, indices):
        chex.assert_trees_all_equal(ours, theirs)


def test_an_index_of_64_bits_does_not_wrap_into_range():
    def function(x, i):
        added = lax.scatter_add(x, i[None], x[1], lax.ScatterDimensionNumbers((), (0,), (0,)))
        return lax.dynamic_slice(x, [i], [1]), added

    with x64(True):
        indices = jnp.array([2**32, -(2**32), 1])
        lanes = unoptimised_jit(lambda *arrays: in_lanes(function, [False, True], *arrays))
        read, added = jax.device_get(lanes(jnp.arange(3), indices))
    np.testing.assert_array_equal(read, [[2, 0, 1]])
    np.testing.assert_array_equal(added.T, [[0, 1, 2], [0, 1, 2], [0, 2, 2]])


def test_a_count_over_the_batch_is_one_number():
    counts = in_lanes(lambda x: batch_count(x > 4), [True], jnp.arange(WIDTH))
    np.testing.assert_array_equal(counts, [2] * WIDTH)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("sizes", [(3, 2, 5), (2, 0, 1)])
def test_groups_serve_nested_vmaps(width, sizes):
    def function(a, b, c):
        return {"sum": a + 10 * b + c.sum(), "constant": jnp.ones(2)}

    def nested(function):
        inner = jax.vmap(jax.vmap(function, (None, 0, 0)), (0, None, None))
        return jax.jit(jax.vmap(inner, (None, 0, None)))

    first, second, third = sizes
    arrays = jnp.arange(second), jnp.arange(first * third).reshape(first, third), jnp.eye(third, 2)
    ours = nested(lambda *arrays: in_groups(function, function, lambda _: width, *arrays))(*arrays)
    chex.assert_trees_all_equal(ours, nested(function)(*arrays))


def test_a_rollout_defers_only_what_no_step_reads():
    def step(slot, tables):
        counted, read, filled, ordered, total = tables
        at = (slot * 7 % 5,)
        return (
            counted.add(at, slot).add((1,), 1),
            read.add(at, 1),
            filled.fill(at, at[0] + 1),
            ordered.set(at, slot),
            total + read.get(at),
        )

    start = expected = (*[Table.zeros((40,), jnp.int32)] * 4, jnp.int32(0))
    for slot in range(13):
        expected = step(jnp.int32(slot), expected)

    def rolled(tables):
        return roll_out(20, lambda slot, _: slot != 13, lambda *a: (step(*a), None), tables)[0]

    chex.assert_trees_all_equal(jax.jit(rolled)(start), expected)
    (loop,) = [line for line in jax.make_jaxpr(rolled)(start).eqns if line.primitive.name == "scan"]
    assert sum(var.aval.shape == (40,) for var in loop.outvars) == 2
