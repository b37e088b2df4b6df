"""Turns whatever `--data` names into a prepared dataset, through a cache that is keyed by content."""

import re
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dist_swsp.data import adding, synthetic
from dist_swsp.data.cache import cached
from dist_swsp.data.columns import Columns
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.location import Location
from dist_swsp.data.prepare import prepare
from dist_swsp.data.reader import RecordFile
from dist_swsp.data.seen import Seen
from dist_swsp.errors import UserError
from dist_swsp.settings import Settings
from dist_swsp.text.files import TextFile
from dist_swsp.text.prepare import prepare as prepare_texts

STEMS = {"train": "train(ing)?", "valid": "valid(ation)?|val|dev", "test": "test(ing)?"}
ENDINGS = r"\.((txt|tsv|csv|dat|nt)(\.gz)?|parquet|npy)"
INTERACTIONS = r"(u\.data|(ratings|interactions)\.(dat|csv|tsv))(\.gz)?"  # as in the folders of MovieLens
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

Source = str | Path | Location


class Raw:
    """The files of each split. One file or one Parquet table is all `train`, and is ours to split."""

    def __init__(self, data: Source, settings: Settings, earlier: Seen | None = None) -> None:
        """What the `earlier` weights of a warm start have seen stays in train, if the split is ours."""
        self.location, self.settings, self.wanted = Location.parse(data), settings, Columns.of(settings)
        self.reader: Any = TextFile if settings.task == "text" else RecordFile
        if not data:
            raise UserError("The path of the data is empty.")
        if not (self.location.is_file() or self.location.is_folder()):
            raise UserError(f"No such file or folder: {self.location}")
        given = self._given_splits() if self.location.is_folder() else {}
        if given and "train" not in given:
            raise UserError(f"{self.location} has no train file (.txt, .tsv or .csv, also gzipped; or .parquet).")
        self.unsplit, self.earlier = not given, earlier
        if earlier and settings.train.earlier_data == "add":
            if reason := adding.obstacle(earlier.dataset):
                raise UserError(f"Nothing can be added to the earlier run's data, as {reason}. Give all of the data.")
            self.unsplit &= earlier.dataset.info["split_by_us"] or not earlier.dataset.holds_out
        self.files = {split: self._table(table) for split, table in (given or {"train": self.location}).items()}

    def prepare(self, out: Path) -> None:
        write = prepare_texts if self.reader is TextFile else prepare
        write(self.files, out, self.settings, self.unsplit, earlier=self.earlier)

    def version(self) -> list[object]:
        """Return a value that covers everything on which the prepared dataset depends."""
        settings, files = self.settings, [(split, file) for split, files in self.files.items() for file in files]
        own = [(split, str(file.path), file.partition, file.path.version()) for split, file in files]
        others = [other for _, file in files for other in file.companions]
        if settings.data.types:
            others.append(Location.of_file(settings.data.types))
        read = [(str(other), other.version()) for other in others]
        earlier = self.earlier and (self.earlier.version(), settings.train.earlier_data == "add")
        return [settings.task, settings.seed, settings.data, self.unsplit, own, read, earlier]

    def _given_splits(self) -> dict[str, Location]:
        entries, given = self.location.entries(), {}
        names = {entry.path.name for entry in entries}
        if "dataset.json" in names and names & {"entities.parquet", "items.parquet", "words.parquet"}:
            raise UserError(f"{self.location} is already prepared. Train on it from a local folder.")
        for split, stem in STEMS.items():
            pattern = rf"(\w+=)?({stem})({ENDINGS})?"  # also train/ and split=train/
            found = [entry for entry in entries if re.fullmatch(pattern, entry.path.name.lower())]
            if len(found) > 1:
                raise UserError(f"There is more than one {split} file: {', '.join(map(str, found))}.")
            if found:
                given[split] = found[0]
        for entry in entries if "train" in given else []:
            if (lost := _held_out(entry.path.name)) and lost not in given:
                raise UserError(f"{entry} looks held out. Name it {lost}.txt, .tsv, .csv or .parquet, or move it away.")
        return given

    def _table(self, table: Location) -> list[Any]:
        """One file, or the parts of a Parquet table, whose folders may be named column=value."""
        if table.is_file():
            return [self.reader(table, self.wanted)]
        own = [entry for entry in table.entries() if re.fullmatch(INTERACTIONS, entry.path.name)]
        if self.settings.task == "rec" and len(own) == 1:
            return [self.reader(own[0], self.wanted)]
        parts = [
            entry for entry in table.entries(recursive=True) if entry.path.suffix == ".parquet" and entry.is_file()
        ]
        if not parts:
            raise UserError(f"{table} has no dataset.json, no train file (.txt, .tsv, .csv) and no .parquet files.")
        if (table / "_delta_log").is_folder():
            raise UserError(f"{table} is a Delta table, whose files include deleted rows. Export it as plain Parquet.")
        for part in parts if table is self.location else []:
            if _held_out(str(part.path.relative_to(table.path).with_suffix(""))):
                raise UserError(f"{part} looks held out. Put each split's files in its own folder: train, valid, test.")
        return [self.reader(part, self.wanted, _partition(part.path.relative_to(table.path).parts)) for part in parts]


def _held_out(name: str) -> str | None:
    """The split that a word of a file's name speaks of. A partition's value, as in relation=test, is data."""
    words = re.split(r"[\W\d_]+", re.sub(r"=[^/]*", "", name.lower()))
    return next((split for split in ("valid", "test") if any(re.fullmatch(STEMS[split], w) for w in words)), None)


def _partition(names: tuple[str, ...]) -> dict[str, str]:
    pairs = (unquote(name).split("=", 1) for name in names[:-1] if "=" in name)
    return {column: "" if value == HIVE_NULL else value for column, value in pairs}


def prepared(data: Source | None) -> Dataset | None:
    """The dataset, if that is what `data` names."""
    if not data or isinstance(data, Location):
        return None
    found = Path(data, "dataset.json").is_file() and not list(Path(data).glob("train.*"))
    return Dataset(Path(data)) if found else None


def task_of(data: Source | None) -> str:
    """The task to assume if none is named."""
    return dataset.task if (dataset := prepared(data)) else "kg"


def resolve(data: Source | None, settings: Settings, earlier: Seen | None = None) -> Dataset:
    """A prepared dataset as it is, and anything else prepared once. Without `data`, the generated graph."""
    if dataset := prepared(data):
        if dataset.task != settings.task:
            raise UserError(f"{data} was prepared for --task {dataset.task}, not {settings.task}.")
        for name, value in settings.data.model_dump(mode="json", exclude_defaults=True).items():
            if value != dataset.info.get("settings", {}).get(name) and (name != "split" or dataset.task == "rec"):
                raise UserError(f"{data} is already prepared, so data.{name} cannot change it. Pass the raw data.")
        adds = earlier and settings.train.earlier_data == "add"
        if earlier and adds and dataset.info.get("added_to") != earlier.dataset.info["fingerprint"]:
            raise UserError(f"{data} is already prepared, so it cannot be added to other data. Pass the raw data.")
        return dataset
    if data is None and settings.task != "kg":
        raise UserError(f"--task {settings.task} needs --data. Only a graph is generated.")
    if data is None:
        write = partial(prepare, {"train": [[synthetic.generate()]]}, settings=settings, split=True, earlier=earlier)
        version = settings.seed, settings.data, earlier and earlier.version(), settings.train.earlier_data
        return cached("the generated graph", lambda: version, partial(write, generated=True))
    raw = Raw(data, settings, earlier)
    return cached(str(raw.location), raw.version, raw.prepare)
