"""Encodes, embeds and ranks new texts with a trained text model."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dist_swsp.core.batch import Bags, to_device
from dist_swsp.core.errors import UserError
from dist_swsp.model.switch import SwitchSpaces
from dist_swsp.ranking.ranker import Ranker
from dist_swsp.tasks.text.pairs import Side, query_shift
from dist_swsp.tasks.text.tokens import LABEL, Tokens
from dist_swsp.tasks.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

EMBEDDED = 4096  # lines at a time

Asked = Iterable[tuple[list[str], Tokens]]  # blocks of lines, as they are shown and as tokens


@dataclass(frozen=True)
class Documents:
    """Holds documents as candidates for a search. Those without any known word are left out."""

    bags: Bags
    names: list[str]
    lines: list[int]  # from 1
    digests: np.ndarray


@dataclass(frozen=True)
class TextModel:
    """Joins a model to its vocabulary. All ranks must call its methods together."""

    spaces: SwitchSpaces
    vocabulary: Vocabulary

    def side(self, tokens: Tokens) -> Side:
        """Encode each whole line as one bag of features."""
        examples = self.vocabulary.encode(tokens)
        return Side(examples, np.ones(len(examples.line), bool))

    def bags(self, side: Side, as_query: bool) -> Bags:
        """Return the weighted bags of some lines, as queries or as targets."""
        shift = query_shift(self.spaces.settings, self.vocabulary.size)
        return side.bags(self.spaces.settings, self.spaces.group.device, as_query * shift)

    def ranker(self, queries: Bags, candidates: int | Bags) -> Ranker:
        """Return a ranker that scores the queries against the candidates."""
        return Ranker(self.spaces, queries, queries.ids.new_zeros(len(queries)), candidates)

    def documents(self, blocks: Asked) -> Documents:
        """Encode lines as candidates, and warn about those in which the model knows nothing."""
        found, names, lines, digests, done = [], [], [], [], 0
        for shown, tokens in blocks:
            side = self.side(tokens)
            known = np.flatnonzero(side.sizes)
            found.append(self.bags(side, as_query=False).take(to_device(known, self.spaces.group.device)))
            names += [shown[line] for line in known]
            lines += (done + 1 + known).tolist()
            digests.append(side.digests()[known])
            done += len(shown)
        if not lines:
            raise UserError("None of the documents has a word that the model knows.")
        if len(lines) < done:
            log.warning("%d of the documents have no word that the model knows, and are left out.", done - len(lines))
        return Documents(Bags.joined(found), names, lines, np.concatenate(digests))

    @torch.no_grad()
    def embed(self, asked: Asked, as_query: bool) -> Iterator[Tensor]:
        """Yield blocks with a vector for each line. A line in which the model knows nothing gets zeros."""
        unknown = 0
        for _, tokens in asked:
            side = self.side(self.query(tokens) if as_query else tokens)
            unknown += int((side.sizes == 0).sum())
            yield from self.vectors(self.bags(side, as_query))
        if unknown:
            log.warning("%d of the lines are empty or have nothing that the model knows. They get zeros.", unknown)

    @torch.no_grad()
    def vectors(self, bags: Bags) -> Iterator[Tensor]:
        """Yield blocks of the bags' vectors in all spaces, side by side. Those of a cosine space are normalized."""
        for some in torch.arange(len(bags), device=bags.ids.device).split(EMBEDDED):
            found = zip(self.spaces.spaces, self.spaces.vectors(bags.take(some)), strict=True)
            yield torch.cat([F.normalize(rows) if space.score == "cosine" else rows for space, rows in found], dim=1)

    def query(self, tokens: Tokens) -> Tokens:
        """Return the tokens that make up a query. Labels count only if the model was trained with labels in queries."""
        settings = self.vocabulary.settings
        return tokens if settings.pairs_bags and settings.pairing != "input" else tokens.without(LABEL)
