"""Agents that check or disturb the system, where a real one would learn."""

import hashlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import seedbed
from seedbed_learner.agents.dqn import DQN
from seedbed_learner.agents.ppo import PPO
from seedbed_learner.agents.sac import SAC
from seedbed_learner.agents.vtrace import VTrace
from tasks import Ledger


class Idle(seedbed.Agent):
    """Acts at random and learns nothing, unless its `trouble` gets in the way."""

    @dataclass(frozen=True)
    class Config(seedbed.AgentConfig):
        trouble: str = seedbed.setting("", "What goes wrong, and where.")

    def __init__(self, config, spec, device):
        super().__init__(config, spec, device)
        self.network = torch.nn.Linear(1, 1)

    @classmethod
    def data(cls, config):
        return seedbed.WindowReplay()

    def act(self, network, acting):
        if acting.steps > 200:
            self._suffer("evaluation" if acting.greedy else "act")
        return seedbed.Decision(torch.randint(2, acting.spread.shape))

    def update(self, batch, steps):
        self._suffer("update")
        if self.config.trouble == "nan weights":
            self.network.bias.data.fill_(float("nan"))
        return seedbed.Update({"loss": float("nan") if self.config.trouble == "nan" else 0.0})

    def _suffer(self, place):
        if self.config.trouble == f"raise in {place}":
            raise RuntimeError(f"a bug in {place}")
        if self.config.trouble == f"hang in {place}":
            print("stuck", flush=True)
            time.sleep(3_600)
        if self.config.trouble == f"slow {place}":
            time.sleep(0.02)


class Auditor(Idle):
    """Works out every window of Ledger from its first row alone, and raises if one differs."""

    N_STEP, STACK = 4, 3

    @classmethod
    def data(cls, config):
        return seedbed.WindowReplay(cls.N_STEP)

    def act(self, network, acting):
        return seedbed.Decision(acting.inputs.observation["tag"][:, -2:].long().sum(1) % 3)

    def update(self, batch, steps):
        short = 0
        for item in range(len(batch.action)):
            key, start = batch.observation["tag"][item, -2:].long().tolist()
            next_key, end = batch.next_observation["tag"][item, -2:].long().tolist()
            full_end = min(start + self.N_STEP, Ledger.length(key))
            assert next_key == key
            assert start < end <= full_end
            short += end < full_end  # only where an actor has left
            assert batch.action[item] == (key + start) % 3
            assert np.array_equal(batch.observation["image"][item], self._stack(key, start))
            assert np.array_equal(batch.next_observation["image"][item], self._stack(key, end))
            powers = self.config.discount ** np.arange(end - start + 1)
            rewards = [Ledger.reward(key, time) for time in range(start + 1, end + 1)]
            assert np.isclose(batch.reward[item].item(), rewards @ powers[:-1], atol=1e-5)
            has_ended = end == Ledger.length(key) and Ledger.terminates(key)
            assert np.isclose(batch.discount[item].item(), 0 if has_ended else powers[-1])
        self.short = getattr(self, "short", 0) + short
        return seedbed.Update({"short_windows": self.short}, torch.rand(len(batch.action)))

    def _stack(self, key, time):
        times = range(time - self.STACK + 1, time + 1)
        return np.concatenate([Ledger.image(key, each) * (each >= 0) for each in times])


class UnrollAuditor(Auditor):
    """As Auditor, for unrolls. A lane's state is its last tag, and `act` records each row's."""

    @dataclass(frozen=True)
    class Config(Idle.Config):
        buffer: str = seedbed.setting("replay", "replay, queue or rounds")

    state_size = 2

    def __init__(self, config, spec, device):
        super().__init__(config, spec, device)
        self.network.register_buffer("updates", torch.zeros(()))

    @classmethod
    def data(cls, config):
        kinds = {"replay": seedbed.UnrollReplay(), "queue": seedbed.Queue()}
        return kinds.get(config.buffer, seedbed.Rounds())

    def act(self, network, acting):
        tag = acting.inputs.observation["tag"][:, -2:]
        assert torch.equal(acting.state, self._state_before(tag))
        extras = {"tag": tag.clone(), "updates": network.updates.expand(len(tag)).clone()}
        return seedbed.Decision(super().act(network, acting).action, tag.clone(), extras)

    def update(self, batch, steps):
        inputs, tags = batch.inputs, batch.inputs.observation["tag"][..., -2:]
        assert batch.valid.any()
        assert torch.equal(batch.state, self._state_before(tags[0]))
        for row, item in batch.valid.nonzero().tolist():
            key, time = tags[row, item].long().tolist()
            for later in (0, 1):
                assert batch.extras["tag"][row + later, item].tolist() == [key, time + later]
                image = inputs.observation["image"][row + later, item]
                assert np.array_equal(image, self._stack(key, time + later))
            assert batch.action[row, item] == (key + time) % 3
            assert inputs.reward[row + 1, item] == Ledger.reward(key, time + 1)
            has_ended = time + 1 == Ledger.length(key) and Ledger.terminates(key)
            assert batch.ended[row, item] == has_ended
        stale = (batch.extras["updates"][:-1][batch.valid] != self.network.updates).float().mean()
        self.stalest = max(getattr(self, "stalest", 0.0), stale.item())
        self.network.updates += 1
        return seedbed.Update({"largest_stale_share": self.stalest})

    @staticmethod
    def _state_before(tag):
        return (tag - torch.tensor([0, 1])) * (tag[:, 1:] > 0)


