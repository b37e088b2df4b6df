"""JSON Lines, workbooks, Matrix Market and OpenKE's files."""

import json
from datetime import datetime

import openpyxl
import pytest
from helpers import INPUTS, named_records, swsp

from dist_swsp.config.settings import DataSettings
from dist_swsp.core.errors import UserError
from dist_swsp.data.reading import archives, json_lines, rdf
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.formats import open_table
from dist_swsp.data.reading.lines import read_lines
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.reader import RecordFile
from dist_swsp.starspace.models import load
from dist_swsp.tasks.datasets import resolve
from dist_swsp.tasks.defaults import load_settings

PAIR, TRIPLE = ("user", "item"), ("head", "relation", "tail")


def rows(path, names=PAIR, **options):
    settings = DataSettings(**options)
    wanted = Columns(names, tuple(settings.extra_columns), settings)
    blocks = RecordFile(Location.parse(path), wanted)
    return [tuple(row[role] for role in wanted.roles) for block in blocks for row in block.to_pylist()]


def text_file(path, *lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def workbook(path, *sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for table in sheets:
        sheet = book.create_sheet()
        for row in table:
            sheet.append(row)
    book.save(path)
    return path


def test_json_values_are_named_as_they_are_written(tmp_path):
    lines = f'\ufeff{{"user": {10**30 + 1}, "item": "2024-01-02"}}', "", '{"item": 1.50, "note": [{}], "user": " u "}'
    assert rows(text_file(tmp_path / "a.NDJSON", *lines)) == [(str(10**30 + 1), "2024-01-02"), ("u", "1.50")]
    assert rows(text_file(tmp_path / "a.jsonl", '{"user": {"id": 1, "age": 9}, "item": 2}')) == [("1", "2")]


@pytest.mark.parametrize("line", ['{"user": 1}', '{"user": 1, "item": null}', '{"user": 1, "item"', "[1, 2]"])
def test_a_bad_json_line_is_named(tmp_path, line):
    with pytest.raises(UserError, match=r"a\.jsonl, line 3"):
        rows(text_file(tmp_path / "a.jsonl", '{"user": 1, "item": 2}', "", line))


def test_a_json_key_may_appear_late_and_hold_lists(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "BLOCK", 2)
    records = [{"text": "no label"}] * 2 + [{"text": "a b", "labels": ["x", 7]}, {"labels": "y", "text": "b c"}]
    path = text_file(tmp_path / "a.jsonl", *map(json.dumps, records))
    assert resolve(path, load_settings(None, ["task=text"])).counts["labels"] == 3


def test_json_lines_may_hold_vectors(tmp_path):
    path = text_file(tmp_path / "a.jsonl", '{"features": [1, 0.5], "label": 1}', '{"features": [0, 2], "label": 2}')
    assert resolve(path, load_settings(None, ["task=text"])).facts.width == 2


def test_json_lines_named_json_are_read_once_renamed(tmp_path):
    with pytest.raises(UserError, match=r"ending to \.jsonl"):
        rows(path := text_file(tmp_path / "a.json", '{"user": 1, "item": 2}'))
    assert rows(path.rename(path.with_suffix(".jsonl"))) == [("1", "2")]


def test_a_sheet_is_read_as_csv_is(tmp_path):
    table = [[10, 'Café, "Le"', 4.5, datetime(2024, 1, 2, 15)], [11.0, "007", 3, datetime(2024, 1, 3)]]
    expected = [("10", 'Café, "Le"', "2024-01-02 15:00:00"), ("11", "007", "2024-01-03 00:00:00")]
    for above in [], [["Sales of 2024"], [], ["user", "item", "rating", "time"]]:
        assert rows(workbook(tmp_path / "a.xlsx", above + table), split="time", encoding="cp1252") == expected


def test_a_sheet_may_be_a_list_of_names(tmp_path):
    path = Location.parse(workbook(tmp_path / "a.xlsx", [[10], ["a, b"]]))
    assert [lines.to_pylist() for lines, _ in read_lines(path)] == [["10", "a, b"]]


def test_workbooks_that_are_refused(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="2 sheets"):
        rows(workbook(tmp_path / "a.xlsx", [[1, 2]], [[3, 4]]))
    with pytest.raises(UserError, match=r"a\.xlsx, line 3: the item is empty"):
        rows(workbook(tmp_path / "a.xlsx", [PAIR, [1, 2], [3]]))
    with pytest.raises(UserError, match=r"a\.xlsx cannot be read"):
        rows(text_file(tmp_path / "a.xlsx", "user,item"))
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 0)
    monkeypatch.setattr(archives, "MAX_RATIO", 1)
    with pytest.raises(UserError, match="unpacks to over"):
        rows(workbook(tmp_path / "a.xlsx", [[1, 2]]))


@pytest.mark.parametrize(
    ("kind", "lines", "expected"),
    [
        ("coordinate integer general", ["% note", "2 9 2", "1 9 4.5", "2 1 0"], {(1, 9, 4.5), (2, 1, 0)}),
        ("coordinate pattern symmetric", ["3 3 2", "2 1", "3 3"], {(2, 1), (1, 2), (3, 3)}),
        ("array integer general", ["2 2", "0", "5", "3", "0"], {(2, 1, 5), (1, 2, 3)}),
    ],
)
def test_a_matrix_gives_its_entries(tmp_path, kind, lines, expected):
    path = Location.parse(text_file(tmp_path / "a.mtx", f"%%MatrixMarket matrix {kind}", *lines))
    table = open_table(path, Columns(PAIR, (), DataSettings()), None)
    (block,) = table.read(range(len(table.first_row)))
    assert set(zip(*(column.to_pylist() for column in block.columns.values()), strict=True)) == expected


def test_matrices_that_are_refused(tmp_path):
    with pytest.raises(UserError, match="add --task rec"):
        rows(INPUTS / "layouts/ratings.mtx", TRIPLE)
    assert len(rows(INPUTS / "layouts/ratings.mtx", min_rating=1)) == 8
    with pytest.raises(UserError, match="not a valid Matrix Market"):
        rows(text_file(tmp_path / "a.mtx", "%%MatrixMarket matrix coordinate pattern general", "2 2 3", "1 2"))


def test_openke_uses_the_names_beside_it_and_the_cache_notices_them(tmp_path):
    path, settings = text_file(tmp_path / "train2id.txt", 2, "0 1 0", "1\t2\t0 "), load_settings(None, [])
    assert named_records(resolve(path, settings)) == {("0", "0", "1"), ("1", "0", "2")}
    text_file(tmp_path / "entity2id.txt", 3, "c\t2", "New York\t0", "b 1")
    assert named_records(resolve(path, settings)) == {("New York", "0", "b"), ("b", "0", "c")}


def test_openke_files_that_disagree_are_refused(tmp_path):
    with pytest.raises(UserError, match="change that line to 1"):
        rows(text_file(tmp_path / "train2id.txt", 2, "0 1 0"), TRIPLE)
    path = text_file(tmp_path / "train2id.txt", 1, "0 1 0")
    assert rows(path, TRIPLE) == [("0", "0", "1")]
    for names, problem in (["a 0"], "line 2: an id is not in"), (["a 0", "a 1"], "the name 'a' twice"):
        text_file(tmp_path / "entity2id.txt", *names)
        with pytest.raises(UserError, match=problem):
            rows(path, TRIPLE)


def test_blank_nodes_are_compared_across_files():
    assert "_:b0" in rdf.blank_node_notes(Location.parse(INPUTS / "layouts/blank-nodes").entries(), DataSettings())[0]


def test_vectors_of_fasttext_may_start_a_model(tmp_path):
    stored = load(text_file(tmp_path / "a.vec", "2 3", "gate 1 2 3 ", "7 4 5 6 "), {})
    assert stored.tables.tolist() == [[[1, 2, 3], [4, 5, 6]]]


def test_a_model_is_asked_with_the_new_formats(tmp_path):
    run, data = tmp_path / "run", INPUTS / "layouts/plain/basket.csv"
    swsp("train", "--task", "rec", "--data", data, "--out", run, "train.max_steps=2")
    for path in (
        text_file(tmp_path / "a.jsonl", '{"user": "ulma"}', '{"user": "berro"}'),
        workbook(tmp_path / "titled.xlsx", [["user"], ["ulma"], ["berro"]]),
        workbook(tmp_path / "bare.xlsx", [["ulma"], ["berro"]]),
    ):
        printed = swsp("predict", run, "--queries", path, "--json").stdout
        assert [json.loads(line)["user"] for line in printed.splitlines()] == ["ulma", "berro"]
