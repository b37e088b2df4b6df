"""Kernels keep autograd's rules, so that they can be mixed with plain torch in any way."""

import pytest
import torch
from helpers import build, gradients, random_batch

from dist_swsp.model.scores import SCORES, DistMult
from dist_swsp.ops import backend
from dist_swsp.ops.counting import keep_best
from dist_swsp.ops.distance import closeness
from dist_swsp.ops.gating import noisy_top_k
from dist_swsp.ops.products import squares, unit
from dist_swsp.ops.rows import add_picked, mix
from dist_swsp.ops.runs import singles
from dist_swsp.training.objective import objective

INDEX = torch.arange(4)


def numbers(seed):
    return torch.rand(4, 4, generator=torch.Generator().manual_seed(seed))


def in_both_forms(compute):
    found = compute()
    with backend.kernels(False):
        return found, compute()


@pytest.mark.parametrize("ending", [torch.tanh, torch.exp, torch.sigmoid, torch.Tensor.tanh_, lambda x: x * x.sin()])
@pytest.mark.parametrize("spaces", ["E8", "E8*3"])
def test_a_score_in_plain_torch_gets_the_right_gradients(spaces, ending, monkeypatch):
    class Bent(DistMult):
        def compare(self, *args):
            return ending(super().compare(*args))

    def step():
        model, settings = build(f"model.spaces={spaces}", "model.score=distmult", "model.biases=true")
        objective(model(batch), batch, model, settings.train).loss.backward()
        return gradients(model)

    batch = random_batch()
    monkeypatch.setitem(SCORES, "distmult", Bent())
    torch.testing.assert_close(*in_both_forms(step))


OPERATIONS = {
    "mix": lambda x: mix(x, numbers(1)[:, :1], numbers(2)[0], numbers(3)[0], INDEX[:, None]),
    "add_picked": lambda x: add_picked(x, numbers(1), INDEX),
    "closeness": lambda x: closeness(
        x, *numbers(1)[:, :2].split(1, dim=1), numbers(2), -numbers(3)[:, :1], INDEX, singles(INDEX)
    ),
    "unit": unit,
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_input_that_is_used_twice_keeps_its_values_and_gets_both_gradients(name):
    def step():
        leaf, other = numbers(0).requires_grad_(), numbers(4).requires_grad_()
        first, x = other.exp(), leaf.exp()
        again = x.sin()
        ((OPERATIONS[name](x) + first) * again).sum().backward()
        return x, leaf.grad, other.grad

    torch.testing.assert_close(*in_both_forms(step))


def test_a_kernels_result_is_never_overwritten_unnoticed():
    x = unit(numbers(0).requires_grad_())
    total = x.sin().sum() + OPERATIONS["mix"](x).sum()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_changing_the_gates_outputs_does_not_change_its_gradient():
    def gradient(double):
        outputs = numbers(0).requires_grad_()
        _, weights, logits, totals = noisy_top_k(outputs, numbers(1)[:, :2], 2)
        return torch.autograd.grad(double(weights)[0, 0] + double(logits).sum() + totals[1, 0], outputs)

    torch.testing.assert_close(gradient(lambda x: x.mul_(2)), gradient(lambda x: x * 2))


def test_an_input_that_was_changed_in_place_is_an_error():
    x = numbers(0).requires_grad_() * 1
    total = squares(x).sum()
    x.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_a_second_derivative_or_backward_pass_is_an_error():
    x = numbers(0).requires_grad_()
    with pytest.raises(RuntimeError, match="only once"):
        torch.autograd.grad(squares(x).sum(), x, create_graph=True)
    (total := squares(x).sum()).backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="only once"):
        total.backward()


@pytest.mark.usefixtures("either_form")
def test_keeping_the_best_changes_none_of_its_inputs():
    scores, top, ids = numbers(0), torch.full((2, 4), -torch.inf).T, torch.zeros(4, 2, dtype=torch.int64)
    hidden = torch.eye(4, dtype=torch.bool)
    found = keep_best(scores, 0, hidden, INDEX, top, ids)
    torch.testing.assert_close(found, tuple(numbers(0).masked_fill(hidden, -torch.inf).topk(2)))
    assert scores.equal(numbers(0)) and top.isinf().all() and not ids.any()
