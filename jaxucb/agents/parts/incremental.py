"""Model-free learning: each step revises the one Q-value that it used."""

import abc
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxucb.agents.parts.sizes import horizon_of
from jaxucb.agents.protocol import (
    Agent,
    Cadence,
    Estimates,
    Now,
    Spec,
    Transition,
    require_criterion,
)
from jaxucb.numerics.bits import RandomBits, bits_to_key, fold_in, key_to_bits, threefry
from jaxucb.numerics.reductions import largest, reduce_rows
from jaxucb.numerics.tables import Table
from jaxucb.numerics.ties import random_argmax, random_choice
from jaxucb.typing import Key, Tree

Memory = TypeVar("Memory")


class Visit(NamedTuple):
    """One step, as an update rule sees it.

    Attributes:
        pair: the stage, state and action.
        n: the visits to them, this one included, as a float.
        remaining: the steps left in the episode, this one included, as a float.
        reward: normalised.
        successor: the next state.
        next_value: its value at the next stage.
        next_values: [S] values of every state at the next stage.
        q_value: the pair's Q-value before this step.
        key: fresh randomness for the update.
    """

    pair: tuple[Array, Array, Array]
    n: Float[Array, ""]
    remaining: Float[Array, ""]
    reward: Float[Array, ""]
    successor: Int[Array, ""]
    next_value: Float[Array, ""]
    next_values: Float[Array, "S"]
    q_value: Float[Array, ""]
    key: Key


class IncrementalState(NamedTuple):
    """The tables of an `Incremental` agent, in normalised reward units.

    Attributes:
        visits: [H, S, A] counts.
        q_values: [H, S, A] optimistic values; -inf for unavailable actions.
        values: [H + 1, S].
        policy: [H, S] greedy actions, with ties broken at random.
        seed: the source of its random draws, such as those that break ties.
        memory: whatever the update rule keeps.
    """

    visits: Table
    q_values: Table
    values: Table
    policy: Table
    seed: RandomBits
    memory: Tree


