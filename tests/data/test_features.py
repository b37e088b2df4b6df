import numpy as np
import pandas as pd
import pytest
from helpers import swsp, write_triples

import dist_swsp
from dist_swsp.data.reading.location import Location

COLOURS = "red", "green", "blue"
LOG = pd.DataFrame(
    [(f"u{u}", f"i{(u + 3 * j) % 30:02}") for u in range(30) for j in range(6)], columns=["user", "item"]
)
NAMES = [f"i{i:02}" for i in range(36)]  # the last six have no interactions
CATALOGUE = pd.DataFrame(
    {
        "title": [f"The {COLOURS[i % 3]} lamp, number {i}" for i in range(36)],
        "item_id": NAMES,
        "colour": [COLOURS[i % 3] for i in range(36)],
        "tags": ["sale|home" if i % 2 else "home" for i in range(36)],
        "price": [1.5 * i for i in range(36)],
        "added": [f"20{10 + i % 5}-03-01" for i in range(36)],
        "in_stock": [i % 4 > 0 for i in range(36)],
        "url": [f"https://example.com/{i}" for i in range(36)],
        "vector": [[0.5, i % 3 / 4, -i / 8] for i in range(36)],
    }
)
READ = (
    "'item_id' as the name, 'title' as text, 'colour' as a category, 'tags' as tags, 'price' as a number, 'added' as a "
    "date, 'in_stock' as flags, 'vector' as a vector of 3 numbers. Ignored: 'url'."
)


def prepared(features, tmp_path, log=LOG, **settings):
    out = tmp_path / f"data{len(list(tmp_path.glob('data*')))}"
    return dist_swsp.prepare(log, out, task="rec", features=features, settings={"data": settings})


def tokens_of(dataset, name):
    tokens = dataset.encoding("items").tokens
    return {tokens[i] for i in dataset.features("items")[dataset.find("items", [name])].indices}


def test_each_kind_of_column_is_recognised_and_named(tmp_path):
    dataset = prepared(CATALOGUE, tmp_path)
    assert READ in dataset.summary()
    assert "36 of the 36 items have features, and 6 of them have nothing else in train." in dataset.summary()
    assert tokens_of(dataset, "i01") == {
        *("the", "green", "lamp", "number", "colour=green", "tags=sale", "tags=home", "price≈0", "price≈6"),
        *("added≈2011.17", "in_stock", "vector[2]"),
    }
    assert dataset.features("items").power(2).sum(1) == pytest.approx(1)
    assert dataset.features("users") is None


@pytest.mark.parametrize("form", ["csv", "excel", "jsonl", "shuffled"])
def test_every_form_of_a_table_gives_the_same_features(form, tmp_path):
    path = tmp_path / f"items.{'jsonl' if form == 'jsonl' else 'csv'}"
    if form == "jsonl":
        CATALOGUE.to_json(path, orient="records", lines=True)
    elif form == "excel":
        path.write_text("\ufeffOur stock\r\n\r\n" + CATALOGUE.to_csv(sep=";", decimal=",", index=False), newline="")
    else:
        CATALOGUE[:: -1 if form == "shuffled" else 1].to_csv(path)
    found, expected = prepared(path, tmp_path), prepared(CATALOGUE, tmp_path)
    assert found.encoding("items").tokens == expected.encoding("items").tokens
    assert found.features("items").toarray() == pytest.approx(expected.features("items").toarray(), abs=1e-6)


def test_a_table_needs_no_header_and_a_setting_overrides_a_guess(tmp_path):
    path = tmp_path / "movies.dat"
    path.write_text("".join(f"{name}::Star Wars: Part {i}::Drama|War::{i % 7}\n" for i, name in enumerate(NAMES[::-1])))
    assert "column 2 as text, column 3 as tags, column 4 as a number" in prepared(path, tmp_path).summary()
    summary = prepared(path, tmp_path, feature_columns=["2:ignored", "4:category"]).summary()
    assert "column 4 as a category. Ignored: column 2." in summary


def test_wide_vectors_are_projected_and_keep_their_cosines(tmp_path):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(36, 100))
    dataset = prepared(pd.DataFrame(vectors).add_prefix("e").assign(id=NAMES), tmp_path)
    found = dataset.features("items")[dataset.find("items", NAMES)].toarray()
    vectors -= vectors.mean(0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert found.shape[1] <= 64 and found @ found.T == pytest.approx(vectors @ vectors.T, abs=1e-3)


def test_a_later_table_is_read_as_the_first_was(tmp_path):
    dataset = prepared(CATALOGUE, tmp_path)
    later = CATALOGUE[7:8].assign(item_id="new", title="The green lamp, number unheard-of")
    later[later.columns[::-1]].to_csv(tmp_path / "later.csv", index=False)
    names, matrix = dataset.encoding("items").read(Location.of_file(tmp_path / "later.csv"))
    assert names == ["new"]
    assert matrix.toarray() == pytest.approx(dataset.features("items")[dataset.find("items", ["i07"])].toarray())


def test_what_is_held_out_does_not_decide_who_is_a_candidate(tmp_path):
    datasets = [
        prepared(CATALOGUE, tmp_path, {"train": LOG, "test": pd.DataFrame({"user": "u1", "item": items})})
        for items in (["i35", "a"], ["i31", "b"])
    ]
    assert [dataset.names("items", range(dataset.known["items"])) for dataset in datasets] == [NAMES, NAMES]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            [("id", "colour"), ("x1", "red"), ("x2", "red")],
            "none of the names in 'id', such as 'x1', is among the items",
        ),
        ([("i01", "red"), ("i02", "red"), ("i01", "blue")], "'i01' has 2 rows in column 1"),
        ([("i01", "red"), ("", "red")], "line 2: the name in column 1 is empty"),
        ([("i01", "red"), ("i02", "blue")], "no feature that two items share"),
        ([("i01", "0.5 0.1 0.2"), ("i02", "0.1 0.2 0.3"), ("i03", "0.1 0.2")], "that of 'i03' has 2"),
        ([("id", "colour")], "has no rows"),
    ],
)
def test_a_mistake_is_named(rows, message, tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    options = "--task", "rec", "--out", tmp_path / "out", "--features", write_triples(tmp_path / "items.tsv", rows)
    assert message in swsp("prepare", tmp_path / "log.csv", *options, fails=True).stderr
