"""Data that is tiny or odd trains with the evidence on, and gives finite answers."""

import numpy as np
import pytest
from worlds import WORLDS, World, results

GRAPH, LOG, LABELS, DOCUMENTS = WORLDS.values()
SEARCH = DOCUMENTS.settings
ITEMS = sorted({item for _, item in LOG.records})


def with_more(world, records):
    return world.changed(**{split: own + records[i::3] for i, (split, own) in enumerate(world.splits.items())})


ODD = {
    "one triple": World("kg", {"all": [("a", "r", "b")]}),
    "only self-loops": World("kg", {"all": [(f"e{i}", "r", f"e{i}") for i in range(400)]}),
    "some self-loops": with_more(GRAPH, [(f"person::{i}", "knows", f"person::{i}") for i in range(200)]),
    "separate pairs": World("kg", {"train": [(f"a{i}", "r", f"b{i}") for i in range(400)]}),
    "a star": World("kg", {"all": [("hub", "r", f"e{i}") for i in range(400)]}),
    "a complete graph": World("kg", {"all": [(f"e{i}", "r", f"e{j}") for i in range(25) for j in range(25)]}),
    "validation on new names": GRAPH.changed(valid=[(f"a{i}", "new", f"b{i}") for i in range(80)]),
    "validation that train has": GRAPH.changed(valid=GRAPH.splits["train"][:200]),
    "three interactions": World("rec", {"all": [("1", "1"), ("1", "2"), ("2", "1")]}),
    "two items": World("rec", {"all": [(f"u{i // 2}", f"i{i % 2}") for i in range(400)]}),
    "two users": World("rec", {"all": [(f"u{i % 2}", f"i{i // 3}") for i in range(900)]}),
    "one item each": World("rec", {"train": [("u0", "i1"), *((f"u{i}", f"i{i % 20}") for i in range(400))]}),
    "a user with every item": LOG.changed(train=LOG.splits["train"] + [("all", item) for item in ITEMS]),
    "all have everything": World("rec", {"all": [(f"u{i}", f"i{j}") for i in range(150) for j in range(10)]}),
    "validation on new users": LOG.changed(valid=[(f"new{i}", ITEMS[i]) for i in range(80)]),
    "one line": World("text", {"all": [("word", "a")]}),
    "one label": World("text", {"all": [(text, "a") for text, _ in LABELS.records]}),
    "a label each": World("text", {"train": [(text, f"n{i}") for i, (text, _) in enumerate(LABELS.records[:400])]}),
    "labels of signs": World("text", {"all": [(text, "+-"[i % 2]) for i, (text, _) in enumerate(LABELS.records)]}),
    "empty texts": with_more(LABELS, [(" " * i, LABELS.records[i][1]) for i in range(30)]),
    "validation on new words": LABELS.changed(valid=[(f"new{i}", LABELS.records[i][1]) for i in range(80)]),
    "words as targets too": World("text", LABELS.only("train", "test").splits, {"data.word_weight": 0.5}),
    "two documents": World("text", {"all": [("a b", "c d"), ("e", "f")]}, SEARCH),
    "one document": World("text", {"all": [(text, "the same") for text, _ in DOCUMENTS.records]}, SEARCH),
    "no shared words": World("text", {"all": [(f"q{i % 50} x{i}", f"d{i % 50} y{i}") for i in range(900)]}, SEARCH),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", ODD)
def test_odd_data_trains_and_answers(case, tmp_path):
    world = ODD[case]
    model, (queries, options) = world.train(tmp_path, {"train.epochs": 1}), world.sample()
    found = results(model, queries, include_known=True, explain=True, k=5, **options)
    scores = [score for some in found for score in some.values()]
    assert scores
    assert np.isfinite(scores).all()
    assert len(results(model, queries, **options)) == len(queries)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_user_with_every_item_is_offered_none(model_of):
    model = model_of("log")
    assert model.predict(items=ITEMS)["results"] == []
    assert len(model.predict(items=ITEMS[1:])["results"]) == 1
    chances = results(model, [ITEMS], "probability", include_known=True)[0]
    assert len(chances) == len(ITEMS)
    assert np.isfinite(list(chances.values())).all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", ["labels", "documents"])
def test_empty_and_odd_texts_are_answered_like_any_other(world, model):
    (query, *_), options = world.sample()
    odd = ["", " ", "?!", "\N{SNOWMAN}", "x" * 5000]
    options = {"documents": [*options["documents"][:5], *odd[2:]]} if options else {}
    *others, found = results(model, [*odd, query], explain=True, **options)
    assert found == pytest.approx(results(model, [query], **options)[0], abs=1e-4)
    assert others[:2] == [{}, {}]
    assert [results(model, [text], **options)[0] for text in odd] == [pytest.approx(one, abs=1e-4) for one in others]
