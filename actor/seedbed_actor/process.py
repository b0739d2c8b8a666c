"""The main module of one actor process. The supervisor starts it."""

import asyncio
import contextlib
import logging
import signal

import uvloop

from seedbed_actor.child import serve
from seedbed_actor.client import Actor


def _act(learner: str, envs: int, allow_modules: list[str], quiet: bool, number: int) -> None:
    log = logging.getLogger("seedbed_actor")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.ERROR if quiet else logging.INFO)
    log.propagate = False
    uvloop.run(_until_terminated(Actor(learner, envs, allow_modules, number=number)))


async def _until_terminated(actor: Actor) -> None:
    running = asyncio.ensure_future(actor.run())
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, running.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await running


if __name__ == "__main__":
    serve(_act)
