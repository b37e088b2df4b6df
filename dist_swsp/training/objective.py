"""Computes the loss of a step from the model's scores."""

from typing import NamedTuple

from torch import Tensor

from dist_swsp.config.settings import TrainSettings
from dist_swsp.core.batch import Batch
from dist_swsp.model.gate import imbalance
from dist_swsp.model.losses import loss_named
from dist_swsp.model.switch import Scores, SwitchSpaces


class Objective(NamedTuple):
    """What a rank differentiates."""

    loss: Tensor  # this rank's term of the global loss
    balance: Tensor  # of the global batch, before its weight. Each rank's term has an equal share of its value


def objective(scores: Scores, batch: Batch, model: SwitchSpaces, settings: TrainSettings) -> Objective:
    """Compute the loss of this rank's samples. All ranks must call it together."""
    group, criterion = model.group, loss_named(settings.loss)
    target_B, negatives_BC = scores.target_B, scores.negatives_BC
    if settings.scale != 1 and "scale" in criterion.reads:
        target_B, negatives_BC = settings.scale * target_B, settings.scale * negatives_BC
    if batch.log_odds:
        target_B, negatives_BC = target_B - batch.log_odds[0], negatives_BC - batch.log_odds[1]
    losses_B = criterion(target_B, negatives_BC, batch.valid, settings)
    if scores.self_score_B is not None and batch.irreflexive is not None:
        weights_B = settings.self_negative * batch.irreflexive.float()
        losses_B = losses_B + weights_B * criterion.of_self(scores.target_B, scores.self_score_B)
    loss = (losses_B if batch.weights is None else losses_B * batch.weights).sum()
    if settings.regularization or batch.asks_relations:
        loss = loss + sum(penalty(settings) for penalty in scores.penalties)
    loss = loss / batch.size
    if not model.gated:
        return Objective(loss, loss.new_zeros(()))
    balance = imbalance(group.sum(scores.routing.totals_2N)).sum()
    share = balance if group.size == 1 else balance.sub(balance.detach(), alpha=1 - 1 / group.size)
    return Objective(loss.add(share, alpha=settings.balance), balance.detach())
