"""UCRL2B, UCRL-V, KL-UCRL, UCRL3 and TSDE: their plans, their regret and their arguments."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq

import jaxucb
from jaxucb.agents.imed_rl import imed_rl
from jaxucb.agents.kl_ucrl import kl_ucrl
from jaxucb.agents.scal import scal
from jaxucb.agents.tsde import tsde
from jaxucb.agents.ucrl2b import ucrl2b
from jaxucb.agents.ucrl3 import ucrl3
from jaxucb.agents.ucrl_v import ucrl_v
from tests.agents import continuing, streams
from tests.agents.continuing import Experience, by_pair, gap_curves

S, A, DELTA, SCALE = 4, 2, 0.1, 0.5
# A deviation of 0.8 is 1.6 times that of a reward in [0, 1].
NOISE, SPREAD = {"noise": "gaussian", "reward_std": 0.8}, 1.6


def seen_by(factory):
    """Experience, the plan made from it, and that plan's values in float64."""
    seen = Experience(factory(delta=DELTA, scale=SCALE), **NOISE)
    plan = seen.planned().plan
    return seen, plan, np.asarray(plan.values, float)


@pytest.mark.quick
def test_ucrl2b_plans_by_its_formula():
    seen, plan, values = seen_by(ucrl2b)
    rate = np.log(6 * S * A * seen.n / DELTA) / seen.n
    reward = seen.top_reward(SCALE * (2 * np.sqrt(seen.variance * rate) + SPREAD * 6 * rate))
    radius = SCALE * (2 * np.sqrt(seen.p * (1 - seen.p) * rate[..., None]) + 6 * rate[..., None])
    solve = functools.partial(continuing.box_by_lp, values=values)
    seen.assert_solves(plan, reward + by_pair(solve, *seen.box(radius, radius)))


def test_ucrl_v_plans_by_its_formula():
    seen, plan, values = seen_by(ucrl_v)
    rate = np.log(2 / (DELTA / (4 * S * A * np.log(2 * seen.time)))) / seen.n
    reward = seen.top_reward(SCALE * (np.sqrt(2 * seen.variance * rate) + SPREAD * 7 * rate / 3))
    rate = np.log(2 / (DELTA / (8 * S**2 * A * np.log(2 * seen.time)))) / seen.n
    solve = functools.partial(continuing.subsets_by_lp, values=values)
    later = by_pair(solve, seen.p, SCALE**2 * 2 * rate, SCALE * 7 * rate / 3)
    seen.assert_solves(plan, reward + np.where(seen.tried, later, values.max()))


def test_kl_ucrl_plans_by_its_formula():
    seen, plan, values = seen_by(kl_ucrl)
    log_budget = np.log(10_000)
    b = np.log(2 * np.e * S**2 * A * log_budget / DELTA)
    x = b + 1 / log_budget
    radius = SCALE * S * (b + np.log(x) * (1 + 1 / x)) / seen.n
    constant = np.sqrt(np.log(4 * S * A * log_budget / DELTA) / 1.99)
    reward = seen.top_reward(SCALE * SPREAD * constant / np.sqrt(seen.n))
    solve = functools.partial(continuing.kl_by_slsqp, values=values)
    seen.assert_solves(plan, reward + by_pair(solve, seen.p, radius))


def ucrl3_widths(n):
    """L / n and b."""
    level, m = DELTA / (S * A * (3 + 3 * S)), np.maximum(n, 2)
    log = 1.12 * np.log(np.log(m) * np.log(1.12 * m) / (level * np.log(1.12) ** 2))
    return log / n, np.sqrt(2 * (1 + 1 / n) * np.log(np.sqrt(n + 1) / level) / n)


def ucrl3_reach(p, n, end):
    """The distance from p to the last plausible probability on the way to `end`."""
    rate, beta = ucrl3_widths(n)

    def slack(q):
        g = 0 if q in (0, 1) else 1 / 4 if q == 1 / 2 else (1 / 2 - q) / np.log(1 / q - 1)
        g = q * (1 - q) if end == 0 and q >= 1 / 2 else g
        return min(np.sqrt(2 * q * (1 - q) * rate) + rate / 3, beta * np.sqrt(g)) - abs(p - q)

    return 0 if p == end else abs(brentq(slack, p + 1e-12 * (end - p), end) - p)


def ucrl3_radii(seen):
    reach = np.vectorize(ucrl3_reach, otypes=[float])
    return reach(seen.p, seen.n[..., None], 0), reach(seen.p, seen.n[..., None], 1)


