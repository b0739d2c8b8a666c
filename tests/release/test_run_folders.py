"""Folders that the release has written are scored, resumed and reported on today."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch

import seedbed
from launching import SUPPORT, progress, summary
from release_runs import EVALUATION, RUNS, SUITE
from seedbed.cli import main
from seedbed.policy import read_policy


@pytest.fixture(autouse=True)
def _with_the_releases_examples(release, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(release.source / "examples")
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "examples"]:
        del sys.modules[name]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_scores_as_it_did(stored, name, capsys):
    assert main(["eval", str(stored / name), *EVALUATION.split()]) == 0
    then = json.loads((stored / f"{name}.json").read_text())
    assert json.loads(capsys.readouterr().out).items() >= then.items()


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_with_its_replay_and_trains_on(stored, name, out, caplog):
    shutil.copytree(stored / name, out)
    before = summary(out)
    assert before["updates"] > 0
    # Too few steps for an empty replay to reach its min_size again.
    steps = before["steps"] + (200 if before["replay_size"] else 1_000)
    assert main(["resume", str(out), f"--steps={steps}", "--allow-module=examples.own_agent"]) == 0
    after = summary(out)
    assert (after["stop_reason"], after["restarts"]) == ("steps", 1)
    assert after["updates"] > before["updates"]
    assert after["replay_size"] >= before["replay_size"]
    assert {key for key in before if "/" not in key} <= after.keys()
    assert progress(out)[: len(progress(stored / name))] == progress(stored / name)
    was, now = read_policy(stored / name).weights, read_policy(out).weights
    assert was.keys() == now.keys()
    assert not all(torch.equal(was[key], now[key]) for key in was)
    assert "damaged" not in caplog.text


def test_a_suite_goes_on(stored, out, capsys):
    shutil.copytree(stored / "suite", out)
    assert main([*SUITE.split(), "--seeds=2", f"--out={out}"]) == 0
    assert "1 of 2 runs are done" in capsys.readouterr().err
    assert len(list(out.rglob("evaluation.json"))) == 2
    old, new = (read_policy(run).settings for run in sorted(out.glob("*/*/seed-?")))
    for table in ("agent", "replay"):
        assert new[table].items() >= old[table].items()
    assert not new["agent"]["normalise_rewards"]  # which today's preset turns on
    assert main(["report", str(out), "--json"]) == 0
    assert [run["differences"] for run in json.loads(capsys.readouterr().out)["runs"]] == [{}, {}]


def test_a_report_has_the_same_scores(release, stored, capsys):
    words = ["report", *(str(stored / name) for name in (*RUNS, "suite")), "--json"]
    then = json.loads(release.run("-m", "seedbed", *words))
    assert main(words) == 0
    now = json.loads(capsys.readouterr().out)
    assert now.keys() >= then.keys()
    assert all(a.items() >= b.items() for a, b in zip(now["runs"], then["runs"], strict=True))


def test_the_releases_presets_are_kept_as_they_were(release):
    def files(folder):
        return {path.name: path.read_text() for path in folder.glob("*.toml")}

    kept = files(Path(seedbed.__file__).parent / "presets" / "91e7dc0")
    assert kept == files(release.source / "seedbed" / "presets")


def test_the_report_knows_the_releases_presets(release):
    table = Path(seedbed.__file__).parent / "report" / "released_presets.json"
    assert release.run(SUPPORT / "released_presets.py") == table.read_text()


def test_a_new_run_starts_from_a_policy_folder(stored, out):
    seedbed.train(start_from=stored / "policy", steps=20, out=out)
    was, now = read_policy(stored / "policy").weights, read_policy(out).weights
    assert all(torch.equal(was[key], now[key]) for key in was)
