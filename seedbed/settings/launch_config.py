"""The flags that say where and how a run is launched. They are not part of config.toml."""

from dataclasses import dataclass

from seedbed.settings.ray_flag import require_ray_address
from seedbed_protos.address import Address
from seedbed_protos.security import require_protected
from seedbed_protos.settings import SettingError, setting

_DEFAULT_ADDRESSES = {
    "train": ("127.0.0.1:0", "127.0.0.1:0"),
    "learner": ("127.0.0.1:50051", "127.0.0.1:9464"),
}
# `resume` takes these from the run folder.
REMEMBERED = ("listen", "metrics", "allow_unauthenticated", "ray", "log")


@dataclass(frozen=True)
class LaunchConfig:
    out: str | None = setting(None, "The run folder; by default a new one under runs/.")
    resume: bool = setting(False, "Go on with the run in --out, or start one if there is none.")
    config: str | None = setting(None, "A TOML file of settings, such as a run's config.toml.")
    preset: str | None = setting(None, "The preset; by default, that for the kind of environment.")
    start_from: str | None = setting(
        None, "Begin with the weights and the settings of this policy folder or run."
    )
    listen: str | None = setting(
        None, "HOST:PORT for actors (train: a free port on loopback; learner: 127.0.0.1:50051)."
    )
    metrics: str | None = setting(
        None,
        "HOST:PORT of the run's dashboard, and for Prometheus (train: a free port on loopback; "
        "learner: 127.0.0.1:9464).",
    )
    allow_unauthenticated: bool = setting(False, "Listen beyond loopback without SEEDBED_TOKEN.")
    allow_module: tuple[str, ...] = setting((), "Modules that a stored run or policy may import.")
    ray: str | None = setting(
        None,
        "Run the actors on Ray: local (starts one), auto or the head's HOST:PORT. "
        "With it, --actors auto adjusts their number during the run.",
    )
    log: tuple[str, ...] | None = setting(
        None, "Also send the metrics, the settings and the final policy to wandb, mlflow or both."
    )
    debug: bool = setting(
        False,
        "Run environments, inference and training on one thread of this process, with plain "
        "output and no time-outs, so that breakpoint() works in them.",
    )

    def __post_init__(self) -> None:
        if self.ray is not None:
            require_ray_address(self.ray)

    def addresses(self, command: str) -> tuple[Address, Address]:
        """For actors, and for the dashboard and Prometheus."""
        listen, metrics = _DEFAULT_ADDRESSES[command]
        address = Address.parse(self.listen or listen, "--listen")
        metrics_address = Address.parse(self.metrics or metrics, "--metrics")
        for each in (address, metrics_address):
            require_protected(each, self.allow_unauthenticated)
        return address, metrics_address


@dataclass(frozen=True)
class ReplayLaunchConfig:
    """The part of [replay] that says where its shards are."""

    addresses: tuple[str, ...] = setting(
        (), "HOST:PORT of each `seedbed replay`, in place of shards in the learner."
    )
    on_ray: bool = setting(False, "Run the --replay.shards on the cluster that --ray names.")

    def __post_init__(self) -> None:
        if self.addresses and self.on_ray:
            raise SettingError("Give only one of --replay.addresses and --replay.on-ray.")
        for address in self.addresses:
            Address.parse(address, "--replay.addresses")
            if self.addresses.count(address) > 1:
                raise SettingError(f"--replay.addresses names {address} twice.")
