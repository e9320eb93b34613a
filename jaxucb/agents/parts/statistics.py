"""Counting experience, and the empirical model that the counts give."""

from typing import Self, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxucb.agents.parts.kernel import Kernel
from jaxucb.agents.parts.sizes import is_large
from jaxucb.agents.parts.sparse import SparseCounts, SparseKernel
from jaxucb.agents.protocol import Spec, Transition
from jaxucb.arrays import require_size
from jaxucb.checks import check_integer, is_traced
from jaxucb.numerics.moments import add_sample, sample_variance
from jaxucb.numerics.sums import KahanSum
from jaxucb.numerics.tables import Table, lookup
from jaxucb.numerics.xla import materialise_on_cpu
from jaxucb.pytree import PyTree
from jaxucb.typing import Count

Tables = TypeVar("Tables")
Kept = TypeVar("Kept", bound="Statistics")


def pair_of(spec: Spec, transition: Transition) -> tuple[Array, ...]:
    """A step's index in a table by pair, with its stage first if the model is staged.

    Args:
        spec: what the agent is told of the model.
        transition: the step.

    Returns:
        (state, action), or (stage, state, action).
    """
    stage = (transition.stage,) if spec.staged else ()
    return (*stage, transition.observation, transition.action)


class EpisodesOnly(ValueError):
    """A part read something that only episodes have."""


class Evidence(PyTree):
    """The empirical model at the time of a plan. Rewards are normalised to [0, 1].

    If the model is staged, the tables have a leading stage axis until `at` picks a stage.

    Attributes:
        spec: what the agent was told of the model.
        time: the number of the next step, from 1, as a float.
        visits: [S, A] counts as floats, zero where a pair is untried.
        reward: [S, A] mean rewards, zero where untried.
        reward_variance: [S, A] variances of the rewards seen, dividing by their number.
        counts: the transitions seen, as a `Kernel` that is not normalised.
        kernel: their frequencies; all zero where a pair is untried.
        reached: in episodes, the counts behind `arrivals`; else None.
        steps_left: once `at` has picked a stage, `remaining`; else None.
    """

    spec: Spec
    time: Float[Array, ""]
    visits: Float[Array, "*H S A"]
    reward: Float[Array, "*H S A"]
    reward_variance: Float[Array, "*H S A"]
    counts: Kernel
    kernel: Kernel
    reached: Float[Array, "*H S"] | None
    steps_left: Float[Array, ""] | None = None

    @property
    def arrivals(self) -> Float[Array, "*H S"]:
        """In episodes, the [S] counts of the states reached from this stage, N'_{h+1}."""
        if self.reached is None:
            raise EpisodesOnly("evidence.arrivals exists only in episodes")
        return self.reached

    @property
    def remaining(self) -> Float[Array, ""]:
        """In episodes, the steps left from this stage, itself included."""
        if self.spec.horizon is None:
            raise EpisodesOnly("evidence.remaining exists only in episodes")
        if self.steps_left is None:
            raise ValueError("this evidence is of all stages: use evidence.at(stage).remaining")
        return self.steps_left

    @property
    def n(self) -> Float[Array, "*H S A"]:
        """max(1, visits), which is safe to divide by."""
        return jnp.maximum(self.visits, 1)

    def expect(self, values: Float[Array, "S"]) -> Float[Array, "S A"]:
        """The empirical mean of [S] `values` at the next state, [S, A]."""
        return self.kernel.expect(values)

    def variance(self, values: Float[Array, "S"]) -> Float[Array, "S A"]:
        """The empirical variance of [S] `values` at the next state, [S, A]."""
        return self.kernel.variance(values)

    def thinned(self) -> Self:
        """The evidence with a sparse `kernel`, if the model is sparse and the counts are not."""
        if self.spec.successors is None or self.spec.hubs or not isinstance(self.kernel, Kernel):
            return self
        return self.replace(kernel=SparseKernel.of(self.kernel, self.spec.successors))

    def pick(self, tables: Tables, stage: Count) -> Tables:
        """One stage of a pytree of tables that were computed from this evidence."""
        if not self.spec.staged:
            return tables
        return jax.tree.map(lambda table: lookup(table, stage), tables)

    def at(self, stage: Count) -> Self:
        """The evidence for one stage of an episode, counted from 0."""
        if self.spec.horizon is None:
            return self
        if self.steps_left is not None:
            raise ValueError("this evidence is already that of one stage, so it takes no .at")
        if not is_traced(stage):
            stage = check_integer("stage", stage, least=0, most=self.spec.horizon - 1)
        names = ("visits", "reward", "reward_variance", "counts", "kernel")
        return self.replace(
            reached=None if self.reached is None else lookup(self.reached, stage),
            steps_left=jnp.asarray(self.spec.horizon - stage, self.spec.dtype),
            **self.pick({name: getattr(self, name) for name in names}, stage),
        )


def _dense_counts(spec: Spec, stages: tuple[int, ...]) -> Table:
    shape = (*stages, spec.states, spec.states * spec.actions)
    try:
        if is_large(spec):
            require_size(*shape)
    except ValueError as error:
        raise ValueError(f"this agent counts every next state of every pair, and {error}") from None
    return Table.zeros(shape, jnp.int32)


