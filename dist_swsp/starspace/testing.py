"""Implements `starspace test`, which ranks one random target of each line among all candidates, without filtering."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from dist_swsp.core.batch import Bags, to_device
from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Found, Lists
from dist_swsp.core.storage import new_file
from dist_swsp.data.dataset import joined_texts
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.location import Location
from dist_swsp.ops import keyed
from dist_swsp.ranking.metrics import rank_metrics, rank_terms
from dist_swsp.starspace import models
from dist_swsp.starspace.flags import READING, SHAPE, Flags, resolve, settings_for
from dist_swsp.starspace.inputs import files, paths, require_apart
from dist_swsp.starspace.models import TorchTextModel
from dist_swsp.tasks.text.drawing import KeyedRandom, digests, draw
from dist_swsp.tasks.text.examples import Examples
from dist_swsp.tasks.text.files import LineFile
from dist_swsp.tasks.text.pairs import Side
from dist_swsp.tasks.text.skipping import Skipped
from dist_swsp.tasks.text.tokens import LABEL

log = logging.getLogger(__name__)

HITS = 1, 10, 20, 50
CHUNK = 8192  # lines


class Candidates:
    """Holds what a target is ranked among: the model's labels, or the distinct lines of a -basedoc."""

    def __init__(self, model: TorchTextModel, basedoc: str) -> None:
        self.vocabulary, self.tokens, settings = model.vocabulary, model.vocabulary.tokens(), model.vocabulary.settings
        self.pool: int | Lists = len(self.vocabulary.names[LABEL])
        self.digests: np.ndarray | None = None
        if basedoc:
            file = LineFile(Location.parse(basedoc), Columns(("text",), (), settings))
            self.pool, self.digests = _distinct_lines(model, file)
        elif settings.documents or not self.pool:
            raise UserError("The model has no labels to rank. Give the candidates as a -basedoc, one a line.")

    def places(self, targets: Side) -> np.ndarray:
        """Return the index of each line's target among the candidates, or -1. Of several labels, the first counts."""
        if self.digests is None:
            return np.where(targets.sizes > 0, np.append(targets.ids, -1)[targets.sizes.cumsum() - targets.sizes], -1)
        wanted = digests(targets)
        places = self.digests.searchsorted(wanted).clip(max=len(self.digests) - 1)
        return np.where(self.digests[places] == wanted, places, -1)

    def shown(self, places: np.ndarray) -> list[str]:
        """Return the text of the candidates at these indices."""
        return self.texts(self.pool.take(places) if isinstance(self.pool, Lists) else Lists(places))

    def texts(self, bags: Lists) -> list[str]:
        """Return the known words and labels of each bag, each followed by a space."""
        ids = bags.ids % self.vocabulary.size
        named = joined_texts(self.tokens.take(pa.array(ids, mask=ids >= len(self.tokens))), " ")
        words = named.fill_null("").to_pylist()
        return words if bags.offsets is None else ["".join(words[a:b]) for a, b in pairwise(bags.offsets.tolist())]


def _distinct_lines(model: TorchTextModel, file: LineFile) -> tuple[Lists, np.ndarray]:
    """Return the bags of a file's distinct lines, and their digests in rising order."""
    hashes = []

    def blocks() -> Iterator[tuple[list[str], Side]]:
        for side in (model.side(block.tokens) for block in file):
            hashes.append(digests(side)[side.sizes > 0])
            yield [""] * len(side.sizes), side

    bags = model.documents(blocks()).bags
    distinct, first = np.unique(np.concatenate(hashes), return_index=True)
    return bags.take(first), distinct


def open_model(given: Flags) -> tuple[TorchTextModel, Flags]:
    """Open the model that -model names, and return it with the flags that apply."""
    stored = models.load(Path(given["model"]), given)
    flags = resolve(given, stored.flags, SHAPE + READING)
    return stored.open(flags), flags


