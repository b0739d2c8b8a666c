"""`seedbed play`: the game's own book-keeping, the server, and the page in a browser."""

import json
import random
import signal
from http.client import HTTPConnection

import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from launching import SUPPORT
from seedbed.play.game import Game
from seedbed.policy import Saved

TRAINED = SUPPORT.parents[1] / "policies" / "hanabi-small"
RECORD_ANSWERS = """
window.answers = [];
window.WebSocket = class extends WebSocket {
  constructor(url) {
    super(url);
    this.addEventListener("message", ({ data }) => answers.push(JSON.parse(data)));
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


def hands_of(game):
    """Every seat's cards, from the engine's full state."""
    return [
        [line[:2] for line in hand.splitlines() if "||" in line]
        for hand in str(game._hanabi.state).split("-----")
    ]


@pytest.mark.parametrize("players", [2, 3, 5])
def test_what_is_shown_is_true_and_the_log_explains_it(untrained, players):
    saved = Saved(untrained("r2d2", "seedbed/Hanabi-v0", kwargs={"players": players}), "latest", ())
    generator = random.Random(0)
    for seed in range(10):
        game = Game(saved, seed)
        while True:
            table, hands = game.shown(), hands_of(game)
            assert [[card["face"] for card in hand] for hand in table["hands"]] == [
                [None] * len(hands[0]),
                *hands[1:],
            ]
            for card, (colour, rank) in zip(table["hands"][0], hands[0], strict=True):
                assert colour in card["colours"]
                assert int(rank) in card["ranks"]
            gone = [entry for entry in table["log"] if "face" in entry]
            assert [entry["face"] for entry in gone if not entry.get("fits")] == table["discards"]
            assert sum(entry.get("fits", 0) for entry in gone) == sum(table["fireworks"].values())
            if table["over"]:
                break
            moves = [move["move"] for move in table["moves"]]
            assert moves == game._hanabi.state.legal_actions()
            game.play(generator.choice(moves), table["turn"])
            if (entry := game.shown()["log"][len(hands) * (table["turn"] // players)])[
                "kind"
            ] == "hint":
                told, hand = str(entry["colour"] or entry["rank"]), hands[entry["to"]]
                assert entry["places"] == [at for at, face in enumerate(hand) if told in face] != []
        assert table["moves"] == []


def test_deals_that_differ_only_in_the_persons_cards_look_the_same():
    saved, by_partner = Saved(TRAINED, "latest", ()), {}
    for seed in range(200):
        game = Game(saved, seed)
        own, partners = map(tuple, hands_of(game))
        by_partner.setdefault(partners, {})[own] = json.dumps(game.shown())
    assert max(map(len, by_partner.values())) > 3
    assert all(len(set(sent.values())) == 1 for sent in by_partner.values())


def serve(start, policy):
    server = start("play", policy, "--seed=0")
    return server, server.expect(r"Open http://(\S+)/")[1]


def test_the_server_refuses_wrong_moves_and_other_sites(start, command):
    server, address = serve(start, TRAINED)
    with connect(f"ws://{address}/socket?game=unknown", proxy=None) as socket:
        first = json.loads(socket.recv())
        legal = first["table"]["moves"][0]["move"]
        wrong = [{"move": 0, "turn": 0}, {"move": legal, "turn": 2}, {"move": [], "turn": 0}, {}, 7]
        for message in [*map(json.dumps, wrong), "{", b"\xff"]:
            socket.send(message)
            answer = json.loads(socket.recv())
            assert answer.pop("error")
            assert answer == first
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://{address}/socket", origin="http://elsewhere.invalid", proxy=None)
    for path, host, status in (("/", "elsewhere.invalid", 403), ("/../game.py", address, 404)):
        browser = HTTPConnection(address)
        browser.request("GET", path, headers={"Host": host})
        assert browser.getresponse().status == status
        browser.close()
    assert "as --listen" in command("play", TRAINED, "--listen", address, status=2)
    server.signal(signal.SIGINT)
    assert "Traceback" not in server.wait()


def test_other_games_and_other_addresses_are_refused(balanced, command):
    assert "is for Hanabi" in command("play", balanced, status=2)
    assert "stays on loopback" in command("play", TRAINED, "--listen=0.0.0.0:0", status=2)


class Tab:
    """A page, and every table that it has been sent."""

    def __init__(self, page):
        self.page = page
        page.add_init_script(RECORD_ANSWERS)

    @property
    def tables(self):
        return [answer["table"] for answer in self.page.evaluate("answers")]

    @property
    def game(self):
        return self.page.evaluate("answers.at(-1).game")

    def after(self, action):
        self.page.evaluate("window.answers?.forEach(answer => answer.isOld = true)")
        action()
        self.page.wait_for_function("answers.some(answer => !answer.isOld)")
        expect(self.page.locator("#new")).to_be_enabled()
        return self.tables[-1]

    def play(self, generator):
        table = self.tables[-1]
        offered = self.page.eval_on_selector_all(
            "[data-move]", "all => all.map(b => +b.dataset.move)"
        )
        assert sorted(offered) == [move["move"] for move in table["moves"]]
        return self.after(
            self.page.locator(f'[data-move="{careful_move(table, generator)}"]').click
        )


def test_a_whole_game(start, browser, tmp_path):
    url, generator = f"http://{serve(start, TRAINED)[1]}/", random.Random(0)
    tab = Tab(page := browser.new_page())
    tab.after(lambda: page.goto(url))
    table = tab.play(generator)
    shown = page.locator("main").inner_text()
    assert tab.after(page.reload) == table
    assert page.locator("main").inner_text() == shown

    # A duplicated tab begins with a copy of the first one's storage.
    for storage in ("", f"if (location.host) sessionStorage.game ??= '{tab.game}'"):
        other = Tab(browser.new_page())
        other.page.add_init_script(storage)
        assert other.after(lambda other=other: other.page.goto(url))["turn"] == 0
        assert other.game != tab.game
        other.play(generator)
        other.page.close()
    assert page.locator("main").inner_text() == shown

    while not table["over"]:
        page.screenshot(path=tmp_path / "last-turn.png")
        for card, element in zip(
            table["hands"][1], page.locator("#partners .face").all(), strict=True
        ):
            colour, rank = card["face"]
            assert element.inner_text().split() == [
                rank,
                *{"R": ["●", "Red"], "Y": ["▲", "Yellow"]}[colour],
            ]
        table = tab.play(generator)
    page.screenshot(path=tmp_path / "over.png")
    assert all(card["face"] is None for sent in tab.tables for card in sent["hands"][0])
    assert any(entry["seat"] == 1 and entry.get("fits") for entry in table["log"])
    expect(page.locator("#status")).to_contain_text(f"Score {table['score']}.")
    assert page.locator("#log li").count() == table["turn"]
    assert page.locator("#discards .chip").count() == len(table["discards"])
    assert page.locator("[data-move]").count() == 0
    assert tab.after(page.locator("#new").click)["turn"] == 0


@pytest.mark.slow
def test_the_full_game_for_three(start, untrained, browser, tmp_path):
    policy = untrained("rainbow", "seedbed/Hanabi-v0", kwargs={"players": 3})
    server, address = serve(start, policy)
    tab, generator = Tab(page := browser.new_page()), random.Random(0)
    table = tab.after(lambda: page.goto(f"http://{address}/"))
    while not table["over"]:
        page.screenshot(path=tmp_path / "last-turn.png", full_page=True)
        table = tab.play(generator)
    expect(page.locator("#status")).to_contain_text("Game over")
    server.signal(signal.SIGTERM)
    server.wait()
    expect(page.locator("#status")).to_contain_text("not answering")
