"""`seedbed sweep`: searches settings with a grid, Optuna or population-based training."""

import json
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from importlib.util import find_spec

from seedbed.commands.command_line import CommandLine
from seedbed.commands.output import reserved_stdout
from seedbed.commands.train import RUN_TABLES, types_of_named_agent
from seedbed.folder_addresses import confirm_addresses
from seedbed.plan import with_config
from seedbed.settings.launch_config import LaunchConfig, ReplayLaunchConfig
from seedbed.settings.layers import merged
from seedbed.settings.ray_flag import require_ray, require_ray_address
from seedbed.settings.values import build
from seedbed.sweep import results
from seedbed.sweep.layout import Sweep, SweepFlags, lay_out
from seedbed.sweep.record import UNFINISHED, Record, Trial
from seedbed_learner.system import machine
from seedbed_learner.system.stopping import Stop
from seedbed_protos.settings import SettingError

_INTRODUCTION = "Every other flag of `seedbed train` goes to each trial."
_EXTRA = ("ray", "optuna", "pandas", "pyarrow")


def run(line: CommandLine) -> None:
    line.show_help_if_wanted([("", SweepFlags)], _INTRODUCTION)
    arguments = line.parse([*RUN_TABLES, ("", SweepFlags)], types_of_named_agent)
    line.require_at_most(2, arguments)
    if len(arguments.names) < 2:
        raise SettingError(f"Name an agent and an environment; {line.usage}")
    _require_extra()
    (agent, env), own = arguments.names, arguments.flags
    given = merged(with_config(own), {"agent": {"name": agent}, "env": {"id": env}})
    flags = build(SweepFlags, given)
    require_ray_address(flags.ray)
    fixed = {key: given[key] for key in given if key not in (*vars(flags), "config")}
    with reserved_stdout(line.owns_process) as stdout:
        sweep = lay_out(flags, fixed, own, agent)
        confirm_addresses(sweep.out, build(LaunchConfig, given), ReplayLaunchConfig(), own, {})
        with closing(Record(sweep.job.out, sweep.space, sweep.identity)) as record:
            if sweep.start:
                record.keep_start(sweep.start)
            found = sweep.out, sweep.job, *_search(sweep, flags, record)
        warnings = [*sweep.warnings, *results.warnings_about(record.trials)]
        if flags.json:
            print(json.dumps(results.as_json(*found) | {"warnings": warnings}), file=stdout)
        else:
            print(results.as_text(*found), *warnings, sep="\n", file=stdout)


def _require_extra() -> None:
    if not all((spec := find_spec(name)) and spec.origin for name in _EXTRA):
        raise SettingError(
            "A sweep needs Ray Tune and Optuna. In Seedbed's checkout, run: pip install '.[tune]'"
        )
    require_ray()


def _search(
    sweep: Sweep, flags: SweepFlags, record: Record
) -> tuple[list[Trial], Trial | None, list[Trial]]:
    """The trials, the best of them, and its repeats. A search that was stopped has no best."""
    from seedbed.on_ray import connection
    from seedbed.suite.ray_worker import gpus_of_a_run, require_node
    from seedbed.sweep.methods import METHODS, run_each
    from seedbed.sweep.tuning import Stopped, SweepError, Tuner, say

    job, stop, best, repeats = sweep.job, Stop(), None, []
    done = sum(trial.status != UNFINISHED for trial in record.trials)
    for warning in sweep.warnings:
        say(warning)
    say(f"{done} of {max(sweep.trials, len(record.trials))} trials are done, in {sweep.out}")
    with stop.on_signals(), connection.connected(flags.ray, machine.cores()), suppress(Stopped):
        gpus = flags.gpus or gpus_of_a_run(job.flags)
        require_node(flags.cores, gpus)
        tuner = Tuner(record, stop, flags.cores, gpus)
        METHODS[sweep.method](tuner, job, sweep.space, sweep.trials)
        best = results.ranked(record.trials)[0]
        if best.score is None:
            problem, count = Counter(trial.problem for trial in record.trials).most_common(1)[0]
            raise SweepError(
                f"all {len(record.trials)} trials failed, {count} of them with {problem} "
                f"(their logs are in {sweep.out})"
            )
        results.write_best_config(best, job)
        repeats = record.repeats(best, range(job.seed + 1, job.seed + 1 + flags.seeds))
        run_each(tuner, replace(job, ends=job.ends[-1:]), repeats)
    return record.trials, best, repeats
