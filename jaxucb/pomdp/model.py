"""A finite partially observable Markov decision process."""

from collections.abc import Sequence

import numpy as np
from jax import Array
from jaxtyping import Float

from jaxucb.arrays import Table, TableLike, as_array, namespace, require_size, storage_dtype
from jaxucb.checks import MOST_STEPS, check_integer, check_scalar
from jaxucb.pytree import PyTree, static
from jaxucb.typing import Scalar
from jaxucb.validation import LEAST_PROBABILITY, Validator, checked_names

Names = tuple[str | int, ...] | None


class POMDP(PyTree):
    """A finite POMDP: a pytree, so it can be jitted, vmapped and stacked.

    An episode draws a hidden state from `initial`. At each step the agent acts, the state moves,
    and the state arrived at emits an observation. So the first action precedes any observation.

    Args:
        transitions: [S, A, S] probabilities T(s' | s, a).
        emissions: [S, A, O] probabilities O(o | s', a), where s' is the state arrived at; or
            [S, O] if the action does not matter.
        rewards: [S], [S, A], [S, A, S], or [S, A, S, O] with any axis of length 1. Only the mean
            of each pair (s, a) is kept.
        initial: a start state, or an [S] distribution. It is uniform by default.
        horizon: the length of an episode. Runs and exact planning need one.
        discount: a record of the model's own discount. Runs do not apply it.
        reward_range: (low, high) bounds on the rewards, which agents are told. By default it is
            inferred as for an `MDP`.
        state_names: S distinct strings or integers, which label results and saved files.
        action_names: the same for the actions.
        observation_names: the same for the observations.

    Concrete input that is invalid raises `ValueError`. Invalid traced input gives a model that is
    filled with NaN. A row is renormalised if it misses 1 by no more than its entries were rounded.

    Attributes:
        emissions: [S, A, O].
        rewards: [S, A].
    """

    transitions: Float[Array, "S A S"]
    emissions: Float[Array, "S A O"]
    rewards: Float[Array, "S A"]
    initial: Float[Array, " S"]
    reward_range: Float[Array, " 2"]
    discount: Scalar
    horizon: int | None = static()
    state_names: Names = static()
    action_names: Names = static()
    observation_names: Names = static()

    _coupled = ("rewards",)

    def __init__(
        self,
        transitions: TableLike,
        emissions: TableLike,
        rewards: TableLike,
        *,
        initial: TableLike | None = None,
        horizon: int | None = None,
        discount: Scalar = 1.0,
        reward_range: TableLike | None = None,
        state_names: Sequence[str | int] | None = None,
        action_names: Sequence[str | int] | None = None,
        observation_names: Sequence[str | int] | None = None,
    ) -> None:
        transitions, emissions = (
            as_array("transitions", transitions),
            as_array("emissions", emissions),
        )
        rewards = as_array("rewards", rewards)
        check = Validator(storage_dtype(transitions, emissions, rewards))
        states, actions, observations = _check_sizes(transitions.shape, emissions.shape)
        transitions = check.distribution(
            "transitions", check.floats("transitions", transitions)[None]
        )[0]
        emissions = _checked_emissions(check, emissions, actions)
        rewards = _mean_rewards(check, rewards, transitions, emissions)
        initial = check.initial(np.full(states, 1 / states) if initial is None else initial, states)
        everywhere = np.ones((states, actions), bool)
        reward_range = check.reward_range(reward_range, rewards, everywhere, noisy=False)
        check.warn_if_blurred(rewards, everywhere)
        vars(self).update(
            transitions=check.stored(transitions),
            emissions=check.stored(emissions),
            rewards=check.stored(rewards),
            initial=check.stored(initial),
            reward_range=check.stored(reward_range),
            discount=check_scalar("discount", discount, least=0, most=1),
            horizon=None if horizon is None else check_integer("horizon", horizon, most=MOST_STEPS),
            state_names=checked_names("state_names", state_names, states),
            action_names=checked_names("action_names", action_names, actions),
            observation_names=checked_names("observation_names", observation_names, observations),
        )

    @property
    def states(self) -> int:
        """The number of hidden states, S."""
        return self.emissions.shape[-3]

    @property
    def actions(self) -> int:
        """The number of actions, A."""
        return self.emissions.shape[-2]

    @property
    def observations(self) -> int:
        """The number of observations, O."""
        return self.emissions.shape[-1]


