"""The evidence for documents: the cosine of a query's and a document's TF-IDF weights."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_array, vstack

from dist_swsp.core.answers import Reason
from dist_swsp.core.scoring import Pairs
from dist_swsp.evidence.cooccurrence import product
from dist_swsp.evidence.experts import Arrays, Columns, Experts, Findings, Names, Share, alone
from dist_swsp.evidence.ragged import Array, Tally, distinct, entries, find, is_among, only, strongest
from dist_swsp.tasks.text.dataset import TextDataset
from dist_swsp.tasks.text.evidence.cases import Cases, training_lines
from dist_swsp.tasks.text.evidence.terms import KINDS, WORDS, Rarity, among, terms_of
from dist_swsp.tasks.text.vocabulary import Vocabulary

PROPOSED = 40
HEAVIEST = 256  # terms of each kind in a query that are matched
COMMON, RARE = 0.1, 20  # a run of letters is not matched if it is in this share of the lines, and in more than so many
COSINES = "shared words", "shared letters"  # by kind of term


class DocumentExperts(Experts):
    of_documents = True
    prior: ClassVar = {"embeddings": 0.3, "shared words": 1.0, "shared letters": 0.5}

    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        self.rarity, self.index = Rarity(arrays), lru_cache(maxsize=1)(self._index)
        self.common = self.rarity.terms[self.rarity.lines_with > max(COMMON * self.rarity.lines, RARE)]

    @staticmethod
    def count(dataset: TextDataset, splits: Sequence[str], share: Share) -> Arrays:
        vocabulary = Vocabulary.of(dataset)
        blocks = (vocabulary.tokens_of(lines, lines.bags >= 0) for lines in training_lines(dataset, splits))
        return Rarity.count(vstack(list(map(terms_of, blocks)), format="csr"))

    def recognised(self, cases: Cases, documents: Any = None) -> Array:
        terms = self.index(documents)[0]
        shared_words = among(cases.terms, terms[terms % len(KINDS) == WORDS])
        return self.rarity.familiar(cases.terms) | (np.diff(shared_words.indptr) > 0)

    def consult(self, cases: Cases, documents: Any = None) -> Findings:
        weighed, (terms, by_term) = self.rarity.weighed(cases.terms), self.index(documents)
        is_telling = weighed.indices % len(KINDS) == WORDS
        is_telling |= ~is_among(self.common, weighed.indices)
        of_kinds = (np.flatnonzero(is_telling & (weighed.indices % len(KINDS) == kind)) for kind in KINDS)
        texts = [among(strongest(only(weighed, kept), HEAVIEST), terms) for kept in of_kinds]

        def proposed() -> list[Pairs]:
            return [
                entries(product(some, by_term, lambda block, _: strongest(block, PROPOSED), alone)) for some in texts
            ]

        def features(pairs: Pairs) -> Columns:
            asked = csr_array((np.ones(len(pairs.queries), bool), pairs), (weighed.shape[0], by_term.shape[1]))

            def of_pairs(block: csr_array, first: int) -> csr_array:
                return block.multiply(asked[first : first + block.shape[0]])

            cosines = (Tally.of(product(some, by_term, of_pairs, alone)).at(pairs)[0] for some in texts)
            return {name: np.sqrt(values) for name, values in zip(COSINES, cosines, strict=True)}

        def reasons(query: int, document: int, names: Names) -> list[Reason]:
            text, other = weighed[[query]], self.rarity.weighed(documents.terms[[document]])
            present, places = find(other.indices, text.indices)
            shares = text.data[present] * other.data[places] * (text.indices[present] % len(KINDS) == WORDS)
            words = cases.weightiest(query, text.indices[present], shares)
            return [{"expert": "words", "text": f"It has these words too: {words}."}] if words else []

        return Findings(proposed, features, reasons)

    def _index(self, documents: Cases) -> tuple[Array, csr_array]:
        """Return the documents' terms in order, and their weights [terms, documents]."""
        terms = distinct(documents.terms.indices)
        return terms, among(self.rarity.weighed(documents.terms), terms).T.tocsr()
