"""A shard in another process, which may come and go."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import grpc

from seedbed_learner.buffers.host.shard_service import (
    METHOD,
    OPTIONS,
    SERVICE,
    Method,
    open_request,
)
from seedbed_learner.buffers.shards import ShardLostError, Status
from seedbed_learner.data import column_codec
from seedbed_learner.data.unrolls import Columns, Layout, Windows
from seedbed_learner.system.stopping import Stop
from seedbed_learner.system.wakeups import Wakeups
from seedbed_learner.telemetry.counters import Counters
from seedbed_protos import replay_pb2 as pb
from seedbed_protos import security
from seedbed_protos.channel import CLIENT_OPTIONS, divide
from seedbed_protos.settings import SettingError

logger = logging.getLogger("seedbed")

# Asked before every attempt, since a shard that is restarted elsewhere has a new address.
# None while it has none.
Locator = Callable[[], str | None]

_POLL_SECONDS = 0.2
# Training waits for every shard, so one that is silent for this long is given up.
_SILENCE_SECONDS = 10.0
_MAX_UNANSWERED_BYTES = 1 << 30
_REFUSALS = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.UNIMPLEMENTED,
)


class _Session:
    """One stream. Requests are sent without waiting, and the replies come in the same order."""

    def __init__(self, channel: grpc.Channel) -> None:
        self._outbox: queue.SimpleQueue[pb.Request | None] = queue.SimpleQueue()
        self._unanswered: deque[tuple[Future[Columns], int]] = deque()
        self._unanswered_bytes = 0
        self._heard_at = time.monotonic()
        self._lock = threading.Lock()  # guards the three above, and keeps both queues in one order
        self._is_closed = False
        token = security.authorization()
        method: Any = channel.stream_stream(
            f"/{SERVICE}/{METHOD}", pb.Request.SerializeToString, pb.Reply.FromString
        )
        self.replies = method(
            iter(self._outbox.get, None), metadata=[("authorization", token)] if token else None
        )

    @property
    def is_stuck(self) -> bool:
        is_silent = bool(self._unanswered) and time.monotonic() - self._heard_at > _SILENCE_SECONDS
        return is_silent or self._unanswered_bytes > _MAX_UNANSWERED_BYTES

    def send(self, request: pb.Request, size: int) -> Future[Columns]:
        future: Future[Columns] = Future()
        with self._lock:
            if self._is_closed:
                future.set_exception(ShardLostError())
                return future
            if not self._unanswered:
                self._heard_at = time.monotonic()
            self._unanswered.append((future, size))
            self._unanswered_bytes += size
            self._outbox.put(request)
        return future

    def resolve(self, reply: pb.Reply) -> None:
        columns = column_codec.from_bytes(reply.columns)
        with self._lock:
            future, size = self._unanswered.popleft()
            self._unanswered_bytes -= size
            self._heard_at = time.monotonic()
        future.set_result(columns)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self.replies.cancel()
        self._outbox.put(None)
        for future, _ in self._unanswered:
            future.set_exception(ShardLostError())


class RemoteShard:
    """A `HostShard` behind gRPC. While away it gets no samples or inserts, and it rejoins empty."""

    def __init__(
        self, locate: Locator, opening: pb.Request, stop: Stop, counters: Counters, wakeups: Wakeups
    ) -> None:
        self.status: Status | None = None
        self.losses = 0
        self._locate, self._opening = locate, opening
        self._counters, self._wakeups = counters, wakeups
        self._credentials = security.client_credentials()
        self._session: _Session | None = None
        self._closing = threading.Event()
        self._has_joined = False
        self._last_logged_code = ""
        self._threads = [
            stop.start_thread("shard", work) for work in (self._stay_connected, self._watch)
        ]

    def insert(self, unrolls: Columns) -> Future[Columns]:
        return self._send(Method.INSERT, unrolls)

    def sample(self, request: Columns) -> Future[Columns]:
        return self._send(Method.SAMPLE, request)

    def update_priorities(self, items: Columns) -> None:
        self._send(Method.UPDATE_PRIORITIES, items)

    def catalogue(self) -> Columns:
        return self._send(Method.CATALOGUE, {}).result()

    def export(self, wanted: Columns) -> Columns:
        return self._send(Method.EXPORT, wanted).result()

    def close(self) -> None:
        self._closing.set()
        if session := self._session:
            session.replies.cancel()
        for thread in self._threads:
            thread.join(_SILENCE_SECONDS)

    def _send(self, method: Method, columns: Columns) -> Future[Columns]:
        if (session := self._session) and self.status:
            data = column_codec.to_bytes(columns)
            return session.send(pb.Request(method=method, columns=data), len(data))
        future: Future[Columns] = Future()
        future.set_exception(ShardLostError())
        return future

    def _watch(self) -> None:
        while not self._closing.wait(_POLL_SECONDS):
            if (session := self._session) and session.is_stuck:
                session.replies.cancel()

    def _stay_connected(self) -> None:
        while not self._closing.is_set():
            if address := self._locate():
                self._connect(address)
            self._closing.wait(_POLL_SECONDS)

    def _connect(self, address: str) -> None:
        # Without its own pool, a new channel would inherit the old one's dead connection.
        options = list(
            (dict(CLIENT_OPTIONS) | dict(OPTIONS) | {"grpc.use_local_subchannel_pool": 1}).items()
        )
        if self._credentials:
            channel = grpc.secure_channel(address, self._credentials, options)
        else:
            channel = grpc.insecure_channel(address, options)
        with channel:
            session = self._session = _Session(channel)
            try:
                if not self._closing.is_set():
                    self._read_replies(session, address)
            except grpc.RpcError as error:
                self._report(address, error)
            finally:
                was_up, self.status = self.status is not None, None
                self.losses += was_up
                session.close()
                if was_up and not self._closing.is_set():
                    self._counters.count_lost_shards(1)
                    self._wakeups.wake_both()

    def _read_replies(self, session: _Session, address: str) -> None:
        session.send(self._opening, 0)
        for reply in session.replies:
            was_up, self.status = (
                self.status,
                Status(reply.mass, reply.size, reply.nbytes, reply.is_full),
            )
            session.resolve(reply)
            if not was_up:
                self._has_joined, self._last_logged_code = True, ""
                logger.info(f"The replay shard at {address} has joined")
                self._wakeups.wake_both()

    def _report(self, address: str, error: Any) -> None:
        code, details = error.code(), error.details() or ""
        if code == grpc.StatusCode.CANCELLED:
            details = "it stopped answering"
        is_refusal = code in _REFUSALS or security.is_tls_failure(details)
        if "keyword argument 'goals'" in details:  # as release 0.1.0 fails on such a Layout
            is_refusal, details = (
                True,
                "it is too old for --replay.hindsight; upgrade Seedbed there",
            )
        # Once a run is under way, only a replay that cannot fit is worth ending it for.
        if is_refusal and (
            not self._has_joined or (self.status and code == grpc.StatusCode.FAILED_PRECONDITION)
        ):
            raise SettingError(f"The replay shard at {address} cannot be used: {details}")
        if self._closing.is_set() or self._last_logged_code == code.name:
            return
        self._last_logged_code = code.name
        if self.status:
            logger.warning(
                f"Lost the replay shard at {address}, and its {self.status.size:,} steps: {details}"
            )
        else:
            logger.warning(f"Waiting for the replay shard at {address}: {details}")


@dataclass(frozen=True)
class RemoteShards:
    """Where a learner's remote shards are, and where their losses and refusals are reported."""

    locators: Sequence[Locator]
    stop: Stop
    counters: Counters

    def connect(
        self,
        layout: Layout,
        windows: Windows | None,
        capacity: int,
        max_bytes: int | None,
        wakeups: Wakeups,
        working_bytes: int = 0,
    ) -> list[RemoteShard]:
        """The shards divide `capacity` and `max_bytes`."""
        shards = len(self.locators)
        openings = (
            open_request(layout, windows, share, max_bytes and max_bytes // shards, working_bytes)
            for share in divide(capacity, shards)
        )
        return [
            RemoteShard(locate, opening, self.stop, self.counters, wakeups)
            for locate, opening in zip(self.locators, openings, strict=True)
        ]
