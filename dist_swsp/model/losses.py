"""Losses. Each takes the target's score [B, 1] and the negatives' [B, C], and gives one number per sample.

A masked negative arrives with the score MASKED, which adds nothing to a loss or its gradient.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.settings import TrainSettings

MASKED = -1e30  # finite, so that a sample whose negatives are all masked gives no NaN


def logistic(target_B1: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """Equation 14 of the paper, averaged over the target and its negatives."""
    return (F.softplus(-target_B1[:, 0]) + F.softplus(negatives_BC).sum(1)) / (1 + valid_BC.sum(1))


def adversarial(target_B1: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """The negatives weigh as much as the target in all, and the harder ones more (Sun et al. 2019)."""
    weights_BC = (settings.temperature * negatives_BC.detach()).softmax(1)
    return F.softplus(-target_B1[:, 0]) + (weights_BC * F.softplus(negatives_BC)).sum(1)


def softmax(target_B1: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """Cross-entropy. It is the full softmax when the negatives are all candidates."""
    return -torch.cat([target_B1, negatives_BC], dim=1).log_softmax(1)[:, 0]


LOSSES: dict[str, Callable[[Tensor, Tensor, Tensor, TrainSettings], Tensor]] = {
    "logistic": logistic,
    "adversarial": adversarial,
    "softmax": softmax,
    "full_softmax": softmax,
}


def sample_losses(scores_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """From scores whose first column is the target's."""
    target_B1, negatives_BC = scores_BC.split([1, valid_BC.shape[1]], dim=1)
    return LOSSES[settings.loss](target_B1, negatives_BC.where(valid_BC, MASKED), valid_BC, settings)
