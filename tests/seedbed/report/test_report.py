"""`seedbed report`, on folders whose right figures are known and on a live run."""

import json
import os
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from launching import SUPPORT, latest, wait_for
from seedbed_learner.storage.run_folder import write_final_evaluation
from written_runs import append, noted, write_run


def test_figures_across_atari_games(two_agents, report):
    figures = report()
    (note,) = figures["notes"]
    assert note.startswith("Intervals from as few as 3 seeds run narrow")
    assert figures["aggregates"]["ppo"]["iqm"]["value"] == pytest.approx(2)
    assert figures["aggregates"]["dqn"]["optimality_gap"]["value"] == pytest.approx(0.1 / 3)
    low, high = figures["aggregates"]["dqn"]["mean"]["interval"]
    assert 0.9 < low < 1 < high < 1.1
    assert [(pair["agent"], pair["value"]) for pair in figures["improvements"]] == [
        ("dqn", 0),
        ("ppo", 1),
    ]
    assert figures["atari_5"]["dqn"]["value"] == pytest.approx((101**0.9653 - 1) / 100)
    assert not Path("report.html").exists()


def test_curves_follow_steps_and_seconds_as_far_as_every_seed_has_come(report):
    for seed, steps in enumerate((1_000, 2_000, 4_000)):
        write_run("dqn", "A", seed, (seed + 1) * steps, steps)
    figures = report()
    curves = figures["tasks"]["A"]["agents"]["dqn"]["curves"]
    for name, slope in (("return_by_steps", 1), ("return_by_seconds", 100)):
        x = np.array(curves[name]["x"])
        assert 950 < x[-1] * slope <= 1_000
        np.testing.assert_allclose(curves[name]["mean"], 2 * slope * x)
        np.testing.assert_allclose(curves[name]["interval"], [slope * x, 3 * slope * x])
    assert set(curves["frames_per_second_by_seconds"]["mean"]) == {400}
    assert {run["frames_per_second"] for run in figures["runs"]} == {400}


def test_work_that_a_crash_undid_and_half_written_lines_are_left_out(report):
    path = write_run("dqn", "A", 0, 1, steps=500)
    append(path, range(510, 900, 10), lambda step: 1_000)
    append(path, range(505, 700, 10), lambda step: 1)
    (path / "summary.json").unlink()
    for name, part in (("progress.jsonl", '{"steps": 7'), ("episodes.csv", "705,99999")):
        with (path / name).open("a") as file:
            file.write(part)
    figures = report()
    assert max(figures["tasks"]["A"]["agents"]["dqn"]["curves"]["return_by_steps"]["mean"]) == 1
    assert (figures["runs"][0]["steps"], figures["runs"][0]["stop_reason"]) == (695, None)


def test_runs_with_other_settings_are_not_taken_for_seeds(report):
    write_run("dqn", "A", 0, 1, n_step=1)
    write_run("dqn", "A", 1, 2, steps=500, n_step=1, diagnostics_interval=5)
    write_run("dqn", "A", 0, 3, n_step=3)
    write_run("dqn", "B", 0, 4, env_settings={"kwargs": {"size": 4}})
    write_run("dqn", "B", 0, 5, env_settings={"kwargs": {"size": 8}})
    assert {
        (name, agent): seeds["scores"]
        for name, task in report()["tasks"].items()
        for agent, seeds in task["agents"].items()
    } == {
        ("A", "dqn (agent.n_step=1)"): [1, 2],
        ("A", "dqn (agent.n_step=3)"): [3],
        ('B (env.kwargs={"size": 4})', "dqn"): [4],
        ('B (env.kwargs={"size": 8})', "dqn"): [5],
    }


def test_only_tasks_of_every_agent_are_pooled_and_references_can_be_given(report):
    for agent, env, score in (("dqn", "A", 10), ("ppo", "A", 30), ("ppo", "B", 1_000)):
        write_run(agent, env, 0, score)
    Path("references.csv").write_text("env,low,high\nA,-10,90\n")
    figures = report("--references=references.csv")
    assert figures["common_tasks"] == ["A"]
    assert figures["aggregates"]["ppo"]["mean"] == {"value": 0.4, "interval": None}
    assert figures["tasks"]["B"]["reference"] is None
    assert any(note.startswith("Left out") and note.endswith(": B.") for note in figures["notes"])


