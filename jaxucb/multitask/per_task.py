"""Agents that are told each episode's task in a curriculum, and keep a learner for each."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxucb.agents.protocol import Agent, Cadence, Estimates, Now, Spec, Transition
from jaxucb.multitask.curriculum import Curriculum
from jaxucb.multitask.environment import TasksSpec, scene_in_task
from jaxucb.multitask.model import member
from jaxucb.numerics.batching import batched_cond
from jaxucb.numerics.bits import fold_in
from jaxucb.numerics.tables import Table
from jaxucb.numerics.ties import random_argmax
from jaxucb.numerics.xla import materialise
from jaxucb.simulation import Scene
from jaxucb.simulation.driver import check_agent_type
from jaxucb.simulation.interaction import plans_at
from jaxucb.typing import Key, Tree

Actions = Int[Array, "H S"]

# A stream of a plan's key that no learner draws from.
OWN_STREAM = 0x63757272


class CurriculumAgent(Agent[TasksSpec]):
    """An agent for a `Curriculum`, around a learner for single tasks that plans by episode."""

    agent: Agent

    def side_information(self, model: object, solution: Tree) -> Tree:
        if not isinstance(model, Curriculum):
            raise ValueError(
                f"this agent needs a Curriculum, not {type(model).__name__}: for one task alone, "
                "use Curriculum([task], InOrder(1))"
            )
        return jax.vmap(self.agent.side_information)(model.tasks, solution)

    def task_spec(self, spec: TasksSpec, task: Int[Array, ""] | int) -> Spec:
        """What the learner is told of a task. Its budget is the whole run's."""
        return spec.of_task(task)

    def cadence(self, spec: TasksSpec) -> Cadence:
        cadence = self.agent.cadence(self.task_spec(spec, 0))
        if cadence not in (Cadence.EPISODE, Cadence.NEVER):
            raise ValueError(
                f"a curriculum's learner must plan between episodes, not {cadence.value}"
            )
        return Cadence.EPISODE

    def commits(self, spec: TasksSpec) -> bool:
        return self.agent.commits(self.task_spec(spec, 0))


def greedy_actions(agent: Agent, spec: Spec, state: Tree, key: Key) -> Actions:
    """The likeliest actions of the policy that `agent` recommends."""
    policy = agent.recommend(spec, state)
    if policy is None:
        raise ValueError(f"a curriculum's learner needs a policy: {type(agent).__name__} has none")
    return (random_argmax(key, policy) if policy.ndim == 3 else policy).astype(jnp.int32)


class Learner(NamedTuple):
    """The state of one task's learner, and the number of steps that it has seen."""

    state: Tree
    steps: Int[Array, ""]


class PerTaskState(NamedTuple):
    """Where a `PerTask` agent stands.

    Attributes:
        task: the one being played.
        next_task: the one that the next step is in.
        furthest: the last in the curriculum's order that has been played.
        learner: that of the task being played.
        waiting: each leaf of the `Learner`s, by task, from when the task was last left.
        policies: [tasks, H, S], each task's latest greedy policy.
        guided_steps: how many steps of this episode the guide plays.
        converged: whether the learners of other tasks did.
    """

    task: Int[Array, ""]
    next_task: Int[Array, ""]
    furthest: Int[Array, ""]
    learner: Learner
    waiting: list[Table]
    policies: Table
    guided_steps: Int[Array, ""]
    converged: Bool[Array, ""]

    def learner_of(self, task: Int[Array, ""] | int) -> Learner:
        """A task's learner, as it was when that task was last left."""
        leaves = [table.get((task,)) for table in self.waiting]
        return jax.tree.unflatten(jax.tree.structure(self.learner), leaves)


