"""Simulating a `POMDP`, and its regret."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, UInt32

from jaxucb.agents.baselines import Optimal
from jaxucb.agents.parts import ModelBased
from jaxucb.agents.protocol import Agent, Spec, Transition
from jaxucb.agents.resolution import check_resolution, unresolved_spread
from jaxucb.checks import is_traced
from jaxucb.numerics.batching import batched_cond
from jaxucb.numerics.bits import fold_in, key_to_bits
from jaxucb.numerics.samplers import categorical, integer_cdf
from jaxucb.numerics.sums import KahanSum
from jaxucb.numerics.tables import Table, lookup
from jaxucb.numerics.xla import materialise
from jaxucb.pomdp.filtering import draw, observation_probabilities
from jaxucb.pomdp.finite_class import FiniteClassAgent
from jaxucb.pomdp.model import POMDP, horizon_of
from jaxucb.pomdp.planning import POMDPSolution, solve
from jaxucb.pomdp.policies import Graph, centre, check_graph, graph_value
from jaxucb.pomdp.window import window_graph
from jaxucb.pytree import PyTree
from jaxucb.simulation import Metrics, ModelEnvironment, Scene, Solver, solver_for
from jaxucb.simulation.environment import Outcome
from jaxucb.tabular.regret import EpisodicMemory, EpisodicRegret
from jaxucb.typing import Key

_UNKNOWN = -1
# Two evaluations of one policy differ by up to this many roundings of its rewards' total size.
_ROUNDINGS = 2


class HiddenState(NamedTuple):
    """What observers see of a run, and agents do not.

    Attributes:
        state: the hidden state.
        belief: the row of `solution.beliefs` that holds its distribution, given the history.
    """

    state: Int[Array, ""]
    belief: Int[Array, ""]


class Distributions(NamedTuple):
    """A model's rows as integer CDFs, and the `forecasts` P(o | s, a) as probabilities."""

    initial: UInt32[Array, " S"]
    transitions: UInt32[Array, "S A S"]
    emissions: UInt32[Array, "S A O"]
    forecasts: Float[Array, "A O S"]


class POMDPEnvironment(ModelEnvironment):
    """A `POMDP` that is solved and ready to simulate, as `jaxucb.prepare` returns it.

    Agents are told of O + 1 observations, the last of which starts each episode. The reward of the
    hidden state would give that state away, so a step pays the reward of a state that is drawn
    afresh from its distribution given the history, the step's own observation included. Where
    that history determines the reward, this is the hidden state's own.

    Attributes:
        optimum: V* without the rewards' common offset, rounded as other policies' values are.
        rounding: the loss below which a policy cannot be told from an optimal one.
    """

    model: POMDP
    solution: POMDPSolution
    distributions: Distributions
    optimum: Float[Array, ""]
    rounding: Float[Array, ""]

    def spec(self, budget: Int[Array, ""]) -> Spec:
        model = self.model
        available = jnp.ones((model.observations + 1, model.actions), bool)
        deviation = jnp.asarray(0.5, model.rewards.dtype)
        return Spec(
            available, model.reward_range, deviation, budget, model.horizon, False, "bounded"
        )

    def check_agent(self, agent: Agent, spec: PyTree) -> None:
        if isinstance(agent, Optimal | ModelBased) and cast(Spec, spec).side is not None:
            raise ValueError(
                f"{type(agent).__name__} asks for tables by state, and a POMDP hides its states. "
                "For the best policy, use pomdp.optimal()"
            )

    def sample_reset(self, key: Key) -> tuple[HiddenState, Array]:
        state = categorical(key_to_bits(key)[0], self.distributions.initial)
        return HiddenState(state, jnp.int32(0)), jnp.int32(self.model.observations)

    def sample_step(self, state: HiddenState, action: Array, time: Array, key: Key) -> Outcome:
        _, transitions, emissions, forecasts = self.distributions
        for_state, for_observation = key_to_bits(key)
        arrived = categorical(for_state, transitions, state.state, action)
        observation = categorical(for_observation, emissions, arrived, action)
        prior = lookup(self.solution.beliefs, state.belief)
        paying = draw(fold_in(key, 1), prior * lookup(forecasts, action, observation))
        belief = lookup(self.solution.successors, state.belief, action, observation)
        reward = lookup(self.model.rewards, paying, action)
        return HiddenState(arrived, belief), observation, reward, None

    def suboptimality(self, policy: Graph | Array, state: HiddenState) -> Float[Array, ""]:
        """What a policy loses in an episode.

        Args:
            policy: a policy graph, or a tabular agent's table by stage and observation.
            state: where the run is, on which the answer does not depend.

        Returns:
            V* less the policy's value, both at the start distribution.
        """
        if not isinstance(policy, Graph):
            policy = window_graph(policy, self.model.observations, 1)
        graph = check_graph(self.model, policy)
        loss = self.optimum - graph_value(centre(self.model)[0], graph, 1.0)
        return jnp.where(loss <= self.rounding, 0, loss)

    def metrics(self) -> Metrics:
        return POMDPRegret()

    def solved(self) -> Bool[Array, ""]:
        return jnp.isfinite(self.optimum) & (unresolved_spread(*_resolution(self.model)) == 0)


