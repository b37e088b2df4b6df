"""Ranking on three real processes, each of which runs this file, against one process."""

import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from helpers import CPU, ROOT, build, launch, weights

from dist_swsp.core.batch import Bags
from dist_swsp.core.scoring import Lists, Pairs
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.launch import joined
from dist_swsp.ranking import ranker
from dist_swsp.ranking.history import History
from dist_swsp.ranking.prediction import Pool, Posed, Predictor, hiding
from dist_swsp.ranking.ranker import Ranker
from dist_swsp.ranking.scorer import TorchScorer

RANKS, FEATURES = 3, 400
QUERIES = torch.arange(40)
DOCUMENTS = Lists.ragged(np.arange(156), np.full(52, 3), np.full(156, 0.5, np.float32))
SPACES = "model.spaces=P8*2,D4,E8"
MODELS = {
    "gated": SPACES,
    "ties": SPACES,
    "a gate for each pair": f"{SPACES} model.gate_input=pair model.score=distance",
    "one space": "model.spaces=E8:dot",
}


def results(name, group):
    """Return predictions from every kind of pool, and the ranks and scores of some answers."""
    model, _ = build(*MODELS[name].split(), group=group, entities=FEATURES)
    if name == "ties":
        for key, values in weights(model).items():
            values.copy_((3 * values).round() if key.endswith("entities.bias") else 0 * values)
    users, among = QUERIES.numpy(), np.arange(5, FEATURES, 6)
    known = History.of_lists(np.full(len(users), 9), np.arange(9 * len(users)) * 7 % 100, FEATURES)
    posed = Posed([{}] * len(users), Lists(users), users % 3, users < 0, hiding(known, users))
    few = Posed(posed.asked[:3], posed.bags, posed.relations, posed.untrained, posed.hidden)

    def predicted(candidates, k=10, asked=posed, resident=False, **options):
        pool = Pool(candidates, lambda places: [{"name": int(place)} for place in places], **options)
        predictor = Predictor(TorchScorer(model, resident), model.spaces, FEATURES, names=None)
        answers = predictor.answer(asked, pool, k, include_known=False, explain=False)
        found = [result for one in answers for result in one["results"]]
        return torch.tensor([one["name"] for one in found]), torch.tensor([one["score"] for one in found])

    ranking, hidden = partial(TorchScorer(model).ranker, posed.bags, posed.relations), known.hidden(users)
    sizes, several = QUERIES % 3, 100 + 5 * torch.arange(int((QUERIES % 3).sum()))
    return {
        "all": predicted(FEATURES),
        "a long list": predicted(FEATURES, k=150),
        "kept ready": predicted(FEATURES, asked=few, resident=True),
        "fewer than the ranks": predicted(2),
        "listed": predicted(Lists(among), among=among),
        "documents": predicted(DOCUMENTS),
        "one document": predicted(DOCUMENTS.take(users[:1])),
        "ranks": ranking(FEATURES).ranks(7 * QUERIES, hidden),
        "ranks of documents": ranking(DOCUMENTS).ranks(QUERIES),
        "ranks of several": ranking(FEATURES).ranks_of_several(sizes, several, hidden),
        "scores of one rank's features": ranking(0).scores(Bags(several - several % RANKS), sizes),
    }


def also_scored(group):
    """Return the scores of some pairs from `best`, which hides all candidates, and from `scores`."""
    scorer = TorchScorer(build(SPACES, group=group, entities=FEATURES)[0], resident=True)
    features, found, expected = Lists(np.arange(FEATURES)), [], []
    for count, candidates, pool in (40, FEATURES, features), (3, FEATURES, features), (40, DOCUMENTS, DOCUMENTS):
        users = np.arange(count)
        owners = users.repeat(users % 4)
        pairs = Pairs(owners, np.arange(len(owners)) * 37 % len(pool))
        hidden = History.of_lists(np.full(count, len(pool)), np.tile(range(len(pool)), count), FEATURES).hidden(users)
        best = scorer.best(Lists(users), users % 3, candidates, 5, hidden, pairs)
        assert (best.scores == -np.inf).all()
        found += best.also.tolist()
        expected += scorer.scores(Lists(owners), owners % 3, pool.take(pairs.candidates)).tolist()
    return torch.tensor(found), torch.tensor(expected)


def bytes_sent(group, features):
    model, _ = build(SPACES, group=group, entities=FEATURES)
    before, ranking = group.bytes_sent, Ranker(model, Bags(QUERIES), QUERIES % 3, features)
    ranking.ranks(QUERIES)
    ranking.best(10, None)
    return group.bytes_sent - before


def with_unequal_gates(group):
    """Return the queries' spaces and the ranks of their best candidates, when each rank prefers another space."""
    model, _ = build(SPACES, group=group, entities=FEATURES)
    model.gate.bias.data[group.rank] += 10
    ranking = Ranker(model, Bags(QUERIES), QUERIES % 3, FEATURES)
    routes = torch.cat([encoded.routing.spaces_BK for encoded in ranking.encoded])
    return routes.tolist(), ranking.ranks(torch.tensor(ranking.best(1).ids[:, 0])).tolist()


@torch.no_grad()
def ranked(group):
    with patch.multiple(ranker, QUERIES=16, CANDIDATES=17):
        found = {name: results(name, group) for name in MODELS} | {"unequal gates": with_unequal_gates(group)}
        found["also"] = also_scored(group)
        return found | {"bytes": [bytes_sent(group, features) for features in (len(QUERIES), FEATURES)]}


@pytest.fixture(scope="module")
def alone():
    return ranked(Group(device=CPU))


@pytest.fixture(scope="module")
def shared(alone, tmp_path_factory):  # one process goes first, to compile the kernels
    folder = tmp_path_factory.mktemp("ranked")
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("PYTHONPATH", f"{ROOT}:{ROOT / 'tests'}")
        done = launch(RANKS, __file__, folder, by="torchrun")
    assert done.returncode == 0, done.stderr
    return [torch.load(folder / f"{rank}.pt") for rank in range(RANKS)]


@pytest.mark.parametrize("name", MODELS)
def test_every_rank_gets_the_results_of_one_process(alone, shared, name):
    for found in shared:
        torch.testing.assert_close(found[name], alone[name])


def test_further_pairs_are_scored_even_if_they_are_hidden(alone, shared):
    for found in (alone, *shared):
        torch.testing.assert_close(found["also"][0], alone["also"][1])


def test_the_ranks_agree_on_the_routing_even_if_their_gates_do_not(shared):
    for routes, ranks in (found["unequal gates"] for found in shared):
        assert routes == shared[0]["unequal gates"][0]
        assert set(ranks) == {1}


def test_the_rows_of_candidates_do_not_travel(shared):
    for few, many in (found["bytes"] for found in shared):
        assert 0 < few == many


if __name__ == "__main__":
    with joined() as ranks:
        torch.save(ranked(ranks), Path(sys.argv[1]) / f"{ranks.rank}.pt")
