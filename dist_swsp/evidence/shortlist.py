"""Gives every candidate of a query one score, which combines the evidence and the embeddings.

The embeddings and each expert propose a few candidates, and the gate scores that *shortlist*, and any known answer. All
other candidates come after it, in the embeddings' order. The shortlist depends only on the query and the model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from dist_swsp.core.scoring import Hidden, Lists, Mask, Pairs, Scorer
from dist_swsp.evidence.experts import Columns, Experts
from dist_swsp.evidence.gate import FOLDS, Gate
from dist_swsp.evidence.ragged import Array, distinct, entries, find, highest, is_among, keys_of, pairs_of, rows_of

CELLS = 2**24  # of a mask that is read at a time
NO_PAIRS = Pairs(np.zeros(0, np.int64), np.zeros(0, np.int64))


@dataclass(frozen=True)
class Queries:
    """Some queries, as the embeddings and the experts take them."""

    bags: Lists
    relations: Array
    cases: Callable[[], Any]
    unfit: Hidden | None = None  # marks the candidates that cannot be answers, such as those of a wrong type

    @property
    def folds(self) -> Array:
        """The fold of each query, which depends on nothing but the query."""
        totals = np.diff(np.append(0, self.bags.ids.cumsum())[np.append(0, self.bags.lengths.cumsum())])
        return ((totals + self.relations) * 2654435761 >> 16) % FOLDS


@dataclass(frozen=True)
class Candidates:
    """All candidates: a number of leading features, of which only the first `trained` are proposed, or free texts."""

    bags: int | Lists
    trained: int
    documents: Any = None  # the cases of the free texts

    def __len__(self) -> int:
        return self.bags if isinstance(self.bags, int) else len(self.bags)


class Shortlist:
    """The shortlists of some queries. All ranks must make it together."""

    def __init__(
        self,
        scorer: Scorer,
        experts: Experts,
        queries: Queries,
        candidates: Candidates,
        wanted: Pairs | None = NO_PAIRS,
        at_least: int = 0,
    ) -> None:
        """The embeddings also score the `wanted` pairs, or with None the known answers.

        The score of a free text does not depend on the shortlist, which may therefore have `at_least` so many.
        """
        self.queries, self.candidates, self.size, cases = queries, candidates, len(queries.bags), queries.cases()
        self.findings, known = experts.consult(cases, candidates.documents), experts.known(cases)
        self.known = csr_array((self.size, len(candidates)), dtype=bool) if known is None else known
        self.known_keys = np.sort(keys_of(entries(self.known)))
        self.wanted = self._trained(self.known_keys) if wanted is None else keys_of(wanted)

        proposed = self._trained(distinct(np.concatenate([keys_of(p) for p in (NO_PAIRS, *self.findings.proposed())])))
        proposed = proposed[~is_among(self.known_keys, proposed)]
        proposed = proposed[~marked(queries.unfit, pairs_of(proposed), len(candidates))]
        also = distinct(np.append(proposed, self.wanted))
        breadth = max(experts.breadth, at_least * (candidates.documents is not None))
        found = scorer.best(
            queries.bags, queries.relations, candidates.bags, breadth, self._passed_over, pairs_of(also)
        )
        self.of_wanted = found.also[also.searchsorted(self.wanted)]

        rows, columns = np.nonzero(found.scores > -np.inf)
        keys = np.append(keys_of(Pairs(rows, found.ids[rows, columns])), proposed)
        order = keys.argsort(kind="stable")
        order = order[np.diff(keys[order], prepend=-1) != 0]
        self.keys, self.pairs = keys[order], pairs_of(keys[order])
        self.embeddings = np.append(found.scores[rows, columns], found.also[also.searchsorted(proposed)])[order]
        self.top = highest(rows, found.scores[rows, columns], self.size)
        self.cut = -highest(rows, -found.scores[rows, columns], self.size)  # no other candidate scores higher
        self.total = self.top + np.log(np.exp(found.scores - self.top[:, None]).sum(1).clip(1))

    def columns(self, pairs: Pairs, embeddings: Array) -> Columns:
        """Return all features of some pairs, given their scores by the embeddings."""
        if self.candidates.documents is not None:
            return {"embeddings": embeddings} | self.findings.features(pairs)
        top, cut, total = (values[pairs.queries] for values in (self.top, self.cut, self.total))
        spread = top - cut + np.float32(1e-3)
        own = {
            "embeddings": np.maximum(embeddings, cut - 2 * spread) - total,
            "embeddings, placed": ((embeddings - cut) / spread).clip(-2, 1.5),
            "embeddings, share": np.exp((embeddings - total).clip(max=0) / 2),
            "embeddings, spread": np.log(spread),
        }
        return own | self.findings.features(pairs)

    def _trained(self, keys: Array) -> Array:
        return keys[pairs_of(keys).candidates < self.candidates.trained]

    def _passed_over(self, ids: range) -> Mask:
        """Mark the candidates that the embeddings do not propose."""
        unfit = self.queries.unfit and self.queries.unfit(ids)
        rows = unfit.rows[unfit.index] if unfit else np.zeros((self.size, len(ids)), bool)
        rows[:, len(range(ids.start, self.candidates.trained, ids.step)) :] = True
        known = self.known[:, ids.start : ids.stop : ids.step] if len(ids) < self.known.shape[1] else self.known
        rows[rows_of(known.indptr), known.indices] = True
        return Mask(rows, np.arange(self.size))


@dataclass(frozen=True)
class Evidence:
    """A model's experts and their gate. With `crossed`, it measures the queries that the gate was fitted on."""

    experts: Experts
    gate: Gate
    crossed: bool = False

    def scores(self, queries: Queries, pairs: Pairs, columns: Columns) -> Array:
        folds = queries.folds[pairs.queries] if self.crossed else None
        return self.gate.scores(columns, queries.relations[pairs.queries], folds)


