import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import jaxucb
from jaxucb import parts
from jaxucb.analysis.calibration import binomial_interval
from jaxucb.plotting.calibration import plot_calibration
from tests.simulation.worlds import Queue


class Constant(parts.Bonus):
    scale: float

    def bonus(self, evidence, values):
        return jnp.full_like(evidence.n, self.scale)


def own_agent(*, scale):
    return parts.ModelBased(Constant(scale), parts.BackwardInduction())


def coin(std):
    """The second episode's plan fails if the one reward seen fell more than `scale` short."""
    return jaxucb.MDP([[[1.0]]], [[0.5]], horizon=1, noise="gaussian", reward_std=std)


def calibrate(mdps, **arguments):
    return jaxucb.calibrate(own_agent, mdps, episodes=2, progress=False, **arguments)


@pytest.mark.parametrize("count", [0, 3, 40])
def test_the_interval_is_scipys(count):
    expected = stats.binomtest(count, 40).proportion_ci(0.9)
    np.testing.assert_allclose(binomial_interval(count, 40, 0.9), expected, atol=1e-9)


def test_it_finds_the_normal_quantile_of_the_noisiest_model():
    found = calibrate({"calm": coin(0.02), "noisy": coin(0.1)}, delta=0.1, refine=15)
    # The margin for 1,000 seeds and the spacing of the scales both push it above the quantile.
    assert 0.1 * stats.norm.isf(0.1) < found.scale < 0.1 * stats.norm.isf(0.05)
    assert found.confirmed
    assert found.agent.outlook.scale == found.scale

    noisy = found.search.xs("noisy", level="mdp")
    assert (noisy.high[noisy.index >= found.scale] <= 0.1).all()
    assert noisy.high[noisy.index < found.scale].iloc[-1] > 0.1
    np.testing.assert_allclose(noisy.fraction, stats.norm.sf(noisy.index / 0.1), atol=0.05)
    fresh = found.check.loc[found.scale, "noisy"]
    assert fresh.runs == 4000
    assert fresh.low < stats.norm.sf(found.scale / 0.1) < fresh.high

    axes = Figure().subplots(1, 2)
    plot_calibration({"own": found}, ax=axes)
    curve, star, delta = axes[1].lines
    np.testing.assert_array_equal(curve.get_data(), [noisy.index, noisy.fraction])
    assert star.get_xydata().tolist() == [[found.scale, fresh.fraction]]
    assert (delta.get_ydata()[0], axes[1].get_title()) == (0.1, "noisy")
    with pytest.raises(ValueError, match="result of calibrate"):
        plot_calibration(found.search)


def test_the_check_uses_other_seeds_and_can_refuse():
    with (
        pytest.warns(UserWarning, match="try smaller"),
        pytest.warns(UserWarning, match="0.2 is not confirmed: on fresh seeds, . of 72 runs fail"),
    ):
        found = calibrate(coin(0.1), scales=[0.2], seeds=2000, fresh_seeds=72)
    data = jaxucb.sweep(
        found.agent, coin(0.1), seeds=range(2000, 2072), episodes=2, record=2, progress=False
    )
    failures = int((data.reward.sel(step=1) < 0.3).sum())
    assert found.check.failures.item() == failures > 0
    assert not found.confirmed


def test_no_scale_passes():
    with pytest.raises(ValueError, match=r"at 0\.01, the largest .* of 100 runs fail on mdp 'mdp'"):
        calibrate(coin(0.1), scales=[0.001, 0.01], seeds=100)


@pytest.mark.slow
def test_a_pass_below_a_failure_does_not_count_and_neither_does_nan():
    class Band(jaxucb.Observer):
        def report(self, scene, memory):
            scale = scene.agent.outlook.scale
            return {"failures": jnp.where(scale == 0.25, jnp.nan, 0.0)}

    mdps = {"short": coin(0.1), "long": jaxucb.MDP([[[1.0]]], [[0.5]], horizon=2)}
    found = calibrate(mdps, scales=[0.125, 0.25, 0.5, 1], refine=0, seeds=80, audit=Band())
    assert found.scale == 0.5
    assert found.search.failures.tolist() == [0, 0, 80, 80, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seeds": 71}, "seeds must be at least 72"),
        ({"fresh_seeds": 10}, "fresh_seeds must be at least 72"),
        ({"scales": [0, 1]}, "scales must be finite and above 0"),
        ({"scales": []}, "no values"),
        ({"delta": 1.5}, "delta must be"),
    ],
)
def test_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        calibrate(coin(0.1), **arguments)


@pytest.mark.slow
def test_a_model_without_a_known_optimum_fails_only_by_its_audit():
    class Small(jaxucb.Observer):
        def report(self, scene, memory):
            return {"failures": scene.agent.outlook.scale < 0.5}

    mdps = {"known": coin(0.1), "unknown": Queue(horizon=2)}
    for names in (["known", "unknown"], ["unknown"]):
        chosen = {name: mdps[name] for name in names}
        found = calibrate(chosen, scales=[0.25, 1], refine=0, seeds=80, audit=Small())
        assert found.search.xs("unknown", level="mdp").failures.tolist() == [80, 0]
