"""Implements StarSpace's small programs. Each reads lines, and yields the text to print for them."""

import logging
import sys
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from dist_swsp.core.errors import UserError
from dist_swsp.core.scoring import Lists
from dist_swsp.data.reading.lines import MAX_LINE, Where, read_lines, require_short
from dist_swsp.data.reading.location import Location
from dist_swsp.serving.export import joined_numbers
from dist_swsp.starspace.models import TorchTextModel
from dist_swsp.starspace.testing import Candidates, open_model
from dist_swsp.tasks.text import tokens
from dist_swsp.tasks.text.pairs import Side, query_shift
from dist_swsp.tasks.text.tokens import WORD, Tokens

log = logging.getLogger(__name__)

PROMPT = "Enter some text: "


@torch.no_grad()
def query_nn(path: str, k: int) -> Iterator[str]:
    """Yield the `k` words and labels nearest to each line of the input."""
    model, _ = open_model({"model": path})
    names, shift = model.vocabulary.tokens(), query_shift(model.settings, model.vocabulary.size)
    everything = Lists(shift + np.arange(len(names)))
    for scores, ids in _best(model, everything, k):
        yield "".join(f"{names[i].as_py()} {score:g}\n" for score, i in zip(scores, ids.tolist(), strict=True))


@torch.no_grad()
def query_predict(path: str, k: int, basedoc: str) -> Iterator[str]:
    """Yield the `k` best labels, or lines of `basedoc`, for each line of the input."""
    model, _ = open_model({"model": path})
    candidates = Candidates(model, basedoc)
    for scores, ids in _best(model, candidates.pool, k):
        found = enumerate(zip(scores, candidates.shown(ids), strict=True))
        yield "".join(f"{place}[{score:g}]: {text}\n" for place, (score, text) in found) + "\n"


@torch.no_grad()
def embed_doc(path: str, file: Path | None) -> Iterator[str]:
    """Yield each line of the file, or of the input, followed by its vector."""
    model, _ = open_model({"model": path})
    if not file:
        yield "Input your sentence / document now:\n"
    whole = model.vocabulary.tokens()
    for lines, where in read_lines(Location.parse(file)) if file else _input_lines():
        side = _encode(model, tokens.of_lines(lines, model.vocabulary.settings, where, whole), where)
        rows = np.concatenate(list(model.vectors(model.bags(side, as_query=True))))
        found = zip(lines.to_pylist(), joined_numbers(rows, " ").to_pylist(), strict=True)
        yield "".join(f"{line}\n{numbers} \n" for line, numbers in found)


@torch.no_grad()
def print_ngrams(path: str) -> Iterator[str]:
    """Yield each phrase of the input with the vector of its n-gram."""
    model, flags = open_model({"model": path})
    if flags["ngrams"] == 1:
        raise UserError(f"{path} has no n-grams.")
    for lines, where in _input_lines():
        found = tokens.of_lines(lines, model.vocabulary.settings, where)
        if np.count_nonzero(found.kinds[found.index] == WORD) > flags["ngrams"]:
            raise UserError(f"{where(0)}: the model's n-grams have at most {flags['ngrams']} words.")
        side = _encode(model, found.take(np.arange(len(found.index))[-1:]), where)  # the longest comes last
        row = model.scorer.vectors(model.bags(side, as_query=True))[0]
        yield f"{lines[0].as_py()}\t{joined_numbers(row, chr(9))[0].as_py()}\n"


def _best(model: TorchTextModel, candidates: int | Lists, k: int) -> Iterator[tuple[list[float], np.ndarray]]:
    for lines, where in _input_lines(PROMPT):
        side = _encode(model, tokens.of_lines(lines, model.vocabulary.settings, where), where)
        (scores,), (ids,), _ = model.ranker(model.bags(side, as_query=True), candidates).best(k)
        yield (scores.tolist(), ids) if side.sizes[0] else ([], ids[:0])


def _input_lines(prompt: str = "") -> Iterator[tuple[pa.Array, Where]]:
    """Yield each line of standard input as it arrives. An empty line ends the input only at a terminal."""
    for number in count(1):
        print(prompt, end="", flush=True)
        line = sys.stdin.readline(MAX_LINE + 2).encode(errors="replace").decode()
        if not line or (line == "\n" and sys.stdin.isatty()):
            return
        where = partial("Line {}".format, number)  # whichever line of the block
        yield require_short(pa.array([line.rstrip("\r\n").lstrip("\ufeff")]), where), where


def _encode(model: TorchTextModel, lines: Tokens, where: Where) -> Side:
    """Turn each line into one bag, and warn about lines in which the model knows nothing."""
    side = model.side(lines)
    if len(unknown := np.flatnonzero(side.sizes == 0)):
        more = f", and so for {len(unknown) - 1:,} of the next lines" * (len(unknown) > 1)
        log.warning("%s: the model knows nothing in it%s.", where(unknown[0]), more)
    return side
