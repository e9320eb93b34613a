"""The regret of a run in a model with finitely many pairs, under each criterion.

Whatever can be is computed from integer visit counts at the time of a report. That is exact for
any length of run, and leaves almost nothing to do at each step.
"""

import abc
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxucb.agents.protocol import Transition
from jaxucb.checks import check_returned
from jaxucb.numerics.batching import batched_cond
from jaxucb.numerics.reductions import reduce_rows
from jaxucb.numerics.sums import KahanSum, exact_dot, two_sum
from jaxucb.numerics.tables import Table, lookup
from jaxucb.numerics.xla import for_lanes
from jaxucb.simulation import Metrics, ModelEnvironment, Scene, Status
from jaxucb.simulation.status import first_failure
from jaxucb.tabular.suboptimality import Policy
from jaxucb.typing import Tree

Curves = dict[str, Float[Array, ""]]

_UNKNOWN = -1
# The most roundings of the largest reward by which a solver's gain can be off.
_GAIN_ERROR = 4


class OptimalGain(NamedTuple):
    """What regret without resets is measured against.

    Attributes:
        gain: g*, from each state.
        gain_gaps: g*(s) - P g*, which is zero unless an action gives up gain for good.
        residual: r + P h* - h* - g* at the optimal actions. Its long-run mean is what rounding took
            from `gain`.
    """

    gain: Float[Array, " S"]
    gain_gaps: Float[Array, "S A"]
    residual: Float[Array, " S"]


class FiniteEnvironment(ModelEnvironment):
    """A solved model whose observations are finitely many states, so that its regret is exact."""

    model: Tree
    solution: Tree

    @property
    def gaps(self) -> Float[Array, "*H S A"]:
        """What each action loses against the optimum, by stage in episodes."""
        return self.solution.gaps

    @property
    def mean_rewards(self) -> Float[Array, "*H S A"]:
        """The mean reward of each pair, by stage if it depends on that."""
        return self.model.rewards

    @abc.abstractmethod
    def policy_suboptimality(self, policy: Policy, start: Float[Array, " S"]) -> Float[Array, ""]:
        """What a policy loses in an episode, from a distribution over first states."""

    def optimal_gain(self) -> OptimalGain:
        """The benchmark without resets."""
        raise ValueError(f"{type(self.model).__name__} has no regret without a horizon")

    def identity(self) -> Tree:
        # Another model shows in what the counts are worth, which is cheaper than a checksum.
        return None

    def metrics(self) -> Metrics:
        return EpisodicRegret() if self.horizon else AverageRewardRegret()

    def suboptimality(self, policy: Policy, state: Array) -> Float[Array, ""]:
        return self.policy_suboptimality(policy, self.model.initial)


def _environment(scene: Scene) -> FiniteEnvironment:
    return cast(FiniteEnvironment, scene.environment)


def _weighted(counts: Array, amounts: Array) -> Float[Array, ""]:
    """The sum of their products, in which an infinite amount with no count adds nothing."""
    return jnp.where(counts > 0, counts.astype(amounts.dtype) * amounts, 0).sum()


