"""The agent that joins the parts: it estimates a model, plans in it, and follows the plan."""

import dataclasses
import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxucb.agents.parts.compatibility import check_parts, checked_backup
from jaxucb.agents.parts.contracts import check_kind, first_difference, misfit
from jaxucb.agents.parts.estimators import Counts, Estimator
from jaxucb.agents.parts.inspection import plan_estimates
from jaxucb.agents.parts.optimism import Outlook
from jaxucb.agents.parts.planners import Planner
from jaxucb.agents.parts.plans import Plan
from jaxucb.agents.parts.statistics import EpisodesOnly
from jaxucb.agents.protocol import (
    Agent,
    Cadence,
    Estimates,
    Now,
    Spec,
    Transition,
    require_criterion,
)
from jaxucb.numerics.bits import fold_in
from jaxucb.numerics.tables import select
from jaxucb.pytree import static
from jaxucb.typing import Tree


class ModelBasedState(NamedTuple):
    """The state of a `ModelBased` agent.

    Attributes:
        statistics: the estimator's; by default `Statistics`.
        plan: the current one.
        epoch: the memory of the replanning rule.
    """

    statistics: Tree
    plan: Plan
    epoch: Tree


class ModelBased(Agent):
    """An agent made of parts. Those that do not fit together are refused by name.

    All that it learns from a step goes through the estimator and the planner's rule.

    Attributes:
        outlook: turns evidence into a backup.
        planner: iterates the backup with its `greedy` operator, when its `rule` says so. A tuple
            holds one planner for episodes and one for models without resets.
        name: what error messages call the agent.
        estimator: turns experience into evidence.
    """

    outlook: Outlook
    planner: Planner | tuple[Planner, ...]
    name: str = static(default="this agent")
    estimator: Estimator = dataclasses.field(default=Counts(), kw_only=True)

    def __post_init__(self) -> None:
        check_kind("outlook", self.outlook, Outlook)
        check_kind("estimator", self.estimator, Estimator)
        check_planners(self._planners)
        if not isinstance(self.name, str):
            raise ValueError(
                f"name must be a string, not a {type(self.name).__name__}. Pass an estimator as "
                "estimator=, and give a rule or a greedy operator to the planner"
            )

    @property
    def _planners(self) -> tuple[Planner, ...]:
        return self.planner if isinstance(self.planner, tuple) else (self.planner,)

    def planner_for(self, spec: Spec) -> Planner:
        """The planner for the model's criterion."""
        by_criterion = {planner.episodic: planner for planner in self._planners}
        if len(by_criterion) == 1:
            require_criterion(self.name, spec, episodic=self._planners[0].episodic)
        return by_criterion[spec.horizon is not None]

    def planner_at(self, spec: Spec, step: Int[Array, ""]) -> Planner:
        """That planner and its greedy operator, for a plan that is made after `step` steps."""
        planner = self.planner_for(spec).at(spec, self.outlook, step)
        greedy = planner.greedy.at(spec, self.estimator.clock(step))
        return planner if greedy is planner.greedy else planner.replace(greedy=greedy)

    def side_information(self, model: Tree, solution: Tree) -> Tree:
        return self.estimator.side_information(model, solution)

    def init(self, spec: Spec) -> ModelBasedState:
        planner = self.planner_for(spec)
        statistics = self.estimator.init(spec, sparse=self.outlook.takes_sparse(spec))
        check_parts(self.outlook, planner, self.estimator, statistics)
        epoch = planner.rule.begin(statistics, jnp.int32(0), None)
        return ModelBasedState(statistics, planner.blank(spec), epoch)

    def plan(self, spec: Spec, state: ModelBasedState, now: Now) -> ModelBasedState:
        planner = self.planner_at(spec, now.step)
        statistics = self.estimator.before_plan(spec, state.statistics, now.step)
        evidence = self.estimator.evidence(spec, statistics, now.step)
        previous, forgotten = state.plan, self.estimator.has_forgotten(now.step)
        if forgotten is not None and planner.episodic:
            previous = select(forgotten, planner.blank(spec), previous)
        try:
            backup = self.outlook.backup(evidence, fold_in(now.key, 0))
            backup = checked_backup(spec, self.outlook, planner, backup)
            plan = planner.solve(spec, backup, previous, now)
        except EpisodesOnly as error:
            raise misfit(self.outlook, planner, f"{error}, and {{1}} plans without them") from error
        plan = plan._replace(converged=plan.converged & state.plan.converged)
        if difference := first_difference(plan, state.plan):
            reason = f"the plan's {difference}. A stochastic policy needs a greedy= such as Softmax"
            raise misfit(planner, planner.greedy, reason)
        epoch = planner.rule.begin(statistics, now.step, state.epoch)
        return state._replace(statistics=statistics, plan=plan, epoch=epoch)

    def act(self, spec: Spec, state: ModelBasedState, now: Now) -> Int[Array, ""]:
        return self.planner_for(spec).greedy.act(spec, state.plan.policy, now)

    def update(self, spec: Spec, state: ModelBasedState, transition: Transition) -> ModelBasedState:
        return state._replace(
            statistics=self.estimator.update(spec, state.statistics, transition, state.plan),
            epoch=self.planner_for(spec).rule.update(spec, state.epoch, transition),
        )

    def policy(
        self, spec: Spec, state: ModelBasedState
    ) -> Int[Array, "*H S"] | Float[Array, "*H S A"]:
        return self.planner_for(spec).greedy.table(state.plan.policy)

    def estimates(
        self, spec: Spec, state: ModelBasedState, step: Int[Array, ""]
    ) -> Estimates | None:
        statistics = self.estimator.before_plan(spec, state.statistics, step)
        evidence = self.estimator.evidence(spec, statistics, step)
        return plan_estimates(spec, self.outlook, self.planner_at(spec, step), state.plan, evidence)

    def cadence(self, spec: Spec) -> Cadence:
        return self.planner_for(spec).rule.cadence

    def due(self, spec: Spec, state: ModelBasedState, now: Now) -> Bool[Array, ""]:
        due_before = functools.partial(self.due_before, spec, state, now)
        return self.planner_for(spec).greedy.any_action(spec, state.plan.policy, now, due_before)

    def due_before(
        self, spec: Spec, state: ModelBasedState, now: Now, action: Int[Array, ""]
    ) -> Bool[Array, ""]:
        """Whether the rule or the estimator calls for a plan before `action` is taken."""
        rule = self.planner_for(spec).rule
        by_rule = rule.should_replan(spec, state.statistics, state.epoch, now, action)
        by_estimator = self.estimator.due(spec, state.statistics, now.step)
        return by_rule if by_estimator is None else by_rule | by_estimator

    def commits(self, spec: Spec) -> bool:
        return self.cadence(spec) is Cadence.EPISODE

    def converged(self, state: ModelBasedState) -> Bool[Array, ""]:
        return state.plan.converged


def check_planners(planners: tuple[Planner, ...]) -> None:
    """Raise `ValueError` unless these are one planner, or one for each criterion."""
    for planner in planners:
        check_kind("planner", planner, Planner)
        if not hasattr(planner, "episodic"):
            raise ValueError(f"{type(planner).__name__} must set episodic to True or False")
    if not planners or len({planner.episodic for planner in planners}) < len(planners):
        names = " and ".join(type(planner).__name__ for planner in planners) or "an empty tuple"
        raise ValueError(f"planner must hold one planner for each criterion, not {names}")
