"""Counting by factor and by term, and the empirical model that the counts give.

The axis letters X, Y and W are those of `Scopes`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxucb.agents.parts import Estimator, Plan
from jaxucb.agents.protocol import Spec, Transition
from jaxucb.factored.model import FactoredMDP
from jaxucb.factored.scopes import Scope, Scopes
from jaxucb.numerics.moments import add_sample, sample_variance
from jaxucb.numerics.sums import KahanSum
from jaxucb.numerics.tables import Table, lookup
from jaxucb.numerics.xla import materialise
from jaxucb.pytree import PyTree, static

Carry = TypeVar("Carry")


class Structure(NamedTuple):
    """What a factored agent is told, as `spec.side`.

    Attributes:
        scopes: which variables each factor and term reads.
        term_floors: [l], the bottom of each term's range.
    """

    scopes: Scopes
    term_floors: Float[Array, " l"]


class FactoredStatistics(NamedTuple):
    """Exact counts and reward sums, by row.

    Attributes:
        visits: [X + Y] counts, of the factors' rows and then of the terms'.
        successors: [W, X] counts of each next value.
        rewards: the [Y] normalised terms or, if they are noisy, the parts of a `KahanSum` of them
            and of their squares.
    """

    visits: Table
    successors: Table
    rewards: Table


class FactorEvidence(NamedTuple):
    """What was seen at each row of each factor.

    Attributes:
        visits: [X] counts as floats.
        counts: [W, X] counts of each next value, as floats.
    """

    visits: Float[Array, " X"]
    counts: Float[Array, "W X"]

    @property
    def n(self) -> Float[Array, " X"]:
        """max(1, visits), which is safe to divide by."""
        return jnp.maximum(self.visits, 1)

    @property
    def frequencies(self) -> Float[Array, "W X"]:
        """The [W, X] empirical probabilities; all zero at an untried row."""
        return self.counts * (1 / self.n)


class TermSpec(PyTree):
    """What an agent knows of one term's noise. The fields mean what they do in a `Spec`."""

    reward_deviation: Float[Array, ""]
    noise: str | None = static()

    @property
    def reward_spread(self) -> Float[Array, ""]:
        """The factor, at least 1, that fits a radius for terms in [0, 1] to this noise."""
        return jnp.maximum(2 * self.reward_deviation, 1)


class TermEvidence(NamedTuple):
    """What was seen at each row of each term, with the term's own range mapped to [0, 1].

    Attributes:
        spec: the noise of a term.
        visits: [Y] counts as floats.
        reward: [Y] means, zero at an untried row.
        reward_variance: [Y] variances, dividing by the number of visits.
    """

    spec: TermSpec
    visits: Float[Array, " Y"]
    reward: Float[Array, " Y"]
    reward_variance: Float[Array, " Y"]

    @property
    def n(self) -> Float[Array, " Y"]:
        """max(1, visits), which is safe to divide by."""
        return jnp.maximum(self.visits, 1)


class FactoredEvidence(NamedTuple):
    """The empirical factors and terms at the time of a plan.

    Attributes:
        scopes: turns tables by row into flat ones, through `kernel`, `reward` and `total`.
        spec: what the agent was told of the flat model.
        time: the number of the next step, from 1, as a float.
        factors: the [X] `visits`, and the [W, X] `counts` and `frequencies` of the next values.
        terms: the [Y] `visits`, `reward` and `reward_variance`, with a term's range as [0, 1].
    """

    scopes: Scopes
    spec: Spec
    time: Float[Array, ""]
    factors: FactorEvidence
    terms: TermEvidence


