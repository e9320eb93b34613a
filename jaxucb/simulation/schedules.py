"""The ways to run a batch of seeds. Each is the control flow around one step function.

Sequential runs one seed after another, each with real branches. Lockstep suits an accelerator: all
seeds take a block of steps together, and one that must plan pauses until enough others must too.
Lanes is lockstep for a few seeds at a time, in the vector lanes of a CPU.
"""

import abc
import functools
from collections.abc import Callable
from typing import ClassVar, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxucb.checks import check_choice
from jaxucb.numerics.batching import batch_count, batch_max, batched_cond, broadcast_to_batch
from jaxucb.numerics.bits import RandomBits, threefry
from jaxucb.numerics.derivatives import all_tangents, forward_only, real_jvp, real_tangents
from jaxucb.numerics.groups import in_groups
from jaxucb.numerics.hoisting import with_draws_ahead
from jaxucb.numerics.rollouts import roll_out
from jaxucb.numerics.tables import lookup
from jaxucb.numerics.xla import FEWEST_IN_LANES, LANES, tracing_for_accelerator, tracing_for_runs
from jaxucb.typing import Tree

Carry = TypeVar("Carry")
Output = TypeVar("Output")
Condition = Callable[[Carry], Array]
Change = Callable[[Carry], Carry]
BitsBySlot = Callable[[Array], RandomBits]

SCHEDULES = ("sequential", "lanes", "lockstep")

# Seeds wait to plan until one in this many does, which idles each for half that share of the run.
_QUORUM = 8
_NO_REVERSE_MODE = (
    "a run has no reverse-mode derivative, since the lengths of its loops depend on the data. "
    "jax.jacfwd gives its derivative with every discrete choice held; the planners have both"
)


class Schedule(abc.ABC):
    """The control flow of one seed, as it is to be batched.

    Attributes:
        block: the most steps in one `scan_block`.
        rolls_out: whether it gains from taking a block's steps first, and learning afterwards.
    """

    block: ClassVar[int]
    rolls_out: ClassVar[bool]

    @abc.abstractmethod
    def random_bits(self, seed: RandomBits, stream: int, first: Array, slots: int) -> BitsBySlot:
        """A stream's random bits at each slot of the block that starts at step `first`."""

    @abc.abstractmethod
    def broadcast(self, carry: Carry) -> Carry:
        """`carry`, with a copy for each seed of whatever the batch shares."""

    @abc.abstractmethod
    def is_active(self, live: Array, due: Array) -> Array:
        """Whether a `live` seed goes on now, if it may be `due` to plan, or pauses for a block."""

    @abc.abstractmethod
    def align(self, live: Array, stage: Array) -> tuple[Array, Array]:
        """Whether a `live` seed goes on now, and its stage, which all that go on then share."""

    @abc.abstractmethod
    def cond(self, condition: Array, change: Change[Carry], carry: Carry) -> Carry:
        """Apply `change` if `condition` holds."""

    @abc.abstractmethod
    def while_loop(self, condition: Condition[Carry], change: Change[Carry], carry: Carry) -> Carry:
        """Apply `change` while `condition` holds. Where it does not, `change` must be harmless."""

    @abc.abstractmethod
    def while_loop_or_yield(
        self, condition: Condition[Carry], change: Change[Carry], carry: Carry
    ) -> Carry:
        """As `while_loop`, but free to return sooner: the caller will call again."""

    @abc.abstractmethod
    def scan_block(
        self,
        slots: int,
        ready: Callable[[Array, Carry], Array],
        step: Callable[[Array, Carry], tuple[Carry, Tree]],
        carry: Carry,
    ) -> tuple[Carry, Tree]:
        """Apply `step` to slots 0, 1, ... until `ready` fails, which it does after `slots`.

        It returns the carry and, if the schedule `rolls_out`, each slot's other result.
        """


class Sequential(Schedule):
    """One seed at a time."""

    block = 256
    # A processor already overlaps one step's update with the next step.
    rolls_out = False

    def random_bits(self, seed: RandomBits, stream: int, first: Array, slots: int) -> BitsBySlot:
        # Drawn all at once, they vectorise.
        left, right = threefry(seed, first + jnp.arange(slots, dtype=jnp.int32), stream)
        return lambda slot: (lookup(left, slot), lookup(right, slot))

    def broadcast(self, carry: Carry) -> Carry:
        return carry

    def is_active(self, live: Array, due: Array) -> Array:
        return live

    def align(self, live: Array, stage: Array) -> tuple[Array, Array]:
        return live, stage

    def cond(self, condition: Array, change: Change[Carry], carry: Carry) -> Carry:
        return lax.cond(condition, change, lambda same: same, carry)

    def while_loop(self, condition: Condition[Carry], change: Change[Carry], carry: Carry) -> Carry:
        return lax.while_loop(condition, change, carry)

    while_loop_or_yield = while_loop

    def scan_block(
        self,
        slots: int,
        ready: Callable[[Array, Carry], Array],
        step: Callable[[Array, Carry], tuple[Carry, Tree]],
        carry: Carry,
    ) -> tuple[Carry, Tree]:
        lighter = with_draws_ahead(lambda *both: step(*both)[0], slots, carry)
        _, carry = lax.while_loop(
            lambda both: ready(*both),
            lambda both: (both[0] + 1, lighter(*both)),
            (jnp.int32(0), carry),
        )
        return carry, None


