"""What the experts count and say, against plain Python and scikit-learn."""

import re
from collections import Counter, defaultdict
from itertools import product

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.svm import LinearSVC
from worlds import WORLDS, results

from dist_swsp.evidence import cooccurrence, ragged
from dist_swsp.evidence.experts import alone
from dist_swsp.ranking.history import History
from dist_swsp.tasks.graph.evidence import adjacency, paths
from dist_swsp.tasks.rec import similarity
from dist_swsp.tasks.text.evidence import svm
from dist_swsp.tasks.text.evidence.terms import Rarity

TRAIN = {name: world.splits["train"] for name, world in WORLDS.items()}


def reasons(model, world, expert):
    """List what one expert says for the best answers to some queries, as (query, answer, text)."""
    queries, options = list(world.answers("test"))[:100], world.sample()[1]
    lists = zip(queries, results(model, queries, "evidence", k=3, explain=True, **options), strict=True)
    every = ((query, answer, one) for query, found in lists for answer, said in found.items() for one in said)
    found = [(query, answer, one["text"]) for query, answer, one in every if one["expert"] == expert]
    assert len(found) > 10
    return found


def test_the_rules_of_paths_are_those_that_walking_every_path_finds(monkeypatch):
    for name in "SAMPLED", "WIDTH", "RULES":
        monkeypatch.setattr(paths, name, 10**6)  # so that nothing is sampled
    monkeypatch.setattr(paths, "LONGEST", 3)
    triples = np.unique(np.random.default_rng(0).integers([30, 2, 30], size=(120, 3)), axis=0).astype(np.int32)
    edges, hits, tries = defaultdict(set), Counter(), Counter()
    for head, relation, tail in triples.tolist():
        edges[head].add((2 * relation, tail))
        edges[tail].add((2 * relation + 1, head))
    for start in list(edges):
        walks = [((), [start])]
        for _ in range(3):
            walks = [((*by, r), [*at, end]) for by, at in walks for r, end in edges[at[-1]] if end not in at]
            for (by, at), asked in product(walks, {relation for relation, _ in edges[start]}):
                tries[asked, by] += 1
                hits[asked, by] += (asked, at[-1]) in edges[start]

    graph = adjacency.Adjacency(adjacency.count(triples, 30, 2))
    rules, found = paths.Paths(paths.count(graph, alone), graph), {}
    for rule in np.flatnonzero(rules.hits):
        asked, code = divmod(int(rules.keys[rule]), 5**rules.longest)
        found[asked, tuple(rules.relations_of(code))] = rules.hits[rule], rules.tries[rule]
    assert found == {rule: (hits[rule], tries[rule]) for rule in found}
    assert {(asked, by) for (asked, by), count in hits.items() if count > 5 and by != (asked,)} <= set(found)
    assert len(found) > 50


def test_every_path_that_is_shown_is_in_train(model_of):
    for query, answer, text in reasons(model_of("graph"), WORLDS["graph"], "paths"):
        steps = text.partition(". ")[0].split()
        assert (steps[0], steps[-1]) == (query[0] or query[2], answer)
        for start, arrow, end in zip(steps[::2], steps[1::2], steps[2::2], strict=False):
            assert (start, arrow.strip("<-[]>"), end)[:: 1 if arrow.endswith(">") else -1] in TRAIN["graph"]


def test_the_rules_with_constants_that_are_shown_hold_in_train(model_of):
    answers = WORLDS["graph"].answers("train")

    def answering(question):
        return set(answers[tuple(None if part == "?" else part for part in question.split(", "))])

    for _, _, text in reasons(model_of("graph"), WORLDS["graph"], "rules"):
        cause, effect = map(answering, re.findall(r"\((.*?)\)", text))
        assert text.split()[0] in cause
        assert list(map(int, re.findall(r" (\d+) ", text))) == [len(cause), len(cause & effect)]


def test_the_degrees_that_are_shown_are_those_of_train(model_of):
    for (head, relation, _), answer, text in reasons(model_of("graph"), WORLDS["graph"], "counts"):
        uses = sum(triple[1] == relation and triple[2 if head else 0] == answer for triple in TRAIN["graph"])
        degree = sum(answer in triple for triple in TRAIN["graph"])
        assert list(map(int, re.findall(r" (\d+) ", text))) == [uses, degree]


