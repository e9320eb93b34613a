"""Exact samplers: normal, gamma, beta, Dirichlet and categorical."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxucb.numerics.batching import batch_count
from jaxucb.numerics.bits import (
    RandomBits,
    key_to_bits,
    random_bits,
    threefry,
    to_normal,
    to_uniform,
)
from jaxucb.numerics.elementary import log_of_positive
from jaxucb.numerics.loops import repeat
from jaxucb.numerics.reductions import Combine, larger, reduce_rows
from jaxucb.numerics.tables import gather, lookup
from jaxucb.numerics.xla import (
    FUSED_RETRIES,
    GAMMA_IN_PIECES,
    RETRIES_SCATTERED,
    for_accelerator,
    for_lanes,
    for_runs,
    materialise,
)

# An attempt fails with probability under 0.05, so no retry loop comes near this.
_MOST_RETRIES = 200
# It decides which words a retry gets, so it is no setting to tune.
_COLUMNS = 8
_MOST_ROWS = 32
_CERTAIN = 2**31
_LINEAR_SEARCH = 8


def normal(key: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Standard normal draws.

    Args:
        key: the draws' randomness.
        shape, dtype: of the result.

    Returns:
        An array of independent draws.
    """
    return to_normal(random_bits(key, shape)[0], dtype)


def _attempt_log_gamma(
    key: Array, attempt: ArrayLike, shape: Array, counters: RandomBits | None
) -> Array:
    """One Marsaglia-Tsang proposal for each entry: the log of a gamma draw, or +inf if rejected."""
    # The barriers keep this one vectorised loop, which no neighbour repeats or joins.
    shape = materialise(shape)
    # In float64 XLA vectorises it only in pieces. Lanes fill the vectors at any size.
    many = (for_runs() and shape.size >= GAMMA_IN_PIECES) or for_lanes()
    pieces = many or shape.dtype == jnp.float64
    apart = materialise if pieces else lambda tree: tree

    def words() -> RandomBits:
        if counters is None:
            return random_bits(key, shape.shape, attempt)
        high, low = key_to_bits(key)
        return threefry((high, low + jnp.uint32(attempt)), *counters)

    first, second = apart(words())
    small = shape < 1
    centre = jnp.where(small, shape + 1, shape) - 1 / 3
    t = apart(to_normal(first, shape.dtype)) / jnp.sqrt(9 * centre)
    log_root, log_centre, log_uniform = apart(
        [log_of_positive(x) for x in (1 + t, centre, to_uniform(second, shape.dtype))]
    )
    # The log of the acceptance probability is a tail of log(1 + t)'s series. Subtracting the head
    # cancels catastrophically for huge shapes, whose t is tiny.
    series = -(t**4) * (1 / 4 - t * (1 / 5 - t * (1 / 6 - t * (1 / 7 - t * (1 / 8 - t / 9)))))
    tail = jnp.where(abs(t) < 0.125, series, log_root - t * (1 - t * (1 / 2 - t / 3)))
    # Given acceptance, this is the log of a fresh uniform, which small shapes need.
    margin = log_uniform - 3 * centre * tail
    draw = log_centre + 3 * log_root + jnp.where(small, margin / shape, 0)
    draw = jnp.where((t > -1) & (margin < 0), draw, jnp.inf)
    return materialise(jnp.where((shape >= 0) & (shape < jnp.inf), draw, jnp.nan))


class _Retries(NamedTuple):
    """A table of draws, in which each round retries the last rejected row of each column.

    Attributes:
        retried, fresh, tries: for each column, that row or -1, its new draw, and which try that is.
        rejected: for `_store_entries`, a word for each column with a bit for each rejected row.
    """

    round: Array
    draws: Array
    retried: Array
    fresh: Array
    tries: Array
    rejected: Array | None = None


