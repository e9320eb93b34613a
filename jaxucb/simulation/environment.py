"""What the loop asks of an environment."""

import abc
from typing import cast, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxucb.agents.protocol import Agent, Spec, declared_spec
from jaxucb.checks import check_integer, check_returned, check_same_types
from jaxucb.numerics.bits import fold_in
from jaxucb.pytree import PyTree
from jaxucb.simulation.observers import Metrics
from jaxucb.simulation.reward_metrics import RewardMetrics
from jaxucb.typing import Key, Scalar, Tree

Outcome = tuple[Tree, Tree, Float[Array, ""], Tree]
"""A step's next state, next observation, reward and extra signals."""


class _Default:
    """An attribute's value unless a subclass has its own, be that a field with no default."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __get__(self, instance: object, owner: type) -> object:
        if instance is None:
            raise AttributeError("only instances have this attribute")
        return self.value


class Environment(PyTree):
    """A simulator with a state of its own, of which agents see only the observations.

    A subclass defines `reset` and `step` as pure JAX functions, and declares the attributes below
    on the class, as fields or as properties. Annotated fields are pytree leaves, so they can be
    traced and vmapped; declare those that fix a shape, such as `horizon`, with `jaxucb.static()`.

    Attributes:
        observations: how many there are. They count from 0, and agents take them for states.
        actions: how many there are, counted from 0.
        horizon: the length of an episode, or None without resets.
        reward_range: (low, high) bounds on the rewards, or on their means under Gaussian noise.
        noise: "bounded" if the reward of an observation and an action can vary within the range,
            None if it is always the same, or "gaussian".
        reward_std: the largest deviation of Gaussian noise; 1 by default.
        available: [observations, actions] booleans; the actions allowed. All, by default.
        optimal_reward: the best mean reward of an episode, or of a step without resets, if it is
            known. Runs then have a `regret` against it.

    Example:
        >>> class Coin(jaxucb.Environment):
        ...     observations, actions, optimal_reward = 1, 2, 0.7
        ...
        ...     def reset(self, key):
        ...         return None, 0
        ...
        ...     def step(self, state, action, time, key):
        ...         heads = jax.random.bernoulli(key, 0.7)
        ...         return state, 0, heads == action, None
        >>> out = jaxucb.run(jaxucb.tsde(), Coin(), jax.random.key(0), steps=2000)
        >>> bool(out.regret[-1] < 100)
        True
    """

    # Annotations would make these the fields of every subclass.
    observations = cast("int | None", _Default(None))
    actions = cast("int | None", _Default(None))
    horizon = cast("int | None", _Default(None))
    reward_range = cast("tuple[Scalar, Scalar]", _Default((0.0, 1.0)))
    noise = cast("str | None", _Default("bounded"))
    reward_std = cast("Scalar | None", _Default(None))
    available = cast("ArrayLike | None", _Default(None))
    optimal_reward = cast("Scalar | None", _Default(None))
    model = cast("Tree", _Default(None))
    solution = cast("Tree", _Default(None))

    @abc.abstractmethod
    def reset(self, key: Key) -> tuple[Tree, Tree]:
        """Begin a run, and by default each episode.

        Args:
            key: a fresh random key.

        Returns:
            The state, which is any pytree of arrays, and the first observation.
        """

    @abc.abstractmethod
    def step(self, state: Tree, action: Tree, time: Int[Array, ""], key: Key) -> Outcome:
        """Take an action.

        Args:
            state: from `reset` or the step before.
            action: the agent's.
            time: the number of steps taken in the run. In episodes, `time % horizon` is the stage.
            key: a fresh random key.

        Returns:
            The next state, with the same shapes and types; the next observation; the reward; and
            any extra signals, or None. Agents get those as `transition.info`. If they are a dict,
            the running sum of each scalar in it becomes one of the run's `metrics`.
        """

    def restart(self, state: Tree, time: Int[Array, ""], key: Key) -> tuple[Tree, Tree]:
        """Begin an episode after the first. Define it if something carries over between them.

        Args:
            state: that in which the last episode ended.
            time: the number of steps taken in the run.
            key: a fresh random key.

        Returns:
            The state and the observation, as `reset` does.
        """
        return self.reset(key)

    def spec(self, budget: Int[Array, ""]) -> Spec:
        """What agents are told, in a run of `budget` steps."""
        name = type(self).__name__
        if self.observations is None or self.actions is None:
            raise ValueError(f"{name} must declare how many `observations` and `actions` it has")
        return declared_spec(
            check_integer(f"{name}.observations", self.observations),
            check_integer(f"{name}.actions", self.actions),
            budget,
            horizon=self.horizon,
            reward_range=self.reward_range,
            noise=self.noise,
            reward_std=self.reward_std,
            available=self.available,
        )

    def metrics(self) -> Metrics:
        """What measures a run. By default: the reward, the signals, and any `regret`."""
        return RewardMetrics()

    def suboptimality(self, policy: Tree, state: Tree) -> Float[Array, ""]:
        """What `policy` loses in an episode, or at each step from `state` on. `Solved` asks it."""
        raise ValueError(
            f"Solved needs the exact value of a policy, which {type(self).__name__} does not "
            "give: define its `suboptimality`, or write a jaxucb.StoppingRule of your own"
        )

    def check_agent(self, agent: Agent, spec: PyTree) -> None:
        """Raise `ValueError` if `agent`, which is to be told `spec`, cannot act here."""

    def identity(self) -> Tree:
        """The parameters that must be the same whenever `advance` continues a run, or None."""
        return None

    def check_budget(self, steps: int) -> None:
        """Raise `ValueError` if a run of this many steps cannot be simulated."""

    def solved(self) -> Bool[Array, ""]:
        """Whether the parameters are valid and any solution is exact. If not, results are NaN."""
        floats = [
            x for x in jax.tree.leaves(self) if jnp.issubdtype(jnp.result_type(x), np.floating)
        ]
        return ~jnp.array([jnp.isnan(leaf).any() for leaf in floats], bool).any()

    def sample_reset(self, key: Key) -> tuple[Tree, Tree]:
        """`reset` as the loop calls it, with its result checked."""
        return self._checked_start("reset", self.reset(key))

    def sample_restart(self, state: Tree, time: Int[Array, ""], key: Key) -> tuple[Tree, Tree]:
        """`restart` as the loop calls it, with its result checked."""
        fresh, observation = self._checked_start("restart", self.restart(state, time, key))
        return check_same_types(f"{type(self).__name__}.restart's state", fresh, state), observation

    def sample_step(self, state: Tree, action: Tree, time: Int[Array, ""], key: Key) -> Outcome:
        """`step` as the loop calls it, with its result checked."""
        name, outcome = f"{type(self).__name__}.step", self.step(state, action, time, key)
        if not isinstance(outcome, tuple) or len(outcome) != 4:
            raise ValueError(f"{name} must return (state, observation, reward, info or None)")
        following, observation, reward, info = outcome
        return (
            check_same_types(f"{name}'s state", following, state),
            self._checked_observation(name, observation),
            check_returned(f"{name}'s reward", reward, ()).astype(self.spec(jnp.int32(1)).dtype),
            jax.tree.map(jnp.asarray, info),
        )

    def at_terminal(self, state: Tree) -> Bool[Array, ""] | None:
        """Whether the step that led to `state` ended an episode; None if no step ever does.

        The run then restarts at once. Only a model without a horizon defines it.
        """
        return None

    def out_of_episodes(self, state: Tree) -> Bool[Array, ""] | None:
        """Whether all such episodes are played, which stops the run; None if they have no limit."""
        return None

    def _checked_start(self, method: str, start: Tree) -> tuple[Tree, Tree]:
        name = f"{type(self).__name__}.{method}"
        if not isinstance(start, tuple) or len(start) != 2:
            raise ValueError(f"{name} must return (state, observation)")
        return jax.tree.map(jnp.asarray, start[0]), self._checked_observation(name, start[1])

    def _checked_observation(self, method: str, observation: Tree) -> Tree:
        if self.observations is None:
            return jax.tree.map(jnp.asarray, observation)
        number = check_returned(f"{method}'s observation", observation, (), whole=True)
        return number.astype(jnp.int32)


class ModelEnvironment(Environment):
    """A model of one of jaxucb's families, solved and ready to simulate.

    It has a `model` and a `solution`, which side information and observers may read.

    Its `sample_` methods take the two words of the loop's keys as random bits, which saves a hash
    at every step. `reset` and `step` hash first, so they work with any key.
    """

    _coupled = ("model",)

    @property
    def horizon(self) -> int | None:  # type: ignore[override]
        return self.model.horizon

    def identity(self) -> Tree:
        return self.model

    @abc.abstractmethod
    def spec(self, budget: Int[Array, ""]) -> Spec: ...

    @abc.abstractmethod
    def solved(self) -> Bool[Array, ""]: ...

    @abc.abstractmethod
    def sample_reset(self, key: Key) -> tuple[Tree, Tree]: ...

    @abc.abstractmethod
    def sample_step(self, state: Tree, action: Tree, time: Int[Array, ""], key: Key) -> Outcome: ...

    def sample_restart(self, state: Tree, time: Int[Array, ""], key: Key) -> tuple[Tree, Tree]:
        return self.sample_reset(key)

    @final
    def reset(self, key: Key) -> tuple[Tree, Tree]:
        return self.sample_reset(fold_in(key, 0))

    @final
    def restart(self, state: Tree, time: Int[Array, ""], key: Key) -> tuple[Tree, Tree]:
        return self.sample_restart(state, time, fold_in(key, 0))

    @final
    def step(self, state: Tree, action: Tree, time: Int[Array, ""], key: Key) -> Outcome:
        return self.sample_step(state, action, time, fold_in(key, 0))
