"""Poses a graph's queries, which are triples with None for the head or for the tail."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dist_swsp.core.answers import as_name
from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Hidden, Lists
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.reading.dialect import Dialect, of_line
from dist_swsp.ranking.prediction import Posed
from dist_swsp.tasks.graph.dataset import DIRECTIONS, GraphDataset
from dist_swsp.tasks.graph.triples import CandidateFilter, Graph
from dist_swsp.tasks.labels import Labels
from dist_swsp.tasks.questions import Listed, Questions, Scored, Targets, mark_unknown
lazy from dist_swsp.tasks.graph.arrivals import extended
lazy from dist_swsp.tasks.graph.completion import Completion
lazy from dist_swsp.tasks.graph.later import LaterTriples


class LinkQuestions(Questions):
    """Answers which entities complete a triple."""

    dataset: GraphDataset
    kind, roles = "entities", ("head", "relation", "tail")
    forms, usage = ({"head", "relation"}, {"relation", "tail"}), "--relation and either --head or --tail"
    vocabulary_of, vector_kinds = GraphDataset.columns, ("entities",)

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.dataset)

    @cached_property
    def only_relation(self) -> str | None:
        """Return the relation of a graph that has just one, which a query may therefore leave out."""
        return self.dataset.names("relations", [0])[0] if self.dataset.relations == 1 else None

    def single(self, **parts: Any) -> list[Any]:
        return super().single(**parts | ({"relation": self.only_relation} if parts.get("relation") is None else {}))

    def score(self, blocks: Iterable[Sequence[tuple[Any, ...]]], with_chances: bool = False) -> Iterator[Scored]:
        return super().score((list(map(self._with_relation, block)) for block in blocks), with_chances)

    def query(self, parts: dict[str, Any]) -> Any:
        return tuple(map(parts.get, self.roles))

    def pose(self, queries: Listed) -> Iterator[Posed]:
        asked = list(map(self._checked, self._listed(queries)))
        backwards = np.array([query["head"] is None for query in asked], bool)
        entities = self._ids(asked, "entities", [query["head"] or query["tail"] or "" for query in asked])
        relations = self._ids(asked, "relations", [query["relation"] for query in asked])
        posed = self.posed(entities, DIRECTIONS * relations + backwards)
        untrained = posed.untrained | np.array(["unknown" in query for query in asked], bool)
        yield from [replace(posed, asked=asked, untrained=untrained)] * bool(asked)

    def posed(self, entities: np.ndarray, directed: np.ndarray) -> Posed:
        """Pose queries by their ids."""

        def hidden(rows: np.ndarray, include_known: bool, among: np.ndarray | None) -> Hidden:
            splits = () if include_known else SPLITS
            return CandidateFilter(self.graph, entities[rows], directed[rows], splits, among).mask

        cases = np.stack([entities, directed], axis=1).__getitem__
        return Posed(
            (), Lists(entities), directed, self.graph.untrained(entities, directed, self.trained), hidden, cases
        )

    def with_files(self, *files: Any) -> Questions:
        return extended(self, *files)

    def completion(self) -> Completion:
        return Completion(self)

    def later(self) -> type[LaterTriples]:
        return LaterTriples

    def targets(self, relations: np.ndarray, names: Sequence[str]) -> Targets:
        bags, untrained, unknown, _ = super().targets(relations, names)
        if self.graph.types:
            untrained |= ~self.graph.types.fit(relations, bags.ids)
        return Targets(bags, untrained, unknown)

    def title(self, answer: Mapping[str, Any]) -> str:
        return f"({answer['head'] or '?'}, {answer['relation']}, {answer['tail'] or '?'})"

    def examples(self, records: np.ndarray, count: int) -> list[Any]:
        heads, relations, _ = records[np.sort(np.unique(records[:, 1], return_index=True)[1])[:count]].T
        named = self.dataset.names("entities", heads), self.dataset.names("relations", relations)
        return [(head, relation, None) for head, relation in zip(*named, strict=True)]

    def types(self, ids: np.ndarray) -> tuple[list[str], list[int]]:
        types = self.graph.types
        return (list(self.dataset.facts.types), types.first[ids].tolist()) if types else super().types(ids)

    def relation_labels(self) -> dict[str, str]:
        names = self.dataset.names("relations", range(self.dataset.relations))
        labels = self._labels_of_relations(names, self.labels) if self.labels else []
        return {name: label for name, label in zip(names, labels, strict=False) if label}

    def add_labels(self, answers: Sequence[Any], labels: Labels) -> None:
        super().add_labels(answers, labels)
        labels.add(answers, "label", labels.of([answer["head"] or answer["tail"] or "" for answer in answers]))
        labels.add(answers, "relation_label", self._labels_of_relations([a["relation"] for a in answers], labels))

    def _labels_of_relations(self, names: Sequence[str], labels: Labels) -> list[str | None]:
        """Return the relations' labels. If an entity has the same name, the label is the entity's."""
        free = self.dataset.find("entities", names) < 0
        return [label if is_free else None for label, is_free in zip(labels.of(names), free, strict=True)]

    def _ids(self, asked: list[dict[str, Any]], vocabulary: str, names: list[str]) -> np.ndarray:
        ids, unknown = self.look_up(vocabulary, names)
        mark_unknown(asked, np.arange(len(asked)), names, unknown)
        return ids

    def _listed(self, queries: Listed) -> Iterable[Any]:
        if not isinstance(queries, Path | pa.Table):
            return queries
        if (table := self.table(queries, self.roles)) is None:
            return self._read(queries)
        heads, relations, tails = self.cells(table, self.roles)
        if relations is None and self.only_relation:
            relations = [self.only_relation] * len(table)
        if relations is None or (heads is None and tails is None):
            raise UserError(
                f"A table of queries needs the columns 'relation', and 'head' or 'tail', and has {table.column_names}."
            )
        absent = [None] * len(table)
        return zip(heads or absent, relations, tails or absent, strict=True)

    def _with_relation(self, record: Any) -> Any:
        """Put the graph's only relation into a pair of entities, or into a triple that has None for it."""
        if (
            self.only_relation
            and isinstance(record, tuple | list)
            and len(record) > 1
            and [*record[1:-1]] in ([], [None])
        ):
            return record[0], self.only_relation, record[-1]
        return record

    def _checked(self, query: Sequence[Any]) -> dict[str, Any]:
        query = self._with_relation(self.query(dict(query)) if isinstance(query, Mapping) else query)
        if (
            not isinstance(query, tuple | list | np.ndarray)
            or len(query) != 3
            or (query[0] is None) == (query[2] is None)
        ):
            raise UserError(f"A query is (head, relation, None) or (None, relation, tail), not {query!r}.")
        names = [None if name is None and place != 1 else as_name(name) for place, name in enumerate(query)]
        return dict(zip(self.roles, names, strict=True))

    def _read(self, path: Path) -> Iterator[tuple[str | None, str, str | None]]:
        """Read queries from the lines `head,relation,?` and `?,relation,tail`, with any of the usual delimiters."""
        lines, settings = self.lines(path), self.columns(self.roles).settings
        first = next(iter(lines.values()))
        dialect = Dialect("\t", bool(settings.quoted)) if "\t" in first else of_line(first, settings, " ")
        for number, line in lines.items():
            if not any(cells := dialect.split(line)):
                continue
            cells = self._with_relation(cells[:3] if not any(cells[3:]) else cells)
            if len(cells) != 3 or not all(cells) or (cells[0] == "?") == (cells[2] == "?"):
                forms = "head<TAB>relation<TAB>? or ?<TAB>relation<TAB>tail"
                raise UserError(f"{path}, line {number}: expected {forms}, not {line[:80]!r}")
            head, relation, tail = cells
            yield (None, relation, tail) if head == "?" else (head, relation, None)
