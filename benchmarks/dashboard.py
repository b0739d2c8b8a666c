"""The dashboard in Chromium: how soon it follows a run, how fast it opens, and what it costs.

follow   the page's frames/s against the run's count, and its delay after each of four events
open     a run of a week against one of an hour, from a new server and a cold disk
cost     W4 with its own page open on the same machine and with none, in turn within one run
picture  takes docs/dashboard.png anew
"""

import argparse
import json
import os
import random
import re
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks import ROOT
from benchmarks.common.figures import spread, verdict

_WINDOW = {"width": 1440, "height": 900}
_OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
_IS_DRAWN = "document.querySelector('#speed .scatterlayer path')"


@contextmanager
def seedbed(folder: Path, *words: object) -> Iterator[tuple[subprocess.Popen, Callable[[], str]]]:
    """The command, and a function that waits for the address of its page."""
    with tempfile.NamedTemporaryFile("w", dir=folder) as log:
        command = [sys.executable, "-m", "seedbed", *map(str, words)]
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)

        def url() -> str:
            output = Path(log.name)
            until(lambda: process.poll() is not None or "Dashboard on" in output.read_text())
            if not (found := re.search(r"Dashboard on (\S+)", output.read_text())):
                sys.exit(output.read_text())
            return found[1]

        try:
            yield process, url
        finally:
            children = psutil.Process(process.pid).children(True) if process.poll() is None else []
            for each in (process, *children):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()


def until(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.05)


def lines_of(run: Path) -> list[dict[str, Any]]:
    path = run / "progress.jsonl"
    return [*map(json.loads, path.read_text().split("\n")[:-1])] if path.exists() else []


def rate(first: dict[str, Any], last: dict[str, Any]) -> float:
    return (last["frames"] - first["frames"]) / (last["seconds"] - first["seconds"])


def follow(browser: Browser, folder: Path, args: argparse.Namespace) -> None:
    run, page = folder / "run", browser.new_page(viewport=_WINDOW)
    rows, state = page.locator("#actors tbody tr"), page.locator("#state")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def timed(event: str, is_shown: Callable[[], object]) -> None:
        started = time.monotonic()
        until(is_shown)
        seconds = time.monotonic() - started
        print(f"{event}: shown after {seconds:.1f} s; {verdict(seconds < 5)}", flush=True)

    with ExitStack() as stack:

        def start(*words: object) -> tuple[subprocess.Popen, Callable[[], str]]:
            return stack.enter_context(seedbed(folder, *words))

        flags = f"--listen={address}", "--metrics=127.0.0.1:0", "--checkpoint-seconds=5"
        learner, _ = start("learner", "vtrace", "CartPole-v1", "--steps=1e9", *flags, "--out", run)
        start("actor", f"--learner={address}", "--envs=16")
        page.goto(start("dashboard", folder)[1](), wait_until="commit")
        until(lambda: len(lines_of(run)) >= 6)
        first, shown = lines_of(run)[-1], []
        for _ in range(20):
            page.wait_for_timeout(1_000)
            shown.append(float(page.locator("#frames-per-second").inner_text().replace(",", "")))
        # The page's figure is of the five seconds before it.
        lines = lines_of(run)
        counted = rate(lines[lines.index(first) - 2], lines[-3])
        error = statistics.mean(shown) / counted - 1
        print(f"frames/s: {spread(shown, ',.0f')} shown, {counted:,.0f} counted over 20 s")
        print(f"their mean is off by {error:+.1%}; {verdict(abs(error) < 0.05)}")

        added, _ = start("actor", f"--learner={address}", "--envs=16")
        timed("an added actor, from its launch", lambda: rows.count() == 2)
        os.killpg(added.pid, signal.SIGKILL)
        timed("a killed actor", lambda: rows.count() == 1)
        learner.kill()
        timed("a killed learner", lambda: state.inner_text() == "Cannot be reached")
        start("resume", run)
        until(lambda: json.loads((run / "launch.json").read_text())["restarts"])
        timed("a resume, from its first step", lambda: state.inner_text() == "Running")