def test_a_stray_run_does_not_cost_the_others_their_comparison(two_agents, report):
    write_run("btr", "ALE/Phoenix-v5", 0, 1)
    figures = report()
    assert (list(figures["aggregates"]), len(figures["common_tasks"])) == (["dqn", "ppo"], 5)
    assert any(note.startswith("Left out") and note.endswith(": btr.") for note in figures["notes"])


def test_the_runs_own_range_ranks_agents_but_does_not_flatter_a_lone_one(report):
    write_run("dqn", "A", 0, 400)
    assert report()["aggregates"] == {}
    write_run("ppo", "A", 0, 1_000)
    assert report()["tasks"]["A"]["reference"] == {"low": 10, "high": 1_000, "source": "runs"}


def test_stopped_runs_other_budgets_and_repeated_seeds_are_noted(report):
    write_run("dqn", "A", 0, 1, steps=10_000)
    write_run("dqn", "A", 0, 1, steps=10_000)
    (write_run("dqn", "A", 1, 1, steps=20) / "summary.json").write_text('{"stop_reason": "signal"}')
    figures = report()
    for words in ("runs/2 (signal)", "different budgets", "A seed is repeated"):
        assert any(words in note for note in figures["notes"])
    curve = figures["tasks"]["A"]["agents"]["dqn"]["curves"]["return_by_steps"]
    assert curve["x"][-1] > 9_000
    assert len(curve["runs"]) == 3


def test_a_final_evaluation_counts_until_the_run_goes_on(report):
    path = write_run("dqn", "A", 0, 1)
    write_final_evaluation(path, {"mean_return": 7})
    assert report()["runs"][0]["score"] == 7
    launch = path / "launch.json"
    launch.write_text(json.dumps(json.loads(launch.read_text()) | {"restarts": 1}))
    assert report()["runs"][0]["score"] == 1


def test_a_run_that_has_logged_nothing_and_an_old_one_have_pages(command):
    write_run("dqn", "A", 0, 1, steps=0)
    assert "No score yet: runs/0" in command("report", "runs")
    assert "Wrote" in command("report", SUPPORT.parent / "fixtures")


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("", "Name one or more runs"),
        ("runs missing", "no such folder"),
        ("runs --out runs/0/config.toml", "ends in .html"),
        ("runs --references runs/0/episodes.csv", "Line 2 of"),
        ("runs --references missing.csv", "Cannot read missing.csv"),
    ],
)
def test_wrong_words_are_named(command, words, problem):
    write_run("dqn", "A", 0, 1)
    assert problem in command("report", *words.split(), status=2)


def test_a_live_run_is_reported_with_its_diagnostics(start, command, out):
    flags = ("--steps=1e9", "--agent.diagnostics-interval=5", "--eval.interval=500")
    run = start("train", "dqn", "CartPole-v1", *flags, "--out", out)
    wait_for(lambda: latest(out, "eval_return") and latest(out, "updates") > 10)
    figures = command("report", out, "--json", "--out=live.html")
    assert run.process.poll() is None
    assert figures["runs"][0]["score_source"] == "eval_return"
    curves = figures["tasks"]["CartPole-v1"]["agents"]["dqn"]["curves"]
    assert {"action_gap_by_steps", "policy_churn_by_steps", "dormant_share_by_steps"} < set(curves)
    assert "running, or crashed" in Path("live.html").read_text()


def test_a_runs_warnings_are_shown_as_text(command):
    summary = {"stop_reason": "steps", "warnings": ["Actor <b>'x'</b> is far slower."]}
    (write_run("dqn", "A", 0, 1) / "summary.json").write_text(json.dumps(summary))
    figures = command("report", "runs", "--json", "--out=report.html")
    assert figures["runs"][0]["warnings"] == summary["warnings"]
    assert any(note.startswith("Warned") for note in figures["notes"])
    assert "<dd>Actor &lt;b&gt;&#39;x&#39;&lt;/b&gt; is far" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("summary.json", text) for text in (b"", b'{"sto', b"\xff\0", b"[]", b'{"warnings": 1}')),
        ("progress.jsonl", b"[]\n"),
        ("episodes.csv", b"step,return,length\n1,x,1\n"),
    ],
)
def test_a_damaged_file_is_named(command, name, content):
    (write_run("dqn", "A", 0, 1) / name).write_bytes(content)
    assert f"runs/0/{name}" in command("report", "runs", status=2)


