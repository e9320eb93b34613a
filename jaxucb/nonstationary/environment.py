"""Simulating a `NonstationaryMDP`, and its dynamic regret."""

import functools
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxucb.agents.baselines import Optimal
from jaxucb.agents.protocol import Agent, Spec, Transition, spec_of
from jaxucb.multitask.environment import check_tasks, pooled_successors, prepare_tasks
from jaxucb.multitask.model import member
from jaxucb.nonstationary.model import NonstationaryMDP
from jaxucb.nonstationary.planning import Episode
from jaxucb.nonstationary.timetable import Timetable
from jaxucb.numerics.sums import KahanSum
from jaxucb.numerics.tables import lookup
from jaxucb.planning import AverageRewardSolution, FiniteHorizonSolution
from jaxucb.pytree import PyTree
from jaxucb.simulation import Metrics, ModelEnvironment, Scene, Solver, solver_for
from jaxucb.simulation.environment import Outcome
from jaxucb.tabular.environment import TabularEnvironment
from jaxucb.tabular.regret import (
    CountedMetrics,
    Curves,
    EpisodicMemory,
    EpisodicRegret,
    VisitCounts,
)
from jaxucb.tabular.sampling import pair_at
from jaxucb.tabular.suboptimality import Policy
from jaxucb.typing import Key


class NonstationarySolution(NamedTuple):
    """The optimum of each model on its own. No one policy is optimal, so it has no `policy`.

    Attributes:
        by_model: a batch of M solutions.
    """

    by_model: FiniteHorizonSolution | AverageRewardSolution


class NonstationaryEnvironment(ModelEnvironment):
    """A solved `NonstationaryMDP`, as `prepare` gives it.

    Attributes:
        members: the batch of its models' own environments.
        timetable, order: the model's.
    """

    members: TabularEnvironment
    timetable: Timetable
    order: Int[Array, " K"]

    @property
    def model(self) -> NonstationaryMDP:  # type: ignore[override]
        fields = {"models": self.members.model, "timetable": self.timetable, "order": self.order}
        return NonstationaryMDP._assemble(fields)

    @property
    def solution(self) -> NonstationarySolution:  # type: ignore[override]
        return NonstationarySolution(self.members.solution)

    def spec(self, budget: Int[Array, ""]) -> Spec:
        specs = jax.vmap(spec_of, (0, None))(self.members.model, budget)
        spec = member(specs, 0).replace(reward_deviation=specs.reward_deviation.max())
        spec = spec.replace(successors=self.members.sampler.successors)
        if spec.noise:
            return spec
        # A pair does not always pay the same, so an agent must not keep just one of its rewards.
        return spec.replace(noise="bounded", reward_deviation=jnp.asarray(0.5, spec.dtype))

    def sample_reset(self, key: Key) -> tuple[Array, Array]:
        return self.sample_restart(None, jnp.int32(0), key)

    def sample_restart(self, state: Array | None, time: Array, key: Key) -> tuple[Array, Array]:
        first = self.members.sampler.first_state(key, self.model.index_at(time))
        return first, first

    def sample_step(self, state: Array, action: Array, time: Array, key: Key) -> Outcome:
        pair = pair_at(self.members.model, state, action, time)
        return self.members.outcome((self.model.index_at(time), *pair), key)

    def metrics(self) -> Metrics:
        return EpisodicDynamicRegret() if self.horizon else AverageRewardDynamicRegret()

    def check_agent(self, agent: Agent, spec: PyTree) -> None:
        if isinstance(agent, Optimal):
            raise ValueError(
                "no one policy is optimal in a NonstationaryMDP: use nonstationary.optimal(), "
                "which a command calls dynamic_optimal"
            )

    def solved(self) -> Bool[Array, ""]:
        each = jax.vmap(type(self.members).solved)(self.members)
        return each.all() & self.model.valid_schedule()

    def suboptimality(self, policy: Policy, state: Array) -> Float[Array, ""]:
        raise ValueError(
            "Solved has no meaning in a NonstationaryMDP, whose optimal policy changes: write a "
            "jaxucb.StoppingRule of your own"
        )


