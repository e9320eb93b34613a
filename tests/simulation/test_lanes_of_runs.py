import jax
import numpy as np
import pytest

import jaxucb
from jaxucb.simulation.grouping import gains_from_lanes
from jaxucb.testing.programs import unoptimised_jit
from jaxucb.theory.audits import audits_for
from tests.agents import streams

KEYS = jax.random.split(jax.random.key(0), 5)
QUICK = {"ucbvi_simple": [pytest.mark.quick], "psrl": [pytest.mark.quick]}


def assert_same_runs(agent, model, **options):
    def play(schedule):
        def one(key):
            out = jaxucb.run(agent, model, key, steps=200, record=4, schedule=schedule, **options)
            return out.visits, out.replans, out.status, out.stopped_at, out.metrics, out.observed

        return jax.tree.leaves(unoptimised_jit(jax.vmap(one))(KEYS))

    for ours, theirs in zip(play("lanes"), play("sequential"), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=QUICK.get(n, [pytest.mark.slow])) for n in jaxucb.agents.__all__]
)
def test_every_agent_plays_the_same_runs_in_lanes(name):
    agent = getattr(jaxucb, name)()
    for horizon in (5, None):
        model = jaxucb.prepare(streams.random_mdp(horizon=horizon, noise="bernoulli"))
        try:
            jax.eval_shape(lambda m=model: jaxucb.start(agent, m, KEYS[0], steps=200))
        except ValueError:
            continue
        return assert_same_runs(agent, model)
    pytest.fail("it supports neither criterion")


@pytest.mark.slow
def test_audits_and_stopping_are_the_same_in_lanes():
    agent, model = jaxucb.ucbvi_ch(scale=1e-3), streams.random_mdp(horizon=5, staged=True)
    assert_same_runs(agent, model, observers=audits_for(agent, model), stop=jaxucb.Solved(0.05))


def test_a_sweep_in_lanes_gives_a_seed_the_same_bits_among_any_others():
    agents = {"a": jaxucb.grid(jaxucb.ucbvi_simple, scale=[0.1, 1.0])}
    river = jaxucb.envs.river_swim(6, horizon=10)
    many, few = (
        jaxucb.sweep(agents, river, seeds=seeds, episodes=1000, progress=False)
        for seeds in (150, [149, 3])
    )
    for name in ("regret", "gap_regret", "reward", "visits"):
        np.testing.assert_array_equal(few[name].sel(seed=[149, 3]), many[name].sel(seed=[149, 3]))
    alone = jaxucb.run(jaxucb.ucbvi_simple(scale=1.0), river, jax.random.key(149), episodes=1000)
    np.testing.assert_array_equal(few.visits.sel(seed=149)[1, 0], alone.visits)
    np.testing.assert_allclose(few.regret.sel(seed=149)[1, 0], alone.regret, rtol=1e-6)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "states", "horizon", "expected"),
    [
        ("ucbvi_simple", 6, 20, True),
        ("ucbvi_simple", 30, 20, False),
        ("psrl", 6, 20, True),
        ("psrl", 30, 20, False),
        ("q_ucb", 6, 20, True),
        ("ucbmq", 6, 20, False),
        ("rmax", 6, 20, False),
        ("ucrl2", 6, None, False),
    ],
)
def test_lanes_are_chosen_for_small_episodic_tables(name, states, horizon, expected):
    agent = getattr(jaxucb, name)()
    river = jax.eval_shape(jaxucb.prepare, jaxucb.envs.river_swim(states, horizon=horizon))
    state = jax.eval_shape(lambda world: jaxucb.start(agent, world, KEYS[0], steps=200), river)
    assert gains_from_lanes(agent, river, state) == expected
