"""`seedbed dashboard`: shows run folders live in a browser."""

import signal
import sys
import threading
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from seedbed.commands.command_line import CommandLine
from seedbed.dashboard.app import Dashboard
from seedbed.dashboard.board import Board
from seedbed.records.finding import runs_in
from seedbed_learner.storage.run_folder import holds_run
from seedbed_learner.system.http_server import HttpServer
from seedbed_protos.address import Address
from seedbed_protos.settings import SettingError, setting


@dataclass(frozen=True)
class DashboardFlags:
    listen: str = setting("127.0.0.1:0", "HOST:PORT of the page; 0 is a free port.")


def run(line: CommandLine) -> None:
    arguments, flags = line.read(DashboardFlags)
    address = Address.parse(flags.listen, "--listen")
    named = [Path(name) for name in arguments.names]
    for path in named:
        if not path.is_dir():
            problem = "it is a file" if path.exists() else "there is no such folder"
            raise SettingError(f"{path} is not a run or a folder of runs: {problem}.")
    folders = named or [Path("runs")]

    def find() -> list[Path]:
        return list({run.resolve(): run for each in folders for run in runs_in(each)}.values())

    place = ", ".join(map(str, folders))
    board = Board(find, place, overlays=bool(named) and all(map(holds_run, named)))
    with closing(HttpServer(address, Dashboard(board, address), "--listen")) as server:
        if not address.is_loopback:
            print("There is no login: anyone who can reach it sees these runs.", file=sys.stderr)
        if not [run for each in folders for run in runs_in(each, _tell_of_skip)]:
            print(f"There is no run in {place} yet. The page waits for one.", file=sys.stderr)
        # A script's background job starts with SIGINT ignored, and the other servers stop on it.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(f"Dashboard on {server.urls}", flush=True)
        threading.Event().wait()


def _tell_of_skip(path: Path, reason: str) -> None:
    print(f"Skipped {str(path)!r}: {reason}.", file=sys.stderr)
