"""A front end's process. It needs no torch.

The learner leads every handshake and evaluation, through a tunnel. Only the rows of training
streams are answered here.
"""

import asyncio
import itertools
import mmap
import queue
import signal
import socket
import sys
import time
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import grpc
import numpy as np

from seedbed_learner.inference import streams
from seedbed_learner.inference.front_ends import messages
from seedbed_learner.inference.front_ends.groups import Groups
from seedbed_learner.system.event_loop import call_on_loop, run_on_loop
from seedbed_learner.system.grpc_server import GrpcServer
from seedbed_protos import channel, security
from seedbed_protos.address import Address
from seedbed_protos.channel import ProtocolError
from seedbed_protos.rows import RowDecoder


class FrontEnd:
    """Belongs to the event loop. What only the main thread can do, it puts in `for_main`."""

    def __init__(self, learner: messages.Connection, memory: mmap.mmap) -> None:
        self.for_main: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._learner, self._memory = learner, memory
        self._numbers = itertools.count()
        self._commands: dict[int, asyncio.Queue[object]] = {}  # by stream
        self._tasks: set[asyncio.Task[None]] = set()
        self._groups: Groups | None = None
        self._pinged_at = time.monotonic(), time.thread_time()
        asyncio.get_running_loop().set_exception_handler(self._on_loop_error)
        self._start_task(self._obey())

    async def handle_stream(self, requests: object, stream: Any) -> None:
        number = next(self._numbers)
        commands = self._commands[number] = asyncio.Queue()
        metadata = [(key, value) for key, value in stream.invocation_metadata()]
        self._learner.send(messages.Opened(number, stream.peer(), metadata))
        try:
            while not isinstance(command := await commands.get(), messages.Close):
                await self._carry_out(command, stream)
        except streams.ActorLeft:
            return
        except Exception as error:
            self.for_main.put(error)
            return
        finally:
            del self._commands[number]
            self._learner.send(messages.Closed(number))
        if command.is_unauthenticated:
            await stream.abort(grpc.StatusCode.UNAUTHENTICATED, security.WRONG_TOKEN)

    async def _carry_out(self, command: object, stream: Any) -> None:
        match command:
            case messages.Read(number):
                data = await stream.read()
                self._learner.send(messages.Reply(number, data if type(data) is bytes else None))
            case messages.Write(_, data):
                await streams.write(stream, data)
            case messages.HandOver(number, slots, lacks_mask):
                refusal = await self._answer_rows(stream, slots, lacks_mask)
                self._learner.send(messages.Reply(number, refusal))

    async def _answer_rows(
        self, stream: Any, slots: np.ndarray, lacks_mask: bool
    ) -> ProtocolError | None:
        groups = self._groups
        assert groups is not None
        group, spec = groups.join(slots), groups.spec
        decoder = RowDecoder(spec, len(slots) // spec.seats, lacks_mask, groups.hindsight)
        try:
            await streams.answer_rows(stream, spec, decoder, partial(groups.submit, group))
        except ProtocolError as error:
            return error
        finally:
            leaving = self._start_task(groups.leave(group))
            while not leaving.done():  # even if gRPC cancels this handler meanwhile
                with suppress(asyncio.CancelledError):
                    await asyncio.shield(leaving)
        return None

    async def _obey(self) -> None:
        while (message := await self._learner.receive()) is not None:
            match message:
                case messages.Served():
                    assert self._groups is not None
                    self._groups.receive(message)
                case messages.Read() | messages.Write() | messages.HandOver() | messages.Close():
                    if commands := self._commands.get(message.stream):
                        commands.put_nowait(message)
                case messages.Start():
                    self._groups = Groups(message, self._learner, self._memory)
                case messages.EndRound() | messages.Flush():
                    self._start_task(self._write_out(message))
                case messages.Ping(number):
                    self._learner.send(self._load())
                    self._learner.send(messages.Done(number))
                case _:
                    self.for_main.put(message)
        self.for_main.put(messages.Exit(grace_seconds=0))

    def _load(self) -> messages.Load:
        (then, cpu_then), now, cpu = self._pinged_at, time.monotonic(), time.thread_time()
        self._pinged_at = now, cpu
        return messages.Load(min(1.0, (cpu - cpu_then) / max(now - then, 1e-3)))

    async def _write_out(self, command: messages.EndRound | messages.Flush) -> None:
        if self._groups and isinstance(command, messages.EndRound):
            await self._groups.end_round(command.mean_steps)
        elif self._groups:
            self._groups.flush()
        self._learner.send(messages.Done(command.number))

    def _start_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            task.result()

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(ended)
        return task

    def _on_loop_error(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """A callback that has raised may have left rows unanswered for good."""
        if "handle" in context:
            self.for_main.put(context["exception"])
        else:
            loop.default_exception_handler(context)


def main(host: str, port: str, socket_descriptor: str, memory_descriptor: str) -> None:
    # A scheduler signals all of a job's processes, and the learner has yet to say farewell.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    learner = run_on_loop(messages.Connection.over(socket.socket(fileno=int(socket_descriptor))))
    front_end = call_on_loop(FrontEnd, learner, mmap.mmap(int(memory_descriptor), 0))
    methods = {channel.METHOD: streams.method_handler(front_end.handle_stream)}
    server = GrpcServer(Address(host, int(port)), channel.SERVICE, methods, shares_port=True)
    call_on_loop(learner.send, messages.Listening())
    while not isinstance(message := front_end.for_main.get(), messages.Exit):
        if isinstance(message, BaseException):
            raise message
        server.stop_reporting_health()
    server.close(message.grace_seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
