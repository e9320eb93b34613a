"""`start`, `advance` and `run`."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxucb.agents.protocol import Agent
from jaxucb.checks import MOST_STEPS, check_integer, check_key, is_traced
from jaxucb.numerics.avx512 import jit_safely
from jaxucb.numerics.sharding import per_device
from jaxucb.pytree import PyTree
from jaxucb.simulation.budget import Length, Points, chosen_length, recorded_points
from jaxucb.simulation.environment import Environment
from jaxucb.simulation.grouping import gains_from_lanes
from jaxucb.simulation.interaction import seed_of
from jaxucb.simulation.loop import Loop
from jaxucb.simulation.observers import Observer, StoppingRule
from jaxucb.simulation.preparing import prepare_or_reuse
from jaxucb.simulation.result import Result
from jaxucb.simulation.resuming import continues
from jaxucb.simulation.schedules import Schedule, scheduled
from jaxucb.simulation.state import State
from jaxucb.simulation.status import Status, first_failure
from jaxucb.typing import Key, Tree


def run(
    agent: Agent,
    mdp: PyTree,
    key: Key,
    *,
    steps: Length | None = None,
    episodes: Length | None = None,
    record: Points = None,
    observers: Mapping[str, Observer] | None = None,
    stop: StoppingRule | None = None,
    schedule: str | None = None,
) -> Result:
    """Run an agent in a model. Pure: jit it, and vmap it over keys, models or hyper-parameters.

    An invalid traced model or real-valued hyper-parameter gives NaN curves. So does a step at which
    the agent plays an action that a tabular model does not have or allow. `status` says which.

    Args:
        agent: such as `jaxucb.psrl()`.
        mdp: an `MDP`, a model of another family, or an `Environment`.
        key: one `jax.random` key.
        steps: the budget, in whole episodes and at most 2^31 - 1.
        episodes: the budget, in place of `steps`.
        record: the number of evenly spaced points to record, by default 100 or all there are; or
            the points themselves, in the budget's unit.
        observers: extra quantities to record, by name.
        stop: a rule that may end the run early, such as `Solved`.
        schedule: "sequential", "lanes" or "lockstep" to force how a batch is run. By default a CPU
            takes the faster of the first two, and an accelerator the last. Code that prints or
            calls back to Python never runs in lanes.

    Returns:
        The curves, each of shape [points], with the run's status, policy and state.

    Example:
        >>> river = jaxucb.envs.river_swim(6, horizon=20)
        >>> jaxucb.run(jaxucb.psrl(), river, jax.random.key(0), episodes=500).regret.shape
        (100,)
    """
    setup = _checked_setup(agent, mdp, key, (steps, episodes, record), observers, stop)
    return per_device(functools.partial(_run, schedule=schedule))(*setup)


def start(
    agent: Agent,
    mdp: PyTree,
    key: Key,
    *,
    steps: Length | None = None,
    episodes: Length | None = None,
    record: Points = None,
    observers: Mapping[str, Observer] | None = None,
    stop: StoppingRule | None = None,
) -> State:
    """Set a run up, for `advance` to carry out in pieces.

    Args:
        agent: as for `run`, like the other arguments.
        mdp: the model or environment.
        key: one `jax.random` key.
        steps: the whole run's budget.
        episodes: the same, in place of `steps`.
        record: the points to record.
        observers: extra quantities to record, by name.
        stop: a rule that may end the run early.

    Returns:
        The state of the run before its first step.
    """
    return _start(*_checked_setup(agent, mdp, key, (steps, episodes, record), observers, stop))


def advance(
    agent: Agent,
    mdp: PyTree,
    state: State,
    *,
    steps: Length | None = None,
    episodes: Length | None = None,
    schedule: str | None = None,
) -> Result:
    """Continue a run. However it is cut, the result is the same.

    Going past the budget given to `start` raises `ValueError` or, if traced, ends at the budget. A
    run that has stopped takes no more steps. A model that would change the totals so far is not
    the run's own: it raises `ValueError` or, if traced, takes no step and gives NaN.

    Args:
        agent: the run's own.
        mdp: the run's own model or environment.
        state: from `start`, or a result's `state`.
        steps: how far to go. It may be traced, and a new value does not recompile.
        episodes: the same, in place of `steps`.
        schedule: as for `run`.

    Returns:
        The result so far, whose points ahead hold the latest values.
    """
    agent, environment = check_agent_type(agent), prepare_or_reuse(mdp)
    if not isinstance(state, State):
        raise ValueError(f"state must come from start, or be a result's .state, not {type(state)}")
    if state.points.ndim != 1:
        raise ValueError("this state is a batch of runs: map over it with jax.vmap")
    name, given, unit = chosen_length(environment.horizon, steps, episodes)
    most = MOST_STEPS // unit
    if is_traced(given):
        # A float may round the limit upwards, so it is applied again to the integer.
        length: Array | np.int32 = (
            jnp.minimum(jnp.clip(given, 0, most).astype("int32"), most) * unit
        )
    else:
        length = np.int32(check_integer(name, given, 0, most) * unit)
    if not is_traced(length, state):
        left = int(np.asarray(state.points)[-1]) - int(state.step)
        if length > left:
            raise ValueError(f"cannot advance {length:,} steps: the budget has {left:,} left")
    own = continues(agent, environment, state)
    if not is_traced(own) and not own:
        raise ValueError("this state was advanced in another model, whose regret it holds")
    proceed = per_device(functools.partial(_advance, schedule=schedule))
    return proceed(agent, environment, state, length, own)


def check_agent_type(agent: object) -> Agent:
    """`agent`, if it is one."""
    if not isinstance(agent, Agent):
        name = getattr(agent, "__name__", "agent")
        hint = f": call it, as in {name}()" if callable(agent) else ""
        raise ValueError(f"agent must be a jaxucb.Agent, not {type(agent).__name__}{hint}")
    return agent


def _checked_setup(
    agent: Agent,
    mdp: PyTree,
    key: Key,
    budget: tuple[Length | None, Length | None, Points],
    observers: Mapping[str, Observer] | None,
    stop: StoppingRule | None,
) -> tuple[Agent, Environment, Key, np.ndarray, dict[str, Observer], StoppingRule | None]:
    agent, environment = check_agent_type(agent), prepare_or_reuse(mdp)
    points = recorded_points(environment.horizon, *budget)
    environment.check_budget(int(points[-1]))
    observers = {} if observers is None else observers
    if not isinstance(observers, Mapping) or not all(
        isinstance(observer, Observer) for observer in observers.values()
    ):
        raise ValueError(
            f"observers must map names to jaxucb.Observer instances, not {observers!r}"
        )
    if not isinstance(stop, StoppingRule | None):
        raise ValueError(f"stop must be a rule such as jaxucb.Solved(epsilon=0.1), not {stop!r}")
    return agent, environment, check_key(key), points, dict(observers), stop


@per_device
@jax.jit
def _start(agent: Agent, environment: Environment, key: Key, *setup: Tree) -> State:
    return Loop(agent, environment, seed_of(key), *setup).start()


@functools.partial(jit_safely, static_argnames="schedule")
def _advance(
    agent: Agent,
    environment: Environment,
    state: State,
    steps: Array | np.int32,
    own: Array,
    schedule: str | None,
) -> Result:
    gains = functools.partial(gains_from_lanes, *_types((agent, environment, state)))
    return scheduled(_simulate, schedule, gains, agent, environment, state, steps * own, own)


@functools.partial(jit_safely, static_argnames="schedule")
def _run(
    agent: Agent, environment: Environment, key: Key, *setup: Tree, schedule: str | None
) -> Result:
    # Starting inside the schedule spares a sequential batch one initial state per seed.
    def whole(schedule: Schedule, agent: Agent, environment: Environment, *setup: Tree) -> Result:
        state = Loop(agent, environment, *setup).start()
        return _simulate(schedule, agent, environment, state, state.points[-1])

    types = _types((agent, environment, key, *setup))

    def gains() -> bool:
        return gains_from_lanes(types[0], types[1], jax.eval_shape(_start, *types))

    return scheduled(whole, schedule, gains, agent, environment, seed_of(key), *setup)


def _types(tree: Tree) -> Tree:
    return jax.eval_shape(lambda same: same, tree)


def _simulate(
    schedule: Schedule,
    agent: Agent,
    environment: Environment,
    state: State,
    steps: Array,
    own_model: ArrayLike = True,
) -> Result:
    loop = Loop(agent, environment, state.seed, state.points, state.observers, state.stop)
    state = loop.advance(schedule, state, steps)
    metrics, replans, observed = state.curves
    scene, memory = loop.scene(state.progress), state.progress.metrics
    invalid = [jnp.isnan(leaf).any() for leaf in jax.tree.leaves((agent, state.stop))]
    setup = first_failure(
        (own_model, Status.WRONG_MODEL),
        (environment.solved(), Status.INVALID_MODEL),
        (~jnp.array(invalid, bool).any(), Status.INVALID_PARAMETER),
    )
    seen = loop.metrics.status(scene, memory)
    if (fault := state.progress.fault) is not None:
        seen = jnp.where(fault, fault, seen)
    totals = jnp.array([metrics[name][-1] for name in ("regret", "reward") if name in metrics])
    status = first_failure(
        (setup == Status.OK, setup),
        (seen == Status.OK, seen),
        (jnp.isfinite(totals).all(), Status.NOT_FINITE),
        (loop.agent.converged(state.agent), Status.NOT_CONVERGED),
    )
    return Result(
        step=jnp.minimum(state.points, state.step),
        metrics={name: jnp.where(setup, jnp.nan, curve) for name, curve in metrics.items()},
        replans=replans,
        observed=observed,
        visits=loop.metrics.visits(scene, memory),
        policy=loop.agent.recommend(loop.spec, state.agent),
        stopped_at=jnp.where(state.progress.stopped, state.step, -1),
        status=status,
        state=state,
    )
