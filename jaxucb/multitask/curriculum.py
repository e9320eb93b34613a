"""A curriculum as one model: its tasks, its teacher, and how far the target is from solved."""

import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxucb.checks import check_returned, check_same_types
from jaxucb.mdp import MDP
from jaxucb.multitask.environment import (
    SequenceRegret,
    TasksEnvironment,
    TasksSpec,
    check_tasks,
    pooled_successors,
    prepare_tasks,
)
from jaxucb.multitask.model import EpisodicTasks, Tasks, member
from jaxucb.multitask.teachers import Episode, Teacher
from jaxucb.numerics.bits import RandomBits, bits_to_key, fold_in, key_to_bits
from jaxucb.numerics.sums import KahanSum
from jaxucb.numerics.tables import lookup, select
from jaxucb.simulation import Metrics, Scene, Solver, solver_for
from jaxucb.simulation.environment import Outcome
from jaxucb.tabular.regret import Curves, EpisodicMemory
from jaxucb.tabular.suboptimality import Policy
from jaxucb.typing import Key, Tree


class Curriculum(EpisodicTasks):
    """Episodic tasks, of which the last is the target, and a teacher who picks each episode's.

    A run has any length. Its "target_suboptimality" is V* - V^policy in the target, for the policy
    that the agent recommends at each point, and `jaxucb.Solved` stops it once that is small. Its
    "task" is the latest episode's, and its "regret" charges each episode against its own task.

    Args:
        tasks: a list or a batch of MDPs, which must agree as those of a `TaskSequence` do.
        teacher: such as `InOrder`, `AtRandom` or `NextOnSuccess`.
    """

    teacher: Teacher

    def __init__(self, tasks: Tasks, teacher: Teacher) -> None:
        if not isinstance(teacher, Teacher):
            raise ValueError(
                f"teacher must be a jaxucb.multitask.Teacher, such as InOrder(100), not {teacher!r}"
            )
        self._hold(tasks)
        vars(self).update(teacher=teacher)
        teacher.init(self.count)

    @property
    def target(self) -> MDP:
        """The last task."""
        return member(self.tasks, self.count - 1)


class TaskInfo(NamedTuple):
    """A step's `info` in a curriculum.

    Attributes:
        next_task: the task of the next step, which can change only at the end of an episode.
        signals: the `info` that the task itself gives.
    """

    next_task: Int[Array, ""]
    signals: Tree


class CurriculumState(NamedTuple):
    """The state of a `CurriculumEnvironment`.

    Attributes:
        state: the one within the task.
        task: this episode's.
        next_task: the next step's.
        changed: whether the episode before had another task.
        reward: this episode's so far.
        optimum: the task's optimal value at this episode's first state.
        bits: the teacher's randomness for the end of this episode.
        teacher: its memory.
    """

    state: Int[Array, ""]
    task: Int[Array, ""]
    next_task: Int[Array, ""]
    changed: Bool[Array, ""]
    reward: KahanSum
    optimum: Float[Array, ""]
    bits: RandomBits
    teacher: Tree