class Lockstep(Schedule):
    """All seeds together, with the changes of those that wait masked out."""

    block = 128
    rolls_out = True

    def random_bits(self, seed: RandomBits, stream: int, first: Array, slots: int) -> BitsBySlot:
        # A GPU hashes a word faster than it could store and fetch it.
        return lambda slot: threefry(seed, first + slot, stream)

    def broadcast(self, carry: Carry) -> Carry:
        # `vmap` would find that out by tracing each of the nested loops several times over.
        return broadcast_to_batch(carry)

    def is_active(self, live: Array, due: Array) -> Array:
        # A plan for one seed costs as much as for all, and among thousands one is always due.
        return live & (~due | (batch_count(live & due) >= batch_count(live) // _QUORUM))

    def align(self, live: Array, stage: Array) -> tuple[Array, Array]:
        # A table is then read by one slice, not a gather. Seeds meet at the end of an episode.
        latest = batch_max(jnp.where(live, stage, 0))
        return live & (stage == latest), latest

    def cond(self, condition: Array, change: Change[Carry], carry: Carry) -> Carry:
        return batched_cond(condition, change, carry)

    def while_loop(self, condition: Condition[Carry], change: Change[Carry], carry: Carry) -> Carry:
        return lax.while_loop(lambda current: batch_count(condition(current)) > 0, change, carry)

    def while_loop_or_yield(
        self, condition: Condition[Carry], change: Change[Carry], carry: Carry
    ) -> Carry:
        return change(carry)

    def scan_block(
        self,
        slots: int,
        ready: Callable[[Array, Carry], Array],
        step: Callable[[Array, Carry], tuple[Carry, Tree]],
        carry: Carry,
    ) -> tuple[Carry, Tree]:
        return roll_out(slots, ready, step, carry)


class Lanes(Lockstep):
    """Lockstep for a group of seeds in a CPU's vector lanes."""

    random_bits = Sequential.random_bits
    broadcast = Sequential.broadcast


def scheduled(
    simulate: Callable[..., Output],
    schedule: str | None,
    gains: Callable[[], bool],
    *arguments: Tree,
) -> Output:
    """`simulate(schedule, *arguments)`, by the named schedule or else the platform's own.

    `gains` says whether a large batch on a CPU is faster in lanes.
    """
    check_choice("schedule", schedule, (None, *SCHEDULES))
    simulated = jax.custom_jvp(functools.partial(_on_platform, simulate, schedule, gains))

    @simulated.defjvp
    def with_tangents(primals: Tree, tangents: Tree) -> tuple[Output, Output]:
        # Differentiating inside the schedule lets `jacfwd` batch its tangents as it would seeds.
        def forward(schedule: Schedule, *both: Tree) -> Output:
            return real_jvp(functools.partial(simulate, schedule), *both)

        results = simulated(*primals)
        found = _on_platform(forward, schedule, lambda: False, primals, real_tangents(tangents))
        return results, all_tangents(results, forward_only(found, _NO_REVERSE_MODE))

    return simulated(*arguments)


def _on_platform(
    simulate: Callable[..., Output],
    schedule: str | None,
    gains: Callable[[], bool],
    *arguments: Tree,
) -> Output:
    leaves, structure = jax.tree.flatten(arguments)

    def by(schedule: Schedule) -> Callable[..., Output]:
        def flat(*leaves: Array) -> Output:
            with tracing_for_runs():
                return simulate(schedule, *jax.tree.unflatten(structure, leaves))

        return flat

    def width(seeds: int) -> int:
        chosen = schedule is None and seeds >= FEWEST_IN_LANES and gains()
        return LANES if chosen or schedule == "lanes" else 1

    def lockstep(*leaves: Array) -> Output:
        with tracing_for_accelerator():
            return by(Lockstep())(*leaves)

    on_cpu = functools.partial(in_groups, by(Sequential()), by(Lanes()), width)
    if schedule == "lockstep":
        return lockstep(*leaves)
    # Where there is no accelerator, its schedule need not even be traced.
    if schedule is not None or jax.default_backend() == "cpu":
        return on_cpu(*leaves)
    return lax.platform_dependent(*leaves, cpu=on_cpu, default=lockstep)