class VisitCounts(NamedTuple):
    """Visits to each pair (by stage in episodes) and, if rewards are noisy, their running sum."""

    visits: Table
    noisy_reward: KahanSum | None

    @classmethod
    def empty(cls, scene: Scene) -> Self:
        """The counts of no steps."""
        spec = scene.spec
        shape = (*((spec.horizon,) if spec.horizon else ()), spec.states, spec.actions)
        reward = KahanSum.zeros((), spec.dtype) if spec.noise else None
        return cls(Table.zeros(shape, jnp.int32), reward)

    def add(self, scene: Scene, transition: Transition) -> "VisitCounts":
        """The counts with one more step."""
        action = check_returned("the action that act returns", transition.action, (), whole=True)
        stage = (transition.stage,) if scene.spec.horizon else ()
        pair = (*stage, transition.observation, action)
        exists = action.astype(jnp.uint32) < self.visits.array.shape[-1]
        visits = self.visits.add(pair, exists.astype(jnp.int32))
        noisy = self.noisy_reward
        return VisitCounts(visits, None if noisy is None else noisy.add(transition.reward))

    def reward(self, scene: Scene) -> Float[Array, ""]:
        """The sum of the rewards."""
        if self.noisy_reward is not None:
            return self.noisy_reward.value
        return _weighted(self.visits.array, _environment(scene).mean_rewards)

    def gaps(self, scene: Scene) -> Float[Array, ""]:
        """The sum of the optimality gaps of the actions taken."""
        return _weighted(self.visits.array, _environment(scene).gaps)

    def status(self, scene: Scene) -> Int[Array, ""]:
        """Whether an action was out of range or unavailable."""
        visits = self.visits.array
        # An action out of range is not counted.
        legal = jnp.where(scene.spec.available, visits, 0).sum(dtype=jnp.int32)
        return first_failure((legal == scene.step, Status.INVALID_ACTION))

    def curves(self, scene: Scene, **regrets: Array) -> Curves:
        """These and the reward; all NaN once an action was out of range or unavailable."""
        curves, status = regrets | {"reward": self.reward(scene)}, self.status(scene)
        return {name: jnp.where(status, jnp.nan, value) for name, value in curves.items()}


class CountedMetrics(Metrics):
    """Metrics whose memory is a named tuple with `VisitCounts` as its `counts`."""

    def status(self, scene: Scene, memory: "EpisodicMemory") -> Int[Array, ""]:
        return memory.counts.status(scene)

    def visits(self, scene: Scene, memory: "EpisodicMemory") -> Int[Array, "S A"]:
        visits = memory.counts.visits.array
        return visits.sum(axis=0, dtype=jnp.int32) if scene.spec.horizon else visits


class EvaluatedPolicy(NamedTuple):
    """A policy, and what it loses from each first state so far as known. Policies soon repeat."""

    policy: Policy
    suboptimality: Float[Array, " S"]

    def forgotten_if(self, changed: Bool[Array, ""]) -> "EvaluatedPolicy":
        """The same, but with nothing known if the model has `changed`."""
        return self._replace(suboptimality=jnp.where(changed, _UNKNOWN, self.suboptimality))


class EpisodicMemory(NamedTuple):
    """The counts, and the running sum of each episode's exact regret.

    Attributes:
        gaps: the running sum of the gaps, where they change with time and so need more than counts.
        episode: whatever else a subclass keeps of the episode at hand.
    """

    counts: VisitCounts
    regret: KahanSum
    evaluated: EvaluatedPolicy | None = None
    gaps: KahanSum | None = None
    episode: Tree = None


class EpisodicRegret(CountedMetrics):
    """Charges each episode, as it starts, V*(x) - V^policy(x) at its first state x."""

    def init(self, scene: Scene) -> EpisodicMemory:
        return EpisodicMemory(VisitCounts.empty(scene), KahanSum.zeros((), scene.spec.dtype))

    def with_cache(self, scene: Scene, memory: EpisodicMemory) -> EpisodicMemory:
        commits = scene.agent.commits(scene.spec)
        return memory._replace(evaluated=_unevaluated(scene) if commits else None)

    def without_cache(self, memory: EpisodicMemory) -> EpisodicMemory:
        return memory._replace(evaluated=None)

    def episode_regret(self, scene: Scene, policy: Policy) -> Float[Array, ""]:
        """What an episode that starts now is charged."""
        start = jax.nn.one_hot(scene.observation, scene.spec.states, dtype=scene.spec.dtype)
        return _environment(scene).policy_suboptimality(policy, start)

    def before_episode(self, scene: Scene, memory: EpisodicMemory) -> EpisodicMemory:
        if memory.evaluated is None:
            return memory
        policy, unknown = _unevaluated(scene)
        if for_lanes():
            # Some lane's policy has nearly always changed, and one costs as much as all.
            return memory._replace(regret=memory.regret.add(self.episode_regret(scene, policy)))
        # Stage by stage and in whole words, the comparison vectorises.
        both = (table.reshape(len(table), -1) for table in (policy, memory.evaluated.policy))
        same = reduce_rows(lambda new, old: jnp.int32(new != old), *both).sum() == 0
        known = jnp.where(same, memory.evaluated.suboptimality, unknown)

        def evaluate(known: Array) -> Array:
            return Table(known).set((scene.observation,), self.episode_regret(scene, policy)).array

        known = batched_cond(lookup(known, scene.observation) == _UNKNOWN, evaluate, known)
        regret = memory.regret.add(lookup(known, scene.observation))
        return memory._replace(regret=regret, evaluated=EvaluatedPolicy(policy, known))

    def after_step(
        self, scene: Scene, memory: EpisodicMemory, transition: Transition
    ) -> EpisodicMemory:
        return memory._replace(counts=memory.counts.add(scene, transition))

    def report(self, scene: Scene, memory: EpisodicMemory) -> Curves:
        gaps = memory.counts.gaps(scene) if memory.gaps is None else memory.gaps.value
        regret = memory.regret.value if scene.agent.commits(scene.spec) else gaps
        return memory.counts.curves(scene, regret=regret, gap_regret=gaps)


