"""Outlooks: the part that turns evidence into Q-values, which is where most papers differ."""

import abc
from typing import ClassVar, Generic, Protocol, TypeVar

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxucb.agents.parts.contracts import check_table
from jaxucb.agents.parts.hubs import by_part
from jaxucb.agents.parts.kernel import Kernel
from jaxucb.agents.parts.plans import Backup as Backup
from jaxucb.agents.parts.statistics import Evidence
from jaxucb.agents.protocol import Spec
from jaxucb.numerics.reductions import reduce_rows
from jaxucb.pytree import PyTree
from jaxucb.typing import Key

Estimate = TypeVar("Estimate")


class Outlook(Generic[Estimate], PyTree):
    """The most general form: whatever is done once per plan, and then a backup.

    Attributes:
        sparse: whether it reads kernels only through `expect`, `variance`, `mean` and `best_case`.
            A sparse model's backups then cost only as much as its pairs have successors.
        episodic: True if it serves only episodes, False if only models without resets.
        two_sided: whether its backup maps [2, S] upper and lower values to [2, S, A].
        needs_cap: whether it gives infinite Q-values in episodes, for the planner to clip.
        reads: the class of its evidence, which must be one that the estimator `gives`.
        values_rewards: whether its plans estimate the values that regret is measured against. If
            they are, say, bounds on an error, no audit compares them with those values.
    """

    sparse: ClassVar[bool] = False
    episodic: ClassVar[bool | None] = None
    two_sided: ClassVar[bool] = False
    needs_cap: ClassVar[bool] = False
    reads: ClassVar[type] = Evidence
    values_rewards: ClassVar[bool] = True

    def takes_sparse(self, spec: Spec) -> bool:
        """`sparse`. Override this instead if the answer depends on the model's size."""
        return self.sparse

    @abc.abstractmethod
    def backup(self, evidence: Estimate, key: Key) -> Backup:
        """Prepare one plan.

        Args:
            evidence: the estimator's, of all stages.
            key: for this plan's random draws.

        Returns:
            The map from a stage and the next states' [S] values to [S, A] Q-values.
        """


class Optimism(Outlook[Evidence]):
    """An outlook that needs no randomness and no preparation."""

    @abc.abstractmethod
    def q_values(self, evidence: Evidence, values: Float[Array, "S"]) -> Float[Array, "S A"]:
        """Optimistic [S, A] Q-values, from one stage's evidence and the next states' values."""

    def backup(self, evidence: Evidence, key: Key) -> Backup:
        return lambda stage, values: self.q_values(evidence.at(stage), values)


class Bonus(Optimism):
    """Optimism by adding a bonus to the empirical backup.

    An untried pair is worth as much as anything can be: the planner's cap in episodes, and
    otherwise the top reward followed by the best state.
    """

    sparse: ClassVar[bool] = True
    needs_cap: ClassVar[bool] = True

    @abc.abstractmethod
    def bonus(self, evidence: Evidence, values: Float[Array, "S"]) -> Float[Array, "S A"]:
        """The [S, A] bonus. Its value at untried pairs is ignored."""

    def q_values(self, evidence: Evidence, values: Float[Array, "S"]) -> Float[Array, "S A"]:
        source = f"{type(self).__name__}.bonus"
        bonus = check_table(source, self.bonus(evidence, values), evidence.visits.shape)
        empirical, tried = evidence.reward + evidence.expect(values), evidence.visits > 0
        if evidence.spec.horizon:
            # A bonus that reads no values then leaves the loop over stages, and its mask with it.
            return empirical + jnp.where(tried, bonus, jnp.inf)
        return jnp.where(tried, empirical + bonus, 1 + values.max())