class Incremental(Agent, Generic[Memory]):
    """An agent that is greedy in a table by stage, and defines `revise` to update it.

    A stage's entries change only after its action is taken, so an episode follows the policy with
    which it started. The one plan, before the first step, only seeds its random draws.
    """

    name: ClassVar[str] = "this agent"

    @abc.abstractmethod
    def blank(self, spec: Spec) -> Memory:
        """The update rule's memory before any experience."""

    @abc.abstractmethod
    def revise(self, spec: Spec, memory: Memory, visit: Visit) -> tuple[Memory, Float[Array, ""]]:
        """The memory after a visit, and the pair's new optimistic Q-value."""

    def ceiling(self, spec: Spec, remaining: Array) -> Array:
        """The first and the largest value of a state with this many steps left."""
        return remaining

    def value(self, best: Array, previous: Array) -> Array:
        """A state's value before its `ceiling`, from its best Q-value and its previous value."""
        return best

    def after_value(
        self, spec: Spec, memory: Memory, visit: Visit, value: Float[Array, ""]
    ) -> Memory:
        """The memory once the visited state has its new `value`."""
        return memory

    def latest_bonus(self, spec: Spec, memory: Memory, visit: Visit) -> Float[Array, ""] | None:
        """The bonus of a pair's latest visit, for an `AgentView`; None for a rule without one.

        Of `visit`, only `pair`, `n` and `remaining` are known; the rest is None.
        """
        return None

    def init(self, spec: Spec) -> IncrementalState:
        require_criterion(self.name, spec, episodic=True)
        v_max = self.ceiling(spec, jnp.arange(horizon_of(spec), 0, -1, dtype=spec.dtype))
        q_values = jnp.where(spec.available, v_max[:, None, None], -jnp.inf)
        return IncrementalState(
            visits=Table.zeros(q_values.shape, jnp.int32),
            q_values=Table(q_values),
            values=Table(jnp.pad(q_values.max(axis=-1), ((0, 1), (0, 0)))),
            policy=Table(q_values.argmax(axis=-1).astype(jnp.int32)),
            seed=(jnp.uint32(0), jnp.uint32(0)),
            memory=self.blank(spec),
        )

    def plan(self, spec: Spec, state: IncrementalState, now: Now) -> IncrementalState:
        # One large `max`, though it runs once, would keep the whole run's loop from being native.
        best = reduce_rows(lambda column: column, state.q_values.array.mT, combine=jnp.maximum)
        policy = random_argmax(now.key, state.q_values.array, best)
        return state._replace(policy=Table(policy), seed=key_to_bits(fold_in(now.key, 0)))

    def due(self, spec: Spec, state: IncrementalState, now: Now) -> Bool[Array, ""]:
        return jnp.array(False)

    def act(self, spec: Spec, state: IncrementalState, now: Now) -> Int[Array, ""]:
        return now.choice(spec, state.policy.array)

    def update(
        self, spec: Spec, state: IncrementalState, transition: Transition
    ) -> IncrementalState:
        stage, successor = transition.stage, transition.next_observation
        here = stage, transition.observation
        pair = (*here, transition.action)
        count = state.visits.get(pair) + 1
        visit = Visit(
            pair=pair,
            n=count.astype(spec.dtype),
            remaining=horizon_of(spec) - stage.astype(spec.dtype),
            reward=spec.normalise(transition.reward),
            successor=successor,
            next_value=state.values.get((stage + 1, successor)),
            next_values=state.values.get((stage + 1,)),
            q_value=state.q_values.get(pair),
            key=bits_to_key(threefry(state.seed, transition.step, 1)),
        )
        memory, q_value = self.revise(spec, state.memory, visit)
        if jnp.ndim(q_value):
            name, found = type(self).__name__, list(jnp.shape(q_value))
            raise ValueError(f"{name}.revise must return one Q-value, not the shape {found}")
        q_values = state.q_values.set(pair, q_value)
        row = q_values.get(here)
        best = row.max()
        value = self.value(best, state.values.get(here))
        value = jnp.minimum(value, self.ceiling(spec, visit.remaining))
        greedy = random_argmax(bits_to_key(threefry(state.seed, transition.step, 0)), row, best)
        return state._replace(
            visits=state.visits.set(pair, count),
            q_values=q_values,
            values=state.values.set(here, value),
            policy=state.policy.set(here, greedy),
            memory=self.after_value(spec, memory, visit, value),
        )

    def policy(self, spec: Spec, state: IncrementalState) -> Array:
        return state.policy.array

    def estimates(
        self, spec: Spec, state: IncrementalState, step: Int[Array, ""]
    ) -> Estimates | None:
        visits = state.visits.array.astype(spec.dtype)
        unknown: list[Tree] = [None] * (len(Visit._fields) - 3)

        def bonus_at(pair: tuple[Array, Array, Array], n: Array) -> Array | None:
            remaining = horizon_of(spec) - pair[0].astype(spec.dtype)
            bonus = self.latest_bonus(spec, state.memory, Visit(pair, n, remaining, *unknown))
            return None if bonus is None else jnp.where(n > 0, bonus, jnp.inf)

        stages, states, actions = jnp.indices(visits.shape, jnp.int32)
        bonus = jax.vmap(jax.vmap(jax.vmap(bonus_at)))((stages, states, actions), visits)
        return Estimates(state.q_values.array, bonus)

    def commits(self, spec: Spec) -> bool:
        return True

    def converged(self, state: IncrementalState) -> Bool[Array, ""]:
        return jnp.isfinite(state.values.array).all()


class QTable(Protocol):
    """A state that holds [S, A] Q-values, which are -inf for unavailable actions."""

    @property
    def q_values(self) -> Table: ...


class ContinuingQLearning(Agent):
    """An agent for models without resets that never plans, and is greedy in `state.q_values`.

    It draws anew among tied actions at each step. A subclass defines `init` and `update`.
    """

    def cadence(self, spec: Spec) -> Cadence:
        return Cadence.NEVER

    def act(self, spec: Spec, state: QTable, now: Now) -> Int[Array, ""]:
        row = state.q_values.get((now.observation,))
        return random_choice(now.key, row == largest(row))

    def policy(self, spec: Spec, state: QTable) -> Float[Array, "S A"]:
        q_values = state.q_values.array
        greedy = (q_values == q_values.max(axis=-1, keepdims=True)).astype(spec.dtype)
        return greedy / greedy.sum(axis=-1, keepdims=True)

    def converged(self, state: QTable) -> Bool[Array, ""]:
        return jnp.isfinite(state.q_values.array.max(axis=-1)).all()
