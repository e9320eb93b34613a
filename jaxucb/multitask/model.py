"""A sequence of tasks as one model."""

from collections.abc import Sequence
from typing import TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from jaxucb.arrays import namespace
from jaxucb.checks import MOST_STEPS, check_integer, is_traced
from jaxucb.mdp import MDP
from jaxucb.numerics.tables import lookup
from jaxucb.pytree import PyTree, static
from jaxucb.sparse.model import SparseMDP
from jaxucb.validation import Validator

Batch = TypeVar("Batch")
Tasks: TypeAlias = MDP | Sequence[MDP]
"""A list of MDPs, or a batch of them from `jax.vmap`."""

Lengths: TypeAlias = int | tuple[int, ...]
"""How long every task lasts, or how long each does."""


def member(batch: Batch, position: Int[Array, ""] | int) -> Batch:
    """One pytree of a batch."""
    return jax.tree.map(lambda table: lookup(table, position), batch)


def stacked(tasks: Tasks) -> MDP:
    """A list or a batch of MDPs, as a batch."""
    if isinstance(tasks, MDP) and tasks.initial.ndim == 2 and len(tasks.initial):
        return tasks
    if not (
        isinstance(tasks, list | tuple)
        and tasks
        and all(isinstance(task, MDP) and task.initial.ndim == 1 for task in tasks)
    ):
        raise ValueError("tasks must be a list of jaxucb.MDP, or a batch of them from jax.vmap")
    layouts = [(jax.tree.structure(t), [x.shape for x in jax.tree.leaves(t)]) for t in tasks]
    for number, layout in enumerate(layouts):
        if layout != layouts[0]:
            raise ValueError(f"task {number} differs from task 0 in size, horizon, noise or layout")
    return jax.tree.map(lambda *tables: jnp.stack(tables), *tasks)


def with_shared_range(tasks: Tasks) -> MDP:
    """Tasks that one agent can play, as a batch with the reward range that holds all."""
    tasks = stacked(tasks)
    if tasks.operator is not None and not isinstance(tasks, SparseMDP):
        raise ValueError(f"a {type(tasks).__name__} is too large to be one of several tasks")
    check = Validator(tasks.rewards.dtype)
    for name in ("available", "reward_range") if tasks.noise == "bernoulli" else ("available",):
        tables = check.floats(name, getattr(tasks, name))
        check.require((tables == tables[:1]).all(), f"every task must have the same {name}")
    ranges = check.floats("reward_range", tasks.reward_range)
    xp = namespace(ranges)
    ranges = xp.broadcast_to(xp.stack([ranges[:, 0].min(), ranges[:, 1].max()]), ranges.shape)
    return tasks._overwrite(rewards=check.stored(tasks.rewards), reward_range=check.stored(ranges))


def check_lengths(name: str, lengths: int | Sequence[int], most: int = MOST_STEPS) -> Lengths:
    """One positive number for every task, or a tuple of them whose sum is at most `most`."""
    if (not isinstance(lengths, Sequence) and np.ndim(lengths) == 0) or isinstance(lengths, str):
        return check_integer(name, lengths, most=most)
    each = tuple(check_integer(f"each of {name}", length) for length in cast(Sequence, lengths))
    check_integer(f"the sum of {name}", sum(each), most=most)
    return each


def locate(lengths: Lengths, time: Int[Array, ""]) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """The number of the task that a time belongs to, and the time since that task began."""
    if isinstance(lengths, int):
        task, since = divmod(jnp.uint32(time), np.uint32(lengths))
        return task.astype(jnp.int32), since.astype(jnp.int32)
    starts = np.cumsum([0, *lengths[:-1]], dtype=np.int32)
    task = (starts[1:] <= time).sum(dtype=jnp.int32)
    return task, time - lookup(jnp.asarray(starts), task)


def length_of(lengths: Lengths, task: Int[Array, ""] | int) -> Int[Array, ""]:
    """How long a task lasts."""
    return lookup(jnp.asarray(lengths, jnp.int32).reshape(-1), task)


class EpisodicTasks(PyTree):
    """A model that is made of a batch of episodic MDPs.

    Attributes:
        tasks: that batch.
        noise: "bounded" if the tasks' rewards are sure but may differ by task, and else None.
    """

    tasks: MDP
    noise: str | None = static(compare=False)

    _coupled = ("tasks", "noise")

    def _hold(self, tasks: Tasks) -> None:
        """Check the tasks, and fill these two fields."""
        tasks = with_shared_range(tasks)
        if tasks.horizon is None:
            raise ValueError("the tasks of a sequence need a horizon")
        differ = len(tasks.initial) > 1 and tasks.noise is None and not tasks.pays_by_successor
        if differ and not is_traced(tasks):
            rewards = np.asarray(tasks.rewards)
            available = np.broadcast_to(np.asarray(tasks.available)[0], rewards.shape)
            differ = bool((rewards != rewards[:1])[available].any())
        vars(self).update(tasks=tasks, noise="bounded" if differ else None)

    @property
    def horizon(self) -> int:
        """The length of an episode."""
        return self.tasks.horizon or 0

    @property
    def count(self) -> int:
        """The number of tasks."""
        return self.tasks.initial.shape[-2]


class TaskSequence(EpisodicTasks):
    """Episodic MDPs that are played in turn, within one run.

    A run lasts at most `episodes` episodes. Each is charged against the optimum of its own task.

    Args:
        tasks: a list or a batch of MDPs with the same sizes, horizon, kind of noise and available
            actions. Agents are told the least reward range that holds all of theirs. Bernoulli
            rewards are the ends of the range, so such tasks must share it.
        episodes_per_task: how long each lasts: one number, or a list with one for each task.
    """

    episodes_per_task: Lengths = static()

    def __init__(self, tasks: Tasks, *, episodes_per_task: int | Sequence[int]) -> None:
        self._hold(tasks)
        count, longest = self.count, MOST_STEPS // self.horizon
        lengths = check_lengths("episodes_per_task", episodes_per_task, longest)
        if isinstance(lengths, tuple) and len(lengths) != count:
            raise ValueError(
                f"episodes_per_task must be one number or {count}, one for each task, "
                f"not {len(lengths)}"
            )
        vars(self).update(episodes_per_task=lengths)

    @property
    def episodes(self) -> int:
        """The number of episodes in the whole sequence."""
        lengths = self.episodes_per_task
        return self.count * lengths if isinstance(lengths, int) else sum(lengths)