class Witnessed:
    """Mixed into an agent: each process logs a digest of its weights before every update."""

    def update(self, batch, steps):
        digest = hashlib.sha256()
        for tensor in self.network.state_dict().values():
            digest.update(tensor.contiguous().numpy().tobytes())
        with Path(os.environ["WITNESS_FOLDER"], f"weights-{os.getpid()}").open("a") as log:
            print(steps, digest.hexdigest(), file=log)
        return super().update(batch, steps)


class WitnessedDQN(Witnessed, DQN):
    pass


class WitnessedVTrace(Witnessed, VTrace):
    pass


class WitnessedPPO(Witnessed, PPO):
    pass


class WitnessedSAC(Witnessed, SAC):
    pass


class Follower(Idle):
    """Fails on every learner but the first."""

    def update(self, batch, steps):
        if torch.distributed.get_rank():
            raise RuntimeError("a bug on the second GPU")
        self.network(torch.ones(1)).backward()
        return seedbed.Update({})


class Homemade(Idle):
    """Has a torch optimiser, a bare parameter, an infinite mask and a setting that may be none."""

    @dataclass(frozen=True)
    class Config(Idle.Config):
        clip: float | None = seedbed.setting(10.0, "Only reported.")

    def __init__(self, config, spec, device):
        super().__init__(config, spec, device)
        self.network.register_buffer("mask", torch.full((2,), -torch.inf))
        self.temperature = torch.nn.Parameter(torch.zeros(()))
        self.optimiser = torch.optim.SGD([self.temperature], lr=config.learning_rate)

    def update(self, batch, steps):
        self.optimiser.zero_grad()
        (-self.temperature).backward()
        self.optimiser.step()
        return seedbed.Update(
            {"temperature": self.temperature.item(), "clips": self.config.clip is not None}
        )


class WitnessedCritics(Idle):
    """Trains parts that are no attributes of its own, on other numbers on each learner."""

    def __init__(self, config, spec, device):
        super().__init__(config, spec, device)
        self.critics = [torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)]
        self.log_alpha = torch.randn(1, requires_grad=True)
        self.trained = [*torch.nn.ModuleList(self.critics).parameters(), self.log_alpha]
        self.optimiser = torch.optim.SGD(self.trained, lr=0.1)
        self.updates = 0

    def update(self, batch, steps):
        with Path(os.environ["WITNESS_FOLDER"], f"weights-{os.getpid()}").open("a") as log:
            print([each.item() for each in self.trained], file=log)
        self.optimiser.zero_grad()
        sum(each.sum() * torch.rand(()) for each in self.trained).backward()
        self.optimiser.step()
        self.updates += 1
        return seedbed.Update({})


class Explorer(Idle):
    """Each process logs the values of `Acting.spread` that it meets."""

    def act(self, network, acting):
        with Path(os.environ["WITNESS_FOLDER"], f"weights-{os.getpid()}").open("a") as log:
            print(*acting.spread.tolist(), sep="\n", file=log)
        return super().act(network, acting)


class Drifter(Idle):
    """Changes its weights without a backward pass, and so differently on each learner."""

    def update(self, batch, steps):
        self.network.bias.data += torch.rand(1)
        return seedbed.Update({})


class Untyped(Idle):
    @dataclass(frozen=True)
    class Config(seedbed.AgentConfig):
        folder: Path = seedbed.setting(Path(), "No flag can give this.")
