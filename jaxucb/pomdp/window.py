"""Any tabular agent, run on the last few observations as though they were a state."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxucb.agents.protocol import Agent, Cadence, Estimates, Now, Spec, Transition
from jaxucb.checks import check_integer
from jaxucb.numerics.tables import lookup
from jaxucb.pomdp.baselines import FixedPolicy
from jaxucb.pomdp.finite_class import FiniteClassAgent
from jaxucb.pomdp.model import require_pomdp
from jaxucb.pomdp.policies import Graph, PolicyGraph, StochasticPolicyGraph
from jaxucb.pytree import static
from jaxucb.simulation import Scene
from jaxucb.simulation.driver import check_agent_type
from jaxucb.simulation.interaction import UnknownModel
from jaxucb.typing import Tree

# A model-based agent keeps A times the square of this many counts.
_MOST_WINDOWS = 4096


def window_successors(observations: int, length: int) -> Int[np.ndarray, "W O"]:
    """The window that follows each window and observation.

    Windows are numbered by length and then as numbers in base O, so the empty one is 0.
    """
    sizes = [1]
    while len(sizes) <= length and sum(sizes) <= _MOST_WINDOWS:
        sizes.append(sizes[-1] * observations)
    if sum(sizes) > max(_MOST_WINDOWS, 1 + observations) or len(sizes) <= length > 1:
        raise ValueError(
            f"there are over {_MOST_WINDOWS:,} windows of up to {length:,} of this model's "
            f"{observations:,} observations: use a shorter one"
        )
    longer = np.arange(sum(sizes) * observations).reshape(-1, observations) + 1
    first_full = sum(sizes[:-1])
    shifted = first_full + (longer - first_full) % sizes[-1]
    return np.where(longer < first_full, longer, shifted).astype(np.int32)


def window_graph(
    table: Int[Array, "H W"] | Float[Array, "H W A"], observations: int, length: int
) -> Graph:
    """A tabular agent's policy as a graph. That agent numbers the empty window last, not first."""
    links = window_successors(observations, length)
    choices = jnp.roll(jnp.asarray(table), 1, axis=1)
    successors = jnp.broadcast_to(links, (len(choices), *links.shape))
    if choices.ndim == 2:
        return PolicyGraph(choices, successors)
    return StochasticPolicyGraph(choices, successors)


class WindowState(NamedTuple):
    """The tabular agent's state, and the window by that agent's numbering."""

    learner: Tree
    window: Int[Array, ""]


class Window(Agent[Spec]):
    """The agent of `window`."""

    agent: Agent
    length: int = static()

    @property
    def name(self) -> str:
        """What a sweep calls it by default."""
        return f"window_{self.length}"

    def _successors(self, spec: Spec) -> Int[np.ndarray, "W O"]:
        # The empty window goes last, so that a window of one is the observation itself.
        return np.roll(window_successors(spec.states - 1, self.length), -1, axis=0) - 1

    def _spec(self, spec: Spec) -> Spec:
        return spec.replace(available=jnp.ones((len(self._successors(spec)), spec.actions), bool))

    def _graph(self, spec: Spec, table: Array | None) -> Graph | None:
        return None if table is None else window_graph(table, spec.states - 1, self.length)

    def side_information(self, model: Tree, solution: Tree) -> Tree:
        require_pomdp("window", model)
        return self.agent.side_information(UnknownModel(), UnknownModel())

    def init(self, spec: Spec) -> WindowState:
        inner = self._spec(spec)
        return WindowState(self.agent.init(inner), jnp.int32(inner.states - 1))

    def act(self, spec: Spec, state: WindowState, now: Now) -> Int[Array, ""]:
        return self.agent.act(self._spec(spec), state.learner, _at(state, now))

    def plan(self, spec: Spec, state: WindowState, now: Now) -> WindowState:
        planned = self.agent.plan(self._spec(spec), state.learner, _at(state, now))
        return state._replace(learner=planned)

    def due(self, spec: Spec, state: WindowState, now: Now) -> Bool[Array, ""]:
        return self.agent.due(self._spec(spec), state.learner, _at(state, now))

    def update(self, spec: Spec, state: WindowState, transition: Transition) -> WindowState:
        inner, links = self._spec(spec), jnp.asarray(self._successors(spec))
        following = lookup(links, state.window, transition.next_observation)
        seen = transition._replace(observation=state.window, next_observation=following)
        window = jnp.where(transition.stage + 1 == spec.horizon, inner.states - 1, following)
        return WindowState(self.agent.update(inner, state.learner, seen), window)

    def policy(self, spec: Spec, state: WindowState) -> Graph | None:
        return self._graph(spec, self.agent.policy(self._spec(spec), state.learner))

    def recommend(self, spec: Spec, state: WindowState) -> Graph | None:
        return self._graph(spec, self.agent.recommend(self._spec(spec), state.learner))

    def estimates(self, spec: Spec, state: WindowState, step: Int[Array, ""]) -> Estimates | None:
        return self.agent.estimates(self._spec(spec), state.learner, step)

    def stopped(self, spec: Spec, state: WindowState) -> Bool[Array, ""] | None:
        return self.agent.stopped(self._spec(spec), state.learner)

    def curves(self, scene: Scene) -> dict[str, Float[Array, ""]]:
        learner, window = scene.state
        spec = self._spec(scene.spec)
        seen = scene._replace(agent=self.agent, spec=spec, state=learner, observation=window)
        return self.agent.curves(seen)

    def cadence(self, spec: Spec) -> Cadence:
        return self.agent.cadence(self._spec(spec))

    def vector_length(self, spec: Spec) -> int:
        """The length of the arrays that a plan works along."""
        return self._spec(spec).states

    def commits(self, spec: Spec) -> bool:
        return self.agent.commits(self._spec(spec))

    def converged(self, state: WindowState) -> Bool[Array, ""]:
        return self.agent.converged(state.learner)


def _at(state: WindowState, now: Now) -> Now:
    return now._replace(observation=state.window)


def window(agent: Agent, length: int = 1) -> Window:
    """Run a tabular agent on the last `length` observations of the episode.

    Its states are the 1 + O + ... + O^length sequences of at most that many observations. They are
    not Markov, so its guarantee does not hold, and its regret is linear unless some policy of the
    window is optimal and it finds one. A window of 1 is the memoryless baseline, and makes the same
    run as the agent alone.

    Args:
        agent: any tabular agent for episodes, such as `jaxucb.psrl()`.
        length: how many observations it sees. There may be at most 4,096 windows.

    Returns:
        An agent for POMDPs, whose policy is a graph with one node for each window.

    Example:
        >>> agent, tiger = jaxucb.pomdp.window(jaxucb.psrl(), 2), jaxucb.pomdp.tiger(horizon=3)
        >>> jaxucb.run(agent, tiger, jax.random.key(0), episodes=100).policy.actions.shape
        (3, 7)
    """
    if isinstance(check_agent_type(agent), Window | FiniteClassAgent | FixedPolicy):
        raise ValueError(f"window takes a tabular agent, and {type(agent).__name__} is for POMDPs")
    return Window(agent, check_integer("length", length))
