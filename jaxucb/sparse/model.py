"""The sparse model."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxucb.arrays import require_size
from jaxucb.mdp import MDP, plain
from jaxucb.sparse.table import SparseTable


class SparseMDP(MDP):
    """An `MDP` that stores only the transitions that can happen. It is never staged.

    `from_entries`, `from_function`, the importers and the built-in environments make one when a
    model is large. Its planners and its simulation cost time and memory in proportion to its
    entries. `transitions` and `transition_rewards` are made afresh each time that they are read.

    Attributes:
        table: the successors of each pair, and their probabilities.
        slot_rewards: means laid out like the table's slots, if they depend on the next state.
    """

    # As class variables, these two of `MDP`'s fields are no longer leaves.
    transitions: ClassVar = property(  # type: ignore[misc, assignment]
        lambda self: _filled(self.table, self.table.probabilities, None)
    )
    transition_rewards: ClassVar = property(  # type: ignore[misc, assignment]
        lambda self: (
            _filled(self.table, self.slot_rewards, self.reward_range)
            if self.pays_by_successor
            else None
        )
    )
    table: SparseTable
    slot_rewards: Float[Array, "R K"] | None

    _coupled = ("table", "slot_rewards")
    _derived = ("transitions", "transition_rewards")
    _reward_parts = "slot_rewards"

    def __init__(self) -> None:
        raise TypeError("make a SparseMDP with jaxucb.from_entries(..., sparse=True)")

    @property
    def states(self) -> int:
        """The number of states, S."""
        return self.table.states

    @property
    def actions(self) -> int:
        """The number of actions, A."""
        return self.table.actions

    @property
    def pays_by_successor(self) -> bool:
        """Whether the mean reward depends on the next state."""
        return self.slot_rewards is not None

    @property
    def operator(self) -> SparseTable:
        """The table."""
        return self.table

    def dense(self) -> MDP:
        """The same model with [S, A, S] tables."""
        return plain(self)


def _filled(table: SparseTable, by_slot: Array, bounds: Array | None) -> Float[Array, "... S A S"]:
    """The dense table of these values. Impossible transitions get the lower bound, or else 0."""
    batch = by_slot.shape[:-2]
    require_size(*batch, table.states, table.actions, table.states)
    scatter = _scatter
    for _ in batch:
        scatter = jax.vmap(scatter)
    with jax.ensure_compile_time_eval():
        return scatter(table, by_slot, bounds)


@jax.jit
def _scatter(table: SparseTable, by_slot: Array, bounds: Array | None) -> Float[Array, "S A S"]:
    columns = jnp.where(table.probabilities == 0, table.states, table.successors)
    full = jnp.full((table.pairs, table.states), 0 if bounds is None else bounds[0], by_slot.dtype)
    full = full.at[table.row_pairs()[:, None], columns].set(by_slot, mode="drop")
    return full.reshape(table.states, table.actions, table.states)
