"""What the learners over a finite class of models share: each model's plan and likelihood."""

import abc
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxucb.agents.protocol import Agent, Now, Spec, Transition
from jaxucb.checks import is_traced
from jaxucb.numerics.reductions import reduce_rows
from jaxucb.numerics.tables import lookup
from jaxucb.pomdp.filtering import bayes_update, observation_probabilities
from jaxucb.pomdp.model import POMDP, horizon_of, require_pomdp
from jaxucb.pomdp.planning import solve
from jaxucb.pomdp.policies import PolicyGraph, centre, stack_padded
from jaxucb.typing import Key, Tree

# An observation or a reward that a model rules out counts as this likely, so a class without the
# truth still has a best model. The square is a normal float32.
_LEAST_PROBABILITY = 1e-18


class ModelClass(NamedTuple):
    """M solved models. The tables that each step reads have the models along their last axis.

    Attributes:
        transitions: by action, next state and state.
        emissions: by action, observation and state arrived at.
        forecasts: P(o | s, a), by action, observation and the state that is left.
        values: each model's V*, less a constant that they share.
        policies: each model's optimal graph, along the first axis.
    """

    initial: Float[Array, "S M"]
    transitions: Float[Array, "A S S M"]
    emissions: Float[Array, "A O S M"]
    rewards: Float[Array, "A S M"]
    forecasts: Float[Array, "A O S M"]
    values: Float[Array, " M"]
    policies: PolicyGraph


def solve_class(models: POMDP | Sequence[POMDP]) -> ModelClass:
    """Solve each of a list or a batch of models. They may differ in their numbers of states."""
    if isinstance(models, POMDP) and models.initial.ndim == 2:
        batch = models if is_traced(models) else jax.device_get(models)
        models = [_member(batch, number) for number in range(len(batch.initial))]
    if not isinstance(models, Sequence) or not models:
        raise ValueError("models must be a list of POMDPs, or a batch of them from jax.vmap")
    sizes = [(horizon_of(model), model.actions, model.observations) for model in models]
    for number, size in enumerate(sizes):
        if size != sizes[0]:
            raise ValueError(
                "the models must share their horizon, actions and observations, but model 0 has "
                f"{sizes[0]} and model {number} has {size}"
            )
    with jax.ensure_compile_time_eval():
        offset = centre(models[0])[1]
        members = [_solved(model, offset) for model in models]
    tables, values, policies = jax.tree.map(lambda *tables: stack_padded(tables), *members)
    tables = *tables, observation_probabilities(*tables[1:3])
    axes = (1, 0), (2, 3, 1, 0), (2, 3, 1, 0), (2, 1, 0), (1, 2, 3, 0)
    laid_out = [table.transpose(order) for table, order in zip(tables, axes, strict=True)]
    with jax.ensure_compile_time_eval():
        return jax.tree.map(jnp.asarray, ModelClass._make((*laid_out, values, policies)))


def _member(batch: POMDP, number: int) -> POMDP:
    return jax.tree.map(lambda table: table[number], batch)


def _solved(model: POMDP, offset: Array) -> tuple[tuple[Array, ...], Array, PolicyGraph]:
    solution = solve(model._overwrite(rewards=model.rewards - offset))
    tables = model.initial, model.transitions, model.emissions, model.rewards
    return tables, solution.value, solution.policy


class FiniteClassState(NamedTuple):
    """The state of a `FiniteClassAgent`.

    Attributes:
        log_likelihoods: of all the observations and rewards so far, up to a common constant.
        beliefs: each model's, in this episode.
        chosen: the model whose policy is being played.
        node: where that policy is.
    """

    log_likelihoods: Float[Array, " M"]
    beliefs: Float[Array, "S M"]
    chosen: Int[Array, ""]
    node: Int[Array, ""]


class FiniteClassAgent(Agent[Spec]):
    """Before each episode it chooses one model of a class, and plays that model's optimal policy.

    A subclass defines `choose`. The likelihood of a step is the probability of its observation and
    its reward, under the model's own belief. The policy's factor is the same in all models, so it
    is left out.
    """

    models: ModelClass
    name: ClassVar[str] = "FiniteClassAgent"

    @abc.abstractmethod
    def choose(self, state: FiniteClassState, key: Key) -> Int[Array, ""]:
        """The model to follow in the next episode."""

    def likeliest(self, state: FiniteClassState) -> Int[Array, ""]:
        """The model whose policy the agent recommends."""
        return state.log_likelihoods.argmax()

    def side_information(self, model: Tree, solution: Tree) -> None:
        require_pomdp(self.name, model)

    def init(self, spec: Spec) -> FiniteClassState:
        _, horizon, _, observations = self.models.policies.successors.shape
        own = horizon, len(self.models.rewards), observations
        if own != (true := (spec.horizon, spec.actions, spec.states - 1)):
            raise ValueError(
                f"the horizon, actions and observations of pomdp.{self.name}'s models are {own}, "
                f"but those of this model are {true}"
            )
        zero = jnp.int32(0)
        return FiniteClassState(jnp.zeros_like(self.models.values), self.models.initial, zero, zero)

    def plan(self, spec: Spec, state: FiniteClassState, now: Now) -> FiniteClassState:
        # The leaders then stay near zero, where floats are finest.
        state = state._replace(log_likelihoods=state.log_likelihoods - state.log_likelihoods.max())
        chosen = self.choose(state, now.key).astype(jnp.int32)
        return state._replace(beliefs=self.models.initial, chosen=chosen, node=jnp.int32(0))

    def act(self, spec: Spec, state: FiniteClassState, now: Now) -> Int[Array, ""]:
        return lookup(self.models.policies.actions, state.chosen, now.stage, state.node)

    def update(
        self, spec: Spec, state: FiniteClassState, transition: Transition
    ) -> FiniteClassState:
        models, action, seen = self.models, transition.action, transition.next_observation
        # Equal rewards may have been rounded differently.
        low, high = spec.reward_range
        slack = jnp.minimum(1e-6 * abs(transition.reward), 1e-3 * (high - low))

        def pays(belief: Array, forecast: Array, reward: Array) -> Array:
            return jnp.where(abs(reward - transition.reward) <= slack, belief * forecast, 0)

        forecasts, rewards = lookup(models.forecasts, action, seen), lookup(models.rewards, action)
        both = reduce_rows(pays, state.beliefs, forecasts, rewards)
        beliefs, observed = bayes_update(
            state.beliefs,
            lookup(models.transitions, action),
            lookup(models.emissions, action, seen),
        )
        step = jnp.maximum(both, _LEAST_PROBABILITY * jnp.maximum(observed, _LEAST_PROBABILITY))
        node = lookup(models.policies.successors, state.chosen, transition.stage, state.node, seen)
        return FiniteClassState(state.log_likelihoods + jnp.log(step), beliefs, state.chosen, node)

    def policy(self, spec: Spec, state: FiniteClassState) -> PolicyGraph:
        return self._policy_of(state.chosen)

    def recommend(self, spec: Spec, state: FiniteClassState) -> PolicyGraph:
        return self._policy_of(self.likeliest(state))

    def _policy_of(self, model: Int[Array, ""]) -> PolicyGraph:
        return PolicyGraph(*(lookup(table, model) for table in self.models.policies))

    def vector_length(self, spec: Spec) -> int:
        """The length of the arrays that a step works along."""
        return len(self.models.values)

    def commits(self, spec: Spec) -> bool:
        return True
