"""Measures a text model on later lines, which are split into queries and targets as held-out lines are."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Pairs
from dist_swsp.data.reading.columns import Columns
from dist_swsp.ops import keyed
from dist_swsp.ranking.metrics import rank_terms
from dist_swsp.ranking.prediction import Pool
from dist_swsp.tasks.later import Later, Trial
from dist_swsp.tasks.text import evaluation
from dist_swsp.tasks.text.classes import classified
from dist_swsp.tasks.text.drawing import KeyedRandom, digests, draw
from dist_swsp.tasks.text.files import Block, TextFile
from dist_swsp.tasks.text.pairs import Side
from dist_swsp.tasks.text.skipping import Skipped
from dist_swsp.tasks.text.tokens import LABEL, NGRAM, WORD, Tokens
from dist_swsp.tasks.text.vocabulary import Vocabulary


class LaterLines(Later):
    def measure(self) -> dict[str, Any]:
        found = super().measure()
        return found | ({"labels": classified(self.questions, self.blocks)} if self.questions.classifies else {})

    @cached_property
    def blocks(self) -> list[Tokens]:
        """The lines that the model has not seen, in blocks whose documents are one another's rivals."""
        dataset, data = self.questions.dataset, self.questions.dataset.settings
        if data.pairing == "words":
            raise UserError("A model of words among their neighbours cannot be measured on later lines.")
        roles = ("text", "document" if data.documents else "label")[: 1 + data.pairs_bags]
        settings = data.model_copy(update={"encoding": "utf-8", "header": data.header or None})
        file = TextFile(self.path, Columns.of_questions(dataset, roles, roles, settings, self.questions.reading))
        if not (blocks := [block.tokens for block in file]):
            raise UserError(f"{self.path} is empty.")
        if file.width != dataset.facts.width:
            raise UserError(f"{self.path} does not have the kind of input that the model was trained on.")
        tokens = Tokens.joined(blocks)
        examples = self._sides(tokens)[1].examples
        usable = np.flatnonzero(Skipped().sift(Block(tokens, str), examples, data, np.ones(len(tokens), bool)))
        new = usable[self.unseen(pa.table({"digest": tokens.digests(data.pairing == "input")[usable]}))]
        return [tokens.lines(some) for some in np.array_split(new, -(-len(new) // evaluation.CHUNK))]

    def trials(self) -> Iterator[Trial]:
        questions, done = self.questions, 0
        for tokens in self.blocks:
            own, queries, targets = self._sides(tokens)
            posed = questions.pose_tokens([""] * len(tokens), own.tokens_of(queries.examples, queries.chosen))
            lines, wanted = np.arange(len(tokens)), own.tokens_of(targets.examples, targets.chosen)
            if questions.dataset.settings.single_targets:
                yield self.named(posed, wanted.line, wanted.names.take(wanted.index).to_pylist(), done + wanted.line)
            else:
                _, first, ids = np.unique(digests(targets), return_index=True, return_inverse=True)
                side, kept = questions.texts.side(wanted), np.sort(first)
                bags = questions.texts.bags(side, as_query=False).take(kept)
                pool = Pool(bags, list, documents=questions.cases([wanted]).take(kept))
                yield Trial(posed, pool, Pairs(lines, kept.searchsorted(first)[ids]), side.sizes == 0, done + lines)
            done += len(tokens)

    def totals(self, queries: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        lines = len(np.unique(queries[ranks <= 1])), len(np.unique(queries))
        return np.append(rank_terms(ranks, evaluation.HITS).sum(1), lines)

    def means(self, totals: np.ndarray) -> dict[str, float]:
        return evaluation.means(totals)

    def _sides(self, tokens: Tokens) -> tuple[Vocabulary, Side, Side]:
        """Split lines into queries and targets, in a vocabulary of their own that loses no unknown word."""
        data = self.questions.dataset.settings
        own = Vocabulary([tokens.names.filter(tokens.kinds == kind).unique() for kind in (LABEL, WORD, NGRAM)], data)
        examples = own.encode(tokens)
        draws = KeyedRandom(keyed.key(self.questions.settings.seed, "later"), tokens.digests(False) & (2**31 - 1))
        queries, targets = draw(examples, data, draws)
        return own, queries, Side(examples, examples.bags > 0) if self.questions.classifies else targets
