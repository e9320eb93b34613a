"""Operations on transition and action tables that the planners share."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxucb.checks import whole_number
from jaxucb.mdp import MDP
from jaxucb.numerics.rows import reduce_together

MAX_ITERATIONS = 10_000
_MANY_STATES = 100


def iteration_cap(max_iterations: int) -> int:
    """`max_iterations`, if an int32 counter can reach it."""
    return whole_number("max_iterations", max_iterations, most=2**31 - 1)


def require_single(mdp: MDP) -> None:
    """Raise if `mdp` is a stack of models."""
    if mdp.available.ndim != 2:
        raise ValueError("a planner takes one model: for a batch, use jax.vmap")


def require_stationary(mdp: MDP) -> None:
    """Raise unless `mdp` is one model whose tables are the same at every step."""
    require_single(mdp)
    if mdp.staged:
        raise ValueError("this model's tables depend on the stage: use finite_horizon")


def expect(table: Array, values: Array) -> Array:
    """The product of a [..., S] table and [S] or [S, K] values."""
    if len(values) < _MANY_STATES or values.ndim == 2:
        return jnp.matmul(table, values, precision=lax.Precision.HIGHEST)
    # On CPU, jax 0.12 takes up to seven times as long over one long column as over two.
    return jnp.matmul(table, jnp.stack([values, values], -1), precision=lax.Precision.HIGHEST)[
        ..., 0
    ]


def expect_by_origin(table: Array, pairs: Array) -> Array:
    """The mean of `pairs[s, s']` over the successors s' in an [S, S] or [S, A, S] table."""
    return jnp.einsum("s...j,sj->s...", table, pairs, precision=lax.Precision.HIGHEST)


def row_sums(*terms: Array) -> tuple[Array, ...]:
    """Several sums over the last axis, as one kernel."""
    return reduce_together(*(("sum", term) for term in terms))


def changes(values: Array) -> Array:
    """[S, S]: `values[s'] - values[s]`.

    The mean of these keeps digits that `P @ values - values` cancels when values are large, and
    does not care that rounded rows miss 1.
    """
    return values[None, :] - values[:, None]


def drift(table: Array, values: Array) -> Array:
    """The mean change of `values` over one step of an [S, S] or [S, A, S] table."""
    return expect_by_origin(table, changes(values))


def off_diagonal(matrix: Array) -> Array:
    """`matrix` with zeros on its diagonal."""
    return jnp.where(jnp.eye(len(matrix), dtype=bool), 0, matrix)


def only_available(scores: Array, available: Array) -> Array:
    """`scores` with -inf at unavailable actions. Adding, unlike selecting, keeps every NaN."""
    penalties = jnp.where(available, 0, -jnp.inf).astype(scores.dtype)
    return scores + jnp.broadcast_to(penalties, jnp.broadcast_shapes(scores.shape, penalties.shape))


def best_action(scores: Array) -> Array:
    """The first action of highest score, as int32."""
    return lax.argmax(scores, scores.ndim - 1, jnp.int32)


def chosen(policy: Array, actions: int) -> Array:
    """[..., A] booleans that mark a deterministic policy's actions."""
    return jax.nn.one_hot(policy, actions, dtype=bool)


def under(policy: Array, table: Array) -> Array:
    """The rows of an [S, A, ...] table that a deterministic policy uses."""
    return table[jnp.arange(len(policy)), policy]


def as_gaps(shortfalls: Array, policy: Array, available: Array) -> Array:
    """`shortfalls`, made exactly zero at the policy's actions and inf at unavailable ones."""
    exact = chosen(policy, available.shape[-1]) & ~jnp.isnan(shortfalls)
    return jnp.where(exact, 0, -only_available(-shortfalls, available))


@jax.custom_jvp
def with_derivative_of(formula: Array, value: Array) -> Array:
    """`value`, differentiated as `formula`: the same quantity, computed with less care."""
    return value


@with_derivative_of.defjvp
def _formula_tangent(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    return with_derivative_of(*primals), tangents[0]
