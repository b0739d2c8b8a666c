"""`seedbed report`: curves and statistics of runs, as an HTML page or as JSON."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seedbed.commands.command_line import CommandLine
from seedbed.commands.output import reserved_stdout
from seedbed.evaluation.reference_scores import read_references
from seedbed.records.finding import find_runs
from seedbed.report.figures import figures_of
from seedbed.report.runs import read_run
from seedbed_learner.storage.files import replacing
from seedbed_protos.settings import SettingError, setting

_PAGE = "report.html"


@dataclass(frozen=True)
class ReportFlags:
    out: str | None = setting(None, f"The page: {_PAGE} by default, or none with --json.")
    json: bool = setting(False, "Print the figures as one JSON object.")
    references: str | None = setting(
        None, "A CSV file with the columns env, low and high: the returns that count as 0 and 1."
    )


def run(line: CommandLine) -> None:
    arguments, flags = line.read(ReportFlags)
    if not arguments.names:
        raise SettingError(f"Name one or more runs, or folders that hold runs; {line.usage}")
    if flags.out and not flags.out.lower().endswith((".html", ".htm")):
        raise SettingError(f"--out takes a file that ends in .html, not {flags.out}.")
    with reserved_stdout(line.owns_process) as stdout:
        figures = _report(arguments.names, flags)
        if flags.json:
            print(json.dumps(figures), file=stdout)


def _report(names: list[str], flags: ReportFlags) -> dict[str, Any]:
    references = read_references(Path(flags.references)) if flags.references else {}
    skipped: dict[Path, str] = {}
    runs = [read_run(path) for path in find_runs(map(Path, names), skipped.__setitem__)]
    figures = figures_of(runs, references, [f"{path} ({why})" for path, why in skipped.items()])
    known = {*figures["tasks"], *(task["env"] for task in figures["tasks"].values())}
    if flags.references and not known & references.keys():
        raise SettingError(f"{flags.references} names none of {', '.join(sorted(known))}.")
    if flags.out or not flags.json:
        from seedbed.report.page import render

        page = Path(flags.out or _PAGE)
        with replacing(page) as partial:
            partial.write_text(render(figures), "utf-8", "backslashreplace")
        print(*figures["notes"], f"Wrote {page}.", sep="\n", file=sys.stderr)
    return figures
