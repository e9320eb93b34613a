"""The factored model."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxucb.factored.scopes import Scope, Scopes, joint
from jaxucb.mdp import MDP
from jaxucb.validation import Validator, as_array, checked_noise, storage_dtype


class FactoredMDP(MDP):
    """An `MDP` with P(s' | x) = prod_i P_i(s'_i | x[Z_i]) and r(x) = sum_j r_j(x[Y_j]).

    Here x lists the state's variables and then the action's, and a scope Z_i or Y_j is a tuple of
    positions in x. It holds its flat tables, so every tabular planner and agent takes it, and
    S * A * S may be at most 2^24. Messages name flat states and actions.

    Args:
        state_sizes, action_sizes: the number of values of each variable.
        transitions: a (scope, table) for each state variable. The table has an axis for each
            variable of the scope, in that order, and a last one for the variable's next value.
        rewards: a (scope, table) for each term. The table of means has the scope's axes.
        noise, reward_std, reward_range: as for `MDP`, but of each term; `reward_std` is a scalar.
            Terms have independent noise, and the model's own range is l times theirs.
        initial, horizon, available: as for `MDP`, by flat state and action.

    Attributes:
        terms: [S, A, l], the mean of each term.
    """

    scopes: Scopes
    terms: Array

    def __init__(
        self,
        state_sizes: Any,
        action_sizes: Any,
        transitions: Sequence[tuple[Any, Any]],
        rewards: Sequence[tuple[Any, Any]],
        *,
        initial: Any = 0,
        horizon: int | None = None,
        available: Any = None,
        noise: str | None = None,
        reward_std: Any = None,
        reward_range: Any = None,
    ) -> None:
        noise, reward_std = checked_noise(noise, reward_std)
        factor_scopes, factor_tables = _unzipped("transitions", transitions)
        term_scopes, term_tables = _unzipped("rewards", rewards)
        scopes = Scopes(state_sizes, action_sizes, factor_scopes, term_scopes)
        check = Validator(storage_dtype(*factor_tables, *term_tables))
        states, actions = scopes.pairs

        def by_pair(name: str, scope: Scope, table: Any, *values: int) -> Any:
            shape = (*scopes.shape(scope), *values)
            if table.shape != shape:
                raise ValueError(
                    f"the table of {name} must be {list(shape)} for the scope {list(scope)}, "
                    f"not {list(table.shape)}"
                )
            rows = check.floats(name, table).reshape(-1, math.prod(values))
            return rows[scopes.rows([scope])[0]].reshape(1, states, actions, -1)

        marginals, means = [], []
        for i, (scope, table) in enumerate(zip(scopes.factors, factor_tables, strict=True)):
            name = f"transitions[{i}]"
            marginal = check.distribution(name, by_pair(name, scope, table, scopes.state_sizes[i]))
            marginals.append(marginal.reshape(states * actions, -1).T)
        for j, (scope, table) in enumerate(zip(scopes.terms, term_tables, strict=True)):
            means.append(by_pair(f"rewards[{j}]", scope, table))
            check.representable(f"rewards[{j}]", means[-1])

        xp, *means = check.alike(*means)
        terms = xp.concatenate(means, axis=-1)
        reward_range = check.reward_range(reward_range, terms, np.array(True), last="term")
        if reward_std is not None:
            reward_std = check.deviation(reward_std) * math.sqrt(len(means))

        super().__init__(
            check.stored(joint(check.alike(*marginals)[1:]).T.reshape(states, actions, states)),
            check.stored(terms[0].sum(axis=-1)),
            initial=initial,
            horizon=horizon,
            available=available,
            noise=noise,
            reward_std=reward_std,
            reward_range=len(means) * reward_range,
        )
        vars(self).update(scopes=scopes, terms=check.stored(terms[0]))

    @property
    def reward_terms(self) -> int:
        """The number of terms, l."""
        return len(self.scopes.terms)


def _unzipped(name: str, parts: Any) -> tuple[list[Any], list[Any]]:
    if not isinstance(parts, list | tuple) or not all(
        isinstance(part, list | tuple) and len(part) == 2 for part in parts
    ):
        raise ValueError(f"{name} must be a list of (scope, table) pairs")
    tables = [as_array(f"{name}[{position}]", table) for position, (_, table) in enumerate(parts)]
    return [scope for scope, _ in parts], tables
