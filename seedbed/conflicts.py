"""Refuses settings that are each sound but do not go together."""

from typing import TYPE_CHECKING

from seedbed_protos.settings import SettingError

if TYPE_CHECKING:
    from seedbed.plan import Plan


def require_no_conflict(plan: "Plan") -> None:
    _check_shards(plan)
    _check_ray(plan)
    if plan.settings.run.deterministic:
        _check_repeatable(plan)


def _check_shards(plan: "Plan") -> None:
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


def _check_ray(plan: "Plan") -> None:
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


def _check_repeatable(plan: "Plan") -> None:
    unrepeatable = {
        "--ray": plan.launch.ray,
        "--seconds (use --steps)": plan.settings.run.seconds,
        "--learners": plan.settings.run.learners > 1,
        "--replay.addresses": plan.shards.addresses,
        "actors that come and go (use `seedbed train`)": plan.command != "train",
    }
    for cause in filter(unrepeatable.get, unrepeatable):
        raise SettingError(f"--deterministic cannot make a run repeatable with {cause}.")
