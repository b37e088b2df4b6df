import numpy as np
import pytest
from helpers import swsp, write_triples

from dist_swsp.runs.run import Run
from dist_swsp.tasks.datasets import resolve
from dist_swsp.tasks.defaults import load_settings


def test_overrides_beat_the_recipe(tmp_path):
    (tmp_path / "recipe.yaml").write_text("seed: 4\ndata:\ntrain:\n  lr: 1e-3\n  epochs: 2\n")
    settings = load_settings(tmp_path / "recipe.yaml", ["train.epochs=7", "data.columns=[a,2,c]"])
    assert (settings.seed, settings.train.lr, settings.train.epochs) == (4, 0.001, 7)
    assert settings.data.columns == ["a", 2, "c"]


@pytest.mark.parametrize(
    ("entities", "given", "expected"),
    [
        (500, [], ("P200", "adversarial", "rmsprop", 0.005)),
        (40, [], ("E400:complex", "softmax", "rmsprop", 0.015)),
        (40, ["model.spaces=P8", "train.optimizer=adagrad"], ("P8", "adversarial", "adagrad", 0.07)),
        (500, ["model.spaces=E8:complex", "train.lr=0.3"], ("E8:complex", "softmax", "adagrad", 0.3)),
        (500, ["model.score=complex", "train.lr=0.02"], ("E200", "softmax", "rmsprop", 0.02)),
        (40, ["train.relation_loss=0.5"], ("E400:complex", "softmax", "rmsprop", 0.015)),
        (40, ["model.k=3"], ("P100*2,D100*2,E100", "adversarial", "rmsprop", 0.005)),
        (40, ["model.gate_input=pair"], ("P100*2,D100*2,E100", "adversarial", "rmsprop", 0.005)),
        (40, ["adapt=false"], ("P100*2,D100*2,E100", "adversarial", "adagrad", 0.15)),
    ],
)
def test_the_data_decides_only_what_is_not_given(tmp_path, entities, given, expected):
    data = write_triples(
        tmp_path / "all.tsv", np.random.default_rng(0).integers([entities, 3, entities], size=(1500, 3))
    )
    swsp("train", "--data", data, "--out", tmp_path / "run", "train.max_steps=1", *given)
    swsp("train", "--out", tmp_path / "run", "--resume", "train.max_steps=2")
    found = Run(tmp_path / "run").settings
    assert (found.model.spaces, found.train.loss, found.train.optimizer, found.train.lr) == expected


def test_the_default_batch_grows_with_the_ranks_and_a_resumed_run_keeps_it(graph, monkeypatch):
    monkeypatch.setattr(graph, "samples", 10**9)
    one, eight = (load_settings(dataset=graph, ranks=ranks) for ranks in (1, 8))
    assert (one.train.batch_size, eight.train.batch_size) == (4096, 32768)
    assert eight.train.negatives == 2 * one.train.negatives
    assert load_settings(None, ["model.spaces=P8"], dataset=graph, ranks=4).train.lr == 2 * 0.005  # of RMSprop
    assert load_settings(base=eight, dataset=graph, ranks=2) == eight
    assert load_settings(None, ["train.negatives=7"], dataset=graph, ranks=8).train.negatives == 7
    for given in "train.batch_size=4096", "adapt=false":
        assert load_settings(None, [given], dataset=graph, ranks=8).train == one.train


def dense_graph(folder, reversed_too):
    """Prepare 1,100 entities with 14 triples each. With `reversed_too`, each pair is linked in both directions."""
    triples = np.random.default_rng(0).integers([1100, 70, 1100], size=(15_400, 3))
    if reversed_too:
        triples[::2] = triples[1::2, ::-1]
    write_triples(folder / "train.tsv", triples)
    return resolve(folder, load_settings())


def test_a_graph_that_repeats_its_pairs_gets_less_of_a_penalty(tmp_path):
    plain, repetitive = (dense_graph(tmp_path / str(both), both) for both in (False, True))
    assert plain.facts.linked_again < 0.05 * plain.sizes["train"]
    assert repetitive.facts.linked_again > 0.99 * repetitive.sizes["train"]
    one, other = (load_settings(dataset=dataset).train for dataset in (plain, repetitive))
    assert (one.regularization, other.regularization) == (0.03, 0.003)
    assert one.focus == other.focus == 4
