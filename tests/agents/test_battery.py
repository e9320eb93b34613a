import functools
import inspect

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import jaxucb
from jaxucb.agents.baselines import Uniform
from jaxucb.testing.agents import _check_types, _Strays, check_agent
from jaxucb.testing.programs import has_full_precision
from tests.agents import streams
from tests.x64 import x64

NAMES = jaxucb.agents.__all__
KEY = jax.random.key(0)


def supported_models(agent, build=streams.random_mdp, **options):
    for horizon in (3, None):
        mdp = build(horizon=horizon, **options)
        try:
            jax.eval_shape(functools.partial(jaxucb.start, agent, mdp, KEY, steps=30))
        except ValueError as refusal:
            assert "horizon" in str(refusal)
        else:
            yield mdp


# An agent costs about ten seconds, so only a few run outside CI.
MARKS = dict.fromkeys(["ucbvi_bf", "ucrl2"], pytest.mark.quick)
MARKS |= dict.fromkeys(["uniform", "psrl", "q_ucb"], ())


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=MARKS.get(n, pytest.mark.slow)) for n in NAMES]
)
def test_battery(name):
    check_agent(getattr(jaxucb, name)())


@pytest.mark.parametrize("name", NAMES)
def test_it_lowers_for_cuda_and_keeps_float32_under_x64(name):
    agent = getattr(jaxucb, name)()
    models = list(supported_models(agent, noise="gaussian"))
    assert models

    def play(key, environment):
        return jax.tree.leaves(jaxucb.run(agent, environment, key, steps=30, schedule="lockstep"))

    with x64():
        for mdp in models:
            batch = jax.jit(jax.vmap(functools.partial(play, environment=jaxucb.prepare(mdp))))
            exported = jax.export.export(batch, platforms=["cuda"])(jax.random.split(KEY, 8))
            assert np.float64 not in [result.dtype for result in exported.out_avals]


def ring(horizon):
    """16 states with one successor a pair; staged if it has a horizon."""
    moves = np.stack([np.eye(16), np.roll(np.eye(16), 1, axis=1)], axis=1)
    moves = np.stack([moves] * horizon) if horizon else moves
    return jaxucb.prepare(jaxucb.MDP(moves, np.arange(16) / 16, horizon=horizon))


@pytest.mark.parametrize("name", NAMES)
def test_it_accepts_a_sparse_model(name):
    agent = getattr(jaxucb, name)()
    for environment in supported_models(agent, ring):
        assert environment.spec(0).successors == 1
        _check_types(agent, environment, 30)


@pytest.mark.parametrize("name", NAMES)
def test_numeric_hyper_parameters_are_leaves_and_are_validated(name):
    factory = getattr(jaxucb, name)

    def signature(agent):
        return jax.tree.map(jax.typeof, agent), jax.tree.structure(agent)

    for option, parameter in inspect.signature(factory).parameters.items():
        if type(parameter.default) is float:
            ours, theirs = (
                signature(factory(**{option: parameter.default / 2})),
                signature(factory()),
            )
            assert ours[1] == theirs[1]
            assert jax.tree.leaves(ours[0]) == jax.tree.leaves(theirs[0])
            for bad in (np.nan, "high", [parameter.default] * 2):
                with pytest.raises(ValueError, match=option):
                    factory(**{option: bad})
    assert inspect.getdoc(factory)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "horizon", "message"),
    [("ucbvi_ch", None, "ucbvi_ch is episodic"), ("ucrl2", 5, "ucrl2 is for models that never")],
)
def test_an_unsupported_criterion_raises(name, horizon, message):
    with pytest.raises(ValueError, match=message):
        jaxucb.run(getattr(jaxucb, name)(), streams.random_mdp(horizon=horizon), KEY, steps=10)


class IgnoresTheMask(Uniform):
    def act(self, spec, state, now):
        return jnp.int32(0)


class Drifts(Uniform):
    def init(self, spec):
        return jnp.int32(0)

    def update(self, spec, state, transition):
        return state + transition.reward


class Understates(Uniform):
    def policy(self, spec, state):
        return super().policy(spec, state) / 2


@pytest.mark.slow
def test_the_battery_finds_a_policy_that_does_not_sum_to_one():
    mdp, observers = streams.random_mdp(horizon=3), {"strays": _Strays()}
    out = jaxucb.run(Understates(), mdp, KEY, steps=30, observers=observers)
    assert out.observed["strays"][-1] == 30


def test_the_battery_finds_faults():
    with pytest.raises(AssertionError, match="not available"):
        check_agent(IgnoresTheMask())
    with pytest.raises(AssertionError, match=r"after update, state is float32\[\], not int32"):
        _check_types(Drifts(), jaxucb.prepare(streams.random_mdp()), 10)
    assert not has_full_precision(jax.make_jaxpr(jax.jit(lambda x: x @ x))(np.ones(3)).jaxpr)
