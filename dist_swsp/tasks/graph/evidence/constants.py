"""Rules with constants, such as "who was born in Bern often speaks German".

Each says that the members of one group of an `Adjacency` tend to be members of another.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from dist_swsp.evidence.cooccurrence import product, thinned
from dist_swsp.evidence.experts import Arrays, Share, restored, stored
from dist_swsp.evidence.ragged import Array, best_within, expand, only, rows_of, strongest
from dist_swsp.tasks.graph.evidence.adjacency import Adjacency

PRIOR = 3  # members that are added to each group as if the rule had failed for them
WEAKEST = 0.05  # confidence of a rule that is kept
BASKET = 128  # groups of one entity that are counted
WORK = 2**27  # pairs of groups that are counted. For more, the entities are sampled
RULES = 64  # that are kept from each group
FACTS = 128  # of a query's entity, that rules are applied to
CAUSES, MEMBERS, ENDS = 24, 128, 384  # rules that lead to a query's own group, and the members that they propose


class Applied(NamedTuple):
    """Rules that were applied to queries."""

    queries: Array
    candidates: Array
    causes: Array  # the group that a rule leads from
    hits: Array  # how many of its members the rule holds for
    confidence: Array


class Constants:
    def __init__(self, arrays: Arrays, graph: Adjacency) -> None:
        self.graph, self.effects, self.causes = graph, restored("effects", arrays), restored("causes", arrays)
        self.effect_keys = arrays["effect_keys"]  # each rule's cause, and the relation of the queries that it answers

    def of_queries(self, entities: Array, relations: Array, facts: Adjacency) -> Applied:
        """Apply the rules that lead from a fact about a query's entity to an answer. Some `facts` may be new."""
        graph = self.graph
        first, last = (facts.first_member[facts.first_group[entities + end]] for end in (0, 1))
        queries, edges = expand(first, last, FACTS, entities)
        by = facts.keys[facts.first_member.searchsorted(edges.astype(np.int32), "right") - 1] % graph.relations
        counted, causes = graph.find(facts.members[edges].astype(np.int64), by ^ 1)
        queries = queries[counted]
        keys = causes * graph.relations + relations[queries]
        fact, rules = expand(self.effect_keys.searchsorted(keys), self.effect_keys.searchsorted(keys, "right"))
        candidates, hits = graph.keys[self.effects.indices[rules]] // graph.relations, self.effects.data[rules]
        return Applied(queries[fact], candidates, causes[fact], hits, _confidence(hits, graph.sizes(causes[fact])))

    def of_candidates(self, entities: Array, relations: Array) -> Applied:
        """Apply the rules that lead from a fact about a candidate to its being an answer."""
        queries, groups = self.graph.find(entities, relations)
        rows, rules = expand(self.causes.indptr[groups], self.causes.indptr[groups + 1])
        causes, hits = self.causes.indices[rules], self.causes.data[rules]
        sizes = self.graph.sizes(causes)
        confidence = _confidence(hits, sizes)
        best = best_within(rows, confidence, ENDS, sizes.clip(max=MEMBERS))
        rule, candidates = self.graph.members_of(causes[best], MEMBERS, entities[queries[rows[best]]])
        rule = best[rule]
        return Applied(queries[rows[rule]], candidates, causes[rule], hits[rule], confidence[rule])


def count(graph: Adjacency, share: Share) -> dict[str, Array]:
    """Return the arrays of `Constants`."""
    owners, sizes = graph.keys // graph.relations, np.diff(graph.first_member)
    degrees = graph.degrees(np.arange(graph.entities))
    step = 1 + int(np.square(degrees.clip(max=BASKET), dtype=np.int64).sum()) // WORK  # every so many are counted
    is_counted = (sizes > 1).repeat(sizes) & (graph.members % step == 0)
    baskets = thinned(only(graph.matrix(), np.flatnonzero(is_counted)).T.tocsr(), BASKET)

    def prune(hits: csr_array, first: int) -> csr_array:
        hits = only(hits, np.flatnonzero(hits.data > 1))
        causes = first + rows_of(hits.indptr)
        confidence = _confidence(hits.data, sizes[causes] / step).clip(max=1)
        hits.data = np.minimum(confidence * (sizes[causes] + PRIOR), sizes[causes]).astype(np.float32)
        # A rule with the same entity on both sides would say that two entities are linked already.
        is_kept = (confidence >= WEAKEST) & (owners[causes] != owners[hits.indices])
        return strongest(only(hits, np.flatnonzero(is_kept)), RULES)

    effects = product(baskets.T.tocsr(), baskets, prune, share)
    causes = effects.T.tocsr()
    causes = strongest(causes, CAUSES, _confidence(causes.data, sizes[causes.indices]))
    keys = rows_of(effects.indptr) * graph.relations + (graph.keys[effects.indices] % graph.relations ^ 1)
    order = keys.argsort(kind="stable")
    effects = csr_array((effects.data[order], effects.indices[order], effects.indptr), effects.shape)
    return stored("effects", effects) | stored("causes", causes) | {"effect_keys": keys[order]}


def _confidence(hits: Array, sizes: Array) -> Array:
    return (hits / (sizes + PRIOR)).astype(np.float32)
