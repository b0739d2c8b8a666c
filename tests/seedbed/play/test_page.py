"""The Hanabi page, in a browser."""

import asyncio
import itertools
import random
import re
import signal
import threading

import pytest
from playwright.sync_api import expect
from websockets.asyncio.server import serve

from browsers import PHONE
from cases import slow
from launching import SUPPORT
from seedbed.play.server import GameServer
from seedbed.policy import Saved

TRAINED = SUPPORT.parents[1] / "policies" / "hanabi-small"
SETTLE_MILLISECONDS = 500
RECORD_MESSAGES = """
window.orders = [];
window.answers = [];
window.WebSocket = class extends WebSocket {
  constructor(url) {
    super(url);
    this.addEventListener("message", ({ data }) => answers.push(JSON.parse(data)));
  }
  send(order) {
    orders.push(JSON.parse(order));
    super.send(order);
  }
};
"""


def careful_move(table, generator):
    """Plays what is sure to fit, else hints at what would, else does something harmless."""

    def fits(colour, rank):
        return table["fireworks"][colour] + 1 == int(rank)

    def merit(move):
        if move["kind"] == "play":
            card = table["hands"][0][move["place"]]
            is_sure = all(
                fits(colour, rank) for colour in card["colours"] for rank in card["ranks"]
            )
            return 3 if is_sure else 0
        if move["kind"] == "hint":
            told = [
                c
                for c in table["hands"][move["to"]]
                if str(move["colour"] or move["rank"]) in c["face"]
            ]
            is_news = any(len(card["colours" if move["colour"] else "ranks"]) > 1 for card in told)
            return 2 if is_news and all(fits(*card["face"]) for card in told) else 0.5
        return 1

    return max(table["moves"], key=lambda move: merit(move) + generator.random() / 10)["move"]


class Tab:
    """A page, and the messages that it has sent and been sent."""

    def __init__(self, browser, url, script=""):
        self.page, self._generator = browser.new_page(), random.Random(0)
        self.page.add_init_script(RECORD_MESSAGES + script)
        self.after(lambda: self.page.goto(url))

    @property
    def orders(self):
        return self.page.evaluate("orders")

    def text(self, selector):
        return self.page.locator(selector).inner_text()

    def after(self, action, settle=True):
        """Does what makes the server answer, and gives the table."""
        self.page.evaluate("window.answers = []")
        action()
        answer = self.page.wait_for_function("answers.at(-1)").json_value()
        self.game, self.table = answer["game"], answer["table"]
        assert all(card["face"] is None for card in self.table["hands"][0])
        if settle:
            self.settle()
        return self.table

    def settle(self):
        self.page.clock.fast_forward(SETTLE_MILLISECONDS)
        # A timer that was set before the clock became ours runs in real time, and keys do not wait.
        expect(self.page.locator("#new")).not_to_have_attribute("aria-disabled", "true")
        self.page.mouse.move(0, 0)  # or Firefox counts two clicks on one spot as a double click

    def careful_button(self):
        return self.page.locator(f'[data-move="{careful_move(self.table, self._generator)}"]')

    def play(self):
        offered = self.page.eval_on_selector_all(
            "[data-move]:enabled", "all => all.map(button => +button.dataset.move)"
        )
        assert sorted(offered) == [move["move"] for move in self.table["moves"]]
        return self.after(self.careful_button().click)


