"""Transition probabilities, as backups see them."""

import abc
from collections.abc import Callable
from typing import Self, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxucb.numerics.loops import repeat
from jaxucb.numerics.products import vecmat
from jaxucb.numerics.tables import gather, lookup
from jaxucb.numerics.xla import FUSED_ROWS, as_table, for_accelerator
from jaxucb.pytree import PyTree, static
from jaxucb.typing import Tree

Carry = TypeVar("Carry")
Terms = TypeVar("Terms")

# Up to here, comparing all pairs of states is faster than sorting them.
_MOST_COMPARED = 512


class Kernel(PyTree):
    """A distribution over next states for each pair.

    Make one with `from_probabilities`, and read it through `expect` or `probabilities`.

    Attributes:
        weights: [S, S * A], or [H, S, S * A] by stage. The next state comes first, so that work
            on all the pairs at once runs along contiguous memory.
        pairs: the shape (S, A) of every result.
    """

    weights: Float[Array, "*H S SA"]
    pairs: tuple[int, int] = static()

    @classmethod
    def from_probabilities(cls, probabilities: Float[ArrayLike, "*H S A S"]) -> Self:
        """Make a kernel from a table that is laid out like a model's `transitions`.

        Args:
            probabilities: [S, A, S] or [H, S, A, S], with the next state last.

        Returns:
            The kernel. This is a transpose, so do it once a plan and not in each backup.
        """
        table = jnp.asarray(probabilities)
        if table.ndim not in (3, 4):
            raise ValueError(
                f"probabilities must be [S, A, S] or [H, S, A, S], not {list(table.shape)}"
            )
        *stages, states, actions, successors = table.shape
        return cls(table.reshape(*stages, -1, successors).swapaxes(-1, -2), (states, actions))

    @property
    def probabilities(self) -> Float[Array, "*H S A S"]:
        """The kernel as [S, A, S] or [H, S, A, S], with the next state last."""
        weights = self.weights
        return weights.swapaxes(-1, -2).reshape(*weights.shape[:-2], *self.pairs, -1)

    def expect(self, values: Float[Array, "S"]) -> Float[Array, "S A"]:
        """The mean of [S] `values` at the next state, [S, A]."""
        return as_table(vecmat(values, self.weights), self.pairs)

    def variance(self, values: Float[Array, "S"]) -> Float[Array, "S A"]:
        """The variance of [S] `values` at the next state, [S, A]."""
        mean = self.expect(values).ravel()
        return self.mean(lambda value: (value - mean) ** 2, values).reshape(self.pairs)

    def of_state(self, state: Int[Array, ""]) -> Float[Array, "S A"]:
        """The weights of one state's pairs, by next state and then by action."""
        actions = self.pairs[1]
        return lax.dynamic_slice_in_dim(self.weights, state * actions, actions, axis=1)

    def mean(self, function: Callable[[Array], Terms], values: Float[Array, "S"]) -> Terms:
        """The [S * A] means of `function(value)`, a pytree whose leaves may differ by pair."""
        nothing = zeros_like_terms(function, lookup(self.weights, 0))
        return self.fold(lambda sums, p, v: add_terms(sums, p, function(v)), nothing, values)

    def fold(
        self,
        step: Callable[[Carry, Array, Array], Carry],
        start: Carry,
        values: Float[Array, "S"],
        *,
        best_first: bool = False,
        unroll: int = 1,
    ) -> Carry:
        """Apply `step(carry, probability, value)` for each next state, on [S * A] rows.

        A CPU takes `unroll` states in each pass over the carry, which is slower to compile.
        """
        weights, order = self.weights, descending(values) if best_first else None
        if order is not None and for_accelerator():
            # One gather for all the rows, since each would take a kernel for its indices.
            weights, values, order = gather(weights, order), gather(values, order), None

        def visit(position: Array, carry: Carry) -> Carry:
            state = position if order is None else lookup(order, position)
            return step(carry, lookup(weights, state), lookup(values, state))

        if unroll > 1 and not for_accelerator():
            return lax.fori_loop(0, len(values), visit, start, unroll=unroll)
        return repeat(len(values), visit, start, FUSED_ROWS)

    def best_case(
        self, values: Float[Array, "S"], most_mass: Callable[[Array], Array]
    ) -> Float[Array, "S A"]:
        """The largest mean of `values` when a set of mass p may be given up to `most_mass(p)`.

        `most_mass` maps [S * A] to [S * A] and is concave and non-decreasing, so that only the sets
        of the best few states bind.
        """

        def descend(
            carry: tuple[Array, Array, Array], probability: Array, value: Array
        ) -> tuple[Array, Array, Array]:
            mean, mass, previous = carry
            mean -= jnp.maximum(1 - most_mass(mass), 0) * (previous - value)
            return mean, mass + probability, value

        top, zeros = values.max(), jnp.zeros(self.weights.shape[1], values.dtype)
        loss, _, _ = self.fold(descend, (zeros, zeros, top), values, best_first=True)
        return (top + loss).reshape(self.pairs)


class CompactKernel(PyTree):
    """Stands in for a `Kernel` without holding its table.

    A subclass has `pairs`. Whatever it does not override goes through the dense table, at its cost.
    """

    @property
    @abc.abstractmethod
    def weights(self) -> Float[Array, "*H S SA"]:
        """The dense kernel's weights. Use them once a plan, not in each backup."""

    @abc.abstractmethod
    def expect(self, values: Float[Array, "S"]) -> Float[Array, "S A"]:
        """As `Kernel.expect`."""

    probabilities = Kernel.probabilities
    variance = Kernel.variance
    of_state = Kernel.of_state
    mean = Kernel.mean
    fold = Kernel.fold
    best_case = Kernel.best_case

    def replace(self, **changes: Tree) -> Self:
        """A copy with some fields changed. New `weights` make a dense `Kernel`."""
        if "weights" in changes:
            return cast(Self, Kernel(changes["weights"], cast(Kernel, self).pairs))
        return super().replace(**changes)


def zeros_like_terms(function: Callable[[Array], Terms], row: Array) -> Terms:
    """A row of zeros for each leaf that `function` returns."""
    return jax.tree.map(lambda _: jnp.zeros_like(row), jax.eval_shape(function, row))


def add_terms(sums: Terms, probability: Array, terms: Terms) -> Terms:
    """`sums + probability * terms`, leaf by leaf."""
    return jax.tree.map(lambda partial, term: partial + probability * term, sums, terms)


def descending(values: Array) -> Array:
    """The states from best to worst."""
    index = jnp.arange(len(values), dtype=jnp.int32)
    if len(values) > _MOST_COMPARED:
        return lax.sort_key_val(-values, index)[1]

    def count_ahead(other: Array, rank: Array) -> Array:
        value = lookup(values, other)
        return rank + ((value > values) | ((value == values) & (other < index)))

    rank = repeat(len(values), count_ahead, jnp.zeros_like(index), FUSED_ROWS)
    return jnp.zeros_like(index).at[rank].set(index, mode="promise_in_bounds")
