"""The types that annotations share. Axis letters: S states, A actions, H stages of an episode."""

from typing import Any, TypeAlias

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

Tree: TypeAlias = Any
"""An arbitrary pytree, such as the state of a user's agent. Nothing else may use this."""

Key: TypeAlias = Array
"""One `jax.random` key."""

Scalar: TypeAlias = float | np.floating | Float[Array, ""]
"""A real hyper-parameter. It may be traced, so `vmap` can range over it."""

Count: TypeAlias = int | np.integer | Int[Array, ""]
"""A whole hyper-parameter that fixes no shape. It may be traced."""

Flag: TypeAlias = bool | np.bool_ | Bool[Array, ""]
"""A true-or-false hyper-parameter. It may be traced."""

CompilerOptions: TypeAlias = dict[str, str | int] | None
"""XLA's options for one program, as `jax.jit` takes them."""
