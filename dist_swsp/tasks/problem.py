"""What a task gives the one model, trainer and ranker: its sizes, its batches and its metrics."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dist_swsp.config.settings import Settings
from dist_swsp.core.batch import Bags, Batch, to_device
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.loader import Loader, Samples
from dist_swsp.data.shards import Records, WeightedRecords
from dist_swsp.model.grown import GrownSpaces
from dist_swsp.model.losses import can_focus
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ops import keyed
from dist_swsp.parallel.composition import Composition
from dist_swsp.parallel.group import Group
from dist_swsp.ranking.metrics import Metrics
from dist_swsp.tasks.layout import Layout


class Problem(ABC):
    """Defines how a task's records become batches, and how a model is measured on them.

    Every task ranks targets for queries. Both are bags of features, and a query may also have a relation.
    """

    metric = "mrr"  # chooses the best model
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
    def evaluate(
        self, model: SwitchSpaces, split: str, samples: int | None = None, known: Sequence[str] = SPLITS
    ) -> Metrics:
        """Measure a split, or a seeded sample of it, hiding the other answers in the `known` splits.

        All ranks must call it together.
        """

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
            members, stand_ins = self.layout.composition(self.splits)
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


def bag_memory(members: int, model: SwitchSpaces, features: int, width: int) -> int:
    """Estimate the bytes for the members of a step's bags: 8 copies of each id, and each distinct row twice."""
    return 8 * 8 * members + 2 * 4 * width * min(members, (1 + model.n) * features)
