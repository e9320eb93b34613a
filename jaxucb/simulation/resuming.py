"""Whether a run's state belongs to the agent and the model that are to continue it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxucb.agents.protocol import Agent
from jaxucb.simulation.environment import Environment
from jaxucb.simulation.loop import Loop, State

# Far above the rounding by which two machines or schedules can differ.
_TOLERANCE = 1e-4


@jax.jit
def continues(agent: Agent, environment: Environment, state: State) -> Array:
    """Whether this model gives the run's past the totals that were recorded for it.

    Accounts price visit counts when they report, so another model would rewrite that past.
    Raises `ValueError` if the state has another kind of agent's, or another model's shapes.
    """
    loop = Loop(agent, environment, state.seed, state.points, {})
    fresh = jax.eval_shape(loop.start).progress
    # Only the outermost node: below it, counts are sparse or dense as `start` saw the model.
    ours: Any = jax.tree.structure(fresh.agent)
    theirs: Any = jax.tree.structure(state.agent)
    if ours.node_data() != theirs.node_data():
        raise ValueError("this state was started with another kind of agent")
    if _layout(fresh.account) != _layout(state.progress.account):
        raise ValueError("this state was started with a model of another size, criterion or noise")
    recorded = jnp.stack(state.latest.totals)
    repriced = jnp.stack(loop.record(state.progress).totals)
    return ~(abs(repriced - recorded) > _TOLERANCE * abs(recorded).sum()).any()


def _layout(tree: Any) -> Any:
    return jax.tree.structure(tree), [jnp.shape(leaf) for leaf in jax.tree.leaves(tree)]
