import functools

import jax
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import jaxucb
from jaxucb import factored, multitask
from jaxucb.analysis.summaries import mean_interval
from jaxucb.multitask import Prior, TaskSequence
from jaxucb.testing import check_agent
from tests.agents.streams import random_mdp
from tests.family_invariance import uniform_regret
from tests.multitask.priors import by_scipy, some_prior
from tests.x64 import x64

KEY = jax.random.key(0)
PRIORS = [some_prior(seed) for seed in range(3)]
quickly = functools.partial(jaxucb.run, key=KEY, episodes=300, record=3, schedule="sequential")


def three_tasks():
    options = {"horizon": 4, "noise": "bernoulli"}
    tasks = [random_mdp(3, 2, seed, initial=seed, **options) for seed in range(3)]
    return tasks, TaskSequence(tasks, episodes_per_task=100)


def first_value(task, combine):
    values = np.zeros(3)
    for _ in range(4):
        values = combine(np.float64(task.rewards) + np.float64(task.transitions) @ values, axis=-1)
    return values @ np.float64(task.initial)


@pytest.mark.quick
def test_each_episode_is_played_in_and_charged_against_its_own_task():
    tasks, sequence = three_tasks()
    best, uniform = (100 * np.array([first_value(t, f) for t in tasks]) for f in (np.max, np.mean))
    out = quickly(jaxucb.uniform(), sequence)
    np.testing.assert_allclose(out.regret, (best - uniform).cumsum(), rtol=1e-5)
    np.testing.assert_allclose(out.gap_regret, out.regret, rtol=0.15)
    out = quickly(multitask.restart(jaxucb.optimal()), sequence)
    assert out.regret[-1] == out.gap_regret[-1] == 0 and out.visits.sum() == 1200
    np.testing.assert_allclose(np.diff(out.reward, prepend=0), best, atol=25)


def test_a_policy_that_never_changes_is_evaluated_again_in_each_task():
    tasks = [random_mdp(3, 2, seed, horizon=4, noise="bernoulli") for seed in range(3)]
    out = quickly(jaxucb.uniform(), TaskSequence(tasks, episodes_per_task=100))
    lost = [100 * (first_value(task, np.max) - first_value(task, np.mean)) for task in tasks]
    np.testing.assert_allclose(np.diff(out.regret, prepend=0), lost, rtol=1e-5)


def test_agents_are_told_a_range_that_holds_every_task():
    tasks = [jaxucb.MDP(np.ones((1, 2, 1)), [paid], horizon=1) for paid in ([-2, 0], [1, 5])]
    sequence = TaskSequence(tasks, episodes_per_task=1)
    np.testing.assert_array_equal(sequence.tasks.reward_range, [[-2, 5], [-2, 5]])


class Forgetful(multitask.TaskByTask):
    def carry(self, spec, state, key):
        return state.task


class Idle(multitask.TaskByTask):
    def learner(self, carried):
        return None


def test_meta_psrl_carries_the_exact_posterior_and_nothing_else():
    observers = {"counts": multitask.Counter()}
    out = quickly(multitask.meta_psrl(PRIORS), three_tasks()[1], observers=observers)
    by_task = jax.tree.map(lambda x: np.diff(x, axis=0, prepend=0).round(), out.observed["counts"])
    logs = np.array([by_scipy(prior, by_task)[:2].sum() for prior in PRIORS])
    np.testing.assert_allclose(out.state.agent.carried.log_weights, logs - logs.max(), atol=1e-3)
    last = by_task.transitions[2].sum(-1)
    np.testing.assert_array_equal(out.state.agent.learner.statistics.visits.array, last)
    assert by_task.successes.sum() == out.reward[-1]


def test_the_counter_adds_up_sure_rewards_that_differ_by_task():
    tasks = [jaxucb.MDP(np.ones((1, 1, 1)), [[paid]], horizon=1) for paid in (0.25, 0.0, 1.0)]
    sequence = TaskSequence(tasks, episodes_per_task=100)
    out = quickly(jaxucb.uniform(), sequence, observers={"counts": multitask.Counter()})
    np.testing.assert_allclose(out.observed["counts"].successes.ravel(), [25, 25, 125], 1e-6)


def test_sure_rewards_are_noisy_just_to_a_learner_that_pools_different_ones():
    tasks = [jaxucb.MDP(np.ones((1, 1, 1)), [[paid]], horizon=1) for paid in (0.25, 0.0, 1.0)]
    sequence = TaskSequence(tasks, episodes_per_task=100)
    spec = jaxucb.prepare(sequence).spec(np.int32(300))
    assert (spec.noise, spec.reward_deviation) == ("bounded", 0.5)
    pooled = quickly(jaxucb.ucbvi_ch(), sequence).state.agent.statistics.evidence(spec, 300)
    assert pooled.reward.item() == pytest.approx(1.25 / 3)
    assert (spec.of_task(0).noise, spec.of_task(0).reward_deviation) == (None, 0)
    assert TaskSequence(tasks[:1] * 2, episodes_per_task=1).noise is None


class Optimum(jaxucb.agents.baselines.Uniform):
    def curves(self, scene):
        value = scene.environment.solution.values[0] @ scene.environment.model.initial
        return {"optimum": value, "noise": scene.spec.reward_deviation, "steps": scene.step}


@pytest.mark.parametrize("curriculum", [False, True])
def test_a_learners_own_curves_are_of_its_own_task(curriculum):
    tasks = [random_mdp(3, 2, seed, horizon=4) for seed in range(3)]
    if curriculum:
        out = quickly(
            multitask.per_task(Optimum()), multitask.Curriculum(tasks, multitask.InOrder(100))
        )
    else:
        out = quickly(multitask.restart(Optimum()), TaskSequence(tasks, episodes_per_task=100))
    best = [first_value(task, np.max) for task in tasks]
    np.testing.assert_allclose(out.metrics["optimum"], best, rtol=1e-5)
    assert not out.metrics["noise"].any() and (out.metrics["steps"] == 400).all()


