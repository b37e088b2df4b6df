"""Each kind of layout at two sizes and in other spellings, the advice in refusals, and files that were saved again."""

import csv
import io
import json
import random
import re
import shlex
import zipfile

import pandas as pd
import pytest
from helpers import INPUTS, named_records, swsp

import dist_swsp
from dist_swsp.tasks.datasets import open_dataset

LAYOUTS = INPUTS / "layouts"


@pytest.fixture(params=[16, 3000])
def triples(request):
    size, draw = request.param, random.Random(0)
    nodes = max(8, size // 10)
    return [(f"n{i % nodes}", f"r{i % 2}", f"n{draw.randrange(nodes)}") for i in range(size)]


def lines(template, triples, header=""):
    """A line for each triple. H, R and T are ids in place of the names h, r and t, and w is a weight."""
    rows = [
        template.format(h=h, r=r, t=t, H=h[1:], R=r[1:], T=t[1:], i=i, w=(i % 37 + 1) / 7)
        for i, (h, r, t) in enumerate(triples)
    ]
    return header + "\n".join(rows) + "\n"


def prepare(folder, name, text, *options, fails=False):
    """The dataset of a file with this text, or the message that refuses it."""
    (folder / name).write_text(text)
    out = folder / f"out{len(list(folder.iterdir()))}"
    result = swsp("prepare", folder / name, "--out", out, *options, fails=fails)
    return result.stderr if fails else open_dataset(out)


def advised(message):
    """Each group of settings that a message advises."""
    setting = r"'?data\.\w+=\S*[^\s.,]"
    return [shlex.split(found) for found in re.findall(rf"{setting}(?: {setting})*", message)]


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("source,o,p,s\n", "survey,{t},{r},{h}"),
        ("source,subject_curie,predicate,object_curie,subject_label\n", "survey,{h},{r},{t},x"),
        ("relation,object,predicate,subject\n", "x{i},{t},{r},{h}"),
        ("Label,Type,Target,Source\n", "{r},Undirected,{t},{h}"),
        ("Source,Target,Type,Kind,Label\n", "{h},{t},Directed,{r},"),
        ("subject,predicate,object,qualifier\n", "{h},{r},{t},\n{t},no,{h},NOT\n{h},{r},{t},often"),
        (":END_ID(Node),predicate:TYPE,type,id:START_ID(Node)\n", "{t},{r},x,{h}"),
        ("Unnamed: 0,0,1,2\n", "{i},{h},{r},{t}"),
        (",drug,effect,gene\n", "{i},{h},{r},{t}"),
        ("source,verb,target\n", "{h},{r},{t}"),
        ("# made by a script\n% on a Monday\n", "{h}\t{r}\t{t}"),
        ("", '{h}, "{r}", {t}'),
        ("", "{h}   {r}  {t} "),
        ("", "{h} {t} {{'weight': {w}, 'relation': '{r}'}}"),
        ("h,r,t,label\n", "{h},{r},{t},1\n{t},no,{h},0"),
        ("h,r,t,label\n", "{h},{r},{t},1.0E+00\n{t},no,{h},-1.00"),
        ("is_negated;head;relation;tail\n", ";{h};{r};{t}\nTRUE;{t};no;{h}"),
    ],
)
def test_a_layout_gives_its_triples(tmp_path, triples, header, template):
    assert named_records(prepare(tmp_path, "all.txt", lines(template, triples, header))) == set(triples)


@pytest.mark.parametrize(
    ("name", "header", "template"),
    [
        ("all.txt", "", "{h} {t}"),
        ("all.txt", "% sym unweighted\n% 3\n", "{h} {t}\n# a note"),
        ("all.csv", "weight,Target,Source\n", "{w},{t},{h}"),
        ("all.csv", "Source,Target,Label\n", "{h},{t},"),
        ("all.csv", "src,dst,label\n", "{h},{t},1\nx,y,0"),
        ("all.tsv", "0\t1\n", "{h}\t{t}"),
        ("all.txt", "", "{h} {t} {w}"),
        ("all.csv", "a;b;weight;;\n", "{h};{t};{i};;"),
        ("all.txt", "protein1 protein2 combined_score\n", "{h} {t} {i}"),
        ("all.edgelist", "", "{h} {t} 2"),
        ("all.edgelist", "", "{h} {t} {{}}"),
        ("all.adjlist", "#made by networkx\n", "{h} {t} {t}\n{t}"),
    ],
)
def test_an_edge_list_has_one_relation(tmp_path, triples, name, header, template):
    dataset = prepare(tmp_path, name, lines(template, triples, header))
    assert named_records(dataset) == {(h, "linked_to", t) for h, _, t in triples}


