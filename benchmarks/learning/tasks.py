"""What `make learn` trains, and what each run must reach."""

from dataclasses import dataclass, replace
from typing import Any

from benchmarks import ROOT
from benchmarks.learning import data_efficient

C_SOURCES = ROOT / ".peers" / "c-sources"


@dataclass(frozen=True)
class Figure:
    """What a competitive game is judged by, in games that matches.py plays."""

    name: str  # a key of `matches.figures`
    text: str
    target: float | None = None
    is_ceiling: bool = False
    simulations: int = 0  # of the opponent's tree search; with none it plays at random

    def is_met_by(self, score: float) -> bool:
        return self.target is None or (score < self.target) == self.is_ceiling


@dataclass(frozen=True)
class Task:
    name: str
    agent: str
    env: str
    target: float | None  # for the fresh evaluation; None only records the score
    # A return to stop at lies a little above the target, because the evaluation that ends a run is
    # more often a lucky one than not.
    stop: str = ""
    seeds: int = 1
    may_miss: int = 0  # seeds
    by_mean: bool = False  # the target is for the mean of the seeds
    floor: float | None = None  # which no seed of that mean may be under
    episodes: int = 100  # in the fresh evaluation
    checkpoint: str = "best"
    milestone: tuple[int, float] | None = None  # seconds, and the evaluation due by then
    figures: tuple[Figure, ...] = ()  # in place of `seedbed eval`, with `episodes` in each seat
    variant: str = ""  # what sets it apart from another task on the same game
    flags: str = ""  # any others that the run gets
    # Fresh evaluations by name, each with the arguments that it changes. All must meet the target.
    judged_on: tuple[tuple[str, dict[str, Any]], ...] = (("", {}),)
    beside_random: bool = False
    by_success: bool = False  # the score is the success rate, not the return
    is_control: bool = False  # it lacks what another task shows, and must stay under the target
    by_role: bool = False  # each role's score is its lead over random play, in standard errors
    greedy: bool = True  # if not, the greedy score is shown beside the last of those
    sweep: str = ""  # the method of a `seedbed sweep`, whose best trial is judged
    suite: bool = False  # `seedbed suite` trains and scores each seed
    by_seed: bool = False  # its runs are long, so each seed is kept by itself

    @property
    def title(self) -> str:
        name = self.env.rpartition(":")[2].removeprefix("envpool/").removeprefix("gfootball/")
        name += f", {self.sweep} from a bad range" * bool(self.sweep)
        name += " without hindsight" * self.is_control
        name += self.variant
        return name.replace("hidden_velocities", "CartPole, no velocities")

    def is_met_by(self, score: float) -> bool:
        if self.target is None:
            return True
        return (score < self.target) == self.is_control


def _until(value: float, seconds: int = 600) -> str:
    return f"--target-return {value} --seconds {seconds}"


_CARTPOLE = Task("", "", "CartPole-v1", 475, _until(495))
_CARTPOLE_SEEDS = {"dqn": 5, "vtrace": 5, "rainbow": 3, "btr": 3, "r2d2": 3, "ppo": 3}
_PQN = "examples.pqn:PQN"
_LLVM = Task(
    "llvm-short",
    "ppo",
    "seedbed/LlvmSize-v0",
    0.95,
    episodes=1_000,  # more than there are files, so each is played once
    checkpoint="latest",
    judged_on=(("", {"programs": str(C_SOURCES)}),),
)
_STARPILOT = Task(
    "starpilot-ppo",
    "ppo",
    "envpool/StarpilotEasy-v0",
    3.1,  # twice the return of random play, rounded up
    "--seconds 1200",
    episodes=300,
    checkpoint="latest",
    flags='--env.kwargs {"num_levels":200} --eval.episodes 0',
    judged_on=(
        (" on the training levels", {}),
        (" on held-out levels", {"start_level": 200, "num_levels": 1_000_000}),
    ),
    beside_random=True,
    greedy=False,
)
_PONG = Task(
    "atari-pong",
    "dqn",
    "ALE/Pong-v5",
    15,
    seeds=3,
    by_mean=True,
    floor=12,
    episodes=50,
    checkpoint="latest",
    flags="--preset atari-cpu",
    by_seed=True,
)
_BREAKOUT = Task(
    "atari-breakout",
    "dqn",
    "ALE/Breakout-v5",
    50,
    episodes=50,
    checkpoint="latest",
    flags="--preset atari-cpu",
)
# Their target is for all of them together, in data_efficient.py.
DATA_EFFICIENT = tuple(
    Task(
        f"data-efficient-{env.removeprefix('ALE/').removesuffix('-v5').lower()}",
        "rainbow",
        env,
        None,
        seeds=data_efficient.SEEDS,
        checkpoint="latest",
        flags="--preset data-efficient --deterministic --eval.episodes 0 --random-actions 0.001 "
        "--cores 1",
        suite=True,
        by_seed=True,
    )
    for env in data_efficient.GAMES
)
_CHEETAH = Task(
    "cheetah-sac",
    "sac",
    "HalfCheetah-v4",  # the version of the published scores
    4_500,
    "--steps 100000",
    episodes=20,
    checkpoint="latest",
)
_SWEEP = Task(
    "",
    "ppo",
    "CartPole-v1",
    475,
    "--steps 81920",
    checkpoint="latest",
    flags="--space bad_space.toml --eval.episodes 0",
)
_BITS = Task(
    "goals-bits",
    "dqn",
    "examples.bit_flip:BitFlip",
    0.9,
    "--steps 10000",
    seeds=3,
    checkpoint="latest",
    flags="--preset goals",
    by_success=True,
)
_HANABI = Task(
    "hanabi-small-ppo", "ppo", "seedbed/HanabiSmall-v0", 6, episodes=1_000, checkpoint="latest"
)
_MAZE = replace(_BITS, name="goals-maze", agent="sac", env="PointMaze_UMaze-v3", stop="", flags="")
_TAG = Task(
    "roles-tag", "ppo", "mpe/simple_tag_v4", 4, episodes=200, checkpoint="latest", by_role=True
)
_TICTACTOE = Task(
    "tictactoe-dqn",
    "dqn",
    "classic/tictactoe-v3",
    0.8,
    episodes=1_000,
    flags="--eval.episodes 1000",
    figures=(
        Figure("return", "return {:.3g}", 0.8),
        Figure("gap", "{:.2g} from the run's own", 0.05, is_ceiling=True),
        Figure("losses_first", "loses {:.1%} moving first", 0.05, is_ceiling=True),
        Figure("losses_second", "{:.1%} second", 0.05, is_ceiling=True),
    ),
)
_CONNECT_FOUR = Task(
    "",
    "ppo",
    "openspiel/connect_four",
    None,
    episodes=200,
    checkpoint="latest",  # Random play soon stops telling good weights from better ones.
    figures=(
        Figure("wins", "wins {:.1%} against random play", 0.95),
        Figure("wins", "{:.1%} against MCTS 100", 0.6, simulations=100),
        Figure("wins", "{:.1%} against MCTS 1,000", simulations=1_000),
    ),
)


