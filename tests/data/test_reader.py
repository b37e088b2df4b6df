import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import INPUTS

from dist_swsp.config.settings import Settings
from dist_swsp.core.errors import UserError
from dist_swsp.data.reading.cells import MAX_NAME
from dist_swsp.data.reading.columns import Columns
from dist_swsp.data.reading.formats import FORMATS
from dist_swsp.data.reading.lines import counting
from dist_swsp.data.reading.location import Location
from dist_swsp.data.reading.reader import RecordFile, read_queries
from dist_swsp.data.reading.table import Rows, Table
from dist_swsp.tasks.graph.preparing import graph_columns
from dist_swsp.tasks.text.files import TextFile

PLACES = [tuple(line.split("\t")) for line in (INPUTS / "places.tsv").read_text("utf-8").splitlines()]
TWO = [("a", "likes", "b"), ("c", "likes", "d")]
MANY = "a,likes,b\n" * 300  # more than the lines that decide the layout


def read(path, **settings):
    file = RecordFile(Location.parse(path), graph_columns(Settings(data=settings).data))
    return [tuple(row.values()) for block in file for row in block.to_pylist()]


def read_text(folder, text, **settings):
    (folder / "file.txt").write_bytes(text.encode())
    return read(folder / "file.txt", **settings)


@pytest.mark.parametrize("name", [".tsv", "-header.csv", "-excel.csv", "-title.csv", "-reordered.tsv"])
def test_files_as_people_save_them(name):
    assert read(INPUTS / f"places{name}") == PLACES


def test_names_are_text():
    lines = (INPUTS / "names.tsv").read_text().splitlines()
    assert read(INPUTS / "names.tsv") == [tuple(line.split("\t")) for line in lines]


def test_another_encoding_is_refused_until_it_is_named(tmp_path):
    (tmp_path / "wide.tsv").write_bytes((INPUTS / "places.tsv").read_text("utf-8").encode("utf-16"))
    for path, encoding in (INPUTS / "places-cp1252.tsv", "cp1252"), (tmp_path / "wide.tsv", "utf-16"):
        with pytest.raises(UserError, match=r"not UTF-8.*data\.encoding"):
            read(path)
        assert read(path, encoding=encoding)[0] == PLACES[0]


@pytest.mark.parametrize(
    "text",
    [
        "a likes b\nc likes d",
        "a|likes|b\nc|likes|d\n",
        "a, likes, b \r\nc, likes, d\r\n",
        "a\tlikes\tb\rc\tlikes\td\r",
        "\n\na\tlikes\tb\n  \n\t\t\nc\tlikes\td\n\n",
        "a,likes,b,\nc,likes,d,\n",
        '"a"\t"likes"\t"b"\n"c"\t"likes"\t"d"\n',
        ",Head ID,relation_type,Tail ID\n0,a,likes,b\n1,c,likes,d\n",
        "sep=;\nfrom;to;type\na;b;likes\nfrom;to;type\nc;d;likes\n",
        'head,relation,tail,note\na,likes,b,"two\nlines"\nc,likes,d,\n',
    ],
)
def test_dialects(tmp_path, text):
    assert read_text(tmp_path, text) == TWO


def test_columns_can_be_chosen(tmp_path):
    text = "1,b,a,likes\n2,d,c,likes\n"
    assert read_text(tmp_path, text, columns=(3, 4, 2)) == TWO
    assert read_text(tmp_path, "n,gene,drug,how\n" + text, columns=("drug", "how", "gene")) == TWO


def test_a_row_that_only_looks_like_a_header_is_data(tmp_path):
    assert read_text(tmp_path, "h\tr\tt\nt\tr\tx\n") == [tuple("hrt"), tuple("trx")]


