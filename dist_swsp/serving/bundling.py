"""Exports a run as a bundle, which holds only what answers need."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import pyarrow.parquet as pq

from dist_swsp.bundle.arrays import write_arrays
from dist_swsp.bundle.folder import COUNTS, DATA, EMBEDDINGS, GATE, METRICS, seal
from dist_swsp.bundle.writing import write_embeddings
from dist_swsp.core.storage import new_folder, require_free, write_json
from dist_swsp.data.dataset import Dataset
from dist_swsp.data.features import stored
from dist_swsp.ranking.scorer import torch_model
from dist_swsp.runs.run import Run
from dist_swsp.tasks.questions import Questions

QUOTING = {"understood", "skipped"}  # the facts that may quote a record
PARQUET = {"compression": "zstd", "write_page_checksum": True}


def write_bundle(run: Run, evidence: bool, out: Path, quantised: bool) -> str:
    """Write the model that answers the run's queries to a new folder, and return a description of it."""
    require_free(out)
    questions, splits = run.questions(evidence=evidence), run.splits(run.serving())
    with new_folder(out) as folder:
        write_embeddings(torch_model(questions.scorer), folder / EMBEDDINGS, quantised)
        _write_data(questions, folder / DATA)
        if questions.evidence:
            write_arrays(folder / COUNTS, questions.evidence.experts.arrays, quantised)
        if fitted := run.fitted():
            fitted.write(folder / GATE, run.id)
        if run.metrics.exists():
            shutil.copyfile(run.metrics, folder / METRICS)
        about = {"run": run.id, "quantised": quantised, "trained": dict(questions.trained), "splits": list(splits)}
        seal(folder, about | {"settings": run.settings.model_dump()})
    size, dataset = sum(file.stat().st_size for file in out.rglob("*") if file.is_file()), run.dataset
    names = ", ".join(f"{count:,} {name}" for name, count in dataset.counts.items() if count)
    records = f"all {sum(dataset.sizes.values()):,}" if questions.needed_records() else "none of the"
    return f"a bundle of {size / 1e6:,.1f} MB. It holds {names}, and {records} {dataset.noun}."


def _write_data(questions: Questions, folder: Path) -> None:
    """Write a dataset with the names, their features, and as much of the records as the questions read."""
    dataset: Dataset = questions.dataset

    def place(file: Path) -> Path:
        (copy := folder / file.relative_to(dataset.path)).parent.mkdir(parents=True, exist_ok=True)
        return copy

    for file in map(dataset.vocabulary_file, dataset.vocabularies):
        _rewrite(file, place(file), None)
    for file in (file for name in dataset.facts.features for file in stored.paths(dataset.path, name)):
        shutil.copyfile(file, place(file))
    for shard, columns in questions.needed_records().items():
        _rewrite(shard, place(shard), columns)
    write_json(folder / "dataset.json", dataset.facts.model_dump(exclude=QUOTING))


def _rewrite(source: Path, target: Path, columns: Sequence[str] | None) -> None:
    """Copy a Parquet file, or those of some columns that it has, compressed and a row group at a time."""
    with pq.ParquetFile(source, page_checksum_verification=True) as file:
        kept = [name for name in file.schema_arrow.names if columns is None or name in columns]
        with pq.ParquetWriter(target, file.schema_arrow.empty_table().select(kept).schema, **PARQUET) as writer:
            for group in range(file.num_row_groups):
                writer.write_table(file.read_row_group(group, kept))
