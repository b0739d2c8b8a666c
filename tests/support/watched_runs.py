"""Run folders for the dashboard, written by hand, and a client for its server."""

import json
from http.client import HTTPConnection

import tomli_w

STATUS = {
    **{"restarts": 0, "has_begun": True, "has_ended": False, "stop_reason": None, "error": None},
    **{"idle_seconds": 0, "faults": {"environment": 0}, "last_failure": None, "warnings": []},
    "seconds": 1,
    "actors": [["node-1-ab", "node", 8, 100]],
}


def line(second, **figures):
    """Of a run that makes 100 steps and 400 frames a second."""
    return {
        **{"seconds": second, "steps": 100 * second, "frames": 400 * second, "actors": 1},
        **{"steps_per_second": 100, "frames_per_second": 400, "updates_per_second": 10},
        **{"mean_return": second / 2, "eval_return": None, "bottleneck": "training"},
        **figures,
    }


def append(run, lines):
    with (run / "progress.jsonl").open("a") as file:
        file.writelines(json.dumps(each) + "\n" for each in lines)


def write_status(run, **changes):
    (run / ".status.json").write_text(json.dumps(STATUS | changes))


def write_run(run, lines=(), stop_reason=None, **agent):
    run.mkdir(parents=True)
    append(run, lines)
    if stop_reason:
        (run / "summary.json").write_text(json.dumps({"stop_reason": stop_reason}))
    config = {"agent": {"name": "dqn", **agent}, "env": {"id": "CartPole-v1"}}
    (run / "config.toml").write_text(tomli_w.dumps(config | {"replay": {"capacity": 1_000}}))
    launch = {"format_version": 1, "command": "train", "flags": {}, "restarts": 0}
    (run / "launch.json").write_text(json.dumps(launch))
    return run


def fetch(address, path, method="GET", **headers):
    """The response, with its text as `body`."""
    connection = HTTPConnection(str(address))
    connection.request(method, path, headers={k.replace("_", "-"): v for k, v in headers.items()})
    response = connection.getresponse()
    response.body = response.read().decode()
    connection.close()
    return response


def first_run(address):
    """What the page knows of the first run, with its actors."""
    run = json.loads(fetch(address, "/dashboard/state").body)["runs"][0]
    state = json.loads(fetch(address, f"/dashboard/state?run={run['id']}").body)
    return state["runs"][0] | state["shown"][run["id"]] | {"actors": state["actors"]}
