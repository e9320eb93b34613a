"""A model whose episodes end at terminal states."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxucb.arrays import TableLike
from jaxucb.checks import check_count, check_integer, is_traced
from jaxucb.formats import gym
from jaxucb.mdp import MDP, plain, require_flat_noise
from jaxucb.pytree import PyTree
from jaxucb.sparse.model import SparseMDP
from jaxucb.ssp.graph import can_reach
from jaxucb.typing import Count
from jaxucb.validation import Name

if TYPE_CHECKING:
    from gymnasium import Env

Selection: TypeAlias = Name | Iterable[Name] | ArrayLike
"""A state, a list of states, or [S] booleans. A state is a name if the model has names."""


class SSP(PyTree):
    """A stochastic shortest path problem: an `MDP` that restarts when it reaches a terminal state.

    The aim is the largest expected sum of rewards in an episode, so a cost is a negative reward.
    Rewards may have either sign, and a terminal state need not be a goal. The restart takes no
    step, and an episode has no time limit.

    Args:
        mdp: a model that is the same at every stage. Its horizon, if it has one, is dropped.
        terminal: more states that end an episode: one, a list, or [S] booleans. They are given by
            name if the model has `state_names`. Every state from which nothing more can be earned
            or lost ends an episode anyway, such as an absorbing state that pays 0.
        episodes: K, the number of episodes after which a run stops. Without it a run takes all its
            steps. It may be traced.

    Attributes:
        mdp: the model, in which terminal states are absorbing, pay 0 and are never the start.
        terminal: [S] booleans.

    Example:
        >>> bet = jaxucb.from_transitions({"table": {"toss": [(0.6, "won", 1), (0.4, "lost", 0)]}})
        >>> jaxucb.ssp.SSP(bet).terminal.tolist()
        [False, True, True]
    """

    mdp: MDP
    terminal: Bool[Array, " S"]
    episodes: Int[Array, ""] | None

    _coupled = ("mdp", "terminal")

    def __init__(
        self, mdp: MDP, *, terminal: Selection | None = None, episodes: Count | None = None
    ) -> None:
        mdp = _stationary_table(mdp)
        given = np.zeros(mdp.states, bool) if terminal is None else _mask("terminal", terminal, mdp)
        mdp, ends = _with_ends(mdp, given)
        if not is_traced(mdp, ends):
            if not ends.any():
                raise ValueError(
                    "this model has no terminal state, from which nothing more can be earned or "
                    "lost: name some with terminal=, or use ssp.shortest_path(mdp) for a maze"
                )
            if np.isnan(mdp.initial).any():
                raise ValueError(
                    "every episode would end before its first step, since nothing can be earned or "
                    "lost on the way to a terminal state: for a maze, use ssp.shortest_path(mdp)"
                )
        count = None if episodes is None else jnp.int32(check_count("episodes", episodes))
        vars(self).update(mdp=mdp, terminal=ends, episodes=count)

    @property
    def horizon(self) -> None:
        """None, since an episode has no fixed length."""
        return None

    @property
    def states(self) -> int:
        """The number of states, S, with the terminal ones."""
        return self.mdp.states

    @property
    def actions(self) -> int:
        """The number of actions, A."""
        return self.mdp.actions

    @property
    def initial(self) -> Float[Array, " S"]:
        """The distribution of an episode's first state."""
        return self.mdp.initial

    @property
    def state_names(self) -> tuple[Name, ...] | None:
        """Those of `mdp`."""
        return self.mdp.state_names

    @property
    def action_names(self) -> tuple[Name, ...] | None:
        """Those of `mdp`."""
        return self.mdp.action_names


def shortest_path(mdp: MDP, *, goal: Selection | None = None, episodes: Count | None = None) -> SSP:
    """The problem of reaching a goal in the fewest steps: each costs 1, whatever `mdp` pays.

    Args:
        mdp: gives the transitions, the start and the available actions.
        goal: the states to reach, as `SSP` takes `terminal`. By default they are those in which
            `mdp` pays the most, such as the cells marked G in a map.
        episodes: as for `SSP`.

    Returns:
        The problem, with rewards of -1 and a reward range of (-1, 0).

    Example:
        >>> corridor = jaxucb.ssp.shortest_path(jaxucb.envs.grid("I..G", slip=0))
        >>> jaxucb.ssp.solve(corridor).values.round().tolist()
        [-3.0, -2.0, -1.0, 0.0]
    """
    mdp = _stationary_table(mdp)
    if goal is None:
        best = jnp.where(mdp.available, mdp.rewards, -jnp.inf).max(axis=-1)
        goals = best == best.max()
    else:
        goals = jnp.asarray(_mask("goal", goal, mdp))
    costly = mdp.replace(
        rewards=jnp.full_like(mdp.rewards, -1),
        reward_range=jnp.array([-1, 0], mdp.rewards.dtype),
        noise=None,
        reward_std=None,
    )
    return SSP(costly, terminal=goals, episodes=episodes)


