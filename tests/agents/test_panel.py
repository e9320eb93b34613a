"""The recommended agents learn every model of the panel, in the mean over the seeds."""

import numpy as np
import pytest

import jaxucb
from jaxucb.cli import arguments, main
from tests.agents import panel

STEPS, HORIZON = 100_000, 20
# A penalty makes uniform play so bad that an agent could beat it by dodging the penalty alone.
# So the samplers are held against uniform play without it. These are the least other rewards.
FLOORS = {
    "penalty": 0,
    "large penalty": 0,
    "gaussian with a penalty": 0,
    "machine": -10,
    "coins near 1": 0.95,
    "cliff": -1,
}


def share_of_uniform_regret(agent, name, horizon, floor=-np.inf, seeds=100):
    mdp = panel.MODELS[name](horizon=horizon)
    out = panel.quarters(agent, mdp, seeds=seeds if mdp.states < 10 else 6, steps=STEPS)
    assert out.converged.all()
    return panel.last_quarter(out, STEPS) / panel.uniform_regret(mdp, floor)


@pytest.mark.parametrize(
    "name",
    [
        name
        if "penalty" in name and "gaussian" not in name
        else pytest.param(name, marks=pytest.mark.slow)
        for name in panel.MODELS
    ],
)
@pytest.mark.parametrize(
    ("recipe", "horizon"), [(jaxucb.psrl, HORIZON), (jaxucb.psrl, None), (jaxucb.tsde, None)]
)
@pytest.mark.slow
def test_the_samplers_learn(recipe, horizon, name):
    # Even without their penalties, uniform play loses little in Gymnasium's two models.
    bound = 0.25 if name in ("cliff", "lake") else 0.02
    assert share_of_uniform_regret(recipe(), name, horizon, FLOORS.get(name, -np.inf)) < bound


@pytest.mark.slow
@pytest.mark.parametrize("name", panel.MODELS)
@pytest.mark.parametrize(("criterion", "horizon"), [("episodic", HORIZON), ("continuing", None)])
def test_the_commands_other_default_agents_learn(criterion, horizon, name):
    agents = arguments.read_agents(main._AGENTS[criterion])
    others = [agent for label, agent in agents.items() if label != "psrl"]
    assert max(share_of_uniform_regret(agent, name, horizon) for agent in others) < 0.25


# How many times a penalty widens the range. Dividing `scale` by it makes up for that.
WIDENINGS = {"penalty": 11, "large penalty": 1001, "gaussian with a penalty": 11, "machine": 5}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in panel.MODELS if name not in ("cliff", "lake")])
@pytest.mark.parametrize(
    ("recipe", "horizon", "scale", "bound"),
    [
        (jaxucb.eqo, HORIZON, 0.01, 0.02),
        (jaxucb.k_learning, HORIZON, 0.025, 0.25),
        (jaxucb.q_early_settled, HORIZON, 0.004, 0.25),
        (jaxucb.randql, HORIZON, None, 0.1),
        (jaxucb.optimistic_q, None, 0.1, 0.02),
    ],
)
def test_one_setting_learns_every_small_model(recipe, horizon, scale, bound, name):
    agent = recipe(scale=scale / WIDENINGS.get(name, 1)) if scale else recipe()
    assert share_of_uniform_regret(agent, name, horizon, FLOORS.get(name, -np.inf), 8) < bound


@pytest.mark.slow
def test_the_panel_catches_a_pessimistic_prior():
    agent = jaxucb.tsde(reward_prior="conjugate")
    assert share_of_uniform_regret(agent, "large penalty", None, floor=0) > 0.5


@pytest.mark.parametrize(
    "recipe",
    [
        jaxucb.ucrl2,
        *(pytest.param(r, marks=pytest.mark.slow) for r in (jaxucb.ucrl3, jaxucb.scal)),
    ],
)
def test_extended_value_iteration_resolves_the_rewards_beside_a_large_penalty(recipe):
    agent = recipe(scale=0.1 / WIDENINGS["large penalty"])
    assert share_of_uniform_regret(agent, "large penalty", None, floor=0, seeds=8) < 0.02
