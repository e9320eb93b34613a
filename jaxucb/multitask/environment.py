"""Simulating a `TaskSequence`, and its regret against the task at hand."""

import abc
from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxucb.agents.protocol import Spec, Transition, spec_of
from jaxucb.agents.resolution import check_resolution
from jaxucb.checks import is_traced
from jaxucb.mdp import MDP
from jaxucb.multitask.model import Lengths, TaskSequence, locate, member
from jaxucb.numerics.sums import KahanSum
from jaxucb.numerics.tables import lookup
from jaxucb.planning import FiniteHorizonSolution
from jaxucb.pytree import static
from jaxucb.simulation import Metrics, ModelEnvironment, Scene, Solver, prepare, solver_for
from jaxucb.simulation.environment import Outcome
from jaxucb.tabular.environment import TabularEnvironment
from jaxucb.tabular.regret import EpisodicMemory, EpisodicRegret, VisitCounts
from jaxucb.tabular.sampling import Sampler, pair_at, sparse_successors
from jaxucb.tabular.suboptimality import Policy
from jaxucb.typing import Key


class TasksSpec(Spec):
    """The `Spec` of all the tasks together, in which rewards that differ by task are noisy.

    Attributes:
        tasks: how many there are.
        sure_in_a_task: whether that is the only noise.
    """

    tasks: int = static(default=1)
    sure_in_a_task: bool = static(default=False)

    def without_noise(self) -> Self:
        """The spec of a learner to which a pair always pays the same."""
        return self.replace(noise=None, reward_deviation=jnp.zeros_like(self.reward_deviation))

    def of_task(self, task: Int[Array, ""] | int) -> Self:
        """What is true of one task, given side information that is a batch of every task's."""
        spec = self.without_noise() if self.sure_in_a_task else self
        return spec.replace(side=member(self.side, task))


class SequenceSpec(TasksSpec):
    """A `TasksSpec` that also has the steps in every task, or a tuple of those in each."""

    task_steps: Lengths = static(default=1)


class TasksEnvironment(ModelEnvironment):
    """Solved tasks, one of which is played in each episode.

    Attributes:
        tasks: the batch of their own environments.
        noise: the model's.
    """

    tasks: TabularEnvironment
    noise: str | None = static(compare=False)

    @property
    def solution(self) -> FiniteHorizonSolution:  # type: ignore[override]
        return self.tasks.solution

    @abc.abstractmethod
    def task_in(self, scene: Scene) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        """The task at hand and, at the start of an episode, whether it has just changed."""

    def spec(self, budget: Int[Array, ""]) -> TasksSpec:
        specs = jax.vmap(spec_of, (0, None))(self.tasks.model, budget)
        spec = member(specs, 0).replace(reward_deviation=specs.reward_deviation.max())
        if self.noise:
            spec = spec.replace(noise=self.noise, reward_deviation=jnp.asarray(0.5, spec.dtype))
        return TasksSpec(**vars(spec), tasks=len(specs.available), sure_in_a_task=bool(self.noise))

    def outcome(self, task: Array, state: Array, action: Array, time: Array, key: Key) -> Outcome:
        """The step that a key's bits pick in a task."""
        return self.tasks.outcome((task, *pair_at(self.tasks.model, state, action, time)), key)

    def metrics(self) -> Metrics:
        return SequenceRegret()

    def solved(self) -> Bool[Array, ""]:
        return jax.vmap(type(self.tasks).solved)(self.tasks).all()


