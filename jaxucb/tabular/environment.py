"""An `MDP` as an environment."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxucb import planning
from jaxucb.agents.protocol import Spec, spec_of
from jaxucb.agents.resolution import check_resolution, unresolved_spread
from jaxucb.mdp import MDP
from jaxucb.numerics.sums import two_sum
from jaxucb.simulation import Solver, solver_for
from jaxucb.simulation.environment import Outcome
from jaxucb.sparse.model import SparseMDP
from jaxucb.tabular.reachability import warn_if_trivial
from jaxucb.tabular.regret import FiniteEnvironment, OptimalGain
from jaxucb.tabular.sampling import Pair, Sampler, count_storage, pair_at, sparse_successors
from jaxucb.tabular.suboptimality import Policy, policy_suboptimality
from jaxucb.typing import CompilerOptions, Key

_MOST_UNOPTIMISED = 2**17


class TabularEnvironment(FiniteEnvironment):
    """An `MDP`, its exact solution, and its distributions as tables to sample from.

    Attributes:
        residual: without resets, that of `OptimalGain`.
    """

    model: MDP
    sampler: Sampler
    residual: Float[Array, " S"] | None

    @classmethod
    def solver(cls, mdp: MDP) -> Solver:
        """What makes this kind of environment from a model like `mdp`."""
        check_model(mdp)
        warn_if_trivial(mdp)
        # Optimising the average-reward solver takes a second, and saves a small model far less.
        small = mdp.horizon is None and mdp.states**2 * mdp.actions <= _MOST_UNOPTIMISED
        options: CompilerOptions = {"xla_backend_optimization_level": 0} if small else None
        return Solver(_jitted_solve(cls, sparse_successors(mdp)), options)

    def spec(self, budget: Int[Array, ""]) -> Spec:
        successors, hubs = count_storage(self.model, self.sampler.successors)
        return spec_of(self.model, budget).replace(successors=successors, hubs=hubs)

    def sample_reset(self, key: Key) -> tuple[Array, Array]:
        state = self.sampler.first_state(key)
        return state, state

    def sample_step(self, state: Array, action: Array, time: Array, key: Key) -> Outcome:
        return self.outcome(pair_at(self.model, state, action, time), key)

    def outcome(self, pair: Pair, key: Key) -> Outcome:
        """The step that a key's bits pick after a pair. A batch of environments can give it too."""
        successor, reward = self.sampler.step(self.model, pair, key)
        return successor, successor, reward, None

    def policy_suboptimality(self, policy: Policy, start: Float[Array, " S"]) -> Float[Array, ""]:
        return policy_suboptimality(self.model, self.sampler, self.gaps, policy, start)

    def optimal_gain(self) -> OptimalGain:
        assert self.residual is not None
        return OptimalGain(self.solution.gain, self.solution.gain_gaps, self.residual)

    def suboptimality(self, policy: Policy, state: Array) -> Float[Array, ""]:
        if self.horizon:
            return super().suboptimality(policy, state)
        # g*(x) - g(x) is the long-run mean of the gaps and of g*(x) - g*: zero at the optimum.
        gain = self.solution.gain
        costs = jnp.where(self.model.available, self.gaps + (gain[state] - gain)[:, None], 0)
        return planning.evaluate_average_reward(self.model.replace(rewards=costs), policy).gain[
            state
        ]

    def solved(self) -> Bool[Array, ""]:
        if self.horizon:
            return jnp.isfinite(self.solution.values).all()
        return self.solution.converged


solver_for.register(MDP, TabularEnvironment.solver)


def check_model(mdp: MDP) -> None:
    """Refuse a batch of models, or one whose rewards agents could not tell apart."""
    if mdp.initial.ndim != 1:
        raise ValueError("this MDP is a batch of models: map over it with jax.vmap")
    check_resolution(mdp.rewards, mdp.available, mdp.reward_range, mdp.horizon)


def optimum(mdp: MDP) -> planning.FiniteHorizonSolution | planning.AverageRewardSolution:
    """The solution that regret is measured against."""
    # A traced model cannot be refused, so it counts as unsolved.
    resolved = unresolved_spread(mdp.rewards, mdp.available, mdp.reward_range, mdp.horizon) == 0
    if mdp.horizon:
        episodic = planning.finite_horizon(mdp)
        return episodic._replace(values=jnp.where(resolved, episodic.values, jnp.nan))
    solution = planning.average_reward(mdp)
    return solution._replace(converged=solution.converged & resolved)


@functools.cache
def _jitted_solve(
    kind: type[TabularEnvironment], successors: int | None
) -> Callable[[MDP], TabularEnvironment]:
    @jax.jit
    def solve(mdp: MDP) -> TabularEnvironment:
        solution = optimum(mdp)
        residual = None
        if isinstance(solution, planning.AverageRewardSolution):
            residual = _residual(mdp, solution)
        return kind(mdp, solution, Sampler.of(mdp, successors), residual)

    return solve


def _residual(mdp: MDP, solution: planning.AverageRewardSolution) -> Float[Array, " S"]:
    """r + P h - h - g at the optimal actions. Where they are deterministic, nothing is rounded."""
    pairs, bias = (jnp.arange(mdp.states), solution.policy), solution.bias
    excess, lost_excess = two_sum(mdp.rewards[pairs], -solution.gain)
    if isinstance(mdp, SparseMDP):
        origins = mdp.table.row_pairs()[:, None] // mdp.actions
        rises = two_sum(bias[mdp.table.successors], -bias[origins])
        drift, lost_drift = (mdp.table.mean(rise)[pairs] for rise in rises)
    else:
        rises = two_sum(bias[None], -bias[:, None])
        drift, lost_drift = (mdp.transitions[pairs] * jnp.stack(rises)).sum(axis=-1)
    return (excess + drift) + (lost_excess + lost_drift)
