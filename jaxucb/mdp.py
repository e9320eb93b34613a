"""The tabular model.

Axis letters, here and throughout: S states, A actions, H stages of an episode.
"""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, ClassVar, Protocol, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxucb.arrays import Table, TableLike, as_array, namespace, require_size, storage_dtype
from jaxucb.checks import MOST_STEPS, check_integer
from jaxucb.pytree import PyTree, static
from jaxucb.validation import (
    Name,
    Validator,
    checked_names,
    checked_noise,
    marked_missing,
    with_four_axes,
)


class Options(TypedDict, total=False):
    """The keyword arguments of `MDP`."""

    initial: TableLike
    horizon: int | None
    available: TableLike | None
    noise: str | None
    reward_std: TableLike | None
    reward_range: TableLike | None
    state_names: Iterable[Name] | None
    action_names: Iterable[Name] | None


class Operator(Protocol):
    """Transitions that are known by their expectations."""

    def expect(self, values: Float[Array, " S"], /) -> Float[Array, "S A"]:
        """The mean of `values` one step after each pair."""


class MDP(PyTree):
    """A finite Markov decision process: a pytree, so it can be jitted, vmapped and stacked.

    Args:
        transitions: [S, A, S] probabilities, or [H, S, A, S] if they depend on the stage. A row
            is renormalised if it misses 1 by no more than its entries were rounded, to four or
            more decimals.
        rewards: mean rewards, as [S], [S, A], [S, A, S] or [H, S, A]; or with four axes
            [H, S, A, S], of which any may have length 1.
        initial: a start state, or an [S] distribution over them. State 0 by default.
        horizon: the length of an episode. Without one the process never resets.
        available: [S, A] booleans; the actions allowed in each state. The rows of other actions
            are ignored, and stored as self-loops with the lowest reward. By default all actions
            but those whose reward is -inf, or whose row or reward is None, in concrete tables.
        noise: None for deterministic rewards; "bernoulli" for rewards at the two ends of
            `reward_range`; "gaussian" for normal noise of deviation `reward_std`.
        reward_std: a scalar or a table laid out like `rewards`; 1 by default.
        reward_range: (low, high) bounds on the mean rewards, which agents are told. By default
            the rewards' own range. Rewards within [0, 1] get [0, 1] if they are noisy, or if they
            are all equal, or if none is 0 and the largest is at least 1/2.
        state_names: S distinct strings or integers, which label results.
        action_names: A of them.

    Concrete input that is invalid raises `ValueError`. Traced input cannot, so an invalid model
    is filled with NaN, and so is every result computed from it. Gradients pass through the
    renormalisation of rows. Tables are float32 if they were given so, else JAX's default float.
    A table has at most 2^32 entries, and takes at most a third of the machine's memory.

    Attributes:
        rewards: the mean reward of each pair, [S, A], or [H, S, A] when `staged`.
        transition_rewards: means laid out like `transitions` if they depend on the next state.
        reward_std: [S, A, 1 or S], after the stage axis if any; None unless the noise is Gaussian.
        staged: whether the tables have a leading stage axis.
    """

    transitions: Float[Array, "*H S A S"]
    rewards: Float[Array, "*H S A"]
    transition_rewards: Float[Array, "*H S A S"] | None
    reward_std: Float[Array, "*H S A #S"] | None
    reward_range: Float[Array, " 2"]
    initial: Float[Array, " S"]
    available: Bool[Array, "S A"]
    horizon: int | None = static()
    staged: bool = static()
    noise: str | None = static()
    state_names: tuple[Name, ...] | None = static(default=None, kw_only=True)
    action_names: tuple[Name, ...] | None = static(default=None, kw_only=True)

    # The fields above that a subclass derives from its own.
    _derived: ClassVar[tuple[str, ...]] = ()
    # The field that breaks the mean rewards down, and which new ones therefore clear.
    _reward_parts: ClassVar[str] = "transition_rewards"

    def __init__(
        self,
        transitions: TableLike,
        rewards: TableLike,
        *,
        initial: TableLike = 0,
        horizon: int | None = None,
        available: TableLike | None = None,
        noise: str | None = None,
        reward_std: TableLike | None = None,
        reward_range: TableLike | None = None,
        state_names: Iterable[Name] | None = None,
        action_names: Iterable[Name] | None = None,
    ) -> None:
        noise, reward_std = checked_noise(noise, reward_std)
        transitions, rewards = (
            as_array(name, table, missing=-np.inf)
            for name, table in (("transitions", transitions), ("rewards", rewards))
        )
        check = Validator(storage_dtype(transitions, rewards))
        horizon = _check_layout(transitions.shape, horizon)
        states, actions = transitions.shape[-3:-1]
        staged = transitions.ndim == 4

        rewards = with_four_axes("rewards", rewards, horizon, states, actions)
        if available is None:
            available = ~(marked_missing(transitions) | marked_missing(rewards))
        available = check.available(available, states, actions)
        playable = available[None, :, :, None]
        initial = check.initial(initial, states)
        if reward_std is not None:
            reward_std = check.deviations(reward_std, horizon, available)
            staged |= len(reward_std) > 1
        staged |= len(rewards) > 1
        if staged and horizon:
            require_size(horizon, states, actions, states)

        transitions, means, least, most = check.by_blocks(
            functools.partial(_rows_and_rewards, check),
            transitions.reshape(-1, states, actions, states),
            rewards,
            playable,
        )
        extremes = namespace(least).concatenate([least, most], axis=-1)
        noisy = noise is not None
        reward_range = check.reward_range(reward_range, extremes, playable, None, noisy=noisy)
        check.warn_if_blurred(extremes, playable)
        lowest = reward_range[0].reshape(1, 1, 1, 1)
        means = check.masked(playable, means, lowest)[..., 0]
        if by_successor := rewards.shape[-1] > 1:
            (rewards,) = check.by_blocks(
                lambda rows, paid, allowed, filler: [
                    check.masked(allowed & (rows > 0), paid, filler)
                ],
                transitions,
                rewards,
                playable,
                namespace(lowest).broadcast_to(lowest, (1, states, 1, 1)),
            )

        def by_stage(table: Table) -> Array:
            if staged:
                return check.stored(
                    namespace(table).broadcast_to(table, (horizon, *table.shape[1:]))
                )
            return check.stored(table[0])

        with jax.ensure_compile_time_eval():
            available = jnp.asarray(available)
        vars(self).update(
            transitions=by_stage(transitions),
            rewards=by_stage(means),
            transition_rewards=by_stage(rewards) if by_successor else None,
            reward_std=None if reward_std is None else by_stage(reward_std),
            reward_range=check.stored(reward_range),
            initial=check.stored(initial),
            available=available,
            horizon=horizon,
            staged=staged,
            noise=noise,
            state_names=checked_names("state_names", state_names, states),
            action_names=checked_names("action_names", action_names, actions),
        )

    def __repr__(self) -> str:
        # JAX also builds models whose leaves are axes, flags or other placeholders.
        if not getattr(self.available, "shape", ()):
            return super().__repr__()
        *batch, states, actions = self.available.shape
        parts = [f"states={states}", f"actions={actions}", f"horizon={self.horizon}"]
        extras = {"staged": self.staged, "noise": self.noise, "batch": tuple(batch)}
        parts += [f"{name}={value!r}" for name, value in extras.items() if value]
        return f"{type(self).__name__}({', '.join(parts)})"

    @property
    def states(self) -> int:
        """The number of states, S."""
        return self.transitions.shape[-1]

    @property
    def actions(self) -> int:
        """The number of actions, A."""
        return self.transitions.shape[-2]

    @property
    def pays_by_successor(self) -> bool:
        """Whether the mean reward depends on the next state."""
        return self.transition_rewards is not None

    @property
    def operator(self) -> Operator | None:
        """What takes the place of `transitions` in a model that does not store them."""
        return None

    def dense(self) -> "MDP":
        """The model with [S, A, S] tables: this one, unless it is sparse."""
        return self

    @property
    def reward_terms(self) -> int:
        """The number of parts of a reward, each with its own noise: 1, unless it is factored."""
        return 1

    def replace(self, **changes: Any) -> "MDP":  # type: ignore[override]
        """A copy with some fields changed, and those that follow from them. No value is checked.

        New `rewards` are paid whatever the next state, and `reward_range` widens to hold them. A
        sparse, factored, mixture or causal model becomes a plain `MDP` if a change breaks its
        structure.

        Args:
            **changes: the new fields, laid out as the attributes are.

        Returns:
            The changed model.

        Raises:
            ValueError: if the fields would disagree, such as a `horizon` and the number of stages.
        """
        if not changes.keys() & self._coupled and changes.keys() & self._derived:
            if not changes.keys() & {"rewards", "noise"}:
                require_flat_noise(self)
            return plain(self).replace(**changes)
        mdp = super().replace(**changes)
        if "rewards" in changes and "transition_rewards" not in changes:
            mdp = mdp._overwrite(**{self._reward_parts: None})
        moved = "rewards" not in changes and changes.keys() & {"transitions", "transition_rewards"}
        if moved and mdp.pays_by_successor:
            raise ValueError(
                "this model's rewards depend on the next state, so their means would change too: "
                "give rewards as well, or build a new MDP"
            )
        if self.staged and mdp.horizon != self.horizon and "transitions" not in changes:
            stages = self.horizon
            raise ValueError(f"the model has {stages} stages, so it needs horizon={stages}")
        if (mdp.noise == "gaussian") != (mdp.reward_std is not None):
            raise ValueError("a model has a reward_std just if its noise is 'gaussian': give both")
        if "rewards" in changes and "reward_range" not in changes:
            return mdp._overwrite(reward_range=_widened_range(mdp))
        return mdp


