"""Numbers the features of a text model: labels, then words, then the buckets of n-grams that occur."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_swsp.config.settings import DataSettings
from dist_swsp.data.dataset import Dataset, concatenated, joined_texts, one_array
from dist_swsp.tasks.text.dataset import TextDataset
from dist_swsp.tasks.text.examples import Examples
from dist_swsp.tasks.text.tokens import LABEL, NGRAM, WORD, Tokens

KINDS = TextDataset.vocabularies
COMMON = 1e-3  # the share of a text at which a word has half its weight


def known_ids(sizes: Sequence[int], trained: Sequence[int]) -> np.ndarray:
    """Return a mask over all ids that is true for the trained names, which come first in each kind."""
    return np.concatenate([np.arange(size) < some for size, some in zip(sizes, trained, strict=True)])


class Vocabulary:
    """Maps tokens to feature ids.

    With `trained`, only that many names at the start of each kind are known, but ids still count them all. `counts`
    says how often each name occurs in train, in the order of the ids.
    """

    def __init__(
        self,
        names: Sequence[pa.Array],
        settings: DataSettings,
        trained: Mapping[str, int] | None = None,
        counts: np.ndarray | None = None,
    ) -> None:
        self.settings, self.all_names = settings, names
        self.names = [some[: trained[kind]] if trained else some for kind, some in zip(KINDS, names, strict=True)]
        *self.first, self.size = 0, *accumulate(map(len, names))
        self.factors = None
        if settings.favour_rare and counts is not None:  # the smooth inverse frequency of Arora et al. (2017)
            self.factors = (COMMON / (COMMON + counts / counts[self.first[WORD] : self.first[NGRAM]].sum())).astype("f")
            self.factors[: self.first[WORD]] = 1

    @classmethod
    def of(cls, dataset: Dataset, trained: Mapping[str, int] | None = None) -> Vocabulary:
        """Read a dataset's vocabulary. By default it knows the names that occur in train."""
        names, counts = ([dataset.column(kind, column) for kind in KINDS] for column in ("name", "count"))
        return cls(names, dataset.settings, trained or dataset.facts.in_train, np.concatenate(counts))

    def known(self) -> np.ndarray:
        """Return a mask over all ids that is true for the trained names."""
        return known_ids(list(map(len, self.all_names)), list(map(len, self.names)))

    def tokens(self) -> pa.Array:
        """Return the labels, with their prefix, and then the words."""
        return concatenated([joined_texts(self.settings.label_prefix, self.all_names[LABEL]), self.all_names[WORD]])

    def tokens_of(self, lines: Examples, chosen: np.ndarray) -> Tokens:
        """Turn the chosen features of some lines into tokens again."""
        features = lines.features[chosen]
        ids, index = np.unique(features, return_inverse=True)
        kinds, names = np.searchsorted(self.first, ids, side="right") - 1, pa.chunked_array(self.all_names).take(ids)
        weights = lines.weights[chosen] / (1 if self.factors is None else self.factors[features])
        return Tokens(lines.weight, one_array(names), kinds, index, lines.line[chosen], lines.bags[chosen], weights)

    def encode(self, tokens: Tokens) -> Examples:
        """Turn tokens into feature ids, and drop the unknown ones.

        A label counts once in a line, unless its place matters.
        """
        ids = np.full(len(tokens.names), -1)
        for kind, names in enumerate(self.names):
            found = pc.index_in(tokens.names.filter(tokens.kinds == kind).cast(names.type), names)
            ids[tokens.kinds == kind] = pc.add(found, self.first[kind]).fill_null(-1).to_numpy()
        tokens = tokens.take(np.argsort(tokens.line << 32 | tokens.bag, kind="stable"))
        features = ids[tokens.index]
        chosen = features >= 0
        if self.settings.pairing != "first_two":
            labels = np.flatnonzero(chosen & (tokens.kinds[tokens.index] == LABEL))
            chosen[labels] = False
            chosen[labels[np.unique(tokens.line[labels] << 32 | features[labels], return_index=True)[1]]] = True
        weights = tokens.weights if self.factors is None else tokens.weights * self.factors[features]
        by_line = np.zeros(len(tokens), np.int64), tokens.line_weights, np.zeros(len(tokens), bool)
        return Examples(tokens.line, features, tokens.bag, weights, *by_line).keep(chosen)