class ConfidenceSet(Outlook[Evidence]):
    """An outlook that takes the best case over a set of plausible models, with no randomness."""

    def excess(
        self, evidence: Evidence, reward: Float[Array, "*H S A"], kernel: Kernel
    ) -> Float[Array, "*H S A"]:
        """How far a model lies outside the set, at each tried pair; any number up to 0 if inside.

        `reward` and the result are shaped like `evidence.visits`. Only audits call this.
        """
        raise ValueError(f"{type(self).__name__} must define excess for its coverage to be audited")


class RewardEstimates(Protocol):
    """Counts and mean normalised rewards of one shape, such as an `Evidence` holds."""

    @property
    def visits(self) -> Float[Array, "..."]: ...

    @property
    def reward(self) -> Float[Array, "..."]: ...


def optimistic_reward(
    evidence: RewardEstimates, radius: Float[Array, "..."]
) -> Float[Array, "..."]:
    """The top of each reward's interval: at most 1, and 1 where the pair is untried.

    Args:
        evidence: anything with `visits` and normalised mean `reward` of one shape.
        radius: the half-width of each interval.

    Returns:
        Rewards of that shape.
    """
    return jnp.where(evidence.visits > 0, jnp.minimum(evidence.reward + radius, 1), 1)


def worse_excess(evidence: Evidence, reward: Array, radius: Array, by_row: Array) -> Array:
    """The larger of a reward's excess over its interval, and the [S * A] excess of its row.

    Args:
        evidence: the empirical model.
        reward: [S, A] normalised mean rewards to test.
        radius: the half-width of each reward's interval.
        by_row: how far each row of transitions lies outside its set.

    Returns:
        [S, A] excesses, which are positive where the reward or the row lies outside.
    """
    return jnp.maximum(abs(reward - evidence.reward) - radius, by_row.reshape(reward.shape))


def l1_distance(one: Kernel, other: Kernel) -> Float[Array, "*H SA"]:
    """The [S * A] distances between two kernels' rows."""
    return reduce_rows(lambda p, q: abs(p - q), one.weights, other.weights)


@by_part
def l1_maximum(
    kernel: Kernel, values: Float[Array, "S"], radius: Float[Array, "S A"]
) -> Float[Array, "S A"]:
    """The inner maximum of extended value iteration over L1 balls.

    Args:
        kernel: the centre of each pair's ball.
        values: [S], of the next states.
        radius: [S, A] L1 distances.

    Returns:
        The [S, A] largest means of `values` within the balls.
    """
    movable = radius.ravel() / 2
    return kernel.best_case(values, lambda mass: mass + movable)


class L1Ball(ConfidenceSet):
    """Optimism over an interval for each reward and an L1 ball for each row of transitions."""

    sparse: ClassVar[bool] = True

    @abc.abstractmethod
    def radii(self, evidence: Evidence) -> tuple[Float[Array, "*H S A"], Float[Array, "*H S A"]]:
        """The radii of the rewards and of the transitions, each shaped like `evidence.visits`."""

    def _checked_radii(self, evidence: Evidence) -> list[Array]:
        source, shape = f"{type(self).__name__}.radii", evidence.visits.shape
        return [check_table(source, radius, shape) for radius in self.radii(evidence)]

    def excess(
        self, evidence: Evidence, reward: Float[Array, "*H S A"], kernel: Kernel
    ) -> Float[Array, "*H S A"]:
        reward_radius, radius = self._checked_radii(evidence)
        distance = l1_distance(evidence.kernel, kernel).reshape(reward.shape)
        return worse_excess(evidence, reward, reward_radius, distance - radius)

    def backup(self, evidence: Evidence, key: Key) -> Backup:
        reward_radius, radius = self._checked_radii(evidence)
        reward = optimistic_reward(evidence, reward_radius)
        # However small the radii, nothing is known of an untried pair.
        radius = jnp.where(evidence.visits > 0, radius, 2)

        def q_values(stage: Array, values: Array) -> Array:
            kernel = evidence.at(stage).kernel
            best = l1_maximum(kernel, values, evidence.pick(radius, stage))
            return evidence.pick(reward, stage) + best

        return q_values
