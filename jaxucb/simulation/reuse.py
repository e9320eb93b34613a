"""Solving a model once for run after run."""

from typing import Any
from weakref import WeakKeyDictionary

import jax
from jax import Array

from jaxucb.checks import is_traced
from jaxucb.mdp import MDP
from jaxucb.simulation.environment import Environment, prepare

# The last model, with whether x64 was on and its environment. The entry goes when the model does.
_last: WeakKeyDictionary[MDP, tuple[bool, Environment]] = WeakKeyDictionary()


def prepared(model: Any) -> Environment:
    """`prepare(model)`, which for an `MDP` may be shared with the previous call."""
    # NumPy tables could be changed in place.
    if not isinstance(model, MDP) or not all(isinstance(x, Array) for x in jax.tree.leaves(model)):
        return prepare(model)
    x64, last = jax.config.jax_enable_x64, _last.get(model)
    if last and last[0] == x64:
        return last[1]
    environment = prepare(model)
    if not is_traced(environment):
        _last.clear()
        _last[model] = x64, environment
    return environment
