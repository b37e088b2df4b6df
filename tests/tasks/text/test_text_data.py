"""From files to the pairs of a batch."""

import gzip
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import CPU, INPUTS, about, swsp, write_lines
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_swsp.config.settings import DataSettings
from dist_swsp.data.dataset import SPLITS
from dist_swsp.data.reading import lines as line_reader
from dist_swsp.tasks.datasets import open_dataset
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.tasks.registry import problem_for
from dist_swsp.tasks.text import preparing, tokens
from dist_swsp.tasks.text.vocabulary import Vocabulary


def prepared(path, *options):
    out = path.parent / f"data{len(list(path.parent.glob('data*')))}"
    swsp("prepare", path, "--task", "text", "--out", out, *options)
    return open_dataset(out)


def from_lines(folder, lines, *options):
    return prepared(write_lines(folder / "raw/train.txt", lines).parent, *options)


def refusal(path, *options):
    return swsp("prepare", path, "--task", "text", "--out", path.parent / "out", *options, fails=True).stderr


def named(dataset, splits=SPLITS):
    """Each example as its bags of names."""
    names, found = Vocabulary.of(dataset).tokens().to_pylist(), []
    for row in (row for shard in dataset.shards(splits) for row in pq.read_table(shard).to_pylist()):
        pairs = list(zip(row["features"], row["bags"], strict=True))
        found.append([" ".join(names[i] for i, at in pairs if at == bag) for bag in range(row["bags"][-1] + 1)])
    return sorted(found)


def cut(text, **options):
    found = tokens.of_lines(pa.array([text]), DataSettings(**options), str)
    return found.names.take(found.index).to_pylist()


def test_the_awkward_file_gives_three_examples_and_a_report(tmp_path):
    said = swsp("prepare", INPUTS / "labels.txt", "--task", "text", "--out", tmp_path / "data").stdout
    assert named(open_dataset(tmp_path / "data")) == [
        ["dinner at 12:30", "__label__timing"],
        ["how long to rest dough", "__label__bread", "__label__timing"],
        ["why is my loaf flat", "__label__bread"],
    ]
    assert "2 labels" in said
    assert f"no known label: 1, the first at {INPUTS / 'labels.txt'}, line 4" in said


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't PANIC, it's 3.50!", "don ' t panic , it ' s 3.50 !"),
        ("Cafe\u0301\u00a0CAFÉ \uff21\ufb01 so\u00adft", "café café afi soft"),
        ("東京に行くabc हिन्दी 👍🙂", "東 京 に 行 く abc हिन्दी 👍 🙂"),
        ("__label__Sci/Tech Sci/Tech", "Sci/Tech sci / tech"),
    ],
)
def test_the_default_tokeniser(text, expected):
    assert cut(text) == expected.split()


def test_the_originals_tokenisers():
    assert cut(" A,b\t\tÉ ", tokenizer="spaces") == ["A,b", "É"]
    assert cut("AbÉ 12.5 a12 __label__X1", tokenizer="normalized") == ["abÉ", "00.0", "a12", "x1"]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.text(st.sampled_from("ab :1\t東é_") | st.characters(codec="utf-8"), max_size=12), min_size=1, max_size=5
    )
)
def test_a_lines_tokens_do_not_depend_on_its_neighbours(lines):
    found = tokens.of_lines(pa.array(lines), DataSettings(ngrams=3), str)
    for number, line in enumerate(lines):
        assert found.names.take(found.index[found.line == number]).to_pylist() == cut(line, ngrams=3)
    assert all(found.names.take(found.index).to_pylist())


def test_ngrams_skip_labels_keep_order_and_stay_within_a_document():
    assert len(cut("a b c", ngrams=3)) == 6
    assert cut("a __label__x b", ngrams=2)[-1] == cut("a b", ngrams=2)[-1] != cut("b a", ngrams=2)[-1]
    assert cut("a\tb", ngrams=2, documents=True) == ["a", "b"]
    assert set(cut("a b c d e f g", ngrams=2, buckets=2)[7:]) <= {"0", "1"}


def test_weights_of_tokens_lines_and_documents(tmp_path):
    def read(line, **options):
        found = tokens.of_lines(pa.array([line]), DataSettings(weighted=True, **options), str)
        return found.weights.tolist(), found.line_weights.tolist()

    assert read("__weight__:3 a:0.5 b c:-2e0") == ([0.5, 1, -2], [3])
    assert read("a\t__weight__:3 b:0.5 c", documents=True) == ([1, 1.5, 3], [1])
    path = write_lines(tmp_path / "a.txt", ["a:1 __label__x", "b:oops __label__x"])
    assert "line 2: 'b:oops' has no valid weight" in refusal(path, "data.weighted=true")


