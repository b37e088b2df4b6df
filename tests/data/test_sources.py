import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import INPUTS, free_port, named_triples, swsp, write_triples
from moto.server import ThreadedMotoServer
from pyarrow import fs

from dist_swsp.config.settings import Settings
from dist_swsp.core.errors import UserError
from dist_swsp.data.reading import location
from dist_swsp.tasks.datasets import open_dataset, resolve

TRIPLES = sorted((f"e{i}", relation, f"e{i + 1}") for i in range(40) for relation in ("007", "a/b=c d"))
TABLE = pa.table(list(zip(*TRIPLES, strict=True)), ["head", "relation", "tail"])


def test_a_partitioned_table_is_one_file_whose_folder_names_are_text(tmp_path):
    pq.write_to_dataset(TABLE, tmp_path / "table", partition_cols=["relation"])
    (tmp_path / "table/_SUCCESS").touch()
    dataset = resolve(tmp_path / "table", Settings())
    assert sorted(named_triples(dataset)) == TRIPLES
    assert dataset.facts.split_by_us


@pytest.mark.parametrize("folder", ["{}", "{}.parquet", "split={}"])
def test_splits_can_be_parquet_folders(tmp_path, folder):
    pq.write_to_dataset(TABLE[:70], tmp_path / folder.format("train"), partition_cols=["relation"])
    pq.write_to_dataset(TABLE[70:], tmp_path / folder.format("test"))
    assert resolve(tmp_path, Settings()).sizes == {"train": 70, "valid": 0, "test": 10}


def test_held_out_parts_are_not_merged_into_train(tmp_path):
    (tmp_path / "table").mkdir()
    for name in "train-0001", "test-0001":
        pq.write_table(TABLE, tmp_path / f"table/{name}.parquet")
    assert "looks held out" in swsp("prepare", tmp_path / "table", "--out", tmp_path / "out", fails=True).stderr


def test_prepare_fills_an_empty_working_directory(tmp_path, monkeypatch):
    file = write_triples(tmp_path / "all.tsv", TRIPLES)
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    swsp("prepare", file, "--out", ".")
    assert sorted(named_triples(open_dataset(tmp_path / "out"))) == TRIPLES


def test_the_cache_has_a_settable_place(tmp_path, monkeypatch):
    monkeypatch.setenv("SWSP_CACHE", str(tmp_path / "cache"))
    assert resolve(write_triples(tmp_path / "all.tsv", TRIPLES), Settings()).path.parent == tmp_path / "cache"


def test_s3(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    try:
        uri = "s3://key:secret@bucket/{}" + f"?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
        store, _ = fs.FileSystem.from_uri(uri.format("graph") + "&allow_bucket_creation=true")
        store.create_dir("bucket")
        for rows in 80, 78:  # the second must not be served from the cache
            options = {"partition_cols": ["relation"], "basename_template": "part-{i}.parquet", "filesystem": store}
            pq.write_to_dataset(TABLE[:rows], "bucket/graph", **options)
            assert sorted(named_triples(resolve(uri.format("graph"), Settings()))) == TRIPLES[:rows]
        for name in "rivers.zip", "rivers.tar.gz", "rivers.tsv.xz", "RIVERS.TSV.GZ", "rivers.xlsx":
            with store.open_output_stream(f"bucket/{name}", compression=None) as file:
                file.write((INPUTS / "layouts" / name).read_bytes())
            assert len(named_triples(resolve(uri.format(name), Settings()))) == 8
        missing = swsp("prepare", uri.format("absent"), "--out", tmp_path / "out", fails=True).stderr
        assert "s3://bucket/absent" in missing
        assert "secret" not in missing
    finally:
        server.stop()


def test_a_store_that_answers_503_is_waited_for(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    content, pauses, refusals = gzip.compress(write_triples(tmp_path / "all.tsv", TRIPLES).read_bytes()), [], []

    class Store(BaseHTTPRequestHandler):
        """Describes its file, but refuses the content until the reader has paused."""

        def do_HEAD(self, status=200, body=content):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()

        def do_GET(self):
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            status, body = (206, content[first : last + 1]) if pauses else (503, b"")
            self.do_HEAD(status, body)
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    monkeypatch.setattr(location, "sleep", pauses.append)
    with ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = f"endpoint_override=127.0.0.1:{server.server_port}&scheme=http&region=us-east-1"
        try:
            done = swsp("prepare", f"s3://key:secret@bucket/all.tsv.gz?{options}", "--out", tmp_path / "out")
        finally:
            server.shutdown()
    assert "s3://bucket/all.tsv.gz is busy" in done.stderr
    assert sorted(named_triples(open_dataset(tmp_path / "out"))) == TRIPLES

    def refuse():
        raise OSError("AWS Error SLOW_DOWN during GetObject operation")

    monkeypatch.setattr(location, "sleep", refusals.append)
    with pytest.raises(UserError, match="still unavailable"):
        location.Location.parse(tmp_path).patiently(refuse)
    assert sum(refusals) >= 60


def test_a_users_split_is_never_silently_lost(tmp_path):
    file = write_triples(tmp_path / "all.tsv", [("head", "relation", "tail", "split"), ("a", "r", "b", "test")])
    assert "column 'split'" in swsp("prepare", file, "--out", tmp_path / "out", fails=True).stderr
    for name in "train.txt", "valid_triples.txt":
        write_triples(tmp_path / "raw" / name, TRIPLES)
    assert "valid_triples.txt" in swsp("prepare", tmp_path / "raw", "--out", tmp_path / "out", fails=True).stderr


def test_options_that_would_be_ignored_are_refused(graph, tmp_path):
    for options, message in ([graph.path, "data.holdout=0.2"], "already prepared"), ([""], "empty"):
        assert message in swsp("train", "--out", tmp_path / "run", "--data", *options, fails=True).stderr
