"""Judges whole triples: the likeliest missing ones of a graph, and the relations that may join two entities.

A triple's score is the mean of its scores as the answer to a tail query and to a head query.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from dist_swsp.core.answers import Triple, as_name, checked_k
from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Pairs
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.reader import RecordFile
from dist_swsp.evidence.calibration import Calibration
from dist_swsp.evidence.ragged import Array, distinct, find, keys_of
from dist_swsp.ranking.prediction import CHUNK
from dist_swsp.tasks.graph.dataset import DIRECTIONS
from dist_swsp.tasks.graph.evidence import GraphExperts
from dist_swsp.tasks.graph.questions import LinkQuestions
from dist_swsp.tasks.graph.triples import both_ways, orient
lazy from dist_swsp.data.sources import Source

SURVEYED = 2**18  # queries that the rules are applied to. A larger graph's are sampled
ASKED, ANSWERS = 6000, 8  # queries that are then answered in full, at least, and the answers that are kept of each
MOST = 10**6  # triples that can be asked for

type Named = Sequence[Sequence[Any]]  # triples of names


@dataclass(frozen=True)
class Completion:
    questions: LinkQuestions

    def missing(self, k: int, relations: Sequence[Any] = (), explain: bool = True) -> list[Triple]:
        """Return the `k` likeliest triples that the data lacks, of some relations or of all."""
        if (k := checked_k(k)) > MOST:
            raise UserError(f"At most {MOST:,} missing triples can be listed.")
        questions, found, scores = self.questions, [], []
        cases = self._promising(self._queries(relations), max(ASKED, 2 * k))
        for some in np.array_split(cases, -(-len(cases) // CHUNK)):
            top, ids = questions.predictor().best(questions.posed(*some.T), max(ANSWERS, 4 * k // len(cases)))
            query, place = np.nonzero(top > -np.inf)
            found.append(_as_triples(some[query, 0], some[query, 1], ids[query, place]))
            scores.append(top[query, place])
        best = np.argsort(-np.concatenate(scores), stable=True)[: max(ASKED // 2, 4 * k)]
        return self._best(np.unique(np.concatenate(found)[best], axis=0), k, explain)

    def between(self, head: Any, tail: Any, k: int, include_known: bool = False, explain: bool = True) -> list[Triple]:
        """Return the `k` likeliest triples from one entity to another."""
        questions = self.questions
        named = (questions.labels.name("entities", end) if questions.labels else end for end in (head, tail))
        ends = questions.dataset.ids("entities", list(map(as_name, named)))
        relations = np.arange(questions.trained["relations"])
        for triples in questions.graph.blocks(() if include_known else SPLITS):
            relations = np.setdiff1d(relations, triples[(triples[:, ::2] == ends).all(1), 1])
        return self._best(np.stack(np.broadcast_arrays(ends[0], relations, ends[1]), axis=1), checked_k(k), explain)

    def verify(self, triples: Named, examples: Source | None, threshold: float | None = None) -> list[dict[str, Any]]:
        """Say of each triple whether it is "true", by a threshold on its probability, or None if it is untrained.

        A file of `examples`, which marks some triples as false, gives the probabilities in place of held-out data.
        """
        calibration = self._calibrated_on(Location.of_file(examples)) if examples else self.calibration
        if not calibration:
            raise UserError(f"{self.questions.path} has no probabilities. Give some true and false examples.")
        for triple in triples:
            if not isinstance(triple, tuple) or len(triple) != 3:
                raise UserError(f"A triple is a head, a relation and a tail. This one is {triple!r}.")
        scores, least = self._scores_by_name(triples), calibration.threshold if threshold is None else threshold
        found = []
        for triple, score, chance in zip(
            triples, scores.tolist(), _probabilities(calibration, np.nan_to_num(scores)).tolist(), strict=True
        ):
            verdict = [None] * 3 if math.isnan(score) else [score, chance, chance >= least]
            found.append(
                dict(zip([*self.questions.roles, "score", "probability", "true"], [*triple, *verdict], strict=True))
            )
        return found

    def scores(self, triples: Array) -> Array:
        """Return the score of each of some triples of ids, or NaN where training gave it no meaning."""
        entities, relations, answers = both_ways(triples)
        cases, query = np.unique(np.stack([entities, relations], axis=1), axis=0, return_inverse=True)
        posed, scores = self.questions.posed(*cases.T), np.full(len(query), np.nan, np.float32)
        usable = np.flatnonzero(np.tile(~posed.untrained[query].reshape(DIRECTIONS, -1).any(0), DIRECTIONS))
        if len(usable := usable[query[usable].argsort(kind="stable")]):
            scores[usable] = self.questions.predictor().scores(posed, Pairs(query[usable], answers[usable]), False)[0]
        return scores.reshape(DIRECTIONS, -1).mean(0)

    @property
    def calibration(self) -> Calibration | None:
        return self.questions.calibration and self.questions.calibration.alone

    def _scores_by_name(self, triples: Named) -> Array:
        dataset, scores = self.questions.dataset, np.full(len(triples), np.nan, np.float32)
        names = ([as_name(triple[place]) for triple in triples] for place in range(3))
        ids = np.stack(list(map(dataset.find, dataset.columns.values(), names, strict=True)), axis=1)
        if (known := (ids >= 0).all(1)).any():
            scores[known] = self.scores(ids[known])
        return scores

    def _calibrated_on(self, path: Location) -> Calibration:
        """Fit to a file of triples. The true ones are those that training would keep."""
        questions, examples = self.questions, [triple for block in self.questions.records(path) for triple in block]
        kept = RecordFile(path, replace(questions.columns(questions.roles), training=True))
        true = {
            triple for block in kept for triple in zip(*block.select(questions.roles).to_pydict().values(), strict=True)
        }
        scores, is_true = self._scores_by_name(examples), np.array([triple in true for triple in examples], bool)
        scores, is_true = scores[~np.isnan(scores), None], is_true[~np.isnan(scores), None]
        if is_true.all() or not is_true.any():
            raise UserError(
                f"{path} needs both true and false triples that the model knows, with a column that says which."
            )
        return replace(Calibration.fit(scores, is_true, np.ones(len(scores)), int(is_true.sum()), False), threshold=0.5)

    def _queries(self, relations: Sequence[Any]) -> Array:
        """Return the queries (entity, directed relation) that are worth asking, or a sample of them.

        Those are the ones that have answers already or are usual for their entity, and all of any named relations.
        """
        dataset, trained, random = self.questions.dataset, self.questions.trained, np.random.default_rng(0)
        chosen, keys = dataset.ids("relations", list(map(as_name, relations))), [np.zeros(0, np.int64)]
        width = DIRECTIONS * dataset.relations
        for triples in self.questions.graph.blocks(SPLITS):
            triples = triples[np.isin(triples[:, 1], chosen)] if len(chosen) else triples
            entities, directed, _ = both_ways(triples)
            keys.append(entities * width + directed)
            if sum(map(len, keys)) > 16 * SURVEYED:  # the shards are shuffled
                break
        keys = [distinct(np.concatenate(keys))]
        for directed in (DIRECTIONS * chosen[:, None] + np.arange(DIRECTIONS)).ravel():
            keys.append(random.permutation(trained["entities"])[: SURVEYED // len(chosen)] * width + directed)
        if self.questions.evidence and not len(chosen):
            experts = cast(GraphExperts, self.questions.evidence.experts)
            keys.append(experts.roles.lacking(experts.graph, min(len(keys[0]), SURVEYED) // 2))
        sample = random.permutation(distinct(np.concatenate(keys)))[:SURVEYED]
        cases = np.stack(np.divmod(sample, width), axis=1)
        if not len(cases := cases[~self.questions.graph.untrained(cases[:, 0], cases[:, 1], trained)]):
            raise UserError("The model was trained on none of those relations.")
        return cases

    def _promising(self, cases: Array, most: int) -> Array:
        """Choose the queries for which the evidence has the strongest new answers. Without any, the first are taken."""
        if not self.questions.evidence or len(cases) <= most:
            return cases[:most]
        experts = cast(GraphExperts, self.questions.evidence.experts)
        held_out = np.concatenate([np.zeros((0, 3), np.int64), *self.questions.graph.blocks(SPLITS[1:])])
        entities, directed, answers = both_ways(held_out)

        def promise(some: Array) -> Array:
            order = (keys := keys_of(Pairs(*some.T))).argsort()
            present, places = find(keys[order], keys_of(Pairs(entities, directed)))
            return experts.promise(some, Pairs(order[places], answers[present]))

        promises = np.concatenate(list(map(promise, np.array_split(cases, -(-len(cases) // CHUNK)))))
        return cases[np.argsort(-promises, stable=True)[:most]]

    def _best(self, triples: Array, k: int, explain: bool) -> list[Triple]:
        scores = self.scores(triples) if len(triples) else np.zeros(0, np.float32)
        best = np.argsort(-scores, stable=True)[: min(k, np.count_nonzero(~np.isnan(scores)))]
        dataset, triples, scores = self.questions.dataset, triples[best], scores[best]
        columns: dict[str, Any] = {
            role: dataset.names(vocabulary, ids)
            for (role, vocabulary), ids in zip(dataset.columns.items(), triples.T, strict=True)
        }
        for role in ("head", "tail") if self.questions.labels else ():
            assert self.questions.labels
            columns[f"{role}_label"] = self.questions.labels.of(columns[role])
        columns["score"] = scores.tolist()
        if self.calibration:
            columns["probability"] = _probabilities(self.calibration, scores).tolist()
        if explain and self.questions.evidence:
            columns["evidence"] = list(self._reasons(triples))
        return [cast(Triple, dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]

    def _reasons(self, triples: Array) -> Iterator[Any]:
        predictor = self.questions.predictor()
        for start in range(0, len(triples), CHUNK):
            assert predictor.evidence
            entities, relations, answers = orient(triples[start : start + CHUNK], 0)
            findings = predictor.evidence.experts.consult(np.stack([entities, relations], axis=1))
            yield from (findings.reasons(*pair, predictor.names) for pair in enumerate(answers.tolist()))


def _probabilities(calibration: Calibration, scores: Array) -> Array:
    return calibration.probabilities(scores[:, None], scores, np.ones(1))[:, 0]


def _as_triples(entities: Array, directed: Array, answers: Array) -> Array:
    relations, is_backwards = np.divmod(directed, DIRECTIONS)
    return np.stack(
        [np.where(is_backwards, answers, entities), relations, np.where(is_backwards, entities, answers)], 1
    )
