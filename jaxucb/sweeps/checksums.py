"""Checksums that tell a table that was only rounded otherwise from another table.

The same key gives a random model other last bits on another device, or under another release.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_BLOCKS = 128
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# Of a block's Euclidean length. A sampler's rounding can reach a quarter of this.
_TOLERANCE = 1e-5
# Tiny entries come from exponentials and differences, and are only as exact as the larger ones.
_LEAST_TOLERANCE = 2e-7


class TableChecksum(NamedTuple):
    """A weighted sum of each block of a table's entries, and how far rounding can move it."""

    sums: Float[np.ndarray, " block"]
    slack: Float[np.ndarray, " block"]

    def matches(self, sums: Float[np.ndarray, " block"] | list[float]) -> bool:
        """Whether a table of the same shape with these sums is this one, but for rounding."""
        return bool(np.isclose(sums, self.sums, rtol=0, atol=self.slack).all())


def table_checksum(table: Float[np.ndarray, "*shape"]) -> TableChecksum:
    """The checksum of a table. Checkpoints store its sums, so their weights must never change."""
    blocks = np.array_split(table.ravel(), min(table.size, _BLOCKS))
    places = np.arange(len(blocks[0]))
    # No two are equal, so that moving an entry shows, and none is small, so that changing one does.
    weights = np.where(places % 2, -1, 1) * (1 - places * _GOLDEN_RATIO % 1 / 2)
    sums, lengths = np.empty((2, len(blocks)))
    for number, block in enumerate(blocks):
        entries = block.astype(np.float64)
        finite = np.isfinite(entries)
        # An infinite entry must not hide the others of its block.
        sums[number] = np.where(finite, entries, entries > 0) @ weights[: len(block)]
        lengths[number] = np.linalg.norm(entries[finite])
    return TableChecksum(sums, _TOLERANCE * lengths + _LEAST_TOLERANCE * min(lengths.max(), 1))
