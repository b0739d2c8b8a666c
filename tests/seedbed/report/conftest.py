import pytest

from seedbed.evaluation.reference_scores import ATARI_5_WEIGHTS, human_reference
from written_runs import write_run


@pytest.fixture
def report(command):
    return lambda *flags: command("report", "runs", "--json", *flags)


@pytest.fixture
def two_agents():
    for agent, share in (("dqn", 1), ("ppo", 2)):
        for game in ATARI_5_WEIGHTS:
            low, high = human_reference(game)
            for seed in range(3):
                write_run(agent, game, seed, low + (high - low) * (share + (seed - 1) / 10))