def _environment(scene: Scene) -> NonstationaryEnvironment:
    return cast(NonstationaryEnvironment, scene.environment)


class _InEpisode(NamedTuple):
    """What `EpisodicRegret` asks of an environment, for one episode."""

    environment: NonstationaryEnvironment
    episode: Episode

    def policy_suboptimality(self, policy: Policy, start: Float[Array, " S"]) -> Float[Array, ""]:
        model, sampler = self.environment.model, self.environment.members.sampler
        return self.episode.suboptimality(model, sampler, policy, start)


class EpisodicDynamicRegret(EpisodicRegret):
    """`EpisodicRegret` in each episode's own model, whose stage h is that in force at its step."""

    def init(self, scene: Scene) -> EpisodicMemory:
        nothing = KahanSum.zeros((), scene.spec.dtype)
        episode = Episode.unsolved(_environment(scene).model)
        return EpisodicMemory(VisitCounts.empty(scene), nothing, gaps=nothing, episode=episode)

    def before_episode(self, scene: Scene, memory: EpisodicMemory) -> EpisodicMemory:
        environment, evaluated = _environment(scene), memory.evaluated
        episode = memory.episode.starting_at(environment.model, scene.step)
        if evaluated is not None:
            evaluated = evaluated.forgotten_if((episode.indices != memory.episode.indices).any())
        return super().before_episode(
            scene._replace(environment=_InEpisode(environment, episode)),  # type: ignore[arg-type]
            memory._replace(evaluated=evaluated, episode=episode),
        )

    def after_step(
        self, scene: Scene, memory: EpisodicMemory, transition: Transition
    ) -> EpisodicMemory:
        assert memory.gaps is not None
        gap = lookup(memory.episode.gaps, transition.stage, *transition[:2])
        return super().after_step(scene, memory._replace(gaps=memory.gaps.add(gap)), transition)


class DynamicMemory(NamedTuple):
    """The counts, the run's first state, and the sums of the regret and of the gaps."""

    counts: VisitCounts
    first: Int[Array, ""]
    sums: KahanSum


class AverageRewardDynamicRegret(CountedMetrics):
    """Charges each step the optimal gain of its model, from the first state, less its reward."""

    def init(self, scene: Scene) -> DynamicMemory:
        sums = KahanSum.zeros((2,), scene.spec.dtype)
        return DynamicMemory(VisitCounts.empty(scene), scene.observation, sums)

    def after_step(
        self, scene: Scene, memory: DynamicMemory, transition: Transition
    ) -> DynamicMemory:
        environment, (state, action) = _environment(scene), transition[:2]
        index, solution = environment.model.index_at(transition.step), environment.members.solution
        gain = lookup(solution.gain, index, memory.first)
        # Zero unless some action has left a better recurrent class behind for good.
        lost_gain = gain - lookup(solution.gain, index, state)
        gap = lookup(solution.gaps, index, state, action) + lost_gain
        sums = memory.sums.add(jnp.stack([gain - transition.reward, gap]))
        return DynamicMemory(memory.counts.add(scene, transition), memory.first, sums)

    def report(self, scene: Scene, memory: DynamicMemory) -> Curves:
        regret, gaps = memory.sums.value
        return memory.counts.curves(scene, regret=regret, gap_regret=gaps)


@functools.cache
def _jitted_solve(successors: int | None) -> Callable[[NonstationaryMDP], NonstationaryEnvironment]:
    @jax.jit
    def solve(model: NonstationaryMDP) -> NonstationaryEnvironment:
        members = prepare_tasks(model.models, successors)
        return NonstationaryEnvironment(members, model.timetable, model.order)

    return solve


@solver_for.register
def _solver(model: NonstationaryMDP) -> Solver:
    if model.order.ndim != 1:
        raise ValueError("this NonstationaryMDP is a batch of models: map over it with jax.vmap")
    check_tasks("NonstationaryMDP", model.models)
    return Solver(_jitted_solve(pooled_successors(model.models)))
