"""What a sweep remembers, and what it makes of that, without Ray's processes."""

import json
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch

from launching import progress
from seedbed import SettingError
from seedbed.sweep.record import Record, Trial
from seedbed.sweep.results import CUT_SHORT, as_json, ranked, warnings_about
from seedbed.sweep.space import Choice, Range
from seedbed.sweep.stages import Job, Order, run_stage
from seedbed_learner.storage.checkpoints import Checkpoint, Checkpoints

RATE = "agent.learning_rate"
SPACE = {RATE: Range(0.0, 1e30, False), "agent.torso": Choice(["auto", "mlp"])}


def point(rate):
    return {RATE: rate, "agent.torso": "auto"}


def opened(out, steps=100):
    return closing(Record(out, SPACE, {"--steps": steps}))


@pytest.fixture
def job(out):
    agent = {"name": "ppo", "batch_size": 4, "unroll_length": 16}
    flags = {"agent": agent, "env": {"id": "CartPole-v1"}, "envs": 4, "eval": {"episodes": 0}}
    return Job(out, flags, [256, 512], 2, 0, {}, [])


@pytest.fixture
def stored(out):
    """A sweep of two trials that have ended, and one that has not."""
    with opened(out) as record:
        record.runs = [
            Trial(0, point(0.1), scores=[5.0, 9.0], status="finished"),
            Trial(1, point(0.2), scores=[None], status="diverged"),
            Trial(2, point(0.3), scores=[7.0]),
        ]
        record.save()
    (out / "trial-000").mkdir()
    for name in ("config.toml", "launch.json"):
        (out / "trial-000" / name).touch()
    return record.runs


def test_only_the_same_sweep_goes_on(out, stored):
    with opened(out) as record:
        assert record.runs == stored
        with pytest.raises(SettingError, match="in use"):
            opened(out)
    with pytest.raises(SettingError, match="began with '--steps': 100, not 200"):
        opened(out, steps=200)
    (out / "sweep.json").unlink()
    with pytest.raises(SettingError, match="is not a sweep"):
        opened(out)


def test_a_failure_is_tried_again_and_divergence_only_if_all_is_lost(out, stored):
    with opened(out) as record:
        record.trials[2].scores, record.trials[2].status = [7.0, None, None], "failed"
        record.save()
    with opened(out) as record:
        assert record.runs == stored
        for trial in record.trials:
            trial.scores, trial.status = [None], "diverged"
        record.save()
    with opened(out) as record:
        assert [(trial.scores, trial.status) for trial in record.trials] == [([], "unfinished")] * 3


def test_a_result_that_means_little_says_so():
    trials = [Trial(0, {}, scores=[0.0, 0.0]), Trial(1, {}, scores=[0.0])]
    assert warnings_about(trials) == ["All trials scored the same, so the best is arbitrary."]
    assert warnings_about([*trials, Trial(2, {}, scores=[1.0], is_cut_short=True)]) == [CUT_SHORT]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"auto"', '"some_module:Torso"'),
        ('"agent.torso"', '"allow_module"'),
        ('"seed": null', '"seed": "/../elsewhere"'),
        ('"number": 1', '"number": 0'),
        ("\n ]\n}", ""),
    ],
)
def test_a_record_gives_only_points_of_the_space(out, stored, old, new):
    file = out / "sweep.json"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(SettingError, match="is damaged"):
        opened(out)


def test_trials_rank_at_equal_steps_and_failures_last(job):
    scores = [[900.0, None], [800.0], [-9.0, -5.0], [-7.0, -5.0], [], [-9.0, -6.0]]
    trials = [Trial(number, point(0.1), scores=each) for number, each in enumerate(scores)]
    assert [trial.number for trial in ranked(trials)] == [3, 2, 5, 1, 0, 4]
    repeats = [Trial(3, point(0.1), seed, [score]) for seed, score in ((1, 4.0), (2, None))]
    result = json.loads(json.dumps(as_json(job.out, job, trials, trials[3], repeats)))
    assert [trial["steps"] for trial in result["trials"]] == [512, 512, 512, 256, 512, 0]
    assert result["best"]["fresh_score"] is None


@pytest.mark.slow
def test_optuna_and_the_pruner_remember(out, stored, job):
    from seedbed.sweep.methods import OptunaSearcher, pruner
    from seedbed.sweep.tuning import WORST, to_order, to_result

    with opened(out) as record:
        searcher = OptunaSearcher(record, SPACE, 20, 0)
        assert to_order(searcher.suggest("a")) == Order("trial-002", point(0.3), None, 1)
        first = to_order(searcher.suggest("b"))
        assert (first.name, first.stage) == ("trial-003", 0)
        told = {trial.params[RATE]: trial.value for trial in searcher._ot_study.trials}
        assert told == {0.1: 9.0, 0.2: WORST, 0.3: None, first.settings[RATE]: None}
    with opened(out) as record:
        searcher = OptunaSearcher(record, SPACE, 20, 0)
        orders = [to_order(searcher.suggest(name)) for name in "abc"]
        assert orders[1] == first
        assert orders[2].settings != first.settings

    for score, decision in ((4.0, "STOP"), (6.0, "CONTINUE")):
        scheduler, new = pruner(stored, job), SimpleNamespace(trial_id="new")
        scheduler.on_trial_add(None, new)
        assert scheduler.on_trial_result(None, new, to_result(1, score)) == decision


@pytest.mark.slow
def test_a_copy_brings_all_training_state_and_the_new_settings_act(out, job):
    def train(trial, stage):
        return run_stage(job, Order(trial.name, trial.settings, None, stage), out / "stop")

    def latest(trial):
        return Checkpoints(out / trial.name).newest("latest", Checkpoint.read)

    with opened(out) as record:
        donor, weak, diverged = (record.add(point(rate)) for rate in (1e-2, 1e-6, 1e30))
        outcomes = [train(trial, 0) for trial in record.trials]
        assert [outcome.has_diverged for outcome in outcomes] == [False, False, True]
        assert outcomes[0].has_episodes
        donor.scores = [outcomes[0].score]
        record.exploit(weak, donor, point(0.0))
        record.exploit(diverged, donor, point(1e-2))
        record._write()  # as if the command were killed before it had copied
    with opened(out) as record:
        donor, weak, diverged = record.trials
    given = latest(donor)
    torch.testing.assert_close(
        latest(weak).training["agent"], given.training["agent"], rtol=0, atol=0
    )
    assert given.training["agent"]["optimiser"]["count"] > 0
    assert any("normaliser" in name for name in given.training["agent"]["network"])
    assert weak.ancestors == [[1, 0, point(1e-2)]]

    for trial, has_moved in ((weak, False), (diverged, True)):
        assert train(trial, 1).score > 0
        assert progress(out / trial.name)[-1]["updates"] > given.training["counters"]["updates"]
        weights = latest(trial).policy.weights
        moved = [
            name
            for name, value in given.policy.weights.items()
            if name.endswith(".weight") and not torch.equal(value, weights[name])
        ]
        assert bool(moved) == has_moved
