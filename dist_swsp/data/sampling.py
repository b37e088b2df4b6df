"""The negatives that all samples of a step share."""

import torch
from torch import Tensor

from dist_swsp import keyed
from dist_swsp.settings import Settings


def count_negatives(candidates: int, settings: Settings) -> int:
    return candidates if settings.train.loss == "full_softmax" else settings.train.negatives


def negatives_for(step: int, candidates: int, settings: Settings, device: torch.device) -> Tensor:
    draws = torch.arange(count_negatives(candidates, settings), device=device)
    if settings.train.loss == "full_softmax":
        return draws
    return keyed.integers(keyed.key(settings.seed, "negatives", step), draws, candidates)
