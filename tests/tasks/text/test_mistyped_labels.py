"""Likely mistakes in lines of labelled text are reported with advice that works, and sound lines are not."""

import re

import pytest
from helpers import swsp, write_lines

from dist_swsp.tasks.datasets import open_dataset

TEXTS = [
    "the gate hinge squeaks",
    "my fence post leans",
    "the shed roof drips",
    "when to sow leeks",
    "slugs ate my beans",
    "prune the plum tree",
]
LABELS = ["repair"] * 3 + ["garden"] * 3


def notes(form="__label__{label} {text}", labels=LABELS, texts=TEXTS):
    return [
        form.format(id=101 + i, label=label, text=text)
        for i, (label, text) in enumerate(zip(labels, texts, strict=True))
    ]


def prepare(folder, lines, *options, name="notes.txt"):
    """Return the sentences that the summary has about the lines, and the numbers of labels and words."""
    out = folder / f"data{len(list(folder.glob('data*')))}"
    said = swsp("prepare", write_lines(folder / name, lines), "--task", "text", "--out", out, *options).stdout
    facts = open_dataset(out).facts
    assert all(sentence in said for sentence in facts.skipped)
    return " ".join(facts.skipped), (facts.labels, facts.words)


def test_a_file_of_labels_without_names_is_refused(tmp_path):
    path = write_lines(tmp_path / "notes.txt", lines := notes("__label__ {label} {text}"))
    said = swsp("prepare", path, "--task", "text", "--out", tmp_path / "out", fails=True).stderr
    assert "notes.txt, line 1: '__label__' is a label prefix with no name" in said
    assert prepare(tmp_path, [line.replace("__ ", "__") for line in lines]) == ("", (2, 21))


@pytest.mark.parametrize("tokenizer", ["unicode", "spaces"])
@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("__label__repair __label__ urgent", "prefix with no name"),
        *(
            (f"__label__repair {token}urgent", "mistyped label")
            for token in ("_label_", "__label_", "label__", "__LABEL__", "__lable__", "__label", "now__label__")
        ),
        *((f"__label__repair{mark}__label__urgent", "joined by a comma") for mark in (",", ", ", ";", "")),
        ("__label__repair,garden", "joined by a comma"),
    ],
)
def test_one_wrong_line_is_named(tmp_path, written, cause, tokenizer):
    lines = notes()
    lines[1] = f"{written} {TEXTS[1]}"
    said, _ = prepare(tmp_path, lines, f"data.tokenizer={tokenizer}")
    assert re.search(f"notes.txt, line 2: .*{cause}.*Lines like this: 1$", said)


def test_labels_written_as_advised_are_read(tmp_path):
    assert prepare(tmp_path, notes("__label__{label} __label__urgent {text}")) == ("", (3, 21))


@pytest.mark.parametrize(
    ("mark", "texts"), [(",", TEXTS), (":", TEXTS), (";", [text.split(" ", 1)[1] for text in TEXTS])]
)
def test_a_label_that_runs_into_its_text_is_named(tmp_path, mark, texts):
    lines = notes(f"__label__{{label}}{mark}{{text}}", texts=texts)
    assert re.search("notes.txt, line 1: a comma .* to the text.* Lines like this: 6", prepare(tmp_path, lines)[0])
    said, (labels, _) = prepare(tmp_path, [line.replace(mark, " ") for line in lines])
    assert (said, labels) == ("", 2)


@pytest.mark.parametrize("form", ["{id}\t__label__{label}\t{text}", "__label__{label}\t{text}\tdoc-{id}"])
def test_a_column_of_ids_is_named_with_the_setting_that_leaves_it_out(tmp_path, form):
    said, _ = prepare(tmp_path, notes(form), name="notes.tsv")
    assert re.search("notes.tsv, line 1: .* looks like ids", said)
    assert prepare(tmp_path, notes(form), re.search("'(data.columns=.*)'", said)[1], name="notes.tsv") == ("", (2, 21))


def test_ids_before_the_labels_are_named(tmp_path):
    assert "the first column looks like ids" in prepare(tmp_path, notes("q{id} __label__{label} {text}"))[0]


@pytest.mark.parametrize(
    "lines",
    [
        notes("__label__{label} {text} label_map my_label_x _label_ __init__ __labels__ snake_case, label"),
        notes(labels=["Paris,France", "Paris,Texas"] * 3),
        notes(labels=["Arts,_Culture", "1,000", "Sci/Tech", "c++", "NUM:date", "?"]),
        notes("user{id} __label__{label}"),
        notes("{id} ways {text} __label__{label}"),
    ],
)
def test_sound_lines_raise_no_alarm(tmp_path, lines):
    assert prepare(tmp_path, lines)[0] == ""


def test_the_cells_of_a_table_may_hold_anything(tmp_path):
    lines = ["text,label", *notes('{text} _label_x,"{label},the"')]
    assert prepare(tmp_path, lines, name="notes.csv")[0] == ""


def test_the_starspace_command_reads_lines_as_they_are(tmp_path):
    path = write_lines(tmp_path / "notes.txt", notes("__label__ __label__ __label__{label}, {text}"))
    swsp("starspace", "train", "-trainFile", path, "-model", tmp_path / "model", "-epoch", 1, "-dim", 2)
    assert "__label__repair,\t" in (tmp_path / "model.tsv").read_text()
