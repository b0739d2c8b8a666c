"""`seedbed play`: the game's own book-keeping, and the server."""

import json
import random
import signal
from http.client import HTTPConnection

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from launching import SUPPORT
from seedbed.play.game import Game
from seedbed.policy import Saved

TRAINED = SUPPORT.parents[1] / "policies" / "hanabi-small"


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


def test_the_server_refuses_wrong_moves_and_other_sites(start, command):
    server = start("play", TRAINED, "--seed=0")
    address = server.expect(r"Open http://(\S+)/")[1]
    with connect(f"ws://{address}/socket?game=unknown", proxy=None) as socket:
        first = json.loads(socket.recv())
        assert first["replaced"] == "lost"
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
