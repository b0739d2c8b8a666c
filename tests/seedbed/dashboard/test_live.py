"""The page and its server beside real runs."""

import json
import signal

import pytest
from playwright.sync_api import expect

from cases import slow
from launching import latest, progress, wait_for
from watched_runs import fetch, first_run

IDLE = ("instruments:Idle", "--steps=1e9", "--envs=4", "--replay.min-size=1", "--eval.episodes=0")
FIREFOX = {"Accept": "text/html,*/*;q=0.8", "User_Agent": "Mozilla/5.0 Firefox/140.0"}
SPEED_AND_TIME = """() => [
  Number(document.querySelector("#frames-per-second").textContent.replace(",", "")),
  document.querySelectorAll("#tiles b")[1].textContent.split(":").reduce((a, b) => 60 * a + +b, 0),
]"""


def troubled(trouble):
    return "tasks:Troubled", f"--env.kwargs={json.dumps({'trouble': trouble})}"


def address_of(command):
    return command.expect(r"Dashboard on http://(\S+)/\n")[1]


@pytest.mark.parametrize(
    ("flags", "actors"),
    [
        (("--actors=1",), 1),
        slow(("--actors=2", "--front-ends=2"), 2),
        slow(("--actors=2", "--learners=2"), 2),
    ],
)
def test_a_run_serves_its_page_beside_its_metrics(start, out, flags, actors):
    agent = ("ppo", "--steps=1e9", "--envs=8") if "--learners=2" in flags else IDLE
    train = start("train", *agent, *troubled("slow"), *flags, f"--out={out}")
    address = address_of(train)
    assert "<!doctype html>" in fetch(address, "/", **FIREFOX).body
    # As in the release, whatever is not a browser gets the metrics on any path and under any name.
    for path, headers in [
        *[("/metrics", FIREFOX), ("/", {}), ("/", {"Accept": "text/html, */*"})],
        *[("/healthz", FIREFOX), ("/metrics", {"Host": "learner:9464"})],
    ]:
        assert "seedbed_steps_total" in fetch(address, path, **headers).body

    def rates_add_up():
        run = first_run(address)
        rates, total = [row[3] for row in run["actors"]], run["figures"].get("steps_per_second")
        return len(rates) == actors and all(rates) and sum(rates) == pytest.approx(total or 0, 0.2)

    wait_for(rates_add_up)
    train.signal(signal.SIGINT)
    assert "Traceback" not in train.wait()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_trouble", "agent_trouble", "stage", "remedy"),
    [
        ("slow", "", "actors", "Add actors"),
        ("", "slow act", "inference", "more --envs"),
        ("", "slow update", "training", "--replay.samples-per-step"),
    ],
)
def test_a_runs_own_page_names_the_slowed_stage_and_tells_of_the_end(
    browser, start, out, env_trouble, agent_trouble, stage, remedy
):
    flags = (f"--agent.trouble={agent_trouble}", "--actors=1", f"--out={out}")
    train, page = start("train", *IDLE, *troubled(env_trouble), *flags), browser.new_page()
    page.goto(f"http://{address_of(train)}/", wait_until="commit")
    expect(page.locator("#state")).to_have_text("Running")
    wait_for(lambda: latest(out, "seconds") > 8)
    expect(page.locator("#bottleneck")).to_have_text(stage)
    expect(page.locator("#remedy")).to_contain_text(remedy)
    train.signal(signal.SIGINT)
    train.wait()
    expect(page.locator("#sentence")).to_contain_text("open its folder")
    expect(page.locator("#state")).to_have_text("Ended")
    last_step = "plot => plot.data?.[0].x.at(-1)"  # of a chart that was never scrolled to
    chart = page.locator('figure[data-name="agent/loss"] .plot')
    wait_for(lambda: chart.evaluate(last_step) == latest(out, "steps"))


@pytest.mark.slow
def test_a_runs_own_page_says_that_it_starts_and_that_it_is_frozen_or_dead(browser, start, out):
    flags = ("--listen=127.0.0.1:0", "--metrics=127.0.0.1:0", f"--out={out}")
    learner, page = start("learner", *IDLE, "CartPole-v1", *flags), browser.new_page()
    page.goto(f"http://{address_of(learner)}/", wait_until="commit")
    for number in (signal.SIGSTOP, signal.SIGKILL):
        expect(page.locator("#state")).to_have_text("Starting")
        expect(page.get_by_role("alert")).to_be_hidden()
        learner.signal(number)
        expect(page.get_by_role("alert")).to_contain_text("The run cannot be reached")
        expect(page.locator("#state")).to_have_text("Cannot be reached")
        if number == signal.SIGSTOP:
            learner.signal(signal.SIGCONT)


@pytest.mark.slow
def test_the_page_follows_an_added_actor_a_kill_and_a_resume(browser, start, out, free_address):
    """benchmarks/dashboard.py times the same."""
    flags = (f"--listen={free_address}", "--metrics=127.0.0.1:0", "--checkpoint-seconds=2")
    learner = start("learner", *IDLE, *troubled("slow"), *flags, f"--out={out}")
    page = browser.new_page()
    page.goto(f"http://{address_of(start('dashboard', out.parent))}/", wait_until="commit")
    expect(page.locator("#empty")).to_be_visible()
    rows, state = page.locator("#actors tbody tr"), page.locator("#state")

    def add_actor():
        return start("actor", f"--learner={free_address}", "--envs=2", "--allow-module=tasks")

    address_of(learner)
    first = add_actor()
    wait_for(lambda: latest(out, "steps"))
    expect(rows).to_have_count(1)

    # The page gives the rate of the last five seconds, and the run's count is taken over the same.
    wait_for(lambda: latest(out, "seconds") > 8)
    shown, seconds = page.evaluate(SPEED_AND_TIME)
    lines = [each for each in progress(out) if int(each["seconds"]) <= seconds][-6:]
    frames, seconds = (lines[-1][key] - lines[0][key] for key in ("frames", "seconds"))
    assert shown == pytest.approx(frames / seconds, rel=0.05)
    second = add_actor()
    expect(rows).to_have_count(2)

    learner.signal(signal.SIGKILL)
    expect(state).to_have_text("Cannot be reached")
    start("resume", out, "--allow-module=tasks", "--allow-module=instruments")
    expect(state).to_have_text("Running")
    expect(page.locator("#tiles")).to_contain_text("1 resume")

    for actor in (first, second):
        actor.signal(signal.SIGINT)
    expect(state).to_have_text("Stalled")
    expect(page.locator("#sentence")).to_contain_text("No actor is connected")
