"""Holds texts as the experts take them, and reads the training lines in that form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
lazy from scipy.sparse import csr_array

from dist_swsp.config.settings import DataSettings
from dist_swsp.evidence.ragged import Array, find
from dist_swsp.tasks.text import tokens
from dist_swsp.tasks.text.dataset import TextDataset
from dist_swsp.tasks.text.evidence.terms import terms_of
from dist_swsp.tasks.text.examples import Examples
from dist_swsp.tasks.text.tokens import NGRAM, Tokens

FEATURES = 2**22  # that are counted. The shards are shuffled, so their lines are a random sample
LINES = 1024  # that are read at a time
SHOWN = 5  # words in a reason


@dataclass(frozen=True, eq=False)
class Cases:
    """Some lines, with all their tokens, also those that the embeddings do not know."""

    tokens: Tokens

    @cached_property
    def terms(self) -> csr_array:
        return terms_of(self.tokens)

    def take(self, lines: Array) -> Cases:
        """Return some of the lines, which must be in rising order."""
        return self if len(lines) == len(self.tokens) else Cases(self.tokens.lines(lines))

    def weightiest(self, line: int, terms: Array, weights: Array) -> str:
        """List the words of a line whose terms have the most weight, given the weights of some sorted terms."""
        own = self.take(np.array([line])).tokens.without(NGRAM)
        words = own.names.take(own.index).unique()
        of_words = terms_of(tokens.of_labels(words.cast(pa.string()), DataSettings.model_validate({}), str))
        present, places = find(terms, of_words.indices)
        totals = np.bincount(of_words.tocoo().row[present], weights[places], len(words))
        best = np.argsort(-totals, stable=True)[:SHOWN]
        return ", ".join(words.take(best[totals[best] > totals.max(initial=0) / 8]).to_pylist())


def training_lines(dataset: TextDataset, splits: Sequence[str]) -> Iterator[Examples]:
    """Yield blocks of the lines of some splits, up to a limit on their features."""
    done = 0
    for shard in dataset.line_shards(splits):
        for block in pq.ParquetFile(shard, page_checksum_verification=True).iter_batches(LINES):
            yield (lines := Examples.of(pa.table(block)))
            if (done := done + len(lines.line)) >= FEATURES:
                return
