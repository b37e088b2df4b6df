"""Writes named vectors for other programs, a block at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dist_swsp.core.errors import UserError
from dist_swsp.core.storage import new_file, new_folder, require_free
from dist_swsp.data.database import database, parquet
from dist_swsp.serving.catalogue import Catalogue
from dist_swsp.serving.opening import open_run
from dist_swsp.tasks.questions import Questions
lazy from dist_swsp.serving import retrieval
lazy from dist_swsp.serving.bundling import write_bundle

BREAKS, SPACES = r"[\t\n\r]", r"[ \t\n\r]"
CLASHES = """
SELECT min(name), max(name) FROM names GROUP BY regexp_replace(name, ?, '_', 'g') HAVING count(*) > 1
"""
PROJECTOR = 'embeddings {\n  tensor_path: "vectors.tsv"\n  metadata_path: "names.tsv"\n}\n'

Blocks = Iterable[tuple[pa.Array, np.ndarray]]


def export(
    questions: Questions, out: Path, form: str | None, kind: str | None, for_retrieval: bool, quantised: bool
) -> str:
    """Write a bundle, or one kind of names with their vectors, and return a description of what was written."""
    if (form := form or out.suffix[1:]) == "bundle":
        if kind or for_retrieval:
            raise UserError("A bundle holds the whole model, so it takes neither --of nor --retrieval.")
        return write_bundle(open_run(questions.path, "exporting one"), out, quantised)
    if form not in WRITERS:
        raise UserError(f"Choose a --format: {', '.join(WRITERS)}, bundle.")
    if quantised:
        raise UserError("--quantise goes with --format bundle.")
    return _export_vectors(Catalogue(questions, kind), form, out, for_retrieval)


def _export_vectors(catalogue: Catalogue, form: str, out: Path, for_retrieval: bool) -> str:
    questions = catalogue.questions
    exact = questions.retrieves and retrieval.is_exact(questions.settings.model)
    if for_retrieval and not questions.retrieves:
        trained_on = f"{questions.path} was trained on {catalogue.dataset.noun}"
        raise UserError(f"--retrieval is only for --task rec, and {trained_on}. Export without it.")
    if for_retrieval and not exact:
        raise UserError("No inner product gives this model's scores. Train with --config retrieval.")
    if form != "projector" and (out.is_file() or out.is_dir()):
        raise UserError(f"{out} already exists, and is never overwritten. Choose another --out.")
    about = _description(catalogue, for_retrieval, exact)
    WRITERS[form](_blocks(catalogue, for_retrieval), out, catalogue, about)
    return about


def _description(catalogue: Catalogue, for_retrieval: bool, exact: bool) -> str:
    model = catalogue.questions.settings.model
    start = f"{catalogue.size:,} {catalogue.kind} in the spaces {model.spaces}, side by side"
    if for_retrieval:
        return f"{start}, with the gate and the biases folded in. A user's inner product with an item is their score."
    start += ", each with the shared base vector added" * bool(model.trunk)
    start += ". Those of a curved space are tangent at its origin" * any(s.kind != "E" for s in model.signature)
    return f"{start}. Their inner products do not give the ranking of `predict`{'; those from --retrieval do' * exact}."


def _blocks(catalogue: Catalogue, for_retrieval: bool) -> Iterator[tuple[pa.Array, np.ndarray]]:
    scorer, as_query = catalogue.questions.scorer, catalogue.kind != catalogue.questions.kind
    for names, bags in catalogue.blocks():
        yield names, retrieval.vectors(scorer, bags, as_query) if for_retrieval else catalogue.matrix(bags)


def _write_parquet(blocks: Blocks, out: Path, catalogue: Catalogue, about: str) -> None:
    tables = (
        pa.table({"name": names.to_pylist(), "vector": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])})
        for names, rows in blocks
    )
    first = next(tables)
    schema = first.schema.with_metadata({"coordinates": about})
    with new_file(out) as path, pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_tsv(blocks: Blocks, out: Path, catalogue: Catalogue, about: str) -> None:
    with new_file(out) as path, path.open("w", encoding="utf-8", newline="") as file:
        for names, rows in blocks:
            file.write(_lines("\t", _single_line(names), joined_numbers(rows, "\t")))


def _write_word2vec(blocks: Blocks, out: Path, catalogue: Catalogue, about: str) -> None:
    """Write word2vec's text format. Its names cannot hold spaces, so those become underscores."""
    with database() as db:
        db.register("names", parquet(db, catalogue.dataset.vocabulary_file(catalogue.kind)))
        if clash := db.execute(CLASHES, [SPACES]).fetchone():
            raise UserError("{!r} and {!r} would be one name in this format. Use --format parquet.".format(*clash))
    with new_file(out) as path, path.open("w", encoding="utf-8", newline="") as file:
        for number, (names, rows) in enumerate(blocks):
            file.write(f"{catalogue.size} {rows.shape[1]}\n" * (number == 0))
            file.write(_lines(" ", pc.replace_substring_regex(names, SPACES, "_"), joined_numbers(rows, " ")))


def _write_projector(blocks: Blocks, out: Path, catalogue: Catalogue, about: str) -> None:
    require_free(out)
    with (
        new_folder(out) as folder,
        (folder / "vectors.tsv").open("w") as numbers,
        (folder / "names.tsv").open("w", encoding="utf-8", newline="") as labels,
    ):
        (folder / "projector_config.pbtxt").write_text(PROJECTOR)
        for names, rows in blocks:
            numbers.write(_lines("", joined_numbers(rows, "\t")))
            labels.write(_lines("", _single_line(names)))


def _single_line(names: pa.Array) -> pa.Array:
    """Return the names, and refuse one that has a tab or a line break."""
    for name in names.filter(pc.match_substring_regex(names, BREAKS))[:1].to_pylist():
        raise UserError(f"The name {name!r} has a tab or a line break, which only --format parquet can hold.")
    return names


def _lines(separator: str, *columns: pa.Array) -> str:
    return "".join(separator.join(row) + "\n" for row in zip(*(some.to_pylist() for some in columns), strict=True))


WRITERS = {"parquet": _write_parquet, "tsv": _write_tsv, "word2vec": _write_word2vec, "projector": _write_projector}


def joined_numbers(rows: np.ndarray, separator: str) -> pa.Array:
    """Return a string for each row, with the fewest digits from which each float32 can be read back."""
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
    return pc.binary_join(pa.ListArray.from_arrays(offsets, pa.array(rows.ravel()).cast(pa.string())), separator)
