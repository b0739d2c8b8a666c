"""Statistics over tasks and seeds (Agarwal et al., arXiv 2108.13264).

Scores are one array for each task, float64 [..., its runs], so tasks may differ in their number of
runs. Leading axes are those of the bootstrap, and every statistic keeps them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from seedbed.evaluation.reference_scores import ATARI_5_WEIGHTS

Scores = Sequence[np.ndarray]
# Resampling two runs gives only three different means.
LEAST_SEEDS = 3
_REPLICATES = 10_000
_AT_ONCE = 500


def interquartile_mean(scores: Scores) -> np.ndarray:
    pooled = np.sort(np.concatenate(scores, -1))
    count = pooled.shape[-1]
    return pooled[..., count // 4 : count - count // 4].mean(-1)


def median(scores: Scores) -> np.ndarray:
    return np.median(_task_means(scores), -1)


def mean(scores: Scores) -> np.ndarray:
    return _task_means(scores).mean(-1)


def optimality_gap(scores: Scores) -> np.ndarray:
    return 1 - np.concatenate(scores, -1).clip(max=1).mean(-1)


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """[..., thresholds]: the share of all runs that score above each."""
    return (np.concatenate(scores, -1)[..., None, :] > thresholds[:, None]).mean(-1)


def probability_of_improvement(scores: Scores, others: Scores) -> np.ndarray:
    """The chance that a run beats one of the others on a task drawn at random. A tie is a half."""
    chances = [
        (1 + np.sign(own[..., :, None] - other[..., None, :]).mean((-2, -1))) / 2
        for own, other in zip(scores, others, strict=True)
    ]
    return np.mean(chances, 0)


def atari_5_estimate(scores: Scores) -> np.ndarray:
    """The median over 57 games, from human-normalised scores in the order of ATARI_5_WEIGHTS."""
    logarithms = np.log10(1 + 100 * _task_means(scores).clip(min=0))
    return (10 ** (logarithms @ np.array(list(ATARI_5_WEIGHTS.values()))) - 1) / 100


def estimate(
    statistic: Callable[..., np.ndarray], *samples: Scores, replicates: int = _REPLICATES
) -> dict[str, Any]:
    """The statistic's value, and its 95% confidence interval by stratified bootstrap."""
    result = {"value": statistic(*samples).tolist(), "interval": None}
    if min(len(runs) for scores in samples for runs in scores) >= LEAST_SEEDS:
        generator = np.random.default_rng(0)
        resampled = [
            statistic(*(_resampled(scores, generator) for scores in samples))
            for _ in range(0, replicates, _AT_ONCE)
        ]
        result["interval"] = np.percentile(np.concatenate(resampled), [2.5, 97.5], 0).tolist()
    return result


def complement(chance: dict[str, Any]) -> dict[str, Any]:
    """The estimate of the opposite event. A bootstrap of its own would not mirror this one."""
    interval = chance["interval"] and [1 - end for end in reversed(chance["interval"])]
    return {"value": 1 - chance["value"], "interval": interval}


def _resampled(scores: Scores, generator: np.random.Generator) -> Scores:
    return [generator.choice(runs, (_AT_ONCE, len(runs))) for runs in scores]


def _task_means(scores: Scores) -> np.ndarray:
    return np.stack([runs.mean(-1) for runs in scores], -1)
