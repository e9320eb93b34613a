import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from jaxucb.numerics import xla
from jaxucb.numerics.bits import to_normal
from jaxucb.numerics.elementary import log_of_positive

pytestmark = pytest.mark.quick

EPSILON = np.finfo(np.float32).eps


def test_every_normal_draw_of_a_run_is_within_rounding_of_its_quantile():
    levels = np.arange(2**23, dtype=np.uint32)
    with xla.tracing_for_runs():
        drawn = np.asarray(jax.jit(lambda words: to_normal(words, jnp.float32))(levels << 9))
    np.testing.assert_allclose(drawn, special.ndtri((levels + 0.5) / 2**23), rtol=6 * EPSILON)
    np.testing.assert_array_equal(drawn, -drawn[::-1])


def test_the_logarithm_of_a_run_is_within_rounding_over_the_whole_range():
    finite = np.finfo(np.float32)
    near_one = np.arange(*np.float32([0.5, 2]).view(np.int32), 7, np.int32).view(np.float32)
    x = np.concatenate([near_one, np.geomspace(finite.tiny, 3e38, 10**5), [1, finite.max]])
    x = x.astype(np.float32)
    with xla.tracing_for_runs():
        found, slope = jax.jit(lambda x: jax.jvp(log_of_positive, (x,), (x,)))(x)
    np.testing.assert_allclose(found, np.log(x.astype(float)), rtol=2 * EPSILON)
    np.testing.assert_allclose(slope[x < 1e37], 1, rtol=2 * EPSILON)
