"""What a task gives the one model, trainer and ranker: its sizes, its batches and its metrics."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from dist_swsp.config.settings import Settings
from dist_swsp.core.batch import Bags, Batch, to_device
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.loader import Loader, Samples
from dist_swsp.data.shards import Records, WeightedRecords
from dist_swsp.evidence.shortlist import Evidence
from dist_swsp.model.grown import GrownSpaces
from dist_swsp.model.losses import can_focus
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ops import keyed
from dist_swsp.parallel.composition import Composition
from dist_swsp.parallel.group import Group
from dist_swsp.ranking.exams import Exam, by_model, by_popularity, graded
from dist_swsp.ranking.metrics import Metrics
from dist_swsp.ranking.scorer import TorchScorer
from dist_swsp.tasks.layout import Layout

BASELINE = 4096  # queries on which the popularity baseline is measured


class Problem(ABC):
    """Defines how a task's records become batches, and how a model is measured on them.

    Every task ranks targets for queries. Both are bags of features, and a query may also have a relation.
    """

    metric = "mrr"  # chooses the best model
    counts_answers = False  # whether each answer counts the same in the metrics, and not each query
    gate_queries = 6000  # held-out queries that the evidence gate learns from
    records = Records  # reads the shards
    relation_vocabulary: str | None = None  # names the relations; the model has one for each name and direction

    def __init__(self, settings: Settings, dataset: Dataset, splits: Sequence[str], vocabularies: list[str]) -> None:
        """Number the features through the `vocabularies` in order. The first vocabulary holds the candidates."""
        self.settings, self.dataset, self.splits, self.vocabularies = settings, dataset, splits, vocabularies
        self.layout = Layout(dataset, vocabularies)
        self.features = self.layout.rows
        self.candidates = dataset.counts[vocabularies[0]]
        named = self.relation_vocabulary
        self.relations = dataset.samples_per_record * dataset.counts[named] if named else 1
        self.focus = settings.train.focus * can_focus(settings)
        self.weighted = dataset.facts.weighting is not None

    @abstractmethod
    def batch(self, samples: Samples, step: int, device: torch.device) -> Batch:
        """Turn one rank's samples into its share of a training step."""

    @abstractmethod
    def exams(self, split: str, samples: int | None, known: Sequence[str]) -> Iterator[Exam]:
        """Yield the queries of a split, or a seeded sample of them, hiding the other answers in the `known` splits."""

    @abstractmethod
    def means(self, totals: np.ndarray) -> dict[str, float]:
        """Turn the totals of some exams into metrics by name."""

    def evaluate(
        self,
        model: SwitchSpaces,
        split: str,
        samples: int | None = None,
        known: Sequence[str] = SPLITS,
        evidence: Evidence | None = None,
    ) -> Metrics:
        """Measure a model on the `exams`. All ranks must call it together."""
        results = map(partial(by_model, TorchScorer(model), evidence), self.exams(split, samples, known))
        embeddings, *combined = graded(results, self.means)
        for metrics in combined:
            metrics.embeddings = embeddings
        return combined[0] if combined else embeddings

    def baseline(self, split: str) -> Metrics | None:
        """Measure a sample of a split for a model that only knows which answers are popular, if there can be one."""
        if (counts := self.popularity(split)) is None:
            return None
        exams = list(self.exams(split, BASELINE, SPLITS))
        return graded(map(partial(by_popularity, counts), exams), self.means)[0] if exams else None

    def popularity(self, split: str) -> np.ndarray | None:
        """Count how often each candidate of a split is an answer in train, or return None if that cannot be done."""
        return None

    @property
    def valid_suits_gate(self) -> bool:
        """Whether the validation split looks like the answers that are really missing."""
        return self.dataset.measured["valid"] > 0

    def held_out(self, records: pa.Table, size: int) -> np.ndarray:
        """Mark up to `size` of the shuffled records of a training shard, for the evidence gate to learn from."""
        return np.arange(len(records)) < min(size, len(records) // 2)

    def new_batch(self, samples: Samples, step: int, queries: Bags, **parts: Any) -> Batch:
        """Make a batch, filling in what is the same in every task. Without `relations`, all samples share one."""
        positions, key = to_device(samples.positions, queries.ids.device), keyed.key(self.settings.seed, "noise", step)
        usual: dict[str, Any] = {"relations": torch.zeros_like(positions), "positions": positions, "focus": self.focus}
        return Batch(queries=queries, size=samples.size, noise_key=key, **(usual | parts))

    def new_model(self, group: Group) -> SwitchSpaces:
        """Return a model whose tables have no rows yet."""
        kind = GrownSpaces if self.settings.model.grown else SwitchSpaces
        model = kind(self.settings.model, self.features, self.relations, group, self.settings.seed)
        if self.layout.stand_ins and group.device.type != "meta":  # a plan needs only the sizes
            members, stand_ins = self.layout.composition(self.splits, self.settings.model.own_weight)
            parts = Bags.of(members, group.device), to_device(stand_ins, group.device)
            model.compose(Composition(*parts, self.settings.train.own_dropout))
        return model

    def never_negative(self) -> np.ndarray | None:
        """Return a mask of the candidates that have features and no facts, of which training can say nothing."""
        name = self.vocabularies[0]
        found = self.dataset.only_described(name, self.splits) if name in self.dataset.facts.features else None
        return found if found is not None and found.any() else None

    def loader(self, splits: Sequence[str], batch_size: int, rank: int = 0, ranks: int = 1) -> Loader:
        """Return the stream of one rank's samples."""
        shards, variants = self.dataset.shards(splits), self.dataset.samples_per_record
        records = WeightedRecords if self.weighted else self.records
        return Loader(shards, variants, batch_size, self.settings.seed, rank, ranks, records)

    def measure_only(self, relations: Sequence[str]) -> None:
        """Have `evaluate` rank only the records of these relations."""
        raise UserError(f"The model was trained on {self.dataset.noun}, which have no relations.")

    def relation_names(self, relations: np.ndarray) -> list[tuple[str, int]]:
        """Return the name and the direction of each of some relation ids."""
        ids, directions = np.divmod(relations, self.dataset.samples_per_record)
        return list(zip(self.dataset.names(self.relation_vocabulary or "", ids), directions.tolist(), strict=True))

    def protocol(self, split: str) -> dict[str, Any]:
        """Describe for metrics.json the candidates of a split, and the splits whose answers are hidden."""
        return {"candidates": f"all {self.vocabularies[0]}", "hidden": []}

    def overall_protocol(self) -> dict[str, Any]:
        """Describe for metrics.json whatever holds for both held-out splits."""
        return {}

    def extra_memory(self, model: SwitchSpaces, samples: int) -> int:
        """Estimate the bytes that a rank with this many samples a step needs for bags and the like."""
        return 0

    def feature_memory(self, model: SwitchSpaces, samples: int) -> int:
        """Estimate the bytes for the list of every thing's features, which each rank has, and for a step's rows."""
        matrices = [matrix for name in self.vocabularies if (matrix := self.dataset.features(name)) is not None]
        if not matrices:
            return 0
        listed = sum(matrix.nnz for matrix in matrices) + self.features
        things = min(samples * (2 + self.settings.train.history) + self.settings.train.negatives, self.layout.things)
        members = (1 + model.k) * things * listed // self.layout.things
        return 32 * listed + bag_memory(members, model, self.features, model.trunk.width)


def leaving_names(records: pa.Table, held: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Unmark the held-out records with a name that no other record has, as its presence would give the answer away."""
    columns = [(records[column].to_numpy(), vocabulary) for column, vocabulary in dataset.columns.items()]
    remains = {vocabulary: np.zeros(dataset.counts[vocabulary], bool) for _, vocabulary in columns}
    for ids, vocabulary in columns:
        remains[vocabulary][ids[~held]] = True
    return np.logical_and.reduce([held, *(remains[vocabulary][ids] for ids, vocabulary in columns)])


def bag_memory(members: int, model: SwitchSpaces, features: int, width: int) -> int:
    """Estimate the bytes for the members of a step's bags: 8 copies of each id, and each distinct row twice."""
    return 8 * 8 * members + 2 * 4 * width * min(members, (1 + model.n) * features)
