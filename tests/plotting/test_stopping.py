"""Figures of runs that stop, scaling laws, units and labels."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from jaxucb import plot_bound, plot_regret, plot_scaling, plot_sensitivity, plot_visits
from jaxucb.plotting.estimates import CENSORED_NOTE
from tests.analysis.synthetic import dataset, gridded, stopped


def drawn(plot, data, *arguments, **options):
    axes = Figure().subplots()
    plot(data, *arguments, **options, ax=axes)
    return axes


def notes(axes):
    return [line for text in axes.texts for line in text.get_text().splitlines()]


@pytest.fixture
def data():
    return stopped(dataset(["a"], ["x"], seeds=4), [20, 20, 25, 30])


def test_a_curve_is_faint_from_the_first_stop_and_ends_at_the_last(data):
    axes = drawn(plot_regret, data)
    solid, faint, end = axes.lines
    assert np.isnan(solid.get_ydata()).tolist() == [False, False, True, True]
    assert faint.get_xdata().tolist() == [20, 30] and faint.get_alpha() < 1
    assert end.get_xdata() == [30] and axes.dataLim.x1 == 30
    assert notes(axes) == ["a: 4 of 4 seeds stopped early, and count with their last value"]
    assert notes(drawn(plot_visits, data)) == ["a: 4 of 4 seeds stopped, so visit less"]


def test_the_share_solved_by_each_episode(data):
    data["stopped_at"][..., -1] = -1
    axes = drawn(plot_regret, data, "stopped_at", unit="episodes")
    assert np.array(axes.lines[0].get_data()).tolist() == [[2, 4, 6, 8], [0, 0.5, 0.75, 0.75]]
    assert axes.get_xlabel() == "Episodes" and not notes(axes)


def test_a_bound_over_episodes_is_evaluated_at_their_steps():
    axes = drawn(plot_regret, stopped(dataset(mdps=["x"]), -1), unit="episodes")
    plot_bound(axes, lambda steps: steps)
    episodes, bound = axes.lines[-1].get_data()
    assert episodes[-1] == 8 and bound == pytest.approx(5 * episodes)


def test_labels_replace_names_and_may_hold_mathematics():
    labels = {"a": r"$\alpha$", "x": "River", "regret": "$R(T)$", "steps": "$T$"}
    axes = drawn(plot_regret, dataset(mdps=["x"]), labels=labels)
    shown = axes.lines[0].get_label(), axes.get_title(), axes.get_ylabel(), axes.get_xlabel()
    up = "$R(T)$\n(mean of 8 seeds, 95% interval)"
    assert shown == (r"$\alpha$", "River", up, "$T$") and axes.lines[1].get_label() == "b"


def test_a_censored_median_is_an_arrow_at_the_budget_and_is_not_fitted():
    data = stopped(dataset(["a"], list("xyz")), np.array([[20], [5], [-1]]))
    axes = drawn(plot_scaling, data, {"size": [2, 1, 3]}, unit="episodes")
    points, arrows, law = axes.lines
    np.testing.assert_array_equal(points.get_data(), [[1, 2, 3], [1, 4, np.nan]])
    assert np.array(arrows.get_data()).tolist() == [[3], [8]] and notes(axes) == [CENSORED_NOTE]
    assert law.get_ydata() == pytest.approx(law.get_xdata() ** 2) and law.get_xdata()[-1] == 2
    assert points.get_label() == "a (exponent 2.00, 1 to 2)"
    assert axes.get_ylabel() == "Episodes until stopped\n(median of 8 seeds, 95% interval)"


@pytest.mark.quick
def test_logarithmic_axes_span_the_sizes_the_medians_and_the_arrows():
    data = stopped(dataset(["a"], list("xyz")), np.array([[20], [25], [-1]]))
    axes = drawn(plot_scaling, data, {"size": [20, 30, 40]}, unit="episodes")
    assert axes.get_xlim() == pytest.approx((20, 40), rel=0.1)
    assert axes.get_ylim() == pytest.approx((4, 8), rel=0.1)


def test_scaling_across_a_hyper_parameter_draws_means():
    data = gridded().sel(mdp="x")
    points = drawn(plot_scaling, data, "scale", fit=False).lines
    means = data["regret"].values[[1, 2, 0], :, -1].mean(axis=1)
    np.testing.assert_allclose(points[0].get_data(), [[0.01, 0.1, 1], means], 1e-6)
    assert len(points) == 1
    with pytest.raises(ValueError, match="one parameter, not 2"):
        plot_scaling(dataset(), ["states", "budget"])


def test_sensitivity_of_the_stopping_time():
    data = stopped(gridded(), np.array([-1, 10, 30, -1])[:, None, None]).sel(mdp="x")
    axes = drawn(plot_sensitivity, data, "scale")
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), [10, 30, np.nan])
    assert notes(axes) == [CENSORED_NOTE, "p: beyond the budget"]


def test_without_an_optimum_the_reward_is_averaged_over_the_time_that_each_run_took():
    data = dataset(agents=["a"], mdps=["x"], seeds=2)
    data["reward"][:] = [[10, 30, 60, 100], [20, 60, 0, 0]]
    data = stopped(data, [-1, 20]).drop_vars("regret")
    axes = drawn(plot_regret, data, unit="episodes")
    # An episode has 5 steps, so the runs earn 5, 7.5, 10, 12.5 and 10, 15 in each.
    np.testing.assert_allclose(axes.lines[0].get_ydata()[:2], [7.5, 11.25])
    np.testing.assert_allclose(axes.lines[1].get_ydata(), [11.25, 12.5, 13.75])
    assert axes.get_ylabel().startswith("Reward per episode so far\n")
    np.testing.assert_allclose(drawn(plot_regret, data, "reward").lines[0].get_ydata()[0], 15)
    with pytest.raises(ValueError, match="no average"):
        drawn(plot_regret, data, "stopped_at", average=True)
