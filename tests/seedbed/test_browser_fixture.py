"""The `browser` fixture notices what it promises to, so that the pages' tests can rely on it."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def port(tmp_path):
    (tmp_path / "index.html").write_text('<!doctype html><link rel="icon" href="data:,">')
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize("color_scheme", ["dark"])
def test_errors_and_foreign_requests_are_noted(browser, page_faults, port):
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{port}/")
    assert page.evaluate("matchMedia('(prefers-color-scheme: dark)').matches")
    reaches = "url => fetch(url, {mode: 'no-cors'}).then(() => true, () => false)"
    assert page.evaluate(reaches, "index.html")
    assert page_faults == []

    with browser.expect_event("weberror"):
        page.evaluate("console.error('logged'); setTimeout(() => { throw Error('thrown') })")
    assert page_faults == ["error: logged", "error: thrown"]
    # The same server under another name is another origin.
    with browser.expect_event("request"):
        page.evaluate(reaches, other := f"http://localhost:{port}/")
    assert f"fetched: {other}" in page_faults
    page.close()
    page_faults.clear()