def plain(mdp: MDP) -> MDP:
    """The dense tables of a model, without any structure that its class adds."""
    return MDP._assemble({f.name: getattr(mdp, f.name) for f in dataclasses.fields(MDP)})


def _widened_range(mdp: MDP) -> Float[Array, "*batch 2"]:
    """The least range that holds `reward_range` and the rewards, for one model or a batch."""
    tables = mdp.rewards, mdp.available, mdp.reward_range
    xp, batch, pairs = namespace(*tables), mdp.available.shape[:-2], mdp.states * mdp.actions
    rewards, available, bounds = map(xp.asarray, tables)
    rewards, available = rewards.reshape(*batch, -1, pairs), available.reshape(*batch, 1, pairs)
    low = xp.where(available, rewards, bounds[..., :1, None]).min(axis=(-2, -1))
    high = xp.where(available, rewards, bounds[..., 1:, None]).max(axis=(-2, -1))
    ends = xp.minimum(low, bounds[..., 0]), xp.maximum(high, bounds[..., 1])
    with jax.ensure_compile_time_eval():
        return jnp.asarray(xp.stack(ends, axis=-1), bounds.dtype)


def require_flat_noise(mdp: MDP) -> None:
    """Raise if a plain `MDP` with the same tables would pay differently distributed rewards."""
    if mdp.noise == "bernoulli" and mdp.reward_terms > 1:
        raise ValueError(
            f"this model's reward is a sum of {mdp.reward_terms} Bernoulli terms, which flat "
            "tables cannot express: build a jaxucb.MDP from its tables, with the noise you want"
        )


