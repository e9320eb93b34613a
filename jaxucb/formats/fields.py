"""A model as the plain arrays that are exported, and the check that they make a valid one."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxucb.checks import MOST_STEPS, check_integer
from jaxucb.mdp import MDP, Options, require_flat_noise
from jaxucb.sparse.entries import entries_of, from_entries, possible_slots
from jaxucb.sparse.model import SparseMDP

SHARED_TABLES = ("rewards", "reward_std", "reward_range", "initial", "available")
DENSE_TABLES = ("transitions", "transition_rewards", *SHARED_TABLES)
ENTRY_TABLES = ("state", "action", "next_state", "probability", "entry_rewards")

# Tables are compared so many entries at a time, since a comparison makes float64 copies.
_BLOCK_ENTRIES = 2**18


class Fields(NamedTuple):
    """A model's arrays by name, less those that are None, and its horizon, noise and names."""

    tables: dict[str, np.ndarray]
    settings: Options


def require_valid(mdp: MDP) -> None:
    """Raise unless `mdp` is a single valid model: not a batch, nor filled with NaN."""
    if not isinstance(mdp, MDP):
        raise ValueError(f"expected an MDP, not {type(mdp).__name__}")
    if mdp.initial.ndim != 1:
        raise ValueError(
            "this is a batch of models: pick one, as jax.tree.map(lambda x: x[0], mdp)"
        )
    require_flat_noise(mdp)
    restore(fields_of(mdp))


def with_horizon(mdp: MDP, horizon: int | None) -> MDP:
    """The same model with another horizon, which a staged one cannot have."""
    horizon = None if horizon is None else check_integer("horizon", horizon, most=MOST_STEPS)
    return mdp.replace(horizon=horizon)


def fields_of(mdp: MDP) -> Fields:
    """The attributes of a plain `MDP`, or for a sparse one its entries in place of its tables."""
    sparse = isinstance(mdp, SparseMDP)
    tables = {name: getattr(mdp, name) for name in (SHARED_TABLES if sparse else DENSE_TABLES)}
    if sparse:
        *indices, probability, reward = entries_of(mdp)
        columns = (index.astype(np.int32) for index in indices)
        paid = reward if mdp.pays_by_successor else None
        tables |= zip(ENTRY_TABLES, (*columns, probability, paid), strict=True)
    return Fields(
        {name: np.asarray(table) for name, table in tables.items() if table is not None},
        Options(
            horizon=mdp.horizon,
            noise=mdp.noise,
            state_names=mdp.state_names,
            action_names=mdp.action_names,
        ),
    )


def restore(fields: Fields) -> MDP:
    """The model with exactly these arrays, which must be what its constructor would give.

    The constructor renormalises rows, which can change their last bit, so the arrays are put back.
    """
    tables = fields.tables
    options = fields.settings | Options(
        initial=tables["initial"],
        available=tables["available"],
        reward_range=tables["reward_range"],
        reward_std=_four_axes(tables["reward_std"]) if "reward_std" in tables else None,
    )
    if "transitions" in tables:
        rewards = _four_axes(tables.get("transition_rewards", tables["rewards"][..., None]))
        rebuilt = MDP(tables["transitions"], rewards, **options)
    else:
        rebuilt = _sparse_model(tables, options)
        tables = {name: tables[name] for name in SHARED_TABLES if name in tables}
    reward_scale = abs(np.asarray(rebuilt.reward_range)).max()
    for name, table in tables.items():
        slack = 1e-5 * (reward_scale if "rewards" in name else 1)
        _require_agreement(name, table, getattr(rebuilt, name), slack)
    # The constructor's tables go first, so that memory never holds both.
    dtypes = {name: getattr(rebuilt, name).dtype for name in tables}
    rebuilt = rebuilt._overwrite(**dict.fromkeys(tables))
    return rebuilt._overwrite(**{name: jnp.asarray(tables[name], dtypes[name]) for name in tables})


def _four_axes(table: np.ndarray) -> np.ndarray:
    return table[None] if table.ndim == 3 else table


def _sparse_model(tables: dict[str, np.ndarray], options: Options) -> MDP:
    if tables["available"].ndim != 2:
        raise ValueError(f"available must be [S, A], not {list(tables['available'].shape)}")
    states, actions = tables["available"].shape
    columns = [tables[name] for name in ENTRY_TABLES[:4]]
    columns.append(tables.get("entry_rewards", tables["rewards"]))
    mdp = from_entries(*columns, states=states, actions=actions, sparse=True, **options)
    assert isinstance(mdp, SparseMDP)
    for name, rebuilt in zip(ENTRY_TABLES[:4], entries_of(mdp), strict=False):
        _require_agreement(name, tables[name], rebuilt, 1e-5)
    masses = np.array(mdp.table.probabilities)
    masses[possible_slots(mdp)[1:]] = tables["probability"]
    return mdp._overwrite(table=mdp.table.replace(probabilities=jnp.asarray(masses)))


def _require_agreement(
    name: str, table: np.ndarray, rebuilt: Array | np.ndarray | None, slack: float
) -> None:
    if rebuilt is not None and table.shape == rebuilt.shape:
        ours, theirs = table.ravel(), np.asarray(rebuilt).ravel()
        share = 1e-5 * (table.dtype.kind == "f")
        parts = (np.s_[at : at + _BLOCK_ENTRIES] for at in range(0, ours.size, _BLOCK_ENTRIES))
        if all(np.allclose(ours[part], theirs[part], share, slack) for part in parts):
            return
    raise ValueError(f"{name} does not agree with the model's other tables")
