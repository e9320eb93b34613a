"""Compensated sums, which do not drift however many terms they have."""

import functools
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float, Int

from jaxucb.numerics.xla import materialise_on_cpu


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what the rounding lost (Knuth's TwoSum)."""
    rounded = a + b
    from_b = rounded - a
    return rounded, (a - (rounded - from_b)) + (b - from_b)


class KahanSum(NamedTuple):
    """An array of running sums, each held with its own rounding error.

    Attributes:
        parts: along the last axis, the sum and then the rounding error of each part before. In
            float32, two parts keep a sum of 2^31 random terms to rounding, and three keep any.
    """

    parts: Float[Array, "*shape order"]

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dtype: DTypeLike, order: int = 3) -> Self:
        """Sums of no terms, each with `order` parts."""
        return cls(jnp.zeros((*shape, order), dtype))

    @property
    def value(self) -> Float[Array, "*shape"]:
        """The sums, rounded once."""
        return self.parts.sum(axis=-1)

    def add(self, term: ArrayLike) -> "KahanSum":
        """The sums with `term` added."""
        parts = [self.parts[..., position] for position in range(self.parts.shape[-1])]
        lost = jnp.asarray(term)
        for position in range(len(parts) - 1):
            parts[position], lost = two_sum(parts[position], lost)
        parts[-1] += lost
        # Carry upwards, or the lower parts would grow until they lost digits themselves.
        for position in reversed(range(len(parts) - 1)):
            parts[position], parts[position + 1] = two_sum(parts[position], parts[position + 1])
        return KahanSum(jnp.stack(parts, axis=-1))

    def minus(self, other: "KahanSum") -> "KahanSum":
        """The differences, which keep their digits where the two sums nearly cancel."""
        difference = self
        for position in range(other.parts.shape[-1]):
            difference = difference.add(-other.parts[..., position])
        return difference


def exact_dot(counts: Int[Array, "*shape"], values: Float[Array, "*shape"]) -> KahanSum:
    """The sum of the products of non-negative `counts` and `values`, to twice their precision."""
    counts, values = (table.ravel() for table in jnp.broadcast_arrays(counts, values))
    limits = jnp.finfo(values.dtype)
    # Pieces of at most half the digits have products that are exact.
    upper = lax.reduce_precision(values, limits.nexp, limits.nmant // 2)
    masks = 0x7FC00000, 0x003FF800, 0x000007FF
    pieces = [(counts & digits).astype(values.dtype) for digits in masks]
    products = [piece * part for piece in pieces for part in (upper, values - upper)]

    def combine(one: tuple[Array, Array], other: tuple[Array, Array]) -> tuple[Array, Array]:
        rounded, lost = two_sum(one[0], other[0])
        return rounded, lost + (one[1] + other[1])

    zero = jnp.zeros((), values.dtype)
    # Apart from the sum over the entries, this vectorises.
    by_entry = materialise_on_cpu(functools.reduce(combine, [(term, zero) for term in products]))
    return KahanSum(jnp.stack(lax.reduce(by_entry, (zero, zero), combine, [0])))
