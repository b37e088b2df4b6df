"""Computes the loss of a step from the model's scores."""

from typing import NamedTuple

import torch
from torch import Tensor

from dist_swsp.config.settings import TrainSettings
from dist_swsp.core.batch import Batch
from dist_swsp.model.gate import imbalance
from dist_swsp.model.losses import Loss, loss_named
from dist_swsp.model.switch import Proposal, Scores, SwitchSpaces
from dist_swsp.ops import keyed
from dist_swsp.ops.drawing import draw

POINTS = 2**41  # the first index of the random numbers that draw negatives, past those of dropout


class Objective(NamedTuple):
    """What a rank differentiates."""

    loss: Tensor  # this rank's term of the global loss
    balance: Tensor  # of the global batch, before its weight. Each rank's term has an equal share of its value


def objective(scores: Scores | Proposal, batch: Batch, model: SwitchSpaces, settings: TrainSettings) -> Objective:
    """Compute the loss of this rank's samples. All ranks must call it together."""
    group, criterion = model.group, loss_named(settings.loss)
    if isinstance(scores, Proposal):
        scores, losses_B = _focused(scores, batch, criterion, settings)
    else:
        losses_B = _losses(scores, batch, criterion, settings)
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
    if scores.routing.loss is not None:
        return Objective(loss + scores.routing.loss / batch.size, balance)
    share = balance if group.size == 1 else balance.sub(balance.detach(), alpha=1 - 1 / group.size)
    return Objective(loss.add(share, alpha=settings.balance), balance.detach())


def _losses(scores: Scores, batch: Batch, criterion: Loss, settings: TrainSettings) -> Tensor:
    """Return each sample's loss against all of its negatives."""
    target_B, negatives_BC = scores.target_B, scores.negatives_BC
    if settings.scale != 1 and "scale" in criterion.reads:
        target_B, negatives_BC = settings.scale * target_B, settings.scale * negatives_BC
    if batch.log_odds:
        target_B, negatives_BC = target_B - batch.log_odds[0], negatives_BC - batch.log_odds[1]
    return criterion(target_B, negatives_BC, batch.valid, settings)


def _focused(proposal: Proposal, batch: Batch, criterion: Loss, settings: TrainSettings) -> tuple[Scores, Tensor]:
    """Draw a few negatives, and return their scores and losses whose gradient is on average that of `_losses`.

    A softmax gives nearly all of its weight to a few negatives, so drawing by that weight adds little noise. The points
    of the draw are evenly spaced, which adds less than independent ones would. If the final scores differ from the
    proposed ones, as in a grown model, the draws are weighted by how much.
    """
    assert criterion.focused
    scale = settings.scale if "scale" in criterion.reads else 1.0
    sharpness = settings.temperature if "temperature" in criterion.reads else scale
    of_targets, offsets_C = batch.log_odds or (0.0, proposal.negatives_BC.new_zeros(len(batch.negatives)))
    first_B1 = keyed.uniform(batch.noise_key, POINTS + batch.positions, 1)
    points_BH = (first_B1 + torch.arange(1, 2 * batch.focus, 2, device=first_B1.device)) / (2 * batch.focus)
    columns_BH, logsumexp_B = draw(proposal.negatives_BC, batch.valid, offsets_C, sharpness, points_BH)
    scores = proposal.finish(columns_BH)
    rises_BH = sharpness * (scores.negatives_BC - proposal.negatives_BC.gather(1, columns_BH))
    return scores, criterion.focused(scale * scores.target_B - of_targets, scores.negatives_BC, rises_BH, logsumexp_B)
