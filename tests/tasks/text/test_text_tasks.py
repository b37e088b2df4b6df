"""Each task of the StarSpace slides, from its files to its answers."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import about, launch, metrics, stored_arrays, swsp, write_lines, write_triples
from sklearn.datasets import load_digits

TOPICS = 8
SMALL = [
    "model.spaces=E32:cosine",
    "train.lr=0.1",
    "train.scale=3",
    "train.epochs=20",
    "train.valid_every=20",
    "train.refit=false",
]


def train(folder, lines, recipe, *options):
    data = write_lines(folder / "lines.txt", lines) if isinstance(lines, list) else lines
    swsp("train", "--task", "text", "--data", data, "--out", folder / "run", *recipe.split(), *options)
    return folder / "run"


def answers(run, *options):
    return [json.loads(line) for line in swsp("predict", run, "--json", *options).stdout.splitlines()]


def names(run, *options):
    return [[result["name"] for result in answer["results"]] for answer in answers(run, *options)]


def vectors(run, *options):
    return np.loadtxt(swsp("embed", run, *options).stdout.splitlines(), ndmin=2)


def tagged(count, seed=0):
    rng = np.random.default_rng(seed)
    topics = [rng.permutation(TOPICS)[: 1 + i % 2] for i in range(count)]
    return [" ".join(f"__label__T{t} {about(t, rng, 4)}" for t in some) for some in topics]


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    write_lines(folder / "raw/train.txt", tagged(400))
    noisy = [line.replace("T1", "T2").replace("T3", "NEW") for line in tagged(80, 1)]
    write_lines(folder / "raw/test.txt", [*noisy, "__label__T0 unheard"])
    return train(folder, folder / "raw", "", "data.ngrams=2")


@pytest.mark.parametrize(
    "recipe",
    ["", "--config starspace/classic", "--config starspace/tagging", "model.spaces=P16,D16,E16:dot model.k=2"],
)
def test_classification_and_tagging(tmp_path, recipe):
    run = train(tmp_path, tagged(600), recipe, "train.valid_every=15")
    assert metrics(run)["test"]["p@1"] > 0.9
    assert sorted(names(run, "--text", "T2W1, t2w5; t5w3 t5w4!", "-k", 2)[0]) == ["T2", "T5"]


def test_the_metrics_are_those_of_the_predictions(tagger):
    test = tagger.parent / "raw/test.txt"
    ranks, right = [], 0
    for line, ranking in zip(test.read_text().splitlines(), names(tagger, "--queries", test), strict=True):
        own = {word.removeprefix("__label__") for word in line.split() if word.startswith("__label__")}
        right += bool(ranking) and ranking[0] in own
        for label in own:
            rivals = [name for name in ranking if name == label or name not in own]
            ranks.append(
                (TOPICS + 1) / 2 if not ranking else rivals.index(label) + 1 if label in ranking else TOPICS + 1
            )
    ranks = np.array(ranks)
    expected = {f"hits@{k}": (ranks <= k).mean() for k in (1, 3, 10, 20)}
    expected |= {"p@1": right / 81, "mrr": (1 / ranks).mean(), "mean_rank": ranks.mean(), "queries": 81}
    assert json.loads(swsp("eval", tagger, "--json").stdout) == pytest.approx(expected)
    assert 0.5 < expected["p@1"] < 0.95


def test_every_line_gets_its_own_answer(tagger, tmp_path):
    (tmp_path / "q.txt").write_bytes("t1w1\r\n\r\nunheard\n__label__T5 t2w1\u2028t2w2\rt2w3\n \nt3w1".encode())
    assert names(tagger, "--queries", tmp_path / "q.txt", "-k", 1) == [["T1"], [], [], ["T2"], [], ["T3"]]
    assert "3 of the queries" in swsp("predict", tagger, "--queries", tmp_path / "q.txt").stderr
    assert vectors(tagger, "--queries", tmp_path / "q.txt").any(1).tolist() == [True, False, False, True, False, True]
    assert answers(tagger, "--text", "") == [{"text": "", "untrained": True, "results": []}]
    assert "ask it with --text" in swsp("predict", tagger, "--user", "u", fails=True).stderr


def test_every_row_of_a_table_gets_its_own_answer(tagger, tmp_path):
    table = write_lines(tmp_path / "q.csv", ["id,text", '1,"t1w1\nt1w2"', "2,", ",", "4,t3w1"])
    assert names(tagger, "--queries", table, "-k", 1) == [["T1"], [], [], ["T3"]]
    pq.write_table(pa.table({"text": ["t1w1", None, "t2w2"]}), tmp_path / "d.parquet")
    assert names(tagger, "--text", "t2w3", "--documents", tmp_path / "d.parquet") == [["t2w2", "t1w1"]]


def test_the_test_file_has_no_say_in_the_weights(tagger, tmp_path):
    write_lines(tmp_path / "raw/train.txt", tagged(400))
    write_lines(tmp_path / "raw/test.txt", ["__label__NEW t1w1 other"])  # as many new words, as each has a row
    again = train(tmp_path, tmp_path / "raw", "", "data.ngrams=2")
    torch.testing.assert_close(stored_arrays(again), stored_arrays(tagger), atol=0, rtol=0)


def test_the_refit_learns_words_that_only_held_out_lines_have(tmp_path):
    run = train(tmp_path, [f"__label__{i % 2} only{i}" for i in range(200)], "", "train.valid_every=15")
    assert metrics(run)["test"]["p@1"] == 0  # the first fit knows none of their words
    assert names(run, "--queries", tmp_path / "lines.txt", "-k", 1) == [[str(i % 2)] for i in range(200)]


def test_collaborative_recommendation(tmp_path):
    rng = np.random.default_rng(0)
    users = [" ".join(f"__label__c{u % 6}i{i}" for i in rng.permutation(10)[:5]) for u in range(300)]
    run = train(tmp_path, users, "--config starspace/collaborative", "train.epochs=30", "train.valid_every=30")
    asked = "--text", "__label__c2i0 __label__c2i1"
    assert sorted(names(run, *asked, "-k", 8)[0]) == [f"c2i{i}" for i in range(2, 10)]
    assert "c2i0" in names(run, *asked, "--include-known")[0]


@pytest.mark.parametrize(("recipe", "parts"), [("content", 4), ("search", 2), ("keywords", 1), ("sentences", 3)])
def test_documents_that_were_never_seen_are_searched(tmp_path, recipe, parts):
    """A query and its document share a topic but no word."""
    rng = np.random.default_rng(0)
    lines = ["\t".join(about(i % TOPICS, rng, 12 // parts) for _ in range(parts)) for i in range(600)]
    run = train(tmp_path, lines, f"--config starspace/{recipe}", *SMALL)
    assert metrics(run)["test"]["mean_rank"] < 0.2 * metrics(run)["test"]["queries"]
    documents = write_lines(tmp_path / "docs.txt", ["", *(f"t{t}w0 t{t}w1 t{t}w2" for t in range(TOPICS))])
    queries = write_lines(tmp_path / "queries.txt", [f"t{t}w7 t{t}w8" for t in range(TOPICS)])
    found = [answer["results"][0] for answer in answers(run, "--queries", queries, "--documents", documents)]
    assert [result["line"] for result in found] == list(range(2, TOPICS + 2))
    plain = answers(run, "--queries", queries, "--documents", documents, "train.evidence=false")
    products = vectors(run, "--queries", queries) @ vectors(run, "--queries", documents, "--side", "target").T
    assert products.max(1) == pytest.approx([answer["results"][0]["score"] for answer in plain], abs=1e-5)
    assert "--documents" in swsp("predict", run, "--text", "t1w1", fails=True).stderr


def test_word_embeddings(tmp_path):
    rng = np.random.default_rng(0)
    lines = [about(i % TOPICS, rng, 10) for i in range(400)]
    run = train(tmp_path, lines, "--config starspace/words", "train.epochs=3", "model.spaces=E16:dot")
    rows = vectors(
        run, "--queries", write_lines(tmp_path / "w.txt", [f"t{t}w{w}" for t in range(TOPICS) for w in (0, 1)])
    )
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    assert (rows[::2] @ rows[1::2].T).argmax(1).tolist() == list(range(TOPICS))
    assert all(name == "the" or name.startswith("t3") for name in names(run, "--text", "t3w0 t3w1 t3w2", "-k", 4)[0])


def test_knowledge_graphs(tmp_path):
    triples = [(f"p{p}", relation, f"{relation}{p % 5}") for p in range(200) for relation in ("in", "speaks", "likes")]
    data = write_triples(tmp_path / "people.tsv", [triple for triple in triples if triple[:2] != ("p7", "in")])
    swsp("train", "--config", "starspace/graph", "--data", data, "--out", tmp_path / "run", "train.valid_every=69")
    candidates = names(tmp_path / "run", "--head", "p7", "--relation", "in", "-k", 500)[0]
    assert next(name for name in candidates if name.startswith("in")) == "in2"


@pytest.mark.parametrize("form", ["npy", "parquet"])
def test_image_labelling(tmp_path, form):
    pixels, digits = load_digits(return_X_y=True)
    np.save(tmp_path / "new.npy", pixels[1500:])
    np.save(tmp_path / "digits.npy", pixels[:1500].reshape(-1, 8, 8))
    np.save(tmp_path / "digits.labels.npy", digits[:1500])
    pq.write_table(pa.table({"label": digits[:1500], "features": list(pixels[:1500])}), tmp_path / "digits.parquet")
    run = train(tmp_path, tmp_path / f"digits.{form}", "--config starspace/images", "train.epochs=20")
    found = np.array(names(run, "--queries", tmp_path / "new.npy", "-k", 1), int)[:, 0]
    assert (found == digits[1500:]).mean() > 0.85 and metrics(run)["test"]["p@1"] > 0.9
    np.save(tmp_path / "narrow.npy", pixels[:, :60])
    assert "vectors of 64 numbers" in swsp("predict", run, "--queries", tmp_path / "narrow.npy", fails=True).stderr


@pytest.mark.parametrize(
    "options", ["data.word_weight=0.5 model.shared_tables=false", "data.documents=true data.pairing=leave_one_out"]
)
def test_ranks_and_resuming_do_not_change_the_result(tmp_path, options):
    data = write_lines(tmp_path / "lines.txt", [line.replace(" ", "\t", 2) for line in tagged(300)])
    common = ["--task", "text", "--data", data, *options.split(), "model.spaces=P8,E8:cosine", "model.k=1"]
    common += [
        "train.batch_size=100",
        "train.negatives=6",
        "train.lr=0.02",
        "train.target_dropout=0.2",
        "data.ngrams=2",
    ]
    done = launch(3, "launch/train.py", "--out", tmp_path / "three", *common, "train.max_steps=12", by="torchrun")
    assert done.returncode == 0, done.stderr
    for steps in 5, 12:
        swsp("train", "--out", tmp_path / "one", "--resume", *common, f"train.max_steps={steps}")
    three, one = metrics(tmp_path / "three"), metrics(tmp_path / "one")
    assert three["train"]["loss"] == pytest.approx(one["train"]["loss"], abs=1e-4)
    assert three["test"]["mean_rank"] == pytest.approx(one["test"]["mean_rank"], rel=0.02)
