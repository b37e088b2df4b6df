"""Adds triples and descriptions that came after training to the questions of a graph."""

import logging
from copy import copy
from dataclasses import replace
from typing import cast

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.reader import RecordFile
from dist_swsp.evidence.content import Content
from dist_swsp.evidence.ragged import Array, distinct, find
from dist_swsp.tasks.arrivals import Arrivals, Widened
from dist_swsp.tasks.graph.dataset import DIRECTIONS, GraphDataset
from dist_swsp.tasks.graph.evidence import GraphExperts, adjacency
from dist_swsp.tasks.graph.evidence.adjacency import Adjacency
from dist_swsp.tasks.graph.evidence.paths import Paths
from dist_swsp.tasks.graph.questions import LinkQuestions
from dist_swsp.tasks.graph.triples import Graph, both_ways
from dist_swsp.tasks.layout import Layout

log = logging.getLogger(__name__)


def extended(
    questions: LinkQuestions, facts: Location | None, features: Location | None, user_features: Location | None
) -> LinkQuestions:
    """Return the same questions, for a graph that has some more triples and entities."""
    if user_features:
        raise UserError("A graph has no users. Describe its entities with --features.")
    heads, relations, tails = _read(questions, facts) if facts else ([], np.zeros(0, np.int64), [])
    first, encoding = questions.trained["entities"], questions.reading.get("encoding", "utf-8")
    new = Arrivals.of(questions.dataset, "entities", first, [*heads, *tails], features, encoding)
    dataset = cast(GraphDataset, new.added_to(questions.dataset))
    dataset.entities = max(dataset.entities, new.stop)
    triples = np.unique(
        np.stack([dataset.find("entities", heads), relations, dataset.find("entities", tails)], 1), axis=0
    )
    graph = questions.graph.with_more(dataset, first, triples)
    peers = new.peers(_same_facts(graph, triples))
    lists = new.lists(Layout(questions.dataset, ["entities"]), 0, peers)
    scorer, evidence = Widened.of(questions.scorer, [range(first), lists]), questions.evidence
    has_vector = np.diff(peers.indptr) + (0 if new.features is None else np.diff(new.features.indptr)) > 0
    if evidence:
        experts = _with_more(cast(GraphExperts, evidence.experts), dataset, new, triples)
        experts.coldness = np.append(np.zeros(first), 1 - has_vector / 2).astype(np.float32)
        evidence = replace(evidence, experts=experts)
    else:
        graph.unknowable = first + np.flatnonzero(~has_vector)
    trained = {**questions.trained, "entities": new.stop}
    found = replace(questions, dataset=dataset, scorer=scorer, trained=trained, evidence=evidence)
    found.graph = graph
    return found


def _read(questions: LinkQuestions, path: Location) -> tuple[list[str], Array, list[str]]:
    """Read the heads, the ids of the relations, and the tails. Triples that are marked as false are left out."""
    blocks = list(filter(len, RecordFile(path, replace(questions.columns(questions.roles), training=True))))
    if not blocks:
        raise UserError(f"{path} has no triples.")
    table = pa.concat_tables(block.select(questions.roles) for block in blocks)
    relations = questions.dataset.find("relations", table["relation"].to_pylist())
    usable = (relations >= 0) & (relations < questions.trained["relations"])
    if not usable.all():
        example = table["relation"][int(usable.argmin())].as_py()
        if not usable.any():
            raise UserError(f"{path}: the model was trained on none of its relations, such as {example!r}.")
        message = "%s: %d triples are left out, as the model was not trained on their relations, such as %r."
        log.warning(message, path, np.count_nonzero(~usable), example)
    return table["head"].filter(usable).to_pylist(), relations[usable], table["tail"].filter(usable).to_pylist()


def _same_facts(graph: Graph, triples: Array) -> csr_array:
    """Return a matrix [queries, entities] of all answers to the queries that some triples answer."""

    def posed(some: Array) -> tuple[Array, Array]:
        entities, relations, answers = both_ways(some)
        return entities * DIRECTIONS * graph.dataset.relations + relations, answers

    wanted, found = distinct(posed(triples)[0]), []
    for keys, answers in map(posed, graph.blocks(SPLITS[:1])):
        present, places = find(wanted, keys)
        found.append(np.stack([places, answers[present]]))
    rows, columns = np.hstack(found)
    return csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(wanted), graph.dataset.entities))


def _with_more(experts: GraphExperts, dataset: GraphDataset, new: Arrivals, triples: Array) -> GraphExperts:
    """Let the experts walk along some more triples. Their rules stay as they were counted."""
    experts, counted = copy(experts), experts.graph
    triples = triples[~counted.has(triples)]
    experts.graph = Adjacency(
        adjacency.count(np.vstack([counted.triples(), triples]), dataset.entities, dataset.relations)
    )
    experts.paths = Paths(experts.arrays, experts.graph)
    experts.content = Content.of(new.content(experts.content, dataset.entities))
    return experts
