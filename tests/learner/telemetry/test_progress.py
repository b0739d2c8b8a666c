"""Where a progress line says that the time went, on a clock that the tests move."""

from types import SimpleNamespace

import pytest

from seedbed_learner.telemetry import counters as counters_module
from seedbed_learner.telemetry.counters import Counters
from seedbed_learner.telemetry.progress import Gauges, ProgressMeter
from seedbed_learner.telemetry.scores import Scores


@pytest.mark.parametrize(
    ("front_end_load", "bottleneck", "shares"),
    [
        (0.45, "actors", {"actors": 0.8}),
        (0.575, "actors", {"actors": 0.6, "front_ends": 0.2}),
        (0.9, "front_ends", {"actors": 0, "front_ends": 0.8}),
    ],
)
def test_the_wait_for_rows_is_put_down_to_whoever_is_busy(
    monkeypatch, front_end_load, bottleneck, shares
):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, thread_time=lambda: 0.0)
    monkeypatch.setattr(counters_module, "time", clock)
    counters = Counters()
    meter = ProgressMeter(Gauges(Scores(counters)))
    clock.now = 30  # the start-up, which is no stage's
    counters.stages.enter("inference")
    counters.stages.note_front_ends(front_end_load)
    for rows in (10, 30):
        clock.now += 0.1
        counters.batches.observe(rows, 0.1)
        counters.stages.enter("actors")
        clock.now += 0.4
        counters.stages.enter("inference")
    line = meter.line()
    assert line["bottleneck"] == bottleneck
    spent = {key.removeprefix("time/"): line[key] for key in line if key.startswith("time/")}
    assert spent == {"inference": 0.2, "training": 0} | shares
    assert (line["inference_ms"], line["inference_rows"]) == (100, 20)
