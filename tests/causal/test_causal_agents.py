import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxucb
from jaxucb import causal, factored, parts
from jaxucb.agents.ucbvi import HoeffdingBonus
from jaxucb.causal import CausalMDP, FactoredCausalMDP
from jaxucb.numerics.tables import Table
from jaxucb.testing import check_agent
from tests.x64 import x64

KEY, HORIZON, EPISODES = jax.random.key(0), 3, 40
AGENTS = {
    "c_ucbvi": causal.c_ucbvi(scale=1e-3),
    "cf_ucbvi": causal.cf_ucbvi(scale=0.03),
    "f_ucbvi": causal.f_ucbvi(scale=0.03),
    "causal_psrl": causal.causal_psrl(),
}


class Log(jaxucb.Observer):
    """Each step's state, action, parents and next state."""

    def init(self, scene):
        return Table.zeros((EPISODES * HORIZON, 4), jnp.int32)

    def after_step(self, scene, memory, seen):
        row = jnp.stack([seen.observation, seen.action, seen.info, seen.next_observation])
        return memory.set((seen.step,), row)

    def report(self, scene, memory):
        return memory.array


class QValues(jaxucb.Observer):
    def report(self, scene, memory):
        return scene.agent.estimates(scene.spec, scene.state, scene.step).q_values


def small_model(factor=1, offset=0, states=(0, 1, 2), actions=(0, 1, 2), values=(0, 1)):
    """Variables of 2 and 3 values; the first reads both. The options change units and numbers."""
    rng = np.random.default_rng(3)
    weights = rng.dirichlet(np.ones(2) / 2, (2, 3, 3))[np.ix_(range(2), states, actions, values)]
    first = rng.dirichlet(np.ones(2), (2, 3, 2))[np.ix_(range(2), states, values)]
    second = rng.dirichlet(np.ones(3), (3, 2))[np.ix_(states, values, states)]
    paid = np.array([[[0, 1], [2, 0], [6, 4]], [[1, 0], [4, 5], [7, 8]]]) / 8
    paid = factor * paid[np.ix_(range(2), states, values)] + offset
    transitions, start = [([0, 1], first), (1, second)], states.index(0)
    return FactoredCausalMDP(
        [2, 3], weights.reshape(6, 3, 2), transitions, [([0, 1], paid)], horizon=3, initial=start
    )


def reference_q_values(name, model, log, scale):
    """The docstrings' recursions in float64, from the steps before the last plan."""
    state, action, parents, after = log[:-HORIZON].T
    weights, steps = np.float64(model.parents), EPISODES * HORIZON
    cause, rewards = (
        (action, model.rewards) if name == "f_ucbvi" else (parents, model.parent_rewards)
    )
    causes = rewards.shape[1]

    def frequencies(rows, values, shape):
        counts = np.zeros(shape)
        np.add.at(counts, (rows, cause, values), 1)
        return counts / np.maximum(counts.sum(-1, keepdims=True), 1), counts.sum(-1)

    with np.errstate(divide="ignore"):
        if name == "c_ucbvi":
            rows, n = frequencies(state, after, (6, causes, 6))
            log_term = np.log(5 * 6 * HORIZON * EPISODES * causes * steps / 0.05)
            bonus = 7 * HORIZON * log_term * np.sqrt(6 / n)
        else:
            first, n = frequencies(state, after // 3, (6, causes, 2))
            second, m = frequencies(state % 3, after % 3, (3, causes, 3))
            second, m = second[np.arange(6) % 3], m[np.arange(6) % 3]
            rows = (first[..., None] * second[..., None, :]).reshape(6, causes, 6)
            bonus = sum(
                HORIZON / 2 * np.sqrt(2 * np.log(2**size * 2 * scope * causes * steps / 0.05) / k)
                for size, scope, k in ((2, 6, n), (3, 3, m))
            )
    values, stages = np.zeros(6), []
    for _ in range(HORIZON):
        u = np.minimum(HORIZON, np.float64(rewards) + rows @ values + scale * bonus)
        q_values = u if name == "f_ucbvi" else np.einsum("saz,sz->sa", weights, u)
        values = q_values.max(1)
        stages.insert(0, q_values)
    return np.array(stages)


@pytest.mark.parametrize(
    ("name", "scale"), [("c_ucbvi", 1e-3), ("cf_ucbvi", 0.03), ("f_ucbvi", 0.03)]
)
def test_plans_follow_the_formulas(name, scale):
    model = small_model()
    out = jaxucb.run(
        AGENTS[name],
        model,
        KEY,
        episodes=EPISODES,
        record=1,
        observers={"log": Log(), "q": QValues()},
    )
    q_values = reference_q_values(name, model, np.asarray(out.observed["log"][-1]), scale)
    assert (q_values < HORIZON).mean() > 0.5
    np.testing.assert_allclose(out.observed["q"][-1], q_values, 1e-5)
    chosen = np.take_along_axis(q_values, np.asarray(out.policy)[..., None], -1)[..., 0]
    np.testing.assert_allclose(chosen, q_values.max(-1), 1e-5)


def many_interventions():
    """State 0 allows one intervention, and state 1 has each of its interventions three times."""
    rng = np.random.default_rng(0)
    weights, available = rng.dirichlet(np.ones(4), (6, 30)), rng.random((6, 30)) < 0.8
    weights[1], available[0] = np.tile(weights[1, :10], (3, 1)), np.arange(30) == 7
    rows, rewards = rng.dirichlet(np.ones(6), (6, 4)), rng.random((6, 4))
    return CausalMDP(weights, rows, rewards, horizon=3, available=available)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("c_ucbvi", marks=pytest.mark.quick),
        pytest.param("causal_psrl", marks=pytest.mark.slow),
    ],
)
def test_skipping_searches_changes_no_plan(name):
    class Policies(jaxucb.Observer):
        def report(self, scene, memory):
            return scene.agent.policy(scene.spec, scene.state), scene.state.plan.values

    agent, options = AGENTS[name], {"episodes": 300, "record": 300, "observers": {"": Policies()}}
    plain = agent.replace(planner=parts.BackwardInduction(cap=agent.planner.cap))
    ours, theirs = (jaxucb.run(x, many_interventions(), KEY, **options) for x in (agent, plain))
    np.testing.assert_array_equal(ours.observed[""][0], theirs.observed[""][0])
    np.testing.assert_allclose(ours.observed[""][1], theirs.observed[""][1], 1e-5)
    assert np.isfinite(ours.state.agent.plan.policy.ceilings[:, 2:]).all()


