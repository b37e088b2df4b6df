"""How a space scores queries against candidates. A new score is one class here and one entry in SCORES.

Shapes: M queries sorted by space, G distinct (space, relation) groups among them, S spaces, C candidates, D dimensions.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from dist_swsp import geometry
from dist_swsp.geometry import dot, square
from dist_swsp.parallel.table import Field, Rows

Radial = Callable[[Tensor, Tensor], tuple[Tensor, ...]]  # of a candidate's squared norm and the curvature


@dataclass(frozen=True)
class Groups:
    """Queries with one space and one relation share parameters and a curvature; work on those is done once."""

    index_M: Tensor
    space_G: Tensor
    curvature_G1: Tensor | None  # None when all spaces are Euclidean
    sizes: dict[int, int]  # queries in each space that has any

    def spread(self, values_G: Tensor) -> Tensor:
        return values_G.index_select(0, self.index_M)


class Targets:
    """One candidate for each query."""

    def __init__(self, vectors_MD: Tensor) -> None:
        self.vectors_MD = vectors_MD

    def inner(self, queries_MD: Tensor, groups: Groups) -> Tensor:
        return dot(queries_MD, self.vectors_MD)

    def radial(self, terms: Radial, curvature_G1: Tensor, groups: Groups) -> tuple[Tensor, ...]:
        return terms(square(self.vectors_MD), groups.spread(curvature_G1))


class Shared:
    """The same candidates for all queries of a space, which makes scoring a matrix product."""

    def __init__(self, spaces_S: Tensor, vectors_SCD: Tensor) -> None:
        self.spaces_S, self.squares_SC = spaces_S, square(vectors_SCD).squeeze(2)
        self.vectors = dict(zip(spaces_S.tolist(), vectors_SCD.unbind(), strict=True))

    def inner(self, queries_MD: Tensor, groups: Groups) -> Tensor:
        by_space = zip(groups.sizes, queries_MD.split(list(groups.sizes.values())), strict=True)
        products = [queries @ self.vectors[space].T for space, queries in by_space]
        return (torch.cat(products) if len(products) > 1 else products[0]).to(queries_MD.dtype)  # ends autocast

    def radial(self, terms: Radial, curvature_G1: Tensor, groups: Groups) -> tuple[Tensor, ...]:
        squares_GC = self.squares_SC.index_select(0, torch.searchsorted(self.spaces_S, groups.space_G))
        return tuple(map(groups.spread, terms(squares_GC, curvature_G1)))


class Score(Protocol):
    def relation_fields(self, dim: int, spread: float) -> dict[str, Field]:
        """A relation's parameters in one space."""

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> tuple[Tensor, ...]:
        """All that `compare` needs of the queries."""

    def compare(self, queries: tuple[Tensor, ...], groups: Groups, candidates: Targets | Shared) -> Tensor:
        """Scores [M, C]. Higher is better."""


def multiply(vectors_MD: Tensor, factors: Tensor) -> Tensor:
    """Multiply each pair of coordinates, read as a complex number. An odd last coordinate is left as it is."""
    if vectors_MD.shape[1] % 2:
        paired, last = vectors_MD[:, :-1].clone(memory_format=torch.contiguous_format), vectors_MD[:, -1:]
        return torch.cat([multiply(paired, factors), last], dim=1) if paired.numel() else last
    pairs = torch.view_as_complex(vectors_MD.contiguous().unflatten(1, (-1, 2)))
    return torch.view_as_real(pairs * factors).flatten(1)


class SwisE:
    """-d²(Rot(exp h ⊕ exp alpha) ⊕ exp beta, exp t): equations 12 and 13 of the paper, without the biases."""

    def relation_fields(self, dim: int, spread: float) -> dict[str, Field]:
        shift = Field(dim, "relation", spread)
        return {"alpha": shift, "beta": shift, "angle": Field(max(dim // 2, 1), "relation", math.pi)}

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> tuple[Tensor, ...]:
        alpha, beta, angle = relations_G["alpha"], relations_G["beta"], relations_G["angle"]
        turn = torch.complex(angle.cos(), angle.sin())
        # Rotations commute with exp and ⊕, so the head and alpha can be rotated first.
        heads, alpha = multiply(heads_MD, groups.spread(turn)), multiply(alpha, turn)
        if groups.curvature_G1 is None:
            query = heads + groups.spread(alpha + beta)
            return 2 * query, square(query)

        # The query is a sum of those three vectors, with factors that come from their inner products.
        alpha, beta = geometry.expmap0(alpha, groups.curvature_G1), geometry.expmap0(beta, groups.curvature_G1)
        scalars_G4 = torch.cat([groups.curvature_G1, square(alpha), dot(alpha, beta), square(beta)], dim=1)
        k, aa, ab, bb = groups.spread(scalars_G4).split(1, dim=1)
        alpha, beta, hh = groups.spread(alpha), groups.spread(beta), square(heads)
        scale = geometry.exp_scale(hh, k)
        of_head, of_alpha, moved = geometry.mobius_weights(scale * scale * hh, scale * dot(heads, alpha), aa, k)
        of_head = of_head * scale
        of_moved, of_beta, qq = geometry.mobius_weights(moved, of_head * dot(heads, beta) + of_alpha * ab, bb, k)

        # The squared chord to a candidate y = s t, expanded so that t enters by one inner product and its norm:
        #   4 c(q) c(y) |q - y|²  =  4 c(q) (qq + (1 - k qq) c(y) yy - 2 c(y) s <q, t>),  as c(y) = 1 - k c(y) yy.
        factor = geometry.conformal(qq, k) * torch.where(k == 0, 1.0, 4.0)  # the flat limit is twice E's distance
        of_moved, of_beta = -2 * factor * of_moved, -2 * factor * of_beta
        query = (of_moved * of_head * heads).addcmul_(of_moved * of_alpha, alpha).addcmul_(of_beta, beta)
        return query, factor * qq, factor * (1 - k * qq), k

    def compare(self, queries: tuple[Tensor, ...], groups: Groups, candidates: Targets | Shared) -> Tensor:
        inner_MC = candidates.inner(queries[0], groups)
        if groups.curvature_G1 is None:
            (tt,) = candidates.radial(lambda tt, _: (tt,), groups.space_G[:, None], groups)
            return inner_MC - queries[1] - tt
        _, constant, slope, k = queries
        height, weight = candidates.radial(self._candidate_terms, groups.curvature_G1, groups)
        return -geometry.chord_to_arc(torch.addcmul(constant, slope, height).addcmul_(weight, inner_MC), k)

    @staticmethod
    def _candidate_terms(tt: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        scale = geometry.exp_scale(tt, k)
        yy = scale * scale * tt
        conformal = geometry.conformal(yy, k)
        return conformal * yy, conformal * scale


class ComplEx:
    """Re <h r, conj t>, with a vector's neighbouring coordinates as real and imaginary parts."""

    def relation_fields(self, dim: int, spread: float) -> dict[str, Field]:
        return {"real": Field(dim // 2, "relation", spread, center=1.0), "imag": Field(dim // 2, "relation", spread)}

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> tuple[Tensor, ...]:
        return (multiply(heads_MD, groups.spread(torch.complex(relations_G["real"], relations_G["imag"]))),)

    def compare(self, queries: tuple[Tensor, ...], groups: Groups, candidates: Targets | Shared) -> Tensor:
        return candidates.inner(queries[0], groups)


SCORES: dict[str, Score] = {"swise": SwisE(), "complex": ComplEx()}
