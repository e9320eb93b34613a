"""The factored model, with its flat table if that is small, and else without."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxucb.arrays import Table, TableLike, as_array, namespace, require_size, storage_dtype
from jaxucb.checks import MOST_STEPS, check_integer
from jaxucb.factored.elimination import FactoredTable
from jaxucb.factored.scopes import (
    Integers,
    LargeScopes,
    Scopes,
    checked_sizes,
    fits_flat,
    joint,
)
from jaxucb.factored.validation import FactorValidator
from jaxucb.mdp import MDP, plain
from jaxucb.numerics.tables import gather, lookup
from jaxucb.typing import Scalar
from jaxucb.validation import Validator, checked_noise

MOST_STAGED_PAIRS = 2**28
"""Without a flat table, the largest H * S * A. A run holds several tables of that size."""

# As a share of a declared range, how far rounding may leave a term outside it.
_SLACK = 2e-3
# A model in which `replace` changes one of these is no longer factored.
_FLAT_FIELDS = ("transitions", "transition_rewards", "available", "noise")


class FactoredMDP(MDP):
    """An `MDP` with P(s' | x) = prod_i P_i(s'_i | x[Z_i]) and r(x) = sum_j r_j(x[Y_j]).

    Here x lists the state's variables and then the action's, and a scope Z_i or Y_j is a tuple of
    positions in x. It holds its flat table of transitions if S * A * S is at most 2^24. A larger
    one is a `LargeFactoredMDP`, which does not.

    Args:
        state_sizes: the number of values of each state variable.
        action_sizes: the number of values of each action variable.
        transitions: a (scope, table) for each state variable. The table has an axis for each
            variable of the scope, in that order, and a last one for the variable's next value.
        rewards: a (scope, table) for each term. The table of means has the scope's axes.
        initial: a flat start state, or an [S] distribution over them.
        horizon: the length of an episode. Without one the process never resets.
        available: [S, A] booleans; the flat actions allowed in each flat state.
        noise: as for `MDP`, but of each of the l terms, independently.
        reward_std: the one deviation of each term's Gaussian noise; 1 by default.
        reward_range: (low, high) bounds on every term. The model's own range is l times that. By
            default it is inferred as for `MDP`; but unless that gives [0, 1] or the noise is
            Bernoulli, each term's range starts at its own least mean, with the widest one's width.

    Attributes:
        scopes: which variables each factor and term reads.
        terms: [S, A, l], the mean of each term.
    """

    scopes: Scopes
    terms: Float[Array, "S A l"]

    _scopes: ClassVar[type[Scopes]] = Scopes
    _coupled = ("scopes", "terms", "table", "term_means")
    _derived: ClassVar[tuple[str, ...]] = ("rewards", *_FLAT_FIELDS)

    def __init__(
        self,
        state_sizes: Integers,
        action_sizes: Integers,
        transitions: Sequence[tuple[Integers, TableLike]],
        rewards: Sequence[tuple[Integers, TableLike]],
        *,
        initial: TableLike = 0,
        horizon: int | None = None,
        available: TableLike | None = None,
        noise: str | None = None,
        reward_std: Scalar | None = None,
        reward_range: TableLike | None = None,
    ) -> None:
        noise, deviation = checked_noise(noise, reward_std)
        factor_scopes, factor_tables = _unzipped("transitions", transitions)
        term_scopes, term_tables = _unzipped("rewards", rewards)
        scopes = self._scopes(state_sizes, action_sizes, factor_scopes, term_scopes)
        check = FactorValidator(storage_dtype(*factor_tables, *term_tables))

        factors, terms = [], []
        for i, (scope, table) in enumerate(zip(scopes.factors, factor_tables, strict=True)):
            name, size = f"transitions[{i}]", scopes.state_sizes[i]
            table = check.shaped(name, table, scope, (*scopes.shape(scope), size))
            factors.append(check.distribution(name, table).reshape(-1, size))
        for j, (scope, table) in enumerate(zip(scopes.terms, term_tables, strict=True)):
            table = check.shaped(f"rewards[{j}]", table, scope, scopes.shape(scope))
            check.representable(f"rewards[{j}]", table)
            if reward_range is not None:
                check.term_within(reward_range, f"rewards[{j}]", table)
            terms.append(table.ravel())

        xp, *terms = check.alike(*terms)
        extremes = xp.stack([xp.stack([term.min(), term.max()]) for term in terms], axis=1)
        bounds = len(terms) * check.reward_range(
            reward_range, extremes, np.array(True), noisy=noise is not None
        )
        if reward_range is None and noise != "bernoulli":
            bounds = _without_offsets(bounds, *extremes)
        if deviation is not None:
            deviation = check.deviation(deviation) * math.sqrt(len(terms))

        vars(self).update(scopes=scopes)
        self._store(
            check,
            check.alike(*factors)[1:],
            terms,
            initial=initial,
            horizon=horizon,
            available=available,
            noise=noise,
            reward_std=deviation,
            reward_range=bounds,
        )

    # `help` shows the signature of `__new__`, and should show the arguments above.
    @functools.wraps(__init__, assigned=())  # type: ignore[misc]
    def __new__(
        cls, state_sizes: Integers = 1, action_sizes: Integers = 1, *_: object, **__: object
    ) -> Self:
        large = cls is FactoredMDP and not fits_flat(*checked_sizes(state_sizes, action_sizes))
        return object.__new__(LargeFactoredMDP if large else cls)  # type: ignore[return-value]

    def _store(
        self, check: Validator, factors: Sequence[Table], terms: Sequence[Table], **options: Any
    ) -> None:
        """Fill the fields, from each factor's [rows, values] and each term's [rows] table."""
        scopes, (states, actions) = self.scopes, self.scopes.pairs
        marginals = [
            table[scopes.rows([scope])[0]].T
            for scope, table in zip(scopes.factors, factors, strict=True)
        ]
        rows = np.ascontiguousarray(scopes.rows(scopes.terms).T).reshape(states, actions, -1)
        by_pair = namespace(*terms).concatenate(terms)[rows]
        transitions = joint(marginals).T.reshape(states, actions, states)
        super().__init__(check.stored(transitions), check.stored(by_pair.sum(axis=-1)), **options)
        vars(self).update(terms=check.stored(by_pair))

    @property
    def reward_terms(self) -> int:
        """The number of terms, l."""
        return len(self.scopes.terms)

    @property
    def term_floors(self) -> Float[Array, " l"]:
        """The bottom of each term's range, whose width is 1 / l of the model's."""
        low, high = self.reward_range / self.reward_terms
        slack = _SLACK * (high - low)
        least, most = self._term_extremes()
        return jnp.where(((least >= low - slack) & (most <= high + slack)).all(), low, least)

    def terms_at(self, *pair: Int[Array, ""]) -> Float[Array, " l"]:
        """The mean of each term at one flat pair, after its model's place in any batch."""
        return lookup(self.terms, *pair)

    def _term_extremes(self) -> tuple[Float[Array, " l"], Float[Array, " l"]]:
        return self.terms.min((0, 1)), self.terms.max((0, 1))


