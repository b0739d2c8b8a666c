"""Finding runs among links, loops and folders that are nearly runs."""

from pathlib import Path

from seedbed.records.finding import find_runs


def make_runs(*names):
    for name in names:
        Path(name).mkdir(parents=True)
        for file in ("config.toml", "launch.json", "progress.jsonl"):
            Path(name, file).touch()


def found_and_skipped(*names):
    skipped = {}
    runs = find_runs(map(Path, names), lambda path, why: skipped.update({str(path): why}))
    return list(map(str, runs)), skipped


def test_links_are_followed_and_each_run_is_found_once_by_its_real_path():
    make_runs("runs/b/2", "runs/b/1", "runs/c", "disk/one", "disk/many/1", "unrelated")
    links = {"a-latest": "c", "one": "../disk/one", "many": "../disk/many", "again": "many"}
    links |= {"b/loop": "..", "up": "..", "file": "c/config.toml"}
    for name, target in links.items():
        Path("runs", name).symlink_to(target)
    runs = ["runs/b/1", "runs/b/2", "runs/c", "runs/again/1", "runs/one"]
    assert found_and_skipped("runs", "runs/many") == (runs, {})


def test_what_may_have_been_meant_as_a_run_is_named():
    make_runs("runs/whole", "runs/part")
    Path("runs/part/launch.json").unlink()
    Path("runs/gone").symlink_to("/no/such/disk")
    Path("runs/self").symlink_to("self")
    assert found_and_skipped("runs")[1] == {
        "runs/part": "it lacks config.toml or launch.json",
        "runs/gone": "a broken link",
        "runs/self": "a broken link",
    }
