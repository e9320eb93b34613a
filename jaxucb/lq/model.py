"""The linear-quadratic system. Axis letters: n entries of the state, m of the control."""

from types import ModuleType
from typing import ClassVar

import numpy as np
from jax import Array
from jaxtyping import Float

from jaxucb.arrays import TableLike, as_array, storage_dtype
from jaxucb.checks import check_scalar, is_traced
from jaxucb.pytree import PyTree
from jaxucb.typing import Scalar
from jaxucb.validation import Validator

_ROUNDING = 1e-6
_DIVERGENCE = 1e6


class LQSystem(PyTree):
    """x' = A x + B u + w with w ~ N(0, W), at a cost of x' Q x + u' R u a step. It never resets.

    The reward is minus the cost. A number stands for a 1 x 1 `a` or `b`, and for that multiple of
    the identity as `q`, `r` or `noise_covariance`.

    Args:
        a: A, [n, n]. Agents learn A and B, which must be stabilisable.
        b: B, [n, m].
        q: Q, [n, n] positive semidefinite. Each mode of A that does not decay must have a cost.
        r: R, [m, m] positive definite.
        noise_covariance: W, [n, n] positive semidefinite.
        initial: the first state, [n]; zero by default.
        safe_gain: an [m, n] matrix K0 for which A + B K0 is stable, if agents are to know one.
        state_limit: a run has diverged once |x| passes this. By default it is 1e6 times the larger
            of 1 and sqrt(tr W + |initial|^2).

    Concrete input that is invalid raises `ValueError`. Traced input gives NaN results.

    Attributes:
        noise_root: the [n, n] symmetric square root of W.
        noise_deviation: the largest eigenvalue of that root.
    """

    a: Float[Array, "n n"]
    b: Float[Array, "n m"]
    q: Float[Array, "n n"]
    r: Float[Array, "m m"]
    noise_covariance: Float[Array, "n n"]
    noise_root: Float[Array, "n n"]
    noise_deviation: Float[Array, ""]
    initial: Float[Array, "n"]
    safe_gain: Float[Array, "m n"] | None
    state_limit: Float[Array, ""]
    horizon: ClassVar[None] = None

    _coupled = ("noise_covariance", "noise_root", "noise_deviation")

    def __init__(
        self,
        a: TableLike,
        b: TableLike,
        q: TableLike = 1,
        r: TableLike = 1,
        *,
        noise_covariance: TableLike = 1,
        initial: TableLike | None = None,
        safe_gain: TableLike | None = None,
        state_limit: Scalar | None = None,
    ) -> None:
        given = {"a": a, "b": b, "q": q, "r": r, "noise_covariance": noise_covariance}
        given |= {} if initial is None else {"initial": initial}
        given |= {} if safe_gain is None else {"safe_gain": safe_gain}
        arrays = {name: as_array(name, value) for name, value in given.items()}
        check = Validator(storage_dtype(*arrays.values()))
        xp, *cast = check.alike(*arrays.values())
        fields = _shaped(xp, dict(zip(arrays, cast, strict=True)))
        for name, array in fields.items():
            check.representable(name, abs(array).max())
        for name in ("q", "r", "noise_covariance"):
            fields[name] = _definite(check, xp, name, fields[name], strictly=name == "r")
        if not is_traced(fields):
            _require_solvable(*(np.asarray(fields[name]) for name in "abq"))
        if safe_gain is not None:
            closed = fields["a"] + _product(fields["b"], fields["safe_gain"])
            radius = abs(xp.linalg.eigvals(closed)).max()
            fault = "safe_gain must stabilise u = K x, but A + B K has spectral radius {value}"
            check.require(radius < 1, fault, radius)
        variances, axes = xp.linalg.eigh(fields["noise_covariance"])
        deviations = xp.sqrt(xp.maximum(variances, 0))
        fields["noise_root"] = _product(axes * deviations[None], axes.T)
        fields["noise_deviation"] = deviations[-1]

        if state_limit is None:
            size = xp.sqrt(xp.trace(fields["noise_covariance"]) + (fields["initial"] ** 2).sum())
            state_limit = _DIVERGENCE * xp.maximum(size, 1)
        limit = check.floats("state_limit", check_scalar("state_limit", state_limit, above=0))
        check.representable("state_limit", limit)
        stored = {name: check.stored(array) for name, array in fields.items()}
        vars(self).update({"safe_gain": None} | stored, state_limit=check.stored(limit))

    @property
    def noise(self) -> Float[Array, "n n"]:
        """A shorter name for `noise_covariance`."""
        return self.noise_covariance

    @property
    def state_size(self) -> int:
        """The number of entries of the state, n."""
        return self.b.shape[-2]

    @property
    def control_size(self) -> int:
        """The number of entries of the control, m."""
        return self.b.shape[-1]


def _product(left: Array, right: Array) -> Array:
    """A matrix product in full precision, in NumPy and in JAX alike."""
    return (left[:, :, None] * right[None]).sum(1)


def _shaped(xp: ModuleType, fields: dict[str, Array]) -> dict[str, Array]:
    """The arrays with numbers expanded, once their shapes are known to agree."""
    b = fields["b"]
    if b.ndim not in (0, 2) or 0 in b.shape:
        raise ValueError(f"b must be [n, m], not {list(b.shape)}")
    n, m = b.shape or (1, 1)
    shapes = {"b": (n, m), "r": (m, m), "initial": (n,), "safe_gain": (m, n)}
    shaped = {"initial": xp.zeros(n, b.dtype)}
    for name, array in fields.items():
        shape = shapes.get(name, (n, n))
        if array.ndim == 0 and name in ("q", "r", "noise_covariance"):
            array = array * xp.eye(shape[0], dtype=array.dtype)
        elif array.ndim == 0 and max(shape) == 1:
            array = array.reshape(shape)
        if array.shape != shape:
            raise ValueError(
                f"{name} must be {list(shape)}, since b is [n, m] = {[n, m]}, "
                f"not {list(array.shape)}"
            )
        shaped[name] = array
    return shaped


def _definite(
    check: Validator, xp: ModuleType, name: str, matrix: Array, *, strictly: bool
) -> Array:
    """`matrix`, made exactly symmetric."""
    slack = _ROUNDING * len(matrix) * abs(matrix).max()
    check.require(abs(matrix - matrix.T).max() <= slack, f"{name} must be symmetric")
    matrix = (matrix + matrix.T) / 2
    least = xp.linalg.eigvalsh(matrix)[0]
    kind, holds = ("definite", least > 0) if strictly else ("semidefinite", least >= -slack)
    check.require(holds, f"{name} must be positive {kind}, but has the eigenvalue {{value}}", least)
    return matrix


def _require_solvable(a: np.ndarray, b: np.ndarray, q: np.ndarray) -> None:
    """The Hautus tests. A traced system that would fail them fails to solve instead."""
    for eigenvalue in np.linalg.eigvals(a):
        if abs(eigenvalue) < 1 - 1e-9:
            continue
        shifted = a - eigenvalue * np.eye(len(a))
        mode = f"the mode of a with eigenvalue {np.real_if_close(eigenvalue):.4g} does not decay"
        if np.linalg.matrix_rank(np.hstack([shifted, b])) < len(a):
            raise ValueError(f"(a, b) is not stabilisable: {mode}, and no control reaches it")
        if np.linalg.matrix_rank(np.vstack([shifted, q])) < len(a):
            raise ValueError(f"(a, q) is not detectable: {mode}, and q gives it no cost")
