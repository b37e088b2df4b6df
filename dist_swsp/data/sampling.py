"""The negatives that all samples of a step share."""

import numpy as np
import torch
from torch import Tensor

from dist_swsp import keyed
from dist_swsp.batch import to_device
from dist_swsp.settings import Settings

RESOLUTION = 2**40  # of a draw between 0 and 1


def count_negatives(candidates: int, settings: Settings) -> int:
    return candidates if settings.train.loss == "full_softmax" else settings.train.negatives


def negatives_for(step: int, candidates: int, settings: Settings, device: torch.device) -> Tensor:
    """Drawn uniformly."""
    draws = torch.arange(count_negatives(candidates, settings), device=device)
    if settings.train.loss == "full_softmax":
        return draws
    return keyed.integers(keyed.key(settings.seed, "negatives", step), draws, candidates)


class Sampler:
    """Draws candidates, on the host, by how often each is a target in training. If they are few, it takes all."""

    def __init__(self, counts: np.ndarray, settings: Settings) -> None:
        self.settings, weights = settings, (counts + 1.0) ** settings.train.popularity
        few = bool(settings.train.popularity) and len(counts) <= settings.train.negatives
        self.exhaustive = few or settings.train.loss == "full_softmax"
        self.uniform = self.exhaustive or not settings.train.popularity
        self.bounds = weights.cumsum() / weights.sum()
        self.log_odds = np.log(weights / weights.mean()).astype(np.float32)

    def draw(self, step: int) -> np.ndarray:
        """One from each of some equally likely stretches of the candidates, which varies less than free draws."""
        if self.exhaustive:
            return np.arange(len(self.bounds))
        if self.uniform:
            return negatives_for(step, len(self.bounds), self.settings, torch.device("cpu")).numpy()
        stretches = torch.arange(self.settings.train.negatives)
        within = keyed.integers(keyed.key(self.settings.seed, "negatives", step), stretches, RESOLUTION).numpy()
        return self.bounds[:-1].searchsorted((stretches.numpy() + within / RESOLUTION) / len(stretches))

    def odds(self, targets: np.ndarray, negatives: np.ndarray, device: torch.device) -> tuple[Tensor, ...]:
        """The logarithms of their odds of being drawn. Softmax must allow for them, or it learns to shun the common."""
        if self.uniform or self.settings.train.loss != "softmax":
            return ()
        return to_device(self.log_odds[targets], device), to_device(self.log_odds[negatives], device)