def _rows_and_rewards(
    check: Validator, transitions: Table, rewards: Table, playable: Table
) -> tuple[Table, Table, Table, Table]:
    """The normalised rows, and each pair's mean, least and most reward, all with four axes."""
    transitions = check.transitions(transitions, playable)
    rewards = check.where_available("rewards", rewards, playable)
    if rewards.shape[-1] == 1:
        return transitions, rewards, rewards, rewards
    _, weights, outcomes = check.alike(transitions, rewards)
    least = check.masked(weights > 0, outcomes, np.inf).min(-1, keepdims=True)
    most = check.masked(weights > 0, outcomes, -np.inf).max(-1, keepdims=True)
    return transitions, (weights * outcomes).sum(-1, keepdims=True), least, most


def _check_layout(shape: tuple[int, ...], horizon: int | None) -> int | None:
    """The horizon, once the transitions' shape is known to agree with it."""
    if len(shape) not in (3, 4) or shape[-3] != shape[-1] or 0 in shape:
        hint = ""
        if len(shape) == 3 and shape[1] == shape[2]:
            hint = "; for [A, S, S] tables use jaxucb.from_toolbox"
        raise ValueError(
            f"transitions must be [S, A, S], or [H, S, A, S] by stage, not {list(shape)}{hint}"
        )
    require_size(*shape)
    if horizon is not None:
        horizon = check_integer("horizon", horizon, most=MOST_STEPS)
    if len(shape) == 4 and shape[0] != horizon:
        raise ValueError(
            f"transitions has {shape[0]} stages, so it needs horizon={shape[0]}, not {horizon}; "
            "for a batch of models, use jax.vmap(jaxucb.MDP)"
        )
    return horizon
