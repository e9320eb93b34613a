"""The logarithm and the normal quantile, for the arguments that random draws give them.

In a run in float32 they are minimax polynomials, within a few roundings of the exact values. XLA's
own spend as long again on special cases, and older XLA leaves the quantile to scalar code.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxucb.numerics.xla import for_runs, materialise_on_cpu

# (ln(1 + x) - x) / x^2 for 1 + x from sqrt(1/2) to sqrt(2), by rising powers of x.
_LOG = (
    *(-0.49999992, 0.3333395, -0.25001756, 0.19962067),
    *(-0.16570489, 0.14918017, -0.14307694, 0.08734937),
)
# sqrt(2) erfinv(x) / x for 1 - x^2 from 2^-22 to 1, by those of sqrt(4 - ln(1 - x^2)) - 2.5.
_QUANTILE = (
    *(2.03577272, 1.7570225, 0.239833624, -0.305055372, 0.0349449081),
    *(0.1287218, -0.047581918, -0.0569933904, 0.0423240719, 0.014583816),
    *(-0.0300074139, 0.0155778536, -0.00375054144, 0.000360434431),
)
_FRACTION_BITS = 23
_ROOT_OF_HALF = np.float32(math.sqrt(0.5)).view(np.int32)


def log_of_positive(x: Array) -> Array:
    """ln x where x is finite and positive, and not subnormal. Elsewhere it may be anything."""
    return _log(x) if _by_polynomial(x) else jnp.log(x)


@jax.jit
def normal_quantile(share: Array) -> Array:
    """The standard normal's inverse CDF, for shares at least 2^-24 from 0 and from 1."""
    x = 2 * share - 1
    if not _by_polynomial(x):
        return math.sqrt(2) * lax.erf_inv(x)
    # A CPU overlaps more iterations of two short loops than of one long one.
    squared = materialise_on_cpu(4 - _log((1 - x) * (1 + x)))
    return x * _polynomial(_QUANTILE, jnp.sqrt(squared) - 2.5)


def _by_polynomial(x: Array) -> bool:
    return for_runs() and x.dtype == jnp.float32


@jax.custom_jvp
def _log(x: Array) -> Array:
    bits = lax.bitcast_convert_type(x, jnp.int32)
    exponent = (bits - _ROOT_OF_HALF) >> _FRACTION_BITS
    excess = lax.bitcast_convert_type(bits - (exponent << _FRACTION_BITS), jnp.float32) - 1
    rest = excess + excess**2 * _polynomial(_LOG, excess)
    return rest + math.log(2) * exponent.astype(jnp.float32)


_log.defjvps(lambda tangent, _, x: tangent / x)


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """By Estrin's scheme, whose terms do not wait for each other as Horner's do."""
    terms = [jnp.float32(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        odd = terms[-1:] if len(terms) % 2 else []
        terms = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)] + odd
        x = x * x
    return terms[0]
