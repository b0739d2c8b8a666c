"""The commands that need torch: from their words to calls, or to their help."""

from pathlib import Path

from seedbed import launch, team
from seedbed.evaluation import EvalEnvFlags, EvalFlags, evaluate
from seedbed.settings.flags import build_only, parse_flags, table_help
from seedbed.settings.launch_config import LaunchConfig, ReplayLaunchConfig
from seedbed.settings.layers import Layer, merged
from seedbed.settings.presets import choose_preset, load_preset, presets_of
from seedbed.settings.resolve import tables_of
from seedbed_actor.spawning import dismiss_spares
from seedbed_learner.agents.catalogue import BUILT_IN, find_agent
from seedbed_learner.agents.interface import UnrollReplay, WindowReplay
from seedbed_protos.settings import SettingError


def run(command: str, words: list[str], usage: str) -> None:
    wants_help = "--help" in words or "-h" in words
    names, flags = parse_flags([word for word in words if word not in ("--help", "-h")])
    if wants_help:
        shown = _eval_help() if command == "eval" else _training_help(command, names, flags)
        print(usage, shown, sep="\n\n")
    elif command != "eval" and team.is_follower():
        dismiss_spares()
        team.follow_under_torchrun(names, flags)
    elif command in ("train", "learner"):
        if len(names) > 2:
            raise SettingError(f"{names[2]!r} was not expected; {usage}")
        tables = zip((("agent", "name"), ("env", "id")), names, strict=False)
        launch.start(command, merged(flags, {table: {key: name} for (table, key), name in tables}))
    elif len(names) != 1:
        raise SettingError(f"Name one run folder; {usage}")
    elif command == "resume":
        launch.resume(names[0], flags)
    else:
        env = build_only(EvalEnvFlags, flags.pop("env", {}), "env")
        print(evaluate(Path(names[0]), build_only(EvalFlags, flags), env))


def _eval_help() -> str:
    return "\n".join([table_help("", EvalFlags, {}), table_help("env", EvalEnvFlags, {})])


def _training_help(command: str, names: list[str], flags: Layer) -> str:
    names = [] if command == "resume" else names
    agent = names[0] if names else BUILT_IN[0]
    tables = tables_of(agent)
    sections = [
        f"AGENT is {', '.join(BUILT_IN)} or module:Class. "
        "ENV is a Gymnasium id or module:NAME.\n"
        "Settings come from the preset, then --config, then flags. The first of --steps,\n"
        "--seconds and --target-return to be met stops the run; giving any drops the preset's.",
        table_help("", LaunchConfig, {}),
    ]
    preset: Layer = {}
    if names:
        name = flags.get("preset") or choose_preset(agent, names[1] if len(names) > 1 else "", None)
        preset = load_preset(agent, name)
        sections.append(
            f"Presets of {agent}: {', '.join(presets_of(agent))}. [Defaults] are those of {name}."
        )
        if not isinstance(find_agent(agent).data(tables["agent"]()), WindowReplay | UnrollReplay):
            del tables["replay"]
    else:
        del tables["agent"]
    sections += [
        table_help(table, config, preset.get(table, {}) if table else preset)
        for table, config in tables.items()
    ]
    if "replay" in tables:
        sections[-1] += "\n" + table_help("replay", ReplayLaunchConfig, {})
    if not names:
        sections.append(
            "`seedbed train AGENT [ENV] --help` adds that agent's --agent.* settings and presets."
        )
    return "\n\n".join(sections)
