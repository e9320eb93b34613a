"""The linear, or low-rank, MDP. The axis letter d is the number of features."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxucb.arrays import Table, TableLike, as_array, namespace, require_size, storage_dtype
from jaxucb.checks import MOST_STEPS, check_integer, is_traced
from jaxucb.mdp import MDP, require_flat_noise
from jaxucb.numerics.tables import lookup
from jaxucb.pytree import PyTree, static
from jaxucb.typing import Scalar
from jaxucb.validation import LEAST_PROBABILITY, LEAST_SLACK, Validator, checked_noise, row_slack

# However the inputs were rounded, a pair's probabilities may miss a total of 1 by at most this.
_MOST_SLACK = 1e-3


class LinearMDP(PyTree):
    """An episodic MDP with P(s' | s, a) = phi(s, a) . mu(s') and r(s, a) = phi(s, a) . theta.

    Nothing of size [S, A, S] is built to check, solve or simulate it.

    Args:
        features: phi, [S, A, d]. One is rescaled if its probabilities miss a total of 1 by no more
            than the inputs were rounded, to four or more decimals.
        measures: mu, [d, S], or [H, d, S] by stage. Features and measures may be negative where
            the probabilities are not, but checking that takes time S^2 A d.
        reward_weights: theta, [d], or [H, d] by stage.
        horizon: the length of an episode.
        initial: a start state, or an [S] distribution over them.
        available: [S, A] booleans; the actions allowed in each state.
        noise: None, "bernoulli" or "gaussian", as for `MDP`.
        reward_std: the one deviation of Gaussian noise; 1 by default.
        reward_range: (low, high) bounds on the mean rewards; by default inferred as for `MDP`.

    Concrete input that is invalid raises `ValueError`, and traced input gives a model of NaN.

    Attributes:
        rewards: the mean reward of each pair, [S, A], or [H, S, A] when `staged`.
        staged: whether measures, reward weights and rewards have a leading stage axis.
    """

    features: Float[Array, "S A d"]
    measures: Float[Array, "*H d S"]
    reward_weights: Float[Array, "*H d"]
    rewards: Float[Array, "*H S A"]
    reward_std: Float[Array, "*H 1 1 1"] | None
    reward_range: Float[Array, " 2"]
    initial: Float[Array, " S"]
    available: Bool[Array, "S A"]
    horizon: int = static()
    staged: bool = static()
    noise: str | None = static()
    transition_rewards: ClassVar[None] = None
    pays_by_successor: ClassVar[bool] = False

    _coupled = ("features", "reward_weights", "rewards", "available", "horizon", "noise")

    def __init__(
        self,
        features: TableLike,
        measures: TableLike,
        reward_weights: TableLike,
        *,
        horizon: int,
        initial: TableLike = 0,
        available: TableLike | None = None,
        noise: str | None = None,
        reward_std: Scalar | None = None,
        reward_range: TableLike | None = None,
    ) -> None:
        horizon = check_integer("horizon", horizon, most=MOST_STEPS)
        noise, given_std = checked_noise(noise, reward_std)
        given = [
            as_array("features", features),
            as_array("measures", measures),
            as_array("reward_weights", reward_weights),
        ]
        staged = _check_layout(*(array.shape for array in given), horizon=horizon)
        states, actions, dimension = given[0].shape
        check = Validator(storage_dtype(*given))
        available = check.available(available, states, actions)
        xp, phi, mu, theta, _ = check.alike(*given, available)
        phi = xp.where(available[..., None], phi, 0)
        mu, theta = mu.reshape(-1, dimension, states), theta.reshape(-1, dimension)
        check.representable("features", abs(phi).max(-1))
        check.representable("measures", abs(mu).max((0, 1)))
        check.representable("reward_weights", abs(theta).max())

        phi = _normalised(check, phi, mu, available)
        rewards, playable = _by_pair(phi, theta), available[None, :, :, None]
        reward_range = check.reward_range(reward_range, rewards, playable, noisy=noise is not None)
        check.warn_if_blurred(rewards, playable)
        rewards = check.masked(playable, rewards, reward_range[0])[..., 0]
        initial = check.initial(initial, states)
        deviation = None if given_std is None else check.deviation(given_std).reshape(1, 1, 1, 1)

        def by_stage(table: Table) -> Array:
            stored = check.stored(table)
            with jax.ensure_compile_time_eval():
                return jnp.repeat(stored, horizon // len(table), axis=0) if staged else stored[0]

        with jax.ensure_compile_time_eval():
            available = jnp.asarray(available)
        vars(self).update(
            features=check.stored(phi),
            measures=by_stage(mu),
            reward_weights=by_stage(theta),
            rewards=by_stage(rewards),
            reward_std=None if deviation is None else by_stage(deviation),
            reward_range=check.stored(reward_range),
            initial=check.stored(initial),
            available=available,
            horizon=horizon,
            staged=staged,
            noise=noise,
        )

    @property
    def states(self) -> int:
        """The number of states, S."""
        return self.features.shape[-3]

    @property
    def actions(self) -> int:
        """The number of actions, A."""
        return self.features.shape[-2]

    @property
    def dimension(self) -> int:
        """The number of features, d."""
        return self.features.shape[-1]

    def measures_at(self, stage: Int[Array, ""]) -> Float[Array, "d S"]:
        """The [d, S] measures of a stage."""
        return lookup(self.measures, stage) if self.staged else self.measures


def one_hot(mdp: MDP) -> LinearMDP:
    """Write an episodic table as a linear MDP.

    Args:
        mdp: a model with a horizon, whose rewards depend on neither the next state nor Gaussian
            noise.

    Returns:
        The same process, with a feature for each of its S A pairs.
    """
    if not isinstance(mdp, MDP) or mdp.horizon is None:
        raise ValueError("one_hot needs a jaxucb.MDP with a horizon")
    if mdp.transition_rewards is not None or mdp.noise == "gaussian":
        raise ValueError(
            "one_hot takes neither rewards that depend on the next state nor Gaussian noise: "
            "build a LinearMDP from the mean rewards"
        )
    require_flat_noise(mdp)
    stages, pairs = mdp.transitions.shape[:-3], mdp.states * mdp.actions
    require_size(mdp.states, mdp.actions, pairs)
    return LinearMDP(
        np.eye(pairs, dtype=mdp.rewards.dtype).reshape(mdp.states, mdp.actions, pairs),
        mdp.transitions.reshape(*stages, pairs, mdp.states),
        mdp.rewards.reshape(*stages, pairs),
        horizon=mdp.horizon,
        initial=mdp.initial,
        available=mdp.available,
        noise=mdp.noise,
        reward_range=mdp.reward_range,
    )


def _check_layout(*shapes: tuple[int, ...], horizon: int) -> bool:
    """Whether the model is staged, once its three shapes are known to agree."""
    features, measures, weights = shapes
    if len(features) != 3 or 0 in features:
        raise ValueError(f"features must be [S, A, d], not {list(features)}")
    states, _, dimension = features
    for name, shape, axes, wanted in (
        ("measures", measures, "d, S", (dimension, states)),
        ("reward_weights", weights, "d", (dimension,)),
    ):
        if shape not in (wanted, (horizon, *wanted)):
            raise ValueError(
                f"{name} must be [{axes}] = {list(wanted)}, or [H, {axes}] with H = {horizon}, "
                f"not {list(shape)}"
            )
    return len(measures) == 3 or len(weights) == 2


def _by_pair(features: Table, vectors: Table) -> Table:
    """[stages, S, A, 1]: each pair's features times each of [stages, d] vectors."""
    if is_traced(features, vectors):
        return jnp.einsum("sad,hd->hsa", features, vectors, precision="highest")[..., None]
    return np.einsum("sad,hd->hsa", features, vectors)[..., None]


