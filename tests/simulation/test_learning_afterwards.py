"""Q-learners whose updates of an episode are made side by side, and those whose cannot be."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxucb
from jaxucb.numerics.tables import Table
from jaxucb.simulation.interaction import reference_run
from jaxucb.simulation.loop import Loop
from jaxucb.testing.programs import unoptimised_jit
from tests.agents import streams

HORIZON = 5
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def model():
    return jaxucb.prepare(streams.random_mdp(horizon=HORIZON, noise="bernoulli"))


def learns_afterwards(agent, model, **observers):
    found = []

    def ask(model):
        state = jaxucb.start(agent, model, KEY, episodes=9, observers=observers)
        loop = Loop(agent, model, state.seed, state.points, state.observers, None)
        found.append(loop.learns_afterwards(state.progress))

    jax.eval_shape(ask, model)
    return found[0]


def learner(blank, remember):
    class Learner(jaxucb.parts.Incremental):
        def blank(self, spec):
            return blank

        def revise(self, spec, memory, visit):
            memory, count = remember(memory, *visit.pair)
            return memory, visit.reward + visit.next_value + 1 / (1.0 + count)

    return Learner()


def counting(written, read):
    def remember(table, *pair):
        return table.add(written(*pair), 1), table.get(read(*pair))

    return learner(Table.zeros((HORIZON, 9), jnp.int32), remember)


def here(stage, state, action):
    return stage, state


@pytest.mark.quick
@pytest.mark.parametrize("name", ["q_ucb", "ucbmq", "randql", "q_early_settled"])
def test_each_q_learner_does(name, model):
    assert learns_afterwards(getattr(jaxucb, name)(), model)


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (counting(here, here), True),
        (counting(here, lambda h, s, a: (h + 1, s)), True),
        (counting(here, lambda h, s, a: (h - 1, s)), False),
        (counting(here, lambda h, s, a: (0, s)), False),
        (counting(lambda h, s, a: (h + 1, s), here), False),
        (counting(lambda h, s, a: (a, s), lambda h, s, a: (a, s)), False),
        (learner(Table.zeros((2, 9), int), lambda t, h, s, a: (t.add((h, s), 1), 0)), False),
        (learner(Table.zeros((9,), int), lambda t, h, *_: (t.add((h,), 1), t.array.sum())), False),
        (learner(jnp.int32(0), lambda n, *_: (n + 1, n)), False),
    ],
)
def test_a_rule_does_only_if_it_keeps_to_its_stage(agent, expected, model):
    assert learns_afterwards(agent, model) == expected


@pytest.mark.parametrize("seen", [lambda table: table, jnp.sum])
def test_an_observer_of_the_tables_sees_each_update(seen, model):
    class Watcher(jaxucb.Observer):
        def init(self, scene):
            return seen(scene.state.q_values.array)

        def after_step(self, scene, memory, transition):
            return self.init(scene)

        def report(self, scene, memory):
            return memory.sum()

    assert not learns_afterwards(jaxucb.q_ucb(), model, watcher=Watcher())


@pytest.mark.quick
def test_the_run_is_the_plain_loops_however_it_is_cut(model):
    agent, steps = jaxucb.q_ucb(scale=0.01), 12 * HORIZON
    advance = unoptimised_jit(
        lambda state, steps: jaxucb.advance(agent, model, state, steps=steps, schedule="lockstep")
    )
    whole = cut = jaxucb.start(agent, model, KEY, steps=steps)
    whole = advance(whole, steps).state
    for length in (3, 1, 8, 21, steps - 33):
        cut = advance(cut, length).state
    jax.tree.map(np.testing.assert_array_equal, cut.agent, whole.agent)

    visits = np.zeros(whole.agent.visits.array.shape, int)
    for seen in reference_run(agent, model, KEY, steps):
        visits[seen.stage, seen.observation, seen.action] += 1
    np.testing.assert_array_equal(whole.agent.visits.array, visits)
