"""All the tuning for XLA: hints and thresholds. None of them changes what is computed."""

import contextlib
from typing import TypeVar

import jax
from jax import Array, lax

Tree = TypeVar("Tree")

NATIVE_LOOPS = jax.__version_info__ >= (0, 12, 1)
"""Whether XLA on a CPU compiles most loops to native code unasked, and heeds `materialise`."""
LOOPS_BY_REQUEST = jax.__version_info__ <= (0, 12, 2)
"""Whether `native.py` has been tested with this release."""
NATIVE_ENTRIES = 2**18
"""The largest array that a native loop may compute. Past that, XLA's threads are faster."""
COPIED_ENTRIES = 200
"""The largest table that a step may copy at less cost than it takes to prevent that."""
SPREAD_ENTRIES = 2**15
"""From this many entries in a step's tables on, XLA would spread their writes over threads."""
LIBRARY_REDUCTION = 4096
"""From this many entries on, XLA hands a reduction to a library, which no native loop can call."""

UNROLLED = 8
"""The most rows or columns that a small solver or reduction spells out, in place of a loop."""
UNROLLED_PRODUCT = 20
"""The same for a product or a comparison of rows, whose steps are cheaper to compile."""
ROWS_AT_ONCE = 4
"""Past that, the rows that a product adds in one pass."""
WRITES_AT_ONCE = 4
"""The writes in each turn of a loop that stands for a scatter."""
REWRITTEN = 32
"""In a batch, the most entries of a table that a write passes over. Past that it scatters."""
SELECTED = 16
"""In lanes, the most entries among which a lookup selects. Past that it gathers."""
HOISTED_ENTRIES = 32
"""The largest random draw of a step that is made ahead for its whole block."""
GAMMA_IN_PIECES = 256
"""From this many gamma draws on, separate passes overlap their iterations better than one."""
PAIRED_WORDS = 16
"""From this many random blocks on, one loop that gives both their words is faster than two."""
RETRIES_SCATTERED = 64
"""From this many retries in a round on, a scatter stores them faster than a pass over all draws."""

LANES = 64
"""The seeds in a group. LLVM unrolls a much shorter loop over them, and leaves it scalar."""
LANE_STATES = 10
"""The most states of a model that gains from lanes. More fill the vectors on their own."""
LANE_DRAWS = 256
"""The same limit on its transitions, S A S, for an agent whose plans draw at random."""
LANE_BYTES = 2**16
"""The largest state of a run in lanes, so that a group stays in the processor's caches."""
LANE_NUMBERS = 10
"""The most numbers that a Q-learner in lanes keeps for a pair, since it gathers each of them."""
FEWEST_IN_LANES = 48
"""The fewest seeds for which a group, with its other lanes idle, beats one seed at a time."""

FUSED_STEPS = 10
"""On an accelerator, the most steps or stages that a loop spells out. Each adds to compile time."""
FUSED_ROWS = 64
"""The same for a pass over the rows of a table, which then fuses into one kernel."""
FUSED_OPERATIONS = 5000
"""The most operations that the turns which are spelled out may hold in all."""
FUSED_RETRIES = 4
"""The rounds of rejection sampling that an accelerator makes before the host asks if it is done."""

_for_runs = jax.make_user_context(False)
_for_lanes = jax.make_user_context(False)
_for_accelerator = jax.make_user_context(False)


def tracing_for_runs() -> contextlib.AbstractContextManager[None]:
    """A context in which `for_runs` is true. JAX keeps what it traces there apart."""
    return _for_runs(True)


def for_runs() -> bool:
    """Whether the code that is being traced is part of a run, whose rounding may change.

    That of a random model should not, since a checkpoint would then warn of another model.
    """
    return _for_runs.value


def tracing_for_lanes() -> contextlib.AbstractContextManager[None]:
    """A context in which `for_lanes` is true. JAX keeps what it traces there apart."""
    return _for_lanes(True)


def for_lanes() -> bool:
    """Whether the code that is being traced will run with many seeds in the vector lanes."""
    return _for_lanes.value


def tracing_for_accelerator(it_is: bool = True) -> contextlib.AbstractContextManager[None]:
    """A context in which `for_accelerator` is `it_is`. JAX keeps what it traces there apart."""
    return _for_accelerator(it_is)


def for_accelerator() -> bool:
    """Whether the code that is being traced will run in lockstep, where each kernel has a cost."""
    return _for_accelerator.value


def materialise(tree: Tree) -> Tree:
    """`tree`, computed once and stored, apart from whatever reads it.

    XLA otherwise fuses a function into each of its readers. A costly one is then repeated, and one
    that is fused into a reduction loses its vector instructions.
    """
    return lax.optimization_barrier(tree)


def materialise_in_lanes(tree: Tree) -> Tree:
    """`materialise(tree)` in lanes, where a lookup is a costly selection; elsewhere, `tree`."""
    return materialise(tree) if for_lanes() else tree


def materialise_on_cpu(tree: Tree) -> Tree:
    """`materialise(tree)`, except on an accelerator, where that would be one more kernel."""
    return tree if for_accelerator() else materialise(tree)


def materialise_flat(table: Array) -> Array:
    """`materialise(table)` by one loop over its entries, since its rows may not fill a vector."""
    if _goes_by_rows(table.shape):
        return materialise(table)
    return materialise(table.ravel()).reshape(table.shape)


def as_table(entries: Array, shape: tuple[int, ...]) -> Array:
    """`entries.reshape(shape)`, computed apart if `materialise_flat` would go row by row."""
    return (materialise(entries) if _goes_by_rows(shape) else entries).reshape(shape)


def _goes_by_rows(shape: tuple[int, ...]) -> bool:
    # In one loop over a table, older XLA gathers the entries if a row's length is a power of 2.
    return not (NATIVE_LOOPS or for_lanes() or for_accelerator()) and shape[-1].bit_count() == 1
