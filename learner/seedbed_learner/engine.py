"""The parts of a learner that can be built only once the environment's spaces are known."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from seedbed_learner import machine
from seedbed_learner.agents.interface import Agent, Queue, Rounds, WindowReplay
from seedbed_learner.config import Settings
from seedbed_learner.replay.shard import Shard
from seedbed_learner.replay.sharded import ShardedReplay
from seedbed_learner.replay.windows import Windows
from seedbed_learner.serving.dispatcher import Dispatcher
from seedbed_learner.serving.evaluator import Evaluator, Turns
from seedbed_learner.serving.server import Server
from seedbed_learner.serving.weights import WeightMailbox, snapshot
from seedbed_learner.stopping import Stop
from seedbed_learner.telemetry.counters import Counters
from seedbed_learner.telemetry.prometheus import BatchHistograms
from seedbed_learner.telemetry.scores import Scored, Scores
from seedbed_learner.training.feeds import Feed, QueueFeed, ReplayFeed, RoundFeed
from seedbed_learner.training.trainer import Trainer
from seedbed_learner.unrolls import Layout
from seedbed_protos import actor_pb2 as pb
from seedbed_protos.channel import divide
from seedbed_protos.rows import Episodes

# What the replay leaves to torch, the actors and everything else.
_REPLAY_SHARE_OF_MEMORY = 0.8


class Engine:
    """Built on the event loop, to which its dispatcher and evaluator belong."""

    def __init__(
        self,
        agent: Agent,
        settings: Settings,
        counters: Counters,
        scores: Scores,
        stop: Stop,
        turns: Turns,
        histograms: BatchHistograms,
    ) -> None:
        self.agent, self.spec = agent, agent.spec
        self._settings, self._counters, self._scores = settings, counters, scores
        self._stop, self._turns, self._histograms = stop, turns, histograms
        layout = Layout.of(agent.spec, agent.config, agent.data(agent.config), agent.state_size)
        feed = make_feed(agent, layout, settings, counters.restarts)
        self.replay = feed.replay if isinstance(feed, ReplayFeed) else None
        self._weights = WeightMailbox(agent.network, counters.updates)
        server = Server(agent, layout, self._weights, feed, counters)
        self.evaluator = None
        if settings.eval.episodes:
            self.evaluator = Evaluator(
                agent, self._weights, settings.eval, counters.steps, self._add_evaluation
            )
        self._prefetcher = ThreadPoolExecutor(1, "prefetch") if _prefetch_pays(agent) else None
        self.trainer = Trainer(agent, layout, feed, self._weights, counters, self._prefetcher)
        row_bytes = sum(field.nbytes for field in agent.spec.stacked_fields)
        self.dispatcher = Dispatcher(
            server, feed, counters, stop, row_bytes, self._after_batch, self.trainer.take_turn
        )
        self._training = stop.start_thread("training", self._train)

    def add_episodes(self, episodes: Episodes) -> None:
        self._scores.add_episodes(episodes)
        mean_return = self._scores.mean_return
        if not self.evaluator and mean_return is not None and self._is_on_target(mean_return):
            self._judge(Scored(snapshot(self._weights.network), mean_return, self._counters.steps))

    def stop_training(self) -> None:
        # A run that used up its steps trains on all of them; any other end should be prompt.
        self.trainer.stop(pay_debt=self._stop.reason == "steps")
        while self._training.is_alive():
            self._training.join(0.1)
            if self._stop.signal:
                self.trainer.stop(pay_debt=False)
        if self._prefetcher:
            self._prefetcher.shutdown()

    def _train(self) -> None:
        machine.use_threads(share=1)
        self.trainer.run(self.dispatcher.wake_from_thread)

    def _after_batch(self, rows: int, seconds: float) -> None:
        self._histograms.observe(rows, seconds)
        budget = self._settings.run.steps
        if budget and self._counters.steps >= budget:
            self._stop.request("steps")
        elif self.evaluator and self.evaluator.open_if_due(self._counters.steps):
            self._turns.offer()

    def _add_evaluation(self, scored: Scored) -> None:
        self._scores.eval_return = scored.mean_return
        self._judge(scored)

    def _judge(self, scored: Scored) -> None:
        self._scores.offer_best(scored)
        if self._is_on_target(scored.mean_return):
            self._scores.on_target = scored
            self._stop.request("target_return")

    def _is_on_target(self, mean_return: float) -> bool:
        target = self._settings.run.target_return
        return target is not None and mean_return >= target


def make_feed(agent: Agent, layout: Layout, settings: Settings, restarts: int) -> Feed:
    data, config = agent.data(agent.config), settings.replay
    if isinstance(data, Queue):
        return QueueFeed(agent, layout, data.max_lag)
    if isinstance(data, Rounds):
        return RoundFeed(agent, layout)
    assert config is not None
    windows = None
    if isinstance(data, WindowReplay):
        windows = Windows(agent.config.discount, data.reward_clip)
    memory = int(machine.memory_bytes() * _REPLAY_SHARE_OF_MEMORY)
    max_bytes = min(config.max_bytes or memory, machine.memory_bytes())
    shards = [
        Shard(layout, windows, capacity, max_bytes // config.shards)
        for capacity in divide(config.capacity, config.shards)
    ]
    replay = ShardedReplay(shards, config, np.random.default_rng([settings.run.seed, restarts]))
    return ReplayFeed(agent, layout, replay, config.samples_per_step)


def _prefetch_pays(agent: Agent) -> bool:
    """Drawing small arrays for a CPU is all Python: a thread would only fight for the GIL."""
    unpacks = any(field.codec == pb.CODEC_LZ4 for field in agent.spec.fields)
    return unpacks or agent.device.type != "cpu"
