import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxucb
from jaxucb import constrained
from jaxucb.constrained import media_buffer, ring
from jaxucb.simulation.interaction import learn, make_agent_spec, plan
from tests.constrained.references import A, H, Learner, S, extended_program, random_problem
from tests.x64 import x64

KEY = jax.random.key(0)
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def episodes_of(agent, problem, learner, episodes):
    """The agent's state before each episode. It sees other units than the reference does."""
    mdp = problem._replace(rewards=8 * problem.rewards - 3).model(
        staged=learner.staged, reward_range=(-3, 5)
    )
    costs, rng = 4 * problem.costs + 1, np.random.default_rng(0)
    model = constrained.ConstrainedMDP(mdp.mdp, costs, 4 * problem.budget + H, cost_range=(1, 5))
    told = jax.jit(make_agent_spec)
    agent, spec = told(agent, jaxucb.prepare(model), jnp.int32(learner.episodes * H))
    state, planned = agent.init(spec), jax.jit(plan)
    for _ in range(episodes):
        state = planned(agent, spec, state, jaxucb.Now(0, 0, 0, KEY))
        yield spec.side, jax.tree.map(np.asarray, state.plan)
        # From every state, so that the estimates soon pass from untried to well tried.
        for stage, here in np.ndindex(H, S):
            action = rng.choice(np.flatnonzero(problem.available[here]))
            there = rng.choice(S, p=problem.transitions[stage, here, action])
            reward, spent = 8 * problem.rewards[stage, here, action] - 3, costs[:, here, action]
            step = jaxucb.Transition(here, int(action), float(reward), int(there), stage, 0, spent)
            state = learn(agent, spec, state, step)
            learner.count(stage, here, action, there)


@pytest.mark.parametrize(
    ("name", "scale", "staged"),
    [
        ("opt_cmdp", 0.02, False),
        slow("opt_cmdp", 0.005, True),
        slow("opt_cmdp_bonus", 0.0002, False),
        slow("dope", 0.0005, False),
    ],
)
def test_each_plan_solves_the_papers_linear_program(name, scale, staged):
    problem = random_problem(1, "binding", staged=staged)
    learner, binding = Learner(problem, 1000, 0.1, scale, staged=staged), 0
    with x64():
        agent = getattr(constrained, name)(delta=0.1, scale=scale)
        for episode, (side, made) in enumerate(episodes_of(agent, problem, learner, 12)):
            assert made.converged
            if name == "opt_cmdp_bonus" and episode < 3:
                continue  # An untried pair has no row for the program to follow.
            slack = None
            if name == "dope":
                slack = 0.8 * (problem.budget[0] + problem.most(-problem.costs[0]))
                assert side.more.slack == pytest.approx(slack)
            program = learner.program(name, slack)
            if (best := extended_program(*program)) is not None:
                assert extended_program(*program, made.policy) == pytest.approx(best, abs=1e-6)
                binding += made.multipliers[0] > 0
            elif name == "dope":
                np.testing.assert_array_equal(made.policy, side.more.probabilities)
    assert binding >= 4


@pytest.mark.parametrize(
    ("name", "constraints", "staged"),
    [
        ("opt_dual", 2, False),
        ("opt_primal_dual", 2, False),
        slow("opt_dual", 1, True),
        slow("opt_primal_dual", 1, True),
    ],
)
def test_the_dual_agents_follow_their_references(name, constraints, staged):
    problem = random_problem(1, "binding", constraints, staged=staged)
    learner, positive = Learner(problem, 30, 0.1, 0.0001, staged=staged), 0
    with x64():
        agent = getattr(constrained, name)(delta=0.1, scale=0.0001, rho=3.0)
        for _, made in episodes_of(agent, problem, learner, 30):
            np.testing.assert_allclose(made.policy, getattr(learner, name)(3.0), atol=1e-9)
            np.testing.assert_allclose(made.multipliers, learner.multipliers, atol=1e-9)
            positive += made.multipliers.max() > 0
    assert positive >= 10


def test_rho_is_the_papers_where_there_is_slack_and_finite_where_there_is_none():
    def rho(problem):
        return constrained.opt_dual().side_information(problem, constrained.solve(problem)).more

    assert rho(media_buffer()) == pytest.approx((3.253296 - 0.238099) / 5, rel=1e-5)
    assert rho(ring(budget=0)) == pytest.approx(2 * 2 / 3)


@functools.partial(jax.jit, static_argnames=("episodes", "seeds", "schedule"))
def runs(agent, environment, episodes, seeds, schedule="sequential"):
    def run(key):
        out = jaxucb.run(agent, environment, key, episodes=episodes, record=16, schedule=schedule)
        return out.metrics, out.status, out.policy

    return jax.vmap(run)(jax.random.split(KEY, seeds))


