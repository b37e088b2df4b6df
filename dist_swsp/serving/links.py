"""A graph's queries: triples with None for the head or for the tail."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dist_swsp.answers import as_name
from dist_swsp.batch import Bags, to_device
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.graph import DIRECTIONS, Graph, NoRivals
from dist_swsp.errors import UserError
from dist_swsp.ranking.prediction import Posed
from dist_swsp.ranking.ranker import Hidden
from dist_swsp.serving.server import Listed, Server


class LinkServer(Server):
    kind, roles = "entities", ("head", "relation", "tail")
    forms, usage = ({"head", "relation"}, {"relation", "tail"}), "--relation and either --head or --tail"

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.dataset)

    def query(self, parts: dict[str, Any]) -> Any:
        return tuple(map(parts.get, self.roles))

    def pose(self, queries: Listed) -> Iterator[Posed]:
        asked = list(map(self._checked, self._read(queries) if isinstance(queries, Path) else queries))
        backwards = np.array([query["head"] is None for query in asked], bool)
        entities = self.dataset.ids("entities", [query["head"] or query["tail"] or "" for query in asked])
        relations = self.dataset.ids("relations", [query["relation"] for query in asked])
        untrained = (entities >= self.trained["entities"]) | (relations >= self.trained["relations"])
        directed = DIRECTIONS * relations + backwards
        if self.graph.types:  # training never compares entities of the wrong type
            untrained |= ~self.graph.types.fit(directed ^ 1, entities)
        sides = to_device(np.stack([entities, directed]), self.group.device)

        def hidden(some: np.ndarray, include_known: bool, among: np.ndarray | None) -> Hidden:
            mine = sides[:, to_device(some, self.group.device)]
            return NoRivals(self.graph, mine[0], mine[1], () if include_known else SPLITS, among).mask

        yield from [Posed(asked, Bags(sides[0]), sides[1], untrained, hidden)] * bool(asked)

    def targets(self, posed: Posed, names: Sequence[str]) -> tuple[Bags, np.ndarray]:
        bags, untrained = super().targets(posed, names)
        if self.graph.types:
            untrained |= ~self.graph.types.fit(posed.relations.cpu().numpy(), bags.ids.cpu().numpy())
        return bags, untrained

    def _checked(self, query: Sequence[Any]) -> dict[str, Any]:
        query = self.query(dict(query)) if isinstance(query, Mapping) else query
        if (
            not isinstance(query, tuple | list | np.ndarray)
            or len(query) != 3
            or (query[0] is None) == (query[2] is None)
        ):
            raise UserError(f"A query is (head, relation, None) or (None, relation, tail), not {query!r}.")
        names = [None if name is None and place != 1 else as_name(name) for place, name in enumerate(query)]
        return dict(zip(self.roles, names, strict=True))

    def _read(self, path: Path) -> Iterator[tuple[str | None, str, str | None]]:
        """From lines `head<TAB>relation<TAB>?` and `?<TAB>relation<TAB>tail`."""
        for number, line in self.lines(path).items():
            cells = [cell.strip() for cell in line.split("\t")]
            if len(cells) != 3 or not all(cells) or (cells[0] == "?") == (cells[2] == "?"):
                forms = "head<TAB>relation<TAB>? or ?<TAB>relation<TAB>tail"
                raise UserError(f"{path}, line {number}: expected {forms}, not {line[:80]!r}")
            head, relation, tail = cells
            yield (None, relation, tail) if head == "?" else (head, relation, None)
