"""An actor: groups of environments, each on its own stream, all on one thread."""

import asyncio
import contextlib
import json
import logging
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Collection

from seedbed_actor.client.channel import (
    ChannelFactory,
    LastingChannel,
    needs_system_resolver,
    redirected,
)
from seedbed_actor.client.hidden_loop import HiddenLoop
from seedbed_actor.client.stream import LearnerStream, StreamEnded, StreamLost
from seedbed_actor.envs.config import EnvConfig
from seedbed_actor.envs.groups.base import EnvGroup
from seedbed_actor.envs.groups.episode_limit import EpisodeLimit
from seedbed_actor.envs.registry import make_group
from seedbed_actor.envs.seeding import BUILDING, PLAYING, PrivateGlobals, seed_globals
from seedbed_actor.supervision import heartbeat
from seedbed_actor.supervision.heartbeat import Activity
from seedbed_protos import actor_pb2 as pb
from seedbed_protos.channel import PROTOCOL_VERSION, TRAINING_GROUPS
from seedbed_protos.goals import Hindsight
from seedbed_protos.objects import Given, with_objects
from seedbed_protos.rows import decode_actions, encode_rows
from seedbed_protos.settings import SettingError
from seedbed_protos.user_modules import require_allowed

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.1
# A shorter wait, such as for a learner that was started at the same moment, is not news.
_SILENT_SECONDS = 1.0
_TLS_ADVICE = ". If it uses TLS, set SEEDBED_TLS_CA to the authority that signed its certificate."
_LOCAL_NAME_ADVICE = ". gRPC finds a .local name only with GRPC_DNS_RESOLVER=native."


