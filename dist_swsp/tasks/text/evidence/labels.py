"""The evidence for labels: a linear classifier, and how much of a label's own name the text has."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow.compute as pc
from scipy.sparse import csr_array, vstack

from dist_swsp.core.answers import Reason
from dist_swsp.core.scoring import Pairs
from dist_swsp.evidence.experts import Arrays, Columns, Experts, Findings, Names, Share, restored, stored
from dist_swsp.evidence.ragged import Array, Tally, dense_product, only, rows_of, strongest
from dist_swsp.tasks.text import tokens
from dist_swsp.tasks.text.dataset import TextDataset
from dist_swsp.tasks.text.evidence.cases import Cases, training_lines
from dist_swsp.tasks.text.evidence.terms import KINDS, Rarity, among, terms_of
from dist_swsp.tasks.text.vocabulary import Vocabulary
lazy from dist_swsp.tasks.text.evidence import svm

CLASSIFIED = 2**11  # the most frequent labels, which get a classifier
NAMED = 2**16  # those whose names are matched
SHARED = 64  # a term is not matched if more names have it
PROPOSED = 10  # by each expert
NAME_PARTS = "name's words", "name's letters"  # by kind of term


class LabelExperts(Experts):
    breadth = 20
    prior: ClassVar = {"classifier": 1.0, "classifier, behind": 1.0}

    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        self.rarity, self.classifier = Rarity(arrays), restored("classifier", arrays)
        self.names = [restored(f"names{kind}", arrays) for kind in KINDS]

    @staticmethod
    def count(dataset: TextDataset, splits: Sequence[str], share: Share) -> Arrays:
        vocabulary, texts, labels = Vocabulary.of(dataset), [], []
        for lines in training_lines(dataset, splits):
            texts.append(terms_of(vocabulary.tokens_of(lines, lines.bags == 0)))
            pairs = lines.line[lines.bags > 0], lines.features[lines.bags > 0]
            labels.append(csr_array((np.ones(len(pairs[0]), np.float32), pairs), (len(lines), dataset.facts.labels)))
        terms, has = vstack(texts, format="csr"), vstack(labels, format="csr")
        rarity = Rarity(arrays := Rarity.count(terms))
        weights = svm.fit(among(rarity.weighed(terms), rarity.terms), has[:, :CLASSIFIED], share)
        arrays |= stored("classifier", weights[:-1]) | {"biases": weights[[-1]].toarray()[0], "uses": has.sum(0)}

        spaced = pc.replace_substring_regex(dataset.column("labels", "name")[:NAMED], r"(\p{Ll})(\p{Lu})", r"\1 \2")
        spaced = pc.replace_substring_regex(spaced, r"[^\pL\pN\pM]+", " ")
        names = rarity.weighed(terms_of(tokens.of_texts(spaced, 0, dataset.settings, str)))
        name_terms, uses = np.unique(names.indices, return_counts=True)
        arrays["name_terms"] = name_terms = name_terms[uses <= SHARED]
        by_term = among(names, name_terms).power(2).T.tocsr()
        for kind in KINDS:
            of_kind = name_terms[rows_of(by_term.indptr)] % len(KINDS) == kind
            arrays |= stored(f"names{kind}", only(by_term, np.flatnonzero(of_kind)))
        return arrays

    def recognised(self, cases: Cases, documents: Any = None) -> Array:
        return self.rarity.familiar(cases.terms)

    def consult(self, cases: Cases, documents: Any = None) -> Findings:
        texts = among(self.rarity.weighed(cases.terms), self.rarity.terms)
        margins = dense_product(texts, self.classifier) + self.arrays["biases"]
        in_names = among(cases.terms, self.arrays["name_terms"]).astype(bool).astype(np.float32)
        covered = [Tally.of(strongest(in_names @ names, 4 * PROPOSED)) for names in self.names]

        def proposed() -> list[Pairs]:
            best = np.argpartition(-margins, min(PROPOSED, margins.shape[1]) - 1)[:, :PROPOSED]
            return [Pairs(np.arange(len(best)).repeat(best.shape[1]), best.ravel()), covered[-1].best(PROPOSED // 2)]

        def features(pairs: Pairs) -> Columns:
            queries, labels = pairs
            own = np.where(labels < margins.shape[1], margins[queries, labels.clip(max=margins.shape[1] - 1)], -1)
            found = {"classifier": own.clip(-2), "classifier, behind": (own - margins.max(1)[queries]).clip(-2)}
            found |= {name: tally.at(pairs)[0] for name, tally in zip(NAME_PARTS, covered, strict=True)}
            sizes = np.diff(cases.terms.indptr)
            return found | {"uses": np.log1p(self.arrays["uses"][labels]), "length": np.log1p(sizes)[queries]}

        def reasons(query: int, label: int, names: Names) -> list[Reason]:
            said: list[Reason] = []
            for expert, start, terms, text, matrix in (
                ("classifier", "These words speak for it", self.rarity.terms, texts, self.classifier),
                ("name", "These words match its name", self.arrays["name_terms"], in_names, self.names[0]),
            ):
                if words := cases.weightiest(query, *_shares(text[[query]], matrix, label, terms)):
                    said.append({"expert": expert, "text": f"{start}: {words}."})
            return said

        return Findings(proposed, features, reasons)


def _shares(text: csr_array, weights: csr_array, label: int, terms: Array) -> tuple[Array, Array]:
    """Return the terms of one text, and what each adds to a label's score."""
    of_label = weights[text.indices][:, [label]].toarray()[:, 0] if label < weights.shape[1] else 0
    return terms[text.indices], text.data * of_label
