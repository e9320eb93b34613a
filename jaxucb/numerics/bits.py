"""Counter-based random bits: Threefry-2x32 with 20 rounds, the cipher behind `jax.random`.

It is written out because `jax.random` discards half of each block, does not fuse on CPU in older
releases, and changes its streams with flags and versions. These streams depend on the key alone.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxucb.numerics.elementary import normal_quantile
from jaxucb.numerics.xla import materialise

RandomBits = tuple[Array, Array]

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


@jax.jit
def threefry(secret: RandomBits, left: ArrayLike, right: ArrayLike) -> RandomBits:
    """Two independent random uint32 arrays for each pair of counters."""
    schedule = (*secret, secret[0] ^ secret[1] ^ _PARITY)
    x, y = jnp.uint32(left) + secret[0], jnp.uint32(right) + secret[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = x ^ ((y << np.uint32(rotation)) | (y >> np.uint32(32 - rotation)))
        x, y = x + schedule[group % 3], y + schedule[(group + 1) % 3] + np.uint32(group)
    return x, y


def hashed(secret: RandomBits, left: ArrayLike, right: ArrayLike) -> RandomBits:
    """`threefry`, computed once however often it is read; XLA would redo it for each reader."""
    return materialise(threefry(secret, left, right))


def key_to_bits(key: Array) -> RandomBits:
    """The two words of a key. Those of a key from `fold_in` are themselves random bits."""
    data = jax.random.key_data(key)
    words = data[..., 0], data[..., -1]
    # Other generators' keys are longer; no part of them may be ignored.
    for position in range(1, data.shape[-1] - 1):
        words = threefry(words, data[..., position], position)
    return words


def bits_to_key(words: RandomBits) -> Array:
    """The `jax.random` key that holds these words."""
    return jax.random.wrap_key_data(jnp.stack(words, axis=-1), impl="threefry2x32")


def fold_in(key: Array, counter: ArrayLike, stream: ArrayLike = 0) -> Array:
    """An independent key for each counter and stream.

    Args:
        key: the key to derive from.
        counter, stream: integer scalars.

    Returns:
        A key.
    """
    return bits_to_key(hashed(key_to_bits(key), counter, stream))


def random_bits(key: Array, shape: tuple[int, ...], stream: ArrayLike = 0) -> RandomBits:
    """Two arrays of random uint32. Use a key for this or for `fold_in`, not both."""
    counters = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return threefry(key_to_bits(key), counters, stream)


def to_uniform(word: Array, dtype: DTypeLike) -> Array:
    """A random word as a uniform draw strictly between 0 and 1."""
    digits = min(jnp.finfo(dtype).nmant, 31)
    kept = (word >> np.uint32(32 - digits)).astype(jnp.int32)
    return (kept.astype(dtype) + 0.5) * 2.0**-digits


def to_normal(word: Array, dtype: DTypeLike) -> Array:
    """A random word as a standard normal draw."""
    return normal_quantile(to_uniform(word, dtype))
