"""The layout of --help, and what is suggested for a wrong name."""

import re
from pathlib import Path

import pytest

from seedbed.cli import main
from seedbed.commands.train import RUN_TABLES
from seedbed.settings import suggestions
from seedbed.settings.resolve import tables_of
from seedbed.settings.values import field_types, flag
from seedbed_learner.agents.registry import BUILT_IN
from seedbed_protos.settings import did_you_mean


def flags_of(*agents):
    tables = [*RUN_TABLES, *(("agent", tables_of(agent)["agent"]) for agent in agents)]
    return [flag(table, key) for table, config in tables for key in field_types(config)]


@pytest.fixture
def shown(capsys):
    def text(words):
        assert main([*words.split(), "--help"]) == 0
        return capsys.readouterr().out

    return text


def described(text):
    return re.findall(r"^  (--\S+)  <", text, re.MULTILINE)


def test_every_flag_is_described_once_and_the_common_ones_first(shown):
    text = shown("train dqn")
    assert sorted(described(text)) == sorted(flags_of("dqn"))
    assert described(text)[0] == "--steps"
    assert (
        text.index("Example: seedbed train")
        < text.index("Common flags:")
        < text.index("--steps  <")
    )


def test_help_is_for_that_environment(shown):
    text = shown("train ppo Pendulum-v1")
    assert "are those of continuous." in text
    assert not {"--env.sticky-actions", "--env.image-size", "--replay.capacity"} & {
        *described(text)
    }
    assert "--env.kwargs" in described(text)


@pytest.mark.slow
def test_help_for_atari_and_for_what_cannot_be_built(shown):
    atari = described(shown("train dqn ALE/Pong-v5"))
    assert {"--env.sticky-actions", "--env.image-size"} <= {*atari}
    assert "--env.kwargs" not in atari
    assert "--env.image-size" in described(shown("train dqn absent_module:Env"))


def test_every_command_has_an_example_with_its_own_flags(shown):
    commands = re.findall(r"^  (\w+)", shown(""), re.MULTILINE)
    assert {"train", "list", "actor"} <= {*commands}
    for command in commands:
        text = shown(command)
        (example,) = re.findall(rf"^Example: seedbed {command} (.*)", text, re.MULTILINE)
        assert {*re.findall(r"--\S+", example)} <= {*described(text)}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--agent.gamma", "--agent.discount"),
        ("--lr", "--agent.learning-rate"),
        ("--learning-starts", "--replay.min-size"),
        ("--lerning-rate", "--agent.learning-rate"),
        ("--agent.capacity", "--replay.capacity"),
        ("--eval-interval", "--eval.interval"),
        ("--sede", "--seed"),
        ("--verbose", None),
        ("--agent.momentum", None),
        ("--agent.target-kl", None),
        ("--replay.her", None),
        ("--env.render", None),
        ("--log-interval", None),
    ],
)
def test_a_flag_is_suggested_only_if_it_is_close(typed, meant):
    expected = f" Did you mean {meant}?" if meant else ""
    assert suggestions.suggest_flag(typed, flags_of("dqn")) == expected


@pytest.mark.parametrize(
    "words",
    [
        "fly",
        "eval run --render",
        "train td3 Pendulum-v1",
        "train dqn Quidditch-v1",
        "train dqn CartPole-v1 --verbose",
        "train dqn CartPole-v1 --preset fast",
        "train dqn CartPole-v1 --optimizer.name sgd",
    ],
)
def test_nothing_far_fetched_is_suggested(words, capsys):
    assert main(words.split()) == 2
    assert "Did you mean" not in capsys.readouterr().err


def test_a_shared_namespace_or_version_is_no_likeness():
    assert did_you_mean("ALE/Doom-v5", ["ALE/Pong-v5", "ALE/Boxing-v5"]) == ""
    assert did_you_mean("ALE/Pung-v5", ["ALE/Pong-v5"]) == " Did you mean ALE/Pong-v5?"


def test_other_libraries_settings_are_mapped_to_flags_that_exist():
    page = (Path(__file__).parents[3] / "docs" / "migrating.md").read_text()
    mapped = {*re.findall(r"`(--[\w.-]+)", page), *suggestions._ELSEWHERE}
    assert mapped - {*flags_of(*BUILT_IN)} == set()


def test_resume_shows_neither_what_it_refuses_nor_defaults_that_the_run_replaces(shown):
    text = shown("resume")
    assert not {"--out", "--start-from"} & set(described(text))
    assert "  --envs  <a whole number>\n" in text
