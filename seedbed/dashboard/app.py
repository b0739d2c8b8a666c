"""The dashboard over HTTP. It only reads, and a request names no file.

/                   the page
/dashboard/FILE     its scripts and styles
/dashboard/state    ?run=ID...&wait=1: `Board.state`, after a beat
/dashboard/series   ?run=ID...&key=KEY...&axis=steps|seconds&low=X&high=X: `Board.series`
"""

import json
from collections.abc import Iterable
from http import HTTPStatus
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from wsgiref.types import StartResponse, WSGIEnvironment

from seedbed.dashboard.board import Board
from seedbed.records.series import AXES
from seedbed_learner.storage.run_folder import RunFolder
from seedbed_learner.telemetry.status import Status
from seedbed_protos.address import Address

_PREFIX = "/dashboard/"
_PAGE = Path(__file__).with_name("page")
_PLOTLY = "plotly.min.js"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = [
    # Plotly styles its charts inline.
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; "
        "style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'none'",
    ),
    ("X-Content-Type-Options", "nosniff"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
]

_Answer = tuple[HTTPStatus, str, bytes]  # with the type of the body, and the body


class Dashboard:
    """A WSGI application. `address` is where it is served."""

    def __init__(self, board: Board, address: Address) -> None:
        self._board, self._is_on_loopback = board, address.is_loopback

    @classmethod
    def of_own_run(cls, address: Address, folder: RunFolder, status: Status) -> "Dashboard":
        return cls(Board(lambda: [folder.path], own=status), address)

    def owns(self, request: WSGIEnvironment) -> bool:
        """Beside the metrics, `/` is the page only for a browser: scrapers may use any path."""
        path, accepted = request["PATH_INFO"], request.get("HTTP_ACCEPT", "")
        # Java's client accepts HTML by default, so that alone does not show a browser.
        is_browser = "text/html" in accepted and "Mozilla" in request.get("HTTP_USER_AGENT", "")
        return path.startswith(_PREFIX) or (path == "/" and is_browser)

    def close(self) -> None:
        self._board.close()

    def __call__(self, request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        status, kind, body = self._answer(request)
        is_lasting = status == HTTPStatus.OK and request["PATH_INFO"] == _PREFIX + _PLOTLY
        headers = [
            ("Content-Type", f"{kind}; charset=utf-8"),
            ("Content-Length", str(len(body))),
            ("Cache-Control", "max-age=86400" if is_lasting else "no-store"),
        ]
        respond(f"{status.value} {status.phrase}", headers + _HEADERS)
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body]

    def _answer(self, request: WSGIEnvironment) -> _Answer:
        if request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return _refusal(HTTPStatus.METHOD_NOT_ALLOWED, "The dashboard is read-only.")
        if self._is_on_loopback and not _names_loopback(request.get("HTTP_HOST", "")):
            return _refusal(
                HTTPStatus.FORBIDDEN,
                "Open this page as 127.0.0.1 or localhost. From another machine, use ssh -L.",
            )
        path, query = request["PATH_INFO"], parse_qs(request.get("QUERY_STRING", ""))
        if path == _PREFIX + "state":
            if "wait" in query:
                self._board.wait(query.get("run", []))
            return _json(self._board.state(query.get("run", [])))
        if path == _PREFIX + "series":
            return self._series(query)
        if file := _files().get(path):
            return HTTPStatus.OK, _TYPES[file.suffix], file.read_bytes()
        return _refusal(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _series(self, query: dict[str, list[str]]) -> _Answer:
        if (axis := query.get("axis", ["steps"])[0]) not in AXES:
            return _refusal(HTTPStatus.BAD_REQUEST, f"axis is {' or '.join(AXES)}.")
        try:
            low, high = float(query.get("low", ["-inf"])[0]), float(query.get("high", ["inf"])[0])
        except ValueError:
            return _refusal(HTTPStatus.BAD_REQUEST, "low and high are numbers.")
        runs, keys = query.get("run", []), query.get("key", [])
        return _json(self._board.series(runs, keys, axis, low, high))


def _files() -> dict[str, Path]:
    """By path. The chart library comes from its Python package, which need not be imported."""
    files = [file for file in _PAGE.iterdir() if file.suffix in (".css", ".js")]
    if (plotly := find_spec("plotly")) and plotly.origin:
        files.append(Path(plotly.origin).with_name("package_data") / _PLOTLY)
    return {"/": _PAGE / "index.html"} | {_PREFIX + file.name: file for file in files}


def _names_loopback(host: str) -> bool:
    """A site that the user visits can point a name of its own at loopback, and then read here."""
    try:
        return Address(urlsplit(f"//{host}").hostname or "", 0).is_loopback
    except ValueError:
        return False


def _json(tree: object) -> _Answer:
    text = json.dumps(tree, allow_nan=False, separators=(",", ":"))
    return HTTPStatus.OK, "application/json", text.encode()


def _refusal(status: HTTPStatus, text: str) -> _Answer:
    return status, "text/plain", f"{text}\n".encode()
