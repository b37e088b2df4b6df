"""N-Triples, Turtle and N-Quads give the same triples, with the same names on each run."""

import gzip

import pytest
from helpers import swsp, write_lines

from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError
from dist_swsp.data.reading import rdf
from dist_swsp.data.reading.location import Location

LINK = "<x:a> <x:r> <x:b> ."


def read(path, *lines, **options):
    """Write a file, and return its triples and the number that were left out."""
    blocks = list(rdf.read(Location.parse(write_lines(path, lines)), DataSettings(**options)))
    return [tuple(row.values()) for block, _ in blocks for row in block.to_pylist()], sum(n for _, n in blocks)


def blank_nodes(path, *lines):
    blocks = rdf.read(Location.parse(write_lines(path, lines)), DataSettings())
    return set().union(*(rdf.blank_nodes(block) for block, _ in blocks))


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.nt", [LINK, '<x:a><x:r>"b"@en.']),
        ("a.nt.TTL", ["@prefix : <x:> .", ":a :r :b , 3 ."]),
        ("a.Nq", ["<x:a> <x:r> <x:b> <x:graph> .", '<x:a> <x:r> "3"^^<x:number> _:graph .']),
    ],
)
def test_the_ending_chooses_the_format(tmp_path, name, lines):
    assert read(tmp_path / name, *lines) == ([("x:a", "x:r", "x:b")], 1)


def test_a_compressed_file_is_known_by_the_ending_before(tmp_path):
    (path := tmp_path / "a.ttl.gz").write_bytes(gzip.compress(b"[] a <x:b> ."))
    assert [len(block) for block, _ in rdf.read(Location.parse(path), DataSettings())] == [1]


@pytest.mark.parametrize("name", ["a.nt", "a.ttl", "a.nq"])
def test_a_triple_term_is_left_out_even_if_literals_are_kept(tmp_path, name):
    lines = LINK, "<x:c> <x:r> <<( _:a <x:r> <x:b> )>> .", '<x:a> <x:r> "<<( b )>>"@en--ltr .'
    assert read(tmp_path / name, *lines) == ([("x:a", "x:r", "x:b")], 2)
    assert read(tmp_path / name, *lines, literals=True)[1] == 1


def test_anonymous_nodes_have_lasting_names_that_no_other_file_has(tmp_path, monkeypatch):
    monkeypatch.setattr(rdf, "BLOCK", 2)
    text = "[] <x:r> [ <x:r> <x:a> ], ( <x:a> <x:b> ), _:own ."
    assert read(tmp_path / "train/a.ttl", text) == read(tmp_path / "moved/a.ttl", text)
    nodes = blank_nodes(tmp_path / "train/a.ttl", text)
    assert len(nodes) == 5
    assert nodes & blank_nodes(tmp_path / "train/b.ttl", text) == {"_:own"}
    assert nodes & blank_nodes(tmp_path / "test/a.ttl", text, LINK) == {"_:own"}


def test_relative_iris_follow_the_base_or_stay_as_written(tmp_path):
    triples, _ = read(tmp_path / "a.ttl", "<> <r> <#b> .", "@base <http://x/y/> .", "<a> <../r> <#b> .")
    assert triples == [("<>", "r", "#b"), ("http://x/y/a", "http://x/r", "http://x/y/#b")]


def test_a_label_in_two_files_is_reported(tmp_path):
    lines = {"train.nt": "_:b0 <x:r> _:b1 .", "valid.nt": "_:b2 <x:r> <x:a> .", "test.nt": "<x:a> <x:r> _:b1 ."}
    nodes = {name: blank_nodes(tmp_path / name, line) for name, line in lines.items()}
    assert "_:b1 is in both train.nt and test.nt" in rdf.shared_blank_nodes(nodes)[0]
    nodes["test.nt"] = blank_nodes(tmp_path / "test.nt", "<x:a> <x:r> _:test1 .")
    assert not rdf.shared_blank_nodes(nodes)


@pytest.mark.parametrize("name", ["a.nt", "a.nq"])
@pytest.mark.parametrize(
    "line",
    [
        *("<x:a b> <x:r> <x:b> .", "<a> <x:r> <x:b> .", "<x:a> <r> <x:b> .", "<x:a> <x:r> <b> ."),
        *('<x:a> <x:r> "3"^^<number> .', r"<x:a\u00Q1> <x:r> <x:b> .", r'<x:a> <x:r> "\q" .', '<x:a> <x:r> "open .'),
        *("@prefix : <x:> .", "<x:a> <x:r> <x:b>, <x:c> .", "<x:a> <x:r> 3 .", '<x:a> <x:r> "b"@2 .'),
    ],
)
def test_an_invalid_line_is_named(tmp_path, monkeypatch, name, line):
    monkeypatch.setattr(rdf, "BLOCK", 2)
    with pytest.raises(UserError, match=f"{name}, line 6: "):
        read(tmp_path / name, "# a comment", LINK, "", LINK, LINK, line)


def test_the_advice_on_iris_works_and_small_flaws_are_let_through(tmp_path):
    with pytest.raises(UserError, match=r"%20.*\.ttl"):
        read(tmp_path / "a.nt", "<a> <r> <b> .")
    assert read(tmp_path / "a.ttl", "<a> <r> <b> .")[0] == [("a", "r", "b")]
    assert read(tmp_path / "a.nt", "<x:a%20b> <x:r> <x:100%|^> .")[0] == [("x:a%20b", "x:r", "x:100%|^")]


def test_a_file_of_comments_is_valid_but_has_nothing_to_train_on(tmp_path):
    assert read(tmp_path / "a.nt", "# nothing", "") == ([], 0)
    assert "has no triples" in swsp("prepare", tmp_path / "a.nt", "--out", tmp_path / "out", fails=True).stderr
