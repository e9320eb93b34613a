"""The Riccati and Lyapunov equations, solved by doubling the horizon."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxucb.lq.matrices import divide, product, symmetric
from jaxucb.lq.system import LQSystem

Matrices = tuple[Array, ...]


class LQSolution(NamedTuple):
    """The optimum of a linear-quadratic system. Its arrays are NaN unless it `converged`.

    Attributes:
        cost_to_go: P = Q + A'PA - A'PB (R + B'PB)^-1 B'PA, [n, n].
        gain: the K of the optimal control u = K x, [m, n].
        average_cost: J* = tr(P W).
        curvature: R + B'PB, [m, m]. A control that is off by e costs e' (R + B'PB) e in all.
        converged: whether a solution was found under which the state decays.
        residual: the largest error in the equation for P, over P's largest entry.
    """

    cost_to_go: Array
    gain: Array
    average_cost: Array
    curvature: Array
    converged: Array
    residual: Array

    @property
    def policy(self) -> NoReturn:
        """Refuses agents that want a table of optimal actions."""
        raise ValueError("an LQ system has a gain, not a table of actions: use jaxucb.lq.optimal()")


def _doubled(double: Callable[..., Matrices], *matrices: Array) -> tuple[Matrices, Array]:
    """Apply `double` until the first matrix, a power of the closed loop, has vanished.

    The horizon stops at 1 / eps, past which rounding alone could make a mode decay.
    """
    precision = jnp.finfo(matrices[0].dtype)

    def unfinished(carry: tuple[Array, Matrices]) -> Array:
        return (carry[0] < precision.nmant) & (abs(carry[1][0]).sum() > precision.eps)

    def step(carry: tuple[Array, Matrices]) -> tuple[Array, Matrices]:
        return carry[0] + 1, double(*carry[1])

    matrices = lax.while_loop(unfinished, step, (jnp.int32(0), matrices))[1]
    return matrices, abs(matrices[0]).sum() <= precision.eps


def riccati(a: Array, b: Array, q: Array, r: Array, noise: Array) -> LQSolution:
    """The stabilising solution, by the structured doubling algorithm: k steps span 2^k stages."""
    size = len(a)

    def double(power: Array, reach: Array, cost: Array) -> Matrices:
        coupling = jnp.eye(size, dtype=a.dtype) + product(reach, cost)
        both = divide(coupling, jnp.concatenate([power, reach], axis=1))
        return (
            product(power, both[:, :size]),
            symmetric(reach + product(power, both[:, size:], power.T)),
            symmetric(cost + product(power.T, cost, both[:, :size])),
        )

    (_, _, cost), decayed = _doubled(double, a, product(b, divide(r, b.T)), q)
    curvature = r + product(b.T, cost, b)
    gain = -divide(curvature, product(b.T, cost, a))
    closed = a + product(b, gain)
    error = q + product(gain.T, r, gain) + product(closed.T, cost, closed) - cost
    precision = jnp.finfo(a.dtype)
    residual = abs(error).max() / jnp.maximum(abs(cost).max(), precision.tiny)
    converged = decayed & (residual <= precision.eps**0.5) & jnp.isfinite(error.sum())
    arrays = cost, gain, (cost * noise).sum(), curvature
    cost, gain, average, curvature = (jnp.where(converged, array, jnp.nan) for array in arrays)
    return LQSolution(cost, gain, average, curvature, converged, residual)


def stationary_covariance(closed: Array, noise: Array) -> Array:
    """The X = F X F' + W of a closed loop F, or NaN unless F is stable."""

    def double(power: Array, covariance: Array) -> Matrices:
        return product(power, power), covariance + product(power, covariance, power.T)

    (_, covariance), decayed = _doubled(double, closed, noise)
    return jnp.where(decayed, covariance, jnp.nan)


def cost_gradient(a: Array, b: Array, noise_covariance: Array, solution: LQSolution) -> Array:
    """[n, n + m]: the gradient of J* in [A, B], which is 2 P F X [I, K'] with F = A + B K."""
    closed = a + product(b, solution.gain)
    covariance = stationary_covariance(closed, noise_covariance)
    in_a = 2 * product(solution.cost_to_go, closed, covariance)
    return jnp.concatenate([in_a, product(in_a, solution.gain.T)], axis=1)


def solve(system: LQSystem) -> LQSolution:
    """The controller of least average cost. It jits and vmaps; for gradients, `cost_gradient`."""
    if not isinstance(system, LQSystem):
        raise ValueError(f"solve takes an LQSystem, not {type(system).__name__}")
    if system.a.ndim != 2:
        raise ValueError("this LQSystem is a batch of models: map over it with jax.vmap")
    return _compiled_riccati(system.a, system.b, system.q, system.r, system.noise)


_compiled_riccati = jax.jit(riccati)
