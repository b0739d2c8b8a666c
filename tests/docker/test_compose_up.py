"""`docker compose up` with no settings. The tests follow one run, in order."""

import json
import os
import time
from contextlib import closing

import pytest

from compose_project import ComposeProject, poll
from docker_engine import docker, inspect, logs
from launching import free_port, summary
from watched_runs import fetch, first_run

DOWN = "ALERTS{alertname='SeedbedLearnerDown'}"


@pytest.fixture(scope="module")
def cluster(checkout):
    with closing(ComposeProject(checkout)) as cluster:
        cluster.compose("up", "--detach")
        poll(lambda: cluster.query("seedbed_actors == 4 and seedbed_lanes == 16"))
        yield cluster


def test_the_number_of_actors_follows_scale(cluster):
    read = cluster.metrics()
    learner = inspect(cluster.container("learner"))["State"]["StartedAt"]
    seconds = {}
    for actors in (1, 4, 2):
        start = time.monotonic()
        cluster.compose("up", "--detach", f"--scale=actor={actors}")
        poll(lambda: (read("seedbed_actors"), read("seedbed_lanes")) == (actors, 4 * actors))  # noqa: B023
        seconds[actors], load = time.monotonic() - start, os.getloadavg()[0]
        print(f"--scale actor={actors}: {seconds[actors]:.1f} s, at a load of {load:.1f}")
    assert inspect(cluster.container("learner"))["State"]["StartedAt"] == learner
    assert max(seconds.values()) <= 10


def test_pong_trains_and_prometheus_scrapes_it(cluster):
    poll(lambda: cluster.query("seedbed_updates_total > 10"), seconds=900)
    assert cluster.query("seedbed_frames_total / seedbed_steps_total") == [4]
    assert cluster.query("up") == [1]
    poll(lambda: inspect(cluster.container("learner"))["State"]["Health"]["Status"] == "healthy")


def test_the_learner_publishes_its_dashboard(cluster):
    address = cluster.compose("port", "learner", "9464").strip()
    assert address.startswith("127.0.0.1:")
    assert "Bottleneck" in fetch(address, "/", Accept="text/html", User_Agent="Mozilla/5.0").body
    poll(lambda: first_run(address)["steps"])


def test_no_process_is_roots_and_the_actor_has_no_torch(cluster):
    users = {"learner": "10001", "actor": "10001", "prometheus": "65534", "grafana": "472"}
    for service, user in users.items():
        for container in cluster.containers_of(service):
            _, *processes = docker("top", container, "-o", "uid,pid").splitlines()
            assert {process.split()[0] for process in processes} == {user}
    packages = docker("exec", cluster.containers_of("actor")[0], "pip", "freeze")
    assert "ale-py==" in packages
    assert "torch" not in packages
    docker("exec", cluster.container("learner"), "pip", "check")
    for name in ("actor", "learner"):
        print(f"{name}'s image: {inspect(f'{cluster.name}-{name}')['Size'] / 1e6:,.0f} MB")


def test_grafanas_container_reaches_prometheus_past_a_proxy(cluster, tmp_path):
    proxies = {"default": {"httpProxy": f"http://127.0.0.1:{free_port()}"}}  # nothing listens
    (tmp_path / "config.json").write_text(json.dumps({"proxies": proxies}))
    words = ["up", "--detach", "--no-deps", "--force-recreate", "grafana"]
    cluster.compose(*words, variables={"DOCKER_CONFIG": str(tmp_path)})
    grafana = cluster.container("grafana")
    assert docker("exec", grafana, "printenv", "http_proxy") == proxies["default"]["httpProxy"]
    assert "Ready" in docker("exec", grafana, "curl", "-sS", "http://prometheus:9090/-/ready")


def test_a_learner_that_is_stopped_raises_no_alert_and_one_that_dies_does(cluster):
    learner = cluster.container("learner")
    cluster.compose("stop", "learner")
    assert inspect(learner)["State"]["ExitCode"] == 0, logs(learner)
    # By the fifth failed scrape, the rules have been evaluated since the first.
    poll(lambda: cluster.query("max_over_time(up[10s]) == 0"))
    assert cluster.query("last_over_time(seedbed_stopped[2m])") == [1]
    assert cluster.query(f"count_over_time({DOWN}[1h])") == []
    stopped = json.loads(cluster.in_runs("cat", "dqn/ALE/Pong-v5/summary.json"))
    assert stopped["stop_reason"] == "signal"

    cluster.compose("start", "learner")
    poll(lambda: cluster.query(f"seedbed_run_steps > {stopped['steps']}"))
    docker("kill", learner)
    poll(lambda: cluster.query(DOWN.replace("}", ", alertstate='firing'}")))


def test_a_finished_run_stays_down_and_can_be_evaluated_and_copied_out(cluster, tmp_path):
    run = "/runs/dqn/ALE/Pong-v5"
    (steps,) = cluster.query("last_over_time(seedbed_run_steps[1h])")
    cluster.settings["flags"] = f"--steps {steps + 200:.0f} --eval.episodes 0"
    cluster.compose("up", "--detach", "--scale=actor=1")
    for container in (cluster.container("learner"), cluster.container("actor")):
        assert docker("wait", container, timeout=300) == "0", logs(container)
        assert inspect(container)["RestartCount"] == 0

    words = ["run", "--rm", "--no-deps", "--entrypoint=seedbed", "learner", "eval", run]
    score = json.loads(cluster.compose(*words, "--episodes=1", "--json"))
    assert -21 <= score["mean_return"] <= 21
    cluster.compose("cp", f"learner:{run}", tmp_path / "pong")
    assert summary(tmp_path / "pong")["stop_reason"] == "steps"
    assert cluster.query(DOWN) == []
