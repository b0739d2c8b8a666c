"""The learner's side of the actor protocol."""

import asyncio
import json
import logging
from collections import Counter
from collections.abc import Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from seedbed_learner.context import EVALUATION_STREAM, TRAINING_STREAM, Context
from seedbed_learner.engine import Engine
from seedbed_learner.team.doorman import Doorman
from seedbed_protos import actor_pb2 as pb
from seedbed_protos import channel, security
from seedbed_protos.channel import ProtocolError
from seedbed_protos.rows import RowDecoder, encode_actions
from seedbed_protos.spec import EnvSpec

logger = logging.getLogger("seedbed")

_MAX_EVAL_ENVS = 32
_MAX_GROUPS = 64
_MAX_REASON_CHARACTERS = 2_000
_Stream = grpc.aio.ServicerContext


class _ActorLeft(Exception):
    pass


class ActorService:
    """Belongs to the event loop. A bad stream ends alone; an error of our own ends the run."""

    def __init__(self, context: Context, engine_for: Callable[[EnvSpec], Engine]) -> None:
        self._context, self._engine_for = context, engine_for
        self._settings, self._counters, self._stop = (
            context.settings,
            context.counters,
            context.stop,
        )
        self._authorization = security.authorization()
        self._joins = self._evaluations = 0
        self._streams_by_actor: Counter[str] = Counter()
        self.doorman: Doorman | None = None  # on the first of several learners

    def handler(self) -> Any:
        # Bytes in, so that a message that does not parse gets our own answer.
        play: Any = self._play
        return grpc.stream_stream_rpc_method_handler(
            play, response_serializer=pb.LearnerMessage.SerializeToString
        )

    def actor_ids(self) -> list[str]:
        """Any thread may ask."""
        return list(self._streams_by_actor)

    async def _play(self, requests: object, stream: _Stream) -> None:
        await self._authenticate(stream)
        end = None
        try:
            end = await self._converse(stream)
        except ProtocolError as error:
            reason = _printable(str(error))
            self._counters.refused_streams += 1
            logger.warning(f"Refused a stream from {stream.peer()}: {reason}")
            end = pb.End(outcome=pb.OUTCOME_REFUSED, reason=reason)
        except (_ActorLeft, asyncio.CancelledError):
            self._counters.lost_streams += not self._stop.reason
            return
        except Exception as error:
            self._stop.fail(error)
        try:
            await _write(stream, pb.LearnerMessage(end=end or self._farewell()))
        except _ActorLeft:
            return

    async def _authenticate(self, stream: _Stream) -> None:
        if not security.is_authorized(stream.invocation_metadata(), self._authorization):
            self._counters.refused_streams += 1
            await stream.abort(grpc.StatusCode.UNAUTHENTICATED, security.WRONG_TOKEN)

    async def _converse(self, stream: _Stream) -> pb.End | None:
        """Returns how the stream ends, or None if it is the run that has ended."""
        hello: pb.Hello = await _read(stream, "hello")
        if channel.PROTOCOL_VERSION not in hello.versions:
            raise ProtocolError(
                f"the actor speaks protocol versions {list(hello.versions)} and the learner "
                f"{channel.PROTOCOL_VERSION}; upgrade the older one"
            )
        if self._stop.reason:
            return None
        if hello.fault:
            self._counters.env_faults += 1
            logger.warning(
                f"Actor {hello.actor_id[:100]!r} was restarted after: {_printable(hello.fault)}"
            )
        if hello.role == pb.ROLE_EVALUATION:
            # In lockstep the same process always evaluates, in case its environments remember.
            if self._settings.run.deterministic and hello.number != 1:
                return pb.End(outcome=pb.OUTCOME_FINISHED)
            return await self._evaluate(stream)
        if hello.role != pb.ROLE_TRAINING or not hello.group < hello.groups <= _MAX_GROUPS:
            raise ProtocolError(
                f"no such role or group: {hello.role}, {hello.group}/{hello.groups}"
            )
        envs = channel.divide(hello.envs or self._context.actor_envs[0], hello.groups)[hello.group]
        if not envs:
            return pb.End(outcome=pb.OUTCOME_FINISHED)
        if self.doorman and (redirect := self.doorman.redirect(hello.actor_id)):
            return redirect
        await self._train(stream, hello, envs)
        return None

    async def _train(self, stream: _Stream, hello: pb.Hello, envs: int) -> None:
        self._joins += 1
        place, actor_id = (hello.number, hello.group), hello.actor_id
        key = place if self._settings.run.deterministic else (self._joins,)
        seed = self._context.seed(TRAINING_STREAM, *key)
        engine, decoder = await self._handshake(stream, pb.ROLE_TRAINING, envs, seed)
        group = engine.dispatcher.join(envs, place)
        self._count_stream(actor_id, +1)
        try:
            while True:
                # Unnamed, so that the unpacked frames are freed as soon as they are served.
                actions = await engine.dispatcher.submit(
                    group, decoder.decode(await _read(stream, "rows"))
                )
                if actions is None:
                    return
                await _write(
                    stream, pb.LearnerMessage(actions=encode_actions(engine.spec, actions))
                )
        finally:
            self._count_stream(actor_id, -1)
            engine.dispatcher.leave(group)

    async def _evaluate(self, stream: _Stream) -> pb.End | None:
        episodes = self._settings.eval.episodes
        if not episodes or self._context.rank:
            return pb.End(outcome=pb.OUTCOME_FINISHED)
        if not await self._context.turns.take():
            return None
        try:
            await self._play_round(stream, episodes)
        except BaseException:
            self._context.turns.offer()
            raise
        return None if self._stop.reason else pb.End(outcome=pb.OUTCOME_RETRY)

    async def _play_round(self, stream: _Stream, episodes: int) -> None:
        envs = min(episodes, _MAX_EVAL_ENVS)
        self._evaluations += 1
        seed = self._context.seed(EVALUATION_STREAM, self._evaluations)
        engine, decoder = await self._handshake(stream, pb.ROLE_EVALUATION, envs, seed, episodes)
        assert engine.evaluator is not None
        policy = engine.evaluator.policy
        slots, returns = policy.join(envs), []
        try:
            while True:
                rows = decoder.decode(await _read(stream, "rows"))
                if self._stop.reason:
                    return
                if rows.episodes is not None:
                    returns += rows.episodes.returns.tolist()
                if len(returns) >= episodes:
                    engine.evaluator.finish(returns)
                    return
                actions = policy.act(slots[rows.lanes], rows, self._counters.steps).action
                await _write(
                    stream, pb.LearnerMessage(actions=encode_actions(engine.spec, actions))
                )
        finally:
            policy.slots.release(slots)

    async def _handshake(
        self, stream: _Stream, role: pb.Role, envs: int, seed: int, episodes: int = 0
    ) -> tuple[Engine, RowDecoder]:
        if envs > channel.MAX_LANES_PER_STREAM:
            raise ProtocolError(
                f"a group has {envs} environments; the limit is {channel.MAX_LANES_PER_STREAM}"
            )
        assignment = pb.Assignment(
            version=channel.PROTOCOL_VERSION,
            role=role,
            env_json=json.dumps(self._settings.env),
            envs=envs,
            seed=seed,
            episodes=episodes,
            codecs=[pb.CODEC_RAW, pb.CODEC_BITS, pb.CODEC_LZ4],
            max_message_bytes=channel.MAX_MESSAGE_BYTES,
        )
        await _write(stream, pb.LearnerMessage(assignment=assignment))
        spec = EnvSpec.from_proto(await _read(stream, "spaces"))
        decoder = RowDecoder(spec, envs)
        return self._engine_for(spec), decoder

    def _count_stream(self, actor_id: str, change: int) -> None:
        before = len(self._streams_by_actor)
        self._streams_by_actor[actor_id] += change
        if not self._streams_by_actor[actor_id]:
            del self._streams_by_actor[actor_id]
        # The last progress line tells how many took part, not how many have yet to hear the end.
        if not self._stop.reason:
            self._counters.actors += len(self._streams_by_actor) - before

    def _farewell(self) -> pb.End:
        if self._stop.error:
            reason = f"the learner failed: {self._stop.error}"[:_MAX_REASON_CHARACTERS]
            return pb.End(outcome=pb.OUTCOME_RETRY, reason=reason)
        if self._stop.expects_resume:
            return pb.End(outcome=pb.OUTCOME_RETRY, reason="the learner was terminated")
        return pb.End(
            outcome=pb.OUTCOME_FINISHED, reason=f"the run has stopped ({self._stop.reason})"
        )


async def _read(stream: _Stream, expected: str) -> Any:
    data = await stream.read()
    if not isinstance(data, bytes):
        raise _ActorLeft
    try:
        message = pb.ActorMessage.FromString(data)
    except DecodeError as error:
        raise ProtocolError(f"a message does not parse: {error}") from error
    if message.WhichOneof("body") != expected:
        raise ProtocolError(f"expected {expected}, not {message.WhichOneof('body')}")
    return getattr(message, expected)


async def _write(stream: _Stream, message: pb.LearnerMessage) -> None:
    try:
        await stream.write(message)
    except (grpc.aio.BaseError, grpc.aio.InternalError) as error:
        raise _ActorLeft from error


def _printable(text: str) -> str:
    """A peer's words, kept from moving the cursor or forging a line of the log."""
    return "".join(each if each.isprintable() else " " for each in text[:_MAX_REASON_CHARACTERS])
