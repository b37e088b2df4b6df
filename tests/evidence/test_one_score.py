"""There is one scoring function, whichever command is used and however it is asked."""

import json

import numpy as np
import pytest
from helpers import swsp, write_triples
from worlds import WORLDS, results

import dist_swsp


def close(expected):
    return pytest.approx(expected, abs=2e-4)


def record(query, answer):
    return (*query[:2], answer) if isinstance(query, tuple) else (query, answer)


def rank(scores, answer, hidden):
    rivals = np.array([score for name, score in scores.items() if name != answer and name not in hidden])
    return 1 + (rivals > scores[answer]).sum() + (rivals == scores[answer]).sum() / 2


def by_brute_force(world, model):
    """Work out some test metrics from what `predict` answers."""
    wanted, known = world.answers("test"), world.answers(*world.splits)
    if world.task == "rec":  # asked by name, a user would bring their test items along
        items, earlier = world.answers("train"), world.answers("train", "valid")
        scores = results(model, [items[user] for user in wanted])
        lists = zip(wanted, scores, strict=True)
        ranks = [np.sort([rank(found, item, earlier[user]) for item in wanted[user]]) for user, found in lists]
        precisions = [np.mean(np.arange(1, len(some) + 1) / some) for some in ranks]
        return {"map": np.mean(precisions), "r@10": np.mean([np.mean(some <= 10) for some in ranks])}
    options = {"documents": [text for _, text in world.splits["test"]]} if world.searches else {}
    lists = zip(wanted, results(model, list(wanted), include_known=True, **options), strict=True)
    ranks = np.array([rank(found, answer, known[query]) for query, found in lists for answer in wanted[query]])
    return {"mrr": np.mean(1 / ranks), "mean_rank": ranks.mean(), "hits@3": np.mean(ranks <= 3)}


def test_the_evidence_helps(model):
    metrics = model.metrics
    key = "map" if "map" in metrics["test"] else "mrr"
    assert metrics["evidence"]["used"]
    assert metrics["test"][key] > metrics["embeddings"]["test"][key] + 0.05


@pytest.mark.parametrize("evidence", [True, False])
def test_the_metrics_are_those_of_the_predictions(world, model, evidence):
    expected = by_brute_force(world, dist_swsp.load(model.path, evidence=evidence))
    stored = (model.metrics if evidence else model.metrics["embeddings"])["test"]
    found = json.loads(swsp("eval", model.path, "--json", f"train.evidence={evidence}").stdout)
    assert {key: found[key] for key in stored} == pytest.approx(stored)
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=2e-3)


def test_eval_repeats_the_cross_fitted_validation_figures(model):
    found = json.loads(swsp("eval", model.path, "--json", "--split", "valid").stdout)
    assert {key: found[key] for key in model.metrics["valid"]} == pytest.approx(model.metrics["valid"])


@pytest.mark.parametrize("evidence", [True, False])
@pytest.mark.parametrize("key", ["score", "probability"])
def test_score_agrees_with_predict_on_every_candidate(world, model, tmp_path, key, evidence):
    (queries, options), loaded = world.sample(), dist_swsp.load(model.path, evidence=evidence)
    lists = zip(queries[:4], results(loaded, queries[:4], key, include_known=True, **options), strict=True)
    expected = {record(query, answer): value for query, found in lists for answer, value in found.items()}
    titles = [("text", "document" if world.searches else "label")] * (world.task == "text")
    file = write_triples(tmp_path / "records.tsv", [*titles, *expected])
    lines = swsp("score", model.path, file, "--json", f"train.evidence={evidence}").stdout.splitlines()
    assert [json.loads(line)[key] for line in lines] == close(list(expected.values()))


def test_a_record_scores_the_same_alone(world, model):
    records = world.splits["test"][:6] + world.splits["train"][:3]
    assert [model.score([one])[0] for one in records] == close(model.score(records).tolist())


@pytest.mark.parametrize("key", ["score", "probability"])
def test_no_option_and_no_other_query_changes_a_result(world, model, key):
    queries, options = world.sample()
    every = results(model, queries, key, include_known=True, **options)
    some = list(every[0])[::7]
    ways = [{"k": 1}, {"k": 30}, {"k": 30, "include_known": True}, {}, {"explain": True, "k": 3}]
    chosen = {"documents" if world.searches else "candidates": some}
    for way in [*ways, chosen, chosen | {"k": 2, "include_known": True}]:
        together = results(model, queries, key, **options | way)
        alone = [results(model, [query], key, **options | way)[0] for query in queries[:3]]
        for found, expected in zip(together + alone, every + every[:3], strict=True):
            assert found
            assert found == close({answer: expected[answer] for answer in found}), way


