"""Checksums that tell a table that was only rounded otherwise from another table.

The same key gives a random model other last bits on another device, or under another release.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_BLOCKS = 128
# Blocks are copied to float64 in pieces of about this size, or one at a time.
_PIECE_ENTRIES = 2**16
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# Of a block's Euclidean length.
_TOLERANCE = 1e-5
# Tiny entries come from exponentials and differences, and are only as exact as the larger ones.
_LEAST_TOLERANCE = 2e-7


class TableChecksum(NamedTuple):
    """A weighted sum of each block of a table's entries, and how far rounding can move it."""

    sums: Float[np.ndarray, " block"]
    slack: Float[np.ndarray, " block"]

    def matches(self, sums: Float[np.ndarray, " block"] | list[float], times: float = 1) -> bool:
        """Whether a table of the same shape has these sums, within so many `times` the slack."""
        return bool(np.isclose(sums, self.sums, rtol=0, atol=times * self.slack).all())


def table_checksum(table: Float[np.ndarray, "*shape"]) -> TableChecksum:
    """The checksum of a table. Checkpoints store its sums, so their weights must never change."""
    count = min(table.size, _BLOCKS)
    width, longer = divmod(table.size, count)
    first, rest = np.split(table.ravel(), [longer * (width + 1)])
    places = np.arange(width + 1)
    # No two are equal, so that moving an entry shows, and none is small, so that changing one does.
    weights = np.where(places % 2, -1, 1) * (1 - places * _GOLDEN_RATIO % 1 / 2)
    pieces = [
        _sums_and_lengths(piece, weights[: piece.shape[1]])
        for blocks in (first.reshape(-1, width + 1), rest.reshape(-1, width))
        for piece in np.array_split(blocks, 1 + min(blocks.size // _PIECE_ENTRIES, _BLOCKS))
    ]
    sums, lengths = np.concatenate(pieces, axis=1)
    return TableChecksum(sums, _TOLERANCE * lengths + _LEAST_TOLERANCE * min(lengths.max(), 1))


def _sums_and_lengths(
    blocks: Float[np.ndarray, "block entry"], weights: Float[np.ndarray, " entry"]
) -> Float[np.ndarray, "2 block"]:
    entries, finite = blocks.astype(np.float64), np.isfinite(blocks)
    # An infinite entry must not hide the others of its block.
    sums = np.where(finite, entries, entries > 0) @ weights
    return np.stack([sums, np.linalg.norm(np.where(finite, entries, 0), axis=1)])
