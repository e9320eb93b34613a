"""Whether runs gain from sharing a CPU's vector lanes."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr

from jaxucb.agents.parts.incremental import Incremental
from jaxucb.agents.protocol import Agent, Cadence, Now, Spec
from jaxucb.numerics import xla
from jaxucb.numerics.hoisting import draws_variates
from jaxucb.numerics.jaxprs import as_function, needed
from jaxucb.pytree import size_in_bytes
from jaxucb.simulation.environment import Environment
from jaxucb.simulation.interaction import Stream, stream_key
from jaxucb.simulation.loop import Loop
from jaxucb.simulation.state import State
from jaxucb.typing import Tree


def gains_from_lanes(agent: Agent, environment: Environment, state: State) -> bool:
    """Whether a full group of runs like this one is faster in lanes. It reads only shapes.

    Lanes gain in episodes, in a table that is too small to fill the vectors on its own. They pay
    for every plan that any of them makes, so every run must plan every episode.
    """
    if bytes_per_run(state) > xla.LANE_BYTES:
        return False
    program, kept = jax.make_jaxpr(_plan_if_due, return_shape=True)(agent, environment, state)
    if kept is None:
        return False
    if any(map(draws_variates, program.jaxpr.eqns)):
        return False
    return _is_always_true(program)


def _is_always_true(program: ClosedJaxpr) -> bool:
    """Whether a program's first result is true whatever its arguments."""
    first = program.jaxpr.outvars[:1]
    if not needed(program.jaxpr, first, effects=False)[1].isdisjoint(program.jaxpr.invars):
        return False
    with jax.ensure_compile_time_eval():
        return bool(as_function(program, [], first, effects=False)()[0])


def bytes_per_run(state: State) -> int:
    """The size of all that changes from step to step."""
    return size_in_bytes(state.progress)


def _plan_if_due(agent: Agent, environment: Environment, state: State) -> tuple[Array, Tree] | None:
    """Whether a plan is due, and the plan if its draws could fill the vectors. None if unsuited."""
    loop = Loop(agent, environment, state.seed, state.points, state.observers, state.stop)
    agent, spec = loop.agent, loop.spec
    plain = type(spec) is Spec and getattr(spec.side, "suits_lanes", spec.side is None)
    small_table = plain and agent.vector_length(spec) <= xla.LANE_STATES
    if not (small_table and spec.horizon) or agent.cadence(spec) in (Cadence.EPOCH, Cadence.STEP):
        return None
    if agent.cadence(spec) is Cadence.NEVER:
        return jnp.array(True), None
    if isinstance(agent, Incremental):
        one_each = spec.horizon * spec.available.size * spec.dtype.itemsize
        light = size_in_bytes(state.agent) <= xla.LANE_NUMBERS * one_each
        return (jnp.array(True), None) if light and loop.learns_afterwards(state.progress) else None
    key = stream_key(state.seed, Stream.PLAN, state.step)
    now = Now(state.progress.observation, state.step, state.step, key)
    large = spec.states**2 * spec.actions > xla.LANE_DRAWS
    return agent.due(spec, state.agent, now), agent.plan(spec, state.agent, now) if large else None
