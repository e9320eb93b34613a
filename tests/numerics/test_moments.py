"""Variances from running sums, against two passes in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxucb.numerics import moments

# Means and deviations. A mean square less a squared mean can read only the first in float32.
CASES = np.array([(0.3, 0.2), (1, 3e-5), (0.9995, 2e-4), (0.5, 2e-5), (0.37, 1e-4), (-40, 4e-3)])


def samples(count):
    noise = np.random.default_rng(0).normal(size=(len(CASES), count))
    return np.float32(CASES[:, :1] + CASES[:, 1:] * noise)


def summed(add, sums, *columns):
    return jax.lax.scan(lambda old, row: (add(old, *row), None), sums, columns)[0]


@pytest.mark.quick
@pytest.mark.parametrize("count", [10, 100_000])
def test_a_small_variance_is_read_beside_a_large_mean(count):
    drawn = samples(count)
    sums = jax.vmap(lambda row: summed(moments.add_sample, jnp.zeros((2, 2)), row))(drawn)
    found = jax.jit(moments.sample_variance)(np.full(len(CASES), count, np.int32), sums)
    np.testing.assert_allclose(found, np.float64(drawn).var(axis=1), rtol=0.01)


def test_samples_can_be_taken_out_again():
    drawn = samples(1000)

    def last_hundred(row):
        sums = summed(moments.add_sample, jnp.zeros((2, 2)), row)
        sums = summed(lambda old, x: moments.add_sample(old, x, -1), sums, row[:900])
        return moments.sample_variance(jnp.int32(100), sums)

    found = jax.jit(jax.vmap(last_hundred))(drawn)
    np.testing.assert_allclose(found, np.float64(drawn[:, 900:]).var(axis=1), rtol=0.01)


def test_a_count_that_no_float_holds_and_a_count_of_zero():
    counts = np.int32([2**31 - 65, 0])
    exact = counts[:, None] * np.array([0.9995, 0.9995**2 + 4e-8])
    sums = np.float32(np.stack([exact, exact - np.float32(exact)], axis=-1))
    np.testing.assert_allclose(jax.jit(moments.sample_variance)(counts, sums), [4e-8, 0], rtol=0.01)


def test_weighted_variances():
    drawn, weights = samples(1000), np.float32(2 ** np.linspace(0, 1, 1000))

    def variance(row):
        sums = summed(moments.add_weighted_sample, jnp.zeros((3, 2)), row, weights)
        return moments.weighted_variance(sums)

    expected = [np.cov(np.float64(row), aweights=np.float64(weights), ddof=0) for row in drawn]
    np.testing.assert_allclose(jax.jit(jax.vmap(variance))(drawn), expected, rtol=0.02)
