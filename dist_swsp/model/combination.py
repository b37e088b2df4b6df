"""Combines the spaces' scores into one, by a sum or by the paper's equation 11. Shapes are as in switch.py."""

import torch
from torch import Tensor

from dist_swsp.config.settings import ModelSettings
from dist_swsp.model.gate import Routing


def factors(routing: Routing, settings: ModelSettings) -> Tensor:
    """Return the factors [B, K] of the spaces' scores: the gate's weights, or ones that carry the gate's gradient."""
    if _weighted(settings):
        return routing.weights_BK
    if not routing.logits_BN.requires_grad:
        return torch.ones_like(routing.weights_BK)
    chosen_BK = routing.probabilities().gather(1, routing.spaces_BK)
    return 1 + (chosen_BK - chosen_BK.detach())


def is_sum(settings: ModelSettings) -> bool:
    """Whether the spaces' scores are added, and not combined by logsumexp."""
    return settings.combine == "sum" or settings.k == 1


def combined(scores_BKC: Tensor, routing: Routing, settings: ModelSettings) -> Tensor:
    """Combine each sample's scores in its K spaces into scores [B, C]."""
    if _weighted(settings) and not is_sum(settings):
        return (scores_BKC + routing.log_weights()[:, :, None]).logsumexp(1)
    terms_BKC = scores_BKC * factors(routing, settings)[:, :, None]
    return terms_BKC.sum(1) if is_sum(settings) else terms_BKC.logsumexp(1)


def combined_by_pair(scores_BNC: Tensor, routing: Routing, settings: ModelSettings) -> Tensor:
    """Combine the scores in all N spaces into [B, C], given a routing for each pair of a query and a candidate."""
    active = scores_BNC.mT.flatten(0, 1).gather(1, routing.spaces_BK)
    return combined(active[:, :, None], routing, settings).view(len(scores_BNC), scores_BNC.shape[2])


def _weighted(settings: ModelSettings) -> bool:
    return bool(settings.gate_weights) and settings.k != 1
