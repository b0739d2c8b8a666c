"""Works out everything about a run before it starts."""

import math
import os
import re
import secrets
import time
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from seedbed.in_process import probe_on_loop
from seedbed.objects import env_fingerprint, may_stand_for, recalled
from seedbed.policy import read_policy
from seedbed.settings.config_files import NAMES, read_config, read_run_config
from seedbed.settings.env_wrappers import require_allowed_wrappers, wrapper_modules
from seedbed.settings.implied import added_since, added_to_agent_since, implied_by
from seedbed.settings.launch_config import REMEMBERED, LaunchConfig, ReplayLaunchConfig
from seedbed.settings.layers import LIMITS, Layer, dotted, merged, normalised, read_toml
from seedbed.settings.presets import choose_preset, fitted_to, load_preset
from seedbed.settings.ray_flag import require_ray
from seedbed.settings.released import preset_over_policy, preset_over_run
from seedbed.settings.resolve import require_allowed_agent, require_known, to_settings
from seedbed.settings.starting_policy import inherited_settings, require_same_spaces
from seedbed.settings.values import build, convert, field_types
from seedbed_actor.envs.config import EnvConfig
from seedbed_actor.envs.encoding.seat_spaces import describe_spaces
from seedbed_actor.envs.ids import is_atari
from seedbed_actor.probe import Probe, Probed, single_copy_warning
from seedbed_actor.timing import time_steps
from seedbed_learner.agents.config import BuiltInConfig
from seedbed_learner.agents.ppo import PPOConfig
from seedbed_learner.agents.registry import ignored_defaults, require_fit
from seedbed_learner.config import Settings
from seedbed_learner.distributed.process_group import is_under_torchrun
from seedbed_learner.storage import run_folder
from seedbed_learner.storage.checkpoints import Checkpoints, SavedPolicy
from seedbed_learner.system import machine
from seedbed_protos.channel import divide
from seedbed_protos.goals import goal_field
from seedbed_protos.objects import PREFIX, Given, objects_in
from seedbed_protos.settings import SettingError
from seedbed_protos.spec import EnvSpec
from seedbed_protos.user_modules import NotInstalledError, require_allowed

# Cost is per message, so an actor process is only worth having for this many environments.
_MIN_ENVS_PER_ACTOR = 4
# What serving spends on an actor's two messages, and a turn of its groups that dwarfs that.
_SERVING_SECONDS, _LONG_TURN_SECONDS = 400e-6, 4e-3


