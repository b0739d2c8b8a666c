"""The parts of a learner that can be built only once the environment's spaces are known."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from seedbed_learner import compute
from seedbed_learner.accelerator.assembly import choose_parts
from seedbed_learner.agents.interface import Agent
from seedbed_learner.context import REPLAY, Context
from seedbed_learner.replay.remote import RemoteShard
from seedbed_learner.serving.dispatcher import Dispatcher
from seedbed_learner.serving.evaluator import Evaluator
from seedbed_learner.serving.lockstep import LockstepDispatcher
from seedbed_learner.serving.policy import LanePolicy
from seedbed_learner.serving.server import Server
from seedbed_learner.serving.weights import frozen_copy, snapshot
from seedbed_learner.team.intake import TeamIntake
from seedbed_learner.telemetry.scores import Scored
from seedbed_learner.training.feeds import Intake, ReplayFeed
from seedbed_learner.training.pacer import Pacer
from seedbed_protos import actor_pb2 as pb
from seedbed_protos.channel import TRAINING_GROUPS, divide
from seedbed_protos.rows import Episodes


class Engine:
    """Built on the event loop, to which its dispatcher and evaluator belong."""

    def __init__(self, agent: Agent, context: Context) -> None:
        self.agent, self.spec, self._context = agent, agent.spec, context
        settings, counters = context.settings, context.counters
        self._loop = asyncio.get_running_loop()
        remote = [
            partial(RemoteShard, locate, stop=context.stop, on_change=self._on_shard_change)
            for locate in context.shards
        ]
        rng = np.random.default_rng(context.seed(REPLAY))
        neighbours = min(
            settings.run.learners, int(os.environ.get("LOCAL_WORLD_SIZE", settings.run.learners))
        )
        parts = choose_parts(agent, settings, counters.updates)
        self._weights = parts.weights
        policy = parts.policy(self._weights.network, greedy=False)
        self.evaluator = None
        if settings.eval.episodes and context.rank == 0:
            greedy = parts.policy(frozen_copy(self._weights.network), greedy=True)
            self.evaluator = Evaluator(
                greedy, self._weights, settings.eval, counters.steps, self._add_evaluation
            )
        # Last, since a replay on the device takes of the memory that the others have left.
        self.feed = parts.feed(rng, remote, neighbours)
        self.replay = self.feed.replay if isinstance(self.feed, ReplayFeed) else None
        self.intake: Intake = self.feed
        if settings.run.learners > 1:
            self.intake = TeamIntake(self.feed, settings.run.learners, settings.agent.batch_size)

        prefetches = not settings.run.deterministic and (bool(remote) or _prefetch_pays(agent))
        self._prefetcher = None
        if prefetches:
            self._prefetcher = ThreadPoolExecutor(1, "prefetch", self._begin_prefetching)
        self.trainer = parts.trainer(self.feed, counters, self._prefetcher)
        parts.serve_on_this_thread()
        beside = (
            False if settings.run.deterministic else prefetches or settings.run.learners > 1 or None
        )
        self._pacer = Pacer(self.trainer, counters, beside=beside)
        self.dispatcher = self._make_dispatcher(policy)
        # A team has a thread of its own that drives the trainer.
        self._training = (
            context.stop.start_thread("training", self._train)
            if settings.run.learners == 1
            else None
        )

    def add_episodes(self, episodes: Episodes) -> None:
        scores, steps = self._context.scores, self._context.counters.steps
        scores.add_episodes(episodes)
        if self._context.rank or self.evaluator or scores.mean_return is None or scores.on_target:
            return
        if self._is_on_target(scores.mean_return):
            self._weights.collect()
            self._judge(Scored(snapshot(self._weights.network), scores.mean_return, steps))

    def check_steps(self) -> None:
        context = self._context
        budget, steps = context.settings.run.steps, context.counters.steps
        if budget and steps >= budget:
            context.stop.request("steps")
        elif self.evaluator and self.evaluator.open_if_due(steps):
            context.turns.offer()

    def wake(self) -> None:
        """From any thread: the replay has changed by itself, so serving and training look again."""
        self._loop.call_soon_threadsafe(lambda: self.dispatcher.wake())
        self.feed.work.set()

    def stop_training(self) -> None:
        # A run that used up its steps trains on all of them; any other end should be prompt.
        stop = self._context.stop
        self._pacer.stop(pay_debt=stop.reason == "steps")
        while self._training and self._training.is_alive():
            self._training.join(0.1)
            if stop.signal:
                self._pacer.stop(pay_debt=False)

    def close(self) -> None:
        if self.replay:
            self.replay.close()
        if self._prefetcher:
            self._prefetcher.shutdown()

    def _make_dispatcher(self, policy: LanePolicy) -> Dispatcher:
        context = self._context
        server = Server(
            self.agent,
            policy,
            self.feed.layout,
            self._weights,
            self.intake,
            context.counters,
            self.add_episodes,
        )
        # A device makes its own stacks, from the newest frames.
        fields = self.spec.stacked_fields if self.agent.device.type == "cpu" else self.spec.fields
        row_bytes = sum(field.nbytes for field in fields)
        kind = LockstepDispatcher if context.settings.run.deterministic else Dispatcher
        dispatcher = kind(
            server,
            self.intake,
            context.counters,
            context.stop,
            row_bytes,
            self._after_batch,
            self._pacer.take_turn,
        )
        if isinstance(dispatcher, LockstepDispatcher):
            groups = {
                (number, group): envs
                for number, actor_envs in enumerate(context.actor_envs, 1)
                for group, envs in enumerate(divide(actor_envs, TRAINING_GROUPS))
                if envs
            }
            dispatcher.expect(groups, lambda: bool(self.evaluator and self.evaluator.is_open))
        return dispatcher

    def _begin_prefetching(self) -> None:
        compute.use_threads(compute.SIDE_SHARE / self._context.settings.run.learners)
        compute.use_device(self.agent.device)

    def _train(self) -> None:
        compute.use_threads(share=1)
        compute.use_device(self.agent.device)
        self._pacer.run(self.dispatcher.wake_from_thread)

    def _after_batch(self, rows: int, seconds: float) -> None:
        self._context.observe_batch(rows, seconds)
        self.check_steps()

    def _on_shard_change(self, has_joined: bool) -> None:
        def note() -> None:
            self._context.counters.lost_shards += not has_joined
            self.wake()

        self._loop.call_soon_threadsafe(note)

    def _add_evaluation(self, scored: Scored) -> None:
        self._context.scores.eval_return = scored.mean_return
        self._judge(scored)
        self.dispatcher.wake()

    def _judge(self, scored: Scored) -> None:
        self._context.scores.offer_best(scored)
        if self._is_on_target(scored.mean_return):
            self._context.scores.on_target = scored
            self._context.stop.request("target_return")

    def _is_on_target(self, mean_return: float) -> bool:
        target = self._context.settings.run.target_return
        return target is not None and mean_return >= target


def _prefetch_pays(agent: Agent) -> bool:
    """Drawing small arrays for a CPU is all Python: a thread would only fight for the GIL."""
    unpacks = any(field.codec == pb.CODEC_LZ4 for field in agent.spec.fields)
    return unpacks or agent.device.type != "cpu"
