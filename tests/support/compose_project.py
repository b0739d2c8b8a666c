"""Drives the compose files, unedited, on a Docker engine on Linux. Only their variables differ."""

import json
import shutil
import time
import urllib.parse
import urllib.request
from datetime import datetime

from prometheus_client.parser import text_string_to_metric_families

from compose_stack import ROOT, compose_program, own_variables
from docker_engine import Project, call, docker, inspect
from docker_images import base_image, build_arguments
from launching import free_port, wait_for
from programs import require_program

_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def copy_checkout(folder):
    """What Compose reads of it. A test may then change the code, and the real one has no .env."""
    for name in ("actor", "deploy", "examples", "learner", "protos", "seedbed"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ROOT.iterdir():
        if file.is_file() and file.name != ".env":
            shutil.copy(file, folder)
    return folder


def fetch(url):
    """The answer, or nothing."""
    try:
        with _NO_PROXY.open(url, timeout=5) as response:
            return response.read().decode()
    except OSError:
        return ""


def poll(condition, seconds=300):
    """As `wait_for`, for a condition that is costly to check."""
    return wait_for(lambda: condition() or time.sleep(0.2), seconds)


class ComposeProject(Project):
    def __init__(self, checkout, *overrides, **settings):
        """`agent="ppo"` sets SEEDBED_AGENT=ppo."""
        super().__init__()
        self.checkout = checkout
        names = ["docker-compose.yml", *(f"docker-compose.{name}.yml" for name in overrides)]
        self._files = [f"--file={name}" for name in names]
        self.settings = {name.lower(): value for name, value in build_arguments().items()} | {
            "prometheus_image": base_image("prometheus"),
            "grafana_image": base_image("grafana"),
            "prometheus_port": free_port(),
            "grafana_port": free_port(),
            "dashboard_port": free_port(),
            **settings,
        }

    def compose(self, *words, variables=None):
        settings = {f"SEEDBED_{name.upper()}": str(value) for name, value in self.settings.items()}
        words = [*compose_program(), f"--project-name={self.name}", *self._files, *words]
        environment = own_variables() | settings | (variables or {})
        return call(*words, cwd=self.checkout, env=environment).stdout

    def build_ahead(self):
        """Without BuildKit, each service would build the same new layers at once."""
        self.compose("build", "learner")

    def containers_of(self, service):
        return self._own(
            "container", "--all", f"--filter=label=com.docker.compose.service={service}"
        )

    def container(self, service):
        (container,) = self.containers_of(service)
        return container

    def address(self, service):
        (network,) = inspect(self.container(service))["NetworkSettings"]["Networks"].values()
        return network["IPAddress"]

    def kill_process(self, service):
        """From inside, as Docker takes `docker kill` for a wish that it stay down."""
        script = "kill -9 $(cat /proc/1/task/1/children)"
        docker("exec", self.container(service), "sh", "-c", script, check=False)

    def log_lines(self, service):
        """The time and the text of each."""
        result = call(require_program("docker"), "logs", "--timestamps", self.container(service))
        lines = (line.partition(" ") for line in (result.stdout + result.stderr).splitlines())
        return [(datetime.fromisoformat(at).timestamp(), text) for at, _, text in lines]

    def metrics(self):
        """A function that reads one figure from the learner itself, or None while it is away."""
        url = f"http://{self.address('learner')}:9464/metrics"

        def read(name):
            families = text_string_to_metric_families(fetch(url))
            samples = (sample for family in families for sample in family.samples)
            return next((sample.value for sample in samples if sample.name == name), None)

        return read

    def query(self, expression):
        """The values that the Prometheus container gives; none while it starts."""
        query = urllib.parse.urlencode({"query": expression})
        text = fetch(f"http://127.0.0.1:{self.settings['prometheus_port']}/api/v1/query?{query}")
        found = json.loads(text)["data"]["result"] if text else []
        return [float(series["value"][1]) for series in found]

    def in_runs(self, *command):
        """What a command prints in the learner's image, with the volume of runs as its folder."""
        flags = [f"--volume={self.name}_runs:/runs:ro", "--workdir=/runs"]
        return self.run(f"{self.name}-learner", *command, flags=flags).stdout