class CurriculumEnvironment(TasksEnvironment):
    """A solved `Curriculum`, as `prepare` gives it. Agents observe the state within the task.

    Attributes:
        tasks: the solved tasks, stacked.
        teacher: chooses the task of each episode.
    """

    teacher: Teacher

    @property
    def model(self) -> Curriculum:  # type: ignore[override]
        fields = {"tasks": self.tasks.model, "noise": self.noise, "teacher": self.teacher}
        return Curriculum._assemble(fields)

    def spec(self, budget: Int[Array, ""]) -> TasksSpec:
        # A `SparseMDP`'s successors are counted for each task alone, which says nothing of all.
        pooled = self.tasks.sampler.support is not None
        successors = self.tasks.sampler.successors if pooled else None
        return super().spec(budget).replace(successors=successors)

    def task_in(self, scene: Scene) -> tuple[Int[Array, ""], Bool[Array, ""]]:
        return scene.environment_state.task, scene.environment_state.changed

    def sample_reset(self, key: Key) -> tuple[CurriculumState, Array]:
        memory = jax.tree.map(jnp.asarray, self.teacher.init(self.model.count))
        return self._begin(jnp.int32(0), jnp.array(True), memory, key)

    def sample_restart(
        self, state: CurriculumState, time: Array, key: Key
    ) -> tuple[CurriculumState, Array]:
        return self._begin(state.next_task, state.next_task != state.task, state.teacher, key)

    def _begin(
        self, task: Array, changed: Array, memory: Tree, key: Key
    ) -> tuple[CurriculumState, Array]:
        state = self.tasks.sampler.first_state(key, task)
        optimum = lookup(self.solution.values, task, 0, state)
        nothing, bits = KahanSum.zeros((), optimum.dtype, order=2), key_to_bits(fold_in(key, 1))
        return CurriculumState(state, task, task, changed, nothing, optimum, bits, memory), state

    def sample_step(self, state: CurriculumState, action: Array, time: Array, key: Key) -> Outcome:
        successor, _, reward, signals = self.outcome(state.task, state.state, action, time, key)
        state = state._replace(state=successor, reward=state.reward.add(reward))
        number, stage = divmod(jnp.uint32(time), jnp.uint32(self.model.horizon))
        chosen = self._taught(state, number.astype(jnp.int32))
        state = select(stage == self.model.horizon - 1, chosen, state)
        return state, successor, reward, TaskInfo(state.next_task, signals)

    def _taught(self, state: CurriculumState, number: Int[Array, ""]) -> CurriculumState:
        """The state with the teacher's choice, if the episode were to end now."""
        horizon, tasks = self.model.horizon, self.model.count
        low, high = self.tasks.model.reward_range[0]
        shortfall = state.optimum - state.reward.value
        # The optimum was rounded once at each stage, relative to the range, and once in all.
        rounding = jnp.finfo(low.dtype).eps * horizon * (abs(low) + horizon * (high - low))
        shortfall = jnp.where(abs(shortfall) <= rounding, 0, shortfall)
        episode = Episode(number, state.task, tasks, state.reward.value, shortfall)
        name = f"{type(self.teacher).__name__}.choose"
        choice = self.teacher.choose(state.teacher, episode, bits_to_key(state.bits))
        if not isinstance(choice, tuple) or len(choice) != 2:
            raise ValueError(f"{name} must return (task, memory)")
        task = check_returned(f"{name}'s task", choice[0], (), whole=True).astype(jnp.int32)
        memory = check_same_types(f"{name}'s memory", choice[1], state.teacher)
        return state._replace(next_task=jnp.clip(task, 0, tasks - 1), teacher=memory)

    def metrics(self) -> Metrics:
        return CurriculumMetrics()

    def suboptimality(self, policy: Policy, state: CurriculumState) -> Float[Array, ""]:
        return member(self.tasks, self.model.count - 1).suboptimality(policy, state.state)

    def solved(self) -> Bool[Array, ""]:
        invalid = [jnp.isnan(leaf).any() for leaf in jax.tree.leaves(self.teacher)]
        return super().solved() & ~jnp.array(invalid, bool).any()


class CurriculumMetrics(SequenceRegret):
    """`SequenceRegret`, the latest task, and what the recommended policy loses in the target."""

    # A recommendation that is planned afresh can break a near-tie the other way.
    are_totals: ClassVar[bool] = False

    def report(self, scene: Scene, memory: EpisodicMemory) -> Curves:
        state, policy = scene.environment_state, scene.agent.recommend(scene.spec, scene.state)
        more = {"task": state.task}
        if policy is not None:
            more["target_suboptimality"] = scene.environment.suboptimality(policy, state)
        return memory.counts.curves(scene, **more) | super().report(scene, memory)


@functools.cache
def _jitted_prepare(successors: int | None) -> Callable[[Curriculum], CurriculumEnvironment]:
    @jax.jit
    def prepare(model: Curriculum) -> CurriculumEnvironment:
        return CurriculumEnvironment(
            prepare_tasks(model.tasks, successors), model.noise, model.teacher
        )

    return prepare


@solver_for.register
def _solver(model: Curriculum) -> Solver:
    check_tasks("Curriculum", model.tasks)
    return Solver(_jitted_prepare(pooled_successors(model.tasks)))