def test_the_items_that_are_shown_are_the_users_own_and_go_with_the_answer(model_of):
    world, holders = WORLDS["log"], defaultdict(set)
    for user, item in TRAIN["log"]:
        holders[item].add(user)
    owned = world.answers(*world.splits)
    for user, answer, text in reasons(model_of("log"), world, "together"):
        items = re.findall(r"i\d+", text)
        assert items
        assert all(item in owned[user] and holders[item] & holders[answer] for item in items)
    for _, answer, text in reasons(model_of("log"), world, "popularity"):
        assert re.findall(r"\d+", text) == [str(len(holders[answer]))]


@pytest.mark.parametrize(("name", "expert"), [("labels", "classifier"), ("documents", "words")])
def test_the_words_that_are_shown_are_in_the_text(world, model, expert):
    for query, answer, text in reasons(model, world, expert):
        shown = set(text.partition(": ")[2].removesuffix(".").split(", "))
        assert shown <= set(query.split())
        assert not world.searches or shown <= set(answer.split())


def test_items_go_together_exactly_if_a_user_has_both():
    log = (random_array((40, 30), density=0.1, rng=0, format="csr") > 0).astype(np.float32)
    baskets = [set(log[[user]].indices.tolist()) for user in range(40)]
    expected = {pair for basket in baskets for pair in product(basket, basket) if pair[0] != pair[1]}
    found = zip(*similarity.together(log, alone).nonzero(), strict=True)
    assert {pair for pair in found if pair[0] != pair[1]} == expected


def test_an_item_leads_most_to_the_one_that_follows_it():
    lists = (np.arange(20)[:, None] + np.arange(5)) % 20
    history = History.of_lists(np.full(20, 5), lists.ravel(), 20, times=np.arange(100))
    assert similarity.following(history).toarray().argmax(1).tolist() == [*range(1, 20), 0]


def test_a_product_in_blocks_is_the_whole_product(monkeypatch):
    monkeypatch.setattr(cooccurrence, "WORK", 50)
    left, right = (random_array(shape, density=0.2, rng=0, format="csr") for shape in ((40, 30), (30, 20)))
    found = cooccurrence.product(left, right, lambda block, _: block, alone)
    np.testing.assert_allclose(found.toarray(), left.toarray() @ right.toarray())


def test_the_strongest_entries_of_each_row_are_kept():
    values = np.random.default_rng(0).permuted(np.tile(np.arange(-3, 9, dtype=np.float32), (50, 1)), axis=1)
    np.testing.assert_equal(ragged.strongest(csr_array(values), 4).toarray(), values * (values > 4))


def test_the_weights_of_terms_are_tf_idf():
    counts = np.random.default_rng(0).poisson(0.5, (60, 40)).astype(np.float32)
    found = Rarity(Rarity.count(csr_array(counts))).weighed(csr_array(counts)).toarray()
    for kind in 0, 1:  # words and runs of letters take turns
        expected = TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, kind::2]).toarray()
        np.testing.assert_allclose(found[:, kind::2], expected, atol=1e-5)


def test_the_classifier_is_a_linear_svm():
    rng = np.random.default_rng(0)
    labels = rng.integers(40, size=800)  # more than are fitted together
    counts = rng.poisson(0.03 + 0.8 * (np.arange(200) % 40 == labels[:, None]))
    texts = csr_array(TfidfTransformer().fit_transform(counts), dtype=np.float32)
    weights = svm.fit(texts, csr_array(np.eye(40, dtype=np.float32)[labels]), alone).toarray()
    expected = LinearSVC(C=svm.COST, random_state=0).fit(texts, labels).decision_function(texts)
    assert np.abs(texts @ weights[:-1] + weights[-1] - expected).mean() < 0.05


@pytest.mark.parametrize("word", ["zeppelin", "zepelin"])
def test_a_word_that_train_lacks_finds_its_document_even_if_misspelt(model_of, word):
    known = TRAIN["documents"][0][0].split()[0]
    texts = [text for _, text in TRAIN["documents"] if known not in text]
    wanted = f"{texts[0]} zeppelin"
    found = results(model_of("documents"), [f"{known} {word}", "zeppelin", "xyzzy"], k=1, documents=[*texts, wanted])
    assert list(map(list, found)) == [[wanted], [wanted], []]
