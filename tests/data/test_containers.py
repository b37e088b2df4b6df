"""Compressed files, archives and folders of parts."""

import bz2
import gzip
import io
import lzma
import stat
import tarfile
import tempfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import named_triples

from dist_swsp.config.settings import Settings
from dist_swsp.core.errors import UserError
from dist_swsp.data.reading import archives
from dist_swsp.data.reading.lines import read_lines
from dist_swsp.data.reading.location import Location
from dist_swsp.tasks.datasets import resolve

TRIPLES = [("a", "r", "b"), ("b", "r", "c"), ("c", "r", "a"), ("a", "r", "c")]
ROWS = ["\t".join(triple).encode() + b"\n" for triple in TRIPLES]
TEXT = b"".join(ROWS)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """The temporary folder, in which no test may leave anything."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.glob("swsp-*"))


def write(path, files):
    """Write files as a zip, a tar or a folder, as the path's ending says."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    elif path.suffix:
        with tarfile.open(path, "w:" + {".tgz": "gz", ".tar": ""}.get(path.suffix, path.suffix[1:])) as archive:
            for name, content in files.items():
                member = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    else:
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)
    return path


def triples(path):
    return set(named_triples(resolve(path, Settings())))


def refusal(path):
    with pytest.raises(UserError) as caught:
        resolve(path, Settings())
    message = str(caught.value)
    assert path.name in message
    assert "swsp-unpacked" not in message
    return message


@pytest.mark.parametrize("codec", PACKERS)
def test_a_compressed_file_is_read_whole_or_refused(tmp_path, codec):
    content = PACKERS[codec](TEXT[:12]) + PACKERS[codec](TEXT[12:])  # as parallel compressors write it
    (path := tmp_path / f"ALL.TSV.{codec.upper()}").write_bytes(content)
    assert triples(path) == set(TRIPLES)
    path.write_bytes(content[:-9])
    assert "cannot be read" in refusal(path)


@pytest.mark.parametrize("name", ["a.ZIP", "a.tar", "a.tgz", "a.tar.bz2", "a.tar.xz", "folder"])
def test_an_archive_is_the_folder_that_it_holds(tmp_path, name):
    extras = {"README.md": b"About", "graph/LICENSE.txt": b"Free", "__MACOSX/graph/._all.tsv": b"\0"}
    assert triples(write(tmp_path / name, extras | {"graph/all.tsv": TEXT})) == set(TRIPLES)
    split = {"graph/train.edges": b"".join(ROWS[:3]), "graph/test.tab.gz": gzip.compress(ROWS[3])}
    assert resolve(write(tmp_path / f"b{name}", extras | split), Settings()).sizes["test"] == 1


def test_parquet_may_be_compressed_inside_or_as_a_whole(tmp_path):
    path = tmp_path / "all.pq.gz"
    pq.write_table(pa.table(list(zip(*TRIPLES, strict=True)), ["head", "relation", "tail"]), path, compression="gzip")
    assert triples(path) == set(TRIPLES)
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert triples(path) == set(TRIPLES)


def test_each_split_may_be_an_archive(tmp_path):
    (folder := tmp_path / "split").mkdir()
    write(folder / "train.tsv.zip", {"train.tsv": b"".join(ROWS[:3])})
    write(folder / "test.tsv.zip", {"test.tsv": ROWS[3]})
    assert resolve(folder, Settings()).sizes == {"train": 3, "valid": 0, "test": 1}


def test_an_archive_of_one_file_stands_for_it_in_other_commands(tmp_path):
    path = write(tmp_path / "names.zip", {"names/list.txt": b"a\nb\n", "README": b""})
    assert [lines.to_pylist() for lines, _ in read_lines(Location.of_file(path))] == [["a", "b"]]


def test_a_message_names_the_member(tmp_path):
    assert "a.zip/in/all.tsv, line 5" in refusal(write(tmp_path / "a.zip", {"in/all.tsv": TEXT + b"a\t\tb\n"}))


def test_a_cached_archive_is_not_unpacked_until_it_changes(tmp_path, monkeypatch):
    assert triples(path := write(tmp_path / "a.zip", {"all.tsv": TEXT})) == set(TRIPLES)
    with monkeypatch.context() as patch:
        patch.delattr(archives, "unpack_zip")
        assert triples(path) == set(TRIPLES)
    assert triples(write(path, {"all.tsv": b"".join(ROWS[:3])})) == set(TRIPLES[:3])


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_a_member_may_not_leave_its_folder(tmp_path, name):
    for member in "../../out.tsv", "in\\..\\..\\..\\out.tsv", str(tmp_path / "out.tsv"):
        assert "leaves" in refusal(write(tmp_path / name, {"all.tsv": TEXT, member: TEXT}))
    assert not list(tmp_path.rglob("out.tsv"))


