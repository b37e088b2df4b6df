"""Encodes and embeds new texts with a trained text model."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dist_swsp.config.settings import ModelSettings
from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Lists, Scorer, normalized
from dist_swsp.tasks.text.pairs import Side, query_shift
from dist_swsp.tasks.text.tokens import LABEL, Tokens
from dist_swsp.tasks.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

EMBEDDED = 4096  # lines at a time

Asked = Iterable[tuple[list[str], Tokens]]  # blocks of lines, as they are shown and as tokens


@dataclass(frozen=True)
class Documents:
    """Holds documents as candidates for a search. Those without any known word are left out."""

    bags: Lists
    names: list[str]
    lines: list[int]  # from 1


@dataclass(frozen=True)
class TextModel:
    """Joins a model to its vocabulary. All ranks must call its methods together."""

    scorer: Scorer
    settings: ModelSettings
    vocabulary: Vocabulary

    def side(self, tokens: Tokens) -> Side:
        """Encode each whole line as one bag of features."""
        examples = self.vocabulary.encode(tokens)
        return Side(examples, np.ones(len(examples.line), bool))

    def bags(self, side: Side, as_query: bool) -> Lists:
        """Return the weighted bags of some lines, as queries or as targets."""
        return side.bags(self.settings, as_query * query_shift(self.settings, self.vocabulary.size))

    def documents(self, blocks: Iterable[tuple[list[str], Side]]) -> Documents:
        """Make candidates of encoded lines, and warn about those in which the model knows nothing."""
        found, names, lines, done = [], [], [], 0
        for shown, side in blocks:
            known = np.flatnonzero(side.sizes)
            found.append(self.bags(side, as_query=False).take(known))
            names += [shown[line] for line in known]
            lines += (done + 1 + known).tolist()
            done += len(shown)
        if not lines:
            raise UserError("None of the documents has a word that the model knows.")
        if len(lines) < done:
            log.warning("%d of the documents have no word that the model knows, and are left out.", done - len(lines))
        return Documents(Lists.joined(found), names, lines)

    def embed(self, asked: Asked, as_query: bool) -> Iterator[np.ndarray]:
        """Yield blocks with a vector for each line. A line in which the model knows nothing gets zeros."""
        unknown = 0
        for _, tokens in asked:
            side = self.side(self.query(tokens) if as_query else tokens)
            unknown += int((side.sizes == 0).sum())
            yield from self.vectors(self.bags(side, as_query))
        if unknown:
            log.warning("%d of the lines are empty or have nothing that the model knows. They get zeros.", unknown)

    def vectors(self, bags: Lists) -> Iterator[np.ndarray]:
        """Yield blocks of the bags' vectors in all spaces, side by side. Those of a cosine space are normalized."""
        for some in np.split(np.arange(len(bags)), range(EMBEDDED, len(bags), EMBEDDED)):
            found = zip(self.settings.signature, self.scorer.vectors(bags.take(some)), strict=True)
            yield np.hstack([normalized(rows) if space.score == "cosine" else rows for space, rows in found])

    def query(self, tokens: Tokens) -> Tokens:
        """Return the tokens that make up a query. Labels count only if the model was trained with labels in queries."""
        settings = self.vocabulary.settings
        return tokens if settings.pairs_bags and settings.pairing != "input" else tokens.without(LABEL)