def _normalised(check: Validator, features: Table, measures: Table, available: Table) -> Table:
    """The features that make each available pair's probabilities a distribution."""
    totals = check.masked(available[None, :, :, None], _by_pair(features, measures.sum(-1)), 1)
    fault = "the probabilities, features @ measures, "
    xp = namespace(totals)
    # A total may be off by as much as the rounding of its features and of the measures explains.
    from_features = row_slack(xp.abs(features))[None, :, :, None] * xp.abs(measures.sum(-1)).max()
    slack = from_features + _by_pair(xp.abs(features), row_slack(xp.abs(measures)))
    sound = xp.abs(totals - 1) <= xp.minimum(slack, _MOST_SLACK)
    # One rescaling of the features has to serve every stage.
    sound &= xp.abs(totals - totals[:1]) <= LEAST_SLACK
    check.require(sound, fault + "sum to {value}, not 1{at}", totals)
    least = _least_probabilities(features, measures)[..., None]
    check.require(least >= LEAST_PROBABILITY, fault + "include the negative {value}{at}", least)
    return features / totals[0]


def _least_probabilities(features: Table, measures: Table) -> Table:
    """[stages, S, A]: each pair's least probability; or zeros, if none could be negative."""
    signed = (features < 0).any() | (measures < 0).any()
    shape = (len(measures), *features.shape[:2])
    if not is_traced(features, measures):
        if not signed:
            return np.zeros(shape)
        return np.stack([(rows @ measures).min(-1) for rows in features], axis=1)
    phi, mu = map(jnp.asarray, lax.stop_gradient((features, measures)))

    def visit(state: Array, least: Array) -> Array:
        rows = jnp.einsum("ad,hdn->han", phi[state], mu, precision="highest")
        return least.at[:, state].set(rows.min(-1))

    # A loop of no steps, unlike a branch, stays free under vmap.
    states = jnp.where(signed, len(features), 0)
    return lax.fori_loop(0, states, visit, jnp.zeros(shape, features.dtype))
