"""Which runs are one agent and one task, and which of them the figures across tasks take in."""

import json
from itertools import product
from pathlib import Path

import gymnasium
import pytest

import seedbed
from seedbed.objects import with_named_objects
from seedbed.plan import make_plan
from seedbed.report import changes
from written_runs import noted, write_run

RELEASED = json.loads(Path(changes.__file__).with_name("released_presets.json").read_text())["ppo"]
PRESETS = {
    task: {
        key.removeprefix("agent."): value
        for key, value in (RELEASED["vector"] | RELEASED[preset]).items()
        if key.startswith("agent.")
    }
    for task, preset in zip("ABC", ("cartpole", "vector", "continuous"), strict=True)
}
WRITERS = ("today", "the release's suite", "the release's train")


def write_suite(name, score, tasks="ABC", seeds=2, by="today", steps=40, presets=PRESETS, **given):
    keys = [f"agent.{key}" for key in given]
    for task, seed in product(tasks, range(seeds)):
        write_run(
            *("ppo", task, seed, score + seed, steps),
            folder=f"runs/{name}/ppo/{task}/seed-{seed}",
            origin={"given": [*keys, "seed", "steps"]} if by == "today" else None,
            **presets[task] | given,
        )
    if by == "the release's suite":
        stored = {"settings": dict(zip(keys, given.values(), strict=True)), "limits": {"steps": 40}}
        Path("runs", name, "ppo/suite.json").write_text(json.dumps(stored))


def suites_by_label(figures):
    found = {}
    for run in figures["runs"]:
        label = figures["agents"][run["agent"]]["label"]
        found.setdefault(label, set()).add(Path(run["path"]).parts[1])
    return found


def compared(figures):
    labels = [figures["agents"][agent]["label"] for agent in figures["aggregates"]]
    return sorted(labels), "".join(figures["common_tasks"])


@pytest.mark.parametrize("by", WRITERS)
def test_a_default_suite_stays_one_agent_beside_changed_ones(report, by):
    write_suite("default", 10, by=by)
    write_suite("slow", 20, by=by, learning_rate=3e-4)
    write_suite("short", 30, by=by, epochs=1)
    figures = report()
    expected = {"ppo": {"default"}, "ppo learning_rate=0.0003": {"slow"}, "ppo epochs=1": {"short"}}
    assert suites_by_label(figures) == expected
    assert compared(figures) == (sorted(expected), "ABC")
    assert figures["agents"]["ppo"]["settings"]["agent.epochs"] == "3 on A; 8 on B, C"
    assert noted(figures, "Counted as one") is None


@pytest.mark.parametrize("by", WRITERS[:2])
def test_a_change_may_be_what_one_tasks_preset_has_anyway(report, by):
    write_suite("default", 10, by=by)
    write_suite("changed", 20, by=by, learning_rate=2e-3)
    assert compared(report()) == (["ppo", "ppo learning_rate=0.002"], "ABC")


def test_presets_that_no_release_had_group_too(report):
    later = {task: {"learning_rate": 0.1 * ord(task)} for task in "ABC"}
    write_suite("default", 10, presets=later)
    write_suite("changed", 20, presets=later, learning_rate=0.5)
    assert compared(report()) == (["ppo", "ppo learning_rate=0.5"], "ABC")


@pytest.mark.parametrize("is_on", [False, True])
def test_the_releases_runs_are_seeds_of_todays_only_if_the_presets_agree(report, is_on):
    write_suite("then", 10, by="the release's suite")
    later = {task: own | {"added": is_on and task == "B"} for task, own in PRESETS.items()}
    write_suite("now", 20, presets=later)
    figures = report()
    expected = [["now"], ["then"]] if is_on else [["now", "then"]]
    assert sorted(map(sorted, suites_by_label(figures).values())) == expected