@pytest.mark.parametrize(
    ("header", "template", "cause", "relations"),
    [
        ("", "{r}\t{h}\t{t}", "first column", 2),
        ("", "{R} {H} {T}", "first column", 2),
        ("", "{h}\t{t}\t{r}", "third column", 2),
        ("", "{H} {T} {R}", "third column", 2),
        (",0,1,2\n", "{i},{h},{t},{r}", "third column", 2),
        ("", "{h} {t} {R}.5", "weights", 1),
        ("", "{H} {T} 7{i}", "weights", 1),
        ("", "{H} {T} 1500{i:06}", "times", 1),
        ("", "{h} {t} 1\n{t} {h} -1", "true or false", 1),
        ("", "{h} {r} {t} 1\n{t} no {h} 0", "fourth column", 2),
        ("", "u{h} i{t}", "--task rec", 1),
        ("source,target,how\n", "{h},{t},{r}", "'how'", 2),
        ("head,relation,tail,weight\n", "{h},{r},{t},1\n{t},no,{h},-1", "'weight'", 2),
    ],
)
def test_a_doubtful_graph_is_refused_and_the_advice_works(tmp_path, triples, header, template, cause, relations):
    text = lines(template, triples, header)
    message = prepare(tmp_path, "all.txt", text, fails=True)
    assert cause in message
    first, *_, last = 2 * advised(message)
    found = {(h.lstrip("un"), t.lstrip("in")) for h, _, t in named_records(prepare(tmp_path, "all.txt", text, *first))}
    assert found == {(h[1:], t[1:]) for h, _, t in triples}
    assert prepare(tmp_path, "all.txt", text, *first).relations == relations
    prepare(tmp_path, "all.txt", text, *last)


def test_naming_three_columns_does_not_make_facts_of_false_rows(tmp_path):
    text = "a r b 1\n" * 500 + "b r a -1\n"
    assert "data.truth_column=4" in prepare(tmp_path, "all.txt", text, "data.columns=[1,2,3]", fails=True)
    assert "no spare column 5" in prepare(tmp_path, "all.txt", "a r b\n", "data.truth_column=5", fails=True)


def test_false_rows_of_a_typed_table_are_left_out(tmp_path):
    table = pd.DataFrame({"head": ["a", "b"], "relation": "r", "tail": "c", "negated": [False, True]})
    assert named_records(dist_swsp.prepare(table, tmp_path / "out")) == {("a", "r", "c")}


def test_an_untidy_line_after_the_first_block_loses_and_repeats_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("dist_swsp.data.reading.delimited.NAME_BLOCK", 1000)
    rows = [f"n{i}\tr\tn{i + 1}" + "\t" * (i == 700) + "\n \n" * (i % 90 == 0) for i in range(900)]
    dataset = prepare(tmp_path, "all.tsv", "\n".join(rows))
    assert (sum(dataset.sizes.values()), dataset.facts.duplicates) == (900, 0)


def test_a_name_may_begin_with_the_mark_of_a_comment(tmp_path):
    assert prepare(tmp_path, "all.tsv", "#1 hit\tnext\t#2\n#2\tnext\t%x\n").entities == 3
    assert prepare(tmp_path, "tags.txt", "#a #b\n#b #c\n").entities == 3


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("user,item,rating\n", "4", "0"),
        ("user,item,vote\n", "1", "-1"),
        ("user,item,label\n", "True", "False"),
        ("", "1", "-1"),
        ("", ".5", "0"),
    ],
)
def test_dislikes_are_refused_with_advice_for_both_meanings(tmp_path, header, good, bad):
    text = f"{header}a,x,{good}\na,y,{bad}\nb,y,{good}\n"
    choices = advised(prepare(tmp_path, "all.csv", text, "--task", "rec", fails=True))
    assert [len(named_records(prepare(tmp_path, "all.csv", text, "--task", "rec", *c))) for c in choices] == [2, 3]


@pytest.mark.parametrize("users", [4, 3000])
def test_equally_long_lists_of_items_are_questioned(tmp_path, users):
    text = "".join(f"{user} {user + 10} {user + 11} {user + 12}\n" for user in range(users))
    choice = advised(prepare(tmp_path, "all.txt", text, "--task", "rec", fails=True))[0]
    assert len(named_records(prepare(tmp_path, "all.txt", text, "--task", "rec", *choice))) == 3 * users


