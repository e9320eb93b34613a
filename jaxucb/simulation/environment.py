"""The seam between the loop and a family of models."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from jaxucb.agents.protocol import Agent, Transition
from jaxucb.pytree import PyTree


class Scene(NamedTuple):
    """What an observer sees.

    Attributes:
        environment: holds the true `model` and its exact `solution`.
        agent, spec, state: the agent, what it was told, and its current state.
        observation, step: where the run stands.
    """

    environment: "Environment"
    agent: Agent
    spec: Any
    state: Any
    observation: Any
    step: Array


class Observer(PyTree):
    """Records a quantity inside the compiled loop, without affecting the run.

    Its memory is a pytree of fixed shapes. Each hook returns the next memory, and `report` is
    stored at every recorded point. Only `report` has to be defined.
    """

    def init(self, scene: Scene) -> Any:
        """The memory before the first step."""
        return None

    def after_plan(self, scene: Scene, memory: Any) -> Any:
        """Called when the agent has planned."""
        return memory

    def before_episode(self, scene: Scene, memory: Any) -> Any:
        """Called at the first state of each episode, after any plan."""
        return memory

    def after_step(self, scene: Scene, memory: Any, transition: Transition) -> Any:
        """Called after each step. The scene is the one in which the agent acted."""
        return memory

    def report(self, scene: Scene, memory: Any) -> Any:
        """The pytree of arrays to record."""
        raise TypeError(f"{type(self).__name__} must define report")


class Totals(NamedTuple):
    """An account's report: cumulative figures in the model's reward units."""

    regret: Array
    gap_regret: Array
    reward: Array


class Account(Observer):
    """The observer that measures regret for a criterion. It reports `Totals`."""

    def visits(self, memory: Any) -> Array | None:
        """The counts of state-action pairs, where the model has finitely many."""
        return None

    def opened(self, scene: Scene, memory: Any) -> Any:
        """The memory during one call of `advance`. It may hold more than is worth storing."""
        return memory

    def closed(self, memory: Any) -> Any:
        """The memory without what `opened` added."""
        return memory


class Environment(PyTree):
    """A model that is solved and ready to simulate. Observations and actions are any pytrees.

    Keys passed to `reset` and `step` are fresh, and their two words are themselves random bits.
    """

    model: Any
    solution: Any

    @property
    def horizon(self) -> int | None:
        """The length of an episode, or None without resets."""
        return self.model.horizon

    def check_budget(self, steps: int) -> None:
        """Raise `ValueError` if a run of this many steps cannot be simulated."""

    def at(self, step: Array) -> "Environment":
        """The environment to reset and step in at this step. It may change between episodes."""
        return self

    def feedback(self, spec: Any, transition: Transition, key: Array) -> Transition:
        """What the agent learns from a step, given the key that `step` had."""
        return transition

    def spec(self, budget: Array) -> Any:
        """What agents are told: a `PyTree` with `horizon`, `dtype` and a field `side`."""
        raise TypeError(f"{type(self).__name__} must define spec")

    def reset(self, key: Array) -> Any:
        """The first observation of an episode or run."""
        raise TypeError(f"{type(self).__name__} must define reset")

    def step(self, observation: Any, action: Any, stage: Array, key: Array) -> tuple[Any, Array]:
        """The next observation and the reward."""
        raise TypeError(f"{type(self).__name__} must define step")

    def account(self) -> Account:
        """The account of this model's criterion."""
        raise TypeError(f"{type(self).__name__} must define account")

    def solved(self) -> Array:
        """Whether the model is valid and its solution exact. If not, results are NaN."""
        raise TypeError(f"{type(self).__name__} must define solved")


@functools.singledispatch
def prepare(model: Any) -> Environment:
    """Solve a model and ready it for simulation. Each family of models registers itself here.

    `run`, `start` and `advance` call this, and also accept its result in place of the model, so
    that a large model need be solved only once.
    """
    if not isinstance(model, Environment):
        raise ValueError(f"expected a model such as a jaxucb.MDP, not {type(model).__name__}")
    return model


@functools.singledispatch
def preparer(model: Any) -> Callable[[Any], Environment]:
    """`prepare` for this model, keeping under `jit` what only its concrete values can show."""
    return prepare


@functools.singledispatch
def solver_options(model: Any) -> dict[str, Any] | None:
    """The options with which to compile `preparer(model)` on its own, if not XLA's defaults."""
    return None