class LargeFactoredMDP(FactoredMDP):
    """A `FactoredMDP` without its flat table, which is solved by variable elimination.

    `FactoredMDP` makes one when S * A * S is over 2^24, and the arguments are the same. S * A may
    be at most 2^25, and H * S * A at most 2^28. `transitions` and `terms` are made afresh each time
    that they are read, if they fit in memory.

    Attributes:
        table: the factors.
        term_means: [Y], the mean at each row of each term. It is None once `replace` has changed
            the rewards. Such a model can be solved, but not run.
    """

    # As class variables, these two fields are no longer leaves.
    transitions: ClassVar = property(lambda self: _transitions(self))  # type: ignore[misc, assignment]
    terms: ClassVar = property(lambda self: _terms(self))  # type: ignore[misc, assignment]
    table: FactoredTable
    term_means: Float[Array, " Y"]
    _scopes: ClassVar[type[Scopes]] = LargeScopes
    _derived = _FLAT_FIELDS
    _reward_parts = "term_means"

    __init__ = FactoredMDP.__init__

    def _store(
        self, check: Validator, factors: Sequence[Table], terms: Sequence[Table], **options: Any
    ) -> None:
        scopes, (states, actions) = self.scopes, self.scopes.pairs
        horizon, deviation = checked_horizon(options["horizon"], scopes), options["reward_std"]
        flat = Validator(check.dtype)
        available = flat.available(options["available"], states, actions)
        initial = flat.initial(options["initial"], states)
        xp = namespace(*terms)
        total = xp.zeros((), terms[0].dtype)
        for scope, table in zip(scopes.terms, terms, strict=True):
            total = total + scopes.aligned(scope, table)
        rewards = xp.broadcast_to(total, scopes.state_sizes + scopes.action_sizes)
        rewards = rewards.reshape(states, actions)
        flat.representable("the sum of the rewards", rewards)
        flat.warn_if_blurred(rewards, available)
        check.valid &= flat.valid

        pad, width = namespace(*factors).pad, max(scopes.state_sizes)
        padded = [pad(table, ((0, 0), (0, width - table.shape[1]))) for table in factors]
        if deviation is not None:
            deviation = check.stored(check.masked(available, deviation, 0)[..., None])
        with jax.ensure_compile_time_eval():
            mask = jnp.asarray(available)
        vars(self).update(
            table=FactoredTable(scopes, check.stored(namespace(*padded).concatenate(padded).T)),
            term_means=check.stored(xp.concatenate(terms)),
            rewards=check.stored(check.masked(available, rewards, options["reward_range"][0])),
            transition_rewards=None,
            reward_std=deviation,
            reward_range=check.stored(options["reward_range"]),
            initial=check.stored(initial),
            available=mask,
            horizon=horizon,
            staged=False,
            noise=options["noise"],
            state_names=None,
            action_names=None,
        )

    @property
    def states(self) -> int:
        """The number of states, S."""
        return self.scopes.pairs[0]

    @property
    def actions(self) -> int:
        """The number of actions, A."""
        return self.scopes.pairs[1]

    @property
    def operator(self) -> FactoredTable:
        """What the planners take means with."""
        return self.table

    def dense(self) -> MDP:
        """The same model with its flat tables, if they fit in memory."""
        if self.term_means is None:
            return plain(self)
        fields = dataclasses.fields(FactoredMDP)
        return FactoredMDP._assemble({field.name: getattr(self, field.name) for field in fields})

    def terms_at(self, *pair: Int[Array, ""]) -> Float[Array, " l"]:
        *batch, state, action = pair
        rows = self.scopes.rows_at(self.scopes.terms, state * self.actions + action)
        return gather(lookup(self.term_means, *batch), rows)

    def _term_extremes(self) -> tuple[Float[Array, " l"], Float[Array, " l"]]:
        terms = jnp.split(self.term_means, self.scopes.lengths(self.scopes.terms).cumsum()[:-1])
        return jnp.stack([term.min() for term in terms]), jnp.stack([term.max() for term in terms])


