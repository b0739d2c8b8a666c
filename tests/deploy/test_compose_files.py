"""What the files say, as Compose itself reads them."""

import os
import re
import subprocess
import sys

import pytest
import yaml

from compose_stack import ROOT, command_line, resolve

EXAMPLE = ROOT / ".env.example"


@pytest.fixture(scope="module")
def everything():
    return resolve(os.devnull, ["gpu", "replay"])


def test_with_no_edits_four_services_train_atari():
    services = resolve(os.devnull)
    assert services.keys() == {"learner", "actor", "prometheus", "grafana"}
    assert command_line(services["learner"])[:4] == ["seedbed", "learner", "dqn", "ALE/Pong-v5"]
    assert "deploy" not in services["learner"], "a GPU reservation fails on a host with none"


def test_the_example_env_holds_every_variable_at_its_default(everything):
    used = "".join(file.read_text() for file in ROOT.glob("docker-compose*.yml"))
    assert set(re.findall(r"\$\{(\w+)", used)) == set(
        re.findall(r"^(\w+)=", EXAMPLE.read_text(), re.MULTILINE)
    )
    assert resolve(EXAMPLE, ["gpu", "replay"]) == everything


def test_only_the_dashboards_are_published_and_only_on_loopback(everything):
    published = {
        (name, port["host_ip"], port["target"])
        for name, service in everything.items()
        for port in service.get("ports", [])
    }
    ports = {"learner": 9464, "grafana": 3000, "prometheus": 9090}
    assert published == {(name, "127.0.0.1", port) for name, port in ports.items()}


def test_the_dashboard_takes_no_port_that_a_released_stack_did_not_need(tmp_path):
    (tmp_path / ".env").write_text("SEEDBED_GRAFANA_PORT=3001\nSEEDBED_PROMETHEUS_PORT=9091\n")
    assert not resolve(tmp_path / ".env")["learner"]["ports"][0].get("published")


def test_our_services_listen_where_other_containers_can_reach_them(everything):
    """Running them as processes cannot show this, as there every address is loopback."""
    for name, flag in [("learner", "--listen"), ("learner", "--metrics"), ("replay-a", "--listen")]:
        words = command_line(everything[name])
        assert words[words.index(flag) + 1].startswith("0.0.0.0:")
        assert "--allow-unauthenticated" in words


def test_images_are_pinned_and_not_root(everything):
    dockerfile = (ROOT / "deploy/docker/Dockerfile").read_text()
    stages = dict(re.findall(r"^FROM \S+ AS (\w+)\n(.*?)(?=^FROM|\Z)", dockerfile, re.M | re.S))
    python = re.search(r"^ARG PYTHON_IMAGE=(python:\d+\.\d+\.\d+-.*)", dockerfile, re.M)[1]
    for service in everything.values():
        if "build" in service:
            assert service["build"]["args"]["PYTHON_IMAGE"] == python
            user = re.findall(r"^USER (\d+)", stages[service["build"]["target"]], re.M)[-1]
        else:
            assert re.search(r":v?\d+\.\d+\.\d+$", service["image"])
            user = service["user"].partition(":")[0]
        assert int(user) > 0


def test_a_finished_run_is_not_restarted_and_a_stopped_one_has_time_to_save(everything):
    learner = everything["learner"]
    for service in everything.values():
        assert service["restart"].startswith("on-failure")
        assert service.get("init") or "build" not in service
    assert learner["stop_grace_period"] == "15m0s"
    # Compose stops a service before those that it depends on.
    assert learner["depends_on"].keys() == {"replay-a", "replay-b"}
    assert all(dependency["restart"] for dependency in learner["depends_on"].values())


def test_actors_can_be_scaled(everything):
    assert not everything["actor"].keys() & {"container_name", "hostname", "ports"}


