"""What was seen in a task, as far as a prior's likelihood depends on it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxucb.agents.parts import Evidence, Statistics
from jaxucb.agents.protocol import Agent, Spec, Transition
from jaxucb.checks import check_key
from jaxucb.mdp import MDP
from jaxucb.multitask.model import Tasks, stacked
from jaxucb.simulation import Observer, Scene, run
from jaxucb.typing import Key


class Counts(NamedTuple):
    """One task's experience or, with a leading axis, that of several.

    Attributes:
        transitions: [S, A, S] counts.
        successes: [S, A] sums of the rewards, with `reward_range` mapped to [0, 1].
    """

    transitions: Float[Array, "*tasks S A S"]
    successes: Float[Array, "*tasks S A"]


def require_countable(spec: Spec) -> None:
    """Raise `ValueError` unless Dirichlet rows and Beta rewards can describe the model."""
    if spec.staged or spec.noise == "gaussian":
        raise ValueError(
            "a Prior has Dirichlet rows and Beta rewards that all stages share, so the model can "
            "have neither staged tables nor Gaussian noise"
        )


def counts_of(evidence: Evidence) -> Counts:
    """The counts behind an agent's evidence."""
    require_countable(evidence.spec)
    return Counts(evidence.counts.probabilities, evidence.visits * jnp.clip(evidence.reward, 0, 1))


class Counter(Observer):
    """An observer that reports the `Counts` of the run so far, whatever the agent."""

    def init(self, scene: Scene) -> Statistics:
        return Statistics.empty(scene.spec)

    def after_step(self, scene: Scene, memory: Statistics, transition: Transition) -> Statistics:
        return memory.record(scene.spec, transition)

    def report(self, scene: Scene, memory: Statistics) -> Counts:
        return counts_of(memory.evidence(scene.spec, scene.step))


def experience(
    agent: Agent, tasks: Tasks, key: Key, *, steps: int | None = None, episodes: int | None = None
) -> Counts:
    """Run an agent separately in each of several tasks, and count what it sees.

    Args:
        agent: any tabular agent.
        tasks: a list or a batch of MDPs of one size.
        key: the runs' randomness.
        steps: the length of each run.
        episodes: the same in episodes, in place of `steps`.

    Returns:
        [tasks, S, A, S] transitions and [tasks, S, A] successes. Those of an unsound run are NaN.
    """
    tasks = stacked(tasks)

    def in_task(task: MDP, key: Key) -> Counts:
        observers = {"counts": Counter()}
        out = run(agent, task, key, steps=steps, episodes=episodes, record=1, observers=observers)
        sound = jnp.isfinite(out.regret[-1])
        return jax.tree.map(lambda rows: jnp.where(sound, rows[0], jnp.nan), out.observed["counts"])

    return jax.vmap(in_task)(tasks, jax.random.split(check_key(key), len(tasks.initial)))
