"""Starts a rank's membership, and ends it."""

import json
import time

import safetensors.torch

from seedbed_learner import compute
from seedbed_learner.core import Core
from seedbed_learner.storage import trees
from seedbed_learner.team.collective import Collective, TeamError
from seedbed_learner.team.doorman import Doorman
from seedbed_learner.team.member import Member
from seedbed_protos.spec import EnvSpec

_WAITING_SECONDS = 0.05


class Team:
    """The thread that talks to the other ranks, and that trains."""

    def __init__(self, collective: Collective, core: Core, advertised: str) -> None:
        """`advertised` is where rank 0 should send actors for this rank."""
        self._collective, self._core, self._stop = collective, core, core.context.stop
        self.member: Member | None = None
        addresses = collective.share(advertised)
        if collective.rank == 0:
            core.service.doorman = Doorman(addresses, self._actor_ids)
        self._thread = self._stop.start_thread("training", self._run)

    def wait_until_all_are_quiet(self) -> None:
        """After this rank has stopped serving. Then the counters are final."""
        while self._thread.is_alive():
            if self.member:
                self.member.is_quiet = True
                if self.member.all_quiet.is_set():
                    break
            time.sleep(_WAITING_SECONDS)
        self._core.listener.call(lambda: None)  # the last news is counted on the loop

    def close(self) -> None:
        """Rank 0 calls it after its last save; the others wait in it until then."""
        self._stop.request("error")
        while self._thread.is_alive():
            if self.member:
                self.member.is_quiet = self.member.is_done = True
            self._thread.join(_WAITING_SECONDS)

    def _actor_ids(self) -> list[list[str]]:
        return [state.actor_ids for state in self.member.states] if self.member else []

    def _run(self) -> None:
        core = self._core
        try:
            compute.use_threads(share=1 / self._collective.size)
            compute.use_device(core.device)
            if not self._wait_for_spaces():
                return
            self._copy_first_agent()
            assert core.engine is not None
            self.member = Member(
                self._collective,
                core.context,
                core.engine,
                core.listener.call_soon,
                core.service.actor_ids,
            )
            self.member.run()
        except TeamError:
            raise
        except Exception as error:
            self._collective.report_failure(error)
            raise

    def _wait_for_spaces(self) -> bool:
        """False if the run stops before rank 0's first handshake."""
        while True:
            has_engine, stop = self._core.engine is not None, self._stop
            if stop.error:
                raise stop.error
            states = self._collective.share([has_engine, stop.reason])
            if reasons := [reason for _, reason in states if reason]:
                stop.request(reasons[0])
                return False
            if states[0][0]:
                return True
            time.sleep(_WAITING_SECONDS)

    def _copy_first_agent(self) -> None:
        """Rank 0's, new or resumed, with its optimiser and its counters."""
        core, collective, message = self._core, self._collective, b""
        counters = core.context.counters
        if collective.rank == 0 and core.engine:
            tree, tensors = trees.split(core.engine.agent.state_dict())
            header = [core.engine.spec.to_json(), counters.steps, counters.updates, tree]
            message = json.dumps(header).encode() + b"\n" + safetensors.torch.save(tensors)
        text, _, data = collective.exchange([message] * collective.size)[0].partition(b"\n")
        if collective.rank:
            spec, counters.steps, counters.updates, tree = json.loads(text)
            state = trees.merge(tree, safetensors.torch.load(data))
            core.restore = lambda agent: agent.load_state_dict(state)
            core.listener.call(lambda: core.engine_for(EnvSpec.from_json(spec)))
        collective.share(None)  # all are built, or one says why not
