"""Opens headless browsers that reach nothing but 127.0.0.1, and notes what their pages do wrong."""

import re
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from programs import require_program

DESKTOP = {"width": 1200, "height": 900}
PHONE = {"width": 390, "height": 720}

# The browsers log these themselves when a server has gone, however well the page copes.
_SERVER_GONE = re.compile(
    r"net::ERR_(CONNECTION_|EMPTY_RESPONSE)|Connection closed before receiving"
    r"|establish a connection to the server|was interrupted while the page was loading"
)


@contextmanager
def open_window(name, color_scheme, faults):
    """A Playwright `BrowserContext`. Its pages' errors and foreign requests go into `faults`."""

    def note_error(text):
        if not _SERVER_GONE.search(text):
            faults.append(f"error: {text}")

    def check_message(message):
        if message.type == "error":
            note_error(message.text)

    def check_request(request):
        if _is_foreign(request):
            faults.append(f"fetched: {request.url}")

    options = _chromium_options() if name == "chromium" else _firefox_options(color_scheme)
    with sync_playwright() as playwright, playwright[name].launch(**options) as browser:
        window = browser.new_context(viewport=DESKTOP, color_scheme=color_scheme)
        window.on("weberror", lambda error: note_error(error.error.message))
        window.on("console", check_message)
        window.on("request", check_request)
        yield window


def _chromium_options():
    return {
        "executable_path": require_program("chromium"),
        "args": ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"],
    }


def _firefox_options(color_scheme):
    return {
        "executable_path": require_program("firefox-esr"),
        "channel": "moz-firefox",  # a stock Firefox, over WebDriver BiDi
        "firefox_user_prefs": {
            "network.dns.disabled": True,
            "network.trr.mode": 5,  # no DNS over HTTPS either
            "network.proxy.type": 0,  # nor a proxy, which would look names up for it
            "network.captive-portal-service.enabled": False,
            # BiDi cannot emulate a colour scheme, so it is fixed at the launch.
            "layout.css.prefers-color-scheme.content-override": int(color_scheme == "light"),
        },
    }


def _is_foreign(request):
    """A served page may fetch from its own server, and a file may fetch nothing."""
    wanted = urlsplit(request.url)
    if wanted.scheme in ("about", "blob", "data"):
        return False
    if request.is_navigation_request() and request.frame.parent_frame is None:
        return wanted.scheme != "file" and wanted.hostname != "127.0.0.1"
    return wanted.scheme == "file" or wanted[:2] != urlsplit(request.frame.page.url)[:2]
