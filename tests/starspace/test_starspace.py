"""The commands that stand in for the StarSpace program, checked against arithmetic on the `.tsv` model."""

import gzip
import re

import numpy as np
import pytest
from helpers import about, swsp, write_lines

from dist_swsp.starspace import models

HITS = r"hit@1: (\S+) hit@10: (\S+) hit@20: (\S+) hit@50: (\S+)"
LINE = rf"Evaluation Metrics : \n{HITS} mean ranks : (\S+) Total examples : (\d+)\n"


def starspace(*args, **options):
    return swsp(
        "starspace", *(part for arg in args for part in (arg.split() if isinstance(arg, str) else [arg])), **options
    )


def measured(model, file, *flags):
    return list(
        map(float, re.fullmatch(LINE, starspace("test -model", model, "-testFile", file, *flags).stdout).groups())
    )


def rows(path):
    lines = [line.split("\t") for line in path.read_text().splitlines()]
    return {token: np.array(numbers, float) for token, *numbers in lines}


def unit(vector):
    return vector / np.linalg.norm(vector)


def labelled(count, seed):
    rng = np.random.default_rng(seed)
    return [f"{about(i % 12, rng, 3)} t{rng.integers(12)}w0 __label__{i % 12}" for i in range(count)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starspace")
    write_lines(folder / "train.txt", labelled(600, 0))
    write_lines(folder / "test.txt", labelled(100, 1))
    starspace("train -trainFile", folder / "train.txt", "--model", folder / "m", "-dim 16 -thread 4 -verbose true")
    return folder


def test_the_tsv_has_words_then_labels_by_falling_count(folder):
    tokens, words = list(rows(folder / "m.tsv")), (folder / "train.txt").read_text().split()
    assert set(tokens) == set(words) and all(token.startswith("__label__") for token in tokens[-12:])
    counts = [words.count(token) for token in tokens[:-12]]
    assert counts == sorted(counts, reverse=True)
    assert max(map(np.linalg.norm, rows(folder / "m.tsv").values())) < 1.0001


@pytest.mark.parametrize(("model", "similarity"), [("m", "cosine"), ("m.tsv", "cosine"), ("m.tsv", "dot")])
def test_the_test_line_is_that_of_the_vectors(folder, model, similarity):
    table, ranks = rows(folder / "m.tsv"), []
    scaled = unit if similarity == "cosine" else np.array
    labels = np.array([scaled(table[f"__label__{i}"]) for i in range(12)])
    for *words, label in map(str.split, labelled(100, 1)):
        scores = labels @ sum(table[word] for word in words if word in table)
        ranks.append(1 + (scores > scores[int(label[9:])]).sum())
    expected = [*((np.array(ranks) <= k).mean() for k in (1, 10, 20, 50)), np.mean(ranks), 100]
    assert measured(folder / model, folder / "test.txt", "-similarity", similarity) == pytest.approx(expected)
    assert 0.6 < expected[0] < 1


def test_other_true_labels_are_not_hidden(folder, tmp_path):
    both = write_lines(tmp_path / "both.txt", ["t1w1 t1w2 t2w1 t2w2 __label__1 __label__2"] * 200)
    assert 0.4 < measured(folder / "m", both)[0] < 0.6


def test_the_prediction_file_has_an_entry_for_every_line(folder, tmp_path):
    test = write_lines(
        tmp_path / "t.txt", ["t1w1 new t1w2 __label__1", "", "new __label__1", "t2w1 t2w2", "t3w1 t3w2 __label__3\r"]
    )
    done = starspace("test -model", folder / "m", "-testFile", test, "-K 2 -predictionFile", tmp_path / "p")
    found = re.sub(r"\[-?\d[^]]*]", "[]", (tmp_path / "p").read_text())
    assert found.startswith(
        "Example 0:\nLHS:\nt1w1 t1w2 \nRHS: \n__label__1 \nPredictions: \n(++) []\t__label__1 \n(--) []\t"
    )
    assert "\n\nExample 1:\nLHS:\n\nRHS: \n\nPredictions: \n\nExample 2:" in found
    assert "Example 3:\nLHS:\nt2w1 t2w2 \nRHS: \n\nPredictions: \n(--) []\t__label__2 \n" in found
    assert "Example 4:" in found and "Total examples : 2" in done.stdout
    assert all(f"line {number}" in done.stderr for number in (2, 3, 4))


@pytest.mark.parametrize("documents", [False, True], ids=["fastText", "labelDoc"])
@pytest.mark.parametrize("mode", range(5))
def test_train_modes(tmp_path, mode, documents):
    rng = np.random.default_rng(0)

    def line(topic):
        if documents:
            return "\t".join(about(topic, rng) for _ in range(3))
        return " ".join([about(topic, rng)] * (mode == 0) + [f"__label__{topic}-{i}" for i in rng.permutation(5)[:3]])

    train, test = (write_lines(tmp_path / name, [line(i % 12) for i in range(360)]) for name in ("a", "b"))
    flags = f"-dim 16 -trainMode {mode} -fileFormat {'labelDoc' if documents else 'fastText'}"
    starspace("train -trainFile", train, "-model", tmp_path / "m", flags)
    base = write_lines(tmp_path / "base", [about(i % 12, rng) for i in range(60)])
    found = measured(tmp_path / "m", test, *["-basedoc", base] * documents)  # the model remembers its mode and format
    assert found[1] > 0.8 and found[-1] == 360


def test_a_base_document_is_no_rival_of_its_copy(tmp_path):
    lines = write_lines(tmp_path / "a", [f"q{i}\td{i} x{i}" for i in range(20)] * 5)
    starspace("train -trainFile", lines, "-model", tmp_path / "m", "-fileFormat labelDoc -epoch 20")
    base = write_lines(tmp_path / "base", [f"x{i} d{i}" for i in range(20)] * 2)
    assert measured(tmp_path / "m.tsv", lines, "-fileFormat labelDoc -basedoc", base)[0] == 1
    assert "-basedoc" in starspace("test -model", tmp_path / "m", "-testFile", lines, fails=True).stderr
    assert starspace("query_predict", tmp_path / "m", 1, base, typed="q3\n").stdout.count("]: x3 d3 \n") == 1


def test_exclude_lhs_changes_only_the_predictions(tmp_path):
    lines = write_lines(tmp_path / "a", [f"__label__a{i} __label__b{i}" for i in range(9)] * 9)
    starspace("train -trainFile", lines, "-model", tmp_path / "m", "-trainMode 4")
    for flag, sign in ("0", "--"), ("1", "++"):
        assert measured(tmp_path / "m", lines, "-K 1 -excludeLHS", flag, "-predictionFile", tmp_path / "p")[0] == 0
        assert (tmp_path / "p").read_text().count(f"({sign})") == 81


@pytest.mark.parametrize(
    "flags", ["-trainMode 5", "-trainWord 1", "-trainMode 5 -loss softmax -similarity dot -lr 0.1"]
)
def test_words_learn_from_their_neighbours(folder, tmp_path, flags):
    rng = np.random.default_rng(0)
    lines = write_lines(tmp_path / "a", [f"{about(i % 4, rng, 8)} __label__same" for i in range(200)])
    starspace("train -trainFile", lines, "-model", tmp_path / "m", "-dim 16 -epoch 3", flags)
    found = starspace("query_nn", tmp_path / "m", 4, typed="t2w0\n").stdout.removeprefix("Enter some text: ")
    assert all(line.startswith(("t2", "the")) for line in found.splitlines()[:4])


@pytest.mark.parametrize(
    "flags",
    [
        "-adagrad false -lr 0.05",
        "-shareEmb 0 -similarity dot -p 1 -ngrams 2 -bucket 50",
        "-loss softmax -dropoutLHS 0.2 -normalizeText 1 -minCount 2 -useWeight 1",
    ],
)
def test_other_flags_train_a_model_that_reloads(folder, tmp_path, flags):
    starspace("train -trainFile", folder / "train.txt", "-model", tmp_path / "m", "-dim 16", flags)
    assert measured(tmp_path / "m", folder / "test.txt")[0] > 0.6


@pytest.mark.parametrize("name", ["m", "m.tsv"])
def test_init_model_keeps_its_tokens_and_their_vectors(folder, tmp_path, name):
    lines = write_lines(tmp_path / "a", ["t1w1 new __label__2", "t1w1 __label__new"] * 20)
    starspace("train -trainFile", lines, "-model", tmp_path / "m", "-initModel", folder / name, "-ngrams 2")
    before, after = rows(folder / "m.tsv"), rows(tmp_path / "m.tsv")
    assert list(before) == list(after)
    assert [token for token in before if "label" not in token and (before[token] != after[token]).any()] == ["t1w1"]


def test_words_are_learned_first_and_labels_later(folder, tmp_path):
    common = "train -dim 16 -trainFile", folder / "train.txt", "-model"
    starspace(*common, tmp_path / "words.tsv", "-trainMode 5 -epoch 1 -minCount 0")
    untouched = [vector for token, vector in rows(tmp_path / "words.tsv.tsv").items() if "label" in token]
    assert len(untouched) == 12 and np.abs(untouched).max() < 0.002
    starspace(*common, tmp_path / "m", "-trainMode 0 -initModel", tmp_path / "words.tsv")
    assert measured(tmp_path / "m", folder / "test.txt")[0] > 0.6


def test_shards_validation_and_saving_each_epoch(folder, tmp_path):
    for shard in range(2):
        (tmp_path / f"a0{shard}.gz").write_bytes(gzip.compress(f"w{shard} __label__{shard}\n".encode() * 20))
        (tmp_path / f"v0{shard}.gz").write_bytes(gzip.compress(f"w{shard} __label__{1 - shard}\n".encode()))
    common = "train -trainFile", tmp_path / "a", "-model", tmp_path / "m", "-compressFile gzip -numGzFile 2"
    starspace(*common, "-epoch 3 -saveEveryEpoch 1 -saveTempModel 1")
    assert {path.name for path in tmp_path.glob("m*")} == {
        f"m{a}{b}" for a in ("", "_epoch1", "_epoch2") for b in ("", ".tsv")
    }
    said = starspace(*common, "-epoch 50 -loss softmax -validationPatience 1 -validationFile", tmp_path / "v").stderr
    assert "-validationPatience is reached" in said and said.count("Validation error") < 10
    assert "-maxTrainTime is reached" in starspace(*common, "-maxTrainTime 0").stderr


def test_a_failed_save_leaves_the_old_model_whole(folder, tmp_path, monkeypatch):
    def full_disk(self, path):
        path.write_text("half")
        raise OSError("No space left on device")

    command = "train -trainFile", folder / "train.txt", "-model", tmp_path / "m", "-dim 4 -epoch 1"
    starspace(*command)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(models.Stored, "_write_tsv", full_disk)
    assert "No space" in starspace(*command, "-seed 1", fails=True).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_originals_tsv_may_have_its_empty_and_carriage_return_tokens(tmp_path):
    (tmp_path / "m.tsv").write_bytes(b"\t9\t9\na 1 0 \r\na\r\t0\t5\n__label__x\t1\t0\n__label__y\r\t0\t1\n")
    assert measured(tmp_path / "m.tsv", write_lines(tmp_path / "t", ["a __label__x", "a  __label__y"]))[0] == 0.5


def test_the_small_programs(folder, tmp_path):
    table = rows(folder / "m.tsv")
    done = starspace("embed_doc", folder / "m", write_lines(tmp_path / "d", ["t1w1:2 t2w2", "", "t3w3 http://x"]))
    lines = done.stdout.splitlines()
    assert lines[::2] == ["t1w1:2 t2w2", "", "t3w3 http://x"] and "line 2" in done.stderr
    expected = [unit(2 * table["t1w1"] + table["t2w2"]), np.zeros(16), unit(table["t3w3"])]
    np.testing.assert_allclose(np.loadtxt(lines[1::2]), expected, atol=1e-6)

    nearest = sorted(table, key=lambda token: -unit(table[token]) @ table["t1w1"])[:5]
    answers = starspace("query_nn", folder / "m.tsv", typed="\nt1w1\n").stdout.split("Enter some text: ")
    assert answers[:2] == ["", ""] and answers[2].split()[::2] == nearest
    found = starspace("query_predict", folder / "m", 2, typed="t4w1 t4w2\n").stdout
    assert re.fullmatch(r"Enter some text: 0\[[\d.]+]: __label__4 \n1\[\S+]: \S+ \n\nEnter some text: ", found)


def test_ngram_vectors_add_up_to_the_documents(folder, tmp_path):
    lines = write_lines(tmp_path / "a", ["a b __label__x", "b a __label__y"])
    starspace("train -trainFile", lines, "-model", tmp_path / "m", "-ngrams 2 -dim 4")
    found = [
        line.split("\t") for line in starspace("print_ngrams", tmp_path / "m", typed="a\nb\na b\n").stdout.splitlines()
    ]
    assert [line[0] for line in found] == ["a", "b", "a b"]
    document = starspace("embed_doc", tmp_path / "m", typed="a b\n").stdout.splitlines()[-1]
    np.testing.assert_allclose(
        np.loadtxt([document]), unit(np.array([line[1:] for line in found], float).sum(0)), atol=1e-6
    )
    assert "no n-grams" in starspace("print_ngrams", folder / "m", fails=True).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train -trainFile a -model m -epochs 3", "'epoch'"),
        ("train -h", "-negSearchLimit 50"),
        ("train -trainFile a", "-model is required"),
        ("train -trainFile a -model m -dim", "needs a value"),
        ("train -trainFile a -model m -dim 0", "-dim cannot be 0"),
        ("train -trainFile a -model m -dropoutLHS 2", "-dropoutLHS 2"),
        ("train -trainFile a -model m -trainMode 6", "-trainMode is one of"),
        ("train -trainFile a -model nowhere/m", "folder that exists"),
        ("train -trainFile missing -model m", "missing"),
        ("train -trainFile a -model m -trainMode 1", "fewer than two known labels"),
        ("test -testFile a -model boost", "Use the boost.tsv"),
        ("test -testFile a -model a", "is no model"),
        ("test -testFile a -model ragged.tsv", "line 2: expected a token and 2 numbers"),
        ("test -testFile a -model fine.tsv -trainMode 5", "not defined"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    contents = {"a": "w __label__x", "boost": "STARSPACE-2018-2\0", "ragged.tsv": "a 1 2\nb 1", "fine.tsv": "w 1"}
    for name, content in contents.items():
        write_lines(tmp_path / name, [content])
    assert message in starspace(arguments, fails=True).stderr


def test_further_gzip_shards_are_named(folder, tmp_path):
    for shard in range(3):
        (tmp_path / f"t0{shard}.gz").write_bytes(gzip.compress((folder / "test.txt").read_bytes()))
    common = "test -model", folder / "m", "-testFile", tmp_path / "t", "-compressFile gzip"
    assert re.search(r"t01\.gz is not read.* -numGzFile 3", starspace(*common).stderr)
    assert "not read" not in starspace(*common, "-numGzFile 3").stderr


def test_no_input_is_overwritten_but_a_model_continues_in_place(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "a", "b.tsv", "c_epoch1":
        write_lines(tmp_path / name, labelled(20, 0))
    for name in "m", "m.tsv":
        (tmp_path / name).write_bytes((folder / name).read_bytes())
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for command in [
        f"train -trainFile a -model ../{tmp_path.name}/a",
        "train -trainFile b.tsv -model b",
        "train -trainFile a -validationFile b.tsv -model b",
        "train -trainFile c_epoch1 -model c -saveEveryEpoch 1 -saveTempModel 1",
        *(f"test -model m -testFile a -basedoc b.tsv -predictionFile {name}" for name in ("a", "b.tsv", "m", "m.tsv")),
    ]:
        assert "would overwrite" in starspace(command, fails=True).stderr
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    for initial in "m", "m.tsv":
        starspace(f"train -trainFile a -initModel {initial} -model m -epoch 1")
