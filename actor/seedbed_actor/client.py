"""An actor: groups of environments, each on its own stream, all on one thread."""

import asyncio
import json
import logging
import os
import secrets
import socket
import time
from collections.abc import Collection

import grpc

from seedbed_actor.envs.config import EnvConfig
from seedbed_actor.envs.group import EnvGroup
from seedbed_actor.envs.quota import Quota
from seedbed_actor.envs.registry import make_group
from seedbed_actor.stream import Stream, StreamEnded, StreamLost
from seedbed_protos import actor_pb2 as pb
from seedbed_protos.channel import CLIENT_OPTIONS, PROTOCOL_VERSION
from seedbed_protos.rows import decode_actions, encode_rows
from seedbed_protos.settings import SettingError
from seedbed_protos.user_modules import require_allowed

log = logging.getLogger(__name__)

# One group steps while the other waits for its actions.
TRAINING_GROUPS = 2
_RETRY_SECONDS = 0.1
# A shorter wait, such as for a learner that was started at the same moment, is not news.
_SILENT_SECONDS = 1.0


class Actor:
    def __init__(self, learner: str, envs: int, allow_modules: Collection[str]) -> None:
        self._learner, self._envs, self._allow_modules = learner, envs, allow_modules
        self._id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        # By role and group: what it was built from, and the environments.
        self._built: dict[tuple[int, int], tuple[tuple[str, int], EnvGroup]] = {}
        self._waiting_since: float | None = None
        self._said_why = False
        self._run_is_over = False

    async def run(self) -> None:
        """Play until every training stream has finished. Raises SettingError if refused."""
        async with grpc.aio.insecure_channel(self._learner, CLIENT_OPTIONS) as channel:
            offers = [(pb.ROLE_TRAINING, group) for group in range(TRAINING_GROUPS)]
            tasks = [
                asyncio.ensure_future(self._keep_playing(channel, self._hello(*offer)))
                for offer in (*offers, (pb.ROLE_EVALUATION, 0))
            ]
            try:
                for next_to_end in asyncio.as_completed(tasks):
                    await next_to_end
                    if all(task.done() for task in tasks[:TRAINING_GROUPS]):
                        break
                for task in tasks:
                    if task.done():
                        task.result()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                self._close_groups()

    def _close_groups(self) -> None:
        for _, group in self._built.values():
            try:
                group.close()
            except Exception as error:
                # A broken simulator often fails here too, and that must not hide the first cause.
                log.error("Closing an environment failed: %r", error)

    def _hello(self, role: pb.Role, group: int) -> pb.Hello:
        return pb.Hello(
            versions=[PROTOCOL_VERSION],
            actor_id=self._id,
            role=role,
            group=group,
            groups=TRAINING_GROUPS,
            envs=self._envs,
        )

    async def _keep_playing(self, channel: grpc.aio.Channel, hello: pb.Hello) -> None:
        while True:
            stream, assigned = Stream(channel, self._learner), False
            try:
                assignment = await stream.ask(pb.ActorMessage(hello=hello), "assignment")
                assigned = True
                await self._play(stream, hello, assignment)
            except StreamEnded as end:
                if end.finished:
                    self._run_is_over |= assigned and hello.role == pb.ROLE_TRAINING
                    return
                if end.reason:
                    self._note_waiting(end.reason)
                elif assigned:
                    continue
            except StreamLost as loss:
                # A learner that stopped the other group and then left will not be back.
                if self._run_is_over:
                    return
                self._note_waiting(str(loss))
            finally:
                stream.close()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _play(self, stream: Stream, hello: pb.Hello, assignment: pb.Assignment) -> None:
        """Ends only by an exception."""
        group = self._group(hello, assignment)
        spec = group.spec
        stream.max_message_bytes = assignment.max_message_bytes or stream.max_message_bytes
        if assignment.role == pb.ROLE_EVALUATION:
            group = Quota(group, assignment.episodes)
        await stream.send(pb.ActorMessage(spaces=spec.to_proto()))
        rows = group.reset(assignment.seed)
        while True:
            actions = await stream.ask(pb.ActorMessage(rows=encode_rows(spec, rows)), "actions")
            if self._waiting_since is not None:
                self._note_joined()
            rows = group.step(decode_actions(spec, actions, len(rows)))

    def _group(self, hello: pb.Hello, assignment: pb.Assignment) -> EnvGroup:
        if assignment.version != PROTOCOL_VERSION:
            raise SettingError(
                f"The learner speaks protocol {assignment.version} and this actor "
                f"{PROTOCOL_VERSION}; install the same version of Seedbed on both."
            )
        key, wanted = (hello.role, hello.group), (assignment.env_json, assignment.envs)
        if key in self._built and self._built[key][0] != wanted:
            self._built.pop(key)[1].close()
        if key not in self._built:
            config = EnvConfig.from_json(json.loads(assignment.env_json))
            require_allowed(config.id, self._allow_modules)
            self._built[key] = wanted, make_group(config, assignment.envs)
        return self._built[key][1]

    def _note_waiting(self, reason: str) -> None:
        now = time.monotonic()
        if self._waiting_since is None:
            self._waiting_since = now
        if not self._said_why and now - self._waiting_since >= _SILENT_SECONDS:
            self._said_why = True
            log.info("Waiting for the learner at %s: %s", self._learner, reason)

    def _note_joined(self) -> None:
        if self._said_why:
            log.info("Joined the learner at %s.", self._learner)
        self._waiting_since, self._said_why = None, False
