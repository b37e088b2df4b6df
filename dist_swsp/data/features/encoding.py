"""Weighs the tokens of a table of features, and reads later tables in the same way."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import BaseModel
lazy from scipy import sparse

from dist_swsp.core.errors import UserError
from dist_swsp.data.features.guessing import columns_of
from dist_swsp.data.features.kinds import Column, Counts, Kind
from dist_swsp.data.features.sheet import Expected, Sheet, read_sheet, reading, shown
from dist_swsp.data.reading.location import Location

log = logging.getLogger(__name__)

MOST_TOKENS = 200_000  # the commonest are kept


class Encoding(BaseModel):
    """Says how each column of a table is read, and which tokens count for how much."""

    titles: list[str] = []  # of all the table's columns
    key: str = ""  # the title of the column of names
    columns: list[Column] = []
    tokens: list[str] = []  # such as "genre=drama", "price≈20" and "network"
    rarities: list[float] = []  # the inverse document frequency of each token

    def extended(self, sheet: Sheet, chosen: Mapping[str, Kind]) -> Self:
        """Return this encoding with the sheet's new columns, and its new tokens that at least two rows have.

        The earlier tokens keep their ids and their weights. `chosen` has the kinds that the user has set.
        """
        read = {title for column in self.columns for title in column.titles}
        columns = self.columns + columns_of(sheet, [title for title in sheet.columns if title not in read], chosen)
        grown = self.model_copy(update={"titles": sheet.titles, "key": sheet.key, "columns": columns})
        rows, dense, known = Counter[str](), set[str](), set(self.tokens)
        for kind, (matrix, tokens) in grown._blocks(sheet):
            rows.update(dict(zip(tokens, np.bincount(matrix.indices, minlength=len(tokens)).tolist(), strict=True)))
            dense |= set(tokens * (kind == "vector"))
        new = sorted((token for token in rows if rows[token] > 1 and token not in known), key=lambda t: (-rows[t], t))
        new = new[: MOST_TOKENS - len(known)]
        rarities = [1.0 if t in dense else round(1 + np.log(len(sheet.names) / rows[t]), 4) for t in new]
        return grown.model_copy(update={"tokens": self.tokens + new, "rarities": self.rarities + rarities})

    def encode(self, sheet: Sheet) -> sparse.csr_array:
        """Return a matrix [rows, tokens]. A row has length 1, unless it has no token.

        A row's words, each of its vectors, and all its other columns together have equal shares of that length.
        """
        ids, width = {token: i for i, token in enumerate(self.tokens)}, len(self.tokens)
        total = sparse.csr_array((len(sheet.names), width), dtype=np.float32)
        for _, (matrix, tokens) in self._blocks(sheet):
            total += _unit_rows(matrix @ _placed(tokens, ids) @ sparse.diags_array(np.array(self.rarities, "f")))
        return _unit_rows(total)

    def read(self, path: Location, encoding: str = "utf-8") -> tuple[list[str], sparse.csr_array]:
        """Read a later table, and return its names and its matrix. Tokens that are new are left out."""
        expected = Expected(("entity", "features"), (), reading(encoding), titles=self.titles)
        sheet = self.aligned(read_sheet(path, expected, usual_key=self.key))
        wanted = [title for column in self.columns if column.kind != "ignored" for title in column.titles]
        missing = ", ".join(shown(title) for title in wanted if title not in sheet.columns)
        if not set(wanted) & set(sheet.columns):
            raise UserError(f"{path} has none of the columns of features that training read: {missing}.")
        if missing:
            log.warning("%s lacks these columns of features: %s.", path, missing)
        return sheet.names.to_pylist(), self.encode(sheet)

    def aligned(self, sheet: Sheet) -> Sheet:
        """Give a sheet this encoding's titles, if only one of the two has a header and they are as wide."""
        if len(sheet.titles) != len(self.titles) or ("column 2" in sheet.titles) == ("column 2" in self.titles):
            return sheet
        titles = dict(zip(sheet.titles, self.titles, strict=True))
        columns = {titles[title]: cells for title, cells in sheet.columns.items()}
        return replace(sheet, titles=self.titles, key=titles[sheet.key], columns=columns)

    def _blocks(self, sheet: Sheet) -> list[tuple[str, Counts]]:
        """Count the tokens of the words, of each vector, and of all other columns."""
        texts = [column for column in self.columns if column.kind == "text"]
        groups = [texts, [column for column in self.columns if column.kind not in ("text", "vector")]]
        groups += [[column] for column in self.columns if column.kind == "vector"]
        return [(some[0].kind, _summed([column.counts(sheet) for column in some])) for some in groups if some]


def _summed(parts: list[Counts]) -> Counts:
    tokens = [token for part in parts for token in part.tokens]
    ids = {token: i for i, token in enumerate(dict.fromkeys(tokens))}
    return Counts(sparse.hstack([part.matrix for part in parts], "csr") @ _placed(tokens, ids), list(ids))


def _placed(tokens: list[str], ids: Mapping[str, int]) -> sparse.csr_array:
    """Return a matrix [tokens, ids] that moves each token to its id, if it has one."""
    places = np.array([ids.get(token, -1) for token in tokens], np.int64)
    rows = np.flatnonzero(places >= 0)
    return sparse.csr_array((np.ones(len(rows), "f"), (rows, places[rows])), (len(tokens), len(ids)))


def _unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    matrix = sparse.csr_array(matrix, dtype=np.float64).sorted_indices()
    lengths = np.sqrt(matrix.power(2).sum(1)).clip(1e-30)
    matrix.data /= lengths.repeat(np.diff(matrix.indptr))
    return matrix.astype(np.float32)
