import contextlib

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxucb.numerics import bits, samplers, xla
from tests.x64 import x64

pytestmark = pytest.mark.quick
KEY = jax.random.key(0)
COUNT = 200_000


@pytest.fixture(params=["alone", "in a run"])
def anywhere(request):
    """A run computes its draws in another way."""
    with xla.tracing_for_runs() if request.param == "in a run" else contextlib.nullcontext():
        yield


def test_threefry_is_the_cipher_of_jax_random():
    secret, counters = np.uint32([123, 456]), np.arange(16, dtype=np.uint32) * 0x10000001
    ours = np.concatenate(bits.threefry(tuple(secret), counters[:8], counters[8:]))
    np.testing.assert_array_equal(ours, jax.extend.random.threefry_2x32(secret, counters))


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_every_word_of_a_key_counts(impl):
    size = jax.random.key_data(jax.random.key(0, impl=impl)).size
    keys = jax.random.wrap_key_data(jnp.eye(size + 1, size, dtype=jnp.uint32), impl=impl)
    assert len(np.unique(np.stack(bits.key_to_bits(keys), 1), axis=0)) == size + 1


def test_the_extreme_words_give_finite_draws():
    words = jnp.uint32([0, 2**32 - 1])
    assert 0 < bits.to_uniform(words, jnp.float32)[0] < bits.to_uniform(words, jnp.float32)[1] < 1
    np.testing.assert_allclose(bits.to_normal(words, jnp.float32), [-5.29, 5.29], atol=0.01)


def test_normal():
    assert stats.kstest(samplers.normal(KEY, (COUNT,), jnp.float32), "norm").pvalue > 1e-3


@pytest.mark.parametrize("shape", [1e-6, 0.02, 0.5, 0.999, 1, 2.5, 40, 1e4, 1e8])
def test_gamma(shape, anywhere):
    logs = np.float64(samplers.log_gamma(KEY, jnp.full(COUNT, shape, jnp.float32)))
    # Logs near 18 are spaced a fiftieth of a deviation apart: spread each over its interval.
    logs += np.spacing(np.float32(abs(logs))) * np.random.default_rng(0).uniform(-0.5, 0.5, COUNT)
    assert stats.kstest(logs, stats.loggamma(shape).cdf).pvalue > 1e-3


def test_gamma_retries_keep_each_entry_its_own_shape():
    shapes = np.float32([0.1, 1, 1.5, 7, 300] * 5)
    logs = jax.vmap(samplers.log_gamma, (0, None))(jax.random.split(KEY, 8000), shapes)
    ranks = stats.loggamma(shapes).cdf(np.float64(logs))
    assert stats.kstest(ranks.ravel(), "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(ranks.T) - np.eye(25)).max() < 0.05


def test_gamma_in_float64():
    with x64():
        logs = samplers.log_gamma(KEY, jnp.full(COUNT, 0.3))
    assert logs.dtype == np.float64
    assert stats.kstest(np.asarray(logs), stats.loggamma(0.3).cdf).pvalue > 1e-3


def test_gamma_of_zero_and_invalid_shapes(anywhere):
    logs = samplers.log_gamma(KEY, jnp.tile(jnp.float32([0, np.nan, -1, np.inf]), COUNT // 4))
    np.testing.assert_array_equal(logs, np.tile([-np.inf, np.nan, np.nan, np.nan], COUNT // 4))


@pytest.mark.parametrize("concentration", [1e-6, 1 / 5, 1e8])
def test_dirichlet_moments(concentration, anywhere):
    table = jnp.full((5, 40_000), concentration, jnp.float32)
    rows = np.float64(samplers.dirichlet(KEY, table, axis=-2)).T
    law = stats.dirichlet(np.full(5, concentration))
    np.testing.assert_allclose(rows.sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(rows.mean(0), law.mean(), atol=4 * np.sqrt(law.var()[0] / 40_000))
    np.testing.assert_allclose(rows.var(0), law.var(), rtol=0.05)


def test_beta():
    sample = samplers.beta(KEY, jnp.full(COUNT // 2, 0.7), jnp.full(COUNT // 2, 12.0))
    assert stats.kstest(sample, stats.beta(0.7, 12).cdf).pvalue > 1e-3


@pytest.mark.parametrize("outcomes", [1, 2, 8, 9, 131])
def test_categorical_gives_each_outcome_its_share_of_the_words(outcomes):
    rng = np.random.default_rng(outcomes)
    probabilities = rng.random(outcomes) * (rng.random(outcomes) < 0.7)
    probabilities[outcomes // 2] = 1
    probabilities /= probabilities.sum()
    words = np.linspace(0, 2**32 - 1, COUNT).astype(np.uint32)
    table = samplers.integer_cdf(jnp.float32(probabilities))
    drawn = jax.jit(jax.vmap(samplers.categorical, (0, None)))(words, table)
    shares = np.bincount(drawn, minlength=outcomes) / COUNT
    np.testing.assert_allclose(shares, probabilities, atol=2 / COUNT)
    assert not shares[probabilities == 0].any()


def test_a_rare_outcome_after_a_likely_one_keeps_its_probability():
    table = np.int64(samplers.integer_cdf(jnp.float32([1 - 1e-6, 1e-6])))
    assert (table[1] - table[0]) / 2**31 == pytest.approx(1e-6, rel=1e-3)


@pytest.mark.parametrize(("size", "counted"), [(5, False), (2048, False), (700, True)])
def test_an_accelerator_retries_its_gamma_draws_to_the_same_ends(size, counted):
    shapes = jnp.resize(jnp.array([1.0, 0.01, 1.0, 0.0, 30.0]), size)
    counters = (jnp.arange(size, dtype=jnp.uint32),) * 2 if counted else None
    keys = jax.random.split(KEY, 40)

    def draws():
        return jax.vmap(lambda key: samplers.log_gamma(key, shapes, counters))(keys)

    with xla.tracing_for_accelerator():
        fused = draws()
    assert (fused < np.inf).all()
    np.testing.assert_allclose(fused, draws(), rtol=1e-4, atol=1e-5)


def test_a_run_draws_the_same_gammas_as_a_model_but_for_rounding():
    shapes = jnp.resize(jnp.array([0.02, 1.0, 30.0]), 3000)
    with xla.tracing_for_runs():
        in_pieces = samplers.log_gamma(KEY, shapes)
    np.testing.assert_allclose(in_pieces, samplers.log_gamma(KEY, shapes), rtol=1e-4, atol=1e-4)