def test_ucrl3_plans_by_its_formula():
    seen, plan, values = seen_by(ucrl3)
    rate, beta = ucrl3_widths(seen.n)
    bernstein = np.sqrt(2 * seen.variance * rate) + SPREAD * 7 * rate / 3
    reward = seen.top_reward(SCALE * np.minimum(bernstein, SPREAD * beta / 2))
    box = seen.box(*(SCALE * radius for radius in ucrl3_radii(seen)))
    negligible = 10 * np.ptp(values) * (seen.p > 0).sum(-1) / seen.n.max() ** (2 / 3)
    later = by_pair(
        lambda *row: continuing.selected_by_lp(*row, values)[0], *box, seen.p > 0, negligible
    )
    seen.assert_solves(plan, reward + later)


@jax.jit
def radii_of(agent, spec, state):
    return agent.outlook.radii(state.statistics.evidence(spec, jnp.int32(0)))


@pytest.mark.parametrize("steps", [30, 300, 6000])
def test_ucrl3_intervals_are_rounded_outwards(steps):
    seen = Experience(ucrl3(delta=DELTA), steps, **NOISE)
    found = radii_of(seen.agent, seen.spec, seen.state)[1:]
    for radius, exact in zip(found, ucrl3_radii(seen), strict=True):
        excess = (np.asarray(radius).T.reshape(exact.shape) - exact)[seen.tried]
        assert excess.min() > -1e-6
        assert excess.max() < 1 / 4096 + 1e-6


def test_ucrl3_trusts_only_unbroken_repeats():
    seen = Experience(ucrl3(), **NOISE)
    trusting = seen.agent.replace(outlook=seen.agent.outlook.replace(trust_repeats=jnp.array(True)))
    expected = np.array(radii_of(seen.agent, seen.spec, seen.state)[1])
    expected[2, 0] = 1 - 0.5 ** (1 / seen.n[0, 0])
    np.testing.assert_allclose(radii_of(trusting, seen.spec, seen.state)[1], expected, rtol=1e-5)


# The first two are 1.5 times the regret in statisticalrl. UCRL-V has no outside figure, and
# TSDE is held to twice PSRL's in Table 1 of Osband, Russo and Van Roy.
@pytest.mark.parametrize(
    ("agent", "most"),
    [(ucrl2b(), 7600), (kl_ucrl(), 5000), (ucrl_v(), 2000), (tsde(), 2 * 106)],
    ids=lambda value: getattr(value, "name", ""),
)
@pytest.mark.slow
def test_it_learns_river_swim_with_its_defaults(agent, most):
    (curves,) = gap_curves([agent], jaxucb.envs.river_swim(6), seeds=200)
    assert curves[:, -1].mean() < most
    assert streams.last_tenth_share(curves) < 0.1
    assert streams.share_of_uniform(curves, jaxucb.envs.river_swim(6), 100_000) < 0.05


def test_ucrl3_learns_river_swim_and_sooner_if_it_trusts_repeats():
    agents = [ucrl3(), ucrl3(trust_repeats=True)]
    plain, trusting = gap_curves(agents, jaxucb.envs.river_swim(6), seeds=100)
    # The paper claims less regret than KL-UCRL's, which is 5000 / 1.5 in statisticalrl.
    assert plain[:, -1].mean() < 5000 / 1.5
    error = np.hypot(plain[:, -1].std(), trusting[:, -1].std()) / np.sqrt(100)
    assert trusting[:, -1].mean() < plain[:, -1].mean() - 4 * error
    assert streams.last_tenth_share(plain) < 0.1
    assert streams.share_of_uniform(plain, jaxucb.envs.river_swim(6), 100_000) < 0.05


FACTORIES = [ucrl2b, ucrl_v, kl_ucrl, ucrl3, scal, tsde, imed_rl]


@pytest.mark.parametrize("factory", FACTORIES)
def test_it_refuses_episodes(factory):
    with pytest.raises(ValueError, match=f"{factory.__name__} is for models that never reset"):
        jaxucb.start(factory(), jaxucb.envs.river_swim(6, horizon=5), jax.random.key(0), episodes=1)


@pytest.mark.parametrize(
    ("factory", "name", "value"),
    [
        *((factory, "max_iterations", 0) for factory in FACTORIES),
        *((factory, "delta", 1) for factory in FACTORIES[:5]),
        *((factory, "scale", -1) for factory in FACTORIES[:5]),
        (scal, "span", -1),
        (tsde, "concentration", 0),
        (ucrl3, "trust_repeats", 1),
    ],
)
def test_it_refuses_a_bad_argument(factory, name, value):
    with pytest.raises(ValueError, match=name):
        factory(**{name: value})
