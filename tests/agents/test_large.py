"""Models above 256 states, in which posteriors and boxes keep only the successors seen."""

import functools

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxucb
from jaxucb.agents.parts import Statistics
from jaxucb.agents.parts.dirichlet import draw_rows
from jaxucb.agents.parts.hubs import by_part
from jaxucb.agents.parts.sparse import SparseKernel
from jaxucb.agents.parts.supports import counted_maximum
from jaxucb.agents.protocol import declared_spec
from jaxucb.numerics.jaxprs import nested_equations
from jaxucb.sweeps.checkpoints import migrations
from jaxucb.sweeps.pytrees import named_leaves
from tests.agents import streams

S, A, STEPS = 260, 2, 6000
HUBS = (0, 1), (7, 0)
STORAGE = {
    "dense": {},
    "hubs": {"successors": 3, "hubs": 3},
    "slots": {"successors": 12},
}
"""Ways to store one experience: most pairs have up to 3 successors, and two have 12."""


def spec_for(horizon=None, states=S, **storage):
    options = {"reward_range": (0, 1), "noise": None, "reward_std": None, "available": None}
    return declared_spec(states, A, jnp.int32(STEPS), horizon=horizon, **options).replace(**storage)


@functools.cache
def experience():
    """Visits that range from none to hundreds."""
    rng = np.random.default_rng(0)
    support, widths = rng.integers(S, size=(S, A, 12)), rng.integers(1, 4, (S, A))
    for pair in HUBS:
        support[pair], widths[pair] = rng.choice(S, 12, replace=False), 12
    state, action = np.int32(S * rng.random(STEPS) ** 4), rng.integers(A, size=STEPS)
    successor = support[state, action, rng.integers(widths[state, action])]
    reward, step = np.float32(rng.random((S, A)))[state, action], np.arange(STEPS)
    state, action, successor, stage, step = np.int32([state, action, successor, 0 * step, step])
    return jaxucb.Transition(state, action, reward, successor, stage, step)


@functools.cache
def counted(storage):
    spec = spec_for(**STORAGE[storage])

    def record(statistics, transition):
        return statistics.record(spec, transition), None

    return spec, jax.lax.scan(record, Statistics.empty(spec, sparse=True), experience())[0]


@functools.cache
def evidence_of(storage):
    return jax.jit(lambda spec, statistics: statistics.evidence(spec, STEPS))(*counted(storage))


def true_counts():
    counts, seen = np.zeros((S, A, S)), experience()
    np.add.at(counts, (seen.observation, seen.action, seen.next_observation), 1)
    return counts


# Drawn from 60 levels, so that many values tie.
VALUES = np.float32(np.random.default_rng(1).choice(np.random.default_rng(2).normal(size=60), S))


@pytest.mark.quick
@pytest.mark.parametrize("storage", ["hubs", "slots"])
def test_counts_are_exact_however_they_are_stored(storage):
    counts, expected = evidence_of(storage).counts, true_counts()
    assert all((expected[pair] > 0).sum() > 3 for pair in HUBS)
    table, row = jax.jit(lambda counts: (counts.probabilities, counts.of_state(7)))(counts)
    np.testing.assert_array_equal(table, expected)
    np.testing.assert_array_equal(row, expected[7].T)


@pytest.mark.parametrize(
    "agent",
    [
        jaxucb.psrl(),
        jaxucb.ucrl2(scale=0.01),
        jaxucb.epsilon_greedy(),
        pytest.param(jaxucb.opsrl(samples=2, inflation=3), marks=pytest.mark.slow),
        pytest.param(jaxucb.ucrl3(scale=0.1), marks=pytest.mark.slow),
        pytest.param(jaxucb.scal(scale=0.01), marks=pytest.mark.slow),
        pytest.param(jaxucb.ucrl_v(scale=0.1), marks=pytest.mark.slow),
        pytest.param(jaxucb.kl_ucrl(scale=1e-3), marks=pytest.mark.slow),
    ],
    ids=lambda agent: agent.name,
)
def test_storage_does_not_change_a_backup(agent):
    @jax.jit
    def backed_up(evidence):
        return agent.outlook.backup(evidence, jax.random.key(0))(jnp.int32(0), VALUES)

    expected = backed_up(evidence_of("dense"))
    for storage in "hubs", "slots":
        np.testing.assert_allclose(backed_up(evidence_of(storage)), expected, atol=3e-5)


