"""A setting that changes nothing is named, and one that changes something is not."""

import pytest
from helpers import metrics, swsp, write_triples

from dist_swsp.tasks.datasets import open_dataset

TRIPLES = [(f"e{i % 17}", f"r{i % 3}", f"e{i % 19}") for i in range(600)]
CHANGES = "model.user=id model.bag_power=0.1 train.history=2 data.split=random train.margin=0.01 train.temperature=9"
CHANGES += " train.balance=9 train.space_lr_share=1 train.scale=2 model.initial_curvature=2 data.rating_column=x"


@pytest.mark.parametrize("model", ["model.spaces=E8:complex", "model.spaces=P4,D4,E4 train.loss=hinge"])
def test_a_setting_is_named_exactly_if_it_leaves_the_loss_as_it_is(tmp_path, model):
    def trained(name, *more):
        options = "--data", tmp_path / "all.tsv", "--out", tmp_path / name, "train.max_steps=3", "model.init_scale=0.2"
        return swsp("train", *options, *model.split(), *more).stderr, metrics(tmp_path / name)["train"]["loss"]

    write_triples(tmp_path / "all.tsv", TRIPLES)
    told, plain = trained("plain")
    assert "no effect" not in told
    for change in CHANGES.split():
        told, loss = trained(change, change)
        assert (f"{change.partition('=')[0]} has no effect" in told) == (loss == plain), change


@pytest.mark.parametrize("setting", ["data.rating_column", "data.time_column"])
def test_a_column_that_is_not_read_costs_no_row(tmp_path, setting):
    told = swsp("prepare", write_triples(tmp_path / "a.tsv", TRIPLES), "--out", tmp_path / "out", f"{setting}=x").stderr
    assert f"{setting} has no effect" in told
    assert sum(open_dataset(tmp_path / "out").sizes.values()) == len(TRIPLES)
