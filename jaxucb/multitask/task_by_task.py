"""The agent that runs a learner afresh in each task of a sequence."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxucb.agents.protocol import Agent, Now, Spec
from jaxucb.checks import check_same_types
from jaxucb.multitask.environment import SequenceSpec, scene_in_task
from jaxucb.multitask.model import TaskSequence, length_of, locate
from jaxucb.multitask.restarting import Restarting
from jaxucb.numerics.bits import fold_in
from jaxucb.simulation import Scene
from jaxucb.simulation.driver import check_agent_type
from jaxucb.typing import Key, Tree

_BETWEEN_TASKS = 0x7461736B


class TaskState(NamedTuple):
    """Where a `TaskByTask` agent stands.

    Attributes:
        task: the number of the current task.
        learner: the state of its learner.
        carried: what the agent took from earlier tasks.
        converged: whether the learners of earlier tasks did.
    """

    task: Int[Array, ""]
    learner: Tree
    carried: Tree
    converged: Bool[Array, ""]


class TaskByTask(Restarting[SequenceSpec, TaskState]):
    """Runs a learner afresh in each task of a `TaskSequence`, as if that task were its whole run.

    As it is, it carries nothing. A subclass defines `first`, `carry` and `learner`.

    Attributes:
        agent: the learner, before `learner` adapts it to a task.
    """

    def first(self, spec: SequenceSpec) -> Tree:
        """Set up what is carried from task to task.

        Args:
            spec: a `Spec` that also has the number of `tasks`, and their `task_steps`: one number,
                or a tuple if the sequence was given a length for each task.

        Returns:
            Any pytree of arrays.
        """
        return None

    def carry(self, spec: SequenceSpec, state: TaskState, key: Key) -> Tree:
        """Learn from the task that has just ended. It is also called before task 0.

        Args:
            spec: as for `first`.
            state: at the end of that task. Before task 0, `state.learner` has seen nothing.
            key: a fresh random key.

        Returns:
            What is carried into the next task, with the shapes and types of `state.carried`.
        """
        return state.carried

    def learner(self, carried: Tree) -> Agent:
        """Choose the agent that plays a task.

        Args:
            carried: what `carry` returned.

        Returns:
            `agent`, perhaps with other hyper-parameters.
        """
        return self.agent

    def side_information(self, model: object, solution: Tree) -> Tree:
        if not isinstance(model, TaskSequence):
            raise ValueError(f"this agent needs a TaskSequence, not {type(model).__name__}")
        return jax.vmap(self.agent.side_information)(model.tasks, solution)

    def init(self, spec: SequenceSpec) -> TaskState:
        task = jnp.int32(0)
        learner = self.agent.init(_task_spec(spec, task))
        return TaskState(task, learner, self.first(spec), jnp.array(True))

    def age(self, spec: SequenceSpec, state: TaskState, step: Int[Array, ""]) -> Int[Array, ""]:
        task, since = locate(spec.task_steps, step)
        return jnp.where(task == state.task, since, length_of(spec.task_steps, state.task))

    def restart(self, spec: SequenceSpec, state: TaskState, now: Now) -> TaskState:
        task, key = locate(spec.task_steps, now.step)[0], fold_in(now.key, 0, _BETWEEN_TASKS)
        carried = check_same_types(
            f"what {type(self).__name__}.carry returns", self.carry(spec, state, key), state.carried
        )
        learner = self._learner(carried).init(_task_spec(spec, task))
        return TaskState(task, learner, carried, self.converged(state))

    def playing(self, spec: SequenceSpec, state: TaskState) -> tuple[Agent, Spec]:
        return self._learner(state.carried), _task_spec(spec, state.task)

    def first_spec(self, spec: SequenceSpec) -> Spec:
        return _task_spec(spec, 0)

    def curves(self, scene: Scene) -> dict[str, Float[Array, ""]]:
        return super().curves(scene_in_task(scene, scene.state.task))

    def _learner(self, carried: Tree) -> Agent:
        if not isinstance(agent := self.learner(carried), Agent):
            name, found = type(self).__name__, type(agent).__name__
            raise ValueError(f"{name}.learner must return a jaxucb.Agent, not {found}")
        return agent


def _task_spec(spec: SequenceSpec, task: Int[Array, ""] | int) -> Spec:
    return spec.of_task(task).replace(budget=length_of(spec.task_steps, task))


def restart(agent: Agent) -> TaskByTask:
    """Start an agent afresh in each task, so that its regret is the sum of those of separate runs.

    Args:
        agent: any agent for the tasks. Its budget is one task's length, and its side information
            is that task's.

    Returns:
        An agent for a `TaskSequence`.

    Example:
        >>> river = jaxucb.envs.river_swim(3, horizon=6)
        >>> twice = jaxucb.multitask.TaskSequence([river, river], episodes_per_task=100)
        >>> agent = jaxucb.multitask.restart(jaxucb.optimal())
        >>> float(jaxucb.run(agent, twice, jax.random.key(0), episodes=200).regret[-1])
        0.0
    """
    return TaskByTask(check_agent_type(agent))
