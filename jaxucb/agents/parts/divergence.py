"""Optimisation under a Kullback-Leibler constraint, each problem through its dual in one number."""

import math
from collections.abc import Callable
from typing import Self, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxucb.agents.parts.hubs import by_part
from jaxucb.agents.parts.kernel import Kernel
from jaxucb.agents.parts.sparse import SparseKernel
from jaxucb.numerics.reductions import reduce_together
from jaxucb.numerics.xla import for_accelerator, for_lanes, materialise
from jaxucb.pytree import PyTree

# Newton's method needs about five steps, and bisection alone under thirty.
_MOST_STEPS = 64
# Rows with this many successors or fewer, in a model of at least three times as many states.
_SLOTS = 4


@by_part
def kl_maximum(
    kernel: Kernel, values: Float[Array, "S"], radius: Float[Array, "S A"]
) -> Float[Array, "S A"]:
    """The largest mean of `values` under any q with KL(p || q) <= `radius`, for each row p.

    With m the mean of the gaps d = max(values) - values under p, it is the minimum over
    0 < x <= 1 of

        max(values) - m - m / x * (exp(E ln(1 + x (d / m - 1)) - radius) - 1),

    a form of the dual (Filippi, Cappé and Garivier, 2010) that stays accurate at tiny radii.

    Args:
        kernel: the rows p. A row of zeros gives the largest value.
        values: [S], of the next states.
        radius: [S, A].

    Returns:
        The [S, A] maxima.
    """
    limits = jnp.finfo(values.dtype)
    top, radius = values.max(), jnp.maximum(radius.ravel(), limits.eps**2)
    gaps = top - values
    mean = kernel.expect(gaps).ravel()
    unit = 1 / jnp.where(mean > 0, mean, 1)

    def moments(x: Array) -> tuple[Array, Array]:
        def terms(gap: Array) -> tuple[Array, Array]:
            tilt = x * jnp.maximum((gap - mean) * unit, -1)
            return jnp.log1p(tilt), tilt / (1 + tilt)

        return kernel.mean(terms, gaps)

    def excess(log_odds: Array) -> Array:
        """The log of the divergence over the radius, for the q that belongs to this x."""
        logs, shares = moments(jax.nn.sigmoid(log_odds))
        return jnp.log(jnp.maximum(logs + jnp.log1p(-shares), limits.tiny) / radius)

    # Where the radius is small, the divergence is x^2 Var(d / m) / 2.
    guess = jnp.log(2 * radius / (kernel.variance(gaps).ravel() * unit * unit)) / 2
    x = jax.nn.sigmoid(_increasing_root(excess, guess, -math.log(4 * limits.eps)))
    shortfall = mean * (1 + jnp.expm1(moments(x)[0] - radius) / x)
    return (top - jnp.maximum(shortfall, 0)).reshape(kernel.pairs)


class KLBalls(PyTree):
    """`kl_maximum` for a plan of many backups.

    It takes a logarithm for every entry of the kernel, so skipping the zeros pays in far smaller
    models than those whose counts are sparse.

    Attributes:
        kernel, radius: as for `kl_maximum`.
        thin: the first few entries of each row of a dense kernel, where they are worth keeping.
        complete: whether those are all its entries.
    """

    kernel: Kernel
    radius: Float[Array, "*H S A"]
    thin: Kernel | None = None
    complete: Bool[Array, "*H"] | None = None

    @classmethod
    def around(cls, kernel: Kernel, radius: Float[Array, "*H S A"]) -> Self:
        """The balls of these radii around the rows of `kernel`, which may have a stage axis."""
        # A batch would take both branches.
        batched = for_lanes() or for_accelerator()
        if batched or not isinstance(kernel, Kernel) or kernel.pairs[0] < 3 * _SLOTS:
            return cls(kernel, radius)
        complete = (kernel.weights > 0).sum(axis=-2).max(axis=-1) <= _SLOTS
        return cls(kernel, radius, cast(Kernel, SparseKernel.of(kernel, _SLOTS)), complete)

    def maximum(self, values: Float[Array, "S"]) -> Float[Array, "S A"]:
        """The largest mean of [S] `values` in each of one stage's balls."""
        if self.thin is None:
            return kl_maximum(self.kernel, values, self.radius)
        return lax.cond(
            self.complete,
            lambda: kl_maximum(cast(Kernel, self.thin), values, self.radius),
            lambda: kl_maximum(self.kernel, values, self.radius),
        )


