import math
import re
from dataclasses import replace

import pytest
import reference
import torch
from helpers import ENTITIES, build, gradients, random_batch, weights

from dist_swsp.core.batch import Bags
from dist_swsp.model.losses import LOSSES
from dist_swsp.ops import keyed
from dist_swsp.training.objective import objective

MIXED = "model.spaces=P6,D6,E6,P6"
VARIANTS = [
    f"{MIXED}",
    f"{MIXED} model.curvature=space train.loss=logistic",
    f"{MIXED} model.curvature=fixed train.loss=softmax model.gate_input=relation",
    f"{MIXED} model.combine=logsumexp model.trunk=false train.temperature=0.5",
    f"{MIXED} model.combine=logsumexp model.gate_weights=false model.k=3",
    f"{MIXED} model.gate_weights=false model.biases=false",
    f"{MIXED} model.k=1",
    f"{MIXED} model.k=1 model.combine=logsumexp train.loss=softmax",
    f"{MIXED} model.k=4",
    f"{MIXED} model.k=4 model.gate_weights=true model.trunk=true",
    "model.spaces=D8,P3,E4,P8,E1,D4",
    "model.spaces=P7",
    "model.spaces=E6",
    "model.spaces=E6 model.score=complex train.loss=softmax",
    "model.spaces=E6,E4*2 model.score=complex model.biases=true",
    *(f"model.spaces=E8,E4 model.score={score}" for score in ("transe", "rotate", "dot", "quate")),
    "model.spaces=E8,E4 model.score=distmult train.regularization=0.1 train.norm=3",
    "model.spaces=E8*3 model.score=complex train.regularization=0.1 train.norm=3 train.loss=bpr",
    "model.spaces=E8:complex,E4:distmult,P4 train.regularization=0.1 train.norm=dura",
    "model.spaces=E8:cosine train.loss=margin",
    "model.spaces=E8:cosine*2,E4:additive train.loss=softmax train.scale=3",
    f"{MIXED} model.score=mur",
    f"{MIXED} model.score=distance train.loss=hinge train.regularization=0.1",
    "model.spaces=P8,E8:complex,D8:mur,E5:transe,E8:rotate",
    "model.spaces=P6,E6:complex,E4:distmult model.gate_input=spaces",
    "model.spaces=P2,E1 model.k=1 model.gate_input=spaces model.gate_layer=conv2d",
    f"{MIXED},D11 model.gate_input=spaces model.gate_layer=conv2d model.trunk=false model.combine=logsumexp",
    f"{MIXED} model.gate_input=spaces model.gate_layer=conv1d model.trunk=false",
    f"{MIXED},E3 model.gate_input=pair model.score=distance model.combine=logsumexp model.k=4 model.trunk=false",
    f"{MIXED} model.gate_input=pair model.gate_weights=false train.regularization=0.1",
]


