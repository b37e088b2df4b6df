"""Builds vectors whose inner products are the model's scores, for use in a nearest-neighbour index."""

import numpy as np
import torch

from dist_swsp.config.settings import ModelSettings
from dist_swsp.core.batch import Bags
from dist_swsp.core.geometry import square
from dist_swsp.core.scoring import Lists, Scorer
from dist_swsp.model import combination
from dist_swsp.ranking.scorer import torch_model


def is_exact(model: ModelSettings) -> bool:
    """Return whether the model's scores can be written as inner products."""
    flat = all(space.kind == "E" and space.score in ("dot", "distance") for space in model.signature)
    return flat and combination.is_sum(model) and model.gate_input != "pair"


@torch.no_grad()
def vectors(scorer: Scorer, lists: Lists, as_query: bool) -> np.ndarray:
    """Return the retrieval vectors of some queries or targets, with the gate and the biases folded in.

    A row has the coordinates in all spaces, then one column for each space's squared length, and two for the biases.
    """
    model = torch_model(scorer)
    bags = Bags.of(lists, model.group.device)
    rows, relations = model.vectors(bags), bags.ids.new_zeros(len(bags))
    side = model.trunk.request(bags)
    model.exchange.fetch()
    ones, bias = rows[0].new_ones(len(bags), 1), side.query_bias if as_query else side.answer_bias
    bias_B1 = 0 * ones if bias is None else bias[:, None]
    squares_BN = torch.cat(list(map(square, rows)), dim=1)
    if not as_query:
        return torch.cat([*rows, squares_BN, bias_B1, ones], dim=1).cpu().numpy()
    routing = model.route(bags, relations)
    gates_BN = torch.zeros_like(squares_BN).scatter(1, routing.spaces_BK, combination.factors(routing, model.settings))
    distant_N = gates_BN.new_tensor([space.score == "distance" for space in model.spaces])  # -|q - t|² has three terms
    weighted = [some * factor[:, None] for some, factor in zip(rows, (gates_BN * (1 + distant_N)).T, strict=True)]
    constant_B1 = bias_B1 - (gates_BN * distant_N * squares_BN).sum(1, keepdim=True)
    return torch.cat([*weighted, -gates_BN * distant_N, ones, constant_B1], dim=1).cpu().numpy()
