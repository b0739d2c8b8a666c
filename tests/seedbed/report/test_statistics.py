"""The report's statistics against rliable's."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from seedbed.evaluation.reference_scores import ATARI_5_WEIGHTS, human_reference
from seedbed.report import statistics
from seedbed.report.figures import AGGREGATES

_REASON = "rliable is left out, as on Python 3.14, where it needs a compiler"
library = pytest.importorskip("rliable.library", reason=_REASON)
metrics = pytest.importorskip("rliable.metrics", reason=_REASON)

RLIABLE = {
    "iqm": metrics.aggregate_iqm,
    "median": metrics.aggregate_median,
    "mean": metrics.aggregate_mean,
    "optimality_gap": metrics.aggregate_optimality_gap,
}
# In quarters, so that there are ties, and scores that lie on a threshold.
SCORES = st.integers(-4, 12).map(lambda quarters: quarters / 4)
THRESHOLDS = np.linspace(-1, 3, 17)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.data(), array_shapes(min_dims=2, max_dims=2, max_side=7), st.integers(1, 5))
def test_point_estimates(data, shape, other_runs):
    own = data.draw(arrays(float, shape, elements=SCORES))  # [runs, tasks]
    other = data.draw(arrays(float, (other_runs, shape[1]), elements=SCORES))
    for name, statistic in AGGREGATES.items():
        assert statistic(list(own.T)) == pytest.approx(RLIABLE[name](own))
    expected = library.score_distributions(own, THRESHOLDS)
    assert statistics.profile(list(own.T), THRESHOLDS) == pytest.approx(expected)
    chance = statistics.probability_of_improvement(list(own.T), list(other.T))
    assert chance == pytest.approx(metrics.probability_of_improvement(own, other))


@pytest.fixture
def scores():
    """Tasks lie far apart, so a bootstrap that mixed them would give much wider intervals."""
    np.random.seed(0)  # rliable's
    return np.random.default_rng(0).normal([0, 0.5, 1, 3], 0.3, (2, 6, 4))


def test_the_aggregates_intervals(scores):
    def all_four(scores):
        return np.array([statistic(scores) for statistic in RLIABLE.values()])

    expected = library.get_interval_estimates({"a": scores[0]}, all_four, reps=2_000)[1]["a"]
    actual = [
        statistics.estimate(each, list(scores[0].T))["interval"] for each in AGGREGATES.values()
    ]
    np.testing.assert_allclose(np.transpose(actual), expected, atol=0.02)


@pytest.mark.slow
def test_the_intervals_of_profiles_and_improvements(scores):
    own, other = scores
    expected = library.create_performance_profile({"a": own}, THRESHOLDS)[1]["a"]
    actual = statistics.estimate(partial(statistics.profile, thresholds=THRESHOLDS), list(own.T))
    np.testing.assert_allclose(actual["interval"], expected, atol=1.01 / own.size)
    pair = {"a": (own, other)}
    expected = library.get_interval_estimates(pair, metrics.probability_of_improvement, reps=2_000)
    actual = statistics.estimate(statistics.probability_of_improvement, list(own.T), list(other.T))
    np.testing.assert_allclose(actual["interval"], expected[1]["a"].ravel(), atol=0.025)


def test_one_task_with_two_seeds_leaves_no_interval():
    scores = [np.array([1.0, 2, 3]), np.array([4.0, 6])]
    assert statistics.estimate(statistics.mean, scores) == {"value": 3.5, "interval": None}
    assert statistics.estimate(statistics.mean, scores[:1])["interval"] == [1, 3]


def test_the_atari_5_estimate_of_beyond_the_rainbow():
    published = (132_700, 23.0, 27_654, 303_923, 38_940)
    scores = [
        np.array([human_reference(game).normalise(score)])
        for game, score in zip(ATARI_5_WEIGHTS, published, strict=True)
    ]
    assert statistics.atari_5_estimate(scores) == pytest.approx(4.80, abs=0.005)
    assert statistics.atari_5_estimate([np.array([-1.0])] * 5) == 0


def test_an_interval_from_three_seeds_holds_the_mean_as_often_as_the_page_says():
    samples = np.random.default_rng(0).normal(size=(600, 3))
    estimates = (statistics.estimate(statistics.mean, [runs], replicates=500) for runs in samples)
    held = [low < 0 < high for low, high in (each["interval"] for each in estimates)]
    assert np.mean(held) == pytest.approx(0.75, abs=0.05)