def check_model(model: POMDP) -> None:
    """Raise `ValueError` unless `model` is one `POMDP`."""
    if not isinstance(model, POMDP):
        raise ValueError(f"expected a pomdp.POMDP, not a {type(model).__name__}")
    if model.initial.ndim != 1:
        raise ValueError("this POMDP is a batch of models: map over it with jax.vmap")


def require_pomdp(name: str, model: object) -> POMDP:
    """`model`, if the agent called `name` can act in it."""
    if not isinstance(model, POMDP):
        raise ValueError(f"pomdp.{name} needs a POMDP, not a {type(model).__name__}")
    return model


def horizon_of(model: POMDP) -> int:
    """The horizon of one `POMDP`, which must have one."""
    check_model(model)
    if model.horizon is None:
        raise ValueError(
            "this POMDP has no horizon, so its optimum is not known exactly: give it one, or use "
            "pomdp.point_based for bounds on its discounted value"
        )
    return model.horizon


def on_host(model: POMDP) -> POMDP:
    """A concrete model with float64 NumPy tables, whose rows sum to 1 in that precision."""

    def normalised(table: Array) -> np.ndarray:
        rows = np.asarray(table, float)
        return rows / rows.sum(-1, keepdims=True)

    if not all(np.isfinite(table).all() for table in (model.transitions, model.emissions)):
        raise ValueError("this POMDP is NaN, since it was built from invalid traced tables")
    return model._overwrite(
        transitions=normalised(model.transitions),
        emissions=normalised(model.emissions),
        initial=normalised(model.initial),
        rewards=np.asarray(model.rewards, float),
    )


def check_weights(name: str, weights: TableLike | None, count: int) -> Float[Array, " M"]:
    """A distribution over `count` models, which is uniform by default."""
    check = Validator(storage_dtype())
    given = check.floats(name, np.full(count, 1 / count) if weights is None else weights)
    if given.shape != (count,):
        raise ValueError(f"{name} must be [{count}], one for each model, not {list(given.shape)}")
    check.require((given >= 0).all(), f"{name} must be probabilities")
    return check.stored(check.distribution(name, given))


def _check_sizes(transitions: tuple[int, ...], emissions: tuple[int, ...]) -> tuple[int, int, int]:
    if len(transitions) != 3 or transitions[0] != transitions[2] or 0 in transitions:
        raise ValueError(f"transitions must be [S, A, S], not {list(transitions)}")
    states, actions, _ = transitions
    if emissions[:-1] not in ((states,), (states, actions)) or 0 in emissions:
        raise ValueError(
            f"emissions must be [S, O] or [S, A, O], where S = {states} and A = {actions}, "
            f"not {list(emissions)}"
        )
    require_size(states, actions, max(states, emissions[-1]))
    return states, actions, emissions[-1]


def _checked_emissions(check: Validator, table: Table, actions: int) -> Table:
    states, observations = len(table), table.shape[-1]
    table = check.floats("emissions", table).reshape(1, states, -1, observations)
    table = namespace(table).broadcast_to(table, (1, states, actions, observations))
    valid = (table > LEAST_PROBABILITY) & (table < np.inf)
    check.require(valid, "emissions has {value}{at}, not a probability", table, "observation")
    return check.distribution("emissions", table)[0]


def _mean_rewards(check: Validator, table: Table, transitions: Table, emissions: Table) -> Table:
    full = (*transitions.shape, emissions.shape[-1])
    spare = (1,) if table.ndim == 4 else ()
    if table.ndim > 4 or any(n not in (m, *spare) for n, m in zip(table.shape, full, strict=False)):
        raise ValueError(
            "rewards must be [S], [S, A], [S, A, S] or [S, A, S, O], where S = {}, A = {} and "
            "O = {}, not {}".format(*emissions.shape, list(table.shape))
        )
    xp, table, transitions, emissions = check.alike(table, transitions, emissions)
    table = table.reshape(table.shape + (1,) * (4 - table.ndim))
    finite = xp.isfinite(table)
    check.representable("rewards", xp.where(finite, 0, table).sum(-1)[None])
    for weights in (emissions.swapaxes(0, 1), transitions):
        table = (table * weights).sum(-1) if table.shape[-1] > 1 else table[..., 0]
    table = xp.broadcast_to(table, full[:2])
    check.representable("rewards", table)
    return table