class Statistics(PyTree):
    """Exact counts and reward sums, pooled over stages unless the model is staged.

    Attributes:
        visits: [S, A] counts.
        successors: [S, S * A] counts, by next state and then by pair; or `SparseCounts`.
        rewards: the [S, A] normalised rewards or, if they are noisy, the parts of a `KahanSum` of
            them and of their squares.
        arrivals: in episodes, [H, S] counts of the states reached from each stage.
    """

    visits: Table
    successors: Table | SparseCounts
    rewards: Table
    arrivals: Table | None

    @classmethod
    def empty(cls, spec: Spec, *, sparse: bool = False) -> Self:
        """The statistics of no experience: sparse, if that is asked for and the model is."""
        stages = (spec.horizon,) if spec.staged and spec.horizon else ()
        pairs = (*stages, spec.states, spec.actions)
        return cls(
            Table.zeros(pairs, jnp.int32),
            SparseCounts.empty(stages, spec.states, spec.actions, spec.successors, spec.hubs)
            if sparse and spec.successors
            else _dense_counts(spec, stages),
            Table.zeros((*pairs, 2, 2) if spec.noise else pairs, spec.dtype),
            Table.zeros((spec.horizon, spec.states), jnp.int32) if spec.horizon else None,
        )

    def record(self, spec: Spec, transition: Transition, keep: Array | None = None) -> Self:
        """The statistics with one more transition, unless `keep` is given and false."""
        return self._counted(spec, transition, keep, sign=1)

    def forget(self, spec: Spec, transition: Transition, forget: Bool[Array, ""]) -> Self:
        """The statistics without a transition that they have recorded, if `forget` is true."""
        return self._counted(spec, transition, forget, sign=-1)

    def _counted(self, spec: Spec, transition: Transition, keep: Array | None, sign: int) -> Self:
        successor, pair = transition.next_observation, pair_of(spec, transition)
        stages = pair[:-2]
        reward = spec.normalise(transition.reward)
        if spec.noise:
            reward = add_sample(self.rewards.get(pair), reward, sign)
        one = jnp.int32(sign if keep is None else sign * keep)
        if keep is not None:
            reward = jnp.where(keep, reward, self.rewards.get(pair))
        varies = spec.noise is not None or keep is not None
        write = self.rewards.set if varies else self.rewards.fill
        row = transition.observation * spec.actions + transition.action
        return self.replace(
            visits=self.visits.add(pair, one),
            successors=self.successors.add((*stages, row), successor, one)
            if isinstance(self.successors, SparseCounts)
            else self.successors.add((*stages, successor, row), one),
            # A sure reward is not a sum. Its latest value must stay, since tasks may differ in it.
            rewards=write(pair, reward) if spec.noise or sign > 0 else self.rewards,
            arrivals=self.arrivals and self.arrivals.add((transition.stage, successor), one),
        )

    def where(self, chosen: Bool[Array, "*H S A"], other: Kept) -> Kept:
        """`other`, with these visits, successors and rewards at the `chosen` pairs."""

        def pick(mask: Array, ours: Table, theirs: Table) -> Table:
            return Table(jnp.where(mask, ours.array, theirs.array))

        rows, ours = chosen.reshape(*chosen.shape[:-2], -1), self.successors
        moments = (1,) * (self.rewards.array.ndim - chosen.ndim)
        return other.replace(
            visits=pick(chosen, self.visits, other.visits),
            successors=ours.where(rows, cast(SparseCounts, other.successors))
            if isinstance(ours, SparseCounts)
            else pick(rows[..., None, :], ours, cast(Table, other.successors)),
            rewards=pick(chosen.reshape(*chosen.shape, *moments), self.rewards, other.rewards),
        )

    def evidence(self, spec: Spec, step: Count) -> Evidence:
        """The empirical model after `step` steps."""
        visits = self.visits.array.astype(spec.dtype)
        n = jnp.maximum(visits, 1)
        reward, variance = self.rewards.array, jnp.zeros_like(n)
        if spec.noise:
            variance = sample_variance(self.visits.array, reward)
            reward = KahanSum(reward[..., 0, :]).value / n
        inverse = materialise_on_cpu((1 / n).reshape(*n.shape[:-2], 1, -1))

        def scaled(factor: Array) -> Kernel:
            pairs = (spec.states, spec.actions)
            if isinstance(self.successors, SparseCounts):
                return cast(Kernel, self.successors.kernel(factor, pairs))
            return Kernel(self.successors.array.astype(spec.dtype) * factor, pairs)

        return Evidence(
            spec=spec,
            time=jnp.asarray(step, spec.dtype) + 1,
            visits=visits,
            reward=reward,
            reward_variance=variance,
            counts=scaled(jnp.ones((), spec.dtype)),
            kernel=scaled(inverse),
            reached=None if self.arrivals is None else self.arrivals.array.astype(spec.dtype),
        )
