"""Policy graphs, which are policies with memory, and their exact evaluation."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxucb.arrays import Table, as_array, namespace, require_size
from jaxucb.numerics.reductions import reduce_rows
from jaxucb.numerics.xla import materialise
from jaxucb.planning.arguments import check_discount
from jaxucb.planning.centring import common_offset
from jaxucb.pomdp.filtering import check_indices
from jaxucb.pomdp.model import POMDP, horizon_of
from jaxucb.typing import Scalar
from jaxucb.validation import Validator


class PolicyGraph(NamedTuple):
    """A policy whose memory is one of N nodes at each stage. An episode starts at node 0.

    Attributes:
        actions: [H, N]; what each node plays.
        successors: [H, N, O]; the node of the next stage, after each observation.
    """

    actions: Int[Array, "H N"]
    successors: Int[Array, "H N O"]


class StochasticPolicyGraph(NamedTuple):
    """A `PolicyGraph` whose nodes draw their actions.

    Attributes:
        probabilities: [H, N, A].
        successors: [H, N, O].
    """

    probabilities: Float[Array, "H N A"]
    successors: Int[Array, "H N O"]


Graph: TypeAlias = PolicyGraph | StochasticPolicyGraph


def evaluate(model: POMDP, policy: Graph, *, discount: Scalar = 1.0) -> Float[Array, ""]:
    """The exact value of any policy graph in any model. It jits, vmaps and differentiates.

    Args:
        model: a `POMDP` with a horizon.
        policy: a `PolicyGraph` or a `StochasticPolicyGraph`, such as another model's solution.
        discount: from 0 to 1. The model's own is not applied unless it is passed here.

    Returns:
        The expected sum of an episode's rewards, from the start distribution. It is NaN for a
        traced graph that is invalid.

    Example:
        >>> trusting = jaxucb.pomdp.solve(jaxucb.pomdp.tiger(0.85, horizon=3)).policy
        >>> round(float(jaxucb.pomdp.evaluate(jaxucb.pomdp.tiger(0.6, horizon=3), trusting)), 2)
        -14.88
    """
    graph, discount = check_graph(model, policy), check_discount(discount)
    centred, offset = centre(model)
    worth = (discount ** jnp.arange(horizon_of(model), dtype=offset.dtype)).sum()
    return graph_value(centred, graph, discount) + offset * worth


def check_graph(model: POMDP, policy: Graph) -> StochasticPolicyGraph:
    """`policy` with probabilities, which are NaN if it is traced and invalid."""
    if not isinstance(policy, Graph):
        raise ValueError(f"the policy must be a pomdp.PolicyGraph, not a {type(policy).__name__}")
    check, mixed = Validator(model.rewards.dtype), isinstance(policy, StochasticPolicyGraph)
    choices, successors = map(as_array, policy._fields, policy)
    nodes = max(choices.shape[1], 1) if choices.ndim > 1 else 1
    shape = (horizon_of(model), nodes)
    wanted = [*shape, *[model.actions] * mixed], [*shape, model.observations]
    if (given := (list(choices.shape), list(successors.shape))) != wanted:
        raise ValueError(
            f"in this model, the graph's {policy._fields[0]} and successors must have the shapes "
            f"{wanted[0]} and {wanted[1]}, not {given[0]} and {given[1]}"
        )
    successors = check_indices(check, "the graph's successors", successors, nodes)
    if mixed:
        rows = check.floats("the graph's probabilities", choices)[:, :, None]
        choices = check.distribution("the graph's probabilities", rows)[:, :, 0]
    else:
        actions = check_indices(check, "the graph's actions", choices, model.actions)
        choices = jax.nn.one_hot(actions, model.actions, dtype=check.dtype)
    return StochasticPolicyGraph(check.stored(choices), successors)


def centre(model: POMDP) -> tuple[POMDP, Float[Array, ""]]:
    """The model without its rewards' common offset, which would use up digits; and that offset."""
    offset = common_offset(model.rewards.max(-1))
    return model._overwrite(rewards=model.rewards - offset), offset


@jax.jit
def graph_value(model: POMDP, graph: StochasticPolicyGraph, discount: Scalar) -> Float[Array, ""]:
    """The value of a valid graph, by backward induction over pairs of a node and a state."""
    transitions, emissions = (x.transpose(1, 2, 0) for x in (model.transitions, model.emissions))

    def backup(values: Array, stage: StochasticPolicyGraph) -> tuple[Array, None]:
        # A dot product would keep the whole run from being one native loop.
        arrived = reduce_rows(jnp.multiply, values[stage.successors][:, None], emissions)
        future = reduce_rows(jnp.multiply, materialise(arrived)[..., None], transitions)
        vectors = model.rewards.T + discount * future
        return (stage.probabilities[..., None] * vectors).sum(1).astype(values.dtype), None

    last = jnp.zeros((graph.successors.shape[1], model.states), model.rewards.dtype)
    return (lax.scan(backup, last, graph, reverse=True)[0][0] * model.initial).sum()


def stack_padded(tables: Sequence[Table]) -> Table:
    """Tables of one rank along a new first axis, each filled up with zeros to the largest."""
    xp = namespace(tables)
    shape = [max(lengths) for lengths in zip(*(table.shape for table in tables), strict=True)]
    require_size(len(tables), *shape)

    def padded(table: Table) -> Table:
        widths = [(0, n - m) for n, m in zip(shape, table.shape, strict=True)]
        return xp.pad(table, widths) if widths else table

    return xp.stack([padded(table) for table in tables])
