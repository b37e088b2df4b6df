"""A trained model answers about things that came later, from `--facts` and `--features`."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import swsp, write_lines, write_triples

import dist_swsp

BRIEF = {"model.spaces": "E16", "train.epochs": 6, "train.negatives": 64, "train.refit": False}


def families(prefix, count):
    """Each child has a parent, who has a home. So the child lives there too."""
    for i in range(count):
        parent, town = f"{prefix}parent{i}", f"{prefix}town{i // 4}"
        yield parent, "owns in", town
        for child in f"{prefix}son{i}", f"{prefix}daughter{i}":
            yield child, "child of", parent
            yield child, "lives in", town


@pytest.fixture(scope="module")
def towns(tmp_path_factory):
    folder, triples = tmp_path_factory.mktemp("towns"), list(families("", 160))
    valid = [triple for triple in triples if triple[1] == "lives in" and triple[0].startswith("son")][::2]
    write_triples(folder / "raw/train.txt", [triple for triple in triples if triple not in valid])
    write_triples(folder / "raw/valid.txt", [*valid, ("son0", "lives in", "only held out")])
    return dist_swsp.train(folder / "raw", folder / "run", settings=BRIEF)


@pytest.fixture(scope="module", params=["bag", "id"])
def shop(tmp_path_factory, request):
    """Each user buys on one of four topics, which an item's title names."""
    folder, rng = tmp_path_factory.mktemp("shop"), np.random.default_rng(0)
    pairs = [(f"u{u}", f"t{u % 4}i{i}") for u in range(200) for i in rng.choice(40, 8, replace=False)]
    titles = [(f"t{t}i{i}", f"a book on topic{t} in style{i % 3}") for t in range(4) for i in range(40)]
    data, features = pd.DataFrame(pairs, columns=["user", "item"]), pd.DataFrame(titles, columns=["item", "title"])
    settings = BRIEF | {"model.user": request.param}
    users = pd.DataFrame([(f"u{u}", f"town{u % 4}") for u in range(200)], columns=["user", "town"])
    return dist_swsp.train(data, folder / "run", task="rec", features=features, user_features=users, settings=settings)


def names(answer):
    return [result["name"] for result in answer["results"]]


def stored(model):
    return {path: path.read_bytes() for path in model.path.rglob("*") if path.is_file()}


def test_paths_answer_about_a_graph_that_shares_no_entity_with_training(towns, tmp_path):
    facts = [triple for triple in families("new", 12) if triple != ("newson5", "lives in", "newtown1")]
    before, path = stored(towns), write_triples(tmp_path / "facts.tsv", facts)
    asked = "predict", towns.path, "--head", "newson5", "--relation", "lives in", "--json", "--explain"
    best = json.loads(swsp(*asked, "--facts", path).stdout)["results"][0]

    assert best["name"] == "newtown1"
    assert "newson5 -[child of]-> newparent5" in best["evidence"][0]["text"]
    assert "is not among the entities" in swsp(*asked, fails=True).output
    assert stored(towns) == before


def test_new_facts_are_known_answers_and_new_entities_are_candidates(towns):
    facts = pd.DataFrame([("baby", "child of", "parent3")], columns=["head", "relation", "tail"])
    later = towns.extended(facts)

    assert "parent3" not in names(later.predict("baby", "child of", k=1000))
    assert "parent3" in names(later.predict("baby", "child of", k=1000, include_known=True))
    assert names(later.predict("baby", "lives in"))[0] == "town0"
    assert "baby" in names(later.predict(relation="lives in", tail="town0", k=5))
    assert "only held out" not in names(later.predict("baby", "lives in", k=1000))
    assert "baby" not in names(towns.predict(relation="lives in", tail="town0", k=1000))
    assert later.predict("baby", "lives in") == towns.predict("baby", "lives in", facts=facts)


def test_without_evidence_a_new_entity_borrows_its_peers_vectors_or_is_untrained(towns, tmp_path):
    facts = write_triples(tmp_path / "facts.tsv", [("baby", "child of", "parent3"), ("x", "child of", "y")])
    later = dist_swsp.load(towns.path, evidence=False).extended(facts)
    assert later.predict("x", "lives in")["untrained"]
    assert later.predict("baby", "lives in")["results"]
    assert later.score([("son1", "lives in", "town0")]) == pytest.approx(
        dist_swsp.load(towns.path, evidence=False).score([("son1", "lives in", "town0")]), abs=1e-5
    )


def test_facts_with_no_trained_relation_are_refused(towns, tmp_path):
    with pytest.raises(dist_swsp.UserError, match="none of its relations, such as 'hates'"):
        towns.extended(write_triples(tmp_path / "facts.tsv", [("a", "hates", "b")]))


def test_a_new_item_is_recommended_by_its_features_to_the_users_of_its_topic(shop):
    new = [f"new{topic}" for topic in range(4)]
    features = pd.DataFrame({"item": new, "title": [f"a book on topic{topic}" for topic in range(4)]})
    answers = shop.predict_many([f"u{user}" for user in range(8)], features=features, candidates=new)
    assert [names(answer)[0] for answer in answers] == new * 2


def test_a_new_item_is_recommended_by_who_has_bought_it(shop):
    facts = pd.DataFrame([(f"u{user}", f"new{user % 4}") for user in range(80)], columns=["user", "item"])
    later, new = shop.extended(facts), [f"new{topic}" for topic in range(4)]
    assert [names(later.predict(user=f"u{user}", candidates=new))[0] for user in range(100, 104)] == new
    assert "new0" not in names(later.predict(user="u0", k=1000))


def test_a_new_user_is_the_bag_of_their_items(shop, tmp_path):
    facts = write_lines(tmp_path / "facts.csv", ["user,item", "zoe,t2i1", "zoe,t2i2", "zoe,t2i1"])
    answer = shop.predict(user="zoe", facts=facts)
    if shop.settings.model.user == "id":
        assert answer["untrained"]
    else:
        assert names(answer) == names(shop.predict(items=["t2i1", "t2i2"]))


def test_a_new_user_with_only_features_gets_the_items_of_users_like_them(shop, tmp_path):
    users = write_lines(tmp_path / "users.csv", ["user,town", "ann,town1", "bob,town3"])
    if shop.settings.model.user == "id":
        assert (
            "model.user=bag" in swsp("predict", shop.path, "--user", "ann", "--user-features", users, fails=True).stderr
        )
    else:
        answers = shop.predict_many(["ann", "bob", "u2"], user_features=users, k=3)
        assert [{name[:2] for name in names(answer)} for answer in answers] == [{"t1"}, {"t3"}, {"t2"}]
