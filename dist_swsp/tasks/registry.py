"""Finds a task by its name."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dist_swsp.config.settings import Settings
from dist_swsp.core.errors import UserError
from dist_swsp.data.dataset import SPLITS, Dataset
from dist_swsp.tasks.graph import GraphTask
from dist_swsp.tasks.protocol import Task
from dist_swsp.tasks.rec import RecTask
from dist_swsp.tasks.text import TextTask

if TYPE_CHECKING:
    from dist_swsp.tasks.problem import Problem

TASKS: dict[str, Task] = {"kg": GraphTask(), "rec": RecTask(), "text": TextTask()}


def task_named(name: object) -> Task:
    if not isinstance(name, str) or name not in TASKS:
        raise UserError(f"Invalid setting: task={name!r} is not one of {', '.join(map(repr, TASKS))}.")
    return TASKS[name]


def problem_for(settings: Settings, dataset: Dataset, splits: Sequence[str] = SPLITS[:1]) -> Problem:
    """Return the task's `Problem`, which makes the batches and the metrics of a model that trains on `splits`."""
    return task_named(settings.task).problem(settings, dataset, splits)