@dataclass(frozen=True)
class Plan:
    command: str  # "train" or "learner"
    launch: LaunchConfig
    path: Path
    settings: Settings
    restarts: int
    shards: ReplayLaunchConfig
    notes: list[str]  # for the user, about what was chosen
    start: SavedPolicy | None = None  # whose weights the run begins with
    started_from: str | None = None  # its fingerprint, which a resumed run keeps
    spec: EnvSpec | None = None  # if known: the spaces that the actors will have
    auto_actors: bool = False
    cluster_cpus: int | None = None  # that Ray has for actors, once it has been asked
    enough_actors: int | None = None  # for an environment that was timed and is cheap
    warnings: dict[str, str] = field(default_factory=dict)  # about the environment, by kind
    origin: Layer = field(default_factory=dict)  # as in `Launch`

    def __post_init__(self) -> None:
        _require_no_conflict(self)

    @property
    def remembered_flags(self) -> Layer:
        """What `resume` needs that config.toml does not hold."""
        flags = {name: value for name in REMEMBERED if (value := getattr(self.launch, name))}
        shards = {name: value for name, value in vars(self.shards).items() if value}
        flags |= {"actors": "auto"} if self.auto_actors else {}
        return flags | ({"replay": shards} if shards else {})

    @property
    def env_modules(self) -> list[str]:
        """What the actors that `train` starts may import."""
        module, colon, _ = self.settings.env["id"].partition(":")
        named = [*[module] * bool(colon), *wrapper_modules(self.settings.env)]
        return [module for module in named if f"{module}:" != PREFIX]

    @property
    def env_objects(self) -> list[Given]:
        """What those actors are handed."""
        return list(objects_in(self.settings.env))

    @property
    def actor_envs(self) -> list[int]:
        """The environments of each actor process."""
        run = self.settings.run
        cores = machine.cores() if self.cluster_cpus is None else self.cluster_cpus
        by_cores = min(cores - 1, run.envs // _MIN_ENVS_PER_ACTOR)
        if self.launch.debug and not run.deterministic:  # whose bits depend on the number
            by_cores = 1
        return divide(run.envs, run.actors or self.enough_actors or max(1, by_cores))


def make_plan(command: str, flags: Layer, defaults: Layer | None = None) -> Plan:
    """Settings come from the preset or the resumed run, then --config, then the flags.

    A new run has `defaults` between its preset and --config.
    """
    given = with_config(flags)
    if given.get("actors") != "auto":
        return _with_actors_by_cost(_make_plan(command, flags, given, defaults or {}))
    # How many there are is then no setting of the run.
    plan = _make_plan(command, flags, given | {"actors": None}, defaults or {})
    return replace(plan, auto_actors=True)


def useful_actors(work_seconds: float) -> int:
    """For one learner, whose environments take `work_seconds` in all to make one step each.

    With A actors a turn takes them work / A, and serving A times its cost: both are equal at the
    square root. Groups with long turns are worth more actors still, since front ends serve them.
    """
    balanced = math.sqrt(work_seconds / _SERVING_SECONDS)
    return max(1, round(balanced), round(work_seconds / _LONG_TURN_SECONDS))


def _with_actors_by_cost(plan: Plan) -> Plan:
    """Gives a cheap environment fewer and larger groups."""
    run, by_cores = plan.settings.run, len(plan.actor_envs)
    is_local_and_new = plan.command == "train" and not (plan.launch.ray or plan.restarts)
    if not is_local_and_new or run.actors or run.deterministic or by_cores <= run.learners:
        return plan
    seconds = time_steps(EnvConfig.from_json(plan.settings.env), run.envs)
    if seconds is None:
        return plan
    actors = run.learners * useful_actors(seconds * run.envs / run.learners)
    if actors >= by_cores:
        return plan
    note = f"A step takes {seconds * 1e6:,.1f} microseconds, which makes --actors {actors} enough."
    return replace(plan, enough_actors=actors, notes=[*plan.notes, note])


def _make_plan(command: str, flags: Layer, given: Layer, defaults: Layer) -> Plan:
    launch = build(LaunchConfig, given)
    launch.addresses(command)
    if launch.ray:
        require_ray()
    given = {key: value for key, value in given.items() if key not in field_types(LaunchConfig)}
    shards = _take_shards(given)
    if shards.addresses and "shards" in flags.get("replay", {}):
        raise SettingError("--replay.addresses takes the place of --replay.shards; give only one.")
    if is_under_torchrun():
        size = int(os.environ["WORLD_SIZE"])
        if "learners" in flags and convert(flags["learners"], int, "--learners") != size:
            raise SettingError(f"torchrun has started {size} learners; leave --learners out.")
        given["learners"] = size
    if launch.resume and not launch.out:
        raise SettingError("--resume needs the run's folder: add --out DIR.")
    if launch.out and launch.resume and run_folder.holds_run(Path(launch.out)):
        return _plan_resume(command, launch, shards, Path(launch.out), given)
    return _plan_new(command, launch, shards, given, defaults)


def _plan_new(
    command: str, launch: LaunchConfig, shards: ReplayLaunchConfig, given: Layer, defaults: Layer
) -> Plan:
    start = read_policy(Path(launch.start_from)) if launch.start_from else None
    if start:
        _recall_objects(Path(launch.start_from or ""), start.settings, given, launch)
    inherited = inherited_settings(start, given, launch.allow_module) if start else {}
    named = merged(inherited, given)
    agent, env_id = named.get("agent", {}).get("name"), named.get("env", {}).get("id")
    if not (isinstance(agent, str) and isinstance(env_id, str) and agent and env_id):
        raise SettingError(
            f"Name an agent and an environment, as in `seedbed {command} dqn CartPole-v1`, "
            "or give a --config with [agent] name and [env] id."
        )
    require_known(given, agent)

    def layer_with(preset: str) -> Layer:
        """A policy's settings outrank a preset, unless the user has named that."""
        if start and launch.preset:
            loaded = preset_over_policy(agent, preset, start.settings)
        else:
            loaded = load_preset(agent, preset)
        below = [fitted_to(env_id, loaded), inherited]
        implied = added_to_agent_since(start.settings) if start else implied_by(agent, given)
        return merged(*(below[::-1] if launch.preset else below), implied, defaults, given)

    probed = layer_with(launch.preset or choose_preset(agent, env_id, None))
    spec, notes, warnings = _probe(command, probed, launch)
    preset = launch.preset or choose_preset(agent, env_id, spec)
    settings = to_settings(layer_with(preset), given)
    if spec:
        settings.require_seats(spec)
    if offered := spec:
        spec = settings.trained_spec(offered, start.spec if start else None)
        notes.append(describe_spaces(spec))
        if offered.roles and not (offered.joined or settings.env["roles"]):
            # Stored as it was decided, so that the config repeats this run and a report knows it.
            roles = "names" if spec.roles else "spaces"
            settings = replace(settings, env=settings.env | {"roles": roles})
        if offered.roles and not spec.roles and not start:
            notes.append(
                f"The policy is not told the roles {', '.join(offered.role_names)}. With "
                "--env.roles names, your code gets the role as one more field."
            )
    if spec and settings.hindsight:
        goal_field(spec, env_id)  # or its refusal
    if ignored := ignored_defaults(agent):
        warnings["ignored_defaults"] = (
            f"The Config of {agent} sets {', '.join(ignored)} to no effect. Put "
            "@dataclass(frozen=True) on that class, and give each setting its type."
        )
    # Evaluation needs copies of its own, and a robot or a licence may allow none.
    may_be_single = command == "train" and settings.run.envs == 1 and settings.eval.episodes
    probe_two = partial(_read_spec, EnvConfig.from_json(settings.env), launch, envs=2)
    if may_be_single and (warning := single_copy_warning(probe_two)):
        warnings["single_copy"] = warning
        settings = replace(settings, eval=replace(settings.eval, episodes=0))
    if spec and settings.eval.kwargs and settings.eval.episodes:
        _require_fitting_variant(probed["env"], settings, spec, launch)
    if start and spec:
        require_same_spaces(start, spec)
    path = Path(launch.out) if launch.out else _new_folder(agent, env_id)
    source = f"from {launch.start_from}" if start else f"preset {preset}"
    notes = [f"{agent} on {env_id}, {source}", *notes, *_annealing_notes(settings)]
    weights = start.fingerprint() if start else None
    origin = {
        "given": sorted(dotted(given)),
        "preset": launch.preset,
        "env_fingerprint": env_fingerprint(settings.env),
    }
    # Actors on other machines may see other spaces, and another preset may change them.
    is_known = command == "train" and not launch.ray and layer_with(preset)["env"] == probed["env"]
    spec = spec if is_known else None
    plan = Plan(command, launch, path, settings, 0, shards, notes, start, weights, spec)
    return replace(plan, warnings=warnings, origin=origin)


def with_config(flags: Layer) -> Layer:
    """The flags over the file that they name."""
    flags = normalised(flags)
    config = build(LaunchConfig, flags).config
    from_file = read_config(Path(config)) if config else {}
    if config and "format_version" in read_toml(Path(config)):  # a stored run's own
        from_file = merged(added_since(from_file), from_file)
    # Both are the user's word, so the stop conditions of both apply.
    return {key: from_file[key] for key in LIMITS if key in from_file} | merged(from_file, flags)


def _take_shards(given: Layer) -> ReplayLaunchConfig:
    replay = given.get("replay", {})
    shards = build(ReplayLaunchConfig, replay, "replay")
    given["replay"] = {key: value for key, value in replay.items() if key not in vars(shards)}
    return shards


def _plan_resume(
    command: str, launch: LaunchConfig, shards: ReplayLaunchConfig, path: Path, given: Layer
) -> Plan:
    stored = read_run_config(path)
    for table, key in NAMES:
        was, now = stored[table][key], given.get(table, {}).get(key, stored[table][key])
        if not may_stand_for(now, was):
            raise SettingError(f"{path} holds a run of {was}, not of {now}. Choose another --out.")
    _recall_objects(path, stored, given, launch, with_env=command == "train")
    # What the user names now they trust; what only the folder names, they must allow.
    from_folder = {
        key: value for key, value in stored["agent"].items() if key not in given.get("agent", {})
    }
    require_allowed_agent({"agent": from_folder}, launch.allow_module)
    if command == "train" and "id" not in given.get("env", {}):
        require_allowed(stored["env"]["id"], launch.allow_module)
    if command == "train":
        require_allowed_wrappers(stored["env"], given.get("env", {}), launch.allow_module)
    agent = given.get("agent", {}).get("name", stored["agent"]["name"])
    earlier = run_folder.read_launch(path)
    preset = preset_over_run(agent, launch.preset, earlier.origin) if launch.preset else {}
    layer = merged(stored, fitted_to(stored["env"]["id"], preset), added_since(stored), given)
    roles = stored["env"].get("roles", "spaces")
    if layer["env"]["roles"] not in (roles, None, "none"):
        raise SettingError(f"{path} keeps the roles that it began with; leave --env.roles out.")
    layer["env"] = layer["env"] | {"roles": roles}
    require_known(layer, agent)
    is_unsaved = launch.start_from and not Checkpoints(path).folders("latest")
    start = read_policy(Path(launch.start_from or "")) if is_unsaved else None
    settings = to_settings(layer, given)
    notes = [f"Resuming {path}", *_annealing_notes(settings)]
    weights = start.fingerprint() if start else earlier.started_from
    origin = earlier.origin and earlier.origin | {
        "given": sorted({*earlier.origin.get("given", ()), *dotted(given)}),
        "preset": launch.preset or earlier.origin.get("preset"),
    }
    restarts = earlier.restarts + 1
    return Plan(
        command, launch, path, settings, restarts, shards, notes, start, weights, origin=origin
    )


def _recall_objects(
    folder: Path, stored: Layer, given: Layer, launch: LaunchConfig, with_env: bool = True
) -> None:
    """Gives `stored` the Python objects that it names, except those that `given` replaces."""
    for table in ("agent", "env") if with_env else ("agent",):
        own = given.get(table, {})
        needed = {key: value for key, value in stored[table].items() if key not in own}
        stored[table] |= recalled(folder, needed, launch.allow_module)


def _annealing_notes(settings: Settings) -> list[str]:
    agent, steps = settings.agent, settings.run.steps or math.inf
    if isinstance(agent, PPOConfig) and steps < agent.penalty_steps:
        return [
            f"Negative rewards count in full only from step {agent.penalty_steps:,}, so this run "
            "ends with a reckless policy. Lower --agent.penalty-steps and --agent.anneal-steps."
        ]
    end = agent.anneal_steps if isinstance(agent, BuiltInConfig) else None
    if end is None or steps <= end:
        return []
    return [f"The learning rate is 0 from step {end:,}. To learn on, raise --agent.anneal-steps."]


def _read_spec(config: EnvConfig, launch: LaunchConfig, envs: int = 1) -> Probed:
    if launch.debug:
        return probe_on_loop(config, envs)
    with closing(Probe(config, envs)) as probe:
        return probe.result(), probe.warnings


def _require_fitting_variant(
    env: Layer, settings: Settings, spec: EnvSpec, launch: LaunchConfig
) -> None:
    """`env` gave `spec`. Otherwise a wrong argument would show only at the first evaluation."""
    config = build(EnvConfig, env, "env")
    try:
        variant, _ = _read_spec(
            replace(config, kwargs=config.kwargs | settings.eval.kwargs), launch
        )
    except SettingError as error:
        raise SettingError(f"With --eval.kwargs, {error}") from None
    if not variant.serves(spec):
        raise SettingError(
            f"--eval.kwargs must leave the spaces as they are: {variant.differences(spec)}"
        )


def _probe(
    command: str, layer: Layer, launch: LaunchConfig
) -> tuple[EnvSpec | None, list[str], dict[str, str]]:
    """Build the environment once, to check it and to see what kind it is."""
    config = build(EnvConfig, layer["env"], "env")
    try:
        spec, warnings = _read_spec(config, launch)
    except NotInstalledError as error:
        if command == "train":
            raise
        advice = "" if is_atari(config.id) else " If the preset does not suit it, pass --preset."
        note = f"The environment cannot be checked here, only by the actors. {error}{advice}"
        return None, [note], {}
    require_fit(layer["agent"]["name"], spec)
    return spec, [], warnings


def _new_folder(agent: str, env_id: str) -> Path:
    # The random ending keeps apart runs that start in the same second.
    name = f"{agent}-{env_id}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    name = name.replace(PREFIX, "")
    return Path("runs", re.sub(r"[^\w.-]+", "-", name))


def _require_no_conflict(plan: Plan) -> None:
    """Refuses settings that are each valid but do not go together."""
    _check_shards(plan)
    _check_ray(plan)
    if plan.launch.debug:
        _check_one_process(plan)
    if plan.settings.run.deterministic:
        _check_repeatable(plan)


def _check_shards(plan: Plan) -> None:
    settings, shards, learners = plan.settings, plan.shards, plan.settings.run.learners
    for flag, is_given in (("addresses", shards.addresses), ("on-ray", shards.on_ray)):
        if is_given and not settings.replay:
            raise SettingError(
                f"--replay.{flag} does not apply to {settings.agent_name}, which has no replay."
            )
    if 0 < len(shards.addresses) < learners:
        raise SettingError(f"--learners {learners} needs at least as many --replay.addresses.")
    if shards.on_ray and learners > 1:
        raise SettingError(
            "--replay.on-ray serves only one learner. With --learners, start the shards with "
            "`seedbed replay` and give --replay.addresses."
        )


def _check_ray(plan: Plan) -> None:
    has_shards_on_ray = plan.shards.on_ray
    for flag, is_given in (
        ("--replay.on-ray", has_shards_on_ray),
        ("--actors auto", plan.auto_actors),
    ):
        if is_given and not plan.launch.ray:
            raise SettingError(f"{flag} needs a Ray cluster: add --ray local or --ray ADDRESS.")
    is_for_actors = plan.auto_actors or (plan.launch.ray and not has_shards_on_ray)
    if plan.command == "learner" and is_for_actors:
        raise SettingError(
            "`seedbed learner` starts no actors, and takes --ray only for --replay.on-ray. "
            "Use `seedbed train --ray`, or add actors with `seedbed actor --ray`."
        )


def _check_one_process(plan: Plan) -> None:
    if plan.launch.ray:
        raise SettingError("--debug keeps the run in one process; add --ray none.")
    if plan.settings.run.learners > 1:
        raise SettingError("--debug keeps the run in one process; add --learners 1.")


def _check_repeatable(plan: Plan) -> None:
    unrepeatable = {
        "--ray": plan.launch.ray,
        "--seconds (use --steps)": plan.settings.run.seconds,
        "--learners": plan.settings.run.learners > 1,
        "--replay.addresses": plan.shards.addresses,
        "actors that come and go (use `seedbed train`)": plan.command != "train",
    }
    for cause in filter(unrepeatable.get, unrepeatable):
        raise SettingError(f"--deterministic cannot make a run repeatable with {cause}.")
