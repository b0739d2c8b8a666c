"""Serves the page, and a game to each tab over a WebSocket.

A tab connects to /socket?game=ID, with the id that it was last given. It sends
{"move": N, "turn": N} or {"new": true}. Each answer is {"game": ID, "table": {...}}, and may have
an "error". If the tab could not have the game that it asked for, each has "replaced" too: "lost" if
the server does not know that game, or "in_use" if another tab has it.
"""

import asyncio
import json
import random
import secrets
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from seedbed.play.game import Game, IllegalMove
from seedbed.policy import Saved
from seedbed_protos.address import Address

_PAGE = Path(__file__).with_name("page")
_FILES = {
    "/": ("index.html", "text/html"),
    "/table.js": ("table.js", "text/javascript"),
    "/table.css": ("table.css", "text/css"),
}
_MAX_IDLE_GAMES = 256
_PONG_SECONDS = 2.0


@dataclass
class _Tab:
    game: Game
    connection: ServerConnection | None = None


class GameServer:
    def __init__(self, saved: Saved, seed: int | None) -> None:
        self._saved, self._dealer = saved, random.Random(seed)
        self._tabs: dict[str, _Tab] = {}  # by game id, the most recently opened last

    def answer_http(self, connection: ServerConnection, request: Request) -> Response | None:
        """None lets the request become a WebSocket."""
        if not _is_from_our_page(request):
            return connection.respond(HTTPStatus.FORBIDDEN, "Open this page on loopback.\n")
        path = request.path.partition("?")[0]
        if path == "/socket":
            return None
        if path not in _FILES:
            return connection.respond(HTTPStatus.NOT_FOUND, "There is no such page.\n")
        name, kind = _FILES[path]
        response = connection.respond(HTTPStatus.OK, (_PAGE / name).read_text("utf-8"))
        del response.headers["Content-Type"]
        response.headers["Content-Type"] = f"{kind}; charset=utf-8"
        return response

    async def handle_socket(self, connection: ServerConnection) -> None:
        assert connection.request is not None
        wanted = parse_qs(urlsplit(connection.request.path).query).get("game", [""])[0]
        name, tab = await self._claim(wanted, connection)
        heading = {"game": name}
        if wanted and wanted != name:
            heading["replaced"] = "in_use" if wanted in self._tabs else "lost"
        with suppress(ConnectionClosed):
            try:
                await connection.send(json.dumps(heading | {"table": tab.game.shown()}))
                async for message in connection:
                    problem = self._handle_message(tab, message)
                    answer = heading | {"table": tab.game.shown()}
                    await connection.send(
                        json.dumps(answer | ({"error": problem} if problem else {}))
                    )
            finally:
                if tab.connection is connection:
                    tab.connection = None

    async def _claim(self, name: str, connection: ServerConnection) -> tuple[str, _Tab]:
        # A duplicated tab brings the id of one that is still open, and must get its own game.
        if name not in self._tabs or await _is_alive(self._tabs[name].connection):
            name = secrets.token_urlsafe(12)
        tab = self._tabs.pop(name) if name in self._tabs else _Tab(self._new_game())
        self._tabs[name] = tab
        tab.connection = connection
        idle = [key for key, each in self._tabs.items() if each.connection is None]
        for key in idle[:-_MAX_IDLE_GAMES]:
            del self._tabs[key]
        return name, tab

    def _handle_message(self, tab: _Tab, message: str | bytes) -> str | None:
        """Returns an error to show, or None."""
        try:
            request = json.loads(message)
        except ValueError:
            request = None
        if not isinstance(request, dict):
            return "A message must be a JSON object."
        try:
            if request.get("new"):
                tab.game = self._new_game()
            else:
                tab.game.play(request.get("move"), request.get("turn"))
        except IllegalMove as error:
            return str(error)
        return None

    def _new_game(self) -> Game:
        return Game(self._saved, self._dealer.getrandbits(63))


def _is_from_our_page(request: Request) -> bool:
    """Any site that the person visits can make their browser call a port on loopback."""
    hosts, origins = request.headers.get_all("Host"), request.headers.get_all("Origin")
    try:
        name = urlsplit(f"//{hosts[0]}").hostname or ""
    except (IndexError, ValueError):
        return False
    return Address(name, 0).is_loopback and origins in ([], [f"http://{hosts[0]}"])


async def _is_alive(connection: ServerConnection | None) -> bool:
    if connection is not None:
        with suppress(ConnectionClosed, TimeoutError):
            await asyncio.wait_for(await connection.ping(), _PONG_SECONDS)
            return True
    return False