class PerTask(CurriculumAgent):
    """The agent of `per_task`. Subclasses use the `guide`: the greedy policy of the task before."""

    def guide(self, state: PerTaskState) -> tuple[Actions, Bool[Array, ""]]:
        """The greedy policy of the task before this one, and whether that task has been played."""
        before = jnp.maximum(state.task - 1, 0)
        played = (state.task > 0) & (state.learner_of(before).steps > 0)
        return state.policies.get((before,)), played

    def greedy(self, spec: TasksSpec, state: PerTaskState, key: Key) -> Actions:
        """The greedy policy of the task being played, whose learner has just planned."""
        return greedy_actions(self.agent, *self._playing(spec, state), key)

    def init(self, spec: TasksSpec) -> PerTaskState:
        def fresh(task: Array) -> Learner:
            return Learner(self.agent.init(self.task_spec(spec, task)), jnp.int32(0))

        zero, learners = jnp.int32(0), jax.vmap(fresh)(jnp.arange(spec.tasks))
        first = spec.available.argmax(axis=-1).astype(jnp.int32)
        policies = Table(jnp.tile(first, (spec.tasks, spec.horizon or 1, 1)))
        learner, waiting = member(learners, 0), [Table(x) for x in jax.tree.leaves(learners)]
        return PerTaskState(zero, zero, zero, learner, waiting, policies, zero, jnp.array(True))

    def plan(self, spec: TasksSpec, state: PerTaskState, now: Now) -> PerTaskState:
        def switch(old: PerTaskState) -> PerTaskState:
            leaves = jax.tree.leaves(old.learner)
            # Read before the writes, or they would copy every task's learner.
            resumed = materialise(old.learner_of(old.next_task))
            new = old._replace(
                task=old.next_task,
                furthest=jnp.maximum(old.furthest, old.next_task),
                learner=resumed,
                waiting=[t.set((old.task,), x) for t, x in zip(old.waiting, leaves, strict=True)],
                converged=self.converged(old),
            )
            return self._planned(spec, new, now._replace(key=fold_in(now.key, 0, OWN_STREAM)))

        # A task that is being left plans too, so that its policy has learned from its last episode.
        state = self._planned(spec, state, now)
        return batched_cond(state.next_task != state.task, switch, state)

    def _planned(self, spec: TasksSpec, state: PerTaskState, now: Now) -> PerTaskState:
        (task_spec, learner), now = self._playing(spec, state), _in_task(state, now)
        if self.agent.cadence(task_spec) is Cadence.EPISODE:
            due = plans_at(self.agent, task_spec, learner, now)
            learner = batched_cond(due, lambda old: self.agent.plan(task_spec, old, now), learner)
            state = state._replace(learner=state.learner._replace(state=learner))
        greedy = self.greedy(spec, state, fold_in(now.key, 1, OWN_STREAM))
        return state._replace(policies=state.policies.set((state.task,), materialise(greedy)))

    def act(self, spec: TasksSpec, state: PerTaskState, now: Now) -> Int[Array, ""]:
        return self.agent.act(*self._playing(spec, state), _in_task(state, now))

    def update(self, spec: TasksSpec, state: PerTaskState, transition: Transition) -> PerTaskState:
        seen = transition._replace(step=state.learner.steps, info=transition.info.signals)
        learner = Learner(self.agent.update(*self._playing(spec, state), seen), seen.step + 1)
        return state._replace(learner=learner, next_task=transition.info.next_task)

    def policy(self, spec: TasksSpec, state: PerTaskState) -> Tree:
        return self.agent.policy(*self._playing(spec, state))

    def estimates(
        self, spec: TasksSpec, state: PerTaskState, step: Int[Array, ""]
    ) -> Estimates | None:
        return self.agent.estimates(*self._playing(spec, state), state.learner.steps)

    def curves(self, scene: Scene) -> dict[str, Float[Array, ""]]:
        state, (own, steps) = scene.state, scene.state.learner
        spec = self.task_spec(cast(TasksSpec, scene.spec), state.task)
        seen = scene._replace(agent=self.agent, spec=spec, state=own, step=steps)
        return self.agent.curves(scene_in_task(seen, state.task))

    def recommend(self, spec: TasksSpec, state: PerTaskState) -> Actions:
        return state.policies.get((state.furthest,))

    def converged(self, state: PerTaskState) -> Bool[Array, ""]:
        return state.converged & self.agent.converged(state.learner.state)

    def _playing(self, spec: TasksSpec, state: PerTaskState) -> tuple[Spec, Tree]:
        return self.task_spec(spec, state.task), state.learner.state


def _in_task(state: PerTaskState, now: Now) -> Now:
    return now._replace(step=state.learner.steps)


def per_task(agent: Agent) -> PerTask:
    """Give each task of a curriculum a learner of its own, and carry nothing between them.

    A learner resumes where it was when its task comes back. The agent recommends the greedy policy
    of the last task in the curriculum's order that it has played.

    Args:
        agent: any agent for the tasks that has a policy, and plans only between episodes.

    Returns:
        An agent for a `Curriculum`.

    Example:
        >>> lock = jaxucb.multitask.lock_curriculum(jax.random.key(0), horizon=4)
        >>> agent = jaxucb.multitask.per_task(jaxucb.optimal())
        >>> jaxucb.run(agent, lock, jax.random.key(1), episodes=5).metrics["task"].tolist()
        [0.0, 1.0, 2.0, 3.0, 3.0]
    """
    return PerTask(check_agent_type(agent))
