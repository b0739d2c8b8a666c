"""Lays a sweep out from its flags and its space, and checks all of it before Ray starts."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from seedbed.plan import Plan
from seedbed.settings.layers import Layer, dotted
from seedbed.settings.resolve import named_modules
from seedbed.settings.values import convert, flag
from seedbed.suite.jobs import FREE, folder_name, refuse_unsuited
from seedbed.sweep.checks import check_space, plan_of
from seedbed.sweep.record import START
from seedbed.sweep.space import Range, Space, as_layer, grid, grid_size, read_space
from seedbed.sweep.stages import Job
from seedbed_learner.storage.checkpoints import SavedPolicy
from seedbed_protos.settings import SettingError, setting

_MAX_TRIALS = 1_000
_DEFAULT_TRIALS = {"optuna": 20, "pbt": 8}
_DEFAULT_STAGES = {"grid": 1, "optuna": 3, "pbt": 10}


@dataclass(frozen=True)
class SweepFlags:
    space: str | None = setting(
        None, "A TOML file with the config's tables, and a list or a range for each value."
    )
    method: Literal["grid", "optuna", "pbt"] | None = setting(
        None, "The search; by default a grid for lists alone, and else Optuna's."
    )
    trials: int | None = setting(
        None, "Optuna's trials (20), or PBT's population (8).", at_least=1, at_most=_MAX_TRIALS
    )
    stages: int | None = setting(
        None,
        "How often a trial is scored and compared. Optuna's 3 end at a quarter, a half and all of "
        "--steps; PBT's 10 are of equal length.",
        at_least=1,
        at_most=1_000,
    )
    episodes: int = setting(30, "Greedy episodes for each score.", at_least=1)
    seeds: int = setting(
        3, "Fresh seeds on which the best config is trained again.", at_least=0, at_most=_MAX_TRIALS
    )
    out: str | None = setting(None, "The sweep's folder; by default runs/sweep/AGENT-ENV-METHOD.")
    cores: int = setting(1, "Cores for each trial. As many trials as fit go at once.", at_least=1)
    gpus: float | None = setting(
        None, "GPUs for each trial, or a share of one; by default one a learner, if any.", above=0
    )
    ray: str = setting("local", "Where the trials run: local, auto or the head's HOST:PORT.")
    json: bool = setting(False, "Print one JSON object.")

    def __post_init__(self) -> None:
        if self.gpus and self.gpus > 1 and self.gpus % 1:
            raise SettingError(f"--gpus takes a share of one or a whole number, not {self.gpus}.")


@dataclass(frozen=True)
class Sweep:
    out: Path  # as the user wrote it
    method: str
    trials: int
    space: Space
    job: Job
    identity: dict[str, Any]  # what a folder that goes on must have begun with
    start: SavedPolicy | None
    warnings: list[str]


def lay_out(flags: SweepFlags, fixed: Layer, own: Layer, agent: str) -> Sweep:
    """`fixed` is what every trial gets, and `own` the part of it that is on the command line."""
    if not flags.space:
        raise SettingError("Name the settings to search, with --space FILE.toml.")
    space = read_space(Path(flags.space), agent)
    _refuse_unsuited(fixed, own, space)
    method = flags.method or ("optuna" if _ranges(space) else "grid")
    trials = _count_trials(flags.trials, method, space)
    fixed = {key: value for key, value in fixed.items() if key not in ("seconds", "target_return")}
    first = plan_of(fixed, next(grid(space)))
    settings, env = first.settings, first.settings.env["id"]
    if settings.run.steps is None:
        raise SettingError("A sweep compares its trials at equal steps, so give --steps N.")
    ends = _stage_ends(settings.run.steps, flags.stages or _DEFAULT_STAGES[method], method)
    check_space(space, fixed, first, ends, method == "pbt")
    out = Path(flags.out or Path("runs", "sweep", folder_name(f"{agent}-{env}-{method}")))
    named = [fixed, *(as_layer({key: value}) for key in space for value in space[key].values)]
    modules = {module for layer in named for module in named_modules([agent, env], layer)}
    modules.update(first.launch.allow_module)
    seed, kwargs = settings.run.seed, settings.eval.kwargs
    fixed |= {"start_from": str(out.absolute() / START)} if first.start else {}
    job = Job(out.absolute(), fixed, ends, flags.episodes, seed, kwargs, sorted(modules))
    identity = {"--method": method, "--stages": len(ends), "--episodes": flags.episodes}
    identity |= {"--trials": trials} if method == "pbt" else {}
    identity |= _settings_of(first, space)
    return Sweep(out, method, trials, space, job, identity, first.start, _unlike_tasks(space, job))


def _unlike_tasks(space: Space, job: Job) -> list[str]:
    alike = {f"env.kwargs.{name}" for name in job.eval_kwargs}
    return [
        f"Each trial is scored with its own {key}, so a higher score may only mean an easier task."
        + " --eval.kwargs gives all the same one." * (key != "env.wrappers")
        for key, each in space.items()
        if key.startswith(("env.kwargs.", "env.wrappers")) and key not in alike and each.values[1:]
    ]


def _refuse_unsuited(fixed: Layer, own: Layer, space: Space) -> None:
    refuse_unsuited(fixed, "sweep")
    if convert(fixed.get("debug", False), bool, "--debug"):
        raise SettingError("--debug does not apply to a sweep, whose trials have no terminal.")
    for key in ("seconds", "target_return"):
        if convert(fixed.get(key), float | None, flag(key)) is not None:
            raise SettingError(
                f"A sweep compares its trials at equal --steps, so {flag(key)} does not apply. "
                f"Leave it out, or against a --config give {flag(key)} none."
            )
    for key in space.keys() & dotted(own).keys():
        raise SettingError(f"{flag(key)} is both a flag and in the space. Leave one out.")


def _ranges(space: Space) -> list[str]:
    return [key for key, each in space.items() if isinstance(each, Range)]


def _count_trials(given: int | None, method: str, space: Space) -> int:
    if method == "pbt" and given == 1:
        raise SettingError("pbt needs a population: give --trials 2 or more.")
    if method != "grid":
        return given or _DEFAULT_TRIALS[method]
    for key in _ranges(space):
        raise SettingError(f"A grid needs a list for {key}, not a range. Or use --method optuna.")
    if (size := grid_size(space)) > (most := given or _MAX_TRIALS):
        raise SettingError(
            f"The grid has {size:,} trials, and the most is {most:,}. Shorten its lists, or use "
            "--method optuna."
        )
    return size


def _stage_ends(steps: int, stages: int, method: str) -> list[int]:
    if method == "pbt" and stages == 1:
        raise SettingError("pbt copies between stages: give --stages 2 or more.")
    if method == "optuna":
        return [steps >> halvings for halvings in reversed(range(stages))]
    return [steps * stage // stages for stage in range(1, stages + 1)]


def _settings_of(first: Plan, space: Space) -> dict[str, Any]:
    """As the plan has converted them, so that 1e-3 and 0.001 are the same."""
    settings = dotted(first.settings.to_tree())
    fixed = {key: settings[key] for key in settings if key == "steps" or key not in FREE}
    fixed = {flag(key): fixed[key] for key in fixed if key not in space}
    searched = {f"--space, at {key}": asdict(each) for key, each in space.items()}
    return json.loads(json.dumps(fixed | searched | {"--start-from": first.started_from}))