def write_long_run(model: Path, run: Path, length: int) -> None:
    """The last line of a real run, again and again, with noise on its figures."""
    run.mkdir()
    for name in ("config.toml", "launch.json", "summary.json"):
        shutil.copy(model / name, run)
    last, rng = lines_of(model)[-1], random.Random(0)
    noisy = [key for key, value in last.items() if isinstance(value, float)]
    with (run / "progress.jsonl").open("w") as file:
        for second in range(1, length + 1):
            line = last | {key: last[key] * rng.uniform(0.9, 1.1) for key in noisy}
            line |= {"seconds": second, "steps": 1_000 * second, "frames": 1_000 * second}
            file.write(json.dumps(line | {"eval_steps": second // 60 * 60_000}) + "\n")
        file.flush()
        os.fsync(file.fileno())


def seconds_to_open(browser: Browser, folder: Path, run: Path) -> tuple[float, float]:
    """Until the first chart is drawn, and the part of that which the server's answers took."""
    with (run / "progress.jsonl").open() as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with seedbed(folder, "dashboard", run) as (_, url), browser.new_page(viewport=_WINDOW) as page:
        address, started = url(), time.monotonic()
        page.goto(address, wait_until="commit")
        page.wait_for_function(f"() => {_IS_DRAWN}", timeout=0)
        seconds = time.monotonic() - started
        requests = page.evaluate("performance.getEntriesByType('resource').map(e => e.toJSON())")
    firsts = [
        next(each for each in requests if f"/{name}?" in each["name"] + "?")
        for name in ("state", "series")
    ]
    return seconds, sum(each["responseStart"] - each["requestStart"] for each in firsts) / 1e3


def open_(browser: Browser, folder: Path, args: argparse.Namespace) -> None:
    model = folder / "model"
    with seedbed(folder, "train", "dqn", "CartPole-v1", "--steps=5000", "--out", model) as started:
        started[0].wait()
    lengths = {"hour": 3_600, "week": 600_000}
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in lengths}
    for name, length in lengths.items():
        write_long_run(model, folder / name, length)
    for _ in range(args.rounds):
        for name in lengths:
            times[name].append(seconds_to_open(browser, folder, folder / name))
    for index, what in enumerate(("until the first chart", "of that, in the server")):
        hour, week = ([each[index] for each in times[name]] for name in lengths)
        ratio = statistics.median(week) / statistics.median(hour)
        print(f"{what}: an hour {spread(hour, '.2f')} s, a week {spread(week, '.2f')} s")
        print(f"  ratio {ratio:.2f}; {verdict(ratio <= 3)}")


def browser_cpu_seconds() -> float:
    seconds = 0.0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(child.cpu_times()[:4]) if "chrom" in child.name() else 0
    return seconds


def cost(browser: Browser, folder: Path, args: argparse.Namespace) -> None:
    run, config = folder / "run", ROOT / "benchmarks" / "w4.toml"
    rates: dict[bool, list[float]] = {False: [], True: []}
    cores = []
    with seedbed(folder, "train", "--config", config, "--seconds=1e6", "--out", run) as (_, url):
        until(lambda: len(lines_of(run)) >= 30)
        page: Page | None = None
        for round_ in range(args.rounds):
            # The order turns round, so that a drift of the run's speed favours neither.
            for is_open in (round_ % 2 == 1, round_ % 2 == 0):
                if is_open and not page:
                    page = browser.new_page(viewport=_WINDOW)
                    page.goto(url(), wait_until="commit")
                    page.locator("#charts figure").last.locator(".main-svg").first.wait_for(
                        timeout=0
                    )
                elif page and not is_open:
                    page = page.close()
                time.sleep(5)
                first, cpu = lines_of(run)[-1], browser_cpu_seconds()
                time.sleep(args.seconds)
                rates[is_open].append(rate(first, lines_of(run)[-1]))
                cores += [(browser_cpu_seconds() - cpu) / args.seconds] * is_open
                print(f"round {round_}, open {is_open}: {rates[is_open][-1]:,.0f} steps/s")
    ratios = [opened / plain for plain, opened in zip(*rates.values(), strict=True)]
    is_met = statistics.median(ratios) > 0.98
    print(f"plain: {spread(rates[False], ',.0f')} steps/s")
    print(f"the browser takes {spread(cores, '.1%')} of a core")
    print(f"with the page open: {spread(ratios, '.3f')} of plain; {verdict(is_met)}")


def picture(browser: Browser, folder: Path, args: argparse.Namespace) -> None:
    def train(rate: float, seconds: float) -> Any:
        flags = f"--agent.learning-rate={rate}", f"--seconds={seconds}", "--eval.interval=4000"
        return seedbed(folder, "train", "dqn", "CartPole-v1", *flags, "--out", runs[rate])

    runs = {rate: folder / f"lr-{rate}" for rate in (0.002, 0.0002)}
    with train(0.0002, 30) as (process, _):
        process.wait()
    page = browser.new_page(viewport=_WINDOW | {"height": 980})
    with train(0.002, 300):
        until(lambda: len(lines_of(runs[0.002])) >= 25)
        with seedbed(folder, "dashboard", *runs.values()) as (_, url):
            page.goto(url(), wait_until="commit", timeout=0)
            page.locator('[data-name="eval_return"] .main-svg').first.wait_for(timeout=0)
            page.screenshot(path=ROOT / "docs" / "dashboard.png", timeout=0)


def main() -> None:
    parts = {"follow": follow, "open": open_, "cost": cost, "picture": picture}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=20, help="of each of cost's turns")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        options = {"executable_path": shutil.which("chromium"), "args": [_OFFLINE]}
        with playwright.chromium.launch(**options) as browser:
            parts[args.part](browser, Path(folder), args)


if __name__ == "__main__":
    main()