def _increasing_root(function: Callable[[Array], Array], guess: Array, limit: float) -> Array:
    """Where an elementwise increasing function crosses zero in [-limit, limit], or else that end.

    It takes Newton's steps, and bisects when one would leave the bracket found so far.
    """
    tolerance = _tolerance(guess)

    def refine(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        steps, point, low, high, moving = carry
        value, slope = jax.jvp(function, (point,), (jnp.ones_like(point),))
        low, high = jnp.where(value < 0, point, low), jnp.where(value < 0, high, point)
        newton = jnp.clip(point - value / jnp.maximum(slope, 0), -limit, limit)
        trusted = ((low < newton) & (newton < high)) | (abs(newton - point) <= tolerance)
        middle = (jnp.maximum(low, -limit) + jnp.minimum(high, limit)) / 2
        moved = jnp.where(moving, jnp.where(trusted, newton, middle), point)
        return steps + 1, moved, low, high, abs(moved - point) > tolerance

    far = jnp.full_like(guess, jnp.inf)
    point, moving = jnp.clip(guess, -limit, limit), jnp.ones(guess.shape, bool)
    start: tuple[Array, ...] = jnp.int32(0), point, -far, far, moving
    return lax.while_loop(_unfinished, refine, start)[1]


def least_divergence(
    probabilities: Float[Array, "K *shape"],
    shortfalls: Float[Array, "K *shape"],
    target: Float[Array, "..."],
) -> Float[Array, "*shape"]:
    """Kinf: the least KL(p || q) over laws q on [0, inf) whose mean is at most `target` > 0.

    Args:
        probabilities: [K, ...], of the K atoms of each p.
        shortfalls: [K, ...], each atom's distance below the largest outcome possible.
        target: the largest mean shortfall of q.

    Returns:
        The maximum over 0 <= x <= 1 of E ln(1 + x (shortfall / target - 1)), which is Kinf (Honda
        and Takemura, 2010).
    """
    ratios = shortfalls / target
    most_odds, tolerance = 1 / (4 * jnp.finfo(ratios.dtype).eps), _tolerance(ratios)

    def imbalance(odds: Array) -> tuple[Array, Array]:
        """What is zero at the best odds x / (1 - x), and its slope."""
        # It is rising and concave, so Newton cannot overshoot.
        inverse = materialise(1 / (1 + odds[None] * ratios))
        weights, fall = probabilities * inverse, ratios * inverse
        terms = weights * (1 - ratios), weights * ratios
        above, below, above_fall, below_fall = reduce_together(
            *(("sum", jnp.moveaxis(x, 0, -1)) for x in (*terms, *(term * fall for term in terms)))
        )
        value = above / below
        return value, (value * below_fall - above_fall) / below

    def refine(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        steps, odds, moving = carry
        value, slope = imbalance(odds)
        newton = jnp.minimum(odds - value / jnp.maximum(slope, 0), most_odds)
        moved = jnp.where(moving & (value < 0), newton, odds)
        return steps + 1, moved, moved > odds * (1 + tolerance)

    zeros = jnp.zeros_like(probabilities[0])
    start: tuple[Array, ...] = jnp.int32(0), zeros, zeros == 0
    odds = lax.while_loop(_unfinished, refine, start)[1]
    logs = materialise(jnp.log1p((odds / (1 + odds))[None] * (ratios - 1)))
    return jnp.maximum((probabilities * logs).sum(axis=0), 0)


def _tolerance(like: Array) -> float:
    """A step this small leaves the value of a dual, which is flat at its optimum, exact."""
    return float(jnp.finfo(like.dtype).eps) ** (1 / 3)


def _unfinished(carry: tuple[Array, ...]) -> Array:
    return (carry[0] < _MOST_STEPS) & carry[-1].any()
