"""Dirichlet posteriors of large models, at a cost that follows the successors seen.

A draw from Dirichlet(n + alpha) is a draw over the successors seen and one more outcome, of weight
sum(alpha), whose share is spread by Dirichlet(alpha). With alpha = 1/S, that is a stick broken at
uniform points, each piece going to a uniform state (Sethuraman, 1994).

Each random number is tied to its pair and successor, so how counts are stored changes no draw.
"""

from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, UInt32

from jaxucb.agents.parts.hubs import HubKernel, by_part
from jaxucb.agents.parts.kernel import CompactKernel, Kernel
from jaxucb.agents.parts.sets import by_row
from jaxucb.agents.parts.sparse import SparseKernel
from jaxucb.numerics import samplers
from jaxucb.numerics.bits import fold_in, random_bits, to_uniform
from jaxucb.numerics.reductions import reduce_rows
from jaxucb.numerics.xla import materialise
from jaxucb.typing import Key, Scalar

PIECES = 32
"""The stick's pieces. The last takes all that is left, which misplaces 2^-32 of it on average."""

# The shape drawn in place of a count of zero, which would cost the sampler retries for nothing.
_NEVER_REJECTED = 1e6


def draw_seen(
    counts: Kernel, outside: Float[Array, "*H S A"], key: Key, inflation: Scalar = 1.0
) -> tuple[Kernel, Float[Array, "*H S A"]]:
    """Draw each row from Dirichlet((counts, outside) / inflation).

    Args:
        counts: the transitions seen.
        outside: [S, A] positive weights of one more outcome.
        key: the draw's randomness.
        inflation: divides every weight.

    Returns:
        The masses of the successors seen, stored as `counts` is, and the [S, A] masses left.
    """

    @by_part
    def draw(part: Kernel, key: Key, pair: Array, log_outside: Array) -> tuple[Kernel, Array]:
        if isinstance(part, SparseKernel):
            seen, states = part.masses, part.states
        else:
            seen = part.weights
            states = lax.broadcasted_iota(jnp.uint32, seen.shape, seen.ndim - 2)
        pair = jnp.broadcast_to(by_row(pair), seen.shape)
        shapes = jnp.where(seen > 0, seen / inflation, _NEVER_REJECTED)
        logs = jnp.where(seen > 0, samplers.log_gamma(key, shapes, (pair, states)), -jnp.inf)
        top = reduce_rows(lambda row: row, logs, combine=jnp.maximum).reshape(log_outside.shape)
        top = jnp.maximum(top, log_outside)
        masses, left = materialise((jnp.exp(logs - by_row(top)), jnp.exp(log_outside - top)))
        total = left + reduce_rows(lambda row: row, masses).reshape(left.shape)
        field = "masses" if isinstance(part, SparseKernel) else "weights"
        return part.replace(**{field: masses / by_row(total)}), left / total

    pairs = jnp.arange(outside.size, dtype=jnp.uint32).reshape(outside.shape)
    log_outside = samplers.log_gamma(fold_in(key, 0), outside / inflation)
    return draw(counts, fold_in(key, 1), pairs, log_outside)


def break_sticks(lengths: Float[Array, "*H S A"], key: Key) -> SparseKernel:
    """Spread each pair's mass in `lengths` by Dirichlet(1/S, ..., 1/S), over `PIECES` states."""
    *stages, states, actions = lengths.shape

    def cut(left: Array, piece: Array) -> tuple[Array, tuple[Array, UInt32[Array, "..."]]]:
        for_share, for_state = materialise(random_bits(key, left.shape, piece))
        kept = jnp.where(piece < PIECES - 1, left * to_uniform(for_share, left.dtype), 0)
        return kept, (left - kept, for_state % np.uint32(states))

    pieces = lax.scan(cut, lengths.reshape(*stages, -1), jnp.arange(PIECES, dtype=jnp.uint32))[1]
    masses, landed = (jnp.moveaxis(table, 0, -2) for table in pieces)
    return SparseKernel(masses, landed, (states, actions))


def draw_rows(counts: Kernel, visits: Float[Array, "*H S A"], key: Key) -> Kernel:
    """Draw each row from Dirichlet(counts + 1/S). `visits` gives the pairs' shape and type."""
    seen, unseen = draw_seen(counts, jnp.ones_like(visits), fold_in(key, 0))
    return cast(Kernel, break_sticks(unseen, fold_in(key, 1)).added_to(seen))


class SmoothedKernel(CompactKernel):
    """The mean of Dirichlet(counts + 1/S).

    Attributes:
        counts: the transitions seen.
        visits: [S, A], their sums.
    """

    counts: Kernel | HubKernel
    visits: Float[Array, "*H S A"]

    @property
    def pairs(self) -> tuple[int, int]:
        """The shape (S, A) of every result."""
        return self.counts.pairs

    @property
    def weights(self) -> Float[Array, "*H S SA"]:
        return (self.counts.weights + 1 / self.pairs[0]) / by_row(self.visits + 1)

    def expect(self, values: Float[Array, "S"]) -> Float[Array, "S A"]:
        return (self.counts.expect(values) + values.mean()) / (self.visits + 1)
