"""Hooks that end a test run by naming what it skipped, and that can count a skip as a failure."""

from collections import Counter, defaultdict

import pytest

from programs import NOT_INSTALLED


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail if any test is skipped.")


def pytest_sessionfinish(session):
    config = session.config
    if config.getoption("no_skips") and _skipped(config):
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


@pytest.hookimpl(wrapper=True, tryfirst=True)  # outermost, so that it follows the list of failures
def pytest_terminal_summary(terminalreporter, config):
    result = yield
    skipped = _skipped(config)
    if skipped:
        terminalreporter.section("skipped")
    for reason, files in sorted(skipped.items()):
        terminalreporter.line(f"{reason}: {files.total()} in {', '.join(sorted(files))}")
    if any(reason.endswith(NOT_INSTALLED) for reason in skipped):
        command = ".ci/install-programs" + " --slow" * (f"firefox-esr {NOT_INSTALLED}" in skipped)
        terminalreporter.line(f"On Debian 12, this installs those programs: {command}")
    if skipped and config.getoption("no_skips"):
        terminalreporter.line("FAILED: --no-skips allows no skipped test.", red=True)
    return result


def _skipped(config):
    """By reason, the skips in each file. A whole module and an expected failure count too."""
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    skipped = defaultdict(Counter)
    for report in stats.get("skipped", []):
        skipped[report.longrepr[2].removeprefix("Skipped: ")][report.fspath] += 1
    for report in stats.get("xfailed", []):
        skipped["expected to fail"][report.fspath] += 1
    return skipped