@torch.no_grad()
def test(given: Flags) -> str:
    """Rank the lines of -testFile, write any -predictionFile, and return the metrics as the original prints them."""
    model, flags = open_model(given)
    if flags["trainMode"] == 5:
        raise UserError("A test is not defined in -trainMode 5.")
    if flags["predictionFile"]:
        model_files = flags["model"], flags["model"] + ".tsv"
        inputs = {"testFile": paths(flags, "testFile"), "basedoc": [flags["basedoc"]], "model": model_files}
        require_apart("predictionFile", [flags["predictionFile"]], inputs)
    candidates, skipped, totals = Candidates(model, flags["basedoc"]), Skipped(), np.zeros(3 + len(HITS))
    with ExitStack() as stack:
        if flags["predictionFile"]:
            path = stack.enter_context(new_file(Path(flags["predictionFile"])))
            out = stack.enter_context(path.open("w", encoding="utf-8"))
        for numbers, queries, targets, usable in _chunks(model, flags, skipped):
            asked, wanted = model.bags(queries, as_query=True), model.bags(targets, as_query=False)
            ranker, places = model.ranker(asked, candidates.pool), candidates.places(targets)
            own = ranker.scores(Bags.of(wanted, ranker.device))
            totals += rank_terms(
                ranker.ranks(to_device(places, ranker.device), own=own).cpu().numpy()[usable], HITS
            ).sum(1)
            if flags["predictionFile"]:
                given_labels, everyone = queries.history(model.vocabulary.size), np.arange(len(numbers))
                hide = flags["excludeLHS"] and not flags["basedoc"]
                mask = given_labels.hidden(everyone) if hide else None
                wrong = _wrong_answers(candidates, ranker.best(flags["K"] + 1, mask), places)
                lines = zip(numbers, candidates.texts(asked), candidates.texts(wanted), wrong, strict=True)
                for (number, left, right, found), score, complete in zip(lines, own.tolist(), usable, strict=True):
                    listed = [(score, "++", right)] * int(complete) + found * bool(left or complete)
                    best = sorted(listed, key=lambda one: -one[0])[: flags["K"]]
                    out.write(f"Example {number}:\nLHS:\n{left}\nRHS: \n{right}\nPredictions: \n")
                    out.write("".join(f"({sign}) [{s:g}]\t{text}\n" for s, sign, text in best) + "\n")
    for sentence in skipped.sentences():
        log.warning("%s.", sentence)
    if not totals[0]:
        raise UserError(f"{flags['testFile']} has no example that can be ranked.")
    metrics = rank_metrics(totals.tolist(), HITS)
    hits = " ".join(f"hit@{k}: {metrics[f'hits@{k}']:g}" for k in HITS)
    return f"Evaluation Metrics : \n{hits} mean ranks : {metrics['mean_rank']:g} Total examples : {metrics['queries']}"


def _chunks(
    model: TorchTextModel, flags: Flags, skipped: Skipped
) -> Iterator[tuple[np.ndarray, Side, Side, np.ndarray]]:
    """Yield chunks of lines as their numbers from 0, their queries, their targets, and whether they have both."""
    settings, done = settings_for(flags), 0
    for block in chain.from_iterable(files(flags, "testFile", settings)):
        whole = model.vocabulary.encode(block.tokens)
        usable, table = skipped.sift(block, whole, settings.data, np.zeros(len(whole), bool)), whole.table()
        for start in range(0, len(table), CHUNK):
            examples = Examples.of(table[start : start + CHUNK])
            numbers = done + start + np.arange(len(examples))
            sides = draw(examples, settings.data, KeyedRandom(keyed.key(settings.seed, "held out"), numbers))
            yield numbers, *sides, usable[start : start + CHUNK]
        done += len(table)


def _wrong_answers(candidates: Candidates, found: Found, places: np.ndarray) -> list[list[tuple[float, str, str]]]:
    distinct = np.unique(found.ids)
    texts = dict(zip(distinct.tolist(), candidates.shown(distinct), strict=True))
    return [
        [(score, "--", texts[i]) for score, i in zip(*row, strict=True) if i != place and score > -np.inf]
        for *row, place in zip(found.scores.tolist(), found.ids.tolist(), places, strict=True)
    ]