@pytest.mark.parametrize("scale", [0, 1e-4, 0.02, 1])
def test_a_box_by_slot_matches_a_linear_program(scale):
    sets = jaxucb.ucrl2b(scale=scale).outlook
    found = box_maxima(sets, evidence_of("hubs"))
    _, lower, upper = jax.jit(type(sets).bounds)(sets, evidence_of("dense"))
    ends = np.float64([lower.probabilities, upper.probabilities])
    for pair in [*HUBS, (0, 0), (1, 0), (3, 1), (20, 0), (100, 1), (S - 1, 0)]:
        best = optimize.linprog(-VALUES, A_eq=np.ones((1, S)), b_eq=[1], bounds=ends[:, *pair].T)
        assert found[pair] == pytest.approx(-best.fun, abs=1e-5)


@jax.jit
def box_maxima(sets, evidence):
    return by_part(lambda box, values: box.maximum(values))(sets.intervals(evidence)[1], VALUES)


@pytest.mark.slow
def test_selection_keeps_as_many_states_however_they_are_stored():
    kept = np.random.default_rng(0).integers(60, size=(S, A), dtype=np.int32)

    @jax.jit
    def selected(evidence):
        box = jaxucb.ucrl3(scale=0.05).outlook.intervals(evidence)[1]
        return counted_maximum(box, VALUES, jnp.full((S, A), 3.0), kept)

    (best, added), (expected, dense_added) = map(selected, map(evidence_of, ("hubs", "dense")))
    np.testing.assert_allclose(best, expected, atol=3e-5)
    np.testing.assert_array_equal(added, dense_added)
    assert (added == kept).any()
    assert (added > kept).any()


@pytest.mark.parametrize("seen", [(0, 0, 0), (1, 0, 0), (5, 1, 2)])
def test_draws_are_those_of_a_dense_dirichlet(seen):
    # Every pair has the same counts, so the rows of one draw are a sample.
    actions, states = 80, np.array([3, 50, 51])
    slots = (np.tile(np.array(x)[:, None], S * actions) for x in (seen, states))
    counts = SparseKernel(np.float32(next(slots)), np.uint32(next(slots)), (S, actions))
    ours = np.float64(drawn(counts)).reshape(-1, S)
    parameters = np.full(S, 1 / S)
    parameters[states] += seen
    theirs = np.random.default_rng(0).dirichlet(parameters, len(ours))
    np.testing.assert_allclose(ours.sum(-1), 1, atol=1e-5)
    values = np.random.default_rng(0).normal(size=S)
    for statistic in (
        lambda p: p @ values,
        lambda p: p.max(-1),
        lambda p: np.sort(p)[:, -6].clip(1e-6),
        lambda p: p[:, 3].clip(1e-6),
        lambda p: p[:, 100:].sum(-1).clip(1e-6, 1 - 1e-5),
        lambda p: (p > 1e-5).sum(-1),
    ):
        assert stats.ks_2samp(statistic(ours), statistic(theirs)).pvalue > 1e-3
    assert abs(np.corrcoef(ours[1:] @ values, ours[:-1] @ values)[0, 1]) < 0.03


@jax.jit
def drawn(counts):
    return draw_rows(counts, jnp.ones(counts.pairs), jax.random.key(0)).probabilities


def largest_array(jaxpr):
    made = (var.aval for each in nested_equations(jaxpr.eqns) for var in each.outvars)
    return max(getattr(array, "size", 0) for array in made)


EPISODIC = "psrl", "opsrl", "mvp", "epsilon_greedy", "ucbvi_bf", "euler", "rlsvi"
CONTINUING = "tsde", "ucrl2b", "ucrl3", "scal", "kl_ucrl", "ucrl_v", "e3", "imed_rl", "mbie_eb"