def test_flags_that_repeat_the_preset_make_no_other_agent(report):
    write_suite("default", 10)
    write_suite("spelt-out", 20, tasks="A", **PRESETS["A"])
    assert suites_by_label(report()) == {"ppo": {"default", "spelt-out"}}


@pytest.mark.parametrize("by", WRITERS)
@pytest.mark.parametrize("stray", [{"learning_rate": 1e-4}, {"steps": 20}])
def test_strays_remove_no_task_and_move_no_figure(report, by, stray):
    write_suite("default", 10, tasks="AB", by=by)
    for seed in range(2):
        write_run("dqn", "A", seed, 5, steps=40)
        write_run("dqn", "B", seed, 30, steps=40)
    before = report()
    write_suite("stray", 10_000, tasks="A", seeds=1, by=by, **stray)
    write_run("btr", "A", 0, -500, steps=40)
    write_run("btr", "Elsewhere", 0, 1, steps=40)
    after = report()
    assert after["common_tasks"] == ["A", "B"]
    assert list(after["aggregates"].values()) == list(before["aggregates"].values())
    assert noted(after, "Left out").startswith("Elsewhere; btr; ppo ")


def test_a_stray_takes_no_game_from_a_lone_agent(report):
    games = ["ALE/Pong-v5", "ALE/Qbert-v5"]
    for agent, game in (*product(["dqn"], games), ("ppo", games[0])):
        write_run(agent, game, 0, 1)
    assert report()["common_tasks"] == games


def test_a_stray_under_another_protocol_does_not_remove_the_atari_5_estimate(two_agents, report):
    before = report()["atari_5"]
    write_run("dqn", "ALE/Qbert-v5", 0, 1, env_settings={"sticky_actions": 0.1})
    assert report()["atari_5"] == before


def test_agents_that_were_scored_on_different_variants_are_not_ranked_in_silence(report):
    write_run("dqn", "A", 0, 1)
    config = write_run("ppo", "A", 0, 2) / "config.toml"
    assert noted(report(), "Evaluated on different variants") is None
    config.write_text(config.read_text() + "[eval.kwargs]\nlevel = 1\n")
    assert noted(report(), "Evaluated on different variants") == "A."


def test_a_sweep_on_one_task_removes_no_other(report):
    write_suite("default", 10)
    write_suite("changed", 20, epochs=1)
    for trial in range(12):
        write_suite(f"trial-{trial}", trial, tasks="A", seeds=1, learning_rate=0.1 + trial)
    assert compared(report()) == (["ppo", "ppo epochs=1"], "ABC")


def test_strays_on_different_tasks_do_not_add_up_to_an_agent(report):
    write_suite("default", 10, tasks="AB")
    write_suite("one", 20, tasks="A", seeds=1, epochs=1)
    write_suite("other", 20, tasks="B", seeds=1, epochs=2)
    assert len(report()["agents"]) == 3


def test_an_agent_that_was_tuned_for_each_task_is_one_and_is_said_to_be(report):
    write_suite("tuned-a", 10, tasks="A", seeds=3, epochs=1)
    write_suite("tuned-b", 10, tasks="B", seeds=3, epochs=2)
    write_suite("stray", 10, tasks="B", seeds=1, epochs=5)
    figures = report()
    assert suites_by_label(figures) == {"ppo": {"tuned-a", "tuned-b"}, "ppo epochs=5": {"stray"}}
    assert noted(figures, "Counted as one") == "ppo."


def test_the_same_seeds_with_another_budget_are_another_agent(report):
    write_suite("short", 10, steps=40)
    write_suite("long", 20, steps=80)
    figures = report()
    assert suites_by_label(figures) == {"ppo 40 steps": {"short"}, "ppo 80 steps": {"long"}}
    assert noted(figures, "Agents had different budgets").startswith("on A, ppo 40 steps had")