@pytest.mark.parametrize("name", ["graph", "log", "labels"])  # a longer search looks at more documents
@pytest.mark.parametrize("k", [1, 10, 55, 200])
@pytest.mark.parametrize("include_known", [False, True])
def test_a_short_list_is_the_start_of_the_whole(world, model, k, include_known):
    queries, options = world.sample()
    short, whole = (results(model, queries, k=n, include_known=include_known, **options) for n in (k, 10_000))
    for found, expected in zip(short, whole, strict=True):
        assert list(found.values()) == close(sorted(expected.values(), reverse=True)[:k])


def test_a_higher_score_is_never_less_likely(world, model):
    queries, options = world.sample()
    chances = np.array([list(found.values()) for found in results(model, queries, "probability", k=50, **options)])
    assert ((chances >= 0) & (chances <= 1)).all()
    assert (np.diff(chances) <= 1e-7).all()


def test_the_best_answer_is_right_about_as_often_as_it_says(model_of):
    wanted = WORLDS["labels"].answers("test")
    best = results(model_of("labels"), list(wanted), "probability", k=1)
    right = [name in answers for answers, found in zip(wanted.values(), best, strict=True) for name in found]
    assert np.mean([max(found.values()) for found in best]) == pytest.approx(np.mean(right), abs=0.08)


def test_explain_gives_reasons_and_the_embeddings_own_score(world, model):
    (queries, options), plain = world.sample(), dist_swsp.load(model.path, evidence=False)
    explained = results(model, queries, "embeddings", k=5, explain=True, **options)
    for found, expected in zip(explained, results(plain, queries, **options), strict=True):
        assert found == close({answer: expected[answer] for answer in found})
    assert all(
        reason["text"]
        for found in results(model, queries, "evidence", k=1, explain=True, **options)
        for reasons in found.values()
        for reason in reasons or [{"text": ""}]
    )


def test_without_evidence_a_score_is_the_sum_of_its_parts(world, model):
    (queries, options), plain = world.sample(), dist_swsp.load(model.path, evidence=False)
    for result in next(plain.predict_many(queries, explain=True, **options))["results"]:
        assert "evidence" not in result
        assert result["score"] == close(result["bias"] + sum(s["weight"] * s["score"] for s in result["spaces"]))


def test_turning_the_evidence_off_gives_a_run_that_never_had_any(world, model, tmp_path):
    plain, (queries, options) = world.train(tmp_path, {"train.evidence": False}), world.sample()
    assert plain.metrics["test"] == plain.metrics["embeddings"]["test"] == model.metrics["embeddings"]["test"]
    assert results(dist_swsp.load(model.path, evidence=False), queries, **options) == results(plain, queries, **options)
    assert not (plain.path / "evidence/measured").exists()


def test_the_predict_command_can_turn_the_evidence_off(model_of):
    model = model_of("log")
    for evidence in True, False:
        found = json.loads(swsp("predict", model.path, "--user", "u1", "--json", f"train.evidence={evidence}").stdout)
        (expected,) = results(dist_swsp.load(model.path, evidence=evidence), ["u1"], k=10)
        assert {result["name"]: result["score"] for result in found["results"]} == close(expected)


def test_explaining_one_triple_gives_its_score(model_of):
    model, triples = model_of("graph"), WORLDS["graph"].splits["test"][:8] + WORLDS["graph"].splits["train"][:4]
    assert [model.explain(*triple)["results"][0]["score"] for triple in triples] == close(model.score(triples).tolist())


def test_a_text_of_only_misspelt_words_gets_its_label_and_gibberish_gets_none(model_of):
    model, lines = model_of("labels"), WORLDS["labels"].splits["train"][:30]
    misspelt = [" ".join(f"{word}s" for word in text.split()) for text, _ in lines]
    best = [answer["results"][0] for answer in model.predict_many(misspelt)]
    assert np.mean([found["name"] == label for found, (_, label) in zip(best, lines, strict=True)]) > 0.8
    assert model.score([(misspelt[0], best[0]["name"])]) == pytest.approx([best[0]["score"]], abs=1e-4)
    assert all(answer["untrained"] for answer in model.predict_many(["xyzzy plugh", ""]))
    assert dist_swsp.load(model.path, evidence=False).predict(text=misspelt[0])["untrained"]


def test_a_users_own_items_rank_high_when_they_are_listed(model_of):
    known = WORLDS["log"].answers("train")
    users = list(known)[:40]
    found = results(model_of("log"), users, k=20, include_known=True)
    assert np.mean([item in listed for user, listed in zip(users, found, strict=True) for item in known[user]]) > 0.9
