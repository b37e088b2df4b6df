"""Answers queries by name."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dist_swsp.batch import Bags
from dist_swsp.data import graph
from dist_swsp.data.dataset import Dataset
from dist_swsp.errors import UserError
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.parallel.group import Group
from dist_swsp.ranking.ranker import Ranker

log = logging.getLogger(__name__)

CHUNK = 8192  # queries in one pass over the candidates
RESULTS = 2**20  # held at a time, unless one query asks for more

Results = list[dict[str, Any]]


class Query(NamedTuple):
    """A triple with None for the head or for the tail."""

    head: str | None
    relation: str
    tail: str | None

    @property
    def entity(self) -> str:
        return self.head or self.tail or ""


def read_lines(path: Path) -> dict[int, str]:
    """The lines of a query file that are not blank, by number."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text.") from None
    if not (found := {number: line for number, line in enumerate(lines, 1) if line.strip()}):
        raise UserError(f"{path} has no queries.")
    return found


def read_queries(path: Path) -> list[Query]:
    """From lines `head<TAB>relation<TAB>?` and `?<TAB>relation<TAB>tail`."""
    queries = []
    for number, line in read_lines(path).items():
        cells = [cell.strip() for cell in line.rstrip().split("\t")]
        if len(cells) != 3 or not all(cells) or (cells[0] == "?") == (cells[2] == "?"):
            raise UserError(
                f"{path}, line {number}: expected head<TAB>relation<TAB>? or ?<TAB>relation<TAB>tail, not {line[:80]!r}"
            )
        head, relation, tail = cells
        queries.append(Query(None, relation, tail) if head == "?" else Query(head, relation, None))
    return queries


@torch.no_grad()
def predict(
    model: SwitchSpaces, dataset: Dataset, queries: Sequence[Query], k: int, include_known: bool
) -> Iterator[dict[str, Any]]:
    """Each query with its `k` best answers. Names that train lacks are never answers, and are flagged in a query.

    Collective: the ranks share out the queries, and all get the results.
    """
    group, trained = model.group, dataset.info["in_train"]
    entities = torch.tensor(dataset.ids("entities", [query.entity for query in queries]), device=group.device)
    relations = torch.tensor(dataset.ids("relations", [query.relation for query in queries]), device=group.device)
    untrained = ((entities >= trained["entities"]) | (relations >= trained["relations"])).tolist()
    if any(untrained):
        log.warning("%d of the queries use a name that train lacks, so their answers mean little.", sum(untrained))
    directed = graph.DIRECTIONS * relations + relations.new_tensor([query.head is None for query in queries])
    size = chunk_size(group, k, dataset.entities)
    for start in range(0, len(queries), size):
        chunk = range(start, min(start + size, len(queries)))
        mine = slice(start + group.rank, chunk.stop, group.size)
        ranker = Ranker(model, Bags(entities[mine]), directed[mine], trained["entities"], -(-len(chunk) // group.size))
        hidden = None if include_known else graph.KnownAnswers(dataset, entities[mine], directed[mine]).mask
        for index, results in zip(
            chunk, named_results(group, dataset, "entities", *ranker.best(k, hidden)), strict=True
        ):
            yield {**queries[index]._asdict(), "untrained": untrained[index], "results": results}


def chunk_size(group: Group, k: int, candidates: int) -> int:
    return max(min(CHUNK * group.size, RESULTS // min(k, candidates)), 1)


def named_results(group: Group, dataset: Dataset, vocabulary: str, scores: Tensor, ids: Tensor) -> list[Results]:
    return described_results(
        group, lambda some: [{"name": name} for name in dataset.names(vocabulary, some)], scores, ids
    )


def described_results(
    group: Group, describe: Callable[[list[int]], Results], scores: Tensor, ids: Tensor
) -> list[Results]:
    """From each rank's share of some queries, which were dealt in turn, to all of them in order. Collective."""

    def describe_share() -> list[Results]:
        distinct = ids.unique().tolist()
        about = dict(zip(distinct, describe(distinct), strict=True))
        return [
            [{**about[id_], "score": score} for score, id_ in zip(*row, strict=True) if score > -torch.inf]
            for row in zip(scores.tolist(), ids.tolist(), strict=True)
        ]

    shares = group.each(describe_share)
    return [shares[place % group.size][place // group.size] for place in range(sum(map(len, shares)))]
