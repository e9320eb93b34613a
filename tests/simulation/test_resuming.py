import jax
import numpy as np
import pytest

import jaxucb
from jaxucb import causal, multitask, pomdp
from jaxucb.multitask import Curriculum, InOrder, NextOnSuccess, TaskSequence
from jaxucb.simulation.checksums import checksum, disagree
from tests.agents.streams import random_mdp

KEY, AGENT = jax.random.key(0), jaxucb.uniform()
FIRST, SECOND, THIRD = (random_mdp(3, 2, seed, horizon=3) for seed in range(3))


def parents_in_order(order):
    """The same flat model, whichever way the parents' values are numbered."""
    weights = np.tile([[0.75, 0.25], [0.5, 0.5]], (2, 1, 1))
    rows, rewards = np.tile(np.eye(2), (2, 1, 1)), np.eye(2)
    return causal.CausalMDP(weights[..., order], rows[:, order], rewards[:, order], horizon=3)


RIVALS = {
    "pomdp": lambda: [pomdp.tiger(accuracy, horizon=3) for accuracy in (0.85, 0.851)],
    "causal": lambda: [parents_in_order(order) for order in ([0, 1], [1, 0])],
    "sequence": lambda: [
        TaskSequence([FIRST, SECOND], episodes_per_task=[2, 8]),
        TaskSequence([SECOND, FIRST], episodes_per_task=[2, 8]),
        TaskSequence([FIRST, SECOND], episodes_per_task=[8, 2]),
    ],
    "curriculum": lambda: [
        Curriculum([FIRST, SECOND], NextOnSuccess(2)),
        Curriculum([THIRD, SECOND], NextOnSuccess(2)),
        Curriculum([FIRST, SECOND], NextOnSuccess(3)),
    ],
}


@pytest.mark.parametrize(
    "family", ["pomdp", *(pytest.param(name, marks=pytest.mark.slow) for name in [*RIVALS][1:])]
)
def test_a_run_goes_on_in_a_copy_of_its_model_and_in_no_other_of_its_shape(family):
    own, *others = RIVALS[family]()
    state = jaxucb.start(AGENT, own, KEY, episodes=10)
    state = jaxucb.advance(AGENT, own, state, episodes=4).state
    assert jaxucb.advance(AGENT, RIVALS[family]()[0], state, episodes=6).state.finished
    for other in others:
        with pytest.raises(ValueError, match="another model"):
            jaxucb.advance(AGENT, other, state, episodes=6)


def test_a_checksum_forgives_rounding_and_notices_one_entry_or_setting():
    lock = multitask.lock_curriculum(KEY, teacher=InOrder(5))
    own, rows = jax.jit(checksum)(lock), np.asarray(lock.tasks.transitions)

    def differs(**tables):
        return disagree(
            own, jax.jit(checksum)(lock._overwrite(tasks=lock.tasks._overwrite(**tables)))
        )

    roundings = np.random.default_rng(0).integers(-2, 3, rows.shape) * np.finfo(np.float32).eps
    assert not differs(transitions=np.float32(rows * (1 + roundings)))
    moved = rows.copy()
    moved[7, 3, 0] = np.roll(moved[7, 3, 0], 1)
    assert differs(transitions=moved)
    assert disagree(own, jax.jit(checksum)(lock.replace(teacher=InOrder(6))))
    assert not disagree(np.nan * own, own)