def _without_hindsight(task: Task, target: float | None) -> Task:
    flags = f"{task.flags} --replay.hindsight 0"
    return replace(task, name=f"{task.name}-control", target=target, flags=flags, is_control=True)


TASKS = (
    _PONG,
    _BREAKOUT,
    replace(_BREAKOUT, name="atari-boxing", env="ALE/Boxing-v5"),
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
    replace(_SWEEP, name="sweep-optuna", sweep="optuna"),
    replace(_SWEEP, name="sweep-pbt", sweep="pbt", flags=f"{_SWEEP.flags} --trials 6 --stages 8"),
    Task("acrobot-rainbow", "rainbow", "Acrobot-v1", -100, _until(-88)),
    Task("acrobot-btr", "btr", "Acrobot-v1", -100, _until(-88)),
    Task("minatar-rainbow", "rainbow", "MinAtar/Breakout-v1", 5, _until(6.5)),
    Task("minatar-btr", "btr", "MinAtar/Breakout-v1", 5, _until(6.5)),
    replace(_CARTPOLE, name="cartpole-pqn", agent=_PQN, seeds=3),
    Task("minatar-pqn", _PQN, "MinAtar/Breakout-v1", 10, _until(12, seconds=1_800)),
    Task("memory-r2d2", "r2d2", "learn_envs:hidden_velocities", 400, _until(460)),
    Task("lander-ppo", "ppo", "LunarLander-v3", 200, _until(235)),
    Task("pendulum-ppo", "ppo", "Pendulum-v1", -200, _until(-160)),
    Task("pendulum-sac", "sac", "Pendulum-v1", -200, "--steps 20000", seeds=3, checkpoint="latest"),
    replace(_CHEETAH, name="cheetah-ppo", agent="ppo", target=1_500, stop="--steps 1000000"),
    replace(_CHEETAH, seeds=2, by_mean=True),
    _BITS,
    _without_hindsight(_BITS, 0.3),
    _MAZE,
    replace(_without_hindsight(_MAZE, None), seeds=1),
    Task("taxi-dqn", "dqn", "Taxi-v4", 7, episodes=1_000),
    Task("minigrid-ppo", "ppo", "MiniGrid-DoorKey-5x5-v0", 0.9),
    _TICTACTOE,
    replace(
        _TICTACTOE,
        name="tictactoe-ppo",
        agent="ppo",
        env="openspiel/tic_tac_toe",
        figures=_TICTACTOE.figures[:2],
    ),
    replace(_CONNECT_FOUR, name="connect-four-plain", flags="--self-play.share 0"),
    replace(
        _CONNECT_FOUR,
        name="connect-four-pool",
        flags="--self-play.share 0.25",
        variant=" with the pool",
    ),
    _TAG,
    replace(_TAG, name="roles-speaker", env="mpe/simple_speaker_listener_v4"),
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
    _HANABI,
    replace(
        _HANABI,
        name="hanabi-full-ppo",
        env="seedbed/Hanabi-v0",
        target=None,
        flags="--preset hanabi-cpu",
    ),
    replace(_LLVM, name="llvm-leaderboard", agent="dqn", target=None),
    _LLVM,
    replace(_LLVM, name="llvm-long", env="seedbed/LlvmSizeLong-v0", target=1.0),
    Task(
        "football-academy",
        "ppo",
        "envpool/gfootball/academy_empty_goal_close-v1",
        0.8,
        _until(0.9, seconds=1_200),
        checkpoint="latest",
        # Some constant actions always score, so an untrained greedy policy could end the run.
        flags="--eval.episodes 0",
    ),
    Task(
        "football-hard",
        "vtrace",
        "envpool/gfootball/11_vs_11_hard_stochastic-v1",
        None,
        "--steps 3200",
        episodes=1,
        checkpoint="latest",
        flags="--envs 4",
    ),
    _STARPILOT,
    replace(
        _STARPILOT,
        name="starpilot-btr",
        agent="btr",
        target=None,
        stop="--steps 3000",
        episodes=20,
        greedy=True,
        flags=f"{_STARPILOT.flags} --replay.min-size 2000",
    ),
    Task("textworld-dqn", "dqn", "examples.text_world:TextWorld", 1, _until(1), episodes=1),
    *DATA_EFFICIENT,
)
