"""Names the addresses beyond loopback that a folder supplies, and asks before they are used.

A folder may be someone else's. It supplies addresses by launch.json, or by a file of its that
--config names. Seedbed's other files may hold none.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from seedbed.launch_records import read_record, write_record
from seedbed.settings.launch_config import REMEMBERED, LaunchConfig, ReplayLaunchConfig
from seedbed.settings.layers import Layer, dotted, normalised
from seedbed.settings.values import flag
from seedbed_protos.address import Address
from seedbed_protos.settings import SettingError

_SIGNS_OF_OUR_FOLDERS = ("launch.json", "policy.json", "suite.json", "sweep.json")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_MAX_ADDRESS_LENGTH = 300  # a host's name has at most 253 characters
_EFFECTS = {
    "listen": "listens there for actors",
    "metrics": "serves its metrics there",
    "replay.addresses": "sends SEEDBED_TOKEN and the replay there",
    "ray": "joins that cluster, which gets SEEDBED_TOKEN and can run code here",
    "log": "sends the run's settings, metrics and policy to your account there",
    "allow_unauthenticated": "lets anyone in, unless SEEDBED_TOKEN is set",
}


class _Use(NamedTuple):
    key: str
    value: str = ""

    def __str__(self) -> str:
        # In ASCII, so that no letter can pass for another.
        return f"{flag(self.key)} {ascii(self.value)[1:-1]}".rstrip()


def remembered_flags(stored: Layer) -> Layer:
    """Nothing else is taken on the folder's word, least of all which modules to import."""
    kept = normalised(
        {key: stored[key] for key in (*REMEMBERED, "actors", "replay") if key in stored}
    )
    for key, value in dotted(kept).items():
        for each in value if isinstance(value, list) else [value]:
            _require_plain(f"{key}={each}", "launch.json")
    return kept


def confirm_addresses(
    folder: Path,
    launch: LaunchConfig,
    shards: ReplayLaunchConfig,
    own: Layer,
    remembered: Layer,
    is_new: bool = False,
) -> None:
    """`own` are the flags that the user has just given, and `remembered` those of launch.json."""
    uses = list(_uses(launch, shards))
    is_config_supplied = launch.config is not None and any(
        (Path(launch.config).parent / name).exists() for name in _SIGNS_OF_OUR_FOLDERS
    )
    supplied = [
        use
        for use in uses
        if use.key not in dotted(normalised(own))
        and (is_config_supplied or use.key in dotted(remembered))
    ]
    known = set() if is_new else read_record(folder)
    chosen = {str(use) for use in uses if use not in supplied}
    # Without an address beyond loopback, the opt-out has nothing to open.
    if supplied and any(use.value for use in uses):
        sources = [str(folder)] * bool(remembered) + [str(launch.config)] * is_config_supplied
        notice = _notice(sources, supplied)
        print(notice, file=sys.stderr, flush=True)
        if not known.issuperset(map(str, supplied)) and _is_at_terminal():
            _require_yes(notice, len(supplied))
            chosen.update(map(str, supplied))
    if is_new or not known.issuperset(chosen):
        write_record(folder, known | chosen)


def _uses(launch: LaunchConfig, shards: ReplayLaunchConfig) -> Iterator[_Use]:
    addresses = [("replay.addresses", address) for address in shards.addresses]
    for key, address in [*addresses, ("listen", launch.listen), ("metrics", launch.metrics)]:
        if address and not _is_plainly_loopback(address):
            yield _Use(key, address)
    # Even a head on loopback may have nodes elsewhere.
    if launch.ray and launch.ray != "local":
        yield _Use("ray", launch.ray)
    for name in launch.log or ():
        yield _Use("log", name)
    if launch.allow_unauthenticated:
        yield _Use("allow_unauthenticated")


def _is_plainly_loopback(text: str) -> bool:
    """gRPC is given the text itself, and may read an unusual spelling in another way."""
    address = Address.parse(text, "An address")
    return address.is_loopback and str(address) == text and "%" not in text


def _notice(sources: list[str], uses: list[_Use]) -> str:
    source = " and ".join(sources)
    if _CONTROL_CHARACTER.search(source):  # later lines show it too, and could erase these
        raise SettingError(f"The path {source!a} has a control character; rename it.")
    for use in uses:
        _require_plain(use.value, source)
    lines = [f"  {use}: {_EFFECTS[use.key]}" for use in uses]
    return "\n".join([f"These come from {source!a}, and reach beyond loopback:", *lines])


def _require_plain(text: str, source: str) -> None:
    if not text.isprintable() or " " in text or len(text) > _MAX_ADDRESS_LENGTH:
        raise SettingError(
            f"{source} holds {text!a:.80}, which Seedbed did not write: no address has spaces or "
            "control characters, or is so long. Correct that file."
        )


def _is_at_terminal() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    try:  # a job in the background would be stopped if it read
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # in a session of its own, as under torchrun
        return True


def _require_yes(notice: str, count: int) -> None:
    question = f"You are not known to have launched this run. Use the {count} above? [y/N] "
    print(question, end="", file=sys.stderr, flush=True)
    if not sys.stderr.isatty():
        with suppress(OSError):
            os.write(sys.stdin.fileno(), f"{notice}\n{question}".encode())
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise SettingError(
            "Nothing was started. A flag replaces what a folder says, as in --listen 127.0.0.1:0, "
            "--replay.shards 1, --ray none or --log none."
        )
