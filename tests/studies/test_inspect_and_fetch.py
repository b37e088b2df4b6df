import hashlib
import http.server
import json
import shutil
import threading
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import INPUTS, swsp, write_triples

from dist_swsp.studies import downloads, markdown
from dist_swsp.tasks.datasets import open_dataset

TREE = [(f"t{i}", "tree", f"t{(i - 1) // 2}") for i in range(1, 255)]
RING = [(f"r{i}", "ring", f"r{(i + 1) % 8}") for i in range(8)]
GRID = [(f"g{x},{y}", "grid", f"g{x + a},{y + b}") for x in range(20) for y in range(20) for a, b in ((0, 1), (1, 0))]


def inspected(tmp_path, train, **splits):
    for split, triples in {"train": train, **splits}.items():
        write_triples(tmp_path / f"{split}.tsv", triples)
    return json.loads(swsp("inspect", tmp_path, "--json").stdout)


def test_a_tree_a_ring_and_a_grid_have_their_curvatures(tmp_path):
    found = inspected(tmp_path, [*TREE, *RING, *GRID, ("a", "lone", "b")])
    by_name = {relation["name"]: relation["curvature"] for relation in found["by_relation"]}
    assert by_name["tree"] == pytest.approx(-1 / 3, abs=0.03)  # -1 if both neighbours lead away from the apex, else 0
    assert by_name["ring"] == pytest.approx(1 / 7)  # 1 opposite the apex, else 0
    assert by_name["grid"] == pytest.approx(0, abs=0.05)
    assert by_name["lone"] is None
    assert found["signature"] == "P100,E100*4"


def test_degrees_and_leaks_are_counted(tmp_path):
    found = inspected(tmp_path, ["apb", "apc", "aqd"], test=["apb", "aqc", "dpa", "zpa"])
    assert found["leaks"]["test"] == {"in_train": 1, "unseen": 1, "same_pair": 2, "reversed": 1}
    assert found["degrees"]["entities"] == {"least": 1, "median": 1, "99th percentile": 3, "most": 3, "mean": 1.5}
    assert "2 join a pair that train joins" in swsp("inspect", tmp_path).stdout
    assert "3 users, 3 items" in swsp("inspect", INPUTS / "ratings-colons.dat", "--task", "rec").stdout


def test_tables_keep_names_as_text(tmp_path):
    triples = {"head": list("abac"), "relation": ["007", "007", "1e3", "x|y\nz"], "tail": list("bccd")}
    pq.write_table(pa.table(triples), tmp_path / "train.parquet")
    table = swsp("inspect", tmp_path).stdout.split("\n\n")[-2].splitlines()
    assert sorted(line.split()[-1] for line in table[1:]) == ["007", "1e3", "x|y\\nz"]
    text = markdown.table(["1.50", "b"], [["007", "1e3"], ["x|y\nz", markdown.literal("*a|b*")]])
    assert text.splitlines()[::2] == ["| 1.50 | b |", "| 007 | 1e3 |"]
    assert text.splitlines()[3:] == [r"| x\|y z | \*a\|b\* |"]


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A local server with stand-ins for two archives, and their checksums in place of the real ones."""
    site = tmp_path / "site"
    shutil.copytree(INPUTS / "unseen", tmp_path / "graph")
    shutil.copy(INPUTS / "ratings-colons.dat", write_triples(tmp_path / "films/ml-1m/ratings.dat", []))
    archives = {
        "wn18rr": shutil.make_archive(site / "graph", "gztar", tmp_path / "graph"),
        "ml-1m": shutil.make_archive(site / "films", "zip", tmp_path / "films"),
    }
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"
        for name, path in archives.items():
            source, file = downloads.SOURCES[name], site / path
            digest = hashlib.new(source.algorithm, file.read_bytes()).hexdigest()
            monkeypatch.setitem(downloads.SOURCES, name, source._replace(address=f"{root}/{file.name}", digest=digest))
        yield root
        server.shutdown()


def test_fetch_downloads_checks_and_prepares(served, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    swsp("fetch", "wn18rr")
    swsp("fetch", "ml-1m", "--out", "films-data", "--from", "site/films.zip", "data.min_rating=4")
    assert open_dataset(tmp_path / "data/wn18rr").sizes == {"train": 3, "valid": 1, "test": 3}
    assert open_dataset(tmp_path / "films-data").facts.users == 2
    assert "never overwritten" in swsp("fetch", "wn18rr", fails=True).stderr


@pytest.mark.parametrize(("file", "message"), [("films.zip", "its sha256 is"), ("missing.zip", "404")])
def test_a_wrong_or_missing_archive_leaves_nothing(served, tmp_path, file, message):
    assert (
        message in swsp("fetch", "wn18rr", "--from", f"{served}/{file}", "--out", tmp_path / "out", fails=True).stderr
    )
    assert not (tmp_path / "out").exists()


def test_a_file_address_is_read_and_an_oversized_archive_is_refused(served, tmp_path, monkeypatch):
    local = (tmp_path / "site/graph.tar.gz").as_uri()
    swsp("fetch", "wn18rr", "--from", local, "--out", tmp_path / "copied")
    monkeypatch.setattr(downloads, "LIMIT", 10)
    for address in local, f"{served}/graph.tar.gz":
        failed = swsp("fetch", "wn18rr", "--from", address, "--out", tmp_path / "out", fails=True)
        assert "far too large" in failed.stderr
