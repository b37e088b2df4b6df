"""Defines the batches and the metrics of link prediction."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from dist_swsp.config.settings import Settings
from dist_swsp.core.batch import Bags, Batch, to_device
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.loader import Samples
from dist_swsp.data.sampling import Sampler, corrections, uniform_negatives
from dist_swsp.data.shards import weights_of
from dist_swsp.evidence.shortlist import Evidence
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ops import keyed
from dist_swsp.ops.negatives import unequal
from dist_swsp.ops.runs import sort
from dist_swsp.ranking.exams import Exam, graded
from dist_swsp.ranking.metrics import Metrics, rank_metrics
from dist_swsp.tasks.graph.dataset import GraphDataset
from dist_swsp.tasks.graph.evaluation import HITS, chosen_relations, exams, supplied_totals
from dist_swsp.tasks.graph.triples import Graph, orient
from dist_swsp.tasks.problem import Problem, leaving_names


class Links(Problem):
    """Ranks the tails and the heads of triples. Each triple gives one sample in each direction."""

    dataset: GraphDataset
    relation_vocabulary, counts_answers, gate_queries = "relations", True, 24_000

    def __init__(self, settings: Settings, dataset: GraphDataset, splits: Sequence[str]) -> None:
        super().__init__(settings, dataset, splits, ["entities"])
        self.measured: Sequence[str] = ()  # relations, in place of those that the data was prepared for

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.dataset)

    @cached_property
    def sampler(self) -> Sampler | None:
        """The sampler of negatives, or None if they are uniform, which needs no memory for each entity."""
        types, skipped = self.graph.types.of_entity if self.graph.types else None, self.never_negative()
        if types is None and skipped is None and not self.settings.train.popularity:
            return None
        return Sampler(self.graph.degrees(self.splits), self.settings, types=types, skipped=skipped)

    def batch(self, samples: Samples, step: int, device: torch.device) -> Batch:
        oriented = np.vstack([orient(samples.records[:, :3], samples.variants), samples.positions])
        # Samples in this order are nearly as the spaces take them, and with one space need no moving at all.
        order = sort(torch.from_numpy(oriented[1])).order.numpy()
        oriented = oriented.take(order, axis=1)
        queries, relations, targets, positions = to_device(oriented, device)
        sampler, settings = self.sampler, self.settings
        drawn = sampler.draw(step) if sampler else uniform_negatives(step, self.candidates, settings)
        negatives = to_device(drawn, device)
        valid = unequal(targets, negatives)
        if self.graph.types:
            valid &= to_device(self.graph.types.table(oriented[1], drawn), device)
        return Batch(
            queries=Bags(queries),
            relations=relations,
            targets=Bags(targets),
            negatives=Bags(negatives),
            valid=valid,
            positions=positions,
            size=samples.size,
            noise_key=keyed.key(settings.seed, "noise", step),
            log_odds=corrections(settings, device, sampler.odds(oriented[2]), sampler.odds(drawn)) if sampler else (),
            weights=to_device(weights_of(samples.records)[order], device) if self.weighted else None,
            dropout=settings.train.dropout,
            focus=self.focus,
            asks_relations=settings.train.relation_loss > 0,
            irreflexive=queries != targets if settings.train.self_negative else None,
        )

    def exams(self, split: str, samples: int | None, known: Sequence[str]) -> Iterator[Exam]:
        chosen = chosen_relations(self.dataset, self.measured)
        return exams(self.graph, split, samples, self.settings.seed, known, chosen)

    def means(self, totals: np.ndarray) -> dict[str, float]:
        return rank_metrics(totals.tolist(), HITS)

    def evaluate(
        self,
        model: SwitchSpaces,
        split: str,
        samples: int | None = None,
        known: Sequence[str] = SPLITS,
        evidence: Evidence | None = None,
    ) -> Metrics:
        if split not in self.dataset.facts.supplied:
            return super().evaluate(model, split, samples, known, evidence)
        chosen = chosen_relations(self.dataset, self.measured)
        return graded(supplied_totals(model, self.graph, split, chosen, samples), self.means)[0]

    def popularity(self, split: str) -> np.ndarray | None:
        return None if split in self.dataset.facts.supplied else self.graph.degrees(SPLITS[:1])

    @property
    def valid_suits_gate(self) -> bool:
        """Our own split holds out whole pairs, so it never has an answer that another relation links already."""
        facts = self.dataset.facts
        return super().valid_suits_gate and (facts.generated or not facts.split_by_us)

    def held_out(self, records: pa.Table, size: int) -> np.ndarray:
        is_chosen = chosen_relations(self.dataset, ())[records["relation"].to_numpy()]
        return leaving_names(records, is_chosen & (is_chosen.cumsum() <= min(size, is_chosen.sum() // 4)), self.dataset)

    def measure_only(self, relations: Sequence[str]) -> None:
        self.measured = relations

    def protocol(self, split: str) -> dict[str, Any]:
        facts = self.dataset.facts
        if split in facts.supplied:
            return {"candidates": "supplied negatives", "hidden": [], "untrained_negatives": facts.untrained_negatives}
        return {"candidates": "entities of the relation's types" if facts.types else "all entities", "hidden": SPLITS}

    def overall_protocol(self) -> dict[str, Any]:
        return {"relations": self.dataset.settings.relations or "all"}
