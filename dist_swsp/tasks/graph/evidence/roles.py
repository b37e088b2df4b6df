"""Counts how often an entity that has one directed relation has another, which says what kind of thing it is."""

import numpy as np
from scipy.sparse import csr_array

from dist_swsp.core.scoring import Pairs
from dist_swsp.evidence.cooccurrence import product, thinned
from dist_swsp.evidence.experts import Arrays, Columns, Share, restored, stored
from dist_swsp.evidence.ragged import Array, Tally, expand, firsts, highest, is_among, only, scaled, strongest
from dist_swsp.tasks.graph.evidence.adjacency import Adjacency

BASKET, KEPT, READ = 64, 256, 8  # relations: of an entity that are counted, kept for each, and read of a candidate
GROUPS = 2**22  # that are counted. For more, the entities are sampled
USUAL = 0.4  # the share from which one role suggests another
PRIOR = 3


class Roles:
    def __init__(self, arrays: Arrays) -> None:
        self.matrix = restored("roles", arrays)
        self.shares = Tally.of(self.matrix.copy())

    def lacking(self, graph: Adjacency, most: int) -> Array:
        """Return the keys of up to `most` groups that are missing, though entities with the same roles have them."""
        usual = strongest(only(self.matrix, np.flatnonzero(self.matrix.data >= USUAL)), READ)
        entities, roles = np.divmod(graph.keys[:: 1 + len(graph.keys) // GROUPS], graph.relations)
        rows, places = expand(usual.indptr[roles], usual.indptr[roles + 1])
        keys = entities[rows] * graph.relations + usual.indices[places]
        keys = keys[np.argsort(-usual.data[places], stable=True)]
        keys = keys[~is_among(graph.keys, keys)]
        return keys[np.sort(np.unique(keys, return_index=True)[1])[:most]]

    def features(self, graph: Adjacency, roles: Array, entities: Array) -> Columns:
        """Tell how well some directed relations suit their entities, by the others that those have."""
        keys = entities * graph.relations + roles
        order = keys.argsort()
        starts = firsts(keys[order])
        roles, entities = roles[order[starts]], entities[order[starts]]
        rows, groups = graph.groups_of(entities, READ, entities)
        others = graph.keys[groups] % graph.relations
        rows, others = rows[others != roles[rows]], others[others != roles[rows]]
        shares, counts = self.shares.at(Pairs(others, roles[rows]))[0], np.bincount(rows, minlength=len(roles))
        best, mean = highest(rows, shares, len(roles)), np.bincount(rows, shares, len(roles)) / counts.clip(1)
        places = np.empty_like(order)
        places[order] = np.arange(len(starts)).repeat(np.diff(starts, append=len(order)))
        return {"role, best": np.sqrt(best)[places], "role, mean": np.log(mean + 0.01)[places]}


def count(graph: Adjacency, share: Share) -> dict[str, Array]:
    """Return the arrays of `Roles`."""
    roles = np.ones(len(graph.keys), np.float32), (graph.keys % graph.relations).astype(np.int32), graph.first_group
    baskets = thinned(csr_array(roles, (graph.entities, graph.relations))[:: 1 + len(graph.keys) // GROUPS], BASKET)
    from_roles = scaled(baskets.T.tocsr(), 1 / (baskets.sum(0) + PRIOR))
    return stored("roles", product(from_roles, baskets, lambda block, _: strongest(block, KEPT), share))
