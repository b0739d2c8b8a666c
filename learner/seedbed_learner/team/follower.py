"""The life of every rank but the first: it serves and trains, and leaves the rest to rank 0."""

from contextlib import closing

import torch

from seedbed_learner.context import Context
from seedbed_learner.core import Core
from seedbed_learner.team.collective import Collective
from seedbed_learner.team.team import Team
from seedbed_protos.address import Address

_POLL_SECONDS = 1.0


def follow(
    collective: Collective,
    context: Context,
    device: torch.device,
    listen: Address,
    public_host: str,
) -> None:
    """`public_host` is how actors reach this machine; "" if it is rank 0's."""
    core, stop = Core(context, device, None, lambda agent: None, lambda engine: None), context.stop
    try:
        core.listen(listen)
    except Exception as error:
        collective.report_failure(error)
        raise
    advertised = str(Address(public_host, core.listener.address.port))
    with stop.on_signals(), closing(core), closing(Team(collective, core, advertised)):
        while not stop.wait(_POLL_SECONDS):
            pass
        core.stop_serving()
    if stop.error:
        raise stop.error
