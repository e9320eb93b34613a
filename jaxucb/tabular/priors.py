"""Models drawn from a prior that `psrl` can hold, so that a sweep measures its Bayesian regret."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from scipy import stats

from jaxucb.agents.parts import Beta, Normal, NormalGamma, RewardPrior
from jaxucb.agents.parts.priors import Parameter
from jaxucb.checks import check_integer
from jaxucb.envs import dirichlet
from jaxucb.mdp import MDP
from jaxucb.typing import Key

_MOST_MASS_OUTSIDE = 1e-6
_Proper = Beta | Normal | NormalGamma


def prior_mdp(
    key: Key,
    states: int,
    actions: int,
    *,
    concentration: Parameter | None = None,
    reward_prior: RewardPrior | None = None,
    horizon: int | None = None,
    reward_range: tuple[float, float] = (0.0, 1.0),
) -> MDP:
    """A model from the prior of `psrl(concentration=..., reward_prior=...)`. It starts in state 0.

    A `Beta` prior gives Bernoulli rewards, and `Normal` and `NormalGamma` give Gaussian ones. As in
    `psrl`, priors are over rewards with `reward_range` mapped to [0, 1]. For `psrl` to hold the
    true prior, name the same `reward_prior` in both: its own default is optimistic, and is not a
    distribution that a model can be drawn from.

    Agents are told that this range bounds the means. If a Gaussian prior puts over 1e-6 of a mean's
    mass outside it, as `Normal()` does, the means follow the prior all the same, with a warning:
    `psrl` is then exact, but agents that rely on the bound lose their guarantees, and the model
    cannot be saved. Less mass is clipped. For N(0, 1) means with unit noise within a true bound,
    give `reward_range=(-5, 5)` and `Normal(mean=0.5, precision=100, noise_precision=100)`.

    Args:
        key: the draw's randomness.
        states: S.
        actions: A.
        concentration: of each row's Dirichlet prior; a scalar or [S, A, S]. 1/S by default.
        reward_prior: a `Beta`, `Normal` or `NormalGamma` with scalar or [S, A] parameters. `Beta()`
            by default, which is uniform.
        horizon: the length of an episode. Without one the model never resets.
        reward_range: the rewards to which the prior's 0 and 1 are mapped.

    Returns:
        The model.
    """
    states = check_integer("states", states)
    row_key, reward_key = jax.random.split(key)
    rows = dirichlet(
        row_key, states, actions, 1 / states if concentration is None else concentration
    )
    prior = Beta() if reward_prior is None else reward_prior
    if not isinstance(prior, _Proper):
        raise ValueError(
            f"reward_prior must be a Beta, Normal or NormalGamma from jaxucb.parts, not {prior!r}"
        )
    means, deviations = _draw_rewards(reward_key, prior, rows.rewards.shape)
    low, high = reward_range
    rewards = low + (high - low) * means
    mdp = MDP(
        rows.transitions,
        jnp.clip(rewards, low, high),
        horizon=horizon,
        noise="bernoulli" if deviations is None else "gaussian",
        reward_std=None if deviations is None else (high - low) * deviations,
        reward_range=reward_range,
    )
    if (outside := _mass_outside(prior)) <= _MOST_MASS_OUTSIDE:
        return mdp
    warnings.warn(_caution(prior, outside), stacklevel=2)
    return mdp.replace(rewards=rewards.astype(mdp.rewards.dtype), reward_range=mdp.reward_range)


def _draw_rewards(
    key: Key, prior: _Proper, pairs: tuple[int, ...]
) -> tuple[Float[Array, "S A"], Float[Array, "S A"] | None]:
    """Each pair's mean and, if it is Gaussian, its deviation, in the prior's units."""
    for name, value in vars(prior).items():
        if np.shape(value) not in ((), pairs):
            raise ValueError(
                f"{name} must be a scalar or {list(pairs)}, not {list(np.shape(value))}"
            )
    if isinstance(prior, Beta):
        return jax.random.beta(key, prior.successes, prior.failures, pairs), None
    mean_key, noise_key = jax.random.split(key)
    if isinstance(prior, Normal):
        noise_precision, precision = jnp.full(pairs, prior.noise_precision), prior.precision
    else:
        noise_precision = jax.random.gamma(noise_key, prior.shape, pairs) / prior.rate
        precision = prior.count * noise_precision
    return jax.random.normal(mean_key, pairs) * precision**-0.5 + prior.mean, noise_precision**-0.5


def _mass_outside(prior: _Proper) -> float:
    """The greatest chance, over the pairs, that a mean lies outside [0, 1]."""
    if isinstance(prior, Beta):
        return 0.0
    if isinstance(prior, Normal):
        means = stats.norm(prior.mean, prior.precision**-0.5)
    else:
        spread = np.sqrt(prior.rate / (prior.shape * prior.count))
        means = stats.t(2 * prior.shape, prior.mean, spread)
    return float(np.max(means.cdf(0) + means.sf(1)))


def _caution(prior: _Proper, outside: float) -> str:
    caution = (
        f"this reward_prior puts {outside:.2g} of a mean reward's mass outside reward_range. psrl "
        "with the same prior is exact, but optimistic agents take the range for a bound. To "
        "compare with them, widen it and narrow the prior, as in reward_range=(-5, 5) with "
        "Normal(0.5, 100, 100)"
    )
    if isinstance(prior, NormalGamma) and np.min(prior.shape) <= 1:
        caution += (
            ". At a shape of 1 or less the means have no variance, and at 1/2 or less the Bayesian "
            "regret is infinite: report quantiles over seeds, not a mean and its interval"
        )
    return caution