class Actor:
    """`number` and `fault` are those of the protocol's Hello. `objects` are as for an ActorPool."""

    def __init__(
        self,
        learner: str,
        envs: int,
        allow_modules: Collection[str],
        *,
        number: int = 0,
        fault: str = "",
        objects: Collection[Given] = (),
    ) -> None:
        self._learner, self._envs, self._allow_modules = learner, envs, allow_modules
        self._number, self._untold_fault, self._objects = number, fault, objects
        self._id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self._dialler = ChannelFactory()
        # By role and group: what it was built from, and the environments.
        self._built: dict[tuple[int, int], tuple[tuple[object, ...], EnvGroup]] = {}
        self._waiting_since: float | None = None
        self._advice_given: set[str] = set()
        self._rejoined = asyncio.Event()
        self._run_is_over = False
        self._without_loop = HiddenLoop()

    async def run(self) -> None:
        """Play until every training stream has finished. Raises SettingError if refused."""
        try:
            await self.play()
        finally:
            self.close()

    async def play(self) -> None:
        """`run`, but it leaves the environments open."""
        async with contextlib.aclosing(LastingChannel(self._dialler, self._learner)) as channel:
            training = [
                asyncio.ensure_future(self._keep_playing(channel, pb.ROLE_TRAINING, group))
                for group in range(TRAINING_GROUPS)
            ]
            tasks = [*training, asyncio.ensure_future(self._keep_evaluating(channel))]
            try:
                for next_to_end in asyncio.as_completed(tasks):
                    await next_to_end
                    if all(task.done() for task in training):
                        break
                for task in tasks:
                    if task.done():
                        task.result()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    def close(self) -> None:
        while self._built:
            try:
                with self._without_loop:
                    self._built.popitem()[1][1].close()
            except Exception as error:
                # A broken simulator often fails here too, and that must not hide the first cause.
                log.error("Closing an environment failed: %r", error)

    async def _keep_evaluating(self, channel: LastingChannel) -> None:
        """A learner that wants no evaluation may be followed by one that does."""
        while True:
            self._rejoined.clear()
            await self._keep_playing(channel, pb.ROLE_EVALUATION, 0)
            await self._rejoined.wait()

    async def _keep_playing(self, home: LastingChannel, role: pb.Role, group: int) -> None:
        redirect, interrupted = "", False
        while True:
            address, redirect, assigned = redirect or self._learner, "", False
            try:
                async with self._stream(home, address) as stream:
                    assignment = await self._greet(stream, role, group)
                    assigned = True
                    if interrupted and role == pb.ROLE_TRAINING:
                        self._rejoined.set()
                    await self._play(stream, self._group((role, group), assignment), assignment)
            except StreamEnded as end:
                if end.finished:
                    self._run_is_over |= assigned and role == pb.ROLE_TRAINING
                    return
                if end.redirect:
                    redirect = redirected(address, end.redirect)
                    interrupted |= assigned
                    if address == self._learner != redirect:  # A chain of them may be a circle.
                        continue
                else:
                    interrupted = True
                    if end.reason:
                        self._note_waiting(address, end.reason)
                    elif assigned:
                        continue
            except StreamLost as loss:
                # A learner that stopped the other group and then left will not be back.
                if self._run_is_over:
                    return
                interrupted = True
                self._note_waiting(address, str(loss))
            await asyncio.sleep(_RETRY_SECONDS)

    @contextlib.asynccontextmanager
    async def _stream(self, home: LastingChannel, address: str) -> AsyncIterator[LearnerStream]:
        opening = home.use() if address == self._learner else self._dialler.channel(address)
        async with opening as channel:
            with contextlib.closing(LearnerStream(channel, address)) as stream:
                yield stream

    async def _greet(self, stream: LearnerStream, role: pb.Role, group: int) -> pb.Assignment:
        hello = pb.Hello(
            versions=[PROTOCOL_VERSION],
            actor_id=self._id,
            role=role,
            group=group,
            groups=TRAINING_GROUPS,
            envs=self._envs,
            number=self._number,
            fault=self._untold_fault if (role, group) == (pb.ROLE_TRAINING, 0) else "",
        )
        try:
            return await stream.ask(pb.ActorMessage(hello=hello), "assignment")
        finally:
            if hello.fault and stream.answered:
                self._untold_fault = ""

    async def _play(
        self, stream: LearnerStream, group: EnvGroup, assignment: pb.Assignment
    ) -> None:
        """Ends only by an exception."""
        spec, spaces = group.spec, group.spec.to_proto()
        spaces.time_limit, spaces.finds_masks = group.time_limit, True
        spaces.sends_goals = assignment.HasField("hindsight")
        stream.max_message_bytes = assignment.max_message_bytes or stream.max_message_bytes
        is_evaluating = assignment.role == pb.ROLE_EVALUATION
        if is_evaluating:
            group = EpisodeLimit(group, assignment.episodes)
        await stream.send(pb.ActorMessage(spaces=spaces))
        seed_globals(assignment.seed, PLAYING)
        with self._without_loop, heartbeat.during(Activity.RESETTING):
            rows = group.reset(assignment.seed)
        # Only a run that numbers its actors can be repeated, so no other pays for the switching.
        own_generators = PrivateGlobals().in_use if self._number else contextlib.nullcontext
        while True:
            actions = await stream.ask(pb.ActorMessage(rows=encode_rows(spec, rows)), "actions")
            if self._waiting_since is not None:
                self._note_joined()
            actions = decode_actions(spec, actions, len(rows))
            after_ending = rows.episodes is not None
            with self._without_loop, own_generators(), heartbeat.during(Activity.STEPPING):
                rows = group.step(actions)
            if not is_evaluating:
                heartbeat.count_step(after_ending)

    def _group(self, key: tuple[int, int], assignment: pb.Assignment) -> EnvGroup:
        if assignment.version != PROTOCOL_VERSION:
            raise SettingError(
                f"The learner speaks protocol {assignment.version} and this actor "
                f"{PROTOCOL_VERSION}; install the same version of Seedbed on both."
            )
        asked = assignment.hindsight
        hindsight = Hindsight(asked.goals, asked.n_step) if asked.goals else None
        wanted = assignment.env_json, assignment.typed_kwargs_json, assignment.envs, hindsight
        if key in self._built and self._built[key][0] != wanted:
            with self._without_loop, heartbeat.during(Activity.BUILDING):
                self._built.pop(key)[1].close()
        if key not in self._built:
            settings = json.loads(assignment.env_json)
            if assignment.typed_kwargs_json:
                settings["kwargs"] = json.loads(assignment.typed_kwargs_json)
            config = EnvConfig.from_json(with_objects(settings, self._objects))
            for reference in (config.id, *config.wrappers):
                require_allowed(reference, self._allow_modules)
            seed_globals(assignment.seed, BUILDING)
            heartbeat.set_env(config.id, config.timeout)
            with self._without_loop, heartbeat.during(Activity.BUILDING):
                self._built[key] = wanted, make_group(config, assignment.envs, hindsight=hindsight)
        return self._built[key][1]

    def _note_waiting(self, address: str, reason: str) -> None:
        now = time.monotonic()
        if self._waiting_since is None:
            self._waiting_since = now
        advice = _TLS_ADVICE if self._dialler.may_need_tls(reason) else ""
        if needs_system_resolver(address, reason):
            advice = _LOCAL_NAME_ADVICE
        is_news = not self._advice_given or (advice and advice not in self._advice_given)
        if is_news and now - self._waiting_since >= _SILENT_SECONDS:
            self._advice_given.add(advice)
            log.info("Waiting for the learner at %s: %s%s", address, reason, advice)

    def _note_joined(self) -> None:
        if self._advice_given:
            log.info("Joined the learner at %s.", self._learner)
        self._waiting_since = None
        self._advice_given.clear()
