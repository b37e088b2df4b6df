"""Adds features to a dataset in the making, in two steps: `load` before its names are numbered, and `write` after."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from scipy import sparse

from dist_swsp.core.errors import UserError
from dist_swsp.data.database import count
from dist_swsp.data.dataset import Dataset, Described, escaped, one_array
from dist_swsp.data.features import stored
from dist_swsp.data.features.encoding import Encoding
from dist_swsp.data.features.kinds import Kind
from dist_swsp.data.features.sheet import Expected, Sheet, read_sheet, reading, shown, titled
from dist_swsp.data.preparation import Preparation
from dist_swsp.data.reading.location import Location

ROLES = {"entities": "entity", "items": "item", "users": "user"}


@dataclass(frozen=True)
class Features:
    """The features of one vocabulary, by name."""

    vocabulary: str
    names: pa.Array
    matrix: sparse.csr_array
    encoding: Encoding
    understood: str  # a sentence on how the file was read


def load(job: Preparation, vocabulary: str, mentions: str) -> Features | None:
    """Read a vocabulary's features, and put their names in the table `described_<vocabulary>`.

    `mentions` is a query for the names in the data. A warm start keeps the tokens of its earlier run. It also keeps
    that run's features, unless a table replaces them.
    """
    data, before = job.settings.data, job.earlier and job.earlier.dataset
    setting = "user_features" if vocabulary == "users" else "features"
    source, earlier = getattr(data, setting), before and _of_dataset(before, vocabulary)
    if not source and not earlier:
        return None
    known = one_array(job.db.sql(f"SELECT DISTINCT name FROM ({mentions})").to_arrow_table()["name"])
    if earlier and job.settings.train.earlier_data == "drop":
        earlier = _rows(earlier, pc.is_in(earlier.names, known.cast(earlier.names.type)))
    found = cast(Features, earlier)
    if source:
        chosen = getattr(data, setting.removesuffix("s") + "_columns") or []
        path, before_encoding = Location.of_file(source), earlier.encoding if earlier else Encoding()
        found = _of_file(path, vocabulary, known, chosen, data.encoding, before_encoding, bool(job.added))
        found = _joined(found, earlier) if earlier and job.added else found
    job.db.from_arrow(pa.table({"name": found.names})).create(f"described_{vocabulary}")
    return found


def write(job: Preparation, *loaded: Features | None) -> tuple[dict[str, Described], list[bytes]]:
    """Write the matrices in the order of the ids. Return the facts about them, and content for the fingerprint."""
    facts, content = {}, list[Any]()
    for features in filter(None, loaded):
        vocabulary, encoding = features.vocabulary, features.encoding
        names = job.db.sql(f"SELECT name FROM {vocabulary} ORDER BY id").to_arrow_table()["name"]
        rows = pc.index_in(names.cast(pa.large_string()), features.names).fill_null(-1).to_numpy()
        blank = sparse.csr_array((1, len(encoding.tokens)), dtype=np.float32)
        matrix = sparse.vstack([features.matrix, blank], "csr")[rows]
        of_matrix, of_encoding = stored.paths(job.folder, vocabulary)
        of_matrix.parent.mkdir(exist_ok=True)
        stored.write_matrix(of_matrix, matrix, rows >= 0)
        of_encoding.write_text(encoding.model_dump_json(), "utf-8")
        content += [part.tobytes() for part in (matrix.indptr, matrix.indices, matrix.data)]
        new = f"SELECT count(*) FROM {vocabulary} SEMI JOIN described_{vocabulary} USING (name) WHERE unseen"
        facts[vocabulary] = Described(
            names=len(features.names), new=count(job.db, new), tokens=len(encoding.tokens), how=features.understood
        )
    return facts, content


def _of_file(
    path: Location, vocabulary: str, known: pa.Array, chosen: list[str], encoding: str, before: Encoding, adds: bool
) -> Features:
    """Read a table of features. `chosen` has entries such as `zip:category`.

    A table that `adds` to earlier features may have only new names.
    """
    kinds = {title: kind for title, _, kind in (entry.rpartition(":") for entry in chosen)}
    titles = [*before.titles, *(title for title in kinds if not title.isdecimal())]
    expected = Expected((ROLES[vocabulary], "features"), (), reading(encoding), titles=titles, known=known)
    key = next((title for title, kind in kinds.items() if kind == "name"), None)
    sheet = read_sheet(path, expected, key, before.key)
    if not (expected.count_known(sheet.names) or (adds and before.tokens)):
        setting = "user_feature_columns" if vocabulary == "users" else "feature_columns"
        raise UserError(
            f"{path}: none of the names in {shown(sheet.key)}, such as {sheet.names[0].as_py()[:40]!r}, is among the "
            f"{vocabulary} of the data, such as {pc.min(known).as_py()[:40]!r}. If the names are in another column, "
            f"say which, as in 'data.{setting}=[2:name]'."
        )
    sheet = before.aligned(sheet)
    fitted = before.extended(sheet, {titled(path, sheet.titles, title): cast(Kind, k) for title, k in kinds.items()})
    if not fitted.tokens:
        raise UserError(f"{path} has no feature that two {vocabulary} share, so there is nothing to learn from it.")
    return Features(vocabulary, sheet.names, fitted.encode(sheet), fitted, _describe(sheet, fitted))


def _describe(sheet: Sheet, encoding: Encoding) -> str:
    """Say how each column was read. One that gave no token counts as ignored."""
    tokens, columns = set(encoding.tokens), [column for column in encoding.columns if column.titles[0] in sheet.columns]
    used = [column for column in columns if column.kind == "text" or tokens & set(column.counts(sheet).tokens)]
    ignored = chain.from_iterable(column.titles for column in columns if column not in used)
    read = ", ".join([f"{shown(sheet.key)} as the name", *map(str, used)])
    rest = ", ".join(map(shown, ignored))
    return escaped(f"Read {sheet.path.path.name}: {read}.{f' Ignored: {rest}.' * bool(rest)}")


def _of_dataset(dataset: Dataset, vocabulary: str) -> Features | None:
    if (matrix := dataset.features(vocabulary)) is None:
        return None
    names, how = dataset.column(vocabulary, "name").cast(pa.large_string()), "They are those of the earlier run."
    whole = Features(vocabulary, names, matrix, dataset.encoding(vocabulary), how)
    return _rows(whole, pa.array(dataset.described(vocabulary)))


def _rows(features: Features, mask: pa.Array) -> Features:
    names, matrix = features.names.filter(mask), features.matrix[mask.to_numpy(zero_copy_only=False)]
    return Features(features.vocabulary, names, matrix, features.encoding, features.understood)


def _joined(new: Features, earlier: Features) -> Features:
    """Add the earlier rows of the names that the new table lacks."""
    kept = _rows(earlier, pc.invert(pc.is_in(earlier.names, new.names)))
    kept.matrix.resize(len(kept.names), new.matrix.shape[1])
    names, matrix = pa.concat_arrays([new.names, kept.names]), sparse.vstack([new.matrix, kept.matrix], "csr")
    return Features(new.vocabulary, names, matrix, new.encoding, new.understood)
