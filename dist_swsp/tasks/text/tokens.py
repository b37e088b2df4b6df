"""Cuts a block of texts into tokens. Work on strings is done by Arrow, once for each distinct one."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.labels import split_cells
from dist_swsp.data.reading.lines import Where

LABEL, WORD, NGRAM = range(3)  # the kinds of token
LINE_WEIGHT = "__weight__"
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
HEAVIEST = 1e12
# Scripts without spaces give a token for each character, and their n-grams stand for words.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
TOKEN = rf"[{UNSPACED}]\pM*|\pN+(?:[.,:]\pN+)+|(?:[^\PL{UNSPACED}]|[\pM\pN_])+|\S\pM*"
STEPS = 5 * np.pi  # in which a likeness measures a typical weight. No simple weight lies on the edge of one
MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Tokens:
    """The tokens of some lines. A line's bag 0 is its input, and each label or document is a further bag."""

    line_weights: np.ndarray
    names: pa.Array
    kinds: np.ndarray  # of each name
    index: np.ndarray  # each token's name. The rest are also by token
    line: np.ndarray
    bag: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.line_weights)

    def __add__(self, other: Tokens) -> Tokens:
        """Join two sets of tokens that belong to the same lines."""
        other = replace(other, index=other.index + len(self.names))
        columns = (np.concatenate([getattr(self, name), getattr(other, name)]) for name in ("kinds", *_BY_TOKEN))
        return Tokens(self.line_weights, pa.concat_arrays([self.names, other.names]), *columns)

    def followed_by(self, other: Tokens) -> Tokens:
        """Put the lines of other tokens after these."""
        both = self + replace(other, line=other.line + len(self))
        return replace(both, line_weights=np.append(self.line_weights, other.line_weights))

    @staticmethod
    def joined(blocks: Iterable[Tokens]) -> Tokens:
        """Put the lines of some blocks end to end."""
        return reduce(Tokens.followed_by, blocks)

    def lines(self, chosen: np.ndarray) -> Tokens:
        """Return some of the lines, which must be in rising order."""
        kept = self.take(np.isin(self.line, chosen))
        return replace(kept, line=chosen.searchsorted(kept.line), line_weights=self.line_weights[chosen])

    def take(self, chosen: np.ndarray) -> Tokens:
        return replace(self, **{name: getattr(self, name)[chosen] for name in _BY_TOKEN})

    def without(self, kind: int) -> Tokens:
        return self.take(self.kinds[self.index] != kind)

    @cached_property
    def hashes(self) -> np.ndarray:
        """The hash of each token's name."""
        return np.fromiter(map(zlib.crc32, self.names.cast(pa.binary()).to_pylist()), np.uint64)[self.index]

    def digests(self, of_input: bool) -> np.ndarray:
        """Return a hash of each line, or only of its input."""
        return self._sums(self.weights.view(np.uint32), of_input)

    def likenesses(self, of_input: bool) -> np.ndarray:
        """Return hashes like `digests` that ignore letter case, punctuation and the scale of a line's weights."""
        plain = pc.replace_substring_regex(pc.utf8_lower(self.names), r"[^\pL\pN]+", "")
        telling = (_numpy(pc.not_equal(plain, "")) & (self.kinds != NGRAM))[self.index]
        words = replace(self, names=plain).take(telling & ((self.bag == 0) | (not of_input)))
        squares, sizes = (np.bincount(words.line, values, len(self)) for values in (words.weights**2.0, None))
        scaled = words.weights / np.sqrt(squares / sizes.clip(1)).clip(1e-30)[words.line]
        found = words._sums(np.rint(STEPS * scaled).astype(np.int32).view(np.uint32), of_input)
        return np.where(sizes > 0, found, self.digests(of_input))

    def _sums(self, weight_bits: np.ndarray, of_input: bool) -> np.ndarray:
        mixed = (self.hashes << np.uint64(32) | weight_bits) * MIXER
        mixed, sums = (mixed ^ mixed >> np.uint64(29)) * MIXER, np.zeros(len(self), np.uint64)
        np.add.at(sums, self.line, mixed * (self.bag == 0) if of_input else mixed)
        return sums.view(np.int64)


_BY_TOKEN = "index", "line", "bag", "weights"


def of_lines(lines: pa.Array, settings: DataSettings, where: Where, whole: pa.Array | None = None) -> Tokens:
    """Tokenize lines of words and labels, or of documents with tabs between them.

    If `whole` is given, a word that is not in it and ends in a weight, as `red:0.5` does, is read with that weight.
    """
    texts, line = (
        _flat(pc.split_pattern(lines, "\t")) if settings.documents else (lines, np.arange(len(lines), dtype=np.int64))
    )
    bag = within(line) + (settings.documents and settings.pairing != "input" and settings.pairs_bags)
    tokens = _weighed(_split(texts, line, bag, len(lines), settings), settings, where, whole)
    return _features(tokens if settings.documents else _with_labels(tokens, settings.label_prefix), settings)


