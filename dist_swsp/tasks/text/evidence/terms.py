"""Turns texts into *terms*: words, pairs of words, and runs of letters within words.

A term is a hash, so one that training never saw can still match. Those of words are even, and those of letters odd.
"""

import numpy as np
import pyarrow as pa
lazy from scipy.sparse import csr_array

from dist_swsp.evidence.experts import Arrays
from dist_swsp.evidence.ragged import Array, expand, find, firsts, rows_of
from dist_swsp.tasks.text.tokens import MIXER, NGRAM, Tokens

TERMS = 2**31 - 2
RUNS = range(2, 6)  # letters in a run, counting the spaces around a word
LETTERS = 32  # of a word, that runs are taken from
FAMILIAR = 2 / 3  # of a misspelt word's runs were counted, and fewer of gibberish
WORDS, RUNS_OF_LETTERS = KINDS = 0, 1


def terms_of(tokens: Tokens) -> csr_array:
    """Return a matrix [lines, TERMS] that says how often each line has each term."""
    tokens = tokens.without(NGRAM)
    tokens = tokens.take(np.argsort(tokens.line << 32 | tokens.bag, kind="stable"))
    used, index = np.unique(tokens.index, return_inverse=True)
    names, hashes, weights = tokens.names.take(used), tokens.hashes, np.abs(tokens.weights)
    second = 1 + np.flatnonzero((np.diff(tokens.line) == 0) & (np.diff(tokens.bag) == 0))
    columns = _term(np.concatenate([hashes, hashes[second - 1] * MIXER + hashes[second]]), WORDS)
    rows, counts = np.append(tokens.line, tokens.line[second]), np.append(weights, weights[second])
    words = csr_array((counts, (rows, columns)), (len(tokens), TERMS))
    word, runs = runs_in(names)
    distinct, column = np.unique(runs, return_inverse=True)
    by_word = csr_array((np.ones(len(word), np.float32), (word, column)), (len(names), len(distinct)))
    letters = csr_array((weights, (tokens.line, index)), (len(tokens), len(names))) @ by_word
    letters.sort_indices()
    return words + csr_array((letters.data, distinct[letters.indices], letters.indptr), words.shape)


def runs_in(words: pa.Array) -> tuple[Array, Array]:
    """Return the runs of letters in some words, each as its word's place and its term."""
    spaced = [f" {word[:LETTERS]} " for word in words.to_pylist()]
    letters = np.frombuffer("".join(spaced).encode("utf-32-le"), np.uint32).astype(np.uint64)
    word, hashes, found = expand(np.zeros(len(spaced), int), np.array(list(map(len, spaced)), int))[0], letters, []
    for gap in range(1, RUNS.stop - 1):
        hashes = (hashes[:-1] ^ hashes[:-1] >> np.uint64(29)) * MIXER + letters[gap:]
        within = word[gap:] == word[:-gap]
        found.append((word[gap:][within], _term(hashes[within], RUNS_OF_LETTERS)))
    words_of_runs, runs = map(np.concatenate, zip(*found, strict=True))
    return words_of_runs, runs


def _term(hashes: Array, kind: int) -> Array:
    mixed = (hashes ^ hashes >> np.uint64(29)) * MIXER >> np.uint64(34)
    return (2 * mixed.astype(np.int64) + kind).clip(max=TERMS - 2 + kind).astype(np.int32)


class Rarity:
    """Weighs terms by TF-IDF. A term that was not counted is as rare as can be."""

    def __init__(self, arrays: Arrays) -> None:
        self.terms, self.lines_with, self.lines = arrays["terms"], arrays["lines_with"], int(arrays["lines"])

    @staticmethod
    def count(texts: csr_array) -> dict[str, Array]:
        terms = np.sort(texts.indices)
        starts = firsts(terms)
        counts = np.diff(starts, append=len(terms)).astype(np.float32)
        return {"terms": terms[starts], "lines_with": counts, "lines": np.array(texts.shape[0])}

    def familiar(self, texts: csr_array) -> Array:
        """Mark the lines of which most terms were counted."""
        counted = np.diff(find(self.terms, texts.indices)[0].searchsorted(texts.indptr))
        return counted > FAMILIAR * np.diff(texts.indptr)

    def weighed(self, texts: csr_array) -> csr_array:
        """Return the TF-IDF weights. Those of each kind of term have unit length in each line."""
        lines_with, (present, places) = np.zeros(texts.nnz, np.float32), find(self.terms, texts.indices)
        lines_with[present] = self.lines_with[places]
        damped = np.minimum(texts.data, 1 + np.log(texts.data.clip(1)))
        weights = damped * (1 + np.log((1 + self.lines) / (1 + lines_with)))
        part = len(KINDS) * rows_of(texts.indptr) + texts.indices % len(KINDS)
        lengths = np.sqrt(np.bincount(part, weights**2)).astype(np.float32)
        return csr_array((weights / lengths[part], texts.indices, texts.indptr), texts.shape)


def among(texts: csr_array, terms: Array) -> csr_array:
    """Keep only some sorted terms, and number them by their places."""
    present, places = find(terms, texts.indices)
    offsets = present.searchsorted(texts.indptr).astype(np.int32)
    return csr_array((texts.data[present], places.astype(np.int32), offsets), (texts.shape[0], len(terms)))
