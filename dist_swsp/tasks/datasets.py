"""Turns whatever `--data` names into a prepared dataset of the right task."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from dist_swsp.config.recipes import Values
from dist_swsp.config.settings import Settings
from dist_swsp.core.errors import UserError
from dist_swsp.core.storage import new_folder, read_versioned, require_free, write_json
from dist_swsp.data.database import database
from dist_swsp.data.dataset import FORMAT, Dataset
from dist_swsp.data.reading import openke
from dist_swsp.data.reading.location import Location
from dist_swsp.data.seen import Seen
from dist_swsp.data.sources import Source, find_files, is_prepared, locate
from dist_swsp.tasks.registry import task_named
lazy from dist_swsp.data.cache import cached
lazy from dist_swsp.data.preparation import Preparation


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
        self.location = None if data is None else locate(data)
        self.adds = bool(earlier) and settings.train.earlier_data == "add"
        if earlier and self.adds and (reason := earlier.dataset.why_not_extendable()):
            raise UserError(f"Nothing can be added to the earlier run's data, as {reason}. Give all of the data.")

    def prepare(self, out: Path) -> Dataset:
        """Write the dataset. An archive is unpacked only for as long as that takes."""
        if not (self.location and self.location.is_archive()):
            return self._write(out, *self._files)
        require_free(out)
        folder = self.location.unpacked()
        try:
            return self._write(out, *self._find(folder))
        finally:
            folder.discard()

    def version(self) -> list[object]:
        """Return a value that covers everything on which the prepared dataset depends."""
        settings, splitting, paths = self.settings, None, []
        if self.location and self.location.is_archive():
            paths = [("archive", self.location)]
        elif self.location:
            files, splitting = self._files
            for split, file in ((split, file) for split, some in files.items() for file in some):
                read = file.path, *file.companions, *openke.name_files(file.path).values()
                paths += [(split, path) for path in read]
        for name in "types", "features", "user_features":
            paths += [(name, Location.of_file(file, unpack=False))] if (file := getattr(settings.data, name)) else []
        content = [(use, str(path), path.version()) for use, path in paths]
        earlier = self.earlier and (self.earlier.version(), settings.train.earlier_data)
        return [settings.task, settings.seed, settings.data, str(self.location), splitting, content, earlier]

    @cached_property
    def _files(self) -> tuple[dict[str, list[Any]], bool]:
        """The readers of each split's files, and whether they are one table that is ours to split."""
        return self._find(self.location) if self.location else ({"train": [self.task.generated(self.settings)]}, True)

    def _find(self, location: Location) -> tuple[dict[str, list[Any]], bool]:
        reader = partial(self.task.reader, wanted=self.task.columns(self.settings.data))
        return find_files(location, reader, self.task.usual_file)

    def _write(self, out: Path, files: Mapping[str, Sequence[Any]], splitting: bool) -> Dataset:
        if self.earlier and self.adds:
            splitting &= self.earlier.dataset.facts.split_by_us or not self.earlier.dataset.holds_out
        return write_dataset(out, files, self.settings, self.task.prepare, splitting, self.earlier)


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
        facts = {"task": settings.task, "seed": settings.seed, "settings": settings.data} | prepare(job)
        facts |= {"split_by_us": splitting, "added_to": job.added and job.added.facts.fingerprint}
        facts |= {"titles": files["train"][0].titles}
        write_json(folder / "dataset.json", kind.facts_type.model_validate(facts).model_dump())
    return kind(out)
