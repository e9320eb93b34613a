"""Simulating a `FactoredMDP`: a tabular environment whose reward is a sum of noisy terms."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxucb.agents.protocol import Agent
from jaxucb.arrays import require_size
from jaxucb.factored.model import FactoredMDP, LargeFactoredMDP, checked_horizon
from jaxucb.factored.sampling import FactorSampler
from jaxucb.mdp import MDP
from jaxucb.numerics.bits import random_bits, to_normal, to_uniform
from jaxucb.numerics.tables import gather, lookup
from jaxucb.pytree import PyTree
from jaxucb.simulation import Solver, solver_for
from jaxucb.simulation.environment import Outcome
from jaxucb.tabular.environment import TabularEnvironment, check_model, optimum
from jaxucb.tabular.sampling import Pair, reward_range_at
from jaxucb.tabular.suboptimality import Policy, by_backups
from jaxucb.typing import Key, Tree


class FactoredEnvironment(TabularEnvironment):
    """A solved `FactoredMDP`, as `prepare` gives it. A step's `info` is its reward's [l] terms.

    Attributes:
        model: the factored model.
        solution, sampler, residual: as for `TabularEnvironment`.
    """

    model: FactoredMDP

    def identity(self) -> Tree:
        # Other scopes or terms can make the same flat tables, and so leave the regret as it is.
        return self.model.scopes, self.model.terms

    def outcome(self, pair: Pair, key: Key) -> Outcome:
        successor, _, mean, _ = super().outcome(pair, key)
        terms = self._sample_terms(pair, key)
        return successor, successor, terms.sum() if self.model.noise else mean, terms

    def _sample_terms(self, pair: Pair, key: Key) -> Float[Array, " l"]:
        model = self.model
        means = model.terms_at(*pair)
        words, count = random_bits(key, means.shape)[0], len(means)
        if model.noise == "bernoulli":
            low, high = reward_range_at(model, pair) / count
            won = to_uniform(words, means.dtype) < (means - low) / (high - low)
            return jnp.where(won, high, low)
        if model.reward_std is not None:
            deviation = lookup(model.reward_std, *pair, 0) / math.sqrt(count)
            return means + deviation * to_normal(words, means.dtype)
        return means


class LargeFactoredEnvironment(FactoredEnvironment):
    """A solved `LargeFactoredMDP`. It draws each variable apart, and takes means by elimination."""

    model: LargeFactoredMDP
    sampler: FactorSampler  # type: ignore[assignment]

    @classmethod
    def solver(cls, mdp: MDP) -> Solver:
        assert isinstance(mdp, LargeFactoredMDP)
        if mdp.term_means is None:
            raise ValueError(
                "this model's rewards were replaced, so they are no longer a sum of terms: to run "
                "it, build a new FactoredMDP"
            )
        checked_horizon(mdp.horizon, mdp.scopes)
        check_model(mdp)
        return Solver(_solve)

    def identity(self) -> Tree:
        return self.model.table, self.model.term_means

    def check_agent(self, agent: Agent, spec: PyTree) -> None:
        for table in jax.tree.leaves(jax.eval_shape(agent.init, spec)):
            try:
                require_size(*table.shape)
            except ValueError as error:
                raise ValueError(f"for this agent, {error}. Use a factored agent") from error

    def policy_suboptimality(self, policy: Policy, start: Float[Array, " S"]) -> Float[Array, ""]:
        ahead = self.model.table.expect

        def onward(_: Array, played: Array, later: Array) -> Array:
            return gather(ahead(later).ravel(), played)

        return by_backups(onward, self.gaps, policy, start)


@jax.jit
def _solve(model: LargeFactoredMDP) -> LargeFactoredEnvironment:
    residual = None if model.horizon else jnp.zeros_like(model.initial)
    return LargeFactoredEnvironment(model, optimum(model), FactorSampler.of(model), residual)


solver_for.register(FactoredMDP, FactoredEnvironment.solver)
solver_for.register(LargeFactoredMDP, LargeFactoredEnvironment.solver)
