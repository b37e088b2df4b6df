"""Defines the task of text and other bags of features, which covers all that StarSpace embeds."""

from collections.abc import Sequence
from typing import Any, ClassVar

from dist_swsp.config.recipes import Values
from dist_swsp.config.settings import DataSettings, Settings
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.reading.columns import Columns
from dist_swsp.tasks.protocol import Task
from dist_swsp.tasks.text.dataset import TextDataset
from dist_swsp.tasks.text.files import TextFile
lazy from dist_swsp.data.preparation import Preparation
lazy from dist_swsp.tasks.text.evidence.documents import DocumentExperts
lazy from dist_swsp.tasks.text.evidence.labels import LabelExperts
lazy from dist_swsp.tasks.text.preparing import prepare

# These decide a line's digest, by which a warm start knows what was trained on.
TOKEN_SETTINGS = "pairing", "documents", "tokenizer", "label_prefix", "label_separator", "ngrams", "buckets", "weighted"
OTHER_SETTINGS = "min_count", "min_label_count", "favour_rare", "weight_separator", "keywords", "window", "word_weight"


class TextTask(Task):
    """Trains on bags of features, whose targets are labels, words or other bags."""

    dataset, reader = TextDataset, TextFile
    fixed_settings = tuple(f"data.{name}" for name in TOKEN_SETTINGS)
    own_settings = (
        *(f"data.{name}" for name in (*TOKEN_SETTINGS, *OTHER_SETTINGS, "holdout", "holdout_limit")),
        *("model.shared_tables", "train.dropout", "train.target_dropout"),
    )
    defaults: ClassVar = {
        "model.spaces": "E100:dot",
        "model.score": "distance",
        "model.curvature": "fixed",
        "model.bag_power": 0.5,
        "train.loss": "softmax",
        "train.lr": 0.1,
        "train.negatives": 1024,
        "train.popularity": 0.75,
        "train.dropout": 0.15,
        "train.epochs": 15,
    }

    def prepare(self, job: Preparation) -> Values:
        return prepare(job)

    def columns(self, settings: DataSettings) -> Columns:
        names = ("text", "document" if settings.documents else "label")[: 1 + settings.pairs_bags]
        return Columns(names, (), settings, training=True)

    def uses(self, settings: Settings, dataset: TextDataset) -> list[str]:
        return ["model.bag_power"]

    def problem(self, settings: Settings, dataset: TextDataset, splits: Sequence[str] = SPLITS[:1]) -> Any:
        from dist_swsp.tasks.text.problem import Texts

        return Texts(settings, dataset, splits)

    def experts(self, dataset: TextDataset) -> Any:
        data = dataset.settings
        if dataset.facts.width or data.pairing == "words":
            return None
        if data.documents or data.pairing == "keywords":
            return DocumentExperts
        return LabelExperts if data.pairing == "input" else None

    def questions(self) -> Any:
        from dist_swsp.tasks.text.questions import TextQuestions

        return TextQuestions