def test_minimum_counts_are_those_of_train(tmp_path):
    write_lines(tmp_path / "raw/test.txt", ["b b c __label__x"])
    lines = ["a b __label__x", "a __label__x __label__y", "b0 __label__x"]
    dataset = from_lines(tmp_path, lines, "data.min_count=2", "data.min_label_count=2")
    assert named(dataset) == [["", "__label__x"], ["a", "__label__x"], ["a", "__label__x"]]
    assert "no known word: 1" in dataset.summary()


ROWS = [['so "good" , really', "__label__a b"], ["two lines", "__label__7"]]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", 'id,Label,Text\r\n1,a b,"So ""good"", really"\r\n,,\r\n2,7,"two\r\nlines"\r\n3,,none\r\n', []),
        ("a.csv", '\ufefftext;class\n"So ""good"", really";a b\ntext;class\ntwo lines; 7', []),
        ("a.tsv", 'Export\n\n"text"\t"label"\n"So ""good"", really"\t"a b"\n"two\nlines"\t7\n', []),
        ("a.tsv.gz", 'text\tlabel\nSo "good", really\t__label__a b\ntwo lines\t7\n', []),
        ("a.tsv", 'a b\tSo "good", really\r7\ttwo lines\r', ["data.columns=[2,1]"]),
    ],
)
def test_tables_as_people_save_them(tmp_path, name, content, options):
    (tmp_path / name).write_bytes(gzip.compress(content.encode()) if name.endswith("gz") else content.encode())
    assert named(prepared(tmp_path / name, *options)) == [[text.replace('"good"', '" good "'), y] for text, y in ROWS]


def test_several_labels_in_a_cell_or_a_list(tmp_path):
    pq.write_table(pa.table({"tags": [["x", "y", "x"], None], "text": ["a", None]}), tmp_path / "a.parquet")
    write_lines(tmp_path / "a.csv", ["text,tags", "a,x| y"])
    found = prepared(tmp_path / "a.parquet"), prepared(tmp_path / "a.csv", "data.label_separator=|")
    assert named(found[0]) == named(found[1]) == [["a", "__label__x", "__label__y"]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"ham,see you\nspam,win now\n", "Say which are the text and label"),
        ("a.csv", b'text,label\n"open,a\nnext "row" here,b\n', "line 2"),
        ("a.csv", b"text,label\none,a\none, two,b\n", "line 3: expected 2 columns"),
        ("a.txt", "__label__a café\n".encode("cp1252"), "data.encoding"),
        ("a.txt", "__label__a cafe\n".encode("utf-16-le"), "data.encoding"),
        ("a.csv", b'__label__x,"a b"\n', "Say which are the text and label"),
        ("a.txt", b"__label__x a\nb\0", "line 2: a NUL"),
        ("a.txt", b"just words\n", "starspace/words"),
        ("a.txt", b"", "has no examples"),
        ("a.npy", b"", "needs the labels"),
    ],
)
def test_unclear_files_are_refused_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    assert message in refusal(tmp_path / name)


def test_a_line_past_the_limit_is_refused_before_it_is_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(line_reader, "BLOCK", 64)
    monkeypatch.setattr(line_reader, "MAX_LINE", 100)
    (tmp_path / "a.txt").write_bytes(b"__label__a b\n" + b"x" * 10**6 + b"\xff")
    assert "line 2: over 100 characters" in refusal(tmp_path / "a.txt")


