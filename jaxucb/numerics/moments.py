"""Running sums of samples and of their squares, from which a small variance can still be read.

A mean square less a squared mean cancels: in float32 it cannot see a deviation below 3e-4 of the
mean. So each product here is split into a part that is exact and a small rest, which lowers that
limit to about 1e-5.
"""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxucb.numerics.sums import KahanSum, two_sum


def _upper_half(x: Array) -> Array:
    """`x` rounded to half its digits. The product of two such numbers is exact."""
    limits = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, limits.nexp, (limits.nmant - 1) // 2)


def _times(head: Array, rest: Array, x: Array) -> tuple[Array, Array]:
    """(head + rest) x, as an exact product and a small rest."""
    upper, upper_x = _upper_half(head), _upper_half(x)
    return upper * upper_x, upper * (x - upper_x) + (head - upper + rest) * x


def _added(sums: Array, *terms: tuple[Array, Array]) -> Array:
    heads, rests = (jnp.stack(column) for column in zip(*terms, strict=True))
    return KahanSum(jnp.stack([sums[:, 0], sums[:, 1] + rests], axis=-1)).add(heads).parts


def add_sample(sums: Float[Array, "2 2"], x: Float[Array, ""], sign: int = 1) -> Array:
    """The parts of the `KahanSum` of x and of x^2, with one more sample; one less if `sign` < 0."""
    zero = jnp.zeros_like(x)
    return _added(sums, (sign * x, zero), _times(sign * x, zero, x))


def add_weighted_sample(
    sums: Float[Array, "3 2"], x: Float[Array, ""], weight: Float[Array, ""]
) -> Array:
    """The parts of the `KahanSum` of w, of w x and of w x^2, with one more sample of weight w."""
    zero = jnp.zeros_like(x)
    first = _times(weight, zero, x)
    return _added(sums, (weight, zero), first, _times(*first, x))


def sample_variance(counts: Int[Array, "*shape"], sums: Float[Array, "*shape 2 2"]) -> Array:
    """The variances, dividing by `counts`, of the samples in `add_sample`'s sums; 0 if none."""
    # A float holds each of these two pieces of a count exactly.
    total = two_sum((counts & -256).astype(sums.dtype), (counts & 255).astype(sums.dtype))
    return _variance(total, sums)


def weighted_variance(sums: Float[Array, "*shape 3 2"]) -> Array:
    """The weighted variances of the samples in `add_weighted_sample`'s sums; 0 if none."""
    return _variance((sums[..., 0, 0], sums[..., 0, 1]), sums[..., 1:, :])


def _variance(total: tuple[Array, Array], sums: Array) -> Array:
    first, second = ((sums[..., power, 0], sums[..., power, 1]) for power in (0, 1))
    weight = jnp.where(total[0] > 0, total[0], jnp.inf)
    centre = _upper_half(first[0] / weight)

    def centred(higher: tuple[Array, Array], lower: tuple[Array, Array]) -> Array:
        """(higher - centre lower) / weight. Its large terms are exact, and cancel first."""
        upper = _upper_half(lower[0])
        large = (higher[0] - centre * upper) - centre * (lower[0] - upper)
        return (large + (higher[1] - centre * lower[1])) / weight

    # These are E[x - c] and E[x (x - c)], and the variance is E[(x - c)^2] - E[x - c]^2.
    offset, product = centred(first, total), centred(second, first)
    return jnp.maximum(product - centre * offset - offset**2, 0)
