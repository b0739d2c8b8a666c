import re
from pathlib import Path

import pytest

import seedbed

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TRAINING = (ROOT / "docs" / "training.md").read_text()


def snippet(language):
    return re.search(rf"```{language}\n(.*?)```", TRAINING, re.DOTALL)[1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_python_example_plays_an_episode():
    names = {}
    exec(snippet("python"), names)
    assert names["done"]


def test_the_config_example_trains(tmp_path):
    (tmp_path / "example.toml").write_text(snippet("toml"))
    assert seedbed.train(config="example.toml", steps=100).summary["parameters"] > 2 * 256 * 256


def test_every_public_name_and_progress_key_is_listed(out):
    assert all(getattr(seedbed, name) for name in seedbed.__all__)
    keys = [
        key
        for key in seedbed.train("dqn", "CartPole-v1", steps=100, out=out).summary
        if "/" not in key
    ]
    unlisted = {name for name in [*seedbed.__all__, *keys] if f"`{name}`" not in TRAINING}
    assert unlisted == set()
