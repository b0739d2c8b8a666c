"""Run by release 91e7dc0, this prints its presets as seedbed/report/released_presets.json."""

import json
from pathlib import Path

import seedbed
from seedbed.settings.layers import CIRCUMSTANCES, LIMITS, dotted, merged
from seedbed.settings.presets import load_preset, presets_of
from seedbed.settings.resolve import to_settings


def resolved(agent, preset):
    given = {"agent": {"name": agent}, "env": {"id": "ALE/Pong-v5"}}
    flat = dotted(to_settings(merged(load_preset(agent, preset), given), given).to_tree())
    flat = {key: None if value == "none" else value for key, value in flat.items()}
    budget = {key: flat[key] for key in LIMITS if flat[key] is not None}
    others = (*CIRCUMSTANCES, "seed", "agent.name", "env.id")
    return {key: flat[key] for key in flat if key not in others} | {"budget": budget}


def lines_of(agent):
    vector = resolved(agent, "vector")
    for preset in presets_of(agent):
        own = resolved(agent, preset)
        own = {key: own[key] for key in own if preset == "vector" or own[key] != vector[key]}
        yield f'  "{preset}": {json.dumps(own)}'


agents = sorted(path.stem for path in Path(seedbed.__file__).with_name("presets").glob("*.toml"))
tables = (f' "{agent}": {{\n' + ",\n".join(lines_of(agent)) + "\n }" for agent in agents)
print("{\n" + ",\n".join(tables) + "\n}")