def test_a_trial_is_labelled_by_its_folder_even_with_further_seeds(report):
    origin = {"given": ["agent.learning_rate", "agent.target_interval"]}
    for seed, (folder, value) in enumerate((("t-0", 1), ("t-1", 2), ("t-1-seed-2", 2))):
        settings = {"learning_rate": value / 7, "target_interval": value}
        write_run("dqn", "A", seed, 1, folder=f"runs/{folder}", origin=origin, **settings)
    assert suites_by_label(report()) == {"dqn t-0": {"t-0"}, "dqn t-1": {"t-1", "t-1-seed-2"}}


def test_namesakes_from_two_modules_have_labels_of_their_own(report):
    for agent in ("one:Agent", "other:Agent"):
        write_run(agent, "A", 0, 1)
    assert [agent["label"] for agent in report()["agents"].values()] == ["Agent", "Agent #2"]


def pole(limit):
    return lambda: gymnasium.make("CartPole-v1", max_episode_steps=limit)


def origin_of(env, **flags):
    flags = {"agent": {"name": "ppo"}, "env": env, "debug": True} | flags
    return make_plan("train", with_named_objects(flags)).origin


def test_two_lambdas_are_two_tasks_and_one_lambda_is_one(report):
    for seed, limit in enumerate((10, 10, 20)):
        origin = origin_of({"id": pole(limit)}, seed=seed)
        write_run("ppo", "<python>:make_env", seed, limit, origin=origin)
    figures = report()
    scores = [task["agents"]["ppo"]["scores"] for task in figures["tasks"].values()]
    assert sorted(scores) == [[10, 10], [20]]
    assert noted(figures, "Python objects of one name") == "<python>:make_env."


def test_so_are_two_wrappers_and_an_id_that_was_registered_anew(monkeypatch):
    def prints(limit):
        spec = gymnasium.envs.registration.EnvSpec("Own-v0", pole(limit))
        monkeypatch.setitem(gymnasium.registry, "Own-v0", spec)
        wrappers = [lambda env: gymnasium.wrappers.TimeLimit(env, limit)]
        envs = [{"id": "Own-v0"}, {"id": lambda: gymnasium.make("Own-v0")}]
        envs += [{"id": "CartPole-v1", "wrappers": wrappers}]
        return {origin_of(env)["env_fingerprint"] for env in envs}

    assert prints(10) == prints(10)
    assert len(prints(10) | prints(20)) == 6
    assert origin_of({"id": "CartPole-v1"})["env_fingerprint"] is None


def test_objects_with_no_fingerprint_are_not_pooled_in_silence(report):
    for seed in range(2):
        write_run("ppo", "<python>:make_env", seed, 1)
    assert noted(report(), "Taken for one environment") == "<python>:make_env."


@pytest.mark.slow
def test_real_runs_keep_their_origin_through_a_resume(report):
    for name, limit, agent in (("a", 10, {}), ("b", 10, {"learning_rate": 0.5}), ("c", 20, {})):
        flags = {"out": f"runs/{name}", "actors": 1, "eval": {"episodes": 0}}
        seedbed.train({"name": "vtrace"} | agent, pole(limit), steps=1_000, **flags)
    seedbed.train("vtrace", pole(10), steps=2_000, out="runs/b", resume=True)
    figures = report()
    assert suites_by_label(figures) == {"vtrace": {"a", "c"}, "vtrace learning_rate=0.5": {"b"}}
    tasks = {run["path"]: run["task"] for run in figures["runs"]}
    assert tasks["runs/a"] == tasks["runs/b"] != tasks["runs/c"]


def test_roles_tell_agents_apart_on_one_task(command):
    for seed, env_settings in enumerate([{}, {"roles": "spaces"}, {"roles": "names"}]):
        write_run("ppo", "Game", seed, 1.0, env_settings=env_settings)
    figures = command("report", "runs", "--json")
    assert list(figures["tasks"]) == ["Game"]
    old, without, named = (
        run["agent"] for run in sorted(figures["runs"], key=lambda run: run["seed"])
    )
    assert old == without != named
