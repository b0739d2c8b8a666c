"""Stable-Baselines3: w1 DQN Pong, w2 PPO Pong, w3 solve CartPole, w4 PPO CartPole, w5 SAC."""

import argparse
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack

from measure import Meter, make_parser


class Native(VecEnv):
    """A native Gymnasium vector env as a VecEnv. For timing only: it drops final observations."""

    def __init__(self, env: gym.vector.VectorEnv) -> None:
        self.env = env
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> np.ndarray:
        return self.env.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        obs, reward, terminated, truncated, _ = self.env.step(self.actions)
        return obs, reward, terminated | truncated, [{} for _ in range(self.num_envs)]

    def close(self) -> None:
        self.env.close()

    def get_attr(self, *_: Any, **__: Any) -> list[None]:
        return [None] * self.num_envs

    set_attr = env_method = env_is_wrapped = get_attr


class Tick(BaseCallback):
    def __init__(self, meter: Meter) -> None:
        super().__init__()
        self.meter = meter
        self.running = True

    def _on_rollout_end(self) -> None:
        self.running = self.meter.tick(self.num_timesteps)

    def _on_step(self) -> bool:
        if self.meter.args.workload != "w3":
            return self.running
        for info in self.locals["infos"]:
            if "episode" in info:
                self.meter.episode(info["episode"]["r"])
        return self.meter.tick(self.num_timesteps)


def make_env(args: argparse.Namespace) -> VecEnv:
    cls = SubprocVecEnv if args.vec == "subproc" else DummyVecEnv
    if args.workload == "w4":
        if args.vec == "native":
            return Native(gym.make_vec("CartPole-v1", args.envs, "vector_entry_point"))
        return make_vec_env("CartPole-v1", args.envs, vec_env_cls=cls)
    if args.vec == "native":
        from ale_py.vector_env import AtariVectorEnv

        return Native(AtariVectorEnv("pong", args.envs, num_threads=2))
    env = make_atari_env("ale_py:PongNoFrameskip-v4", args.envs, vec_env_cls=cls)
    return VecFrameStack(env, 4)


def make_sac(algorithm: type[BaseAlgorithm]) -> BaseAlgorithm:
    """w5, for SBX's class too. `gradient_steps` counts for each step of all four environments."""
    return algorithm(
        "MlpPolicy", make_vec_env("HalfCheetah-v5", 4), batch_size=256, learning_starts=100,
        train_freq=1, gradient_steps=4, policy_kwargs={"net_arch": [256, 256]}, device="cpu",
    )  # fmt: skip


def make_model(args: argparse.Namespace) -> tuple[BaseAlgorithm, int]:
    """The model, and the step budget that its schedules are laid over."""
    common: dict[str, Any] = {"device": "cpu"}
    if args.workload == "w5":
        return make_sac(SAC), 10**9
    if args.workload == "w1":
        return DQN(
            "CnnPolicy", make_env(args), buffer_size=100_000, learning_starts=500, batch_size=32,
            train_freq=32 // args.envs, gradient_steps=1, exploration_initial_eps=0.05,
            exploration_final_eps=0.05, optimize_memory_usage=True,
            replay_buffer_kwargs={"handle_timeout_termination": False}, **common,
        ), 10**9  # fmt: skip
    if args.workload in ("w2", "w4"):
        return PPO(
            "CnnPolicy" if args.workload == "w2" else "MlpPolicy", make_env(args), n_epochs=1,
            n_steps=args.rollout, batch_size=args.batch, **common,
        ), 10**9  # fmt: skip
    if args.algo == "ppo":  # w3 uses RL Zoo's CartPole-v1 settings
        return PPO(
            "MlpPolicy", make_vec_env("CartPole-v1", 8), n_steps=32, batch_size=256, n_epochs=20,
            gae_lambda=0.8, gamma=0.98, learning_rate=lambda left: 1e-3 * left,
            clip_range=lambda left: 0.2 * left, seed=args.seed, **common,
        ), 100_000  # fmt: skip
    return DQN(  # the Zoo stops at 50k steps; this goes on, with the same 8k-step exploration
        "MlpPolicy", "CartPole-v1", learning_rate=2.3e-3, batch_size=64, buffer_size=100_000,
        learning_starts=1000, target_update_interval=10, train_freq=256, gradient_steps=128,
        exploration_fraction=0.008, exploration_final_eps=0.04,
        policy_kwargs={"net_arch": [256, 256]}, seed=args.seed, **common,
    ), 1_000_000  # fmt: skip


def main() -> None:
    parser = make_parser(__doc__, ["w1", "w2", "w3", "w4", "w5"])
    parser.add_argument("--algo", choices=["ppo", "dqn"], default="ppo", help="w3 only")
    parser.add_argument("--vec", choices=["dummy", "subproc", "native"], default="dummy")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--envs", type=int, default=16)
    parser.add_argument("--rollout", type=int, default=16)
    parser.add_argument("--batch", type=int, default=256)
    args = parser.parse_args()
    meter = Meter("sb3", args)
    torch.set_num_threads(args.threads)
    model, budget = make_model(args)
    model.learn(budget, callback=Tick(meter))
    extra = {}
    if args.workload == "w1":
        arrays = [a for a in vars(model.replay_buffer).values() if isinstance(a, np.ndarray)]
        extra["replay_bytes_per_transition"] = sum(a.nbytes for a in arrays) // 100_000
    model.get_env().close()
    meter.report(**extra)


if __name__ == "__main__":
    main()
