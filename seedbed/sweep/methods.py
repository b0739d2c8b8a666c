"""The three kinds of search, each as Tune's searcher and scheduler, set up from the record."""

from collections import deque
from random import Random
from types import SimpleNamespace
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining
from ray.tune.search.optuna import OptunaSearch

from seedbed.sweep.record import UNFINISHED, Record, Trial
from seedbed.sweep.space import Choice, Point, Range, Space, grid, mutated, sample
from seedbed.sweep.stages import Job, Order
from seedbed.sweep.tuning import Tuner, next_order, to_config, to_order, to_result

_GOAL: dict[str, Any] = {"metric": "score", "mode": "max"}
_MOST_RANDOM_TRIALS = 10  # before Optuna's model takes over


def search_grid(tuner: Tuner, job: Job, space: Space, trials: int) -> None:
    for point in list(grid(space))[len(tuner.record.trials) :]:
        tuner.record.add(point)
    run_each(tuner, job, tuner.record.trials)


def run_each(tuner: Tuner, job: Job, trials: list[Trial]) -> None:
    if orders := [next_order(trial) for trial in _unfinished(trials)]:
        tuner.run(job, config=_each_of(orders))


def search_with_optuna(tuner: Tuner, job: Job, space: Space, trials: int) -> None:
    """TPE suggests the settings, and successive halving (ASHA) prunes."""
    known = tuner.record.trials
    if left := len(_unfinished(known)) + max(trials - len(known), 0):
        searcher = OptunaSearcher(tuner.record, space, trials, job.seed)
        tuner.run(job, search_alg=searcher, scheduler=pruner(known, job), num_samples=left)


def search_with_pbt(tuner: Tuner, job: Job, space: Space, trials: int) -> None:
    """Synchronous, so that the members are compared at equal steps."""
    record = tuner.record
    random = Random(f"{job.seed}/{sum(len(trial.scores) for trial in record.trials)}")
    while len(record.trials) < trials:
        record.add(sample(space, random))
    if not (members := _unfinished(record.trials)):
        return

    def explore(config: dict[str, Any]) -> dict[str, Any]:
        order = to_order(config)
        return to_config(order._replace(settings=mutated(space, order.settings, random)))

    # A member that has this stage behind it finds its run finished, and only reports again.
    stage = min(len(member.scores) for member in members)
    scheduler = PopulationBasedTraining(
        "stage",
        perturbation_interval=1,
        burn_in_period=stage + 1,
        custom_explore_fn=explore,
        synch=True,
        log_config=False,
        **_GOAL,
    )
    orders = [next_order(member)._replace(stage=stage) for member in members]
    tuner.run(job, is_pbt=True, config=_each_of(orders), scheduler=scheduler)


METHODS = {"grid": search_grid, "optuna": search_with_optuna, "pbt": search_with_pbt}


class OptunaSearcher(OptunaSearch):
    """Knows the record's trials, suggests its unfinished ones first, and adds new ones to it."""

    def __init__(self, record: Record, space: Space, trials: int, seed: int) -> None:
        self._record, self._dimensions = record, space
        self._waiting = deque(_unfinished(record.trials))
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=min(max(trials // 3, 2), _MOST_RANDOM_TRIALS),
            # With its first seed, a sweep that goes on would draw its first settings again.
            seed=Random(f"{seed}/{len(record.trials)}").getrandbits(32),
        )
        super().__init__(
            {key: _distribution(each) for key, each in space.items()},
            points_to_evaluate=[self._parameters(trial.settings) for trial in self._waiting],
            sampler=sampler,
            **_GOAL,
        )
        for trial in record.trials:
            if trial.status != UNFINISHED:
                score = to_result(len(trial.scores), trial.score)["score"]
                self.add_evaluated_point(self._parameters(trial.settings), score)

    def suggest(self, trial_id: str) -> dict[str, Any]:
        parameters = super().suggest(trial_id) or {}
        if self._waiting:
            return to_config(next_order(self._waiting.popleft()))
        trial = self._record.add(
            {
                key: each.values[parameters[key]] if isinstance(each, Choice) else parameters[key]
                for key, each in self._dimensions.items()
            }
        )
        self._record.save()
        return to_config(next_order(trial))

    def save(self, checkpoint_path: str) -> None:
        """The record has it all, and Tune's file would be a pickle."""

    def _parameters(self, point: Point) -> dict[str, Any]:
        """Optuna takes no list as a value, so it chooses among indices."""
        return {
            key: each.values.index(point[key]) if isinstance(each, Choice) else point[key]
            for key, each in self._dimensions.items()
        }


def pruner(known: list[Trial], job: Job) -> ASHAScheduler:
    """It stops a trial that is below the median of those that reached that stage before it."""
    scheduler = ASHAScheduler(
        "budget",
        max_t=2 ** (len(job.ends) - 1),
        reduction_factor=2,
        stop_last_trials=False,
        **_GOAL,
    )
    for trial in known:
        stand_in: Any = SimpleNamespace(trial_id=trial.name)
        scheduler.on_trial_add(stand_in, stand_in)
        for stages, score in enumerate(trial.scores, 1):
            scheduler.on_trial_result(stand_in, stand_in, to_result(stages, score))
    return scheduler


def _distribution(dimension: Choice | Range) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution(range(len(dimension.values)))
    if dimension.is_whole:
        return IntDistribution(int(dimension.min), int(dimension.max), log=dimension.log)
    return FloatDistribution(dimension.min, dimension.max, log=dimension.log)


def _unfinished(trials: list[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.status == UNFINISHED]


def _each_of(orders: list[Order]) -> dict[str, Any]:
    return {"order": tune.grid_search([to_config(order)["order"] for order in orders])}
