"""Exports and neighbours, read back by the programs that they are for."""

import json

import faiss
import geoopt
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from google.protobuf import text_format
from helpers import INPUTS, stored_arrays, swsp, write_lines, write_triples
from tensorboard.plugins.projector import ProjectorConfig

from dist_swsp.runs.run import Run
from dist_swsp.serving import catalogue

SHORT = ["train.max_steps=5", "model.init_scale=0.3"]


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(catalogue, "NUMBERS", 64)


def trained_on(folder, data, *options):
    swsp("train", "--data", data, "--out", folder / "run", *options)
    return folder / "run"


def exported(run, *options):
    out = run.parent / f"{len(list(run.parent.iterdir()))}.parquet"
    swsp("export", run, "--format", "parquet", "--out", out, *options)
    table = pq.read_table(out).to_pydict()
    return table["name"], np.array(table["vector"], np.float32)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained_on(tmp_path_factory.mktemp("names"), INPUTS / "names.tsv", "model.spaces=P4,D2,E4", *SHORT)


def test_every_format_gives_back_the_names_and_the_stored_vectors(run, tmp_path):
    names, rows = exported(run)
    lines = (INPUTS / "names.tsv").read_text().splitlines()
    assert sorted(names) == sorted({name for line in lines for name in line.split("\t")[::2]})
    arrays = stored_arrays(run)
    own = [arrays[f"space{space}.entities.vector.0-of-1.npy"] for space in range(3)]
    base = arrays["trunk.entities.vector.0-of-1.npy"]
    np.testing.assert_array_equal(rows, torch.cat([some + base[:, : some.shape[1]] for some in own], 1))

    for form in "tsv", "word2vec", "projector":
        assert "do not give the ranking" in swsp("export", run, "--format", form, "--out", tmp_path / form).stderr
        assert "never overwritten" in swsp("export", run, "--format", form, "--out", tmp_path / form, fails=True).stderr
    cells = [line.split("\t") for line in (tmp_path / "tsv").read_text().splitlines()]
    assert [line[0] for line in cells] == names
    np.testing.assert_array_equal(np.array([line[1:] for line in cells], np.float32), rows)
    sizes, *words = (line.split(" ") for line in (tmp_path / "word2vec").read_text().splitlines())
    assert sizes == list(map(str, rows.shape))
    assert [line[0] for line in words] == [name.replace(" ", "_") for name in names]
    np.testing.assert_array_equal(np.array([line[1:] for line in words], np.float32), rows)
    (shown,) = text_format.Parse(
        (tmp_path / "projector/projector_config.pbtxt").read_text(), ProjectorConfig()
    ).embeddings
    assert (tmp_path / "projector" / shown.metadata_path).read_text().splitlines() == names
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "projector" / shown.tensor_path, np.float32), rows)


def test_names_that_a_format_cannot_hold_are_refused(tmp_path):
    pq.write_table(
        pa.table({"head": ["a b", "a_b"], "relation": ["r", "r"], "tail": ["x\ty", "z"]}), tmp_path / "g.parquet"
    )
    run = trained_on(tmp_path, tmp_path / "g.parquet", "model.spaces=E2", *SHORT)
    assert "x\ty" in exported(run)[0]
    for form, message in ("tsv", "has a tab"), ("projector", "has a tab"), ("word2vec", "'a b' and 'a_b'"):
        assert message in swsp("export", run, "--format", form, "--out", tmp_path / form, fails=True).stderr
        assert not (tmp_path / form).exists()


def test_neighbours_follow_each_spaces_geometry(run):
    (names, rows), arrays, squares = exported(run), stored_arrays(run), 0
    for space, (sign, some) in enumerate(zip((-1, 1, 0), torch.tensor(rows).double().split([4, 2, 4], 1), strict=True)):
        size = arrays[f"space{space}.relations.log_curvature.0-of-1.npy"].double().exp().mean()
        manifold = geoopt.Stereographic(sign * size) if sign else geoopt.Euclidean(1)
        points = manifold.expmap(torch.zeros_like(some), some)
        squares += manifold.dist(points[names.index("007")], points) ** 2 / 3
    found = json.loads(swsp("neighbors", run, "007", "-k", 50, "--json").stdout)["results"]
    assert [result["name"] for result in found] == [names[i] for i in squares.argsort()[1:]]
    assert [-result["score"] for result in found] == pytest.approx(squares.sort().values[1:].tolist(), rel=1e-3)


def test_a_name_that_was_never_trained_has_no_vector(tmp_path):
    write_triples(tmp_path / "raw/train.tsv", [("a", "r", "b")])
    write_triples(tmp_path / "raw/test.tsv", [("a", "r", "new")])
    run = trained_on(tmp_path, tmp_path / "raw", "model.spaces=E2:complex", *SHORT)
    assert exported(run)[0] == ["a", "b"]
    assert "no vector" in swsp("neighbors", run, "new", fails=True).stderr
    assert "none of users" in swsp("neighbors", run, "a", "--of", "users", fails=True).stderr
    assert (
        "only for --task rec"
        in swsp("export", run, "--retrieval", "--format", "tsv", "--out", tmp_path / "x", fails=True).stderr
    )


def test_a_text_models_words_are_those_that_it_embeds(tmp_path):
    data = write_lines(tmp_path / "raw/train.txt", ["__label__x a b b", "__label__y c"]).parent
    run = trained_on(tmp_path, data, "--task", "text", "model.spaces=E4:dot", "model.shared_tables=false", *SHORT)
    for kind, prefix, side in ("words", "", "query"), ("labels", "__label__", "target"):
        names, rows = exported(run, "--of", kind)
        asked = write_lines(tmp_path / "asked.txt", [prefix + name for name in names])
        embedded = np.loadtxt(swsp("embed", run, "--queries", asked, "--side", side).stdout.splitlines())
        np.testing.assert_allclose(rows, embedded, rtol=1e-6)


@pytest.mark.parametrize("options", ["", "model.spaces=E4*2,E6:dot model.user=id", "model.spaces=E6:dot"])
def test_faiss_gives_the_ranking_of_predict(tmp_path, options):
    rng = np.random.default_rng(0)
    data = write_triples(tmp_path / "a.tsv", [(f"u{u}", f"i{i}") for u in range(30) for i in rng.permutation(40)[:9]])
    run = trained_on(tmp_path, data, "--config", "retrieval", "train.epochs=3", *options.split())
    (items, targets), (users, queries) = (exported(run, "--retrieval", "--of", kind) for kind in ("items", "users"))
    index = faiss.IndexFlatIP(targets.shape[1])
    index.add(targets)
    lines = swsp("predict", run, "--queries", write_lines(tmp_path / "q", users), "--include-known", "--json").stdout
    assert len(users) == Run(run).dataset.facts.users
    for scores, ids, line in zip(*index.search(queries, 10), lines.splitlines(), strict=True):
        results = json.loads(line)["results"]
        assert [items[i] for i in ids] == [result["name"] for result in results]
        assert scores == pytest.approx([result["score"] for result in results], abs=1e-4)
