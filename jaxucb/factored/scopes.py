"""The structure of a factored model, and flattening by it.

A factor draws one variable of the next state, and a term is one part of the reward.
"""

import math
from collections.abc import Sequence
from typing import TypeVar, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxucb.agents.parts import Kernel
from jaxucb.arrays import Table, require_size
from jaxucb.checks import check_integer, is_traced
from jaxucb.numerics.tables import gather
from jaxucb.numerics.xla import materialise
from jaxucb.pytree import PyTree, static

MOST_ENTRIES = 2**24
"""The largest S * A * S at which models and agents use a flat table of transitions."""

MOST_PAIRS = 2**25
"""The largest S * A. Values and counts have an entry for each flat pair."""

MOST_PRODUCTS = 2**27
"""Without a flat table, the most products that summing out any one variable may take."""

Numbers = TypeVar("Numbers", bound=Table)
Scope = tuple[int, ...]
Integers = int | Sequence[int] | np.ndarray
"""Sizes or a scope, as a user may give them. A number stands for a list of one."""


class Scopes(PyTree):
    """Which variables each factor and term reads. It holds nothing else of the model.

    Variables are numbered through the state's and then the action's. Flat states, flat actions and
    rows count with the last variable changing fastest, as `numpy.ravel_multi_index` does.

    A factor or a term has a row for each value of its scope. The m factors have X rows in all, the
    l terms have Y, and a state variable has at most W values.

    Args:
        state_sizes: the number of values of each state variable.
        action_sizes: the number of values of each action variable.
        factors: the scope of each state variable's factor.
        terms: the scope of each term.
    """

    state_sizes: tuple[int, ...] = static()
    action_sizes: tuple[int, ...] = static()
    factors: tuple[Scope, ...] = static()
    terms: tuple[Scope, ...] = static()

    def __init__(
        self,
        state_sizes: Integers,
        action_sizes: Integers,
        factors: Sequence[Integers],
        terms: Sequence[Integers],
    ) -> None:
        state_sizes, action_sizes = checked_sizes(state_sizes, action_sizes)
        if len(factors) != len(state_sizes):
            raise ValueError(
                f"transitions needs one factor for each of the {len(state_sizes)} state variables, "
                f"not {len(factors)}"
            )
        if not terms:
            raise ValueError("rewards needs at least one term")
        variables = len(state_sizes) + len(action_sizes)
        vars(self).update(
            state_sizes=state_sizes,
            action_sizes=action_sizes,
            factors=_checked_scopes("transitions", factors, variables),
            terms=_checked_scopes("rewards", terms, variables),
        )
        if not self.flat:
            self._check_products()

    def _check_products(self) -> None:
        for variable, products in enumerate(self.products):
            if products > MOST_PRODUCTS:
                raise ValueError(
                    f"this model is too large: summing out variable {variable} takes {products:,} "
                    f"products, and the limit is 2^27 = {MOST_PRODUCTS:,}. They are summed out in "
                    "order, so give neighbouring numbers to variables that read each other"
                )
        require_size(max(self.state_sizes), self.row_counts[0])

    @property
    def flat(self) -> bool:
        """Whether the flat table of transitions is used: S * A * S is at most `MOST_ENTRIES`."""
        return fits_flat(self.state_sizes, self.action_sizes)

    @property
    def contexts(self) -> list[Scope]:
        """The variables that each factor or an earlier one reads, with the newest first."""
        contexts: list[Scope] = []
        context: Scope = ()
        for scope in self.factors:
            context = (*(variable for variable in scope if variable not in context), *context)
            contexts.append(context)
        return contexts

    @property
    def products(self) -> list[int]:
        """The number of products that it takes to sum out each state variable, in order."""
        return [
            math.prod(self.state_sizes[position:] + self.shape(context))
            for position, context in enumerate(self.contexts)
        ]

    @property
    def pairs(self) -> tuple[int, int]:
        """The numbers of flat states and actions, (S, A)."""
        return math.prod(self.state_sizes), math.prod(self.action_sizes)

    @property
    def row_counts(self) -> tuple[int, int]:
        """The numbers of rows of all the factors and of all the terms, (X, Y)."""
        return int(self.lengths(self.factors).sum()), int(self.lengths(self.terms).sum())

    def shape(self, scope: Scope) -> tuple[int, ...]:
        """The sizes of a scope's variables."""
        sizes = self.state_sizes + self.action_sizes
        return tuple(sizes[variable] for variable in scope)

    def lengths(self, scopes: Sequence[Scope]) -> Int[np.ndarray, " N"]:
        """The number of rows that each of `scopes` has."""
        return np.array([math.prod(self.shape(scope)) for scope in scopes])

    def shares(self, scopes: Sequence[Scope]) -> Float[np.ndarray, " rows"]:
        """Split a probability among some scopes, and then among their rows, for a union bound.

        Args:
            scopes: `factors` or `terms`.

        Returns:
            The [X] or [Y] parts, which sum to 1.
        """
        lengths = self.lengths(scopes)
        return 1 / np.repeat(len(scopes) * lengths, lengths)

    def rows(self, scopes: Sequence[Scope]) -> Int[Table, "N SA"]:
        """Find the row that each flat pair reads.

        Args:
            scopes: N scopes, such as `factors` or `terms`.

        Returns:
            [N, S * A] rows, numbered through all of `scopes`.
        """
        return self.rows_at(scopes, self._numbers(self._variables))

    def rows_at(self, scopes: Sequence[Scope], pairs: Numbers) -> Numbers:
        """Find the row that some flat pairs read.

        Args:
            scopes: N scopes, such as `factors` or `terms`.
            pairs: numbered s * A + a.

        Returns:
            [N, ...] rows, numbered through all of `scopes`.
        """
        lengths = self.lengths(scopes)
        firsts = (lengths.cumsum() - lengths).tolist()
        rows = [self._own_rows(scope, self._variables, pairs) for scope in scopes]
        numbered = [first + own for first, own in zip(firsts, rows, strict=True)]
        return cast(Numbers, (np if isinstance(pairs, np.ndarray) else jnp).stack(numbered))

    @property
    def _variables(self) -> Scope:
        return tuple(range(len(self.state_sizes) + len(self.action_sizes)))

    def _numbers(self, context: Scope) -> Table:
        """Every row of `context`. Long tables are left to the program, not compiled into it."""
        return (np if self.flat else jnp).arange(math.prod(self.shape(context)), dtype=np.int32)

    def _own_rows(self, scope: Scope, context: Scope, numbers: Table) -> Table:
        """The row of `scope` for some rows of `context`, which has all its variables."""
        sizes, rows = self.shape(context), numbers * 0
        for position in map(context.index, scope):
            rows = rows * sizes[position] + _digit(numbers, sizes, position)
        return rows

    def state_values(self) -> Int[np.ndarray, "m S"]:
        """[m, S]: the value of each variable in each flat state."""
        return np.stack(self.values_in(np.arange(self.pairs[0], dtype=np.int32)))

    def values_in(self, states: Int[Table, "*n"]) -> list[Int[Table, "*n"]]:
        """The value of each of the m variables in some flat states."""
        return [_digit(states, self.state_sizes, i) for i in range(len(self.state_sizes))]

    def widths(self) -> Int[np.ndarray, " X"]:
        """[X]: the number of values of the variable that each row draws."""
        return np.repeat(self.state_sizes, self.lengths(self.factors))

    def aligned(self, scope: Scope, by_row: Float[Table, " rows"]) -> Float[Table, "..."]:
        """One scope's table with an axis for every variable, of length 1 for those it ignores."""
        shape = [self.shape((v,))[0] if v in scope else 1 for v in self._variables]
        return (
            by_row.reshape(self.shape(scope)).transpose(np.argsort(scope).tolist()).reshape(shape)
        )

    def marginal(
        self, weights: Float[Array, "W X"], factor: int, context: Scope
    ) -> Float[Array, "values rows"]:
        """Spread one factor's weights over the rows of a wider scope.

        Args:
            weights: [W, X], of each next value at each row of every factor.
            factor: its number.
            context: a scope that has all of the factor's variables.

        Returns:
            A row for each value of the factor's variable, and a column for each row of `context`.
        """
        first = int(self.lengths(self.factors[:factor]).sum())
        rows = first + self._own_rows(self.factors[factor], context, self._numbers(context))
        return weights[: self.state_sizes[factor]].at[:, rows].get(mode="promise_in_bounds")

    def kernel(self, weights: Float[Array, "W X"]) -> Kernel:
        """Multiply the factors out.

        Args:
            weights: [W, X], of each next value at each row of every factor.

        Returns:
            Their products, for each flat pair and next state. `factored.expectation` takes means
            without this table.
        """
        require_size(*self.pairs, self.pairs[0])
        columns = [self.marginal(weights, i, self._variables) for i in range(len(self.factors))]
        return Kernel(jnp.asarray(joint(columns)), self.pairs)

    def total(self, scopes: Sequence[Scope], by_row: Float[Array, " rows"]) -> Float[Array, "S A"]:
        """Add up what each flat pair reads.

        Args:
            scopes: `factors` or `terms`.
            by_row: an [X] or [Y] table.

        Returns:
            The [S, A] sums over `scopes`.
        """
        rows = jnp.asarray(self.rows(scopes))
        return gather(by_row.ravel(), rows).sum(axis=0).reshape(self.pairs)

    def reward(self, by_row: Float[Array, " Y"]) -> Float[Array, "S A"]:
        """Add the terms up.

        Args:
            by_row: [Y] means, with each term's range mapped to [0, 1].

        Returns:
            The [S, A] flat rewards, with the model's range mapped to [0, 1].
        """
        return self.total(self.terms, by_row) / len(self.terms)


