"""Poses a text model's queries, which are texts or files of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Lists
from dist_swsp.data.reading.columns import Columns
from dist_swsp.ranking.prediction import CHUNK, Pool, Posed, hiding
from dist_swsp.tasks.questions import Listed, Questions, Targets
from dist_swsp.tasks.text import asking
from dist_swsp.tasks.text.dataset import TextDataset
from dist_swsp.tasks.text.evidence.cases import Cases
from dist_swsp.tasks.text.examples import Examples
from dist_swsp.tasks.text.model import Asked, TextModel
from dist_swsp.tasks.text.pairs import query_shift
from dist_swsp.tasks.text.tokens import Tokens
from dist_swsp.tasks.text.vocabulary import Vocabulary
lazy from dist_swsp.tasks.text.classes import classified
lazy from dist_swsp.tasks.text.later import LaterLines


class TextQuestions(Questions):
    """Answers which labels, words or documents fit a text."""

    dataset: TextDataset
    forms, usage = ({"text"},), "--text (text= in Python)"
    vector_kinds, embeds_texts = ("words", "labels"), True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.kind = self.dataset.settings.ranked
        self.roles = "text", "label" if self.dataset.settings.single_targets else "document"

    @cached_property
    def texts(self) -> TextModel:
        """Return the model together with the vocabulary that turns tokens into its inputs."""
        return TextModel(self.scorer, self.settings.model, Vocabulary.of(self.dataset, self.trained))

    def query(self, parts: dict[str, Any]) -> Any:
        return parts["text"]

    def pose(self, queries: Listed) -> Iterator[Posed]:
        return starmap(self.pose_tokens, self._read(queries, True, self.dataset.facts.width))

    def pose_tokens(self, shown: Sequence[str], tokens: Tokens) -> Posed:
        """Pose a block of texts that are already cut into tokens."""
        side, numbers = self.texts.side(asked := self.texts.query(tokens)), np.arange(len(shown))
        known = replace(side, chosen=side.examples.bags > 0).history(self.dataset.all_names)
        bags, hidden, cases = self.texts.bags(side, as_query=True), hiding(known, numbers), self.cases([asked])
        return Posed([{"text": text} for text in shown], bags, 0 * numbers, side.sizes == 0, hidden, cases.take)

    def later(self) -> type[LaterLines]:
        return LaterLines

    @property
    def classifies(self) -> bool:
        return self.dataset.settings.pairing == "input" and self.dataset.settings.single_targets

    def classified(self, split: str) -> dict[str, Any]:
        self.require_classifier()
        files = (pq.ParquetFile(shard, page_checksum_verification=True) for shard in self.dataset.ranked(split))
        blocks = (Examples.of(pa.table(rows)) for file in files for rows in file.iter_batches(CHUNK))
        return classified(self, [self.texts.vocabulary.tokens_of(lines, lines.bags >= 0) for lines in blocks])

    def pool(
        self, candidates: Listed | None = None, documents: Listed | None = None, exclude: Listed | None = None
    ) -> Pool:
        if documents is None:
            if not self.trained[self.kind]:
                raise UserError("This model ranks documents. Give them with --documents, one a line.")
            return super().pool(candidates, exclude=exclude)
        if candidates is not None:
            raise UserError("Give either candidates or documents.")
        if exclude is not None:
            raise UserError("Only names can be excluded. Leave those lines out of the documents.")
        blocks = list(self._read(documents, as_query=False))
        found = self.texts.documents((shown, self.texts.side(tokens)) for shown, tokens in blocks)
        cases = self.cases([tokens for _, tokens in blocks]).take(np.array(found.lines) - 1)

        def describe(places: np.ndarray) -> list[Any]:
            return [{"name": found.names[i], "line": found.lines[i]} for i in places]

        return Pool(found.bags, describe, documents=cases)

    def targets(self, relations: np.ndarray, names: Sequence[str]) -> Targets:
        if self.dataset.settings.single_targets:
            return super().targets(relations, names)
        blocks = [tokens for _, tokens in self._read(names, as_query=False)]
        sides = list(map(self.texts.side, blocks))
        bags = Lists.joined([self.texts.bags(side, as_query=False) for side in sides])
        return Targets(
            bags, np.concatenate([side.sizes == 0 for side in sides]), np.zeros(len(names), bool), self.cases(blocks)
        )

    def embed(self, texts: Listed, as_query: bool) -> Iterator[np.ndarray]:
        return self.texts.embed(self._read(texts, as_query, self.dataset.facts.width), as_query)

    def title(self, answer: Mapping[str, Any]) -> str:
        return f"For {answer['text'][:100]!r}"

    def needed_records(self) -> dict[Path, tuple[str, ...]]:
        return {}

    def vector_bags(self, kind: str, ids: np.ndarray) -> Lists:
        first = self.dataset.facts.labels + query_shift(self.settings.model, self.dataset.all_names)
        return super().vector_bags(kind, ids + first * (kind == "words"))

    def examples(self, records: pa.Table, count: int) -> list[Any]:
        data, facts = self.dataset.settings, self.dataset.facts
        if data.pairing != "input" or not data.single_targets or facts.width:
            return []
        lines = Examples.of(records[:count])
        words = lines.keep(lines.among(range(facts.labels, facts.labels + facts.words)))
        ids = (words.features[words.line == line] - facts.labels for line in range(len(lines)))
        return [" ".join(self.dataset.names("words", line_ids)) for line_ids in ids]

    def plotted(self, targets: np.ndarray) -> tuple[str, np.ndarray]:
        kind = self.kind if self.trained[self.kind] else "words"
        return kind, np.arange(self.trained[kind])  # a vocabulary of text has the most frequent first

    def cases(self, blocks: list[Tokens]) -> Cases:
        """Join some blocks for the experts. If preparing left rare words out, they do not see those here either."""
        tokens = Tokens.joined(blocks)
        if self.evidence and (self.dataset.settings.min_count > 1 or self.dataset.facts.format < 3):
            tokens = tokens.take(self.dataset.find("words", tokens.names.to_pylist())[tokens.index] >= 0)
        return Cases(tokens)

    def _read(self, texts: Listed, as_query: bool, width: int | None = None) -> Asked:
        data = self.dataset.settings
        role = "document" if data.documents and data.pairs_bags and not as_query else "text"
        settings = data.model_copy(update={"encoding": "utf-8", "header": data.header or None})
        wanted = Columns.of_questions(self.dataset, self.roles, (role,), settings, self.reading)
        return asking.read(texts if isinstance(texts, Path | pa.Table) else self.names(texts), wanted, width)
