"""What the page says in words: how a run stands, and what would make it faster."""

from dataclasses import dataclass
from typing import Any

# A learner renews its status every second. Release 0.1.0 has only its log, which a save holds up.
_SILENT_SECONDS, _SILENT_LOG_SECONDS = 3.0, 15.0
_STALLED_SECONDS, _NO_ACTOR_SECONDS = 10.0, 2.0
_STALE_SECONDS = 5.0
_ENDINGS = {
    "steps": "It reached its `--steps`.",
    "seconds": "It reached its `--seconds`.",
    "target_return": "It reached its `--target-return`.",
    "callback": "A callback stopped it.",
    "signal": "Ctrl-C or a signal stopped it. `seedbed resume` goes on with it.",
}


@dataclass(frozen=True)
class LiveStatus:
    """A learner's `Status`, as far as it is well formed."""

    has_begun: bool
    has_ended: bool
    stop_reason: str | None
    error: str | None
    seconds: float
    idle_seconds: float
    faults: dict[str, float]
    last_failure: str | None
    warnings: list[str]
    actors: list[tuple[str, str, float, float]]  # as ActorRow


def state_of(
    status: LiveStatus | None, stop_reason: str | None, last: dict[str, Any], silence: float
) -> tuple[str, str]:
    """A word and a sentence. `stop_reason` is the summary's, and `last` the last progress line."""
    if status and not (status.has_begun or status.stop_reason):
        return "starting", "It waits for its first step."
    if status and status.has_ended:
        stop_reason = status.stop_reason or "error"
    if stop_reason == "error":
        return "failed", "An error ended it, of which its output tells more."
    if stop_reason:
        return "ended", _ENDINGS.get(stop_reason, f"Its stop_reason is {stop_reason}.")
    if silence > (_SILENT_SECONDS if status else _SILENT_LOG_SECONDS):
        return "unreachable", (
            f"Its learner has written nothing for {_duration(silence)}. It was killed or is "
            "frozen, or its machine cannot reach this folder. `seedbed resume` goes on with it."
        )
    if status is None:
        is_idle = last.get("steps_per_second") == last.get("updates_per_second") == 0
        return ("stalled", "It makes no steps and no updates.") if is_idle else ("running", "")
    if status.stop_reason:
        return "finishing", "It evaluates its last weights, and saves."
    if status.idle_seconds < (_STALLED_SECONDS if status.actors else _NO_ACTOR_SECONDS):
        age = status.seconds - last.get("seconds", 0)
        stale = f"Its figures are {_duration(age)} old, as during a long save."
        return "running", stale if age > _STALE_SECONDS else ""
    cause = {
        "actors": "The actors are connected, but send nothing.",
        "training": "It waits for an update, or for its replay.",
    }.get(str(last.get("bottleneck")), "The learner is held up.")
    cause = cause if status.actors else "No actor is connected."
    return "stalled", f"No step and no update for {_duration(status.idle_seconds)}. {cause}"


def advice_for(bottleneck: Any, has_replay: bool) -> dict[str, str] | None:
    less_training = (
        "lower `--replay.samples-per-step`" if has_replay else "train on each step fewer times"
    )
    texts = {
        "actors": (
            "The learner mostly waits for observations.",
            "Add actors: with `--actors` if cores are idle, or with `seedbed actor` on other "
            "machines. Or make the environment faster.",
        ),
        "inference": (
            "The learner mostly decodes observations and chooses actions.",
            "Give each actor more `--envs`, so that batches grow, or use a smaller network or a "
            "GPU. With hundreds of actors, add `--front-ends`.",
        ),
        "training": (
            "Actions are mostly held until the updates catch up.",
            f"Use a GPU or a smaller network, or {less_training}. More actors will not help.",
        ),
        "front_ends": (
            "The front ends are busy receiving, and the learner waits for them.",
            "Raise `--front-ends`, or give each actor more `--envs`, so that messages are fewer. "
            "More actors will not help.",
        ),
    }
    if not (found := texts.get(str(bottleneck))):
        return None
    return {"stage": bottleneck, "finding": found[0], "remedy": found[1]}


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
