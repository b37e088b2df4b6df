"""Defines what a task provides. Its parts that need torch are imported on first use, so preparing starts fast."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from dist_swsp.config.recipes import Values
from dist_swsp.config.settings import DataSettings, Settings
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.reader import RecordFile
lazy from dist_swsp.data.preparation import Preparation

if TYPE_CHECKING:
    from dist_swsp.evidence.experts import Experts
    from dist_swsp.tasks.problem import Problem
    from dist_swsp.tasks.questions import Questions


class Task(ABC):
    """One kind of data, from its files to its answers. Only `dataset` and the abstract methods are required.

    tests/tasks/test_fourth_task.py has a small, whole task to copy from.
    """

    dataset: ClassVar[type[Dataset]]
    reader: ClassVar[Any] = RecordFile  # reads one file
    usual_file: ClassVar[str] = ""  # a pattern for the one file that counts in a folder without splits
    defaults: ClassVar[Values] = {}  # they replace the plain defaults
    own_settings: ClassVar[Sequence[str]] = ()  # keys, or KEY=VALUE, that only the tasks which list them accept
    fixed_settings: ClassVar[Sequence[str]] = ()  # keys that a warm start cannot change

    @abstractmethod
    def prepare(self, job: Preparation) -> Values:
        """Write the vocabularies and the shards, and return the facts about them."""

    @abstractmethod
    def problem(self, settings: Settings, dataset: Any, splits: Sequence[str] = SPLITS[:1]) -> Problem:
        """Return the `Problem` that makes the batches and the metrics of a model that trains on `splits`."""

    @abstractmethod
    def questions(self) -> type[Questions]:
        """Return the class that asks a trained model by name."""

    def experts(self, dataset: Any) -> type[Experts] | None:
        """Return the class of the evidence experts that suit a dataset, if there are any."""
        return None

    def columns(self, settings: DataSettings) -> Columns:
        """Return the columns to read from a table."""
        return Columns(tuple(self.dataset.columns), (), settings)

    def generated(self, settings: Settings) -> Any:
        """Return a reader of example data, for a run that is given none."""
        raise UserError(f"--task {settings.task} needs --data. Only a graph is generated.")

    def spaces_for(self, dataset: Any) -> Values:
        """Return default settings for the spaces that suit this dataset."""
        return {}

    def training_for(self, settings: Settings, dataset: Any, given: Values) -> Values:
        """Return default training settings that suit this dataset.

        `given` holds the settings that the user chose.
        """
        return {}

    def repeats(self, dataset: Any) -> bool:
        """Tell whether the data repeats itself so much that memorising it pays."""
        return False

    def uses(self, settings: Settings, dataset: Any) -> Iterable[str]:
        """Name the settings in `effects.FOR_SOME_TASKS` that have an effect in this run."""
        return ()

    def inspect(self, dataset: Any, seed: int) -> tuple[Values, str]:
        """Return what `swsp inspect` finds out, as JSON and as text."""
        return dataset.facts.model_dump(), dataset.summary()
