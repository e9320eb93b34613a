"""The checks of an agent's contract."""

import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxucb.agents.parts.contracts import first_difference
from jaxucb.agents.protocol import Agent, Now, Transition
from jaxucb.checks import is_key
from jaxucb.mdp import MDP
from jaxucb.numerics.tables import lookup
from jaxucb.pytree import PyTree
from jaxucb.simulation import Environment, Observer, Result, Scene, advance, prepare, run, start
from jaxucb.simulation.interaction import make_agent_spec
from jaxucb.testing.programs import LOW_PRECISION, has_full_precision, unoptimised_jit
from jaxucb.typing import Tree

_HORIZON = 4
_STEPS = 240


def check_agent(agent: Agent, model: PyTree | None = None) -> None:
    """Raise `AssertionError`, naming the fault, unless `agent` keeps the contract of an `Agent`.

    On `model`, or else on small tabular models of each criterion that the agent supports:

    - it jits, and vmaps over keys, models and its own hyper-parameters;
    - its state keeps its shapes and types, and its matrix products ask for full precision;
    - a seed's run does not depend on its batch, on the schedule, or on being cut into pieces;
    - its plans converge, and a NaN model gives NaN and spoils no other run.

    On the tabular models, also:

    - it plays only available actions, and only those that `policy` allows: the policy at the
      start of the episode, if it `commits`; and that policy's probabilities sum to 1;
    - shifting and scaling the rewards scales the regret and changes nothing else;
    - it runs with one state, one action or one stage, and on staged and noisy models.

    Args:
        agent: the agent to check.
        model: a model of any family or an `Environment`, for an agent that needs one.
    """
    if model is not None:
        _check_runs(agent, [prepare(model)], {})
        return
    refusals = []
    for horizon in (_HORIZON, None):
        try:
            jax.eval_shape(lambda mdp: start(agent, mdp, _key(), steps=_STEPS), _small(horizon))
        except ValueError as refusal:
            refusals.append(str(refusal))
        else:
            _check_tabular(agent, horizon)
    _require(len(refusals) < 2, f"it supports neither criterion: {'; '.join(refusals)}")


def _require(holds: Array | np.ndarray | bool, fault: str) -> None:
    if not np.all(holds):
        raise AssertionError(f"check_agent: {fault}")


def _key() -> Array:
    return jax.random.key(0)


def _small(horizon: int | None, gain: float = 1, shift: float = 0) -> MDP:
    """Five states, three actions, and the best-paid action masked in three of the states."""
    rng = np.random.default_rng(0)
    # Sixteenths survive the shift and the scaling without rounding.
    rewards = rng.integers(0, 16, (5, 3)) / 16
    available = np.ones((5, 3), bool)
    available[[0, 1, 4], [0, 2, 1]] = False
    return MDP(
        rng.dirichlet(np.ones(5), (5, 3)),
        gain * np.where(available, rewards, 1) + shift,
        initial=np.full(5, 0.2),
        horizon=horizon,
        available=available,
        reward_range=(shift, gain + shift),
    )


def _edges(horizon: int | None) -> Iterator[tuple[str, MDP]]:
    rng = np.random.default_rng(1)
    yield (
        "one state" + (", one stage" if horizon else "") + " and Gaussian rewards",
        MDP(np.ones((1, 2, 1)), [[0.2, 0.9]], horizon=horizon and 1, noise="gaussian"),
    )
    shape = (horizon, 3, 1) if horizon else (3, 1)
    yield (
        "one action" + (", staged tables" if horizon else "") + " and Bernoulli rewards",
        MDP(
            rng.dirichlet(np.ones(3), shape), rng.random(shape), horizon=horizon, noise="bernoulli"
        ),
    )


_Memory = tuple[Array, Array]


class _Strays(Observer):
    """Counts the actions that `policy` did not allow."""

    def init(self, scene: Scene) -> tuple[Array, Array]:
        return jnp.int32(0), self._allowed(scene)

    def before_episode(self, scene: Scene, memory: _Memory) -> _Memory:
        return memory[0], self._allowed(scene)

    def after_step(self, scene: Scene, memory: _Memory, transition: Transition) -> _Memory:
        spec, (state, action), stage = scene.spec, transition[:2], transition.stage
        allowed = memory[1] if spec.horizon and scene.agent.commits(spec) else self._allowed(scene)
        foreseen = lookup(allowed, *((stage,) if spec.horizon else ()), state, action)
        return memory[0] + ~foreseen, memory[1]

    def report(self, scene: Scene, memory: _Memory) -> Array:
        return memory[0]

    def _allowed(self, scene: Scene) -> Array:
        policy = scene.agent.policy(scene.spec, scene.state)
        _require(policy is not None, "a tabular agent must define policy")
        if jnp.issubdtype(policy.dtype, jnp.floating):
            # Episodes are charged by these weights: a row that is no distribution allows nothing.
            return (policy > 0) & (abs(policy.sum(axis=-1, keepdims=True) - 1) < 1e-4)
        return jax.nn.one_hot(policy, scene.spec.actions, dtype=bool)


