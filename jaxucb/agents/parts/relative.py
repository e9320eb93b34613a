"""The planner for the average reward."""

from collections.abc import Callable
from typing import ClassVar, Self, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxucb.agents.parts.optimism import Outlook
from jaxucb.agents.parts.planners import Planner
from jaxucb.agents.parts.plans import Backup, Plan
from jaxucb.agents.parts.rules import Doubling, Rule
from jaxucb.agents.protocol import Now, Spec
from jaxucb.checks import check_count, check_scalar
from jaxucb.numerics.reductions import reduce_together
from jaxucb.typing import Count, Scalar

Memory = TypeVar("Memory")
_Carry = tuple[Array, Array, Memory, Array]

_UNDAMPED_SWEEPS = 32
_DAMPING = 0.9
_SMALL_SCALE = 0.01


class RelativeValueIteration(Planner):
    """Value iteration for the average reward, warm-started from the previous plan.

    It stops once the span of the increments is under min(`tolerance`, 1 / sqrt(t)), which bounds
    the greedy policy's loss of gain. After 32 sweeps it moves only nine tenths of the way, which
    changes no solution and makes periodic models converge. With the backup of a confidence set,
    this is extended value iteration.

    If the outlook has a positive `scale` below 0.01, 1 / sqrt(t) is multiplied by 100 `scale`. Such
    radii suit rewards that a penalty has pressed together, which a coarse plan cannot tell apart.

    Attributes:
        tolerance: in normalised rewards.
        max_iterations: the most sweeps in a plan.
    """

    episodic: ClassVar[bool] = False
    rule: Rule = Doubling()
    tolerance: Scalar = 1.0
    max_iterations: Count = 100_000

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(
            tolerance=check_scalar("tolerance", self.tolerance, least=0),
            max_iterations=check_count("max_iterations", self.max_iterations),
        )

    def at(self, spec: Spec, outlook: Outlook, step: Int[Array, ""]) -> Self:
        if not hasattr(outlook, "scale"):
            return self
        share = jnp.min(jnp.asarray(outlook.scale, spec.dtype)) / _SMALL_SCALE
        finer = share * lax.rsqrt(step.astype(spec.dtype) + 1)
        # Increments are up to 1, so their rounding is a floor.
        finer = jnp.maximum(finer, 16 * jnp.finfo(spec.dtype).eps)
        finer = jnp.where((share > 0) & (share < 1), finer, jnp.inf)
        return self.replace(tolerance=jnp.minimum(self.tolerance, finer))

    def next_values(self, spec: Spec, q_values: Float[Array, "S A"]) -> Float[Array, "S"]:
        """The [S] values that a sweep ends with."""
        return self.greedy.values(spec, q_values)

    def solve(self, spec: Spec, backup: Backup, previous: Plan, now: Now) -> Plan:
        values, q_values, converged = self.converge(spec, backup, previous, now)
        return self.conclude(spec, q_values, values, converged, now)

    def converge(
        self, spec: Spec, backup: Backup, previous: Plan, now: Now
    ) -> tuple[Float[Array, "S"], Float[Array, "S A"], Bool[Array, ""]]:
        """The values that the last sweep read, its Q-values, and whether it met the tolerance."""

        def sweep(values: Array, _: Array) -> tuple[Array, Array]:
            q_values = jnp.where(spec.available, backup(now.stage, values), -jnp.inf)
            return self.next_values(spec, q_values), q_values

        return self.iterate(sweep, previous.values, previous.q_values, now)

    def conclude(
        self,
        spec: Spec,
        q_values: Float[Array, "S A"],
        values: Float[Array, "S"],
        converged: Bool[Array, ""],
        now: Now,
    ) -> Plan:
        """The plan that is greedy in the last sweep's `q_values`, which it made from `values`."""
        _, decision = self.greedy.decide(spec, q_values, None, now)
        return self.greedy.plan(spec, decision, now.key, converged)._replace(values=values)

    def iterate(
        self,
        sweep: Callable[[Array, Memory], tuple[Array, Memory]],
        values: Float[Array, "S"],
        memory: Memory,
        now: Now,
    ) -> tuple[Float[Array, "S"], Memory, Bool[Array, ""]]:
        """Repeat `sweep`, which maps [S] values and a memory to the next ones.

        Returns:
            The values that the last sweep read, its memory, and whether it met the tolerance.
        """
        tolerance = jnp.minimum(self.tolerance, lax.rsqrt(now.step.astype(values.dtype) + 1))
        rounding = 4 * jnp.finfo(values.dtype).eps

        def advance(carry: _Carry[Memory]) -> _Carry[Memory]:
            sweeps, values, memory, _ = carry
            best, memory = sweep(values, memory)
            change = best - values
            moved = jnp.where(sweeps < _UNDAMPED_SWEEPS, best, values + _DAMPING * change)
            most, least, top, floor = reduce_together(
                ("max", change), ("min", change), ("max", values), ("min", moved)
            )
            # Large values cannot resolve increments below their own rounding.
            excess = most - least - jnp.maximum(tolerance, rounding * top)
            return sweeps + 1, jnp.where(excess < 0, values, moved - floor), memory, excess

        def unfinished(carry: _Carry[Memory]) -> Array:
            return (carry[0] < self.max_iterations) & (carry[-1] >= 0)

        start = jnp.int32(0), values, memory, jnp.zeros((), values.dtype)
        _, values, memory, excess = lax.while_loop(unfinished, advance, start)
        return values, memory, excess < 0
