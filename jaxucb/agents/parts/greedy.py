"""Greedy operators: the part that turns Q-values into values and a policy, and then acts on it."""

import abc
from collections.abc import Callable
from typing import ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, UInt32

from jaxucb.agents.parts.plans import Plan
from jaxucb.agents.protocol import Now, Spec
from jaxucb.checks import check_scalar
from jaxucb.numerics import samplers
from jaxucb.numerics.bits import key_to_bits
from jaxucb.numerics.ties import random_argmax
from jaxucb.numerics.xla import materialise, materialise_flat
from jaxucb.pytree import PyTree
from jaxucb.typing import Key, Scalar

Policy = TypeVar("Policy")
ActionTest = Callable[[Int[Array, ""]], Bool[Array, ""]]


class Decision(NamedTuple):
    """What a greedy operator makes of one stage's backup. In episodes they are stacked by stage.

    Attributes:
        q_values: [S, A], for the plan.
        values: [S], for the plan.
        strategy: [S, A] probabilities, if finding the values also found them.
        exact: if a solver was needed, whether it succeeded.
    """

    q_values: Float[Array, "*H S A"]
    values: Float[Array, "*H S"]
    strategy: Float[Array, "*H S A"] | None = None
    exact: Bool[Array, "..."] | None = None


class Greedy(Generic[Policy], PyTree):
    """A greedy operator, which a planner takes as `greedy=`.

    Adding a constant to a state's Q-values must add the same to its value.

    Attributes:
        two_sided: whether backups map [2, S] upper and lower values to [2, S, A].
        episodic: True if it serves only episodes, False if only models without resets.
    """

    two_sided: ClassVar[bool] = False
    episodic: ClassVar[bool | None] = None

    @abc.abstractmethod
    def values(self, spec: Spec, q_values: Float[Array, "*H S A"]) -> Float[Array, "*H S"]:
        """The [S] values of [S, A] `q_values`, which are -inf at unavailable actions."""

    @abc.abstractmethod
    def policy(self, spec: Spec, decision: Decision, key: Key) -> Policy:
        """The plan's policy, from the decisions of all stages. `key` is for breaking ties."""

    @abc.abstractmethod
    def initial_policy(self, spec: Spec) -> Policy:
        """The policy before the first plan."""

    @abc.abstractmethod
    def table(self, policy: Policy) -> Int[Array, "*H S"] | Float[Array, "*H S A"]:
        """`policy` as [S] actions or [S, A] probabilities, by stage in episodes."""

    @abc.abstractmethod
    def act(self, spec: Spec, policy: Policy, now: Now) -> Int[Array, ""]:
        """The action that `policy` takes now."""

    @abc.abstractmethod
    def any_action(self, spec: Spec, policy: Policy, now: Now, test: ActionTest) -> Bool[Array, ""]:
        """Whether `test` holds for some action that `policy` might take now."""

    def at(self, spec: Spec, step: Int[Array, ""]) -> "Greedy[Policy]":
        """The operator for a plan that is made after `step` steps. Override it for a schedule."""
        return self

    def initial_plan(self, spec: Spec) -> Plan:
        """The plan that the first one starts from."""
        shape = _by_state(spec)
        return Plan(
            q_values=jnp.full((*shape, spec.actions), jnp.inf, spec.dtype),
            values=jnp.zeros(shape, spec.dtype),
            policy=self.initial_policy(spec),
            converged=jnp.array(True),
        )

    def decide(
        self, spec: Spec, q_values: Array, cap: Array | None, now: Now
    ) -> tuple[Float[Array, "*sides S"], Decision]:
        """Clip one stage's Q-values, and find their values.

        Args:
            spec: what the agent was told of the model.
            q_values: [S, A], the result of a backup.
            cap: in episodes, the most that they may be: a scalar or [S, A]. Without resets it is
                None, and `q_values` are already -inf at unavailable actions.
            now: the time of the plan, but with the stage that is being backed up.

        Returns:
            What the next backup reads, and what the plan keeps.
        """
        if cap is not None:
            # As numbers, since older XLA loads a table of flags one bit at a time.
            ceiling = jnp.where(spec.available, jnp.inf, -jnp.inf).astype(q_values.dtype)
            cap = jnp.where(cap < ceiling, cap, ceiling)
            # One comparison on the path from stage to stage, and it lets NaN through.
            q_values = jnp.where(q_values > cap, cap, q_values)
            # Apart from the maximum, the whole backup vectorises.
            q_values = materialise_flat(q_values)
        values = self.values(spec, q_values)
        return values, Decision(q_values, values)

    def plan(self, spec: Spec, decision: Decision, key: Key, converged: Bool[Array, ""]) -> Plan:
        """The plan that the decisions of all stages make."""
        if decision.exact is not None:
            converged &= decision.exact.all()
        return Plan(decision.q_values, decision.values, self.policy(spec, decision, key), converged)


def _by_state(spec: Spec) -> tuple[int, ...]:
    return (spec.horizon, spec.states) if spec.horizon else (spec.states,)


