"""Invariants 2 to 5, on 1 to 4 real processes with a real DeepSpeed engine."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import CPU, build, launch, swsp, weights, write_triples
from rank_worker import SCENARIOS

from dist_swsp.parallel.group import Group
from dist_swsp.runs import checkpoint

LAYOUTS = [1, 2, 3, 4]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def results(folder, graph):
    """results[ranks][rank] is what that process found."""
    write_triples(folder / "raw/train.tsv", ((2 * i, i % 3, 2 * i + 1) for i in range(100_000)))
    write_triples(folder / "raw/test.tsv", ((i, 0, i + 2) for i in range(3)))
    swsp("prepare", folder / "raw", "--out", folder / "large")

    def work(ranks):
        done = launch(ranks, "tests/rank_worker.py", folder / str(ranks), graph.path, folder / "large", by="torchrun")
        assert done.returncode == 0, done.stderr

    work(1)  # it compiles the kernels, which every rank would otherwise do for itself
    with ThreadPoolExecutor(2) as pool:  # ranks spend much of their time waiting for one another
        list(pool.map(work, reversed(LAYOUTS[1:])))
    return {ranks: [torch.load(folder / f"{ranks}/{rank}.pt") for rank in range(ranks)] for ranks in LAYOUTS}


@pytest.mark.parametrize("ranks", LAYOUTS[1:])
@pytest.mark.parametrize("name", SCENARIOS)
def test_invariant_2_the_layout_does_not_change_the_result(results, name, ranks):
    single, shares = results[1][0][name], [result[name] for result in results[ranks]]
    for key, expected in single["gradients"].items():
        found = [share["gradients"][key] for share in shares]
        for gradient in found if key.startswith("gate") else [sum(found)]:  # every rank has the gate's
            torch.testing.assert_close(gradient, expected, atol=1e-6, rtol=1e-5)
    for share in shares:
        assert share["losses"] == pytest.approx(single["losses"], abs=1e-4)


@pytest.mark.parametrize("ranks", LAYOUTS[1:])
@pytest.mark.parametrize("name", ["five spaces", "two spaces"])
def test_ranking_and_checkpoints_do_not_depend_on_the_layout(results, folder, graph, name, ranks):
    for result in results[ranks]:
        for found, expected in zip(result[name]["metrics"], results[1][0][name]["metrics"], strict=True):
            assert found == pytest.approx(expected, rel=1e-4)
    sizes = {"entities": graph.entities, "relations": 2 * graph.relations, "group": Group(device=CPU)}
    saved, loaded = (build(*SCENARIOS[name].split(), f"seed={seed}", **sizes)[0] for seed in (0, 1))
    checkpoint.Checkpoint(folder / str(ranks) / name).load(loaded.tables, dict(loaded.named_parameters()))
    torch.testing.assert_close(weights(loaded), weights(saved), atol=0, rtol=0)


@pytest.mark.parametrize("ranks", LAYOUTS)
@pytest.mark.parametrize("name", ["collapsed", "collapsed without a trunk"])
def test_invariant_3_no_sample_is_dropped_when_one_space_gets_all(results, name, ranks):
    shares = [result[name] for result in results[ranks]]
    assert torch.cat([share["spaces"] for share in shares]).tolist() == [[0]] * 50
    for rank, share in enumerate(shares):
        assert any(g.any() for key, g in share["gradients"].items() if key.startswith("space")) == (rank == 0)
        assert share["losses"] == pytest.approx(results[1][0][name]["losses"], abs=1e-4)


@pytest.mark.parametrize("ranks", LAYOUTS)
def test_invariant_4_a_step_costs_what_it_touches(results, ranks):
    for result in results[ranks]:
        numbers, products = result["cost"]["base"]
        assert result["cost"]["large tables"] == (pytest.approx(numbers, rel=0.05), products)
        assert result["cost"]["many spaces"][1] == products  # the idle ones are not computed
    assert sum(shape[0] for result in results[ranks] for shape in result["cost"]["base"][1]) == 2 * 300


@pytest.mark.parametrize("ranks", LAYOUTS)
def test_invariant_5_a_rank_holds_only_its_share(results, ranks):
    whole, memories = results[1][0]["memory"]["stored"], [result["memory"] for result in results[ranks]]
    assert whole > 600e6
    for memory in memories:
        assert memory["stored"] <= whole / ranks + 2**26
        assert memory["peak"] < memory["stored"] + 0.2 * whole
    assert sum(memory["stored"] for memory in memories) == whole
    holders = [sum(f"space{space}.entities" in memory["parts"] for memory in memories) for space in range(5)]
    assert holders.count(1) >= 3


def test_the_scenarios_cover_every_kind_of_placement(results):
    assert all(results[ranks][0]["shares memory"] for ranks in LAYOUTS[1:])
    assert results[2][0]["one space"]["owners"] == [2]
    assert results[4][0]["two spaces"]["owners"] == [3, 1]
    assert results[4][0]["five spaces"]["owners"] == [1] * 5
    assert sorted(results[4][0]["large: the odd space is split"]["owners"]) == [1, 1, 1, 1, 4]
    assert results[2][0]["large: one space outweighs the rest, with bags"]["owners"][0] == 2
