"""A graph's evidence: counts of degrees and roles, paths, and rules with constants. A case is (entity, relation)."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from dist_swsp.core.scoring import Pairs
from dist_swsp.data.shards import Records
from dist_swsp.evidence.content import Content
from dist_swsp.evidence.experts import Arrays, Columns, Experts, Findings, Share
from dist_swsp.evidence.gate import COLD
from dist_swsp.evidence.ragged import Array, Tally, entries, firsts, keys_of
from dist_swsp.tasks.graph.dataset import GraphDataset
from dist_swsp.tasks.graph.evidence import adjacency, constants, paths, roles
from dist_swsp.tasks.graph.evidence.adjacency import Adjacency
from dist_swsp.tasks.graph.evidence.constants import Constants
from dist_swsp.tasks.graph.evidence.paths import Paths
from dist_swsp.tasks.graph.evidence.reasons import Reasons
from dist_swsp.tasks.graph.evidence.roles import Roles
lazy from dist_swsp.data.preparation import ROW_GROUP

PROMISING, BLEND = 0.1, 4  # the confidence from which a rule counts in a survey, and how little further rules add
PROPOSED = 15  # by each expert
TRIPLES = 2**27  # that are counted. The shards are shuffled, so these are a random sample


class GraphExperts(Experts):
    # Many splits remove all links between a held-out pair. A gate must not learn that a link rules out another.
    rising = "link", "link odds"
    stand_alone = True

    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        self.graph = Adjacency(arrays)
        self.paths, self.constants = Paths(arrays, self.graph), Constants(arrays, self.graph)
        self.roles, self.content = Roles(arrays), Content.of(arrays)
        self.coldness: Array | None = None  # if entities were added, how far each must do without a vector

    @staticmethod
    def count(dataset: GraphDataset, splits: Sequence[str], share: Share) -> Arrays:
        blocks = islice(Records(dataset.shards(splits)).blocks(), TRIPLES // ROW_GROUP)
        arrays = adjacency.count(np.concatenate(list(blocks)), dataset.entities, dataset.relations)
        graph = Adjacency(arrays)
        relation = graph.keys % graph.relations
        edges, groups = (np.bincount(relation, by, graph.relations) for by in (np.diff(graph.first_member), None))
        arrays |= paths.count(graph, share) | constants.count(graph, share) | roles.count(graph, share)
        arrays |= Content.count(dataset.features("entities"), np.diff(graph.first_group) > 0)
        return arrays | {"fan": edges / groups.clip(1)}

    def lacks_facts(self, candidates: Array) -> Array:
        return self.graph.degrees(candidates) == 0

    def known(self, cases: Array) -> csr_array:
        queries, groups = self.graph.find(*cases.T)
        rows, answers = self.graph.members_of(groups)
        return csr_array((np.ones(len(rows), bool), (queries[rows], answers)), (len(cases), self.graph.entities))

    def consult(self, cases: Array, documents: Any = None) -> Findings:
        entities, relations = cases.T
        followed = self.paths.follow(entities, relations)
        by_length = [(walks.queries, walks.trail[-1], self.paths.confidence[rules]) for walks, rules in followed]
        own, theirs = (
            self.constants.of_queries(entities, relations, self.graph),
            self.constants.of_candidates(entities, relations),
        )
        tallies = {f"paths of {length}": _tally(*found) for length, found in enumerate(by_length, 1)}
        tallies |= {
            "own facts": _tally(*own[:2], own.confidence),
            "their facts": _tally(*theirs[:2], theirs.confidence),
        }
        if self.paths.longest > 2:  # in a dense graph everything is near
            tallies["near"] = _tally(*paths.nearby(self.graph, entities))
        known = entries(self.known(cases))
        new = {name: tally.without(known) for name, tally in tallies.items()}
        peaks = {name: tally.peaks(len(cases)) for name, tally in new.items()}

        def features(pairs: Pairs) -> Columns:
            found = self._counts(entities, relations, pairs)
            found |= self.roles.features(self.graph, relations[pairs.queries] ^ 1, pairs.candidates)
            link = tallies["paths of 1"].at(pairs)[0]
            found |= {"link": np.sqrt(link), "link odds": -np.log1p(-link.clip(max=0.99))}
            for name in list(tallies)[1:]:
                best, total = tallies[name].at(pairs)
                found |= {name: np.log(best + 0.01), f"{name}, all": np.log1p(4 * total)}
                found[f"{name}, best of all"] = np.sqrt(peaks[name])[pairs.queries]
            return found if self.coldness is None else found | {COLD: self.coldness[entities[pairs.queries]]}

        findings = Findings(
            lambda: [tally.best(PROPOSED) for tally in new.values()],
            features,
            Reasons(self.paths, cases, followed, own, theirs),
        )
        if not self.content:
            return findings
        own_rows = np.ones(len(cases), np.float32), entities, np.arange(len(cases) + 1)
        return findings + self.content.consult(csr_array(own_rows, (len(cases), self.graph.entities)), PROPOSED)

    def promise(self, cases: Array, ignored: Pairs) -> Array:
        """Tell how strongly the rules point to any one new answer of each query, but for the `ignored` ones."""
        entities, relations = cases.T
        own = self.constants.of_queries(entities, relations, self.graph)
        found = [
            (walks.queries, walks.trail[-1], self.paths.confidence[rules])
            for walks, rules in self.paths.follow(*cases.T)
        ]
        queries, ends, confidence = map(np.concatenate, zip(*found, (*own[:2], own.confidence), strict=True))
        strong = confidence > PROMISING
        tally = _tally(queries[strong], ends[strong], confidence[strong]).without(entries(self.known(cases)))
        tally = tally.without(ignored)
        return Tally(tally.keys, [tally.columns[0] * (1 + np.log1p(tally.columns[1]) / BLEND)]).peaks(len(cases))

    def _counts(self, entities: Array, relations: Array, pairs: Pairs) -> Columns:
        graph, (queries, candidates) = self.graph, pairs
        of_queries = {
            "query's degree": graph.degrees(entities),
            "query's answers": graph.answers(entities, relations),
            "answers of a query": self.arrays["fan"][relations],
            "queries of an answer": self.arrays["fan"][relations ^ 1],
        }
        found = {name: np.log1p(counts, dtype=np.float32)[queries] for name, counts in of_queries.items()}
        answered = graph.answers(candidates, relations[queries] ^ 1)
        return found | {
            "degree": np.log(graph.degrees(candidates).clip(1), dtype=np.float32),
            "times an answer": np.log1p(answered),
            "ever an answer": answered > 0,
            "times a query": np.log1p(graph.answers(candidates, relations[queries])),
            "itself": candidates == entities[queries],
        }


def _tally(queries: Array, candidates: Array, confidence: Array) -> Tally:
    """Return each pair's highest confidence, and the sum of all."""
    keys = keys_of(Pairs(queries, candidates))
    order = keys.argsort(kind="stable")
    keys, confidence = keys[order], confidence[order]
    starts = firsts(keys)
    return Tally(keys[starts], [np.maximum.reduceat(confidence, starts), np.add.reduceat(confidence, starts)])