@dataclass(frozen=True)
class Judged:
    """Shortlists with the gate's scores, from which the score of any candidate follows."""

    shortlist: Shortlist
    evidence: Evidence

    @cached_property
    def listed(self) -> Array:
        """The score of each pair in the shortlists."""
        return self._by_gate(self.shortlist.pairs, self.shortlist.embeddings)

    def scores(self, pairs: Pairs, embeddings: Array) -> Array:
        """Return the scores of any pairs, given those by the embeddings."""
        shortlist, keys = self.shortlist, keys_of(pairs)
        floor = -highest(shortlist.pairs.queries, -self.listed, shortlist.size)[pairs.queries]
        scores = floor - 1 + (embeddings - shortlist.cut[pairs.queries]).clip(max=0)
        if len(known := find(shortlist.known_keys, keys)[0]):
            of_known = self._by_gate(Pairs(*(side[known] for side in pairs)), embeddings[known])
            scores[known] = np.maximum(of_known, floor[known])
        present, places = find(shortlist.keys, keys)
        scores[present] = self.listed[places]
        return scores

    def best(
        self, k: int, hidden: Hidden | None, among: Array | None, by_embeddings: Callable[[], tuple[Array, Array]]
    ) -> tuple[Array, Array]:
        """Return the `k` best scores and candidates, as `by_embeddings` does, which is called only if need be.

        If the candidates are `among` some sorted ids, they are numbered by their places there.
        """
        shortlist = self.shortlist
        is_known = is_among(shortlist.known_keys, shortlist.wanted)  # any other may be in the shortlist already
        known = shortlist.wanted[is_known]
        keys = np.append(shortlist.keys, known)
        scores = np.append(self.listed, self.scores(pairs_of(known), shortlist.of_wanted[is_known]))
        (queries, places), count = pairs_of(keys), len(shortlist.candidates if among is None else among)
        if among is not None:
            present, places = find(among, places)
            queries, scores = queries[present], scores[present]
        shown = ~marked(hidden, Pairs(queries, places), count)
        queries, places, scores, k = queries[shown], places[shown], scores[shown], min(k, count)
        if np.bincount(queries, minlength=shortlist.size).min() < k:
            top, ids = by_embeddings()
            more = Pairs(np.nonzero(top > -np.inf)[0], ids[top > -np.inf])
            new = ~is_among(np.sort(keys_of(Pairs(queries, places))), keys_of(more))
            more, embeddings = Pairs(more.queries[new], more.candidates[new]), top[top > -np.inf][new]
            as_ids = more if among is None else more._replace(candidates=among[more.candidates])
            queries, places = np.append(queries, more.queries), np.append(places, more.candidates)
            scores = np.append(scores, self.scores(as_ids, embeddings))
        return leading(Pairs(queries, places), scores, shortlist.size, k)

    def ranks(self, by_embeddings: Array, hidden: Hidden | None) -> Array:
        """Return the ranks of the wanted pairs, given their ranks by the embeddings. Ties get their mean rank."""
        shortlist, wanted = self.shortlist, pairs_of(self.shortlist.wanted)
        shown = np.flatnonzero(~marked(hidden, shortlist.pairs, len(shortlist.candidates)))
        rivals = Pairs(*(side[shown] for side in shortlist.pairs))
        is_rival = is_among(shortlist.keys[shown], shortlist.wanted)  # so that it ties with itself
        ahead = _ahead(rivals.queries, self.listed[shown], wanted.queries, self.scores(wanted, shortlist.of_wanted))
        behind = _ahead(rivals.queries, -shortlist.embeddings[shown], wanted.queries, -shortlist.of_wanted)
        by_gate = is_among(shortlist.keys, shortlist.wanted) | is_among(shortlist.known_keys, shortlist.wanted)
        return np.where(by_gate, 1 + ahead - is_rival / 2, by_embeddings + behind)

    def _by_gate(self, pairs: Pairs, embeddings: Array) -> Array:
        if not len(embeddings):
            return embeddings
        return self.evidence.scores(self.shortlist.queries, pairs, self.shortlist.columns(pairs, embeddings))