class SequenceEnvironment(TasksEnvironment):
    """A solved `TaskSequence`, as `prepare` gives it.

    Attributes:
        episodes_per_task: how long each lasts.
    """

    episodes_per_task: Lengths = static()

    @property
    def model(self) -> TaskSequence:  # type: ignore[override]
        fields = {"noise": self.noise, "episodes_per_task": self.episodes_per_task}
        return TaskSequence._assemble({"tasks": self.tasks.model, **fields})

    @property
    def task_steps(self) -> Lengths:
        """The steps in every task, or in each."""
        return jax.tree.map(lambda episodes: episodes * self.model.horizon, self.episodes_per_task)

    def task_at(self, time: Int[Array, ""]) -> Int[Array, ""]:
        """The number of the task that a step belongs to."""
        return locate(self.task_steps, time)[0]

    def task_in(self, scene: Scene) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        task, since = locate(self.task_steps, scene.step)
        return task, since == 0

    def check_budget(self, steps: int) -> None:
        if steps > self.model.episodes * self.model.horizon:
            raise ValueError(
                f"the run has {steps // self.model.horizon:,} episodes, but its "
                f"{self.model.count:,} tasks have only {self.model.episodes:,}"
            )

    def spec(self, budget: Int[Array, ""]) -> SequenceSpec:
        return SequenceSpec(**vars(super().spec(budget)), task_steps=self.task_steps)

    def sample_reset(self, key: Key) -> tuple[Array, Array]:
        return self.sample_restart(None, jnp.int32(0), key)

    def sample_restart(self, state: Array | None, time: Array, key: Key) -> tuple[Array, Array]:
        state = self.tasks.sampler.first_state(key, self.task_at(time))
        return state, state

    def sample_step(self, state: Array, action: Array, time: Array, key: Key) -> Outcome:
        return self.outcome(self.task_at(time), state, action, time, key)

    def suboptimality(self, policy: Policy, state: Array) -> Float[Array, ""]:
        raise ValueError(
            "Solved has no meaning in a TaskSequence, where each task has its own optimal policy: "
            "a Curriculum has a target to solve. Or write a jaxucb.StoppingRule of your own"
        )


def _sequence(scene: Scene) -> TasksEnvironment:
    return cast(TasksEnvironment, scene.environment)


def scene_in_task(scene: Scene, task: Int[Array, ""]) -> Scene:
    """The scene in which one task's own environment takes the place of all."""
    return scene._replace(environment=member(_sequence(scene).tasks, task))


class SequenceRegret(EpisodicRegret):
    """`EpisodicRegret` against the task at hand. Gaps and rewards differ by task, so are summed."""

    def init(self, scene: Scene) -> EpisodicMemory:
        nothing = KahanSum.zeros((), scene.spec.dtype)
        counts = VisitCounts.empty(scene)._replace(noisy_reward=nothing)
        return EpisodicMemory(counts, nothing, gaps=nothing)

    def episode_regret(self, scene: Scene, policy: Policy) -> Float[Array, ""]:
        task, _ = _sequence(scene).task_in(scene)
        return super().episode_regret(scene_in_task(scene, task), policy)

    def before_episode(self, scene: Scene, memory: EpisodicMemory) -> EpisodicMemory:
        # What a policy lost in the task before says nothing of this one.
        if memory.evaluated is not None:
            _, begins = _sequence(scene).task_in(scene)
            memory = memory._replace(evaluated=memory.evaluated.forgotten_if(begins))
        return super().before_episode(scene, memory)

    def after_step(
        self, scene: Scene, memory: EpisodicMemory, transition: Transition
    ) -> EpisodicMemory:
        assert memory.gaps is not None
        sequence = _sequence(scene)
        task, _ = sequence.task_in(scene)
        gap = lookup(sequence.solution.gaps, task, transition.stage, *transition[:2])
        return super().after_step(scene, memory._replace(gaps=memory.gaps.add(gap)), transition)


def prepare_tasks(tasks: MDP, successors: int | None = None) -> TabularEnvironment:
    """The batch of the environments of a batch of tasks, with these `pooled_successors`."""
    environments = cast(TabularEnvironment, jax.vmap(prepare)(tasks))
    if successors is None:
        return environments
    return environments.replace(sampler=jax.vmap(lambda task: Sampler.of(task, successors))(tasks))


def pooled_successors(tasks: MDP) -> int | None:
    """`sparse_successors`, counted over all the tasks together, since a learner may pool them."""
    if type(tasks) is not MDP or is_traced(tasks.transitions):
        return None
    return sparse_successors(tasks._overwrite(transitions=np.asarray(tasks.transitions).any(0)))


def check_tasks(name: str, tasks: MDP) -> None:
    """Raise `ValueError` unless the tasks of one model of the class `name` can be solved."""
    if tasks.initial.ndim != 2:
        raise ValueError(f"this {name} is a batch of sequences: map over it with jax.vmap")
    if not is_traced(tables := (tasks.rewards, tasks.available, tasks.reward_range)):
        for rewards, available, reward_range in zip(*map(np.asarray, tables), strict=True):
            check_resolution(rewards, available, reward_range, tasks.horizon)


@jax.jit
def _prepare(model: TaskSequence) -> SequenceEnvironment:
    return SequenceEnvironment(prepare_tasks(model.tasks), model.noise, model.episodes_per_task)


@solver_for.register
def _solver(model: TaskSequence) -> Solver:
    check_tasks("TaskSequence", model.tasks)
    return Solver(_prepare)
