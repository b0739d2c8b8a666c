"""The learner's side of the actor protocol."""

import asyncio
import hmac
import json
import logging
from collections import Counter
from collections.abc import Callable
from typing import Any

import grpc
import numpy as np
from google.protobuf.message import DecodeError

from seedbed_learner.config import Settings
from seedbed_learner.engine import Engine
from seedbed_learner.serving.evaluator import Turns
from seedbed_learner.stopping import Stop
from seedbed_learner.telemetry.counters import Counters
from seedbed_protos import actor_pb2 as pb
from seedbed_protos import channel, security
from seedbed_protos.channel import ProtocolError
from seedbed_protos.rows import RowDecoder, encode_actions
from seedbed_protos.spec import EnvSpec

logger = logging.getLogger("seedbed")

_MAX_EVAL_ENVS = 32
_MAX_GROUPS = 64
_MAX_REASON_CHARACTERS = 2_000
_Context = grpc.aio.ServicerContext


class _ActorLeft(Exception):
    pass


class ActorService:
    """Belongs to the event loop. A bad stream ends alone; an error of our own ends the run."""

    def __init__(
        self,
        settings: Settings,
        envs_per_actor: int,
        counters: Counters,
        stop: Stop,
        engine_for: Callable[[EnvSpec, Turns], Engine],
    ) -> None:
        self._settings, self._envs_per_actor = settings, envs_per_actor
        self._counters, self._stop, self._engine_for = counters, stop, engine_for
        self._authorization = security.authorization()
        self._turns = Turns()
        self._joins = 0
        self._streams_by_actor: Counter[str] = Counter()

    def handler(self) -> grpc.GenericRpcHandler:
        # Bytes in, so that a message that does not parse gets our own answer.
        play: Any = grpc.stream_stream_rpc_method_handler(
            self._play, response_serializer=pb.LearnerMessage.SerializeToString
        )
        return grpc.method_handlers_generic_handler(channel.SERVICE, {channel.METHOD: play})

    def release_evaluators(self) -> None:
        self._turns.end()

    async def _play(self, requests: object, context: _Context) -> None:
        await self._authenticate(context)
        end = None
        try:
            end = await self._converse(context)
        except ProtocolError as error:
            reason = str(error)[:_MAX_REASON_CHARACTERS]
            self._counters.refused_streams += 1
            logger.warning(f"Refused a stream from {context.peer()}: {reason}")
            end = pb.End(outcome=pb.OUTCOME_REFUSED, reason=reason)
        except (_ActorLeft, asyncio.CancelledError):
            self._counters.lost_streams += not self._stop.reason
            return
        except Exception as error:
            self._stop.fail(error)
        try:
            await _write(context, pb.LearnerMessage(end=end or self._farewell()))
        except _ActorLeft:
            return

    async def _authenticate(self, context: _Context) -> None:
        if self._authorization:
            metadata: Any = context.invocation_metadata()
            given = dict(metadata or ()).get("authorization", "")
            if not hmac.compare_digest(given.encode(), self._authorization.encode()):
                self._counters.refused_streams += 1
                reason = "the token is wrong or missing; set SEEDBED_TOKEN as on the learner"
                await context.abort(grpc.StatusCode.UNAUTHENTICATED, reason)

    async def _converse(self, context: _Context) -> pb.End | None:
        """Returns how the stream ends, or None if it is the run that has ended."""
        hello: pb.Hello = await _read(context, "hello")
        if channel.PROTOCOL_VERSION not in hello.versions:
            raise ProtocolError(
                f"the actor speaks protocol versions {list(hello.versions)} and the learner "
                f"{channel.PROTOCOL_VERSION}; upgrade the older one"
            )
        if self._stop.reason:
            return None
        if hello.role == pb.ROLE_EVALUATION:
            return await self._evaluate(context)
        if hello.role != pb.ROLE_TRAINING or not hello.group < hello.groups <= _MAX_GROUPS:
            raise ProtocolError(
                f"no such role or group: {hello.role}, {hello.group}/{hello.groups}"
            )
        envs = channel.divide(hello.envs or self._envs_per_actor, hello.groups)[hello.group]
        if not envs:
            return pb.End(outcome=pb.OUTCOME_FINISHED)
        await self._train(context, hello.actor_id, envs)
        return None

    async def _train(self, context: _Context, actor_id: str, envs: int) -> None:
        engine, decoder = await self._handshake(context, pb.ROLE_TRAINING, envs)
        group = engine.dispatcher.join(envs)
        self._count_stream(actor_id, +1)
        try:
            while True:
                rows = decoder.decode(await _read(context, "rows"))
                if rows.episodes is not None and not self._stop.reason:
                    engine.add_episodes(rows.episodes)
                actions = await engine.dispatcher.submit(group, rows)
                if actions is None:
                    return
                await _write(
                    context, pb.LearnerMessage(actions=encode_actions(engine.spec, actions))
                )
        finally:
            self._count_stream(actor_id, -1)
            engine.dispatcher.leave(group)

    async def _evaluate(self, context: _Context) -> pb.End | None:
        episodes = self._settings.eval.episodes
        if not episodes:
            return pb.End(outcome=pb.OUTCOME_FINISHED)
        if not await self._turns.take():
            return None
        try:
            await self._play_round(context, episodes)
        except BaseException:
            self._turns.offer()
            raise
        return None if self._stop.reason else pb.End(outcome=pb.OUTCOME_RETRY)

    async def _play_round(self, context: _Context, episodes: int) -> None:
        envs = min(episodes, _MAX_EVAL_ENVS)
        engine, decoder = await self._handshake(context, pb.ROLE_EVALUATION, envs, episodes)
        assert engine.evaluator is not None
        policy = engine.evaluator.policy
        slots, returns = policy.join(envs), []
        try:
            while True:
                rows = decoder.decode(await _read(context, "rows"))
                if self._stop.reason:
                    return
                if rows.episodes is not None:
                    returns += rows.episodes.returns.tolist()
                if len(returns) >= episodes:
                    engine.evaluator.finish(returns)
                    return
                actions = policy.act(slots[rows.lanes], rows, self._counters.steps).action
                await _write(
                    context, pb.LearnerMessage(actions=encode_actions(engine.spec, actions))
                )
        finally:
            policy.slots.release(slots)

    async def _handshake(
        self, context: _Context, role: pb.Role, envs: int, episodes: int = 0
    ) -> tuple[Engine, RowDecoder]:
        if envs > channel.MAX_LANES_PER_STREAM:
            raise ProtocolError(
                f"a group has {envs} environments; the limit is {channel.MAX_LANES_PER_STREAM}"
            )
        self._joins += 1
        seeds = np.random.SeedSequence(
            [self._settings.run.seed, self._counters.restarts, self._joins]
        )
        assignment = pb.Assignment(
            version=channel.PROTOCOL_VERSION,
            role=role,
            env_json=json.dumps(self._settings.env),
            envs=envs,
            seed=int(seeds.generate_state(1, np.uint64)[0]),
            episodes=episodes,
            codecs=[pb.CODEC_RAW, pb.CODEC_BITS, pb.CODEC_LZ4],
            max_message_bytes=channel.MAX_MESSAGE_BYTES,
        )
        await _write(context, pb.LearnerMessage(assignment=assignment))
        spec = EnvSpec.from_proto(await _read(context, "spaces"))
        decoder = RowDecoder(spec, envs)
        return self._engine_for(spec, self._turns), decoder

    def _count_stream(self, actor_id: str, change: int) -> None:
        self._streams_by_actor[actor_id] += change
        if not self._streams_by_actor[actor_id]:
            del self._streams_by_actor[actor_id]
        # The last progress line tells how many took part, not how many have yet to hear the end.
        if not self._stop.reason:
            self._counters.actors = len(self._streams_by_actor)

    def _farewell(self) -> pb.End:
        if self._stop.error:
            reason = f"the learner failed: {self._stop.error}"[:_MAX_REASON_CHARACTERS]
            return pb.End(outcome=pb.OUTCOME_RETRY, reason=reason)
        if self._stop.expects_resume:
            return pb.End(outcome=pb.OUTCOME_RETRY, reason="the learner was terminated")
        return pb.End(
            outcome=pb.OUTCOME_FINISHED, reason=f"the run has stopped ({self._stop.reason})"
        )


async def _read(context: _Context, expected: str) -> Any:
    data = await context.read()
    if not isinstance(data, bytes):
        raise _ActorLeft
    try:
        message = pb.ActorMessage.FromString(data)
    except DecodeError as error:
        raise ProtocolError(f"a message does not parse: {error}") from error
    if message.WhichOneof("body") != expected:
        raise ProtocolError(f"expected {expected}, not {message.WhichOneof('body')}")
    return getattr(message, expected)


async def _write(context: _Context, message: pb.LearnerMessage) -> None:
    try:
        await context.write(message)
    except (grpc.aio.BaseError, grpc.aio.InternalError) as error:
        raise _ActorLeft from error