@pytest.mark.slow
def test_kept_searches_pass_the_agents_checks_and_run_in_float64():
    check_agent(AGENTS["c_ucbvi"], many_interventions())
    with x64():
        run = functools.partial(jaxucb.run, AGENTS["c_ucbvi"], many_interventions(), episodes=100)
        kept, searched = (run(KEY, schedule=name) for name in ("sequential", "lockstep"))
        assert kept.regret.dtype == np.float64
        np.testing.assert_allclose(kept.regret, searched.regret, 1e-12)


@pytest.mark.quick
def test_with_the_identity_for_parents_c_ucbvi_is_ucbvi():
    river = jaxucb.envs.river_swim(4, horizon=8)
    identity = np.tile(np.eye(2), (4, 1, 1))
    model = CausalMDP(identity, river.transitions, river.rewards, horizon=8, initial=river.initial)
    steps = 8 * 500
    ratio = 2 * np.log(40 * steps**2 / 0.05) / np.log(40 * steps / 0.05)
    ours = jaxucb.run(causal.c_ucbvi(scale=1e-3), model, KEY, steps=steps)
    theirs = jaxucb.run(jaxucb.ucbvi_ch(scale=1e-3 * ratio), river, KEY, steps=steps)
    assert ours.visits.min() > 0
    np.testing.assert_array_equal(ours.visits, theirs.visits)
    np.testing.assert_allclose(ours.regret, theirs.regret, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_units_change_no_run_and_numbering_no_mean(name):
    variants = [
        small_model(),
        small_model(factor=1 / 64),
        small_model(factor=32, offset=-1024),
        small_model(states=(2, 0, 1), actions=(1, 2, 0), values=(1, 0)),
    ]
    run = functools.partial(jaxucb.run, AGENTS[name], episodes=60, record=2)
    models = jax.tree.map(lambda *tables: jnp.stack(tables), *variants)
    out = jax.jit(jax.vmap(jax.vmap(run, (None, 0)), (0, None)))(models, jax.random.split(KEY, 200))
    regret = np.asarray(out.regret[..., -1])
    for variant, factor in ((1, 1 / 64), (2, 32)):
        same = np.isclose(regret[variant] / factor, regret[0], rtol=5e-3, atol=1e-3)
        # The flat mean rewards, which only f_ucbvi reads, round in other units.
        assert same.mean() > 0.9 if name == "f_ucbvi" else same.all()
    error = np.hypot(regret[0].std(), regret[3].std()) / np.sqrt(200)
    assert abs(regret[0].mean() - regret[3].mean()) < 4 * error
    assert growth(out.regret[0, :, 0], regret[0] - out.regret[0, :, 0]) < -4
    assert regret[0].mean() < 60 * uniform_loss(models)[0]


def test_agents_refuse_models_without_their_structure():
    model, river = small_model(), jaxucb.envs.river_swim(3, horizon=2)
    flat = CausalMDP(model.parents, model.parent_transitions, model.parent_rewards, horizon=2)
    cases = [
        ("c_ucbvi", river, "needs a CausalMDP, not MDP"),
        ("cf_ucbvi", flat, "needs a FactoredCausalMDP, not CausalMDP"),
        ("cf_ucbvi", factored.sysadmin(2, horizon=2), "needs a FactoredCausalMDP, not Factored"),
        ("f_ucbvi", river, "or a FactoredMDP, not MDP"),
        ("causal_psrl", model.replace(horizon=None), "causal_psrl is episodic"),
    ]
    for name, problem, message in cases:
        with pytest.raises(ValueError, match=message):
            jax.eval_shape(functools.partial(jaxucb.start, AGENTS[name], problem, steps=2), KEY)
    with pytest.raises(ValueError, match="FactoredBonus does not fit OverParents"):
        causal.OverParents(AGENTS["cf_ucbvi"].outlook)


@pytest.mark.slow
def test_a_tabular_bonus_becomes_causal_and_passes_the_agents_checks():
    outlook, counts = causal.OverParents(HoeffdingBonus(0.05, 1e-3)), causal.ParentCounts()
    check_agent(
        parts.ModelBased(outlook, parts.BackwardInduction(), estimator=counts), small_model()
    )


@functools.cache
def benchmark(seeds, **sizes):
    draw = functools.partial(causal.random_model, **sizes)
    return jax.jit(jax.vmap(draw))(jax.random.split(KEY, seeds))


@jax.jit
def final_regrets(agent, models):
    keys = jax.random.split(jax.random.key(1), len(models.initial))
    run = functools.partial(jaxucb.run, agent, episodes=5000, record=1)
    return jax.vmap(run)(models, keys).regret[:, 0]


def growth(before, after):
    """The mean of paired differences, in standard errors."""
    differences = np.float64(after) - np.float64(before)
    return differences.mean() / differences.std(ddof=1) * np.sqrt(len(differences))


# On the benchmark these scales make each bonus about 1 / sqrt(n).
MATCHED = {
    "UCBVI": jaxucb.ucbvi_ch(scale=1.4e-3),
    "F-UCBVI": causal.f_ucbvi(scale=2.2e-2),
    "C-UCBVI": causal.c_ucbvi(scale=3.6e-4),
    "CF-UCBVI": causal.cf_ucbvi(scale=2.2e-2),
}


@pytest.mark.slow
def test_the_order_on_the_benchmark_is_the_papers():
    models = benchmark(10)
    regrets = [final_regrets(agent, models) for agent in MATCHED.values()]
    assert all(growth(better, worse) > 3 for worse, better in itertools.pairwise(regrets))


def uniform_loss(models):
    """What uniform play loses in an episode of each model, in float64."""
    rewards, rows = np.float64(models.rewards), np.float64(models.transitions)
    best = uniform = np.zeros(rewards.shape[:2])
    for _ in range(models.horizon):
        best = (rewards + np.einsum("msat,mt->msa", rows, best)).max(-1)
        uniform = (rewards + np.einsum("msat,mt->msa", rows, uniform)).mean(-1)
    return (best - uniform)[:, 0]


@pytest.mark.slow
@pytest.mark.parametrize("name", MATCHED)
def test_only_the_baselines_pay_for_27_times_the_interventions(name):
    """The best of more random interventions is better, which raises the price of every mistake.

    So the benchmark's regrets are measured in episodes of uniform play. With 27 copies of each of
    the 8 interventions the problem itself is the same, and so should a causal agent's run be.
    """
    agent, (few, many) = MATCHED[name], (benchmark(20, values=m, horizon=2) for m in (2, 6))
    before, after = (final_regrets(agent, models) for models in (few, many))
    change = growth(before / uniform_loss(few), after / uniform_loss(many))
    assert change < 3 if name.startswith("C") else change > 3
    if name.startswith("C"):
        repeated = ("transitions", "rewards", "transition_rewards", "available", "parents")
        copies = few._overwrite(**{x: jnp.repeat(getattr(few, x), 27, axis=2) for x in repeated})
        # Rounding can turn a near-tie, after which two runs part.
        assert np.median(abs(final_regrets(agent, copies) / before - 1)) < 1e-4