@pytest.mark.quick
@pytest.mark.parametrize("constraints", [1, slow(2)])
def test_the_optimal_policy_has_no_regret_and_no_violation(constraints):
    for seed, kind in enumerate(["plain", "tight", "sure", "tight", "signed", "coarse"] * 4):
        environment = jaxucb.prepare(random_problem(seed, kind, constraints).model())
        curves, status, _ = runs(jaxucb.optimal(), environment, 1600, 1)
        assert not status.any()
        assert not any(curves[name].any() for name in ("regret", "strong_regret"))
        assert not curves["strong_violation"].any() and (curves["violation"] <= 0).all()
        # Five deviations, if an episode's cost deviates by as much as 2.
        assert abs(curves["sampled_violation"] - curves["violation"]).max() < 400


class Policies(jaxucb.Observer):
    def report(self, scene, memory):
        return scene.agent.policy(scene.spec, scene.state)


@pytest.mark.parametrize(
    ("agent", "constraints"),
    [(jaxucb.psrl(), 2), slow(constrained.opt_dual(scale=0.01, step_scale=10), 1)],
)
def test_the_curves_are_the_sums_of_each_policys_exact_shortfalls(agent, constraints):
    problem = random_problem(5, "binding", constraints)
    observers = {"policies": Policies()}
    out = jaxucb.run(agent, problem.model(), KEY, episodes=60, record=60, observers=observers)
    policies = np.asarray(out.observed["policies"])
    policies = policies if policies.ndim == 4 else np.eye(A)[policies]
    totals = np.array([problem.totals(policy) for policy in policies])
    terms = np.column_stack([problem.optimum() - totals[:, 0], totals[:, 1:] - problem.budget])
    assert (terms > 0).any() and (terms < 0).any()
    for kind, sums in {"": terms.cumsum(0), "strong_": np.maximum(terms, 0).cumsum(0)}.items():
        np.testing.assert_allclose(out.metrics[f"{kind}regret"], sums[:, 0], atol=1e-4)
        np.testing.assert_allclose(out.metrics[f"{kind}violation"], sums[:, 1:].max(1), atol=1e-4)
    spent = (np.asarray(out.visits) * problem.costs).sum((1, 2)) - 60 * problem.budget
    assert out.metrics["sampled_violation"][-1] == pytest.approx(spent.max(), abs=1e-3)


class Mover(jaxucb.Agent):
    def init(self, spec):
        return None

    def act(self, spec, state, now):
        return jnp.int32(1)


def test_an_agent_without_a_policy_is_charged_for_what_it_plays():
    out = jaxucb.run(Mover(), ring(), KEY, episodes=100, record=1)
    assert (out.regret[0], out.metrics["violation"][0]) == pytest.approx((-200, 300))
    assert "strong_violation" not in out.metrics


@pytest.mark.slow
def test_dope_with_the_papers_widths_leaves_its_safe_policy_and_never_violates():
    environment = jaxucb.prepare(media_buffer(2, horizon=3))
    curves, status, _ = runs(constrained.dope(delta=0.1), environment, 32_000, 20)
    assert not status.any() and not curves["strong_violation"].any()
    first, last = (np.diff(curves["regret"], prepend=0)[:, point] for point in (0, -1))
    assert (last < 0.8 * first).all()
    # Without its widths, the same agent does violate.
    curves, _, _ = runs(constrained.dope(scale=0), environment, 32_000, 20)
    assert (curves["strong_violation"][:, -1] > 0).mean() > 0.5


@pytest.mark.slow
def test_dope_keeps_to_a_safe_policy_with_no_slack_and_reports_one_that_is_unsafe():
    def played(policy):
        return runs(constrained.dope(scale=0, safe_policy=policy), jaxucb.prepare(ring()), 160, 1)

    curves, status, policy = played(np.full((3, 2), 0.5))
    assert not status.any() and (policy == 0.5).all() and not curves["violation"].any()
    assert played(np.tile([0.25, 0.75], (3, 1)))[1] == jaxucb.Status.NOT_CONVERGED


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "scale", "kind", "episodes"),
    [
        ("opt_cmdp", 0.05, "strong_", 1000),
        ("opt_cmdp_bonus", 0.005, "strong_", 1000),
        ("opt_dual", 0.05, "", 2000),
        # Its steps are so small that its policy hardly moves in a shorter run.
        ("opt_primal_dual", 0.002, "", 32_000),
    ],
)
def test_regret_and_violation_are_sublinear(name, scale, kind, episodes):
    agent, environment = getattr(constrained, name)(scale=scale), jaxucb.prepare(media_buffer())

    @jax.jit
    def totals(points):
        def run(key):
            state = jaxucb.start(agent, environment, key, episodes=1, record=1)
            out = jaxucb.advance(agent, environment, state._replace(points=points), steps=2**30)
            return [out.metrics[kind + curve][-1] for curve in ("regret", "violation")], out.status

        return jax.lax.map(run, jax.random.split(KEY, 2))

    # The dual agents' steps depend on the length of the run, so these are two runs.
    (short, _), (long, status) = (
        totals(jnp.int32([10 * count])) for count in (episodes, 16 * episodes)
    )
    short, long = np.mean(short, 1), np.mean(long, 1)
    assert not status.any() and (long < 16**0.7 * abs(short)).all() and short[1] > 100


