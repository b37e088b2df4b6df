"""Holds a graph's edges in both directions, sorted so that walking along them is fast."""

import numpy as np
from scipy.sparse import csr_array

from dist_swsp.evidence.experts import Arrays
from dist_swsp.evidence.ragged import Array, distinct, expand, find, firsts, is_among
from dist_swsp.tasks.graph.dataset import DIRECTIONS


class Adjacency:
    """A *group* is an entity with one directed relation, and its *members* are the answers to that query."""

    def __init__(self, arrays: Arrays) -> None:
        self.entities, self.relations = arrays["sizes"].tolist()
        self.keys = arrays["group_keys"]  # each group's entity times the number of relations, plus its relation
        self.first_group, self.first_member = arrays["first_group"], arrays["first_member"]
        self.members = arrays["members"]

    def groups_of(self, entities: Array, most: int, seeds: Array) -> tuple[Array, Array]:
        """Return up to `most` groups of each entity, as the entity's place and the group."""
        return expand(self.first_group[entities], self.first_group[entities + 1], most, seeds)

    def members_of(self, groups: Array, most: int | None = None, seeds: Array | None = None) -> tuple[Array, Array]:
        """Return up to `most` members of each group, as the group's place and the member."""
        rows, places = expand(self.first_member[groups], self.first_member[groups + 1], most, seeds)
        return rows, self.members[places].astype(np.int64)

    def find(self, entities: Array, relations: Array) -> tuple[Array, Array]:
        """Return the places of the queries that have a group, and their groups."""
        return find(self.keys, entities * self.relations + relations)

    def sizes(self, groups: Array) -> Array:
        return self.first_member[groups + 1] - self.first_member[groups]

    def answers(self, entities: Array, relations: Array) -> Array:
        """Count each query's answers."""
        found, (present, groups) = np.zeros(len(entities), np.float32), self.find(entities, relations)
        found[present] = self.sizes(groups)
        return found

    def degrees(self, entities: Array) -> Array:
        return self.first_member[self.first_group[entities + 1]] - self.first_member[self.first_group[entities]]

    def triples(self) -> Array:
        """Return all triples."""
        groups = np.flatnonzero(self.keys % DIRECTIONS == 0)
        rows, tails = self.members_of(groups)
        heads, directed = np.divmod(self.keys[groups[rows]], self.relations)
        return np.stack([heads, directed // DIRECTIONS, tails], axis=1).astype(np.int32)

    def has(self, triples: Array) -> Array:
        """Tell which of some triples are among these."""
        found, (present, groups) = np.zeros(len(triples), bool), self.find(triples[:, 0], DIRECTIONS * triples[:, 1])
        rows, tails = self.members_of(each := distinct(groups))
        found[present] = is_among(each[rows] << 32 | tails, groups << 32 | triples[present, 2])
        return found

    def matrix(self) -> csr_array:
        """Return a matrix [groups, entities] with a 1 for each member."""
        ones = np.ones(len(self.members), np.float32)
        return csr_array((ones, self.members, self.first_member), (len(self.keys), self.entities))


def count(triples: Array, entities: int, relations: int) -> dict[str, Array]:
    """Return the arrays of an `Adjacency`."""
    keys, relations = triples[:, ::2].astype(np.int64), DIRECTIONS * relations
    keys *= relations
    keys += DIRECTIONS * triples[:, 1:2] + np.arange(DIRECTIONS, dtype=np.int32)
    keys, members = keys.ravel(), triples[:, ::-2].astype(np.int32).ravel()
    if entities**2 * relations < 2**63:  # a plain sort is several times faster
        keys *= entities
        keys += members
        keys.sort()
        members = (keys % entities).astype(np.int32)
        keys //= entities
    else:
        order = np.lexsort((members, keys))
        keys, members = keys[order], members[order]
    starts = firsts(keys)
    return {
        "sizes": np.array([entities, relations]),
        "group_keys": keys[starts],
        "first_group": keys[starts].searchsorted(np.arange(entities + 1) * relations).astype(np.int32),
        "first_member": np.append(starts, len(keys)).astype(np.int32),
        "members": members,
    }
