"""Warns of a run that goes on without learning what it should, and names the flag that helps."""

from collections import deque

from seedbed_learner.agents.interface import Agent, Rounds
from seedbed_learner.agents.layout import layout_of, windows_of
from seedbed_learner.config import Settings
from seedbed_learner.telemetry.scores import Scores
from seedbed_protos.goals import MAX_GOAL_STEPS

CHECK_STEPS = 256
# The share of value targets at the edge, as the mean over this many checks with new updates.
_CLIPPED_SHARE, _CLIPPED_CHECKS = 0.2, 16
# A run whose lanes have had fewer steps was too short to expect an episode's end.
_LEAST_LANE_STEPS = 100
# Beyond the steps that must come before the first update, this many more are too long a wait.
_UNTRAINED_STEPS = 200_000
_SHORT_ROUND_STEPS = 4  # for each lane


class Health:
    """On rank 0's event loop. It counts steps, not seconds, so a slow machine raises no alarm."""

    def __init__(self, settings: Settings, agent: Agent, scores: Scores) -> None:
        self._settings, self._scores, self._counters = settings, scores, scores.counters
        counters, config = scores.counters, settings.agent
        self._unroll_rows = layout_of(agent).rows + (MAX_GOAL_STEPS if settings.hindsight else 0)
        self._has_rounds = isinstance(agent.data(agent.config), Rounds)
        self._batch_steps = config.batch_size * (1 if windows_of(agent) else config.unroll_length)
        self._first_steps, self._first_updates = counters.steps, counters.updates
        self._steps, self._updates = counters.steps, counters.updates
        self._episodes = self._first_episodes = counters.episodes
        self._lane_steps = 0.0  # of each lane, since any episode ended
        self._clipped: deque[float] = deque(maxlen=_CLIPPED_CHECKS)

    def check(self) -> None:
        """Call it about every CHECK_STEPS steps."""
        self._check_clipping()
        self._check_episodes()
        self._check_training()
        self._check_rounds()

    def check_at_end(self) -> None:
        counters = self._counters
        self.check()
        if counters.updates == self._first_updates and counters.steps > self._first_steps:
            steps = counters.steps - self._first_steps
            self._warn_untrained(f"Nothing was trained: {steps:,} steps made no update.")
        if not counters.episodes and self._lane_steps >= _LEAST_LANE_STEPS:
            self._warn_endless()
        has_ended = counters.episodes > self._first_episodes
        if self._settings.hindsight and not has_ended and 0 < self._lane_steps < MAX_GOAL_STEPS:
            counters.warn(
                "no_goals",
                "--replay.hindsight gave no step another goal: it does so when an episode ends, "
                f"and none did in {self._lane_steps:,.0f} steps of each environment. Use fewer "
                "--envs, or give the run more --steps or --seconds.",
            )

    def _check_clipping(self) -> None:
        counters, clipped = self._counters, self._clipped
        share = counters.agent_metrics.get("clipped_targets")
        if share is None or counters.updates == self._updates:
            return
        self._updates = counters.updates
        clipped.append(float(share))
        if (
            len(clipped) == _CLIPPED_CHECKS
            and (mean := sum(clipped) / len(clipped)) > _CLIPPED_SHARE
        ):
            counters.warn(
                "clipped_targets",
                f"At step {counters.steps:,}, {mean:.0%} of the value targets lay at or beyond the "
                "edge of the agent's range, where it cannot tell actions apart. Widen the range "
                "with --agent.value-min and --agent.value-max.",
            )

    def _check_episodes(self) -> None:
        counters = self._counters
        self._lane_steps += (counters.steps - self._steps) / max(counters.lanes, 1)
        if counters.episodes != self._episodes:
            self._lane_steps = 0
        self._steps, self._episodes = counters.steps, counters.episodes
        if self._lane_steps and self._lane_steps > 2 * self._scores.overlong_steps():
            self._warn_endless()

    def _check_training(self) -> None:
        counters, replay, limit = self._counters, self._settings.replay, self._settings.run.steps
        if counters.updates > self._first_updates:
            return
        steps, filling = counters.steps - self._first_steps, replay.min_size if replay else 0
        # A resumed run may have its replay already.
        if not self._first_steps and limit and steps < limit < self._steps_to_first_update():
            self._warn_untrained(f"Nothing will be trained in the run's {limit:,} steps.")
        elif steps > 2 * (filling + counters.lanes * self._unroll_rows) + _UNTRAINED_STEPS:
            self._warn_untrained(f"Nothing has been trained in {steps:,} steps.")

    def _check_rounds(self) -> None:
        lanes, length = self._counters.lanes, self._settings.agent.unroll_length
        if not (self._has_rounds and lanes):
            return
        steps = self._batch_steps / lanes
        if steps <= min(_SHORT_ROUND_STEPS, length / 4):
            self._counters.warn(
                "short_round",
                f"A round of {self._batch_steps:,} steps gives each of {lanes:,} lanes only "
                f"{steps:.2g}, too few to credit an action with later rewards. Use fewer --envs, "
                f"or --agent.batch-size {lanes} for {length} steps each.",
            )

    def _steps_to_first_update(self) -> int:
        if replay := self._settings.replay:
            return replay.min_size + int(self._batch_steps / replay.samples_per_step)
        # Rows that end an episode fill an unroll too, and up to half of all rows may be those.
        return self._batch_steps // 2

    def _warn_untrained(self, finding: str) -> None:
        config, replay = self._settings.agent, self._settings.replay
        needs = f"--agent.batch-size {config.batch_size}"
        if replay:
            steps = "steps of ended episodes" if replay.hindsight else "steps"
            needs = (
                f"--replay.min-size {replay.min_size} {steps} in the replay, and then "
                f"{self._batch_steps / replay.samples_per_step:,.0f} more for {needs}"
            )
        else:
            needs += f" unrolls of --agent.unroll-length {config.unroll_length} steps"
        self._counters.warn(
            "no_update",
            f"{finding} An update needs {needs}. Lower those, or give the run more --steps or "
            "--seconds.",
        )

    def _warn_endless(self) -> None:
        if not self._scores.time_limit:
            self._counters.warn(
                "no_episode",
                f"No episode has ended in {self._lane_steps:,.0f} steps of each environment, up to "
                f"step {self._counters.steps:,} of the run. If episodes have no end, give them a "
                "time limit with --env.max-episode-steps N.",
            )