def test_a_list_of_items_may_be_long_and_a_rating_and_a_time_are_no_items(tmp_path):
    long = f"0 {' '.join(map(str, range(30_000)))}\n1 2 3\n"
    assert prepare(tmp_path, "all.txt", long, "--task", "rec").facts.items == 30_000
    assert prepare(tmp_path, "all.txt", "1 7 5 881250949\n2 8 3 881250950\n", "--task", "rec").facts.items == 2


@pytest.mark.parametrize("cell", ['["a b", "c"]', "['a b' 'c']", "('a b', 'c')"])
def test_a_cell_may_hold_a_list_of_labels(tmp_path, cell):
    dataset = prepare(tmp_path, "all.tsv", f"text\ttags\nso good\t{cell}\nso bad\t[deleted]\n", "--task", "text")
    assert set(dataset.names("labels", range(dataset.facts.labels))) == {"a b", "c", "[deleted]"}


def test_ids_are_not_taken_for_texts(tmp_path):
    text = "message,words,label\n" + "".join(f"m{i},so good,x\n" for i in range(9))
    choice = advised(prepare(tmp_path, "all.csv", text, "--task", "text", fails=True))[0]
    assert prepare(tmp_path, "all.csv", text, "--task", "text", *choice).facts.words == 2


def test_the_example_is_short_and_harmless(tmp_path):
    summary = prepare(tmp_path, "all.tsv", f"head\trelation\ttail\t\x1b[2J\n\x1b[1m\tr\t{'x' * 999}\t1\n").summary()
    assert "\x1b" not in summary
    assert len(summary) < 400


def test_a_model_of_an_edge_list_is_asked_without_a_relation(tmp_path):
    run = tmp_path / "run"
    swsp("train", "--data", LAYOUTS / "gephi-weight.csv", "--out", run, "train.max_steps=2")
    assert json.loads(swsp("predict", run, "--head", "Orvel", "--json").stdout)["results"]
    for text in "Orvel\t?\n?\tBrisk\n", "Source,Target\nOrvel,?\n?,Brisk\n", "Orvel,linked_to,?\n?,linked_to,Brisk\n":
        (tmp_path / "asked.txt").write_text(text)
        answers = swsp("predict", run, "--queries", tmp_path / "asked.txt", "--json").stdout.splitlines()
        assert [json.loads(answer)["head"] for answer in answers] == ["Orvel", None]
    (tmp_path / "pairs.txt").write_text("Orvel Brisk\n")
    assert swsp("score", run, tmp_path / "pairs.txt").stdout.endswith("Orvel\tlinked_to\tBrisk\n")
    assert len(swsp("score", run, LAYOUTS / "gephi-weight.csv").stdout.splitlines()) == 8


def saved_again(rows, delimiter):
    """Yield the bytes of a table as spreadsheets and Windows save it."""

    def written(rows, **options):
        csv.writer(text := io.StringIO(), **{"delimiter": delimiter} | options).writerows(rows)
        return text.getvalue()

    yield written(rows).encode("utf-8-sig")
    yield written(rows).encode("utf-16")
    yield written(rows, delimiter=";").encode()
    yield written(rows, delimiter="\t").encode()
    yield written(rows, quoting=csv.QUOTE_ALL).encode()
    width = max(map(len, rows)) + 2
    yield written([row + [""] * (width - len(row)) for row in [*rows, [], []]], delimiter=",").encode()


@pytest.mark.parametrize(
    ("name", "delimiter", "task"),
    [
        *((f"{name}.csv", ",", "kg") for name in ("provenance", "gephi-full", "gephi-weight", "neo4j", "pandas-index")),
        *((f"{name}.tsv", "\t", "kg") for name in ("false-rows", "kgx-negated", "pandas-header")),
        *((f"{name}.csv", ",", "text") for name in ("one-hot", "label-lists", "text-id-column")),
        *(("square.csv", ";", "kg"), ("snap.txt", "\t", "kg"), ("weighted.edgelist", " ", "kg")),
        *(("adjacency/train.txt", " ", "rec"), ("two-user-columns.csv", ",", "rec")),
    ],
)
def test_a_file_that_was_saved_again_gives_the_same_or_is_refused(tmp_path, name, delimiter, task):
    expected = dist_swsp.prepare(LAYOUTS / name, tmp_path / "first", task=task).facts.fingerprint
    rows, refused = list(csv.reader((LAYOUTS / name).read_text().splitlines(), delimiter=delimiter)), 0
    for number, content in enumerate(saved_again(rows, delimiter)):
        (path := tmp_path / (LAYOUTS / name).name).write_bytes(content)
        try:
            assert dist_swsp.prepare(path, tmp_path / str(number), task=task).facts.fingerprint == expected, content
        except dist_swsp.UserError:
            refused += 1
    assert refused <= 2