class Maximum(Greedy[Array]):
    """V = max_a Q. The policy takes a best action, and each plan breaks ties at random."""

    def values(self, spec: Spec, q_values: Float[Array, "*H S A"]) -> Float[Array, "*H S"]:
        return q_values.max(axis=-1)

    def policy(self, spec: Spec, decision: Decision, key: Key) -> Int[Array, "*H S"]:
        return random_argmax(key, decision.q_values, decision.values)

    def initial_policy(self, spec: Spec) -> Int[Array, "*H S"]:
        return jnp.broadcast_to(spec.available.argmax(-1).astype(jnp.int32), _by_state(spec))

    def table(self, policy: Int[Array, "*H S"]) -> Int[Array, "*H S"]:
        return policy

    def act(self, spec: Spec, policy: Int[Array, "*H S"], now: Now) -> Int[Array, ""]:
        if jnp.issubdtype(policy.dtype, jnp.floating):
            raise ValueError(
                f"the planner's policy holds probabilities, but {type(self).__name__} plays "
                "actions: give the planner a greedy= such as Softmax or your own Stochastic"
            )
        return now.choice(spec, policy)

    def any_action(self, spec: Spec, policy: Array, now: Now, test: ActionTest) -> Bool[Array, ""]:
        return test(now.choice(spec, policy))


class TwoSided(Maximum):
    """Carries lower values beside the upper ones: a backup maps [2, S] to [2, S, A], upper first.

    The plan is that of the upper values. A state's lower value, at least 0, is that of its greedy
    action, or the largest among greedy actions that tie.
    """

    two_sided: ClassVar[bool] = True
    episodic: ClassVar[bool | None] = True

    def decide(
        self, spec: Spec, q_values: Float[Array, "2 S A"], cap: Array | None, now: Now
    ) -> tuple[Float[Array, "2 S"], Decision]:
        upper, decision = super().decide(spec, q_values[0], cap, now)
        greedy = decision.q_values == upper[:, None]
        lower = jnp.where(greedy, q_values[1], 0).max(axis=-1, initial=0)
        return jnp.stack([upper, lower]), decision


class MixedPolicy(NamedTuple):
    """A stochastic policy, by stage in episodes.

    Attributes:
        probabilities: [S, A].
        thresholds: their cumulative sums as integers, from which an action is drawn.
    """

    probabilities: Float[Array, "*H S A"]
    thresholds: UInt32[Array, "*H S A"]

    @classmethod
    def of(cls, probabilities: Float[Array, "*H S A"]) -> "MixedPolicy":
        """The policy with these probabilities."""
        return cls(probabilities, samplers.integer_cdf(probabilities))


class Stochastic(Greedy[MixedPolicy]):
    """A greedy operator that draws each action. A subclass defines `values` and `probabilities`.

    A rule that asks about the next action is due if it is due for any action that might be drawn.
    """

    @abc.abstractmethod
    def probabilities(self, spec: Spec, decision: Decision) -> Float[Array, "*H S A"]:
        """The [S, A] probabilities, by stage in episodes, and zero at unavailable actions."""

    def choices(self, spec: Spec) -> Bool[Array, "S A"]:
        """The actions that the policy chooses among."""
        return spec.available

    def policy(self, spec: Spec, decision: Decision, key: Key) -> MixedPolicy:
        return MixedPolicy.of(self.probabilities(spec, decision))

    def initial_policy(self, spec: Spec) -> MixedPolicy:
        return MixedPolicy.of(uniform_policy(spec, self.choices(spec)))

    def table(self, policy: MixedPolicy) -> Float[Array, "*H S A"]:
        return policy.probabilities

    def act(self, spec: Spec, policy: MixedPolicy, now: Now) -> Int[Array, ""]:
        stage = (now.stage,) if spec.horizon else ()
        word = key_to_bits(now.key)[0]
        return samplers.categorical(word, policy.thresholds, *stage, now.observation)

    def any_action(
        self, spec: Spec, policy: MixedPolicy, now: Now, test: ActionTest
    ) -> Bool[Array, ""]:
        row = now.choice(spec, policy.probabilities)
        holds = jax.vmap(test)(jnp.arange(len(row), dtype=jnp.int32))
        return (holds & (row != 0)).any()


def uniform_policy(spec: Spec, allowed: Bool[Array, "S A"]) -> Float[Array, "*H S A"]:
    """Equal probabilities for the `allowed` actions of each state, by stage in episodes.

    Args:
        spec: what the agent is told of the model.
        allowed: [S, A], with at least one true entry in each state.

    Returns:
        [H, S, A] probabilities in episodes, and otherwise [S, A].
    """
    weights = allowed.astype(spec.dtype)
    shares = weights / weights.sum(axis=-1, keepdims=True)
    return jnp.broadcast_to(shares, (*_by_state(spec), allowed.shape[-1]))


class Softmax(Stochastic):
    """V = tau ln sum_a exp(Q / tau), and the Boltzmann policy, in proportion to exp(Q / tau).

    Attributes:
        temperature: tau, in normalised rewards. For a schedule, override `at`.
    """

    temperature: Scalar

    def __post_init__(self) -> None:
        vars(self)["temperature"] = check_scalar("temperature", self.temperature, above=0)

    def values(self, spec: Spec, q_values: Float[Array, "*H S A"]) -> Float[Array, "*H S"]:
        best, weights = self._weights(q_values)
        values = best + self.temperature * jnp.log(weights.sum(axis=0))
        return values.reshape(q_values.shape[:-1])

    def probabilities(self, spec: Spec, decision: Decision) -> Float[Array, "*H S A"]:
        _, weights = self._weights(decision.q_values)
        return materialise(weights / weights.sum(axis=0)).T.reshape(decision.q_values.shape)

    def _weights(
        self, q_values: Float[Array, "*H S A"]
    ) -> tuple[Float[Array, " N"], Float[Array, "A N"]]:
        """The best Q-value of each state of each stage, and exp((Q - best) / tau) by action."""
        # Along the states, and apart from its sum, the exponential vectorises.
        by_action = materialise(q_values.reshape(-1, q_values.shape[-1]).T)
        best = by_action.max(axis=0)
        # Subtracting before dividing keeps a tiny temperature from overflowing.
        return best, materialise(jnp.exp((by_action - best) / self.temperature))