def from_gymnasium(
    env: "Env", *, initial: TableLike | None = None, episodes: Count | None = None
) -> SSP:
    """A toy-text environment, such as Taxi, whose episodes last until they terminate.

    Args:
        env: as for `jaxucb.from_gymnasium`. Its time limit is dropped.
        initial: a start state or a distribution; by default the environment's.
        episodes: as for `SSP`.

    Returns:
        The problem.
    """
    return SSP(gym.from_gymnasium(env, None, initial=initial), episodes=episodes)


def _stationary_table(mdp: MDP) -> MDP:
    """`mdp` as a plain or a sparse table with no horizon."""
    if not isinstance(mdp, MDP):
        hint = ": use ssp.from_gymnasium" if hasattr(mdp, "observation_space") else ""
        raise ValueError(f"mdp must be a jaxucb.MDP, not a {type(mdp).__name__}{hint}")
    if mdp.initial.ndim != 1:
        raise ValueError("this MDP is a batch of models: map over it with jax.vmap")
    if mdp.staged:
        raise ValueError("this model's tables depend on the stage, so its episodes need a horizon")
    require_flat_noise(mdp)
    return (mdp if isinstance(mdp, SparseMDP) else plain(mdp)).replace(horizon=None)


def _mask(name: str, states: Selection, mdp: MDP) -> Bool[Array | np.ndarray, " S"]:
    """The [S] booleans of a selection."""
    single = isinstance(states, str) or not isinstance(states, Iterable)
    if not single and not hasattr(states, "dtype"):
        states = list(cast(Iterable[Name], states))
    marks = jnp.asarray(states) if is_traced(states) else np.asarray(states)
    if marks.dtype == bool:
        if marks.shape != (mdp.states,):
            raise ValueError(f"{name} must be [S] = [{mdp.states}] booleans, or a list of states")
        return marks
    if is_traced(marks):
        raise ValueError(f"a traced {name} must be [S] booleans")
    listed = np.asarray(states, object).ravel().tolist()
    if (names := mdp.state_names) is None:
        numbers = [check_integer(f"a {name} state", state, 0, mdp.states - 1) for state in listed]
    elif unknown := [state for state in listed if state not in names]:
        raise ValueError(f"{name} has {unknown[0]!r}, which is not among the model's state_names")
    else:
        numbers = [names.index(state) for state in listed]
    return np.isin(np.arange(mdp.states), numbers)


@jax.jit
def _with_ends(mdp: MDP, given: Bool[Array, " S"]) -> tuple[MDP, Bool[Array, " S"]]:
    """The model and the terminal states of an `SSP`."""
    mdp = _absorbing(mdp, given)
    if isinstance(mdp, SparseMDP) and mdp.slot_rewards is not None:
        stakes = mdp.table.mean(abs(mdp.slot_rewards))
    elif mdp.pays_by_successor:
        stakes = (mdp.transitions * abs(cast(Array, mdp.transition_rewards))).sum(axis=-1)
    else:
        stakes = mdp.rewards
    terminal = ~can_reach(mdp, (mdp.available & (stakes != 0)).any(axis=-1))
    starts = jnp.where(terminal, 0, mdp.initial)
    return _absorbing(mdp, terminal).replace(initial=starts / starts.sum()), terminal


def _absorbing(mdp: MDP, terminal: Bool[Array, " S"]) -> MDP:
    """The model in which every action of these states stays there and pays 0."""

    def at(rows: Array, new: ArrayLike, old: Array | None) -> Array | None:
        return None if old is None else jnp.where(rows, new, old)

    mdp = mdp._overwrite(rewards=at(terminal[:, None], 0, mdp.rewards))
    if isinstance(mdp, SparseMDP):
        table, origins = mdp.table, mdp.table.row_pairs()[:, None] // mdp.actions
        row, slot = jnp.indices(table.successors.shape, sparse=True)
        ended = functools.partial(at, terminal[origins])
        table = table.replace(
            successors=ended(origins, table.successors),
            probabilities=ended((row < table.pairs) & (slot == 0), table.probabilities),
        )
        return mdp._overwrite(table=table, slot_rewards=ended(0, mdp.slot_rewards))
    ended = functools.partial(at, terminal[:, None, None])
    return mdp._overwrite(
        transitions=ended(jnp.eye(mdp.states, dtype=bool)[:, None], mdp.transitions),
        transition_rewards=ended(0, mdp.transition_rewards),
    )
