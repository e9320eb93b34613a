import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxucb
from jaxucb.numerics import avx512, xla
from jaxucb.numerics.jaxprs import ELEMENTWISE, nested_equations
from jaxucb.numerics.native import with_native_loops
from tests.x64 import x64

pytestmark = [
    pytest.mark.quick,
    pytest.mark.skipif(not xla.LOOPS_BY_REQUEST, reason="this jax is left to choose for itself"),
]


@pytest.fixture(autouse=True)
def with_safe_options():
    with avx512.tracing_for_safe_options():
        yield


def compiled(function, *arrays):
    """The results with native loops, and whether a loop is left outside every kernel."""
    program = jax.jit(with_native_loops(function)).lower(*arrays).compile(avx512.SAFE_OPTIONS)
    return program(*arrays), dispatched_loops(program)


def dispatched_loops(program):
    text = program.as_text()
    bodies = {m[1]: m[0] for m in re.finditer(r"^(?:ENTRY )?%(\S+) \(.*?^}", text, re.M | re.S)}

    def count(name):
        lines = [line for line in bodies[name].splitlines()[1:] if "small_call" not in line]
        called = [name for line in lines for name in re.findall(r"%([\w.-]+)", line)]
        return sum(" while(" in line for line in lines) + sum(map(count, set(called) & set(bodies)))

    return count(re.search(r"^ENTRY %(\S+)", text, re.M)[1])


def thrice(body):
    return lambda start, turns: lax.fori_loop(0, turns, lambda _, x: body(x), start)


def everything(x):
    """Each primitive that may be in a kernel, on the largest array that it may reduce."""
    words, key = (
        lax.bitcast_convert_type(jnp.float32(x), jnp.uint32) % 99,
        jax.random.key(x.argmax()),
    )
    unary = (abs, jnp.ceil, lax.erf_inv, jnp.exp, jnp.expm1, jnp.floor, jnp.log, jnp.log1p)
    unary += (lax.logistic, jnp.negative, jnp.round, lax.rsqrt, jnp.sign, jnp.sqrt, jnp.square)
    unary += (lax.stop_gradient, jnp.tanh, jnp.isfinite, jnp.copy, jnp.cumsum, jnp.flip)
    binary = (lax.add, lax.div, lax.eq, lax.ge, lax.gt, lax.le, lax.lt, lax.max, lax.min, lax.mul)
    binary += (lax.ne, lax.pow, lax.rem, lax.sub, jnp.logaddexp)
    bitwise = (lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lax.shift_left)
    bitwise += (lax.shift_right_arithmetic, lax.shift_right_logical)
    reductions = (jnp.sum, jnp.max, jnp.min, jnp.prod, jnp.any, jnp.all, jnp.argmin)
    square = x[:9].reshape(3, 3)
    terms = [
        *(function(x) for function in (*unary, *reductions, lax.cummax, lax.cummin)),
        *(function(x, x[::-1] + 1) for function in binary),
        *(function(words, words % 3) for function in bitwise),
        *(function(words) for function in (lax.clz, lax.population_count, jnp.invert)),
        *(x**3, lax.clamp(0.2, x, 0.7), lax.reduce_precision(x, 8, 10), x[words], x[words[0]]),
        *(jnp.pad(x, 1), jnp.tile(square, 2), square.T, jnp.stack([x, x]), jnp.append(x, x)),
        *(*jnp.split(square, 3), *jnp.unstack(square), lax.optimization_barrier(x)),
        *(x.at[words].add(x), x.at[words[:1]].set(1), lax.dynamic_update_slice(x, x[:2], [3])),
        lax.reduce(x, 0.0, lambda a, b: a + b + 0, [0]),
        lax.cond(x[0] > 0.5, jnp.exp, jnp.log, x),
        lax.platform_dependent(x, cpu=jnp.exp, default=jnp.sort),
        jax.random.uniform(jax.random.split(jax.random.fold_in(key, 1))[0], (5,)),
        jax.random.key_data(key) % 7,
    ]
    return [term.astype(x.dtype) for term in terms]