def _unevaluated(scene: Scene) -> EvaluatedPolicy:
    policy = scene.agent.policy(scene.spec, scene.state)
    return EvaluatedPolicy(policy, jnp.full(scene.spec.states, _UNKNOWN, scene.spec.dtype))


class AverageRewardMemory(NamedTuple):
    """The counts, the optimal gain at the start, and the gain given up since.

    Attributes:
        lost_gain: the sum over steps of g*(s) - E g*(s'), which is zero unless an action leaves a
            better recurrent class behind for good.
        lost_gain_times: the same sum, with each term times the number of its step.
    """

    counts: VisitCounts
    gain: Float[Array, ""]
    lost_gain: Float[Array, ""]
    lost_gain_times: Float[Array, ""]


class AverageRewardRegret(CountedMetrics):
    """Charges T g* less the rewards, where g* is the optimal gain from the run's first state."""

    def init(self, scene: Scene) -> AverageRewardMemory:
        gain = lookup(_environment(scene).optimal_gain().gain, scene.observation)
        return AverageRewardMemory(VisitCounts.empty(scene), gain, *jnp.zeros(2, gain.dtype))

    def after_step(
        self, scene: Scene, memory: AverageRewardMemory, transition: Transition
    ) -> AverageRewardMemory:
        counts, gain_gaps = (
            memory.counts.add(scene, transition),
            _environment(scene).optimal_gain()[1],
        )
        lost = lookup(gain_gaps, transition.observation, transition.action)
        time = (transition.step + 1).astype(lost.dtype)
        return AverageRewardMemory(
            counts, memory.gain, memory.lost_gain + lost, memory.lost_gain_times + lost * time
        )

    def report(self, scene: Scene, memory: AverageRewardMemory) -> Curves:
        counts, steps = memory.counts, scene.step.astype(scene.spec.dtype)
        visits, environment = counts.visits.array, _environment(scene)
        # T multiplies every rounding of the gain and of g* - r, so both are put back.
        limit = (
            _GAIN_ERROR * jnp.finfo(steps.dtype).eps * abs(scene.spec.reward_range).max() * steps
        )
        residuals = _weighted(visits, environment.optimal_gain().residual[:, None])
        correction = jnp.clip(residuals, -limit, limit)
        if counts.noisy_reward is None:
            rounded, lost = two_sum(memory.gain, -environment.mean_rewards)
            regret = exact_dot(visits, rounded).add(_weighted(visits, lost))
        else:
            regret = exact_dot(scene.step, memory.gain).minus(counts.noisy_reward)
        gaps = counts.gaps(scene) + (steps * memory.lost_gain - memory.lost_gain_times)
        return counts.curves(scene, regret=regret.add(correction).value, gap_regret=gaps)