def test_texts_that_a_spreadsheet_put_in_quotes_are_the_same_texts(tmp_path):
    plain = prepare(tmp_path, "a.tsv", 'text\tlabel\nfine\tx\n"so" good, too\ty\n', "--task", "text")
    quoted = prepare(tmp_path, "b.tsv", 'text\tlabel\nfine\tx\n"""so"" good, too"\ty\n', "--task", "text")
    assert plain.facts.fingerprint == quoted.facts.fingerprint


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("text,is_reply,mood,is_retweet\n", "so good,{R},{r},0"),
        ("text,helpful,votes,product,stars,mood\n", "so good,{R},1,{h},5,{r}"),
    ],
)
def test_flags_among_other_columns_are_not_one_hot_labels(tmp_path, triples, header, template):
    text = lines(template, triples, header)
    assert "data.columns" in prepare(tmp_path, "all.csv", text, "--task", "text", fails=True)
    assert prepare(tmp_path, "all.csv", text, "--task", "text", "data.columns=[text,mood]").facts.labels == 2


def test_a_dislike_among_other_actions_is_left_out(tmp_path):
    dataset = prepare(tmp_path, "all.csv", "user,item,event_type\na,x,view\na,y,Dislike\nb,y,like\n", "--task", "rec")
    assert named_records(dataset) == {("a", "x"), ("b", "y")}
    assert "'event_type' marks them as false: 1" in dataset.summary()


def test_an_empty_column_is_not_said_to_mark_rows(tmp_path):
    assert "true or false" not in prepare(tmp_path, "all.csv", "Source,Target,Type,Label\na,b,Directed,\n").summary()


def test_no_part_of_the_summary_has_control_characters(tmp_path):
    assert "\x1b" not in prepare(tmp_path, "all.tsv", "\x1b[2J::a\tr\tb::c\n", "data.type_separator=::").summary()
    assert "\x1b" not in prepare(tmp_path, "\x1b[2J.txt", "__label__a so good\nno label\n", "--task", "text").summary()


def test_doubts_that_the_data_cannot_settle_are_in_the_summary(tmp_path):
    assert "data.header=true" in prepare(tmp_path, "a.csv", "0,1,2\n1,0,2\n2,0,0\n").summary()
    assert prepare(tmp_path, "a.csv", "0,1,2\n1,0,2\n2,0,0\n", "data.header=true").relations == 1
    assert "id space" in prepare(tmp_path, "b.csv", ":START_ID(A),:END_ID(B),:TYPE\n1,2,r\n2,3,r\n").summary()
    assert "id space" not in prepare(tmp_path, "c.csv", ":START_ID(A),:END_ID(A),:TYPE\n1,2,r\n2,3,r\n").summary()


def test_parts_without_the_header_are_not_read_in_another_order(tmp_path):
    (parts := tmp_path / "parts").mkdir()
    (parts / "part-0.csv").write_text("item,user\nx,a\n")
    (parts / "part-1.csv").write_text("x,b\n")
    command = "prepare", parts, "--task", "rec", "--out", tmp_path / "out"
    swsp(*command, *advised(swsp(*command, fails=True).stderr)[0])
    assert named_records(open_dataset(tmp_path / "out")) == {("a", "x"), ("b", "x")}


@pytest.mark.parametrize(
    ("name", "text", "task", "cause"),
    [
        ("all.jsonl", '{"head": ["a"], "relation": "r", "tail": "b"}', "kg", "'head' holds lists"),
        ("all.jsonl", '{"text": "so good", "labels": [{"name": "a"}]}', "text", "labels are objects"),
        ("all.npy.gz", "", "text", "Decompress it"),
    ],
)
def test_what_cannot_be_read_is_refused_in_plain_words(tmp_path, name, text, task, cause):
    assert cause in prepare(tmp_path, name, text, "--task", task, fails=True)


def test_the_summary_lists_the_columns_beside_one_hot_labels(tmp_path):
    dataset = prepare(tmp_path, "all.csv", "author,text,a,b\nx,so good,0,1\ny,so bad,1,0\n", "--task", "text")
    assert "'a' to 'b'. Ignored: 'author'." in dataset.summary()


@pytest.mark.parametrize("members", [1, 2])
def test_the_name_of_a_member_cannot_control_the_terminal(tmp_path, members):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for number in range(members):
            archive.writestr(f"\x1b[2J{number}.tsv", "x")
    assert r"\x1b[2J0.tsv" in swsp("prepare", tmp_path / "all.zip", "--out", tmp_path / "out", fails=True).stderr
