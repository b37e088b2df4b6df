"""Turns whatever `--data` names into a prepared dataset of the right task."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dist_swsp.config.recipes import Values
from dist_swsp.config.settings import Settings
from dist_swsp.core.errors import UserError
from dist_swsp.core.storage import new_folder, read_versioned, require_free, write_json
from dist_swsp.data.cache import cached
from dist_swsp.data.database import database
from dist_swsp.data.dataset import FORMAT, Dataset
from dist_swsp.data.preparation import Preparation
from dist_swsp.data.reading.location import Location
from dist_swsp.data.seen import Seen
from dist_swsp.data.sources import Source, find_files, is_prepared
from dist_swsp.tasks.registry import task_named


def task_of(data: Source | None) -> str:
    """Return the task to assume if none is named: that of a prepared dataset, or else the default."""
    return read_versioned(Path(str(data), "dataset.json"), FORMAT).get("task", "kg") if is_prepared(data) else "kg"


def open_dataset(path: Path) -> Dataset:
    return task_named(task_of(path)).dataset(path)


def resolve(data: Source | None, settings: Settings, earlier: Seen | None = None) -> Dataset:
    """Open a prepared dataset as it is, and prepare anything else through the cache."""
    if not is_prepared(data):
        raw = Raw(data, settings, earlier)
        return cached(str(raw.location or "the generated graph"), raw.version, raw.prepare, open_dataset)
    dataset = open_dataset(Path(str(data)))
    if dataset.facts.task != settings.task:
        raise UserError(f"{data} was prepared for --task {dataset.facts.task}, not {settings.task}.")
    for name, value in settings.data.model_dump(exclude_defaults=True).items():
        if value != getattr(dataset.settings, name):
            raise UserError(f"{data} is already prepared, so data.{name} cannot change it. Pass the raw data.")
    if earlier and settings.train.earlier_data == "add" and dataset.facts.added_to != earlier.dataset.facts.fingerprint:
        raise UserError(f"{data} is already prepared, so it cannot be added to other data. Pass the raw data.")
    return dataset


class Raw:
    """Data that is not prepared yet: the user's files, or without any the task's generated example."""

    def __init__(self, data: Source | None, settings: Settings, earlier: Seen | None = None) -> None:
        """What the `earlier` weights of a warm start have seen stays in train, if the split is ours."""
        self.settings, self.earlier, self.task = settings, earlier, task_named(settings.task)
        self.location = None if data is None else Location.parse(data)
        if data is None:
            self.files, self.splitting = {"train": [self.task.generated(settings)]}, True
        else:
            reader = partial(self.task.reader, wanted=self.task.columns(settings.data))
            self.files, self.splitting = find_files(data, reader, self.task.usual_file)
        if earlier and settings.train.earlier_data == "add":
            if reason := earlier.dataset.why_not_extendable():
                raise UserError(f"Nothing can be added to the earlier run's data, as {reason}. Give all of the data.")
            self.splitting &= earlier.dataset.facts.split_by_us or not earlier.dataset.holds_out

    def prepare(self, out: Path) -> Dataset:
        return write_dataset(out, self.files, self.settings, self.task.prepare, self.splitting, self.earlier)

    def version(self) -> list[object]:
        """Return a value that covers everything on which the prepared dataset depends."""
        settings, files = self.settings, [(split, file) for split, some in self.files.items() for file in some]
        paths = [path for _, file in files if self.location for path in (file.path, *file.companions)]
        paths += [Location.of_file(settings.data.types)] if settings.data.types else []
        earlier = self.earlier and (self.earlier.version(), settings.train.earlier_data == "add")
        content = [split for split, _ in files], [(str(path), path.version()) for path in paths]
        return [settings.task, settings.seed, settings.data, str(self.location), self.splitting, content, earlier]


def write_dataset(
    out: Path,
    files: Mapping[str, Sequence[Any]],
    settings: Settings,
    prepare: Callable[[Preparation], Values],
    splitting: bool = False,
    earlier: Seen | None = None,
) -> Dataset:
    """Have `prepare` write a dataset from the files of each split. The folder appears only when it is complete."""
    require_free(out)
    kind = task_named(settings.task).dataset
    with new_folder(out) as folder, database(folder) as db:
        job = Preparation(files, settings, splitting, earlier, folder, db)
        facts = prepare(job) | {"task": settings.task, "seed": settings.seed, "settings": settings.data}
        facts |= {"split_by_us": splitting, "added_to": job.added and job.added.facts.fingerprint}
        facts |= {"titles": files["train"][0].titles}
        write_json(folder / "dataset.json", kind.facts_type.model_validate(facts).model_dump())
    return kind(out)
