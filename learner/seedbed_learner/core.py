"""What every learner process has: a port for actors and, once the spaces are known, an engine."""

import logging
import time
from collections.abc import Callable

import torch

from seedbed_learner import compute
from seedbed_learner.agents.catalogue import build_agent, require_fit
from seedbed_learner.agents.interface import Agent
from seedbed_learner.context import WEIGHTS, Context
from seedbed_learner.engine import Engine
from seedbed_learner.listener import Listener
from seedbed_learner.serving.service import ActorService
from seedbed_protos.address import Address
from seedbed_protos.channel import METHOD, SERVICE, ProtocolError
from seedbed_protos.settings import SettingError
from seedbed_protos.spec import EnvSpec

logger = logging.getLogger("seedbed")

_FAREWELL_SECONDS = 10.0


class Core:
    """`restore` gets each new agent, and `on_engine` its engine, on the event loop."""

    def __init__(
        self,
        context: Context,
        device: torch.device,
        spec: EnvSpec | None,
        restore: Callable[[Agent], None],
        on_engine: Callable[[Engine], None],
    ) -> None:
        self.context, self.device, self.spec = context, device, spec
        self.restore, self._on_engine = restore, on_engine
        self.service = ActorService(context, self.engine_for)
        self.engine: Engine | None = None

    def listen(self, address: Address) -> None:
        self.listener = Listener(address, SERVICE, {METHOD: self.service.handler()})

    def engine_for(self, spec: EnvSpec) -> Engine:
        """Called on the event loop, at every handshake."""
        if self.spec and spec != self.spec:
            raise ProtocolError(f"its environment is not this run's: {spec.differences(self.spec)}")
        if self.engine is None:
            context, settings = self.context, self.context.settings
            try:
                require_fit(settings.agent_name, spec)
            except SettingError as error:  # the next actor's environment may well fit
                raise ProtocolError(str(error)) from error
            compute.keep_freed_memory()
            compute.use_threads(compute.SIDE_SHARE / settings.run.learners)
            if settings.run.deterministic:
                compute.make_repeatable(self.device, context.seed(WEIGHTS))
            compute.use_device(self.device)
            torch.manual_seed(context.seed(WEIGHTS))
            agent = build_agent(settings.agent_name, settings.share()[0], spec, self.device)
            self.restore(agent)
            logger.info(f"{settings.agent_name} on {self.device}: {agent.describe()}")
            self.spec, self.engine = spec, Engine(agent, context)
            self._on_engine(self.engine)
        return self.engine

    def stop_serving(self) -> None:
        """Once there is a reason to stop. After this no batch is being served, and none will be."""
        self.listener.stop_reporting_health()
        self.listener.call(self._release_streams)
        self.context.counters.last_step_time = (
            self.context.counters.last_step_time or time.monotonic()
        )

    def close(self) -> None:
        self.context.stop.request("error")  # stands only if the run never got to a reason
        self.stop_serving()
        if self.engine:
            self.engine.stop_training()
            self.engine.close()
        self.listener.close(_FAREWELL_SECONDS)

    def _release_streams(self) -> None:
        self.context.turns.end()
        if self.engine:
            self.engine.dispatcher.wake()
