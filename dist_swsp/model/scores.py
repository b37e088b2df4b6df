"""How a space scores queries against candidates. A new score is one class here and one entry in SCORES.

Shapes: M queries sorted by space and relation, G runs of one space and relation, S spaces, C candidates, D dimensions.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from dist_swsp.ops.distance import closeness, own_closeness
from dist_swsp.ops.products import dots, products, squares
from dist_swsp.ops.rotation import multiply
from dist_swsp.ops.runs import Runs, singles
from dist_swsp.ops.translation import translate
from dist_swsp.parallel.table import Field, Rows


@dataclass(frozen=True)
class Groups:
    """Queries with one space and one relation share parameters and a curvature; work on those is done once."""

    runs: Runs
    spaces: Runs  # the longer runs of one space
    space_G: Tensor
    signs_S1: Tensor  # of the curvature of each space in the stack
    size_G1: Tensor | float

    @cached_property
    def curvature_G1(self) -> Tensor:
        return self.signs_S1.index_select(0, self.space_G) * self.size_G1


@dataclass(frozen=True)
class Targets:
    """One candidate for each query."""

    vectors_MD: Tensor

    def inner(self, queries_MD: Tensor, groups: Groups) -> Tensor:
        return dots(queries_MD, self.vectors_MD)[0]

    def closeness(self, queries_MD: Tensor, constant_M1: Tensor, slope_M1: Tensor, groups: Groups) -> Tensor:
        return own_closeness(queries_MD, constant_M1, slope_M1, self.vectors_MD, groups.curvature_G1, groups.runs)


@dataclass(frozen=True)
class Shared:
    """The same candidates for all queries of a space, which makes scoring a matrix product."""

    spaces_S: Tensor
    vectors_SCD: Tensor

    @cached_property
    def squares_SC(self) -> Tensor:
        return squares(self.vectors_SCD)

    def inner(self, queries_MD: Tensor, groups: Groups) -> Tensor:
        slots = torch.searchsorted(self.spaces_S, groups.spaces.keys)
        return products(queries_MD, self.vectors_SCD, groups.spaces, slots)

    def closeness(self, queries_MD: Tensor, constant_M1: Tensor, slope_M1: Tensor, groups: Groups) -> Tensor:
        inner_MC, slots_G = self.inner(queries_MD, groups), torch.searchsorted(self.spaces_S, groups.space_G)
        return closeness(inner_MC, constant_M1, slope_M1, self.squares_SC, groups.curvature_G1, slots_G, groups.runs)


class Score(Protocol):
    def relation_fields(self, dim: int, spread: float) -> dict[str, Field]:
        """A relation's parameters in one space."""

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> tuple[Tensor, ...]:
        """All that `compare` needs of the queries."""

    def compare(self, queries: tuple[Tensor, ...], groups: Groups, candidates: Targets | Shared) -> Tensor:
        """Scores [M, C]. Higher is better."""


class SwisE:
    """-d²(Rot(exp h ⊕ exp alpha) ⊕ exp beta, exp t): equations 12 and 13 of the paper, without the biases."""

    def relation_fields(self, dim: int, spread: float) -> dict[str, Field]:
        shift = Field(dim, "relation", spread)
        return {"alpha": shift, "beta": shift, "angle": Field(max(dim // 2, 1), "relation", math.pi)}

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> tuple[Tensor, ...]:
        turn = relations_G["angle"].cos(), relations_G["angle"].sin()
        # Rotations commute with exp and ⊕, so the head and alpha can be rotated first.
        heads = multiply(heads_MD, *turn, groups.runs)
        alpha = multiply(relations_G["alpha"], *turn, singles(groups.space_G))
        return translate(heads, alpha, relations_G["beta"], groups.curvature_G1, groups.runs)

    def compare(self, queries: tuple[Tensor, ...], groups: Groups, candidates: Targets | Shared) -> Tensor:
        vectors, constant, slope = queries
        return candidates.closeness(vectors, constant, slope, groups)


class ComplEx:
    """Re <h r, conj t>, with a vector's neighbouring coordinates as real and imaginary parts."""

    def relation_fields(self, dim: int, spread: float) -> dict[str, Field]:
        # From near the identity, a symmetric relation would learn to rank the query itself first.
        return {"real": Field(dim // 2, "relation", 1.0), "imag": Field(dim // 2, "relation", 1.0)}

    def encode(self, heads_MD: Tensor, relations_G: Rows, groups: Groups) -> tuple[Tensor, ...]:
        return (multiply(heads_MD, relations_G["real"], relations_G["imag"], groups.runs),)

    def compare(self, queries: tuple[Tensor, ...], groups: Groups, candidates: Targets | Shared) -> Tensor:
        return candidates.inner(queries[0], groups)


SCORES: dict[str, Score] = {"swise": SwisE(), "complex": ComplEx()}