class LargeScopes(Scopes):
    """The scopes of a model that has no flat table, whatever its size."""

    @property
    def flat(self) -> bool:
        return False


def joint(marginals: Sequence[Table]) -> Table:
    """The [S, N] products of independent variables' [values, N] weights."""
    product = marginals[0]
    for marginal in marginals[1:]:
        if is_traced(product, marginal):
            # Fused, each entry would be gathered and multiplied afresh from every factor.
            product, marginal = materialise((product, marginal))
        product = (product[:, None] * marginal[None]).reshape(-1, marginal.shape[1])
    return product


def checked_sizes(
    state_sizes: Integers, action_sizes: Integers
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Both as tuples, if the flat model is within `MOST_PAIRS`. A number is one variable."""
    states, actions = _sizes("state_sizes", state_sizes), _sizes("action_sizes", action_sizes)
    digits = sum(map(math.log10, states + actions))
    if digits > 9 or math.prod(states + actions) > MOST_PAIRS:
        raise ValueError(
            f"this model is too large: planning keeps a value for each of its S * A = "
            f"10^{digits:.2f} pairs, and the limit is 2^25 = {MOST_PAIRS:,}"
        )
    return states, actions


def fits_flat(state_sizes: tuple[int, ...], action_sizes: tuple[int, ...]) -> bool:
    """Whether S * A * S is at most `MOST_ENTRIES`."""
    return math.prod(2 * state_sizes + action_sizes) <= MOST_ENTRIES


def _digit(numbers: Table, sizes: tuple[int, ...], position: int) -> Table:
    """One variable's value in rows that count through variables of these sizes."""
    stride, size = math.prod(sizes[position + 1 :]), sizes[position]
    if isinstance(numbers, np.ndarray):
        return numbers // stride % size
    # Unsigned, a division needs no correction for its sign.
    return (numbers.astype(np.uint32) // np.uint32(stride) % np.uint32(size)).astype(np.int32)


def _listed(value: Integers) -> list[object]:
    return list(value if isinstance(value, Sequence) else np.atleast_1d(value))


def _sizes(name: str, sizes: Integers) -> tuple[int, ...]:
    if not (listed := _listed(sizes)):
        raise ValueError(f"{name} is empty")
    return tuple(check_integer(f"each of {name}", size) for size in listed)


def _checked_scopes(name: str, scopes: Sequence[Integers], variables: int) -> tuple[Scope, ...]:
    checked = []
    for position, given in enumerate(scopes):
        what = f"the scope of {name}[{position}]"
        scope = [
            check_integer(f"a variable in {what}", v, 0, variables - 1) for v in _listed(given)
        ]
        if len(set(scope)) < len(scope):
            raise ValueError(f"{what} repeats a variable: {scope}")
        checked.append(tuple(scope))
    return tuple(checked)
