"""Meta-learning: PSRL that learns its prior from the earlier tasks of a sequence."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxucb.agents import psrl
from jaxucb.agents.protocol import Agent
from jaxucb.arrays import TableLike
from jaxucb.multitask.counts import Counts, counts_of, require_countable
from jaxucb.multitask.environment import SequenceSpec
from jaxucb.multitask.fitting import RewardPriorName, check_fit_options, maximise
from jaxucb.multitask.mixture import Candidates
from jaxucb.multitask.model import length_of, member
from jaxucb.multitask.prior import Prior, default_prior
from jaxucb.multitask.task_by_task import TaskByTask, TaskState
from jaxucb.numerics.batching import batched_cond
from jaxucb.typing import Count, Key, Scalar


def _task_counts(spec: SequenceSpec, state: TaskState) -> Counts:
    """The counts of the task that PSRL has just played."""
    steps = length_of(spec.task_steps, state.task)
    return counts_of(state.learner.statistics.evidence(spec.of_task(state.task), steps))


class MetaPosterior(NamedTuple):
    """The logs of the candidates' posterior weights, and the one drawn for the current task."""

    log_weights: Float[Array, " priors"]
    prior: Prior


class MetaPSRL(TaskByTask):
    """The agent of `meta_psrl`."""

    candidates: Candidates

    def first(self, spec: SequenceSpec) -> MetaPosterior:
        self.candidates.priors.require_fits(spec)
        return MetaPosterior(self.candidates.log_weights, member(self.candidates.priors, 0))

    def carry(self, spec: SequenceSpec, state: TaskState, key: Key) -> MetaPosterior:
        before = self.candidates.replace(log_weights=state.carried.log_weights)
        after = before.given(_task_counts(spec, state))
        return MetaPosterior(after.log_weights, after.draw(key))

    def learner(self, carried: MetaPosterior) -> Agent:
        return self.agent.replace(outlook=carried.prior.outlook())


class History(NamedTuple):
    """Each finished task's counts, the latest prior, and whether every fit so far converged."""

    counts: Counts
    prior: Prior
    converged: Bool[Array, ""]


class EmpiricalBayes(TaskByTask):
    """The agent of `empirical_bayes_psrl`. Before any fit, its rewards are Beta(1, `failures`)."""

    spread: Scalar
    iterations: Count
    failures: Scalar

    def first(self, spec: SequenceSpec) -> History:
        require_countable(spec)
        rows = jnp.zeros((spec.tasks, spec.states, spec.actions, spec.states), spec.dtype)
        prior = default_prior(spec.states, spec.actions, self.failures, spec.dtype)
        return History(Counts(rows, rows[..., 0]), prior, jnp.array(True))

    def carry(self, spec: SequenceSpec, state: TaskState, key: Key) -> History:
        history, seen, finished = state.carried, _task_counts(spec, state), state.task + 1
        counts = jax.tree.map(lambda old, new: old.at[state.task].set(new), history.counts, seen)

        def refit(old: History) -> History:
            fit = maximise(counts, self.spread, self.iterations, self.failures)
            return History(counts, fit.prior, old.converged & fit.converged)

        due = seen.transitions.any() & (finished & (finished - 1) == 0)
        return batched_cond(due, refit, history._replace(counts=counts))

    def learner(self, carried: History) -> Agent:
        return self.agent.replace(outlook=carried.prior.outlook())

    def converged(self, state: TaskState) -> Bool[Array, ""]:
        return super().converged(state) & state.carried.converged


def meta_psrl(priors: Sequence[Prior], *, weights: TableLike | None = None) -> MetaPSRL:
    """Meta-Thompson sampling (Kveton et al., 2021), for tasks that all come from one of `priors`.

    Before each task it draws prior c, whose weight is w_c, with

        P(c) proportional to w_c exp(sum over earlier tasks of log_evidence(priors[c], counts)),

    and plays that task by `psrl` with it. The paper is about bandits, and bounds the Bayes regret
    for Gaussian ones. Here tasks are MDPs.

    Args:
        priors: a list, all of the tasks' size.
        weights: their relative probabilities before any task; equal by default.

    Returns:
        An agent for a `TaskSequence`.

    Example:
        >>> from jaxucb import multitask
        >>> rows = np.ones((3, 2, 3))
        >>> priors = [multitask.Prior(rows, 1, 9), multitask.Prior(rows, 9, 1)]
        >>> tasks = multitask.draw_tasks(jax.random.key(0), priors[1], 3, horizon=5)
        >>> sequence = multitask.TaskSequence(tasks, episodes_per_task=50)
        >>> out = jaxucb.run(multitask.meta_psrl(priors), sequence, jax.random.key(1), episodes=150)
        >>> int(out.state.agent.carried.log_weights.argmax())
        1

    References:
        Kveton et al., "Meta-Thompson Sampling", 2021. <https://arxiv.org/abs/2102.06129>
    """
    return MetaPSRL(psrl(), Candidates(priors, weights))


def empirical_bayes_psrl(
    *, spread: Scalar = 2.0, iterations: Count = 300, reward_prior: RewardPriorName = "optimistic"
) -> EmpiricalBayes:
    """PSRL that learns its prior from its own earlier tasks.

    It plays the first task with the prior from which `fit_prior` starts. After 1, 2, 4, 8, ...
    tasks it calls `fit_prior` on the counts of them all, and plays on with the result. It follows
    no one paper, and no regret bound is known for it.

    Args:
        spread: as for `fit_prior`; a larger one trusts the counts more.
        iterations: the number of steps in each fit.
        reward_prior: the Beta prior to start from, as for `fit_prior`.

    Returns:
        An agent for a `TaskSequence`.

    Example:
        >>> river = jaxucb.envs.river_swim(3, horizon=6)
        >>> twice = jaxucb.multitask.TaskSequence([river, river], episodes_per_task=100)
        >>> agent = jaxucb.multitask.empirical_bayes_psrl()
        >>> first, both = jaxucb.run(agent, twice, jax.random.key(0), episodes=200, record=2).regret
        >>> bool(both - first < first)
        True
    """
    return EmpiricalBayes(psrl(), *check_fit_options(spread, iterations, reward_prior))