def _check_tabular(agent: Agent, horizon: int | None) -> None:
    environments = [prepare(_small(horizon)), prepare(_small(horizon, 128, -32))]
    out = _check_runs(agent, environments, {"strays": _Strays()})
    unforeseen = out.observed["strays"][:2]
    _require(unforeseen == 0, "its policy does not sum to 1, or gives an action played no share")
    fault = "shifting and scaling the rewards changed its behaviour: use spec.normalise"
    _require(np.diff(np.asarray(out.visits)[:2], axis=0) == 0, fault)
    _require(np.isclose(128 * out.regret[0], out.regret[1], rtol=1e-3, atol=0.05), fault)
    for name, mdp in _edges(horizon):
        edge = unoptimised_jit(
            functools.partial(run, steps=_STEPS, record=1, schedule="sequential")
        )(agent, prepare(mdp), _key())
        _require(np.isfinite(edge.regret) & edge.converged, f"it fails on a model with {name}")


def _check_runs(
    agent: Agent, environments: Sequence[Environment], observers: dict[str, Observer]
) -> Result:
    """Check what holds for every family of models; return runs by [model, seed]."""
    first = environments[0]
    steps = _STEPS // 4 * first.horizon if first.horizon else _STEPS
    budget: dict[str, Tree] = {"steps": steps, "record": 6, "observers": observers}
    _check_types(agent, first, steps)

    def poison(leaf: Array) -> Array:
        return jnp.full_like(leaf, jnp.nan) if _is_float(leaf) else leaf

    models = _stack([*environments, prepare(jax.tree.map(poison, first.model or first))])
    keys = jax.vmap(jax.random.key)(jnp.array([0, 1, 2, 0]))
    agents = _stack([agent] * len(keys))

    def over_all(function: Callable[..., Tree]) -> Callable[..., Tree]:
        """Map over models and, within that, over agents and the last argument."""
        return unoptimised_jit(jax.vmap(jax.vmap(function, (0, None, 0)), (None, 0, None)))

    whole = over_all(functools.partial(run, **budget, schedule="sequential"))(agents, models, keys)
    whole = jax.device_get(whole)
    curves = np.stack(list(whole.metrics.values()), axis=2)
    if any(map(_is_float, jax.tree.leaves(first))):
        _require(np.isnan(curves[-1]), "a NaN model gave a regret that is not NaN")
    fault = (
        "its regret is not finite, as after an action that is not available. An agent must play "
        "only the actions that spec.available allows"
    )
    _require(np.isfinite(curves[:-1]), fault)
    _require(whole.converged[:-1], "a plan did not converge, or had values that are not finite")
    _require(curves[:-1, 0] == curves[:-1, -1], "its run depends on its batch")

    def piece(agent: Agent, model: Environment, state: Tree, length: Array) -> Result:
        return advance(agent, model, state, steps=length, schedule="lockstep")

    states = over_all(functools.partial(start, **budget))(agents, models, keys)
    proceed = unoptimised_jit(jax.vmap(jax.vmap(piece, (0, None, 0, 0)), (None, 0, 0, None)))
    program = proceed.trace(agents, models, states, jnp.zeros(len(keys), jnp.int32))
    _require(has_full_precision(program.jaxpr.jaxpr), LOW_PRECISION)
    for lengths in ([1, 37, 0, 90], [50, 2, 81, 9], [steps] * 4):
        pieces = proceed(agents, models, states, jnp.array(lengths, jnp.int32))
        states = pieces.state
    fault = "advancing in pieces and in lockstep differs from one sequential run"
    _require(pieces.replans[:-1] == whole.replans[:-1], fault)
    for name in {"regret", "reward"} & whole.metrics.keys():
        ours, theirs = pieces.metrics[name][:-1], whole.metrics[name][:-1]
        _require(np.isclose(ours, theirs, rtol=1e-3, atol=1e-3 * abs(theirs).max()), fault)
    return whole


def _is_float(leaf: Array) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.floating)


def _stack(trees: Sequence[Tree]) -> Tree:
    def stacked(*leaves: Array) -> Array:
        # NumPy compiles nothing, but it has no keys.
        return jnp.stack(leaves) if is_key(leaves[0]) else jnp.asarray(np.stack(leaves))

    return jax.tree.map(stacked, *trees)


def _check_types(agent: Agent, environment: Environment, steps: int) -> None:
    def states(agent: Agent) -> dict[str, Tree]:
        agent, spec = make_agent_spec(agent, environment, jnp.int32(steps))
        state, zero = agent.init(spec), jnp.int32(0)
        hidden, observation = environment.sample_reset(_key())
        now = Now(observation, zero, zero, _key())
        action = agent.act(spec, state, now)
        _, successor, reward, info = environment.sample_step(hidden, action, zero, _key())
        transition = Transition(observation, action, reward, successor, zero, zero, info)
        return {
            "init": state,
            "plan": agent.plan(spec, state, now),
            "update": agent.update(spec, state, transition),
        }

    traced = jax.eval_shape(states, agent)
    for method in ("plan", "update"):
        difference = first_difference(traced[method], traced["init"])
        _require(difference is None, f"after {method}, state{difference} as it was after init")