@jax.jit
def log_gamma(key: Array, shape: Array, counters: RandomBits | None = None) -> Array:
    """Logs of Gamma(shape, 1) draws, which do not underflow. A shape of zero gives -inf.

    Given two uint32 `counters` for each entry, its draw depends on them and not on its position.
    """
    # Few proposals are rejected, so entries stand in columns, and a round retries one a column.
    columns = _COLUMNS * -(-shape.size // (_COLUMNS * _MOST_ROWS))
    padding = (0, -shape.size % columns)
    flat, counters = jax.tree.map(lambda x: jnp.pad(x.ravel(), padding), (shape, counters))
    shapes = flat.reshape(-1, columns)
    first = _attempt_log_gamma(key, 0, flat, counters).reshape(shapes.shape)
    rows = lax.broadcasted_iota(jnp.int32, shapes.shape, 0)
    by_entry = for_accelerator() or columns >= RETRIES_SCATTERED

    def retry(carry: _Retries) -> _Retries:
        # Stored in the round after they are drawn, or older XLA would draw them for every row.
        carry, waiting = (_store_entries if by_entry else _store_rows)(carry, rows)
        entries = jnp.maximum(waiting, 0) * columns + jnp.arange(columns, dtype=jnp.int32)
        shape, own = jax.tree.map(lambda x: gather(x, entries), (flat, counters))
        again = waiting == carry.retried
        tries = carry.round if own is None else jnp.where(again, carry.tries + 1, 1)
        fresh = _attempt_log_gamma(key, tries, shape, own)
        return carry._replace(round=carry.round + 1, retried=waiting, fresh=fresh, tries=tries)

    def unfinished(carry: _Retries) -> Array:
        return (carry.round < _MOST_RETRIES) & (carry.retried.max() >= 0)

    past_the_end = jnp.full(columns, len(shapes), jnp.int32)
    tries = jnp.zeros(() if counters is None else columns, jnp.uint32)
    start = _Retries(jnp.uint32(1), first, past_the_end, shapes[0], tries)
    if by_entry:
        start = start._replace(rejected=reduce_rows(_bit_if_rejected, first, rows))
    if for_accelerator():
        # The whole batch goes on until all are done, since to hold one back would copy its table.
        end = lax.while_loop(
            lambda carry: batch_count(unfinished(carry)) > 0,
            lambda carry: repeat(FUSED_RETRIES, lambda _, carry: retry(carry), carry),
            start,
        )
    else:
        end = lax.while_loop(unfinished, retry, start)
    return end.draws.ravel()[: shape.size].reshape(shape.shape)


def _bit_if_rejected(draw: Array, row: Array) -> Array:
    return (draw == jnp.inf).astype(jnp.uint32) << row.astype(jnp.uint32)


def _store_rows(carry: _Retries, rows: Array) -> tuple[_Retries, Array]:
    """Store the fresh draws in one pass, and find each column's last rejected row, or -1."""

    def if_rejected(draw: Array, row: Array) -> Array:
        return jnp.where(draw == jnp.inf, row, -1)

    draws = jnp.where(rows == carry.retried[None], carry.fresh[None], carry.draws)
    return carry._replace(draws=draws), reduce_rows(if_rejected, draws, rows, combine=jnp.maximum)


def _store_entries(carry: _Retries, rows: Array) -> tuple[_Retries, Array]:
    """As `_store_rows`, but it touches only the entries that were retried."""
    assert carry.rejected is not None
    # Unsigned, -1 is past the end too: its write is dropped, and its bit is shifted out.
    row, columns = carry.retried.astype(jnp.uint32), jnp.arange(rows.shape[1], dtype=jnp.uint32)
    draws = carry.draws.at[jnp.minimum(row, len(rows)), columns].set(carry.fresh, mode="drop")
    rejected = carry.rejected & ~((carry.fresh != jnp.inf).astype(jnp.uint32) << row)
    waiting = _MOST_ROWS - 1 - lax.clz(rejected).astype(jnp.int32)
    return carry._replace(draws=draws, rejected=rejected), waiting


def dirichlet(key: Array, concentration: Array, axis: int = -1) -> Array:
    """Distributions along `axis`. A concentration of zero gets exactly no mass.

    Args:
        key: the draws' randomness.
        concentration: the parameters, with a positive one in each distribution.
        axis: the one along which a draw sums to 1.

    Returns:
        Probabilities, shaped like `concentration`.
    """
    logs = log_gamma(key, concentration)

    def across(table: Array, combine: Combine, reduction: Callable[..., Array]) -> Array:
        if axis == -2 and for_runs() and not for_accelerator():
            return reduce_rows(lambda row: row, table, combine=combine)[..., None, :]
        return reduction(table, axis, keepdims=True)

    # Fused into the sum, the exponential would lose its vector instructions.
    weights = materialise(jnp.exp(logs - across(logs, larger, jnp.max)))
    return weights / across(weights, jnp.add, jnp.sum)


def beta(key: Array, successes: Array, failures: Array) -> Array:
    """Beta(successes, failures) draws.

    Args:
        key: the draws' randomness.
        successes, failures: the parameters, of one shape.

    Returns:
        Independent draws of that shape.
    """
    logs = log_gamma(key, jnp.stack([successes, failures]))
    return jax.nn.sigmoid(logs[0] - logs[1])


def integer_cdf(probabilities: Array) -> Array:
    """Cumulative probabilities along the last axis, as the integers that `categorical` reads.

    Each outcome is rounded to a multiple of 2^-31 on its own and the likeliest takes up the
    slack, so a rare outcome keeps its accuracy and an impossible one is never drawn.
    """
    shares = jnp.round(probabilities * float(_CERTAIN)).astype(jnp.uint32)
    sums = jnp.cumsum(shares, axis=-1, dtype=jnp.uint32)
    likeliest = lax.argmax(shares, shares.ndim - 1, jnp.int32)[..., None]
    outcomes = lax.broadcasted_iota(jnp.int32, shares.shape, shares.ndim - 1)
    return jnp.where(outcomes < likeliest, sums, sums + (np.uint32(_CERTAIN) - sums[..., -1:]))


def categorical(word: Array, table: Array, *row: Array) -> Array:
    """The outcome that a random word picks from `table[row]`, a row of `integer_cdf`."""
    level = word >> np.uint32(1)
    start, count = jnp.int32(0), table.shape[-1]
    while count > _LINEAR_SEARCH:
        half = count // 2
        # The sign of a difference: LLVM may turn a comparison into a branch, mispredicted often.
        above = (level - lookup(table, *row, start + (half - 1))).astype(jnp.int32) >> 31
        start += half & ~above
        count -= half
    passed = [lookup(table, *row, start + offset) <= level for offset in range(count - 1)]
    return sum((flag.astype(jnp.int32) for flag in passed), start)