class FactoredCounts(Estimator[FactoredStatistics, FactoredEvidence]):
    """The estimator for a `FactoredMDP`. It is told the scopes, and sees each term of the reward.

    It gives `FactoredEvidence`. Without resets, the planner's rule is `RowDoubling` or
    `RowDynamicEpisodes`.
    """

    gives: ClassVar[type] = FactoredEvidence

    def side_information(self, model: object, solution: object) -> Structure:
        if not isinstance(model, FactoredMDP):
            raise ValueError(f"a factored agent needs a FactoredMDP, not {type(model).__name__}")
        return Structure(model.scopes, model.term_floors)

    def init(self, spec: Spec, *, sparse: bool) -> FactoredStatistics:
        scopes = spec.side.scopes
        factor_rows, term_rows = scopes.row_counts
        return FactoredStatistics(
            Table.zeros((factor_rows + term_rows,), jnp.int32),
            Table.zeros((max(scopes.state_sizes), factor_rows), jnp.int32),
            Table.zeros((term_rows, 2, 2) if spec.noise else (term_rows,), spec.dtype),
        )

    def update(
        self, spec: Spec, statistics: FactoredStatistics, transition: Transition, plan: Plan
    ) -> FactoredStatistics:
        scopes, floors = spec.side
        pair, value_of = transition[:2], _reader(scopes, transition.next_observation)
        low, high = spec.reward_range / len(floors)

        def count_factor(seen: FactoredStatistics, factor: Array, row: Array) -> FactoredStatistics:
            value = value_of(factor)
            return seen._replace(
                visits=seen.visits.add((row,), 1), successors=seen.successors.add((value, row), 1)
            )

        def count_term(seen: FactoredStatistics, term: Array, row: Array) -> FactoredStatistics:
            reward = (lookup(transition.info, term) - lookup(floors, term)) / (high - low)
            if spec.noise:
                reward = add_sample(seen.rewards.get((row,)), reward)
            return seen._replace(
                visits=seen.visits.add((scopes.row_counts[0] + row,), 1),
                rewards=seen.rewards.set((row,), reward),
            )

        statistics = fold_rows(scopes, scopes.factors, pair, count_factor, statistics)
        return fold_rows(scopes, scopes.terms, pair, count_term, statistics)

    def evidence(
        self, spec: Spec, statistics: FactoredStatistics, step: Int[Array, ""]
    ) -> FactoredEvidence:
        scopes = spec.side.scopes
        visits = statistics.visits.array.astype(spec.dtype)
        factor_visits, term_visits = jnp.split(visits, scopes.row_counts[:1])
        reward, variance = statistics.rewards.array, jnp.zeros_like(term_visits)
        if spec.noise:
            variance = sample_variance(statistics.visits.array[scopes.row_counts[0] :], reward)
            reward = KahanSum(reward[:, 0]).value / jnp.maximum(term_visits, 1)
        # A term has 1 / l of the range, and 1 / sqrt(l) of the Gaussian deviation.
        widening = math.sqrt(len(scopes.terms)) if spec.noise == "gaussian" else 1
        term_spec = TermSpec(spec.reward_deviation * widening, spec.noise)
        return FactoredEvidence(
            scopes,
            spec,
            jnp.asarray(step, spec.dtype) + 1,
            FactorEvidence(factor_visits, statistics.successors.array.astype(spec.dtype)),
            TermEvidence(term_spec, term_visits, reward, variance),
        )


def _reader(scopes: Scopes, state: Int[Array, ""]) -> Callable[[Array], Int[Array, ""]]:
    """Maps a variable to its value in a flat state."""
    if scopes.flat:
        return functools.partial(lookup, jnp.asarray(scopes.state_values().T), state)
    return functools.partial(lookup, jnp.stack(scopes.values_in(state)))


def fold_rows(
    scopes: Scopes,
    which: Sequence[Scope],
    pair: tuple[Array, Array],
    visit: Callable[[Carry, Array, Array], Carry],
    start: Carry,
) -> Carry:
    """Apply `visit(carry, position, row)` to the row that `pair` reads in each scope of `which`."""
    if scopes.flat:
        table = jnp.asarray(scopes.rows(which).T.reshape(*scopes.pairs, -1))
        row_at = functools.partial(lookup, table, *pair)
    else:
        rows = scopes.rows_at(which, pair[0] * scopes.pairs[1] + pair[1])
        row_at = functools.partial(lookup, materialise(rows))

    def body(position: Array, carry: Carry) -> Carry:
        return visit(carry, position, row_at(position))

    return lax.fori_loop(jnp.int32(0), jnp.int32(len(which)), body, start)
