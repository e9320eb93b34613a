"""Causal models, flat and factored. Z is the number of joint values of the parent variables."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
from jax import Array
from jaxtyping import Float

from jaxucb.arrays import Table, TableLike, as_array, require_size, storage_dtype
from jaxucb.factored.model import FactoredMDP
from jaxucb.factored.scopes import Integers, Scopes
from jaxucb.mdp import MDP
from jaxucb.validation import MISSING_ACTION, Validator


class CausalMDP(MDP):
    """An `MDP` whose action is an intervention, which matters only through the parents' value z.

    A step draws z from W(. | s, a), pays R(s, z), and draws s' from P(. | s, z). The agent then
    sees z as `transition.info`. The model also holds the flat tables

        P(s' | s, a) = sum_z W(z | s, a) P(s' | s, z),    r(s, a) = sum_z W(z | s, a) R(s, z),

    so every tabular planner and agent takes it. To those, a pair's reward has bounded noise.

    Args:
        parents: W, as [S, A, Z] probabilities.
        transitions: P, as [S, Z, S] probabilities.
        rewards: R, as [S, Z].
        initial: a start state, or an [S] distribution over them.
        horizon: the length of an episode. The causal agents need one.
        available: [S, A] booleans; the interventions allowed in each state.
        reward_range: (low, high) bounds on the R that can occur; by default inferred as for `MDP`.

    Attributes:
        parents: W.
        parent_transitions: P(s' | s, z).
        parent_rewards: R(s, z); the bottom of the range where no intervention can give z.
    """

    parents: Float[Array, "S A Z"]
    parent_transitions: Float[Array, "S Z S"]
    parent_rewards: Float[Array, "S Z"]

    _coupled = ("parents", "parent_transitions", "parent_rewards", "scopes")
    _derived = ("transitions", "rewards", "transition_rewards", "available", "noise")

    def __init__(
        self,
        parents: TableLike,
        transitions: TableLike,
        rewards: TableLike,
        *,
        initial: TableLike = 0,
        horizon: int | None = None,
        available: TableLike | None = None,
        reward_range: TableLike | None = None,
    ) -> None:
        weights, rows = _parents_table(parents), as_array("transitions", transitions)
        paid, (states, actions, values) = as_array("rewards", rewards), weights.shape
        _require_shape("transitions", rows, "S, Z, S", (states, values, states))
        _require_shape("rewards", paid, "S, Z", (states, values))
        require_size(states, actions, states)

        check = Validator(storage_dtype(weights, rows, paid))
        allowed = check.available(available, states, actions)
        playable = allowed[None, :, :, None]
        with _as_parent_values("next state"):
            weights = check.masked(playable, weights[None], 1 / values)
            weights = check.distribution("parents", weights)
        possible = ((weights > 0) & playable).any(axis=2)[..., None]
        with _as_parent_values("action"):
            rows = check.distribution("transitions", check.floats("transitions", rows)[None])
            paid = check.where_available("rewards", paid[None, :, :, None], possible)
            bounds = check.reward_range(reward_range, paid, possible, None, noisy=False)
        paid = check.masked(possible, paid, bounds[0])

        xp, weights, rows, paid, bounds = check.alike(weights[0], rows[0], paid[0], bounds)
        exactly = {} if xp is np else {"precision": "highest"}
        flat = xp.matmul(weights, rows, **exactly)
        # The mean reward given the next state, which says something of z.
        excess = xp.matmul(weights, rows * (paid - bounds[0]), **exactly)
        means = xp.minimum(bounds[0] + excess / xp.where(flat > 0, flat, 1), bounds[1])
        super().__init__(
            check.stored(flat),
            check.stored(means[None]),
            initial=initial,
            horizon=horizon,
            available=allowed,
            reward_range=bounds,
        )
        vars(self).update(
            # With one state, `MDP` would take these rewards for sure ones.
            transition_rewards=self.transition_rewards if states > 1 else self.rewards[..., None],
            parents=check.stored(weights),
            parent_transitions=check.stored(rows),
            parent_rewards=check.stored(paid[..., 0]),
        )


class FactoredCausalMDP(CausalMDP):
    """A `CausalMDP` whose state is several variables, each of which reads z and a few others.

        P(s' | s, z) = prod_i P_i(s'_i | s[I_i], z),    R(s, z) = sum_j R_j(s[J_j], z).

    A scope I_i or J_j is a tuple of positions among the state's variables. Flat states count with
    the last variable changing fastest.

    Args:
        state_sizes: the number of values of each state variable.
        parents: W, as [S, A, Z] probabilities over flat states.
        transitions: a (scope, table) for each state variable. The table has an axis for each
            variable of the scope, then one for z, and a last one for the variable's next value.
        rewards: a (scope, table) for each term. The table has the scope's axes, then one for z.
        initial: a flat start state, or an [S] distribution over them.
        horizon: the length of an episode. The causal agents need one.
        available: [S, A] booleans; the interventions allowed in each flat state.
        reward_range: (low, high) bounds on the sum R; by default inferred as for `MDP`.

    Attributes:
        scopes: which variables each factor and term reads, with z in the place of the action.
    """

    scopes: Scopes

    def __init__(
        self,
        state_sizes: Integers,
        parents: TableLike,
        transitions: Sequence[tuple[Integers, TableLike]],
        rewards: Sequence[tuple[Integers, TableLike]],
        *,
        initial: TableLike = 0,
        horizon: int | None = None,
        available: TableLike | None = None,
        reward_range: TableLike | None = None,
    ) -> None:
        weights, variables = _parents_table(parents), np.size(state_sizes)
        with _as_parent_values("action"):
            given_parents = FactoredMDP(
                state_sizes,
                weights.shape[-1],
                _reading_parents("transitions", transitions, variables),
                _reading_parents("rewards", rewards, variables),
            )
        _require_shape("parents", weights, "S, A, Z", (given_parents.states, *weights.shape[1:]))
        require_size(len(weights), max(weights.shape[1:]), len(weights))
        super().__init__(
            weights,
            given_parents.transitions,
            given_parents.rewards,
            initial=initial,
            horizon=horizon,
            available=available,
            reward_range=reward_range,
        )
        vars(self).update(scopes=given_parents.scopes)


def _parents_table(parents: TableLike) -> Table:
    table = as_array("parents", parents)
    if table.ndim != 3 or 0 in table.shape:
        raise ValueError(f"parents must be [S, A, Z] probabilities, not {list(table.shape)}")
    return table


def _require_shape(name: str, table: Table, axes: str, shape: tuple[int, ...]) -> None:
    if table.shape != shape:
        raise ValueError(f"{name} must be [{axes}] = {list(shape)}, not {list(table.shape)}")


@contextlib.contextmanager
def _as_parent_values(axis: str) -> Iterator[None]:
    """Reword the errors of a table that has z where an `MDP`'s has `axis`."""
    try:
        yield
    except ValueError as error:
        message = str(error).removesuffix(MISSING_ACTION)
        raise ValueError(message.replace(f", {axis} ", ", parent value ")) from None


def _reading_parents(
    name: str, parts: Sequence[tuple[Integers, TableLike]], variables: int
) -> list[tuple[Integers, TableLike]]:
    """`parts` with z, which is numbered after the state's variables, at the end of each scope."""
    try:
        scopes = [(np.ravel(scope).tolist(), table) for scope, table in parts]
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a list of (scope, table) pairs") from None
    for position, (scope, _) in enumerate(scopes):
        if any(variable not in range(variables) for variable in scope):
            raise ValueError(
                f"the scope of {name}[{position}] must hold state variables from 0 to "
                f"{variables - 1}, not {scope}; the parents are in every scope already"
            )
    return [([*scope, variables], table) for scope, table in scopes]
