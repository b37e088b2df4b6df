"""Writes named vectors for other programs, a block at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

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
lazy from dist_swsp.serving.relations import relation_vectors

BREAKS, SPACES = r"[\t\n\r]", r"[ \t\n\r]"
CLASHES = """
SELECT min(name), max(name) FROM names GROUP BY regexp_replace(name, ?, '_', 'g') HAVING count(*) > 1
"""
PROJECTOR = 'embeddings {\n  tensor_path: "vectors.tsv"\n  metadata_path: "names.tsv"\n}\n'


class Vectors(NamedTuple):
    """The trained names of one kind, with their vectors."""

    questions: Questions
    kind: str
    about: str  # describes the coordinates
    blocks: Iterable[tuple[pa.Array, np.ndarray]]

    def labels(self, names: pa.Array) -> dict[str, pa.Array]:
        """Return a column with the label of each name, or no column if there are no labels."""
        labels, questions = self.questions.labels, self.questions
        if not labels or (self.kind != "relations" and not questions.labels_for(self.kind)):
            return {}
        listed = names.to_pylist()
        found = map(questions.relation_labels().get, listed) if self.kind == "relations" else labels.of(listed)
        return {"label": pa.array(found, pa.string())}


def export(
    questions: Questions, out: Path, form: str | None, kind: str | None, for_retrieval: bool, quantised: bool
) -> str:
    """Write a bundle, or one kind of names with their vectors, and return a description of what was written."""
    if (form := form or out.suffix[1:]) == "bundle":
        if kind or for_retrieval:
            raise UserError("A bundle holds the whole model, so it takes neither --of nor --retrieval.")
        return write_bundle(open_run(questions.path, "exporting one"), bool(questions.evidence), out, quantised)
    if form not in WRITERS:
        raise UserError(f"Choose a --format: {', '.join(WRITERS)}, bundle.")
    if quantised:
        raise UserError("--quantise goes with --format bundle.")
    if kind == "relations" and questions.trained.get(kind) and not for_retrieval:
        vectors = _of_relations(questions)
    else:
        vectors = _of_names(Catalogue(questions, kind), for_retrieval)
    if form != "projector" and (out.is_file() or out.is_dir()):
        raise UserError(f"{out} already exists, and is never overwritten. Choose another --out.")
    WRITERS[form](vectors, out)
    return vectors.about


def _of_relations(questions: Questions) -> Vectors:
    rows, about = relation_vectors(questions)
    names = questions.dataset.column("relations", "name")[: len(rows)]
    return Vectors(questions, "relations", f"{len(rows):,} relations. {about}", [(names, rows)])


def _of_names(catalogue: Catalogue, for_retrieval: bool) -> Vectors:
    questions = catalogue.questions
    exact = questions.retrieves and retrieval.is_exact(questions.settings.model)
    if for_retrieval and not questions.retrieves:
        trained_on = f"{questions.path} was trained on {catalogue.dataset.noun}"
        raise UserError(f"--retrieval is only for --task rec, and {trained_on}. Export without it.")
    if for_retrieval and not exact:
        raise UserError("No inner product gives this model's scores. Train with --config retrieval.")
    about = _description(catalogue, for_retrieval, exact)
    return Vectors(questions, catalogue.kind, about, _blocks(catalogue, for_retrieval))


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


def _write_parquet(vectors: Vectors, out: Path) -> None:
    tables = (
        pa.table({"name": names.to_pylist(), **vectors.labels(names), "vector": _as_lists(rows)})
        for names, rows in vectors.blocks
    )
    first = next(tables)
    schema = first.schema.with_metadata({"coordinates": vectors.about})
    with new_file(out) as path, pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _as_lists(rows: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])


def _write_tsv(vectors: Vectors, out: Path) -> None:
    with new_file(out) as path, path.open("w", encoding="utf-8", newline="") as file:
        for names, rows in vectors.blocks:
            file.write(_lines("\t", _single_line(names), joined_numbers(rows, "\t")))


def _write_word2vec(vectors: Vectors, out: Path) -> None:
    """Write word2vec's text format. Its names cannot hold spaces, so those become underscores."""
    with database() as db:
        db.register("names", parquet(db, vectors.questions.dataset.vocabulary_file(vectors.kind)))
        if clash := db.execute(CLASHES, [SPACES]).fetchone():
            raise UserError("{!r} and {!r} would be one name in this format. Use --format parquet.".format(*clash))
    with new_file(out) as path, path.open("w", encoding="utf-8", newline="") as file:
        for number, (names, rows) in enumerate(vectors.blocks):
            file.write(f"{vectors.questions.trained[vectors.kind]} {rows.shape[1]}\n" * (number == 0))
            file.write(_lines(" ", pc.replace_substring_regex(names, SPACES, "_"), joined_numbers(rows, " ")))


def _write_projector(vectors: Vectors, out: Path) -> None:
    require_free(out)
    with (
        new_folder(out) as folder,
        (folder / "vectors.tsv").open("w") as numbers,
        (folder / "names.tsv").open("w", encoding="utf-8", newline="") as labels,
    ):
        (folder / "projector_config.pbtxt").write_text(PROJECTOR)
        for number, (names, rows) in enumerate(vectors.blocks):
            shown = [pc.replace_substring_regex(c.fill_null(""), BREAKS, " ") for c in vectors.labels(names).values()]
            numbers.write(_lines("", joined_numbers(rows, "\t")))
            labels.write("name\tlabel\n" * (number == 0) * len(shown))  # only several columns have a header
            labels.write(_lines("\t", _single_line(names), *shown))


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
