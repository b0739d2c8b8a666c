"""A run's logs are read in blocks, and give the figures that reading them whole would."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from seedbed.records import logs
from seedbed.records.logs import EpisodeBlocks
from seedbed.report.curves import return_curve

ROOT = Path(__file__).parents[3]


def standing(text):
    Path("episodes.csv").write_text(text)
    with open("episodes.csv", "rb") as file:
        blocks = EpisodeBlocks(file)
        return np.concatenate([np.zeros((0, 2)), *reversed(list(blocks))]), return_curve(blocks)


@pytest.mark.parametrize("block_bytes", [5, 64, 1 << 20])
def test_blocks_of_any_size_give_the_curve_of_the_whole(monkeypatch, block_bytes):
    monkeypatch.setattr(logs, "_BLOCK_BYTES", block_bytes)
    steps = [*range(0, 3_000, 7), *range(2_000, 2_500, 7), *range(1_500, 4_000, 7)]
    rows = list(zip(steps, np.random.default_rng(0).normal(size=len(steps)).tolist(), strict=True))
    text = "step,return,length\n" + "".join(f"{step},{score},9\n" for step, score in rows)
    kept = np.array([row for at, row in enumerate(rows) if row[0] <= min(steps[at:])])

    table, curve = standing(text + "4000,99999999")
    np.testing.assert_array_equal(table, kept)
    counts, borders = np.histogram(kept[:, 0], 60)
    sums = [np.histogram(kept[:, 0], borders, weights=values)[0] for values in kept.T]
    np.testing.assert_allclose(curve, sums / counts)


def test_exactly_the_marked_rows_are_dropped():
    rows = ["10,1,9,0", "10,2,9,1", "12,3,9,1", "30,4,9,1", "15,5,9,0", "40,6,9,1"]
    table, _ = standing("\n".join(["step,return,length,undone", *rows, ""]))
    assert table.tolist() == [[10, 1], [15, 5]]


@pytest.mark.parametrize("text", ["", "step,ret", "step,return,length\n", "step,return,length\n1,"])
def test_a_log_with_no_whole_row_has_no_curve(text):
    assert standing(text)[1].size == 0


@pytest.mark.slow
def test_a_week_of_logs_takes_under_600_mb():
    words = [sys.executable, ROOT / "benchmarks/micro/report_memory.py"]
    assert json.loads(subprocess.check_output(words))["peak_mb"] < 600


def test_a_report_needs_no_torch():
    """Importing its CUDA build takes over 500 MB."""
    code = "import sys, seedbed.commands.report, seedbed.report.page; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_progress_log_as_an_editor_saves_it_reads_the_same():
    path = Path("progress.jsonl")
    path.write_bytes(b'\xef\xbb\xbf{"steps": 1, "a": 2}\r\n\r\n{"steps": 3}\r\n{"steps": 4, "a')
    columns = logs.read_progress(path, ["steps", "a"])
    np.testing.assert_equal(columns, {"steps": [1, 3], "a": [2, np.nan]})
