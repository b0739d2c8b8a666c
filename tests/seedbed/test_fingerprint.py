"""Fingerprints differ with code and with the values that it uses, and with nothing else."""

import os
import random
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest
import torch

from seedbed.fingerprint import fingerprint

SCRIPT = """
import enum, re
from dataclasses import dataclass

SIZE, WALLS, WORD = 4, {"north", "south", "east", "west"}, re.compile("a")

@dataclass
class Rules:
    reward: float = 1.0

class Move(enum.Enum):
    LEFT = 0

class Maze:
    rules = Rules()

    def __init__(self):
        super().__init__()
        self.seed = 0

    @property
    def cells(self):
        return [SIZE * Move.LEFT.value for wall in WALLS if WORD.match(wall)]

made = lambda: Maze()
"""


def of_script(text):
    variables = {"__name__": "__main__"}
    exec(text, variables)
    return fingerprint(variables["made"])


@pytest.mark.parametrize(
    ("old", "new"),
    [("4,", "5,"), ("north", "up"), ('"a"', '"b"'), ("1.0", "2.0"), ("SIZE *", "SIZE +")],
)
def test_any_code_or_variable_that_is_reached_counts(old, new):
    assert of_script(SCRIPT.replace(old, new)) != of_script(SCRIPT)


def test_line_numbers_and_other_variables_do_not():
    assert of_script("# A comment\nseed = 7\n" + SCRIPT) == of_script(SCRIPT)


def test_closures_defaults_and_partials_differ_by_their_values():
    def makers(value):
        return [lambda: value, lambda kept=value: kept, partial(dict, size=value)]

    values = (1, 2, "1", [1], np.zeros(2_000), np.eye(1, 2_000, 999)[0], threading.Lock())
    first, again = ([fingerprint(m) for value in values for m in makers(value)] for _ in range(2))
    assert first == again
    assert len(set(first)) == len(first)


def test_the_state_of_a_random_generator_does_not_count():
    def drawing(seed):
        choice, rand = random.Random(seed).choice, np.random.RandomState(seed).rand
        generator = np.random.default_rng(seed)
        return fingerprint(lambda: (choice, rand, generator))

    assert drawing(1) == drawing(2)


def test_a_network_counts_by_its_weights():
    first, same, other = (torch.nn.Linear(2, 2) for _ in range(3))
    same.load_state_dict(first.state_dict())
    assert fingerprint(first) == fingerprint(same) != fingerprint(other)


class Node:
    pass


def test_a_graph_of_sets_has_a_fingerprint():
    def clique(names):
        nodes = [Node() for _ in names]
        for node, name in zip(nodes, names, strict=True):
            node.name, node.neighbours = name, set(nodes) - {node}
        return fingerprint(set(nodes))

    assert clique(range(30)) == clique(range(30)) != clique(range(1, 31))
    walls = [{frozenset({(0, 0), cell})} for cell in ((0, 1), (1, 0))]
    assert fingerprint(walls[0]) != fingerprint(walls[1])


@pytest.mark.slow
def test_it_is_the_same_in_every_process():
    code = SCRIPT + "from seedbed.fingerprint import fingerprint; print(fingerprint(made))"
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "123"
    }
    assert printed == {f"{of_script(SCRIPT)}\n".encode()}
