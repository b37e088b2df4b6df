import pytest
import torch
from helpers import build, id_triples, swsp, weights, write_triples
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import FixedModel
from pykeen.triples import CoreTriplesFactory

from dist_swsp.core.batch import Bags
from dist_swsp.core.errors import UserError
from dist_swsp.ranking import ranker
from dist_swsp.runs.run import Run
from dist_swsp.tasks.datasets import open_dataset
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.tasks.graph import evaluation
from dist_swsp.tasks.graph import triples as graph
from dist_swsp.tasks.registry import problem_for


@torch.no_grad()
def all_scores(model, entities, relations, count):
    encoded = model.encode(Bags(entities), relations)
    return model.compare(encoded, model.candidates(Bags(torch.arange(count)), [encoded]))


def model_for(dataset, *overrides):
    return build("model.spaces=P4,D4,E4", *overrides, entities=dataset.entities, relations=2 * dataset.relations)[0]


def evaluate(model, dataset):
    return problem_for(load_settings(), dataset).evaluate(model, "test")


def server_for(dataset, folder):
    settings = "model.spaces=P4,D4,E4", "train.max_steps=9", "train.evidence=false"
    swsp("train", "--data", dataset.path, "--out", folder / "run", *settings)
    return Run(folder / "run").questions()


def pykeen_metrics(model, dataset):
    """PyKEEN's own filtering, ranks and metrics, on our model's scores."""

    class Ours(FixedModel):
        def score_t(self, hr_batch, **_):
            return all_scores(model, hr_batch[:, 0], 2 * hr_batch[:, 1], dataset.entities)

        def score_h(self, rt_batch, **_):
            return all_scores(model, rt_batch[:, 1], 2 * rt_batch[:, 0] + 1, dataset.entities)

    train, valid, test = (id_triples(dataset, [split]) for split in ("train", "valid", "test"))
    factory = CoreTriplesFactory(train, dataset.entities, dataset.relations)
    result = RankBasedEvaluator().evaluate(
        Ours(triples_factory=factory), test, batch_size=64, use_tqdm=False, additional_filter_triples=[train, valid]
    )
    names = {"mrr": "mrr", "mean_rank": "mr", **{f"hits@{k}": f"hits@{k}" for k in (1, 3, 10)}}
    return {ours: result.get_metric(f"both.realistic.{theirs}") for ours, theirs in names.items()}


@pytest.fixture
def small_tiles(monkeypatch):
    for module, name, size in (ranker, "QUERIES", 32), (ranker, "CANDIDATES", 17), (evaluation, "CHUNK", 45):
        monkeypatch.setattr(module, name, size)
    monkeypatch.setattr(graph, "KNOWN", 100)  # so that the known answers do not fit at once


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """A random graph in which most queries have several answers."""
    folder = tmp_path_factory.mktemp("dense")
    triples = (torch.rand(1500, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([60, 3, 60])).long()
    swsp("prepare", write_triples(folder / "all.tsv", triples.tolist()), "--out", folder / "data")
    return open_dataset(folder / "data")


@pytest.mark.parametrize("ties", [False, True])
def test_metrics_match_pykeen(dense, small_tiles, ties):
    model = model_for(dense)
    if ties:
        for name, values in weights(model).items():
            values.copy_((3 * values).round() if name.endswith("entities.bias") else 0 * values)
    found = evaluate(model, dense)
    assert found.pop("queries") == 2 * dense.sizes["test"]
    assert found == pytest.approx(pykeen_metrics(model, dense), rel=1e-5)


@pytest.fixture
def chain(tmp_path):
    write_triples(tmp_path / "raw/train.tsv", ["apb", "dpe"])
    write_triples(tmp_path / "raw/test.tsv", ["bpc"])
    swsp("prepare", tmp_path / "raw", "--out", tmp_path / "data")
    return open_dataset(tmp_path / "data")


def test_equal_scores_give_the_middle_rank(chain):
    model = model_for(chain)
    for values in weights(model).values():
        values.zero_()
    assert evaluate(model, chain)["mean_rank"] == (5 + 1) / 2


def test_only_answers_in_the_asked_direction_are_hidden(chain, tmp_path):
    server = server_for(chain, tmp_path)

    def answers(*query, include_known=False):
        (found,) = server.predict([query], 100, include_known)
        return sorted(result["name"] for result in found["results"])

    assert answers("a", "p", None) == ["a", "d", "e"]  # train lacks c, so it is never an answer
    assert answers("b", "p", None) == ["a", "b", "d", "e"]
    assert answers(None, "p", "b") == ["b", "d", "e"]
    assert answers(None, "p", "b", include_known=True) == ["a", "b", "d", "e"]


def test_predictions_are_the_best_scores_in_order(dense, small_tiles, tmp_path):
    server, names = server_for(dense, tmp_path), dense.names("entities", range(dense.entities))
    found = list(server.predict([(None, "1", name) for name in names], 25, include_known=True))
    model = server.scorer.model
    scores, ids = all_scores(model, torch.arange(len(names)), torch.full((len(names),), 3), len(names)).topk(25)
    assert [[result["name"] for result in line["results"]] for line in found] == [
        [names[i] for i in row] for row in ids
    ]
    torch.testing.assert_close(
        torch.tensor([[result["score"] for result in line["results"]] for line in found]), scores
    )


@pytest.mark.parametrize("name", ["trunk.entities.vector", "trunk.entities.bias", "space1.relations.beta", "gate.bias"])
@pytest.mark.parametrize("k", [1, 2])
def test_a_nan_is_an_error_and_never_a_metric(dense, name, k):
    model = model_for(dense, f"model.k={k}")
    weights(model)[name][:4] = torch.nan
    with pytest.raises(UserError, match="NaN"):
        evaluate(model, dense)