def test_links_and_devices_are_refused(tmp_path):
    for kind in tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE:
        member = tarfile.TarInfo("all.tsv")
        member.type, member.linkname = kind, "other.tsv"
        assert "link or a device" in refusal(write(tmp_path / "a.tar", {member: b""}))
    link = zipfile.ZipInfo("all.tsv")
    link.external_attr = stat.S_IFLNK << 16
    assert "link or a device" in refusal(write(tmp_path / "a.zip", {link: b"other.tsv"}))


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_an_archive_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch, name):
    path = write(tmp_path / name, {"all.tsv": TEXT * 100_000})
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 2**20)
    assert "The limit is 200 times" in refusal(path)
    assert triples(write(tmp_path / "by_hand", {"all.tsv": TEXT * 100_000})) == set(TRIPLES)
    usage = archives.shutil.disk_usage(tmp_path)._replace(free=10)
    monkeypatch.setattr(archives.shutil, "disk_usage", lambda _: usage)
    assert "TMPDIR" in refusal(write(path, {"all.tsv": TEXT}))


@pytest.mark.parametrize(("name", "kept"), [("a.tar", 1024), ("a.tar", 1100), ("a.tgz", -6), ("a.zip", -30)])
def test_an_archive_that_is_cut_short_is_refused(tmp_path, name, kept):
    path = write(tmp_path / name, {"train.tsv": TEXT, "test.tsv": TEXT})
    path.write_bytes(path.read_bytes()[:kept])
    assert "cannot be read" in refusal(path)


@pytest.mark.parametrize("name", ["part-r-0000{}", "train/part-0000{}-c000.tsv", "day=0{0}/00000{0}_0"])
def test_parts_are_joined(tmp_path, name):
    files = {name.format(0): b"", name.format(1): TEXT[:12], name.format(2): TEXT[12:], "_SUCCESS": b""}
    assert triples(write(tmp_path / "table", files)) == set(TRIPLES)


def test_unrelated_files_are_not_joined_until_they_are_named_as_parts(tmp_path):
    folder = write(tmp_path / "table", {"links.tsv": TEXT[:12], "nodes.tsv": TEXT[12:]})
    assert "part-1.tsv, part-2.tsv" in refusal(folder)
    for number, file in enumerate(sorted(folder.iterdir()), 1):
        file.rename(folder / f"part-{number}.tsv")
    assert triples(folder) == set(TRIPLES)


def test_other_folders_that_are_not_one_table_are_refused(tmp_path):
    assert "one table" in refusal(write(tmp_path / "two", {"links/part-0.tsv": TEXT, "nodes/part-0.tsv": TEXT}))
    assert "only for Parquet" in refusal(write(tmp_path / "hive", {"relation=r/part-0.csv": b"head,tail\na,b\n"}))
    (folder := tmp_path / "tables").mkdir()
    for name, titles in {"links": ["head", "relation", "tail"], "nodes": ["id", "kind", "name"]}.items():
        pq.write_table(pa.table(list(zip(*TRIPLES, strict=True)), titles), folder / f"{name}.parquet")
    assert "one table" in refusal(folder)


def test_the_name_advised_for_a_held_out_file_works(tmp_path):
    folder = write(tmp_path / "split", {"train.tsv": TEXT, "my_test.tsv.gz": gzip.compress(ROWS[0])})
    assert "Name it test.tsv.gz," in refusal(folder)
    (folder / "my_test.tsv.gz").rename(folder / "test.tsv.gz")
    assert resolve(folder, Settings()).sizes["test"] == 1


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet", "a.zip", "a.tar.xz", "a.xlsx", "a.json", "a.nt"])
def test_a_git_lfs_pointer_is_refused_under_any_ending(tmp_path, name):
    (tmp_path / name).write_bytes(POINTER)
    assert "Git LFS" in refusal(tmp_path / name)


@pytest.mark.parametrize("ending", ["xls", "json.gz", "7z", "RAR", "rdf", "owl", "pkl"])
def test_a_format_that_cannot_be_read_gets_no_advice_on_encodings(tmp_path, ending):
    (path := tmp_path / f"a.{ending}").write_bytes(b"\xd0\xcf\0")
    assert f"{path} is " in refusal(path)
    assert "encoding" not in refusal(path)
