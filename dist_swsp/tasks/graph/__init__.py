"""Link prediction in a knowledge graph."""

from collections.abc import Sequence
from typing import Any

from dist_swsp.config.recipes import Values
from dist_swsp.config.settings import DataSettings, Settings
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.reading.columns import Columns
from dist_swsp.tasks.graph.dataset import GraphDataset
from dist_swsp.tasks.graph.defaults import repeats, spaces_for, training_for
from dist_swsp.tasks.protocol import Task
lazy from dist_swsp.data.preparation import Preparation
lazy from dist_swsp.tasks.graph.evidence import GraphExperts
lazy from dist_swsp.tasks.graph.preparing import graph_columns, prepare
lazy from dist_swsp.tasks.graph.synthetic import Generated

OWN = (
    "relations",
    "types",
    "type_columns",
    "type_separator",
    "literals",
    "holdout",
    "holdout_limit",
    "weight_column",
    "features",
    "feature_columns",
)


class GraphTask(Task):
    dataset = GraphDataset
    own_settings = *(f"data.{name}" for name in OWN), "train.self_negative", "train.relation_loss", "train.dropout"
    spaces_for, training_for = staticmethod(spaces_for), staticmethod(training_for)
    repeats = staticmethod(repeats)

    def columns(self, settings: DataSettings) -> Columns:
        return graph_columns(settings)

    def prepare(self, job: Preparation) -> Values:
        return prepare(job)

    def generated(self, settings: Settings) -> Generated:
        return Generated()

    def problem(self, settings: Settings, dataset: GraphDataset, splits: Sequence[str] = SPLITS[:1]) -> Any:
        from dist_swsp.tasks.graph.problem import Links

        return Links(settings, dataset, splits)

    def questions(self) -> Any:
        from dist_swsp.tasks.graph.questions import LinkQuestions

        return LinkQuestions

    def experts(self, dataset: GraphDataset) -> Any:
        """Supplied negatives are there to avoid scoring all entities, which a shortlist needs."""
        return None if dataset.facts.supplied else GraphExperts

    def inspect(self, dataset: GraphDataset, seed: int) -> tuple[Values, str]:
        from dist_swsp.tasks.graph.inspection import inspect

        return inspect(dataset, seed)
