from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from seedbed.dashboard import board
from seedbed.dashboard.app import Dashboard
from seedbed.records.finding import runs_in
from seedbed_learner.system.http_server import HttpServer
from seedbed_protos.address import Address

_PATIENCE_MS = 90_000  # as `wait_for`: a busy machine must not fail a test
expect.set_options(timeout=_PATIENCE_MS)


@pytest.fixture
def browser(browser):
    browser.set_default_timeout(_PATIENCE_MS)
    return browser


@pytest.fixture
def serve(monkeypatch):
    """Serves a folder from this process, at a quicker beat."""
    monkeypatch.setattr(board, "_BEAT_SECONDS", 0.2)
    monkeypatch.setattr(board, "_SEARCH_SHARE", 1)

    def start_server(folder=Path("runs")):
        address = Address("127.0.0.1", 0)
        app = Dashboard(board.Board(lambda: runs_in(folder), str(folder)), address)
        return servers.enter_context(closing(HttpServer(address, app, "--listen")))

    with ExitStack() as servers:
        yield start_server
