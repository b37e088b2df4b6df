"""Losses. Each takes the target's score [B], the negatives' [B, C] and which of those are valid, and gives [B]."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional as F

from dist_swsp.config.settings import TrainSettings
from dist_swsp.core.errors import UserError
from dist_swsp.ops.negatives import logsumexp, mean_excess, mean_softplus


def logistic(target_B: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """Equation 14 of the paper, averaged over the target and its negatives."""
    count_B = valid_BC.sum(1)
    return (F.softplus(-target_B) + count_B * mean_softplus(negatives_BC, valid_BC, 0.0)) / (1 + count_B)


def adversarial(target_B: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """The negatives weigh as much as the target in all, and the harder ones more (Sun et al. 2019)."""
    return F.softplus(-target_B) + mean_softplus(negatives_BC, valid_BC, settings.temperature)


def softmax(target_B: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """Cross-entropy. It is the full softmax when the negatives are all candidates."""
    return F.softplus(logsumexp(negatives_BC, valid_BC) - target_B)


def hinge(target_B: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """Equation 16 of the paper with its sign put right, averaged over the negatives."""
    excess_BC = (negatives_BC + (settings.margin - target_B)[:, None]).relu()
    return (excess_BC * valid_BC).sum(1) / valid_BC.sum(1).clamp_min(1)


def margin(target_B: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """StarSpace's: the hinge, averaged over the negatives that violate it, so that the last few still count."""
    return mean_excess(negatives_BC, target_B - settings.margin, valid_BC)


def bpr(target_B: Tensor, negatives_BC: Tensor, valid_BC: Tensor, settings: TrainSettings) -> Tensor:
    """Bayesian personalised ranking (Rendle et al. 2009), averaged over the negatives."""
    return mean_softplus(negatives_BC - target_B[:, None], valid_BC, 0.0)


def self_loss(target_B: Tensor, self_score_B: Tensor, settings: TrainSettings) -> Tensor:
    """Of a query as its own answer. The logistic losses set a bar at zero, and the others at the target's score."""
    return F.softplus(self_score_B if settings.loss in ("adversarial", "logistic") else self_score_B - target_B)


LOSSES: dict[str, Callable[[Tensor, Tensor, Tensor, TrainSettings], Tensor]] = {
    "logistic": logistic,
    "adversarial": adversarial,
    "hinge": hinge,
    "margin": margin,
    "bpr": bpr,
    "softmax": softmax,
    "full_softmax": softmax,
}


def loss_named(name: str) -> Callable[[Tensor, Tensor, Tensor, TrainSettings], Tensor]:
    if name not in LOSSES:
        raise UserError(f"Invalid setting: train.loss={name!r} is not one of {', '.join(map(repr, LOSSES))}.")
    return LOSSES[name]