def test_a_spreadsheets_quotes_are_undone_and_other_quotes_are_text(tmp_path):
    text = '"Washington, D.C."\tr\t"Heroes"\nx\tr\t"""Big"" Jo"\nx\tr\ty\n'
    assert read_text(tmp_path, text)[:2] == [("Washington, D.C.", "r", '"Heroes"'), ("x", "r", '"Big" Jo')]
    assert read_text(tmp_path, text, quoted=False)[0][0] == '"Washington, D.C."'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ((INPUTS / "short-row.tsv").read_text(), "line 3: expected 3 columns"),
        ((INPUTS / "empty-cell.tsv").read_text(), "line 2: the head is empty"),
        ("title\nhead,relation,tail\n\n \na,,b\n", "line 5: the relation is empty"),
        (MANY + "a,b\n", "line 301: expected 3"),
        (MANY.replace("\n", ",\n") + "Washington, D.C.,in,US\n", "line 301: there are more columns"),
        (MANY + 'a,likes,"b\nc,likes,d\n', "line 301: a quote is not closed"),
        ('head,relation,tail,note\na,likes,b,"open\nc,likes,d,\n', "line 2: a quote is not closed"),
        ("Bern\nZürich\n", "found 1 column"),
        ("a\tlikes\tb\t1\nc\tlikes\td\t2\n", r"4 columns.*data\.columns"),
        ("a" * 2 * MAX_NAME, "line 1: over"),
        (MANY + "a,b," + "c" * 2 * MAX_NAME, "line 301: over"),
    ],
    ids=lambda value: value[-25:],
)
def test_malformed_text_is_refused_with_its_place(tmp_path, text, message):
    with pytest.raises(UserError, match=f"file.txt.*{message}"):
        read_text(tmp_path, text)


def test_gzip(tmp_path):
    packed = gzip.compress((INPUTS / "places.tsv").read_bytes())
    (tmp_path / "all.tsv.gz").write_bytes(packed)
    assert read(tmp_path / "all.tsv.gz") == PLACES
    (tmp_path / "all.tsv.gz").write_bytes(packed[:-20])
    with pytest.raises(UserError, match="cannot be read"):
        read(tmp_path / "all.tsv.gz")


def test_parquet(tmp_path):
    def read_table(**columns):
        pq.write_table(pa.table(columns), tmp_path / "all.parquet")
        return read(tmp_path / "all.parquet")

    assert read_table(tail=[7], cost=[0.5], head=[" 007"], relation=pa.array(["r"]).dictionary_encode()) == [
        (" 007", "r", "7")
    ]
    with pytest.raises(UserError, match="floating-point"):
        read_table(a=[1.0], b=["r"], c=[2])
    with pytest.raises(UserError, match="row 2: the tail is empty"):
        read_table(a=["a", "b"], b=["r", "r"], c=["c", None])


def test_parquet_may_be_named_after_its_compression(tmp_path):
    pq.write_table(pa.table({"relation": ["r"]}), path := tmp_path / "queries.parquet.gzip", compression="gzip")
    assert read_queries(Location.parse(path), graph_columns(Settings().data)).to_pydict() == {"relation": ["r"]}


def test_a_new_format_is_one_function_that_serves_every_kind_of_file(tmp_path, monkeypatch):
    columns = {"tail": [7], "text": ["so good"], "head": ["a"], "relation": ["r"], "label": ["x"]}

    def open_toy(path, wanted):
        rows = Rows(dict(enumerate(map(pa.array, columns.values()))), counting(path, "row", 0))
        return Table(list(columns), True, lambda positions: iter([rows]))

    monkeypatch.setitem(FORMATS, ".toy", open_toy)
    path, settings = Location.parse(tmp_path / "all.TOY"), Settings().data
    assert read(path) == [("a", "r", "7")]
    assert read_queries(path, graph_columns(settings)).to_pydict() == columns
    assert [block.texts.to_pylist() for block in TextFile(path, Columns(("text", "label"), (), settings))] == [
        ["so good"]
    ]


@pytest.mark.parametrize("text", ["head,relation", "head,relation\n", "\nhead;relation\n\n;\n"])
def test_a_table_of_queries_may_have_no_rows(tmp_path, text):
    (tmp_path / "queries.csv").write_text(text)
    table = read_queries(Location.parse(tmp_path / "queries.csv"), graph_columns(Settings().data))
    assert table.to_pydict() == {"head": [], "relation": []}


def test_a_text_may_be_long_and_have_line_breaks_and_later_lines_keep_their_numbers(tmp_path):
    long = "word " * MAX_NAME + "\nend"
    (tmp_path / "all.csv").write_text(f'text,label\n"{long}",a\nshort,b\n')
    [block] = TextFile(Location.parse(tmp_path / "all.csv"), Columns(("text", "label"), (), Settings().data))
    assert block.texts.to_pylist() == [long, "short"]
    assert block.where(1).endswith("line 4")