def marked(hidden: Hidden | None, pairs: Pairs, candidates: int) -> Array:
    """Tell for each of some pairs whether a mask over this many candidates marks it."""
    found = np.zeros(len(pairs.queries), bool)
    if hidden and len(found):
        width = max(CELLS // (int(pairs.queries.max()) + 1), 1)
        blocks = pairs.candidates // width
        order = blocks.argsort(kind="stable")
        for some in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1):
            start = int(blocks[some[0]]) * width
            rows, index = hidden(range(start, min(start + width, candidates)))
            found[some] = rows[index[pairs.queries[some]], pairs.candidates[some] - start]
    return found


def leading(pairs: Pairs, scores: Array, queries: int, k: int) -> tuple[Array, Array]:
    """Return each query's `k` best scores and their candidates, as a `Found` has them."""
    order = keys_of(pairs).argsort(kind="stable")
    order = order[_sortable(pairs.queries[order], -scores[order]).argsort(kind="stable")]
    rows = pairs.queries[order]
    columns = np.arange(len(rows)) - rows.searchsorted(np.arange(queries))[rows]
    top, ids, kept = np.full((queries, k), -np.inf, np.float32), np.zeros((queries, k), np.int64), columns < k
    top[rows[kept], columns[kept]], ids[rows[kept], columns[kept]] = scores[order[kept]], pairs.candidates[order[kept]]
    return top, ids


def _ahead(queries: Array, scores: Array, of_bars: Array, bars: Array) -> Array:
    """Count the scores of each bar's query that are above it. Ties count half."""
    keys, wanted = np.sort(_sortable(queries, scores)), _sortable(of_bars, bars)
    return keys.searchsorted(of_bars + 1 << 32) - (keys.searchsorted(wanted) + keys.searchsorted(wanted, "right")) / 2


def _sortable(queries: Array, scores: Array) -> Array:
    """Return integers that sort by query, and then by score."""
    bits = (scores.astype(np.float32) + 0).view(np.int32).astype(np.int64)
    return (queries.astype(np.int64) << 32) + (bits ^ bits >> 31 & (2**31 - 1)) + 2**31