@pytest.mark.parametrize(
    ("limit", "stop_reason", "had"),
    [(1_000, "steps", "1,000 steps"), (4_000, "signal", "1,000 steps"), (4_000, "steps", None)],
)
def test_agents_with_different_budgets_are_not_ranked_in_silence(report, limit, stop_reason, had):
    for seed in range(3):
        write_run("dqn", "A", seed, 40 + seed, 4_000)
        path = write_run("ppo", "A", seed, 10 + seed, 1_000 if had else 4_000, limit=limit)
        (path / "summary.json").write_text(json.dumps({"stop_reason": stop_reason}))
    figures = report()
    assert [pair["same_budgets"] for pair in figures["improvements"]] == [not had] * 2
    expected = had and f"on A, dqn had 4,000 steps, ppo had {had}."
    assert noted(figures, "Agents had different budgets") == expected


def test_the_two_directions_of_an_improvement_mirror(report):
    generator = np.random.default_rng(0)
    for agent, task, seed in product(("btr", "dqn", "ppo"), "ABC", range(4)):
        write_run(agent, task, seed, generator.uniform(1, 2), steps=40)
    pairs = {(pair["agent"], pair["over"]): pair for pair in report()["improvements"]}
    assert len(pairs) == 6
    for (agent, other), pair in pairs.items():
        (low, high), opposite = pair["interval"], pairs[other, agent]
        assert low < pair["value"] < high
        assert opposite["value"] == pytest.approx(1 - pair["value"])
        assert opposite["interval"] == pytest.approx([1 - high, 1 - low])


def test_the_age_of_each_kind_of_score_is_given(report):
    lasts = [
        {"eval_return": 5, "eval_steps": 200},
        {"eval_return": 5, "eval_steps": 1_990},
        {"eval_return": 5},  # as release 91e7dc0 wrote it
        {"mean_return": 5, "episodes": 100},  # which had all ended by step 1,000
        {},
    ]
    for seed, last in enumerate(lasts):
        path = write_run("dqn", "A", seed, 1)
        with (path / "progress.jsonl").open("a") as file:
            print(json.dumps({"steps": 2_000, "seconds": 20} | last), file=file)
    write_final_evaluation(path, {"mean_return": 7, "steps": 2_000})
    os.utime(path / "progress.jsonl", (86_400, 86_400))
    figures = report()
    assert [run["score_steps"] for run in figures["runs"]] == [200, 1_990, None, 1_000, 2_000]
    old = "runs/0 (at step 200 of 2,000); runs/3 (at step 1,000 of 2,000)."
    assert noted(figures, "Scored well before") == old
    assert noted(figures, "Scored by an evaluation whose step") == "runs/2."
    assert figures["runs"][-1]["logged_at"] == "1970-01-02T00:00:00+00:00"


def test_a_linked_folder_is_read_and_a_broken_link_is_named(report):
    write_run("dqn", "A", 0, 1)
    write_run("ppo", "A", 0, 1, folder="disk/ppo")
    Path("runs/linked").symlink_to("../disk")
    Path("runs/unmounted").symlink_to("../nowhere")
    figures = report()
    assert [run["path"] for run in figures["runs"]] == ["runs/0", "runs/linked/ppo"]
    assert noted(figures, "Skipped") == "runs/unmounted (a broken link)."


@pytest.mark.parametrize("level", [-200, 0, 0.1])
def test_a_tie_is_a_task_like_any_other(report, level):
    for agent, score in (("dqn", 10), ("ppo", 20)):
        write_run(agent, "A", 0, score)
        append(write_run(agent, "Tied", 0, 0, steps=0), range(10, 1_000, 10), lambda step: level)
    figures = report()
    assert figures["common_tasks"] == ["A", "Tied"]
    assert [pair["value"] for pair in figures["improvements"]] == [0.25, 0.75]
    assert (noted(figures, "A tie"), noted(figures, "Not normalised")) == ("Tied.", None)
