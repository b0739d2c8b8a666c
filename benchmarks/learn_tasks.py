"""What `make learn` trains, and what each run must reach."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Task:
    name: str
    agent: str
    env: str
    target: float | None  # for the fresh evaluation; None only records the score
    # The only flags that a run gets. A return to stop at lies a little above the target, because
    # the evaluation that ends a run is more often a lucky one than not.
    stop: str = ""
    seeds: int = 1
    may_miss: int = 0  # seeds
    episodes: int = 100  # in the fresh evaluation
    checkpoint: str = "best"
    milestone: tuple[int, float] | None = None  # seconds, and the evaluation due by then
    against_random: bool = False  # the score is the share of games lost, so lower is better

    @property
    def title(self) -> str:
        return self.env.rpartition(":")[2].replace("hidden_velocities", "CartPole, no velocities")

    def is_met_by(self, score: float) -> bool:
        if self.target is None:
            return True
        return score < self.target if self.against_random else score >= self.target


def _until(value: float, seconds: int = 600) -> str:
    return f"--target-return {value} --seconds {seconds}"


_CARTPOLE = Task("", "", "CartPole-v1", 475, _until(495))
_CARTPOLE_SEEDS = {"dqn": 5, "vtrace": 5, "rainbow": 3, "btr": 3, "r2d2": 3, "ppo": 3}

TASKS = (
    *(
        replace(_CARTPOLE, name=f"cartpole-{agent}", agent=agent, seeds=seeds)
        for agent, seeds in _CARTPOLE_SEEDS.items()
    ),
    Task(
        "short-cartpole-dqn",
        "dqn",
        "CartPole-v0",
        195,
        "--target-return 199 --steps 10000",
        seeds=10,
        may_miss=1,
        episodes=20,
    ),
    Task("acrobot-rainbow", "rainbow", "Acrobot-v1", -100, _until(-88)),
    Task("acrobot-btr", "btr", "Acrobot-v1", -100, _until(-88)),
    Task("minatar-rainbow", "rainbow", "MinAtar/Breakout-v1", 5, _until(6.5)),
    Task("minatar-btr", "btr", "MinAtar/Breakout-v1", 5, _until(6.5)),
    Task("memory-r2d2", "r2d2", "learn_envs:hidden_velocities", 400, _until(460)),
    Task("lander-ppo", "ppo", "LunarLander-v3", 200, _until(235)),
    Task("pendulum-ppo", "ppo", "Pendulum-v1", -200, _until(-160)),
    Task("taxi-dqn", "dqn", "Taxi-v4", 7, episodes=1_000),
    Task("minigrid-ppo", "ppo", "MiniGrid-DoorKey-5x5-v0", 0.9),
    Task(
        "tictactoe-dqn",
        "dqn",
        "classic/tictactoe-v3",
        0.05,
        episodes=1_000,
        checkpoint="latest",  # self-play always returns 0, so no evaluation is the best
        against_random=True,
    ),
    Task(
        "hanabi-small",
        "rainbow",
        "seedbed/HanabiSmall-v0",
        4,
        _until(4.3, seconds=1_800),
        episodes=1_000,
        milestone=(240, 1.5),
    ),
    Task(
        "hanabi-full",
        "rainbow",
        "seedbed/Hanabi-v0",
        None,
        "--seconds 600",
        episodes=1_000,
        checkpoint="latest",
    ),
)
