"""Rules that say how often a sequence of relations, a *path*, joins two entities that another relation joins too.

A rule's key is a number in base R, where R counts the directed relations. Its digits are the path's relations and then
the relation that it predicts, each plus one.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from dist_swsp.core.scoring import Pairs
from dist_swsp.evidence.experts import Arrays, Share
from dist_swsp.evidence.ragged import Array, best_within, distinct, expand, find, firsts, keys_of
from dist_swsp.tasks.graph.evidence.adjacency import Adjacency

LONGEST = 6  # relations in a path
PRIOR = 5  # paths that are added to each rule's count as if they had failed, since a rare rule may hold by chance
WEAKEST = 0.005  # confidence of a rule that is kept
RULES = 1000  # that are kept for each relation
GROUPS = 64  # of an entity, that a walk may leave it by

# Counting walks from a sample of the entities.
STARTS, BLOCK = 2**14, 512
HEADS = 16  # relations that are predicted for each
SAMPLED, WIDTH = 3, 48  # the members of a group that it visits, and the walks that go on after each step

# A query follows its most promising rules.
MEMBERS, BEAM, ENDS = 64, 64, 256
STROLL = 4  # steps along any relations


class Walks(NamedTuple):
    """Walks that visit no entity twice, sorted by their queries."""

    queries: Array
    codes: Array  # of the relations so far, as in a rule's key
    trail: list[Array]  # the entities, from the start

    def take(self, index: Array) -> Walks:
        return Walks(self.queries[index], self.codes[index], [entities[index] for entities in self.trail])

    def turns(self, graph: Adjacency) -> tuple[Array, Array, Array]:
        """Return the ways to go on, each as a walk's place, a group, and the code with that group's relation."""
        rows, groups = graph.groups_of(self.trail[-1], GROUPS * (1 + 7 * (len(self.trail) == 1)), self.trail[0])
        before = self.codes * (graph.relations + 1) + 1 - self.trail[-1] * graph.relations
        return rows, groups, before[rows] + graph.keys[groups]

    def stepped(self, graph: Adjacency, rows: Array, groups: Array, codes: Array, most: int) -> tuple[Walks, Array]:
        """Take some of the `turns` to up to `most` members each. Return the longer walks, and each one's turn."""
        turn, ends = graph.members_of(groups, most, self.trail[0][rows])
        rows, is_new = rows[turn], np.ones(len(ends), bool)
        for entities in self.trail:
            is_new &= entities[rows] != ends
        rows, turn = rows[is_new], turn[is_new]
        return Walks(self.queries[rows], codes[turn], [*(some[rows] for some in self.trail), ends[is_new]]), turn


def _from(entities: Array) -> Walks:
    return Walks(np.arange(len(entities)), np.zeros(len(entities), np.int64), [entities])


class Paths:
    """The rules, and the beginnings of their paths."""

    def __init__(self, arrays: Arrays, graph: Adjacency) -> None:
        self.graph, self.keys, self.longest = graph, arrays["rule_keys"], int(arrays["longest"])
        self.hits, self.tries = arrays["rule_hits"], arrays["rule_tries"]  # 0 for what only begins other rules
        self.promise = arrays["rule_promise"]  # the highest confidence of the longer rules that begin so
        self.confidence = _confidence(self.hits, self.tries)

    def follow(self, entities: Array, relations: Array) -> list[tuple[Walks, Array]]:
        """Return, for each length, the walks from the queries' entities that complete a rule, and their rules."""
        graph, walks, found = self.graph, _from(entities), []
        for length in range(1, self.longest + 1):
            rows, groups, codes = walks.turns(graph)
            queries = walks.queries[rows]
            useful, rules = find(self.keys, _keys(relations[queries], codes, graph, self.longest))
            sizes = graph.sizes(groups[useful])
            worth = np.maximum(self.confidence[rules], self.promise[rules]) / np.sqrt(sizes)
            best = best_within(queries[useful], worth, ENDS, sizes.clip(max=MEMBERS))
            chosen = useful[best]
            walks, turn = walks.stepped(graph, rows[chosen], groups[chosen], codes[chosen], MEMBERS)
            rules = rules[best][turn]
            complete = np.flatnonzero(self.hits[rules])
            found.append((walks.take(complete), rules[complete]))
            if length < self.longest:
                going = np.flatnonzero(self.promise[rules])
                worth = self.promise[rules[going]] / np.sqrt(sizes[best][turn[going]])
                walks = walks.take(going[best_within(walks.queries[going], worth, BEAM)])
        return found

    def relations_of(self, code: int) -> list[int]:
        """Return the directed relations of a walk's code."""
        earlier, last = divmod(code, self.graph.relations + 1)
        return [*self.relations_of(earlier), last - 1] if code else []