def of_texts(texts: pa.Array, bag: int, settings: DataSettings, where: Where) -> Tokens:
    """Tokenize each text as one bag, in which nothing is a label."""
    tokens = _split(texts, np.arange(len(texts)), np.full(len(texts), bag), len(texts), settings)
    return _features(_weighed(tokens, settings, where, None), settings)


def of_labels(labels: pa.Array, settings: DataSettings, where: Where) -> Tokens:
    """Make tokens of each line's labels, which are a list or a cell with one or several."""
    if pa.types.is_floating(labels.type):
        labels = pc.if_else(pc.is_nan(labels), None, labels)
    if not pa.types.is_nested(labels.type):
        labels = split_cells(labels.cast(pa.string()), settings.label_separator)
    if pa.types.is_struct(labels.type) or pa.types.is_nested(getattr(labels.type, "value_type", pa.null())):
        raise UserError(f"{where(0)}: the labels are objects or nested lists. Give a name, or a list of names.")
    names, line = _flat(labels)
    flags = set(names.cast(pa.string()).unique().to_pylist()) in ({"0", "1"}, {"false", "true"})
    if flags and np.bincount(line, minlength=len(labels)).min() > 1:
        raise UserError(f"{where(0)}: the labels look one-hot. List each row's own labels, by name or by number.")
    tokens = _named(pc.utf8_trim_whitespace(names.cast(pa.string())), line, 1 + within(line), len(labels))
    names = _without_prefix(tokens.names, settings.label_prefix)
    return replace(tokens, names=names, kinds=np.full(len(names), LABEL))


def of_vectors(rows: np.ndarray, where: Where) -> Tokens:
    """Make a weighted word of each nonzero coordinate. A row's weights are scaled to a root mean square of 1."""
    if len(bad := np.flatnonzero(~np.isfinite(rows).all(1))):
        raise UserError(f"{where(bad[0])}: a number is missing or infinite.")
    rows, (line, index) = rows.astype(np.float64), rows.nonzero()
    size = np.sqrt(np.square(rows).sum(1) / np.count_nonzero(rows, axis=1).clip(1))
    names, weights = pa.array(range(rows.shape[1])).cast(pa.string()), rows[line, index] / size[line]
    return Tokens(_ones(len(rows)), names, np.full(len(names), WORD), index, line, 0 * line, weights.astype(np.float32))


def within(line: np.ndarray) -> np.ndarray:
    """Return each item's place within its line. The items of a line must be adjacent."""
    places = np.arange(len(line))
    return places - np.maximum.accumulate(places * (np.diff(line, prepend=-1) != 0))


def _split(texts: pa.Array, line: np.ndarray, bag: np.ndarray, lines: int, settings: DataSettings) -> Tokens:
    split = pc.utf8_split_whitespace if settings.tokenizer == "unicode" else pc.ascii_split_whitespace
    words, text = _flat(split(texts))
    return _named(words, line[text], bag[text], lines)


def _named(words: pa.Array, line: np.ndarray, bag: np.ndarray, lines: int) -> Tokens:
    coded = words.fill_null("").dictionary_encode()
    names, index = coded.dictionary, coded.indices.to_numpy()
    tokens = Tokens(_ones(lines), names, np.full(len(names), WORD), index, line, bag, _ones(len(index)))
    return tokens.take(_numpy(pc.not_equal(names, ""))[index])


