"""Trains a short, throwaway model without a slice of the train split, for a run that has no fitting validation split.

Every expert is too sure of the records that it was counted from, so the gate must learn from others.
"""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dist_swsp.config.engine import EngineSettings
from dist_swsp.core import storage
from dist_swsp.data.dataset import SPLITS
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.interrupts import Stopped
from dist_swsp.runs.run import Run, write_settings
from dist_swsp.training.fit import Fit

SLICE = SPLITS[2]  # as the test split, it has no say in training
SHARE, RECORDS = 0.1, 12_000  # of train that is held out, at most
FEWEST = 20  # records in a slice that is worth a rehearsal
LENGTH, SAMPLES = 0.25, 500_000  # a rehearsal takes this share of the run's steps, or this many samples if that is more


def is_possible(run: Run) -> bool:
    """Tell whether enough records can be held out."""
    return bool(np.count_nonzero(_sliced(run)[1]) >= FEWEST)


def _sliced(run: Run) -> tuple[pa.Table, np.ndarray]:
    """Return the first shard of train, and a mask of its records that are held out."""
    table = pq.ParquetFile(run.dataset.shards(["train"])[0], page_checksum_verification=True).read()
    return table, run.problem().held_out(table, min(int(SHARE * run.dataset.sizes["train"]), RECORDS))


@contextmanager
def rehearsed(run: Run, group: Group, engine: EngineSettings) -> Iterator[tuple[Run, SwitchSpaces]]:
    """Train the rehearsal, or continue it, and yield it with its model. All ranks must call it together."""
    folder = run.evidence / "rehearsal"
    if not group.once(folder.exists):
        group.once(lambda: _create(run, folder), patient=True)
    quiet = engine.model_copy(update={"tensorboard": engine.tensorboard.model_copy(update={"enabled": False})})
    with closing(Fit(rehearsal := Run(folder), group, quiet)) as fit:
        try:
            fit.train()
        except Stopped as stop:
            raise Stopped(stop.number) from None  # its advice would be to resume the rehearsal's own folder
        yield rehearsal, fit.model


def _create(run: Run, folder: Path) -> None:
    """Make a run whose dataset links to that of `run`, but for the shard that the slice is taken from."""
    dataset, settings = run.dataset, run.settings.model_copy(deep=True)
    train, first = settings.train, dataset.shards(["train"])[0]
    train.warm_start, train.freeze, train.keep_checkpoints = None, False, 1  # earlier weights have seen the slice
    share = max(LENGTH, SAMPLES / (train.steps(dataset.samples) * (train.batch_size or 1)))
    train.epochs = train.valid_every = max(round(min(share, 1) * train.epochs), 1)
    train.max_steps = train.max_steps and max(round(min(share, 1) * train.max_steps), 1)
    with storage.new_folder(folder) as scratch:
        for file in set(dataset.files()) - {dataset.path / "dataset.json", first, *dataset.shards(SPLITS[1:])}:
            link = scratch / "data" / file.relative_to(dataset.path)
            link.parent.mkdir(parents=True, exist_ok=True)
            try:
                link.hardlink_to(file)
            except OSError:
                shutil.copyfile(file, link)
        (table, held), group_size = _sliced(run), pq.read_metadata(first).row_group(0).num_rows
        for split, rows in ("train", ~held), (SLICE, held):
            (scratch / "data" / split).mkdir(exist_ok=True)
            pq.write_table(table.filter(rows), scratch / "data" / split / first.name, group_size)
        count = int(np.count_nonzero(held))
        sizes = {"train": dataset.sizes["train"] - count, "valid": 0, SLICE: count}
        facts = dataset.facts.model_dump() | {"splits": sizes, "measured": {}, "supplied": []}
        storage.write_json(scratch / "data" / "dataset.json", facts)
        write_settings(scratch, settings, run.autocast, run.id, dataset)
