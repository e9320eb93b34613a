"""Planners: the part that iterates a backup, for one criterion."""

import abc
import dataclasses
from typing import ClassVar, Self

from jax import Array
from jaxtyping import Int

from jaxucb.agents.parts.contracts import check_kind
from jaxucb.agents.parts.greedy import Greedy, Maximum
from jaxucb.agents.parts.optimism import Outlook
from jaxucb.agents.parts.plans import Backup, Plan
from jaxucb.agents.parts.rules import Rule
from jaxucb.agents.protocol import Now, Spec
from jaxucb.pytree import PyTree


class Planner(PyTree):
    """Computes a `Plan` from a backup and the previous plan.

    Attributes:
        episodic: whether it plans for episodes, and not for a model without resets.
        backup_type: the class that the outlook's backup must have, if a function is not enough.
        rule: says when to plan.
        greedy: turns Q-values into values and a policy.
    """

    episodic: ClassVar[bool]
    backup_type: ClassVar[type | None] = None
    rule: Rule
    greedy: Greedy = dataclasses.field(default=Maximum(), kw_only=True)

    def __post_init__(self) -> None:
        check_kind("rule", self.rule, Rule)
        check_kind("greedy", self.greedy, Greedy)

    @property
    def clips(self) -> bool:
        """Whether it makes an infinite Q-value finite, as outlooks with `needs_cap` require."""
        return True

    def check(self, outlook: Outlook) -> None:
        """Raise a `misfit` if the planner cannot use `outlook`, or its own rule or `greedy`."""

    def at(self, spec: Spec, outlook: Outlook, step: Int[Array, ""]) -> Self:
        """The planner for a plan with `outlook` that is made after `step` steps."""
        return self

    def blank(self, spec: Spec) -> Plan:
        """The plan that the first one starts from."""
        return self.greedy.initial_plan(spec)

    @abc.abstractmethod
    def solve(self, spec: Spec, backup: Backup, previous: Plan, now: Now) -> Plan:
        """Compute the next plan.

        Args:
            spec: what the agent was told of the model.
            backup: maps a stage and [S] values to [S, A] Q-values.
            previous: the last plan, or else `blank`.
            now: the time of the plan. Its key is for breaking ties.

        Returns:
            A plan with the shapes and types of `previous`.
        """
