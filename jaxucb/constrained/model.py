"""The constrained model. I is the number of constraints."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxucb.arrays import Table, TableLike, namespace
from jaxucb.mdp import MDP, require_flat_noise
from jaxucb.pytree import PyTree
from jaxucb.validation import Name, Validator


class ConstrainedMDP(PyTree):
    """An episodic `MDP` in which a policy's expected costs must stay within budgets.

        maximise E sum_h r(s_h, a_h)    subject to    E sum_h d_i(s_h, a_h) <= alpha_i for each i.

    The expectations include the first state. A step shows the agent its [I] costs, as
    `transition.info`.

    Args:
        mdp: one model with a horizon. A sparse one is made dense.
        costs: d, as [S, A] for one constraint or [I, S, A]. Those of unavailable actions are
            ignored.
        budget: alpha, the most expected cost of a whole episode: one number, or [I].
        cost_range: (low, high) bounds on the costs, or [I, 2] of them, which agents are told. By
            default each constraint's own range.

    Concrete input that is invalid raises `ValueError`, and traced input gives NaN. Whether any
    policy meets the budgets is checked when the model is solved or run.

    Attributes:
        mdp: the model without its constraints.
        costs: [I, S, A]; the least of the others at unavailable actions.
        budget: [I].
        cost_range: [I, 2].

    Example:
        >>> bandit = jaxucb.MDP(np.ones((1, 2, 1)), [[0.0, 1.0]], horizon=1)
        >>> problem = jaxucb.constrained.ConstrainedMDP(bandit, [[0.0, 4.0]], budget=1.0)
        >>> jaxucb.constrained.solve(problem).policy[0, 0].tolist()
        [0.75, 0.25]
    """

    mdp: MDP
    costs: Float[Array, "I S A"]
    budget: Float[Array, " I"]
    cost_range: Float[Array, "I 2"]

    _coupled = ("mdp", "costs")

    def __init__(
        self, mdp: MDP, costs: TableLike, budget: TableLike, *, cost_range: TableLike | None = None
    ) -> None:
        mdp = _checked_mdp(mdp)
        check = Validator(mdp.rewards.dtype)
        table = check.floats("costs", costs)
        pairs = [mdp.states, mdp.actions]
        if table.ndim not in (2, 3) or list(table.shape[-2:]) != pairs or not table.size:
            raise ValueError(
                f"costs must be [S, A] = {pairs}, or [I, S, A] for I constraints, "
                f"not {list(table.shape)}"
            )
        table = table.reshape(-1, *pairs)
        budgets = check.floats("budget", budget)
        if budgets.ndim > 1 or budgets.size != len(table):
            raise ValueError(
                f"budget must hold one number for each table of costs, so [{len(table)}], "
                f"not {list(budgets.shape)}"
            )
        available = namespace(mdp.available).asarray(mdp.available)
        for index, limit in enumerate(budgets.reshape(-1)):
            suffix = f"[{index}]" if len(table) > 1 else ""
            check.representable(f"budget{suffix}", limit)
            check.representable(f"costs{suffix}", check.masked(available, table[index], 0))
        least = check.masked(available, table, np.inf).min(axis=(1, 2))
        most = check.masked(available, table, -np.inf).max(axis=(1, 2))
        bounds = _cost_range(check, cost_range, least, most)
        vars(self).update(
            mdp=mdp,
            costs=check.stored(check.masked(available, table, least[:, None, None])),
            budget=check.stored(budgets.reshape(-1)),
            cost_range=check.stored(bounds),
        )

    @property
    def constraints(self) -> int:
        """The number of constraints, I."""
        return self.budget.shape[-1]

    @property
    def states(self) -> int:
        """The number of states, S."""
        return self.mdp.states

    @property
    def actions(self) -> int:
        """The number of actions, A."""
        return self.mdp.actions

    @property
    def horizon(self) -> int:
        """The length of an episode, H."""
        assert self.mdp.horizon is not None
        return self.mdp.horizon

    @property
    def state_names(self) -> tuple[Name, ...] | None:
        """Those of `mdp`."""
        return self.mdp.state_names

    @property
    def action_names(self) -> tuple[Name, ...] | None:
        """Those of `mdp`."""
        return self.mdp.action_names

    def centred(self) -> tuple[Float[Array, "I S A"], Float[Array, " I"]]:
        """The costs and the budgets, moved so that each least cost is 0 and no sum cancels."""
        least = self.costs.min(axis=(1, 2))
        return self.costs - least[:, None, None], self.budget - self.horizon * least

    def cost_tolerance(self) -> Float[Array, " I"]:
        """How far rounding alone can put an episode's expected cost from a budget that it meets."""
        sums = (self.horizon + 4) * abs(self.centred()[1]) + 6 * abs(self.budget)
        return jnp.finfo(sums.dtype).eps / 2 * sums


def check_problem(problem: object) -> ConstrainedMDP:
    """`problem`, if it is one `ConstrainedMDP`."""
    if not isinstance(problem, ConstrainedMDP):
        raise ValueError(
            f"expected a jaxucb.constrained.ConstrainedMDP, not {type(problem).__name__}"
        )
    if problem.budget.ndim != 1:
        raise ValueError("this ConstrainedMDP is a batch of models: map over it with jax.vmap")
    return problem


def _checked_mdp(mdp: object) -> MDP:
    if not isinstance(mdp, MDP):
        raise ValueError(f"mdp must be a jaxucb.MDP, not {type(mdp).__name__}")
    if mdp.initial.ndim != 1:
        raise ValueError("mdp is a batch of models: map ConstrainedMDP over it with jax.vmap")
    if mdp.horizon is None:
        raise ValueError("a budget limits the cost of an episode, so mdp needs a horizon")
    require_flat_noise(mdp)
    return mdp.dense()


def _cost_range(check: Validator, given: TableLike | None, least: Table, most: Table) -> Table:
    if given is None:
        xp = namespace(least)
        return xp.stack([least, xp.where(most > least, most, least + xp.abs(least) + 1)], axis=-1)
    xp, bounds, least, most = check.alike(check.floats("cost_range", given), least, most)
    if bounds.shape not in ((2,), (len(least), 2)):
        raise ValueError(
            f"cost_range must be (low, high), or [I, 2] = [{len(least)}, 2], "
            f"not {list(bounds.shape)}"
        )
    bounds = xp.broadcast_to(bounds, (len(least), 2))
    check.require(xp.isfinite(bounds).all(), "cost_range must be finite")
    low, high, least, most = (x.astype(check.dtype) for x in (*bounds.T, least, most))
    check.require((low < high).all(), "cost_range must be (low, high) with low < high")
    for ends in zip(low, high, least, most, strict=True):
        check.require(ends[0] <= ends[2], "the cost {value} is below cost_range", ends[2])
        check.require(ends[1] >= ends[3], "the cost {value} is above cost_range", ends[3])
    return bounds
