"""The studies whose checkpoints, written by earlier code, are in the archives beside this file.

This file runs under that code too. Tables come from NumPy, but for those that test a sampler's
rounding.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jaxucb
from jaxucb import envs, factored, games, linear, lq, multitask, parts, theory

ARCHIVE = Path(__file__).with_name("checkpoints_0_2_0.zip")
ARCHIVE_2 = ARCHIVE.with_name("checkpoints_format_2.zip")
STEPS, SAVED_AT = 240, 102


def simplex(*shape):
    weights = np.random.default_rng(0).integers(1, 9, shape)
    return weights / weights.sum(-1, keepdims=True)


def episodic():
    return envs.river_swim(3, horizon=4)


def endless():
    return envs.river_swim(3)


def staged():
    return jaxucb.MDP(simplex(4, 3, 2, 3), simplex(4, 3, 2), horizon=4)


def noisy(noise, horizon=None, **options):
    return jaxucb.MDP(simplex(3, 2, 3), simplex(3, 2), horizon=horizon, noise=noise, **options)


def drawn(key):
    return jaxucb.MDP(simplex(3, 2, 3), jax.random.uniform(key, (3, 2)), horizon=4)


def large_garnet(key):
    return envs.garnet(key, 750, 2, 3, horizon=4)


def game(horizon=None):
    return games.Game(simplex(2, 2, 2, 2), simplex(2, 2, 2), horizon=horizon)


def low_rank():
    return linear.LinearMDP(simplex(5, 2, 3), simplex(3, 5), [0.0, 0.5, 1.0], horizon=4)


def mixture():
    return linear.random_mixture(jax.random.key(0), 3, 2, 2, horizon=4)


def tasks():
    return multitask.TaskSequence([noisy("bernoulli", 4)] * 3, episodes_per_task=20)


def audits(agent, mdp):
    return theory.audits.audits_for(agent, mdp)


def reserved_names(agent, mdp):
    """Observers whose names a result now needs, under the prefix that their checkpoints take."""
    prefix = "" if jaxucb.__version__ == "0.2.0" else "observed_"
    return {f"{prefix}status": Clock(), f"{prefix}policy": jaxucb.SampleComplexity(0.1, 0.95)}


class Clock(jaxucb.Observer):
    def report(self, scene, memory):
        return scene.step


def causal():
    return jaxucb.causal.CausalMDP(simplex(3, 40, 2), simplex(3, 2, 3), simplex(3, 2), horizon=4)


class Case(NamedTuple):
    """A study of one agent in one model. `today` names the settings that were once defaults."""

    agent: Callable
    mdp: Callable
    observers: Callable = lambda agent, mdp: None
    today: Callable | None = None
    options: Callable = dict

    def sweep(self, checkpoint, released=False):
        agent, mdp = (self.agent if released else self.today or self.agent)(), self.mdp()
        options = {"seeds": [5], "steps": STEPS, "record": 4, "progress": False} | self.options()
        observers = self.observers(agent, mdp)
        return jaxucb.sweep(
            {"agent": agent}, {"mdp": mdp}, observers=observers, checkpoint=checkpoint, **options
        )


def named_prior(**options):
    return jaxucb.psrl(reward_prior=parts.NormalGamma(), **options)


def old_psrl(recipe=jaxucb.psrl, **options):
    return lambda: recipe(epochs="doubling", planner="value_iteration", **options)


CASES = {
    "ucrl2": Case(lambda: jaxucb.ucrl2(scale=0.1), endless),
    "psrl": Case(jaxucb.psrl, episodic, today=old_psrl(reward_prior="conjugate")),
    "psrl_endless": Case(jaxucb.psrl, endless, today=old_psrl(reward_prior="conjugate")),
    "psrl_gaussian": Case(named_prior, lambda: noisy("gaussian", 4), today=old_psrl(named_prior)),
    "tsde": Case(
        jaxucb.tsde,
        lambda: noisy("bernoulli"),
        today=lambda: jaxucb.tsde(reward_prior="conjugate", planner="value_iteration"),
    ),
    "drawn": Case(jaxucb.ucbvi_simple, lambda: drawn),
    "sparse": Case(lambda: jaxucb.ucbvi_ch(scale=0.01), lambda: envs.river_swim(64, horizon=4)),
    "sparse_batches": Case(lambda: jaxucb.mvp(scale=1e-5), lambda: envs.river_swim(64, horizon=4)),
    "large_box": Case(lambda: jaxucb.ucrl2b(scale=0.01), lambda: envs.river_swim(260)),
    "sparse_endless": Case(lambda: jaxucb.ucrl2(scale=0.1), lambda: envs.river_swim(64)),
    "now_sparse": Case(lambda: jaxucb.q_ucb(scale=0.01), lambda: envs.river_swim(750, horizon=4)),
    "now_sparse_drawn": Case(lambda: jaxucb.ucbvi_ch(scale=0.01), lambda: large_garnet),
    "staged": Case(lambda: jaxucb.ucbvi_bf(scale=0.01), staged),
    "ucbvi_audits": Case(jaxucb.ucbvi_ch, episodic, audits),
    "ucrl2_audits": Case(jaxucb.ucrl2, endless, audits),
    "e3_audits": Case(lambda: jaxucb.e3(samples=5), endless, audits),
    "rmax": Case(lambda: jaxucb.rmax(samples=5), episodic),
    "mbie_eb": Case(jaxucb.mbie_eb, endless),
    "delayed_q": Case(
        jaxucb.delayed_q,
        endless,
        lambda *_: {"pac": jaxucb.SampleComplexity(0.1, 0.95)},
        today=lambda: jaxucb.delayed_q(margin=0.05),
    ),
    "reserved_names": Case(jaxucb.mbie_eb, endless, reserved_names),
    "q_ucb": Case(lambda: jaxucb.q_ucb(bonus="bernstein", scale=0.01), episodic),
    "ucbmq": Case(lambda: jaxucb.ucbmq(scale=1e-6), episodic),
    "euler": Case(lambda: jaxucb.euler(scale=0.01), lambda: noisy("bernoulli", 4)),
    "mvp": Case(lambda: jaxucb.mvp(scale=0.001), episodic),
    "rlsvi": Case(
        lambda: jaxucb.rlsvi(scale=0.01),
        episodic,
        today=lambda: jaxucb.rlsvi(scale=0.01, prior_mean=0),
    ),
    "opsrl": Case(jaxucb.opsrl, episodic),
    "kl_ucrl": Case(jaxucb.kl_ucrl, endless),
    "ucrl3": Case(jaxucb.ucrl3, lambda: noisy("gaussian")),
    "scal": Case(lambda: jaxucb.scal(span=5.0), endless),
    "imed_rl": Case(
        jaxucb.imed_rl,
        lambda: noisy("bernoulli"),
        today=lambda: jaxucb.imed_rl(pseudo_reward=0.5, keep_last_sweep=False),
    ),
    "epsilon_greedy": Case(jaxucb.epsilon_greedy, endless),
    "nash_vi": Case(lambda: games.nash_vi(scale=0.01), lambda: game(4)),
    "match": Case(lambda: games.versus(games.rmax(samples=5), games.best_responder()), game),
    "ucrl_factored": Case(lambda: factored.ucrl_factored(scale=0.03), lambda: factored.sysadmin(3)),
    "factored_psrl": Case(
        factored.factored_psrl,
        lambda: factored.sysadmin(3, horizon=4),
        today=lambda: factored.factored_psrl(
            reward_prior="conjugate", epochs="doubling", planner="value_iteration"
        ),
    ),
    "lsvi_ucb": Case(lambda: linear.lsvi_ucb(scale=0.01), low_rank),
    "ucrl_vtr": Case(lambda: linear.ucrl_vtr(scale=0.05), mixture),
    "lq": Case(lq.certainty_equivalence, lq.double_integrator),
    "multitask": Case(
        multitask.empirical_bayes_psrl,
        tasks,
        today=lambda: multitask.empirical_bayes_psrl(reward_prior="conjugate"),
    ),
}

CASES_2 = {
    "stopping": Case(
        lambda: jaxucb.ucbvi_simple(scale=0.1),
        lambda: envs.river_swim(6, horizon=20),
        options=lambda: {"stop": jaxucb.Solved(epsilon=1e-3), "policy": True},
    ),
    "lq": CASES["lq"],
    "rounded": Case(jaxucb.epsilon_greedy, lambda: envs.dirichlet(jax.random.key(0), 12, 2)),
    "causal": Case(lambda: jaxucb.causal.c_ucbvi(scale=0.01), causal),
    "curriculum": Case(
        lambda: multitask.per_task(jaxucb.ucbvi_simple(scale=0.1)),
        lambda: multitask.Curriculum([episodic(), noisy(None, 4)], multitask.InOrder(20)),
    ),
}
