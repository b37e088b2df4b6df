"""The kinds of candidates that a score compares queries with. `Targets`, `Shared` and `Drawn` have the same methods.

Shapes: M queries sorted by space and relation, G runs of one space and relation, S spaces, C candidates, D dimensions.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dist_swsp.ops.distance import closeness, paired_closeness, pairwise_closeness
from dist_swsp.ops.products import dots, picked_dots, products, squares, transposed, unit
from dist_swsp.ops.rows import entries
from dist_swsp.ops.runs import Runs
from dist_swsp.ops.separations import length, separations


@dataclass(frozen=True)
class Groups:
    """The queries, grouped by space and relation. A group shares its relation's parameters and its curvature."""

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
    """One candidate for each query. Each method returns [M, 1]."""

    vectors_MD: Tensor

    @property
    def units(self) -> Targets:
        """The same candidates, scaled to length 1."""
        return Targets(unit(self.vectors_MD))

    def inner(self, queries_MD: Tensor, groups: Groups) -> Tensor:
        """Return the inner product of each query with its candidate."""
        return dots(queries_MD, self.vectors_MD)[0]

    def squares(self, groups: Groups) -> Tensor:
        """Return the squared norm of each query's candidate."""
        return squares(self.vectors_MD)[:, None]

    def closeness(self, queries_MD: Tensor, constant_M1: Tensor, slope_M1: Tensor, groups: Groups) -> Tensor:
        """Return minus the squared geodesic distance, for queries in the form that `translate` gives."""
        return paired_closeness(queries_MD, constant_M1, slope_M1, self.vectors_MD, groups.curvature_G1, groups.runs)

    def separations(self, queries_MD: Tensor, groups: Groups, paired: bool) -> Tensor:
        """Return the L1 distance or, with `paired`, the sum of the moduli of the complex differences."""
        return length(queries_MD - self.vectors_MD, paired)[:, None]


@dataclass(frozen=True)
class Shared:
    """The same C candidates for all queries of a space. The methods are those of `Targets`, and return [M, C]."""

    spaces_S: Tensor
    vectors_SCD: Tensor

    @cached_property
    def units(self) -> Shared:
        return Shared(self.spaces_S, unit(self.vectors_SCD))

    @cached_property
    def squares_SC(self) -> Tensor:
        return squares(self.vectors_SCD)

    def inner(self, queries_MD: Tensor, groups: Groups) -> Tensor:
        return products(queries_MD, self.vectors_SCD, groups.spaces, self._slots(groups.spaces.keys), self._transposed)

    def squares(self, groups: Groups) -> Tensor:
        return self.squares_SC.index_select(0, groups.spaces.spread(self._slots(groups.spaces.keys)))

    def closeness(self, queries_MD: Tensor, constant_M1: Tensor, slope_M1: Tensor, groups: Groups) -> Tensor:
        inner_MC, slots_G = self.inner(queries_MD, groups), self._slots(groups.space_G)
        return closeness(inner_MC, constant_M1, slope_M1, self.squares_SC, groups.curvature_G1, slots_G, groups.runs)

    def separations(self, queries_MD: Tensor, groups: Groups, paired: bool) -> Tensor:
        return separations(queries_MD, self.vectors_SCD, groups.spaces.spread(self._slots(groups.spaces.keys)), paired)

    @cached_property
    def _transposed(self) -> np.ndarray | None:
        return transposed(self.vectors_SCD)

    def _slots(self, spaces: Tensor) -> Tensor:
        return torch.searchsorted(self.spaces_S, spaces)


@dataclass(frozen=True)
class Drawn:
    """A few of the shared candidates for each query. The methods are those of `Targets`, and return [M, H]."""

    shared: Shared
    index_MH: Tensor  # counts through the candidates of all spaces

    @classmethod
    def of(cls, shared: Shared, columns_MH: Tensor, groups: Groups) -> Drawn:
        """Take each query's columns from the candidates in its space."""
        first_S = shared._slots(groups.spaces.keys) * shared.vectors_SCD.shape[1]
        return cls(shared, columns_MH + groups.spaces.spread(first_S)[:, None])

    @property
    def units(self) -> Drawn:
        return Drawn(self.shared.units, self.index_MH)

    def inner(self, queries_MD: Tensor, groups: Groups) -> Tensor:
        return picked_dots(queries_MD, self.shared.vectors_SCD.flatten(0, 1), self.index_MH)

    def squares(self, groups: Groups) -> Tensor:
        return entries(self.shared.squares_SC.flatten(), self.index_MH)

    def closeness(self, queries_MD: Tensor, constant_M1: Tensor, slope_M1: Tensor, groups: Groups) -> Tensor:
        terms = self.inner(queries_MD, groups), constant_M1, slope_M1, self.squares(groups)
        return pairwise_closeness(*torch.broadcast_tensors(*terms, groups.runs.spread(groups.curvature_G1)))[0]

    def separations(self, queries_MD: Tensor, groups: Groups, paired: bool) -> Tensor:
        vectors_MHD = self.shared.vectors_SCD.flatten(0, 1)[self.index_MH]
        return length(queries_MD[:, None] - vectors_MHD, paired)


type AnyCandidates = Targets | Shared | Drawn