def test_blocks_do_not_change_the_dataset(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    path = write_lines(tmp_path / "a.txt", [f"__label__{i % 3} {about(i % 3, rng)}\r" for i in range(60)])
    whole = prepared(path, "data.ngrams=2")
    monkeypatch.setattr(line_reader, "BLOCK", 301)
    assert prepared(path, "data.ngrams=2").facts.model_dump() == whole.facts.model_dump()


def test_equal_texts_share_a_split_that_stays_as_the_file_grows(tmp_path):
    lines = [f"__label__{i % 2} text number{i // 2}" for i in range(800)]
    small, large = (prepared(write_lines(tmp_path / f"{size}.txt", lines[:size])) for size in (400, 800))
    assert large.facts.also_in_train == {"valid": 0, "test": 0}
    for split in SPLITS:
        assert small.sizes[split] and all(row in named(large, [split]) for row in named(small, [split])[:5])


def test_windows(tmp_path):
    dataset = from_lines(tmp_path, ["a b c __label__x d", "e"], "data.pairing=words", "data.window=2")
    assert named(dataset) == [["a b d", "c"], ["a c d", "b"], ["b c", "a"], ["b c", "d"]]


def batches(dataset, steps, *overrides, size=4):
    """For each sample, its query, its target and its valid negatives, by name."""
    task = problem_for(load_settings(None, ["train.dropout=0", *overrides], task="text"), dataset)
    names, stream = Vocabulary.of(dataset).tokens().to_pylist(), task.loader(SPLITS, size).batches()

    def texts(bags):
        ids = bags.ids.split(1 if bags.offsets is None else bags.offsets.diff().tolist())
        return ["".join(names[i].removeprefix("__label__") for i in bag) for bag in ids]

    for step in range(1, steps + 1):
        batch = task.batch(next(stream), step, CPU)
        negatives = np.array(texts(batch.negatives))
        yield from zip(
            texts(batch.queries), texts(batch.targets), (set(negatives[v]) for v in batch.valid.numpy()), strict=True
        )


@pytest.mark.parametrize("documents", [False, True])
@pytest.mark.parametrize(
    ("pairing", "expected"),
    [
        ("input", "w-x w-y w-z"),
        ("leave_one_out", "wyz-x wxz-y wxy-z"),
        ("keep_one", "wx-yz wy-xz wz-xy"),
        ("any_two", "wx-y wx-z wy-x wy-z wz-x wz-y"),
        ("first_two", "wx-y"),
    ],
)
def test_each_pairing_draws_its_pairs_evenly(tmp_path, pairing, expected, documents):
    line = "w __label__x __label__y __label__z"
    if documents:
        line, expected = ("w\tx\t\ty\tz", expected) if pairing == "input" else ("x\ty\tz", expected.replace("w", ""))
    dataset = from_lines(tmp_path, [line] * 60, f"data.pairing={pairing}", f"data.documents={documents}")
    found = list(batches(dataset, 10, size=60))
    counts = Counter(f"{query}-{target}" for query, target, _ in found)
    assert set(counts) == set(expected.split()) and min(counts.values()) > 0.7 * 600 / len(counts)
    assert not any(negatives for *_, negatives in found)  # all are the line's own


def test_keywords_and_dropout_never_leave_a_bag_empty(tmp_path):
    dataset = from_lines(tmp_path, ["a b", "c d e f g h i j k l"], "data.pairing=keywords", "data.keywords=3")
    for query, target, negatives in batches(dataset, 30):
        assert query and target and "".join(sorted(query + target)) in ("ab", "cdefghijkl")
        assert len(negatives) == 1 and not set(*negatives) & set(query + target)
    thinned = list(batches(dataset, 60, "train.dropout=0.5", "train.target_dropout=0.5"))
    assert all(query and target for query, target, _ in thinned)
    assert 4.5 < np.mean([len(query + target) for query, target, _ in thinned if query > "c"]) < 6.5


def test_words_and_labels_have_their_own_negatives(tmp_path):
    dataset = from_lines(tmp_path, ["a b __label__x", "c d __label__y"], "data.word_weight=0.5")
    found = {(query, target): negatives for query, target, negatives in batches(dataset, 2)}
    assert found["ab", "x"] == {"y"} and found["a", "b"] == set("acd") and len(found) == 6


@pytest.mark.parametrize("ranks", [1, 3])
def test_long_lines_stream_in_small_windows_and_each_comes_once(tmp_path, monkeypatch, ranks):
    monkeypatch.setattr(preparing, "FEATURES", 1)
    dataset = from_lines(tmp_path, [f"w{i} {'pad ' * (i % 3)} __label__x" for i in range(4500)])

    def epoch(ranks, step):
        loaders = [
            problem_for(load_settings(task="text"), dataset).loader(SPLITS, 750, rank, ranks) for rank in range(ranks)
        ]
        assert loaders[0].window == 32
        steps = zip(range(step, 6), *(each.batches(step) for each in loaders), strict=False)
        return sorted(
            (step, position, row["digest"])
            for step, *shares in steps
            for share in shares
            for position, row in zip(share.positions, share.records.to_pylist(), strict=True)
        )

    assert len({digest for *_, digest in epoch(ranks, 0)}) == 4500
    assert epoch(ranks, 2) == epoch(1, 0)[1500:]


def test_a_word_that_all_lines_share_does_not_make_them_one(tmp_path):
    lines = [f"en __label__a{i} __label__b{i} __label__c{i}" for i in range(200)]
    dataset = prepared(write_lines(tmp_path / "a.txt", lines), "data.pairing=keep_one")
    assert all(dataset.sizes.values()) and all(len(negatives) > 100 for *_, negatives in batches(dataset, 2))


def test_prose_with_commas_is_no_table(tmp_path):
    dataset = from_lines(tmp_path, ["like, comment, share", "__weight__: x"], "data.pairing=keywords")
    assert named(dataset) == [["__weight__ : x"], ["like , comment , share"]]


def test_missing_and_one_hot_labels(tmp_path):
    pq.write_table(pa.table({"text": ["a", "b"], "label": [1.0, float("nan")]}), tmp_path / "a.parquet")
    assert named(prepared(tmp_path / "a.parquet")) == [["a", "__label__1"]]
    pq.write_table(pa.table({"text": ["a", "b"], "label": [[0, 1], [1, 0]]}), tmp_path / "a.parquet")
    assert "one-hot" in refusal(tmp_path / "a.parquet")
