"""Spaces that grow from one."""

from dataclasses import replace

import pytest
import torch
from helpers import (
    CPU,
    ENTITIES,
    build,
    gradients,
    metrics,
    random_batch,
    stored_arrays,
    swsp,
    weights,
    with_dropout,
    write_lines,
)

from dist_swsp.core.batch import Bags
from dist_swsp.model.clusters import Clusters
from dist_swsp.runs.run import Run
from dist_swsp.tasks.defaults import load_settings
from dist_swsp.training.objective import objective

VARIANTS = [
    "model.spaces=E6:complex*5 train.loss=softmax train.relation_loss=1 train.norm=dura train.regularization=0.1",
    "model.spaces=P6*3 model.k=1 train.self_negative=0.1",
    "model.spaces=D4,P4,E4,D4,P4,E4,D4 model.k=3 model.curvature=space",
    "model.spaces=E4:cosine*4 train.loss=softmax train.scale=3",
    "model.spaces=E4:transe*4",
]


def grown(variant):
    return build("model.grown=true", *variant.split())


@pytest.mark.parametrize("k", [1, 2, 3])
@pytest.mark.parametrize("score", ["complex", "distmult", "distance", "swise"])
def test_with_its_own_rows_at_zero_a_grown_model_is_one_wide_space(score, k):
    model, _ = grown(f"model.spaces=E4:{score}*7 model.k={k}")
    wide, _ = build(f"model.spaces=E{4 * k}:{score}")
    own = weights(model)
    model.stacks[0].entities.arrays["vector"].zero_()
    for name, values in weights(wide).items():
        if name.startswith("space0.relations"):
            values.copy_(torch.cat([own[name.replace("0", str(family))] for family in range(k)], dim=1))
        elif name.startswith(("space0", "trunk.entities")):
            values.copy_(own[name.replace("space0", "trunk")])
    found, expected = model(random_batch(ragged=True)), wide(random_batch(ragged=True))
    torch.testing.assert_close((found.target_B, found.negatives_BC), (expected.target_B, expected.negatives_BC))


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("variant", VARIANTS)
def test_training_and_ranking_give_the_same_scores(variant):
    model, _ = grown(variant)
    batch = replace(random_batch(), negatives=Bags(torch.arange(ENTITIES)))
    with torch.no_grad():
        encoded = model.encode(batch.queries, batch.relations)
        ranked = model.compare(encoded, model.candidates(batch.negatives, [encoded]))
    columns = torch.randint(ENTITIES, (24, 3), generator=torch.Generator().manual_seed(0))
    focused = model(replace(batch, focus=3)).finish(columns)
    torch.testing.assert_close(model(batch).negatives_BC, ranked)
    torch.testing.assert_close(focused.negatives_BC, ranked.gather(1, columns))
    torch.testing.assert_close(focused.target_B[:, None], ranked.gather(1, batch.targets.ids[:, None]))


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("variant", VARIANTS)
def test_many_draws_by_the_base_vectors_give_the_gradients_of_all_negatives(variant):
    def step(focus):
        model, settings = grown(variant)
        batch = replace(with_dropout(random_batch()), focus=focus)
        (loss := objective(model(batch), batch, model, settings.train).loss).backward()
        return loss.item(), gradients(model)

    expected, found = step(0), step(1024)
    assert found[0] == pytest.approx(expected[0], rel=5e-3)
    for name, gradient in expected[1].items():
        assert (found[1][name] - gradient).norm() <= 0.03 * gradient.norm() + 1e-4, name


def test_the_rows_that_a_step_reads_do_not_grow_with_the_spaces():
    def rows_read(spaces):
        model, settings = grown(f"model.spaces=E4:dot*{spaces} train.loss=softmax")
        batch = replace(random_batch(), focus=2)
        objective(model(batch), batch, model, settings.train).loss.backward()
        return len(model.stacks[0].entities.take_gradients()[0])

    assert rows_read(4) == rows_read(64) == 24 * 2 * (2 + 2)


def test_the_gate_finds_clusters_and_evens_out_their_load():
    generator = torch.Generator().manual_seed(0)
    cluster = torch.tensor([0, 0, 1, 2]).repeat(100)  # the first must be split in two
    points = torch.nn.functional.normalize(torch.eye(8)[cluster] + 0.1 * torch.randn(400, 8, generator=generator))
    gate = Clusters(8, spaces=4, families=1, device=CPU)
    gate.initialise(seed=0)
    optimizer = torch.optim.Adam(gate.parameters(), lr=0.02)
    for step in range(400):
        optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / 400)
        optimizer.zero_grad()
        (routing := gate([points])).loss.backward()
        optimizer.step()
    shared = torch.bincount(3 * routing.spaces_BK[:, 0] + cluster, minlength=12).view(4, 3)
    assert shared.sum(1).tolist() == pytest.approx([100] * 4, abs=10)
    assert shared.amax(1).sum() > 380


def test_equal_spaces_are_grown_unless_the_gate_is_named(graph):
    def is_grown(*given):
        return load_settings(None, given, dataset=graph).model.grown

    assert is_grown("model.spaces=P8*4", "model.gate_dim=4")
    assert is_grown("model.spaces=P8,D8,P8,D8")
    assert not is_grown("model.spaces=P8*4", "model.k=4")
    assert not is_grown("model.spaces=P8*3,D8")
    for given in "model.grown=false", "adapt=false", "model.gate_input=relation", "model.trunk=false":
        assert not is_grown("model.spaces=P8*4", given)


def test_spaces_grow_on_documents_too(tmp_path):
    lines = [f"w{i % 7} w{i % 5} x{i}\tv{i % 7} v{i % 5}" for i in range(60)]
    data = write_lines(tmp_path / "pairs.txt", lines)
    settings = "data.documents=true", "model.spaces=E8:dot*4", "train.max_steps=3"
    swsp("train", "--task", "text", "--data", data, "--out", tmp_path / "run", *settings)
    assert Run(tmp_path / "run").settings.model.grown


def test_a_run_grows_after_its_first_quarter_and_resumes_across_that(tmp_path):
    settings = "model.spaces=P8*4", "train.epochs=4", "train.batch_size=512", "train.negatives=32"
    swsp("train", "--out", tmp_path / "whole", *settings, "train.max_steps=30")
    swsp("train", "--out", tmp_path / "broken", *settings, "train.max_steps=10")
    own = "space3.entities.vector.0-of-1.npy"
    assert not stored_arrays(tmp_path / "broken")[own].any()
    swsp("train", "--out", tmp_path / "broken", "--resume", "train.max_steps=30")
    assert stored_arrays(tmp_path / "whole")[own].any()
    assert Run(tmp_path / "broken").settings.model.grown
    assert metrics(tmp_path / "broken")["train"]["loss"] == metrics(tmp_path / "whole")["train"]["loss"]