def nearby(graph: Adjacency, entities: Array) -> tuple[Array, Array, Array]:
    """Walk from some entities along any relations. Return each walk's query, its end, and the root of its chance.

    Walks of one step are left out, as they would tell whether two entities are linked already.
    """
    walks, chances, found = _from(entities), np.ones(len(entities), np.float32), []
    for _ in range(STROLL):
        best = best_within(walks.queries, chances, WIDTH)
        walks, chances = walks.take(best), chances[best] / graph.degrees(walks.trail[-1][best]).clip(1)
        rows, groups, codes = walks.turns(graph)
        walks, turn = walks.stepped(graph, rows, groups, 0 * codes, MEMBERS // 8)
        chances = chances[rows[turn]].astype(np.float32)
        found.append((walks.queries, walks.trail[-1], np.sqrt(chances)))
    queries, ends, roots = map(np.concatenate, zip(*found[1:], strict=True))
    return queries, ends, roots


def count(graph: Adjacency, share: Share) -> dict[str, Array]:
    """Return the arrays of `Paths`. The sparser the graph is, the longer the paths are."""
    linked, base = np.flatnonzero(np.diff(graph.first_group)), graph.relations + 1
    longest = min(max(int(math.log(30_000, 1 + len(graph.members) / len(linked))), 2), LONGEST)
    longest = min(longest, int(math.log(2**62, base)) - 1)
    starts = np.random.default_rng(0).permutation(linked)[:STARTS]
    blocks = share(partial(_walk_from, graph, longest), np.array_split(starts, -(-len(starts) // BLOCK)))
    keys, hits = np.unique(np.concatenate([closed for closed, *_ in blocks]), return_counts=True)
    keys, hits = keys[hits > 1], hits[hits > 1]
    heads, codes = np.divmod(keys, base**longest)
    paths, path = np.unique(codes, return_inverse=True)
    tries = np.zeros(len(keys))
    for _, tried, walks_by_start, asked in blocks:
        present, rows = find(tried, paths)
        row_of = np.full(len(paths), -1)
        row_of[present] = rows
        some = np.flatnonzero(row_of[path] >= 0)
        tries[some] += (walks_by_start @ asked)[row_of[path[some]], heads[some]] if len(some) else 0
    confidence = _confidence(hits, tries)
    kept = np.flatnonzero((confidence >= WEAKEST) & (codes != heads + 1))  # a relation does not predict itself
    kept = kept[best_within(heads[kept], (confidence * np.sqrt(hits))[kept], RULES)]
    beginnings = [_keys(heads[kept], codes[kept] // base**cut, graph, longest) for cut in range(1, longest)]
    every = distinct(np.concatenate([keys[kept], *beginnings]))
    found = {name: np.zeros(len(every), np.float32) for name in ("rule_hits", "rule_tries", "rule_promise")}
    places = every.searchsorted(keys[kept])
    found["rule_hits"][places], found["rule_tries"][places] = hits[kept], tries[kept]
    for some in beginnings:
        np.maximum.at(found["rule_promise"], every.searchsorted(some), confidence[kept])
    return found | {"rule_keys": every, "longest": np.array(longest)}


def _walk_from(graph: Adjacency, longest: int, starts: Array) -> tuple[Array, Array, csr_array, csr_array]:
    """Walk at random from some entities.

    Return the key of a rule for each time that it held, the codes of all walks, the number of walks [codes, starts],
    and the relations [starts, relations] that were predicted. Those are relations that the start has.
    """
    random = np.random.default_rng(starts[0])
    rows, groups = graph.groups_of(starts, 8 * GROUPS, starts)
    chosen = best_within(rows, random.random(len(rows)), HEADS)
    rows, groups, heads = rows[chosen], groups[chosen], graph.keys[groups[chosen]] % graph.relations
    asked = csr_array((np.ones(len(rows), np.float32), (rows, heads)), (len(starts), graph.relations))
    group, answers = graph.members_of(groups)
    links = keys_of(Pairs(rows[group], answers))
    order = links.argsort()
    links, link_heads = links[order], heads[group[order]]

    walks, closed, tried = _from(starts), [], []
    for _ in range(longest):
        walks = walks.take(best_within(walks.queries, random.random(len(walks.queries)), WIDTH))
        walks, _ = walks.stepped(graph, *walks.turns(graph), SAMPLED)
        ends = keys_of(Pairs(walks.queries, walks.trail[-1]))
        closing, first = find(links, ends)
        walk, link = expand(first, links.searchsorted(ends[closing], "right"))
        closed.append(_keys(link_heads[link], walks.codes[closing[walk]], graph, longest))
        tried.append(walks.codes * BLOCK + walks.queries)
    codes, start = np.divmod(np.sort(np.concatenate(tried)), BLOCK)
    offsets = np.append(firsts(codes), len(codes))
    walks_by_start = csr_array((np.ones(len(start), np.float32), start, offsets), (len(offsets) - 1, len(starts)))
    walks_by_start.sum_duplicates()
    return np.concatenate(closed), codes[firsts(codes)], walks_by_start, asked


def _keys(heads: Array, codes: Array, graph: Adjacency, longest: int) -> Array:
    return heads * (graph.relations + 1) ** longest + codes


def _confidence(hits: Array, tries: Array) -> Array:
    return (hits / (tries + PRIOR)).astype(np.float32)
