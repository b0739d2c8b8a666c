"""The report's page, in a browser."""

import base64
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from browsers import DESKTOP, PHONE
from seedbed.settings.presets import load_preset
from written_runs import write_run

LEAST_TEXT_PIXELS = 11


@pytest.fixture
def open_report(command, browser):
    def open_it():
        command("report", "runs")
        page = browser.new_page()
        page.goto(Path("report.html").absolute().as_uri())
        return page

    return open_it


def rows(page, table):
    return [row.split("\t") for row in page.locator(f"{table} tr").all_inner_texts()]


def assert_readable(page):
    """Nothing runs off the page, and no chart is squeezed or has small text."""
    for size in (DESKTOP, PHONE):
        page.set_viewport_size(size)
        page.wait_for_function(f"innerWidth == {size['width']}")
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        charts = page.evaluate("[...document.images].map(i => [i.src, i.width, i.naturalWidth])")
        assert charts
        for source, width, natural_width in charts:
            assert natural_width
            text = base64.b64decode(source.partition(",")[2]).decode()
            units = float(ElementTree.fromstring(text).get("viewBox").split()[2])
            sizes = map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", text))
            assert min(sizes) * width / units >= LEAST_TEXT_PIXELS
            plot = re.search(r'<clipPath[^>]*>\s*<rect [^>]*width="([\d.]+)"', text)
            assert float(plot[1]) > 0.6 * units


def test_two_presets_and_awkward_runs_make_a_readable_page(open_report):
    for preset, steps, score in (("cartpole", 400, 20), ("atari-cpu", 100, 10)):
        settings = load_preset("dqn", preset)["agent"]
        for seed in range(3):
            origin = {"given": [], "preset": preset if preset == "atari-cpu" else None}
            write_run("dqn", "A", seed, score + seed, steps, origin=origin, **settings)
    endless = write_run("<b>$odd_$</b>", "Endless" * 12, 0, 0, steps=0)
    line = {"steps": 9, "seconds": 1, "frames_per_second": 9, "eval_return": 1, "eval_steps": 4}
    (endless / "progress.jsonl").write_text(json.dumps(line) + "\n")
    page = open_report()

    assert_readable(page)
    assert page.locator(".legend").first.inner_text().split("\n") == ["dqn", "dqn preset=atari-cpu"]
    assert ["agent.n_step", "8", "4"] in rows(page, ".differences")
    assert "with different budgets" in page.locator("#improvements").inner_text()
    assert "3 seeds run narrow" in page.locator("#notes").inner_text()
    assert "no curve of returns for <b>$odd_$</b>." in page.locator(".task").last.inner_text()
    heading, *_, last = rows(page, "#runs")
    run = dict(zip(heading, last, strict=True))
    assert (run["Agent"], run["At step"], run["Steps"]) == ("<b>$odd_$</b>", "4", "9")


@pytest.mark.slow
def test_the_page_shows_the_figures_across_atari_games(two_agents, open_report):
    page = open_report()
    assert re.match(r"ppo\s+2 \(1\.9", page.locator("#aggregates tr").nth(1).inner_text())
    assert page.locator("#atari-5 tr").count() == 2
    assert page.locator("img").count() == 2 + 5 * 3
    assert_readable(page)


@pytest.mark.slow
def test_a_sweep_of_forty_trials_shows_its_best(open_report):
    generator = np.random.default_rng(0)
    for trial in range(40):
        settings = dict(zip(("learning_rate", "discount", "tau"), generator.random(3), strict=True))
        origin = {"given": [f"agent.{key}" for key in settings]}
        write_run("dqn", "A", 0, trial + 1, folder=f"runs/trial-{trial}", origin=origin, **settings)
    page = open_report()

    assert_readable(page)
    best = [f"dqn trial-{trial}" for trial in range(39, 32, -1)]
    for legend in page.locator(".legend").all_inner_texts():
        assert legend.split("\n") == [*best, "33 more"]
    assert [row[0] for row in rows(page, ".differences")[1:8]] == best
    assert page.locator("#improvements tr").count() == 1 + 6
    assert "owes some of its lead to luck" in page.locator("#notes").inner_text()
    assert len(rows(page, "#aggregates")) == 1 + 40