@pytest.mark.parametrize("name", EPISODIC + CONTINUING)
def test_no_table_has_a_size_of_states_squared(name):
    agent, states = getattr(jaxucb, name)(), 100_000
    spec = spec_for(3 if name in EPISODIC else None, states, successors=3, hubs=2, side=1.0)

    def plan_and_step(now, transition):
        state = agent.plan(spec, agent.update(spec, agent.init(spec), transition), now)
        return agent.act(spec, state, now), agent.policy(spec, state)

    first = jax.tree.map(lambda column: column[0], experience())
    assert largest_array(jax.make_jaxpr(plan_and_step)(streams.now(), first).jaxpr) < 300 * states


def ring_with_a_hub(**options):
    """A sparse model whose first action in state 0 can lead anywhere."""
    rng = np.random.default_rng(0)
    transitions = np.zeros((S, A, S))
    for state, action in np.ndindex(S, A):
        transitions[state, action, [0, 1 + (state + action) % (S - 1)]] = rng.dirichlet([1, 1])
    transitions[0, 0] = rng.dirichlet(np.ones(S))
    entries, rewards = np.nonzero(transitions), rng.random((S, A))
    rewards[0] = 1, 0
    return jaxucb.from_entries(
        *entries, transitions[entries], rewards, states=S, actions=A, sparse=True, **options
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "horizon", "schedule"),
    [
        (jaxucb.psrl(), 10, "sequential"),
        (jaxucb.mvp(scale=1e-5), 10, "lockstep"),
    ],
    ids=["psrl", "mvp"],
)
def test_a_run_is_the_same_with_a_hub_as_with_dense_counts(agent, horizon, schedule):
    mdp = ring_with_a_hub(horizon=horizon)
    solved = jaxucb.prepare(mdp), jaxucb.prepare(mdp.dense())
    assert [(one.spec(0).successors, one.spec(0).hubs) for one in solved] == [(2, 1), (None, 0)]
    sparse, dense = (
        jaxucb.run(agent, one, jax.random.key(0), steps=300, schedule=schedule) for one in solved
    )
    assert sparse.converged
    assert sparse.visits[0, 0] > 10
    np.testing.assert_array_equal(sparse.visits, dense.visits)


def test_dense_counts_that_cannot_fit_are_refused():
    with pytest.raises(ValueError, match=r"counts every next state.*too large"):
        jaxucb.psrl(concentration=1.0).init(spec_for(3, 100_000, successors=3))


def test_batches_are_swapped_alike_however_they_are_stored():
    estimator = jaxucb.mvp().estimator

    @jax.jit
    def batches(spec, stream):
        def learn(statistics, transition):
            return estimator.update(spec, statistics, transition, None), None

        def episode(statistics, part):
            return estimator.before_plan(spec, jax.lax.scan(learn, statistics, part)[0], 0), None

        parts = jax.tree.map(lambda column: column.reshape(100, -1), stream)
        statistics = jax.lax.scan(episode, estimator.init(spec, sparse=True), parts)[0]
        return statistics.evidence(spec, 0).counts.weights

    dense, hubs = (batches(spec_for(**STORAGE[name]), experience()) for name in ("dense", "hubs"))
    np.testing.assert_array_equal(hubs, dense)


@pytest.mark.parametrize("old", ["dense", "slots"])
def test_saved_counts_move_to_todays_storage(old):
    def leaves(storage):
        return named_leaves({"statistics": counted(storage)[1]})

    rows = {path: np.asarray(leaf)[None] for path, leaf in leaves(old).items()}
    moved = migrations.upgrade_state(rows | {"progress.step": [0]}, 1, leaves("hubs"))
    spec, like = counted("hubs")
    statistics = jax.tree.unflatten(
        jax.tree.structure(like), [jnp.asarray(moved[path][0]) for path in leaves("hubs")]
    )
    counts = jax.jit(lambda s: s.evidence(spec, 0).counts.probabilities)(statistics)
    np.testing.assert_array_equal(counts, true_counts())