def joined(scores):
    return torch.cat([scores.target_B[:, None], scores.negatives_BC], dim=1)


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("ragged", [False, True], ids=["entities", "bags"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_scores_and_gradients_match_the_dense_equations(variant, ragged):
    model, settings = build("train.balance=0.3", *variant.split())
    batch = random_batch(ragged=ragged)
    scores = model(batch)
    loss = objective(scores, batch, model, settings.train).loss
    loss.backward()

    dense = {name: values.double().requires_grad_() for name, values in weights(model).items()}
    noise = keyed.normal(batch.noise_key, batch.positions, model.n * (10 if model.router.by_pair else 1)).double()
    expected_scores, expected_loss = reference.scores_and_loss(dense, model.spaces, batch, noise, settings)
    expected = torch.autograd.grad(expected_loss, list(dense.values()), materialize_grads=True)
    torch.testing.assert_close(joined(scores).double(), expected_scores, atol=1e-4, rtol=1e-4)
    assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-5)
    found = {name: values.double() for name, values in gradients(model).items()}
    torch.testing.assert_close(found, dict(zip(dense, expected, strict=True)), atol=1e-5, rtol=1e-3)


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("variant", VARIANTS)
def test_invariant_1_training_and_ranking_share_one_scoring_function(variant, monkeypatch):
    monkeypatch.setattr(keyed, "normal", lambda key, rows, width: torch.zeros(len(rows), width))  # ranking has no noise
    model, _ = build(*variant.split())
    everything = Bags(torch.arange(ENTITIES))
    batch = replace(random_batch(), negatives=everything)
    trained = joined(model(batch))
    with torch.no_grad():
        encoded = model.encode(batch.queries, batch.relations)
        ranked = model.compare(encoded, model.candidates(everything, [encoded]))
    torch.testing.assert_close(trained[:, 1:], ranked)
    torch.testing.assert_close(trained[:, :1], ranked.gather(1, batch.targets.ids[:, None]))


@pytest.mark.parametrize("variant", [MIXED, "model.spaces=P6", "model.spaces=E6:complex train.loss=softmax"])
def test_a_query_is_its_own_negative_by_the_same_score(variant):
    model, settings = build("train.self_negative=0.3", *variant.split())
    plain = replace(random_batch(), negatives=Bags(torch.arange(ENTITIES)), valid=torch.ones(24, ENTITIES, dtype=bool))
    batch = replace(plain, irreflexive=torch.arange(24) % 3 > 0)
    scores = model(batch)
    own = scores.negatives_BC.gather(1, batch.queries.ids[:, None])[:, 0]
    gap = own - scores.target_B * (settings.train.loss == "softmax")
    with_it, without = (objective(model(one), one, model, settings.train).loss for one in (batch, plain))
    torch.testing.assert_close(
        with_it - without, 0.3 * (gap.exp().log1p() * batch.irreflexive).mean(), atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("score", ["complex", "distmult"])
def test_relations_are_predicted_by_the_same_score(score):
    model, settings = build(f"model.spaces=E6:{score}", "train.relation_loss=0.7")
    batch = random_batch()
    each = torch.stack([model(replace(batch, relations=0 * batch.relations + r)).target_B for r in range(6)], dim=1)
    asking = replace(batch, asks_relations=True)
    with_it, without = (objective(model(one), one, model, settings.train).loss for one in (asking, batch))
    torch.testing.assert_close(with_it - without, -0.7 * each.log_softmax(1)[range(24), batch.relations].mean())


def test_dropout_zeroes_its_share_of_a_query_and_keeps_the_mean():
    model, _ = build("model.spaces=E50:dot")
    weights(model)["space0.entities.vector"].copy_(torch.eye(ENTITIES))
    batch = replace(random_batch(2000), negatives=Bags(torch.arange(ENTITIES)), dropout=0.2)
    found = torch.cat([model(replace(batch, noise_key=key)).negatives_BC.sum(1) for key in range(10)]).detach()
    assert set(found.tolist()) == {0, 1.25}
    assert found.mean() == pytest.approx(1, abs=0.04)


def test_all_spaces_active_is_a_product_space():
    """With its spaces' parameters side by side, E4 x E4 scores as E8."""
    product, single = (build(f"model.spaces={spaces}")[0] for spaces in ("E4*2", "E8"))
    halves = weights(product)
    for name, values in weights(single).items():
        if name.startswith("space0"):
            values.copy_(torch.cat([halves[name], halves[name.replace("space0", "space1")]], dim=1))
    torch.testing.assert_close(joined(product(random_batch())), joined(single(random_batch())))


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("curvature", [1e-30, 1e-6, 1.0, 100.0])
@pytest.mark.parametrize("seed", range(3))
def test_finite_at_the_origin_the_edge_and_the_pole(curvature, seed):
    model, settings = build("model.spaces=P2,D2,E2", "model.k=3", f"model.initial_curvature={curvature}")
    lengths = (
        torch.tensor([0, 1e-20, math.pi / 4, -math.pi / 4, math.pi / 2, -math.pi / 2, 30]) / max(curvature, 1e-6) ** 0.5
    )
    generator = torch.Generator().manual_seed(seed)
    for name, values in weights(model).items():
        if name.endswith(("vector", "alpha", "beta")):
            values.copy_(lengths[torch.randint(7, (len(values), 1), generator=generator)] * torch.tensor([0.6, 0.8]))
        elif name.endswith(("angle", "log_curvature")):
            values.fill_(0 if name.endswith("angle") else math.log(curvature))
    batch = random_batch(512, seed)
    scores = model(batch)
    objective(scores, batch, model, settings.train).loss.backward()
    assert joined(scores).isfinite().all()
    assert all(values.isfinite().all() for values in gradients(model).values())


@pytest.mark.parametrize("combine", ["sum", "logsumexp"])
@pytest.mark.parametrize("loss", ["adversarial", "softmax"])
def test_the_gate_learns_from_the_task_at_k_1(combine, loss):
    """Space r alone can answer relation r. Only the gate is trained, with no balance loss, and it must find that."""
    overrides = f"model.spaces=E16*3 model.k=1 model.trunk=false model.biases=false model.combine={combine}"
    model, settings = build(*overrides.split(), f"train.loss={loss}", "model.init_scale=0.4", relations=3)
    for space in range(3):
        for name in "alpha", "beta", "angle":
            weights(model)[f"space{space}.relations.{name}"][space] = 0  # the answer is the query itself

    def routed_right():
        batch = random_batch(300, relations=3)
        with torch.no_grad():
            return (
                (model.encode(batch.queries, batch.relations).routing.spaces_BK[:, 0] == batch.relations).float().mean()
            )

    assert routed_right() < 0.6
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for step in range(100):
        batch = random_batch(128, step, relations=3)
        batch = replace(batch, targets=batch.queries, valid=batch.queries.ids[:, None] != batch.negatives.ids)
        optimizer.zero_grad()
        scores = model(batch)
        LOSSES[loss](scores.target_B, scores.negatives_BC, batch.valid, settings.train).mean().backward()
        optimizer.step()
    assert routed_right() > 0.95


FOCUSED = [variant for variant in VARIANTS if not re.search("loss=(?!softmax)|gate_input=pair", variant)]


def loss_and_gradients(variant, batch):
    model, settings = build(*variant.split())
    loss = objective(model(batch), batch, model, settings.train).loss
    loss.backward()
    return loss.item(), gradients(model)


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("variant", FOCUSED)
def test_a_focus_on_many_draws_gives_the_loss_and_the_gradients_of_all_negatives(variant):
    batch = random_batch(ragged=True)
    batch.valid[0] = False  # a sample with no negative at all
    if "softmax" in variant:
        batch = replace(batch, log_odds=(torch.linspace(-1, 1, 24), torch.linspace(-2, 1, len(batch.negatives))))
    expected, found = (loss_and_gradients(variant, replace(batch, focus=focus)) for focus in (0, 1024))
    assert found[0] == pytest.approx(expected[0], rel=2e-3)
    for name, gradient in expected[1].items():
        assert (found[1][name] - gradient).norm() <= 0.02 * gradient.norm() + 1e-5, name


def test_a_focus_on_one_draw_is_right_on_average():
    variant, batch = "model.spaces=E6:complex train.loss=softmax", random_batch()
    loss, expected = loss_and_gradients(variant, batch)
    draws = [loss_and_gradients(variant, replace(batch, focus=1, noise_key=keyed.key(i))) for i in range(200)]
    assert [found for found, _ in draws] == pytest.approx([loss] * len(draws), rel=1e-5)
    errors = torch.stack([found["space0.entities.vector"] - expected["space0.entities.vector"] for _, found in draws])
    assert errors.mean(0).norm() < 2 * errors[0].norm() / len(draws) ** 0.5