@pytest.mark.parametrize("wide", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_supported_primitive_gives_the_same_in_a_kernel(wide):
    def loop(rows):
        return lax.map(everything, rows)

    rows = np.random.default_rng(0).uniform(0.1, 0.9, (3, xla.LIBRARY_REDUCTION - 1))
    with x64(wide):
        rows = jnp.asarray(rows)
        found, dispatched = compiled(loop, rows)
        expected = jax.jit(loop)(rows)
        used = {each.primitive.name for each in nested_equations(jax.make_jaxpr(loop)(rows).eqns)}
    assert dispatched == 0
    assert ELEMENTWISE - used == {"add_any"}
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "body",
    [
        jnp.sort,
        lambda x: x / x.sum(),
        lambda x: (x.reshape(64, 64) @ x.reshape(64, 64)).ravel() / 64,
        lambda x: x + jnp.tile(x, 1 + xla.NATIVE_ENTRIES // x.size)[-x.size :],
        lambda x: x + jax.pure_callback(np.cos, x, x),
    ],
)
def test_an_unsupported_loop_is_left_alone_but_not_the_loops_within_it(body):
    def loop(x, turns):
        return thrice(lambda x: body(thrice(jnp.tanh)(x, turns)))(x, turns)

    x = jnp.linspace(1, 0, xla.LIBRARY_REDUCTION)
    lowered = jax.jit(with_native_loops(loop)).lower(x, 3)
    assert lowered.as_text().count("xla_cpu_small_call") == 1
    (outer,) = jax.make_jaxpr(with_native_loops(loop))(x, 3).eqns[-1:]
    assert outer.primitive.name == "while"
    np.testing.assert_allclose(lowered.compile(avx512.SAFE_OPTIONS)(x, 3), loop(x, 3), rtol=1e-5)


def test_inputs_that_xla_finds_unneeded_constant_or_empty_do_no_harm():
    def loop(x, dead, nothing, only, index, turns):
        def body(_, carry):
            x, dead = carry
            return x + lax.dynamic_slice(only, [index], [1]) + nothing.sum() + fixed, dead + 1

        fixed = jnp.ones_like(x)
        return lax.fori_loop(0, turns, body, (x, dead))[0]

    found, dispatched = compiled(loop, *map(jnp.ones, (xla.NATIVE_ENTRIES, 5, 0, 1)), 7, 3)
    assert dispatched == 0
    np.testing.assert_array_equal(found, 7)
    constant = compiled(
        lambda: loop(*map(jnp.ones, (xla.NATIVE_ENTRIES, 5, 0, 1)), 7, jnp.int32(3))
    )[0]
    np.testing.assert_array_equal(constant, 7)


@pytest.mark.parametrize("mode", ["drop", "clip"])
def test_scatters_match_numpy(mode):
    rng = np.random.default_rng(1)
    rows, columns = rng.integers(0, 7, (2, 40))
    values = rng.integers(1, 9, (40, 3)).astype(np.int32)
    distinct = np.array([[4, 9], [0, 2]])

    def body(table):
        table = table.at[rows, columns].add(values, mode=mode)
        return table.at[distinct].set(values[:4, 0].reshape(2, 2, 1, 1), mode=mode)

    expected = np.zeros((6, 5, 3), np.int32)
    for _ in range(3):
        for row, column, value in zip(rows, columns, values, strict=True):
            if mode == "clip" or (row < 6 and column < 5):
                expected[min(row, 5), min(column, 4)] += value
        for row, value in zip(distinct.ravel(), values[:, 0], strict=False):
            if mode == "clip" or row < 6:
                expected[min(row, 5)] = value
    found, dispatched = compiled(thrice(body), np.zeros_like(expected), 3)
    assert dispatched == 0
    np.testing.assert_array_equal(found, expected)


def test_a_run_with_large_tables_is_one_kernel():
    mdp = jaxucb.prepare(jaxucb.envs.river_swim(60, horizon=20))
    run = jax.jit(lambda key: jaxucb.run(jaxucb.ucbmq(), mdp, key, episodes=10).regret)
    assert dispatched_loops(run.lower(jax.random.key(0)).compile()) == 0


@pytest.mark.parametrize("shape", [(xla.PAIRED_WORDS - 1,), (xla.PAIRED_WORDS,), (3, 5001)])
def test_words_that_are_stored_together_keep_their_values(shape):
    def body(words):
        left, right = xla.materialise((3 * words[0] + words[1], words[0] ^ np.uint32(2**31 + 5)))
        return right, left

    expected = start = tuple(np.random.default_rng(2).integers(0, 2**32, (2, *shape), np.uint32))
    for _ in range(3):
        expected = expected[0] ^ np.uint32(2**31 + 5), 3 * expected[0] + expected[1]
    found, dispatched = compiled(lambda *words: thrice(body)(words[:2], words[2]), *start, 3)
    assert dispatched == 0
    np.testing.assert_array_equal(found, expected)
