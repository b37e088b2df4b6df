from functools import partial

import pytest
import torch
from helpers import CPU

from dist_swsp.config.settings import TrainSettings
from dist_swsp.core.batch import Bags
from dist_swsp.ops.updates import EPS
from dist_swsp.parallel.exchange import Exchange
from dist_swsp.parallel.group import Group
from dist_swsp.parallel.table import Field, Part, Table
from dist_swsp.training.optimizers import TableOptimizer, step_sizes

pytestmark = pytest.mark.usefixtures("either_form")


@pytest.mark.parametrize(
    ("name", "oracle", "width"),
    [
        ("adam", torch.optim.SparseAdam, 4),
        ("rmsprop", partial(torch.optim.SparseAdam, betas=(0.0, 0.999)), 4),
        ("adagrad", torch.optim.Adagrad, 1),  # at width 1, row-wise is element-wise
        ("sgd", torch.optim.SGD, 4),
    ],
)
def test_updates_match_torch(name, oracle, width):
    table = Table([Part("rows", 30)], {"w": Field(width, "entity", 1.0)}, Exchange(Group(device=CPU)))
    table.initialise(seed=0)
    ours = TableOptimizer([table], TrainSettings(optimizer=name, lr=0.1))
    sparse = name in ("adam", "rmsprop")
    embedding = torch.nn.Embedding.from_pretrained(table.arrays["w"][:-1].clone(), freeze=False, sparse=sparse)
    theirs = oracle(embedding.parameters(), lr=0.1, **{} if name == "sgd" else {"eps": EPS})
    if name == "rmsprop":  # mean squares that keep its steps below their limit
        squares = table.arrays["w.squares"].fill_(1)[:-1].clone()
        theirs.state[embedding.weight] = {"step": 0, "exp_avg": torch.zeros_like(squares), "exp_avg_sq": squares}
    generator = torch.Generator().manual_seed(0)
    for step in range(1, 11):
        ids = torch.randint(30, (12,), generator=generator)  # some repeat, and most rows rest
        table.lookup(Bags(ids))[0]["w"].sin().sum().backward()
        ours.step(step_sizes(step, 1.0))
        theirs.zero_grad()
        embedding(ids).sin().sum().backward()
        theirs.step()
    torch.testing.assert_close(table.arrays["w"][:-1], embedding.weight.detach())


def test_rmsprop_limits_the_step_of_a_row_that_is_first_read_late():
    table = Table([Part("rows", 1)], {"w": Field(2, "entity")}, Exchange(Group(device=CPU)))
    table.initialise(seed=0)
    optimizer = TableOptimizer([table], TrainSettings(optimizer="rmsprop", lr=0.01))
    (table.lookup(Bags(torch.tensor([0])))[0]["w"] * torch.tensor([1e-4, -3.0])).sum().backward()
    optimizer.step(step_sizes(100_000, 1.0))
    assert table.arrays["w"][0].tolist() == pytest.approx([-0.1, 0.1])


def test_adagrad_keeps_one_number_for_each_row():
    table = Table([Part("rows", 3)], {"w": Field(2, "entity")}, Exchange(Group(device=CPU)))
    table.initialise(seed=0)
    optimizer = TableOptimizer([table], TrainSettings(lr=1.0))
    (table.lookup(Bags(torch.tensor([1])))[0]["w"] * torch.tensor([1.0, 7.0])).sum().backward()
    optimizer.step(step_sizes(1, 0.5))
    torch.testing.assert_close(table.arrays["w.squares"][:-1], torch.tensor([[0.0], [25.0], [0.0]]))
    torch.testing.assert_close(table.arrays["w"][:-1], torch.tensor([[0, 0], [-0.1, -0.7], [0, 0]]))


def test_the_norm_limit_shortens_only_long_rows_that_the_step_touched():
    table = Table([Part("rows", 3)], {"w": Field(2, "entity")}, Exchange(Group(device=CPU)))
    table.initialise(seed=0)
    table.arrays["w"][:-1] += torch.tensor([[3.0, 4.0], [0.3, 0.4], [6.0, 8.0]])
    optimizer = TableOptimizer([table], TrainSettings(max_norm=2))
    (0 * table.lookup(Bags(torch.tensor([0, 1])))[0]["w"]).sum().backward()
    optimizer.step(step_sizes(1, 1.0))
    torch.testing.assert_close(table.arrays["w"][:-1], torch.tensor([[1.2, 1.6], [0.3, 0.4], [6.0, 8.0]]))


@pytest.mark.parametrize("name", ["adam", "rmsprop", "adagrad", "sgd"])
def test_frozen_rows_neither_learn_nor_are_shortened(name):
    table = Table([Part("rows", 2)], {"w": Field(2, "entity", center=5.0)}, Exchange(Group(device=CPU)))
    table.initialise(seed=0)
    optimizer = TableOptimizer([table], TrainSettings(optimizer=name, max_norm=1))
    optimizer.learning[table] = torch.tensor([[0.0], [1.0], [0.0]])
    table.lookup(Bags(torch.tensor([0, 1, 0])))[0]["w"].sum().backward()
    optimizer.step(step_sizes(1, 1.0))
    assert table.arrays["w"][0].tolist() == [5, 5]
    assert table.arrays["w"][1].norm().item() == pytest.approx(1)