class Estimates(jaxucb.Observer):
    def report(self, scene, memory):
        evidence = scene.state.statistics.evidence(scene.spec, scene.step)
        return scene.state.plan.policy, evidence.reward, evidence.counts.probabilities


@pytest.mark.slow
def test_the_schedules_agree_until_they_choose_different_optima_of_one_program():
    # Untried pairs make optimal policies tie, and rounding, which depends on the schedule, chooses.
    problem, episodes, seeds = random_problem(2, "binding", staged=False), 32, 8
    mdp = problem.model(staged=False, noise="bernoulli").mdp
    model = constrained.ConstrainedMDP(mdp, problem.costs, problem.budget, cost_range=(0, 1))
    agent, environment = constrained.opt_cmdp(scale=0.05), jaxucb.prepare(model)
    # An episode's totals are at most H, and are rounded at each of H stages.
    rounding = H * H * np.finfo(np.float32).eps

    def played(schedule):
        options = {"record": episodes, "schedule": schedule, "observers": {"seen": Estimates()}}
        run = functools.partial(jaxucb.run, agent, environment, episodes=episodes, **options)
        out = jax.jit(jax.vmap(run))(jax.random.split(KEY, seeds))
        assert not out.status.any()
        return jax.tree.map(np.float64, (out.metrics, out.observed["seen"]))

    expected, (policies, rewards, counts) = played("sequential")
    for curves, (others, _, _) in map(played, ("lanes", "lockstep")):
        alike = np.logical_and.accumulate(abs(others - policies).max((2, 3, 4)) < 1e-3, axis=1)
        assert alike[:, 0].all() and alike[:, -1].any()
        for name, curve in expected.items():
            assert abs(curves[name] - curve)[alike].max() <= episodes * rounding
        for seed in np.flatnonzero(~alike[:, -1]):
            first = alike[seed].sum()
            seen = problem._replace(rewards=rewards[seed, first - 1])
            learner = Learner(seen, episodes, 0.05, 0.05, staged=False)
            learner.counts += counts[seed, first - 1]
            empirical, *box = learner.program("opt_cmdp", None)
            best = extended_program(empirical, *box)
            slack = empirical._replace(budget=empirical.budget + rounding)
            for policy in (policies[seed, first], others[seed, first]):
                value = extended_program(slack, *box, policy / policy.sum(-1, keepdims=True))
                assert value >= best - rounding


@pytest.mark.slow
def test_a_run_continues_in_its_own_model_only():
    agent, problem = constrained.opt_dual(scale=0.01), ring()
    state = jaxucb.start(agent, problem, KEY, episodes=100, record=4)
    half = jaxucb.advance(agent, problem, state, steps=303).state
    whole = jaxucb.advance(agent, problem, state, steps=600).metrics
    jax.tree.map(
        np.testing.assert_array_equal,
        jaxucb.advance(agent, problem, half, steps=297).metrics,
        whole,
    )
    for other in (ring(budget=2), problem._overwrite(costs=problem.costs / 2)):
        with pytest.raises(ValueError, match="model"):
            jaxucb.advance(agent, other, half, steps=6)


@pytest.mark.slow
def test_solved_waits_for_a_policy_that_is_good_and_nearly_within_the_budget():
    agent, stop = constrained.opt_cmdp_bonus(scale=0.01), jaxucb.Solved(epsilon=0.1)
    out = jaxucb.run(agent, ring(budget=1.5), KEY, episodes=10_000, stop=stop)
    value, costs = constrained.evaluate(ring(), out.policy)
    # Its early policies have no regret, but cost too much.
    assert out.stopped_at > 0 and value >= 0.9 and costs[0] <= 1.6


def test_an_agent_refuses_a_model_that_it_cannot_learn():
    two = random_problem(5, constraints=2).model()
    for agent, model, message in [
        (constrained.dope(), two, "dope takes one constraint, but this model has 2"),
        (constrained.opt_dual(), ring().mdp, "opt_dual needs a ConstrainedMDP, not MDP"),
        (constrained.dope(safe_policy=[0, 0]), ring(), r"policy must be \[S\] = \[3\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxucb.run(agent, model, KEY, episodes=1)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("opt_cmdp", {"delta": 1}),
        ("opt_cmdp_bonus", {"scale": -1}),
        ("opt_dual", {"rho": -1}),
        ("opt_primal_dual", {"step_scale": 0}),
        ("dope", {"safe_share": 1}),
        ("dope", {"safe_policy": "stay"}),
    ],
)
def test_a_bad_setting_is_named(name, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        getattr(constrained, name)(**setting)
