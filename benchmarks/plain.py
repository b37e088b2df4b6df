"""The default model as one would first write it in PyTorch, as a baseline for speed.

It shares negatives and takes distances from a matrix product, but loops over the spaces and has dense optimizers. It
leaves out the gate's noise and its balance loss.
"""

import torch
from torch import nn
from torch.nn import functional as F

from dist_swsp.config.signature import SIGNS
from dist_swsp.core import geometry
from dist_swsp.tasks.graph.dataset import DIRECTIONS


class PlainSpace(nn.Module):
    def __init__(self, space, entities, relations):
        super().__init__()
        self.sign, self.entities = SIGNS[space.kind], nn.Embedding(entities, space.dim)
        self.alpha, self.beta = nn.Embedding(relations, space.dim), nn.Embedding(relations, space.dim)
        self.angle, self.log_curvature = nn.Embedding(relations, space.dim // 2), nn.Embedding(relations, 1)

    def forward(self, trunk, heads, relations, targets, negatives):
        k, angle = self.sign * self.log_curvature(relations).exp(), self.angle(relations)
        h, t, n = (trunk(ids) + self.entities(ids) for ids in (heads, targets, negatives))
        h, t, alpha, beta = (geometry.expmap0(v, k) for v in (h, t, self.alpha(relations), self.beta(relations)))
        pairs = torch.view_as_complex(geometry.mobius_add(h, alpha, k).unflatten(1, (-1, 2)))
        turned = torch.view_as_real(pairs * torch.complex(angle.cos(), angle.sin())).flatten(1)
        q = geometry.mobius_add(turned, beta, k)
        scale = geometry.exp_scale(geometry.square(n).T, k)
        qq, yy = geometry.square(q), scale * scale * geometry.square(n).T
        chord = 4 * geometry.conformal(qq, k) * geometry.conformal(yy, k) * (qq + yy - 2 * scale * (q @ n.T))
        return -torch.cat([geometry.squared_distance(q, t, k), geometry.chord_to_arc(chord, k)], dim=1)


class PlainSwitchSpaces(nn.Module):
    def __init__(self, settings, dataset, device):
        super().__init__()
        spaces, relations, self.k = settings.model.signature, DIRECTIONS * dataset.relations, settings.model.k
        self.trunk, self.bias = nn.Embedding(dataset.entities, spaces[0].dim), nn.Embedding(dataset.entities, 2)
        self.by_query, self.by_relation = nn.Linear(spaces[0].dim, len(spaces)), nn.Embedding(relations, len(spaces))
        self.spaces = nn.ModuleList(PlainSpace(space, dataset.entities, relations) for space in spaces)
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=0.01)
        self.to(device)
        self.optimizer = torch.optim.Adagrad(self.parameters(), lr=0.01)

    def learn(self, batch, step):
        heads, targets, negatives = batch.queries.ids, batch.targets.ids, batch.negatives.ids
        top, chosen = (self.by_query(self.trunk(heads)) + self.by_relation(batch.relations)).topk(self.k)
        biases = torch.cat([self.bias(targets)[:, 1:], self.bias(negatives)[:, 1].expand(len(heads), -1)], dim=1)
        scores, weights = self.bias(heads)[:, :1] + biases, top.softmax(1)
        for index, space in enumerate(self.spaces):
            rows, places = (chosen == index).nonzero(as_tuple=True)
            found = space(self.trunk, heads[rows], batch.relations[rows], targets[rows], negatives)
            scores = scores.index_add(0, rows, weights[rows, places, None] * found)
        rivals = scores[:, 1:].where(batch.valid, -1e30)
        loss = F.softplus(-scores[:, 0]) + (rivals.detach().softmax(1) * F.softplus(rivals)).sum(1)
        self.optimizer.zero_grad()
        loss.mean().backward()
        self.optimizer.step()
