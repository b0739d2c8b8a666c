"""What one seat sees of a Hanabi table.

It is read from the engine's own observation for that seat, which does not hold the seat's cards.
"""

import re
from dataclasses import dataclass

# A card's line: its face or XX, its hinted colour and rank or X, and what it may still be.
_CARD = re.compile(r"^(\w\w) \|\| (\w)(\w)\|([A-Z]*)(\d*)$", re.MULTILINE)


@dataclass(frozen=True)
class Card:
    face: str | None  # a colour's letter and a rank, such as R3; None in the seat's own hand
    hinted_colour: str | None
    hinted_rank: int | None
    colours: list[str]  # that the hints have not ruled out
    ranks: list[int]


@dataclass(frozen=True)
class View:
    lives: int
    hints: int
    deck: int
    fireworks: dict[str, int]
    discards: list[str]
    hands: list[list[Card]]  # the seat's own, then the others' in the order of play

    @classmethod
    def parse(cls, text: str) -> "View":
        lines = dict(re.findall(r"^([\w ]+):(.*)$", text, re.MULTILINE))
        return cls(
            int(lines["Life tokens"]),
            int(lines["Info tokens"]),
            int(lines["Deck size"]),
            {pile[0]: int(pile[1:]) for pile in lines["Fireworks"].split()},
            lines["Discards"].split(),
            [[_card(*parts) for parts in _CARD.findall(hand)] for hand in text.split("-----")],
        )


def _card(face: str, colour: str, rank: str, colours: str, ranks: str) -> Card:
    return Card(
        None if face == "XX" else face,
        None if colour == "X" else colour,
        None if rank == "X" else int(rank),
        list(colours),
        [int(each) for each in ranks],
    )