class Losses(NamedTuple):
    """What each of a class's policies loses, or else the latest `policy`; -1 until it is known."""

    losses: Float[Array, " M"]
    policy: Graph | Array | None


class POMDPRegret(EpisodicRegret):
    """Charges each episode V* - V^policy as it starts, and each step its gap in the belief MDP."""

    def init(self, scene: Scene) -> EpisodicMemory:
        return super().init(scene)._replace(gaps=KahanSum.zeros((), scene.spec.dtype))

    def with_cache(self, scene: Scene, memory: EpisodicMemory) -> EpisodicMemory:
        agent = scene.agent
        if not agent.commits(scene.spec):
            return memory
        listed = isinstance(agent, FiniteClassAgent)
        count = len(agent.models.values) if isinstance(agent, FiniteClassAgent) else 1
        policy = None if listed else agent.policy(scene.spec, scene.state)
        unknown = Losses(jnp.full(count, _UNKNOWN, scene.spec.dtype), policy)
        return memory._replace(evaluated=unknown)  # type: ignore[arg-type]

    def before_episode(self, scene: Scene, memory: EpisodicMemory) -> EpisodicMemory:
        if memory.evaluated is None:
            return memory
        losses, last = cast(Losses, memory.evaluated)
        if last is None:
            slot = scene.state.chosen
        else:
            slot, policy = 0, scene.agent.policy(scene.spec, scene.state)
            same = jax.tree.leaves(jax.tree.map(jnp.array_equal, policy, last))
            losses, last = jnp.where(jnp.stack(same).all(), losses, _UNKNOWN), policy

        def evaluate(losses: Array) -> Array:
            policy = scene.agent.policy(scene.spec, scene.state)
            loss = scene.environment.suboptimality(policy, scene.environment_state)
            return Table(losses).set((slot,), loss).array

        losses = batched_cond(lookup(losses, slot) == _UNKNOWN, evaluate, losses)
        regret = memory.regret.add(lookup(losses, slot))
        return memory._replace(regret=regret, evaluated=Losses(losses, last))  # type: ignore[arg-type]

    def after_step(
        self, scene: Scene, memory: EpisodicMemory, transition: Transition
    ) -> EpisodicMemory:
        memory = super().after_step(scene, memory, transition)
        belief = scene.environment_state.belief
        gap = lookup(scene.environment.solution.gaps, belief, transition.action)
        return memory._replace(gaps=cast(KahanSum, memory.gaps).add(gap))


def _resolution(model: POMDP) -> tuple[Array, Array, Array, int | None]:
    return model.rewards, cast(Array, True), model.reward_range, model.horizon


def _solver(model: POMDP) -> Solver:
    horizon_of(model)
    check_resolution(*_resolution(model))
    known = None if is_traced(model) else solve(model)

    @jax.jit
    def prepare(model: POMDP) -> POMDPEnvironment:
        # The compiler would otherwise work through these constants itself, slowly.
        return _environment(model, solve(model) if known is None else materialise(known))

    return Solver(prepare)


@jax.jit
def _environment(model: POMDP, solution: POMDPSolution) -> POMDPEnvironment:
    cdfs = map(integer_cdf, (model.initial, model.transitions, model.emissions))
    rows = *cdfs, observation_probabilities(model.transitions, model.emissions)
    centred, best = centre(model)[0], check_graph(model, solution.policy)
    size = graph_value(centred._overwrite(rewards=abs(centred.rewards)), best, 1.0)
    rounding = _ROUNDINGS * jnp.finfo(size.dtype).eps * size
    optimum = graph_value(centred, best, 1.0)
    return POMDPEnvironment(model, solution, Distributions._make(rows), optimum, rounding)


solver_for.register(POMDP, _solver)
