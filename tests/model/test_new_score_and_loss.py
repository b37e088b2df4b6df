"""A score and a loss of one's own, to copy from. Each needs one entry, in `SCORES` or in `LOSSES`."""

import torch
from helpers import stored_arrays

import dist_swsp
from dist_swsp.model.losses import LOSSES
from dist_swsp.model.scores import SCORES, Score
from dist_swsp.ops.rows import pick
from dist_swsp.parallel.table import Field


class Rescal(Score):
    """<h M, t>, with a matrix M for each relation (Nickel et al. 2011)."""

    def relation_fields(self, dim, spread):
        return {"matrix": Field(dim * dim, "relation", dim**-0.5)}

    def encode(self, heads_MD, relations_G, groups):
        dim = heads_MD.shape[1]
        matrices_MDD = pick(relations_G["matrix"], groups.runs.members).unflatten(1, (dim, dim))
        return (torch.einsum("md,mde->me", heads_MD, matrices_MDD),)


def squared_hinge(target_B, negatives_BC, valid_BC, settings):
    excess_BC = (1 + negatives_BC - target_B[:, None]).relu()
    return (excess_BC.square() * valid_BC).sum(1) / valid_BC.sum(1).clamp_min(1)


def test_a_new_score_learns_with_a_new_loss(tmp_path, monkeypatch):
    monkeypatch.setitem(SCORES, "rescal", Rescal())
    monkeypatch.setitem(LOSSES, "squared_hinge", squared_hinge)

    settings = {"model.spaces": "E16", "model.score": "rescal", "train.loss": "squared_hinge", "train.epochs": 24}
    model = dist_swsp.train(out=tmp_path / "run", settings=settings)
    assert model.metrics["test"]["mrr"] > 0.1  # chance is about 0.01
    assert any("matrix" in name for name in stored_arrays(model.path))
