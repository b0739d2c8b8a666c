"""One rank's part in the team, from the first update to the last save."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from torch import nn

from seedbed_learner.context import Context
from seedbed_learner.engine import Engine
from seedbed_learner.replay.handles import ShardHandle, ShardLostError
from seedbed_learner.team.collective import Collective, TeamError
from seedbed_learner.team.intake import TeamIntake
from seedbed_learner.team.news import SUMMED, News, State, episodes_from_json, episodes_to_json
from seedbed_learner.team.peer_shard import Errands, PeerShard
from seedbed_learner.unrolls import Columns, count, select

_IDLE_SECONDS = 0.002
_UPDATES_BETWEEN_CHECKS = 100


class Member:
    """Every rank sees the same news and so takes the same decisions: to train, and to stop."""

    def __init__(
        self,
        collective: Collective,
        context: Context,
        engine: Engine,
        on_loop: Callable[[Callable[[], object]], None],
        actor_ids: Callable[[], list[str]],
    ) -> None:
        assert isinstance(engine.intake, TeamIntake)
        self._collective, self._context, self._engine = collective, context, engine
        self._intake, self._on_loop, self._actor_ids = engine.intake, on_loop, actor_ids
        self._rank, self._size = collective.rank, collective.size
        self._first_steps, self._first_samples = context.counters.steps, context.counters.samples
        self._other_samples = 0
        self._staged: Columns = {}
        self._dealt = self._dealt_before_round = 0  # unrolls, over the whole team
        self._first_rank = 0  # gets the first of the staged unrolls
        self._is_round_delivered = False
        self._errands = Errands()
        self._is_errand_out = False
        self._answer: tuple[tuple[int, str] | None, Columns] = None, {}
        self._peer_shards: dict[tuple[int, int], PeerShard] = {}
        self.states: list[State] = []  # the latest, by rank
        self.is_quiet = self.is_done = False  # set by the main thread
        self.all_quiet = threading.Event()

    @property
    def peer_shards(self) -> list[ShardHandle]:
        return [
            self._peer_shards.setdefault((rank, shard), PeerShard(self._errands, rank, shard))
            for rank, state in enumerate(self.states)
            for shard in range(state.replay[2] if rank else 0)
        ]

    def run(self) -> None:
        agent = self._engine.agent
        parts = vars(agent).values()
        parameters = [
            *nn.ModuleList(part for part in parts if isinstance(part, nn.Module)).parameters()
        ]
        parameters += [part for part in parts if isinstance(part, nn.Parameter)]
        try:
            self._collective.average_gradients_of(dict.fromkeys(parameters), agent.device)
            while not (self.states and self.states[0].is_done):
                self._exchange_news()
                if not self._update_if_agreed() and not self._is_busy():
                    time.sleep(_IDLE_SECONDS)
        finally:
            self._errands.end()

    def _is_busy(self) -> bool:
        is_closing = all(state.is_round_closed for state in self.states)
        return is_closing or any(state.staged for state in self.states)

    def _exchange_news(self) -> None:
        dealing = self._staged
        state = self._own_state()
        outgoing = []
        for rank in range(self._size):
            share = select(dealing, slice((rank - self._first_rank) % self._size, None, self._size))
            outgoing.append(News(state, share if share and count(share) else {}))
        self._attach_errand(outgoing)
        incoming = [
            News.from_bytes(data)
            for data in self._collective.exchange([news.to_bytes() for news in outgoing])
        ]
        for news in incoming:
            if news.unrolls:
                self._engine.feed.add(news.unrolls)
        self._run_errand(incoming)
        before, self.states = self.states, [news.state for news in incoming]
        self._take_in(before)

    def _own_state(self) -> State:
        context, engine, intake = self._context, self._engine, self._intake
        counters, replay, stop = context.counters, engine.replay, context.stop
        # Read before what they vouch for: the outbox and the steps.
        is_round_closed, is_quiet = intake.is_round_closed, self.is_quiet
        self._staged = intake.take()
        episodes = context.scores.drain_episodes() if self._rank else []
        return State(
            steps=intake.own_steps,
            samples=counters.samples - self._first_samples - self._other_samples,
            round_rows=intake.own_rows,
            is_round_closed=is_round_closed,
            staged=count(self._staged) if self._staged else 0,
            accepts=replay.accepts if replay else True,
            has_batch=not stop.reason and engine.trainer.take_batch(),
            owes_update=engine.feed.owes_update(),
            stop_reason=stop.reason,
            signal=stop.signal,
            error=f"{type(stop.error).__name__}: {stop.error}" if stop.error else None,
            is_quiet=is_quiet,
            is_done=self.is_done,
            counters={name: getattr(counters, name) for name in SUMMED},
            replay=(replay.size, replay.nbytes, len(replay.shards)) if replay else (0, 0, 0),
            actor_ids=self._actor_ids(),
            episodes=[episodes_to_json(ended) for _, ended in episodes],
        )

    def _take_in(self, before: list[State]) -> None:
        states, intake = self.states, self._intake
        self._first_rank = (
            self._dealt + sum(state.staged for state in states[: self._rank])
        ) % self._size
        self._dealt += sum(state.staged for state in states)
        others = [rank for rank in range(self._size) if rank != self._rank]
        other_samples = sum(states[rank].samples for rank in others)
        self._context.counters.samples += other_samples - self._other_samples
        self._other_samples = other_samples
        was = intake.room() > 0, intake.round_is_full()
        intake.other_rows = sum(states[rank].round_rows for rank in others)
        intake.is_paused = not all(state.accepts for state in states)
        intake.all_can_train = all(state.has_batch for state in states)
        self._deliver_round()
        for rank in others:
            state, earlier = states[rank], before[rank] if before else None
            if (
                earlier is None
                or (state.steps, state.counters) != (earlier.steps, earlier.counters)
                or state.episodes
            ):
                self._on_loop(partial(self._count, state, earlier))
            if state.stop_reason and not self._context.stop.reason:
                self._follow_stop(rank, state)
        if was != (intake.room() > 0, intake.round_is_full()):
            self._engine.wake()
        self._engine.dispatcher.wake_from_thread()
        if all(state.is_quiet for state in states):
            self.all_quiet.set()

    def _count(self, state: State, earlier: State | None) -> None:
        """On the event loop, which is the only writer of these counters."""
        counters = self._context.counters
        if steps := state.steps - (earlier.steps if earlier else 0):
            counters.steps += steps
            counters.first_step_time = counters.first_step_time or time.monotonic()
            self._intake.owe_for(steps)
        if self._rank == 0:
            for name, value in state.counters.items():
                change = value - (earlier.counters[name] if earlier else 0)
                setattr(counters, name, getattr(counters, name) + change)
            for episodes in state.episodes:
                self._engine.add_episodes(episodes_from_json(episodes))
            self._engine.check_steps()

    def _follow_stop(self, rank: int, state: State) -> None:
        assert state.stop_reason is not None
        if state.error:
            self._context.stop.fail(TeamError(f"learner {rank} failed: {state.error}"))
        else:
            self._context.stop.signal = state.signal
            self._context.stop.request(state.stop_reason)

    def _deliver_round(self) -> None:
        if self._is_round_delivered or any(
            state.staged or not state.is_round_closed for state in self.states
        ):
            return
        if self._dealt - self._dealt_before_round < self._context.settings.agent.batch_size:
            self._intake.open_round()  # too many rows led nowhere, so the same weights play on
        else:
            self._engine.feed.close_round()
            self._is_round_delivered, self._dealt_before_round = True, self._dealt

    def _update_if_agreed(self) -> bool:
        states, engine = self.states, self._engine
        if not all(state.has_batch for state in states) or not any(
            state.owes_update for state in states
        ):
            return False
        # Schedules must agree to the step, so they go by the news and not by the live counter.
        engine.trainer.update(
            self._first_steps + sum(state.steps for state in states), self._keep_in_step
        )
        if self._is_round_delivered:
            self._is_round_delivered = False
            self._intake.open_round()
        engine.dispatcher.wake_from_thread()
        return True

    def _keep_in_step(self) -> None:
        """Normalisers follow each rank's own data, so all take rank 0's. Weights are checked."""
        network = self._engine.agent.network
        state = network.state_dict(keep_vars=True).values()
        buffers = [value for value in state if not isinstance(value, nn.Parameter)]
        checksum = None
        if self._context.counters.updates % _UPDATES_BETWEEN_CHECKS == 0:
            checksum = repr([parameter.detach().sum().item() for parameter in network.parameters()])
        # Also so that a rank that has just failed can say so, before the others wait for it.
        if (buffers or checksum) and set(self._collective.share(checksum)) != {checksum}:
            raise TeamError(
                "the learners' weights differ; an agent must get its gradients by backward"
            )
        self._collective.copy_from_first(buffers)

    def _attach_errand(self, outgoing: list[News]) -> None:
        if self._rank:
            outgoing[0].errand, outgoing[0].errand_columns = self._answer
            self._answer = None, {}
        elif self._errands.waiting and not self._is_errand_out:
            errand, self._is_errand_out = self._errands.waiting[0], True
            outgoing[errand.rank].errand = errand.shard, errand.method
            outgoing[errand.rank].errand_columns = errand.columns

    def _run_errand(self, incoming: list[News]) -> None:
        if self._rank and (asked := incoming[0].errand) and self._engine.replay:
            shard, method = asked
            self._answer = (shard, "lost"), {}
            with suppress(ShardLostError):
                self._answer = (
                    asked,
                    self._engine.replay.shards[shard]
                    .call(method, incoming[0].errand_columns)
                    .result(),
                )
        for news in incoming if self._rank == 0 else ():
            if news.errand:
                result, self._is_errand_out = self._errands.waiting.popleft().result, False
                if news.errand[1] == "lost":
                    result.set_exception(ShardLostError())
                else:
                    result.set_result(news.errand_columns)