def _weighed(tokens: Tokens, settings: DataSettings, where: Where, whole: pa.Array | None) -> Tokens:
    """Read the weights of words, as in `red:0.5`, and of a line or a document, as in `__weight__:2`."""
    names, mark = tokens.names, settings.weight_separator
    special = _numpy(pc.starts_with(names, LINE_WEIGHT + mark))
    if not (settings.weighted or whole is not None or special.any()):
        return tokens
    halves = pc.split_pattern(pc.binary_join_element_wise(names, "", mark), mark, max_splits=1)
    stems, rest = pc.list_element(halves, 0), pc.utf8_slice_codeunits(pc.list_element(halves, 1), 0, -1)
    numbers = _numpy(pc.if_else(pc.match_substring_regex(rest, NUMBER), rest, "nan").cast(pa.float64()))
    sound = np.abs(numbers) <= HEAVIEST
    special &= sound | settings.weighted
    cut = special | (settings.weighted & _numpy(pc.greater(pc.find_substring(names, mark), 0)))
    if whole is not None:
        cut |= sound & ~_numpy(pc.is_in(names, whole))
    for token in np.flatnonzero((cut & ~sound | special & (numbers < 0))[tokens.index])[:1]:
        word = names[int(tokens.index[token])].as_py()
        raise UserError(f"{where(tokens.line[token])}: {word[:80]!r} has no valid weight after {mark!r}.")
    weights, marks = np.where(cut, numbers, 1).astype(np.float32)[tokens.index], special[tokens.index]
    text = np.cumsum((np.diff(tokens.line, prepend=-1) != 0) | (np.diff(tokens.bag, prepend=-1) != 0))
    factors, line_weights = _ones(len(text) + 1), tokens.line_weights.copy()
    if settings.documents:
        factors[text[marks]] = weights[marks]
    else:
        line_weights[tokens.line[marks]] = weights[marks]
    names = pc.if_else(pa.array(cut), stems, names)
    return replace(tokens, line_weights=line_weights, names=names, weights=weights * factors[text]).take(~marks)


def _with_labels(tokens: Tokens, prefix: str) -> Tokens:
    labelled = _numpy(pc.starts_with(tokens.names, prefix))
    bag = labelled[tokens.index] * (1 + within(tokens.line))
    return replace(tokens, names=_without_prefix(tokens.names, prefix), kinds=np.where(labelled, LABEL, WORD), bag=bag)


def _features(tokens: Tokens, settings: DataSettings) -> Tokens:
    if settings.tokenizer == "unicode":
        tokens = _words(tokens)
    elif settings.tokenizer == "normalized":
        names = pc.ascii_lower(tokens.names)
        numeric = pc.and_(pc.invert(pc.match_substring_regex(names, r"[a-z]|[^\x00-\x7f]")), tokens.kinds == WORD)
        tokens = replace(tokens, names=pc.if_else(numeric, pc.replace_substring_regex(names, r"\d", "0"), names))
    return tokens + _ngrams(tokens.without(LABEL), settings) if settings.ngrams > 1 else tokens


def _words(tokens: Tokens) -> Tokens:
    """Normalise and lower each word, and split off its punctuation. Labels stay as they are."""
    labelled = tokens.kinds == LABEL
    plain = pc.utf8_lower(pc.utf8_normalize(tokens.names, "NFKC"))
    spaced = pc.replace_substring_regex(pc.replace_substring_regex(plain, r"\pC", ""), TOKEN, "\\0 ")
    pieces, source = _flat(pc.utf8_split_whitespace(pc.if_else(labelled, tokens.names, spaced)))
    filled = _numpy(pc.not_equal(pieces, ""))
    pieces, source = pieces.filter(filled), source[filled]
    sizes = np.bincount(source, minlength=len(labelled))
    split = tokens.take(np.arange(len(tokens.index)).repeat(counts := sizes[tokens.index]))
    index = np.arange(len(split.index)) + ((sizes.cumsum() - sizes)[tokens.index] - counts.cumsum() + counts).repeat(
        counts
    )
    return replace(split, names=pieces, kinds=tokens.kinds[source], index=index)


def _ngrams(words: Tokens, settings: DataSettings) -> Tokens:
    """Return the n-grams of the words, the shorter first. Each is named by the bucket that it hashes to."""
    starts, buckets, hashes = [], [], words.hashes
    for gap in range(1, settings.ngrams):
        hashes = (hashes[:-1] ^ hashes[:-1] >> np.uint64(29)) * MIXER + words.hashes[gap:]
        starts.append(np.flatnonzero((words.line[gap:] == words.line[:-gap]) & (words.bag[gap:] == words.bag[:-gap])))
        buckets.append(hashes[starts[-1]] % np.uint64(settings.buckets))
    coded, ngrams = pa.array(np.concatenate(buckets)).dictionary_encode(), words.take(np.concatenate(starts))
    names, index = coded.dictionary.cast(pa.string()), coded.indices.to_numpy()
    return replace(ngrams, names=names, kinds=np.full(len(names), NGRAM), index=index, weights=_ones(len(index)))


def _without_prefix(names: pa.Array, prefix: str) -> pa.Array:
    longer = pc.and_(pc.starts_with(names, prefix), pc.not_equal(names, prefix))
    return pc.if_else(longer, pc.utf8_slice_codeunits(names, len(prefix)), names)


def _flat(lists: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the items of all lists, and the number of the list that each came from."""
    return lists.flatten(), np.arange(len(lists)).repeat(_numpy(pc.list_value_length(lists).fill_null(0)))


def _numpy(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)


def _ones(count: int) -> np.ndarray:
    return np.ones(count, np.float32)
