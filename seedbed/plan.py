"""Works out everything about a run before it starts."""

import re
import secrets
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from seedbed.settings.launch_config import LaunchConfig
from seedbed.settings.layers import Layer, merged, normalised, read_toml
from seedbed.settings.presets import choose_preset, load_preset
from seedbed.settings.resolve import require_allowed_agent, require_known, to_settings
from seedbed.settings.values import build, field_types
from seedbed_actor.envs.config import EnvConfig
from seedbed_actor.envs.registry import is_atari
from seedbed_actor.envs.translator import Translator
from seedbed_actor.probe import Probe
from seedbed_learner import machine
from seedbed_learner.agents.catalogue import require_fit
from seedbed_learner.config import Settings
from seedbed_learner.storage import run_folder
from seedbed_learner.storage.files import FORMAT_VERSION, require_known_format
from seedbed_protos.channel import divide
from seedbed_protos.settings import SettingError
from seedbed_protos.spec import EnvSpec
from seedbed_protos.user_modules import NotInstalledError, require_allowed

# Cost is per message, so an actor process is only worth having for this many environments.
_MIN_ENVS_PER_ACTOR = 4


@dataclass(frozen=True)
class Plan:
    command: str  # "train" or "learner"
    launch: LaunchConfig
    path: Path
    settings: Settings
    restarts: int
    notes: list[str]  # for the user, about what was chosen

    @property
    def actor_envs(self) -> list[int]:
        """The environments of each actor process."""
        run = self.settings.run
        by_cores = min(machine.cores() - 1, run.envs // _MIN_ENVS_PER_ACTOR)
        return divide(run.envs, run.actors or max(1, by_cores))


def make_plan(command: str, flags: Layer) -> Plan:
    """Settings come from the preset or the resumed run, then --config, then the flags."""
    flags = normalised(flags)
    given = merged(
        read_config(Path(config)) if (config := build(LaunchConfig, flags).config) else {}, flags
    )
    launch = build(LaunchConfig, given)
    launch.addresses(command)
    given = {key: value for key, value in given.items() if key not in field_types(LaunchConfig)}
    if launch.resume and not launch.out:
        raise SettingError("--resume needs the run's folder: add --out DIR.")
    if launch.out and launch.resume and run_folder.holds_run(Path(launch.out)):
        return _plan_resume(command, launch, Path(launch.out), given)

    agent, env_id = given.get("agent", {}).get("name"), given.get("env", {}).get("id")
    if not (isinstance(agent, str) and isinstance(env_id, str) and agent and env_id):
        raise SettingError(
            f"Name an agent and an environment, as in `seedbed {command} dqn CartPole-v1`, "
            "or give a --config with [agent] name and [env] id."
        )
    require_known(given, agent)
    named = load_preset(agent, launch.preset or choose_preset(agent, env_id, None))
    spec, notes = _probe(command, merged(named, given))
    preset = launch.preset or choose_preset(agent, env_id, spec)
    settings = to_settings(merged(load_preset(agent, preset), given), given)
    path = Path(launch.out) if launch.out else _new_folder(agent, env_id)
    return Plan(
        command, launch, path, settings, 0, [f"{agent} on {env_id}, preset {preset}", *notes]
    )


def read_config(path: Path) -> Layer:
    layer = read_toml(path)
    require_known_format(layer.pop("format_version", FORMAT_VERSION), path)
    return layer


def _plan_resume(command: str, launch: LaunchConfig, path: Path, given: Layer) -> Plan:
    stored = read_config(path / run_folder.CONFIG)
    for table, key in (("agent", "name"), ("env", "id")):
        was, now = stored[table][key], given.get(table, {}).get(key, stored[table][key])
        if now != was:
            raise SettingError(f"{path} holds a run of {was}, not of {now}. Choose another --out.")
    # What the user names now they trust; what only the folder names, they must allow.
    from_folder = {
        key: value for key, value in stored["agent"].items() if key not in given.get("agent", {})
    }
    require_allowed_agent({"agent": from_folder}, launch.allow_module)
    if command == "train" and "id" not in given.get("env", {}):
        require_allowed(stored["env"]["id"], launch.allow_module)
    agent = stored["agent"]["name"]
    preset = load_preset(agent, launch.preset) if launch.preset else {}
    layer = merged(stored, preset, given)
    require_known(layer, agent)
    restarts = run_folder.read_launch(path).restarts + 1
    return Plan(command, launch, path, to_settings(layer, given), restarts, [f"Resuming {path}"])


def _probe(command: str, layer: Layer) -> tuple[EnvSpec | None, list[str]]:
    """Build the environment once, in another process, to check it and to see what kind it is."""
    config = build(EnvConfig, layer["env"], "env")
    try:
        with closing(Probe(config)) as probe:
            spec = probe.result()
    except NotInstalledError as error:
        if command == "train":
            raise
        advice = "" if is_atari(config.id) else " If the preset does not suit it, pass --preset."
        return None, [
            f"The environment cannot be checked here, only by the actors. {error}{advice}"
        ]
    require_fit(layer["agent"]["name"], spec)
    return spec, [Translator(spec).describe()]


def _new_folder(agent: str, env_id: str) -> Path:
    # The random ending keeps apart runs that start in the same second.
    name = f"{agent}-{env_id}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    return Path("runs", re.sub(r"[^\w.-]+", "-", name))
