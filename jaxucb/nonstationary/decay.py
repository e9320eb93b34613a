"""Forgetting gradually: an estimator whose samples lose weight with age."""

import dataclasses

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxucb.agents.parts import Estimator, Evidence, Kernel, ModelBased, Plan, Statistics, pair_of
from jaxucb.agents.protocol import Agent, Spec, Transition
from jaxucb.nonstationary.timetable import steps_of
from jaxucb.nonstationary.window import check_counting
from jaxucb.numerics.moments import add_weighted_sample, weighted_variance
from jaxucb.numerics.sums import KahanSum
from jaxucb.numerics.tables import Table
from jaxucb.typing import Count

# Below this total weight, a pair counts as untried.
_LEAST_WEIGHT = 0.5


class DecayedStatistics(Statistics):
    """Weighted sums. A sample enters with the weight 2^((its step - `origin`) / the half-life).

    So a step touches only its own entries, and the tables are halved, exactly, once in a half-life.

    Attributes:
        visits: [S, A]; each pair's weight at the last plan, rounded, for the replanning rule.
        successors: [S, S * A, 2], the parts of a `KahanSum` of the weights.
        rewards: [S, A, 3, 2], the same of the weights, weighted rewards and weighted squares.
        arrivals: in episodes, [H, S, 2].
        origin: the last multiple of the half-life at or before the last plan.
    """

    successors: Table
    origin: Int[Array, ""] = dataclasses.field(kw_only=True)


class Decay(Estimator[DecayedStatistics, Evidence]):
    """Gives a sample that is k steps old the weight 2^(-k / `half_life`).

    In episodes, ages count from the start of the sample's episode. A pair's `visits` are the sum of
    its weights, but at least 1; if that sum is below 1/2, the pair is untried again. The estimator
    calls for a plan at each multiple of the half-life. Its counts are always dense.

    Attributes:
        half_life: a whole number of steps. It may be traced.
    """

    half_life: Count

    def __post_init__(self) -> None:
        vars(self)["half_life"] = jnp.maximum(steps_of("half_life", self.half_life), 1)

    def init(self, spec: Spec, *, sparse: bool) -> DecayedStatistics:
        counts = Statistics.empty(spec)

        def sums(table: Table, *more: int) -> Table:
            return Table.zeros((*table.array.shape, *more, 2), spec.dtype)

        assert isinstance(counts.successors, Table)
        return DecayedStatistics(
            counts.visits,
            sums(counts.successors),
            sums(counts.visits, 3),
            counts.arrivals and sums(counts.arrivals),
            origin=jnp.int32(0),
        )

    def update(
        self, spec: Spec, statistics: DecayedStatistics, transition: Transition, plan: Plan
    ) -> DecayedStatistics:
        def added(table: Table, index: tuple[Array, ...], term: Array) -> Table:
            return table.set(index, KahanSum(table.get(index)).add(term).parts)

        weight = self._growth(spec, transition.step - transition.stage - statistics.origin)
        pair, successor = pair_of(spec, transition), transition.next_observation
        reward, row = spec.normalise(transition.reward), pair[-2] * spec.actions + pair[-1]
        rewards, arrivals = statistics.rewards, statistics.arrivals
        return statistics.replace(
            successors=added(statistics.successors, (*pair[:-2], successor, row), weight),
            rewards=rewards.set(pair, add_weighted_sample(rewards.get(pair), reward, weight)),
            arrivals=arrivals and added(arrivals, (transition.stage, successor), weight),
        )

    def due(
        self, spec: Spec, statistics: DecayedStatistics, step: Int[Array, ""]
    ) -> Bool[Array, ""]:
        return step - statistics.origin >= self.half_life

    def before_plan(
        self, spec: Spec, statistics: DecayedStatistics, step: Int[Array, ""]
    ) -> DecayedStatistics:
        halvings = (step - statistics.origin) // self.half_life
        factor, arrivals = jnp.ldexp(jnp.ones((), spec.dtype), -halvings), statistics.arrivals
        halved = statistics.replace(
            successors=Table(factor * statistics.successors.array),
            rewards=Table(factor * statistics.rewards.array),
            arrivals=arrivals and Table(factor * arrivals.array),
            origin=statistics.origin + halvings * self.half_life,
        )
        return halved.replace(visits=Table(jnp.int32(self._visits(spec, halved, step).round())))

    def has_forgotten(self, step: Int[Array, ""]) -> Bool[Array, ""]:
        return jnp.array(True)

    def evidence(self, spec: Spec, statistics: DecayedStatistics, step: Int[Array, ""]) -> Evidence:
        visits, moments = self._visits(spec, statistics, step), _values(statistics.rewards)
        inverse = jnp.where(visits > 0, 1 / jnp.where(visits > 0, moments[..., 0], 1), 0)
        reward, variance = moments[..., 1] * inverse, weighted_variance(statistics.rewards.array)
        arrivals, growth = statistics.arrivals, self._growth(spec, step - statistics.origin)

        def scaled(factor: Array) -> Kernel:
            by_row = factor.reshape(*factor.shape[:-2], 1, -1)
            return Kernel(_values(statistics.successors) * by_row, (spec.states, spec.actions))

        return Evidence(
            spec=spec,
            time=jnp.asarray(step, spec.dtype) + 1,
            visits=visits,
            reward=reward,
            reward_variance=jnp.where((visits > 0) & (spec.noise is not None), variance, 0),
            counts=scaled(visits * inverse),
            kernel=scaled(inverse),
            reached=None if arrivals is None else _values(arrivals) / growth,
        )

    def _growth(self, spec: Spec, steps: Array) -> Float[Array, ""]:
        return jnp.exp2(steps.astype(spec.dtype) / jnp.asarray(self.half_life, spec.dtype))

    def _visits(
        self, spec: Spec, statistics: DecayedStatistics, step: Array
    ) -> Float[Array, "*H S A"]:
        weight = _values(statistics.rewards)[..., 0] / self._growth(spec, step - statistics.origin)
        return jnp.where(weight < _LEAST_WEIGHT, 0, jnp.maximum(weight, 1))


def _values(sums: Table) -> Array:
    """A `KahanSum`'s first part, which is its value rounded once."""
    return sums.array[..., 0]


def decayed(agent: Agent, half_life: Count) -> ModelBased:
    """Let a model-based agent weigh a sample that is k steps old by 2^(-k / `half_life`).

    It plans as before, and also at each multiple of the half-life. No plan is clipped at the one
    before. Every step is counted, even if the plain agent keeps only a pair's first samples.

    Args:
        agent: a `ModelBased` agent whose estimator is `Counts` or `FirstCounts`.
        half_life: a whole number of steps. It may be traced.

    Returns:
        The agent, with `Decay` as its estimator.

    Example:
        >>> river = jaxucb.nonstationary.switching_river(4, every=5000)
        >>> agent = jaxucb.nonstationary.decayed(jaxucb.tsde(), 500)
        >>> bool(jaxucb.run(agent, river, jax.random.key(0), steps=20_000).regret[-1] < 4000)
        True
    """
    return check_counting("decayed", agent).replace(estimator=Decay(half_life))
