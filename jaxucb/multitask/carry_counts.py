"""One learner for all the tasks of a curriculum, which differ in their rewards."""

from typing import NamedTuple, cast

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxucb.agents.parts import Counts, Evidence, ModelBased, ModelBasedState, Statistics
from jaxucb.agents.protocol import Agent, Now, Spec, Transition
from jaxucb.multitask.curriculum import Curriculum
from jaxucb.multitask.environment import TasksSpec
from jaxucb.multitask.per_task import OWN_STREAM, Actions, CurriculumAgent, greedy_actions
from jaxucb.numerics.batching import batched_cond
from jaxucb.numerics.bits import RandomBits, bits_to_key, fold_in, key_to_bits
from jaxucb.numerics.tables import lookup, select
from jaxucb.simulation.driver import check_agent_type
from jaxucb.simulation.interaction import plans_at
from jaxucb.typing import Tree


class RelabelledCounts(Counts):
    """`Counts` whose tried pairs pay `rewards`, whatever they paid when they were tried."""

    rewards: Float[Array, "*H S A"]

    def evidence(self, spec: Spec, statistics: Statistics, step: Int[Array, ""]) -> Evidence:
        evidence = super().evidence(spec, statistics, step)
        reward = jnp.where(evidence.visits > 0, spec.normalise(self.rewards), 0)
        return evidence.replace(reward=reward, reward_variance=jnp.zeros_like(reward))


class SharedState(NamedTuple):
    """Where a `CarryCounts` agent stands.

    Attributes:
        task: the one that the learner last planned for.
        next_task: the one that the next step is in.
        learner: its state.
        now: the observation and step of the last plan, and random bits for a recommendation.
    """

    task: Int[Array, ""]
    next_task: Int[Array, ""]
    learner: ModelBasedState
    now: tuple[Int[Array, ""], Int[Array, ""], RandomBits]


class CarryCounts(CurriculumAgent):
    """The agent of `carry_counts`. Its `spec.side` has the learner's own, and the mean rewards."""

    agent: ModelBased

    def side_information(self, model: object, solution: Tree) -> Tree:
        return super().side_information(model, solution), cast(Curriculum, model).tasks.rewards

    def task_spec(self, spec: TasksSpec, task: Int[Array, ""] | int) -> Spec:
        # The learner is told the means, so to it the rewards have no noise.
        return spec.without_noise().replace(side=spec.side[0]).of_task(task)

    def init(self, spec: TasksSpec) -> SharedState:
        zero, learner = jnp.int32(0), self.agent.init(self.task_spec(spec, 0))
        return SharedState(zero, zero, learner, (zero, zero, (jnp.uint32(0), jnp.uint32(0))))

    def _planned(
        self, spec: TasksSpec, state: SharedState, task: Int[Array, ""], now: Now
    ) -> ModelBasedState:
        agent = self.agent.replace(estimator=RelabelledCounts(lookup(spec.side[1], task)))
        task_spec, plan = self.task_spec(spec, task), state.learner.plan
        # Another task's Q-values are no upper bounds here, which a monotone planner would assume.
        blank = agent.planner_for(task_spec).blank(task_spec)._replace(converged=plan.converged)
        learner = state.learner._replace(plan=select(task == state.task, plan, blank))
        return agent.plan(task_spec, learner, now)

    def due(self, spec: TasksSpec, state: SharedState, now: Now) -> Bool[Array, ""]:
        due = plans_at(self.agent, self.task_spec(spec, state.task), state.learner, now)
        return due | (state.next_task != state.task)

    def plan(self, spec: TasksSpec, state: SharedState, now: Now) -> SharedState:
        task, bits = state.next_task, key_to_bits(fold_in(now.key, 0, OWN_STREAM))
        learner = self._planned(spec, state, task, now)
        return SharedState(task, task, learner, (now.observation, now.step, bits))

    def act(self, spec: TasksSpec, state: SharedState, now: Now) -> Int[Array, ""]:
        return self.agent.act(self.task_spec(spec, state.task), state.learner, now)

    def update(self, spec: TasksSpec, state: SharedState, transition: Transition) -> SharedState:
        seen = transition._replace(info=transition.info.signals)
        learner = self.agent.update(self.task_spec(spec, state.task), state.learner, seen)
        return state._replace(learner=learner, next_task=transition.info.next_task)

    def policy(self, spec: TasksSpec, state: SharedState) -> Tree:
        return self.agent.policy(self.task_spec(spec, state.task), state.learner)

    def recommend(self, spec: TasksSpec, state: SharedState) -> Actions:
        (observation, step, bits), target = state.now, jnp.int32(spec.tasks - 1)
        now = Now(observation, jnp.int32(0), step, bits_to_key(bits))
        learner = batched_cond(
            state.task != target, lambda _: self._planned(spec, state, target, now), state.learner
        )
        key = fold_in(now.key, 1, OWN_STREAM)
        return greedy_actions(self.agent, self.task_spec(spec, target), learner, key)

    def converged(self, state: SharedState) -> Bool[Array, ""]:
        return self.agent.converged(state.learner)


def carry_counts(agent: Agent) -> CarryCounts:
    """Pool the transition counts of all the tasks, which should share their transitions.

    The agent is told each task's mean rewards r_j, and relabels its experience with them. In task
    j it plans as `agent` does, from

        n(s, a, s') = the count over all the tasks,    r(s, a) = r_j(s, a) where n(s, a) > 0.

    So it learns nothing of a pair's reward until it has tried the pair in some task. It recommends
    the greedy policy of the same plan for the target. It follows no one paper, and no regret bound
    is claimed for it.

    Args:
        agent: an episodic `ModelBased` agent with the default estimator, such as `ucbvi_ch()`,
            `psrl()` or `epsilon_greedy()`.

    Returns:
        An agent for a `Curriculum`.

    Example:
        >>> lock = jaxucb.multitask.lock_curriculum(jax.random.key(0), horizon=8)
        >>> agent = jaxucb.multitask.carry_counts(jaxucb.ucbvi_simple(scale=0.01))
        >>> out = jaxucb.run(agent, lock, jax.random.key(1), episodes=2000)
        >>> float(out.metrics["target_suboptimality"][-1])
        0.0
    """
    agent = check_agent_type(agent)
    if not isinstance(agent, ModelBased) or type(agent.estimator) is not Counts:
        raise ValueError(
            "carry_counts needs a ModelBased agent with the estimator Counts, such as ucbvi_ch() "
            f"or psrl(), not {getattr(agent, 'name', type(agent).__name__)}"
        )
    return CarryCounts(agent)