def checked_horizon(horizon: int | None, scopes: Scopes) -> int | None:
    """The horizon of a model without a flat table, if it is within `MOST_STAGED_PAIRS`."""
    if horizon is None:
        return None
    horizon = check_integer("horizon", horizon, most=MOST_STEPS)
    if (entries := horizon * math.prod(scopes.pairs)) > MOST_STAGED_PAIRS:
        raise ValueError(
            f"this model is too large: its episodes have H * S * A = {entries:,} values, and the "
            f"limit is 2^28 = {MOST_STAGED_PAIRS:,}"
        )
    return horizon


def _on_demand(make: Callable[[LargeFactoredMDP], Array]) -> Callable[[LargeFactoredMDP], Array]:
    """`make`, for one model or a batch. A concrete model's result is concrete, as a field is."""
    jitted = jax.jit(make)

    def made(model: LargeFactoredMDP) -> Array:
        each: Callable[[LargeFactoredMDP], Array] = jitted
        for _ in model.initial.shape[:-1]:
            each = jax.vmap(each)
        with jax.ensure_compile_time_eval():
            return each(model)

    return made


@_on_demand
def _transitions(model: LargeFactoredMDP) -> Float[Array, "S A S"]:
    rows = model.scopes.kernel(model.table.weights).probabilities
    self_loops = jnp.eye(model.states, dtype=rows.dtype)[:, None]
    return jnp.where(model.available[..., None], rows, self_loops)


@_on_demand
def _terms(model: LargeFactoredMDP) -> Float[Array, "S A l"]:
    scopes = model.scopes
    require_size(*scopes.pairs, len(scopes.terms))
    return gather(model.term_means, jnp.asarray(scopes.rows(scopes.terms).T)).reshape(
        *scopes.pairs, -1
    )


def _without_offsets(shared: Table, least: Table, most: Table) -> Table:
    """The model's range when each term has its own floor, so that no term's offset widens it.

    `shared` is its range when all the terms have the same one. `least` and `most` are [l].
    """
    xp, count = namespace(shared, least), len(least)
    low = least.sum()
    high = xp.maximum(low + count * (most - least).max(), most.sum())
    probabilities = (shared[0] == 0) & (shared[1] == count)
    return xp.where(
        probabilities | (least == least[0]).all() | (high == low), shared, xp.stack([low, high])
    )


def _unzipped(
    name: str, parts: Sequence[tuple[Integers, TableLike]]
) -> tuple[list[Integers], list[Table]]:
    if not isinstance(parts, list | tuple) or not all(
        isinstance(part, list | tuple) and len(part) == 2 for part in parts
    ):
        raise ValueError(f"{name} must be a list of (scope, table) pairs")
    tables = [as_array(f"{name}[{position}]", table) for position, (_, table) in enumerate(parts)]
    return [scope for scope, _ in parts], tables
