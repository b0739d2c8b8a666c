"""What the server says of folders, and what it refuses."""

import json
import os
import signal
import socket
import time
from pathlib import Path

import pytest

from seedbed.dashboard.watched_run import WatchedRun
from watched_runs import append, fetch, first_run, line, write_run, write_status

FIXTURES = Path(__file__).parents[2] / "fixtures" / "format-1"
IDLE = {"steps_per_second": 0, "updates_per_second": 0}


def age(run, seconds):
    for file in run.iterdir():
        os.utime(file, (time.time() - seconds,) * 2)


def seen(run):
    watched = WatchedRun(run)
    watched.refresh()
    return watched.outline() | watched.details()


@pytest.mark.parametrize(
    ("status", "stop_reason", "last", "seconds_ago", "state", "words"),
    [
        ({}, None, {}, 0, "running", ""),
        ({}, None, {}, 4, "unreachable", "written nothing for 4 seconds"),
        ({}, "steps", {}, 9_000, "ended", "--steps"),
        ({"error": "OSError: full"}, "error", {}, 0, "failed", "An error"),
        ({"seconds": 9}, None, {}, 0, "running", "figures are 8 seconds old"),
        ({"stop_reason": "steps"}, None, {}, 0, "finishing", "saves"),
        ({"has_ended": True, "stop_reason": "error"}, None, {}, 60, "failed", "An error"),
        ({"idle_seconds": 5}, None, IDLE, 0, "running", ""),
        ({"idle_seconds": 12}, None, IDLE, 0, "stalled", "12 seconds. It waits for an update"),
        ({"idle_seconds": 2, "actors": []}, None, {}, 0, "stalled", "No actor is connected"),
        # The release writes no status, and may have resumed a run that has one.
        (None, None, {}, 8, "running", ""),
        (None, None, IDLE, 0, "stalled", "no steps"),
        (None, None, {}, 7_200, "unreachable", "2 hours"),
        ({"restarts": -1, "has_ended": True}, None, {}, 0, "running", ""),
    ],
)
def test_how_a_run_stands(out, status, stop_reason, last, seconds_ago, state, words):
    write_run(out, [line(1, **last)], stop_reason)
    if status is not None:
        write_status(out, **status)
    age(out, seconds_ago)
    assert seen(out)["state"] == state
    assert words in seen(out)["sentence"]


def test_a_disk_whose_clock_is_behind_does_not_make_a_run_unreachable(out):
    watched = WatchedRun(write_run(out, [line(1)]))
    for seconds_ago, state in ((601, "unreachable"), (600, "running")):
        write_status(out)
        age(out, seconds_ago)
        watched.refresh()
        assert watched.state == state
    (out / ".status.json").write_text('{"restarts": 0, "has_b')  # caught in the middle of a write
    watched.refresh()
    assert watched.actors == [("node-1-ab", "node", 8, 100)]


def test_a_folder_of_the_release_is_shown_and_left_as_it_was(serve):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in FIXTURES.rglob("*")}

    before, address = stamps(), serve(FIXTURES).address
    run = first_run(address)
    assert (run["label"], run["state"], run["actors"], run["problems"]) == (
        "dqn",
        "ended",
        None,
        [],
    )
    assert (run["figures"]["frames_per_second"], run["advice"]["stage"]) == (1041.6, "actors")
    series = json.loads(fetch(address, f"/dashboard/series?run={run['id']}").body)[run["id"]]
    assert series["mean_return"] == [[1246, 1501], [11.4, 10.15]]
    assert series["eval_return"] == [[1246], [10]]
    assert stamps() == before


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("config.toml", "steps = ", "config.toml is not valid TOML"),
        ("config.toml", "agent = 3", "agent must be a table"),
        ("launch.json", '{"format_version": 9}', "Upgrade Seedbed"),
        ("summary.json", "[", "summary.json is not valid JSON"),
        ("summary.json", '{"stop_reason": [NaN], "warnings": 7}', None),
        ("progress.jsonl", "<html>\n", "lines of progress.jsonl are damaged"),
        ("progress.jsonl", '{"steps": 1, "seconds": 1, "frames": NaN, "bottleneck": {}}\n', None),
        (".status.json", '{"restarts": 0, "actors": 5}', None),
        ("progress.jsonl", None, None),
    ],
)
def test_a_damaged_file_is_named_and_breaks_nothing(out, name, text, problem):
    file = write_run(out, [line(1)]) / name
    if text is None:
        file.unlink()
        os.mkfifo(file)  # opening it would wait for ever
    else:
        file.write_text(text)
    run = json.loads(json.dumps(seen(out), allow_nan=False))
    assert [problem in each for each in run["problems"]] == [True] * bool(problem)


def test_runs_that_started_from_other_weights_differ(serve):
    launch = write_run(Path("runs/a")) / "launch.json"
    launch.write_text(json.dumps(json.loads(launch.read_text()) | {"started_from": "f00d"}))
    write_run(Path("runs/b"))
    address = serve().address
    runs = json.loads(fetch(address, "/dashboard/state").body)["runs"]
    state = fetch(address, f"/dashboard/state?run={runs[0]['id']}&run={runs[1]['id']}")
    assert json.loads(state.body)["differences"] == {"start_from": ["f00d", "none"]}


def test_it_only_reads_and_only_for_its_own_page(serve):
    write_run(Path("runs/a"), [line(1)], token="sesame")
    address = serve().address
    page = fetch(address, "/", Host="localhost:8000")  # as through ssh -L
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert page.status == 200
    assert "sesame" not in str(first_run(address))
    assert fetch(address, "/dashboard/state", Host="rebound.example").status == 403
    assert fetch(address, "/dashboard/state", "POST").status == 405
    assert fetch(address, "/dashboard/../app.py").status == 404
    assert fetch(address, "/dashboard/series?low=x").status == 400
    assert fetch(address, "/dashboard/series?run=runs/a").body == "{}"


@pytest.mark.slow
def test_the_command_waits_for_runs_and_ends_on_a_signal(start, tmp_path):
    (tmp_path / "moved").symlink_to("nowhere")
    command = start("dashboard", tmp_path)
    address = command.expect(r"Dashboard on http://(127\.0\.0\.1:\d+)/\n")[1]
    assert "no run" in command.output
    assert "a broken link" in command.output
    assert json.loads(fetch(address, "/dashboard/state").body)["runs"] == []
    append(write_run(tmp_path / "sweep" / "trial-1"), [line(3)])
    assert json.loads(fetch(address, "/dashboard/state?wait=1").body)["runs"][0]["steps"] == 300
    command.signal(signal.SIGINT)
    assert "Traceback" not in command.wait()


def test_a_wrong_folder_or_address_is_named(command):
    assert "there is no such folder" in command("dashboard", "rusn", status=2)
    assert "HOST:PORT" in command("dashboard", "--listen", "8000", status=2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = command("dashboard", f"--listen=127.0.0.1:{taken.getsockname()[1]}", status=2)
    assert "already in use. Choose another with --listen" in said