class Stubborn(jaxucb.Agent):
    action: int

    def init(self, spec):
        return None

    def act(self, spec, state, now):
        return self.action


def test_an_action_that_a_task_lacks_spoils_the_run():
    task = random_mdp(3, 2, horizon=4, available=[[False, True], [True, True], [True, True]])
    sequence = TaskSequence([task, task], episodes_per_task=150)
    for action, legal in ((1, True), (0, False), (2, False), (-1, False)):
        out = quickly(Stubborn(action), sequence)
        figures = np.array([out.regret, out.gap_regret, out.reward])
        assert (np.isfinite if legal else np.isnan)(figures).all(), action


def test_invalid_sequences_are_refused():
    (first, *_), sequence = three_tasks()
    wider = random_mdp(3, 2, horizon=4, noise="bernoulli", reward_range=(0, 2))
    for tasks, message in (
        (first, "a list of"),
        ([first, random_mdp(4, 2, horizon=4, noise="bernoulli")], "task 1 differs"),
        ([first, wider], "same reward_range"),
        ([random_mdp()], "need a horizon"),
    ):
        with pytest.raises(ValueError, match=message):
            TaskSequence(tasks, episodes_per_task=1)
    with pytest.raises(ValueError, match="3 tasks have only 300"):
        quickly(jaxucb.psrl(), sequence, episodes=301)
    with pytest.raises(ValueError, match="3 tasks have only 300"):
        jaxucb.sweep(jaxucb.psrl(), sequence, seeds=1, episodes=301)
    with pytest.raises(ValueError, match="Solved has no meaning in a TaskSequence"):
        quickly(jaxucb.psrl(), sequence, stop=jaxucb.Solved(epsilon=0.1))
    for agent, model, message in (
        (multitask.empirical_bayes_psrl(), first, "needs a TaskSequence"),
        (Forgetful(jaxucb.psrl()), sequence, "Forgetful.carry returns must keep its structure"),
        (Idle(jaxucb.psrl()), sequence, "Idle.learner must return a jaxucb.Agent"),
        (jaxucb.optimal(), sequence, "an episodic policy must be"),
        (multitask.meta_psrl([Prior(np.ones((2, 2, 2)))]), sequence, "the prior is for"),
    ):
        with pytest.raises(ValueError, match=message):
            jax.eval_shape(quickly, agent, model)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_types_hold_with_x64_on(dtype):
    agents = multitask.meta_psrl(PRIORS), multitask.empirical_bayes_psrl()
    with x64():
        task = jaxucb.MDP(np.full((3, 2, 3), 1 / 3, dtype), np.ones(3, dtype), horizon=2)
        for agent in (*agents, multitask.restart(multitask.mixture_psrl(PRIORS))):
            out = jax.eval_shape(quickly, agent, TaskSequence([task], episodes_per_task=300))
            assert out.regret.dtype == dtype


@pytest.mark.slow
def test_a_checkpointed_sweep_of_factored_tasks_extends_and_plots(tmp_path):
    tasks = [factored.sysadmin(2, horizon=5)] * 2
    agents = {"afresh": multitask.restart(factored.factored_psrl())}
    options = {"episodes": 200, "record": 4, "checkpoint": tmp_path, "progress": False}
    sequence = TaskSequence(tasks, episodes_per_task=100)
    first = jaxucb.sweep(agents, {"twice": sequence}, seeds=2, **options)
    more = jaxucb.sweep(agents, {"twice": sequence}, seeds=50, **options)
    xr.testing.assert_equal(first.regret, more.regret.sel(seed=[0, 1]))
    learning, learned, again, _ = np.diff(more.regret[0, 0].mean("seed"), prepend=0)
    assert learned < 50 * 5 * uniform_regret(tasks[0]) / 10
    assert learned < learning / 2 and again == pytest.approx(learning, rel=0.25)
    with pytest.raises(ValueError, match="episodes_per_task"):
        longer = TaskSequence(tasks, episodes_per_task=150)
        jaxucb.sweep(agents, {"twice": longer}, seeds=50, **options)
    axes = Figure().subplots()
    jaxucb.plot_regret(more, ax=axes)
    np.testing.assert_allclose(axes.lines[0].get_ydata(), more.regret[0, 0].mean("seed"), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [
        multitask.restart(jaxucb.q_ucb()),
        multitask.meta_psrl(PRIORS),
        multitask.empirical_bayes_psrl(),
    ],
    ids=["restart", "meta", "empirical"],
)
def test_battery(agent):
    check_agent(agent, TaskSequence(three_tasks()[0], episodes_per_task=20))


@pytest.mark.slow
def test_a_carried_prior_halves_the_regret_of_later_tasks():
    def sequence(key):
        family, tasks = jax.random.split(key)
        tasks = multitask.draw_tasks(tasks, multitask.random_prior(family, 6, 3), 20, horizon=10)
        return TaskSequence(tasks, episodes_per_task=100)

    agent = multitask.empirical_bayes_psrl()
    data = jaxucb.sweep(agent, sequence, seeds=100, episodes=2000, record=20, progress=False)
    by_task = np.diff(data.regret[0, 0], axis=-1, prepend=0)
    first, late = (mean_interval(by_task[:, part].mean(1), 0.95) for part in ([0], slice(16, 20)))
    assert late[2] < first[1] / 2
    idle = jaxucb.sweep(jaxucb.uniform(), sequence, seeds=100, episodes=2000, progress=False)
    assert late[2] < idle.regret[0, 0, :, -1].mean() / 20 / 10