@pytest.fixture
def host():
    """Serves a policy's games from a thread, which spares a test the start of a process."""
    loop, servers = asyncio.new_event_loop(), []
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    async def listen(games):
        options = {"process_request": games.answer_http, "open_timeout": 5, "close_timeout": 0}
        return await serve(games.handle_socket, "127.0.0.1", 0, **options)

    def start_server(policy=TRAINED, seed=0):
        games = GameServer(Saved(policy, "latest", ()), seed)
        servers.append(asyncio.run_coroutine_threadsafe(listen(games), loop).result())
        return f"http://127.0.0.1:{servers[-1].sockets[0].getsockname()[1]}/"

    async def close():
        for server in servers:
            server.close()
            await server.wait_closed()

    yield start_server
    asyncio.run_coroutine_threadsafe(close(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def test_a_whole_game_and_its_tabs(host, browser):
    tab = Tab(browser, url := host())
    page, table = tab.page, tab.play()
    shown = tab.text("body")
    assert tab.after(page.reload) == table
    assert tab.text("body") == shown

    # A duplicated tab begins with a copy of the first one's storage.
    duplicate = f"if (location.host) sessionStorage.game ??= '{tab.game}'"
    for script in ("", duplicate):
        other = Tab(browser, url, script)
        assert (other.table["turn"], other.game == tab.game) == (0, False)
        assert ("open in another tab" in other.text("#news")) == bool(script)
        other.play()
        other.page.close()
    assert tab.text("body") == shown

    while not table["over"]:
        names = {"R": ["●", "Red"], "Y": ["▲", "Yellow"]}
        assert [text.split() for text in page.locator("#partners .face").all_inner_texts()] == [
            [card["face"][1], *names[card["face"][0]]] for card in table["hands"][1]
        ]
        table = tab.play()
    assert any(entry["seat"] == 1 and entry.get("fits") for entry in table["log"])
    assert f"Score {table['score']}." in tab.text("#status")
    assert page.locator("#log li").count() == table["turn"]
    assert page.locator("#discards .chip").count() == len(table["discards"])
    assert page.locator("main button:enabled").count() == 0
    assert tab.after(page.locator("#new").click)["turn"] == 0  # a finished game needs no question


def test_one_gesture_makes_one_move(host, browser):
    browser.clock.install(time=0)
    browser.clock.pause_at(3_600)
    tab = Tab(browser, host())
    page = tab.page

    def click_at(box):
        page.mouse.move(0, 0)  # so that it is a click of its own, as a second tap may be
        page.mouse.click(box["x"] + 9, box["y"] + 9)

    def try_every_move():
        page.eval_on_selector_all("[data-move]", "all => all.forEach(button => button.click())")

    # A second tap, or a second press of Enter, once the agent has answered the first.
    box = tab.careful_button().bounding_box()
    tab.after(lambda: click_at(box), settle=False)
    page.clock.run_for(SETTLE_MILLISECONDS - 100)
    click_at(box)
    page.keyboard.press("Enter")
    try_every_move()
    assert len(tab.orders) == 1

    # The end of a double click, however slow the person has set those to be.
    tab.settle()
    page.locator("#play-0").dispatch_event("click", {"detail": 2})
    assert len(tab.orders) == 1

    tab.careful_button().focus()
    tab.after(lambda: page.keyboard.down("Enter"))
    page.locator("#play-0:enabled").focus()
    page.keyboard.down("Enter")  # it is still held, and repeats
    page.keyboard.up("Enter")
    assert len(tab.orders) == 2

    # A second tap that falls through the dialog which the first one closed.
    page.locator("#new").click()
    page.locator("#keep").click()
    try_every_move()
    assert len(tab.orders) == 2

    tab.settle()
    tab.after(page.locator("#play-0").dblclick)
    assert len(tab.orders) == 3


@pytest.mark.slow
def test_no_game_is_replaced_without_a_word(start, browser, free_address):
    def start_server():
        server = start("play", TRAINED, "--seed=0", "--listen", free_address)
        server.expect("Open http")
        return server

    server = start_server()
    tab = Tab(browser, f"http://{free_address}/")
    page, question = tab.page, tab.page.get_by_role("dialog", name="Give it up")
    tab.play()
    for key in ("Escape", "Enter"):
        page.locator("#new").dblclick()
        expect(question).to_be_visible()
        page.keyboard.press(key)
        expect(question).to_be_hidden()
        tab.settle()
    assert len(tab.orders) == 1
    page.locator("#new").click()
    assert tab.after(page.locator("#give-up").click)["turn"] == 0

    tab.play()
    page.locator("#new").click()
    server.signal(signal.SIGTERM)
    server.wait()
    expect(page.locator("#status")).to_contain_text("not answering")
    expect(question).to_be_hidden()
    expect(page.locator("#play-0")).to_be_disabled()
    assert tab.after(start_server)["turn"] == 0
    assert "no longer has your game" in tab.text("#news")
    tab.play()
    assert "no longer" not in tab.text("#news")


BOXES = "all => all.map(element => element.getBoundingClientRect().toJSON())"
UNSEEN = """all => all.filter(element => {
  const { left, top, right, bottom } = element.getBoundingClientRect();
  return [[left + 5, top + 5], [right - 5, bottom - 5]].some(
    ([x, y]) => !element.contains(document.elementFromPoint(x, y)));
}).map(element => element.outerHTML)"""
SPILLING = (
    "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.outerHTML)"
)


def gap(a, b):
    sides = (("left", "right"), ("top", "bottom"))
    return max(max(a[low] - b[high], b[low] - a[high]) for low, high in sides)


@pytest.mark.parametrize("players", [None, slow(2), slow(5)], ids=["small", "full", "full-for-5"])
def test_a_phone_shows_the_state_and_has_room_for_fingers(host, untrained, browser, players):
    full = {"name": "rainbow", "env": "seedbed/Hanabi-v0", "kwargs": {"players": players}}
    tab = Tab(browser, host(untrained(**full) if players else TRAINED))
    page, every = tab.page, tab.page.eval_on_selector_all
    page.set_viewport_size(PHONE)
    for a, b in itertools.combinations(every("header button, main button", BOXES), 2):
        assert min(a["width"], a["height"], b["width"], b["height"]) >= 44
        assert gap(a, b) >= 8
    if players != 5:  # a game for two needs no scrolling
        assert every("main button, .face", UNSEEN) == []
    while not tab.table["over"]:
        tab.play() if tab.table["turn"] < 6 else tab.after(page.locator("#play-0").click)
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        assert every("#status, #news, #counts, #fireworks .face", UNSEEN) == []
        assert every("html, button, .face, .known", SPILLING) == []
    assert tab.text("#status").startswith("Game over")


def test_a_game_by_keyboard_and_screen_reader(host, browser):
    tab = Tab(browser, host())
    page, statuses, focus_stayed = tab.page, [], set()
    for hand in ("#own", "#partners"):
        assert page.locator(f"{hand} .place").all_inner_texts() == ["Card 1", "Card 2"]

    while not tab.table["over"]:
        button = tab.careful_button()
        name, hand = button.evaluate("button => [button.id, button.closest('section').id]")
        turn = tab.table["turn"]
        table = tab.after(lambda button=button: button.press("Enter"))
        status, news = page.get_by_role("status").all_inner_texts()
        statuses.append(status)
        assert status.startswith("Last round") == (table["deck"] == 0 and not table["over"])
        for entry, said in zip(table["log"][turn:], re.findall(r"\w[^.]+", news), strict=True):
            assert said.startswith(["You", "Agent"][entry["seat"]])
            places = entry.get("places") or [entry["place"]]
            assert re.search(rf"cards? {', '.join(str(place + 1) for place in places)}\b", said)
        if not table["over"]:
            focus_stayed.add(is_legal := page.locator(f"#{name}").is_enabled())
            expect(page.locator(f"#{name if is_legal else hand}")).to_be_focused()
    assert focus_stayed == {True, False}
    assert statuses[-2].startswith("Last round")
    assert statuses[-1].startswith("Game over: the last round is played.")
    expect(page.locator("#new")).to_be_focused()
