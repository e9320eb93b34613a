"""A model that changes with time: M tabular models, and the steps at which each is in force."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxucb.arrays import require_size
from jaxucb.checks import check_flag, check_integer, is_traced
from jaxucb.mdp import MDP, plain, require_flat_noise
from jaxucb.multitask.model import Tasks, with_shared_range
from jaxucb.nonstationary.timetable import Timetable, check_whole_numbers
from jaxucb.numerics.tables import lookup
from jaxucb.pytree import PyTree
from jaxucb.typing import Count
from jaxucb.validation import Name


class NonstationaryMDP(PyTree):
    """Models that take turns, at steps that the agent is not told. A switch resets nothing.

    Step t, counted from 0, draws its reward and its next state from the model in force at t. An
    episode draws its first state from the model in force at its first step. Switches are counted
    in steps even if the models have a horizon, so one may fall inside an episode.

    Args:
        models: a list or a batch of M MDPs with the same sizes, horizon, kind of noise and
            available actions. They are stored as dense tables. Agents are told the least reward
            range that holds all of theirs. Bernoulli rewards are the ends of the range, so such
            models must share it.
        switches: the increasing steps at which the next model takes over. The last one stays.
        every: in place of `switches`, the steps that each model lasts. They take turns for ever.
        order: the number of the model in each phase; by default 0, 1, ..., M - 1, 0, and so on.
            With `switches`, it has one entry more than they have.
        period: with `switches`, the steps after which the whole schedule begins again.

    All but `models` may be traced. If they are then invalid, a run has NaN curves.

    Attributes:
        models: the batch of models.
        timetable: the steps at which the K phases start.
        order: [K], the model of each phase.

    Example:
        >>> arms = [jaxucb.MDP(np.ones((1, 2, 1)), [pay]) for pay in ([1.0, 0.0], [0.0, 1.0])]
        >>> model = jaxucb.nonstationary.NonstationaryMDP(arms, switches=[30, 45])
        >>> [int(model.index_at(step)) for step in (29, 30, 45, 1000)]
        [0, 1, 0, 0]
    """

    models: MDP
    timetable: Timetable
    order: Int[Array, " K"]

    _coupled = ("models",)

    def __init__(
        self,
        models: Tasks,
        *,
        switches: ArrayLike | list[int] | None = None,
        every: Count | None = None,
        order: ArrayLike | list[int] | None = None,
        period: Count | None = None,
    ) -> None:
        models = _batch_of(models)
        count = len(models.initial)
        turns = None if order is None else check_whole_numbers("order", order, 0, count - 1)
        if every is not None and switches is None:
            if period is not None:
                raise ValueError("period goes with switches: with every, the order already repeats")
            timetable = Timetable.regular(every, count if turns is None else max(len(turns), 1))
        elif switches is not None and every is None:
            timetable = Timetable.listed("switches", switches, period)
        else:
            raise ValueError("give exactly one of switches and every")
        phases = len(timetable.starts)
        if turns is None:
            if phases < count:
                raise ValueError(f"{count} models need {count - 1} switches, not {phases - 1}")
            turns = jnp.arange(phases, dtype=jnp.int32) % count
        if len(turns) != phases:
            raise ValueError(f"order must have {phases} entries, not {len(turns)}")
        vars(self).update(models=models, timetable=timetable, order=turns)

    @property
    def horizon(self) -> int | None:
        """The length of an episode, or None without resets."""
        return self.models.horizon

    @property
    def states(self) -> int:
        """The number of states, S."""
        return self.models.states

    @property
    def actions(self) -> int:
        """The number of actions, A."""
        return self.models.actions

    @property
    def state_names(self) -> tuple[Name, ...] | None:
        """What the models call their states."""
        return self.models.state_names

    @property
    def action_names(self) -> tuple[Name, ...] | None:
        """What the models call their actions."""
        return self.models.action_names

    def index_at(self, step: Int[Array, ""] | int) -> Int[Array, ""]:
        """Find the model in force.

        Args:
            step: the number of steps taken before.

        Returns:
            Its place in `models`.
        """
        return lookup(self.order, self.timetable.phase(jnp.asarray(step)))

    def valid_schedule(self) -> Bool[Array, ""]:
        """Whether the switches increase and the order names models, even if they were traced."""
        named = (self.order >= 0) & (self.order < len(self.models.initial))
        return self.timetable.valid() & named.all()


def _batch_of(models: Tasks) -> MDP:
    """Plain, dense models as a batch, with the reward range that holds all of theirs."""

    def flat(model: object) -> object:
        if not isinstance(model, MDP):
            return model
        require_flat_noise(model)
        return plain(model)

    try:
        return with_shared_range(jax.tree.map(flat, models, is_leaf=lambda x: isinstance(x, MDP)))
    except ValueError as error:
        raise ValueError(str(error).replace("task", "model")) from None


def drift(
    first: MDP, last: MDP, *, steps: int, levels: int = 100, back: bool = False
) -> NonstationaryMDP:
    """Let one model turn into another, through a staircase of their mixtures.

    Level i = 0, ..., `levels` starts at step ceil(i `steps` / `levels`). Its transitions, mean
    rewards, deviations and first states are (1 - w) `first`'s plus w `last`'s, for w = i /
    `levels`. Regret is exact for this staircase. With `levels=steps` the model moves at each step.

    Args:
        first: the model at step 0.
        last: the model at step `steps`. The two must fit together as for `NonstationaryMDP`.
        steps: how long the change takes.
        levels: the number of changes on the way, or `steps` if that is less. Each level is stored.
        back: whether to return in as many steps, and so on for ever. If not, `last` stays.

    Returns:
        A model of `levels` + 1 MDPs.

    Example:
        >>> arms = [jaxucb.MDP(np.ones((1, 2, 1)), [pay]) for pay in ([1.0, 0.0], [0.0, 1.0])]
        >>> model = jaxucb.nonstationary.drift(*arms, steps=1000, levels=4)
        >>> model.models.rewards[model.index_at(250)].tolist()
        [[0.75, 0.25]]
    """
    ends = _batch_of([first, last])
    if is_traced(back):
        raise ValueError("back fixes an array's shape, so it cannot be traced: make it static")
    steps = check_integer("steps", steps, most=2**30 - 1)
    levels = min(check_integer("levels", levels), steps)
    require_size(levels + 1, *ends.transitions.shape[1:])
    weights = jnp.asarray(np.arange(levels + 1) / levels, ends.rewards.dtype)
    models = jax.vmap(_mixture, (None, 0))(ends, weights)
    changes = np.arange(1, 2 * levels if check_flag("back", back) else levels + 1, dtype=np.int64)
    schedule = Timetable.listed("steps", -(-changes * steps // levels), 2 * steps if back else None)
    order = jnp.asarray(levels - abs(levels - np.append(0, changes)), jnp.int32)
    return NonstationaryMDP._assemble({"models": models, "timetable": schedule, "order": order})


@jax.jit
def _mixture(ends: MDP, weight: Float[Array, ""]) -> MDP:
    def between(tables: Array, share: Array = weight) -> Array:
        if not jnp.issubdtype(tables.dtype, jnp.floating):
            return tables[0]
        # Rounding must not move an entry that the ends share, nor take one out of its range.
        return jnp.clip((1 - share) * tables[0] + share * tables[1], tables.min(0), tables.max(0))

    mixed = jax.tree.map(between, ends)
    if ends.transition_rewards is None:
        return mixed
    # A transition pays the mean of what the two ends pay for it, weighted by their chances of it.
    possible = mixed.transitions > 0
    share = weight * ends.transitions[1] / jnp.where(possible, mixed.transitions, 1)
    return mixed._overwrite(transition_rewards=between(ends.transition_rewards, share))
