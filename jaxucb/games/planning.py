"""Exact solvers for games. Each is pure, and works under `jit`, `vmap` and `grad`.

Derivatives are taken with the strategies held, which is exact for the values and the gaps.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxucb import planning
from jaxucb.arrays import TableLike, as_array, storage_dtype
from jaxucb.checks import check_scalar, is_traced
from jaxucb.games.model import Game, require_single, unpaired
from jaxucb.games.shapley import (
    AverageRewardSolution,
    joint_gaps,
    pure_bounds,
    solve_states,
    stationary_equilibrium,
)
from jaxucb.numerics.matrix_games import Minimax, minimax
from jaxucb.numerics.sharding import per_device
from jaxucb.planning.arguments import iteration_cap, require_stationary
from jaxucb.planning.centring import common_offset
from jaxucb.planning.induction import backward_induction
from jaxucb.planning.policies import Policy
from jaxucb.planning.tables import expect
from jaxucb.typing import Count, Scalar

Response: TypeAlias = (
    planning.FiniteHorizonSolution | planning.DiscountedSolution | planning.AverageRewardSolution
)

_MAX_ITERATIONS = 100_000


class FiniteHorizonSolution(NamedTuple):
    """The equilibrium of an episodic game.

    Attributes:
        values: [H + 1, S], what the first player can secure from each stage on.
        strategies: [H, S, A] and [H, S, B] probabilities.
        gaps: [H, S, A, B], V* - Q*: of either sign, and inf where an action is unavailable.
        converged: whether every matrix game was solved to rounding.
    """

    values: Float[Array, "H+1 S"]
    strategies: tuple[Float[Array, "H S A"], Float[Array, "H S B"]]
    gaps: Float[Array, "H S A B"]
    converged: Bool[Array, ""]


class DiscountedSolution(NamedTuple):
    """The equilibrium of a discounted game: as `FiniteHorizonSolution`, without the stage axis.

    The values, and what each strategy secures, are within `residual` / (1 - discount) of the truth.
    """

    values: Float[Array, "S"]
    strategies: tuple[Float[Array, "S A"], Float[Array, "S B"]]
    gaps: Float[Array, "S A B"]
    converged: Bool[Array, ""]
    residual: Float[Array, ""]


def matrix_game(payoffs: TableLike) -> Minimax:
    """Solve a zero-sum matrix game, in which the row player maximises.

    Args:
        payoffs: [A, B], or a [..., A, B] batch of games.

    Returns:
        The `value`, the [A] and [B] `strategies`, their duality `gap`, and whether the solver
        `converged`. The value's gradient in the payoffs is the product of the two strategies.
    """
    table = as_array("payoffs", payoffs)
    if table.ndim < 2 or 0 in table.shape:
        raise ValueError(f"payoffs must be [A, B] or [..., A, B], not {list(table.shape)}")
    dtype = storage_dtype(table)
    if not is_traced(table) and not (abs(np.asarray(table)) <= jnp.finfo(dtype).max).all():
        raise ValueError(f"payoffs must be finite in {dtype}")
    available = tuple(jnp.ones(size, bool) for size in table.shape[-2:])
    return per_device(minimax)(jnp.asarray(table, dtype), available)


def solve(game: Game) -> FiniteHorizonSolution | AverageRewardSolution:
    """The equilibrium that a run's regret is measured against.

    Args:
        game: one game.

    Returns:
        That of `finite_horizon` if the game has a horizon, and else that of `average_reward`.

    Example:
        >>> pennies = jaxucb.games.repeated(np.eye(2), horizon=3)
        >>> round(float(jaxucb.games.solve(pennies).values[0, 0]), 3)
        1.5
    """
    require_single(game)
    return finite_horizon(game) if game.horizon else average_reward(game)


def finite_horizon(game: Game) -> FiniteHorizonSolution:
    """Shapley's recursion V_h = val[r + P V_{h+1}] over the steps of an episode.

    Args:
        game: one game, with a horizon H.

    Returns:
        The [H + 1, S] `values`, the [H, S, A] and [H, S, B] `strategies`, the [H, S, A, B] `gaps`,
        and whether every matrix game `converged`.
    """
    require_single(game)
    if game.horizon is None:
        raise ValueError(
            "this game has no horizon: give it one, or use discounted or average_reward"
        )
    return _backward_induction(game)


def discounted(
    game: Game, discount: Scalar, *, max_iterations: int = _MAX_ITERATIONS
) -> DiscountedSolution:
    """Shapley's iteration V = val[r + discount P V], to rounding.

    Args:
        game: one game. Any horizon is ignored.
        discount: at least 0 and below 1.
        max_iterations: the most iterations over the states.

    Returns:
        The [S] `values`, the [S, A] and [S, B] `strategies`, the [S, A, B] `gaps`, and whether the
        solver `converged`, with its `residual`.
    """
    one_minus_gamma = 1 - _check_discount(discount)
    _require_stationary(game)
    return _discounted(game, one_minus_gamma, iteration_cap(max_iterations))


def average_reward(game: Game, *, max_iterations: int = _MAX_ITERATIONS) -> AverageRewardSolution:
    """Solve g + h = val[r + P h] by relative Shapley iteration.

    There is a solution if, for instance, every pair of stationary strategies has one recurrent
    class. There is none if the value depends on the first state, and `converged` is then false.

    Args:
        game: one game. Any horizon is ignored.
        max_iterations: the most iterations over the states.

    Returns:
        The scalar `gain`, the [S] `bias`, the [S, A] and [S, B] `strategies`, the [S, A, B] `gaps`,
        and whether the solver `converged`, with its `residual`.
    """
    _require_stationary(game)
    return _average_reward(game, iteration_cap(max_iterations))


def best_response(game: Game, strategy: Policy, discount: Scalar | None = None) -> Response:
    """Solve the first player's problem against a fixed strategy of the second.

    Args:
        game: one game. For the second player's best response, pass `game.swapped()`.
        strategy: [S] actions or [S, B] probabilities; in episodes, perhaps with a stage axis.
        discount: at least 0 and below 1, for the discounted criterion. By default the criterion is
            the game's own: an episode's total, or the average reward if there is no horizon.

    Returns:
        The solution that `jaxucb.planning` gives under that criterion.
    """
    require_single(game)
    centred, offsets = _centred(game)
    mdp = centred.against(strategy)
    if discount is not None:
        discount = _check_discount(discount)
        found = planning.discounted(mdp, discount)
        return found._replace(values=found.values + offsets / (1 - discount))
    if game.horizon:
        episodic = planning.finite_horizon(mdp)
        to_come = offsets * jnp.arange(game.horizon, 0, -1, dtype=offsets.dtype)
        if offsets.ndim:
            to_come = lax.cumsum(offsets, reverse=True)
        return episodic._replace(values=episodic.values.at[:-1].add(to_come[:, None]))
    average = planning.average_reward(mdp)
    return average._replace(gain=average.gain + offsets)


def nash_gap(
    game: Game, strategies: Sequence[Policy], discount: Scalar | None = None
) -> Float[Array, "S"]:
    """How far a pair of strategies is from an equilibrium: max_x V(x, second) - min_y V(first, y).

    Args:
        game: one game.
        strategies: the first player's and the second's, each as for `best_response`.
        discount: as for `best_response`. V is then the discounted value, and otherwise an
            episode's value or the gain.

    Returns:
        The [S] gaps, by first state: 0 at an equilibrium, and NaN if a best response did not
        converge.
    """
    require_single(game)
    if not isinstance(strategies, tuple | list) or len(strategies) != 2:
        raise ValueError("strategies must be a pair: the first player's, then the second's")

    def best_value(player: Game, opponent: Policy) -> Array:
        found = best_response(player, opponent, discount)
        if isinstance(found, planning.FiniteHorizonSolution):
            return found.values[0]
        values = found.values if isinstance(found, planning.DiscountedSolution) else found.gain
        return jnp.where(found.converged, values, jnp.nan)

    (first, second), (game, _) = strategies, _centred(game)
    return jnp.maximum(best_value(game, second) + best_value(game.swapped(), first), 0)


def _check_discount(discount: Scalar) -> Scalar:
    return check_scalar("discount", discount, least=0, below=1)


def _require_stationary(game: Game) -> None:
    require_single(game)
    require_stationary(game.joint)


def _offsets(game: Game) -> Float[Array, "*H"]:
    """The common offset of the pure maximin rewards, which no dominated action can hide."""
    return common_offset(pure_bounds(game.rewards, game.available)[0])


def _centred(game: Game) -> tuple[Game, Float[Array, "*H"]]:
    """The game with the offsets taken out of its mean rewards, and those offsets."""
    offsets = _offsets(game)
    rewards = game.joint.rewards - offsets[..., None, None]
    return game.replace(joint=game.joint._overwrite(rewards=rewards)), offsets


@per_device
@jax.jit
def _backward_induction(game: Game) -> FiniteHorizonSolution:
    joint = game.joint

    def expectation(stage: Array, values: Array) -> Array:
        return expect(joint.transitions[stage if joint.staged else ...], values)

    def choose(q_values: Array) -> tuple[Array, tuple[Minimax, Array]]:
        q_values = unpaired(q_values.T, game.actions)
        solved = solve_states(q_values, game.available)
        return solved.value, (solved, joint_gaps(game, solved.value, q_values))

    values, (solved, gaps) = backward_induction(
        game.horizon or 0, joint.rewards, _offsets(game), expectation, choose
    )
    return FiniteHorizonSolution(values, solved.strategies, gaps, solved.converged.all())


@per_device
@jax.jit
def _discounted(game: Game, one_minus_gamma: Array, max_iterations: Count) -> DiscountedSolution:
    found = stationary_equilibrium(game, one_minus_gamma, max_iterations)
    return DiscountedSolution(found.bias + found.gain / one_minus_gamma, *found[2:])


@per_device
@jax.jit
def _average_reward(game: Game, max_iterations: Count) -> AverageRewardSolution:
    found = stationary_equilibrium(game, 0.0, max_iterations)
    return found._replace(bias=found.bias - found.bias.min())