def test_the_gpu_file_builds_another_image_for_the_learner_alone(everything):
    learner = everything["learner"]
    (device,) = learner["deploy"]["resources"]["reservations"]["devices"]
    assert device == {"driver": "nvidia", "device_ids": ["0"], "capabilities": ["gpu"]}
    assert learner["build"]["args"]["TORCH_INDEX"] == ""
    assert learner["image"] != resolve(os.devnull)["learner"].get("image")
    assert learner["build"]["args"]["EXTRAS"].split() == ["compiler"]
    assert everything["replay-a"]["build"]["args"]["TORCH_INDEX"].endswith("/cpu")


def test_actors_outrank_the_learner_for_cores_unless_it_has_a_gpu(everything):
    assert resolve(os.devnull)["actor"]["cpu_shares"] > 1024  # Docker's default
    assert everything["actor"]["cpu_shares"] == 1024


def test_torchs_index_is_the_dockerfiles_unless_it_is_set_even_to_nothing(stack):
    def indexes(**settings):
        stack.configure("replay", **settings)
        builds = (stack.services[name]["build"] for name in ("learner", "replay-a"))
        return {build["args"]["TORCH_INDEX"] for build in builds}

    dockerfile = (ROOT / "deploy/docker/Dockerfile").read_text()
    assert indexes() == set(re.findall(r"^ARG TORCH_INDEX=(.+)", dockerfile, re.M))
    assert indexes(torch_index="") == {""}


def test_the_token_reaches_our_services_only_as_a_variable(stack):
    stack.configure("replay", token="sesame")
    for service in stack.services.values():
        token = service.pop("environment", {}).get("SEEDBED_TOKEN")
        assert token == ("sesame" if "build" in service else None)
        assert "sesame" not in str(service)


def test_json_in_the_example_flags_stays_one_word(stack):
    stack.configure(flags=re.search(r"# +SEEDBED_FLAGS=(.*)", EXAMPLE.read_text())[1])
    assert command_line(stack.services["learner"])[-2:] == [
        "--env.kwargs",
        '{"max_num_frames_per_episode": 20000}',
    ]


def test_each_agent_and_environment_has_its_own_run_unless_one_is_named(stack):
    def out(**settings):
        stack.configure(**settings)
        words = command_line(stack.services["learner"])
        return words[words.index("--out") + 1]

    assert out() == "/runs/dqn/ALE/Pong-v5"
    assert out(agent="ppo", env="CartPole-v1") == "/runs/ppo/CartPole-v1"
    assert out(agent="ppo", run="second") == "/runs/second"


def test_grafana_finds_its_dashboard_and_prometheus(everything):
    grafana = everything["grafana"]

    def on_host(path):
        (mount,) = (mount for mount in grafana["volumes"] if path.startswith(mount["target"]))
        return ROOT / mount["source"] / path.removeprefix(mount["target"]).lstrip("/")

    def provisioned(kind):
        (file,) = on_host(f"/etc/grafana/provisioning/{kind}").glob("*.yml")
        return yaml.safe_load(file.read_text())

    home = on_host(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    (provider,) = provisioned("dashboards")["providers"]
    assert list(on_host(provider["options"]["path"]).iterdir()) == [home]

    (source,) = provisioned("datasources")["datasources"]
    prometheus = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    assert source["url"] == f"http://prometheus:{everything['prometheus']['ports'][0]['target']}"
    assert source["jsonData"]["timeInterval"] == prometheus["global"]["scrape_interval"]
    assert set(re.findall(r'"prometheus", "uid": "(.*?)"', home.read_text())) == {source["uid"]}


def test_extras_and_packages_reach_both_images(stack):
    stack.configure(extras="llvm envpool", packages="minigrid")
    for name in ("learner", "actor"):
        arguments = stack.services[name]["build"]["args"]
        assert (arguments["EXTRAS"], arguments["PACKAGES"]) == ("llvm envpool", "minigrid")


def test_an_unknown_extra_ends_the_build_with_those_that_the_example_lists():
    words = [sys.executable, "deploy/docker/install_extras.py", "actor", "procgen"]
    result = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    listed = re.search(r"^# Extras for both images: (.*)\.", EXAMPLE.read_text(), re.M)[1].split()
    assert result.returncode == 1
    assert result.stderr == f"There is no extra 'procgen'. The extras are: {', '.join(listed)}.\n"
